//! Flushing in the background. While nothing is inlined the scheduler only reads.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::engine::{Engine, SchedulerLease};
use crate::error::{Error, ErrorKind, Result};
use crate::format::ids::{SnapshotId, TableId};

/// How often the scheduler looks for other processes' writes.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// When [`Lake::maintain`](crate::Lake::maintain) flushes a table: whichever limit is reached first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Schedule {
    flush_interval: Duration,
    flush_rows: u64,
}

/// Every minute, or at 50,000 rows.
impl Default for Schedule {
    fn default() -> Self {
        Self { flush_interval: Duration::from_secs(60), flush_rows: 50_000 }
    }
}

impl Schedule {
    /// Flushes a table once it has had inlined rows for this long.
    #[must_use]
    pub fn with_flush_interval(self, flush_interval: Duration) -> Self {
        Self { flush_interval, ..self }
    }

    /// Flushes a table once it has this many inlined rows.
    #[must_use]
    pub fn with_flush_rows(self, rows: u64) -> Self {
        Self { flush_rows: rows.max(1), ..self }
    }
}

/// A running scheduler. Dropping it stops the scheduler without waiting.
#[derive(Debug)]
#[must_use = "the scheduler stops when its keeper is dropped"]
pub struct Keeper {
    stop: oneshot::Sender<()>,
    task: Result<JoinHandle<Result<()>>>,
}

impl Keeper {
    pub(crate) fn start(engine: &Engine, schedule: Schedule) -> Self {
        let (stop, stopped) = oneshot::channel();
        let spawn = |lease| {
            let runtime =
                tokio::runtime::Handle::try_current().map_err(|error| Error::wrap(ErrorKind::Invalid, error))?;
            Ok(runtime
                .spawn(Scheduler { engine: engine.clone(), schedule, tables: HashMap::new() }.run(lease, stopped)))
        };
        let task = engine.lease_scheduler().and_then(spawn);
        if let Err(error) = &task {
            tracing::error!(%error, "the scheduler could not start");
        }
        Self { stop, task }
    }

    /// Stops the scheduler, after any flush that it has begun. Rows that are still inlined stay so;
    /// they are as durable there as in a file.
    ///
    /// A failed flush is logged and tried again. This returns the failure if it has not been
    /// overcome since, or the reason that the scheduler could not start.
    pub async fn shutdown(self) -> Result<()> {
        drop(self.stop);
        self.task?.await?
    }
}

/// What the scheduler knows of a table.
struct Watched {
    /// The snapshot at which `backlog` was counted.
    counted_at: SnapshotId,
    backlog: u64,
    /// When it first saw the present backlog, or last failed to flush it.
    waiting_since: Option<Instant>,
    failure: Option<Error>,
}

struct Scheduler {
    engine: Engine,
    schedule: Schedule,
    tables: HashMap<TableId, Watched>,
}

impl Scheduler {
    async fn run(mut self, mut lease: SchedulerLease, mut stopped: oneshot::Receiver<()>) -> Result<()> {
        let mut inlined = self.engine.committer()?.progress();
        let pause = (self.schedule.flush_interval / 4).clamp(Duration::from_millis(5), LOOK_EVERY);
        loop {
            let seen = inlined.borrow_and_update().inlined_rows;
            let looked = self.look().await;
            if let Err(error) = &looked {
                tracing::warn!(%error, "the scheduler could not read the catalog");
            }
            // Our own writes wake us as soon as they could have filled some table's backlog.
            let fullest = self.tables.values().filter(|table| table.failure.is_none()).map(|table| table.backlog).max();
            let wake_at = seen.saturating_add(self.schedule.flush_rows.saturating_sub(fullest.unwrap_or(0)).max(1));
            tokio::select! {
                biased;
                _ = &mut stopped => {}
                _ = lease.closing.wait_for(|closing| *closing) => {}
                Ok(_) = inlined.wait_for(|progress| progress.inlined_rows >= wake_at) => continue,
                () = tokio::time::sleep(pause) => continue,
            }
            return looked.and(self.tables.into_values().find_map(|table| table.failure).map_or(Ok(()), Err));
        }
    }

    /// Counts the backlog of the tables that have changed, and flushes those that are due.
    async fn look(&mut self) -> Result<()> {
        let (state, view) = (self.engine.state(), self.engine.view().await?);
        self.tables.retain(|id, _| view.definitions.table_by_id(*id).is_some());
        for table in view.definitions.tables() {
            let never = Watched { counted_at: SnapshotId(-1), backlog: 0, waiting_since: None, failure: None };
            let watched = self.tables.entry(table.id).or_insert(never);
            if !state.is_unchanged(table.id, watched.counted_at) {
                // A table that cannot be counted is left to its flush, which says what is wrong.
                watched.backlog = state.catalog.link().await?.backlog(table.id).await.unwrap_or(1);
                watched.counted_at = view.snapshot.id;
            }
            if watched.backlog == 0 {
                (watched.waiting_since, watched.failure) = (None, None);
                continue;
            }
            let waited = watched.waiting_since.get_or_insert_with(Instant::now).elapsed();
            let is_due = waited >= self.schedule.flush_interval || watched.backlog >= self.schedule.flush_rows;
            if is_due
                && (watched.failure.is_none()
                    || waited >= self.schedule.flush_interval.clamp(LOOK_EVERY, 10 * LOOK_EVERY))
            {
                watched.failure = super::flush(&self.engine, vec![table.id]).await.err();
                match &watched.failure {
                    None => (watched.backlog, watched.counted_at, watched.waiting_since) = (0, SnapshotId(-1), None),
                    Some(error) => {
                        tracing::warn!(table = %table.name, %error, "a scheduled flush failed");
                        watched.waiting_since = Some(Instant::now());
                    }
                }
            }
        }
        Ok(())
    }
}
