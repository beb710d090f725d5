//! JSON and JSON Lines.

use super::{Desk, gzip};
use crate::support::Sql;

#[tokio::test]
async fn lines_and_arrays_give_the_same_table() {
    let desk = Desk::new().await;
    let rows = [
        r#"{"id": 9007199254740993, "zip": "123", "at": "2024-01-31T10:00:00Z", "tags": ["a"], "user": {"age": 3}}"#,
        r#"{"user": {"age": 4.5, "name": "é"}, "ID": 2, "tags": [], "late": true, "zip": null}"#,
    ];
    let table = [
        "id BIGINT, zip VARCHAR, at TIMESTAMP WITH TIME ZONE, tags VARCHAR[], user STRUCT(age DOUBLE, name VARCHAR), late BOOLEAN",
        "9007199254740993 123 2024-01-31T10:00:00Z [a] {age: 3.0, name: NULL} NULL",
        "2 NULL NULL [] {age: 4.5, name: é} true",
    ];
    for (name, bytes) in [
        ("t.jsonl", rows.join("\n").into_bytes()),
        ("t.json", format!("\u{feff}{}\r\n\r\n", rows.join("\r\n\r\n")).into_bytes()),
        ("t.json", format!("[\n{}\n]", rows.join(",\n").replace(", ", ",\n  ")).into_bytes()),
        ("t.txt", format!("[{}]", rows.join(",")).into_bytes()),
        ("t.ndjson.gz", gzip(rows.join("\n"))),
    ] {
        assert_eq!(desk.table_of(name, bytes, &[]).await, table, "{name}");
        assert_eq!(desk.lake.run(&format!("FROM read_json('{}')", desk.path(name))).await, table[1..]);
    }
}

#[tokio::test]
async fn values_of_mixed_kinds_lose_nothing() {
    let desk = Desk::new().await;
    let table = desk.table_of("t.jsonl", "{\"a\": 1, \"b\": [1]}\n{\"a\": \"x\", \"b\": {\"c\": 2}}", &[]).await;
    assert_eq!(table, ["a VARCHAR, b JSON", "1 [1]", "x {\"c\": 2}"]);
    let floats = r#"[{"x": NaN, "s": "\\\" NaN"}, {"x": -Infinity}, {"x": 1}]"#;
    assert_eq!(
        desk.table_of("t.json", floats, &[]).await,
        ["x DOUBLE, s VARCHAR", "NULL \\\" NaN", "-inf NULL", "1.0 NULL"]
    );
}

#[tokio::test]
async fn a_bad_row_is_named() {
    let desk = Desk::new().await;
    desk.refuses("t.jsonl", "{\"a\": 1}\n{\"a\": \n{\"a\": 3}", "t.jsonl, line 2: the row is not JSON").await;
    desk.refuses("t.json", "[{\"a\": 1},\n2]", "line 2: the row is not an object").await;
    desk.refuses("t.json", "[{\"a\": 1},\n{\"a\": 2}", "is the file cut short?").await;
    desk.refuses("t.json", "{\"a\": 1, \"a\": 2}", "has the key \"a\" twice").await;
    let pointless = desk.import("t.json", "{}", &[("skip", "1")]).await;
    crate::support::assert_error(pointless, rowlake::ErrorKind::Invalid, "option skip is for CSV");
    desk.lake.run("CREATE TABLE t (a INT, s STRUCT(x INT))").await;
    desk.refuses("t.json", "{\"a\": 1.5}", "column \"a\": \"1.5\" is not a value of type INTEGER").await;
    desk.refuses("t.json", "{\"s\": {\"y\": 1}}", "column \"s\"").await;
    desk.refuses("t.json", r#"{"s": {"x": "1,234"}}"#, "is ambiguous").await;
}

#[tokio::test]
async fn keys_that_differ_only_in_case_both_arrive() {
    let table = Desk::new().await.table_of("t.jsonl", "{\"p\": 1}\n{\"P\": 2}\n{\"p\": 11, \"P\": 22}", &[]).await;
    assert_eq!(table, ["p BIGINT, P_1 BIGINT", "1 NULL", "NULL 2", "11 22"]);
}
