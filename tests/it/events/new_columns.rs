//! A table that follows its rows.

use futures::future::try_join_all;
use rowlake::{AppendOptions, ErrorKind, Lake};
use serde_json::{Value, json};

use super::{assert_bad, batches, rows, stream};
use crate::support::duckdb::DuckDb;
use crate::support::{Place, Sql, assert_error, assert_sound};

on_both!(
    empty_values_wait_for_a_type,
    numbers_widen_what_rows_added,
    nothing_is_widened_at_a_loss,
    a_bad_row_adds_nothing,
    arrow_batches_do_the_same,
    racing_appends_all_succeed,
    a_large_number_never_slips_past_a_widening,
);
on_both!(
    #[ignore = "needs DuckDB: use tests/run"]
    duckdb_reads_what_was_widened
);

const LARGE: i64 = (1 << 53) + 1;

fn adding() -> AppendOptions {
    AppendOptions::default().with_new_columns(true)
}

async fn add(lake: &Lake, given: Value) -> rowlake::Result<()> {
    lake.append_with("t", rows(given), &adding()).await.map(drop)
}

/// Those after `id`.
async fn columns(lake: &Lake) -> String {
    let all = "SELECT column_name, data_type FROM information_schema.columns WHERE table_name = 't' ORDER BY ordinal_position";
    lake.run(all).await[1..].join("; ")
}

/// Rows give the same table in one append as in one each.
async fn assert_gives(place: &Place, given: Value, types: &str, query: &str, expected: &[&str]) {
    let lake = place.open().await;
    for size in [usize::MAX, 1] {
        lake.run("CREATE OR REPLACE TABLE t (id INT)").await;
        for some in given.as_array().unwrap().chunks(size) {
            add(&lake, json!(some)).await.unwrap();
        }
        assert_eq!(columns(&lake).await, types);
        for _ in ["inlined", "flushed"] {
            assert_eq!(place.open().await.run(query).await, expected);
            lake.flush_inlined_data().await.unwrap();
        }
    }
    assert_sound(&lake).await;
}

async fn empty_values_wait_for_a_type(place: Place) {
    let given = json!([
        {"id": 1, "a": null, "b": [], "c": {}, "d": {"x": null, "y": [[]], "z": 1}, "never": [null, {}]},
        {"id": 2, "a": "x", "b": 5, "c": [{"k": null}, {"k": true, "l": []}], "d": {"y": [["deep"]]}},
        {"id": 3, "a": [], "b": {}, "c": [], "d": [], "never": {"x": {}}},
    ]);
    let types = "d STRUCT(z BIGINT, y VARCHAR[][]); a VARCHAR; b BIGINT; c STRUCT(k BOOLEAN)[]";
    let expected = ["NULL NULL NULL 1 NULL", "x 5 true NULL deep", "NULL NULL NULL NULL NULL"];
    assert_gives(&place, given, types, "SELECT a, b, c[2].k, d.z, d.y[1][1] FROM t ORDER BY id", &expected).await;
    let lake = place.open().await;
    assert_error(lake.append("t", rows(json!([{"never": null}]))).await, ErrorKind::Invalid, "no column \"never\"");
    assert_error(add(&lake, json!([{"id": []}])).await, ErrorKind::Invalid, "does not fit type INTEGER");
}

async fn numbers_widen_what_rows_added(place: Place) {
    let given = json!([
        {"id": 1, "n": -1, "price": 10, "s": {"l": [1]}, "whole": 1},
        {"id": 2, "n": u64::MAX, "price": 9.99, "s": {"l": [2, 0.5]}, "whole": 2.0},
        {"id": 3, "n": 0, "price": 11},
    ]);
    let types = "n DECIMAL(20,0); price DOUBLE; s STRUCT(l DOUBLE[]); whole BIGINT";
    let expected = ["-1 10.0 [1.0] 1", "18446744073709551615 9.99 [2.0, 0.5] 2"];
    assert_gives(&place, given, types, "SELECT n, price, s.l, whole FROM t WHERE price < 10.5 ORDER BY id", &expected)
        .await;
    assert_eq!(place.open().await.run("SHOW TBLPROPERTIES t").await, [""; 0]);
}

async fn nothing_is_widened_at_a_loss(place: Place) {
    let lake = place.with("CREATE TABLE t (id INT)").await;
    add(&lake, json!([{"big": -LARGE, "chosen": 1, "flag": true, "ratio": 0.5, "s": {"l": [LARGE]}}])).await.unwrap();
    lake.run("ALTER TABLE t ALTER chosen TYPE DECIMAL(19, 0)").await;
    let before = columns(&lake).await;
    for _ in ["inlined", "flushed"] {
        for (given, naming) in [
            (json!([{"id": 0.5}]), "0.5 is not a whole number"),
            (json!([{"big": 0.5}]), "0.5 does not fit type BIGINT without losing digits"),
            (json!([{"big": "0.5"}]), "0.5 does not fit type BIGINT without losing digits"),
            (json!([{"s": {"l": [0.5]}}]), "without losing digits"),
            (json!([{"flag": 2}]), "2 does not fit type BOOLEAN"),
            (json!([{"chosen": u64::MAX}]), "is not a value of type DECIMAL(19,0)"),
            (json!([{"ratio": LARGE}]), "does not fit type DOUBLE without losing digits"),
            (json!([{"new": LARGE}, {"new": 0.5}]), "row 1: column \"new\""),
            (json!([{"new": 0.5}, {"new": LARGE}]), "row 1: column \"new\""),
            (json!([{"new": [LARGE, 0.5]}]), "without losing digits"),
        ] {
            assert_error(add(&lake, given).await, ErrorKind::Invalid, naming);
        }
        lake.flush_inlined_data().await.unwrap();
    }
    assert_eq!((columns(&lake).await, lake.one("SELECT big FROM t").await), (before, (-LARGE).to_string()));
}

