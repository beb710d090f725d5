use std::sync::atomic::Ordering::SeqCst;

use rowlake::{ErrorKind, Lake};

use crate::support::store::TestStore;
use crate::support::{Place, Sql, assert_sound};

on_both!(
    a_backlog_is_read_in_pages,
    a_backlog_that_is_large_for_the_memory_is_flushed_in_slices,
    a_backlog_is_capped_without_a_scheduler,
    a_full_backlog_that_cannot_be_flushed_stops_growing
);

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

async fn a_backlog_that_is_large_for_the_memory_is_flushed_in_slices(place: Place) {
    let (writer, totals) = (place.with(TABLE).await, "SELECT count(*), sum(id), sum(length(s)) FROM t");
    let mut expected = Vec::new();
    for round in 0..12 {
        writer.run(&insert(round)).await;
        // Rows of one slice end in a later one, and one slice has two layouts.
        writer
            .run(&format!("UPDATE t SET s = 'new' WHERE id = {round}; DELETE FROM t WHERE id = 5 * {round} + 12"))
            .await;
        if round == 5 {
            writer.run("ALTER TABLE t RENAME s TO r; ALTER TABLE t ADD n INT; ALTER TABLE t DROP n; ALTER TABLE t RENAME r TO s").await;
        }
        expected.push((writer.current_snapshot().await.unwrap(), writer.one(totals).await));
    }
    let lake = place.builder().with_memory_limit(32 << 20).open().await.unwrap();
    assert_eq!(lake.one("CALL flush_inlined_data()").await, "main t 132");
    assert!((3..8).contains(&(lake.current_snapshot().await.unwrap().0 - expected[11].0.0)));
    assert_eq!(backlog(&lake).await, 0);
    for (snapshot, expected) in expected {
        for reader in [&lake, &writer] {
            assert_eq!(reader.one(&format!("{totals} AT (VERSION => {snapshot})")).await, expected);
        }
    }
    assert_sound(&lake).await;
}

async fn a_backlog_is_read_in_pages(place: Place) {
    let writer = place.with(&format!("{TABLE} TBLPROPERTIES (data_inlining_row_limit = 1000)")).await;
    for round in 0..20 {
        writer.run(&format!("INSERT INTO t SELECT value + {round} * 100, repeat('x', 10000) FROM range(100)")).await;
    }
    // Wherever a page ends, a row has two versions there.
    for round in 0..20 {
        writer.run(&format!("UPDATE t SET s = 'new' WHERE id / 100 = {round}")).await;
    }
    let (lake, totals) = (place.open().await, "SELECT count(*), sum(id), sum(length(s)) FROM t");
    assert_eq!((lake.one(totals).await, backlog(&lake).await), ("2000 1999000 6000".into(), 4000));
    assert_eq!(lake.one(&format!("{totals} AT (VERSION => 21)")).await, "2000 1999000 20000000");
}

#[tokio::test]
async fn the_backlogs_of_many_tables_fit_in_the_cache_together() {
    let place = Place::sqlite();
    let (lake, tables) = (place.builder().with_cache_bytes(64 << 20).open().await.unwrap(), ["a", "b", "c", "d"]);
    for table in tables {
        lake.run(&TABLE.replace(" t ", &format!(" {table} "))).await;
        for round in 0..25 {
            lake.run(&insert(round).replace(" t ", &format!(" {table} "))).await;
        }
    }
    assert_eq!(lake.one("SELECT sum(rows), sum(backlog) < 600 FROM table_status()").await, "1000 true");
}
