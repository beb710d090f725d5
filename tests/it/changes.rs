//! What row changes read and write.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use futures::future::join_all;

use crate::support::store::TestStore;
use crate::support::{Place, Sql, ids};

on_both!(
    deletes_are_inlined_filed_or_drop_the_file,
    statistics_never_drop_a_file_with_a_survivor,
    copy_on_write_leaves_no_deletes,
    positions_hold_across_row_groups,
    replaced_keys_stay_single,
    a_hot_row_starves_neither_updates_nor_the_flush,
    an_overwrite_gets_the_table_lock_beside_appends,
    positions_hold_in_a_merged_file_that_is_read_in_parts,
);

async fn deletes_are_inlined_filed_or_drop_the_file(place: Place) {
    let (lake, store) = TestStore::lake(&place).await;
    lake.run("CREATE TABLE t (id BIGINT)").await;
    for file in 0..4 {
        lake.append("t", ids(file * 100..file * 100 + 100)).await.unwrap();
    }
    // The rows deleted, the files read, and then the objects, live data files and live delete files.
    for (condition, expected) in [
        ("id < 10", "10 1 4 4 0"),
        ("id BETWEEN 100 AND 110", "11 1 5 4 1"),
        ("id BETWEEN 100 AND 130", "20 2 6 4 1"),
        ("id >= 300", "100 0 6 3 1"),
        ("id < 100", "90 0 6 2 1"),
        ("id % 1000 >= 200", "100 3 6 1 1"),
    ] {
        let (count, read) = (lake.one(&format!("DELETE FROM t WHERE {condition}")).await, store.files_read());
        let live = lake.one("SELECT file_count, delete_file_count FROM table_info()").await;
        assert_eq!(format!("{count} {read} {} {live}", place.objects().len()), expected, "{condition}");
    }
    assert_eq!(place.raw("SELECT delete_count FROM ducklake_delete_file ORDER BY delete_file_id").await, ["11", "31"]);
    assert!(lake.run("EXPLAIN UPDATE t SET id = 0 WHERE id = 5").await[1].contains("files_kept=0 of 1"));
    assert_eq!((lake.one("TRUNCATE t").await, store.files_read()), ("69".into(), 0));
}

async fn statistics_never_drop_a_file_with_a_survivor(place: Place) {
    let lake = place.open().await;
    for (odd, condition, deleted) in [
        ("NULL", "x < 5", 29),
        ("'NaN'", "x < 5", 29),
        ("'NaN'", "x > 5", 1),
        ("'NaN'", "x <> 1.0", 1),
        ("1", "x IN (2, NULL)", 0),
        ("1", "x = 1 AND random() > 2", 0),
    ] {
        lake.run(&format!("CREATE OR REPLACE TABLE t AS SELECT CASE WHEN value = 7 THEN {odd}::DOUBLE ELSE 1.0 END AS x FROM range(30)")).await;
        assert_eq!(
            lake.one(&format!("DELETE FROM t WHERE {condition}")).await,
            deleted.to_string(),
            "{odd}: {condition}"
        );
        assert_eq!(lake.one("SELECT count(*) FROM t").await, (30 - deleted).to_string());
    }
}

async fn copy_on_write_leaves_no_deletes(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT value AS id, 0 AS n FROM range(100); CALL set_option('rowlake_write_mode', 'copy_on_write', table_name => 't')").await;
    lake.run("DELETE FROM t WHERE id = 1; UPDATE t SET n = 1 WHERE id >= 50").await;
    lake.run("BEGIN; INSERT INTO t SELECT value, 0 FROM range(200, 230); DELETE FROM t WHERE id > 200; COMMIT").await;
    assert_eq!(lake.one("SELECT file_count, delete_file_count FROM table_info()").await, "3 0");
    assert_eq!(place.objects().len(), 5);
    assert_eq!(lake.one("SELECT count(*), sum(n), count(*) FILTER (WHERE rowid = id) FROM t").await, "100 50 99");
    assert_eq!(lake.one("SELECT count(*), sum(n) FROM t AT (VERSION => 2)").await, "99 0");
    let feed = lake.run("SELECT change_type, count(*) FROM table_changes('t', 2, 3) GROUP BY 1 ORDER BY 1").await;
    assert_eq!(feed, ["delete 1", "update_postimage 50", "update_preimage 50"]);
}

async fn positions_hold_across_row_groups(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT)").await;
    lake.append("t", ids(0..400_000)).await.unwrap();
    assert_eq!(lake.one("DELETE FROM t WHERE id > 390000 AND id % 2 = 0").await, "4999");
    assert_eq!(lake.one("UPDATE t SET id = -id WHERE id IN (250000, 399999)").await, "2");
    assert_eq!(
        lake.one("SELECT count(*), sum(id % 2), sum(file_row_number - id) FROM t WHERE id > 390000").await,
        "4999 4999 0"
    );
    assert_eq!(lake.run("SELECT rowid FROM t WHERE id < 0 ORDER BY 1").await, ["250000", "399999"]);
}

