//! Views when history is rewritten.

use rowlake::Repair;

use super::{about, refresh};
use crate::support::{Place, Sql, assert_sound, files_under};

on_both!(
    a_purge_leaves_nothing_in_any_view,
    a_view_that_is_created_during_a_purge_is_recomputed,
    a_repair_that_drops_rows_drops_them_from_views,
);

const SECRET: &str = "zz-erase-me@example.org";

async fn a_purge_leaves_nothing_in_any_view(place: Place) {
    let lake = place
        .with(&format!(
            "CALL set_option('parquet_compression', 'uncompressed');
             CREATE TABLE t AS SELECT value AS id, CASE WHEN value = 5 THEN '{SECRET}' ELSE 'm' || value END AS email FROM range(30);
             CREATE MATERIALIZED VIEW each AS SELECT email, count(*) AS n FROM t GROUP BY 1;
             CREATE MATERIALIZED VIEW above AS SELECT max(email) AS last, count(DISTINCT email) AS n FROM each;
             CREATE MATERIALIZED VIEW whole WITH (refresh = 'full') AS FROM t ORDER BY email DESC LIMIT 1;
             CREATE MATERIALIZED VIEW dropped AS SELECT DISTINCT email FROM t; DROP MATERIALIZED VIEW dropped;
             CREATE MATERIALIZED VIEW changes WITH (refresh = 'full') AS SELECT count(*) FROM table_changes('t', 1, 1);
             INSERT INTO t VALUES (30, '{SECRET}'); REFRESH MATERIALIZED VIEW above"
        ))
        .await;
    let (before, other) = (lake.current_snapshot().await.unwrap(), place.open().await);
    let report = lake.one(&format!("PURGE FROM t WHERE email = '{SECRET}'")).await;
    assert!(report.contains("materialized view main.changes, which reads a table function"), "{report}");
    for handle in [&lake, &other] {
        for at in [String::new(), format!("AT (VERSION => {before})")] {
            assert_eq!(handle.one(&format!("FROM above {at}, whole {at}")).await, "m9 29 9 m9");
            assert_eq!(handle.one(&format!("SELECT sum(n) FROM each {at}")).await, "29");
        }
    }
    assert_eq!(lake.one("SELECT count(*) FROM dropped AT (VERSION => 5)").await, "29");
    lake.run("INSERT INTO t VALUES (31, 'x')").await;
    assert_eq!([refresh(&lake, "above").await, lake.one("FROM above").await], ["incremental", "x 30"]);
    assert_sound(&lake).await;

    // A backup has every row of the catalog, whichever kind that is.
    lake.backup(place.folder.path().join("backup")).await.unwrap();
    for file in files_under(place.folder.path()).into_iter().filter(|file| file.is_file()) {
        // Closing a file of this process's catalog would release its locks.
        let found = std::process::Command::new("grep").args(["-qF", SECRET]).arg(&file).status().unwrap();
        assert_eq!(found.code(), Some(1), "{file:?}");
    }
}

async fn a_view_that_is_created_during_a_purge_is_recomputed(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT value AS id FROM range(5)").await;
    let mut creating = lake.session();
    creating.run("BEGIN; CREATE MATERIALIZED VIEW v AS SELECT sum(id) FROM t").await;
    place.open().await.run("PURGE FROM t WHERE id = 4").await;
    creating.run("COMMIT").await;
    assert_eq!([lake.one("FROM v").await, refresh(&lake, "v").await, lake.one("FROM v").await], ["6", "full", "6"]);
}

async fn a_repair_that_drops_rows_drops_them_from_views(place: Place) {
    let rows = "CREATE TABLE t AS SELECT value AS id FROM range(20); INSERT INTO t VALUES (100)";
    let lake = place.with(&format!("{rows}; CREATE MATERIALIZED VIEW v AS SELECT sum(id) FROM t")).await;
    place.objects().iter().for_each(|file| std::fs::remove_file(file).unwrap());
    assert_eq!(lake.repair(&Repair::default().drop_lost(true)).await.unwrap().dropped.len(), 1);
    assert_eq!([lake.one("FROM v").await, about(&lake, "v", "rows_behind").await], ["100", "NULL"]);
    assert_eq!([refresh(&lake, "v").await, lake.one("FROM v").await], ["full", "100"]);
}
