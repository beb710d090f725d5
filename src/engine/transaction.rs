//! Collecting changes against one snapshot, and running a statement again when it loses a race.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Engine;
use super::write::{self, Batches, Matching};
use crate::commit::{Change, Commit, Origin};
use crate::error::{ErrorKind, Result, bail};
use crate::format::definitions::{Definitions, Entry, Schema};
use crate::format::ids::SnapshotId;
use crate::format::names::{MAIN_SCHEMA, TableName};
use crate::format::table::{Column, Table};
use crate::state::View;
use crate::storage::Staged;

/// How long a statement keeps running again before its caller is told of the conflict.
const PATIENCE: Duration = Duration::from_secs(60);

/// Changes that are being made against one snapshot. Dropping it leaves nothing behind.
pub struct Transaction {
    pub engine: Engine,
    /// The snapshot, with this transaction's own definitions.
    pub view: Arc<View>,
    commit: Commit,
    pub staged: Staged,
    /// The last id given to something created here.
    last_id: i64,
}

impl Engine {
    /// Starts a transaction at the newest snapshot.
    pub async fn begin(&self, origin: Origin) -> Result<Transaction> {
        Ok(self.begin_at(self.view().await?, origin))
    }

    pub fn begin_at(&self, view: Arc<View>, origin: Origin) -> Transaction {
        Transaction {
            engine: self.clone(),
            view,
            commit: Commit::new(origin, Vec::new()),
            staged: Staged::default(),
            last_id: 0,
        }
    }

    /// The transactions in which to try one statement until it commits or fails.
    pub fn attempts(&self, origin: Origin, start: Start) -> Attempts<'_> {
        Attempts { engine: self, origin, start, began: Instant::now() }
    }
}

impl Transaction {
    /// Refuses to go on if the lake cannot be written.
    pub fn check_writable(&self) -> Result<()> {
        self.engine.committer().map(drop)
    }

    pub fn create_schema(&mut self, name: &str) -> Result<()> {
        if let Some(taken) = self.view.definitions.find_schema(name) {
            bail!(AlreadyExists, "schema {} already exists", taken.name);
        }
        if name.eq_ignore_ascii_case("information_schema") {
            bail!(Invalid, "the schema name {name} is reserved");
        }
        let schema = Schema::new(self.new_id(), name)?;
        self.record(Change::CreateSchema(schema.clone()))?;
        self.redefine().add_schema(schema);
        Ok(())
    }

    /// With `cascade`, drops the schema's tables too.
    pub fn drop_schema(&mut self, name: &str, cascade: bool) -> Result<()> {
        let definitions = self.view.definitions.clone();
        let schema = definitions.schema(name)?;
        if schema.name == MAIN_SCHEMA {
            bail!(Invalid, "schema {MAIN_SCHEMA} cannot be dropped");
        }
        if definitions.has_macros(schema.id) {
            bail!(Unsupported, "schema {} holds macros, and dropping macros is not supported", schema.name);
        }
        for entry in definitions.entries(schema.id) {
            match entry {
                Entry::Table(table) if cascade => self.drop_table(table)?,
                Entry::Table(table) => bail!(
                    Invalid,
                    "schema {} still holds table {}; add CASCADE to drop it too",
                    schema.name,
                    table.name
                ),
                Entry::View(view) => {
                    bail!(Unsupported, "schema {} holds view {view}, and dropping views is not supported", schema.name)
                }
            }
        }
        self.record(Change::DropSchema(schema.clone()))?;
        self.redefine().remove_schema(schema);
        Ok(())
    }

    pub fn create_table(&mut self, name: &TableName, columns: Vec<Column>) -> Result<Arc<Table>> {
        if self.view.definitions.find(name).is_some() {
            bail!(AlreadyExists, "table {name} already exists");
        }
        let id = self.new_id();
        let table = Arc::new(self.view.definitions.schema(&name.schema)?.new_table(id, &name.table, columns)?);
        self.record(Change::CreateTable(table.clone()))?;
        self.redefine().add_table(table.clone());
        Ok(table)
    }

