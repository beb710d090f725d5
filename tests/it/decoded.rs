//! Columns that are kept decoded: they change no answer, and spare the store.

use rowlake::Lake;

use crate::support::store::TestStore;
use crate::support::{Place, Sql, seeds};

/// Each file has row groups of three batches, the last of them short.
const TABLE: &str =
    "CREATE TABLE t (id BIGINT PRIMARY KEY, n INT, s VARCHAR, f DOUBLE, l INT[], r STRUCT(a INT), v VARIANT)
    TBLPROPERTIES (parquet_row_group_size = 20000)";

fn rows(start: usize, count: usize) -> String {
    format!(
        "INSERT INTO t (id, n, s, f, l, r, v) SELECT i, nullif(i * 7919 % 5003, 17), nullif('a name that is long ' || i * 31 % 997, 'a name that is long 5'),
            CASE i % 1009 WHEN 0 THEN 'nan'::DOUBLE WHEN 1 THEN NULL WHEN 2 THEN -0e0 ELSE i % 300 / 4e0 END, [i % 3], {{'a': i // 1000}},
            CASE WHEN i % 50 = 0 THEN {{'k': i // 700}}::VARIANT END
        FROM range({start}, {}) x(i)",
        start + count
    )
}

/// `$` stands for a number below 5,000.
const QUERIES: [&str; 16] = [
    "SELECT min(id), max(id), min(n), max(n) FROM t",
    "SELECT max(id), min(s), max(f) FROM t",
    "SELECT count(n), sum(n), min(s), max(f), sum(l[1]), sum(r.a) FROM t",
    "FROM t WHERE id = $ * 9",
    "FROM t WHERE n = $ ORDER BY id",
    "SELECT id, s FROM t WHERE n IS NULL OR n = $ ORDER BY id",
    "SELECT count(*), sum(id) FROM t WHERE s LIKE '%g 1%' AND id > $",
    "SELECT count(*), sum(id) FROM t WHERE f = 0 OR f > 74",
    "SELECT id, n FROM t ORDER BY n DESC, id LIMIT 30",
    "SELECT id, s FROM t ORDER BY s NULLS FIRST, id DESC LIMIT 70",
    "SELECT id, f FROM t WHERE n < $ ORDER BY f DESC NULLS LAST, id LIMIT 5",
    "SELECT id, l FROM t ORDER BY id DESC LIMIT 3",
    "SELECT count(*), sum(a.id) FROM t a JOIN (FROM t WHERE id BETWEEN $ AND $ + 3) b ON a.n = b.n",
    "SELECT count(*), sum(t.id) FROM t JOIN (VALUES (NULL), ($)) x(n) ON t.n IS NOT DISTINCT FROM x.n",
    "SELECT count(*), sum(id), min(v.k::INT) FROM t WHERE r.a = $ % 60 AND v.k > 3",
    "SELECT sum(100000 / (id - 7)) FROM t WHERE id < $",
];

const CHANGES: [&str; 9] = [
    "DELETE FROM t WHERE id % 97 = $ % 97",
    "DELETE FROM t WHERE id < 3 OR id > 53990",
    "DELETE FROM t WHERE id BETWEEN $ * 5 AND $ * 5 + 9000",
    "UPDATE t SET n = n + 1, s = NULL WHERE id % 1000 = $ % 1000",
    "ALTER TABLE t DROP COLUMN s; ALTER TABLE t ADD COLUMN s VARCHAR DEFAULT 'g 1$'",
    "ALTER TABLE t ALTER n SET TYPE BIGINT",
    "DELETE FROM t WHERE f IS NULL; ALTER TABLE t ALTER f SET NOT NULL",
    "INSERT INTO t (id, n, f) VALUES (-$, $, 0) ON CONFLICT DO NOTHING; CALL flush_inlined_data()",
    "OPTIMIZE t",
];

#[tokio::test(flavor = "multi_thread")]
async fn they_change_no_answer() {
    for mut seed in seeds() {
        let place = Place::sqlite();
        // The row that the last query would divide by is hidden in its file.
        let lake = place
            .with(&format!("{TABLE}; {}; {}; DELETE FROM t WHERE id = 7", rows(0, 45_000), rows(45_000, 9_000)))
            .await;
        let plain = place.builder().with_cache_bytes(0).open().await.unwrap();
        for change in seed.sample(0..CHANGES.len(), CHANGES.len()) {
            for query in QUERIES {
                let query = query.replace('$', &seed.within(8..5000).to_string());
                assert_eq!(lake.run(&query).await, plain.run(&query).await, "{query}");
            }
            lake.run(&CHANGES[change].replace('$', &seed.within(8..5000).to_string())).await;
        }
        assert!(lake.metrics().decoded_hits > 1000 && plain.metrics().decoded_hits == 0, "{:?}", lake.metrics());
    }
}

#[tokio::test]
async fn the_third_scan_reads_no_file_and_a_check_still_does() {
    let place = Place::sqlite();
    let (lake, store) = TestStore::lake(&place).await;
    lake.run(&format!("{TABLE}; {}", rows(0, 45_000))).await;
    for (files, kept) in [(1, 0), (1, 7), (0, 7)] {
        store.files_read();
        assert_eq!(lake.one("SELECT sum(id) FROM t").await, "1012477500");
        assert_eq!((store.files_read(), lake.metrics().decoded_misses), (files, kept));
    }
    assert!(lake.verify(true).await.unwrap().is_empty());
    assert_eq!(store.files_read(), 1);
}

#[tokio::test]
async fn extremes_are_decoded_only_where_rows_are_hidden() {
    let place = Place::sqlite();
    let lake = place.with(&format!("{TABLE}; {} ORDER BY i", rows(0, 100_000))).await;
    for (change, extremes, decoded) in [
        ("SELECT 1", "0 99999", 0),
        ("DELETE FROM t WHERE id % 100000 = 0", "1 99999", 3),
        // The row groups between the first and the last cannot matter, until one of those has no row left.
        ("DELETE FROM t WHERE id % 1000 = 999", "1 99998", 6),
        ("DELETE FROM t WHERE id < 20005", "20005 99998", 9),
    ] {
        // On another handle, which has its own decoded columns.
        place.open().await.run(change).await;
        assert_eq!(
            (&*lake.one("SELECT min(id), max(id) FROM t").await, lake.metrics().decoded_misses),
            (extremes, decoded)
        );
    }
}

/// How many batches the second run of a query decodes.
async fn decoded_by(lake: &Lake, query: &str) -> u64 {
    lake.run(query).await;
    let before = lake.metrics().decoded_misses;
    lake.run(query).await;
    lake.metrics().decoded_misses - before
}

#[tokio::test]
async fn only_the_batches_that_matter_are_decoded() {
    let place = Place::sqlite();
    let lake = place.with(&format!("{TABLE}; {}", rows(0, 100_000))).await;
    // The filter's column in the one row group that its bounds leave, and one batch of the other.
    assert_eq!(decoded_by(&lake, "SELECT s FROM t WHERE id BETWEEN 50000 AND 50001").await, 3 + 1);
    let mut session = lake.session();
    session.run("SET datafusion.execution.target_partitions = 1").await;
    session.run("SELECT id, n FROM t ORDER BY id DESC LIMIT 2").await;
    let before = lake.metrics().decoded_misses;
    assert_eq!(
        session.run("SELECT id, n IS NULL FROM t ORDER BY id DESC LIMIT 2").await,
        ["99999 false", "99998 false"]
    );
    // The last row group alone.
    assert_eq!(lake.metrics().decoded_misses - before, 2 * 3);
}

#[tokio::test]
async fn a_table_that_would_not_fit_is_not_kept() {
    let place = Place::sqlite();
    place.with("CREATE TABLE t AS SELECT value AS a, value AS b, value AS c FROM range(1000000)").await;
    let lake = place.builder().with_memory_limit(64 << 20).open().await.unwrap();
    assert_eq!(decoded_by(&lake, "SELECT sum(a + b + c) FROM t").await, 0);
    assert!(decoded_by(&lake, "SELECT sum(a) FROM t").await > 100);
    // Its file is small, since the text compresses well.
    lake.run("CREATE TABLE long AS SELECT repeat('a', 500) || value AS s FROM range(50000)").await;
    assert_eq!(decoded_by(&lake, "SELECT max(length(s)) FROM long").await, 0);
}
