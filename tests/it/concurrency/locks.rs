//! Commits that meet another connection's lock, and the locks that we hold ourselves.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::support::store::TestStore;
use crate::support::{Place, Sql};

on_both!(
    a_transaction_that_has_read_waits_for_the_write_lock,
    the_loser_of_a_snapshot_id_keeps_its_work_and_takes_new_ids,
    no_catalog_transaction_spans_the_writing_of_a_file,
);

/// Starts some work while another connection keeps writers out of the catalog. The work must wait for it.
async fn held_up<T>(place: &Place, work: impl Future<Output = T>) -> T {
    let mut work = Box::pin(work);
    let mut start = async || {
        assert!(tokio::time::timeout(Duration::from_millis(200), &mut work).await.is_err(), "it did not wait");
    };
    #[cfg(feature = "postgres")]
    if let Some((url, schema)) = &place.postgres {
        let mut holder = <sqlx::PgConnection as sqlx::Connection>::connect(url).await.unwrap();
        let lock = format!("BEGIN; LOCK {schema}.ducklake_snapshot IN EXCLUSIVE MODE");
        sqlx::raw_sql(sqlx::AssertSqlSafe(lock)).execute(&mut holder).await.unwrap();
        start().await;
    }
    if place.postgres.is_none() {
        let holder = rusqlite::Connection::open(&place.catalog).unwrap();
        // Its write outdates every read that began before it, and waiting does not cure that.
        holder.execute_batch("BEGIN IMMEDIATE; CREATE TABLE bystander (id); DROP TABLE bystander").unwrap();
        start().await;
        holder.execute_batch("COMMIT").unwrap();
    }
    work.await
}

async fn a_transaction_that_has_read_waits_for_the_write_lock(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT 1 AS n").await;
    let (mut writer, reader) = (lake.session(), place.open().await);
    writer.run("BEGIN; UPDATE t SET n = n + 1; INSERT INTO t SELECT max(n) + 1 FROM t").await;
    held_up(&place, async {
        assert_eq!(reader.one("FROM t").await, "1");
        writer.run("COMMIT").await
    })
    .await;
    assert_eq!(reader.run("FROM t ORDER BY n").await, ["2", "3"]);
}

/// Each pair is planned on the same snapshot, so one of the two has to be planned again.
async fn the_loser_of_a_snapshot_id_keeps_its_work_and_takes_new_ids(place: Place) {
    let first = place
        .with("CREATE TABLE t (id BIGINT); CREATE TABLE u (id BIGINT); CREATE TABLE a AS FROM range(20); CREATE TABLE b AS FROM a")
        .await;
    let second = place.open().await;
    for (ours, theirs) in [
        ("INSERT INTO t VALUES (-5)", "INSERT INTO t VALUES (70)"),
        ("INSERT INTO u FROM range(20)", "INSERT INTO u FROM range(20, 40)"),
        ("DELETE FROM u WHERE id = 1", "DELETE FROM u WHERE id = 2"),
        ("DELETE FROM u WHERE id BETWEEN 5 AND 17", "DELETE FROM u WHERE id BETWEEN 25 AND 37"),
        ("ALTER TABLE a SET PARTITIONED BY (bucket(2, value))", "ALTER TABLE b SET PARTITIONED BY (bucket(3, value))"),
        ("INSERT INTO a FROM range(20)", "INSERT INTO b FROM range(20)"),
    ] {
        held_up(&place, futures::future::join(first.run(ours), second.run(theirs))).await;
    }
    for lake in [first, second, place.open().await] {
        assert_eq!(lake.one("SELECT count(DISTINCT rowid), sum(id) FROM t").await, "2 65");
        assert_eq!(lake.one("SELECT count(DISTINCT rowid), sum(id) FROM u").await, "12 231");
        assert_eq!(lake.run("SELECT file_count FROM table_info() ORDER BY table_name").await, ["3", "4", "0", "2"]);
        assert_eq!((lake.current_snapshot().await.unwrap().0, lake.verify(true).await.unwrap().len()), (16, 0));
    }
    let bounds =
        "SELECT min_value || ' ' || max_value FROM ducklake_table_column_stats WHERE table_id < 3 ORDER BY table_id";
    assert_eq!(place.raw(bounds).await, ["-5 70", "0 39"]);
    assert_eq!(place.raw("SELECT count(DISTINCT partition_id) FROM ducklake_partition_info").await, ["2"]);
    let files = "SELECT data_file_id FROM ducklake_data_file UNION SELECT delete_file_id FROM ducklake_delete_file";
    assert_eq!(place.raw(files).await.len(), place.objects().len());
}

