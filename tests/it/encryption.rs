//! An encrypted lake, apart from what DuckDB makes of it.

use rowlake::ErrorKind;

use crate::support::{Place, Sql, assert_error};

on_both!(no_file_shows_its_values, a_wrong_key_or_a_changed_byte_is_an_error, encryption_is_fixed_at_creation);

async fn no_file_shows_its_values(place: Place) {
    let lake = place.builder().encrypted(true).open().await.unwrap();
    lake.run("CALL set_option('parquet_compression', 'uncompressed')").await;
    lake.run("CREATE TABLE t PARTITIONED BY (word) AS SELECT value AS id, 'secret' AS word, INTERVAL '1 month' AS span FROM range(100)").await;
    lake.run("DELETE FROM t WHERE id < 50; INSERT INTO t VALUES (100, 'secret', NULL); DELETE FROM t WHERE id = 99; CALL flush_inlined_data()").await;
    assert_eq!(
        place.open().await.one("SELECT count(*), max(word), max(span) FROM t WHERE id > 10").await,
        "50 secret 1 mons"
    );
    assert_eq!(place.objects().len(), 4);
    for path in place.objects() {
        let bytes = std::fs::read(&path).unwrap();
        let shown = format!("{}{}", path.display(), String::from_utf8_lossy(&bytes));
        assert!(bytes.starts_with(b"PARE") && !shown.contains("secret") && !shown.contains("file_path"), "{path:?}");
    }
    assert_eq!(
        lake.one(
            "SELECT count(DISTINCT data_file_encryption_key), count(delete_file_encryption_key) FROM list_files('t')"
        )
        .await,
        "2 1"
    );
    lake.fails("CALL set_option('rowlake_bloom_filter_columns', 'id')", ErrorKind::Unsupported, "encrypted").await;
    lake.fails("CALL set_option('parquet_version', 2)", ErrorKind::Unsupported, "encrypted").await;
    lake.fails("CALL add_data_files('t', 'any.parquet')", ErrorKind::Unsupported, "encrypted").await;
}

async fn a_wrong_key_or_a_changed_byte_is_an_error(place: Place) {
    place.builder().encrypted(true).open().await.unwrap().run("CREATE TABLE t AS FROM range(100)").await;
    let (path, key) =
        (place.objects().remove(0), place.raw("SELECT encryption_key FROM ducklake_data_file").await.remove(0));
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[100] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    for (stored, naming) in [
        (&*format!("'{key}'"), "cannot be decrypted"),
        ("'AAAAAAAAAAAAAAAAAAAAAA=='", "cannot be decrypted"),
        ("'?'", "16 or 32 bytes"),
        ("NULL", "no key"),
    ] {
        place.raw(&format!("UPDATE ducklake_data_file SET encryption_key = {stored}")).await;
        let error = assert_error(place.open().await.attempt("FROM t").await, ErrorKind::Corrupt, naming).to_string();
        assert!(error.contains(path.to_str().unwrap()) && !error.contains(&key), "{error}");
    }
}

async fn encryption_is_fixed_at_creation(place: Place) {
    place.open().await.fails("CALL set_option('encrypted', true)", ErrorKind::Invalid, "fixed").await;
    assert_error(place.builder().encrypted(true).open().await, ErrorKind::Invalid, "not encrypted");
}
