//! A data path belongs to one catalog.

use std::fs;

use rowlake::{Cleanup, ErrorKind, Lake};

use crate::support::{MARK, ORPHAN, Place, Sql, assert_error, assert_sound, files_under};

on_both!(
    a_copied_catalog_deletes_nothing_until_it_claims_the_path,
    a_copy_that_is_the_first_to_mark_the_path_deletes_nothing,
    a_copied_catalog_does_not_replace_the_backup,
    no_lake_is_made_over_one_that_has_no_files_yet,
    nothing_is_written_beneath_an_unmounted_disk,
    a_lake_without_a_mark_gets_one_where_its_files_are,
    the_sweep_leaves_a_lake_within_the_data_path,
);

async fn a_copied_catalog_deletes_nothing_until_it_claims_the_path(place: Place) {
    let elsewhere = place.folder.path().join("data");
    let lake = place.builder().with_data_path(&elsewhere).open().await.unwrap();
    lake.run("CREATE TABLE t AS FROM range(20); INSERT INTO t FROM range(20)").await;
    let copy = place.copy_of_catalog().await;
    // A copied lease would keep files for its last minute.
    copy.raw("DELETE FROM rowlake_lease").await;
    lake.run("INSERT INTO t FROM range(20)").await;

    let staging = Lake::open(&copy.catalog).await.unwrap();
    assert_eq!(staging.one("INSERT INTO t FROM range(30); OPTIMIZE t; SELECT count(*) FROM t").await, "70");
    let before = files_under(&elsewhere);
    for sql in [
        "CALL cleanup_old_files(cleanup_all => true)",
        "CALL delete_orphaned_files(cleanup_all => true)",
        "VACUUM RETAIN 0 HOURS",
        "PURGE FROM t WHERE value = 1",
    ] {
        staging.fails(sql, ErrorKind::Invalid, "CALL claim_data_path()").await;
    }
    assert_eq!(files_under(&elsewhere), before);
    assert_sound(&lake).await;

    staging.run("CALL claim_data_path()").await;
    assert_error(lake.delete_orphaned_files(&Cleanup::all()).await, ErrorKind::Invalid, "belongs to catalog");
    assert_eq!(staging.cleanup_old_files(&Cleanup::all()).await.unwrap().len(), 3);
}

async fn a_copy_that_is_the_first_to_mark_the_path_deletes_nothing(place: Place) {
    let data = place.folder.path().join("data");
    let lake = place.builder().with_data_path(&data).open().await.unwrap();
    lake.run("CREATE TABLE t AS FROM range(20)").await;
    let copy = place.copy_of_catalog().await;
    lake.run("CREATE TABLE later AS FROM range(20)").await;
    lake.close().await.unwrap();
    for (catalog, is_copy) in [(&copy, true), (&place, false)] {
        catalog.raw("DELETE FROM rowlake_meta WHERE key = 'marked_at'; DELETE FROM rowlake_lease").await;
        fs::remove_file(data.join(MARK)).and_then(|()| fs::write(data.join(format!("{ORPHAN}.parquet")), "")).unwrap();
        let swept = Lake::open(&catalog.catalog).await.unwrap().delete_orphaned_files(&Cleanup::all()).await;
        match is_copy {
            true => drop(assert_error(swept, ErrorKind::Invalid, "new file main/later/")),
            false => assert_eq!(swept.unwrap().len(), 1),
        }
    }
}

async fn a_copied_catalog_does_not_replace_the_backup(place: Place) {
    let (data, backup) = (place.folder.path().join("data"), place.folder.path().join("backup"));
    let lake = place.builder().with_data_path(&data).open().await.unwrap();
    lake.run("CREATE TABLE t AS FROM range(20)").await;
    lake.backup(&backup).await.unwrap();
    let copy = place.copy_of_catalog().await;
    let staging = Lake::open(&copy.catalog).await.unwrap();
    assert_error(staging.backup(&backup).await, ErrorKind::Invalid, "CALL claim_data_path()");
    // A standby keeps a backup of its own.
    for copied in [1, 0] {
        assert_eq!(staging.backup(copy.folder.path().join("backup")).await.unwrap().files_copied, copied);
    }
    staging.run("CALL claim_data_path()").await;
    staging.backup(&backup).await.unwrap();
}

