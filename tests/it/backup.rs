//! Backups, restores, and looking for damage.

use std::fs;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rowlake::{Cleanup, ErrorKind, Lake};

use crate::support::store::TestStore;
use crate::support::{Place, Sql, assert_error, eventually, files_under, ids};

on_both!(
    a_restore_has_all_the_history,
    a_backup_is_consistent_beside_writers_and_cleanup,
    nothing_is_overwritten,
    verify_names_each_fault,
);

async fn faults(lake: &Lake, deep: bool) -> Vec<String> {
    lake.verify(deep).await.unwrap().iter().map(ToString::to_string).collect()
}

async fn a_restore_has_all_the_history(place: Place) {
    let lake = place
        .with(
            "CREATE TABLE t AS SELECT value AS id, 'a' || value AS s, [value * -0e0] AS l, value * -0e0 AS z FROM range(100);
             DELETE FROM t WHERE id < 30; DELETE FROM t WHERE id = 50; INSERT INTO t VALUES (100, 'x' || chr(0), NULL, 'NaN');
             UPDATE t SET id = 101 WHERE id = 100; ALTER TABLE t ADD at TIMESTAMPTZ DEFAULT '2020-01-01'; INSERT INTO t (id) VALUES (102);
             CREATE VIEW v AS FROM t; CALL create_tag('a'); CREATE TABLE added (id BIGINT, day INT)",
        )
        .await;
    let (outside, folder) = (place.folder.path().join("in/day=7"), place.folder.path().join("backup"));
    fs::create_dir_all(&outside).unwrap();
    fs::copy(&place.objects()[0], outside.join("a.parquet")).unwrap();
    lake.run(&format!("CALL add_data_files('added', '{}', ignore_extra_columns => true)", outside.display())).await;
    assert_eq!(lake.backup(&folder).await.unwrap().files_copied, 3);
    lake.append_once("p", 5, "t", ids(200..300)).await.unwrap();
    let report = lake.backup(&folder).await.unwrap();
    assert_eq!((report.snapshot.0, report.files, report.files_copied), (11, 4, 1));

    let mut queries: Vec<_> =
        (1..=11).map(|version| format!("SELECT *, rowid FROM t AT (VERSION => {version}) ORDER BY id")).collect();
    queries.extend(
        ["snapshots()", "tags()", "producers()", "v ORDER BY id", "added ORDER BY id"]
            .map(|source| format!("FROM {source}")),
    );
    let mut expected = Vec::new();
    for query in &queries {
        expected.push(lake.run(query).await);
    }
    lake.close().await.unwrap();
    [outside, place.data_path()].iter().for_each(|folder| fs::remove_dir_all(folder).unwrap());
    // Each is restored from a backup of the one before, which moves a PostgreSQL lake to SQLite and back.
    let mut folder = folder;
    for (step, target) in [Place::sqlite(), place.another()].into_iter().enumerate() {
        let restored = target.builder().restore(&folder).await.unwrap();
        folder = place.folder.path().join(format!("backup {step}"));
        restored.backup(&folder).await.unwrap();
        for (query, rows) in queries.iter().zip(&expected) {
            assert_eq!(&restored.run(query).await, rows, "{query}");
        }
        assert_eq!(restored.one("INSERT INTO t (id) VALUES (0); OPTIMIZE t; SELECT count(*) FROM t").await, "172");
        assert_eq!(faults(&restored, true).await, [""; 0]);
    }
}

async fn a_backup_is_consistent_beside_writers_and_cleanup(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT value AS id, 100 AS n FROM range(50)").await;
    let (other_writer, folder, done) = (place.open().await, place.folder.path().join("backup"), AtomicBool::new(false));
    let writing = async {
        while !done.load(SeqCst) {
            other_writer.run("UPDATE t SET n = n + 1 - id * 2 WHERE id < 2; OPTIMIZE t").await;
        }
    };
    let copying = async {
        for _ in 0..3 {
            lake.backup(&folder).await.unwrap();
            let target = Place::sqlite();
            let restored = target.builder().restore(&folder).await.unwrap();
            assert_eq!(
                (restored.one("SELECT count(*), sum(n) FROM t").await, faults(&restored, true).await),
                ("50 5000".into(), vec![])
            );
            lake.run("VACUUM RETAIN 0.001 HOURS").await;
        }
        done.store(true, SeqCst);
    };
    tokio::join!(writing, copying);
    let files = lake.backup(&folder).await.unwrap().files;
    assert_eq!(files_under(&folder).len() as u64, files + 2, "it keeps no file that it does not name");
}

