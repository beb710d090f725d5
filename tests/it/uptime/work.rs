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
    let beside = "SELECT 7 UNION ALL SELECT count(*) FROM a JOIN b ON a.k = b.k AND a.s < b.s";
    limited.run(&format!("CREATE TABLE c (n BIGINT); INSERT INTO c {beside}")).await;
    assert_eq!(limited.run("FROM c ORDER BY 1").await, free.run(&format!("{beside} ORDER BY 1")).await);
    // All rows have one key, so no division helps.
    limited
        .fails(
            &format!("{totals} JOIN b ON length(a.s) / 1000 = length(b.s) / 1000"),
            ErrorKind::Exhausted,
            "memory limit",
        )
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
        format!("DELETE FROM t WHERE {distance} = 1"),
        "SELECT count(*) FROM t a JOIN t b ON a.s = b.s AND levenshtein(repeat(a.s, 100), repeat(reverse(b.s), 100)) = 1".into(),
        "SELECT median(ascii(s)) OVER (ORDER BY s ROWS 90000 PRECEDING) FROM t".into(),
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

#[tokio::test]
async fn what_would_make_gigabytes_at_once_is_cut_or_fails() {
    let place = Place::sqlite();
    let lake = place.builder().with_memory_limit(64 << 20).open().await.unwrap();
    for value in [
        "range(value + 1000000000)",
        "generate_series(1000000000, value, -1)",
        "repeat('ab', value + 1000000000)",
        "rpad('a', value + 1000000000)",
        "array_repeat(value, 1000000000)",
        "array_resize([value], 1000000000)",
        "repeat('ab', 1000000000)",
    ] {
        lake.fails(&format!("SELECT {value} FROM range(2)"), ErrorKind::Exhausted, "MiB at once").await;
    }
    lake.run("CREATE TABLE t AS SELECT repeat('x', 100000) || value AS s, range(10000) AS list FROM range(11)").await;
    lake.fails("SELECT max(list[x]) FROM (SELECT list, unnest(list) AS x FROM t)", ErrorKind::Exhausted, "unnest")
        .await;
    let rows = lake.session().sql("SELECT s || x FROM (SELECT s, unnest(list) AS x FROM t)").await.unwrap();
    let first = rows.execute_stream().await.unwrap().try_next().await.unwrap().unwrap();
    assert!((1..200).contains(&first.num_rows()));
}

#[tokio::test]
async fn a_small_query_runs_while_another_has_filled_the_pool() {
    use rowlake::datafusion::execution::memory_pool::MemoryConsumer;
    let place = Place::sqlite();
    let lake = place.builder().with_memory_limit(32 << 20).open().await.unwrap();
    let context = lake.session().sql("CREATE TABLE t AS FROM range(100); FROM t").await.unwrap().task_ctx();
    let hog = MemoryConsumer::new("hog").register(context.memory_pool());
    hog.try_grow(16 << 20).unwrap();
    hog.try_grow(1).unwrap_err();
    let query =
        "SELECT max(a.value), count(DISTINCT b.value) FROM t a JOIN t b USING (value) GROUP BY value % 2 ORDER BY 1";
    assert_eq!(lake.run(query).await, ["98 50", "99 50"]);
}

#[tokio::test]
async fn the_plan_of_a_chain_of_queries_grows_with_its_length() {
    let lake = Lake::temporary().await.unwrap();
    lake.run("CREATE TABLE t AS SELECT value AS a, 0 AS b FROM range(20)").await;
    for step in [
        "a + b AS a, a - b AS b FROM @ WHERE a > -#",
        "coalesce(a, b) AS a, nullif(b, a) AS b FROM @ WHERE a > #",
        "CASE WHEN a > # THEN a - 1 ELSE a + 1 END AS a, b FROM @",
    ] {
        let mut sizes = Vec::new();
        for length in [8, 16] {
            let link = |n: usize| {
                format!(", c{} AS (SELECT {})", n + 1, step.replace('@', &format!("c{n}")).replace('#', &n.to_string()))
            };
            let chain = String::from_iter((0..length).map(link));
            sizes.push(
                lake.run(&format!("EXPLAIN WITH c0 AS (FROM t){chain} FROM c{length} WHERE a > 3"))
                    .await
                    .concat()
                    .len(),
            );
        }
        assert!(sizes[1] < 4 * sizes[0], "{step}: {sizes:?}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn rows_that_spill_between_partitions_all_arrive() {
    use rowlake::datafusion::execution::memory_pool::GreedyMemoryPool;
    use rowlake::datafusion::execution::runtime_env::RuntimeEnvBuilder;
    use rowlake::datafusion::prelude::{SessionConfig, SessionContext};
    // A host's pool that is this small makes nearly every batch spill.
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(std::sync::Arc::new(GreedyMemoryPool::new(1)));
    let config = SessionConfig::new().with_target_partitions(2).with_batch_size(64);
    let host = SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap());
    let lake = Lake::temporary().await.unwrap();
    let rows = lake.session_with(&host).sql("FROM range(20000)").await.unwrap();
    let (context, mut plan) = (rows.task_ctx(), rows.create_physical_plan().await.unwrap());
    for _ in 0..2 {
        use rowlake::datafusion::physical_plan::{Partitioning, repartition::RepartitionExec};
        let key = rowlake::datafusion::physical_plan::expressions::Column::new("value", 0);
        let by = if plan.name() == "RepartitionExec" {
            Partitioning::RoundRobinBatch(2)
        } else {
            Partitioning::Hash(vec![std::sync::Arc::new(key)], 2)
        };
        plan = std::sync::Arc::new(RepartitionExec::try_new(plan, by).unwrap());
    }
    let all = rowlake::datafusion::physical_plan::collect(plan, context.into());
    let all = tokio::time::timeout(Duration::from_secs(120), all).await.expect("it waits for ever").unwrap();
    assert_eq!(all.iter().map(|batch| batch.num_rows()).sum::<usize>(), 20000);
}
