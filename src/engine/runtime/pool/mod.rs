//! Threads for a lake's queries and maintenance, so that these never hold up the host's runtime.
//!
//! A query that may be heavy is wrapped by [`query`]. When its stream is first polled it waits for a place, runs on the
//! pool's threads until its timeout, and sends batches back over a short channel. Dropping the stream ends it.

mod query;

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::Instrument;

use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result, bail, error};

/// Threads of a lake's own for its queries and its maintenance, for
/// [`LakeBuilder::with_pool`](crate::LakeBuilder::with_pool).
///
/// ```
/// # use std::time::Duration;
/// let pool = rowlake::Pool::new(4).with_concurrency(8).with_query_timeout(Duration::from_secs(30));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Pool {
    threads: usize,
    concurrency: usize,
    query_timeout: Option<Duration>,
    compaction_timeout: Option<Duration>,
}

impl Pool {
    /// So many threads, with no cap and no timeouts.
    pub fn new(threads: usize) -> Self {
        Self { threads, concurrency: usize::MAX, query_timeout: None, compaction_timeout: None }
    }

    /// The most queries and steps of compaction that run at once. The others wait, in order. A query
    /// keeps its place until its last rows are ready, or it is dropped.
    pub fn with_concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// Stops a query with `TimedOut` this long after its rows were first asked for. That includes the
    /// time for which it waits for a place, and for its reader.
    pub fn with_query_timeout(self, timeout: Duration) -> Self {
        Self { query_timeout: Some(timeout), ..self }
    }

    /// Stops a merge or a rewrite with `TimedOut` if writing the files of one commit takes longer than this.
    pub fn with_compaction_timeout(self, timeout: Duration) -> Self {
        Self { compaction_timeout: Some(timeout), ..self }
    }
}

/// A pool that runs.
#[derive(Debug)]
pub struct Workers {
    pool: Pool,
    work: Threads,
    /// For the scheduler and the flush, which must never wait behind queries.
    upkeep: Threads,
    /// A socket is served by the runtime that opened it. Opened by a busy worker, it would be slow for
    /// the host's tasks too, which share the connections.
    network: Threads,
    places: Arc<Semaphore>,
}

#[derive(Debug)]
struct Threads {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Threads {
    fn start(name: &str, count: usize) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(count).thread_name(name).enable_all().build();
        let runtime =
            runtime.map_err(|error| Error::wrap(ErrorKind::Unavailable, error).context("starting the pool"))?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    fn is_here(&self) -> bool {
        Handle::try_current().is_ok_and(|here| here.id() == self.handle.id())
    }

    /// The task is stopped when it is dropped.
    fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> SpawnedTask<T> {
        let _on_pool = self.handle.enter();
        SpawnedTask::spawn(work.in_current_span())
    }
}

/// Waiting for the threads would block whichever task drops the lake.
impl Drop for Threads {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Workers {
    pub fn start(pool: &Pool) -> Result<Arc<Self>> {
        if !(1..=1024).contains(&pool.threads) || pool.concurrency == 0 {
            bail!(Invalid, "a pool needs 1 to 1,024 threads, and a concurrency of at least 1");
        }
        Ok(Arc::new(Self {
            work: Threads::start("rowlake-pool", pool.threads)?,
            upkeep: Threads::start("rowlake-pool-upkeep", 1)?,
            network: Threads::start("rowlake-network", 1)?,
            places: Arc::new(Semaphore::new(pool.concurrency.min(Semaphore::MAX_PERMITS))),
            pool: pool.clone(),
        }))
    }

    pub fn network(&self) -> Handle {
        self.network.handle.clone()
    }

    fn is_here(&self) -> bool {
        self.work.is_here() || self.upkeep.is_here()
    }

    async fn place(&self) -> Result<OwnedSemaphorePermit> {
        self.places.clone().acquire_owned().await.map_err(|error| Error::wrap(ErrorKind::Internal, error))
    }
}

async fn run_on<T: Send + 'static>(
    threads: Option<&Threads>,
    job: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    match threads.filter(|threads| !threads.is_here()) {
        Some(threads) => threads.spawn(job).await?,
        None => job.await,
    }
}

fn timed_out(what: &str, limit: Duration) -> Error {
    error!(TimedOut, "{what} was stopped after its timeout of {limit:?}")
}

impl Engine {
    /// The runtime for maintenance.
    pub fn background(&self) -> Result<Handle> {
        match &self.shared.workers {
            Some(workers) => Ok(workers.upkeep.handle.clone()),
            None => Handle::try_current().map_err(|error| Error::wrap(ErrorKind::Invalid, error)),
        }
    }

    /// Runs a job on the pool, if there is one. Dropping the future stops the job.
    pub async fn on_pool<T, F>(&self, job: impl FnOnce(Engine) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        run_on(self.shared.workers.as_ref().map(|workers| &workers.work), Box::pin(job(self.clone()))).await
    }

    /// As [`Engine::on_pool`], on a thread that runs no session's query.
    pub async fn ahead_of_queries<T, F>(&self, job: impl FnOnce(Engine) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        run_on(self.shared.workers.as_ref().map(|workers| &workers.upkeep), Box::pin(job(self.clone()))).await
    }

    /// Runs a step of a compaction within the pool's cap and timeout.
    pub async fn as_compaction<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(workers) = &self.shared.workers else { return step.await };
        let _place = workers.place().await?;
        let limit = workers.pool.compaction_timeout.unwrap_or(Duration::MAX);
        tokio::time::timeout(limit, step).await.unwrap_or_else(|_| Err(timed_out("the compaction", limit)))
    }
}
