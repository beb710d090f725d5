//! Sharing a PostgreSQL server.

mod postgres {
    use std::time::Duration;

    use rowlake::{ErrorKind, Lake, Schedule};

    use crate::support::{Place, Sql, assert_error, assert_sound, eventually, ids, variable};

    const LIFE: &str = "CREATE TABLE t (id BIGINT); INSERT INTO t VALUES (1), (2); INSERT INTO t FROM range(100, 150);
        UPDATE t SET id = 3 WHERE id = 2; DELETE FROM t WHERE id = 100; ALTER TABLE t ADD COLUMN s VARCHAR; INSERT INTO t VALUES (4, 'x');
        CALL set_option('expire_older_than', '0 seconds'); CHECKPOINT; SELECT count(*), sum(id) FROM t";

    /// A place in a new database.
    async fn in_database(options: &str) -> Place {
        let (name, server) = (format!("test_{}", uuid::Uuid::new_v4().simple()), variable("ROWLAKE_TEST_POSTGRES"));
        let mut admin = <sqlx::PgConnection as sqlx::Connection>::connect(&server).await.unwrap();
        sqlx::raw_sql(sqlx::AssertSqlSafe(format!("CREATE DATABASE {name} {options}")))
            .execute(&mut admin)
            .await
            .unwrap();
        let mut url = url::Url::parse(&server).unwrap();
        url.set_path(&name);
        Place::on_server(url.into())
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn an_idle_handle_keeps_two_connections_and_a_busy_one_its_most() {
        let mut place = Place::postgres();
        let name = place.postgres.as_ref().unwrap().1.clone();
        place.catalog += &format!("&max_connections=6&application_name={name}");
        let lake = place.with("CREATE TABLE t (id BIGINT)").await;
        let _keeper = lake.maintain(Schedule::default());
        // The lease's has a name of its own.
        let open = async || {
            place.raw(&format!("SELECT 1 FROM pg_stat_activity WHERE application_name = '{name}'")).await.len() + 1
        };
        let work = (0..40)
            .map(async |id| lake.run(&format!("INSERT INTO t VALUES ({id}); DELETE FROM t WHERE id = {id}")).await);
        futures::future::join_all(work).await;
        assert!((3..=6).contains(&open().await));
        eventually("connections are closed", async || open().await == 2).await;
        assert_eq!(lake.one("INSERT INTO t VALUES (1); FROM t").await, "1");
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs PgBouncer: use tests/run"]
    async fn pgbouncer_serves_a_lake_and_its_other_clients() {
        for mode in ["session", "transaction"] {
            let place = Place::on_server(format!("{}/{mode}", variable("ROWLAKE_TEST_PGBOUNCER")));
            let lakes = [place.open().await, place.open().await];
            assert_eq!(lakes[0].one(LIFE).await, "52 6133");
            let schedule = Schedule::default().with_flush_interval(Duration::from_millis(50));
            let keepers = lakes.each_ref().map(|lake| lake.maintain(schedule.clone()));
            let appends = (0..60).zip(lakes.iter().cycle()).map(|(id, lake)| lake.append("t", ids([1000 + id])));
            futures::future::try_join_all(appends).await.unwrap();
            eventually("a flush", async || lakes[1].one("SELECT backlog FROM table_status()").await == "0").await;
            let reader = place.builder().read_only(true).open().await.unwrap();
            assert_eq!(reader.one("SELECT count(DISTINCT id) FROM t").await, "112");
            let changed = "SELECT name::text FROM pg_settings WHERE source = 'session' \
                AND name NOT IN ('search_path', 'application_name', 'DateStyle', 'TimeZone', 'client_encoding')";
            for left in futures::future::join_all((0..8).map(|_| place.raw(changed))).await {
                assert_eq!(left, [""; 0]);
            }
            for keeper in keepers {
                keeper.shutdown().await.unwrap();
            }
            assert_sound(&reader).await;
        }
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn a_publication_of_all_tables_stops_no_write() {
        let place = in_database("").await;
        place.raw("CREATE PUBLICATION everything FOR ALL TABLES").await;
        let lake = place.open().await;
        assert_eq!(lake.one(LIFE).await, "52 6133");
        // As DuckDB makes its tables.
        place.raw("ALTER TABLE ducklake_table_stats REPLICA IDENTITY DEFAULT").await;
        assert_eq!(lake.one("INSERT INTO t VALUES (5, 'y'); SELECT count(*) FROM t").await, "53");
        place.raw("ALTER TABLE ducklake_metadata REPLICA IDENTITY DEFAULT").await;
        place.with("CALL set_option('auto_compact', false)").await;
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn a_role_that_can_read_the_lake_still_can_after_an_alter() {
        let place = Place::postgres();
        let (lake, role) = (place.open().await, &place.postgres.as_ref().unwrap().1);
        let grants =
            format!("GRANT USAGE ON SCHEMA {role} TO {role}; GRANT SELECT ON ALL TABLES IN SCHEMA {role} TO {role}");
        place.raw(&format!("CREATE ROLE {role}; {grants}")).await;
        lake.run(&format!(
            "{LIFE}; ALTER TABLE t ADD COLUMN n INT; INSERT INTO t (id) VALUES (7); DELETE FROM t WHERE id = 101"
        ))
        .await;
        for read_only in [true, false] {
            let reader = Lake::builder(format!("{}&options=-c%20role%3D{role}", place.catalog)).read_only(read_only);
            let reader = reader.open().await.unwrap();
            assert_eq!(reader.one("SELECT count(*), sum(id) FROM t").await, "52 6039");
            assert_eq!(reader.append("t", ids([1])).await.unwrap_err().kind(), ErrorKind::Invalid);
        }
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn a_database_that_is_not_utf8_gets_no_lake() {
        let place = in_database("TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'").await;
        assert_error(place.builder().open().await, ErrorKind::Invalid, "LATIN1");
        assert!(!place.data_path().exists());
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn own_server_takes_the_urls_of_hosted_providers() {
        let place = Place::postgres();
        let open = |settings: String| {
            let url = format!("{}&{settings}", place.catalog.replace("127.0.0.1", "localhost"));
            Lake::builder(url).with_data_path(place.data_path()).open()
        };
        let trusted =
            format!("sslmode=require&channel_binding=require&sslrootcert={}", variable("ROWLAKE_TEST_POSTGRES_CA"));
        open(format!("{trusted}&target_session_attrs=read-write&gssencmode=disable")).await.unwrap();
        assert_error(open("target_session_attrs=standby".into()).await, ErrorKind::Unavailable, "is not standby");
        for unproven in ["sslmode=require&channel_binding=require", "sslrootcert=system"] {
            assert!(open(unproven.into()).await.unwrap_err().to_string().contains("certificate"));
        }
    }
}
