//! Lakes and backups that a release wrote. Every later version must pass these tests unchanged.

use std::path::{Path, PathBuf};

use rowlake::{Lake, SnapshotId};

use crate::support::{Place, Sql, assert_sound, copy_folder, ids};

on_both!(
    a_backup_of_layout_2_restores_whole,
    a_backup_of_layout_3_restores_whole,
    a_backup_of_layout_4_restores_whole,
    a_backup_of_layout_5_restores_whole
);

/// Copies a folder of `tests/stored/`, which no test may change.
fn copy(stored: &str, to: &Path) -> PathBuf {
    copy_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(stored), to);
    to.to_owned()
}

#[tokio::test]
async fn a_lake_of_layout_2_opens_whole() {
    let place = Place::sqlite();
    copy("layout-2/lake", place.folder.path());
    let own =
        place.raw("SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'rowlake%' ORDER BY 1").await;
    assert_eq!(own, ["rowlake_committer", "rowlake_meta", "rowlake_producer", "rowlake_tag"]);
    for table in own {
        assert_ne!(place.raw(&format!("SELECT count(*) FROM {table}")).await, ["0"], "{table}");
    }
    assert_holds_layout_2(&Lake::builder(&place.catalog).read_only(true).open().await.unwrap()).await;
    assert_goes_on(&Lake::open(&place.catalog).await.unwrap()).await;
}

async fn a_backup_of_layout_2_restores_whole(place: Place) {
    let backup = copy("layout-2/backup", &place.folder.path().join("backup"));
    assert_goes_on(&place.builder().restore(backup).await.unwrap()).await;
}

/// What `tests/stored/layout-2.sql` wrote.
async fn assert_holds_layout_2(lake: &Lake) {
    let kinds = "true -128 18446744073709551615 1099511627776 0.1 -12345678901234567890.1234 23:59:59.000001 \
        2026-01-02T03:04:05.000000006 2026-01-02T02:04:05Z 1 mons 2 days 3.000000000 secs 6162 \
        0123456789abcdef0123456789abcdef {\"a\":[1]} [1, NULL] {a: x, y} {k: 1}";
    let checks: [(&str, &[&str]); 12] = [
        ("SELECT count(*), sum(id), sum(amount) FROM shop.orders", &["72 4768 6705.50"]),
        (
            "FROM shop.orders WHERE id >= 99 ORDER BY id",
            &[
                "99 south/east 148.50 2026-01-01 none",
                "100 NULL 1.00 2026-02-01 none",
                "101 NULL 3.00 2026-02-02 none",
                "102 north 4.00 2026-03-01 it's late",
            ],
        ),
        ("SELECT count(*), sum(total) FROM shop.orders AT (TAG => 'audited')", &["100 7425.00"]),
        ("SELECT count(*), sum(total) FROM shop.orders AT (VERSION => 6)", &["72 6775.50"]),
        (
            "SELECT snapshot_id, change_type, id FROM table_changes('shop', 'orders', 7, 11) ORDER BY 1, 2",
            &["7 update_postimage 101", "7 update_preimage 101", "10 insert 102", "11 delete 50"],
        ),
        ("FROM shop.regions ORDER BY region", &["north 35", "south/east 35", "NULL 2"]),
        ("SELECT shop.taxed(21)", &["42"]),
        ("SELECT table_comment FROM information_schema.tables WHERE table_name = 'orders'", &["what was sold"]),
        ("SELECT snapshot_id, commit_message FROM snapshots() WHERE author = 'checkout'", &["10 one order"]),
        ("SELECT min(snapshot_id) FROM snapshots()", &["4"]),
        ("FROM kinds", &[kinds, kinds]),
        (
            "SELECT option_name FROM options() WHERE scope = 'TABLE' ORDER BY 1",
            &[
                "rowlake_bloom_filter_columns",
                "rowlake_time_to_live",
                "rowlake_time_to_live_column",
                "rowlake_write_mode",
            ],
        ),
    ];
    for (query, expected) in checks {
        assert_eq!(lake.run(query).await, expected, "{query}");
    }
    assert_eq!(Vec::from_iter(lake.tags().await.unwrap()), [("audited".to_owned(), SnapshotId(4))]);
    assert_eq!(Vec::from_iter(lake.producers().await.unwrap()), [("checkout".to_owned(), 41)]);
    assert_sound(lake).await;
}

/// It can be maintained and written to, and its tag and producer still count.
async fn assert_goes_on(lake: &Lake) {
    assert_holds_layout_2(lake).await;
    lake.checkpoint().await.unwrap();
    assert_holds_layout_2(lake).await;
    assert_eq!(lake.append_once("checkout", 41, "shop.orders", ids([102])).await.unwrap(), None);
    assert!(lake.append_once("checkout", 42, "shop.orders", ids([103])).await.unwrap().is_some());
    lake.run("VACUUM RETAIN 0 HOURS").await;
    assert_eq!(lake.one("SELECT count(*), count(DISTINCT rowid) FROM shop.orders").await, "73 73");
    assert_eq!(lake.one("SELECT count(*) FROM shop.orders AT (TAG => 'audited')").await, "100");
    assert_sound(lake).await;
}

