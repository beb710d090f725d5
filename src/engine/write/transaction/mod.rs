//! Transactions: snapshot isolation across all tables of a lake.
//!
//! A transaction reads one snapshot and keeps its changes to itself, in memory and in files that
//! nothing names. It holds no lock. Its commit conflicts with one made since it began as follows.
//!
//! | Ours | Conflicts with a commit that |
//! |---|---|
//! | An insert that read nothing | dropped the table, or changed it so that the rows no longer fit |
//! | A delete or update | changed the same rows, or altered or dropped the table |
//! | An insert decided by reading its table | did any of those, or inserted rows that it may have matched |
//! | A write that adds a primary key's value | altered or dropped the table, or added the same value |
//! | DDL | changed the same object, or took the name |
//!
//! Say A and B both begin at 7, A deletes row 1 of a file and B row 2, and A commits as 8. B then
//! [prepares](prepare) its delete afresh against 8: row 2 is still there, so B writes a delete file
//! with both rows and commits as 9. Had a flush moved row 2, B would have found it again by its id.
//! Had A deleted row 2, B would fail, naming snapshot 8.

mod attempts;
mod check;
mod concurrent;
mod copies;
mod ddl;
mod exact;
mod keys;
mod pending;
mod prepare;
mod reads;
mod removal;
mod restore;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use attempts::{Start, TableLockQueues};
pub use pending::{Deleted, Overlay};
pub use reads::Reads;

use super::compact::Moved;
use super::destination::Destination;
use super::returned::Returned;
use crate::commit::{Change, Commit, Edit, NewRows, Origin, Position, Tombstones};
use crate::engine::Engine;
use crate::engine::views::ViewAccess;
use crate::error::{ErrorKind, Result, bail, error};
use crate::format::batches;
use crate::format::ids::{SnapshotId, TableId};
use crate::format::limits::TRANSACTION_BYTES;
use crate::format::snapshot::CommitInfo;
use crate::format::table::Table;
use crate::state::LakeSnapshot;
use crate::storage::Staged;
use pending::Pending;

/// DuckDB's sweep knows of no leases, so a commit looks for its files if they have waited this long, or for a client.
const UNCHECKED_AGE: Duration = Duration::from_secs(10);

/// Changes that are being made against one snapshot. Dropping it leaves nothing behind.
#[derive(Clone)]
pub struct Transaction {
    pub engine: Engine,
    /// The snapshot, with this transaction's own definitions.
    pub view: Arc<LakeSnapshot>,
    pub info: CommitInfo,
    pub position: Option<Position>,
    /// How many callers' writes it holds.
    pub(super) writers: usize,
    origin: Origin,
    /// Whether `view` is the cached one, which no probe has confirmed.
    unconfirmed: bool,
    /// Whether it has waited for a client between statements.
    has_paused: bool,
    /// The table whose lock this transaction's statement holds.
    table_lock: Option<TableId>,
    /// Conditions on the lake as the commit finds it.
    guards: imbl::Vector<Change>,
    /// By the id of what they define.
    edits: imbl::OrdMap<i64, Edit>,
    /// What comes after the edits and before the changes to rows, in order.
    changes: imbl::Vector<Change>,
    tables: imbl::OrdMap<TableId, Pending>,
    pub(super) tombstones: imbl::OrdMap<TableId, (Arc<Table>, Tombstones)>,
    /// The files that a compaction has written.
    pub(super) moved: Option<Arc<Moved>>,
    /// What the present statement has read in order to write.
    pub reads: Reads,
    /// Where the present statement keeps the rows that it changes, if it has a RETURNING.
    pub returned: Option<Arc<Returned>>,
    staged: Staged,
    /// The values of the added rows that are in memory.
    held_bytes: usize,
    /// The last id given to something created here.
    last_id: i64,
    pub(in crate::engine) view_access: ViewAccess,
}

