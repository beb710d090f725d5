//! What a session keeps to itself: temporary tables and a time zone. And sequences, which sessions share.

use rowlake::ErrorKind::{Invalid, NotFound, Unsupported};

use crate::support::{Place, Sql, lines};

on_both!(temporary_tables_hide_the_lakes_and_follow_its_transactions, no_value_of_a_sequence_comes_twice);

async fn temporary_tables_hide_the_lakes_and_follow_its_transactions(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT value AS id FROM range(3); CREATE VIEW v AS FROM t").await;
    let session = &mut lake.session();
    session.run("CREATE TEMP TABLE t (id BIGINT PRIMARY KEY, n INT CHECK (n > 0)) AS SELECT id + 2, 1 FROM t").await;
    session.run("UPDATE t SET n = 5 FROM main.t l WHERE l.id = t.id; DELETE FROM temp.t WHERE id = 4").await;
    session.run("MERGE INTO t USING v USING (id) WHEN NOT MATCHED AND v.id = 0 THEN INSERT BY NAME").await;
    assert_eq!(session.one("INSERT OR REPLACE INTO t VALUES (3, 7) RETURNING n").await, "7");
    session.fails("INSERT INTO t VALUES (9, 0)", Invalid, "violates").await;
    assert_eq!(session.run("FROM temp.main.t ORDER BY id").await, ["0 NULL", "2 5", "3 7"]);
    assert_eq!(session.one("SELECT sum(id) FROM t JOIN lake.t USING (id) JOIN v USING (id)").await, "2");
    assert_eq!(session.run("SELECT column_name FROM (DESCRIBE t)").await, ["id", "n"]);
    assert_eq!(session.run("SELECT temporary FROM duckdb_tables() ORDER BY 1").await, ["false", "true"]);
    assert_eq!(lake.one("SELECT count(*), (FROM current_snapshot()) FROM t").await, "3 2");

    // No statement takes the name for the table that it hides.
    for sql in [
        "OPTIMIZE t",
        "PURGE FROM t WHERE true",
        "RESTORE t VERSION AS OF 1",
        "EXPLAIN ANALYZE INSERT INTO t VALUES (8)",
    ] {
        session.fails(sql, Unsupported, "t is a temporary table").await;
    }
    session.fails("DROP TABLE t, main.t", Unsupported, "both a temporary table").await;

    let work = "BEGIN; CREATE TEMP TABLE more (LIKE main.t); INSERT INTO more FROM range(30, 60); TRUNCATE t;
        INSERT INTO main.t FROM more; SELECT count(*) FROM v";
    assert_eq!(session.one(work).await, "33");
    session.fails("CREATE VIEW w AS FROM more", NotFound, "more").await;
    assert_eq!(session.one("ROLLBACK; SELECT count(*), (SELECT count(*) FROM v) FROM t").await, "3 3");
    session.fails("FROM more", NotFound, "more").await;
    session.run(work).await;
    assert_eq!(session.one("COMMIT; SELECT count(*), (SELECT count(*) FROM more) FROM t").await, "0 30");
    assert_eq!(session.one("ALTER TABLE more RENAME TO most; DROP TABLE t, most; SELECT count(*) FROM t").await, "33");

    let reader = place.builder().read_only(true).open().await.unwrap();
    let report =
        "SET snapshot_version = 1; CREATE TEMP TABLE mine AS FROM t; BEGIN; DELETE FROM mine WHERE id = 0; COMMIT";
    assert_eq!(reader.one(&format!("{report}; SELECT count(*) FROM mine")).await, "2");
    reader.fails("FROM mine", NotFound, "mine").await;
}

async fn no_value_of_a_sequence_comes_twice(place: Place) {
    place.with("CREATE SEQUENCE s").await;
    let draws = (0..4).map(async |_| {
        let (lake, mut drawn) = (place.open().await, Vec::new());
        for _ in 0..10 {
            drawn.extend(lake.session().query::<i64>("SELECT nextval('s') FROM range(3)", &[]).await.unwrap());
        }
        drawn
    });
    let mut drawn = futures::future::join_all(draws).await.concat();
    drawn.sort_unstable();
    assert_eq!(drawn, Vec::from_iter(1..=120));
    place.builder().read_only(true).open().await.unwrap().fails("SELECT nextval('s')", Invalid, "read-only").await;
}

#[tokio::test]
async fn parameters_and_files_follow_the_time_zone() {
    let place = Place::sqlite();
    let lake = place.with("CREATE TABLE t (seen TIMESTAMPTZ)").await;
    let (session, file) = (&mut lake.session(), |name: &str| place.folder.path().join(name).display().to_string());
    session.sql_with_params("SET TimeZone = $1", &["Asia/Kolkata".into()]).await.unwrap();
    let returned =
        session.sql_with_params("INSERT INTO t VALUES ($1) RETURNING seen", &["2026-01-01 01:00".into()]).await;
    assert_eq!(lines(returned.unwrap()).await.unwrap(), ["2026-01-01T01:00:00+05:30"]);
    assert_eq!(session.query::<String>("FROM t", &[]).await.unwrap().len(), 1);

    std::fs::write(file("in.csv"), "seen\n2026-01-02 02:00\n2026-01-03T00:00:00Z\n").unwrap();
    session
        .run(&format!("COPY t FROM '{}'; COPY (FROM t ORDER BY seen) TO '{}'", file("in.csv"), file("out.csv")))
        .await;
    let written = "seen\n2026-01-01T01:00:00+05:30\n2026-01-02T02:00:00+05:30\n2026-01-03T05:30:00+05:30\n";
    assert_eq!(std::fs::read_to_string(file("out.csv")).unwrap(), written);
    let read = format!("SELECT min(seen) FROM read_csv('{}')", file("in.csv"));
    assert_eq!(session.one(&read).await, "2026-01-02T02:00:00+05:30");

    session.run(&format!("COPY (SELECT seen::TIMESTAMP AS seen FROM t) TO '{}'", file("local.parquet"))).await;
    session.fails(&format!("COPY t FROM '{}'", file("local.parquet")), Unsupported, "in time zone Asia/Kolkata").await;

    let local = session.one("SELECT snapshot_time::TIMESTAMP FROM snapshots() WHERE snapshot_id = 2").await;
    assert_eq!(session.one(&format!("SELECT count(*) FROM t AT (TIMESTAMP => '{local}')")).await, "1");
}

#[cfg(feature = "cli")]
#[test]
fn the_command_leaves_no_temporary_table_behind() {
    let (folder, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_rowlake"));
    command.current_dir(&folder).env("TMPDIR", scratch.path()).env_remove("ROWLAKE_LAKE");
    let sql = "CREATE TEMP TABLE t AS FROM range(100); DELETE FROM t WHERE value > 98 RETURNING value";
    assert_eq!(command.args(["sql", "--format", "csv", sql]).output().unwrap().stdout, b"value\n99\n");
    assert_eq!(std::fs::read_dir(&scratch).unwrap().count(), 0);
}
