//! Opening, creating, moving and closing lakes.

use std::fs;

use futures::future::join_all;
use rowlake::{ErrorKind, Lake};

use crate::support::{Place, Sql, assert_error, files_under, ids};

on_both!(
    racing_creators_all_succeed,
    no_lake_is_created_over_anothers_files,
    read_only_refuses_writes,
    a_missing_lake_is_not_created_unasked,
    an_unknown_version_is_refused,
    an_earlier_layout_is_migrated,
    close_drains_waiting_appends,
    moved_data_needs_its_new_path,
);
#[cfg(feature = "cli")]
on_both!(a_relative_data_path_holds_from_any_working_directory);

async fn no_lake_is_created_over_anothers_files(place: Place) {
    fs::create_dir_all(place.data_path()).unwrap();
    fs::write(place.data_path().join("sales.parquet"), "").unwrap();
    let (lake, mistyped) = (place.with("CREATE TABLE t AS FROM range(50)").await, place.another());
    for data_path in [place.data_path(), place.folder.path().to_owned()] {
        let opened = mistyped.builder().with_data_path(data_path).open().await;
        assert_error(opened, ErrorKind::AlreadyExists, "another lake's files");
    }
    assert_error(mistyped.builder().create(false).open().await, ErrorKind::NotFound, "holds no lake");
    assert_eq!(lake.one("SELECT count(*) FROM t").await, "50");
}

#[tokio::test]
async fn a_lost_catalog_is_not_replaced_by_an_empty_one() {
    let place = Place::sqlite();
    place.with("CREATE TABLE t AS FROM range(50)").await.close().await.unwrap();
    fs::remove_file(&place.catalog).unwrap();
    assert_error(Lake::open(&place.catalog).await, ErrorKind::AlreadyExists, "another lake's files");
}

async fn racing_creators_all_succeed(place: Place) {
    let opens = (0..6).map(|_| tokio::spawn(place.builder().open()));
    for lake in join_all(opens).await {
        lake.unwrap().unwrap().run("CREATE TABLE IF NOT EXISTS t (id INT); INSERT INTO t VALUES (1)").await;
    }
    assert_eq!(place.raw("SELECT count(*) FROM ducklake_schema").await, ["1"]);
    assert_eq!(place.open().await.one("SELECT count(*) FROM t").await, "6");
}

async fn read_only_refuses_writes(place: Place) {
    place.with("CREATE TABLE t AS SELECT 1 AS id").await.close().await.unwrap();
    // A lake without our own tables must stay without them.
    place.raw("DROP TABLE rowlake_meta; DROP TABLE rowlake_committer; DROP TABLE rowlake_tag; DROP TABLE rowlake_producer; DROP TABLE rowlake_export; DROP TABLE rowlake_export_file").await;
    let contents = || {
        files_under(place.folder.path()).into_iter().map(|file| (fs::read(&file).unwrap(), file)).collect::<Vec<_>>()
    };
    let before = contents();

    let lake = place.builder().read_only(true).open().await.unwrap();
    assert_eq!(lake.one("FROM t").await, "1");
    for write in [
        "INSERT INTO t FROM range(99)",
        "DROP TABLE t",
        "CALL flush_inlined_data()",
        "CALL set_option('parquet_version', 1)",
    ] {
        lake.fails(write, ErrorKind::Invalid, "read-only").await;
    }
    assert_error(lake.append("t", ids(0..99)).await, ErrorKind::Invalid, "read-only");
    assert_error(lake.maintain(Default::default()).shutdown().await, ErrorKind::Invalid, "read-only");
    lake.close().await.unwrap();
    assert!(before == contents());
    place.raw("CREATE TABLE rowlake_meta (proof_that_it_was_absent BIGINT)").await;
}

