//! COPY to and from files.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use rowlake::{ErrorKind, Lake};

use super::Desk;
use crate::support::store::TestStore;
use crate::support::{Sql, eventually};

const EVERY_KIND: &str = r#"CREATE TABLE t (n HUGEINT, d DECIMAL(20, 4), x DOUBLE, s VARCHAR, b BLOB, id UUID, day DATE,
        seen TIMESTAMPTZ, span INTERVAL, l INT[], r STRUCT(a VARCHAR), m MAP(INT, VARCHAR), j JSON);
    INSERT INTO t VALUES
        ('-170141183460469231731687303715884105727', 1234567890123456.0001, 'nan', ' a,"b"
c', '\x00\xFF', '550e8400-e29b-41d4-a716-446655440000', 'infinity', '2024-01-02 03:04:05.678+01',
            INTERVAL '1 month 2 days 3 seconds', [1, NULL], {'a': 'x, y'}, MAP {1: 'one'}, '{"k": [1]}'),
        (NULL, NULL, 0.1, '', NULL, NULL, NULL, NULL, NULL, [], NULL, NULL, NULL),
        (NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '1')"#;

#[tokio::test]
async fn every_type_goes_out_and_comes_back() {
    let desk = Desk::new().await;
    desk.lake.run(EVERY_KIND).await;
    for name in ["t.csv", "t.tsv.gz", "t.json", "t.jsonl.zst", "t.parquet"] {
        let file = desk.path(name);
        desk.lake
            .run(&format!("CREATE OR REPLACE TABLE u AS FROM t LIMIT 0; COPY t TO '{file}'; COPY u FROM '{file}'"))
            .await;
        assert_eq!(desk.lake.run("FROM u").await, desk.lake.run("FROM t").await, "{name}");
    }
}

#[tokio::test]
async fn what_looks_like_something_else_comes_back_too() {
    let (desk, values) = (
        Desk::new().await,
        ["(1), (NULL), (3), (NULL)", "(NULL, NULL), (1, 2)", "('a;b'), ('c;d')", r"('\x00ab'::BLOB)"],
    );
    for (values, file) in values.map(|values| (values, desk.path("t.csv"))) {
        desk.lake.run(&format!("CREATE OR REPLACE TABLE t AS VALUES {values}; COPY t TO '{file}'")).await;
        desk.lake.run(&format!("CREATE OR REPLACE TABLE u AS FROM t LIMIT 0; COPY u FROM '{file}'")).await;
        assert_eq!(desk.lake.run("FROM u").await, desk.lake.run("FROM t").await);
    }
    let from_postgres = desk.put("t.csv", "b,l,d\n\\xdeadbeef,\"{1,NULL}\",01/02/2024\n");
    desk.lake
        .run(&format!("CREATE TABLE p (b BLOB, l INT[], d DATE); COPY p FROM '{from_postgres}' (date_order => 'dmy')"))
        .await;
    assert_eq!(desk.lake.one("FROM p").await, "deadbeef [1, NULL] 2024-02-01");
}

#[tokio::test]
async fn options_say_how_a_file_is_written() {
    let desk = Desk::new().await;
    desk.lake.run("CREATE TABLE t AS FROM (VALUES (1, 'a;b'), (2, NULL)) v(n, s)").await;
    for (source, options, text) in [
        ("t", "(FORMAT csv)", "n,s\n1,a;b\n2,\n"),
        ("t (s, n)", "(FORMAT csv, DELIMITER ';', HEADER false)", "\"a;b\";1\n;2\n"),
        ("(SELECT n FROM t)", "(FORMAT json)", "{\"n\":1}\n{\"n\":2}\n"),
        ("(FROM t AT (VERSION => 1) WHERE n = 2)", "(FORMAT json, ARRAY true)", "[{\"n\":2,\"s\":null}]\n"),
        ("(FROM t LIMIT 0)", "WITH CSV HEADER", "n,s\n"),
    ] {
        desk.lake.run(&format!("COPY {source} TO '{}' {options}", desk.path("out"))).await;
        assert_eq!(desk.text("out"), text);
    }
    let copy = |options| format!("COPY t TO '{}' {options}", desk.path("out"));
    desk.lake.fails(&copy(""), ErrorKind::Invalid, "needs FORMAT").await;
    desk.lake.fails(&copy("(FORMAT parquet, PER_THREAD_OUTPUT)"), ErrorKind::Unsupported, "per_thread_output").await;
}

#[tokio::test]
async fn a_copy_harms_neither_an_older_file_nor_the_lake() {
    let desk = Desk::new().await;
    let file = desk.put("out/old.csv", "old");
    let failing = format!("COPY (SELECT 1 / (value - 50000) FROM range(60000)) TO '{file}'");
    desk.lake.fails(&failing, ErrorKind::Invalid, "zero").await;
    assert_eq!(desk.text("out/old.csv"), "old");

    desk.lake.run("CREATE TABLE t AS FROM range(50)").await;
    let added = desk.path("added.parquet");
    desk.lake.run(&format!("COPY (FROM range(1)) TO '{added}'; CALL add_data_files('t', '{added}')")).await;
    for own in [added, desk.place.catalog.clone(), desk.place.objects()[0].display().to_string()] {
        desk.lake.fails(&format!("COPY t TO '{own}' (FORMAT csv)"), ErrorKind::Denied, "the lake's").await;
    }
    assert_eq!(desk.place.open().await.one("SELECT sum(value) FROM t").await, "1225");
}

#[tokio::test]
async fn a_load_is_part_of_its_transaction() {
    let desk = Desk::new().await;
    let (mut session, file) = (desk.lake.session(), desk.put("t.csv", "n\n1\n2\n"));
    session.run(&format!("CREATE TABLE t (n INT); BEGIN; COPY t FROM '{file}'")).await;
    assert_eq!(
        (session.one("SELECT count(*) FROM t").await, desk.lake.one("SELECT count(*) FROM t").await),
        ("2".into(), "0".into())
    );
    assert_eq!(session.one("ROLLBACK; SELECT count(*) FROM t").await, "0");
}

#[tokio::test]
async fn a_copy_that_fails_late_leaves_no_parts_in_a_bucket() {
    let (folder, store) = (tempfile::tempdir().unwrap(), Arc::new(TestStore::default()));
    let bucket = format!("mem://bucket{}", folder.path().display());
    let builder = Lake::builder(folder.path().join("lake.sqlite")).with_data_path(format!("{bucket}/lake"));
    let lake = builder.with_store(store.clone()).open().await.unwrap();
    let rows =
        "SELECT repeat('x', 1000), CAST(CASE WHEN value < 40000 THEN '1' ELSE 'late' END AS INT) FROM range(41000)";
    let copy = format!("SET datafusion.execution.target_partitions = 1; COPY ({rows}) TO '{bucket}/out.csv'");
    lake.fails(&copy, ErrorKind::Invalid, "late").await;
    assert_eq!(store.writes.load(SeqCst), 1, "the upload had begun");
    eventually("the upload is aborted", async || store.open_uploads.load(SeqCst) == 0).await;
    assert!(!folder.path().join("out.csv").exists());
}
