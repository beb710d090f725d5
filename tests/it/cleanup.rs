//! Expiring snapshots and deleting files.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use rowlake::{Cleanup, ErrorKind, Expiry, Lake};

use crate::support::store::TestStore;
use crate::support::{ORPHAN, Place, Sql, TestClock, files_under, ids, lines};

on_both!(
    expiry_leaves_live_data,
    a_retention_keeps_the_snapshot_that_it_began_with,
    a_time_whose_snapshot_expired_is_an_error,
    a_running_query_keeps_its_files,
    deleted_files_leave_the_cache,
    another_processs_expiry_is_an_error_and_not_a_short_result,
    cleanup_resumes_and_really_deletes,
    registered_files_are_not_ours_to_delete,
    the_sweep_takes_only_orphans,
    the_sweep_spares_a_write_in_progress,
    the_catalog_returns_to_its_first_size,
    expiry_compares_instants,
    a_lake_of_steady_size_keeps_a_cache_of_steady_size,
);

const HOUR: Duration = Duration::from_secs(3600);

async fn expire_all(lake: &Lake) -> usize {
    lake.expire_snapshots(&Expiry::older_than(SystemTime::now() + HOUR)).await.unwrap().len()
}

async fn expiry_leaves_live_data(place: Place) {
    let lake = place.with("CREATE TABLE a AS FROM range(20); ALTER TABLE a RENAME TO t; INSERT INTO t FROM range(20); INSERT INTO t VALUES (1)").await;
    assert_eq!(expire_all(&lake).await, 4);
    assert!(lake.cleanup_old_files(&Cleanup::all()).await.unwrap().is_empty());
    assert_eq!(lake.one("OPTIMIZE t").await, "main t 3 1");
    assert!(lake.cleanup_old_files(&Cleanup::default()).await.unwrap().is_empty(), "they are kept for two days");
    assert_eq!(lake.cleanup_old_files(&Cleanup::all()).await.unwrap().len(), 3);
    assert_eq!((place.open().await.one("SELECT count(*) FROM t").await, place.objects().len()), ("41".into(), 1));
}

async fn a_retention_keeps_the_snapshot_that_it_began_with(place: Place) {
    let (lake, clock) = TestClock::lake(place.builder()).await;
    lake.run("CREATE TABLE t AS FROM range(20); INSERT OVERWRITE t FROM range(30); CALL set_option('expire_older_than', '1 day')").await;
    clock.advance(48 * HOUR);
    lake.run("TRUNCATE t").await;
    assert_eq!(lake.one("VACUUM t DRY RUN").await, "0 2 0 0 0");
    assert_eq!(lake.one("VACUUM t").await, "0 2 0 0 1");
    assert_eq!(lake.at(clock.now() - HOUR).await.unwrap().one("SELECT count(*) FROM t").await, "30");
    clock.advance(24 * HOUR);
    assert_eq!(lake.one("CHECKPOINT").await, "0 1 0 0 0");
    clock.advance(48 * HOUR);
    assert_eq!((lake.checkpoint().await.unwrap().deleted.len(), place.objects().len()), (1, 0));
}

async fn a_running_query_keeps_its_files(place: Place) {
    let lake = place.with("CREATE TABLE t AS FROM range(20); INSERT INTO t FROM range(20)").await;
    let query = async || lake.session().sql("SELECT sum(value) FROM t").await.unwrap();
    let (unplanned, planned) = (query().await, query().await.create_physical_plan().await.unwrap());
    lake.run("OPTIMIZE t; TRUNCATE t; VACUUM RETAIN 0 HOURS; CALL delete_orphaned_files(cleanup_all => true)").await;
    assert_eq!(lines(unplanned).await.unwrap(), ["380"]);
    lake.run("VACUUM RETAIN 0 HOURS").await;
    assert_eq!(place.objects().len(), 2);
    let rows = rowlake::datafusion::physical_plan::collect(planned, Default::default()).await.unwrap();
    assert_eq!(rows[0].column(0), ids([380]).column(0));
    crate::support::eventually("the last files' deletion", async || {
        lake.run("VACUUM RETAIN 0 HOURS").await;
        place.objects().is_empty()
    })
    .await;
}

