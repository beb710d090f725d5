//! The connections between a cluster's processes, and the settings that they all run by.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use ballista_core::config::BallistaConfig;
use ballista_core::extension::{EndpointOverrideFn, SessionConfigExt};
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::utils::{GrpcServerConfig, create_grpc_server};
use datafusion::config::ExtensionOptions;
use datafusion::prelude::SessionConfig;
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};

use super::secret::{Credentials, Secret};
use crate::error::{Error, ErrorKind, Result, bail};

/// A plan holds its file list and its inlined rows, so it can be large.
pub const MESSAGE_BYTES: usize = i32::MAX as usize;

/// How long an executor waits for its scheduler to start, and a statement for a first executor.
pub const NETWORK_TIMEOUT: Duration = Duration::from_secs(10);
pub const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// How often a quiet connection is tested. A peer that does not answer within [`NETWORK_TIMEOUT`] has vanished.
const KEEPALIVE: Duration = Duration::from_secs(5);

/// Ballista serves an executor's control port without TLS. With a secret it does so only here, behind a relay.
pub const INNER_CONTROL: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// A connection that fails when its peer falls silent. By default a fetch of rows would wait for ever.
fn watched(endpoint: Endpoint, credentials: Option<&Credentials>) -> Result<Endpoint, tonic::transport::Error> {
    let endpoint = credentials.map(|credentials| credentials.secured(&endpoint)).unwrap_or(Ok(endpoint))?;
    Ok(endpoint
        .connect_timeout(NETWORK_TIMEOUT)
        .http2_keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(NETWORK_TIMEOUT))
}

/// The same for the connections that Ballista makes.
pub fn watching(credentials: Option<Credentials>) -> EndpointOverrideFn {
    Arc::new(move |endpoint| Ok(watched(endpoint, credentials.as_ref())?))
}

/// For a scheduler's connections to the control ports.
pub fn controlling(credentials: Option<Credentials>) -> EndpointOverrideFn {
    Arc::new(move |endpoint| match &credentials {
        Some(credentials) if endpoint.uri().host() != Some(&INNER_CONTROL.to_string()) => {
            Ok(watched(endpoint, Some(credentials))?)
        }
        _ => Ok(endpoint),
    })
}

/// What a job's own settings are laid over, on the scheduler and on the executors.
pub fn config(credentials: Option<Credentials>) -> Result<SessionConfig> {
    let mut ballista = BallistaConfig::default();
    ballista.set("client.grpc_max_message_size", &MESSAGE_BYTES.to_string())?;
    // The scheduler makes lost rows again, which is quicker than waiting for their executor.
    ballista.set("client.io_retry_wait_time_ms", "200")?;
    let config = SessionConfig::new().with_option_extension(ballista);
    Ok(config.with_ballista_override_create_grpc_client_endpoint(watching(credentials)))
}

pub fn server_config() -> GrpcServerConfig {
    GrpcServerConfig { http2_keepalive_interval_seconds: KEEPALIVE.as_secs(), ..Default::default() }
}

pub fn server(credentials: Option<&Credentials>) -> Result<Server> {
    let plain = create_grpc_server(&server_config());
    let Some(credentials) = credentials else { return Ok(plain) };
    plain.tls_config(credentials.for_server()).map_err(|cause| Error::wrap(ErrorKind::Internal, cause))
}

pub fn incoming(socket: TcpListener) -> TcpIncoming {
    TcpIncoming::from(socket).with_nodelay(Some(true))
}

/// Where a scheduler is.
#[derive(Debug, Clone)]
pub struct SchedulerAddress {
    pub text: String,
    pub endpoint: Endpoint,
    pub credentials: Option<Credentials>,
}

impl SchedulerAddress {
    pub async fn new(text: &str, secret: &Secret) -> Result<Self> {
        let (has_port, credentials) =
            (text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()), secret.credentials().await?);
        let address =
            match Endpoint::new(format!("http://{text}")).and_then(|plain| watched(plain, credentials.as_ref())) {
                Ok(endpoint) if has_port && !text.contains(['/', '@']) => {
                    Self { text: text.to_owned(), endpoint, credentials }
                }
                _ => bail!(Invalid, "a scheduler's address is host:port, and {text:?} is not"),
            };
        if address.credentials.is_none()
            && tokio::net::lookup_host(text)
                .await
                .map_err(|cause| address.blame(&cause))?
                .any(|found| !found.ip().is_loopback())
        {
            secret.require(text)?;
        }
        Ok(address)
    }

    pub async fn connect(&self) -> Result<SchedulerGrpcClient<Channel>> {
        let channel = self.endpoint.connect().await.map_err(|cause| self.blame(&cause))?;
        Ok(SchedulerGrpcClient::new(channel)
            .max_encoding_message_size(MESSAGE_BYTES)
            .max_decoding_message_size(MESSAGE_BYTES))
    }

    /// The error for a call that did not get through.
    pub fn blame(&self, cause: &(dyn std::error::Error + 'static)) -> Error {
        let error = unreachable(cause);
        let is_of_handshake = ["certificate", "corrupt message", "h2 protocol", "FRAME_SIZE"]
            .iter()
            .any(|sign| error.to_string().contains(sign));
        let hint = if is_of_handshake { ", whose secret may be another" } else { "" };
        error.context(format_args!("the scheduler at {}{hint}", self.text))
    }
}

/// Tonic's own text says little, and the last of its causes says what happened.
pub fn unreachable(cause: &(dyn std::error::Error + 'static)) -> Error {
    let root = std::iter::successors(Some(cause), |cause| cause.source()).last().unwrap_or(cause);
    let text = match root.downcast_ref::<tonic::Status>() {
        Some(status) if status.code() == tonic::Code::Unimplemented => "it is something else".to_owned(),
        Some(status) => status.message().to_owned(),
        None => root.to_string(),
    };
    Error::new(ErrorKind::Unavailable, text)
}
