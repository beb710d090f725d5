//! What a read opens, and which snapshot it sees.

use std::time::{Duration, SystemTime};

use rowlake::{ErrorKind, Lake};

use crate::support::store::TestStore;
use crate::support::{Place, Sql, assert_error, files_kept, ids, lines};

on_both!(
    statistics_prune_files,
    row_groups_and_pages_are_pruned,
    unknown_statistics_keep_a_file,
    nan_is_found_at_every_level,
    a_frame_keeps_its_snapshot,
    times_are_compared_as_instants,
    a_whole_lake_travels,
    a_lake_works_without_a_cache,
    another_tables_statistics_fill_no_gap,
    infinite_bounds_prune_and_enclose,
);

#[tokio::test]
async fn glob_lists_the_files_that_match() {
    let place = Place::sqlite();
    let lake = place.with("CREATE TABLE t AS FROM range(100); INSERT INTO t FROM range(100)").await;
    for (pattern, count) in [("**/*.parquet", "2"), ("main/**", "2"), ("*.parquet", "0"), ("nowhere/*", "0")] {
        let sql = format!("SELECT count(DISTINCT file) FROM glob('{}/{pattern}')", place.data_path().display());
        assert_eq!(lake.one(&sql).await, count, "{pattern}");
    }
}

async fn twelve_files(lake: &Lake) {
    lake.run("CREATE TABLE t (month INT, name TEXT)").await;
    for month in 1..=12 {
        lake.run(&format!("INSERT INTO t SELECT {month}, repeat('é', 200) || {month} FROM range(20)")).await;
    }
}

async fn statistics_prune_files(place: Place) {
    let (writer, written) = TestStore::lake(&place).await;
    twelve_files(&writer).await;
    writer.run("INSERT INTO t VALUES (7, NULL)").await;
    // One handle knows the statistics from writing them, and the other reads them from the catalog.
    for (lake, store) in [(writer, written), TestStore::lake(&place).await] {
        for (filter, count, files) in [
            ("true", 241, 0),
            ("month = 7", 21, 1),
            ("month > 10", 40, 2),
            ("month = 13", 0, 0),
            ("name IS NULL", 1, 0),
        ] {
            assert_eq!(lake.one(&format!("SELECT count(*) FROM t WHERE {filter}")).await, count.to_string());
            assert_eq!(store.files_read(), files, "{filter}");
        }
        assert_eq!(lake.one("SELECT count(*) FROM t WHERE name = repeat('é', 200) || 12").await, "20");
        assert!(lake.one("EXPLAIN ANALYZE SELECT * FROM t WHERE month = 7").await.contains("files_kept=1 of 12"));
        assert!(lake.one("EXPLAIN ANALYZE SELECT * FROM t WHERE month = 13").await.contains("files_kept=0 of 12"));
    }
}

async fn row_groups_and_pages_are_pruned(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT)").await;
    lake.append("t", ids(0..400_000)).await.unwrap();
    let plan = lake.one("EXPLAIN ANALYZE SELECT * FROM t WHERE id = 200000").await;
    assert!(plan.contains("row_groups_pruned_statistics=4 total → 1 matched"), "{plan}");
    assert!(plan.contains("page_index_pages_pruned=15 total → 1 matched"), "{plan}");
}

async fn unknown_statistics_keep_a_file(place: Place) {
    twelve_files(&place.open().await).await;
    place.raw("DELETE FROM ducklake_file_column_stats WHERE data_file_id = 0").await;
    place.raw("UPDATE ducklake_file_column_stats SET min_value = NULL, max_value = 'x', null_count = NULL WHERE data_file_id = 1").await;
    let (lake, store) = TestStore::lake(&place).await;
    assert_eq!(lake.one("SELECT count(*) FROM t WHERE month <= 3").await, "60");
    assert_eq!(store.files_read(), 3);
    assert!(lake.one("EXPLAIN ANALYZE SELECT * FROM t WHERE month = 9").await.contains("files_kept=3 of 12"));
}

async fn nan_is_found_at_every_level(place: Place) {
    let lake = place.with("CALL set_option('parquet_row_group_size', 10)").await;
    lake.run("CREATE TABLE t AS SELECT value AS id, CASE WHEN value = 35 THEN 'NaN'::DOUBLE ELSE 1.0 END AS x FROM range(50)").await;
    lake.run("INSERT INTO t SELECT -1, 2.0 FROM range(50)").await;
    for lake in [lake, place.open().await] {
        for query in [
            "SELECT id FROM t ORDER BY x DESC LIMIT 1",
            "SELECT t.id FROM t JOIN (SELECT 'NaN'::DOUBLE AS x FROM range(1)) n USING (x)",
            "SELECT id FROM t WHERE x > 5",
            "SELECT id FROM t WHERE x <> 1.0 AND id >= 0",
        ] {
            assert_eq!(lake.one(query).await, "35", "{query}");
        }
        assert_eq!(lake.one("SELECT max(x) FROM t").await, "NaN");
    }
}

