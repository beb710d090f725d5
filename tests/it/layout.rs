//! Partitions, sort orders, bloom filters and the Parquet options, by the files that they make.

use parquet::basic::Compression;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use rowlake::{ErrorKind, Lake};

use crate::support::{Place, Sql, files_kept, files_under};

on_both!(
    a_filter_on_a_local_day_prunes,
    a_filter_on_the_source_column_prunes,
    old_files_keep_their_partitioning,
    a_flush_follows_the_layout_and_ends_the_right_rows,
    awkward_values_round_trip,
    inserts_are_sorted_unless_that_is_off,
    what_could_not_be_flushed_is_refused,
    bloom_filters_skip_row_groups,
    the_narrowest_option_shapes_a_file,
    awkward_partitions_stay_apart_in_a_flush_and_a_merge,
);

const HOURS: &str = "SELECT value AS id, (TIMESTAMP '2023-12-30' + CAST(value * 12 || ' hours' AS INTERVAL))::TIMESTAMP AS ts FROM range(1500)";

async fn a_filter_on_a_local_day_prunes(place: Place) {
    let hours = "SELECT TIMESTAMPTZ '2026-03-01' + INTERVAL (value) HOUR AS ts FROM range(480)";
    let lake = place.with(&format!("CREATE TABLE t PARTITIONED BY (day(ts)) AS {hours}")).await;
    // That day has 23 hours, and lies in two of the table's.
    for (zone, filter) in [
        ("America/New_York", "ts::DATE = '2026-03-08'"),
        ("America/New_York", "date_trunc('day', ts) = '2026-03-08'"),
        ("America/New_York", "ts >= '2026-03-08' AND ts < DATE '2026-03-09'"),
        ("America/New_York", "ts::DATE IN ('2026-03-08', '2025-01-01', '2025-01-02', '2025-01-03', '2025-01-04')"),
        ("UTC", "(ts AT TIME ZONE 'America/New_York')::DATE = '2026-03-08'"),
    ] {
        let mut session = lake.session();
        session.run(&format!("SET TimeZone = '{zone}'")).await;
        assert_eq!(session.one(&format!("SELECT count(*) FROM t WHERE {filter}")).await, "23", "{filter}");
        assert_eq!(files_kept(&mut session, &format!("FROM t WHERE {filter}")).await, "2 of 20", "{filter}");
    }
}

async fn a_filter_on_the_source_column_prunes(place: Place) {
    let lake = place.with(&format!("CREATE TABLE plain AS {HOURS}")).await;
    for (number, (keys, filter, kept)) in [
        ("year(ts)", "ts >= '2025-01-01'", "2 of 4"),
        ("year(ts), month(ts)", "ts BETWEEN '2024-02-10' AND '2024-03-01'", "2 of 26"),
        ("month(ts)", "ts >= '2025-03-01' AND ts < '2025-05-01'", "2 of 12"),
        ("month(ts)", "month(ts) = 7", "1 of 12"),
        ("day(ts)", "ts = '2025-03-09 12:00:00'", "1 of 31"),
        ("hour(ts)", "ts > '2025-03-09 11:00:00' AND ts <= '2025-03-09 13:00:00'", "1 of 2"),
        ("bucket(8, id)", "id = 700", "1 of 8"),
        ("bucket(8, id)", "id IN (700, 701) OR id IS NULL", "2 of 8"),
        ("bucket(8, id)", "id <> 700", "8 of 8"),
    ]
    .into_iter()
    .enumerate()
    {
        lake.run(&format!("CREATE TABLE t{number} PARTITIONED BY ({keys}) AS FROM plain")).await;
        let query = |table: &str| format!("SELECT count(*), sum(id) FROM {table} WHERE {filter}");
        for lake in [&lake, &place.open().await] {
            assert_eq!(files_kept(lake, &query(&format!("t{number}"))).await, kept, "{keys}: {filter}");
            assert_eq!(
                lake.one(&query(&format!("t{number}"))).await,
                lake.one(&query("plain")).await,
                "{keys}: {filter}"
            );
        }
    }
}

