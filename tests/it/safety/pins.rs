//! What one process is using, another's maintenance leaves alone.

use futures::StreamExt;
use rowlake::{Cleanup, ErrorKind, Lake, SnapshotId};

use crate::support::{Place, Sql, eventually, files_under, lines};

on_both!(
    a_transaction_keeps_its_snapshot_and_its_new_files,
    a_running_query_keeps_its_files,
    a_follower_keeps_the_history_that_it_has_yet_to_read,
    a_commit_fails_once_its_lease_is_revoked,
    a_commit_fails_if_its_file_is_gone,
    a_read_only_handle_takes_no_lease,
    a_dead_processs_lease_ends,
);

const EVERYTHING: &str = "VACUUM RETAIN 0 HOURS; CALL delete_orphaned_files(cleanup_all => true)";

fn lease_files(place: &Place) -> Vec<std::path::PathBuf> {
    files_under(place.folder.path())
        .into_iter()
        .filter(|file| file.to_str().unwrap().contains("-lock-lease-"))
        .collect()
}

async fn leases(place: &Place) -> usize {
    place.raw("SELECT lease_id FROM rowlake_lease").await.len() + lease_files(place).len()
}

async fn a_transaction_keeps_its_snapshot_and_its_new_files(place: Place) {
    let lake = place.with("CREATE TABLE t AS FROM range(20); CREATE TABLE new (value BIGINT)").await;
    let (mut session, other_writer) = (lake.session(), place.open().await);
    session.run("BEGIN; INSERT INTO new FROM range(30)").await;
    other_writer.run(&format!("TRUNCATE t; {EVERYTHING}")).await;
    assert_eq!(session.one("SELECT sum(value) FROM t").await, "190");
    assert_eq!(session.one("COMMIT; SELECT sum(value) FROM new").await, "435");
    other_writer.run(EVERYTHING).await;
    assert_eq!(place.objects().len(), 1);
}

async fn a_running_query_keeps_its_files(place: Place) {
    let lake = place.with("CREATE TABLE t AS FROM range(20); INSERT INTO t FROM range(20)").await;
    let query = lake.session().sql("SELECT sum(value) FROM t").await.unwrap();
    let (planned, other_writer) = (query.create_physical_plan().await.unwrap(), place.open().await);
    other_writer.run(&format!("OPTIMIZE t; {EVERYTHING}")).await;
    assert_eq!(place.objects().len(), 3);
    assert_eq!(lines(query).await.unwrap(), ["380"]);
    drop(planned);
    other_writer.run(EVERYTHING).await;
    assert_eq!(place.objects().len(), 1);
}

async fn a_follower_keeps_the_history_that_it_has_yet_to_read(place: Place) {
    let lake = place.with("CREATE TABLE t AS FROM range(20)").await;
    let mut changes = lake.follow("t", SnapshotId(1)).await.unwrap();
    place.with(&format!("INSERT INTO t FROM range(30); TRUNCATE t; INSERT INTO t VALUES (1); {EVERYTHING}")).await;
    assert_eq!(changes.next().await.unwrap().unwrap().snapshot, SnapshotId(2));
}

async fn a_commit_fails_once_its_lease_is_revoked(place: Place) {
    let lake = place.with("CREATE TABLE t (value BIGINT)").await;
    let mut session = lake.session();
    session.run("BEGIN; INSERT INTO t FROM range(30)").await;
    place.raw("DELETE FROM rowlake_lease").await;
    lease_files(&place).iter().for_each(|file| std::fs::remove_file(file).unwrap());
    session.fails("COMMIT", ErrorKind::Conflict, "lease").await;
    assert_eq!(lake.one("INSERT INTO t FROM range(20); SELECT count(*) FROM t").await, "20");
}

async fn a_commit_fails_if_its_file_is_gone(place: Place) {
    let lake = place.with("CREATE TABLE t (value BIGINT)").await;
    let mut session = lake.session();
    session.run("BEGIN; INSERT INTO t FROM range(30)").await;
    std::fs::remove_file(&place.objects()[0]).unwrap();
    session.fails("COMMIT", ErrorKind::Conflict, "deleted before it was committed").await;
    assert_eq!(lake.one("SELECT count(*) FROM t").await, "0");
}

async fn a_read_only_handle_takes_no_lease(place: Place) {
    place.with("CREATE TABLE t AS FROM range(20); INSERT INTO t FROM range(20)").await.close().await.unwrap();
    let reader: Lake = place.builder().read_only(true).open().await.unwrap();
    let query = reader.session().sql("SELECT sum(value) FROM t").await.unwrap();
    let planned = query.create_physical_plan().await.unwrap();
    assert_eq!(leases(&place).await, 0);
    place.with(&format!("OPTIMIZE t; {EVERYTHING}")).await;
    let error = rowlake::datafusion::physical_plan::collect(planned, Default::default()).await.unwrap_err();
    assert!(error.to_string().contains(".parquet: the file is missing"), "{error}");
}

async fn a_dead_processs_lease_ends(place: Place) {
    let lake = place.with("CREATE TABLE t AS FROM range(20); TRUNCATE t").await;
    // The lease's number is in the end of the file's name.
    let orphan = place.data_path().join("ducklake-0192f0c1-7a00-7000-8000-000000000007.parquet");
    std::fs::write(&orphan, "").unwrap();
    let held = std::fs::File::create(place.folder.path().join("lake.sqlite-lock-lease-7")).unwrap();
    held.lock().unwrap();
    place.raw(&format!("INSERT INTO rowlake_lease VALUES (7, {}, 2, 1, '')", i64::MAX)).await;
    lake.run(EVERYTHING).await;
    assert_eq!(place.objects().len(), 2);
    place.raw("UPDATE rowlake_lease SET expires_at_micros = 1 WHERE lease_id = 7").await;
    held.unlock().unwrap();
    lake.run("VACUUM RETAIN 0 HOURS").await;
    lake.delete_orphaned_files(&Cleanup::all()).await.unwrap();
    assert_eq!(place.objects().len(), 0);
    lake.close().await.unwrap();
    // What the other kind of catalog would go by is still there.
    eventually("no lease is left", async || leases(&place).await == 1).await;
}
