//! Under an ordering column, an older event does not bring a deleted key back.

use std::time::Duration;

use rowlake::{Batches, Lake, Schedule, UpsertOptions};
use serde_json::json;

use super::{TABLE, rows};
use crate::support::{Place, Sql, TestClock, assert_sound};

on_both!(
    any_order_of_events_gives_the_same_rows,
    a_tombstone_lasts_for_its_retention,
    concurrent_writers_end_with_the_newest_event
);

/// An operation, a key and an ordering value.
type Event = (&'static str, i64, i64);

fn batch(events: &[Event]) -> Batches {
    rows(events.iter().map(|(op, id, n)| json!({"op": op, "id": id, "n": n})).collect())
}

fn options() -> UpsertOptions {
    UpsertOptions::default().with_operation_column("op").with_ordering_column("n")
}

async fn send(lake: &Lake, events: &[Event]) {
    lake.upsert_with("t", batch(events), &options()).await.unwrap();
}

async fn any_order_of_events_gives_the_same_rows(place: Place) {
    let handles = [place.with(TABLE).await, place.open().await];
    let mut id = 0;
    for (life, expected) in [(["u", "u", "d"], None), (["u", "d", "u"], Some(2)), (["d", "u", "d"], None)] {
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            for way in ["apart", "together", "in a transaction"] {
                id += 1;
                let events = order.map(|n| (life[n], id, n as i64));
                match way {
                    "apart" => {
                        for (event, lake) in events.iter().zip(handles.iter().cycle()) {
                            send(lake, &[*event]).await;
                        }
                    }
                    "together" => send(&handles[0], &events).await,
                    _ => {
                        let mut transaction = handles[0].begin().await.unwrap();
                        for event in events {
                            transaction.upsert_with("t", batch(&[event]), &options()).await.unwrap();
                        }
                        transaction.commit().await.unwrap();
                    }
                }
                send(&handles[1], &[("u", id, 1)]).await;
                let found = handles[0].run(&format!("SELECT n FROM t WHERE id = {id}")).await;
                assert_eq!(found, Vec::from_iter(expected.map(|n| n.to_string())), "{events:?} {way}");
            }
        }
    }
    assert_sound(&handles[0]).await;
}

async fn a_tombstone_lasts_for_its_retention(place: Place) {
    const DAY: Duration = Duration::from_secs(86_400);
    let (lake, clock) = TestClock::lake(place.builder()).await;
    lake.run(TABLE).await;
    send(&lake, &[("u", 1, 1), ("d", 1, 5), ("d", 2, 5)]).await;
    clock.advance(6 * DAY);
    lake.run("ALTER TABLE t ALTER n TYPE BIGINT; CHECKPOINT; VACUUM RETAIN 0 HOURS").await;
    let (backup, copy) = (place.folder.path().join("backup"), place.another());
    lake.backup(&backup).await.unwrap();
    for lake in [&lake, &copy.builder().restore(&backup).await.unwrap()] {
        send(lake, &[("u", 1, 4), ("u", 2, 5)]).await;
        assert_eq!(lake.one("SELECT id FROM t").await, "2");
    }
    clock.advance(2 * DAY);
    lake.run("CALL set_option('rowlake_tombstone_retention', '9 days', table_name => 't'); CHECKPOINT").await;
    assert_eq!(place.raw("SELECT count(*) FROM rowlake_tombstone").await, ["2"]);
    clock.advance(2 * DAY);
    lake.maintain_once(&Schedule::default()).await.unwrap();
    assert_eq!(place.raw("SELECT count(*) FROM rowlake_tombstone").await, ["0"]);
}

async fn concurrent_writers_end_with_the_newest_event(place: Place) {
    let (one, other) = (place.with(TABLE).await, place.open().await);
    for id in 0..30 {
        let (delete, late) = ([("d", id, 2)], [("u", id, 1)]);
        tokio::join!(send(&one, &delete), send(&other, &late));
    }
    assert_eq!(one.one("SELECT count(*) FROM t").await, "0");
}
