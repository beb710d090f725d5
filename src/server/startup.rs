//! From an accepted socket to a client that may send statements.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{SinkExt, StreamExt};
use pgwire::api::auth::sasl::SCRAM_SHA_256_METHOD;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramServerAuth, gen_salted_password};
use pgwire::api::auth::{Password, protocol_negotiation};
use pgwire::api::{ClientInfo, PgWireConnectionState};
use pgwire::messages::startup::{Authentication, BackendKeyData, PasswordMessageFamily, SecretKey, Startup};
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec, negotiate_tls};
use tokio::net::TcpStream;
use tokio_util::codec::Framed;

use super::connection::Connection;
use super::sessions::ConnectionSlot;
use super::settings::SessionSettings;
use super::wire::{self, Severity};
use super::{Interrupt, NAME, Shared, interrupt};
use crate::error::{Error, ErrorKind, Result, bail, error};

/// What a client that has not logged in yet may take.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
const MESSAGE_BYTES: usize = 16 << 10;

type Socket = Framed<MaybeTls, PgWireMessageServerCodec<()>>;

pub fn salted(password: &str) -> Password {
    let salt = uuid::Uuid::new_v4().into_bytes();
    Password::new(Some(salt.to_vec()), gen_salted_password(password, &salt, SCRAM_ITERATIONS))
}

pub fn welcome(shared: Arc<Shared>, client: TcpStream) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        let (mut stopping, address) = (shared.stopping.clone(), client.peer_addr().ok());
        // A client whose machine has vanished is found out within a few minutes.
        let probes =
            socket2::TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));
        socket2::SockRef::from(&client).set_tcp_keepalive(&probes).ok();
        let admission = async {
            let mut socket = negotiate_tls(client, shared.server.tls.clone()).await.ok()??;
            match admit(&shared, &mut socket, address).await {
                Ok(admitted) => Some((socket.into_parts(), admitted?)),
                Err(error) => {
                    tracing::debug!(%error, "a client was turned away");
                    socket.send(wire::report(Severity::Fatal, &error, None)).await.ok().and(None)
                }
            }
        };
        let admitted = tokio::select! {
            admitted = tokio::time::timeout(HANDSHAKE_TIMEOUT, admission) => admitted.ok().flatten(),
            _ = stopping.wait_for(|stopping| *stopping) => None,
        };
        if let Some((socket, (slot, settings))) = admitted {
            on_own_thread(Connection::run(socket.io, socket.read_buf, slot, settings)).await;
        }
    })
}

/// Planning a statement never yields, and on a shared thread would hold other clients up. Dropping this ends the work.
async fn on_own_thread(work: impl Future<Output = ()> + Send + 'static) {
    let (runtime, (mut running, ended)) = (tokio::runtime::Handle::current(), tokio::sync::oneshot::channel::<()>());
    let work = Box::pin(work);
    let run = move || drop(runtime.block_on(futures::future::select(work, std::pin::pin!(running.closed()))));
    match std::thread::Builder::new().name("rowlake-client".into()).spawn(run) {
        Ok(_) => drop(ended.await),
        Err(error) => tracing::warn!(%error, "a connection could not be given a thread"),
    }
}

async fn next(socket: &mut Socket) -> Result<Request> {
    let bounded = std::future::poll_fn(|context| match socket.poll_next_unpin(context) {
        Poll::Pending if socket.read_buffer().len() > MESSAGE_BYTES => Poll::Ready(None),
        polled => polled,
    });
    bounded.await.and_then(Result::ok).ok_or_else(|| wire::violation("the connection did not begin as PostgreSQL's do"))
}

async fn send(socket: &mut Socket, step: Authentication) -> Result<()> {
    socket.send(Reply::Authentication(step)).await.map_err(|cause| Error::wrap(ErrorKind::Unavailable, cause))
}

/// `None` for a client that came only to cancel another's statement.
async fn admit(
    shared: &Arc<Shared>,
    socket: &mut Socket,
    address: Option<std::net::SocketAddr>,
) -> Result<Option<(ConnectionSlot, SessionSettings)>> {
    let startup: Startup = match next(socket).await? {
        Request::Startup(startup) => startup,
        Request::CancelRequest(request) => {
            let secret = request.secret_key.to_bytes()[..].try_into().ok().map(i32::from_be_bytes);
            let connections = shared.connections.lock();
            let named = connections.get(&request.pid).filter(|named| Some(named.secret) == secret);
            named.into_iter().for_each(|named| interrupt(&named.interrupter, Interrupt::Cancel));
            return Ok(None);
        }
        _ => return Err(wire::violation("a connection begins with a startup message")),
    };
    protocol_negotiation(socket, &startup).await.map_err(|cause| Error::wrap(ErrorKind::Unsupported, cause))?;
    socket.set_state(PgWireConnectionState::AuthenticationInProgress);
    let user = startup.parameters.get("user").map_or("", String::as_str);
    if user != NAME {
        return Err(error!(Denied, "there is no user {user:?}; connect as {NAME}").coded("28000"));
    }
    if let Some(password) = &shared.password {
        prove(socket, password)
            .await
            .map_err(|_| error!(Denied, "the password of user {NAME} is wrong").coded("28P01"))?;
    }
    if let Some(database) = startup.parameters.get("database").filter(|database| *database != NAME) {
        return Err(error!(NotFound, "there is no database {database:?}; connect to {NAME}").coded("3D000"));
    }
    let (settings, slot) =
        (SessionSettings::at_startup(shared, &startup.parameters)?, ConnectionSlot::take(shared, address)?);
    send(socket, Authentication::Ok).await?;
    let key = BackendKeyData::new(slot.key.0, SecretKey::I32(slot.key.1));
    socket.send(Reply::BackendKeyData(key)).await.map_err(|cause| Error::wrap(ErrorKind::Unavailable, cause))?;
    Ok(Some((slot, settings)))
}

async fn prove(socket: &mut Socket, password: &Password) -> Result<()> {
    let wrong = |cause| Error::wrap(ErrorKind::Denied, cause);
    let answer = async |socket: &mut Socket| -> Result<PasswordMessageFamily> {
        let Request::PasswordMessageFamily(answer) = next(socket).await? else { bail!(Denied, "no password came") };
        Ok(answer)
    };
    send(socket, Authentication::SASL(vec![SCRAM_SHA_256_METHOD.to_owned()])).await?;
    let first = answer(socket).await?.into_sasl_initial_response().map_err(wrong)?.data.unwrap_or_default();
    let (challenge, waiting) =
        ScramServerAuth::new().on_client_first_message(&first, password.clone()).map_err(wrong)?;
    send(socket, Authentication::SASLContinue(challenge.into())).await?;
    let proof = answer(socket).await?.into_sasl_response().map_err(wrong)?.data;
    send(socket, Authentication::SASLFinal(waiting.on_client_final_message(&proof).map_err(wrong)?.into())).await
}
