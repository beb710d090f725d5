//! What a query reads in several places runs once, and gives what its copies would.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rowlake::arrow::datatypes::DataType;
use rowlake::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use rowlake::datafusion::prelude::SessionContext;

use crate::support::{Place, Sql};

const SALES: &str =
    "CREATE TABLE sales AS SELECT value AS id, nullif(value % 7, 3) AS shop, value % 5 AS n FROM range(100);
                     DELETE FROM sales WHERE id >= 90";

#[tokio::test(flavor = "multi_thread")]
async fn a_grouping_runs_once_for_the_uses_that_need_the_same_of_it() {
    let (place, seen, context) = (Place::sqlite(), Arc::new(AtomicUsize::new(0)), SessionContext::new());
    let (lake, counter) = (place.with(SALES).await, seen.clone());
    let count = move |arguments: &[ColumnarValue]| {
        counter.fetch_add(arguments[0].to_array(1)?.len(), Relaxed);
        Ok(arguments[0].clone())
    };
    let function = create_udf("seen", vec![DataType::Int64], DataType::Int64, Volatility::Immutable, Arc::new(count));
    context.register_udf(function);
    let (mut session, mut plain) = (lake.session_with(&context), lake.session_with(&context));
    plain.run("SET datafusion.optimizer.max_passes = 0").await;
    let with = "WITH totals AS (SELECT shop, sum(seen(id)) AS total, max(n * n + n * n) AS most FROM sales
                                WHERE n <= (SELECT max(n) FROM sales) GROUP BY shop),
                     best AS (SELECT max(total + most) AS top FROM totals)";
    for (query, rows_seen) in [
        ("FROM totals UNION ALL FROM totals", 90),
        ("FROM totals a JOIN totals b ON a.total < b.total WHERE a.total > 600", 90),
        ("SELECT shop FROM totals WHERE total = (SELECT max(total) FROM totals)", 90),
        ("FROM best a, best b, totals", 90),
        ("SELECT shop, total FROM totals UNION ALL SELECT shop, most FROM totals", 90),
        // Each of these reads only its own shop's rows.
        ("FROM totals WHERE shop = 1 UNION ALL FROM totals WHERE shop = 2", 26),
    ] {
        let query = format!("{with} SELECT * FROM ({query}) ORDER BY ALL");
        let expected = plain.run(&query).await;
        seen.store(0, Relaxed);
        assert_eq!((session.run(&query).await, seen.load(Relaxed)), (expected, rows_seen), "{query}");
    }
}

#[tokio::test]
async fn groupings_that_only_look_alike_are_kept_apart() {
    let place = Place::sqlite();
    let lake = place.with(SALES).await;
    let with = "WITH s AS (FROM sales), pairs AS (SELECT a.id AS x, b.id AS y FROM s a JOIN s b ON a.n = b.shop)";
    for (one, other) in [
        ("SELECT sum(id) FROM sales", "SELECT sum(id) FROM sales AT (VERSION => 1)"),
        ("SELECT sum(id) FROM s", "SELECT sum(n) FROM s"),
        ("SELECT sum(n) FROM s", "SELECT sum(DISTINCT n) FROM s"),
        ("SELECT sum(id) FILTER (WHERE n = 1) FROM s", "SELECT sum(id) FILTER (WHERE n = 2) FROM s"),
        ("SELECT sum(x - y) FROM pairs", "SELECT sum(y - x) FROM pairs"),
        ("SELECT count(*) FROM s a JOIN s b ON a.id = b.n", "SELECT count(*) FROM s a LEFT JOIN s b ON a.id = b.n"),
        (
            "SELECT sum(id) FROM s WHERE n < (SELECT max(n) FROM s)",
            "SELECT sum(id) FROM s WHERE n < (SELECT min(n) FROM s)",
        ),
        ("SELECT sum(random() + id) FROM s", "SELECT sum(random() + id) FROM s"),
    ] {
        let query = format!("{with} SELECT ({one}) IS DISTINCT FROM ({other})");
        assert_eq!(lake.one(&query).await, "true", "{query}");
    }
}

#[tokio::test]
async fn a_plan_shows_what_runs_once() {
    let place = Place::sqlite();
    let lake = place.with(SALES).await;
    let query = "WITH busy AS (SELECT shop FROM sales GROUP BY shop HAVING sum(n) > 25) FROM busy UNION ALL FROM busy";
    for (explain, has_metrics) in [("EXPLAIN", false), ("EXPLAIN ANALYZE", true)] {
        let plan = lake.run(&format!("{explain} {query}")).await.pop().unwrap();
        let scan = plan.split("KeptExec").nth(1).and_then(|kept| kept.lines().find(|line| line.contains("main.sales")));
        assert_eq!(scan.map(|line| line.contains("output_rows")), Some(has_metrics), "{plan}");
        assert!(plan.find("KeptExec") < plan.find("FilterExec"), "{plan}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn kept_rows_that_do_not_fit_in_memory_spill() {
    let place = Place::sqlite();
    let lake = place.builder().with_memory_limit(32 << 20).open().await.unwrap();
    lake.run("CREATE TABLE t AS SELECT value AS id, value || repeat('x', 60) AS s FROM range(400000)").await;
    let union = "SELECT count(*), sum(id), max(length(s)) FROM (FROM r UNION ALL FROM r)";
    for rows in ["MATERIALIZED (FROM t)", "(SELECT DISTINCT id, s FROM t)"] {
        assert_eq!(lake.one(&format!("WITH r AS {rows} {union}")).await, "800000 159999600000 66", "{rows}");
    }
    let join = "WITH r AS MATERIALIZED (FROM t) SELECT count(*), sum(id) FROM r a JOIN r b USING (id, s)";
    assert_eq!(lake.one(join).await, "400000 79999800000");
}
