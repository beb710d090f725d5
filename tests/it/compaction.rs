//! Merging and rewriting files, beside writers.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rowlake::{Compaction, ErrorKind, Lake};

use crate::support::store::TestStore;
use crate::support::{Place, Sql, eventually, files_kept, ids};

on_both!(
    deletes_during_a_compaction_are_carried_over,
    an_open_transaction_finds_its_moved_rows,
    of_two_merges_one_takes_the_files,
    a_stream_of_updates_cannot_starve_a_merge,
    merging_converges_across_layouts,
    limits_choose_the_files,
    z_order_prunes_by_either_column,
    merges_of_different_files_both_commit,
    sixteen_writers_append_while_a_merge_commits,
);

const TWO_FILES: &str = "CREATE TABLE t AS SELECT value AS id FROM range(50); INSERT INTO t FROM range(50, 100); DELETE FROM t WHERE id IN (0, 50)";

async fn files(lake: &Lake) -> String {
    lake.one("SELECT count(*) FROM list_files('t')").await
}

async fn deletes_during_a_compaction_are_carried_over(place: Place) {
    for job in ["merge_adjacent_files()", "rewrite_data_files(delete_threshold => 0)"] {
        let place = place.another();
        let ((lake, store), call) = (TestStore::lake(&place).await, format!("CALL {job}"));
        let other_writer = place.with(TWO_FILES).await;
        let gate = store.gate.write().await;
        let meanwhile = async {
            store.write_begun(0).await;
            other_writer
                .run("UPDATE t SET id = -1 WHERE id = 1; DELETE FROM t WHERE id >= 80; CALL flush_inlined_data()")
                .await;
            drop(gate);
        };
        assert_eq!(tokio::join!(lake.one(&call), meanwhile).0, "main t 2 1");
        assert_eq!(store.writes.load(SeqCst), 2, "the rows are written once, and then their deletions");
        for lake in [lake, place.open().await] {
            for (version, expected) in [(2, "100 0"), (3, "98 1"), (4, "98 -1"), (5, "78 -1"), (7, "78 -1")] {
                assert_eq!(
                    lake.one(&format!("SELECT count(*), min(id) FROM t AT (VERSION => {version})")).await,
                    expected,
                    "{job}"
                );
            }
            assert_eq!(lake.one("SELECT count(*), max(snapshot_id) FROM table_changes('t', 4, 7)").await, "22 5");
        }
    }
}

async fn an_open_transaction_finds_its_moved_rows(place: Place) {
    let lake = place.with(TWO_FILES).await;
    let (mut winner, mut loser) = (lake.session(), lake.session());
    winner.run("BEGIN; UPDATE t SET id = -7 WHERE id = 7").await;
    loser.run("BEGIN; DELETE FROM t WHERE id = 8").await;
    lake.run("UPDATE t SET id = -8 WHERE id = 8; OPTIMIZE t; CALL rewrite_data_files(delete_threshold => 0); VACUUM RETAIN 0 HOURS").await;
    assert_eq!(winner.one("SELECT count(*), min(id) FROM t").await, "98 -7");
    winner.run("COMMIT").await;
    loser.fails("COMMIT", ErrorKind::Conflict, "changed the same rows").await;
    assert_eq!(lake.run("SELECT id, rowid FROM t WHERE abs(id) IN (7, 8) ORDER BY id").await, ["-8 8", "-7 7"]);
}

async fn of_two_merges_one_takes_the_files(place: Place) {
    let (lake, store) = TestStore::lake(&place).await;
    let (other_writer, gate) = (place.with(TWO_FILES).await, store.gate.write().await);
    let meanwhile = async {
        store.write_begun(0).await;
        other_writer.run("CALL merge_adjacent_files()").await;
        drop(gate);
    };
    assert!(tokio::join!(lake.run("CALL merge_adjacent_files()"), meanwhile).0.is_empty());
    assert_eq!((lake.one("SELECT count(*) FROM t").await, place.objects().len()), ("98".into(), 4));
}

async fn a_stream_of_updates_cannot_starve_a_merge(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT value AS id, 0 AS n FROM range(5000); INSERT INTO t SELECT value, 0 FROM range(5000, 10000)").await;
    let (other_writer, merged) = (place.open().await, AtomicBool::new(false));
    let updates = async {
        let mut count = 0;
        while !merged.load(SeqCst) {
            other_writer.run(&format!("UPDATE t SET n = n + 1 WHERE id = {}", count * 7919 % 10_000)).await;
            count += 1;
        }
        count
    };
    let merge = async {
        let report = lake.one("CALL merge_adjacent_files()").await;
        merged.store(true, SeqCst);
        report
    };
    let (count, report) = tokio::join!(updates, merge);
    assert_eq!(
        (report, lake.one("SELECT count(*), sum(n) FROM t").await),
        ("main t 2 1".into(), format!("10000 {count}"))
    );
}

