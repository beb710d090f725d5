use std::time::{Duration, SystemTime};

use rowlake::{ErrorKind, Expiry, SnapshotId};

use crate::support::{Place, Sql, assert_sound};

on_both!(
    a_wide_table_is_read_and_updated_as_a_narrow_one_is,
    a_long_history_is_searched_as_a_short_one_is,
    another_handles_changes_are_read_without_the_other_files
);

const LAST: i64 = 10_000;

/// Snapshot `n` is dated `n` minutes into 2020, but for one that is far in the future and a run that is far behind.
fn date(id: i64) -> String {
    let minutes = match id {
        7000 => 100_000_000,
        4000..6200 => id - 3000,
        _ => id,
    };
    (chrono::DateTime::from_timestamp(1_577_836_800 + 60 * minutes, 0).unwrap()).format("%F %T+00").to_string()
}

async fn a_long_history_is_searched_as_a_short_one_is(place: Place) {
    place.with("CREATE TABLE t AS SELECT 1 AS id; INSERT INTO t VALUES (2)").await.close().await.unwrap();
    let dates = Vec::from_iter((3..=LAST).map(|id| format!("({id}, '{}')", date(id)))).join(", ");
    let (as_time, first) = (if place.postgres.is_some() { "::timestamptz" } else { "" }, date(0));
    place
        .raw(&format!(
            "UPDATE ducklake_snapshot SET snapshot_time = '{first}';
             INSERT INTO ducklake_snapshot SELECT column1, column2{as_time}, schema_version, next_catalog_id, next_file_id
             FROM (VALUES {dates}) v, ducklake_snapshot WHERE snapshot_id = 2;
             INSERT INTO ducklake_snapshot_changes (snapshot_id, changes_made) SELECT snapshot_id, '' FROM ducklake_snapshot WHERE snapshot_id > 2"
        ))
        .await;
    let reader = place.builder().read_only(true).open().await.unwrap();
    let found = async || {
        let mut found = Vec::new();
        for minute in [2047, 2048, 2500, 3999, 5000, 6200, 7000, 8191, 9999, 20_000] {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_577_836_830 + 60 * minute);
            found.push(reader.at(time).await.unwrap().current_snapshot().await.unwrap().0);
        }
        found
    };
    let (expected, status) = (
        [2047, 2048, 2500, 3999, 3999, 6200, 6999, 8191, 9999, LAST],
        "SELECT array_length(snapshots) FROM table_status()",
    );
    assert_eq!((found().await, reader.one(status).await), (expected.to_vec(), "2".into()));

    let lake = place.with(&format!("FROM t AT (TIMESTAMP => '{}')", date(9))).await;
    assert_eq!(place.raw("SELECT count(*) FROM rowlake_history").await, ["4"]);
    assert_eq!((found().await, reader.one(status).await), (expected.to_vec(), "2".into()));
    lake.expire_snapshots(&Expiry::versions([SnapshotId(7000)])).await.unwrap();
    assert_eq!(place.raw("SELECT count(*) FROM rowlake_history WHERE table_ids = '1'").await, ["1"]);

    // A search that read this block would fail at it.
    let nonsense = if place.postgres.is_some() { "NULL" } else { "'never'" };
    place.raw(&format!("UPDATE ducklake_snapshot SET snapshot_time = {nonsense} WHERE snapshot_id = 9000")).await;
    place.raw("UPDATE rowlake_history SET table_ids = ''").await;
    assert_eq!(reader.one(&format!("SELECT count(*) FROM t AT (TIMESTAMP => '{}')", date(2500))).await, "2");
    place.raw(&format!("UPDATE ducklake_snapshot SET snapshot_time = '{}' WHERE snapshot_id = 9000", date(9000))).await;
    assert!(lake.verify(false).await.unwrap().iter().any(|fault| fault.to_string().contains("rowlake_history")));
}

