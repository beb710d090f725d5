//! Keyed tables. `tests/sql/keys.slt` has their SQL.

mod finding;
mod lookups;
mod merges;
mod together;
mod tombstones;
mod upserts;
mod writers;

use rowlake::Batches;
use serde_json::{Value, json};

const TABLE: &str = "CREATE TABLE t (id BIGINT PRIMARY KEY, name VARCHAR, n INT)";

/// From a JSON array of objects.
fn rows(rows: Value) -> Batches {
    Batches::from_rows(rows.as_array().unwrap()).unwrap()
}

fn row(id: i64, n: i64) -> Batches {
    rows(json!([{"id": id, "n": n}]))
}
