//! The scheduler's jobs beyond a plain flush, on a clock that the tests move.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rowlake::{ErrorKind, Schedule};

use crate::support::store::TestStore;
use crate::support::{Place, Sql, TestClock, assert_error, eventually, ids};

on_both!(
    it_merges_files_of_like_size_and_cleans_up_after_two_days,
    it_expires_and_rewrites_where_a_retention_is_set,
    it_deletes_outlived_rows,
    a_time_to_live_stays_with_its_column,
    it_flushes_by_bytes,
    one_works_and_another_takes_over,
    it_backs_off_and_caps_the_backlog,
);

const HOUR: Duration = Duration::from_secs(3600);
const MOMENT: Duration = Duration::from_millis(20);

/// Looks often, and finds something due whenever the clock has moved.
fn eager() -> Schedule {
    Schedule::default().with_flush_interval(MOMENT).with_tidy_interval(MOMENT)
}

async fn it_merges_files_of_like_size_and_cleans_up_after_two_days(place: Place) {
    let (lake, clock) = TestClock::lake(place.builder()).await;
    lake.run(&format!("CREATE TABLE t AS FROM range(1000); {}", "INSERT INTO t FROM range(20);".repeat(7))).await;
    let keeper = lake.maintain(eager());
    clock.run_for(20, MOMENT).await;
    assert_eq!(lake.current_snapshot().await.unwrap().0, 8, "it writes nothing while nothing is due");

    place.with("INSERT INTO t FROM range(20)").await;
    let sizes = "SELECT record_count FROM ducklake_data_file ORDER BY 1";
    clock.run_until("a merge", MOMENT, async || place.raw(sizes).await == ["160", "1000"]).await;
    clock.run_for(10, 4 * HOUR).await;
    assert_eq!(place.objects().len(), 10);
    clock.run_until("a cleanup", HOUR, async || place.objects().len() == 2).await;
    keeper.shutdown().await.unwrap();
    assert_eq!(lake.one("SELECT count(*) FROM snapshots()").await, "11");
}

async fn it_expires_and_rewrites_where_a_retention_is_set(place: Place) {
    let (lake, clock) = TestClock::lake(place.builder()).await;
    lake.run("CREATE TABLE t AS FROM range(100); DELETE FROM t WHERE value > 2").await;
    let keeper = lake.maintain(eager().with_retention(HOUR).with_file_retention(HOUR));
    clock.run_until("one file", HOUR, async || place.objects().len() == 1).await;
    keeper.shutdown().await.unwrap();
    assert_eq!(lake.one("SELECT sum(value), (SELECT count(*) FROM snapshots()) FROM t").await, "3 1");
}

async fn it_deletes_outlived_rows(place: Place) {
    let (lake, clock) = TestClock::lake(place.builder()).await;
    lake.run(
        "CREATE TABLE t (id INT, at TIMESTAMP) TBLPROPERTIES (rowlake_time_to_live = '30 days', rowlake_time_to_live_column = 'at');
         INSERT INTO t VALUES (1, now() - INTERVAL 31 DAY), (2, now() - INTERVAL 29 DAY), (3, now()), (4, NULL);
         ALTER TABLE t RENAME at TO \"Seen At\"",
    )
    .await;
    assert!(lake.run("SHOW TBLPROPERTIES t").await.contains(&"rowlake_time_to_live_column Seen At".into()));
    assert_eq!(lake.maintain_once(&Schedule::default()).await.unwrap().outlived, 1);
    let keeper = lake.maintain(eager());
    clock.advance(48 * HOUR);
    clock.run_until("a deletion", MOMENT, async || lake.run("SELECT id FROM t ORDER BY id").await == ["3", "4"]).await;
    keeper.shutdown().await.unwrap();

    // The restored table has the column under its old name.
    lake.run("RESTORE t TO VERSION AS OF 2").await;
    assert_eq!(lake.maintain_once(&Schedule::default()).await.unwrap().outlived, 2);
}

async fn a_time_to_live_stays_with_its_column(place: Place) {
    let timed = "TBLPROPERTIES (rowlake_time_to_live = '30 days', rowlake_time_to_live_column = 'seen')";
    let lake = place
        .with(&format!("CREATE TABLE t AS SELECT 1 AS id; ALTER TABLE t ADD seen DATE; ALTER TABLE t SET {timed}"))
        .await;
    lake.fails("CREATE OR REPLACE TABLE t AS FROM t", ErrorKind::Invalid, "would end its time to live").await;
    lake.run(&format!("CREATE TABLE u (seen DATE) {timed}; CREATE OR REPLACE TABLE u (id INT, seen DATE) {timed}"))
        .await;

    lake.run("RESTORE t TO VERSION AS OF 1").await;
    let column_of_t = "FROM ducklake_metadata WHERE key = 'rowlake_time_to_live_column' AND scope_id = (SELECT max(table_id) FROM ducklake_table)";
    assert_eq!(place.raw(&format!("SELECT count(*) {column_of_t}")).await, ["0"]);
    // An earlier version's RESTORE left such a row.
    place.raw("INSERT INTO ducklake_metadata SELECT 'rowlake_time_to_live_column', '2', 'table', max(table_id) FROM ducklake_table").await;
    lake.run("ALTER TABLE t ADD born DATE DEFAULT '1980-01-01'").await;
    assert_eq!(lake.maintain_once(&Schedule::default()).await.unwrap().outlived, 0);
    assert_eq!(lake.one("FROM t").await, "1 1980-01-01");
}