impl Engine {
    /// Starts a transaction at the newest snapshot.
    pub async fn begin(&self, origin: Origin) -> Result<Transaction> {
        Ok(self.begin_at(self.view().await?, origin))
    }

    fn begin_at(&self, view: Arc<LakeSnapshot>, origin: Origin) -> Transaction {
        let (info, guards, edits, changes, tables, reads, staged) = Default::default();
        Transaction {
            engine: self.clone(),
            view,
            info,
            position: None,
            writers: 1,
            origin,
            unconfirmed: false,
            has_paused: false,
            table_lock: None,
            guards,
            edits,
            changes,
            tables,
            tombstones: Default::default(),
            moved: None,
            returned: None,
            reads,
            staged,
            held_bytes: 0,
            last_id: 0,
            view_access: ViewAccess::None,
        }
    }
}

impl Transaction {
    /// Refuses a table that this transaction cannot write rows or files for.
    pub fn check_rows_writable(&self, table: &Table) -> Result<()> {
        self.engine.committer()?;
        table.check_readable()?;
        if self.origin != Origin::Maintenance && self.view_access != ViewAccess::Owner {
            table.check_not_derived("written to")?;
        }
        table.partition_keys().map(drop)
    }

    pub fn destination<'a>(&'a self, table: &'a Table) -> Destination<'a> {
        Destination {
            engine: &self.engine,
            table,
            options: &self.view.options,
            staged: (!self.unconfirmed).then_some(&self.staged),
            writers: self.writers,
            returned: self.returned.as_deref(),
        }
    }

    pub fn record(&mut self, change: Change) -> Result<()> {
        self.engine.committer()?;
        self.changes.push_back(change);
        Ok(())
    }

    /// Makes the commit conflict with any other that changes the table first.
    pub(super) fn require_untouched(&mut self, table: &Arc<Table>) {
        self.guards.push_back(Change::Untouched(table.clone(), self.view.snapshot.id));
    }

    /// Ends a write to a table with the rows that did not exist before, if any, and returns how many.
    /// Whatever this and earlier writes to the table read of it had a part in deciding them.
    pub fn add_new_rows(&mut self, table: &Arc<Table>, rows: Vec<NewRows>) -> u64 {
        for (_, filter) in self.reads.take().into_iter().filter(|(read, _)| *read == table.id) {
            self.pending(table).reads.push_back(filter);
        }
        if !rows.is_empty() {
            let pending = self.pending(table);
            pending.decisive = pending.reads.len();
        }
        self.add_rows(table, rows)
    }

    /// Adds rows or new versions of rows, and returns how many.
    pub fn add_rows(&mut self, table: &Arc<Table>, rows: Vec<NewRows>) -> u64 {
        let count = rows.iter().map(NewRows::count).sum();
        for rows in rows {
            if let NewRows::Inlined { values, .. } = &rows {
                self.held_bytes += batches::value_bytes(values);
            }
            self.pending(table).add(rows);
        }
        count
    }

    /// The paths of the files that this transaction has registered as they are.
    pub(super) fn added_paths(&self) -> impl Iterator<Item = String> {
        self.changes
            .iter()
            .filter_map(
                |change| if let Change::Unlisted(_, paths) = change { Some(paths.iter().cloned()) } else { None },
            )
            .flatten()
    }

    fn pending(&mut self, table: &Arc<Table>) -> &mut Pending {
        self.tables.entry(table.id).or_insert_with(|| Pending::new(table.clone()))
    }

    /// A copy for one statement to work on, so that a failed or cancelled statement changes nothing.
    pub fn fork(&self) -> Self {
        Self { staged: Staged::default(), reads: Reads::default(), ..self.clone() }
    }

