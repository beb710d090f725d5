//! Views beside the scheduler, expiry, other refreshes and another engine.

use std::time::Duration;

use futures::future::join_all;
use rowlake::{ErrorKind, Schedule};

use super::{about, refresh};
use crate::support::duckdb::DuckDb;
use crate::support::{Place, Sql, TestClock, assert_sound, ids};

on_both!(
    the_scheduler_refreshes_each_kind_when_it_is_due,
    a_view_pins_one_snapshot_and_says_when_it_has_for_too_long,
    refreshes_beside_writers_count_each_change_once,
    rows_past_their_time_to_live_leave_the_view,
    maintenance_of_a_view_is_not_taken_for_a_write,
);
on_both!(
    #[ignore = "needs DuckDB: use tests/run"]
    what_duckdb_does_to_a_view_or_its_tables_is_noticed
);
on_both!(
    #[ignore = "needs DuckDB: use tests/run"]
    what_duckdb_writes_into_a_view_is_never_read
);

const COUNTED: &str = "CREATE TABLE t AS SELECT value AS id FROM range(20); \
    CREATE MATERIALIZED VIEW v AS SELECT id % 2 AS odd, count(*) AS n, sum(id) AS total FROM t GROUP BY 1";
const HOUR: Duration = Duration::from_secs(3600);

async fn the_scheduler_refreshes_each_kind_when_it_is_due(place: Place) {
    let (lake, clock) = TestClock::lake(place.builder()).await;
    let full =
        |name, lag| format!("CREATE MATERIALIZED VIEW {name} WITH (refresh = 'full'{lag}) AS SELECT median(id) FROM t");
    lake.run(&format!("{COUNTED}; {}; {}", full("hourly", ", target_lag = '1 hour'"), full("manual", ""))).await;
    let often = Duration::from_millis(20);
    let keeper = lake.maintain(Schedule::default().with_flush_interval(often).with_tidy_interval(often));
    lake.run("INSERT INTO t VALUES (20)").await;
    let is_stored = async || about(&lake, "v", "rows_behind, last_refresh_kind").await == "0 incremental";
    clock.run_until("the refresh of v", often, is_stored).await;
    assert_eq!(lake.one("FROM hourly, manual").await, "9.5 9.5");
    clock.run_until("the full refresh", HOUR / 4, async || lake.one("FROM hourly").await == "10.0").await;
    assert_eq!(lake.one("FROM manual").await, "9.5");

    // Views whose tables stand still make no snapshots.
    clock.run_for(20, HOUR).await;
    let refreshed = lake.run("SELECT last_refresh FROM materialized_views()").await;
    clock.run_for(20, HOUR).await;
    assert_eq!(lake.run("SELECT last_refresh FROM materialized_views()").await, refreshed);

    // One that fails is reported to other processes, and keeps no other from its refresh.
    lake.run("CREATE MATERIALIZED VIEW broken AS SELECT 1 / (id - 30) FROM t; INSERT INTO t VALUES (30)").await;
    let (other, failing) =
        (place.open().await, "SELECT job FROM jobs() WHERE error LIKE '%main.broken%division by zero%'");
    clock.run_until("the failure", often, async || other.run(failing).await == ["refresh"] && is_stored().await).await;
    other.fails("FROM check_health()", ErrorKind::Unavailable, "materialized view main.broken").await;
    lake.run("DROP MATERIALIZED VIEW broken").await;
    clock.run_until("health", often, async || other.check_health().await.is_ok()).await;
    keeper.shutdown().await.unwrap();
}

async fn a_view_pins_one_snapshot_and_says_when_it_has_for_too_long(place: Place) {
    let (lake, clock) = TestClock::lake(place.builder()).await;
    lake.run(COUNTED).await;
    clock.advance(48 * HOUR);
    lake.run("DELETE FROM t WHERE id < 15; INSERT INTO t FROM range(100, 120); CALL rewrite_data_files(delete_threshold => 0.1)").await;
    lake.check_health().await.unwrap();
    clock.advance(25 * HOUR);
    lake.run("VACUUM RETAIN 0 HOURS").await;
    let newest = lake.current_snapshot().await.unwrap().to_string();
    assert_eq!(lake.run("SELECT snapshot_id FROM snapshots() ORDER BY 1").await, ["1", &newest]);
    assert_eq!(place.open().await.run("FROM v ORDER BY 1").await, ["0 12 1124", "1 13 1151"]);
    lake.fails("FROM check_health()", ErrorKind::Unavailable, "main.v has kept an old snapshot from expiring").await;
    assert_eq!(about(&lake, "v", "stalled_since IS NOT NULL").await, "true");

    assert_eq!(refresh(&lake, "v").await, "incremental");
    lake.run("VACUUM RETAIN 0 HOURS; FROM check_health()").await;
    assert_eq!(lake.one("SELECT min(snapshot_id) FROM snapshots()").await, newest);
    // The catalog does not keep a row for every refresh.
    for id in 0..3 {
        lake.append("t", ids([id])).await.unwrap();
        lake.maintain_once(&Schedule::default()).await.unwrap();
    }
    assert_eq!(place.raw("SELECT count(*) FROM ducklake_tag WHERE key LIKE '%refresh'").await, ["1"]);
    let past = format!("FROM v AT (VERSION => {}) ORDER BY 1", lake.current_snapshot().await.unwrap().0 - 4);
    assert_eq!(
        place.open().await.run(&past).await,
        lake.run(
            &past.replace("FROM v", "SELECT id % 2, count(*), sum(id) FROM t").replace("ORDER", "GROUP BY 1 ORDER")
        )
        .await
    );
    lake.run("DROP MATERIALIZED VIEW v; VACUUM RETAIN 0 HOURS").await;
    assert_eq!(lake.one("SELECT count(*) FROM snapshots()").await, "1");
    assert_eq!(place.raw("SELECT table_name FROM ducklake_table").await, ["t"]);
}

