//! The TPC-H queries on real processes, PostgreSQL and S3. DuckDB makes the data and has the queries.

use std::time::Duration;

use rowlake::cluster::Cluster;
use rowlake::{ErrorKind, Lake, Session};

use super::local_nodes;
use super::processes::Process;
use crate::support::duckdb::DuckDb;
use crate::support::{Place, Sql, assert_sound, eventually, files_under};

/// Each table, with a column that tells its rows apart well enough.
const TABLES: [(&str, &str); 8] = [
    ("lineitem", "l_orderkey"),
    ("orders", "o_orderkey"),
    ("partsupp", "ps_availqty"),
    ("part", "p_partkey"),
    ("customer", "c_custkey"),
    ("supplier", "s_suppkey"),
    ("nation", "n_nationkey"),
    ("region", "r_regionkey"),
];

/// Each table has three files, deletes in files and inlined, and inlined rows. Returns the queries.
async fn load(place: &Place, lake: &Lake) -> Vec<String> {
    let scratch = Place::sqlite();
    let mut generator = DuckDb::attach(&scratch);
    generator.run("USE memory; CALL dbgen(sf = 0.03)");
    for (table, key) in TABLES {
        let file = place.folder.path().join(format!("{table}.parquet")).display().to_string();
        generator.run(&format!("COPY {table} TO '{file}'"));
        let part = |rest| format!("FROM read_parquet('{file}') WHERE {key} % 3 = {rest}");
        lake.run(&format!(
            "CALL set_option('data_inlining_row_limit', 0); CREATE TABLE {table} AS {};
             INSERT INTO {table} {}; INSERT INTO {table} {}; DELETE FROM {table} WHERE {key} % 53 = 13;
             CALL set_option('data_inlining_row_limit', 1000); UPDATE {table} SET {key} = {key} WHERE {key} % 199 = 2",
            part(0),
            part(1),
            part(2)
        ))
        .await;
        assert_ne!(lake.one(&format!("SELECT count(*) FROM {table} WHERE filename IS NULL")).await, "0");
    }
    generator.run("SELECT query FROM tpch_queries()")
}

/// Runs a statement with one more executor, which is killed once it holds rows of it.
async fn with_a_kill(session: &mut Session, sql: &str, scheduler: &Process) -> rowlake::Result<Vec<String>> {
    let (victim, mut statement) = (Process::executor(scheduler), Box::pin(session.attempt(sql)));
    tokio::select! {
        outcome = &mut statement => panic!("it ended before the kill: {outcome:?}"),
        () = eventually("the executor works", async || !files_under(victim.folder.path()).is_empty()) => drop(victim),
    }
    tokio::time::timeout(Duration::from_secs(300), statement).await.expect("the statement hangs")
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, S3 and DuckDB: use tests/run"]
async fn answers_equal_those_of_one_node_also_when_an_executor_is_killed() {
    let place = Place::postgres().on_s3();
    let lake = place.open().await;
    let (queries, scheduler) = (load(&place, &lake).await, Process::start(&["scheduler", "--executor-timeout", "6"]));
    let (_survivor, second) = (Process::executor(&scheduler), Process::executor(&scheduler));
    let mut session = Cluster::connect(&scheduler.address).await.unwrap().session(&lake);
    session.run("SET datafusion.execution.target_partitions = 6").await;

    assert_eq!(queries.len(), 22);
    for query in &queries {
        let local = local_nodes(&mut session, query).await;
        assert!(
            local.iter().all(|name| ["ClusterExec", "ScalarSubqueryExec"].contains(&&**name)),
            "{local:?}: {query}"
        );
        let expected = lake.run(query).await;
        assert!(!expected.is_empty(), "{query}");
        assert_eq!(session.run(query).await, expected, "{query}");
    }

    drop(second);
    for query in [&queries[8], &queries[20]] {
        match with_a_kill(&mut session, query, &scheduler).await {
            Ok(rows) => assert_eq!(rows, lake.run(query).await),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}"),
        }
    }
    let totals = "SELECT l_orderkey, sum(l_quantity) AS quantity FROM lineitem GROUP BY l_orderkey";
    session.run("CALL set_option('target_file_size', '64KB')").await;
    match with_a_kill(&mut session, &format!("CREATE TABLE totals AS {totals}"), &scheduler).await {
        Ok(_) => assert_eq!(lake.run("FROM totals ORDER BY 1").await, lake.run(&format!("{totals} ORDER BY 1")).await),
        Err(_) => lake.fails("FROM totals", ErrorKind::NotFound, "totals").await,
    }
    assert_eq!(session.run(&queries[0]).await, lake.run(&queries[0]).await);
    assert_sound(&lake).await;
}