#[tokio::test]
async fn a_copy_that_takes_the_catalogs_name_does_not_take_its_folder() {
    let place = Place::sqlite();
    place.with("CREATE TABLE t AS FROM range(20)").await.close().await.unwrap();
    let renamed = place.folder.path().join("prod.sqlite");
    fs::rename(&place.catalog, &renamed).and_then(|()| fs::copy(&renamed, &place.catalog)).unwrap();
    place.open().await.fails("DROP TABLE t; VACUUM RETAIN 0 HOURS", ErrorKind::Invalid, "CALL claim_data_path()").await;
    let owner = Lake::builder(&renamed).with_data_path(place.data_path()).open().await.unwrap();
    assert_eq!(owner.one("SELECT sum(value) FROM t").await, "190");
    owner.run("DROP TABLE t; VACUUM RETAIN 0 HOURS").await;
}

async fn no_lake_is_made_over_one_that_has_no_files_yet(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT 1").await;
    let (other, backup) = (place.another(), place.folder.path().join("backup"));
    assert_error(other.builder().with_data_path(place.data_path()).open().await, ErrorKind::AlreadyExists, MARK);
    lake.backup(&backup).await.unwrap();
    let restored = other.builder().with_data_path(place.data_path()).restore(&backup).await;
    assert_error(restored, ErrorKind::AlreadyExists, "another lake's");
}

async fn nothing_is_written_beneath_an_unmounted_disk(place: Place) {
    let (mount, away) = (place.folder.path().join("mount"), place.folder.path().join("away"));
    let lake = place.builder().with_data_path(mount.join("lake")).open().await.unwrap();
    lake.run("CREATE TABLE t AS SELECT 1 AS id").await;
    fs::rename(&mount, &away).and_then(|()| fs::create_dir(&mount)).unwrap();
    for handle in [&lake, &Lake::open(&place.catalog).await.unwrap()] {
        handle.fails("CALL flush_inlined_data()", ErrorKind::Unavailable, "mounted").await;
        handle.fails("INSERT INTO t FROM range(20)", ErrorKind::Unavailable, "mounted").await;
        handle.run("INSERT INTO t VALUES (2)").await;
    }
    fs::remove_dir(&mount).and_then(|()| fs::rename(&away, &mount)).unwrap();
    assert_eq!(lake.one("CALL flush_inlined_data(); SELECT sum(id) FROM t").await, "5");
}

async fn a_lake_without_a_mark_gets_one_where_its_files_are(place: Place) {
    place.with("CREATE TABLE t AS FROM range(20)").await.close().await.unwrap();
    let (mark, away) = (place.data_path().join(MARK), place.folder.path().join("away"));
    place.raw("DELETE FROM rowlake_meta WHERE key = 'marked_at'").await;
    fs::remove_file(&mark).and_then(|()| fs::rename(place.data_path(), &away)).unwrap();
    place.open().await.fails("INSERT INTO t FROM range(20)", ErrorKind::Unavailable, "lacks the lake's mark").await;
    fs::rename(&away, place.data_path()).unwrap();
    place.builder().read_only(true).open().await.unwrap();
    assert!(!mark.exists());
    place.open().await;
    assert!(mark.exists());
}

async fn the_sweep_leaves_a_lake_within_the_data_path(place: Place) {
    let (outer, other) = (place.with("CREATE TABLE t AS FROM range(20)").await, place.another());
    let inner = other.builder().with_data_path(place.data_path().join("inner")).open().await.unwrap();
    inner.run("CREATE TABLE t AS FROM range(30)").await;
    fs::write(place.data_path().join(format!("{ORPHAN}.parquet")), "").unwrap();
    assert_eq!(outer.delete_orphaned_files(&Cleanup::all()).await.unwrap().len(), 1);
    assert_sound(&inner).await;
}

#[tokio::test]
async fn a_lake_that_is_copied_with_its_folder_needs_no_claim() {
    let (place, copy) = (Place::sqlite(), Place::sqlite());
    place.with("CREATE TABLE t AS FROM range(20); INSERT INTO t FROM range(20)").await.close().await.unwrap();
    crate::support::copy_folder(place.folder.path(), copy.folder.path());
    Lake::open(&copy.catalog).await.unwrap().run("OPTIMIZE t; VACUUM RETAIN 0 HOURS").await;
    assert_eq!([place.objects().len(), copy.objects().len()], [2, 1]);
}