async fn no_catalog_transaction_spans_the_writing_of_a_file(place: Place) {
    place.with("CREATE TABLE t AS FROM range(50); INSERT INTO t VALUES (50)").await;
    let (catalog, open_transactions) = match &place.postgres {
        Some((_, schema)) => (
            format!("{}&application_name={schema}", place.catalog),
            format!(
                "SELECT count(*) FILTER (WHERE state LIKE 'idle in%') FROM pg_stat_activity WHERE application_name = '{schema}'"
            ),
        ),
        // The log cannot be emptied under a reader or a writer.
        None => (place.catalog.clone(), "PRAGMA wal_checkpoint(TRUNCATE)".to_owned()),
    };
    let store = Arc::new(TestStore::default());
    let lake = rowlake::Lake::builder(catalog).with_store(store.clone()).open().await.unwrap();
    for sql in [
        "INSERT INTO t FROM t",
        "DELETE FROM t WHERE value < 20",
        "UPDATE t SET value = -value WHERE value > 30",
        "INSERT INTO t VALUES (1); CALL flush_inlined_data()",
        "CALL merge_adjacent_files()",
    ] {
        let (gate, begun) = (store.gate.write().await, store.writes.load(SeqCst));
        let looking = async {
            store.write_begun(begun).await;
            let open = match &place.postgres {
                Some(_) => place.raw(&open_transactions).await[0].parse().unwrap(),
                None => rusqlite::Connection::open(&place.catalog)
                    .unwrap()
                    .query_row(&open_transactions, [], |row| row.get::<_, i64>(0))
                    .unwrap(),
            };
            drop(gate);
            open
        };
        assert_eq!(tokio::join!(lake.run(sql), looking).1, 0, "{sql}");
    }
}

#[cfg(feature = "postgres")]
mod postgres {
    use rowlake::ErrorKind;

    use super::*;
    use crate::support::eventually;

    /// A connection on which a statement failed is not used again, so one backend means no error in the server's log.
    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn losing_to_another_engine_violates_no_key() {
        let place = Place::postgres();
        let (lake, (url, schema)) = (place.open().await, place.postgres.as_ref().unwrap());
        place.raw("ALTER TABLE ducklake_snapshot ADD backend INT, ALTER backend SET DEFAULT pg_backend_pid()").await;
        lake.run("CREATE TABLE t AS SELECT 1 AS n").await;
        let mut other_writer = <sqlx::PgConnection as sqlx::Connection>::connect(url).await.unwrap();
        let pid: i32 = sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut other_writer).await.unwrap();
        let take_next = format!(
            "SET search_path TO {schema}; BEGIN; INSERT INTO ducklake_snapshot_changes (snapshot_id, changes_made) VALUES (2, '');
             INSERT INTO ducklake_snapshot SELECT 2, now(), schema_version, next_catalog_id, next_file_id, NULL FROM ducklake_snapshot WHERE snapshot_id = 1"
        );
        sqlx::raw_sql(sqlx::AssertSqlSafe(take_next)).execute(&mut other_writer).await.unwrap();
        let winning = async {
            let blocked = format!("SELECT 1 FROM pg_stat_activity WHERE {pid} = ANY (pg_blocking_pids(pid))");
            eventually("the wait for the same id", async || !place.raw(&blocked).await.is_empty()).await;
            sqlx::raw_sql("COMMIT").execute(&mut other_writer).await.unwrap();
        };
        tokio::join!(lake.run("INSERT INTO t VALUES (2)"), winning);
        assert_eq!(lake.one("SELECT sum(n) FROM t").await, "3");
        assert_eq!(
            place.raw("SELECT max(snapshot_id) || ' ' || count(DISTINCT backend) FROM ducklake_snapshot").await,
            ["3 1"]
        );
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn retries_go_by_the_code_and_not_by_the_message() {
        for (code, message, outcome) in [
            ("40001", "Zugriff nicht serialisierbar", Ok(())),
            ("40P01", "Verklemmung entdeckt", Ok(())),
            ("22000", "could not serialize access, deadlock detected, duplicate key", Err(ErrorKind::Invalid)),
        ] {
            let place = Place::postgres();
            let (lake, schema) = (place.with("CREATE TABLE t (n INT)").await, &place.postgres.as_ref().unwrap().1);
            place
                .raw(&format!(
                    "CREATE SEQUENCE tries; CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                         IF nextval('{schema}.tries') <= 6 THEN RAISE '{message}' USING ERRCODE = '{code}'; END IF; RETURN NEW;
                     END $$;
                     CREATE TRIGGER refusal BEFORE INSERT ON ducklake_snapshot FOR EACH ROW EXECUTE FUNCTION refuse()"
                ))
                .await;
            assert_eq!(lake.attempt("INSERT INTO t VALUES (1)").await.map(drop).map_err(|error| error.kind()), outcome);
            assert_eq!(lake.run("FROM t").await.len(), usize::from(outcome.is_ok()));
        }
    }
}