async fn old_files_keep_their_partitioning(place: Place) {
    let lake = place.with("CREATE TABLE t (id UINTEGER)").await;
    for change in [
        "RESET PARTITIONED BY",
        "SET PARTITIONED BY (bucket(2, id))",
        "SET PARTITIONED BY (bucket(5, id))",
        "RESET PARTITIONED BY",
    ] {
        lake.run(&format!("ALTER TABLE t {change}; INSERT INTO t FROM range(100)")).await;
    }
    let query = "SELECT count(*) FROM t WHERE id = 50";
    assert_eq!((files_kept(&lake, query).await, lake.one(query).await), ("4 of 9".into(), "4".into()));
    // A signed integer is hashed in another way, so the old buckets say nothing any more.
    lake.run("ALTER TABLE t ALTER id TYPE BIGINT").await;
    for lake in [&lake, &place.open().await] {
        assert_eq!((files_kept(lake, query).await, lake.one(query).await), ("9 of 9".into(), "4".into()));
    }
}

/// The values of a column in the order of their files and their positions there.
async fn stored_order(lake: &Lake, column: &str) -> String {
    lake.run(&format!("SELECT {column} FROM t ORDER BY filename, file_row_number")).await.join(" ")
}

async fn a_flush_follows_the_layout_and_ends_the_right_rows(place: Place) {
    let lake =
        place.with("CREATE TABLE t (k UBIGINT, n INT); INSERT INTO t VALUES (9, 0), (10, 0), (11, 0), (100, 0)").await;
    lake.run("ALTER TABLE t ADD part VARCHAR DEFAULT 'old', SET PARTITIONED BY (part), SET SORTED BY (k DESC)").await;
    lake.run("INSERT INTO t VALUES (9, 0, 'b'), (8, 0, 'a'), (10, 0, 'b'); DELETE FROM t WHERE k = 11").await;
    for _ in 0..3 {
        lake.run("UPDATE t SET n = n + 1 WHERE k = 9 AND part = 'b'").await;
    }
    let history = async |lake: &Lake| {
        let mut versions = Vec::new();
        for version in 2..=8 {
            versions.push(lake.run(&format!("SELECT rowid, * FROM t AT (VERSION => {version}) ORDER BY 1")).await);
        }
        versions
    };
    let before = history(&lake).await;
    lake.flush_inlined_data().await.unwrap();
    assert_eq!(history(&place.open().await).await, before);
    assert_eq!(stored_order(&lake, "k").await, "8 10 9 100 10 9");
    assert_eq!(files_kept(&lake, "FROM t WHERE part = 'b'").await, "1 of 3");
    assert_eq!(
        place.raw("SELECT partition_value FROM ducklake_file_partition_value ORDER BY 1").await,
        ["a", "b", "old"]
    );
}

async fn awkward_values_round_trip(place: Place) {
    let data_path = place.folder.path().join("part=outer/x%20y");
    let lake = Lake::builder(&place.catalog).with_data_path(&data_path).open().await.unwrap();
    let values = "('a/b'), ('../..'), ('100%'), ('%2F'), ('k=v'), (' '), (''), ('NULL'), (NULL), ('é#1'), ('a' || chr(0)), (repeat('x', 300))";
    lake.run(&format!(
        "CREATE TABLE plain AS FROM (VALUES {values}) v(part); CREATE TABLE t PARTITIONED BY (part) AS FROM plain"
    ))
    .await;
    lake.run("ALTER TABLE t SET TBLPROPERTIES (rowlake_write_mode = copy_on_write); INSERT INTO t FROM plain; UPDATE t SET part = part").await;
    let counts = "SELECT part, count(*) FROM t GROUP BY part ORDER BY part";
    assert_eq!(lake.run(counts).await, lake.run("SELECT part, 2 FROM plain ORDER BY part").await);
    let files = files_under(&data_path.join("main/t"));
    assert_eq!(files.len(), 36);
    assert_eq!(files.iter().filter(|file| file.to_str().unwrap().contains("/t/part=a%2Fb/ducklake-")).count(), 3);

    lake.run("CALL set_option('hive_file_pattern', false); CREATE TABLE flat PARTITIONED BY (part) AS FROM plain")
        .await;
    assert!(files_under(&data_path.join("main/flat")).iter().all(|file| file.parent().unwrap().ends_with("flat")));
}