async fn it_flushes_by_bytes(place: Place) {
    let (lake, _still) = TestClock::lake(place.builder()).await;
    lake.run("CREATE TABLE small AS SELECT 'x' AS s; CREATE TABLE large AS SELECT repeat('x', 200000) AS s").await;
    let keeper = lake.maintain(eager().with_flush_bytes(100_000));
    eventually("a flush", async || lake.metrics().backlog == 1).await;
    keeper.shutdown().await.unwrap();
    assert_eq!(place.raw("SELECT table_id FROM ducklake_data_file").await, ["2"]);
}

async fn one_works_and_another_takes_over(place: Place) {
    let ((first, first_store), (second, second_store)) = (TestStore::lake(&place).await, TestStore::lake(&place).await);
    let (flushed, leader) = (
        async |count| {
            eventually("a flush", async || place.raw("SELECT path FROM ducklake_data_file").await.len() == count).await
        },
        first.maintain(eager()),
    );
    first.run("CREATE TABLE t AS SELECT 1 AS id").await;
    flushed(1).await;
    let follower = second.maintain(eager().with_flush_rows(1));
    for count in 2..5 {
        second.append("t", ids([2])).await.unwrap();
        flushed(count).await;
    }
    drop(leader);
    first.close().await.unwrap();
    second.append("t", ids([3])).await.unwrap();
    flushed(5).await;
    follower.shutdown().await.unwrap();
    assert_eq!((first_store.writes.load(SeqCst), second_store.writes.load(SeqCst)), (4, 1));
}

async fn it_backs_off_and_caps_the_backlog(place: Place) {
    let store = Arc::new(TestStore::default());
    let (lake, clock) = TestClock::lake(place.builder().with_store(store.clone())).await;
    lake.run("CREATE TABLE t AS SELECT value AS id FROM range(5)").await;
    lake.check_health().await.unwrap();
    store.fail_writes.store(true, SeqCst);
    let keeper = lake.maintain(eager().with_flush_rows(1).with_backlog_cap(5));
    eventually("a failure", async || lake.metrics().maintenance_error.is_some()).await;
    assert_error(lake.check_health().await, ErrorKind::Unavailable, "the store is down");
    clock.run_for(40, Duration::from_millis(250)).await;
    assert!(store.writes.load(SeqCst) <= 4, "in ten seconds it tries again after 1, 3 and 7");
    assert_error(lake.append("t", ids([5])).await, ErrorKind::Unavailable, "the store is down");

    store.fail_writes.store(false, SeqCst);
    clock.run_until("recovery", HOUR, async || lake.check_health().await.is_ok()).await;
    assert_eq!(lake.metrics().backlog, 0);

    store.fail_writes.store(true, SeqCst);
    eventually("inlining again", async || lake.append("t", ids([5])).await.is_ok()).await;
    clock.run_until("another failure", HOUR, async || lake.check_health().await.is_err()).await;
    assert_error(keeper.shutdown().await, ErrorKind::Unavailable, "the store is down");
    store.fail_writes.store(false, SeqCst);
    lake.run("CHECKPOINT").await;
    lake.check_health().await.unwrap();
}

#[cfg(feature = "delta")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_table_that_opts_in_is_exported_as_it_changes_beside_one_that_cannot_be() {
    let place = Place::sqlite();
    let tables = "CREATE TABLE spans (span INTERVAL); CREATE TABLE t (id BIGINT)";
    let lake = place.with(&format!("{tables}; CALL set_option('rowlake_export', 'delta')")).await;
    let keeper = lake.maintain(Schedule::default().with_tidy_interval(Duration::from_millis(10)));
    for files in ["1", "2"] {
        lake.run("INSERT INTO t VALUES (1)").await;
        eventually("an export", async || place.raw("SELECT count(*) FROM rowlake_export_file").await == [files]).await;
    }
    assert!(keeper.shutdown().await.unwrap_err().to_string().contains("Delta cannot express type INTERVAL"));
}