/// What `tests/stored/layout-3.sql` wrote. Its exports were left behind, as they are when a lake is moved.
#[tokio::test]
async fn a_lake_of_layout_3_keeps_its_key_and_the_files_of_its_exports() {
    let place = Place::sqlite();
    copy("layout-3/lake", place.folder.path());
    let lake = Lake::open(&place.catalog).await.unwrap();
    let totals = "SELECT count(*), sum(id), sum(n) FROM stock";
    assert_eq!(lake.one(totals).await, "40 783 5");
    lake.fails("INSERT INTO stock VALUES (1, 0)", rowlake::ErrorKind::AlreadyExists, "(id) = (1)").await;
    let exported = place.raw("SELECT DISTINCT file_name FROM rowlake_export_file").await;
    lake.run("INSERT OVERWRITE stock FROM stock; VACUUM RETAIN 0 HOURS").await;
    assert!(
        !exported.is_empty() && exported.iter().all(|name| place.objects().iter().any(|file| file.ends_with(name)))
    );
    #[cfg(all(feature = "iceberg", feature = "delta"))]
    for (format, first) in [(rowlake::TableFormat::Iceberg, 1), (rowlake::TableFormat::Delta, 0)] {
        assert_eq!(lake.export(format, "stock").await.unwrap().version, first);
    }
    assert_eq!(lake.one(totals).await, "40 783 5");
    assert_sound(&lake).await;
}

async fn a_backup_of_layout_3_restores_whole(place: Place) {
    let backup = copy("layout-3/backup", &place.folder.path().join("backup"));
    let lake = place.builder().restore(backup).await.unwrap();
    assert_eq!(lake.one("SELECT count(*), sum(id), sum(n) FROM stock").await, "40 783 5");
    assert_sound(&lake).await;
}

#[tokio::test]
async fn a_lake_of_layout_4_opens_whole() {
    let place = Place::sqlite();
    copy("layout-4/lake", place.folder.path());
    assert_holds_layout_4(&Lake::open(&place.catalog).await.unwrap(), &place).await;
}

async fn a_backup_of_layout_4_restores_whole(place: Place) {
    let backup = copy("layout-4/backup", &place.folder.path().join("backup"));
    assert_holds_layout_4(&place.builder().restore(backup).await.unwrap(), &place).await;
}

/// What `tests/stored/layout-4.sql` wrote.
async fn assert_holds_layout_4(lake: &Lake, place: &Place) {
    let late = serde_json::json!([{"id": 7, "version": 4}, {"id": 100, "version": 4}]);
    let options = rowlake::UpsertOptions::default().with_ordering_column("version");
    lake.upsert_with("people", rowlake::Batches::from_rows(late.as_array().unwrap()).unwrap(), &options).await.unwrap();
    assert_eq!(lake.one("SELECT count(*), sum(id) FROM people").await, "39 870");
    assert_eq!(lake.one("SELECT count(*) FROM people AT (VERSION => 2)").await, "39");
    assert_sound(lake).await;
    lake.run("VACUUM RETAIN 0 HOURS").await;
    crate::support::rot(&place.objects()[0]);
    assert!(lake.verify(true).await.unwrap()[0].to_string().contains("checksum"));
}

#[tokio::test]
async fn a_lake_of_layout_5_opens_whole() {
    let place = Place::sqlite();
    copy("layout-5/lake", place.folder.path());
    let lake = Lake::open(&place.catalog).await.unwrap();
    assert_eq!(place.raw("SELECT table_ids FROM rowlake_history").await, ["1"]);
    lake.fails("FROM check_health()", rowlake::ErrorKind::Unavailable, "flush has been failing since 2027-01-04").await;
    assert_holds_layout_5(&lake).await;
}

async fn a_backup_of_layout_5_restores_whole(place: Place) {
    let backup = copy("layout-5/backup", &place.folder.path().join("backup"));
    assert_holds_layout_5(&place.builder().restore(backup).await.unwrap()).await;
}

/// What `tests/stored/layout-5.sql` wrote.
async fn assert_holds_layout_5(lake: &Lake) {
    for (point, count) in [("TAG => 'first'", "0"), ("VERSION => 2100", "2099"), ("VERSION => 2103", "-2100")] {
        assert_eq!(lake.one(&format!("FROM counter AT ({point})")).await, count);
    }
    assert_sound(lake).await;
    lake.maintain_once(&rowlake::Schedule::default()).await.unwrap();
    assert_eq!(lake.one("FROM check_health(), counter").await, "true -2100");
}