async fn a_missing_lake_is_not_created_unasked(place: Place) {
    assert_error(place.builder().read_only(true).open().await, ErrorKind::NotFound, "catalog");
    assert_error(place.builder().create(false).open().await, ErrorKind::NotFound, "catalog");
    assert_error(place.builder().with_data_path("ftp://host/lake").open().await, ErrorKind::Unsupported, "ftp://");
    assert_error(
        place.builder().with_data_path(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml/x")).open().await,
        ErrorKind::Invalid,
        "not a folder",
    );
    if let Some((_, schema)) = &place.postgres {
        assert_error(Lake::open(&place.catalog).await, ErrorKind::Invalid, "needs a data path");
        assert!(place.raw(&format!("SELECT 1 FROM pg_namespace WHERE nspname = '{schema}'")).await.is_empty());
    }
    assert_eq!(fs::read_dir(place.folder.path()).unwrap().count(), 0);
}

async fn an_unknown_version_is_refused(place: Place) {
    place.open().await.close().await.unwrap();
    place.raw("UPDATE rowlake_meta SET value = '99' WHERE key = 'layout_version'").await;
    assert_error(place.builder().open().await, ErrorKind::Unsupported, "layout 99");
    place.builder().read_only(true).open().await.unwrap();
    place.raw("UPDATE ducklake_metadata SET value = '7.3' WHERE key = 'version'").await;
    assert_error(place.builder().read_only(true).open().await, ErrorKind::Unsupported, "version 7.3");
}

async fn close_drains_waiting_appends(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT)").await;
    let keeper = lake.maintain(Default::default());
    // The first poll of each append queues it, and they are all polled before the close.
    let (appended, closed) =
        tokio::join!(biased; join_all((0..25).map(|id| lake.append("t", ids([id])))), lake.close());
    closed.unwrap();
    assert!(appended.iter().all(Result::is_ok));
    keeper.shutdown().await.unwrap();
    assert!(!fs::exists(format!("{}-wal", place.catalog)).unwrap());

    assert_error(lake.append("t", ids([0])).await, ErrorKind::Unavailable, "closed");
    lake.fails("FROM t", ErrorKind::Unavailable, "closed").await;
    assert_eq!(place.open().await.one("SELECT count(DISTINCT id) FROM t").await, "25");
}

async fn moved_data_needs_its_new_path(place: Place) {
    place.with("CREATE TABLE t AS FROM range(50)").await.close().await.unwrap();
    let moved = place.folder.path().join("a b%2Fc=d");
    assert_error(place.builder().with_data_path(&moved).open().await, ErrorKind::Invalid, "not under");
    fs::rename(place.data_path(), &moved).unwrap();
    let lake = place.builder().with_data_path(&moved).open().await.unwrap();
    lake.run("INSERT INTO t FROM range(50)").await;
    assert_eq!(lake.one("SELECT sum(value) FROM t").await, "2450");
    assert_eq!(files_under(&moved).len(), 2);
    assert!(
        lake.one("SELECT value FROM options() WHERE option_name = 'data_path'").await.ends_with("lake.sqlite.files/")
    );
}

#[tokio::test]
async fn a_copied_lake_uses_the_folder_beside_it() {
    let original = Place::sqlite();
    let lake = Lake::open(&original.catalog).await.unwrap();
    lake.run("CREATE TABLE t AS FROM range(50)").await;
    lake.close().await.unwrap();
    for (file, folder) in [("lake.sqlite", "lake.sqlite.files"), ("b.db", "b.db.files"), ("c.db", "lake.sqlite.files")]
    {
        let home = tempfile::tempdir().unwrap();
        fs::copy(&original.catalog, home.path().join(file)).unwrap();
        let table = home.path().join(folder).join("main/t");
        fs::create_dir_all(&table).unwrap();
        fs::copy(&original.objects()[0], table.join(original.objects()[0].file_name().unwrap())).unwrap();

        let copy = Lake::open(home.path().join(file)).await.unwrap();
        copy.run("INSERT INTO t FROM range(50)").await;
        assert_eq!(copy.one("SELECT sum(value) FROM t").await, "2450");
        assert_eq!((files_under(&table).len(), original.objects().len()), (2, 1));
    }
    // A catalog copied without its folder does not borrow the original's.
    let alone = original.folder.path().join("alone.sqlite");
    fs::copy(&original.catalog, &alone).unwrap();
    assert_error(Lake::open(&alone).await, ErrorKind::NotFound, "alone.sqlite.files");
}

#[tokio::test]
async fn a_file_that_is_no_catalog_is_left_alone() {
    let (text, database) = (Place::sqlite(), Place::sqlite());
    fs::write(&text.catalog, "id,name\n1,a long enough line of text\n").unwrap();
    database.raw("CREATE TABLE contacts (name TEXT)").await;
    for (place, naming) in [(text, "not a SQLite database"), (database, "not a DuckLake catalog")] {
        let before = fs::read(&place.catalog).unwrap();
        let error = assert_error(Lake::open(&place.catalog).await, ErrorKind::Invalid, naming);
        assert!(error.to_string().contains(&place.catalog));
        assert_eq!(fs::read(&place.catalog).unwrap(), before);
        assert_eq!(fs::read_dir(place.folder.path()).unwrap().count(), 1);
    }
}

