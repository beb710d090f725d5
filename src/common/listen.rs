//! Taking a port for a server.

use std::net::SocketAddr;

use tokio::net::TcpListener;

use crate::error::{Error, ErrorKind, Result};

/// Listens at `host:port`, and gives the address with the port that was chosen, if that was 0.
/// `if_public` has its say first if other machines could reach it.
pub async fn bind(address: &str, if_public: impl FnOnce() -> Result<()>) -> Result<(TcpListener, SocketAddr)> {
    let failed = |kind| move |cause| Error::wrap(kind, cause).context(format_args!("listening on {address}"));
    let addresses: Vec<_> = tokio::net::lookup_host(address).await.map_err(failed(ErrorKind::Invalid))?.collect();
    if addresses.iter().any(|address| !address.ip().is_loopback()) {
        if_public()?;
    }
    let socket = TcpListener::bind(&addresses[..]).await.map_err(failed(ErrorKind::Unavailable))?;
    let taken = socket.local_addr().map_err(failed(ErrorKind::Unavailable))?;
    Ok((socket, taken))
}