async fn refreshes_beside_writers_count_each_change_once(place: Place) {
    let handles = [place.with(COUNTED).await, place.open().await];
    let agrees = "SELECT (SELECT sum(total) FROM v) = (SELECT sum(id) FROM t)";
    let tasks = (0..4).map(async |task| {
        let lake = &handles[task % 2];
        for round in 0..8 {
            let id = 100 * task as i64 + round;
            match task {
                0 | 1 => drop(lake.run("REFRESH MATERIALIZED VIEW v").await),
                2 => drop(
                    lake.run(&format!("UPDATE t SET id = {id} WHERE id = {round}; CALL flush_inlined_data()")).await,
                ),
                _ => drop(lake.append("t", ids([id])).await.unwrap()),
            }
            assert_eq!(lake.one(agrees).await, "true");
        }
    });
    join_all(tasks).await;
    assert_eq!(refresh(&handles[0], "v").await, "incremental");
    assert_eq!(handles[1].one("SELECT sum(n) FROM v").await, "28");
    assert_sound(&handles[1]).await;
}

async fn rows_past_their_time_to_live_leave_the_view(place: Place) {
    let lake = place
        .with(
            "CREATE TABLE t (seen TIMESTAMPTZ) TBLPROPERTIES (rowlake_time_to_live_column = 'seen', rowlake_time_to_live = '1 day');
             INSERT INTO t VALUES (now()), ('2001-01-01'); CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM t",
        )
        .await;
    assert_eq!(lake.one("FROM v").await, "2");
    assert_eq!(lake.maintain_once(&Schedule::default()).await.unwrap().outlived, 1);
    assert_eq!(
        [lake.one("FROM v").await, about(&lake, "v", "rows_behind, last_refresh_kind").await],
        ["1", "0 incremental"]
    );
}

async fn what_duckdb_does_to_a_view_or_its_tables_is_noticed(place: Place) {
    let (lake, read) = (place.with(COUNTED).await, "FROM v ORDER BY 1");
    let mut duckdb = DuckDb::attach(&place);
    assert_eq!([duckdb.run("SHOW TABLES"), duckdb.run(read)], [["t", "v"], ["0 10 90", "1 10 100"]]);

    // It knows nothing of pins.
    assert_eq!(refresh(&lake, "v").await, "incremental");
    duckdb.run(
        "DELETE FROM t WHERE id < 12; CALL ducklake_rewrite_data_files('lake', delete_threshold => 0.1); INSERT INTO t VALUES (1)",
    );
    duckdb.run("CALL ducklake_expire_snapshots('lake', older_than => now()); CALL ducklake_cleanup_old_files('lake', cleanup_all => true)");
    assert_eq!(lake.run(read).await, ["0 4 60", "1 5 65"]);
    assert_eq!([about(&lake, "v", "rows_behind").await, refresh(&lake, "v").await], ["NULL", "full"]);
    assert_eq!(duckdb.run(read), ["0 4 60", "1 5 65"]);

    duckdb.run("CREATE OR REPLACE TABLE t AS SELECT 7::BIGINT AS id");
    assert_eq!([lake.one(read).await, refresh(&lake, "v").await], ["1 1 7", "full"]);
    duckdb.run("ALTER TABLE t RENAME id TO other");
    lake.fails(read, ErrorKind::Invalid, "column id does not exist").await;
    duckdb.run("ALTER TABLE t RENAME other TO id; UPDATE v SET n = 5");
    let faults = lake.verify(true).await.unwrap();
    assert!(
        matches!(&faults[..], [fault] if fault.to_string().contains("REFRESH MATERIALIZED VIEW \"main\".\"v\" FULL")),
        "{faults:?}"
    );
    lake.run("REFRESH MATERIALIZED VIEW v FULL").await;
    assert_eq!(lake.one(read).await, "1 1 7");
    assert_sound(&lake).await;

    duckdb.run("DROP TABLE v");
    lake.maintain_once(&Schedule::default()).await.unwrap();
    assert_eq!(place.raw("SELECT table_name FROM ducklake_table WHERE end_snapshot IS NULL").await, ["t"]);
}

