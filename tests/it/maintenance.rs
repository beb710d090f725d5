//! The flush and its scheduler.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rowlake::{ErrorKind, Lake, Schedule};

use crate::support::store::TestStore;
use crate::support::{Place, Sql, assert_error, eventually, ids};

on_both!(
    a_flush_keeps_row_ids_and_history,
    rows_written_during_a_flush_stay_inlined,
    a_column_named_true_does_not_mislead_the_flush,
    of_two_flushes_one_moves_the_rows,
    a_failing_flush_changes_nothing,
    the_scheduler_flushes_by_backlog,
    the_scheduler_flushes_by_interval,
    the_scheduler_reports_a_failure_and_recovers,
    a_flush_ends_the_right_rows_and_counts_none_again,
);

const HOUR: Duration = Duration::from_secs(3600);

async fn inlined(place: &Place) -> String {
    place.raw("SELECT count(*) FROM ducklake_inlined_data_1_1").await.remove(0)
}

async fn a_flush_keeps_row_ids_and_history(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT)").await;
    for rows in [0..2, 2..52, 52..53, 53..55] {
        lake.append("t", ids(rows)).await.unwrap();
    }
    let stats = "SELECT record_count || ' ' || next_row_id FROM ducklake_table_stats";
    let report = lake.flush_inlined_data().await.unwrap();
    assert_eq!(report.iter().map(|flushed| (&*flushed.table, flushed.rows)).collect::<Vec<_>>(), [("t", 5)]);
    assert_eq!((inlined(&place).await, place.raw(stats).await), ("0".into(), vec!["55 55".into()]));

    let embedded = format!("FROM read_parquet('{}')", place.objects()[1].display());
    assert_eq!(lake.run(&embedded).await, ["0 0 2", "1 1 2", "52 52 4", "53 53 5", "54 54 5"]);
    for lake in [lake, place.open().await] {
        for (version, expected) in [(6, "55 54"), (1, "0 NULL"), (2, "2 1"), (3, "52 51"), (4, "53 52"), (5, "55 54")] {
            let table = format!("t AT (VERSION => {version})");
            assert_eq!(
                lake.one(&format!("SELECT (SELECT count(*) FROM {table}), max(id) FROM {table}")).await,
                expected
            );
        }
    }
}

async fn rows_written_during_a_flush_stay_inlined(place: Place) {
    let (lake, store) = TestStore::lake(&place).await;
    lake.run("CREATE TABLE t AS SELECT 1 AS id").await;
    let gate = store.gate.write().await;
    let meanwhile = async {
        store.write_begun(0).await;
        lake.append("t", ids([2])).await.unwrap();
        place.with("INSERT INTO t VALUES (3)").await;
        drop(gate);
    };
    assert_eq!(tokio::join!(lake.flush_inlined_data(), meanwhile).0.unwrap()[0].rows, 1);
    assert_eq!((inlined(&place).await, store.writes.load(SeqCst)), ("2".into(), 1));
    assert_eq!(lake.run("FROM t ORDER BY id").await, ["1", "2", "3"]);
}