#[cfg(unix)]
#[tokio::test]
async fn a_backup_can_have_a_volume_to_itself_and_stays_private() {
    use std::os::unix::fs::PermissionsExt;
    let place = Place::sqlite();
    let (lake, volume) = (place.with("CREATE TABLE t AS FROM range(20)").await, place.folder.path().join("volume"));
    fs::create_dir_all(volume.join("lost+found")).unwrap();
    lake.backup(&volume).await.unwrap();
    let mode = |name: &str| place.folder.path().join(name).metadata().unwrap().permissions().mode() & 0o777;
    let made = ["lake.sqlite", "lake.sqlite-wal", "volume/lake.sqlite", "volume/lake.sqlite.files"];
    assert_eq!(made.map(mode), [0o600, 0o600, 0o600, 0o700]);
    fs::set_permissions(volume.join("lake.sqlite"), fs::Permissions::from_mode(0o640)).unwrap();
    lake.backup(&volume).await.unwrap();
    assert_eq!(mode("volume/lake.sqlite"), 0o640);
}

async fn nothing_is_overwritten(place: Place) {
    let (lake, other) = (place.with("CREATE TABLE t AS FROM range(20)").await, place.another());
    let folder = place.folder.path().join("backup");
    assert_error(other.builder().restore(&folder).await, ErrorKind::NotFound, "no backup");
    assert_error(lake.backup(place.folder.path()).await, ErrorKind::Invalid, "");
    assert_error(lake.backup(place.data_path().join("copy")).await, ErrorKind::Invalid, "inside the data path");
    lake.backup(&folder).await.unwrap();
    assert_error(
        other.builder().with_data_path(place.data_path()).restore(&folder).await,
        ErrorKind::AlreadyExists,
        "already holds files",
    );
    assert_error(other.open().await.backup(&folder).await, ErrorKind::Invalid, "another lake");
    assert_error(other.builder().restore(&folder).await, ErrorKind::AlreadyExists, "already holds a lake");

    assert_error(
        lake.at(lake.current_snapshot().await.unwrap()).await.unwrap().backup(&folder).await,
        ErrorKind::Invalid,
        "fixed at",
    );

    let copy = place.another();
    let restored = copy.builder().restore(&folder).await.unwrap();
    restored.run("DELETE FROM t").await;
    assert_error(restored.backup(&folder).await, ErrorKind::Invalid, "another lake");

    // The catalog is set back, and then goes another way.
    lake.run("CREATE SCHEMA s").await;
    lake.backup(&folder).await.unwrap();
    place.raw("DELETE FROM ducklake_snapshot WHERE snapshot_id = 2").await;
    place.raw("DELETE FROM ducklake_snapshot_changes WHERE snapshot_id = 2").await;
    assert_error(place.open().await.backup(&folder).await, ErrorKind::Invalid, "later than the lake's newest");
    assert_error(place.with("DELETE FROM t").await.backup(&folder).await, ErrorKind::Invalid, "is not the lake's");
}

#[tokio::test]
async fn a_registered_path_with_new_rows_is_copied_again() {
    let (place, source) = (Place::sqlite(), Place::sqlite());
    source.with("CREATE TABLE t AS SELECT 3 AS id FROM range(20); INSERT INTO t SELECT 4 FROM range(20)").await;
    let (lake, outside, folder) =
        (place.open().await, place.folder.path().join("in.parquet"), place.folder.path().join("backup"));
    for (file, id) in source.objects().iter().zip(["3", "4"]) {
        lake.run("DROP TABLE IF EXISTS t; VACUUM RETAIN 0 HOURS; CREATE TABLE t (id BIGINT)").await;
        fs::copy(file, &outside).unwrap();
        lake.run(&format!("CALL add_data_files('t', '{}')", outside.display())).await;
        assert_eq!(
            [lake.backup(&folder).await, lake.backup(&folder).await].map(|done| done.unwrap().files_copied),
            [1, 0]
        );
        assert_eq!(Place::sqlite().builder().restore(&folder).await.unwrap().one("SELECT max(id) FROM t").await, id);
    }
}

