//! The loop that commits: it takes whatever is waiting and writes it in one catalog transaction.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};

use super::Progress;
use super::change::{Change, Commit};
use super::draft::{self, CommitPlan, Inputs};
use super::pace::Pace;
use super::table_state::TableCommitState;
use crate::catalog::{Batch, CatalogConnection};
use crate::error::{Error, ErrorKind, Result, error};
use crate::format::ids::{LeaseId, SnapshotId, TableId};
use crate::format::snapshot::{Instant, Snapshot};
use crate::state::{Effect, LakeSnapshot, State, TableState, Wanted};
use crate::storage::Staged;

/// How long to keep losing the race against another engine's commits.
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
/// How long to wait for the catalog to come back and say whether a commit was applied.
const IN_DOUBT_TIMEOUT: Duration = Duration::from_secs(10);
/// A committer's record is needed for seconds after its commit, and is kept for a day.
const RECORD_LIFE_MICROS: i64 = 86_400_000_000;

type RecentTombstones = HashMap<TableId, Vec<(String, SnapshotId)>>;

/// A commit that waits, with its files and its caller.
pub struct Member {
    pub commit: Arc<Commit>,
    pub staged: Staged,
    pub reply: oneshot::Sender<Result<SnapshotId>>,
}

impl Member {
    fn answer(self, outcome: Result<SnapshotId>) {
        if outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::CommitUnknown) {
            self.staged
                .keep(self.commit.changes.iter().flat_map(Change::files).map(|file| file.object.path.text.as_str()));
        }
        let _ = self.reply.send(outcome);
    }
}

pub struct Worker {
    state: Arc<State>,
    connection: CatalogConnection,
    id: String,
    attempts: u64,
    has_committed: bool,
    /// Whether other writers were at work last time, so that a commit without the lock would fail.
    contended: bool,
    pace: Pace,
    commit_states: HashMap<TableId, TableCommitState>,
    /// The epoch that they are of.
    epoch: u64,
    /// The producers' positions, and the snapshot at which they were so.
    producers: (BTreeMap<String, i64>, Option<Snapshot>),
    /// Plans whose reply was lost, by attempt. At most one of them can have been applied: each
    /// requires the snapshot that it was planned on, and a later one is planned under the lock.
    in_doubt: HashMap<u64, CommitPlan>,
    progress: watch::Sender<Progress>,
}

impl Worker {
    pub fn new(state: Arc<State>, progress: watch::Sender<Progress>) -> Self {
        Self {
            connection: state.catalog.dedicated_connection(),
            pace: Pace::new(state.catalog.dedicated_connection()),
            state,
            id: uuid::Uuid::new_v4().to_string(),
            attempts: 0,
            has_committed: false,
            contended: false,
            commit_states: HashMap::new(),
            epoch: 0,
            producers: Default::default(),
            in_doubt: HashMap::new(),
            progress,
        }
    }

    /// Runs until the queue is closed and empty. No commit waits for others to join it: groups form while the
    /// one before them syncs.
    pub async fn run(mut self, mut queue: mpsc::Receiver<Member>) {
        while let Some((group, locked)) = self.pace.next(&mut queue, self.contended, &mut self.connection).await {
            let outcomes = self.commit_all(&Vec::from_iter(group.iter().map(|member| &*member.commit)), locked).await;
            group.into_iter().zip(outcomes).for_each(|(member, outcome)| member.answer(outcome));
        }
        self.pace.close().await;
        self.connection.close().await;
    }

