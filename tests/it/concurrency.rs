//! Several handles on one lake, each with its own cache and committer.

mod locks;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use futures::future::join_all;
use rowlake::{ErrorKind, Expiry, SnapshotId};

use crate::support::store::TestStore;
use crate::support::{Place, Sql, assert_error, eventually, ids};

on_both!(
    writers_readers_and_flushes_lose_nothing,
    an_append_follows_the_name,
    files_for_a_dropped_table_are_removed,
    an_idle_handle_never_commits_into_a_gap,
    racing_definitions_act_in_some_order,
    readers_outlive_the_inlined_tables_that_they_read,
);

async fn writers_readers_and_flushes_lose_nothing(place: Place) {
    let handles = [place.with("CREATE TABLE t (id BIGINT)").await, place.open().await, place.open().await];
    let writers = (0..16).map(|writer| {
        let lake = handles[writer as usize % 3].clone();
        tokio::spawn(async move {
            for id in (0..20).map(|round| writer * 20 + round) {
                // One write in ten makes a file.
                lake.append("t", ids(std::iter::repeat_n(id, if id % 10 == 0 { 11 } else { 1 }))).await.unwrap();
            }
        })
    });
    let done = AtomicBool::new(false);
    let flushers = handles[..2].iter().map(async |lake| {
        while !done.load(SeqCst) {
            lake.flush_inlined_data().await.unwrap();
        }
    });
    let readers = handles.iter().map(async |lake| {
        let mut last = 0;
        while !done.load(SeqCst) {
            let seen = lake.one("SELECT count(DISTINCT id), count(*) = count(DISTINCT id) + 10 * count(DISTINCT id) FILTER (WHERE id % 10 = 0) FROM t").await;
            let count = seen.strip_suffix(" true").expect("rows doubled or in part").parse().unwrap();
            assert!(count >= std::mem::replace(&mut last, count));
        }
    });
    let writing = async {
        join_all(writers).await.into_iter().for_each(Result::unwrap);
        done.store(true, SeqCst);
    };
    tokio::join!(writing, join_all(flushers), join_all(readers));

    for lake in handles.iter().chain([&place.open().await]) {
        assert_eq!(lake.one("SELECT count(*), count(DISTINCT id) FROM t").await, "640 320");
    }
    assert_eq!(place.raw("SELECT record_count || ' ' || next_row_id FROM ducklake_table_stats").await, ["640 640"]);
    assert_eq!(place.raw("SELECT min_value || ' ' || max_value FROM ducklake_table_column_stats").await, ["0 319"]);
    assert_eq!(place.raw("SELECT count(*) - max(snapshot_id) FROM ducklake_snapshot").await, ["1"]);
    assert_eq!(place.raw("SELECT count(*) FROM ducklake_data_file").await, [place.objects().len().to_string()]);
}

async fn an_append_follows_the_name(place: Place) {
    let (lake, other) = (place.open().await, place.open().await);
    for definition in ["(id BIGINT)", "(id BIGINT)", "(note TEXT, id INT)"] {
        other.run(&format!("CREATE OR REPLACE TABLE t {definition}")).await;
        lake.append("t", ids([1])).await.unwrap();
        assert_eq!(other.one("SELECT id FROM t").await, "1");
    }
    other.run("DROP TABLE t").await;
    assert_error(lake.append("t", ids([])).await, ErrorKind::NotFound, "main.t");
}

async fn files_for_a_dropped_table_are_removed(place: Place) {
    let (lake, store) = TestStore::lake(&place).await;
    lake.run("CREATE TABLE t (id BIGINT)").await;
    let gate = store.gate.write().await;
    let other_writer = async {
        store.write_begun(0).await;
        place.with("DROP TABLE t").await;
        drop(gate);
    };
    assert_error(tokio::join!(lake.append("t", ids(0..50)), other_writer).0, ErrorKind::NotFound, "main.t");
    assert!(place.objects().is_empty());
}

async fn an_idle_handle_never_commits_into_a_gap(place: Place) {
    let idle = place.with("CREATE TABLE t AS SELECT 1 AS id; FROM t").await;
    assert_eq!(idle.one("FROM t").await, "1");
    place.with("INSERT INTO t VALUES (2); CALL flush_inlined_data(); CREATE TABLE u (id INT)").await;
    place.raw("DELETE FROM ducklake_snapshot WHERE snapshot_id < 4; DELETE FROM ducklake_snapshot_changes WHERE snapshot_id < 4").await;
    assert_eq!(idle.append("t", ids([3])).await.unwrap().0, 5);
    assert_eq!(idle.run("FROM t ORDER BY id").await, ["1", "2", "3"]);
}

async fn racing_definitions_act_in_some_order(place: Place) {
    let handles = [place.open().await, place.open().await];
    let race = |sql| join_all((0..6).map(|racer| handles[racer % 2].attempt(sql)).collect::<Vec<_>>());
    let outcomes = race("CREATE TABLE t AS FROM range(50)").await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1);
    assert!(
        outcomes
            .iter()
            .filter_map(|outcome| outcome.as_ref().err())
            .all(|error| error.kind() == ErrorKind::AlreadyExists)
    );
    assert_eq!(place.objects().len(), 1);

    assert!(
        race("CREATE OR REPLACE TABLE t AS SELECT count(*) + max(value) AS value FROM t")
            .await
            .iter()
            .all(Result::is_ok)
    );
    assert_eq!(place.open().await.one("FROM t").await, "104");
}

async fn readers_outlive_the_inlined_tables_that_they_read(place: Place) {
    let (lake, done) =
        (place.with("CREATE TABLE t AS SELECT value AS id FROM range(3)").await, Arc::new(AtomicBool::new(false)));
    // One reader has its cache, and the other goes to the catalog each time.
    let readers = [place.open().await, place.builder().with_cache_bytes(0).open().await.unwrap()].map(|reader| {
        let (done, (reached, watcher)) = (done.clone(), tokio::sync::watch::channel(0));
        let reading = tokio::spawn(async move {
            while !done.load(SeqCst) {
                let seen = reader.one("SELECT count(*), sum(id), (SELECT id FROM current_snapshot()) FROM t").await;
                reached.send_replace(seen.strip_prefix("3 3 ").expect("rows lost or doubled").parse::<i64>().unwrap());
            }
            reader
        });
        (reading, watcher)
    });
    for round in 0..6 {
        lake.run(&format!("UPDATE t SET id = 2 - id; ALTER TABLE t ADD c{round} INT")).await;
        let newest = lake.current_snapshot().await.unwrap().0;
        for (_, watcher) in &readers {
            watcher.clone().wait_for(|reached| *reached >= newest).await.unwrap();
        }
        // The expiry flushes and drops the earlier layout's table, and takes no snapshot that is being read.
        // A reader's earlier statement keeps its snapshot until the last of its tasks has ended.
        let expiry = Expiry::versions((0..newest).map(SnapshotId));
        eventually("the earlier table goes", async || {
            lake.expire_snapshots(&expiry).await.unwrap();
            place.raw("SELECT count(*) FROM ducklake_inlined_data_tables").await == ["1"]
        })
        .await;
    }
    done.store(true, SeqCst);
    for reader in join_all(readers.map(|(reading, _)| reading)).await {
        reader.unwrap().append("t", ids([10])).await.unwrap();
    }
    assert_eq!(lake.one("SELECT count(*), sum(id) FROM t").await, "5 23");
}
