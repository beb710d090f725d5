//! What a view reads, as counts of the files that scans open.

use rowlake::Lake;

use super::{about, refresh};
use crate::support::{Place, Sql};

/// How many data files some statements scan.
async fn files_read(lake: &Lake, sql: &str) -> u64 {
    let before = lake.metrics().files_read;
    lake.run(sql).await;
    lake.metrics().files_read - before
}

/// Eight files of one day each, and a view whose own rows are inlined.
async fn days(place: &Place) -> Lake {
    let lake = place
        .with("CALL set_option('data_inlining_row_limit', 50); CREATE TABLE t (id BIGINT, ts TIMESTAMP, n BIGINT)")
        .await;
    for day in 1..=8 {
        lake.run(&format!(
            "INSERT INTO t SELECT {day} * 100 + value, TIMESTAMP '2026-03-0{day} 10:00', value FROM range(100)"
        ))
        .await;
    }
    lake.run(
        "CREATE MATERIALIZED VIEW v AS SELECT date_trunc('day', ts) AS day, count(*) AS rows, avg(n) AS mean, max(n) AS most, \
         count(DISTINCT n % 3) AS kinds FROM t GROUP BY 1",
    )
    .await;
    lake
}

#[tokio::test]
async fn only_the_changed_rows_are_read_and_the_groups_that_lose_their_extreme() {
    let place = Place::sqlite();
    let lake = days(&place).await;
    assert_eq!(files_read(&lake, "FROM v").await, 0);
    assert_eq!(
        files_read(&lake, "INSERT INTO t VALUES (1, '2026-03-02', 5); FROM v; REFRESH MATERIALIZED VIEW v").await,
        0
    );
    // Once for the totals, and once for the distinct values.
    lake.run("DELETE FROM t WHERE id = 310").await;
    assert_eq!(files_read(&lake, "REFRESH MATERIALIZED VIEW v").await, 2);
    lake.run("DELETE FROM t WHERE id = 399").await;
    assert_eq!(files_read(&lake, "REFRESH MATERIALIZED VIEW v").await, 3);
    assert_eq!(lake.one("SELECT rows, most FROM v WHERE day = '2026-03-03'").await, "98 98");
}

#[tokio::test]
async fn moving_rows_changes_nothing_for_a_view() {
    let place = Place::sqlite();
    let lake = days(&place).await;
    lake.run(
        "INSERT INTO t VALUES (1, '2026-03-02', 5); DELETE FROM t WHERE id % 100 = 99; REFRESH MATERIALIZED VIEW v",
    )
    .await;
    let rows = lake.run("FROM v ORDER BY 1").await;
    lake.run("CALL flush_inlined_data(table_name => 't'); CALL merge_adjacent_files('t')").await;
    assert_eq!((files_read(&lake, "FROM v").await, about(&lake, "v", "rows_behind").await), (0, "0".into()));
    lake.run("CALL rewrite_data_files('t', delete_threshold => 0.001)").await;
    assert_eq!([about(&lake, "v", "rows_behind").await, refresh(&lake, "v").await], ["0", "incremental"]);
    let last = lake.current_snapshot().await.unwrap();
    assert!(lake.run(&format!("FROM table_changes('v', {last}, {last})")).await.is_empty());
    assert_eq!((files_read(&lake, "FROM v").await, lake.run("FROM v ORDER BY 1").await), (0, rows));
}

#[tokio::test]
async fn a_change_that_does_not_fit_in_memory_is_recomputed() {
    let place = Place::sqlite();
    let lake = place.builder().with_memory_limit(32 << 20).open().await.unwrap();
    lake.run("CREATE TABLE t (id BIGINT); CREATE MATERIALIZED VIEW v AS FROM t WHERE id % 2 = 0; INSERT INTO t FROM range(600000)").await;
    assert_eq!(lake.one("SELECT count(*) FROM v").await, "300000");
    assert_eq!(refresh(&lake, "v").await, "full");
    lake.run("DELETE FROM t WHERE id IN (2, 3, 400000)").await;
    assert_eq!([refresh(&lake, "v").await, lake.one("SELECT count(*) FROM v").await], ["incremental", "299998"]);
}
