//! Files of position deletes. They are like the lake's own, with other field ids.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use roaring::RoaringTreemap;

use crate::error::{Result, bail, error};

pub const PATH_ID: i32 = 2_147_483_546;
const POSITION_ID: i32 = 2_147_483_545;
const BATCH_ROWS: usize = 8192;

pub fn encode(path: &str, positions: RoaringTreemap) -> Result<Vec<u8>> {
    let field = |name, ty, id: i32| {
        Field::new(name, ty, false).with_metadata([(PARQUET_FIELD_ID_META_KEY.into(), id.to_string())].into())
    };
    let schema = Arc::new(Schema::new(vec![
        field("file_path", DataType::Utf8, PATH_ID),
        field("pos", DataType::Int64, POSITION_ID),
    ]));
    let properties = WriterProperties::builder().set_compression(Compression::ZSTD(Default::default()));
    let options = ArrowWriterOptions::new().with_properties(properties.set_statistics_truncate_length(None).build());
    let mut writer =
        ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options.with_skip_arrow_metadata(true))?;
    let mut positions = positions.into_iter().map(u64::cast_signed).peekable();
    while positions.peek().is_some() {
        let positions = Int64Array::from(Vec::from_iter(positions.by_ref().take(BATCH_ROWS)));
        let paths = StringArray::from(vec![path; positions.len()]);
        writer.write(&RecordBatch::try_new(schema.clone(), vec![Arc::new(paths), Arc::new(positions)])?)?;
    }
    Ok(writer.into_inner()?)
}

/// The positions, by the path of their data file.
pub fn decode(file: Bytes) -> Result<HashMap<String, RoaringTreemap>> {
    let mut found = HashMap::<String, RoaringTreemap>::new();
    for batch in ParquetRecordBatchReader::try_new(file, BATCH_ROWS)? {
        let batch = batch?;
        let column = |name| batch.column_by_name(name).ok_or_else(|| error!(Corrupt, "it has no column {name}"));
        let (paths, positions) =
            (cast(column("file_path")?, &DataType::Utf8)?, cast(column("pos")?, &DataType::Int64)?);
        for row in paths.as_string::<i32>().iter().zip(positions.as_primitive::<Int64Type>()) {
            let (Some(path), Some(position @ 0..)) = row else { bail!(Corrupt, "a row names no position") };
            match found.get_mut(path) {
                Some(known) => _ = known.insert(position.cast_unsigned()),
                None => _ = found.insert(path.to_owned(), [position.cast_unsigned()].into()),
            }
        }
    }
    Ok(found)
}
