//! Queries give the rows that they give on one node.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use rowlake::arrow::array::AsArray;
use rowlake::arrow::datatypes::DataType;
use rowlake::cluster::{Cluster, Executor, Scheduler};
use rowlake::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use rowlake::{Cleanup, ErrorKind, Lake, Session};

use super::{Nodes, lake_of_files, local_nodes};
use crate::support::{Place, Sql, assert_error, eventually, files_kept, files_under, lines};

on_both!(deletes_inlined_rows_evolved_columns_and_the_past, a_query_keeps_its_snapshot_and_prunes_once);

async fn assert_same(lake: &Lake, session: &mut Session, query: &str) {
    let (mut found, mut expected) = (session.run(query).await, lake.run(query).await);
    if !query.rsplit(')').next().unwrap().contains("ORDER BY") {
        found.sort();
        expected.sort();
    }
    assert!(!expected.is_empty(), "{query}");
    assert_eq!(found, expected, "{query}");
}

async fn deletes_inlined_rows_evolved_columns_and_the_past(place: Place) {
    let (nodes, (lake, store)) = (Nodes::start(2).await, lake_of_files(&place).await);
    lake.run(
        "DELETE FROM t WHERE id % 3 = 0; DELETE FROM t WHERE id = 101; INSERT INTO t VALUES (600, 1, 'a'), (601, NULL, 'b');
         UPDATE t SET name = 'new' WHERE id = 2; CALL flush_inlined_data(); DELETE FROM t WHERE id = 600;
         ALTER TABLE t RENAME name TO label; ALTER TABLE t ALTER k TYPE BIGINT;
         ALTER TABLE t ADD COLUMN s STRUCT(a INT, b UUID); ALTER TABLE t ADD COLUMN name VARCHAR DEFAULT 'old';
         INSERT INTO t SELECT value, 9, 'x', {a: value, b: uuid()}, 'young' FROM range(700, 730);
         ALTER TABLE t RENAME s.a TO c; CALL merge_adjacent_files(max_compacted_files => 1);
         INSERT INTO t (id) SELECT value FROM range(800, 830); INSERT INTO t (id) VALUES (900); DELETE FROM t WHERE id = 4",
    )
    .await;
    let mut session = nodes.session(&lake).await;
    for version in 2..=lake.current_snapshot().await.unwrap().0 {
        assert_same(&lake, &mut session, &format!("SELECT *, rowid, snapshot_id FROM t AT (VERSION => {version})"))
            .await;
    }
    assert_same(&lake, &mut session, "SELECT id, filename, file_row_number, s.c FROM t WHERE id > 500").await;

    // Within a transaction, its own files and deletions travel too.
    let work = "BEGIN; DELETE FROM t WHERE k = 2; INSERT INTO t (id) SELECT id + 1000 FROM t; UPDATE t SET k = 0 WHERE id > 1500";
    let (mut local, totals) = (lake.session(), "SELECT count(*), sum(id), sum(k), count(name) FROM t");
    local.run(work).await;
    session.run(work).await;
    let expected = local.one(totals).await;
    let reads = store.reads.load(SeqCst);
    assert_eq!(session.one(totals).await, expected);
    assert_eq!(store.reads.load(SeqCst), reads);
    assert!(nodes.stores().all(|store| store.files_read() > 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_of_many_shapes_run_there_whole() {
    let (nodes, place) = (Nodes::start(2).await, Place::sqlite());
    let (lake, _) = lake_of_files(&place).await;
    lake.run(
        "CREATE TABLE u AS SELECT value * 50 AS id, value AS n FROM range(20); INSERT INTO u VALUES (NULL, 20), (7, 21);
         CREATE TABLE few AS SELECT value AS id FROM range(5); DELETE FROM t WHERE id % 100 = 50; INSERT INTO t VALUES (650, 0, '')",
    )
    .await;
    let mut session = nodes.session(&lake).await;
    for query in [
        "SELECT k, count(DISTINCT name), median(id), sum(id) FILTER (WHERE id > 99) FROM t GROUP BY ROLLUP (k)",
        "SELECT name FROM t ORDER BY k DESC, id LIMIT 7 OFFSET 3",
        "SELECT count(*) FROM (SELECT id FROM t WHERE k > 0 LIMIT 150)",
        "SELECT id, rank() OVER (PARTITION BY k ORDER BY id), sum(id) OVER (PARTITION BY k) FROM t",
        "SELECT id, lag(k) OVER (ORDER BY id), sum(k) OVER (ORDER BY id ROWS 2 PRECEDING) FROM t ORDER BY id",
        "SELECT t.id, n FROM t JOIN u USING (id) ORDER BY name",
        "SELECT t.id, n FROM u LEFT JOIN t USING (id)",
        "SELECT t.id, n FROM u FULL JOIN t USING (id)",
        "SELECT n, count(t.id) FROM u LEFT JOIN t ON t.id > u.id AND t.id < u.id + 3 GROUP BY n",
        "SELECT n FROM u WHERE NOT EXISTS (FROM t WHERE t.id > u.id)",
        "SELECT n FROM u WHERE id IN (SELECT id FROM t)",
        "SELECT n FROM u WHERE n = 1 OR EXISTS (FROM t WHERE t.id = u.id)",
        "SELECT k, n, count(*) FROM t, u WHERE n < 2 GROUP BY ALL",
        "SELECT k, total, n FROM (SELECT k, sum(id) AS total FROM t GROUP BY k) RIGHT JOIN u ON total % 20 = n",
        "SELECT id FROM t JOIN u USING (id) UNION ALL SELECT max(id) FROM t UNION ALL SELECT 1 UNION ALL FROM few",
        "SELECT id FROM t UNION ALL SELECT n FROM u UNION ALL FROM few ORDER BY 1",
        "SELECT id FROM t UNION ALL SELECT n FROM u UNION ALL FROM few ORDER BY 1 DESC LIMIT 9",
        "SELECT id FROM t INTERSECT SELECT id FROM u EXCEPT FROM few",
        "SELECT id FROM u UNION ALL (SELECT 1 FROM few LIMIT 2)",
        "SELECT arrow_cast(name, 'Dictionary(Int32, Utf8)') FROM t",
        "SELECT unnest([id, k]) FROM t WHERE id < 9",
        "SELECT sum(id * 0.5), avg(id / 3.0), min(k::DOUBLE), median(id) FROM t GROUP BY k * INTERVAL '1 day'",
        "SELECT n, (SELECT count(*) FROM t WHERE t.id < u.id) FROM u",
        "SELECT name::BLOB, list_transform([k], x -> x + 1) FROM t WHERE id < 9",
    ] {
        assert_eq!(local_nodes(&mut session, query).await, ["ClusterExec"], "{query}");
        assert_same(&lake, &mut session, query).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_order_that_tasks_would_not_know_changes_no_answer() {
    let (mut nodes, place) = (Nodes::start(0).await, Place::sqlite());
    // With one thread, no task has two sides of a union.
    nodes.add(Executor::default().with_threads(1)).await;
    let (lake, _) = lake_of_files(&place).await;
    lake.run("INSERT INTO t VALUES (600, 1, 'inlined'); CREATE TABLE one AS SELECT value AS id FROM range(20)").await;
    let mut session = nodes.session(&lake).await;
    let totals = "SELECT count(*) AS n, string_agg(id::VARCHAR, ',' ORDER BY id DESC) AS ids, nth_value(id, 3 ORDER BY id DESC) AS third";
    for rows in ["t", "(FROM one UNION ALL FROM one)", "(SELECT id FROM t UNION ALL SELECT 5)"] {
        for query in [format!("{totals} FROM {rows}"), format!("{totals} FROM {rows} GROUP BY id % 3")] {
            assert_eq!(local_nodes(&mut session, &query).await, ["ClusterExec"], "{query}");
            assert_same(&lake, &mut session, &query).await;
        }
    }
    for query in [
        "SELECT t.id, rank() OVER (ORDER BY k, t.id DESC) FROM t LEFT JOIN one ON one.id = t.id",
        "SELECT value, id FROM range(-40, 40) LEFT JOIN one ON id = value ORDER BY value",
    ] {
        assert_same(&lake, &mut session, query).await;
    }
    session.run(&format!("CREATE TABLE u AS {totals} FROM t")).await;
    assert_eq!(lake.one("SELECT n, third FROM u").await, "601 598");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_travel_runs_here_on_the_rows_of_what_can() {
    let (nodes, place) = (Nodes::start(2).await, Place::sqlite());
    let (lake, _) = lake_of_files(&place).await;
    let mut session = nodes.session(&lake).await;
    for query in [
        "SELECT id FROM t WHERE id > (SELECT avg(id) + 290 FROM t) ORDER BY id",
        "SELECT id FROM t WHERE id NOT IN (SELECT id + 2 FROM t)",
        "SELECT count(*) FROM t WHERE id NOT IN (SELECT nullif(k, 0) FROM t)",
        "SELECT k, count(*) FROM (FROM t ORDER BY id LIMIT 40) GROUP BY k",
        "SELECT count(*) FROM t a JOIN (SELECT id, random() AS r FROM t) b USING (id) WHERE r < 1 + a.k GROUP BY a.k",
        "SELECT change_type, sum(total) FROM table_changes('t', 2, 3) JOIN (SELECT k, sum(id) AS total FROM t GROUP BY k) USING (k) GROUP BY 1",
        "SELECT id FROM t, range(2) WHERE id < 5",
        "SELECT id, sum(id) FILTER (WHERE id % 2 = 0) OVER (PARTITION BY k) FROM t",
        "SELECT id, lag(nullif(k, 3)) IGNORE NULLS OVER (ORDER BY id) FROM t",
        "SELECT id, lag(k) OVER (ORDER BY id), lag(k, 2) OVER (ORDER BY id DESC) FROM t",
        "SELECT id, rank() OVER (PARTITION BY k ORDER BY id), sum(id) OVER (PARTITION BY k) FROM t WHERE k = 2",
        "SELECT a.id, count(*) OVER (PARTITION BY a.id, b.id) FROM t a JOIN t b ON a.id = b.id",
        &format!("SELECT count(*) FROM t GROUP BY {}k{}", "abs(".repeat(48), ")".repeat(48)),
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 3) SELECT name FROM r JOIN t ON id = n",
    ] {
        assert!(local_nodes(&mut session, query).await.iter().any(|name| name == "ClusterExec"), "{query}");
        assert_same(&lake, &mut session, query).await;
    }
    session.fails("SELECT id, (SELECT k FROM t) FROM t", ErrorKind::Invalid, "more than one row").await;

    // The executors have another function of this name.
    let first = Arc::new(|arguments: &[ColumnarValue]| Ok(arguments[0].clone()));
    session
        .register_udf(create_udf("abs", vec![DataType::Int64], DataType::Int64, Volatility::Immutable, first))
        .unwrap();
    let query = "SELECT min(total) FROM (SELECT abs(-sum(id)) AS total FROM t GROUP BY k)";
    assert_eq!(session.one(query).await, "-25929");
    assert_eq!(local_nodes(&mut session, query).await.last().unwrap(), "ClusterExec");
}

async fn a_query_keeps_its_snapshot_and_prunes_once(place: Place) {
    let (nodes, (lake, _)) = (Nodes::start(2).await, lake_of_files(&place).await);
    let (mut session, query) = (nodes.session(&lake).await, "SELECT count(*), sum(id) FROM t WHERE id >= 450");
    assert_eq!(files_kept(&mut session, query).await, "2 of 6");
    let planned = session.sql(query).await.unwrap();
    place.open().await.run("DELETE FROM t WHERE id > 460; INSERT INTO t (id) VALUES (1000)").await;
    let before = lake.metrics().files_pruned;
    assert_eq!(lines(planned).await.unwrap(), ["150 78675"]);
    assert_eq!(lake.metrics().files_pruned - before, 4);
    assert_eq!(nodes.stores().map(|store| store.files_read()).sum::<usize>(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn errors_keep_their_kind_and_name_their_cause() {
    let (nodes, place) = (Nodes::start(1).await, Place::sqlite());
    let lake = place.open().await;
    lake.run(
        "CREATE TABLE t AS SELECT value AS id FROM range(50); CREATE TABLE u AS FROM t; DELETE FROM t WHERE id > 19",
    )
    .await;
    let mut session = nodes.session(&lake).await;
    assert_eq!(session.one("SELECT sum(id) FROM t").await, "190");
    let error = assert_error(session.attempt("SELECT 1 % id FROM t").await, ErrorKind::Invalid, "zero");
    assert_eq!(error.sqlstate(), "22012");
    let lost = place.objects().pop().unwrap();
    std::fs::remove_file(&lost).unwrap();
    session.fails("SELECT sum(id) FROM u", ErrorKind::Corrupt, lost.to_str().unwrap()).await;
    assert_eq!(lake.delete_orphaned_files(&Cleanup::all()).await.unwrap().len(), 0);

    let address = nodes.scheduler.address().to_string();
    nodes.scheduler.shutdown().await.unwrap();
    session.fails("SELECT sum(id) FROM t", ErrorKind::Unavailable, &address).await;
    assert_error(Cluster::connect(&address).await, ErrorKind::Unavailable, &address);
    assert_error(Cluster::connect("localhost").await, ErrorKind::Invalid, "host:port");
    assert_error(Executor::default().with_threads(0).start(&address).await, ErrorKind::Invalid, "threads");
    assert_error(Scheduler::default().with_address("127.0.0.1").start().await, ErrorKind::Invalid, "listening on");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_without_executors_says_so() {
    let (nodes, place) = (Nodes::start(0).await, Place::sqlite());
    let (lake, _) = lake_of_files(&place).await;
    nodes.session(&lake).await.fails("SELECT sum(id) FROM t", ErrorKind::Unavailable, "no executor").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn executors_and_sessions_outlive_a_restart_of_the_scheduler() {
    let (nodes, place) = (Nodes::start(1).await, Place::sqlite());
    let (lake, _) = lake_of_files(&place).await;
    let (mut session, address) = (nodes.session(&lake).await, nodes.scheduler.address().to_string());
    assert_eq!(session.one("SELECT sum(id) FROM t").await, "179700");
    nodes.scheduler.shutdown().await.unwrap();
    let _successor = Scheduler::default().with_address(address).start().await.unwrap();
    assert_eq!(session.one("SELECT sum(id) FROM t").await, "179700");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_over_an_executors_memory_limit_fails_alone() {
    let (mut nodes, place) = (Nodes::start(0).await, Place::sqlite());
    nodes.add(Executor::default().with_threads(2).with_memory_limit(32 << 20)).await;
    let (lake, _) = lake_of_files(&place).await;
    let mut session = nodes.session(&lake).await;
    let join = |times| {
        let side = format!("(SELECT id, repeat(name, {times}) AS long FROM t)");
        format!("SELECT count(*) FROM {side} a JOIN {side} b ON a.id = b.id AND a.long <= b.long")
    };
    session.fails(&join(30_000), ErrorKind::Exhausted, "memory").await;
    assert_eq!(session.one(&join(30)).await, "600");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_that_ends_frees_the_executors() {
    let (mut nodes, place, work) = (Nodes::start(0).await, Place::sqlite(), tempfile::tempdir().unwrap());
    nodes.add(Executor::default().with_threads(2).with_work_folder(&work)).await;
    let (lake, _) = lake_of_files(&place).await;
    let (mut session, store) = (nodes.session(&lake).await, nodes.stores().next().unwrap());

    // Its tasks hold every thread for as long as the gate is shut, unless they are cancelled.
    let gate = store.gate.write().await;
    session.run("CALL set_option('target_file_size', '1KB')").await;
    tokio::select! {
        outcome = session.attempt("CREATE TABLE u AS FROM t") => panic!("{outcome:?}"),
        () = store.write_begun(1) => {}
    }
    assert_eq!(session.run("SELECT k, sum(id) FROM t GROUP BY k").await.len(), 7);
    drop(gate);
    eventually("the rows between stages go", async || files_under(work.path()).is_empty()).await;
    lake.fails("FROM u", ErrorKind::NotFound, "u").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_joined_row_travels_without_the_rest_of_its_table() {
    let (nodes, place) = (Nodes::start(1).await, Place::sqlite());
    let tables = "CREATE TABLE names AS SELECT value AS id, md5(value::VARCHAR) AS name FROM range(20000);
                  CREATE TABLE uses AS SELECT value * 7919 % 20000 AS id FROM range(80000)";
    let mut session = nodes.session(&place.with(tables).await).await;
    let batches = session.sql("SELECT name FROM uses JOIN names USING (id)").await.unwrap().collect().await.unwrap();
    let buffers = batches.iter().flat_map(|batch| batch.column(0).as_string_view().data_buffers().to_vec());
    assert_eq!(buffers.map(|buffer| buffer.len()).sum::<usize>(), 80_000 * 32);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_executor_whose_tasks_are_started_again_is_free_for_them() {
    let place = Place::sqlite();
    let (mut nodes, (lake, _)) = (Nodes::start(0).await, lake_of_files(&place).await);
    lake.run("CREATE TABLE wanted (k INT); INSERT INTO wanted VALUES (1), (2)").await;
    // The first stage is one task, which goes to the executor with more threads. The second reads it and `t`.
    let survivor = nodes.add(Executor::default().with_threads(1)).await;
    let victim = nodes.add(Executor::default().with_threads(2)).await;
    let (mut session, query) =
        (nodes.session(&lake).await, "SELECT sum(id) FROM (FROM wanted UNION ALL FROM wanted) JOIN t USING (k)");

    let (gate, _held) = (survivor.read_gate.write().await, victim.read_gate.write().await);
    let answer = tokio::spawn(async move { session.run(query).await });
    eventually("both read", async || survivor.reads.load(SeqCst) > 0 && victim.reads.load(SeqCst) > 0).await;
    let reads = survivor.reads.load(SeqCst);
    nodes.executors.pop().unwrap().0.shutdown().await.unwrap();
    eventually("the survivor gets the tasks again", async || survivor.reads.load(SeqCst) > reads).await;
    drop(gate);
    assert_eq!(answer.await.unwrap(), lake.run(query).await);
}