#[tokio::test]
async fn a_temporary_lake_works_on_one_thread_and_goes_away() {
    let lake = Lake::temporary().await.unwrap();
    lake.run("CREATE TABLE t AS FROM range(50); INSERT INTO t VALUES (1); CALL flush_inlined_data()").await;
    let counts = join_all((0..20).map(|_| lake.one("SELECT sum(value) FROM t"))).await;
    assert!(counts.iter().all(|sum| sum == "1226"));
    let data_path = lake.one("SELECT value FROM options() WHERE option_name = 'data_path'").await;
    assert!(fs::exists(&data_path).unwrap());
    lake.close().await.unwrap();
    drop(lake);
    crate::support::eventually("the folder's removal", async || !fs::exists(&data_path).unwrap()).await;
}

#[tokio::test]
async fn files_can_live_in_the_hosts_store() {
    let (place, store) = (Place::sqlite(), std::sync::Arc::new(rowlake::object_store::memory::InMemory::new()));
    let builder = Lake::builder(&place.catalog).with_store(store);
    builder
        .clone()
        .with_data_path("memory://bucket/lake")
        .open()
        .await
        .unwrap()
        .run("CREATE TABLE t AS FROM range(50)")
        .await;
    assert_eq!(builder.open().await.unwrap().one("SELECT sum(value) FROM t").await, "1225");
    assert!(place.objects().is_empty());
}

async fn an_earlier_layout_is_migrated(place: Place) {
    place.with("CREATE TABLE t AS SELECT 1 AS id").await.close().await.unwrap();
    place.raw("DROP TABLE rowlake_tag; DROP TABLE rowlake_producer; DROP TABLE rowlake_export; DROP TABLE rowlake_export_file; DROP TABLE rowlake_lease; DROP TABLE rowlake_tombstone; DROP TABLE rowlake_lead; DROP TABLE rowlake_job; DROP TABLE rowlake_history; UPDATE rowlake_meta SET value = '1' WHERE key = 'layout_version'").await;
    assert!(place.builder().read_only(true).open().await.unwrap().tags().await.unwrap().is_empty());
    assert_eq!(place.with("CALL create_tag('a')").await.one("FROM t AT (TAG => 'a')").await, "1");
    assert_eq!(place.raw("SELECT value FROM rowlake_meta WHERE key = 'layout_version'").await, ["5"]);
}

#[cfg(feature = "cli")]
async fn a_relative_data_path_holds_from_any_working_directory(place: Place) {
    let (home, elsewhere) = (place.folder.path().join("home"), place.folder.path().join("elsewhere"));
    for (folder, options, sql) in [
        (&home, &["--data-path", "data"][..], "CREATE TABLE t AS FROM range(50)"),
        (&elsewhere, &[], "INSERT INTO t FROM t"),
        (&elsewhere, &[], "INSERT INTO t FROM t; CALL delete_orphaned_files(cleanup_all => true)"),
    ] {
        // The second folder has a namesake of the data path.
        fs::create_dir_all(folder.join("data")).unwrap();
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_rowlake"));
        let output = command
            .current_dir(folder)
            .env("ROWLAKE_LAKE", &place.catalog)
            .args(options)
            .args(["sql", sql])
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        if folder == &elsewhere {
            // DuckDB stores the path as it was typed.
            place.raw("UPDATE ducklake_metadata SET value = 'data/' WHERE key = 'data_path'").await;
        }
    }
    assert_eq!(Lake::open(&place.catalog).await.unwrap().one("SELECT sum(value) FROM t").await, "4900");
    assert_eq!((files_under(&home.join("data")).len(), files_under(&elsewhere).len()), (3, 0));
}

#[cfg(unix)]
#[tokio::test]
async fn a_path_that_is_not_utf8_is_refused_and_not_respelled() {
    use std::os::unix::ffi::OsStrExt;
    let place = Place::sqlite();
    let folder = place.folder.path().join(std::ffi::OsStr::from_bytes(b"caf\xe9"));
    assert_error(Lake::builder(&place.catalog).with_data_path(&folder).open().await, ErrorKind::Invalid, "not UTF-8");
    assert_error(place.open().await.backup(&folder).await, ErrorKind::Invalid, "not UTF-8");
}
