//! Partitions, sort orders, added files, deletion vectors and encryption, between the two engines.

use rowlake::{ErrorKind, Lake};

use super::{assert_reads, follow};
use crate::support::duckdb::DuckDb;
use crate::support::{Place, Sql, assert_error, files_kept};

on_both!(
    #[ignore = "needs DuckDB: use tests/run"]
    both_put_a_row_in_the_same_partition,
    the_two_take_turns_on_a_partitioned_sorted_table,
    partitions_by_its_time_zone_are_not_trusted,
    added_files_cross_in_both_directions,
    its_deletion_vectors_are_read,
    it_reads_our_encodings_of_varied_columns,
    encrypted_files_cross_in_both_directions,
    a_catalog_in_its_own_file_is_refused,
);

async fn both_put_a_row_in_the_same_partition(place: Place) {
    let lake = place.with("CALL set_option('data_inlining_row_limit', 0)").await;
    let mut duckdb = DuckDb::attach(&place);
    let keys = [
        ("BOOLEAN", "true"),
        ("TINYINT", "-5"),
        ("UBIGINT", "18446744073709551615"),
        ("HUGEINT", "-77"),
        ("FLOAT", "0.1"),
        ("DOUBLE", "-0.0"),
        ("DECIMAL(9,2)", "-1.50"),
        ("DECIMAL(30,2)", "1.50"),
        ("DECIMAL(20,20)", "-0.5"),
        ("VARCHAR", "é/"),
        ("BLOB", r"\x00a"),
        ("JSON", "[1]"),
        ("UUID", "550e8400-e29b-41d4-a716-446655440000"),
        ("TIME", "01:02:03"),
        ("INTERVAL", "1 year 2 days 03:00:00"),
        ("DATE", "0044-03-15 (BC)"),
        ("TIMESTAMP", "1969-12-31 23:00:00"),
        ("TIMESTAMP_S", "2024-02-29 01:00:00"),
        ("TIMESTAMP_NS", "2024-02-29 01:00:00.000000001"),
        ("TIMESTAMPTZ", "2024-01-01 01:00:00+02"),
    ];
    for (number, (ty, value)) in keys.into_iter().enumerate() {
        let calendar =
            if ty.starts_with("TIMESTAMP") || ty == "DATE" { ", year(c), month(c), day(c), hour(c)" } else { "" };
        lake.run(&format!("CREATE TABLE t{number} (c {ty}) PARTITIONED BY (bucket(1000000, c){calendar})")).await;
        let insert = format!("INSERT INTO t{number} VALUES ('{value}')");
        lake.run(&insert).await;
        duckdb.run(&insert);
        let files = lake
            .run(&format!(
                "SELECT regexp_replace(data_file, '.*/t[0-9]+/(.*)ducklake-.*', '\\1') FROM list_files('t{number}')"
            ))
            .await;
        assert_eq!(files[0], files[1], "{ty}");
        let found = format!("SELECT count(*) FROM t{number} WHERE c = '{value}'::{ty}");
        assert_eq!([duckdb.run(&found), place.open().await.run(&found).await], [["2"]; 2], "{ty}");
    }
}

async fn the_two_take_turns_on_a_partitioned_sorted_table(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT, part VARCHAR) PARTITIONED BY (part) SORTED BY (id DESC)").await;
    let mut duckdb = DuckDb::attach(&place);
    duckdb.run("CREATE TABLE memory.t (id BIGINT, part VARCHAR)");
    let rows =
        |from, to| format!("INSERT INTO t SELECT x, nullif('a/' || (x % 3), 'a/0') FROM range({from}, {to}) r(x)");
    let steps = [
        rows(0, 30),
        rows(30, 60),
        rows(60, 63),
        rows(63, 66),
        "UPDATE t SET part = 'b c' WHERE id % 20 = 0".into(),
        "DELETE FROM t WHERE id = 61".into(),
    ];
    for (turn, step) in steps.iter().enumerate() {
        if turn % 2 == 0 {
            drop(lake.run(step).await)
        } else {
            drop(duckdb.run(step))
        }
        duckdb.run(&format!("USE memory; {step}; USE lake"));
    }
    let expected = duckdb.run("FROM memory.t ORDER BY ALL");
    lake.flush_inlined_data().await.unwrap();
    assert_reads(&lake, &mut duckdb, "t", &expected).await;
    let rises = "SELECT count(*) FROM (SELECT id > lag(id) OVER (PARTITION BY filename ORDER BY file_row_number) AS rises FROM t) WHERE rises";
    assert_eq!(lake.one(rises).await, "0");

    duckdb.run(
        "CALL ducklake_rewrite_data_files('lake', delete_threshold => 0); CALL ducklake_merge_adjacent_files('lake')",
    );
    assert_reads(&lake, &mut duckdb, "t", &expected).await;
    assert_eq!(files_kept(&lake, "FROM t WHERE part = 'a/1'").await, "1 of 4");
    duckdb.run("ALTER TABLE t RESET PARTITIONED BY; ALTER TABLE t SET SORTED BY (lower(part) NULLS FIRST); ALTER TABLE t RENAME id TO n");
    assert_eq!(
        lake.one("SHOW CREATE TABLE t").await,
        "CREATE TABLE main.t (n BIGINT, part VARCHAR) SORTED BY (lower(part) NULLS FIRST)"
    );
    lake.run(&rows(100, 130)).await;
}

