//! DuckDB on what our maintenance leaves, and the reverse.

use crate::support::duckdb::DuckDb;
use crate::support::{Place, Sql};

on_both!(
    #[ignore = "needs DuckDB: use tests/run"]
    it_reads_and_maintains_what_we_compacted,
    it_goes_on_after_we_drop_an_inlined_table,
);

async fn it_reads_and_maintains_what_we_compacted(place: Place) {
    let lake = place.with("CREATE TABLE t (id INT, p INT) PARTITIONED BY (p)").await;
    let mut duckdb = DuckDb::attach(&place);
    let mut history = Vec::new();
    for (is_ours, sql) in [
        (false, "INSERT INTO t SELECT range, range % 2 FROM range(100)"),
        (true, "INSERT INTO t SELECT value, value % 2 FROM range(100, 200)"),
        (false, "DELETE FROM t WHERE id < 40"),
        (true, "UPDATE t SET id = -id WHERE id IN (50, 151)"),
        (true, "OPTIMIZE t"),
        (false, "DELETE FROM t WHERE id > 170"),
        (true, "ALTER TABLE t ADD note INT DEFAULT 3"),
        (true, "INSERT INTO t SELECT value, value % 2, 4 FROM range(200, 240)"),
        (true, "CALL rewrite_data_files(delete_threshold => 0)"),
        (true, "BEGIN; CALL set_producer('p', 1); COMMIT"),
        (false, "INSERT INTO t SELECT range, range % 2, 5 FROM range(240, 280)"),
        (true, "OPTIMIZE t"),
    ] {
        drop(if is_ours { lake.run(sql).await } else { duckdb.run(sql) });
        history.push((lake.current_snapshot().await.unwrap(), lake.run("SELECT *, rowid FROM t ORDER BY id").await));
    }
    for (snapshot, rows) in &history {
        let table = format!("t AT (VERSION => {snapshot})");
        assert_eq!(&duckdb.run(&format!("SELECT *, rowid FROM {table} ORDER BY id")), rows, "{table}");
        assert_eq!(duckdb.run(&format!("SELECT count(*) FROM {table}")), [rows.len().to_string()], "{table}");
    }
    let (totals, expected) =
        ("SELECT count(*), sum(id), sum(note), min(id) FROM t WHERE p IN (0, 1)", ["211 32513 753 -151"]);
    lake.run("VACUUM RETAIN 0 HOURS; RESTORE t TO TIMESTAMP AS OF now()").await;
    assert_eq!(duckdb.run(totals), expected);
    duckdb.run("INSERT INTO t VALUES (0, 7, 0); CHECKPOINT");
    let (folder, copy) = (place.folder.path().join("backup"), place.another());
    lake.backup(&folder).await.unwrap();
    assert!(copy.builder().restore(&folder).await.unwrap().verify(true).await.unwrap().is_empty());
    assert_eq!(DuckDb::attach(&copy).run(totals), expected);
    lake.run("VACUUM RETAIN 0 HOURS; CALL delete_orphaned_files(cleanup_all => true)").await;
    assert_eq!(
        (duckdb.run(totals), lake.run(totals).await),
        (vec![expected[0].to_owned()], vec![expected[0].to_owned()])
    );
}

async fn it_goes_on_after_we_drop_an_inlined_table(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT 1 AS id; ALTER TABLE t ADD x INT").await;
    let mut duckdb = DuckDb::attach(&place);
    assert_eq!(duckdb.run("FROM t"), ["1 NULL"]);
    lake.run("CALL flush_inlined_data()").await;
    assert_eq!(duckdb.run("FROM t AT (VERSION => 1)"), ["1"]);
    lake.run("VACUUM RETAIN 0 HOURS").await;
    assert_eq!(place.raw("SELECT count(*) FROM ducklake_inlined_data_tables").await, ["1"]);
    duckdb.run("INSERT INTO t VALUES (2, 2)");
    assert_eq!(duckdb.run("FROM t ORDER BY id"), ["1 NULL", "2 2"]);
}
