//! What is particular to PostgreSQL: connecting, round trips, and connections that fail.

use std::sync::atomic::Ordering::SeqCst;

use rowlake::{ErrorKind, Lake};

use crate::support::proxy::{Fault, Proxy};
use crate::support::{Place, Sql, assert_error, ids, variable};

#[tokio::test]
async fn an_unreachable_server_is_named_without_its_password() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    for catalog in [
        format!("postgres://ann:hunter2@127.0.0.1:{port}/db"),
        format!("ducklake:postgres:host=127.0.0.1 port={port} password=hunter2"),
    ] {
        let builder = Lake::builder(catalog);
        let error = assert_error(builder.clone().open().await, ErrorKind::Unavailable, &format!("127.0.0.1:{port}"));
        assert!(!format!("{error} {error:?} {builder:?}").contains("hunter2"));
    }
}

mod postgres {
    use std::sync::atomic::{AtomicBool, AtomicI64};

    use super::*;
    use crate::support::eventually;

    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn own_server_is_verified_by_tls() {
        let place = Place::postgres();
        let secured = format!("{}&sslmode=verify-full&application_name=secured", place.catalog);
        let open = |catalog: String| Lake::builder(catalog).with_data_path(place.data_path()).open();
        let trusted = format!("{secured}&sslrootcert={}", variable("ROWLAKE_TEST_POSTGRES_CA"));
        assert!(open(secured.replace("127.0.0.1", "localhost")).await.unwrap_err().to_string().contains("certificate"));
        // The certificate is for `localhost`.
        assert!(open(trusted.clone()).await.unwrap_err().to_string().contains("certificate"));
        for laxer in ["require", "verify-ca"].map(|mode| trusted.replace("verify-full", mode)) {
            assert!(open(laxer).await.unwrap_err().to_string().contains("certificate"));
        }

        let lake = open(trusted.replace("127.0.0.1", "localhost")).await.unwrap();
        lake.run("CREATE TABLE t AS SELECT 1").await;
        let encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'secured'";
        assert_eq!(place.raw(encrypted).await, ["t"]);
        assert!(!format!("{lake:?}").contains("test-password"));
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn any_schema_name_holds_a_lake_of_its_own() {
        let (place, other) = (Place::postgres(), Place::postgres());
        let schema = format!("A \"b\" 'c' \\ $1; {}", place.postgres.as_ref().unwrap().1);
        let builder = place.builder().with_catalog_schema(schema);
        builder.clone().open().await.unwrap().run("CREATE TABLE t AS SELECT 1; CALL flush_inlined_data()").await;
        assert_eq!(builder.open().await.unwrap().one("FROM t").await, "1");
        assert!(other.open().await.run("SHOW TABLES").await.is_empty());
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn a_warm_write_or_read_is_one_round_trip() {
        let place = Place::postgres();
        let (lake, proxy) = Proxy::lake(&place).await;
        lake.run("CREATE TABLE t AS SELECT value AS id FROM range(50)").await;
        // The first rounds prepare the statements and fill the cache.
        for round in 0..3 {
            proxy.round_trips();
            lake.append("t", ids([100 + 2 * round])).await.unwrap();
            let append = proxy.round_trips();
            lake.run(&format!("INSERT INTO t VALUES ({})", 101 + 2 * round)).await;
            let insert = proxy.round_trips();
            assert_eq!(
                lake.one("SELECT count(*) FROM t a JOIN t b USING (id) WHERE a.id > 48").await,
                (3 + 2 * round).to_string()
            );
            assert!(round < 2 || [append, insert, proxy.round_trips()] == [1, 1, 1]);
        }
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn busy_writers_go_on_when_a_commit_lease_never_ends() {
        use sqlx::Connection;
        let place = Place::postgres();
        let handles = [place.with("CREATE TABLE t (id BIGINT)").await, place.open().await];
        // Processes of all versions must agree on this key.
        let (url, schema) = place.postgres.as_ref().unwrap();
        let hash =
            schema.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        let (high, low) = (i64::from(hash >> 1), 0xffff_fffe_i64);
        let mut stuck = sqlx::PgConnection::connect(url).await.unwrap();
        sqlx::query("SELECT pg_advisory_lock($1)").bind(high << 32 | low).execute(&mut stuck).await.unwrap();

        let (stop, next) = (AtomicBool::new(false), AtomicI64::new(0));
        let writers = handles.iter().cycle().take(16).map(async |lake| {
            while !stop.load(SeqCst) {
                lake.append("t", ids([next.fetch_add(1, SeqCst)])).await.unwrap();
            }
        });
        let watching = async {
            let waiting = format!("SELECT 1 FROM pg_locks WHERE classid = {high} AND objid = {low} AND NOT granted");
            eventually("a writer queues", async || !place.raw(&waiting).await.is_empty()).await;
            stop.store(true, SeqCst);
        };
        tokio::join!(futures::future::join_all(writers), watching);
        let rows = next.load(SeqCst);
        assert_eq!(handles[0].one("SELECT count(id), count(DISTINCT id) FROM t").await, format!("{rows} {rows}"));
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn a_commit_is_one_transaction() {
        let place = Place::postgres();
        place.with("CREATE TABLE t AS SELECT value AS id FROM range(50)").await;
        let tables = [
            "table",
            "column",
            "data_file",
            "file_column_stats",
            "table_stats",
            "inlined_data_tables",
            "schema_versions",
        ];
        let writers = tables.map(|table| format!("SELECT xmin::text FROM ducklake_{table} UNION ")).concat();
        assert_eq!(
            place.raw(&format!("{writers} SELECT xmin::text FROM ducklake_snapshot WHERE snapshot_id = 1")).await.len(),
            1
        );
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn a_write_cut_at_any_message_is_applied_once() {
        let place = Place::postgres();
        let (lake, proxy) = Proxy::lake(&place).await;
        lake.run("CREATE TABLE t (id BIGINT)").await;
        let mut rows = 0;
        for (fault, size) in
            [(Fault::LoseReply, 1), (Fault::LoseRequest, 1), (Fault::LoseReply, 2000), (Fault::LoseRequest, 2000)]
        {
            for (skip, is_contended) in (0..8).flat_map(|skip| [(skip, false), (skip, true)]) {
                if is_contended {
                    place.with("INSERT INTO t VALUES (NULL)").await;
                }
                *proxy.fault.lock() = Some((fault, skip));
                lake.append("t", ids(rows..rows + size)).await.unwrap();
                *proxy.fault.lock() = None;
                rows += size;
                assert_eq!(lake.one("SELECT count(id), count(DISTINCT id) FROM t").await, format!("{rows} {rows}"));
            }
        }
        assert_eq!(place.open().await.one("SELECT count(id) FROM t").await, rows.to_string());
    }

    /// The silent connection may hold the write lock, or have committed.
    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn a_connection_that_falls_silent_is_replaced() {
        let cases = (0..6).map(async |skip| {
            let mut place = Place::postgres();
            place.catalog += "&connect_timeout=2";
            let (lake, proxy) = Proxy::lake(&place).await;
            lake.run("CREATE TABLE t (id BIGINT); INSERT INTO t VALUES (1)").await;
            place.with("INSERT INTO t VALUES (2)").await;
            *proxy.fault.lock() = Some((Fault::FallSilent, skip));
            lake.append("t", ids([4])).await.unwrap();
            assert_eq!(proxy.fault.lock().take(), None);
            assert_eq!(lake.one("SELECT sum(id) FROM t").await, "7");
        });
        futures::future::join_all(cases).await;
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn a_slow_statement_is_not_taken_for_silence() {
        let mut place = Place::postgres();
        place.catalog += "&connect_timeout=1";
        let lake = place.with("CREATE TABLE t (id BIGINT)").await;
        let slow = "CREATE SEQUENCE tries; CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT \
            AS 'BEGIN PERFORM nextval(''tries''), pg_sleep(8); RETURN NEW; END'; \
            CREATE TRIGGER slow BEFORE INSERT ON ducklake_snapshot FOR EACH ROW EXECUTE FUNCTION slow()";
        place.raw(slow).await;
        // A session with this role cannot see its own state.
        let others = format!("{}&options=-c%20role%3Dpg_read_all_data", place.catalog);
        let reader = Lake::builder(others).read_only(true).open().await.unwrap();
        let read = async {
            let holding = "SELECT 1 FROM pg_locks WHERE relation = 'ducklake_data_file'::regclass AND mode = 'AccessExclusiveLock'";
            eventually("the lock", async || !place.raw(holding).await.is_empty()).await;
            reader.one("SELECT count(id) FROM t").await
        };
        assert_eq!(tokio::join!(place.raw("LOCK ducklake_data_file; SELECT pg_sleep(3)"), read).1, "0");
        lake.append("t", ids([1])).await.unwrap();
        assert_eq!(place.raw("SELECT last_value FROM tries").await, ["1"]);
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn a_commit_that_cannot_be_confirmed_says_so_and_keeps_its_files() {
        let place = Place::postgres();
        let (lake, proxy) = Proxy::lake(&place).await;
        lake.run("CREATE TABLE t (id BIGINT)").await;
        for _ in 0..3 {
            lake.append("t", ids(0..2000)).await.unwrap();
        }
        // The probe passes; the commit's reply is lost.
        *proxy.fault.lock() = Some((Fault::GoDown, 1));
        assert_error(lake.append("t", ids(0..2000)).await, ErrorKind::CommitUnknown, "not known");
        assert_error(lake.append("t", ids([1])).await, ErrorKind::Unavailable, "127.0.0.1");
        proxy.down.store(false, SeqCst);
        assert_eq!(lake.one("SELECT count(id + 1) FROM t").await, "8000");
    }
}
