//! Transactions as data, and the one committer that checks, numbers and commits them.
//!
//! A writer first makes its files durable, then hands a [`Commit`] to the committer. That plans it
//! against the newest snapshot it knows, say 7, and sends a batch that applies only if 7 is still
//! the newest. If another writer has taken 8, the batch does nothing. The committer then queues for the
//! catalog's write lock, catches up, checks the commit against what the other writer did, and sends it as 9.
//!
//! | A crash or failure | leaves |
//! |---|---|
//! | before the batch commits | files that no snapshot names |
//! | after it | the whole commit |
//! | of the reply alone | the committer's id and attempt beside the commit, which it then looks for |

mod amend;
mod change;
mod compact;
mod ddl;
mod delete;
mod draft;
mod flush;
mod insert;
mod pace;
mod table_state;
mod tombstones;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot, watch};

pub use change::*;
use worker::{Member, Worker};

use crate::catalog::{Catalog, LOCK_TIMEOUT, closed};
use crate::common::metrics::Timer;
use crate::common::retry::RetryBudget;
use crate::error::{Error, ErrorKind, Result, error};
use crate::format::ids::SnapshotId;
use crate::state::State;
use crate::storage::Staged;

/// The most commits that are queued. Further writers wait for room, each holding its own rows.
const MOST_QUEUED: usize = 2048;

/// What a committer has done so far.
#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    /// The rows and deletions that it has inlined.
    pub inlined_rows: u64,
}

/// The handle of a lake's committer.
///
/// The committer has a thread and a runtime of its own. So a commit is never cut short by a dropped
/// future or held up by the host's tasks, and SQLite can block without another hop between threads.
pub struct Committer {
    catalog: Arc<Catalog>,
    queue: RwLock<Option<mpsc::Sender<Member>>>,
    progress: watch::Receiver<Progress>,
}

impl Committer {
    /// `keep_alive` is dropped when the thread has finished with the catalog.
    pub fn start(state: Arc<State>, keep_alive: impl Send + 'static) -> Result<Self> {
        let unavailable = |error| Error::wrap(ErrorKind::Unavailable, error).context("starting the committer");
        let (queue, waiting) = mpsc::channel(MOST_QUEUED);
        let (counter, progress) = watch::channel(Progress::default());
        let catalog = state.catalog.clone();
        let run = move || {
            // The thread's end is what closes the channel, and so what `close` waits for.
            let _alive = (counter.clone(), keep_alive);
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(Worker::new(state, counter).run(waiting)),
                Err(error) => tracing::error!(%error, "the committer could not start"),
            }
        };
        std::thread::Builder::new().name("rowlake-commit".into()).spawn(run).map_err(unavailable)?;
        Ok(Self { catalog, queue: RwLock::new(Some(queue)), progress })
    }

    /// Commits durably, and takes the files that the commit names out of `staged`. If this future
    /// is dropped, both happen or neither.
    pub async fn commit(&self, commit: Commit, staged: &Staged) -> Result<SnapshotId> {
        let _timer = Timer::start("rowlake_commit_seconds");
        let (commit, mut budget) = (Arc::new(commit), RetryBudget::new(LOCK_TIMEOUT));
        loop {
            match self.try_commit(commit.clone(), staged).await {
                // Coming back at different times parts a commit whose rows are locked from those that shared its group.
                Err(error) if error.is_blocked() && budget.lasts() => {
                    tokio::time::sleep(Duration::from_millis(50 + fastrand::u64(..250))).await
                }
                Err(error) => return Err(self.catalog.name_holder(error).await),
                committed => return committed,
            }
        }
    }

    async fn try_commit(&self, commit: Arc<Commit>, staged: &Staged) -> Result<SnapshotId> {
        let (reply, answer) = oneshot::channel();
        let member = Member { commit, staged: staged.clone(), reply };
        let queue = self.queue.read().clone().ok_or_else(closed)?;
        let queued = queue.send(member).await.is_ok();
        drop(queue);
        match answer.await {
            Ok(outcome) => outcome,
            Err(_) if queued => {
                staged.keep_all();
                Err(error!(CommitUnknown, "the committer stopped during the commit"))
            }
            Err(_) => Err(error!(Internal, "the committer has stopped")),
        }
    }

    /// Changes with every commit, and closes when the committer has stopped.
    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.clone()
    }

    /// Refuses new commits, and waits for those that are queued.
    pub async fn close(&self) {
        self.queue.write().take();
        let mut alive = self.progress();
        while alive.changed().await.is_ok() {}
    }
}
