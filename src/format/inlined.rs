//! Rows that live in the catalog until they are flushed.

use std::sync::Arc;

use arrow::array::{BooleanArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::concat::concat;
use arrow::compute::kernels::filter::filter;

use super::column::{ColumnType, Container};
use super::ids::{Lifetime, SnapshotId, TableId};
use super::layout::Layout;
use super::types::LeafType;
use super::{batches, text};
use crate::error::Result;

/// The columns that every inlined table has before the user's.
pub const SYSTEM_COLUMNS: [&str; 3] = ["row_id", "begin_snapshot", "end_snapshot"];
/// What those take of each row in memory.
pub const SYSTEM_BYTES: usize = 24;

/// The largest write that is inlined, however few rows it has.
pub const MAX_BYTES: usize = 1 << 20;

/// Whether the format can inline a column at all.
pub fn can_hold_type(ty: &ColumnType) -> bool {
    !ty.contains(&|ty| match ty {
        ColumnType::Leaf(leaf) => matches!(leaf, LeafType::Variant | LeafType::Geometry),
        // DuckDB reads the text of such a list as JSON, and so not as it writes it.
        ColumnType::Nested(Container::List, element) => {
            element.iter().any(|element| element.ty.leaf() == Some(LeafType::Json))
        }
        ColumnType::Nested(..) => false,
        ColumnType::Unknown(_) => true,
    })
}

/// Whether DuckDB would read these rows back from the catalog. It takes no NUL within a nested value,
/// and has two meanings for a backslash in a top-level struct.
pub fn can_hold_values(layout: &Layout, rows: &RecordBatch) -> bool {
    layout.columns.iter().zip(rows.columns()).all(|(column, array)| {
        let ColumnType::Nested(container, _) = &column.ty else { return true };
        let misread: &[char] = if *container == Container::Struct { &['\0', '\\'] } else { &['\0'] };
        let mut values = (0..array.len()).filter_map(|row| column.ty.value_at(array, row));
        values.all(|value| !text::nested::format(&value, &column.ty).contains(misread))
    })
}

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

    /// The same table as if it had only these of its columns. `None` if that is more than half of them.
    pub fn with_only(&self, columns: &[super::ids::ColumnId]) -> Option<Self> {
        let kept: Vec<_> = self.layout.columns.iter().filter(|column| columns.contains(&column.id)).cloned().collect();
        (2 * kept.len() <= self.layout.columns.len()).then(|| Self {
            name: self.name.clone(),
            layout: Layout::new(kept),
            ..*self
        })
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
pub struct RowVersion {
    pub id: i64,
    pub lifetime: Lifetime,
}

impl RowVersion {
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
        let values = batches::new(source.layout.arrow.clone(), values.columns().to_vec(), count)?;
        let (begins, ends) =
            (Int64Array::from_value(begin.0, count), Int64Array::from_value(SnapshotId::NEVER.0, count));
        Ok(Self { source, values, row_ids, begins, ends })
    }

    /// The versions that are among `keys`, which are sorted.
    pub fn find<'a>(&'a self, keys: &'a [VersionKey]) -> impl Iterator<Item = (usize, RowVersion)> + 'a {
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

    pub fn version(&self, row: usize) -> RowVersion {
        let [id, begin, end] = [&self.row_ids, &self.begins, &self.ends].map(|ints| ints.value(row));
        RowVersion { id, lifetime: Lifetime { begin: SnapshotId(begin), end: SnapshotId(end) } }
    }

    pub fn versions(&self) -> impl Iterator<Item = RowVersion> {
        let each = self.row_ids.values().iter().zip(self.begins.values()).zip(self.ends.values());
        each.map(|((id, begin), end)| RowVersion {
            id: *id,
            lifetime: Lifetime { begin: SnapshotId(*begin), end: SnapshotId(*end) },
        })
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
        self.filtered(&self.mask(keep))
    }

    /// These rows without the versions among `keys`, which are sorted. `None` if there are none of them here.
    pub fn without(&self, keys: &[VersionKey]) -> Result<Option<Self>> {
        let mask: BooleanArray = self.versions().map(|row| Some(keys.binary_search(&row.key()).is_err())).collect();
        (mask.true_count() < self.len()).then(|| self.filtered(&mask)).transpose()
    }

    fn filtered(&self, mask: &BooleanArray) -> Result<Self> {
        let ints = |ints: &Int64Array| filter(ints, mask).map(|kept| Int64Array::from(kept.to_data()));
        Ok(Self {
            source: self.source.clone(),
            values: arrow::compute::filter_record_batch(&self.values, mask)?,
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
            values: batches::compact(&source.layout.arrow, &values)?,
            row_ids: ints(|part| &part.row_ids)?,
            begins: ints(|part| &part.begins)?,
            ends: ints(|part| &part.ends)?,
        })
    }
}