    /// Takes over a fork's changes if its statement succeeded, and deletes its files if not.
    pub async fn join<T>(&mut self, fork: Self, mut work: Result<T>) -> Result<T> {
        if work.is_ok() && fork.held_bytes > TRANSACTION_BYTES {
            let most = TRANSACTION_BYTES >> 20;
            work = Err(error!(
                Exhausted,
                "the transaction's small writes would pass {most} MiB; commit it, and begin another"
            ));
        }
        if work.is_ok() {
            self.staged.absorb(&fork.staged);
            *self = Self { staged: self.staged.clone(), has_paused: true, ..fork };
        } else {
            fork.staged.discard().await;
        }
        work
    }

    pub async fn rollback(self) {
        self.staged.discard().await;
    }

    /// Commits if the work succeeded. Either way, the files that no snapshot names are deleted.
    /// Without changes there is no new snapshot, and the one that was read is returned.
    pub async fn finish<T>(self, work: Result<T>) -> Result<(T, SnapshotId)> {
        let outcome = match work {
            Ok(value) => self.commit().await.map(|snapshot| (value, snapshot)),
            Err(error) => Err(error),
        };
        self.staged.discard().await;
        outcome
    }

    async fn commit(&self) -> Result<SnapshotId> {
        self.engine.state().check_epoch(self.view.epoch)?;
        // The first try assumes that nothing has happened since the snapshot.
        let (mut newest, began) = (self.view.clone(), Instant::now());
        let (mut conflicts, mut table_lock) = (0, None);
        loop {
            let mut changes: Vec<Change> = self
                .guards
                .iter()
                .cloned()
                .chain(self.definition_change())
                .chain(self.changes.iter().cloned())
                .chain(self.tombstones.values().map(|(table, some)| Change::Tombstones(table.clone(), some.clone())))
                .collect();
            for pending in self.tables.values() {
                changes.extend(prepare::changes(self, pending, &newest).await?);
            }
            if let Some(moved) = &self.moved {
                changes.push(Box::pin(moved.change(self)).await?);
            }
            let only_checks = |change: &Change| match change {
                Change::Tombstones(_, tombstones) => tombstones.added.is_empty(),
                other => matches!(other, Change::Exclude(..) | Change::Unlisted(..)),
            };
            if self.position.is_none() && changes.iter().all(only_checks) {
                if self.unconfirmed {
                    bail!(Conflict, "no commit confirms the cached snapshot");
                }
                return Ok(self.view.snapshot.id);
            }
            let unconfirmed = self.unconfirmed.then(|| self.view.clone());
            let commit = Commit {
                changes,
                origin: self.origin,
                info: self.info.clone(),
                position: self.position.clone(),
                unconfirmed,
                epoch: self.view.epoch,
                leases: self.staged.leases(),
            };
            if self.staged.is_older_than(if self.has_paused { Duration::ZERO } else { UNCHECKED_AGE }) {
                let files = commit.changes.iter().flat_map(Change::files).map(|file| file.object.path.text.as_str());
                Box::pin(self.staged.check_present(files.collect())).await?;
            }
            match self.engine.committer()?.commit(commit, &self.staged).await {
                Err(error) if error.is_stale() && began.elapsed() < attempts::RETRY_TIMEOUT => {
                    conflicts += 1;
                    // A stream of deletes from its files would otherwise starve a compaction, and one of inserts a large load.
                    let claimed =
                        || self.tables.values().find(|pending| pending.claims_keys).map(|pending| pending.table.id);
                    let table = self.moved.as_ref().map(|moved| moved.table().id).or_else(claimed);
                    if let Some(table) = table.filter(|_| {
                        conflicts >= attempts::CONFLICTS_BEFORE_LOCK
                            && table_lock.is_none()
                            && self.table_lock.is_none()
                    }) {
                        table_lock = Box::pin(self.engine.await_table_lock(table, true)).await;
                    }
                    newest = self.engine.view().await?
                }
                Err(error) if error.kind() == ErrorKind::Conflict && !self.unconfirmed => {
                    return Err(Box::pin(concurrent::name_concurrent_commit(self, error)).await);
                }
                outcome => return outcome,
            }
        }
    }
}
