//! Queries and maintenance on threads of their own, and futures that are dropped half way.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use futures::future::join_all;
use futures::{FutureExt, StreamExt, TryStreamExt};
use rowlake::arrow::datatypes::DataType;
use rowlake::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use rowlake::{Compaction, ErrorKind, Lake, Pool, Session};

use crate::support::store::TestStore;
use crate::support::{Place, Sql, assert_error, eventually, ids};

on_both!(
    a_full_pool_holds_up_no_commit,
    a_compaction_is_capped_timed_and_dropped,
    a_dropped_future_leaves_all_or_nothing,
    one_thread_serves_many_queries_and_writes,
);

const ENDLESS: &str = "SELECT max(probe(value)) FROM range(9000000000000000000)";

/// A session whose `probe(n)` calls `visit` for each batch.
fn probed(lake: &Lake, visit: impl Fn() + Send + Sync + 'static) -> Session {
    let probe = move |arguments: &[ColumnarValue]| {
        visit();
        Ok(arguments[0].clone())
    };
    let mut session = lake.session();
    let function = create_udf("probe", vec![DataType::Int64], DataType::Int64, Volatility::Volatile, Arc::new(probe));
    session.register_udf(function).unwrap();
    session
}

async fn a_full_pool_holds_up_no_commit(place: Place) {
    let lake = place.builder().with_pool(Pool::new(1).with_concurrency(1)).open().await.unwrap();
    lake.run("CREATE TABLE t (id BIGINT); CREATE VIEW v AS FROM t").await;
    // The query blocks the pool's only thread until the writes are done.
    let blocks = Arc::new(AtomicBool::new(false));
    let mut heavy = probed(&lake, {
        let blocks = blocks.clone();
        move || {
            assert_eq!(std::thread::current().name(), Some("rowlake-pool"));
            blocks.store(true, SeqCst);
            while blocks.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    });
    let writes = async {
        eventually("the query", async || blocks.load(SeqCst)).await;
        futures::future::try_join_all([1, 50].map(|rows| lake.append("t", ids(0..rows)))).await.unwrap();
        lake.run("INSERT INTO t VALUES (abs(-1) + 1); CREATE TABLE u (id INT)").await;
        blocks.store(false, SeqCst);
    };
    assert_eq!(tokio::join!(heavy.one("SELECT max(probe(value)) FROM range(9)"), writes).0, "8");
    assert_eq!(lake.one("UPDATE t SET id = 1; INSERT INTO t FROM v; OPTIMIZE t; SELECT sum(id) FROM v").await, "104");
}

#[tokio::test]
async fn a_query_waits_for_its_place_and_stops_when_dropped() {
    let place = Place::sqlite();
    let lake = place.builder().with_pool(Pool::new(2).with_concurrency(1)).open().await.unwrap();
    let batches = Arc::new(AtomicUsize::new(0));
    let mut session = probed(&lake, {
        let batches = batches.clone();
        move || _ = batches.fetch_add(1, SeqCst)
    });
    let mut endless = session.sql(ENDLESS).await.unwrap().execute_stream().await.unwrap();
    assert!(endless.next().now_or_never().is_none());
    eventually("the query", async || batches.load(SeqCst) > 0).await;
    assert!(lake.run("CALL flush_inlined_data()").await.is_empty());

    let mut second = Box::pin(lake.one("SELECT count(*) FROM range(3)"));
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut second).await.is_err());
    drop((endless, session));
    assert_eq!(second.await, "3");
    // Each of the query's tasks holds the function.
    eventually("the end of the query's tasks", async || Arc::strong_count(&batches) == 1).await;
}

#[tokio::test]
async fn a_query_that_takes_too_long_is_stopped_and_writes_nothing() {
    let place = Place::sqlite();
    let pool = Pool::new(1).with_concurrency(1).with_query_timeout(Duration::from_millis(300));
    let (lake, plain) =
        (place.builder().with_pool(pool).open().await.unwrap(), place.with("CREATE TABLE t (id BIGINT)").await);
    let mut session = probed(&lake, || ());
    session.fails(ENDLESS, ErrorKind::TimedOut, "300ms").await;
    session.fails("INSERT INTO t FROM range(9000000000000000000)", ErrorKind::TimedOut, "300ms").await;
    assert_eq!((plain.run("FROM t").await.len(), place.objects().len()), (0, 0));

    // All its input is read at once, and the rest is work.
    plain.run("CREATE TABLE b AS SELECT value AS id FROM range(200000)").await;
    session.fails("SELECT sum(x.id * y.id % 7) FROM b x, b y", ErrorKind::TimedOut, "300ms").await;
    eventually("a free thread", async || lake.attempt("FROM t").await.is_ok()).await;

    // A reader that stops reading loses its place, and is not given a short result.
    let mut stalled = session.sql("FROM range(100000000)").await.unwrap().execute_stream().await.unwrap();
    stalled.next().await;
    eventually("a free place", async || lake.attempt("FROM t").await.is_ok()).await;
    assert_error(stalled.try_collect::<Vec<_>>().await.map_err(Into::into), ErrorKind::TimedOut, "the query");
    assert_error(place.builder().with_pool(Pool::new(0)).open().await, ErrorKind::Invalid, "threads");
}

