//! Starting Ballista's executor with our codec and our stores.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::serde::protobuf::ExecutorStoppedParams;
use ballista_core::serde::{BallistaCodec, BallistaLogicalExtensionCodec};
use ballista_executor::executor_process::{ExecutorProcessConfig, structure_executor_metadata};
use ballista_executor::flight_service::BallistaFlightService;
use ballista_executor::metrics::{ExecutorMetricCollectionPolicy, LoggingMetricsCollector};
use ballista_executor::shutdown::ShutdownNotifier;
use ballista_executor::{executor, executor_server};
use datafusion_proto::protobuf::LogicalPlanNode;
use futures::future::BoxFuture;
use object_store::ObjectStore;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::runtime::Handle;

use super::codec::Codec;
use super::launch::TaskPlan;
use super::network::{self, INNER_CONTROL, MESSAGE_BYTES, NETWORK_TIMEOUT, RETRY_PAUSE, SchedulerAddress};
use super::node::{Node, Stop};
use super::secret::Secret;
use super::task::Tasks;
use crate::common::listen::bind;
use crate::engine::Memory;
use crate::error::{Result, bail, error};
use crate::storage::Storage;
use crate::storage::cache;
use crate::storage::cache::Cache;

/// How often an executor tells its scheduler that it lives.
pub const HEARTBEAT: Duration = Duration::from_secs(2);

/// The settings of one of a cluster's executors. It reaches stores as the environment's variables say, as a lake does.
#[derive(Clone)]
#[must_use]
pub struct Executor {
    address: String,
    control_port: u16,
    threads: usize,
    memory_limit: Option<usize>,
    work_folder: PathBuf,
    store: Option<(String, Arc<dyn ObjectStore>)>,
    secret: Secret,
}

impl Default for Executor {
    fn default() -> Self {
        Self {
            address: "127.0.0.1:0".to_owned(),
            control_port: 0,
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            memory_limit: None,
            work_folder: std::env::temp_dir(),
            store: None,
            secret: Secret(None),
        }
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor")
            .field("address", &self.address)
            .field("threads", &self.threads)
            .finish_non_exhaustive()
    }
}

impl Executor {
    /// The `host:port` at which sessions and other executors fetch its rows. The default is a free port on loopback.
    pub fn with_address(self, address: impl Into<String>) -> Self {
        Self { address: address.into(), ..self }
    }

    /// The port, on the same host, at which the scheduler gives it tasks. The default is a free one.
    pub fn with_control_port(self, control_port: u16) -> Self {
        Self { control_port, ..self }
    }

    /// Its scheduler's [secret](super::Scheduler::with_secret).
    pub fn with_secret(self, secret: &str) -> Self {
        Self { secret: Secret(Some(secret.into())), ..self }
    }

    /// How many partitions it works on at once. The default is one for each core.
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// As [`LakeBuilder::with_memory_limit`](crate::LakeBuilder::with_memory_limit), for all its tasks together.
    pub fn with_memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Where it makes a folder for the rows that pass between stages. The default is the temporary folder.
    pub fn with_work_folder(self, folder: impl AsRef<Path>) -> Self {
        Self { work_folder: folder.as_ref().to_owned(), ..self }
    }

    /// As [`LakeBuilder::with_store`](crate::LakeBuilder::with_store), for the lakes on the scheme and host of `url`.
    pub fn with_store(self, url: impl Into<String>, store: Arc<dyn ObjectStore>) -> Self {
        Self { store: Some((url.into(), store)), ..self }
    }

    /// Starts the executor, which has joined the scheduler at `host:port` on return. It waits ten seconds for
    /// one that is not there yet.
    pub async fn start(self, scheduler: &str) -> Result<Node> {
        if !(1..=1024).contains(&self.threads) {
            bail!(Invalid, "an executor needs 1 to 1,024 threads");
        }
        self.spawn(scheduler).await
    }