    /// Gives each member's outcome.
    async fn commit_all(&mut self, commits: &[&Commit], locked: bool) -> Vec<Result<SnapshotId>> {
        match self.commit(commits, locked).await {
            Ok(outcomes) => outcomes,
            // The database refused, perhaps over one member. That must not fail the others.
            Err(error)
                if commits.len() > 1 && !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::CommitUnknown) =>
            {
                let mut outcomes = Vec::new();
                for commit in commits {
                    outcomes.extend(self.commit(&[commit], locked).await.unwrap_or_else(|error| vec![Err(error)]));
                }
                outcomes
            }
            Err(error) => vec![Err(error); commits.len()],
        }
    }

    /// Commits a group in one catalog transaction. Every try but the first is `locked`.
    #[tracing::instrument(level = "debug", skip_all, fields(members = commits.len()))]
    async fn commit(&mut self, commits: &[&Commit], mut locked: bool) -> Result<Vec<Result<SnapshotId>>> {
        let (started, mut in_doubt_since, mut failures) = (std::time::Instant::now(), None, 0);
        self.in_doubt.clear();
        loop {
            let error = match self.attempt(commits, locked).await {
                Ok(Some(plan)) => return Ok(self.publish(plan)),
                Ok(None) => error!(Conflict, "other engines kept committing first"),
                Err(error) => {
                    failures += u32::from(error.kind() != ErrorKind::Conflict);
                    self.commit_states.clear();
                    if error.is_stale() {
                        self.state.forget_tables();
                    }
                    error
                }
            };
            self.connection.end().await;
            self.state.counters().retries.add(usize::from(locked));
            locked = true;
            let again = match error.kind() {
                ErrorKind::Conflict => started.elapsed() < RETRY_TIMEOUT,
                ErrorKind::Unavailable | ErrorKind::CommitUnknown if !self.in_doubt.is_empty() => {
                    in_doubt_since.get_or_insert_with(std::time::Instant::now).elapsed() < IN_DOUBT_TIMEOUT
                }
                // Each member comes again for as long as it cares to.
                _ if error.is_blocked() => false,
                // What we cached may have been the cause.
                _ => failures < 2 && started.elapsed() < RETRY_TIMEOUT,
            };
            if !again {
                return Err(if self.in_doubt.is_empty() { error } else { unknown(error) });
            }
            if failures > 1 {
                self.pace.end_commit_lease().await;
                tokio::time::sleep(Duration::from_millis(20 << failures.min(5))).await;
            }
        }
    }

    /// One try; `None` if the lake was not as planned. Without the lock it plans from the cache and
    /// leaves the checking to the batch's guard, which makes an uncontended commit one round trip.
    async fn attempt(&mut self, commits: &[&Commit], locked: bool) -> Result<Option<CommitPlan>> {
        let mut view = self.state.cached();
        if locked {
            self.connection.begin_write().await?;
            // The lock has waited out any transaction of ours that was still running.
            if !self.in_doubt.is_empty()
                && let Some(attempt) =
                    self.connection.last_attempt(&self.id).await?.filter(|last| self.in_doubt.contains_key(last))
            {
                // The commit may be on no synchronous standby yet. A later one's reply says that both are.
                let mut batch = Batch::default();
                batch.record_attempt(&self.id, attempt, self.state.catalog.now());
                self.connection.commit(batch).await?;
                return Ok(self.in_doubt.remove(&attempt));
            }
            let known = view.snapshot.id;
            view = self.state.probe_on(&mut self.connection).await?;
            self.contended = view.snapshot.id != known;
        }
        if std::mem::replace(&mut self.epoch, view.epoch) != view.epoch {
            self.commit_states.clear();
        }
        let Some(data) = self.gather(commits, &view, locked).await? else { return Ok(None) };
        let Some(tombstones) = self.recent_tombstones(commits, locked).await? else { return Ok(None) };
        let Some((lease, lost)) = self.check_leases(commits, locked).await? else { return Ok(None) };

        self.connection.read_clock().await?;
        let inputs = Inputs {
            state: &self.state,
            view: &view,
            commit_states: &self.commit_states,
            data: &data,
            producers: &self.producers.0,
            tombstones: &tombstones,
            leases: (lease, &lost),
            time: self.state.now(),
        };
        let (plan, mut batch) = draft::plan(&inputs, commits);
        if plan.outcomes.iter().all(Result::is_err) {
            self.connection.end().await;
            // No guard will confirm the view that they were refused on.
            return Ok(locked.then_some(plan));
        }
        self.attempts += 1;
        let time = self.state.catalog.now();
        if !self.has_committed {
            batch.forget_committers(Instant(time.0 - RECORD_LIFE_MICROS));
        }
        batch.record_attempt(&self.id, self.attempts, time);
        match self.connection.commit(batch).await {
            Ok(applied) => Ok(applied.then_some(plan)),
            Err(error) => {
                if error.kind() == ErrorKind::CommitUnknown {
                    self.in_doubt.insert(self.attempts, plan);
                }
                Err(error)
            }
        }
    }

    /// Without the lock, the lease for the guard to require. With it, those of the group's leases that are gone.
    /// `None` if it takes the lock.
    async fn check_leases(
        &mut self,
        commits: &[&Commit],
        locked: bool,
    ) -> Result<Option<(Option<LeaseId>, Vec<LeaseId>)>> {
        let mut leases: Vec<_> = commits.iter().flat_map(|commit| &commit.leases).copied().collect();
        leases.dedup();
        if !locked || leases.is_empty() {
            return Ok((leases.len() <= 1).then(|| (leases.pop(), Vec::new())));
        }
        let stored = self.connection.leases().await?;
        leases.retain(|lease| stored.iter().all(|record| record.id != *lease));
        self.state.lease.iter().for_each(|own| leases.iter().for_each(|lost| own.forget(*lost)));
        Ok(Some((None, leases)))
    }

    /// The tombstones that other commits have added since the members looked. `None` if that takes the lock.
    async fn recent_tombstones(&mut self, commits: &[&Commit], locked: bool) -> Result<Option<RecentTombstones>> {
        let mut since = HashMap::new();
        for change in commits.iter().flat_map(|commit| &commit.changes) {
            if let Change::Tombstones(table, seen) = change
                && !seen.consulted.is_empty()
                && !self.state.is_unchanged(table.id, seen.read_at)
            {
                since.entry(table.id).and_modify(|first| *first = seen.read_at.min(*first)).or_insert(seen.read_at);
            }
        }
        let mut recent = HashMap::new();
        for (table, after) in since {
            if !locked {
                return Ok(None);
            }
            recent.insert(table, self.connection.tombstones_after(table, after).await?);
        }
        Ok(Some(recent))
    }

    /// Brings the commit states of the group's tables up to `view`, and gets the rows that its checks need.
    /// `None` if that takes the catalog and we do not hold the lock.
    async fn gather(
        &mut self,
        commits: &[&Commit],
        view: &LakeSnapshot,
        locked: bool,
    ) -> Result<Option<HashMap<TableId, Arc<TableState>>>> {
        let mut data: HashMap<TableId, Arc<TableState>> = HashMap::new();
        if self.producers.1 != Some(view.snapshot) && commits.iter().any(|commit| commit.position.is_some()) {
            if !locked {
                return Ok(None);
            }
            self.producers = (self.connection.producers().await?, Some(view.snapshot));
        }
        let changes = commits.iter().flat_map(|commit| &commit.changes);
        let touched = changes.flat_map(|change| change.tables().map(move |table| (change, table)));
        for (change, table) in touched.clone().filter(|(_, table)| view.definitions.table_by_id(*table).is_some()) {
            let is_current = |commit_state: &TableCommitState| {
                commit_state.as_of == view.snapshot
                    || (commit_state.as_of.schema_version == view.snapshot.schema_version
                        && self.state.is_unchanged(table, commit_state.as_of.id))
            };
            if !self.commit_states.get(&table).is_some_and(is_current) {
                if !locked {
                    return Ok(None);
                }
                // Should another engine commit while this loads, the commit state is marked as older than
                // that commit, and so is loaded again.
                let commit_state = TableCommitState::load(
                    &mut self.connection,
                    table,
                    view.snapshot,
                    self.commit_states.remove(&table),
                )
                .await?;
                self.commit_states.insert(table, commit_state);
            }
            if let Some(since) = change
                .checks_rows_since(view.snapshot.id)
                .filter(|since| data.get(&table).is_none_or(|data| data.since > *since))
            {
                let only_slices = touched.clone().all(|(change, other)| {
                    other != table || matches!(change, Change::Flush(_, flush) if flush.is_slice)
                });
                let wanted = if only_slices { Wanted::Lifetimes } else { Wanted::All };
                let rows = match self.state.cached_table(table, since) {
                    Some(rows) => rows,
                    None if locked => self.state.table_on(&mut self.connection, table, since, wanted).await?,
                    None => return Ok(None),
                };
                data.insert(table, rows);
            }
        }
        Ok(Some(data))
    }

    fn publish(&mut self, plan: CommitPlan) -> Vec<Result<SnapshotId>> {
        if plan.view.snapshot == plan.base {
            return plan.outcomes;
        }
        self.has_committed = true;
        if self.producers.1 == Some(plan.base) {
            self.producers.0.extend(plan.producers);
            self.producers.1 = Some(plan.view.snapshot);
        }
        let (counters, members) = (self.state.counters(), plan.outcomes.iter().flatten().count());
        counters.commits.add(members);
        counters.groups.add(1);
        counters.largest_group.record(members);
        let mut inlined = 0;
        let mut changed = Vec::with_capacity(plan.tables.len());
        for (table, commit_state, effects) in plan.tables {
            if plan.view.definitions.table_by_id(table).is_some() {
                self.commit_states.insert(table, commit_state);
            } else {
                self.commit_states.remove(&table);
            }
            inlined += effects.iter().map(Effect::adds_to_backlog).sum::<usize>();
            changed.push((table, effects));
        }
        self.state.publish(plan.base.id, plan.view, changed);
        self.progress.send_modify(|progress| progress.inlined_rows += inlined as u64);
        plan.outcomes
    }
}

fn unknown(cause: Error) -> Error {
    cause.with_kind(ErrorKind::CommitUnknown).context("it is not known whether the commit was applied")
}
