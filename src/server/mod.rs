//! A server that speaks PostgreSQL's protocol, with one session for each connection.
//!
//! pgwire negotiates TLS, checks passwords and encodes our messages. The client's messages are read here, since
//! it would take any size of them, and replace what is not UTF-8.
//!
//! [`startup`] admits a client, and its [`connection`] reads one request at a time from the [`wire`]. The text becomes statements
//! through [`frontend`](crate::frontend), which is all that the server knows beyond the public API. [`execute`] runs each by the rules of the client's
//! transaction ([`block`]) or answers it from [`catalog`], and sends the rows as [`types`] encodes them.

mod block;
mod catalog;
mod connection;
mod copy;
mod execute;
mod parameters;
mod sessions;
mod settings;
mod startup;
mod types;
mod wire;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pgwire::api::auth::Password;
use pgwire::tokio::TlsAcceptor;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::error::{Result, bail};
use crate::frontend::{STATEMENT_BYTES, check_folders};
use crate::lake::Lake;

/// The one user, and the one database.
const NAME: &str = "rowlake";
/// How many sockets beyond the limit are heard, so that they can cancel a statement or learn that there is no room.
const SPARE_SOCKETS: usize = 256;
/// How long connections may take to end once the server stops.
const GRACE: Duration = Duration::from_secs(10);

/// The settings of a server for PostgreSQL's clients, which connect as user `rowlake` to database `rowlake`.
///
/// ```
/// # #[tokio::main] async fn main() -> rowlake::Result<()> {
/// # let (lake, stop) = (rowlake::Lake::temporary().await?, async {});
/// let listener = rowlake::Server::default().with_password("correct horse").bind("127.0.0.1:0").await?;
/// println!("listening on {}", listener.address());
/// listener.serve(&lake, stop).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Server {
    password: Option<String>,
    tls: Option<TlsAcceptor>,
    folders: Vec<String>,
    max_connections: usize,
    max_message_bytes: usize,
    statement_timeout: Duration,
    write_timeout: Duration,
    idle_transaction_timeout: Duration,
    idle_timeout: Duration,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            password: None,
            tls: None,
            folders: Vec::new(),
            max_connections: 100,
            max_message_bytes: STATEMENT_BYTES,
            statement_timeout: Duration::from_secs(300),
            write_timeout: Duration::from_secs(60),
            idle_transaction_timeout: Duration::from_secs(600),
            idle_timeout: Duration::ZERO,
        }
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("folders", &self.folders).finish_non_exhaustive()
    }
}

impl Server {
    /// Makes clients prove this password, by SCRAM-SHA-256. Any address but loopback needs one.
    pub fn with_password(self, password: impl Into<String>) -> Self {
        Self { password: Some(password.into()), ..self }
    }

    /// Offers TLS, with a chain of certificates and their key, both in PEM.
    pub fn with_tls(self, certificates: &[u8], key: &[u8]) -> Result<Self> {
        Ok(Self { tls: Some(crate::common::tls::acceptor(certificates, key, "postgresql", false)?), ..self })
    }

    /// Lets clients read and write the files in a folder or under a URL. By default they can name none.
    pub fn with_allowed_folder(mut self, folder: impl Into<String>) -> Self {
        self.folders.push(folder.into());
        self
    }

    /// The most clients at a time. The default is 100.
    pub fn with_max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// The largest message that a client may send. The default is 64 MiB.
    pub fn with_max_message_bytes(self, max_message_bytes: usize) -> Self {
        Self { max_message_bytes, ..self }
    }

    /// Cancels a statement that takes longer than this, with the sending of its rows. The default is five
    /// minutes, and zero is no limit.
    pub fn with_statement_timeout(self, statement_timeout: Duration) -> Self {
        Self { statement_timeout, ..self }
    }

    /// Ends a connection whose client has read nothing of an answer for so long, or for the statement timeout if that is
    /// shorter. The default is a minute, and zero is no limit.
    pub fn with_write_timeout(self, write_timeout: Duration) -> Self {
        Self { write_timeout, ..self }
    }

