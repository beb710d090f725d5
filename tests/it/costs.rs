//! Round trips to the catalog and requests to the store. On a real network they are what an operation costs.

mod postgres {
    use std::sync::Arc;
    use std::sync::atomic::Ordering::SeqCst;

    use crate::support::proxy::Proxy;
    use crate::support::store::TestStore;
    use crate::support::{Place, Sql};

    /// Each statement, with its round trips, reads and writes when it runs for the third time. `#` is that count.
    const COSTS: [(&str, [usize; 3]); 15] = [
        ("SHOW TABLES", [1, 0, 0]),
        ("SELECT count(*) FROM t", [1, 0, 0]),
        ("SELECT n FROM t WHERE id = 7", [1, 0, 0]),
        ("SELECT n FROM t WHERE id = 999999", [1, 0, 0]),
        ("INSERT INTO t VALUES (100 + #, 0)", [1, 0, 0]),
        ("INSERT INTO t SELECT value + 1000 * #, 0 FROM range(50)", [3, 0, 1]),
        ("UPDATE t SET n = 1 WHERE id = 10 + #", [3, 1, 0]),
        ("DELETE FROM t WHERE id = 20 + #", [3, 1, 0]),
        ("INSERT INTO t VALUES (200 + #, 0); CALL flush_inlined_data(table_name => 't')", [8, 0, 1]),
        ("BEGIN; INSERT INTO t VALUES (300 + #, 0); INSERT INTO t VALUES (400 + #, 0); COMMIT", [2, 0, 0]),
        ("CREATE TABLE new# (id BIGINT)", [6, 0, 0]),
        ("CREATE TABLE few# AS FROM range(50); DELETE FROM few# WHERE value < 20", [20, 3, 2]),
        ("SELECT sum(value) FROM few1", [1, 0, 0]),
        ("MERGE INTO few1 USING (SELECT 30 + # AS id) ON value = id WHEN MATCHED THEN DELETE", [3, 1, 0]),
        ("INSERT INTO few1 FROM range(50); CALL merge_adjacent_files('few1')", [28, 9, 3]),
    ];

    /// With a round trip for each statement that the connection has to prepare.
    const OPENING: [usize; 3] = [41, 0, 0];
    const FIRST_QUERY: [usize; 3] = [18, 3, 0];
    /// Of a one-row insert, when another handle made the last commit.
    const AFTER_ANOTHER_WRITER: usize = 5;

    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn each_statement_costs_the_same_however_much_the_lake_holds() {
        for others in [0, 40] {
            let (place, store) = (Place::postgres(), Arc::new(TestStore::default()));
            let lake = place.with("CREATE TABLE t AS SELECT value AS id, 0 AS n FROM range(50)").await;
            for other in 0..others {
                lake.run(&format!(
                    "CREATE TABLE t{other} AS FROM range(20); INSERT INTO t SELECT value - 99, 0 FROM range(20)"
                ))
                .await;
            }
            let (builder, proxy) = Proxy::builder(&place).await;
            let (lake, mut costs) = (builder.with_store(store.clone()).open().await.unwrap(), COSTS);
            let take = || [proxy.round_trips(), store.reads.swap(0, SeqCst), store.writes.swap(0, SeqCst)];
            let opening = take();
            lake.run("SELECT n FROM t WHERE id = 7").await;
            assert_eq!([opening, take()], [OPENING, FIRST_QUERY], "with {others} other tables");
            for (sql, cost) in &mut costs {
                for round in 1..=3 {
                    lake.run(&sql.replace('#', &round.to_string())).await;
                    *cost = take();
                }
            }
            assert_eq!((costs, store.others.load(SeqCst)), (COSTS, 0), "with {others} other tables");
            assert_eq!(store.mark_reads.load(SeqCst), 1);
        }
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn a_commit_after_another_writers_catches_up_in_a_few_round_trips() {
        let place = Place::postgres();
        let other_writer = place.with("CREATE TABLE t (id BIGINT)").await;
        let (lake, proxy) = Proxy::lake(&place).await;
        let mut costs = Vec::new();
        for _ in 0..6 {
            other_writer.run("INSERT INTO t VALUES (0)").await;
            // A writer that pauses does not queue for a commit lease.
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            lake.run("INSERT INTO t VALUES (1)").await;
            costs.push(proxy.round_trips());
        }
        assert_eq!(costs[3..], [AFTER_ANOTHER_WRITER; 3]);
    }

    /// Gives table 2 many files, and the lake as many snapshots and a fiftieth as many tables.
    async fn grow(place: &Place, size: u32) {
        place
            .raw(&format!(
                "INSERT INTO ducklake_data_file (data_file_id, table_id, begin_snapshot, path, path_is_relative, file_format, record_count, file_size_bytes, row_id_start)
                 SELECT 10 + i, 2, 2, i || '.parquet', true, 'parquet', 1, 100, 100 + i FROM generate_series(1, {size}) i;
                 INSERT INTO ducklake_table SELECT 10 + i, gen_random_uuid(), 2, NULL, 0, 'copy' || i, i || '/', true FROM generate_series(1, {size} / 50) i;
                 INSERT INTO ducklake_column (column_id, begin_snapshot, table_id, column_order, column_name, column_type, nulls_allowed)
                 SELECT 1, 2, table_id, 1, 'id', 'int64', true FROM ducklake_table WHERE table_id > 10;
                 INSERT INTO ducklake_snapshot SELECT 2 + i, now(), 2, 200000, 200000 FROM generate_series(1, {size}) i;
                 INSERT INTO ducklake_snapshot_changes (snapshot_id, changes_made) SELECT 2 + i, 'inserted_into_table:2' FROM generate_series(1, {size}) i"
            ))
            .await;
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL: use tests/run"]
    async fn a_huge_catalog_adds_no_round_trip_and_is_not_loaded() {
        let mut costs = Vec::new();
        for size in [100, 100_000] {
            let place = Place::postgres();
            place.with("CREATE TABLE t AS FROM range(50); CREATE TABLE large AS FROM range(50)").await;
            grow(&place, size).await;
            let ((lake, proxy), mut cost) = (Proxy::lake(&place).await, Vec::new());
            for sql in [
                "INSERT INTO t VALUES (50)",
                "FROM t WHERE value = 7",
                "SHOW ALL TABLES",
                "FROM information_schema.columns",
                "FROM table_info()",
            ] {
                lake.run(sql).await;
                cost.push((sql, proxy.round_trips(), lake.metrics().cache_bytes / 10_000));
            }
            costs.push(cost);
            // There are more of these than connections.
            let listings =
                futures::future::join_all((0..20).map(|_| lake.one("SELECT count(*) FROM information_schema.tables")))
                    .await;
            assert_eq!(listings, vec![(2 + size / 50).to_string(); 20]);
        }
        assert_eq!(costs[0], costs[1]);
    }
}
