//! Variants in shredded files, and reading one path of a variant or one field of a struct.

mod duckdb;
mod mixes;
mod paths;
mod shredding;

use std::path::Path;
use std::sync::Arc;

use parquet::file::reader::{FileReader, SerializedFileReader};
use rowlake::Lake;
use rowlake::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use serde_json::Value;

use crate::support::Sql;

/// Makes the table `given`, with these values as the JSON text `j`, and their indexes as `id`.
async fn give(lake: &Lake, values: &[Value]) {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..values.len() as i64));
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values(values.iter().map(Value::to_string)));
    lake.run("CREATE OR REPLACE TABLE given (id BIGINT, j JSON)").await;
    lake.append("given", RecordBatch::try_from_iter([("id", ids), ("j", texts)]).unwrap()).await.unwrap();
}

/// The values of a query that gives JSON text, with `null` for NULL.
fn parsed(rows: Vec<String>) -> Vec<Value> {
    let parse = |row: &String| serde_json::from_str(row).unwrap_or_else(|error| panic!("{row}: {error}"));
    rows.iter().map(|row| if row == "NULL" { Value::Null } else { parse(row) }).collect()
}

/// Names the first row that differs, where `assert_eq` would print them all.
#[track_caller]
fn assert_same<T: PartialEq + std::fmt::Debug>(found: &[T], expected: &[T], what: &str) {
    for (row, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found, expected, "row {row} of {what}");
    }
    assert_eq!(found.len(), expected.len(), "{what}");
}

/// Each typed column of a file's variants: its path, its Parquet type, and how many values it has.
fn typed_columns(file: &Path) -> Vec<String> {
    let reader = SerializedFileReader::new(std::fs::File::open(file).unwrap()).unwrap();
    let (footer, mut found) = (reader.metadata(), Vec::new());
    for (leaf, column) in footer.file_metadata().schema_descr().columns().iter().enumerate() {
        if let Some(path) = column.path().string().strip_suffix(".typed_value") {
            let chunks = footer.row_groups().iter().map(|group| group.column(leaf));
            let nulls: u64 = chunks.map(|chunk| chunk.statistics().unwrap().null_count_opt().unwrap()).sum();
            let values = footer.file_metadata().num_rows() - nulls as i64;
            found.push(format!("{} {} {values}", path.replace(".typed_value", ""), column.physical_type()));
        }
    }
    found
}

/// Those of each file that a table has now.
async fn shredded(lake: &Lake, table: &str) -> Vec<Vec<String>> {
    let files = lake.run(&format!("SELECT data_file FROM ducklake_list_files('lake', '{table}') ORDER BY 1")).await;
    files.iter().map(|file| typed_columns(file.as_ref())).collect()
}