    /// Ends a connection that is idle in a transaction for so long. The default is ten minutes, and zero is no limit.
    pub fn with_idle_transaction_timeout(self, idle_transaction_timeout: Duration) -> Self {
        Self { idle_transaction_timeout, ..self }
    }

    /// Ends any connection that is idle for so long. By default only TCP keepalive ends one, when its client has vanished.
    pub fn with_idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// Checks the settings, and begins to listen at `host:port`.
    pub async fn bind(self, address: &str) -> Result<Listener> {
        if self.password.as_ref().is_some_and(String::is_empty) {
            bail!(Invalid, "the password is empty");
        }
        if self.max_connections == 0 || self.max_message_bytes < 1024 {
            bail!(Invalid, "a server needs room for one connection, and for messages of 1,024 bytes");
        }
        let if_public = || match self.password {
            Some(_) => Ok(()),
            None => bail!(Invalid, "{address} can be reached from other machines, so the server needs a password"),
        };
        let (socket, address) = crate::common::listen::bind(address, if_public).await?;
        let (folders, password) = (self.folders.clone(), self.password.clone());
        let prepare = move || check_folders(&folders).map(|()| password.as_deref().map(startup::salted));
        let password = tokio::task::spawn_blocking(prepare).await??;
        Ok(Listener { address, socket, server: self, password })
    }
}

/// A server that has its port, from [`Server::bind`].
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    server: Server,
    password: Option<Password>,
}

impl std::fmt::Debug for Listener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Listener").field(&self.address).finish()
    }
}

/// Why a connection is to give up its statement.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Interrupt {
    Cancel,
    ClientGone,
    /// Another session has ended it.
    Terminate,
    Shutdown,
}

/// A timeout in which zero is none.
fn or_never(limit: Duration) -> Duration {
    if limit.is_zero() { Duration::MAX } else { limit }
}

type Interrupter = watch::Sender<Option<Interrupt>>;

fn interrupt(connection: &Interrupter, why: Interrupt) {
    connection.send_modify(|reason| *reason = Some(why).max(*reason));
}

/// What the connections have in common.
struct Shared {
    lake: Lake,
    server: Server,
    password: Option<Password>,
    connections: Mutex<HashMap<i32, sessions::Entry>>,
    stopping: watch::Receiver<bool>,
}

impl Listener {
    /// With the port that was chosen, if 0 was given.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves clients until `stop` ends. Then commits that have begun are finished and acknowledged, other
    /// statements are cancelled, and open transactions are rolled back. It starts no [scheduler](Lake::maintain).
    pub async fn serve(self, lake: &Lake, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { socket, server, password, .. } = self;
        let lake = lake.confined_to(&Vec::from_iter(server.folders.iter().map(String::as_str))).await?;
        let (most, (stop_all, stopping)) =
            (server.max_connections.saturating_add(SPARE_SOCKETS), watch::channel(false));
        let shared = Arc::new(Shared { lake, server, password, connections: Mutex::default(), stopping });
        let (mut clients, mut stop) = (JoinSet::new(), std::pin::pin!(stop));
        loop {
            tokio::select! {
                () = &mut stop => break,
                Some(_) = clients.join_next() => {}
                accepted = socket.accept(), if clients.len() < most => match accepted {
                    Ok((client, _)) => drop(clients.spawn(startup::welcome(shared.clone(), client))),
                    Err(error) => {
                        // Out of file descriptors, most likely, of which some will come free.
                        tracing::warn!(%error, "a connection could not be accepted");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                },
            }
        }
        drop(socket);
        stop_all.send_replace(true);
        shared
            .connections
            .lock()
            .values()
            .for_each(|connection| interrupt(&connection.interrupter, Interrupt::Shutdown));
        let _ = tokio::time::timeout(GRACE, async { while clients.join_next().await.is_some() {} }).await;
        clients.shutdown().await;
        Ok(())
    }
}
