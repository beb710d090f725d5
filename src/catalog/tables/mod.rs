//! Every query and write, by subject: queries are methods of [`CatalogConnection`], writes of
//! [`Batch`](super::Batch). The SQL here is what SQLite and PostgreSQL have in common.

mod checksums;
mod columns;
mod damage;
mod definitions;
mod exports;
mod files;
mod garbage;
mod history;
mod inlined;
mod invariants;
mod jobs;
mod leases;
mod mappings;
mod marks;
mod materialized;
mod options;
mod partitions;
mod routines;
mod sequences;
mod snapshots;
mod stats;
mod tags;
mod tombstones;

pub use exports::ExportId;
pub use files::{Among, ListedFile, NewDataFile};
pub use garbage::{DeadFile, ScheduledFile};
pub use history::Block;
pub use jobs::JobRecord;
pub use leases::{LeaseRecord, Pinned};
pub(super) use options::options_digest;
pub(super) use sequences::ONLY_SEQUENCES;
pub use snapshots::{Probe, SnapshotRecord};

use super::CatalogConnection;
use super::batch::Param;
use super::rows::Rows;
use crate::error::Result;
use crate::format::ids::SnapshotId;
use crate::format::names::quote;

/// Picks the rows that snapshot `$1` sees.
const VISIBLE: &str = "begin_snapshot <= $1 AND (end_snapshot IS NULL OR end_snapshot > $1)";

impl CatalogConnection {
    /// `SELECT columns FROM table rest`.
    pub(super) async fn select(&mut self, columns: &str, table: &str, rest: &str, params: &[Param]) -> Result<Rows> {
        let sql = format!("SELECT {columns} FROM {}.{} {rest}", self.schema(), quote(table));
        Ok(self.query(sql, params).await?.of(table))
    }

    /// Whether `SELECT .. FROM table rest` has a row.
    pub(super) async fn has_any(&mut self, table: &str, rest: &str, params: &[Param]) -> Result<bool> {
        Ok(self.select("1", table, rest, params).await?.first().is_some())
    }

    /// The condition that a row begins, and then ends if it does, at a snapshot that there has been. It is never NULL.
    fn has_lifetime(&self) -> String {
        let newest = format!("(SELECT max(snapshot_id) FROM {}.ducklake_snapshot)", self.schema());
        format!(
            "(coalesce(begin_snapshot, -1) >= 0 AND coalesce(end_snapshot, begin_snapshot) BETWEEN begin_snapshot AND {newest})"
        )
    }

    /// The rows that a snapshot sees, and those of which that cannot be told, for `Damage::sift`. `join` follows
    /// the table, and `rest` may go on with `AND` or `ORDER BY`.
    async fn select_at(
        &mut self,
        columns: &str,
        (table, join): (&str, &str),
        at: SnapshotId,
        rest: &str,
    ) -> Result<Rows> {
        let sound = self.has_lifetime();
        let rest = format!("{join} WHERE ({VISIBLE} OR NOT {sound}) {rest}");
        self.select(&format!("{columns}, {sound}"), table, &rest, &[at.into()]).await
    }
}