async fn a_compaction_is_capped_timed_and_dropped(place: Place) {
    place.with("CREATE TABLE t AS FROM range(50); INSERT INTO t FROM range(50)").await;
    let (store, pool, all) = (Arc::new(TestStore::default()), Pool::new(1).with_concurrency(1), Compaction::default());
    let open = async |pool| place.builder().with_store(store.clone()).with_pool(pool).open().await.unwrap();
    let (lake, gate) = (open(pool.clone()).await, store.gate.write().await);
    let query_waits = async {
        store.write_begun(0).await;
        tokio::time::timeout(Duration::from_millis(200), lake.run("FROM t")).await.unwrap_err()
    };
    tokio::select! {
        merged = lake.merge_adjacent_files(&all) => panic!("the store let {merged:?} through"),
        _ = query_waits => {}
    }
    assert_eq!(lake.one("SELECT count(*) FROM t").await, "100");
    let timed = open(pool.with_compaction_timeout(Duration::from_millis(50))).await;
    assert_error(timed.merge_adjacent_files(&all).await, ErrorKind::TimedOut, "the compaction");
    drop(gate);
    assert_eq!((lake.one("CALL merge_adjacent_files()").await, place.objects().len()), ("main t 2 1".into(), 3));
}

/// Polls a future so many times at most, each time that it is woken, and says whether it ended.
async fn poll_times(work: impl Future, times: usize) -> bool {
    let (mut work, mut polls) = (Box::pin(work), 0);
    std::future::poll_fn(|context| {
        polls += 1;
        let ended = work.as_mut().poll(context).is_ready();
        if ended || polls == times { ended.into() } else { std::task::Poll::Pending }
    })
    .await
}

async fn a_dropped_future_leaves_all_or_nothing(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT value AS id, 0 AS n FROM range(40)").await;
    for sql in [
        "INSERT INTO t SELECT value, max(n) FROM t, range(-40, 0) GROUP BY value",
        "UPDATE t SET n = n + 1",
        "BEGIN; UPDATE t SET n = n + 1 WHERE id = 3; UPDATE t SET n = n + 1 WHERE id <> 3; COMMIT",
        "UPDATE t SET n = n WHERE id = 5; CHECKPOINT",
        "CALL rewrite_data_files(delete_threshold => 0); VACUUM RETAIN 0 HOURS",
    ] {
        for times in 1.. {
            let ended = poll_times(lake.run(sql), times).await;
            let whole =
                "SELECT count(*) % 40, count(*) - count(DISTINCT rowid), count(DISTINCT n), sum(id) % 40 % 20 FROM t";
            assert_eq!(lake.one(whole).await, "0 0 1 0", "{sql}, dropped after {times} polls");
            if ended {
                break;
            }
        }
    }
    lake.close().await.unwrap();
    assert_eq!(place.open().await.verify(true).await.unwrap().len(), 0);
}

async fn one_thread_serves_many_queries_and_writes(place: Place) {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio::task::spawn_blocking(move || runtime().block_on(serve_beside_a_failing_lake(place))).await.unwrap();
}

async fn serve_beside_a_failing_lake(place: Place) {
    let elsewhere = place.another();
    let (failing, store) = TestStore::lake(&elsewhere).await;
    store.fail_writes.store(true, SeqCst);
    let lake = place.with("CREATE TABLE t AS SELECT value AS id FROM range(100)").await;
    let task = async |id| {
        if id % 8 == 1 {
            failing.fails("CREATE TABLE t AS FROM range(50)", ErrorKind::Unavailable, "the store is down").await;
        }
        lake.append("t", ids([id])).await.unwrap();
        lake.run(if id % 8 == 0 { "CHECKPOINT" } else { "SELECT 1" }).await;
        lake.one(&format!("SELECT count(*) FROM t a JOIN t b USING (id) WHERE id < 100 OR id = {id}")).await
    };
    assert_eq!(join_all((100..164).map(task)).await, ["101"; 64]);
}
