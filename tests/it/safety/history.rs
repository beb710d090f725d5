//! A catalog whose history changes under a running process, as after a failover or a restore.

use rowlake::ErrorKind;

use crate::support::{Place, Sql, assert_sound, ids};

on_both!(a_stale_handle_destroys_no_row, an_open_transaction_does_not_commit_into_another_history);

/// The new history stops short of the snapshot that the handle knows, reaches it, or passes it.
async fn a_stale_handle_destroys_no_row(place: Place) {
    for (commits, first) in
        [1, 2, 3].into_iter().flat_map(|commits| ["flush", "append", "read"].map(|first| (commits, first)))
    {
        let place = place.another();
        let stale = place.with("CREATE TABLE t (id BIGINT); INSERT INTO t VALUES (1)").await;
        let earlier = place.copy_of_catalog().await;
        assert_eq!(
            stale.one("INSERT INTO t VALUES (20); INSERT INTO t VALUES (30); SELECT sum(id) FROM t").await,
            "51"
        );
        place.take_rows_of(&earlier).await;
        place.with(&"INSERT INTO t VALUES (100);".repeat(commits)).await;
        match first {
            "flush" => drop(stale.flush_inlined_data().await.unwrap()),
            "append" => drop(stale.append("t", ids([0])).await.unwrap()),
            _ => {}
        }
        let sum = (1 + 100 * commits).to_string();
        assert_eq!(stale.one("SELECT sum(id) FROM t").await, sum, "{commits} {first}");
        stale.flush_inlined_data().await.unwrap();
        let fresh = place.open().await;
        assert_eq!(fresh.one("SELECT sum(id) FROM t").await, sum, "{commits} {first}");
        assert_sound(&fresh).await;
    }
}

async fn an_open_transaction_does_not_commit_into_another_history(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT)").await;
    let (earlier, mut session) = (place.copy_of_catalog().await, lake.session());
    session.run("INSERT INTO t VALUES (1); BEGIN; DELETE FROM t WHERE id = 1").await;
    place.take_rows_of(&earlier).await;
    place.with("INSERT INTO t VALUES (2)").await;
    session.fails("COMMIT", ErrorKind::Conflict, "").await;
    assert_eq!(lake.one("FROM t").await, "2");
}