async fn inserts_are_sorted_unless_that_is_off(place: Place) {
    let lake = place.with("CREATE TABLE t (id INT, word VARCHAR) SORTED BY (lower(word) NULLS FIRST, id DESC)").await;
    lake.run("CALL set_option('data_inlining_row_limit', 0); ALTER TABLE t RENAME word TO \"The Word\"").await;
    let insert = "INSERT OVERWRITE t VALUES (1, 'b'), (2, 'A'), (3, NULL), (4, 'B'), (5, 'a')";
    for (change, order) in [
        ("SET TBLPROPERTIES (sort_on_insert = false)", "1 2 3 4 5"),
        ("UNSET TBLPROPERTIES (sort_on_insert)", "3 5 2 4 1"),
        ("RESET SORTED BY", "1 2 3 4 5"),
    ] {
        lake.run(&format!("ALTER TABLE t {change}; {insert}")).await;
        assert_eq!(stored_order(&lake, "id").await, order, "{change}");
    }
}

async fn what_could_not_be_flushed_is_refused(place: Place) {
    let lake = place
        .with("CREATE TABLE t (id INT, word VARCHAR, v VARIANT, day DATE) PARTITIONED BY (id) SORTED BY (upper(word))")
        .await;
    for (change, kind, naming) in [
        ("SET PARTITIONED BY (year(word))", ErrorKind::Unsupported, "partitioning type VARCHAR by year"),
        ("SET PARTITIONED BY (v)", ErrorKind::Unsupported, "VARIANT"),
        ("SET PARTITIONED BY (bucket(0, id))", ErrorKind::Unsupported, "bucket(0, id)"),
        ("SET PARTITIONED BY (id + 1)", ErrorKind::Unsupported, "id + 1"),
        ("SET PARTITIONED BY (nope)", ErrorKind::Invalid, "nope"),
        ("SET PARTITIONED BY (id, ID)", ErrorKind::Invalid, "twice"),
        ("SET SORTED BY (nope)", ErrorKind::Invalid, "nope"),
        ("SET SORTED BY (1)", ErrorKind::Invalid, "uses a column"),
        ("SET SORTED BY (sum(id))", ErrorKind::Invalid, "an aggregate cannot"),
        ("DROP id", ErrorKind::Invalid, "partitioned by it"),
        ("DROP word", ErrorKind::Invalid, "sorted by it"),
        ("SET TBLPROPERTIES (rowlake_bloom_filter_columns = 'nope')", ErrorKind::Invalid, "nope"),
    ] {
        lake.fails(&format!("ALTER TABLE t {change}"), kind, naming).await;
    }
    assert_eq!(lake.current_snapshot().await.unwrap().0, 1);
}

fn footer(place: &Place, table: &str) -> ParquetMetaData {
    let file = std::fs::File::open(&files_under(&place.data_path().join(table))[0]).unwrap();
    ParquetMetaDataReader::new().parse_and_finish(&file).unwrap()
}

