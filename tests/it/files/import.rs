//! Which files an import reads, and what it commits.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rowlake::arrow::array::{
    ArrayRef, DurationSecondArray, Float64Array, Int64Array, NullArray, RecordBatch, StringArray,
};
use rowlake::{ErrorKind, Import};

use super::{Desk, gzip};
use crate::support::{Place, Sql, assert_error, assert_sound};

on_both!(many_files_are_one_commit, a_bad_row_commits_nothing_unless_it_is_set_aside);

async fn many_files_are_one_commit(place: Place) {
    let desk = Desk::at(place).await;
    desk.put("in/a.csv", "id,name\n1,a\n");
    desk.put("in/deeper/b.tsv.gz", gzip("NAME\tid\tx\nb\t2\t1.5\n"));
    desk.put("in/c.jsonl", r#"{"id": 3}"#);
    desk.put("in/README.md", "Not a table");
    desk.lake.run(&format!("COPY (SELECT value + 4 AS id FROM range(20)) TO '{}'", desk.path("in/d.parquet"))).await;

    let left = Arc::new(AtomicU64::new(u64::MAX));
    let seen = left.clone();
    let options = Import::default().with_progress(move |done, whole| seen.store(whole - done, Ordering::Relaxed));
    let done = desk.lake.import("t", [desk.path("in")], &options).await.unwrap();
    assert_eq!(
        (done.snapshot.0, done.rows, done.files, done.created, left.load(Ordering::Relaxed)),
        (1, 23, 4, true, 0)
    );
    assert_eq!(desk.lake.one("SELECT sum(id), count(name), sum(x) FROM t").await, "276 2 1.5");

    let done = desk.lake.import("main.T", [desk.path("in/*.csv"), desk.path("in/c.jsonl")], &options).await.unwrap();
    assert_eq!((done.snapshot.0, done.rows, done.created), (2, 2, false));
    let twice = desk.lake.import("t", [desk.path("in/*.csv"), desk.path("in/a.csv")], &options).await;
    assert_error(twice, ErrorKind::Invalid, "a.csv is given twice");
    assert_error(desk.lake.import("t", [desk.path("in/*.json")], &options).await, ErrorKind::NotFound, "*.json");
    assert_sound(&desk.lake).await;
}

async fn a_bad_row_commits_nothing_unless_it_is_set_aside(place: Place) {
    let desk = Desk::at(place).await;
    desk.lake.run("CREATE TABLE t (id INT NOT NULL, note VARCHAR)").await;
    let rows = format!("id,note\n1,\"two\nlines\"\n{}x7,a\n,b\n3\n4,c\n", "2,\n".repeat(20_000));
    desk.refuses("t.csv", &rows, r#"t.csv, line 20004, column "id": "x7" is not a value of type INTEGER"#).await;

    let (file, options) = (desk.path("t.csv"), Import::default().with_rejects(desk.path("bad.csv")));
    let done = desk.lake.import("t", [&file], &options).await.unwrap();
    assert_eq!((done.rows, done.rejected, desk.lake.one("SELECT sum(id) FROM t").await), (20_002, 3, "40005".into()));
    let rejects = format!(r#"SELECT line, "column", value, "row" FROM read_csv('{}')"#, desk.path("bad.csv"));
    assert_eq!(desk.lake.run(&rejects).await, ["20004 id x7 x7,a", "20005 id (empty) ,b", "20006 NULL NULL 3"]);

    assert_error(
        desk.lake.import("t", [&file], &options.with_rejects(&file)).await,
        ErrorKind::Invalid,
        "would replace",
    );
    let other = Import::default().with_rejects(desk.put("other.csv", "id\n"));
    assert_error(desk.lake.import("t", [&file], &other).await, ErrorKind::Invalid, "would replace");
    assert_eq!(desk.text("t.csv"), rows);
}

#[tokio::test]
async fn headers_find_the_columns_of_a_table() {
    let desk = Desk::new().await;
    desk.lake.run("CREATE TABLE t (order_id INT, zip VARCHAR, total DECIMAL(6, 2), kind VARCHAR DEFAULT 'web')").await;
    desk.import("t.csv", " TOTAL ;Order ID;zip\n1,5;1;123\n", &[]).await.unwrap();
    desk.import("t.csv", "2,007,NA,shop\n", &[("header", "false")]).await.unwrap();
    assert_eq!(desk.lake.run("FROM t").await, ["1 123 1.50 web", "2 007 NULL shop"]);

    desk.refuses("t.csv", "order_id\n1.5\n", "\"1.5\" is not a value of type INTEGER").await;
    let file = desk.put("t.csv", "order_id,totl\n3,4\n");
    let refused = desk.lake.import("t", [&file], &Import::default()).await.unwrap_err().to_string();
    assert!(refused.contains("did you mean total?") && refused.contains("--new-columns"), "{refused}");
    desk.lake.import("t", [&file], &Import::default().with_new_columns(true)).await.unwrap();
    assert_eq!(desk.lake.one("FROM t WHERE order_id = 3").await, "3 NULL NULL web 4");
}

#[tokio::test]
async fn parquet_rows_are_checked_too() {
    let desk = Desk::new().await;
    let file = desk.path("in.parquet");
    desk.lake
        .run(&format!("CREATE TABLE t (n TINYINT); COPY (FROM (VALUES (1.0), (2.5), (300.0)) v(n)) TO '{file}'"))
        .await;
    let bytes = std::fs::read(&file).unwrap();
    desk.refuses("t.parquet", &bytes, "t.parquet, row 2, column \"n\"").await;
    desk.refuses("t.parquet", &bytes[..bytes.len() - 9], "t.parquet").await;
    let options = Import::default().with_rejects(desk.path("bad.csv"));
    let done = desk.lake.import("t", [desk.put("t.parquet.gz", gzip(bytes))], &options).await.unwrap();
    assert_eq!((done.rejected, desk.lake.one("FROM t").await), (2, "1".into()));
}

#[tokio::test]
async fn a_folder_is_read_without_the_lake_in_it() {
    let desk = Desk::new().await;
    desk.import("t.csv", format!("n\n{}", "1\n".repeat(50)), &[]).await.unwrap();
    assert_eq!(desk.lake.import("u", [desk.path("")], &Import::default()).await.unwrap().rows, 50);
}

#[tokio::test]
async fn parquet_parts_may_differ_as_a_data_frames_do() {
    let desk = Desk::new().await;
    let parts: [[(&str, ArrayRef); 3]; 2] = [
        [
            ("id", Arc::new(Int64Array::from(vec![1]))),
            ("s", Arc::new(NullArray::new(1))),
            ("took", Arc::new(DurationSecondArray::from(vec![5]))),
        ],
        [
            ("ID", Arc::new(Float64Array::from(vec![2.0]))),
            ("s", Arc::new(StringArray::from(vec!["a"]))),
            ("took", Arc::new(NullArray::new(1))),
        ],
    ];
    for (number, part) in parts.into_iter().enumerate() {
        let rows = RecordBatch::try_from_iter(part).unwrap();
        let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
        writer.write(&rows).unwrap();
        desk.put(&format!("in/{number}.parquet"), writer.into_inner().unwrap());
    }
    desk.lake.import("t", [desk.path("in")], &Import::default()).await.unwrap();
    for source in ["t".to_owned(), format!("read_parquet('{}')", desk.path("in"))] {
        assert_eq!(
            desk.lake.run(&format!("FROM {source} ORDER BY id")).await,
            ["1.0 NULL 5.000000000 secs", "2.0 a NULL"]
        );
    }
}
