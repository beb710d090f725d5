//! The connections between a cluster's processes, and the settings that they all run by.

use std::sync::Arc;
use std::time::Duration;

use ballista_core::config::BallistaConfig;
use ballista_core::extension::{EndpointOverrideFn, SessionConfigExt};
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::utils::GrpcServerConfig;
use datafusion::config::ExtensionOptions;
use datafusion::prelude::SessionConfig;
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint};

use crate::error::{Error, ErrorKind, Result, bail};

/// A plan holds its file list and its inlined rows, so it can be large.
pub const MESSAGE_BYTES: usize = i32::MAX as usize;

/// How long an executor waits for its scheduler to start, and a statement for a first executor.
pub const PATIENCE: Duration = Duration::from_secs(10);
pub const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// How often a quiet connection is tested. A peer that does not answer within [`PATIENCE`] has vanished.
const KEEPALIVE: Duration = Duration::from_secs(5);

/// A connection that fails when its peer falls silent. By default a fetch of rows would wait for ever.
fn watched(endpoint: Endpoint) -> Endpoint {
    endpoint.connect_timeout(PATIENCE).http2_keep_alive_interval(KEEPALIVE).keep_alive_timeout(PATIENCE)
}

/// The same for the connections that Ballista makes.
pub fn watching() -> EndpointOverrideFn {
    Arc::new(|endpoint| Ok(watched(endpoint)))
}

/// What a job's own settings are laid over, on the scheduler and on the executors.
pub fn config() -> Result<SessionConfig> {
    let mut ballista = BallistaConfig::default();
    ballista.set("client.grpc_max_message_size", &MESSAGE_BYTES.to_string())?;
    // The scheduler makes lost rows again, which is quicker than waiting for their executor.
    ballista.set("client.io_retry_wait_time_ms", "200")?;
    let config = SessionConfig::new().with_option_extension(ballista);
    Ok(config.with_ballista_override_create_grpc_client_endpoint(watching()))
}

pub fn server_config() -> GrpcServerConfig {
    GrpcServerConfig { http2_keepalive_interval_seconds: KEEPALIVE.as_secs(), ..Default::default() }
}

pub fn incoming(socket: TcpListener) -> TcpIncoming {
    TcpIncoming::from(socket).with_nodelay(Some(true))
}

/// Where a scheduler is.
#[derive(Debug, Clone)]
pub struct SchedulerAddress {
    pub text: String,
    pub endpoint: Endpoint,
}

impl SchedulerAddress {
    pub fn parse(text: &str) -> Result<Self> {
        let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        match Endpoint::new(format!("http://{text}")).map(watched) {
            Ok(endpoint) if has_port && !text.contains(['/', '@']) => Ok(Self { text: text.to_owned(), endpoint }),
            _ => bail!(Invalid, "a scheduler's address is host:port, and {text:?} is not"),
        }
    }

    pub async fn connect(&self) -> Result<SchedulerGrpcClient<Channel>> {
        let channel = self.endpoint.connect().await.map_err(|cause| self.blame(&cause))?;
        Ok(SchedulerGrpcClient::new(channel)
            .max_encoding_message_size(MESSAGE_BYTES)
            .max_decoding_message_size(MESSAGE_BYTES))
    }

    /// The error for a call that did not get through.
    pub fn blame(&self, cause: &(dyn std::error::Error + 'static)) -> Error {
        unreachable(cause).context(format_args!("the scheduler at {}", self.text))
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