async fn what_duckdb_writes_into_a_view_is_never_read(place: Place) {
    let others = "CREATE MATERIALIZED VIEW above AS SELECT sum(n) FROM v; \
        CREATE MATERIALIZED VIEW whole WITH (refresh = 'full') AS SELECT id FROM t ORDER BY id LIMIT 15";
    let (lake, read) = (place.with(&format!("{COUNTED}; {others}")).await, "FROM v ORDER BY 1");
    let (mut duckdb, right) = (DuckDb::attach(&place), ["0 10 90", "1 10 100"]);
    let totals =
        place.raw("SELECT table_name FROM ducklake_table WHERE table_name LIKE 'state%' ORDER BY table_id").await;
    let writes = [
        "INSERT INTO v VALUES (2, 2, 2)",
        "INSERT INTO v SELECT range, 1, 1 FROM range(50)",
        "UPDATE v SET n = 5 WHERE odd = 1",
        "DELETE FROM v WHERE odd = 0",
        "DELETE FROM v",
        &format!("UPDATE rowlake_internal.{} SET c1 = 3", totals[0]),
    ];
    for (round, write) in writes.iter().cycle().take(2 * writes.len()).enumerate() {
        assert_eq!([refresh(&lake, "v").await, lake.one("FROM above").await], ["incremental", "20"]);
        duckdb.run(write);
        if round >= writes.len() {
            // No snapshot is left to tell of it.
            lake.run("CREATE OR REPLACE TABLE later (id INTEGER); CHECKPOINT; VACUUM RETAIN 0 HOURS").await;
        }
        for lake in [&lake, &place.open().await] {
            assert_eq!(lake.run(read).await, right, "{round}: {write}");
            assert_eq!(lake.one("FROM above").await, "20", "{round}: {write}");
        }
        assert_eq!(about(&lake, "v", "rows_behind").await, "NULL", "{round}: {write}");
        lake.maintain_once(&Schedule::default()).await.unwrap();
        assert_eq!(duckdb.run(read), right, "{round}: {write}");
    }

    // Nor what it writes while a refresh runs.
    let mut session = lake.session();
    session.run("BEGIN; REFRESH MATERIALIZED VIEW v").await;
    duckdb.run("UPDATE v SET n = 5 WHERE odd = 1");
    session.run("COMMIT").await;
    assert_eq!(lake.run(read).await, right);

    for write in ["UPDATE whole SET id = 99 WHERE id = 3", "DELETE FROM whole WHERE id = 3"] {
        duckdb.run(write);
        lake.run("CALL flush_inlined_data(); CALL rewrite_data_files(delete_threshold => 0.01); VACUUM RETAIN 0 HOURS")
            .await;
        assert_eq!(lake.one("SELECT count(*), sum(id) FROM whole").await, "15 105", "{write}");
        lake.run("REFRESH MATERIALIZED VIEW whole").await;
    }
}

async fn maintenance_of_a_view_is_not_taken_for_a_write(place: Place) {
    let whole = "CREATE MATERIALIZED VIEW whole WITH (refresh = 'full') AS SELECT count(*) FROM t";
    let lake = place.with(&format!("{COUNTED}; {whole}")).await;
    for id in [20, 22] {
        lake.run(&format!("INSERT INTO t VALUES ({id}); REFRESH MATERIALIZED VIEW v; REFRESH MATERIALIZED VIEW whole"))
            .await;
    }
    lake.run("INSERT INTO t VALUES (1); ALTER MATERIALIZED VIEW v RENAME TO w; CALL flush_inlined_data()").await;
    lake.run("CALL rewrite_data_files(delete_threshold => 0.1); CALL merge_adjacent_files()").await;
    assert_eq!([about(&lake, "w", "rows_behind").await, refresh(&lake, "w").await], ["1", "incremental"]);
    lake.run("INSERT INTO t VALUES (3); VACUUM RETAIN 0 HOURS").await;
    lake.run("CALL flush_inlined_data(); CALL rewrite_data_files(delete_threshold => 0.1)").await;
    lake.run("CREATE TABLE later (id INTEGER); VACUUM RETAIN 0 HOURS").await;
    let other = place.open().await;
    assert_eq!([other.one("FROM whole").await, refresh(&other, "w").await], ["22", "incremental"]);
    // A transaction reads its own refresh.
    let mut session = other.session();
    session.run("BEGIN; INSERT INTO t VALUES (5); REFRESH MATERIALIZED VIEW whole; INSERT INTO t VALUES (7)").await;
    assert_eq!(session.one("FROM whole").await, "25");
    session.run("COMMIT").await;
    assert_eq!(lake.one("FROM whole").await, "25");
}
