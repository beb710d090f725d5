//! Appending `serde` structs, and reading results as them.

use std::collections::{BTreeMap, HashMap};

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use rowlake::{AppendOptions, Batches, ErrorKind, Lake};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::{Place, Sql, assert_error};

on_both!(structs_come_back_as_they_went, each_row_gets_the_defaults_for_what_it_lacks, new_fields_become_columns);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Event {
    id: Id,
    kind: Kind,
    big: u64,
    ratio: f64,
    small: f32,
    initial: char,
    price: String,
    uuid: uuid::Uuid,
    seen: DateTime<Utc>,
    local: NaiveDateTime,
    day: NaiveDate,
    time: NaiveTime,
    note: Option<String>,
    bytes: Vec<u8>,
    stops: Vec<Option<Stop>>,
    counts: HashMap<i32, bool>,
    payload: Value,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Id(i32);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Kind {
    Click,
    View,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Stop {
    city: String,
    zip: Option<u32>,
}

async fn append(lake: &Lake, rows: Value) -> rowlake::Result<rowlake::SnapshotId> {
    lake.append("t", Batches::from_rows(rows.as_array().unwrap())?).await
}

async fn structs_come_back_as_they_went(place: Place) {
    let lake = place
        .with(
            "CREATE TABLE t (id BIGINT, kind VARCHAR, big UBIGINT, ratio DOUBLE, small FLOAT, initial VARCHAR, price DECIMAL(20, 2),
             uuid UUID, seen TIMESTAMPTZ, local TIMESTAMP_NS, day DATE, time TIME, note VARCHAR, bytes BLOB,
             stops STRUCT(city VARCHAR, zip BIGINT)[], counts MAP(INT, BOOLEAN), payload JSON)",
        )
        .await;
    let seen = DateTime::from_timestamp(1_700_000_000, 123_456_000).unwrap();
    let first = Event {
        id: Id(1),
        kind: Kind::Click,
        big: u64::MAX,
        ratio: f64::NEG_INFINITY,
        small: 0.1,
        initial: 'é',
        price: "123456789012345678.90".into(),
        uuid: uuid::Uuid::new_v4(),
        seen,
        local: DateTime::from_timestamp(-1, 7).unwrap().naive_utc(),
        day: seen.date_naive(),
        time: seen.time(),
        note: None,
        bytes: vec![0, 255],
        stops: vec![Some(Stop { city: "Oslo".into(), zip: None }), None],
        counts: HashMap::from([(-1, true), (2, false)]),
        payload: json!({"a": [1, "two", null], "b": {"c": 0.5}}),
    };
    let second = Event {
        id: Id(2),
        kind: Kind::View,
        note: Some(String::new()),
        bytes: Vec::new(),
        stops: Vec::new(),
        counts: HashMap::new(),
        payload: json!(7),
        ..first.clone()
    };
    let events = [first, second];
    lake.append("t", Batches::from_rows(&events).unwrap()).await.unwrap();
    for _ in ["inlined", "flushed"] {
        assert_eq!(place.open().await.session().query::<Event>("FROM t ORDER BY id", &[]).await.unwrap(), events);
        lake.flush_inlined_data().await.unwrap();
    }
}

async fn each_row_gets_the_defaults_for_what_it_lacks(place: Place) {
    let lake = place.with("CREATE TABLE t (id INT NOT NULL, kind VARCHAR DEFAULT 'view', v VARIANT)").await;
    append(&lake, json!([{"ID": 1}, {"id": 2, "kind": null, "v": {"a": [1]}}, {"id": 3, "v": "text"}])).await.unwrap();
    let rows: Vec<(i32, Option<String>, Value)> = lake.session().query("FROM t ORDER BY id", &[]).await.unwrap();
    let view = || Some("view".to_owned());
    let exact = "SELECT id * 0.5, id * 0.5, id::HUGEINT, [id * 0.5] FROM t WHERE id = 3";
    let numbers: Vec<(f64, String, i32, Vec<f32>)> = lake.session().query(exact, &[]).await.unwrap();
    assert_eq!(numbers, [(1.5, "1.5".to_owned(), 3, vec![1.5])]);
    assert_eq!(rows, [(1, view(), json!(null)), (2, None, json!({"a": [1]})), (3, view(), json!("text"))]);
}

async fn new_fields_become_columns(place: Place) {
    let lake = place.with("CREATE TABLE t (id INT, place STRUCT(city VARCHAR), extra JSON)").await;
    let rows =
        [json!({"id": 1, "tags": null, "extra": {"k": 1}}), json!({"id": 2, "tags": ["a"], "place": {"zip": -5}})];
    let options = AppendOptions::default().with_new_columns(true);
    lake.append_with("t", Batches::from_rows(rows).unwrap(), &options).await.unwrap();
    assert_eq!(
        lake.run("SELECT id, tags, place.zip, extra FROM t ORDER BY id").await,
        ["1 NULL NULL {\"k\":1}", "2 [a] -5 NULL"]
    );
    let rows = [json!({"n": 1, "x": [1]}), json!({"n": -2, "x": [2.5]})];
    lake.append_with("t", Batches::from_rows(rows).unwrap(), &options).await.unwrap();
    assert_eq!(lake.run("SELECT n, x FROM t WHERE id IS NULL ORDER BY n").await, ["-2 [2.5]", "1 [1.0]"]);
}

#[tokio::test]
async fn what_does_not_fit_is_named() {
    let lake = Place::sqlite();
    let lake = lake.with("CREATE TABLE t (id TINYINT NOT NULL, s STRUCT(a INT), j JSON, m MAP(INT, INT))").await;
    for (row, kind, naming) in [
        (json!({"id": 300}), ErrorKind::Invalid, "column \"id\" of table main.t: 300"),
        (json!({"id": 2.5}), ErrorKind::Invalid, "2.5 is not a whole number"),
        (json!({"id": [1]}), ErrorKind::Invalid, "a sequence does not fit type TINYINT"),
        (json!({}), ErrorKind::Invalid, "NOT NULL"),
        (json!({"id": 1, "typo": 1}), ErrorKind::Invalid, "typo"),
        (json!({"id": 1, "s": {"b": 1}}), ErrorKind::Invalid, "no field \"b\""),
        (json!({"id": 1, "m": {"1": 1, "01": 2}}), ErrorKind::Invalid, "key '1' twice"),
        (json!(1), ErrorKind::Invalid, "a row must be a struct or a map"),
    ] {
        assert_eq!(assert_error(append(&lake, json!([{"id": 0}, row])).await, kind, naming).row(), Some(1));
    }
    let text = Batches::from_rows([BTreeMap::from([("id", "1"), ("j", "{")])]).unwrap();
    assert_error(lake.append("t", text).await, ErrorKind::Invalid, "not a value of type JSON");
    let mut session = lake.session();
    assert_eq!(session.query::<u64>("SELECT count(*) FROM t", &[]).await.unwrap(), [0]);
    assert_error(session.query::<u64>("SELECT 1, 2", &[]).await, ErrorKind::Invalid, "2 columns need a struct");
    assert_error(session.query::<f32>("SELECT 1e300", &[]).await, ErrorKind::Invalid, "too large");
    for (sql, naming) in [
        ("SELECT 'Oslo' AS city, -1 AS zip", "column \"zip\": Invalid value"),
        ("SELECT NULL AS city", "column \"city\""),
        ("SELECT 1 AS zip", "Missing field city"),
        ("SELECT a.city, b.city FROM (SELECT 'x' AS city) a, (SELECT 'y' AS city) b", "two columns named \"city\""),
    ] {
        assert_error(session.query::<Stop>(sql, &[]).await, ErrorKind::Invalid, naming);
    }
    let now: Vec<BTreeMap<String, DateTime<Utc>>> = session.query("SELECT now() AS now", &[]).await.unwrap();
    assert!(now[0]["now"] <= Utc::now());
}

#[tokio::test]
async fn fields_are_read_in_any_case() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Part {
        name: Option<String>,
        parts: Option<Vec<Part>>,
    }
    let part = |name: &str, parts| Part { name: Some(name.into()), parts };
    let mut session = rowlake::Lake::temporary().await.unwrap().session();
    let read: Vec<Part> = session.query("SELECT 'a' AS Name, [{'NAME': 'b'}] AS PARTS", &[]).await.unwrap();
    assert_eq!(read, [part("a", Some(vec![part("b", None)]))]);
}

#[tokio::test]
async fn a_time_before_the_year_one_is_read_as_the_lake_spells_it() {
    let (lake, early) = (Lake::temporary().await.unwrap(), "0044-03-15 (BC) 12:00:00");
    lake.run(&format!("CREATE TABLE t (seen TIMESTAMP); INSERT INTO t VALUES ('{early}')")).await;
    assert_eq!(lake.session().query::<String>("FROM t", &[]).await.unwrap(), [early]);
}