async fn a_frame_keeps_its_snapshot(place: Place) {
    let lake = place.with("CREATE TABLE a AS SELECT 1 AS n; CREATE TABLE b AS SELECT 1 AS n").await;
    let query = "SELECT (SELECT sum(n) FROM a), (SELECT sum(n) FROM b)";
    let frame = lake.session().sql(query).await.unwrap();
    place.with("INSERT INTO a VALUES (1); INSERT INTO b VALUES (1); CALL flush_inlined_data()").await;
    assert_eq!(lake.one(query).await, "2 2");
    lake.run("DROP TABLE b").await;
    assert_eq!(lines(frame).await.unwrap(), ["1 1"]);
}

async fn times_are_compared_as_instants(place: Place) {
    let lake = place
        .with("CREATE TABLE t (n INT); INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)")
        .await;
    for (id, time) in
        [(0, "00:00:00+00"), (1, "00:00:00+00"), (2, "15:30:00+05:30"), (3, "05:00:00-05"), (4, "10:00:00.000001+00")]
    {
        place
            .raw(&format!("UPDATE ducklake_snapshot SET snapshot_time = '2024-01-01 {time}' WHERE snapshot_id = {id}"))
            .await;
    }
    for (time, count) in [("09:59:59.999999", "0"), ("10:00:00", "2"), ("11:00:00.000001+01", "3")] {
        assert_eq!(lake.one(&format!("SELECT count(*) FROM t AT (TIMESTAMP => '2024-01-01 {time}')")).await, count);
    }
    let noon = SystemTime::UNIX_EPOCH + Duration::from_secs(1_704_103_200);
    assert_eq!(lake.at(noon).await.unwrap().one("SELECT count(*) FROM t").await, "2");
}

async fn a_whole_lake_travels(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT)").await;
    let then = lake.at(lake.append("t", ids([1])).await.unwrap()).await.unwrap();
    lake.run("INSERT INTO t VALUES (2); CREATE TABLE later (id INT); CALL flush_inlined_data()").await;
    assert_eq!(then.one("FROM t").await, "1");
    assert_eq!(then.one("SHOW TABLES").await, "t");
    assert_eq!(then.one("SELECT max(snapshot_id) FROM snapshots()").await, "2");
    then.fails("FROM t AT (VERSION => 3)", ErrorKind::NotFound, "snapshot 3").await;
    then.fails("INSERT INTO t VALUES (3)", ErrorKind::Invalid, "snapshot 2").await;
    assert_error(then.append("t", ids([3])).await, ErrorKind::Invalid, "read-only");
    assert_error(lake.at(99).await, ErrorKind::NotFound, "snapshot 99");

    then.close().await.unwrap();
    place.raw("DELETE FROM ducklake_snapshot WHERE snapshot_id = 2").await;
    then.fails("FROM t", ErrorKind::NotFound, "snapshot 2 has expired").await;
    assert_eq!(lake.one("SELECT count(*) FROM t").await, "2");
}

async fn a_lake_works_without_a_cache(place: Place) {
    let lake = place.builder().with_cache_bytes(0).open().await.unwrap();
    lake.run("CREATE TABLE t AS FROM range(50); INSERT INTO t VALUES (50); INSERT INTO t VALUES (51); CALL flush_inlined_data()").await;
    assert_eq!(lake.one("SELECT sum(value) FROM t AT (VERSION => 2) WHERE value > 48").await, "99");
}

#[tokio::test]
async fn files_outside_the_lake_are_read() {
    let place = Place::sqlite();
    let lake = place.with("CREATE TABLE t AS SELECT value AS Id FROM range(50); INSERT INTO t FROM range(50)").await;
    let folder = place.data_path().join("main/t").display().to_string();
    for (source, sum) in [
        (format!("'{folder}'"), "2450"),
        (format!("'{folder}/*.parquet'"), "2450"),
        (format!("['{}']", place.objects()[0].display()), "1225"),
    ] {
        assert_eq!(lake.one(&format!("SELECT sum(ID) FROM read_parquet({source})")).await, sum);
    }
    let csv = place.folder.path().join("people.txt");
    std::fs::write(&csv, format!("Name;n\n{}\"b;\nc\";1.5\n", "a;1\n".repeat(2000))).unwrap();
    let query =
        format!("SELECT count(DISTINCT name), sum(n) FROM read_csv('{}', delim = ';', header => true)", csv.display());
    assert_eq!(lake.one(&query).await, "2 2001.5");
    for (name, text) in [("a", "x,y\n1,2\n"), ("b", "y,x\n40,30\n")] {
        std::fs::create_dir(place.folder.path().join(name)).unwrap();
        std::fs::write(place.folder.path().join(name).join("part.csv"), text).unwrap();
    }
    assert_eq!(
        lake.one(&format!("SELECT sum(x) FROM read_csv('{}/*/*.csv')", place.folder.path().display())).await,
        "31"
    );
    lake.fails(&format!("FROM read_parquet('{}')", csv.display()), ErrorKind::Invalid, "people.txt").await;
}

