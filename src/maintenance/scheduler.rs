//! Maintenance in the background. While nothing is due the scheduler only reads.
//!
//! Flushing, tidying and each other job of the list are loops of their own, so that a long merge lets no backlog grow. They wake by real
//! time, and go by a clock that is never set back for what is due.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::compact::automatic;
use super::export::export_scheduled;
use super::jobs::{Backoff, Routine, Timing};
use super::rounds::Round;
use super::{Goal, Job, Schedule};
use crate::catalog::LeaderLease;
use crate::engine::{Engine, SchedulerLease};
use crate::error::{Error, Result};
use crate::format::ids::{SnapshotId, TableId};
use crate::format::snapshot::Instant;
use crate::state::{LakeSnapshot, State};

/// How often the scheduler looks for other processes' writes, and for a leader lease that has become free.
const LOOK_EVERY: Duration = Duration::from_secs(1);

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
            let runtime = engine.background()?;
            let (leads, failures) = Default::default();
            let clock = Mutex::new((engine.state().steady_now(), Instant(0)));
            Ok(runtime
                .spawn(Scheduler { engine: engine.clone(), schedule, clock, leads, failures }.run(lease, stopped)))
        };
        let task = engine.lease_scheduler().and_then(spawn);
        if let Err(error) = &task {
            tracing::error!(%error, "the scheduler could not start");
            // The health is the whole lake's, of which a handle on its past says nothing.
            if !engine.is_pinned() {
                *engine.state().counters().maintenance_error.lock() = Some(error.clone());
            }
        }
        Self { stop, task }
    }

    /// Stops the scheduler, after any flush that it has begun; other jobs are abandoned, which is safe.
    /// Rows that are still inlined stay so: they are as durable there as in a file.
    ///
    /// A failed job is logged and tried again. This returns the failure if it has not been
    /// overcome since, or the reason that the scheduler could not start.
    pub async fn shutdown(self) -> Result<()> {
        drop(self.stop);
        self.task?.await?
    }
}

/// A snapshot of one history.
#[derive(Clone, Copy)]
struct Seen(SnapshotId, u64);

impl Seen {
    fn of(view: &LakeSnapshot) -> Self {
        Self(view.snapshot.id, view.epoch)
    }

    fn is_current(self, state: &State, table: TableId) -> bool {
        state.check_epoch(self.1).is_ok() && state.is_unchanged(table, self.0)
    }
}

/// What the scheduler knows of a table's inlined rows.
#[derive(Default)]
struct Backlog {
    /// The snapshot at which `rows` were counted.
    counted_at: Option<Seen>,
    rows: u64,
    /// So many rows, when they were last in memory, took so many bytes.
    weighed: (u64, u64),
    waiting_since: Option<Instant>,
    backoff: Backoff,
}

/// The snapshot and the options with which a job last began that went on to succeed.
#[derive(Clone, Default)]
struct Done(Option<(Seen, String)>);

impl Done {
    fn changed(&self, state: &State, view: &LakeSnapshot, mut tables: Vec<TableId>) -> Vec<TableId> {
        if let Some((snapshot, _)) = self.0.as_ref().filter(|(_, options)| *options == view.options.digest) {
            tables.retain(|table| !snapshot.is_current(state, *table));
        }
        tables
    }
}

struct Scheduler {
    engine: Engine,
    schedule: Schedule,
    /// The last reading, and the sum of the steps forward until then.
    clock: Mutex<(Instant, Instant)>,
    /// Whether this is the one of the lake's schedulers that works.
    leads: AtomicBool,
    /// Of each [`Job`], and of asking for the leader lease.
    failures: Mutex<[Option<Error>; LEADING + 1]>,
}

const LEADING: usize = Job::ALL.len();

impl Scheduler {
    async fn run(self, mut lease: SchedulerLease, stopped: oneshot::Receiver<()>) -> Result<()> {
        let mut leader = LeaderLease::new(self.engine.state().catalog.clone());
        self.acquire_leadership(&mut leader).await;
        let keep_leading = async {
            loop {
                pause(self.schedule.flush_interval.min(self.schedule.tidy_interval)).await;
                self.acquire_leadership(&mut leader).await;
            }
        };
        let routines = Job::ALL.into_iter().filter_map(|job| Some(self.keep_running(job, job.routine()?)));
        let routines = Vec::from_iter(routines);
        let outcome = tokio::select! {
            outcome = self.keep_flushing(&mut lease, stopped) => outcome,
            () = self.keep_tidying() => Ok(()),
            _ = futures::future::join_all(routines) => Ok(()),
            () = keep_leading => Ok(()),
        };
        leader.resign().await;
        outcome?;
        let counters = self.engine.state().counters();
        counters.backlog.set(0);
        counters.maintenance_error.lock().take();
        self.failures.into_inner().into_iter().flatten().next().map_or(Ok(()), Err)
    }

