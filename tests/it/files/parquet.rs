//! `read_parquet` gives the rows that a file has, whatever its footer says about them.

use std::path::Path;
use std::sync::Arc;

use parquet::arrow::ArrowWriter;
use parquet::file::metadata::SortingColumn;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use rowlake::Lake;
use rowlake::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, TimestampMicrosecondArray};

use crate::support::Sql;

/// A file with the column `v`, in row groups of three.
fn write(path: &Path, values: impl rowlake::arrow::array::Array + 'static, properties: WriterPropertiesBuilder) {
    let batch = RecordBatch::try_from_iter([("v", Arc::new(values) as ArrayRef)]).unwrap();
    let properties = properties.set_max_row_group_row_count(Some(3)).build();
    let mut writer =
        ArrowWriter::try_new(std::fs::File::create(path).unwrap(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
}

async fn read(path: &Path, query: &str) -> Vec<String> {
    let query = query.replace("file", &format!("read_parquet('{}')", path.display()));
    Lake::temporary().await.unwrap().run(&query).await
}

#[tokio::test]
async fn a_nan_is_not_within_the_bounds() {
    let file = tempfile::Builder::new().suffix(".parquet").tempfile().unwrap();
    write(file.path(), Float64Array::from(vec![0.75, f64::NAN, 0.75]), WriterProperties::builder());
    assert_eq!(read(file.path(), "FROM file").await, ["0.75", "NaN", "0.75"]);
    assert_eq!(read(file.path(), "SELECT count(*), max(v) FROM file WHERE v > 1").await, ["1 NaN"]);
}

#[tokio::test]
async fn an_order_holds_only_within_a_row_group() {
    let file = tempfile::Builder::new().suffix(".parquet").tempfile().unwrap();
    let order = SortingColumn { column_idx: 0, descending: false, nulls_first: false };
    write(
        file.path(),
        Int64Array::from(vec![5, 6, 7, 1, 2, 3]),
        WriterProperties::builder().set_sorting_columns(Some(vec![order])),
    );
    assert_eq!(read(file.path(), "FROM file ORDER BY v LIMIT 4").await, ["1", "2", "3", "5"]);
    assert_eq!(read(file.path(), "SELECT sum(v) FROM file WHERE v BETWEEN 3 AND 5").await, ["8"]);
}

#[tokio::test]
async fn a_later_file_may_have_nulls_and_lack_bounds() {
    let folder = tempfile::tempdir().unwrap();
    write(&folder.path().join("a.parquet"), Int64Array::from(vec![1, 1]), WriterProperties::builder());
    let without_bounds = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None);
    write(&folder.path().join("b.parquet"), Int64Array::from(vec![None, Some(9)]), without_bounds);
    assert_eq!(read(folder.path(), "SELECT count(*), count(v), max(v) FROM file").await, ["4 3 9"]);
    assert_eq!(read(folder.path(), "SELECT count(*) FROM file WHERE v IS NULL OR v > 5").await, ["2"]);
}

#[tokio::test]
async fn a_writers_time_zone_changes_no_day() {
    let file = tempfile::Builder::new().suffix(".parquet").tempfile().unwrap();
    let moments = TimestampMicrosecondArray::from(vec![3_600_000_000]).with_timezone("America/New_York");
    write(file.path(), moments, WriterProperties::builder());
    assert_eq!(read(file.path(), "SELECT v::DATE, hour(v) FROM file").await, ["1970-01-01 1"]);
}

#[tokio::test]
async fn row_groups_count_where_the_footer_says_that_there_are_no_rows() {
    let desk = super::Desk::new().await;
    let file = desk.path("t.parquet");
    desk.lake.run(&format!("COPY (FROM range(6)) TO '{file}'")).await;
    let mut bytes = std::fs::read(&file).unwrap();
    // Thrift's form of 6 rows, and then of a list of one row group.
    let count = bytes.windows(4).rposition(|fields| fields == [0x16, 12, 0x19, 0x1C]).unwrap();
    bytes[count + 1] = 0;
    assert_eq!(desk.table_of("t.parquet", bytes, &[]).await.len(), 1 + 6);
    assert_eq!(desk.lake.one(&format!("SELECT sum(value) FROM read_parquet('{file}')")).await, "15");
}

#[tokio::test]
async fn sparks_timestamps_are_right_at_any_depth() {
    use parquet::data_type::{Int96, Int96Type};
    let desk = super::Desk::new().await;
    let schema = "message m { required int96 top; required group r { required int96 at; }
        required group l (LIST) { repeated group list { required int96 element; } } }";
    let (schema, mut bytes) = (parquet::schema::parser::parse_message_type(schema).unwrap(), Vec::new());
    let mut writer =
        parquet::file::writer::SerializedFileWriter::new(&mut bytes, schema.into(), Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    while let Some(mut column) = group.next_column().unwrap() {
        // Midnight of the Julian day of 9999-12-31.
        column.typed::<Int96Type>().write_batch(&[Int96::from(vec![0, 0, 5_373_484])], Some(&[1]), Some(&[0])).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    writer.close().unwrap();
    desk.import("t.parquet", bytes, &[]).await.unwrap();
    let file = desk.path("t.parquet");
    desk.lake.run(&format!("CALL add_data_files('t', '{file}')")).await;
    let days = format!("SELECT top::DATE, r.at::DATE, l[1]::DATE FROM (FROM t UNION ALL FROM read_parquet('{file}'))");
    assert_eq!(desk.lake.run(&days).await, ["9999-12-31 9999-12-31 9999-12-31"; 3]);
}
