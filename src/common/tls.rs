//! The serving side of TLS.

use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto};

use crate::error::{Error, ErrorKind, Result, error};

/// From a chain of certificates and their key, both in PEM. With `is_mutual`, clients must show the same certificate.
pub fn acceptor(certificates: &[u8], key: &[u8], protocol: &str, is_mutual: bool) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_slice_iter(certificates)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| error!(Invalid, "the TLS certificate is not a certificate in PEM"))?;
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| error!(Invalid, "the TLS key is not an unencrypted private key in PEM"))?;
    #[allow(
        deprecated,
        reason = "the catalog's and the store's clients use ring too, and the other provider is a long C build"
    )]
    let provider = Arc::new(crypto::ring::default_provider());
    let clients = if is_mutual {
        let mut own = RootCertStore::empty();
        own.add_parsable_certificates(chain.clone());
        let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(own), provider.clone()).build();
        verifier.map_err(|cause| Error::wrap(ErrorKind::Internal, cause))?
    } else {
        WebPkiClientVerifier::no_client_auth()
    };
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_client_cert_verifier(clients).with_single_cert(chain, key))
        .map_err(|cause| {
            Error::wrap(ErrorKind::Invalid, cause).context("the TLS certificate and key cannot be used together")
        })?;
    config.alpn_protocols = vec![protocol.into()];
    Ok(Arc::new(config).into())
}

#[cfg(any(feature = "iceberg", feature = "cluster"))]
pub use listener::TlsListener;

#[cfg(any(feature = "iceberg", feature = "cluster"))]
mod listener {
    use std::net::SocketAddr;
    use std::time::Duration;

    use tokio::net::{TcpListener, TcpStream};
    use tokio::task::JoinSet;
    use tokio_rustls::TlsAcceptor;
    use tokio_rustls::server::TlsStream;

    /// How long a handshake may take, and how many may be under way.
    const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
    const MOST_PENDING: usize = 256;

    type Client = (TlsStream<TcpStream>, SocketAddr);

    /// A socket that gives only the connections whose handshake has succeeded.
    pub struct TlsListener {
        pub socket: TcpListener,
        acceptor: TlsAcceptor,
        pending: JoinSet<Option<Client>>,
    }

    impl TlsListener {
        pub fn new(socket: TcpListener, acceptor: TlsAcceptor) -> Self {
            Self { socket, acceptor, pending: JoinSet::new() }
        }

        pub async fn next(&mut self) -> Client {
            loop {
                tokio::select! {
                    Some(done) = self.pending.join_next() => if let Ok(Some(client)) = done {
                        return client;
                    },
                    accepted = self.socket.accept(), if self.pending.len() < MOST_PENDING => match accepted {
                        Ok((stream, peer)) => {
                            stream.set_nodelay(true).ok();
                            let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream));
                            self.pending.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                        }
                        // Out of file descriptors, most likely, of which some will come free.
                        Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                    },
                }
            }
        }
    }
}
