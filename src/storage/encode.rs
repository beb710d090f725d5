//! Turning rows into the columns of a Parquet row group. This is the part of a write that takes the CPU.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor};

use super::WriteSettings;
use super::schema::Form;
use crate::error::Result;
use crate::format::column::{Column, flatten};
use crate::format::ids::ColumnId;
use crate::format::layout::Layout;
use crate::format::stats::{ColumnStats, StatsByColumn};
use crate::format::types::LeafType;
use crate::format::variant::shredding::Shredding;

/// How many of a column's values in a row group are looked at, to choose its encoding.
const SAMPLE: usize = 1024;
/// A dictionary pays if it has no more than one entry for so many rows.
const ROWS_PER_ENTRY: usize = 8;

/// Encodes rows of one layout, in one form.
pub struct Encoder {
    pub layout: Arc<Layout>,
    pub form: Form,
    /// For the columns of variants that are shredded, by their position.
    shreddings: BTreeMap<usize, Shredding>,
    arrow: SchemaRef,
    parquet: SchemaDescriptor,
    settings: WriteSettings,
}

/// A row group, or some of its columns.
#[derive(Default)]
pub struct RowGroup {
    pub rows: usize,
    /// By their place among the Parquet columns.
    pub chunks: BTreeMap<usize, ArrowColumnChunk>,
    pub stats: StatsByColumn,
    pub sizes: BTreeMap<ColumnId, u64>,
}

impl RowGroup {
    /// Takes in other columns of the same rows.
    pub fn add(&mut self, other: Self) {
        self.rows = other.rows;
        self.chunks.extend(other.chunks);
        self.stats.extend(other.stats);
        self.sizes.extend(other.sizes);
    }
}

/// The leaf that each of a column's Parquet columns belongs to. A variant that is not shredded has two.
fn chunk_owners(column: &Column) -> Vec<ColumnId> {
    let count = |column: &Column| column.ty.leaf().map_or(0, |leaf| if leaf == LeafType::Variant { 2 } else { 1 });
    flatten(std::slice::from_ref(column))
        .into_iter()
        .flat_map(|(column, _)| std::iter::repeat_n(column.id, count(column)))
        .collect()
}

/// Whether a column has too many different values for a dictionary. A sample of `s` from `n` values has about
/// `s² / 2n` repeats.
fn is_varied(batches: &[RecordBatch], column: usize, rows: usize) -> Result<bool> {
    let Some(first) = batches.first().filter(|_| rows >= ROWS_PER_ENTRY * SAMPLE) else { return Ok(false) };
    let converter = RowConverter::new(vec![SortField::new(first.column(column).data_type().clone())])?;
    let (mut sample, step, mut start) = (converter.empty_rows(SAMPLE, 0), rows / SAMPLE, 0);
    for batch in batches {
        let (values, picked) = (batch.column(column), (start..batch.num_rows()).step_by(step));
        start = start + picked.len() * step - batch.num_rows();
        let picked = UInt32Array::from_iter_values(picked.filter(|row| values.is_valid(*row)).map(|row| row as u32));
        converter.append(&mut sample, &[arrow::compute::take(values, &picked, None)?])?;
    }
    let repeats = sample.num_rows() - sample.iter().collect::<HashSet<_>>().len();
    Ok(2 * repeats * rows < sample.num_rows().pow(2) * ROWS_PER_ENTRY)
}

impl Encoder {
    pub fn new(layout: Arc<Layout>, form: Form, settings: &WriteSettings) -> Result<Self> {
        Self::with_shreddings(layout, form, BTreeMap::new(), settings)
    }

    fn with_shreddings(
        layout: Arc<Layout>,
        form: Form,
        shreddings: BTreeMap<usize, Shredding>,
        settings: &WriteSettings,
    ) -> Result<Self> {
        let (arrow, parquet) = form.schemas(&layout, &shreddings)?;
        Ok(Self { layout, form, shreddings, arrow: Arc::new(arrow), parquet, settings: settings.clone() })
    }