async fn partitions_by_its_time_zone_are_not_trusted(place: Place) {
    DuckDb::attach(&place).run("SET TimeZone = 'America/New_York'; CREATE TABLE t (ts TIMESTAMPTZ); ALTER TABLE t SET PARTITIONED BY (year(ts));
        INSERT INTO t SELECT '2024-01-01 00:30:00+00' FROM range(20)");
    assert_eq!(place.raw("SELECT partition_value FROM ducklake_file_partition_value").await, ["2023"]);
    for filter in ["ts = '2024-01-01 00:30:00+00'", "year(ts) = 2024", "ts BETWEEN '2024-01-01' AND '2024-01-02'"] {
        assert_eq!(place.open().await.one(&format!("SELECT count(*) FROM t WHERE {filter}")).await, "20", "{filter}");
    }
}

async fn added_files_cross_in_both_directions(place: Place) {
    let lake = place.open().await;
    let mut duckdb = DuckDb::attach(&place);
    let rows = "SELECT range::INT AS id, nullif('a/' || range % 3, 'a/0') AS part, [{'x': range}] AS l, MAP {'k': 1.5} AS m, INTERVAL 14 MONTH AS i FROM range(30)";
    for (table, is_ours) in [("ours", true), ("theirs", false)] {
        let folder = place.folder.path().join(table).display().to_string();
        duckdb.run(&format!("COPY ({rows}) TO '{folder}' (FORMAT parquet, PARTITION_BY (part));
            CREATE TABLE {table} (id BIGINT, part VARCHAR, l STRUCT(x BIGINT)[], m MAP(VARCHAR, DECIMAL(4,1)), i INTERVAL); ALTER TABLE {table} SET PARTITIONED BY (part)"));
        let add = format!("CALL ducklake_add_data_files('lake', '{table}', '{folder}/*/*.parquet')");
        if is_ours {
            drop(lake.run(&add).await)
        } else {
            drop(duckdb.run(&add))
        }
        lake.run(&format!("ALTER TABLE {table} RENAME part TO city, RENAME l.element.x TO y; CREATE OR REPLACE TABLE copied AS FROM {table}")).await;
        let expected = duckdb.run(&format!("{} ORDER BY id", rows.replace("'x'", "'y'")));
        for table in [table, "copied"] {
            assert_eq!(duckdb.run(&format!("FROM {table} ORDER BY id")), expected, "{table}");
        }
        let query = format!("SELECT count(*), sum(l[1].y), max(id) FROM {table} WHERE city = 'a/1'");
        assert_eq!([duckdb.run(&query), lake.run(&query).await], [["10 145 28"]; 2]);
        assert_eq!(files_kept(&place.open().await, &query).await, "1 of 3");
    }
}

async fn its_deletion_vectors_are_read(place: Place) {
    DuckDb::attach(&place).run("CALL lake.set_option('write_deletion_vectors', true)");
    let steps = [
        "CREATE TABLE t AS SELECT range AS id FROM range(70000, 70200)",
        "DELETE FROM t WHERE id % 3 = 0",
        "rowlake: DELETE FROM t WHERE id = 70001",
        "rowlake: CALL flush_inlined_data()",
        "INSERT INTO t FROM range(100)",
        "DELETE FROM t WHERE id < 50",
        "DELETE FROM t WHERE id < 70",
        "rowlake: UPDATE t SET id = -id WHERE id < 90",
    ];
    follow(&place, &steps).await;
    assert_eq!(place.raw("SELECT count(*) FROM ducklake_delete_file WHERE format = 'puffin'").await, ["1"]);
}

async fn encrypted_files_cross_in_both_directions(place: Place) {
    for (place, version) in [(place.another(), 1), (place, 2)] {
        if version == 1 {
            place.builder().encrypted(true).open().await.unwrap();
        }
        let mut duckdb = DuckDb::attach_with(&place, ", ENCRYPTED");
        duckdb.run(&format!("SET force_mbedtls_unsafe = 'true'; CALL lake.set_option('parquet_version', {version})"));
        let lake = place.open().await;
        // Enough rows for several pages and row groups.
        let rows = "SELECT x AS id, 'w' || (x % 1000) AS word, [x] AS l FROM range(150000) r(x)";
        duckdb.run(&format!("CREATE TABLE t AS {rows}; DELETE FROM t WHERE id < 100"));
        lake.run(&format!("INSERT INTO t {rows}; DELETE FROM t WHERE id BETWEEN 100 AND 199; INSERT INTO t VALUES (-1, 'x', []); CALL flush_inlined_data()")).await;
        duckdb.run("DELETE FROM t WHERE id BETWEEN 200 AND 299");
        for (query, expected) in [
            ("SELECT count(*), sum(l[1]), count(DISTINCT word) FROM t", "299501 22499765250 1001"),
            ("SELECT count(*), max(word) FROM t WHERE id = 149001", "2 w1"),
        ] {
            assert_eq!(
                [duckdb.run(query), place.open().await.run(query).await],
                [[expected]; 2],
                "version {version}: {query}"
            );
        }
        assert!(place.objects().iter().all(|path| std::fs::read(path).unwrap().ends_with(b"PARE")));
    }
}

async fn a_catalog_in_its_own_file_is_refused(place: Place) {
    let (file, moved) = (place.folder.path().join("old.ducklake"), place.another());
    DuckDb::attach(&moved).run(&format!(
        "ATTACH 'ducklake:{}' AS old; CREATE TABLE old.t AS FROM range(20); COPY FROM DATABASE old TO lake",
        file.display()
    ));
    assert_error(Lake::open(&file).await, ErrorKind::Unsupported, "COPY FROM DATABASE");
    assert_eq!(moved.open().await.one("SELECT count(*) FROM t").await, "20");
}

async fn it_reads_our_encodings_of_varied_columns(place: Place) {
    // Neighbours are as far apart as their types allow.
    let rows =
        "SELECT n, CASE n % 3 WHEN 0 THEN 9223372036854775807 - n WHEN 1 THEN n - 9223372036854775807 END AS big,
            CAST(CASE n % 2 WHEN 0 THEN 2147483647 - n ELSE n - 2147483647 END AS INTEGER) AS medium,
            CAST(n * 200000 AS UINTEGER) AS unsigned, CAST(n AS DECIMAL(12, 2)) AS exact, CAST(n AS DOUBLE) AS rough,
            nullif(repeat('é', CAST(n % 20 AS INTEGER)) || n, '0') AS words, n % 5 AS few
        FROM range(20000) r(n)";
    let lake = place.with(&format!("CREATE TABLE t AS {rows}")).await;
    lake.run("CALL set_option('parquet_version', 1); CREATE TABLE plain AS FROM t").await;
    let mut duckdb = DuckDb::attach(&place);
    let expected = duckdb.run(&format!("{rows} ORDER BY n"));
    assert_reads(&lake, &mut duckdb, "t", &expected).await;
    assert_eq!(duckdb.run("FROM t WHERE n = 12345"), [expected[12345].clone()]);
    for (table, with_deltas) in [("t", "6 1"), ("plain", "0 1")] {
        let encodings = format!(
            "SELECT count(*) FILTER (encodings LIKE '%DELTA%'), count(*) FILTER (encodings LIKE '%DICT%') FROM parquet_metadata('{}/main/{table}/*')",
            place.data_path().display()
        );
        assert_eq!(duckdb.run(&encodings), [with_deltas]);
    }
}
