use rowlake::ErrorKind;

use crate::support::{Place, Sql, assert_error, ids};

#[tokio::test]
async fn a_write_gives_up_on_a_sqlite_lock_and_names_its_holder() {
    let place = Place::sqlite();
    let lake = place.with("CREATE TABLE t (id BIGINT)").await;
    let holder = rusqlite::Connection::open(&place.catalog).unwrap();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    let naming =
        if cfg!(target_os = "linux") { format!("held by process {}", std::process::id()) } else { "lock".into() };
    for outcome in futures::future::join_all((0..20).map(|id| lake.append("t", ids([id])))).await {
        assert_error(outcome, ErrorKind::Unavailable, &naming);
    }
    drop(holder);
    assert_eq!(lake.one("INSERT INTO t VALUES (1); SELECT count(*) FROM t").await, "1");
}

#[cfg(feature = "postgres")]
mod postgres {
    use sqlx::{AssertSqlSafe, Connection, PgConnection};

    use super::*;
    use crate::support::eventually;

    async fn holding(place: &Place, sql: &str) -> PgConnection {
        let (url, schema) = place.postgres.as_ref().unwrap();
        let mut holder = PgConnection::connect(url).await.unwrap();
        let script = format!("SET application_name = 'the holder'; SET search_path TO {schema}; BEGIN; {sql}");
        sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut holder).await.unwrap();
        holder
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn locked_rows_stop_only_the_writes_that_need_them() {
        let place = Place::postgres();
        let lake = place.with("CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE u (id BIGINT)").await;
        // As a flush does that DuckDB has not committed.
        let holder = holding(&place, "DELETE FROM ducklake_inlined_data_1_1").await;
        let others = async {
            for id in 0..20 {
                lake.append("u", ids([id])).await.unwrap();
            }
        };
        let (flushed, updated, ()) =
            tokio::join!(lake.flush_inlined_data(), lake.attempt("UPDATE t SET id = 2"), others);
        assert_error(flushed, ErrorKind::Unavailable, "the holder");
        assert_error(updated, ErrorKind::Unavailable, "the holder");
        holder.close().await.unwrap();
        assert_eq!(lake.one("CALL flush_inlined_data(); SELECT max(t.id), count(*) FROM t, u").await, "1 20");
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn a_commit_that_the_server_refuses_is_not_in_doubt() {
        let place = Place::postgres();
        let lake = place.with("CREATE TABLE t (id BIGINT); INSERT INTO t VALUES (1)").await;
        let full = "CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'; \
            CREATE CONSTRAINT TRIGGER full_disk AFTER INSERT ON ducklake_snapshot INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION full_disk()";
        place.raw(full).await;
        assert_error(lake.append("t", ids([2])).await, ErrorKind::Unavailable, "disk_full");
        assert_error(lake.append("t", ids(0..50)).await, ErrorKind::Unavailable, "disk_full");
        place.assert_no_orphans().await;
    }

    #[cfg(all(unix, feature = "cli"))]
    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn the_server_ends_a_paused_writer_so_that_others_go_on() {
        use std::process::Command;

        let place = Place::postgres();
        let lake = place.with("CREATE TABLE t (id BIGINT)").await;
        // It is paused while it has the writers' lock and waits for this table.
        let holder = holding(&place, "LOCK ducklake_metadata IN SHARE MODE").await;
        let mut paused = Command::new(env!("CARGO_BIN_EXE_rowlake"));
        let mut paused =
            paused.args(["--lake", &place.catalog, "sql", "CALL set_option('auto_compact', false)"]).spawn().unwrap();
        let signal = |name: &str, id: u32| {
            assert!(Command::new("kill").args([name, &id.to_string()]).status().unwrap().success())
        };
        let waits = format!(
            "SELECT 1 FROM pg_stat_activity WHERE application_name = 'rowlake process {}' AND wait_event_type = 'Lock'",
            paused.id()
        );
        eventually("it waits", async || !place.raw(&waits).await.is_empty()).await;
        signal("-STOP", paused.id());
        holder.close().await.unwrap();
        let appended = lake.append("t", ids([1])).await;
        signal("-CONT", paused.id());
        assert!(!paused.wait().unwrap().success());
        assert_eq!(appended.map(|snapshot| snapshot.0).unwrap(), 2);
    }
}
