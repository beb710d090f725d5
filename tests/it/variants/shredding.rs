//! Which paths get columns of their own.

use serde_json::{Value, json};

use super::{assert_same, give, parsed, shredded};
use crate::support::{Place, Sql, assert_sound};

/// The typed columns of a file of these values, which must read back as they are.
async fn columns_for(values: impl Iterator<Item = Value>) -> Vec<String> {
    let (place, values) = (Place::sqlite(), Vec::from_iter(values));
    let lake = place.open().await;
    give(&lake, &values).await;
    lake.run("CREATE TABLE t AS SELECT id, j::VARIANT AS v FROM given").await;
    assert_same(&parsed(lake.run("SELECT v::JSON FROM t ORDER BY id").await), &values, "t");
    assert_sound(&lake).await;
    shredded(&lake, "t").await.concat()
}

#[tokio::test]
async fn a_hundred_rows_are_shredded() {
    let event =
        |n: i32| json!({"page": format!("/{n}"), "n": n, "user": {"new": n % 2 == 0, "score": 0.5}, "tags": [n]});
    assert_eq!(columns_for((0..99).map(event)).await, [""; 0]);
    assert_eq!(
        columns_for((0..100).map(event)).await,
        ["v.n INT64 100", "v.page BYTE_ARRAY 100", "v.user.new BOOLEAN 100", "v.user.score DOUBLE 100"]
    );
    assert_eq!(columns_for((0..100).map(Value::from)).await, ["v INT64 100"]);
}

#[tokio::test]
async fn a_path_gets_its_commonest_type_and_a_rare_one_none() {
    let event = |n: i32| match n {
        0 => json!({"n": 1.5, "rare": 1}),
        1 => json!({"n": "1"}),
        2 => json!({"n": null}),
        3 => json!({"n": {"n": 1}}),
        4 => json!([1]),
        5 => json!({}),
        6 => json!(null),
        7..30 => json!({"n": n, "some": "x"}),
        _ => json!({"n": n}),
    };
    assert_eq!(columns_for((0..200).map(event)).await, ["v.n INT64 193", "v.some BYTE_ARRAY 23"]);
}

#[tokio::test]
async fn a_file_has_few_columns_however_wide_or_deep_its_values() {
    let wide = |n: i32| Value::from_iter((0..300).map(|key| (format!("k{key}"), n)));
    assert_eq!(columns_for((0..100).map(wide)).await.len(), 64);
    let deep = |n: i32| (0..10).fold(json!(n), |inner, _| json!({"in": inner, "n": n}));
    assert_eq!(columns_for((0..100).map(deep)).await.len(), 4);
}

#[tokio::test]
async fn keys_may_have_any_name() {
    let keys = ["", "\0", "A", "a", "a.b", "metadata", "typed_value", "value", "é \"'"];
    let event = |n: usize| Value::from_iter(keys.iter().enumerate().map(|(index, key)| (*key, n + index)));
    assert_eq!(columns_for((0..100).map(event)).await.len(), 6);
}

#[tokio::test]
async fn sqls_types_keep_their_type_and_value() {
    let place = Place::sqlite();
    let fields = "{'day': DATE '2024-01-01' + n::INT, 'exact': n::DECIMAL(9, 2), 'int': n::INT, 'tiny': n::TINYINT,
        'float': CASE n WHEN 0 THEN 'nan'::DOUBLE WHEN 1 THEN '-0'::DOUBLE WHEN 2 THEN 'inf'::DOUBLE ELSE n END,
        'instant': TIMESTAMPTZ '2024-01-01 10:00:00.000001+00', 'local': TIMESTAMP '1960-01-01 10:00:00.000001'}";
    let rows = format!("(SELECT n, {fields}::VARIANT AS v FROM range(100) r(n))");
    let lake = place.with(&format!("CREATE TABLE t AS FROM {rows}")).await;
    assert_eq!(
        shredded(&lake, "t").await.concat(),
        ["v.day INT32 100", "v.float DOUBLE 99", "v.instant INT64 100", "v.int INT32 100", "v.local INT64 100"]
    );
    for key in ["day", "exact", "float", "instant", "int", "local", "tiny"] {
        let query = |from| format!("SELECT v::JSON, variant_typeof(v.{key}), v.{key}::VARCHAR FROM {from} ORDER BY n");
        assert_same(&lake.run(&query("t")).await, &lake.run(&query(&rows)).await, key);
    }
    assert_eq!(lake.run("SELECT n FROM t WHERE v.float::DOUBLE > 1000 ORDER BY n").await, ["0", "2"]);
    assert_eq!(lake.one("SELECT n FROM t WHERE v.day::DATE = '2024-01-03'").await, "2");
}

#[tokio::test]
async fn a_merge_shreds_what_small_writes_left_whole() {
    let place = Place::sqlite();
    let lake = place.with("CREATE TABLE t (v VARIANT)").await;
    lake.run(&"INSERT INTO t SELECT {'n': n}::VARIANT FROM range(40) r(n);".repeat(3)).await;
    assert_eq!(shredded(&lake, "t").await, [[""; 0]; 3]);
    lake.run("CALL lake.merge_adjacent_files()").await;
    assert_eq!(shredded(&lake, "t").await, [["v.n INT64 120"]]);
}
