//! A scheduler or an executor that is running.

use std::net::SocketAddr;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;

use crate::error::{Error, ErrorKind, Result, error};

/// Plans are decoded by recursion, with large frames.
pub const STACK: usize = 64 << 20;

/// A [`Scheduler`](super::Scheduler) or an [`Executor`](super::Executor) that is running, on threads of its own.
/// Dropping it stops it.
#[derive(Debug)]
#[must_use = "the node stops when it is dropped"]
pub struct Node {
    address: SocketAddr,
    stop: oneshot::Sender<()>,
    outcome: oneshot::Receiver<Result<()>>,
}

/// Ends when the node is to stop.
pub(super) type Stop = BoxFuture<'static, ()>;

impl Node {
    /// `start` gives the node's address once it is ready, and what it does from then on.
    ///
    /// Ballista's loops have no end, so they get a runtime that can be taken from under them.
    pub(super) async fn start<S, R>(name: &str, start: impl FnOnce(Stop) -> S + Send + 'static) -> Result<Self>
    where
        S: Future<Output = Result<(SocketAddr, R)>>,
        R: Future<Output = Result<()>>,
    {
        let failed = |cause| Error::wrap(ErrorKind::Unavailable, cause).context("starting threads");
        let ((stop, stopped), (ready, address), (ended, outcome)) =
            (oneshot::channel(), oneshot::channel(), oneshot::channel());
        let mut threads = tokio::runtime::Builder::new_multi_thread();
        threads.thread_name(name).thread_stack_size(STACK).enable_all();
        let life = move || {
            let outcome = threads.build().map_err(failed).and_then(|runtime| {
                runtime.block_on(async {
                    let (address, running) = start(stopped.map(drop).boxed()).await?;
                    ready.send(address).ok();
                    running.await
                })
            });
            ended.send(outcome).ok();
        };
        std::thread::Builder::new().name(name.to_owned()).stack_size(STACK).spawn(life).map_err(failed)?;
        match address.await {
            Ok(address) => Ok(Self { address, stop, outcome }),
            Err(_) => Err(outcome.await.ok().and_then(Result::err).unwrap_or_else(died)),
        }
    }

    /// Where it listens, with the port that was chosen if 0 was given. For an executor, that is where it serves rows.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Waits until `stop` ends, and then shuts the node down. It fails sooner if the node does, as an executor
    /// does whose scheduler is gone.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            outcome = &mut self.outcome => outcome.map_err(|_| died())?,
            () = stop => self.shutdown().await,
        }
    }

    /// Stops the node, and waits until its ports are free. An executor's tasks go to the others, and a scheduler's
    /// statements fail.
    pub async fn shutdown(self) -> Result<()> {
        drop(self.stop);
        self.outcome.await.map_err(|_| died())?
    }
}

fn died() -> Error {
    error!(Internal, "a node of the cluster has panicked")
}
