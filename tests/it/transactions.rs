//! `Lake::begin`, and what a transaction leaves behind.

use rowlake::{ErrorKind, SnapshotId};

use crate::support::{Place, Sql, assert_error, eventually, ids, lines};

on_both!(
    many_writes_become_one_snapshot,
    an_unfinished_transaction_leaves_nothing,
    an_open_transaction_holds_no_lock,
    a_conflict_survives_expiry,
    a_delete_is_never_lost_to_an_expired_merge,
);

async fn many_writes_become_one_snapshot(place: Place) {
    let lake = place.with("CREATE TABLE a (id BIGINT)").await;
    let mut transaction = lake.begin().await.unwrap();
    assert_eq!(transaction.append("a", ids([1])).await.unwrap(), 1);
    let mut run = async |sql| lines(transaction.sql(sql).await?).await;
    let row_id = run("SELECT rowid FROM a").await.unwrap();
    run("UPDATE a SET id = 2; UPDATE a SET id = 3").await.unwrap();
    assert_eq!(run("SELECT rowid FROM a").await.unwrap(), row_id);
    run("CREATE TABLE b AS FROM range(50); CREATE TABLE c AS FROM b; DROP TABLE c; INSERT INTO a FROM b; DELETE FROM a WHERE file_row_number >= 0").await.unwrap();
    assert_error(run("COMMIT").await, ErrorKind::Invalid, "methods");
    transaction.set_commit_message("ann", "Load", None).unwrap();
    assert_eq!(lake.one("SELECT count(*) FROM a").await, "0");

    assert_eq!(transaction.commit().await.unwrap(), SnapshotId(2));
    assert_eq!(lake.one("SELECT id, rowid, (SELECT count(*) FROM b) FROM a").await, "3 0 50");
    assert!(lake.run("DESCRIBE HISTORY a").await[0].ends_with("INSERT ann Load NULL"));
    // The files of the dropped table and of the deleted rows are gone.
    assert_eq!(place.objects().len(), 1);
    assert_eq!(lake.begin().await.unwrap().commit().await.unwrap(), SnapshotId(2));
}

async fn an_unfinished_transaction_leaves_nothing(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT value AS id FROM range(50)").await;
    for ending in ["rollback", "drop", "conflict"] {
        let mut transaction = lake.begin().await.unwrap();
        transaction.sql("UPDATE t SET id = -id WHERE id < 30; CREATE TABLE u AS FROM t").await.unwrap();
        assert_eq!(place.objects().len(), 3);
        match ending {
            "rollback" => transaction.rollback().await.unwrap(),
            "conflict" => {
                lake.run("CREATE TABLE u (id INT); DROP TABLE u; CREATE TABLE u (id INT)").await;
                assert_error(transaction.commit().await, ErrorKind::Conflict, "snapshot 2: table main.u");
            }
            _ => {
                drop(transaction);
                eventually("no files", async || place.objects().len() == 1).await;
            }
        }
        assert_eq!((place.objects().len(), lake.one("SELECT min(id) FROM t").await), (1, "0".into()));
    }
}

async fn an_open_transaction_holds_no_lock(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT 1 AS id").await;
    let mut open = Vec::new();
    for _ in 0..20 {
        open.push(lake.begin().await.unwrap());
        open.last_mut().unwrap().sql("UPDATE t SET id = 2").await.unwrap();
    }
    place
        .raw(if place.postgres.is_some() {
            "BEGIN; LOCK ducklake_snapshot, ducklake_inlined_data_1_1; COMMIT"
        } else {
            "BEGIN EXCLUSIVE; COMMIT"
        })
        .await;
    let outcomes = futures::future::join_all(open.into_iter().map(|transaction| transaction.commit())).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1);
    assert!(
        outcomes
            .into_iter()
            .filter_map(Result::err)
            .all(|error| error.to_string().contains("snapshot 2 changed the same rows"))
    );
}

async fn a_conflict_survives_expiry(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT value AS id, 0 AS n FROM range(2)").await;
    let (mut changed, mut moved) = (lake.begin().await.unwrap(), lake.begin().await.unwrap());
    changed.sql("DELETE FROM t WHERE id = 0").await.unwrap();
    moved.sql("DELETE FROM t WHERE id = 1").await.unwrap();
    place.with("UPDATE t SET n = 1 WHERE id = 0; CALL flush_inlined_data(); CREATE TABLE u (id INT)").await;
    place.raw("DELETE FROM ducklake_snapshot WHERE snapshot_id < 4; DELETE FROM ducklake_snapshot_changes WHERE snapshot_id < 4").await;
    assert_error(changed.commit().await, ErrorKind::Conflict, "main.t");
    moved.commit().await.unwrap();
    assert_eq!(lake.one("FROM t").await, "0 1");
}

async fn a_delete_is_never_lost_to_an_expired_merge(place: Place) {
    for (has_read, cleans_up) in [(true, false), (true, true), (false, false), (false, true)] {
        let place = place.another();
        let other =
            place.with("CREATE TABLE t AS SELECT value AS id FROM range(20); INSERT INTO t FROM range(20, 40)").await;
        let lake = place.open().await;
        let mut session = lake.session();
        session.run(if has_read { "BEGIN; FROM t" } else { "BEGIN" }).await;
        other.run("CALL merge_adjacent_files(); CREATE TABLE u (id INT); CALL expire_snapshots(versions => [3])").await;
        if cleans_up {
            other.run("CALL cleanup_old_files(cleanup_all => true)").await;
        }
        let outcome = session.attempt("DELETE FROM t WHERE id = 7; COMMIT").await;
        // It may fail only for want of the files that it had begun to read.
        assert!(outcome.is_ok() || (has_read && cleans_up), "{outcome:?}");
        for lake in [lake, other] {
            let expected = if outcome.is_ok() { "39 773" } else { "40 780" };
            assert_eq!(lake.one("SELECT count(*), sum(id) FROM t").await, expected, "{has_read} {cleans_up}");
        }
    }
}
