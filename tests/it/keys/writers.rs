//! The key against ways to write that are not a session's row changes, and against DuckDB.

use rowlake::datafusion::prelude::SessionContext;
use rowlake::{ErrorKind, Import};

use super::{TABLE, row};
use crate::support::duckdb::DuckDb;
use crate::support::{Place, Sql, assert_error, assert_sound, ids};

on_both!(every_other_way_in_keeps_the_key);
on_both!(
    #[ignore = "needs DuckDB: use tests/run"]
    duckdb_reads_a_keyed_table_and_its_duplicates_are_mended
);

async fn every_other_way_in_keeps_the_key(place: Place) {
    let lake = place.with(&format!("{TABLE}; INSERT INTO t (id) VALUES (1)")).await;
    let [csv, parquet] = ["csv", "parquet"].map(|kind| format!("{}/rows.{kind}", place.folder.path().display()));
    for file in [&csv, &parquet] {
        lake.run(&format!("COPY (SELECT value AS id, 'a' AS name, 0::INT AS n FROM range(30)) TO '{file}'")).await;
    }
    let (host, key) = (SessionContext::new(), "(id) = (1)");
    lake.register(&host, "lake").unwrap();
    assert_error(lake.append("t", ids([1])).await, ErrorKind::AlreadyExists, key);
    assert_error(lake.append_once("p", 1, "t", ids(0..30)).await, ErrorKind::AlreadyExists, key);
    assert_error(lake.import("t", [&csv], &Import::default()).await, ErrorKind::AlreadyExists, key);
    lake.fails(&format!("COPY t FROM '{csv}'"), ErrorKind::AlreadyExists, key).await;
    lake.fails(&format!("CALL add_data_files('t', '{parquet}')"), ErrorKind::AlreadyExists, key).await;
    host.fails("INSERT INTO lake.main.t (id) VALUES (1)", ErrorKind::AlreadyExists, key).await;
    assert!(lake.one("SELECT count(*) FROM t").await == "1" && lake.producers().await.unwrap().is_empty());

    lake.run(&format!("TRUNCATE t; CALL add_data_files('t', '{parquet}')")).await;
    lake.upsert("t", row(1, 5)).await.unwrap();
    assert_eq!(lake.one("SELECT count(*), sum(n), count(name) FROM t").await, "30 5 30");

    // A restore brings back the key, or its absence, with the rows.
    lake.run("ALTER TABLE t DROP PRIMARY KEY").await;
    let doubled = lake.append("t", ids([1])).await.unwrap().0;
    lake.run("DELETE FROM t WHERE name IS NULL; ALTER TABLE t ADD PRIMARY KEY (id)").await;
    lake.run(&format!("RESTORE TABLE t TO VERSION AS OF {doubled}; INSERT INTO t (id) VALUES (1)")).await;
    lake.run(&format!("RESTORE TABLE t TO VERSION AS OF {}", doubled + 2)).await;
    assert_error(lake.append("t", ids([1])).await, ErrorKind::AlreadyExists, key);
    assert_sound(&lake).await;
}

async fn duckdb_reads_a_keyed_table_and_its_duplicates_are_mended(place: Place) {
    let lake = place.with(&format!("{TABLE}; INSERT INTO t SELECT value, 'old', 0 FROM range(100)")).await;
    for (id, n) in [(1, 1), (1, 2), (100, 3), (100, 4)] {
        lake.upsert("t", row(id, n)).await.unwrap();
    }
    lake.delete_keys("t", ids([2])).await.unwrap();
    let (mut duckdb, totals) = (DuckDb::attach(&place), "SELECT count(*), count(DISTINCT id), sum(n) FROM t");
    assert_eq!(duckdb.run(totals), ["100 100 6"]);
    lake.checkpoint().await.unwrap();
    assert_eq!(duckdb.run(totals), ["100 100 6"]);

    duckdb.run("INSERT INTO t VALUES (5, 'second', 0); INSERT INTO t SELECT 5, 'more', 0 FROM range(20)");
    let faults = lake.verify(true).await.unwrap();
    assert!(matches!(&faults[..], [fault] if fault.to_string().contains("(id) = (5)")), "{faults:?}");
    assert_eq!(lake.one("SELECT count(*) FROM t WHERE id = 5").await, "22");
    lake.upsert("t", row(5, 10)).await.unwrap();
    assert_eq!(duckdb.run(totals), ["100 100 16"]);
    assert_sound(&lake).await;

    duckdb.run("ALTER TABLE t ADD COLUMN extra INT; ALTER TABLE t RENAME id TO k; ALTER TABLE t RENAME TO u");
    lake.fails("INSERT INTO u (k) VALUES (5)", ErrorKind::AlreadyExists, "(k) = (5)").await;
}
