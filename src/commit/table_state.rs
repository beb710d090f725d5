//! What a commit must know of a table in order to write to it, and what it does to that.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::catalog::{Batch, CatalogConnection};
use crate::error::Result;
use crate::format::ids::{ColumnId, TableId};
use crate::format::inlined::InlinedTable;
use crate::format::layout::Layout;
use crate::format::snapshot::Snapshot;
use crate::format::stats::{ColumnStats, TableColumnStats, TableStats};
use crate::format::types::LeafType;

/// A table's statistics rows and inlined tables, as of a snapshot.
#[derive(Debug, Clone, Default)]
pub struct TableCommitState {
    pub as_of: Snapshot,
    /// `None` until the table's first rows.
    pub stats: Option<TableStats>,
    pub columns: HashMap<ColumnId, TableColumnStats>,
    /// The newest, which takes the inserts.
    pub inlined: Option<Arc<InlinedTable>>,
    /// Whether the table of inlined deletions is known to exist.
    pub has_deletions_table: bool,
}

impl TableCommitState {
    pub async fn load(
        connection: &mut CatalogConnection,
        table: TableId,
        as_of: Snapshot,
        old: Option<TableCommitState>,
    ) -> Result<Self> {
        let (stats, columns) = connection.table_stats(table).await?.unzip();
        // No inlined table appears without a new schema version.
        let (inlined, has_deletions_table) = match old.filter(|old| old.as_of.schema_version == as_of.schema_version) {
            Some(old) => (old.inlined, old.has_deletions_table),
            None => (connection.inlined_tables(table).await?.pop(), false),
        };
        Ok(Self { as_of, stats, columns: columns.unwrap_or_default(), inlined, has_deletions_table })
    }
}

/// What the members of one group add to a table's statistics. It is written once, at the end.
#[derive(Default)]
pub struct Growth {
    pub stats: Option<TableStats>,
    /// `None` for a column whose new values are not known.
    columns: BTreeMap<ColumnId, Option<(LeafType, ColumnStats)>>,
    /// The columns that the group adds, all of whose values it therefore knows.
    added: BTreeSet<ColumnId>,
}

impl Growth {
    pub fn of(commit_state: &TableCommitState) -> Self {
        Self { stats: commit_state.stats, ..Self::default() }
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

    /// Takes in new rows, given what is known of each leaf.
    pub fn add_values<'a>(&mut self, layout: &Layout, stats: impl Fn(ColumnId, LeafType) -> Option<&'a ColumnStats>) {
        for (column, ty) in layout.all().filter_map(|column| Some((column.id, column.ty.leaf()?))) {
            self.add_to_leaf(column, ty, stats(column, ty));
        }
    }

    fn add_to_leaf(&mut self, column: ColumnId, ty: LeafType, values: Option<&ColumnStats>) {
        let known = self.columns.entry(column).or_insert_with(|| Some((ty, ColumnStats::default())));
        match (known.as_mut(), values.filter(|values| !values.lacks_bounds())) {
            (Some((known_type, total)), Some(values)) if *known_type == ty => total.merge(values.clone()),
            _ => *known = None,
        }
    }

    pub fn forget_bounds(&mut self, columns: &[ColumnId]) {
        self.columns.extend(columns.iter().map(|column| (*column, None)));
    }

    /// Takes in a change of columns. The rows that are there have a new column's initial default.
    pub fn follow_columns(&mut self, old: &Layout, new: &Layout) -> Result<()> {
        let Some(totals) = self.stats else { return Ok(()) };
        let is_exact = |ty: Option<LeafType>| ty.and_then(LeafType::exact_range).is_some();
        let before: HashMap<_, _> = old.all().map(|column| (column.id, column.ty.leaf())).collect();
        for (column, ty) in new.all().filter_map(|column| Some((column, column.ty.leaf()?))) {
            match before.get(&column.id) {
                // A bound that is spelled for the old type may mean another value in the new one.
                Some(was) if *was != Some(ty) && !(is_exact(*was) && is_exact(Some(ty))) => {
                    self.add_to_leaf(column.id, ty, None)
                }
                None if new.column(column.id).is_some() => {
                    let values =
                        column.ty.repeat(column.initial_value()?.as_ref(), usize::from(totals.record_count > 0))?;
                    self.added.insert(column.id);
                    self.add_to_leaf(column.id, ty, Some(&ColumnStats::of(&values, ty)));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Writes the rows that change, and makes the same changes to the commit state.
    pub fn settle(self, table: TableId, commit_state: &mut TableCommitState, batch: &mut Batch) {
        for (column, added) in self.columns {
            let old = commit_state.columns.remove(&column);
            let new = added.and_then(|(ty, added)| match &old {
                Some(old) => old.widened(&added, ty),
                // A row made from new values alone would hide the older ones from DuckDB.
                None if commit_state.stats.is_some() && !self.added.contains(&column) => None,
                None => TableColumnStats::empty(ty).widened(&added, ty),
            });
            batch.put_column_stats(table, column, old.as_ref(), new.as_ref());
            commit_state.columns.extend(new.map(|new| (column, new)));
        }
        if let Some(stats) = &self.stats {
            batch.put_table_stats(table, commit_state.stats.as_ref(), stats);
        }
        commit_state.stats = self.stats;
    }
}