    pub fn drop_table(&mut self, table: &Arc<Table>) -> Result<()> {
        self.record(Change::DropTable(table.clone()))?;
        self.redefine().remove_table(table.id);
        Ok(())
    }

    pub async fn insert_into(&mut self, name: &TableName, matching: Matching<'_>, batches: Batches) -> Result<u64> {
        let table = self.view.definitions.table(name)?.clone();
        self.insert(&table, matching, batches).await
    }

    /// Adds rows, writing their files now if they need any, and returns how many there were.
    pub async fn insert(&mut self, table: &Arc<Table>, matching: Matching<'_>, batches: Batches) -> Result<u64> {
        self.check_rows_writable(table)?;
        let rows = write::conform(table, matching, batches.into_stream());
        // Files are not written for a table that may no longer exist.
        let staged = self.commit.unconfirmed.is_none().then_some(&mut self.staged);
        let Some(rows) = self.engine.place_rows(table, &self.view.options, rows, staged).await? else { return Ok(0) };
        let count = rows.count();
        self.record(Change::Insert(table.clone(), rows))?;
        Ok(count)
    }

    /// Refuses a table that this transaction cannot write rows or files for.
    pub fn check_rows_writable(&self, table: &Table) -> Result<()> {
        self.check_writable()?;
        if self.view.options.flag("encrypted") {
            bail!(Unsupported, "table {} is in an encrypted lake, and encryption is not supported", table.name);
        }
        table.check_writable()
    }

    pub fn record(&mut self, change: Change) -> Result<()> {
        self.check_writable()?;
        self.commit.changes.push(change);
        Ok(())
    }

    /// Commits if the work succeeded, and deletes its files if not. Without changes there is no new
    /// snapshot, and the one that was read is returned.
    pub async fn finish<T>(self, work: Result<T>) -> Result<(T, SnapshotId)> {
        match work {
            Ok(value) if !self.commit.changes.is_empty() => {
                Ok((value, self.engine.committer()?.commit(self.commit, self.staged).await?))
            }
            Ok(_) if self.commit.unconfirmed.is_some() => bail!(Conflict, "no commit confirms the cached snapshot"),
            work => {
                self.staged.discard().await;
                Ok((work?, self.view.snapshot.id))
            }
        }
    }

    fn new_id<T: From<i64>>(&mut self) -> T {
        self.last_id -= 1;
        self.last_id.into()
    }

    fn redefine(&mut self) -> &mut Definitions {
        Arc::make_mut(&mut Arc::make_mut(&mut self.view).definitions)
    }
}

/// The snapshot that a statement's first attempt is made against.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// The newest.
    Probed,
    /// The cached one, which the commit itself confirms. It saves a small insert the probe's round
    /// trip, and is only for work that reads no rows.
    Cached,
}

/// Runs a statement again for as long as it conflicts:
///
/// ```text
/// loop {
///     let mut transaction = attempts.begin().await?;
///     let work = statement(&mut transaction).await;
///     if let Some(outcome) = attempts.settle(transaction, work).await { return outcome }
/// }
/// ```
pub struct Attempts<'a> {
    engine: &'a Engine,
    origin: Origin,
    start: Start,
    began: Instant,
}

impl Attempts<'_> {
    pub async fn begin(&mut self) -> Result<Transaction> {
        if std::mem::replace(&mut self.start, Start::Probed) == Start::Probed {
            return self.engine.begin(self.origin).await;
        }
        let mut transaction = self.engine.begin_at(self.engine.state().cached(), self.origin);
        transaction.commit.unconfirmed = Some(transaction.view.clone());
        Ok(transaction)
    }

    /// The statement's outcome, or `None` to try again.
    pub async fn settle<T>(&mut self, transaction: Transaction, work: Result<T>) -> Option<Result<(T, SnapshotId)>> {
        // A table or column that the cache lacks may exist by now.
        let may_be_stale = work.is_err() && transaction.commit.unconfirmed.is_some();
        match transaction.finish(work).await {
            Err(_) if may_be_stale => None,
            Err(error) if error.kind() == ErrorKind::Conflict && self.began.elapsed() < PATIENCE => None,
            outcome => Some(outcome),
        }
    }
}
