//! For each of our corrections of DataFusion, a query that plain DataFusion gets wrong and a lake gets right.
//!
//! When an upgrade makes DataFusion right about one, this test names the file that may go.

use std::path::Path;
use std::time::Duration;

use futures::FutureExt;
use rowlake::Lake;
use rowlake::datafusion::prelude::{SessionConfig, SessionContext};

use crate::support::{Place, Sql, files_under};

const TABLES: [&str; 7] = [
    "CREATE TABLE t (id INT, a INT)",
    "INSERT INTO t VALUES (1, 1), (2, 1), (3, 2), (4, NULL), (5, 3), (6, 2)",
    "CREATE TABLE u (id INT, a INT)",
    "INSERT INTO u VALUES (1, 1), (2, 2), (3, NULL), (4, 7)",
    "CREATE TABLE w (id INT, v INT)",
    "INSERT INTO w VALUES (1, 5), (2, 8), (3, 2), (4, 9), (5, NULL), (6, NULL), (7, 4), (8, 7), (9, NULL), (10, 0)",
    "SET datafusion.execution.batch_size = 2",
];

/// The file under `src/engine`, a query, and its rows.
const CASES: [(&str, &str, &[&str]); 26] = [
    ("optimizer/fixes/filters", "SELECT * FROM (SELECT count(*) AS c, 1 AS k FROM t) q WHERE k = 2", &[]),
    (
        "optimizer/fixes/frames",
        "SELECT min(n) FROM (SELECT v, count(*) OVER (ORDER BY v RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS n FROM w) WHERE v IS NULL",
        &["10"],
    ),
    ("optimizer/fixes/guards", "SELECT count(*) FROM w WHERE v <> 0 AND 10 / v > 1", &["3"]),
    (
        "optimizer/fixes/join_keys",
        "SELECT count(*) FROM t CROSS JOIN u JOIN w ON t.a + u.a = w.id AND t.id = w.id",
        &["3"],
    ),
    ("optimizer/fixes/offsets", "SELECT sum(id) FROM (SELECT id FROM w ORDER BY v, id OFFSET 7) q", &["20"]),
    (
        "optimizer/fixes/orders",
        "SELECT t.id FROM t LEFT JOIN (SELECT id, 1 AS k FROM u) u ON t.id = u.id ORDER BY k NULLS FIRST, t.id LIMIT 2",
        &["5", "6"],
    ),
    (
        "optimizer/fixes/projections",
        "SELECT a + 1 AS a FROM (SELECT a + 1 AS a FROM (SELECT a + 1 AS a FROM t WHERE id = 1))",
        &["4"],
    ),
    (
        "optimizer/fixes/pushdown",
        "SELECT t.id, r.id FROM w r RIGHT JOIN (SELECT * FROM u WHERE id > 0) t ON r.v = t.a WHERE r.id IS NULL ORDER BY 1",
        &["1 NULL", "3 NULL"],
    ),
    (
        "optimizer/fixes/simplifier",
        "SELECT count(*) FROM t WHERE a NOT IN (1, 4, 5, 6) OR a NOT IN (7, 8, 9, 10)",
        &["5"],
    ),
    (
        "optimizer/fixes/statistics",
        "SELECT count(DISTINCT k), count(DISTINCT j) FROM (SELECT CAST(NULL AS INT) AS k, 2 AS j FROM t)",
        &["0 1"],
    ),
    (
        "optimizer/keys",
        "SELECT count(*) FROM (SELECT DISTINCT s FROM (VALUES (INTERVAL '1 day'), (INTERVAL '24 hours')) v(s))",
        &["1"],
    ),
    (
        "optimizer/once/mod",
        "WITH r AS (SELECT id, random() AS x FROM w) SELECT count(*) FROM r a JOIN r b ON a.x = b.x",
        &["10"],
    ),
    ("optimizer/sets", "SELECT count(*) FROM (SELECT a FROM t EXCEPT ALL SELECT a FROM u)", &["3"]),
    (
        "optimizer/subqueries/dependent",
        "SELECT count(*) FROM t WHERE EXISTS (SELECT count(*) FROM u WHERE u.a = t.a)",
        &["6"],
    ),
    ("optimizer/subqueries/values", "SELECT count(*) FROM t WHERE (a IN (SELECT a FROM u)) IS NULL", &["2"]),
    (
        "functions/arithmetic",
        "SELECT round(CAST(1000000 AS DECIMAL(18, 2)) * (CAST(17 AS DECIMAL(9, 0)) / 31), 2)",
        &["548387.10"],
    ),
    ("functions/calendar", "SELECT DATE '2026-06-01' + INTERVAL '9 hours'", &["2026-06-01T09:00:00"]),
    ("functions/cast", "SELECT CAST(CAST(a AS DECIMAL(3, 1)) - 0.3 AS INT) FROM t WHERE id = 5", &["3"]),
    ("functions/keys", "SELECT INTERVAL '1 day' < INTERVAL '36 hours'", &["true"]),
    (
        "functions/patterns",
        "SELECT to_char(TIMESTAMP '2026-03-08 14:05:00', 'YYYY-MM-DD HH24:MI')",
        &["2026-03-08 14:05"],
    ),
    ("functions/regexps", "SELECT regexp_replace('price', 'price', '$USD')", &["$USD"]),
    (
        "functions/zones",
        "SELECT CAST(TIMESTAMP '2026-03-08 12:00:00' AT TIME ZONE 'UTC' AT TIME ZONE 'Asia/Tokyo' AS TIMESTAMP)",
        &["2026-03-08T21:00:00"],
    ),
    (
        "functions/aggregates/folds",
        "SELECT sum(x) OVER (ORDER BY n ROWS 1 PRECEDING) FROM (VALUES (1, 9e37), (2, 1e0), (3, 2e0)) v(n, x) ORDER BY n DESC LIMIT 1",
        &["3.0"],
    ),
    (
        "functions/aggregates/frames",
        "SELECT var_pop(x) OVER (ORDER BY n ROWS 1 PRECEDING) FROM (VALUES (1, CAST('NaN' AS DOUBLE)), (2, 1e0), (3, 3e0)) v(n, x) ORDER BY n DESC LIMIT 1",
        &["1.0"],
    ),
    (
        "functions/aggregates/lists",
        "SELECT percentile_cont(1e0 / 3) WITHIN GROUP (ORDER BY x) FROM (VALUES (0e0), (3e9)) v(x)",
        &["1000000000.0"],
    ),
    ("functions/aggregates/mod", "SELECT regr_r2(id * 0, id) FROM t", &["1.0"]),
];