#[tokio::test]
async fn a_change_of_one_row_reads_one_row_group_of_a_small_file_or_a_large_one() {
    for groups in [10, 20] {
        let place = Place::sqlite();
        let (lake, store) = TestStore::lake(&place).await;
        lake.run(&format!(
            "CALL set_option('parquet_row_group_size', 10000);
             CREATE TABLE t AS SELECT value AS id, random() AS x FROM range({groups} * 10000);
             UPDATE t SET x = 2 WHERE id = 5"
        ))
        .await;
        let group_bytes = place.objects()[0].metadata().unwrap().len() as usize / groups;
        for change in ["UPDATE t SET x = 2 WHERE id = 55555", "DELETE FROM t WHERE id = 77777"] {
            store.bytes_read.store(0, SeqCst);
            assert_eq!(lake.one(change).await, "1");
            assert!((1..2 * group_bytes).contains(&store.bytes_read.load(SeqCst)), "{change} in {groups} groups");
        }
        assert_eq!(lake.run("SELECT id FROM t WHERE x = 2 OR id = 77777 ORDER BY id").await, ["5", "55555"]);
    }
}

#[tokio::test]
async fn a_large_file_with_scattered_deletes_reads_the_same_written_or_added() {
    let place = Place::sqlite();
    let lake = place.with("CREATE TABLE t AS SELECT value AS id FROM range(1100000)").await;
    let copy = place.folder.path().join("copy.parquet");
    std::fs::copy(&place.objects()[0], &copy).unwrap();
    lake.run(&format!("CREATE TABLE added (id BIGINT); CALL add_data_files('added', '{}')", copy.display())).await;
    for table in ["t", "added"] {
        assert_eq!(lake.one(&format!("DELETE FROM {table} WHERE id % 16 = 0")).await, "68750");
        let totals = format!("SELECT count(id), min(id % 16), max(id), max(rowid - id) FROM {table}");
        assert_eq!(lake.one(&totals).await, "1031250 1 1099999 0");
        let few = format!("FROM {table} WHERE id BETWEEN 1048575 AND 1048577 ORDER BY id");
        assert_eq!(lake.run(&few).await, ["1048575", "1048577"]);
    }
    assert_eq!(lake.one("SELECT count(id), max(id % 16) FROM table_deletions('t', 4, 4)").await, "68750 0");
}

#[tokio::test]
async fn a_boolean_case_evaluates_only_the_branch_that_a_row_takes() {
    let lake = rowlake::Lake::temporary().await.unwrap();
    lake.run("CREATE TABLE t AS SELECT value AS id, CASE WHEN value % 2 = 0 THEN 'x' ELSE value::VARCHAR END AS v FROM range(20)").await;
    for (sql, answer) in [
        ("SELECT count(*) FROM t GROUP BY CASE WHEN id = 0 THEN false ELSE 10 / id > 2 END ORDER BY 1 LIMIT 1", "3"),
        ("SELECT count(*) FROM t WHERE CASE WHEN nullif(id, 0) > 0 THEN 10 / id > 2 ELSE true END", "4"),
        ("UPDATE t SET v = v WHERE CASE WHEN id = 0 THEN false ELSE 10 / id > 2 END", "3"),
        ("DELETE FROM t WHERE CASE WHEN v = 'x' THEN false ELSE v::INT > 3 END", "8"),
    ] {
        assert_eq!(lake.one(sql).await, answer, "{sql}");
    }
}

#[tokio::test]
async fn a_query_never_meets_a_deleted_row() {
    let lake = rowlake::Lake::temporary().await.unwrap();
    lake.run(
        "CREATE TABLE t AS SELECT value AS id, value % 10 AS n, nullif(value % 10, 0) AS m FROM range(50000);
         DELETE FROM t WHERE n = 0; ALTER TABLE t ALTER m SET NOT NULL",
    )
    .await;
    for tests_while_reading in [false, true] {
        let mut session = lake.session();
        session.run(&format!("SET datafusion.execution.parquet.pushdown_filters = {tests_while_reading}")).await;
        for (query, answer) in [
            ("SELECT sum(q) FROM (SELECT 9 / n AS q FROM t LIMIT 50000)", "115000"),
            ("SELECT count(*) FROM t WHERE 9 / n > 8", "5000"),
            ("SELECT sum(m), count(DISTINCT rowid) FROM t", "225000 45000"),
            ("SELECT count(DISTINCT id), min(n) FROM (FROM t LIMIT 20)", "20 1"),
            // The pages between the two ranges are not read.
            ("SELECT count(*), min(n) FROM t WHERE id < 100 OR id >= 49000", "990 1"),
            ("SELECT id FROM t WHERE id < 49991 ORDER BY id DESC LIMIT 1", "49989"),
        ] {
            assert_eq!(session.one(query).await, answer, "{query}");
        }
    }
}

