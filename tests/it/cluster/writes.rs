//! Inserts write their files on the executors, and commit once.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use rowlake::cluster::Executor;
use rowlake::object_store::memory::InMemory;
use rowlake::{Cleanup, ErrorKind, Lake};

use super::{Nodes, lake_of_files};
use crate::support::{Place, Sql, assert_error, assert_sound, eventually, files_kept};

on_both!(files_are_written_there_and_committed_once, a_task_that_is_run_again_adds_nothing_twice);

/// Makes 600 rows much data, so that each partition has a writer.
const SMALL_FILES: &str = "CALL set_option('target_file_size', '16KB')";

async fn snapshot(lake: &Lake) -> i64 {
    lake.current_snapshot().await.unwrap().0
}

async fn files_are_written_there_and_committed_once(place: Place) {
    let (nodes, (lake, store)) = (Nodes::start(2).await, lake_of_files(&place).await);
    lake.run(
        "DELETE FROM t WHERE id < 50; INSERT INTO t VALUES (600, 0, 'inlined');
         CREATE TABLE p (id BIGINT PRIMARY KEY, k SMALLINT, token UUID DEFAULT uuid(), note VARCHAR DEFAULT 'none')
         PARTITIONED BY (k); ALTER TABLE p SET SORTED BY (id DESC)",
    )
    .await;
    let (mut session, first, writes) = (nodes.session(&lake).await, snapshot(&lake).await, store.writes.load(SeqCst));
    assert_eq!(session.one("CREATE TABLE little AS FROM t").await, "551");
    assert_eq!(files_kept(&lake, "FROM little").await, "1 of 1");
    session.run(SMALL_FILES).await;
    assert_eq!(session.one("CREATE TABLE much AS FROM t WHERE id > (SELECT min(id) FROM t)").await, "550");
    assert_ne!(files_kept(&lake, "FROM much").await, "1 of 1");
    assert_eq!(session.one("INSERT INTO p (k, id) SELECT k % 2, id FROM t").await, "551");
    assert_eq!(session.one("CREATE TABLE series AS FROM range(50)").await, "50");
    assert_eq!(session.one("CREATE TABLE empty AS FROM t WHERE id % 2 = 5").await, "0");

    assert_eq!((snapshot(&lake).await, store.writes.load(SeqCst)), (first + 5, writes));
    assert!(nodes.stores().all(|store| store.writes.load(SeqCst) > 0));
    assert!(lake.run("(FROM t EXCEPT FROM little) UNION ALL (FROM much EXCEPT FROM t)").await.is_empty());
    let totals = "SELECT count(DISTINCT token), count(DISTINCT rowid), sum(id), max(note) FROM p";
    assert_eq!(lake.one(totals).await, "551 551 179075 none");
    assert_eq!(lake.one("SELECT count(*) FROM p WHERE filename NOT LIKE '%/k=' || k || '/%'").await, "0");
    let ascents = "SELECT id > lag(id) OVER (PARTITION BY filename ORDER BY file_row_number) AS ascends FROM p";
    assert_eq!(lake.one(&format!("SELECT bool_or(ascends) FROM ({ascents})")).await, "false");

    // What is refused or rolled back leaves nothing.
    session.fails("INSERT INTO p (id) SELECT id FROM t WHERE id > 500", ErrorKind::AlreadyExists, "id").await;
    session.run("BEGIN; INSERT INTO little FROM t; ROLLBACK").await;
    place.assert_no_orphans().await;
    let null = session.attempt("INSERT INTO p (id) SELECT nullif(id + 1000, 1300) FROM t").await;
    assert_eq!(assert_error(null, ErrorKind::Invalid, "column \"id\" of table main.p").sqlstate(), "23502");
    assert_eq!(snapshot(&lake).await, first + 5);
    assert_sound(&lake).await;
}

async fn a_task_that_is_run_again_adds_nothing_twice(place: Place) {
    let (mut nodes, (lake, _)) = (Nodes::start(0).await, lake_of_files(&place).await);
    lake.run(&format!("{SMALL_FILES}; CREATE TABLE u AS FROM t LIMIT 0")).await;
    let (stuck, lost) = (nodes.add(Executor::default()).await, nodes.add(Executor::default()).await);
    let (gate, before, mut session) = (stuck.gate.write().await, snapshot(&lake).await, nodes.session(&lake).await);
    let insert = tokio::spawn(async move { session.one("INSERT INTO u FROM t").await });

    // One executor finishes its tasks and is lost with their results, while the other's keep the job open.
    stuck.write_begun(0).await;
    let mut seen = 0;
    eventually("the free executor has written all it can", async || {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        let now = lost.writes.load(SeqCst);
        now > 0 && std::mem::replace(&mut seen, now) == now
    })
    .await;
    nodes.executors.pop().unwrap().0.shutdown().await.unwrap();
    drop(gate);

    assert_eq!(insert.await.unwrap(), "600");
    assert_eq!(lake.one("SELECT count(*), count(DISTINCT id) FROM u").await, "600 600");
    assert_eq!(snapshot(&lake).await, before + 1);
    assert_eq!(lake.delete_orphaned_files(&Cleanup::all()).await.unwrap().len(), seen);
    assert_sound(&lake).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn files_that_only_an_executor_has_are_not_committed() {
    let (nodes, place) = (Nodes::start(0).await, Place::sqlite());
    let elsewhere = Executor::default().with_store("/", Arc::new(InMemory::new()));
    let _executor = elsewhere.start(&nodes.scheduler.address().to_string()).await.unwrap();
    let lake = place.open().await;
    nodes
        .session(&lake)
        .await
        .fails("CREATE TABLE t AS FROM range(50)", ErrorKind::Unavailable, "share the data path")
        .await;
    assert_eq!(snapshot(&lake).await, 0);
}
