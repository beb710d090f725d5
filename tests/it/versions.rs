//! Other versions of the format. No writer of 1.1 is at hand, so its lakes are made by changing ours.

use roaring::RoaringTreemap;
use rowlake::{ErrorKind, Lake};

use crate::support::{Place, Sql, assert_error, ids};

on_both!(a_later_lake_is_read_and_never_written, a_puffin_file_dates_each_vector, other_versions_say_what_to_do);

const UPGRADE: &str = "UPDATE ducklake_metadata SET value = '1.1' WHERE key = 'version'";

async fn a_later_lake_is_read_and_never_written(place: Place) {
    let old = place.with("CREATE SCHEMA a; CREATE SCHEMA b; CREATE TABLE b.t (id BIGINT, ts TIMESTAMP_NS, nothing INT) PARTITIONED BY (year(ts))").await;
    old.run("INSERT INTO b.t SELECT value, '2024-01-01 00:00:00.000000001', NULL FROM range(20); INSERT INTO b.t VALUES (20, '2024-06-01', NULL)").await;
    let inlined = place.raw("SELECT table_name FROM ducklake_inlined_data_tables").await.remove(0);
    let renames = ["row_id", "begin_snapshot", "end_snapshot"]
        .map(|name| format!("ALTER TABLE {inlined} RENAME COLUMN {name} TO _ducklake_{name};"));
    place.raw(&format!("{UPGRADE}; {} DROP TABLE rowlake_meta; DROP TABLE rowlake_committer;
        ALTER TABLE ducklake_data_file ADD row_group_count BIGINT; ALTER TABLE ducklake_file_column_stats ADD min_is_exact BOOLEAN;
        ALTER TABLE ducklake_schema ADD parent_schema_id BIGINT; UPDATE ducklake_schema SET parent_schema_id = 1 WHERE schema_name = 'b';
        UPDATE ducklake_column SET column_type = 'timestamptz_ns' WHERE column_name = 'ts';
        UPDATE ducklake_column SET column_type = 'null' WHERE column_name = 'nothing';
        UPDATE ducklake_partition_column SET transform = 'epoch_year'; UPDATE ducklake_file_partition_value SET partition_value = '54'", renames.concat())).await;

    let lake = place.open().await;
    let query =
        "SELECT count(*), min(ts), count(nothing) FROM \"a.b\".t WHERE ts >= '2024-01-01' AND ts < '2024-12-01'";
    assert_eq!(lake.one(query).await, "21 2024-01-01T00:00:00.000000001Z 0");
    for sql in [
        "DELETE FROM \"a.b\".t",
        "CREATE TABLE u (a INT)",
        "CALL flush_inlined_data()",
        "CALL set_option('parquet_version', 2)",
    ] {
        lake.fails(sql, ErrorKind::Unsupported, "1.1, which is read-only").await;
    }
    // A handle that was open during the upgrade stops writing too.
    assert_error(old.append("b.t", ids([1])).await, ErrorKind::Unsupported, "read-only");
    place.raw("CREATE TABLE rowlake_meta (made_by_the_test INT)").await;
}

async fn a_puffin_file_dates_each_vector(place: Place) {
    place.with("CREATE TABLE t TBLPROPERTIES (data_inlining_row_limit = 0) AS FROM range(30); DELETE FROM t WHERE value < 20; CREATE SCHEMA s").await;
    let (mut file, mut blobs) = (b"PFA1".to_vec(), Vec::new());
    for (snapshot, deleted) in [(2, 5), (3, 20)] {
        let mut checked = vec![0xD1, 0xD3, 0x39, 0x64];
        RoaringTreemap::from_iter(0..deleted).serialize_into(&mut checked).unwrap();
        let blob =
            [&(checked.len() as u32).to_be_bytes(), &checked[..], &crc32fast::hash(&checked).to_be_bytes()].concat();
        let properties = serde_json::json!({ "ducklake-snapshot-id": snapshot.to_string() });
        blobs.push(serde_json::json!({ "type": "deletion-vector-v1", "offset": file.len(), "length": blob.len(), "properties": properties }));
        file.extend(blob);
    }
    let footer = serde_json::json!({ "blobs": blobs }).to_string();
    file.extend([b"PFA1", footer.as_bytes(), &(footer.len() as u32).to_le_bytes(), &[0; 4], b"PFA1"].concat());
    let path = place.data_path().join("main/t/v.puffin");
    std::fs::write(&path, &file).unwrap();
    place
        .raw(&format!(
            "{UPGRADE}; UPDATE ducklake_delete_file SET path = 'v.puffin', format = 'puffin', file_size_bytes = {}",
            file.len()
        ))
        .await;

    let lake = place.open().await;
    for (version, expected) in [(1, "30 0"), (2, "25 5"), (3, "10 20")] {
        assert_eq!(lake.one(&format!("SELECT count(*), min(value) FROM t AT (VERSION => {version})")).await, expected);
    }
    file[20] ^= 1;
    std::fs::write(&path, &file).unwrap();
    place.open().await.fails("FROM t", ErrorKind::Corrupt, "v.puffin").await;
}

async fn other_versions_say_what_to_do(place: Place) {
    place.open().await.close().await.unwrap();
    for (version, advice) in [("0.3", "AUTOMATIC_MIGRATION"), ("1.1-dev1", "DuckDB 2.0"), ("2.0", "upgrade Rowlake")] {
        place.raw(&format!("UPDATE ducklake_metadata SET value = '{version}' WHERE key = 'version'")).await;
        assert!(
            assert_error(place.builder().open().await, ErrorKind::Unsupported, advice).to_string().contains(version)
        );
    }
    for catalog in ["ducklake:mysql:db=lake", "ducklake:metadata.ducklake"] {
        assert_error(Lake::open(catalog).await, ErrorKind::Unsupported, "COPY FROM DATABASE");
    }
}
