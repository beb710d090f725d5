//! Following a table, and the cost of its change feed.

use futures::StreamExt;
use rowlake::datafusion::prelude::SessionContext;
use rowlake::{ChangeStream, ErrorKind, SnapshotId};

use crate::support::store::TestStore;
use crate::support::{Place, Sql, assert_error, ids, lines};

on_both!(
    a_follower_sees_every_commit_in_order,
    a_follower_fails_when_its_name_means_another_table,
    a_large_snapshot_streams_in_parts,
    an_expired_position_is_said_plainly,
    the_feed_reads_only_what_changed
);

async fn next(stream: &mut ChangeStream) -> Vec<String> {
    let batch = stream.next().await.unwrap().unwrap();
    assert!(batch.is_last);
    let rows = lines(SessionContext::new().read_batch(batch.rows).unwrap()).await.unwrap();
    assert!(rows.iter().all(|row| row.starts_with(&format!("{} ", batch.snapshot))));
    rows
}

async fn a_follower_sees_every_commit_in_order(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE other (id INT); UPDATE t SET id = 2").await;
    let mut stream = lake.follow("t", SnapshotId(0)).await.unwrap();
    assert_eq!(next(&mut stream).await, ["1 0 insert 1"]);
    assert_eq!(next(&mut stream).await, ["3 0 update_preimage 1", "3 0 update_postimage 2"]);

    let elsewhere = place.with("CALL flush_inlined_data(); INSERT INTO other VALUES (1); INSERT INTO t VALUES (5)");
    assert_eq!(tokio::join!(next(&mut stream), elsewhere).0, ["6 1 insert 5"]);
    lake.run("DELETE FROM t WHERE id = 2").await;
    let mut resumed = place.open().await.follow("t", SnapshotId(6)).await.unwrap();
    lake.run("CREATE OR REPLACE TABLE t (id INT)").await;
    for stream in [&mut stream, &mut resumed] {
        assert_eq!(next(stream).await, ["7 0 delete 2"]);
        assert_error(stream.next().await.unwrap(), ErrorKind::NotFound, "dropped at snapshot 8");
        assert!(stream.next().await.is_none());
    }
    assert_error(lake.follow("t", SnapshotId(6)).await, ErrorKind::NotFound, "replaced at snapshot 8");
}

async fn a_follower_fails_when_its_name_means_another_table(place: Place) {
    let lake = place.with("CREATE TABLE t (id INT); CREATE TABLE staged AS SELECT 7 AS id").await;
    let mut stream = lake.follow("t", SnapshotId(2)).await.unwrap();
    lake.run(
        "INSERT INTO t VALUES (1); BEGIN; ALTER TABLE t RENAME TO retired; ALTER TABLE staged RENAME TO t; COMMIT",
    )
    .await;
    assert_eq!(next(&mut stream).await, ["3 0 insert 1"]);
    assert_error(stream.next().await.unwrap(), ErrorKind::NotFound, "means another table at snapshot 4");
    assert_error(lake.follow("t", SnapshotId(3)).await, ErrorKind::NotFound, "follow the new one after 4");

    lake.run("INSERT INTO t VALUES (8)").await;
    assert_eq!(next(&mut lake.follow("t", SnapshotId(4)).await.unwrap()).await, ["5 1 insert 8"]);
    assert_eq!(next(&mut lake.follow("t", SnapshotId(0)).await.unwrap()).await, ["2 0 insert 7"]);
}

async fn a_large_snapshot_streams_in_parts(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT)").await;
    for rows in [0..1, 1..100_000, 100_000..100_001] {
        lake.append("t", ids(rows)).await.unwrap();
    }
    let (mut stream, mut seen, mut rows) = (lake.follow("t", SnapshotId(1)).await.unwrap(), Vec::new(), 0);
    while seen.len() < 3 {
        let batch = stream.next().await.unwrap().unwrap();
        assert!(batch.rows.num_rows() <= 8192);
        rows += batch.rows.num_rows();
        seen.extend(batch.is_last.then_some((batch.snapshot.0, rows)));
    }
    assert_eq!(seen, [(2, 1), (3, 100_000), (4, 100_001)]);
}

async fn an_expired_position_is_said_plainly(place: Place) {
    let lake = place
        .with("CREATE TABLE t AS SELECT 1 AS id; DELETE FROM t; INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)")
        .await;
    let mut behind = lake.follow("t", SnapshotId(1)).await.unwrap();
    place.raw("DELETE FROM ducklake_snapshot WHERE snapshot_id < 3").await;
    assert_error(behind.next().await.unwrap(), ErrorKind::NotFound, "snapshot 2 has expired");
    assert_error(lake.follow("t", SnapshotId(1)).await, ErrorKind::NotFound, "snapshot 2 has expired");
    lake.fails("FROM table_changes('t', 3, 4)", ErrorKind::NotFound, "snapshot 2 has expired").await;
    assert_eq!(place.open().await.one("SELECT count(*) FROM table_insertions('t', 3, 4)").await, "2");
    assert_eq!(next(&mut lake.follow("t", SnapshotId(3)).await.unwrap()).await, ["4 2 insert 3"]);
}

async fn the_feed_reads_only_what_changed(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT)").await;
    for file in 0..10 {
        lake.append("t", ids(file * 100..file * 100 + 100)).await.unwrap();
        lake.run(&format!("DELETE FROM t WHERE id BETWEEN {file}00 AND {file}20")).await;
    }
    let first = lake.current_snapshot().await.unwrap().0 + 1;
    lake.run("UPDATE t SET id = -1 WHERE id = 555").await;
    let (reader, store) = TestStore::lake(&place).await;
    assert_eq!(reader.one(&format!("SELECT count(*) FROM table_changes('t', {first}, {first})")).await, "2");
    // The one data file, and its delete file.
    assert_eq!(store.files_read(), 2);
}
