//! Backups, restores and repairs where files are missing or damaged.

use std::fs;
use std::path::{Path, PathBuf};

use rowlake::{ErrorKind, Repair};

use crate::support::{Place, Sql, assert_error, assert_sound, files_under, rot};

on_both!(
    a_rotten_copy_is_not_restored_and_is_mended_by_the_next_backup,
    a_backup_saves_all_that_is_whole_and_keeps_the_last_whole_one,
    lost_files_are_taken_from_a_backup,
    lost_files_are_dropped_only_when_asked,
    lost_deletes_never_bring_rows_back,
);

const TABLE: &str = "CREATE TABLE t AS FROM range(100); INSERT INTO t FROM range(100, 150)";
const SUM: &str = "SELECT count(*), sum(value) FROM t";

fn name(file: &Path) -> &str {
    file.file_name().unwrap().to_str().unwrap()
}

fn copies(backup: &Path) -> Vec<PathBuf> {
    files_under(&backup.join("lake.sqlite.files"))
}

async fn a_rotten_copy_is_not_restored_and_is_mended_by_the_next_backup(place: Place) {
    let (lake, backup) = (place.with(TABLE).await, place.folder.path().join("backup"));
    lake.backup(&backup).await.unwrap();
    rot(&copies(&backup)[0]);
    let target = place.another();
    assert_error(target.builder().restore(&backup).await, ErrorKind::Corrupt, name(&copies(&backup)[0]));
    target.open().await.fails(SUM, ErrorKind::Corrupt, "missing").await;
    assert_eq!(lake.backup(&backup).await.unwrap().files_copied, 1);

    let mut catalog = fs::read(backup.join("lake.sqlite")).unwrap();
    *catalog.last_mut().unwrap() ^= 1;
    fs::write(backup.join("lake.sqlite"), catalog).unwrap();
    assert_error(place.another().builder().restore(&backup).await, ErrorKind::Corrupt, "lake.sqlite of backup");
    lake.backup(&backup).await.unwrap();
    let target = place.another();
    assert_eq!(target.builder().restore(&backup).await.unwrap().one(SUM).await, "150 11175");
}

async fn a_backup_saves_all_that_is_whole_and_keeps_the_last_whole_one(place: Place) {
    let (lake, backup) = (place.with(TABLE).await, place.folder.path().join("backup"));
    lake.backup(&backup).await.unwrap();
    lake.run("OPTIMIZE t; VACUUM RETAIN 0 HOURS; CREATE TABLE u AS FROM range(30)").await;
    let merged = place.objects().remove(0);
    rot(&merged);
    for _ in 0..2 {
        let error = assert_error(lake.backup(&backup).await, ErrorKind::Corrupt, name(&merged));
        assert!(
            error.to_string().contains("lacks 1 of its 2 files") && error.to_string().contains("whole.sqlite"),
            "{error}"
        );
    }
    let target = place.another();
    assert_error(target.builder().restore(&backup).await, ErrorKind::Corrupt, name(&merged));
    assert_eq!(target.open().await.one("SELECT sum(value) FROM u").await, "435");

    fs::rename(backup.join("whole.sqlite"), backup.join("lake.sqlite")).unwrap();
    let target = place.another();
    assert_eq!(target.builder().restore(&backup).await.unwrap().one(SUM).await, "150 11175");
}

async fn lost_files_are_taken_from_a_backup(place: Place) {
    let (lake, backup) =
        (place.with(&format!("{TABLE}; DELETE FROM t WHERE value < 50")).await, place.folder.path().join("backup"));
    lake.backup(&backup).await.unwrap();
    let files = place.objects();
    fs::remove_file(&files[0]).unwrap();
    files[1..].iter().for_each(|file| rot(file));
    assert_eq!(lake.backup(&backup).await.unwrap().files_copied, 0, "a good copy is never replaced");
    assert_eq!(lake.repair(&Repair::default()).await.unwrap().lost.len(), 3);
    let done = lake.repair(&Repair::default().with_backup(&backup).drop_lost(true)).await.unwrap();
    assert_eq!([done.restored.len(), done.dropped.len(), done.lost.len()], [3, 0, 0]);
    assert_eq!(lake.one(SUM).await, "100 9950");
    assert_sound(&lake).await;
}

async fn lost_files_are_dropped_only_when_asked(place: Place) {
    let backup = place.folder.path().join("backup");
    let lake = place.with("CREATE TABLE gone AS FROM range(20); DROP TABLE gone").await;
    lake.backup(&backup).await.unwrap();
    lake.run(&format!("{TABLE}; DELETE FROM t WHERE value = 3")).await;
    [&place.objects()[..2], &copies(&backup)].concat().iter().for_each(|file| fs::remove_file(file).unwrap());
    assert_eq!(lake.repair(&Repair::default().with_backup(&backup)).await.unwrap().lost.len(), 2);

    let done = lake.repair(&Repair::default().drop_lost(true)).await.unwrap();
    let told =
        done.dropped.iter().map(|file| format!("{} {} {} {:?}", file.table, file.rows, file.was_current, file.bounds));
    assert_eq!(
        Vec::from_iter(told),
        [r#"gone 20 false [("value", "0", "19")]"#, r#"t 100 true [("value", "0", "99")]"#]
    );
    assert_eq!(lake.one(SUM).await, "50 6225");
    assert_sound(&lake).await;
    lake.backup(&backup).await.unwrap();
}

async fn lost_deletes_never_bring_rows_back(place: Place) {
    let lake = place.with(&format!("{TABLE}; DELETE FROM t WHERE value < 20; DELETE FROM t WHERE value < 40")).await;
    let (files, drop_lost) = (place.objects(), Repair::default().drop_lost(true));
    fs::remove_file(&files[2]).unwrap();
    let done = lake.repair(&drop_lost).await.unwrap();
    assert!(done.dropped.is_empty() && done.lost[0].to_string().contains("snapshots 3 to 3"), "{done:?}");
    lake.run("CALL expire_snapshots(versions => [3])").await;
    fs::remove_file(&files[3]).unwrap();
    assert_eq!(lake.repair(&drop_lost).await.unwrap().dropped.len(), 1);
    assert_eq!(lake.one(SUM).await, "50 6225");
    assert!(files[0].exists());
    assert_sound(&lake).await;
}

#[cfg(all(feature = "s3", feature = "cli"))]
mod s3 {
    use super::*;

    on_both!(
        #[ignore = "needs an S3 server: use tests/run"]
        a_backup_goes_to_a_store_and_comes_back
    );

    async fn a_backup_goes_to_a_store_and_comes_back(place: Place) {
        let (lake, backup) = (place.with(TABLE).await, Place::sqlite().on_s3().data_path());
        assert_error(place.another().builder().restore(&backup).await, ErrorKind::NotFound, "no backup");
        assert_eq!(lake.backup(&backup).await.unwrap().files_copied, 2);
        lake.run("INSERT INTO t FROM range(150, 200); INSERT INTO t VALUES (200)").await;
        assert_eq!(lake.backup(&backup).await.unwrap().files_copied, 1);
        assert_error(place.another().open().await.backup(&backup).await, ErrorKind::Invalid, "another lake");
        assert_error(lake.backup(backup.parent().unwrap()).await, ErrorKind::Invalid, "neither empty nor a backup");
        for target in [place.another(), place.another().on_s3()] {
            assert_eq!(target.builder().restore(&backup).await.unwrap().one(SUM).await, "201 20100");
        }
        fs::remove_file(&place.objects()[0]).unwrap();
        assert_eq!(lake.repair(&Repair::default().with_backup(&backup)).await.unwrap().restored.len(), 1);
    }
}
