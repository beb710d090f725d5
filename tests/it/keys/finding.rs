//! What finding a key reads, with an index and without.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::{TABLE, row};
use crate::support::store::TestStore;
use crate::support::{Place, Sql, assert_sound};

on_both!(the_index_follows_maintenance_and_other_processes);

const ROWS: i64 = 400_000;

/// One file, whose keys are in order or so scattered that no bounds tell where one is.
async fn large(place: &Place, factor: i64) -> usize {
    let rows = format!("SELECT value * {factor} % 400009 * 2, md5(value::VARCHAR), value FROM range({ROWS})");
    place.with(&format!("{TABLE}; INSERT INTO t {rows}")).await;
    let [file] = &place.objects()[..] else { panic!("{:?}", place.objects()) };
    file.metadata().unwrap().len() as usize
}

/// Beside the footer and the page index.
async fn bytes_read(place: &Place, query: &str, expected: &[&str]) -> usize {
    let (lake, store) = TestStore::lake(place).await;
    lake.run("FROM t WHERE rowid = 0").await;
    store.bytes_read.store(0, SeqCst);
    assert_eq!(lake.run(query).await, expected);
    assert_eq!(lake.metrics().keys_indexed, 0);
    store.bytes_read.load(SeqCst)
}

#[tokio::test]
async fn a_query_by_key_or_row_id_reads_few_pages() {
    for factor in [1, 7919] {
        let place = Place::sqlite();
        let (size, key) = (large(&place, factor).await, 200_000 * factor % 400_009 * 2);
        for (filter, expected) in [
            (format!("id = {key}"), &["200000 32"][..]),
            (format!("id = {key} + 1"), &[]),
            ("rowid IN (200000, 200001)".into(), &["200000 32", "200001 32"]),
        ] {
            let read = bytes_read(&place, &format!("SELECT n, length(name) FROM t WHERE {filter}"), expected).await;
            assert!(read < size / 8, "{filter} read {read} of {size} bytes");
        }
    }
}

#[tokio::test]
async fn with_an_index_an_upsert_reads_no_file_and_without_room_for_one_it_still_works() {
    let place = Place::sqlite();
    large(&place, 7919).await;
    for (cache_bytes, indexed) in [(1 << 20, 0), (16 << 20, ROWS as u64)] {
        let store = Arc::new(TestStore::default());
        let lake = place.builder().with_store(store.clone()).with_cache_bytes(cache_bytes).open().await.unwrap();
        for n in 0..10 {
            store.files_read();
            lake.run(&format!("REPLACE INTO t VALUES ({}, 'new', 0)", (indexed + n) % 1000 * 7919 % 400_009 * 2 + 2))
                .await;
        }
        let metrics = lake.metrics();
        assert!((indexed.saturating_sub(10)..=indexed).contains(&metrics.keys_indexed), "{metrics:?}");
        assert!(metrics.index_bytes <= 16 * indexed && metrics.cache_bytes <= cache_bytes as u64, "{metrics:?}");
        assert_eq!(store.files_read(), usize::from(indexed == 0));
        assert_sound(&lake).await;
    }
}

async fn the_index_follows_maintenance_and_other_processes(place: Place) {
    let fill = "INSERT INTO t SELECT value, 'old', 0 FROM range(100)";
    let (lake, other) = (place.with(&format!("{TABLE}; {fill}")).await, place.open().await);
    let steps = [
        "UPDATE t SET name = 'changed' WHERE id < 50",
        "CALL flush_inlined_data()",
        "DELETE FROM t WHERE id = 7",
        "CALL merge_adjacent_files()",
        "UPDATE t SET id = 99 - id",
        "CALL rewrite_data_files(delete_threshold => 0)",
        "CHECKPOINT",
        "VACUUM RETAIN 0 HOURS",
        "RESTORE TABLE t TO VERSION AS OF {before}",
    ];
    for (n, step) in (1..).zip(steps.iter().chain(&steps)) {
        let before = lake.current_snapshot().await.unwrap().0;
        lake.upsert("t", row(7, 0)).await.unwrap();
        [&other, &lake][n as usize / 10].run(&step.replace("{before}", &before.to_string())).await;
        for id in [7, 8, 9, 92] {
            lake.upsert("t", row(id, n)).await.unwrap();
        }
        let totals = format!("SELECT count(*), count(DISTINCT id), count(*) FILTER (WHERE n = {n}) FROM t");
        assert_eq!(other.one(&totals).await, "100 100 4", "after {step}");
        assert_eq!(lake.one("SELECT n FROM t WHERE id = 92").await, n.to_string());
    }
    assert!(lake.metrics().keys_indexed > 0);
}

#[tokio::test]
async fn dense_keys_are_checked_without_an_index() {
    let place = Place::sqlite();
    let lake = place.with("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t FROM range(0, 100000, 2)").await;
    lake.run("INSERT INTO t FROM range(100000, 150000); INSERT INTO t VALUES (160000)").await;
    for (rows, key) in [
        ("range(149999, 159000) UNION ALL FROM range(170000, 190000)", "149999"),
        ("range(150000, 170000)", "160000"),
        ("range(200000, 208192) UNION ALL FROM range(208191, 230000)", "208191"),
        ("range(200000, 230000) UNION ALL SELECT 229999", "229999"),
    ] {
        lake.fails(&format!("INSERT INTO t FROM {rows}"), rowlake::ErrorKind::AlreadyExists, key).await;
    }
    // These lie between others, and so are looked up.
    lake.run("INSERT INTO t FROM range(1, 100000, 2)").await;
    assert_eq!(lake.one("SELECT count(*), count(DISTINCT id) FROM t").await, "150001 150001");

    let lake = place.open().await;
    lake.run("INSERT INTO t SELECT 300000 + value * 7919 % 300000 FROM range(300000)").await;
    assert_eq!(lake.metrics().keys_indexed, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_load_of_dense_keys_and_one_of_them_never_both_commit() {
    let place = Place::sqlite();
    let (lake, other) = (place.with("CREATE TABLE t (id BIGINT PRIMARY KEY)").await, place.open().await);
    for round in 0..12 {
        let (first, pause) = (round * 20_000, std::time::Duration::from_millis(round * round));
        let load = format!("INSERT INTO t FROM range({first}, {first} + 20000)");
        let one = async {
            tokio::time::sleep(pause).await;
            other.attempt(&format!("INSERT INTO t VALUES ({first} + 19999)")).await
        };
        let (loaded, inserted) = tokio::join!(lake.attempt(&load), one);
        assert!(loaded.is_ok() != inserted.is_ok(), "{loaded:?} {inserted:?}");
    }
    assert_eq!(lake.one("SELECT count(*) - count(DISTINCT id) FROM t").await, "0");
}