async fn another_processs_expiry_is_an_error_and_not_a_short_result(place: Place) {
    let lake =
        place.with("CREATE TABLE t AS FROM range(20); CALL create_tag('old'); INSERT OVERWRITE t FROM range(30)").await;
    lake.close().await.unwrap();
    // It takes no lease.
    let lake = place.builder().read_only(true).open().await.unwrap();
    let mut stale = lake.session();
    stale.run("BEGIN").await;
    place.with("INSERT OVERWRITE t FROM range(40); VACUUM RETAIN 0 HOURS").await;
    // This caches a table state that reaches back past the transaction's snapshot, and lacks its file.
    assert_eq!(lake.one("SELECT count(*) FROM t AT (TAG => 'old')").await, "20");
    stale.fails("SELECT count(*) FROM t", ErrorKind::Conflict, "snapshot 2 expired").await;
}

async fn cleanup_resumes_and_really_deletes(place: Place) {
    let folder = place.folder.path().join("a b%2F");
    let lake = place.builder().with_data_path(&folder).open().await.unwrap();
    lake.run("CREATE TABLE t (p VARCHAR) PARTITIONED BY (p); INSERT INTO t SELECT '50% #' || (value % 3) FROM range(30); DROP TABLE t").await;
    expire_all(&lake).await;
    let paths: Vec<_> = files_under(&folder).iter().map(|path| path.display().to_string()).collect();
    assert_eq!(lake.run("FROM cleanup_old_files(cleanup_all => true, dry_run => true) ORDER BY path").await, paths);
    fs::remove_file(&paths[0]).unwrap();
    assert_eq!(lake.run("FROM cleanup_old_files(cleanup_all => true) ORDER BY path").await, paths);
    assert_eq!((paths.len(), files_under(&folder).len()), (3, 0));
    assert_eq!(place.raw("SELECT count(*) FROM ducklake_files_scheduled_for_deletion").await, ["0"]);
}

async fn registered_files_are_not_ours_to_delete(place: Place) {
    let lake = place.with("CREATE TABLE source AS FROM range(20); CREATE TABLE t (value BIGINT)").await;
    let copies = ["a", "b", "c"].map(|name| place.folder.path().join(format!("lake.sqlite.files-{name}.parquet")));
    let add = async |copy: &std::path::Path| {
        fs::copy(&place.objects()[0], copy).unwrap();
        lake.run(&format!("CALL add_data_files('t', '{}')", copy.display())).await;
    };
    add(&copies[0]).await;
    add(&copies[1]).await;
    lake.run("OPTIMIZE t").await;
    add(&copies[2]).await;
    // DuckDB does schedule such files.
    place
        .raw(&format!(
            "INSERT INTO ducklake_files_scheduled_for_deletion VALUES (99, '{}', false, '2020-01-01 00:00:00+00')",
            copies[0].display()
        ))
        .await;
    assert_eq!(lake.one("DROP TABLE t; VACUUM RETAIN 0 HOURS").await, "0 7 0 0 1");
    #[cfg(unix)]
    std::os::unix::fs::symlink(&copies[1], place.data_path().join("link.parquet")).unwrap();
    assert!(lake.delete_orphaned_files(&Cleanup::all()).await.unwrap().is_empty());
    assert!(copies.iter().all(|copy| copy.exists()));
}

async fn the_sweep_takes_only_orphans(place: Place) {
    place.with("CREATE TABLE t AS FROM range(40); DELETE FROM t WHERE value < 20; INSERT INTO t FROM range(20); OPTIMIZE t").await;
    let (root, before) = (place.data_path().display().to_string(), place.objects());
    let theirs = ["notes.sqlite", "sales.parquet", "main/t/ducklake-notes.parquet", "export.parquet#1"];
    theirs.iter().for_each(|name| fs::write(format!("{root}/{name}"), "").unwrap());
    for spelling in [format!("{root}/"), format!("file://{root}"), format!("{root}/main/..")] {
        let (lake, orphan) = (
            place.builder().with_data_path(spelling).open().await.unwrap(),
            format!("{root}/main/{ORPHAN} 100%.parquet"),
        );
        fs::write(&orphan, "").unwrap();
        assert!(lake.delete_orphaned_files(&Cleanup::default()).await.unwrap().is_empty());
        assert_eq!(lake.one("CALL delete_orphaned_files(cleanup_all => true, dry_run => true)").await, orphan);
        assert_eq!(lake.delete_orphaned_files(&Cleanup::all()).await.unwrap(), [orphan]);
        assert_eq!(place.objects().len(), before.len() + theirs.len());
    }
}

