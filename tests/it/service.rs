//! What a service relies on: writes that apply exactly once, and a view of what goes on.

use futures::future::join_all;
use rowlake::{ErrorKind, SnapshotId};

use crate::support::{Place, Sql, assert_error, ids};

on_both!(
    a_repeat_is_not_applied,
    racing_repeats_apply_once,
    a_producers_writes_keep_their_order,
    metrics_count_what_happened,
    the_last_change_is_the_same_for_every_handle,
);

async fn a_repeat_is_not_applied(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT)").await;
    assert_eq!(lake.append_once("p", 7, "t", ids([1])).await.unwrap(), Some(SnapshotId(2)));
    assert!(lake.append_once("empty", 1, "t", ids([])).await.unwrap().is_some());
    lake.run("CHECKPOINT; VACUUM RETAIN 0 HOURS").await;
    lake.close().await.unwrap();

    let lake = place.open().await;
    for sequence in [7, 3] {
        assert_eq!(lake.append_once("p", sequence, "t", ids(0..50)).await.unwrap(), None);
    }
    for applied in [true, false] {
        let mut transaction = lake.begin().await.unwrap();
        transaction.sql("UPDATE t SET id = id + 1").await.unwrap();
        assert_eq!(transaction.commit_once("p", 9).await.unwrap().is_some(), applied);
    }
    assert_eq!(Vec::from_iter(lake.producers().await.unwrap()), [("empty".into(), 1), ("p".into(), 9)]);
    assert_eq!((lake.one("FROM t").await, place.objects().len()), ("2".into(), 1));
    lake.run("ALTER TABLE t RENAME id TO other").await;
    assert_eq!(lake.append_once("p", 9, "t", ids([1])).await.unwrap(), None);
    let widening = rowlake::AppendOptions::default().with_new_columns(true);
    for applied in [true, false] {
        assert_eq!(lake.append_once_with("p", 10, "t", ids([5]), &widening).await.unwrap().is_some(), applied);
    }
    let mut transaction = lake.begin().await.unwrap();
    let deleted = transaction.execute("DELETE FROM t WHERE id = $1", &[5.into()]).await;
    assert!(matches!(deleted, Ok(rowlake::Output::Changed(1))), "{deleted:?}");
}

async fn racing_repeats_apply_once(place: Place) {
    let lakes = [place.with("CREATE TABLE t (id BIGINT)").await, place.open().await, place.open().await];
    let send = async |lake: &rowlake::Lake| {
        let mut applied = 0;
        for sequence in 0..30 {
            applied += lake.append_once("p", sequence, "t", ids([sequence])).await.unwrap().iter().count();
        }
        applied
    };
    assert_eq!(join_all(lakes.iter().map(send)).await.iter().sum::<usize>(), 30);
    assert_eq!(lakes[0].one("SELECT count(*), count(DISTINCT id) FROM t").await, "30 30");
}

async fn a_producers_writes_keep_their_order(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT)").await;
    // The first needs a file, and the second would be quicker.
    let outcomes = join_all(
        [(1, "t", 5000), (2, "t", 1), (3, "missing", 1), (4, "t", 1)]
            .map(|(sequence, table, rows)| lake.append_once("p", sequence, table, ids(0..rows))),
    )
    .await;
    assert!(outcomes[..2].iter().all(|outcome| matches!(outcome, Ok(Some(_)))));
    assert_error(outcomes[3].clone(), ErrorKind::Conflict, "another write of producer p failed");
    assert!(lake.append_once("p", 3, "t", ids([1])).await.unwrap().is_some());
    assert_eq!(lake.one("SELECT count(*) FROM t").await, "5002");

    let mut later = lake.begin().await.unwrap();
    later.sql("INSERT INTO t VALUES (0)").await.unwrap();
    let (first, second) = futures::join!(lake.append_once("p", 5, "t", ids(0..5000)), later.commit_once("p", 6));
    assert!(first.unwrap().unwrap() < second.unwrap().unwrap());
}

async fn metrics_count_what_happened(place: Place) {
    let lake =
        place.with("CREATE TABLE t AS SELECT value AS id FROM range(20); INSERT INTO t FROM range(20, 40)").await;
    join_all((0..50).map(|id| lake.append("t", ids([id])))).await;
    lake.run("FROM t WHERE id = 30; FROM t WHERE id = 30").await;
    let metrics = lake.metrics();
    assert_eq!((metrics.commits, metrics.files_read, metrics.files_pruned), (52, 1, 1));
    assert!(
        metrics.groups * metrics.largest_group >= 52 && metrics.groups <= 52 && metrics.cache_bytes > 0,
        "{metrics:?}"
    );
}

async fn the_last_change_is_the_same_for_every_handle(place: Place) {
    let lake = place.with("CREATE TABLE quiet (id INT); CREATE TABLE t AS SELECT 1; INSERT INTO t VALUES (2); CREATE TABLE other AS SELECT 1").await;
    for handle in [&lake, &place.open().await] {
        assert_eq!((handle.last_changed("quiet").await.unwrap().0, handle.last_changed("t").await.unwrap().0), (1, 3));
    }
    place.with("DELETE FROM t; INSERT INTO other VALUES (2)").await;
    assert_eq!(
        (lake.last_changed("t").await.unwrap().0, lake.at(4).await.unwrap().last_changed("t").await.unwrap().0),
        (5, 3)
    );
}

#[tokio::test]
async fn health_fails_without_the_data_folder() {
    let place = Place::sqlite();
    let lake = place.with("CREATE TABLE t AS FROM range(50)").await;
    // A handle on the past cannot be looked after, and that is no fault of the lake's.
    let keeper = lake.at(SnapshotId(1)).await.unwrap().maintain(rowlake::Schedule::default());
    assert_error(keeper.shutdown().await, ErrorKind::Invalid, "read-only");
    lake.check_health().await.unwrap();
    std::fs::rename(place.data_path(), place.folder.path().join("elsewhere")).unwrap();
    assert_error(lake.check_health().await, ErrorKind::Unavailable, "the lake's files are not under");
}
