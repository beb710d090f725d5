//! What a commit must know of a table in order to write to it, and what it does to that.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::catalog::{Batch, Link};
use crate::error::Result;
use crate::format::ids::{ColumnId, TableId};
use crate::format::inlined::InlinedTable;
use crate::format::snapshot::Snapshot;
use crate::format::stats::{ColumnStats, TableColumnStats, TableStats};
use crate::format::table::Column;
use crate::format::types::ColumnType;

/// A table's statistics rows and inlined tables, as of a snapshot.
#[derive(Debug, Clone, Default)]
pub struct Ledger {
    pub as_of: Snapshot,
    /// `None` until the table's first rows.
    pub stats: Option<TableStats>,
    pub columns: HashMap<ColumnId, TableColumnStats>,
    /// The newest, which takes the inserts.
    pub inlined: Option<Arc<InlinedTable>>,
    /// Whether the table of inlined deletions is known to exist.
    pub has_deletions_table: bool,
}

impl Ledger {
    pub async fn load(link: &mut Link, table: TableId, as_of: Snapshot, old: Option<Ledger>) -> Result<Self> {
        let (stats, columns) = link.table_stats(table).await?.unzip();
        // No inlined table appears without a new schema version.
        let (inlined, has_deletions_table) = match old.filter(|old| old.as_of.schema_version == as_of.schema_version) {
            Some(old) => (old.inlined, old.has_deletions_table),
            None => (link.inlined_tables(table).await?.pop(), false),
        };
        Ok(Self { as_of, stats, columns: columns.unwrap_or_default(), inlined, has_deletions_table })
    }
}

/// What the members of one group add to a table's statistics. It is written once, at the end.
#[derive(Default)]
pub struct Growth {
    pub stats: Option<TableStats>,
    /// `None` for a column whose new values are not known.
    columns: BTreeMap<ColumnId, Option<(ColumnType, ColumnStats)>>,
}

impl Growth {
    pub fn of(ledger: &Ledger) -> Self {
        Self { stats: ledger.stats, columns: BTreeMap::new() }
    }

    /// Counts new row versions. Nothing lowers the count: while it equals the number of live rows,
    /// DuckDB takes the table's bounds to be exact.
    pub fn add_rows(&mut self, count: u64) {
        self.stats.get_or_insert_default().record_count += count.cast_signed();
    }

    /// Takes row ids, and returns the first.
    pub fn take_row_ids(&mut self, count: u64) -> i64 {
        let next = &mut self.stats.get_or_insert_default().next_row_id;
        std::mem::replace(next, *next + count.cast_signed())
    }

    pub fn add_bytes(&mut self, bytes: u64) {
        self.stats.get_or_insert_default().file_size_bytes += bytes.cast_signed();
    }

    pub fn add_values(&mut self, column: &Column, values: Option<&ColumnStats>) {
        let known = self.columns.entry(column.id).or_insert_with(|| Some((column.ty, ColumnStats::default())));
        match (known.as_mut(), values) {
            (Some((ty, total)), Some(values)) if *ty == column.ty => total.merge(values.clone()),
            _ => *known = None,
        }
    }

    /// Writes the rows that change, and makes the same changes to the ledger.
    pub fn settle(self, table: TableId, ledger: &mut Ledger, batch: &mut Batch) {
        for (column, added) in self.columns {
            let old = ledger.columns.remove(&column);
            let new = added.and_then(|(ty, added)| match &old {
                Some(old) => old.widened(&added, ty),
                // A row made from new values alone would hide the older ones from DuckDB.
                None if ledger.stats.is_some() => None,
                None => TableColumnStats::empty(ty).widened(&added, ty),
            });
            batch.put_column_stats(table, column, old.as_ref(), new.as_ref());
            ledger.columns.extend(new.map(|new| (column, new)));
        }
        if let Some(stats) = &self.stats {
            batch.put_table_stats(table, ledger.stats.as_ref(), stats);
        }
        ledger.stats = self.stats;
    }
}