#[tokio::test]
async fn each_correction_is_still_needed() {
    let (lake, plain) = (
        Lake::temporary().await.unwrap(),
        SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2)),
    );
    let (mut session, mut faults) = (lake.session(), Vec::new());
    for statement in TABLES {
        session.run(statement).await;
        plain.run(statement).await;
    }
    for (file, query, rows) in CASES {
        let ours = session.attempt(query).await;
        faults.extend((ours.as_ref().ok().is_none_or(|ours| ours != rows)).then(|| format!("{query} gives {ours:?}")));
        let theirs = std::panic::AssertUnwindSafe(plain.attempt(query)).catch_unwind().await;
        match theirs {
            Ok(Ok(theirs)) if theirs == rows => {
                faults.push(format!("DataFusion no longer needs {file}.rs for {query}"))
            }
            // A refusal of the syntax would show nothing.
            Ok(Err(error)) if file != "optimizer/fixes/guards" => {
                faults.push(format!("DataFusion refuses {query}: {error}"))
            }
            _ => {}
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// This one's fault is a wait without end, and takes Parquet files.
const WAITS: &str = "optimizer/fixes/dynamic_filters";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_join_does_not_wait_for_a_partition_that_nobody_reads() {
    let place = Place::sqlite();
    let lake = place.with("CREATE TABLE b AS SELECT value AS k FROM range(500); INSERT INTO b FROM range(500)").await;
    let (mut session, plain) = (lake.session(), SessionContext::new());
    let folder = format!("{}/main/b/", place.data_path().display());
    plain.register_parquet("b", folder, Default::default()).await.unwrap();
    for setting in [
        "execution.target_partitions = 2",
        "optimizer.join_reordering = false",
        "optimizer.hash_join_single_partition_threshold = 200",
    ] {
        session.run(&format!("SET datafusion.{setting}")).await;
        plain.run(&format!("SET datafusion.{setting}")).await;
    }
    let query = "SELECT count(*), sum(n) FROM (SELECT k FROM b WHERE k % 1000 = 5) one LEFT JOIN \
        (SELECT g.k, count(*) AS n FROM (VALUES (5), (6)) s(k) JOIN (SELECT k FROM b GROUP BY k) g ON s.k = g.k GROUP BY g.k) j \
        ON one.k = j.k";
    assert_eq!(tokio::time::timeout(Duration::from_secs(60), session.one(query)).await.unwrap(), "2 2");
    let theirs = tokio::time::timeout(Duration::from_secs(2), plain.one(query)).await;
    assert!(theirs.is_err(), "DataFusion no longer needs {WAITS}.rs");
}

#[test]
fn each_correction_has_a_case() {
    let engine = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/engine");
    let names = CASES.iter().map(|(file, ..)| *file).chain([WAITS]);
    let cases = Vec::from_iter(names.map(|file| engine.join(file).with_extension("rs")));
    assert!(cases.iter().all(|file| file.exists()));
    for file in files_under(&engine.join("optimizer/fixes")) {
        assert!(file.ends_with("mod.rs") || cases.contains(&file), "{}", file.display());
    }
}