    fn now(&self) -> Instant {
        let ((read, total), reading) = (&mut *self.clock.lock(), self.engine.state().steady_now());
        (*total, *read) = (total.plus(reading.since(*read)), reading);
        *total
    }

    async fn acquire_leadership(&self, lease: &mut LeaderLease) {
        let leads = lease
            .is_held()
            .await
            .inspect_err(|error| tracing::warn!(%error, "the scheduler could not ask for the leader lease"));
        self.leads.store(matches!(leads, Ok(true)), Relaxed);
        self.report(LEADING, leads.err());
    }

    fn report(&self, place: usize, failure: Option<Error>) {
        let mut failures = self.failures.lock();
        metrics::counter!("rowlake_maintenance_failures_total")
            .increment(u64::from(failure.is_some() && failures[place].is_none()));
        failures[place] = failure;
        *self.engine.state().counters().maintenance_error.lock() = failures.iter().flatten().next().cloned();
    }

    /// Tells other processes how a job has ended.
    async fn record(&self, job: Job, failure: Option<&Error>) -> bool {
        job.record(&self.engine, failure)
            .await
            .inspect_err(|error| tracing::warn!(%error, "a job's outcome was not stored"))
            .is_ok()
    }

    async fn keep_flushing(&self, lease: &mut SchedulerLease, mut stopped: oneshot::Receiver<()>) -> Result<()> {
        let (mut inlined, mut tables, mut recorded) = (self.engine.committer()?.progress(), HashMap::new(), None);
        loop {
            let seen = inlined.borrow_and_update().inlined_rows;
            let looked = self
                .look(&mut tables)
                .await
                .inspect_err(|error| tracing::warn!(%error, "the scheduler could not read the catalog"));
            lease.set_overfull(
                tables.iter().filter(|(_, table)| table.rows >= self.schedule.backlog_cap).map(|(id, _)| *id).collect(),
            );
            self.engine.state().counters().backlog.set(tables.values().map(|table| table.rows).sum());
            let failure = tables.values().find_map(|table| table.backoff.error());
            // Until it has flushed something, or found nothing to flush, a new leader knows no better than the last.
            let is_known =
                failure.is_some() || matches!(looked, Ok(true)) || tables.values().all(|table| table.rows == 0);
            let outcome = Some(failure.as_ref().map(Error::to_string));
            if !self.leads.load(Relaxed) || looked.is_err() {
                recorded = None;
            } else if is_known
                && (recorded != outcome || failure.is_some())
                && self.record(Job::Flush, failure.as_ref()).await
            {
                recorded = outcome;
            }
            self.report(Job::Flush as usize, looked.err().or(failure));

            // Our own writes wake us as soon as they could have filled some table's backlog.
            let rooms = tables
                .values()
                .filter_map(|table| self.schedule.flush_rows.checked_sub(table.rows).filter(|room| *room > 0));
            let wake_at = seen.saturating_add(rooms.min().unwrap_or(self.schedule.flush_rows));
            tokio::select! {
                biased;
                _ = &mut stopped => return Ok(()),
                _ = lease.closing.wait_for(|closing| *closing) => return Ok(()),
                Ok(_) = inlined.wait_for(|progress| progress.inlined_rows >= wake_at) => {}
                () = pause(self.schedule.flush_interval.min(self.schedule.tidy_interval)) => {}
            }
        }
    }