async fn a_bad_row_adds_nothing(place: Place) {
    let lake = place.with("CREATE TABLE t (id INT NOT NULL)").await;
    let given = json!([{"junk": 1, "n": ["x"]}, {"id": 1, "n": 1}, {"id": 2, "": 1}, {"id": "x", "n": 0.5}, {"id": 4, "n": "y"}]);
    let (_, bad) = lake.append_valid("t", rows(given), &adding()).await.unwrap();
    assert_bad(&bad, &[(0, "NOT NULL"), (2, "name"), (3, "'x'"), (4, "'y'")]);
    assert_eq!((columns(&lake).await, lake.one("FROM t").await), ("n BIGINT".into(), "1 1".into()));
}

async fn arrow_batches_do_the_same(place: Place) {
    let lake = place.with("CREATE TABLE t (id INT)").await;
    let read = |json: &str| {
        let (schema, _) = rowlake::arrow::json::reader::infer_json_schema(json.as_bytes(), None).unwrap();
        let reader = rowlake::arrow::json::ReaderBuilder::new(schema.into()).build(json.as_bytes()).unwrap();
        reader.map(Result::unwrap).collect::<Vec<_>>()
    };
    for json in [
        r#"{"a": null, "b": [], "c": {}, "id": 1, "n": 10, "s": {"x": null, "y": 1}}"#,
        r#"{"a": "x", "id": 2, "n": 9.99, "s": {"x": [], "y": 0.5}}"#,
        r#"{"a": [], "id": 3, "n": 11, "s": {}}"#,
    ] {
        lake.append_with("t", read(json), &adding()).await.unwrap();
    }
    assert_eq!(columns(&lake).await, "n DOUBLE; s STRUCT(y DOUBLE); a VARCHAR");
    assert_eq!(
        lake.run("SELECT n, s.y, a FROM t ORDER BY id").await,
        ["10.0 1.0 NULL", "9.99 0.5 x", "11.0 NULL NULL"]
    );
}

async fn racing_appends_all_succeed(place: Place) {
    let lakes = [place.with("CREATE TABLE t (id INT)").await, place.open().await];
    let streamed = batches(&lakes[0], "SELECT 1 AS streamed").await;
    let write = async |writer: usize| {
        let lake = &lakes[writer % 2];
        lake.append_with("t", stream(streamed.clone()), &adding()).await?;
        for n in [json!(1), json!(2), json!(0.25), json!(3)] {
            add(lake, json!([{"n": n, "s": {"n": n}, format!("own{writer}"): 1}])).await?;
        }
        Ok::<_, rowlake::Error>(())
    };
    try_join_all((0..8).map(write)).await.unwrap();
    let sums = "SELECT sum(streamed), sum(n), sum(s.n), sum(own0), sum(own7) FROM t";
    assert_eq!(lakes[0].one(sums).await, "8 50.0 50.0 4 4");
}

async fn a_large_number_never_slips_past_a_widening(place: Place) {
    let lake = place.open().await;
    let shapes: [fn(Value) -> Value; 2] = [|n| json!({"n": n}), |n| json!({"n": {"l": [n]}})];
    for (shape, count, widens_first) in
        shapes.into_iter().flat_map(|shape| [(shape, 1, true), (shape, 20, true), (shape, 1, false)])
    {
        lake.run("CREATE OR REPLACE TABLE t (id INT)").await;
        add(&lake, json!([shape(json!(1))])).await.unwrap();
        let (mut first, mut second) = (lake.begin().await.unwrap(), lake.begin().await.unwrap());
        first.append_with("t", rows(json!([shape(json!(0.5))])), &adding()).await.unwrap();
        second.append("t", rows(json!(vec![shape(json!(LARGE)); count]))).await.unwrap();
        if !widens_first {
            std::mem::swap(&mut first, &mut second);
        }
        first.commit().await.unwrap();
        assert_eq!(second.commit().await.unwrap_err().kind(), ErrorKind::Conflict);
    }
}

async fn duckdb_reads_what_was_widened(place: Place) {
    let lake = place.with("CREATE TABLE t (id INT)").await;
    for (count, n, u) in [(20, json!(10), json!(-1)), (1, json!(7), json!(1)), (1, json!(9.5), json!(u64::MAX))] {
        add(&lake, json!(vec![json!({"n": n, "s": {"l": [n]}, "u": u}); count])).await.unwrap();
    }
    for _ in ["inlined", "flushed"] {
        let mut duckdb = DuckDb::attach(&place);
        let sums = "SELECT sum(n), sum(s.l[1]), max(u)::VARCHAR, count(*) FILTER (n > 9.6) FROM t";
        assert_eq!(duckdb.run(sums), ["216.5 216.5 18446744073709551615 20"]);
        assert_eq!(duckdb.run("SELECT count(*) FROM t WHERE n > 9.25"), ["21"]);
        drop(duckdb);
        lake.flush_inlined_data().await.unwrap();
    }
}
