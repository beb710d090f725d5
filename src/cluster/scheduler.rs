//! Starting Ballista's scheduler with our codec.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::create_scheduler;
use datafusion::execution::SessionStateBuilder;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::future::BoxFuture;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Status};

use super::codec::Codec;
use super::executor::HEARTBEAT;
use super::network::{self, MESSAGE_BYTES, NETWORK_TIMEOUT};
use super::node::{Node, Stop};
use super::secret::Secret;
use super::slots::FreeSlots;
use super::stalls;
use crate::error::{Error, ErrorKind, Result, bail};

/// The header of a call that submits a job. Ballista would keep one waiting for ever for a first executor.
pub const NEEDS_EXECUTOR: &str = "rowlake-needs-executor";
pub const NO_EXECUTOR: tonic::Code = tonic::Code::ResourceExhausted;

/// How long the rows of a finished job stay on the executors if their reader never says that it is done.
const RESULT_SECONDS: u64 = 24 * 3600;

/// The settings of a cluster's scheduler. It needs neither a catalog nor a store, and keeps nothing across a restart.
#[derive(Debug, Clone)]
#[must_use]
pub struct Scheduler {
    address: String,
    executor_timeout: Duration,
    secret: Secret,
}

impl Default for Scheduler {
    fn default() -> Self {
        Self { address: "127.0.0.1:0".to_owned(), executor_timeout: Duration::from_secs(15), secret: Secret(None) }
    }
}

impl Scheduler {
    /// The `host:port` to listen at. The default is a free port on loopback.
    pub fn with_address(self, address: impl Into<String>) -> Self {
        Self { address: address.into(), ..self }
    }

    /// The secret that its executors and sessions must have too, of 16 characters at least. Any address but loopback needs one.
    pub fn with_secret(self, secret: &str) -> Self {
        Self { secret: Secret(Some(secret.into())), ..self }
    }

    /// How long an executor may be silent before its tasks go to others: 15 seconds by default, and 4 at least.
    pub fn with_executor_timeout(self, executor_timeout: Duration) -> Self {
        Self { executor_timeout, ..self }
    }

    /// Starts the scheduler, which takes connections on return.
    pub async fn start(self) -> Result<Node> {
        if self.executor_timeout < 2 * HEARTBEAT {
            bail!(Invalid, "an executor timeout must be at least {:?}, the time of two heartbeats", 2 * HEARTBEAT);
        }
        self.spawn().await
    }

    fn spawn(self) -> BoxFuture<'static, Result<Node>> {
        Box::pin(async move { Node::start("rowlake-scheduler", |stop| self.listen(stop)).await })
    }

    async fn listen(self, stop: Stop) -> Result<(SocketAddr, impl Future<Output = Result<()>>)> {
        let (socket, address) =
            crate::common::listen::bind(&self.address, || self.secret.require(&self.address)).await?;
        let credentials = self.secret.credentials().await?;
        let (codec, settings) = (Arc::new(Codec::for_plans().await?), network::config(credentials.clone())?);
        let plans = codec.clone();
        let state =
            move |config| Ok(SessionStateBuilder::new_from_existing(plans.state().clone()).with_config(config).build());
        let memory =
            BallistaCluster::new_memory(address.to_string(), Arc::new(state), Arc::new(move || settings.clone()));
        let timeout = self.executor_timeout.as_secs();
        let config = SchedulerConfig {
            external_host: "localhost".to_owned(),
            bind_port: address.port(),
            scheduling_policy: TaskSchedulingPolicy::PushStaged,
            task_distribution: TaskDistributionPolicy::Custom(Arc::new(FreeSlots(memory.cluster_state()))),
            executor_timeout_seconds: timeout,
            no_executors_grace_period_seconds: timeout,
            expire_dead_executor_interval_seconds: 1,
            finished_job_data_clean_up_interval_seconds: RESULT_SECONDS,
            finished_job_state_clean_up_interval_seconds: 60,
            grpc_client_max_message_size: MESSAGE_BYTES as _,
            override_create_grpc_client_endpoint: Some(network::controlling(credentials.clone())),
            override_physical_codec: Some(codec),
            ..Default::default()
        };
        let scheduler = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(memory, Arc::new(config)).await;
        let scheduler = scheduler.map_err(|cause| Error::wrap(ErrorKind::Internal, cause))?;

        let service = SchedulerGrpcServer::new(scheduler.clone())
            .max_encoding_message_size(MESSAGE_BYTES)
            .max_decoding_message_size(MESSAGE_BYTES);
        let stalls = stalls::watch(scheduler.clone(), self.executor_timeout + NETWORK_TIMEOUT);
        let admit = move |request: Request<()>| match request.metadata().contains_key(NEEDS_EXECUTOR) {
            true if !scheduler.is_ready() => Err(Status::new(NO_EXECUTOR, "it has no executor")),
            _ => Ok(request),
        };
        let server = network::server(credentials.as_ref())?.add_service(InterceptedService::new(service, admit));
        Ok((address, async move {
            tokio::select! {
                served = server.serve_with_incoming(network::incoming(socket)) => served.map_err(|cause| network::unreachable(&cause)),
                () = stalls => Ok(()),
                () = stop => Ok(()),
            }
        }))
    }
}
