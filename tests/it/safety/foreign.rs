//! Another writer's file, whose footer has statistics that Parquet says not to trust.

use std::fs;
use std::sync::Arc;

use rowlake::arrow::array::{ArrayRef, Float64Array, Int32Array, RecordBatch, StringArray};
use rowlake::datafusion::parquet::arrow::ArrowWriter;
use rowlake::datafusion::parquet::file::metadata::ParquetMetaDataWriter;
use rowlake::datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use rowlake::datafusion::parquet::file::statistics::Statistics;

use crate::support::{Place, Sql};

on_both!(doubtful_statistics_prune_nothing);

/// It has no count of NULLs for `n`, the old signed order for `s`, and a NaN for each bound of `f`.
fn legacy_file() -> Vec<u8> {
    let rows = RecordBatch::try_from_iter([
        ("n", Arc::new(Int32Array::from(vec![Some(1), None, Some(3)])) as ArrayRef),
        ("s", Arc::new(StringArray::from(vec!["a", "\u{e9}", "b"]))),
        ("f", Arc::new(Float64Array::from(vec![f64::NAN, 1.0, 3.0]))),
    ])
    .unwrap();
    let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::Chunk);
    let (properties, mut bytes) = (properties.set_offset_index_disabled(true).build(), Vec::new());
    let mut writer = ArrowWriter::try_new(&mut bytes, rows.schema(), Some(properties)).unwrap();
    writer.write(&rows).unwrap();
    let mut footer = writer.close().unwrap().into_builder();

    let mut groups = footer.take_row_groups();
    for (chunk, statistics) in groups[0].columns_mut().iter_mut().zip([
        Statistics::int32(Some(1), Some(3), None, None, false),
        Statistics::byte_array(Some("\u{e9}".into()), Some("b".into()), None, Some(0), true),
        Statistics::double(Some(f64::NAN), Some(f64::NAN), None, Some(0), false),
    ]) {
        *chunk = chunk.clone().into_builder().set_statistics(statistics).build().unwrap();
    }
    ParquetMetaDataWriter::new(&mut bytes, &footer.set_row_groups(groups).build()).finish().unwrap();
    bytes
}

async fn doubtful_statistics_prune_nothing(place: Place) {
    let file = place.folder.path().join("legacy.parquet");
    fs::write(&file, legacy_file()).unwrap();
    let add = format!("CALL add_data_files('t', '{}')", file.display());
    let lake = place.with(&format!("CREATE TABLE t (n INT, s VARCHAR, f DOUBLE); {add}")).await;
    for source in ["t".to_owned(), format!("read_parquet('{}')", file.display())] {
        for condition in ["n IS NULL", "s = 'a'", "s > 'b'", "f = 1", "f < 2"] {
            assert_eq!(lake.one(&format!("SELECT count(*) FROM {source} WHERE {condition}")).await, "1", "{condition}");
        }
        assert_eq!(lake.one(&format!("SELECT count(n), min(s), min(f) FROM {source}")).await, "2 a 1.0");
    }
}