async fn merging_converges_across_layouts(place: Place) {
    let lake = place
        .with("CREATE TABLE t (id BIGINT, gone INT DEFAULT 5); CALL set_option('parquet_compression', 'gzip')")
        .await;
    for round in 0..12 {
        lake.append("t", ids(round * 20..round * 20 + 20)).await.unwrap();
        if round % 3 == 1 {
            lake.run(&format!("ALTER TABLE t ADD c{round} INT DEFAULT {round}; ALTER TABLE t DROP IF EXISTS gone"))
                .await;
        }
        lake.merge_adjacent_files(&Compaction::default()).await.unwrap();
        assert!(["1", "2"].contains(&&*files(&lake).await), "round {round}");
    }
    assert_eq!(lake.one("SELECT count(*), count(*) FILTER (WHERE id = rowid), sum(c10) FROM t").await, "240 240 2400");
    assert_eq!(lake.one("SELECT sum(gone) FROM t AT (VERSION => 3)").await, "200");
    let newest = std::fs::File::open(place.objects().last().unwrap()).unwrap();
    let footer = parquet::file::metadata::ParquetMetaDataReader::new().parse_and_finish(&newest).unwrap();
    assert!(matches!(footer.row_group(0).column(0).compression(), parquet::basic::Compression::GZIP(_)));

    // Once their history has expired, rewritten files merge with the others.
    lake.run("INSERT INTO t (id) FROM range(20); VACUUM RETAIN 0 HOURS; OPTIMIZE t").await;
    assert_eq!(files(&lake).await, "1");
}

async fn limits_choose_the_files(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT, p INT) PARTITIONED BY (p)").await;
    lake.run(&"INSERT INTO t SELECT value, value % 3 FROM range(30);".repeat(2)).await;
    let merged = async |limits: Compaction| {
        lake.merge_adjacent_files(&limits).await.unwrap().iter().map(|table| table.files_processed).sum::<u64>()
    };
    let all = Compaction::default().with_table("main.t");
    assert_eq!(merged(all.clone().with_min_file_size(1 << 20)).await, 0);
    assert_eq!(merged(all.clone().with_max_file_size(10)).await, 0);
    assert_eq!(merged(all.clone().with_filter("p = 2")).await, 2);
    assert_eq!(merged(all.with_max_compacted_files(1)).await, 2);
    assert_eq!(
        lake.run("SELECT split_part(data_file, '/', -2) FROM list_files('t') ORDER BY 1").await,
        ["p=0", "p=1", "p=1", "p=2"]
    );
    assert_eq!(files_kept(&place.open().await, "FROM t WHERE p = 0").await, "1 of 4");
    lake.run("DELETE FROM t WHERE p = 0 AND id < 15").await;
    for (share, files) in [(0.6, 0), (0.5, 1)] {
        let report = lake.rewrite_data_files(&Compaction::default().with_delete_threshold(share)).await.unwrap();
        assert_eq!(report.iter().map(|table| table.files_processed).sum::<u64>(), files);
    }
}

async fn z_order_prunes_by_either_column(place: Place) {
    let lake =
        place.with("CREATE TABLE t AS SELECT value % 64 AS x, 'y' || (100 + value / 64) AS y FROM range(4096)").await;
    lake.run("CALL set_option('parquet_row_group_size', 256); CALL set_option('target_file_size', 1)").await;
    assert_eq!(lake.one("OPTIMIZE t ZORDER BY (x, y)").await, "main t 1 16");
    for filter in ["x = 3", "y = 'y150'"] {
        assert_eq!(files_kept(&lake, &format!("FROM t WHERE {filter}")).await, "4 of 16");
    }
    assert_eq!(lake.one("SELECT count(*) FROM t WHERE x = rowid % 64").await, "4096");
}

async fn merges_of_different_files_both_commit(place: Place) {
    let (lake, store) = TestStore::lake(&place).await;
    let other_writer = place.with("CREATE TABLE t (id BIGINT, p INT) PARTITIONED BY (p)").await;
    other_writer.run(&"INSERT INTO t SELECT value, value % 2 FROM range(30);".repeat(2)).await;
    let gate = store.gate.write().await;
    let meanwhile = async {
        store.write_begun(0).await;
        let report = other_writer.one("OPTIMIZE t WHERE p = 1").await;
        drop(gate);
        report
    };
    assert_eq!(<[_; 2]>::from(tokio::join!(lake.one("OPTIMIZE t WHERE p = 0"), meanwhile)), ["main t 2 1"; 2]);
    assert_eq!((files(&lake).await, store.writes.load(SeqCst)), ("2".into(), 1));
    assert_eq!(other_writer.one("SELECT count(DISTINCT rowid), sum(id) FROM t").await, "60 870");
}

async fn sixteen_writers_append_while_a_merge_commits(place: Place) {
    let (lake, store) = TestStore::lake(&place).await;
    place.with(TWO_FILES).await;
    let (gate, merged) = (store.gate.write().await, AtomicBool::new(false));
    let counts = [const { AtomicUsize::new(0) }; 16];
    let writers = counts.iter().map(async |count| {
        store.write_begun(0).await;
        let writer = place.open().await;
        while !merged.load(SeqCst) {
            writer.append("t", ids([-1])).await.unwrap();
            count.fetch_add(1, SeqCst);
        }
    });
    let opening = async {
        eventually("appends by every writer", async || counts.iter().all(|count| count.load(SeqCst) > 2)).await;
        drop(gate);
    };
    let merge = async {
        assert_eq!(lake.one("CALL merge_adjacent_files()").await, "main t 2 1");
        merged.store(true, SeqCst);
    };
    tokio::join!(futures::future::join_all(writers), opening, merge);
    let rows = 98 + counts.iter().map(|count| count.load(SeqCst)).sum::<usize>();
    assert_eq!(lake.one("SELECT count(id), count(DISTINCT rowid) FROM t").await, format!("{rows} {rows}"));
    assert_eq!(store.writes.load(SeqCst), 2, "no file is written again for an append");
}