/// To SQLite, `TRUE` means a column if there is one of that name.
async fn a_column_named_true_does_not_mislead_the_flush(place: Place) {
    let (lake, store) = TestStore::lake(&place).await;
    lake.run(r#"CREATE TABLE t AS SELECT true AS "true", false AS "false""#).await;
    let gate = store.gate.write().await;
    let meanwhile = async {
        store.write_begun(0).await;
        lake.run("INSERT INTO t VALUES (false, true)").await;
        drop(gate);
    };
    assert_eq!(tokio::join!(lake.flush_inlined_data(), meanwhile).0.unwrap()[0].rows, 1);
    assert_eq!(place.open().await.run("FROM t ORDER BY 1").await, ["false true", "true false"]);
}

async fn of_two_flushes_one_moves_the_rows(place: Place) {
    let (lake, store) = TestStore::lake(&place).await;
    lake.run("CREATE TABLE t AS SELECT 1 AS id").await;
    let gate = store.gate.write().await;
    let other_writer = async {
        store.write_begun(0).await;
        place.with("CALL flush_inlined_data()").await;
        drop(gate);
    };
    assert_eq!(tokio::join!(lake.flush_inlined_data(), other_writer).0.unwrap(), []);
    assert_eq!((lake.one("FROM t").await, place.objects().len()), ("1".into(), 1));
}

async fn a_failing_flush_changes_nothing(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT 1 AS id").await;
    // The flush's last catalog write fails, after it has removed the inlined rows.
    place.raw("ALTER TABLE ducklake_file_column_stats RENAME TO hidden").await;
    for _ in 0..3 {
        assert_error(lake.flush_inlined_data().await, ErrorKind::Corrupt, "ducklake_file_column_stats");
    }
    assert_eq!((inlined(&place).await, place.objects().len()), ("1".into(), 0));
    place.raw("ALTER TABLE hidden RENAME TO ducklake_file_column_stats").await;
    assert_eq!(lake.one("CALL flush_inlined_data()").await, "main t 1");
    assert_eq!(lake.one("FROM t").await, "1");
}

async fn the_scheduler_flushes_by_backlog(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT); CREATE TABLE quiet AS SELECT 1").await;
    let keeper = lake.maintain(Schedule::default().with_flush_interval(HOUR).with_flush_rows(100));
    lake.append("t", ids(0..99)).await.unwrap();
    lake.append("t", ids(99..100)).await.unwrap();
    eventually("a flush", async || inlined(&place).await == "0").await;
    keeper.shutdown().await.unwrap();
    assert_eq!(place.raw("SELECT record_count FROM ducklake_data_file").await, ["100"]);
}

async fn the_scheduler_flushes_by_interval(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT)").await;
    let keeper = lake.maintain(Schedule::default().with_flush_interval(Duration::from_millis(20)));
    for writer in [lake.clone(), place.open().await] {
        writer.append("t", ids([1])).await.unwrap();
        eventually("a flush", async || inlined(&place).await == "0").await;
    }
    // It writes nothing while idle.
    tokio::time::sleep(Duration::from_millis(100)).await;
    keeper.shutdown().await.unwrap();
    assert_eq!(lake.one("SELECT count(*), (SELECT id FROM current_snapshot()) FROM t").await, "2 5");
}

async fn the_scheduler_reports_a_failure_and_recovers(place: Place) {
    let (lake, store) = TestStore::lake(&place).await;
    lake.run("CREATE TABLE t AS SELECT 1 AS id").await;
    store.fail_writes.store(true, SeqCst);
    let schedule = Schedule::default().with_flush_rows(1);
    let keeper = lake.maintain(schedule.clone());
    store.write_begun(0).await;
    assert_error(keeper.shutdown().await, ErrorKind::Unavailable, "the store is down");

    let keeper = lake.maintain(schedule.with_flush_interval(Duration::ZERO));
    store.write_begun(1).await;
    store.fail_writes.store(false, SeqCst);
    eventually("a flush", async || inlined(&place).await == "0").await;
    keeper.shutdown().await.unwrap();
}

/// The catalogs hold a `UBIGINT` as text, where 10 comes before 9.
async fn a_flush_ends_the_right_rows_and_counts_none_again(place: Place) {
    for layout in ["", "PARTITIONED BY (k)", "SORTED BY (k)", "PARTITIONED BY (n) SORTED BY (k DESC)"] {
        let place = place.another();
        let lake = place
            .with(&format!(
                "CREATE TABLE t (k UBIGINT, n INT) {layout}; INSERT INTO t VALUES (10, 0), (100, 0), (9, 0)"
            ))
            .await;
        lake.run(&format!("{} DELETE FROM t WHERE k = 10", "UPDATE t SET n = n + 1 WHERE k = 9;".repeat(3))).await;
        let describe = async |lake: &Lake| {
            [
                lake.run("SELECT *, rowid FROM t ORDER BY k").await,
                lake.run("SELECT *, rowid FROM t AT (VERSION => 2) ORDER BY k").await,
                lake.run("FROM table_changes('t', 2, now()) ORDER BY 1, 2, 3").await,
                place.raw("SELECT record_count || ' ' || next_row_id FROM ducklake_table_stats").await,
            ]
        };
        let before = describe(&lake).await;
        assert_eq!(before[0], ["9 3 2", "100 0 1"]);
        assert_eq!((before[1].len(), before[2].len()), (3, 10));
        lake.flush_inlined_data().await.unwrap();
        assert_eq!(inlined(&place).await, "0");
        for lake in [lake, place.open().await] {
            assert_eq!(describe(&lake).await, before, "{layout}");
        }
    }
}