#[tokio::test]
async fn cleanup_waits_for_a_backup() {
    let place = Place::sqlite();
    let (lake, store) = TestStore::lake(&place).await;
    lake.run("CREATE TABLE t AS FROM range(20); INSERT INTO t FROM range(20)").await;
    let (folder, gate, _) = (place.folder.path().join("backup"), store.read_gate.write().await, store.files_read());
    let cleaning = async {
        eventually("the copying", async || store.files_read() > 0).await;
        lake.run("DROP TABLE t; VACUUM RETAIN 0 HOURS").await;
        drop(gate);
    };
    assert_eq!(tokio::join!(lake.backup(&folder), cleaning).0.unwrap().files_copied, 2);
    assert_eq!(lake.cleanup_old_files(&Cleanup::all()).await.unwrap().len(), 2);
}

async fn verify_names_each_fault(place: Place) {
    let files = "CREATE TABLE t (id BIGINT NOT NULL) PARTITIONED BY (bucket(1, id)); INSERT INTO t FROM range(20); INSERT INTO t FROM range(20, 40); INSERT INTO t VALUES (40)";
    let (shallow, deep) = ([1, 1], [0, 1]);
    for (damage, counts, naming) in [
        ("DELETE FROM ducklake_snapshot_changes WHERE snapshot_id = 1", shallow, "snapshot_id 1 has no change list"),
        (
            "UPDATE ducklake_table_stats SET next_row_id = 30",
            [1, 2],
            "data_file_id 1 has row ids that will be given out again",
        ),
        ("UPDATE ducklake_data_file SET record_count = 19 WHERE data_file_id = 0", shallow, "19"),
        (
            "UPDATE ducklake_data_file SET file_size_bytes = 9 WHERE data_file_id = 0",
            shallow,
            "but the catalog records 9",
        ),
        ("UPDATE ducklake_file_column_stats SET max_value = '38' WHERE data_file_id = 1", deep, "outside the bounds"),
        ("UPDATE ducklake_file_column_stats SET null_count = 3 WHERE data_file_id = 1", deep, "has 0 NULLs"),
        ("UPDATE ducklake_table_stats SET next_row_id = 40", deep, "row id 40 will be given out again"),
        ("UPDATE ducklake_table_column_stats SET max_value = '39'", deep, "the table's statistics rule out"),
        (
            "UPDATE ducklake_file_partition_value SET partition_value = '7' WHERE data_file_id = 1",
            deep,
            "outside the partition",
        ),
        ("DELETE FROM ducklake_inlined_data_tables", shallow, "has rows, and is not listed"),
        (
            "INSERT INTO ducklake_files_scheduled_for_deletion SELECT 1, 'main/t/' || path, true, NULL FROM ducklake_data_file WHERE data_file_id = 1",
            shallow,
            "is still a data file",
        ),
        ("UPDATE ducklake_inlined_data_1_1 SET row_id = 3", deep, "two rows have the id 3"),
        ("UPDATE ducklake_inlined_data_1_1 SET id = NULL", deep, "is NOT NULL"),
    ] {
        let place = place.another();
        assert_eq!(faults(&place.with(files).await, true).await, [""; 0]);
        place.raw(damage).await;
        let lake = place.open().await;
        let found = [faults(&lake, false).await, faults(&lake, true).await];
        assert!(found.each_ref().map(Vec::len) == counts && found[1][0].contains(naming), "{damage}: {found:?}");
    }
    let other = place.another();
    let lake = other.with(&format!("{files}; DELETE FROM t WHERE id < 15")).await;
    other.raw("DELETE FROM ducklake_data_file WHERE data_file_id = 0").await;
    assert!(faults(&lake, false).await[0].contains("is of a data file that the catalog lacks"));

    let lake = place.with(&format!("{files}; DROP TABLE t")).await;
    let lost = place.objects().remove(0);
    fs::remove_file(&lost).unwrap();
    assert_eq!(faults(&lake, false).await, [format!("file {}: the file is missing", lost.display())]);
}
