//! Queries that are too large for memory, or that are stopped.

use std::time::Duration;

use futures::TryStreamExt;
use rowlake::{ErrorKind, Lake};

use crate::support::{Place, Sql, assert_error};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_join_that_does_not_fit_gives_the_same_rows() {
    let place = Place::sqlite();
    let table = |name, key| {
        format!(
            "CREATE TABLE {name} AS SELECT nullif({key}, 6) AS k, repeat('{name}', 400) || value AS s FROM range(60000);"
        )
    };
    let free = place.with(&(table("a", "value * 2") + &table("b", "value / 2 * 3"))).await;
    let limited = place.builder().with_memory_limit(32 << 20).open().await.unwrap();
    let totals = "SELECT count(*), count(a.k), count(b.k), sum(length(a.s || b.s)) FROM a";
    let kinds = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]
        .map(|kind| format!("{totals} {kind} b ON a.k = b.k AND a.s < b.s"));
    let others = ["", "NOT"]
        .map(|not| format!("SELECT count(*) FROM a WHERE {not} EXISTS (FROM b WHERE a.k = b.k AND a.s < b.s)"));
    for query in kinds.into_iter().chain(others).chain([format!("{totals} JOIN b ON a.k IS NOT DISTINCT FROM b.k")]) {
        assert_eq!(limited.one(&query).await, free.one(&query).await, "{query}");
    }
    // All rows have one key, so no division helps.
    limited
        .fails(&format!("{totals} JOIN b ON length(a.s) / 1000 = length(b.s) / 1000"), ErrorKind::Exhausted, "")
        .await;
    assert_eq!(limited.one("SELECT count(*) FROM a").await, "60000");
}

#[tokio::test]
async fn long_lists_are_unnested_a_few_at_a_time() {
    let lake = Lake::temporary().await.unwrap();
    let rows =
        lake.session().sql("CREATE TABLE t AS FROM range(8000); SELECT unnest(range(value + 1000000)) FROM t").await;
    // A whole batch of these lists would take 64 GB.
    let first = rows.unwrap().execute_stream().await.unwrap().try_next().await.unwrap().unwrap();
    assert!((1..5_000_000).contains(&first.num_rows()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_costly_function_gives_its_threads_back() {
    let lake = Lake::temporary().await.unwrap();
    lake.run("CREATE TABLE t AS SELECT md5(value::VARCHAR) AS s FROM range(100000)").await;
    // A batch of these takes the better part of an hour.
    let distance = "levenshtein(repeat(s, 100), repeat(reverse(s), 100))";
    for query in [
        format!("SELECT sum({distance}) FROM t"),
        format!("SELECT {distance} FROM t"),
        format!("FROM t WHERE {distance} = 1"),
    ] {
        assert!(tokio::time::timeout(Duration::from_millis(500), lake.run(&query)).await.is_err());
    }
    assert_eq!(tokio::spawn(async move { lake.one("SELECT count(s) FROM t").await }).await.unwrap(), "100000");
}

#[tokio::test]
async fn planning_is_stopped() {
    let mut session = Lake::temporary().await.unwrap().session();
    session.run("BEGIN").await;
    // Nothing in this statement waits, so only planning itself can ask so often.
    let mut asked = 0;
    let stop = std::future::poll_fn(move |context| {
        asked += 1;
        context.waker().wake_by_ref();
        if asked > 50 { std::task::Poll::Ready(()) } else { std::task::Poll::Pending }
    });
    let query = format!("SELECT {}", ["1 + 1"; 100].join(", "));
    assert_error(session.execute_until(&query, &[], stop).await, ErrorKind::Cancelled, "cancelled");
}
