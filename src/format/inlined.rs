//! Rows that live in the catalog until they are flushed.

use std::sync::Arc;

use arrow::array::{BooleanArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::{concat::concat, filter::filter};

use super::arrays;
use super::ids::{Lifetime, SnapshotId, TableId};
use super::table::Layout;
use crate::error::Result;

/// The columns that every inlined table has before the user's.
pub const SYSTEM_COLUMNS: [&str; 3] = ["row_id", "begin_snapshot", "end_snapshot"];

/// The largest write that is inlined, however few rows it has.
pub const MAX_BYTES: usize = 1 << 20;

/// A catalog table that holds inlined rows of one layout of one table.
#[derive(Debug, PartialEq)]
pub struct InlinedTable {
    pub name: String,
    pub schema_version: i64,
    pub layout: Arc<Layout>,
}

impl InlinedTable {
    pub fn new(table: TableId, schema_version: i64, layout: &Layout) -> Self {
        Self { name: format!("ducklake_inlined_data_{table}_{schema_version}"), schema_version, layout: layout.bare() }
    }
}

/// The catalog table that holds a table's inlined deletions of rows in files.
pub fn deletions_table(table: TableId) -> String {
    format!("ducklake_inlined_delete_{table}")
}

/// Versions of rows from one inlined table. An update leaves the ended version beside the new one,
/// so a version is identified by its row id and its beginning together.
#[derive(Debug, Clone)]
pub struct InlinedRows {
    pub source: Arc<InlinedTable>,
    pub values: RecordBatch,
    pub row_ids: Int64Array,
    pub begins: Int64Array,
    /// [`SnapshotId::NEVER`] where the version has not ended.
    pub ends: Int64Array,
}

/// A version's row id and beginning.
pub type VersionKey = (i64, SnapshotId);

/// Which row a version is of, and when it was current.
#[derive(Debug, Clone, Copy)]
pub struct Version {
    pub id: i64,
    pub lifetime: Lifetime,
}

impl Version {
    pub fn key(self) -> VersionKey {
        (self.id, self.lifetime.begin)
    }
}

impl InlinedRows {
    /// New versions that begin at one snapshot.
    pub fn new(
        source: Arc<InlinedTable>,
        values: &RecordBatch,
        row_ids: Int64Array,
        begin: SnapshotId,
    ) -> Result<Self> {
        let count = row_ids.len();
        let values = arrays::batch(source.layout.arrow.clone(), values.columns().to_vec(), count)?;
        let (begins, ends) =
            (Int64Array::from_value(begin.0, count), Int64Array::from_value(SnapshotId::NEVER.0, count));
        Ok(Self { source, values, row_ids, begins, ends })
    }

    /// The versions that are among `keys`, which are sorted.
    pub fn find<'a>(&'a self, keys: &'a [VersionKey]) -> impl Iterator<Item = (usize, Version)> + 'a {
        let range = keys.first().map_or(0, |key| key.0)..=keys.last().map_or(-1, |key| key.0);
        self.versions()
            .enumerate()
            .filter(move |(_, row)| range.contains(&row.id) && keys.binary_search(&row.key()).is_ok())
    }

    /// These rows with the versions among `keys` ended. `None` if there are none of them here.
    pub fn ended(&self, keys: &[VersionKey], end: SnapshotId) -> Option<Self> {
        let mut found = self.find(keys).peekable();
        found.peek()?;
        let mut ends = self.ends.values().to_vec();
        found.for_each(|(index, _)| ends[index] = end.0);
        Some(Self { ends: ends.into(), ..self.clone() })
    }

    pub fn versions(&self) -> impl Iterator<Item = Version> {
        let each = self.row_ids.values().iter().zip(self.begins.values()).zip(self.ends.values());
        each.map(|((id, begin), end)| Version {
            id: *id,
            lifetime: Lifetime { begin: SnapshotId(*begin), end: SnapshotId(*end) },
        })
    }

    pub fn slice(&self, offset: usize, length: usize) -> Self {
        Self {
            source: self.source.clone(),
            values: self.values.slice(offset, length),
            row_ids: self.row_ids.slice(offset, length),
            begins: self.begins.slice(offset, length),
            ends: self.ends.slice(offset, length),
        }
    }

    pub fn len(&self) -> usize {
        self.row_ids.len()
    }

    pub fn bytes(&self) -> usize {
        self.values.get_array_memory_size() + 24 * self.len()
    }

    /// Marks the versions whose lifetime passes `keep`.
    pub fn mask(&self, keep: impl Fn(Lifetime) -> bool) -> BooleanArray {
        let (begins, ends) = (self.begins.values(), self.ends.values());
        let kept = |row| keep(Lifetime { begin: SnapshotId(begins[row]), end: SnapshotId(ends[row]) });
        BooleanArray::new(BooleanBuffer::collect_bool(self.len(), kept), None)
    }

    /// The versions whose lifetime passes `keep`. Nothing is copied if all do.
    pub fn select(&self, keep: impl Fn(Lifetime) -> bool) -> Result<Self> {
        let mask = self.mask(keep);
        let ints = |ints: &Int64Array| filter(ints, &mask).map(|kept| Int64Array::from(kept.to_data()));
        Ok(Self {
            source: self.source.clone(),
            values: arrow::compute::filter_record_batch(&self.values, &mask)?,
            row_ids: ints(&self.row_ids)?,
            begins: ints(&self.begins)?,
            ends: ints(&self.ends)?,
        })
    }

    /// Joins parts that all come from `source`.
    pub fn concat(source: &Arc<InlinedTable>, parts: &[&Self]) -> Result<Self> {
        let ints = |pick: fn(&Self) -> &Int64Array| {
            let arrays: Vec<_> = parts.iter().map(|part| pick(part) as _).collect();
            concat(&arrays).map(|joined| Int64Array::from(joined.to_data()))
        };
        let values: Vec<_> = parts.iter().map(|part| &part.values).collect();
        Ok(Self {
            source: source.clone(),
            values: arrays::compact(&source.layout.arrow, &values)?,
            row_ids: ints(|part| &part.row_ids)?,
            begins: ints(|part| &part.begins)?,
            ends: ints(|part| &part.ends)?,
        })
    }
}
