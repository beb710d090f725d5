//! Groupings by integers and strings have tables of their own, which give the groups that DataFusion's do.

use rowlake::Lake;

use crate::support::{Place, Sql, seeds};

/// Keys that fit an array, outgrow one, never fit one, or lie at the ends of their type. `$` is a number below 1,000.
const KEYS: [&str; 16] = [
    "i % ($ + 1)",
    "i // 3 - $",
    "-i * $",
    "nullif(i * 7919 % 30011, $)",
    "CASE WHEN i < 20000 THEN i % 9 ELSE i * 1000003 % 999999999989 END",
    "CASE i % 4 WHEN 0 THEN 9223372036854775807 - i % 7 WHEN 1 THEN -9223372036854775807 - i % 8 // 4 END",
    "9223372036854775807 - i % ($ + 1)",
    "(18446744073709551615 - i % ($ + 1))::UBIGINT",
    "nullif(i % 256 - 128, 0)::TINYINT",
    "(i * 31 % 65536)::USMALLINT",
    "DATE '1969-12-01' + (i % ($ + 1))::INT",
    "TIMESTAMPTZ '2026-01-01' + i % 5000 * INTERVAL 1 DAY",
    "CASE i % 5 WHEN 0 THEN '' WHEN 1 THEN NULL ELSE 'é' || i % ($ + 1) END",
    "repeat('x', (i % 20)::INT) || i * 7919 % 9001",
    "('the same long beginning ' || i % 20011)::BLOB",
    "CASE WHEN i < 0 THEN 'none' END",
];
const AGGREGATES: &str =
    "count(*), count(nullif(i % 3, 0)), sum(i), min(i) FILTER (WHERE i % 2 = 0), max(i::VARCHAR), avg(i % 8)";

async fn assert_agrees(lake: &Lake, partitions: usize, query: &str) {
    let (mut own, mut plain) = (lake.session(), lake.session());
    own.run(&format!("SET datafusion.execution.target_partitions = {partitions}")).await;
    plain.run("SET datafusion.optimizer.max_passes = 0").await;
    let [mut found, mut expected] = [own.run(query).await, plain.run(query).await];
    let plan = own.run(&format!("EXPLAIN ANALYZE {query}")).await.concat();
    assert!(plan.contains("GroupingExec"), "{plan}");
    found.sort_unstable();
    expected.sort_unstable();
    assert!(found == expected, "{query} in {partitions} partitions");
}

#[tokio::test(flavor = "multi_thread")]
async fn they_give_the_same_groups() {
    let place = Place::sqlite();
    let lake = place.with("CREATE TABLE t AS SELECT value AS i FROM range(30000)").await;
    for mut seed in seeds() {
        for (index, key) in KEYS.into_iter().enumerate() {
            let keys = [vec![key], seed.sample(KEYS, index % 3)].concat();
            let keys = keys.iter().enumerate().map(|(place, key)| format!("{key} AS k{place}"));
            let keys = Vec::from_iter(keys).join(", ").replace('$', &seed.within(0..1000).to_string());
            let query = format!("SELECT {keys}, {AGGREGATES} FROM t GROUP BY ALL");
            assert_agrees(&lake, seed.pick([1, 3]), &query).await;
        }
    }
    assert_agrees(&lake, 3, "SELECT i, count(*) FROM t WHERE i % 7 > 7 GROUP BY i").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn distinct_integers_are_counted_alike() {
    let place = Place::sqlite();
    let lake = place.with("CREATE TABLE t AS SELECT value AS i FROM range(30000)").await;
    for mut seed in seeds() {
        for value in &KEYS[..10] {
            let (value, key) =
                (value.replace('$', &seed.within(0..1000).to_string()), seed.pick(["i % 3", "i // 9", "NULL::INT"]));
            let counts = format!("count(DISTINCT {value}), count(DISTINCT {value}) + 1 FROM t");
            assert_agrees(&lake, 3, &format!("SELECT {key} AS k, {counts} GROUP BY k")).await;
            assert_agrees(&lake, 1, &format!("SELECT {counts}")).await;
        }
    }
    assert_eq!(lake.one("SELECT count(DISTINCT i) FROM t WHERE i % 7 > 7").await, "0");
    assert_eq!(
        lake.run("SELECT i % 2, count(DISTINCT nullif(i % 2, 0)) FROM t GROUP BY 1 ORDER BY 1").await,
        ["0 0", "1 1"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn they_give_way_when_memory_is_short_or_rows_do_not_combine() {
    let place = Place::sqlite();
    let roomy = place.with("CREATE TABLE t AS SELECT value AS i FROM range(600000)").await;
    let tight = place.builder().with_memory_limit(32 << 20).open().await.unwrap();
    // Each of the 300,000 keys has two rows, which lie far apart.
    let query = "SELECT count(*), min(n), max(n), sum(total), min(mean), count(key) FROM (
        SELECT nullif('a key that is long ' || i % 300000, 'a key that is long 5') AS key, count(*) AS n, sum(i) AS total, avg(i) AS mean
        FROM t GROUP BY key)";
    for (lake, partitions, spills) in [(&roomy, 2, false), (&tight, 1, true), (&tight, 2, true)] {
        let mut session = lake.session();
        session.run(&format!("SET datafusion.execution.target_partitions = {partitions}")).await;
        assert_eq!(session.one(query).await, "300000 2 2 179999700000 150000.0 299999");
        let plan = session.run(&format!("EXPLAIN ANALYZE {query}")).await.concat();
        assert_eq!(
            plan.lines().any(|line| line.contains("GroupingExec") && !line.contains("spill_count=0")),
            spills,
            "{plan}"
        );
    }
}