async fn replaced_keys_stay_single(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT value AS id, 0 AS round FROM range(20)").await;
    for round in 1..=210 {
        let key = 9 + round % 3;
        lake.run(&format!("DELETE FROM t WHERE id = {key}; INSERT INTO t VALUES ({key}, {round})")).await;
        if round % 25 == 0 {
            lake.flush_inlined_data().await.unwrap();
            assert_eq!(lake.run("FROM t").await.len(), 20);
        }
        assert_eq!(lake.one("SELECT count(*) FROM t").await, "20");
    }
    assert_eq!(place.open().await.one("SELECT count(DISTINCT id), count(round), sum(round) FROM t").await, "20 20 627");
}

async fn a_hot_row_starves_neither_updates_nor_the_flush(place: Place) {
    let handles = [place.with("CREATE TABLE t AS SELECT 0 AS n").await, place.open().await];
    let done = AtomicBool::new(false);
    let updating = async {
        let updaters = handles
            .iter()
            .cycle()
            .take(12)
            .cloned()
            .map(|lake| tokio::spawn(async move { lake.run(&"UPDATE t SET n = n + 1;".repeat(5)).await }));
        join_all(updaters).await.into_iter().for_each(|updater| drop(updater.unwrap()));
        done.store(true, SeqCst);
    };
    let flushing = async {
        let mut flushes = 0;
        while !done.load(SeqCst) {
            flushes += handles[1].flush_inlined_data().await.unwrap().len();
        }
        flushes
    };
    assert!(tokio::join!(updating, flushing).1 > 1);
    for version in 1..=handles[0].current_snapshot().await.unwrap().0 {
        assert_eq!(handles[0].one(&format!("SELECT count(n) FROM t AT (VERSION => {version})")).await, "1");
    }
    assert_eq!(handles[0].one("SELECT n, (SELECT count(*) FROM table_changes('t', 2, now())) FROM t").await, "60 120");
}

async fn an_overwrite_gets_the_table_lock_beside_appends(place: Place) {
    let lake = place.with("CREATE TABLE t (id BIGINT)").await;
    let (writer, other) = (lake.clone(), place.open().await);
    let appending = tokio::spawn(async move {
        loop {
            writer.append("t", ids([1])).await.unwrap();
        }
    });
    for lake in [&lake, &other] {
        lake.run("INSERT OVERWRITE t VALUES (2)").await;
    }
    assert!(!appending.is_finished());
    appending.abort();
    assert_eq!(lake.one("SELECT count(*) FROM t WHERE id = 2").await, "1");
}

async fn positions_hold_in_a_merged_file_that_is_read_in_parts(place: Place) {
    let lake = place
        .with(
            "CALL set_option('parquet_row_group_size', 1000); CREATE TABLE t AS SELECT value AS id FROM range(10000);
             DELETE FROM t WHERE id BETWEEN 9000 AND 9099; INSERT INTO t FROM range(10000, 20000)",
        )
        .await;
    let mut gone: Vec<_> = (9000..9100).collect();
    for (job, residue) in
        [("SELECT 1", 1), ("CALL merge_adjacent_files()", 2), ("CALL rewrite_data_files(delete_threshold => 0)", 3)]
    {
        let mut session = lake.session();
        session.run("SET datafusion.execution.target_partitions = 4; SET datafusion.optimizer.repartition_file_min_size = 1").await;
        // The first delete makes a file, and the second is inlined.
        session.run(&format!("{job}; DELETE FROM t WHERE id > 17000 AND id % 100 = {residue}; DELETE FROM t WHERE id = 15000 + {residue}")).await;
        gone.extend((17_000 + residue..20_000).step_by(100).chain([15_000 + residue]));
        let expected: Vec<_> = (8500..20_000).filter(|id| !gone.contains(id)).map(|id| format!("{id} {id}")).collect();
        let query = "SELECT id, rowid FROM t WHERE id >= 8500 ORDER BY id";
        assert!(session.run(query).await == expected, "{job}");
        let plan = session.run(&format!("EXPLAIN {query}")).await.concat();
        assert!(plan.contains("file_groups={4 groups"), "{plan}");
    }
    assert_eq!(lake.one("SELECT file_count FROM table_info()").await, "1");
}
