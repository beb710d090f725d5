//! What a database must provide.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::batch::{Batch, Kind, Param};
use super::rows::Rows;
use super::{Catalog, LeaderLease};
use crate::error::Result;
use crate::format::ids::TableId;

/// Where a connection does work that blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// On another thread, so that the caller's runtime goes on.
    Pooled,
    /// On the calling thread, which is there for the purpose.
    Dedicated,
    /// The same, for a lease, whose writes do not wait for the disk. Losing one fails a commit, and loses no row.
    Lease,
}

/// How long anything waits for a lock in the catalog.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

impl Placement {
    /// For one try. The committer's are short, so that each waiting commit gives up in its own time.
    pub const fn lock_timeout(self) -> Duration {
        if matches!(self, Self::Dedicated) { Duration::from_secs(1) } else { LOCK_TIMEOUT }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transaction {
    /// Sees one state of the catalog throughout.
    Read,
    /// Holds the lock on which Rowlake's writers queue.
    Write,
}

/// Keeps other Rowlake processes from starting to change a table's rows. For those it only decides who goes
/// first: commits are checked in the same way with it or without. An export relies on it to be the only one.
pub type TableLock = Box<dyn Send + Sync>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Locking {
    /// Only waits until nobody has the lock.
    Pass,
    /// Takes it for as long as this process shows signs of life.
    WhileActive,
    /// Takes it until it is dropped, or the process dies.
    Sole,
}

/// What a table of inlined rows may look like.
pub struct Limits {
    pub columns: usize,
    pub name_bytes: usize,
    pub reserved_names: &'static [&'static str],
}

#[async_trait]
pub trait Driver: Send + Sync {
    async fn connect(&self, placement: Placement) -> Result<Box<dyn Connection>>;

    /// The quoted name of the schema that holds the catalog's tables.
    fn schema(&self) -> &str;

    /// The declared type of a column.
    fn type_name(&self, kind: Kind) -> String;

    fn limits(&self) -> Limits;

    /// Whether a change to any table's definition makes every other connection parse all definitions again.
    fn parses_schema_for_each_connection(&self) -> bool {
        false
    }

    /// A query that has a row if the table named `$1` exists.
    fn has_table_query(&self) -> &str;

    /// A query for the names of all the tables beside the catalog's.
    fn tables_query(&self) -> String;

    /// The statements that read a table's next rows within a transaction. The last gives them, each with one more
    /// column, whose last value is `after` for the next call.
    fn page_queries(&self, table: &str, columns: &str, after: Option<i64>, rows: u64) -> Vec<String>;

    /// The end of a condition: that a text is among those of a JSON array.
    fn is_in_json_array(&self, array: &str) -> String;

    /// A query for the server's time in microseconds, if there is a server.
    fn clock_query(&self) -> Option<&'static str>;

    /// Waits until no process holds a table's lock, for at most [`LOCK_TIMEOUT`].
    async fn table_lock(&self, catalog: &Arc<Catalog>, table: TableId, locking: Locking) -> Result<Option<TableLock>>;

    /// Takes the scheduler's lock if it is free, and says whether `lease` holds it now.
    async fn try_leader_lease(&self, lease: &mut LeaderLease) -> Result<bool>;

    /// Who keeps writers waiting, if that can be known.
    async fn holder(&self, catalog: &Arc<Catalog>) -> Option<String>;
}

#[async_trait]
pub trait Connection: Send {
    /// Refuses a database that a new lake should not be put into.
    async fn check_vacant(&mut self) -> Result<()>;

    /// Makes the lasting settings that a catalog needs before it is written to.
    async fn prepare_for_writing(&mut self) -> Result<()>;

    async fn query(&mut self, sql: String, params: Vec<Param>) -> Result<Rows>;

    async fn begin(&mut self, transaction: Transaction) -> Result<()>;

    /// Waits for the lock on which busy committers queue, and holds it in a transaction that does nothing
    /// else. `false`, with none begun, if the database has no queue.
    async fn begin_commit_lease(&mut self) -> Result<bool>;

    /// Applies the batch and commits: in the open write transaction, or else in one of its own.
    /// `false` means that the batch's guard did not hold and nothing was written. Fails with
    /// `CommitUnknown` exactly when the batch may have been committed, and as stale if a count was wrong.
    async fn commit(&mut self, batch: Batch) -> Result<bool>;

    /// Overwrites what deleted rows have left in the database's own files. `false` if that is beyond us.
    async fn scrub(&mut self) -> Result<bool>;

    /// Gives free space back to the file system, where the database does not see to that itself.
    async fn shrink(&mut self) -> Result<()> {
        Ok(())
    }

    /// Ends the open transaction without writing.
    async fn rollback(&mut self) -> Result<()>;

    async fn close(self: Box<Self>);
}