#[tokio::test]
async fn a_first_read_of_a_large_backlog_leaves_no_partial_rows_behind() {
    let place = Place::sqlite();
    place
        .with(
            "CALL set_option('data_inlining_row_limit', 5000);
             CREATE TABLE t AS SELECT value AS a, value * 2 AS b, {'x': value} AS c, 7 AS d FROM range(5000);
             DELETE FROM t WHERE a = 1; ALTER TABLE t RENAME b TO twice; ALTER TABLE t ADD e INT DEFAULT 3",
        )
        .await;
    let all = "SELECT sum(a), sum(twice), sum(c.x), sum(d), sum(e) FROM t";
    for (first, answer) in [
        ("SELECT count(*) FROM t", "4999"),
        ("SELECT twice, e, rowid FROM t WHERE a = 9", "18 3 9"),
        ("SELECT sum(c.x) FROM t AT (VERSION => 1)", "12497500"),
    ] {
        let lake = place.open().await;
        assert_eq!((lake.one(first).await, lake.metrics().cache_bytes < 10_000), (answer.into(), true), "{first}");
        assert_eq!(lake.one(all).await, "12497499 24994998 12497499 34993 14997");
        assert!(lake.metrics().cache_bytes > 100_000);
    }
}

async fn another_tables_statistics_fill_no_gap(place: Place) {
    for gap in [
        "DELETE FROM ducklake_file_column_stats",
        "UPDATE ducklake_file_column_stats SET min_value = NULL, max_value = NULL, null_count = NULL",
        "UPDATE ducklake_file_column_stats SET min_value = NULL, max_value = NULL",
        "UPDATE ducklake_file_column_stats SET null_count = NULL, value_count = NULL",
    ] {
        let place = place.another();
        // Both columns have the id 1, and the file with the gap lies between two of the other table's.
        place
            .with(
                "CREATE TABLE other AS SELECT value AS n FROM range(500, 520); CREATE TABLE t AS SELECT nullif(value, 0) AS n FROM range(20);
                 INSERT INTO other FROM range(500, 520); INSERT INTO t FROM range(100, 120); INSERT INTO t FROM range(200, 220)",
            )
            .await;
        place
            .raw(&format!("{gap} WHERE data_file_id = 1; DELETE FROM ducklake_table_column_stats WHERE table_id = 2"))
            .await;
        let lake = place.open().await;
        for (filter, count) in [("n IS NULL", "1"), ("n = 7", "1"), ("n IS NOT NULL AND n < 100", "19")] {
            let query = format!("SELECT count(*) FROM t WHERE {filter}");
            assert_eq!([lake.one(&query).await, files_kept(&lake, &query).await], [count, "1 of 3"], "{gap}: {filter}");
        }
        assert_eq!(lake.one("SELECT min(n), max(n), count(n) FROM t").await, "1 219 59", "{gap}");
        assert_eq!(lake.one("DELETE FROM t WHERE n > 0").await, "59", "{gap}");
        assert_eq!(lake.one("FROM t").await, "NULL", "{gap}");
    }
}

async fn infinite_bounds_prune_and_enclose(place: Place) {
    let lake = place.with("CREATE TABLE t (x DOUBLE, f FLOAT)").await;
    for end in ["-inf", "2", "inf"] {
        lake.run(&format!("INSERT INTO t SELECT x, x FROM (SELECT CASE value WHEN 7 THEN '{end}'::DOUBLE ELSE 1.0 END AS x FROM range(20))")).await;
    }
    for lake in [lake, place.open().await] {
        for filter in ["x > 1e308", "x < -1e308", "x = 'inf'::DOUBLE", "f > 5", "f = '-inf'::FLOAT"] {
            let query = format!("SELECT count(*) FROM t WHERE {filter}");
            assert_eq!([lake.one(&query).await, files_kept(&lake, &query).await], ["1", "1 of 3"], "{filter}");
        }
        assert_eq!(lake.one("SELECT min(x), max(x), min(f), max(f) FROM t").await, "-inf inf -inf inf");
    }
    assert_eq!(
        place.raw("SELECT min_value || ' ' || max_value FROM ducklake_table_column_stats").await,
        ["-inf inf"; 2]
    );
}
