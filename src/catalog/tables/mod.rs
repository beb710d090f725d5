//! Every query and write, by subject: queries are methods of [`Link`], writes of
//! [`Batch`](super::Batch). The SQL here is what SQLite and PostgreSQL have in common.

mod columns;
mod definitions;
mod files;
mod garbage;
mod inlined;
mod invariants;
mod mappings;
mod marks;
mod options;
mod partitions;
mod routines;
mod snapshots;
mod stats;
mod tags;

pub use files::{ListedFile, NewDataFile};
pub use garbage::DeadFile;
pub(super) use options::options_digest;
pub use snapshots::{Probe, SnapshotRecord};

use super::Link;
use super::batch::Param;
use super::rows::Rows;
use crate::error::Result;
use crate::format::ids::SnapshotId;
use crate::format::names::quote;

/// Picks the rows that snapshot `$1` sees.
const VISIBLE: &str = "begin_snapshot <= $1 AND (end_snapshot IS NULL OR end_snapshot > $1)";

impl Link {
    /// `SELECT columns FROM table rest`.
    pub(super) async fn select(&mut self, columns: &str, table: &str, rest: &str, params: &[Param]) -> Result<Rows> {
        let sql = format!("SELECT {columns} FROM {}.{} {rest}", self.schema(), quote(table));
        Ok(self.query(sql, params).await?.of(table))
    }

    /// The rows of a table that a snapshot sees. `rest` may go on with `AND` or `ORDER BY`.
    async fn select_at(&mut self, columns: &str, table: &str, at: SnapshotId, rest: &str) -> Result<Rows> {
        self.select(columns, table, &format!("WHERE {VISIBLE} {rest}"), &[at.into()]).await
    }
}
