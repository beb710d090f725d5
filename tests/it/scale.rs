//! Maintenance at sizes where work that is not bounded would show.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rowlake::{Cleanup, Compaction, Expiry, Lake, SnapshotId};

use crate::support::{ORPHAN, Place, Sql, ids};

on_both!(
    a_long_history_expires_beside_a_writer,
    a_huge_folder_is_swept_beside_a_writer,
    wide_sorted_files_in_many_partitions_are_merged_beside_a_writer,
);

/// Does a job while a writer appends to table `live`, and returns how many appends went through meanwhile.
async fn beside_a_writer<T>(lake: &Lake, job: impl Future<Output = T>) -> (T, i64) {
    let done = AtomicBool::new(false);
    let writer = async {
        let mut count = 0;
        while !done.load(SeqCst) {
            lake.append("live", ids([count])).await.unwrap();
            count += 1;
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        count
    };
    let (outcome, count) = tokio::join!(futures::FutureExt::inspect(job, |_| done.store(true, SeqCst)), writer);
    assert_eq!(lake.one("SELECT count(*) FROM live").await, count.to_string());
    (outcome, count)
}

async fn a_long_history_expires_beside_a_writer(place: Place) {
    place.with("CREATE TABLE live (id BIGINT)").await;
    place
        .raw("INSERT INTO ducklake_snapshot WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
              SELECT i, snapshot_time, schema_version, next_catalog_id, next_file_id FROM n, ducklake_snapshot WHERE snapshot_id = 1")
        .await;
    let (lake, expiry) = (place.open().await, Expiry::older_than(std::time::SystemTime::now()));
    lake.create_tag("kept", SnapshotId(1000)).await.unwrap();
    lake.run("CREATE TABLE newest (id INT)").await;
    let (expired, appends) = beside_a_writer(&lake, lake.expire_snapshots(&expiry)).await;
    assert_eq!(expired.unwrap().len(), 100_000);
    assert!(appends > 10, "the writer got in between the steps only {appends} times");
    assert_eq!(place.raw("SELECT snapshot_id FROM ducklake_snapshot ORDER BY 1 LIMIT 2").await, ["1000", "100001"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sorted_table_four_times_the_memory_limit_is_merged_beside_a_writer() {
    let place = Place::sqlite();
    place
        .with(
            "CREATE TABLE live (id BIGINT); CREATE TABLE t (id BIGINT, p INT, s VARCHAR) PARTITIONED BY (p) SORTED BY (id);
             CALL set_option('parquet_compression', 'uncompressed')",
        )
        .await
        .run(&String::from_iter((0..10).map(|round| {
            format!("INSERT INTO t SELECT value * 10 + {round}, value % 2, value || repeat('{round}', 2000) FROM range(7000);")
        })))
        .await;
    let lake = place.builder().with_memory_limit(32 << 20).open().await.unwrap();
    assert_eq!(lake.one("SELECT sum(data_file_size_bytes) > 4 * 32 * 1024 * 1024 FROM list_files('t')").await, "true");
    let (merged, _) = beside_a_writer(&lake, lake.merge_adjacent_files(&Compaction::default())).await;
    assert_eq!(merged.unwrap().iter().map(|table| (table.files_processed, table.files_created)).next(), Some((20, 2)));
    let in_order = "SELECT count(*) FROM t WHERE file_row_number = id / 20 * 10 + id % 10 AND length(s) > 2000";
    assert_eq!(lake.one(in_order).await, "70000");
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_files_become_one_under_a_memory_limit() {
    let place = Place::sqlite();
    let lake = place.builder().with_memory_limit(32 << 20).open().await.unwrap();
    lake.run("CREATE TABLE live (id BIGINT); CREATE TABLE t (id BIGINT); CALL set_option('parquet_row_group_size', 1); CALL set_option('target_file_size', 1)").await;
    lake.append("t", ids(0..10_000)).await.unwrap();
    lake.run("CALL set_option('parquet_row_group_size', 2500); CALL set_option('target_file_size', '1GB')").await;
    let fresh = place.open().await;
    assert_eq!((fresh.one("FROM t WHERE id = 9000").await, fresh.metrics().files_read), ("9000".into(), 1));
    fresh.close().await.unwrap();
    drop(fresh);
    assert_eq!(beside_a_writer(&lake, lake.one("CALL merge_adjacent_files()")).await.0, "main t 10000 1");
    assert_eq!(lake.one("SELECT count(*) FROM t WHERE id = rowid AND id = file_row_number").await, "10000");
    assert_eq!(lake.one("SELECT count(*) FROM cleanup_old_files(cleanup_all => true)").await, "10020");
}

async fn a_huge_folder_is_swept_beside_a_writer(place: Place) {
    let lake = place.with("CALL set_option('data_inlining_row_limit', 0); CREATE TABLE live (id BIGINT)").await;
    let folder = place.data_path().join("main/live");
    std::fs::create_dir_all(&folder).unwrap();
    (0..11_000).for_each(|number| std::fs::write(folder.join(format!("{ORPHAN}-{number}.parquet")), "").unwrap());
    let (swept, appends) = beside_a_writer(&lake, lake.delete_orphaned_files(&Cleanup::all())).await;
    assert_eq!((swept.unwrap().len(), place.objects().len() as i64), (11_000, appends));
    assert!(appends > 1, "the writer never got in");
}

async fn wide_sorted_files_in_many_partitions_are_merged_beside_a_writer(place: Place) {
    let lake = place.builder().with_memory_limit(32 << 20).open().await.unwrap();
    let wide = String::from_iter((0..8).map(|column| format!(", value || repeat('{column}', 2500) AS s{column}")));
    lake.run(&format!(
        "CREATE TABLE live (id BIGINT);
         CREATE TABLE t PARTITIONED BY (p) SORTED BY (id) TBLPROPERTIES (parquet_row_group_size = 1, target_file_size = 1)
         AS SELECT value AS id, value % 20 AS p {wide} FROM range(400);
         ALTER TABLE t UNSET TBLPROPERTIES (parquet_row_group_size, target_file_size), SET SORTED BY (id DESC)"
    ))
    .await;
    let (report, appends) = beside_a_writer(&lake, lake.one("CALL merge_adjacent_files('t')")).await;
    assert_eq!((&*report, appends > 1), ("main t 400 20", true));
    let in_order = "SELECT count(*) FROM t WHERE file_row_number = 19 - id / 20 AND s7 = id || repeat('7', 2500)";
    assert_eq!(lake.one(in_order).await, "400");
}
