//! Turning rows into the columns of a Parquet row group. This is the part of a write that takes the CPU.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::TypePtr;

use super::WriteSettings;
use super::schema::Form;
use crate::error::Result;
use crate::format::column::{Column, flatten};
use crate::format::ids::ColumnId;
use crate::format::stats::{ColumnStats, StatsByColumn};
use crate::format::table::Layout;
use crate::format::types::LeafType;

/// Encodes rows of one layout, in one form.
pub struct Encoder {
    pub layout: Arc<Layout>,
    pub form: Form,
    arrow: SchemaRef,
    parquet: TypePtr,
    properties: Arc<WriterProperties>,
    factory: ArrowRowGroupWriterFactory,
}

pub struct RowGroup {
    pub rows: usize,
    pub chunks: Vec<ArrowColumnChunk>,
    pub stats: StatsByColumn,
    pub sizes: BTreeMap<ColumnId, u64>,
}

/// The leaf that each of a column's Parquet columns belongs to. A variant has two.
fn chunk_owners(column: &Column) -> Vec<ColumnId> {
    let count = |column: &Column| column.ty.leaf().map_or(0, |leaf| if leaf == LeafType::Variant { 2 } else { 1 });
    flatten(std::slice::from_ref(column))
        .into_iter()
        .flat_map(|(column, _)| std::iter::repeat_n(column.id, count(column)))
        .collect()
}

impl Encoder {
    pub fn new(layout: Arc<Layout>, form: Form, settings: &WriteSettings) -> Result<Self> {
        let (arrow, parquet) = form.schemas(&layout)?;
        let (arrow, parquet, properties) =
            (Arc::new(arrow), parquet.root_schema_ptr(), Arc::new(settings.properties(&layout)));
        let factory = ArrowRowGroupWriterFactory::new(
            &SerializedFileWriter::new(Vec::new(), parquet.clone(), properties.clone())?,
            arrow.clone(),
        );
        Ok(Self { layout, form, arrow, parquet, properties, factory })
    }

    /// A file in memory for these row groups. The Parquet schema is the only one stored, as in DuckDB's files.
    pub fn new_file(&self) -> Result<SerializedFileWriter<Vec<u8>>> {
        Ok(SerializedFileWriter::new(Vec::new(), self.parquet.clone(), self.properties.clone())?)
    }

    /// The batches may have more columns after the layout's.
    pub fn encode(&self, batches: &[RecordBatch]) -> Result<RowGroup> {
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        let mut group = RowGroup { rows, chunks: Vec::new(), stats: BTreeMap::new(), sizes: BTreeMap::new() };
        let mut all_writers = self.factory.create_column_writers(0)?.into_iter();
        for (index, column) in self.layout.columns.iter().enumerate() {
            let mut writers: Vec<_> = chunk_owners(column).into_iter().zip(all_writers.by_ref()).collect();
            for batch in batches {
                ColumnStats::gather(&mut group.stats, column, batch.column(index))?;
                let leaves =
                    compute_leaves(self.arrow.field(index), &self.form.store(&column.ty, batch.column(index))?)?;
                writers.iter_mut().zip(&leaves).try_for_each(|((_, writer), leaf)| writer.write(leaf))?;
            }
            for (owner, writer) in writers {
                let mut chunk = writer.close()?;
                // Parquet's bounds leave NaN out, and DuckDB would skip the row group by them.
                if group.stats.get(&owner).is_some_and(|stats| stats.contains_nan || stats.lacks_bounds()) {
                    let closed = chunk.close_mut();
                    closed.metadata = closed.metadata.clone().into_builder().clear_statistics().build()?;
                    closed.column_index = None;
                }
                *group.sizes.entry(owner).or_default() += chunk.close().metadata.compressed_size().cast_unsigned();
                group.chunks.push(chunk);
            }
        }
        Ok(group)
    }
}
