//! Writers and schedulers whose clocks are wrong.

use std::time::{Duration, SystemTime};

use rowlake::{Lake, Schedule};

use crate::support::{Place, Sql, TestClock};

on_both!(
    a_slow_writer_does_not_change_the_past,
    a_writer_far_behind_gives_no_snapshot_up_to_expiry,
    a_writer_some_hours_ahead_hides_no_later_commit,
    a_fast_writer_is_reported_and_stops_nothing,
    a_clock_set_back_does_not_stop_the_scheduler
);

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);

async fn write_at(place: &Place, time: SystemTime, sql: &str) {
    let lake = place.builder().with_clock(move || time).open().await.unwrap();
    lake.run(sql).await;
    lake.close().await.unwrap();
}

async fn count_at(lake: &Lake, time: SystemTime) -> String {
    lake.at(time).await.unwrap().one("SELECT count(*) FROM t").await
}

async fn a_slow_writer_does_not_change_the_past(place: Place) {
    let now = SystemTime::now();
    write_at(&place, now - 3 * HOUR, "CREATE TABLE t AS FROM range(100)").await;
    let lake = place.with("DELETE FROM t").await;
    write_at(&place, now - 2 * HOUR, "CREATE TABLE other (i INT)").await;
    assert_eq!(count_at(&lake, now - HOUR).await, "100");
}

async fn a_writer_far_behind_gives_no_snapshot_up_to_expiry(place: Place) {
    let now = SystemTime::now();
    write_at(&place, now - 30 * DAY, "CREATE TABLE t AS FROM range(100)").await;
    write_at(&place, now - 7000 * DAY, "DELETE FROM t").await;
    let lake = place.with("VACUUM").await;
    assert_eq!([count_at(&lake, now - HOUR).await, count_at(&lake, SystemTime::now()).await], ["100", "0"]);
    assert!(lake.verify(false).await.unwrap()[0].to_string().contains("one of their clocks was wrong"));
    assert_eq!(lake.one("INSERT INTO t VALUES (1); VACUUM; SELECT count(*) FROM t AT (VERSION => 1)").await, "100");
}

async fn a_writer_some_hours_ahead_hides_no_later_commit(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT 1").await;
    write_at(&place, SystemTime::now() + 12 * HOUR, "INSERT INTO t VALUES (2)").await;
    assert_eq!(lake.one("INSERT INTO t VALUES (3); SELECT count(*) FROM t AT (TIMESTAMP => now())").await, "3");
    assert_eq!(lake.one("VACUUM RETAIN 0 HOURS; SELECT snapshot_id FROM snapshots()").await, "3");
}

async fn a_fast_writer_is_reported_and_stops_nothing(place: Place) {
    let now = SystemTime::now();
    write_at(&place, now - 40 * DAY, "CREATE TABLE t AS FROM range(100)").await;
    write_at(&place, now + 3650 * DAY, "CREATE TABLE other (i INT)").await;
    write_at(&place, now - 30 * DAY, "INSERT OVERWRITE t FROM range(50)").await;
    let lake = place.with("DELETE FROM t").await;
    assert_eq!(count_at(&lake, now - 20 * DAY).await, "50");
    assert_eq!(lake.one("SELECT count(*) FROM snapshots() WHERE snapshot_time > now() + INTERVAL '1 hour'").await, "1");
    assert!(lake.verify(false).await.unwrap()[0].to_string().contains("snapshot 2 is dated"));
    assert_eq!(lake.run("VACUUM; SELECT snapshot_id FROM snapshots()").await, ["3", "4"]);
    assert!(lake.verify(false).await.unwrap().is_empty());
}

async fn a_clock_set_back_does_not_stop_the_scheduler(place: Place) {
    let (lake, clock) = TestClock::lake(place.builder()).await;
    lake.run("CREATE TABLE t AS SELECT 1").await;
    let keeper = lake.maintain(Schedule::default().with_tidy_interval(Duration::from_millis(20)));
    crate::support::eventually("the backlog is seen", async || lake.metrics().backlog > 0).await;
    clock.set_back(3650 * DAY);
    clock.run_until("the flush", Duration::from_secs(10), async || !place.objects().is_empty()).await;
    keeper.shutdown().await.unwrap();
}
