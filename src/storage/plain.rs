//! Parquet for other programs to read, outside any lake.

use super::schema::Form;
use crate::error::Result;
use crate::format::batches;
use crate::format::layout::Layout;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use std::sync::Arc;

/// Rows as the bytes of one Parquet file. Intervals and 128-bit integers become text, which loses nothing.
pub struct ParquetEncoder {
    layout: Arc<Layout>,
    stored: SchemaRef,
    writer: ArrowWriter<Vec<u8>>,
}

impl ParquetEncoder {
    pub fn new(layout: Arc<Layout>, compression: Compression) -> Result<Self> {
        let (stored, schema) = Form::Spelled.schemas(&layout, &Default::default())?;
        let properties = WriterProperties::builder()
            .set_compression(compression)
            .set_max_row_group_row_count(Some(122_880))
            .set_max_row_group_bytes(Some(64 << 20));
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_parquet_schema(schema)
            .with_skip_arrow_metadata(true);
        let stored = Arc::new(stored);
        Ok(Self { layout, writer: ArrowWriter::try_new_with_options(Vec::new(), stored.clone(), options)?, stored })
    }

    /// Takes rows of the layout, and gives the bytes that are ready.
    pub fn encode(&mut self, rows: &RecordBatch) -> Result<Vec<u8>> {
        let columns = self.layout.columns.iter().zip(rows.columns());
        let columns = columns.map(|(column, values)| Form::Spelled.store(&column.ty, values)).collect::<Result<_>>()?;
        self.writer.write(&batches::new(self.stored.clone(), columns, rows.num_rows())?)?;
        Ok(std::mem::take(self.writer.inner_mut()))
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        Ok(self.writer.into_inner()?)
    }
}