#[cfg(unix)]
#[tokio::test]
async fn the_sweep_follows_no_link_out_of_the_data_path() {
    let place = Place::sqlite();
    let (lake, outside) = (place.open().await, place.folder.path().join("outside"));
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join(format!("{ORPHAN}.parquet")), "").unwrap();
    std::os::unix::fs::symlink(&outside, place.data_path().join("link")).unwrap();
    assert!(lake.delete_orphaned_files(&Cleanup::all()).await.unwrap().is_empty());
    assert_eq!(files_under(&outside).len(), 1);
}

async fn deleted_files_leave_the_cache(place: Place) {
    let lake = place.with("CREATE TABLE t AS FROM range(50); DELETE FROM t WHERE value < 20").await;
    assert_eq!(lake.one("SELECT min(value + 1) FROM t").await, "21");
    assert!(lake.metrics().cache_bytes > 0);
    lake.run("DROP TABLE t; VACUUM RETAIN 0 HOURS").await;
    assert_eq!((place.objects().len(), lake.metrics().cache_bytes), (0, 0));
}

async fn the_sweep_spares_a_write_in_progress(place: Place) {
    let (lake, store) = TestStore::lake(&place).await;
    let mut writer = lake.session();
    writer.run("BEGIN; CREATE TABLE t AS FROM range(20)").await;
    assert_eq!(store.writes.load(SeqCst), 1);
    assert!(lake.delete_orphaned_files(&Cleanup::all()).await.unwrap().is_empty());
    assert!(place.open().await.delete_orphaned_files(&Cleanup::all()).await.unwrap().is_empty());
    assert_eq!(writer.one("COMMIT; SELECT sum(value) FROM t").await, "190");
}

async fn the_catalog_returns_to_its_first_size(place: Place) {
    let lake = place.with("CREATE TABLE kept (id INT)").await;
    let sizes = async || {
        let listing = match &place.postgres {
            Some(_) => {
                "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema() AND tablename LIKE 'ducklake%' ORDER BY 1"
            }
            None => "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'ducklake%' ORDER BY 1",
        };
        let mut sizes = Vec::new();
        for table in place.raw(listing).await {
            sizes.push(format!("{table} {}", place.raw(&format!("SELECT count(*) FROM {table}")).await[0]));
        }
        sizes
    };
    expire_all(&lake).await;
    let first = sizes().await;
    let round = "CREATE SCHEMA s; CREATE TABLE s.t (id INT COMMENT 'c', p INT) PARTITIONED BY (p) SORTED BY (id) TBLPROPERTIES (a = b, sort_on_insert = false);
        INSERT INTO s.t VALUES (1, 1); ALTER TABLE s.t ADD x INT; INSERT INTO s.t SELECT value, 1, 1 FROM range(40); DELETE FROM s.t WHERE id < 20;
        DELETE FROM s.t WHERE id = 30; CREATE VIEW s.v AS SELECT 1; CREATE MACRO s.m(a) AS a; DROP SCHEMA s CASCADE;";
    lake.run(&round.repeat(10)).await;
    let short =
        "CREATE TABLE t (id INT); ALTER TABLE t ADD x INT; INSERT INTO t VALUES (1, 1); DELETE FROM t; DROP TABLE t;";
    lake.run(&short.repeat(990)).await;
    lake.run("VACUUM RETAIN 0 HOURS").await;
    assert_eq!((sizes().await, place.objects().len()), (first, 0));

    lake.run(
        "INSERT INTO kept VALUES (1); ALTER TABLE kept ADD a INT; ALTER TABLE kept ADD b INT; VACUUM RETAIN 0 HOURS",
    )
    .await;
    assert_eq!(sizes().await.iter().filter(|size| size.starts_with("ducklake_inlined_data_1_")).count(), 1);
    assert_eq!(
        place.open().await.run("INSERT INTO kept VALUES (2, 2, 2); FROM kept ORDER BY id").await,
        ["1 NULL NULL", "2 2 2"]
    );
}