async fn another_handles_changes_are_read_without_the_other_files(place: Place) {
    let files = (0..4).map(|file| format!("INSERT INTO t SELECT value, 0 FROM range({file}00, {file}00 + 100);"));
    let other = place.with(&format!("CREATE TABLE t (id BIGINT, n INT); {}", String::from_iter(files))).await;
    let (lake, totals) = (place.open().await, "SELECT count(*), sum(id), sum(n) FROM t");
    for _ in 0..2 {
        assert_eq!(lake.one(totals).await, "400 79800 0");
    }
    let many = "UPDATE t SET n = n + 1 WHERE id = 5;".repeat(40);
    let changes = [
        "UPDATE t SET n = 1 WHERE id = 5",
        "UPDATE t SET n = 7 WHERE id = 5",
        &many,
        "DELETE FROM t WHERE id BETWEEN 100 AND 149",
    ];
    let changes = changes
        .into_iter()
        .chain(["DELETE FROM t WHERE id BETWEEN 150 AND 179", "DELETE FROM t WHERE id BETWEEN 200 AND 299"]);
    let mut expected = Vec::new();
    for change in changes {
        other.run(change).await;
        expected.push((other.current_snapshot().await.unwrap(), other.one(totals).await));
        // Whoever reads the last file's row again fails.
        let last = "WHERE data_file_id = 3";
        place.raw(&format!("UPDATE ducklake_data_file SET record_count = NULL {last}")).await;
        assert_eq!(Some(&lake.one(totals).await), expected.last().map(|(_, totals)| totals), "{change}");
        place.raw(&format!("UPDATE ducklake_data_file SET record_count = 100 {last}")).await;
    }
    lake.run("DELETE FROM t WHERE id = 199").await;
    place.raw("UPDATE ducklake_data_file SET record_count = NULL WHERE data_file_id = 3").await;
    lake.run("CALL flush_inlined_data()").await;
    place.raw("UPDATE ducklake_data_file SET record_count = 100 WHERE data_file_id = 3").await;
    for (snapshot, expected) in expected {
        assert_eq!(lake.one(&format!("{totals} AT (VERSION => {snapshot})")).await, expected);
    }
    assert_sound(&lake).await;
}

async fn a_wide_table_is_read_and_updated_as_a_narrow_one_is(place: Place) {
    let (lake, mut answers) = (place.open().await, Vec::new());
    for width in [5, 300] {
        let listed = |item: fn(usize) -> String| Vec::from_iter((0..width).map(item)).join(", ");
        let columns = listed(|column| format!("value + {column} AS c{column}"));
        lake.run(&format!(
            "CREATE OR REPLACE TABLE t AS SELECT {columns}, 'a' AS s FROM range(30); INSERT INTO t FROM t WHERE c0 < 2;
             UPDATE t SET c1 = c2 * 1.5, c2 = c1, s = s || rowid WHERE c0 % 2 = 1;
             UPDATE t AS u SET c3 = CASE WHEN u.c0 > 0 THEN 60 / u.c0 END, s = DEFAULT WHERE c0 IN (SELECT c4 - 4 FROM t WHERE c0 < 3);
             BEGIN; UPDATE t SET c4 = '7'; UPDATE t SET c4 = c4 + (SELECT max(c0) FROM t) WHERE c0 = 3; COMMIT"
        ))
        .await;
        lake.fails("UPDATE t SET c0 = c1 * 9223372036854775807", ErrorKind::Invalid, "overflow").await;
        let named = listed(|column| format!("t.C{column}"));
        assert_eq!(
            lake.run(&format!("SELECT {named}, S FROM t ORDER BY ALL")).await,
            lake.run("FROM t ORDER BY ALL").await
        );
        lake.fails(&format!("SELECT {named}, s FROM t, t AS u"), ErrorKind::Invalid, "s is ambiguous").await;
        answers.push(lake.run("SELECT rowid, c0, c1, c2, c3, c4, s FROM t ORDER BY 1").await);
    }
    assert_eq!((answers[0].len(), &*answers[0][3]), (32, "3 3 8 4 6 36 a3"));
    assert_eq!(answers[0], answers[1]);
}