    fn spawn(self, scheduler: &str) -> BoxFuture<'_, Result<Node>> {
        Box::pin(async move {
            let scheduler = SchedulerAddress::new(scheduler, &self.secret).await?;
            Node::start("rowlake-executor", |stop| self.join(scheduler, stop)).await
        })
    }

    async fn join(
        self,
        scheduler: SchedulerAddress,
        stop: Stop,
    ) -> Result<(SocketAddr, impl Future<Output = Result<()>>)> {
        let (socket, address) = bind(&self.address, || self.secret.require(&self.address)).await?;
        let (memory, (folder, work)) = (Memory::new(self.memory_limit)?, self.make_folder()?);
        let (root, store) = self.store.clone().unzip();
        let cache = Arc::new(Cache::new(cache::DEFAULT_BYTES));
        let storage = Storage::open(root.as_deref().unwrap_or("/"), store, Some(Handle::current()), cache).await?;
        let (runtime, codec) = (memory.for_queries(), Codec::new(storage, memory));

        let config = Arc::new(self.process_config(address, &scheduler).await?);
        let settings = network::config(scheduler.credentials.clone())?;
        let tasks = executor::Executor::new(
            structure_executor_metadata(&config, self.threads as u32),
            &work,
            Arc::new(move |_| Ok(runtime.clone())),
            Arc::new(move || settings.clone()),
            Arc::new(codec.state().into()),
            Arc::new(LoggingMetricsCollector::default()),
            self.threads,
            Arc::new(Tasks::default()),
        );
        let rows = FlightServiceServer::new(BallistaFlightService::new(work))
            .max_encoding_message_size(MESSAGE_BYTES)
            .max_decoding_message_size(MESSAGE_BYTES);
        let rows = network::server(scheduler.credentials.as_ref())?.add_service(rows);

        let (mut client, shutdown, (dismiss, mut dismissed)) =
            (scheduler.connect().await?, ShutdownNotifier::new(), tokio::sync::mpsc::channel(1));
        let codec: BallistaCodec<LogicalPlanNode, TaskPlan> =
            BallistaCodec::new(Arc::new(BallistaLogicalExtensionCodec::default()), Arc::new(codec));
        let (executor_id, health) = (config.executor_id.clone(), config.health.clone());
        let control =
            executor_server::startup(client.clone(), config, Arc::new(tasks), codec, dismiss, &shutdown, health);
        let control = control.await.map_err(|cause| scheduler.blame(&cause))?;
        Ok((address, async move {
            let outcome = tokio::select! {
                () = stop => Ok(()),
                served = rows.serve_with_incoming(network::incoming(socket)) => served.map_err(|cause| network::unreachable(&cause)),
                _ = control => Err(error!(Unavailable, "the scheduler at {} no longer answers", scheduler.text)),
                _ = dismissed.recv() => Err(error!(Unavailable, "the scheduler at {} is gone, or took this executor for dead", scheduler.text)),
            };
            // Without this the scheduler waits out its timeout.
            let farewell = client.executor_stopped(ExecutorStoppedParams { executor_id, reason: "stopped".to_owned() });
            tokio::time::timeout(HEARTBEAT, farewell).await.ok();
            drop((shutdown, folder));
            outcome
        }))
    }

    /// With its path as text, which is how Ballista takes it.
    fn make_folder(&self) -> Result<(TempDir, String)> {
        let refusal = |cause: &dyn fmt::Display| error!(Invalid, "work folder {}: {cause}", self.work_folder.display());
        let folder =
            TempDir::with_prefix_in("rowlake-executor-", &self.work_folder).map_err(|cause| refusal(&cause.kind()))?;
        let path = folder.path().to_str().ok_or_else(|| refusal(&"its path is not UTF-8"))?.to_owned();
        Ok((folder, path))
    }

    async fn process_config(&self, address: SocketAddr, scheduler: &SchedulerAddress) -> Result<ExecutorProcessConfig> {
        let outward = outward_address(scheduler).await?;
        if address.ip().is_loopback() && !outward.is_loopback() {
            bail!(
                Invalid,
                "the scheduler at {} cannot reach an executor on loopback; listen on {outward}",
                scheduler.text
            );
        }
        // Ballista binds this port itself, and cannot say which it got.
        let external = if address.ip().is_unspecified() { outward } else { address.ip() };
        let (socket, control) = bind(&SocketAddr::new(external, self.control_port).to_string(), || Ok(())).await?;
        let relayed = scheduler.credentials.as_ref().filter(|_| external != INNER_CONTROL);
        if let Some(credentials) = relayed {
            tokio::spawn(credentials.relay(socket, SocketAddr::new(INNER_CONTROL, control.port()))?);
        }
        let endpoint = scheduler.endpoint.clone();
        Ok(ExecutorProcessConfig {
            bind_host: as_host(if relayed.is_some() { INNER_CONTROL } else { external }),
            external_host: Some(as_host(external)),
            port: address.port(),
            grpc_port: control.port(),
            grpc_max_encoding_message_size: MESSAGE_BYTES as u32,
            grpc_max_decoding_message_size: MESSAGE_BYTES as u32,
            grpc_server_config: network::server_config(),
            executor_heartbeat_interval_seconds: HEARTBEAT.as_secs(),
            metric_collection_policy: ExecutorMetricCollectionPolicy::Off,
            // Reports go where we found the scheduler, which therefore need not know its own name.
            override_create_grpc_client_endpoint: Some(Arc::new(move |_| Ok(endpoint.clone()))),
            ..Default::default()
        })
    }
}

/// The address from which this machine reaches the scheduler, once that is there.
async fn outward_address(scheduler: &SchedulerAddress) -> Result<IpAddr> {
    let began = Instant::now();
    loop {
        let attempt = tokio::time::timeout(NETWORK_TIMEOUT, TcpStream::connect(&scheduler.text)).await;
        match attempt.map_err(Into::into).flatten().and_then(|stream| stream.local_addr()) {
            Ok(address) => return Ok(address.ip()),
            Err(cause) if began.elapsed() >= NETWORK_TIMEOUT => return Err(scheduler.blame(&cause)),
            Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
        }
    }
}

/// As it is written before `:port`.
fn as_host(address: IpAddr) -> String {
    if address.is_ipv6() { format!("[{address}]") } else { address.to_string() }
}