async fn a_time_whose_snapshot_expired_is_an_error(place: Place) {
    let (lake, clock) = TestClock::lake(place.builder()).await;
    for sql in [
        "CREATE TABLE t AS SELECT 1; CALL create_tag('old')",
        "INSERT INTO t VALUES (2)",
        "INSERT INTO t VALUES (3); VACUUM RETAIN 0 HOURS",
    ] {
        clock.advance(HOUR);
        lake.run(sql).await;
    }
    crate::support::assert_error(
        lake.at(clock.now() - HOUR).await,
        ErrorKind::NotFound,
        "the snapshots after 1 have expired",
    );
    assert_eq!(lake.at(clock.now() - 2 * HOUR).await.unwrap().one("FROM t").await, "1");
}

/// As text, these times are in the opposite order.
async fn expiry_compares_instants(place: Place) {
    let lake = place
        .with(
            "CREATE TABLE t AS SELECT 1; INSERT INTO t VALUES (2); INSERT INTO t VALUES (3); INSERT INTO t VALUES (4)",
        )
        .await;
    for (id, time) in (0..).zip(["20:00:00+11", "15:30:00+05:30", "10:00:00+00", "05:00:00.000001-05", "03:00:00-08"]) {
        place
            .raw(&format!("UPDATE ducklake_snapshot SET snapshot_time = '2024-01-01 {time}' WHERE snapshot_id = {id}"))
            .await;
    }
    for (time, expired) in
        [("09:00:00+00", ""), ("15:30:00+05:30", "0"), ("11:00:00.000001+01", "1 2"), ("02:30:00-08", "3")]
    {
        let call = format!("SELECT snapshot_id FROM expire_snapshots(older_than => '2024-01-01 {time}')");
        assert_eq!(lake.run(&call).await.join(" "), expired, "{time}");
    }
}

async fn a_lake_of_steady_size_keeps_a_cache_of_steady_size(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT)").await;
    let mut sizes = Vec::new();
    for round in 0..24 {
        lake.append("t", ids(round * 10..round * 10 + 10)).await.unwrap();
        lake.run(&format!("DELETE FROM t WHERE id < {round} * 10 - 20; OPTIMIZE t")).await;
        lake.run("CALL rewrite_data_files(delete_threshold => 0); VACUUM RETAIN 0 HOURS").await;
        assert_eq!(lake.one("SELECT max(id + 1) FROM t WHERE id > 0").await, (round * 10 + 10).to_string());
        sizes.push(lake.metrics().cache_bytes);
    }
    let (early, late) = sizes.split_at(8);
    assert!(late.iter().max() <= early.iter().max().map(|most| most * 3 / 2).as_ref(), "{sizes:?}");
    assert_eq!(place.objects().len(), 1);
}

#[cfg(unix)]
#[tokio::test]
async fn the_sweep_of_a_relative_path_spares_the_catalog_in_it() {
    let place = Place::sqlite();
    let (root, here) = (place.folder.path(), std::env::current_dir().unwrap());
    let relative = format!("{}{}", "../".repeat(here.components().count()), root.strip_prefix("/").unwrap().display());
    let lake = Lake::builder(&place.catalog).with_data_path(&relative).open().await.unwrap();
    lake.run("CREATE TABLE t AS FROM range(40); DELETE FROM t WHERE value < 20; INSERT INTO t VALUES (40)").await;
    let before = files_under(root);
    for spelling in [relative.clone(), format!("./{relative}/"), root.display().to_string()] {
        fs::write(root.join(format!("{ORPHAN}.parquet")), "").unwrap();
        let sweeper = Lake::builder(&place.catalog).with_data_path(&spelling).open().await.unwrap();
        assert_eq!(sweeper.delete_orphaned_files(&Cleanup::all()).await.unwrap().len(), 1, "{spelling}");
        assert_eq!(files_under(root), before);
    }
    assert_eq!(lake.one("SELECT sum(value) FROM t").await, "630");
}