    /// One that shreds the paths that are common in these rows. `None` if there are none.
    pub fn shredding(&self, batches: &[RecordBatch]) -> Result<Option<Self>> {
        let mut shreddings = BTreeMap::new();
        for (index, _) in
            self.layout.columns.iter().enumerate().filter(|(_, column)| column.ty.leaf() == Some(LeafType::Variant))
        {
            let chosen = Shredding::choose(&Vec::from_iter(batches.iter().map(|batch| batch.column(index))))?;
            shreddings.extend(chosen.map(|shredding| (index, shredding)));
        }
        (!shreddings.is_empty())
            .then(|| Self::with_shreddings(self.layout.clone(), self.form, shreddings, &self.settings))
            .transpose()
    }

    /// A file in memory for these row groups. The Parquet schema is the only one stored, as in DuckDB's files.
    pub fn new_file(&self) -> Result<SerializedFileWriter<Vec<u8>>> {
        self.file_with(&[])
    }

    fn file_with(&self, varied: &[&ColumnDescriptor]) -> Result<SerializedFileWriter<Vec<u8>>> {
        let properties = Arc::new(self.settings.properties(&self.layout, varied));
        Ok(SerializedFileWriter::new(Vec::new(), self.parquet.root_schema_ptr(), properties)?)
    }

    /// Encodes the columns at the positions that are `wanted`. The batches may have more after the layout's.
    pub fn encode(&self, batches: &[RecordBatch], wanted: impl Fn(usize) -> bool) -> Result<RowGroup> {
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        let mut group = RowGroup { rows, ..RowGroup::default() };
        let mut varied = Vec::new();
        for (leaf, column) in self.parquet.columns().iter().enumerate() {
            let index = self.parquet.get_column_root_idx(leaf);
            if wanted(index) && column.path().parts().len() == 1 && is_varied(batches, index, rows)? {
                varied.push(&**column);
            }
        }
        let factory = ArrowRowGroupWriterFactory::new(&self.file_with(&varied)?, self.arrow.clone());
        let mut all_writers = factory.create_column_writers(0)?.into_iter().enumerate();
        for (index, column) in self.layout.columns.iter().enumerate() {
            let shredding = self.shreddings.get(&index);
            let leaves =
                || (0..self.parquet.num_columns()).filter(|leaf| self.parquet.get_column_root_idx(*leaf) == index);
            let owners = if shredding.is_some() { leaves().map(|_| column.id).collect() } else { chunk_owners(column) };
            let mut writers: Vec<_> = owners.into_iter().zip(all_writers.by_ref()).collect();
            if !wanted(index) {
                continue;
            }
            for batch in batches {
                ColumnStats::gather(&mut group.stats, column, batch.column(index))?;
                let stored = match shredding {
                    Some(shredding) => shredding.apply(batch.column(index))?,
                    None => self.form.store(&column.ty, batch.column(index))?,
                };
                let leaves = compute_leaves(self.arrow.field(index), &stored)?;
                writers.iter_mut().zip(&leaves).try_for_each(|((_, (_, writer)), leaf)| writer.write(leaf))?;
            }
            for (owner, (place, writer)) in writers {
                let mut chunk = writer.close()?;
                // Parquet's bounds leave NaN out, and DuckDB would skip the row group by them.
                if shredding.is_none()
                    && group.stats.get(&owner).is_some_and(|stats| stats.contains_nan || stats.lacks_bounds())
                {
                    let closed = chunk.close_mut();
                    closed.metadata = closed.metadata.clone().into_builder().clear_statistics().build()?;
                    closed.column_index = None;
                }
                *group.sizes.entry(owner).or_default() += chunk.close().metadata.compressed_size().cast_unsigned();
                group.chunks.insert(place, chunk);
            }
        }
        Ok(group)
    }
}
