//! Writes by key from many tasks and handles, beside maintenance.

use std::time::Duration;

use futures::future::join_all;
use rowlake::{ErrorKind, Schedule};
use serde_json::json;
use tokio::task::JoinSet;

use super::{TABLE, row, rows};
use crate::support::{Place, Sql, assert_sound, eventually, ids};

on_both!(
    upserts_that_wait_together_share_a_snapshot_and_fail_alone,
    a_hot_key_loses_no_update_and_lets_the_flush_through,
    only_one_of_many_adds_a_key,
);

async fn upserts_that_wait_together_share_a_snapshot_and_fail_alone(place: Place) {
    let lake = place.with(TABLE).await;
    let mut snapshots = join_all((0..200).map(|n| lake.upsert("t", row(n % 2, n)))).await;
    snapshots.dedup_by_key(|snapshot| *snapshot.as_ref().unwrap());
    assert!(snapshots.len() < 100, "{snapshots:?}");
    assert_eq!(lake.run("SELECT id, n FROM t ORDER BY id").await, ["0 198", "1 199"]);
    assert!(place.objects().is_empty());

    let batch = |n| if n == 5 { rows(json!([{"id": 5, "n": "five"}])) } else { row(n, 0) };
    let outcomes = join_all((0..10).map(|n| lake.upsert("t", batch(n)))).await;
    assert_eq!(Vec::from_iter((0..10).filter(|n| outcomes[*n].is_err())), [5]);
    assert_eq!(lake.one("SELECT count(*), sum(n) FROM t").await, "9 0");
}

async fn a_hot_key_loses_no_update_and_lets_the_flush_through(place: Place) {
    let lakes = [place.with(TABLE).await, place.open().await];
    let often = Duration::from_millis(20);
    let keeper = lakes[0].maintain(Schedule::default().with_flush_interval(often).with_tidy_interval(often));
    let (stop, stopped) = tokio::sync::watch::channel(false);
    let writers = (0..8).map(|task| {
        let (lake, stopped) = (lakes[task % 2].clone(), stopped.clone());
        async move {
            let mut done = 0;
            while done < 10 || !*stopped.borrow() {
                lake.run("INSERT INTO t (id, n) VALUES (1, 1) ON CONFLICT DO UPDATE SET n = n + 1").await;
                lake.upsert("t", rows(json!([{"id": 1, "name": "hot"}]))).await.unwrap();
                done += 1;
            }
            done
        }
    });
    let writers: JoinSet<_> = writers.collect();
    let flushes = "SELECT count(*) >= 3 FROM snapshots() WHERE array_has(map_keys(changes), 'flushed_inlined')";
    eventually("three flushes", async || lakes[1].one(flushes).await == "true").await;
    stop.send(true).unwrap();
    let done: i64 = writers.join_all().await.into_iter().sum();
    keeper.shutdown().await.unwrap();
    assert_eq!(lakes[1].one("SELECT rowid, * FROM t").await, format!("0 1 hot {done}"));
    assert_sound(&lakes[0]).await;
}

async fn only_one_of_many_adds_a_key(place: Place) {
    let lakes = [place.with(TABLE).await, place.open().await, place.open().await];
    for round in 0..12 {
        // Each has the contested key, and keys of its own that make it inlined or not.
        let adds = (0..6).map(|task| {
            let (lake, own) = (lakes[task % 3].clone(), 1000 * (6 * round + task as i64 + 1));
            let keys = ids((own..own + [0, 30][(round as usize >> (task % 2)) % 2]).chain([round]));
            async move { lake.append("t", keys).await.map_err(|error| error.kind()) }
        });
        let outcomes = JoinSet::from_iter(adds).join_all().await;
        let refused = outcomes.iter().filter(|outcome| **outcome == Err(ErrorKind::AlreadyExists)).count();
        assert!(refused == 5 && outcomes.iter().any(Result::is_ok), "{outcomes:?}");
    }
    assert_eq!(lakes[0].one("SELECT count(*) FROM t WHERE id < 1000").await, "12");
    assert_sound(&lakes[0]).await;
    place.assert_no_orphans().await;
}