async fn bloom_filters_skip_row_groups(place: Place) {
    let properties = "TBLPROPERTIES (rowlake_bloom_filter_columns = 'KEY', parquet_row_group_size = 100)";
    let lake = place
        .with(&format!(
            "CREATE TABLE t {properties} AS SELECT value AS id, md5(value::VARCHAR) AS key FROM range(1000)"
        ))
        .await;
    let has_filter: Vec<_> = footer(&place, "main/t")
        .row_group(0)
        .columns()
        .iter()
        .map(|chunk| chunk.bloom_filter_offset().is_some())
        .collect();
    assert_eq!(has_filter, [false, true]);
    let query = "SELECT id FROM t WHERE key = md5('555')";
    assert_eq!(lake.one(query).await, "555");
    let plan = lake.run(&format!("EXPLAIN ANALYZE {query}")).await.concat();
    assert!(plan.contains("row_groups_pruned_bloom_filter=10 total → 1 matched"), "{plan}");
}

async fn the_narrowest_option_shapes_a_file(place: Place) {
    let lake = place.with("CREATE SCHEMA s; CALL set_option('parquet_compression', 'gzip'); CALL set_option('parquet_row_group_size', 400)").await;
    lake.run("CALL set_option('parquet_compression', 'lz4', schema => 's'); CALL set_option('parquet_version', 2, schema => 's')").await;
    let own = "TBLPROPERTIES (parquet_compression = zstd, parquet_compression_level = 9, parquet_row_group_size_bytes = '800b')";
    for table in ["a", "s.b", &format!("s.c {own}")] {
        lake.run(&format!("CREATE TABLE {table} AS FROM range(1000)")).await;
    }
    let shape = |table| {
        let footer = footer(&place, table);
        (footer.row_group(0).column(0).compression(), footer.file_metadata().version(), footer.num_row_groups())
    };
    assert_eq!(shape("main/a"), (Compression::GZIP(Default::default()), 1, 3));
    assert_eq!(shape("s/b"), (Compression::LZ4_RAW, 2, 3));
    assert_eq!(shape("s/c"), (Compression::ZSTD(Default::default()), 2, 10));
}

/// The rows take more than the limit, so they can only be divided by spilling.
#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_partitions_are_written_within_the_memory_limit() {
    let place = Place::sqlite();
    let lake = place.builder().with_memory_limit(32 << 20).open().await.unwrap();
    lake.run("CREATE TABLE t PARTITIONED BY (part) AS SELECT value % 10000 AS part, lpad(value::VARCHAR, 1000) AS text FROM range(50000)").await;
    assert_eq!(place.objects().len(), 10_000);
    assert_eq!(lake.one("SELECT count(*), sum(trim(text)::INT) FROM t WHERE part = 9999").await, "5 149995");
    lake.fails("SELECT array_agg(lpad(value::VARCHAR, 1000)) FROM range(50000)", ErrorKind::Exhausted, "").await;
}

async fn awkward_partitions_stay_apart_in_a_flush_and_a_merge(place: Place) {
    let values = "('a/b'), ('a%2Fb'), ('k=v'), (' '), (''), ('NULL'), (NULL), ('__HIVE_DEFAULT_PARTITION__')";
    let data_path = place.folder.path().join("part=outer/other=1");
    let open = async || place.builder().with_data_path(&data_path).open().await.unwrap();
    let lake = open().await;
    lake.run(&format!(
        "CREATE TABLE plain AS FROM (VALUES {values}) v(part); CREATE TABLE t PARTITIONED BY (part) AS FROM plain"
    ))
    .await;
    assert_eq!(lake.one("INSERT INTO t SELECT part FROM plain, range(2); OPTIMIZE t").await, "main t 16 8");
    let thrice = lake.run("SELECT part FROM plain, range(3) ORDER BY part").await;
    for lake in [lake, open().await] {
        assert_eq!(lake.run("FROM t ORDER BY part").await, thrice);
        for filter in ["IS NULL", "= ''", "= 'NULL'", "= '__HIVE_DEFAULT_PARTITION__'", "= 'a/b'", "= 'a%2Fb'"] {
            let query = format!("SELECT count(*) FROM t WHERE part {filter}");
            assert_eq!([lake.one(&query).await, files_kept(&lake, &query).await], ["3", "1 of 8"], "{filter}");
        }
    }
}
