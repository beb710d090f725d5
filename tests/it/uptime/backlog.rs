use std::sync::atomic::Ordering::SeqCst;

use rowlake::{ErrorKind, Lake};

use crate::support::store::TestStore;
use crate::support::{Place, Sql, assert_sound};

on_both!(a_backlog_is_capped_without_a_scheduler, a_full_backlog_that_cannot_be_flushed_stops_growing);

const TABLE: &str = "CREATE TABLE t (id BIGINT, s VARCHAR)";

/// A megabyte that is inlined.
fn insert(round: u64) -> String {
    format!("INSERT INTO t SELECT value + {round} * 10, repeat('x', 100000) FROM range(10)")
}

async fn backlog(lake: &Lake) -> u64 {
    lake.one("SELECT backlog FROM table_status('t')").await.parse().unwrap()
}

async fn a_backlog_is_capped_without_a_scheduler(place: Place) {
    let mut lake = place.with(TABLE).await;
    for round in 0..110 {
        // No handle writes enough to know of the cap by itself.
        if round % 3 == 0 {
            lake = place.open().await;
        }
        lake.run(&insert(round)).await;
    }
    assert!((1..500).contains(&backlog(&lake).await));
    assert_eq!(place.objects().len(), 1);
    assert_eq!(lake.one("SELECT count(DISTINCT id), sum(length(s)) FROM t").await, "1100 110000000");
    assert_sound(&lake).await;
}

async fn a_full_backlog_that_cannot_be_flushed_stops_growing(place: Place) {
    let (lake, store) = TestStore::lake(&place).await;
    lake.run(TABLE).await;
    store.fail_writes.store(true, SeqCst);
    let mut rounds = 0;
    let refusal = loop {
        match lake.attempt(&insert(rounds)).await {
            Ok(_) if rounds < 110 => rounds += 1,
            outcome => break outcome.unwrap_err(),
        }
    };
    assert_eq!((refusal.kind(), backlog(&lake).await), (ErrorKind::Unavailable, rounds * 10));
    store.fail_writes.store(false, SeqCst);
    lake.run(&insert(rounds)).await;
    assert_eq!(lake.one("SELECT count(DISTINCT id) FROM t").await, (rounds * 10 + 10).to_string());
}

#[tokio::test]
async fn a_sqlite_catalog_gives_its_free_pages_back() {
    let place = Place::sqlite();
    let (lake, size) = (place.with(TABLE).await, || std::fs::metadata(&place.catalog).unwrap().len() >> 20);
    for round in 0..20 {
        lake.run(&insert(round)).await;
    }
    assert!(size() > 10);
    lake.run("CALL flush_inlined_data()").await;
    assert_eq!(lake.one("SELECT count(*), sum(length(s)) FROM t").await, "200 20000000");
    lake.close().await.unwrap();
    assert_eq!(size(), 0);
}