    /// Counts the backlog of the tables that have changed, and flushes those that are due. Says whether any was.
    async fn look(&self, tables: &mut HashMap<TableId, Backlog>) -> Result<bool> {
        let (state, view) = (self.engine.state(), self.engine.view().await?);
        let (leads, mut has_flushed) = (self.leads.load(Relaxed), false);
        let (snapshot, definitions) = (Seen::of(&view), view.definitions.clone());
        drop(view);
        tables.retain(|id, _| definitions.table_by_id(*id).is_some());
        for table in definitions.tables() {
            let backlog = tables.entry(table.id).or_default();
            if backlog.counted_at.is_none_or(|counted| !counted.is_current(state, table.id)) {
                // A table that cannot be counted is left to its flush, which says what is wrong.
                backlog.rows = state.catalog.connection().await?.backlog(table.id).await.unwrap_or(1);
                backlog.counted_at = Some(snapshot);
            }
            if backlog.rows == 0 || !leads {
                (backlog.waiting_since, backlog.backoff) = Default::default();
                continue;
            }
            let now = self.now();
            let is_due = now.since(*backlog.waiting_since.get_or_insert(now)) >= self.schedule.flush_interval
                || backlog.rows >= self.schedule.flush_rows
                || self.weigh(table.id, backlog).await >= self.schedule.flush_bytes;
            if is_due && backlog.backoff.is_over(now, LOOK_EVERY) {
                match super::flush(&self.engine, vec![table.id]).await {
                    Ok(_) => (*backlog, has_flushed) = (Backlog::default(), true),
                    failed => backlog.backoff.note(failed, self.now()),
                }
            }
        }
        Ok(has_flushed)
    }

    /// About how many bytes a backlog has. Unless its rows are cached, they are measured only when they have doubled.
    async fn weigh(&self, table: TableId, backlog: &mut Backlog) -> u64 {
        let bytes = match self.engine.state().cached_table(table, SnapshotId::NEVER) {
            Some(data) => Some(data.inlined().map(|rows| rows.bytes() as u64).sum()),
            None if backlog.rows >= 2 * backlog.weighed.0 => self.engine.backlog_bytes(table).await.ok(),
            None => None,
        };
        backlog.weighed = bytes.map_or(backlog.weighed, |bytes| (backlog.rows, bytes));
        backlog.weighed.1.saturating_mul(backlog.rows) / backlog.weighed.0.max(1)
    }

    async fn keep_running(&self, job: Job, mut routine: Box<dyn Routine>) {
        let mut recorded = None;
        loop {
            pause(self.schedule.flush_interval.min(self.schedule.tidy_interval)).await;
            if !self.leads.load(Relaxed) {
                recorded = None;
                self.report(job as usize, None);
                continue;
            }
            let failure = routine.run(&self.engine, &self.schedule, Timing::Due).await.err();
            let outcome = Some(failure.as_ref().map(Error::to_string));
            if recorded != outcome && self.record(job, failure.as_ref()).await {
                recorded = outcome;
            }
            self.report(job as usize, failure);
        }
    }

    async fn keep_tidying(&self) {
        let (engine, state, interval) = (&self.engine, self.engine.state(), self.schedule.tidy_interval);
        let (mut last, mut backoff) = (self.now(), Backoff::default());
        let (mut tidied, mut exported) = (Done::default(), Done::default());
        loop {
            pause(interval).await;
            if !self.leads.load(Relaxed)
                || self.now().since(last) < interval
                || !backoff.is_over(self.now(), interval.max(LOOK_EVERY))
            {
                continue;
            }
            let mut round = Round::default();
            round.delete_outlived(engine).await;
            let view = state.cached();
            let tables = tidied.changed(state, &view, automatic(&view));
            let to_export = exported.changed(state, &view, view.definitions.tables().map(|table| table.id).collect());
            let began = Done(Some((Seen::of(&view), view.options.digest.clone())));
            drop(view);
            round.tidy(engine, &self.schedule, tables, Goal::MergeAlike).await;
            let outcome = round.finish();
            if outcome.is_ok() {
                tidied = began.clone();
            }
            // A table that cannot be exported must not slow the tidying.
            let failure = export_scheduled(engine, to_export).await.err();
            match &failure {
                Some(error) => tracing::warn!(%error, "a scheduled export failed"),
                None => exported = began,
            }
            self.record(Job::Export, failure.as_ref()).await;
            self.record(Job::Tidy, outcome.as_ref().err()).await;
            self.report(Job::Export as usize, failure);
            last = self.now();
            backoff.note(outcome, last);
            self.report(Job::Tidy as usize, backoff.error());
        }
    }
}

fn pause(interval: Duration) -> tokio::time::Sleep {
    tokio::time::sleep((interval / 4).clamp(Duration::from_millis(5), LOOK_EVERY))
}
