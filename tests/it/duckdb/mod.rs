//! Real DuckDB on the same lake. It judges the format; expected rows come from its ordinary tables.

mod bank;
mod definitions;
#[cfg(feature = "server")]
mod differential;
mod files;
mod maintenance;
mod types;

use rowlake::{ErrorKind, Lake};

use crate::support::duckdb::DuckDb;
use crate::support::store::TestStore;
use crate::support::{Place, Sql, ids};

on_both!(
    #[ignore = "needs DuckDB: use tests/run"]
    every_type_crosses_in_both_directions,
    the_two_take_turns_changing_the_same_rows,
    twenty_updates_write_no_object,
    its_change_feed_agrees_with_ours,
    its_merge_and_our_deletes_never_bring_a_row_back,
    the_two_take_turns,
    its_deletes_are_read_at_every_snapshot,
    its_altered_tables_are_read_by_field_id,
    rows_that_it_deletes_during_our_flush_stay_deleted,
    a_write_follows_its_alter_or_conflicts,
);

/// Checks that both engines read `table` as DuckDB reads `expected`.
async fn assert_reads(lake: &Lake, duckdb: &mut DuckDb, table: &str, expected: &[String]) {
    assert_eq!(format!("{:?}", lake.verify(true).await.unwrap()), "[]");
    let query = format!("SELECT * FROM {table} ORDER BY ALL");
    assert_eq!(lake.run(&query).await, expected, "Rowlake: {query}");
    assert_eq!(lake.one(&format!("SELECT count(*) FROM {table}")).await, expected.len().to_string(), "{query}");
    assert_eq!(duckdb.run(&query), expected, "DuckDB: {query}");
}

const COLUMNS: &str = "(b BOOLEAN, i8 TINYINT, i16 SMALLINT, i32 INT, i64 BIGINT, u8 UTINYINT, u16 USMALLINT, u32 UINTEGER, \
    u64 UBIGINT, f FLOAT, d DOUBLE, d1 DECIMAL(1,1), d9 DECIMAL(9,2), d18 DECIMAL(18,0), d20 DECIMAL(20,2), d38 DECIMAL(38,10), s VARCHAR, \
    bytes BLOB, id UUID, day DATE, t TIME, ts TIMESTAMP, tz TIMESTAMPTZ, sec TIMESTAMP_S, ms TIMESTAMP_MS, ns TIMESTAMP_NS)";

const ROWS: [&str; 4] = [
    r"(false, -128, -32768, -2147483648, -9223372036854775808, 0, 0, 0, 0, '-inf', -1e-300, -0.9, -9999999.99, -999999999999999999,
       -1.5, -9999999999999999999999999999.9999999999, '', '', '00000000-0000-0000-0000-000000000001', '0044-03-15 (BC)', '00:00:00',
       '0044-03-15 (BC) 01:00:00', '1969-12-31 23:59:59.999999+05:30', '1900-01-01', '1969-12-31 23:59:59.999', '1700-01-01 00:00:00.000000001')",
    r"(true, 127, 32767, 2147483647, 9223372036854775807, 255, 65535, 4294967295, 18446744073709551615, 0.1, 1e300, 0.5, 9999999.99,
       999999999999999999, 1.5, 9999999999999999999999999999.9999999999, 'it''s \ é' || chr(0), '\x00\xFF\x5Ca', 'ffffffff-ffff-ffff-ffff-ffffffffffff',
       '12345-01-01', '24:00:00', '200000-01-01 00:00:00.5', '2024-01-01 00:00:00+00', '9999-12-31 23:59:59', '2024-01-01 00:00:00.12',
       '2262-01-01 00:00:00.123456789')",
    "(NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'nan', 'nan', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'infinity', NULL,
      '-infinity', 'infinity', NULL, NULL, NULL)",
    "(true, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1, 1, repeat('é', 200), 'a', '550e8400-e29b-41d4-a716-446655440000', '2024-02-29',
      '01:02:03.5', '2024-01-01', '2024-01-01', '2024-01-01', '2024-01-01', '2024-01-01')",
];

async fn every_type_crosses_in_both_directions(place: Place) {
    let lake = place.open().await;
    let mut duckdb = DuckDb::attach(&place);
    let fill = |table: &str| {
        format!(
            "CREATE TABLE {table} {COLUMNS}; {}",
            ROWS.map(|row| format!("INSERT INTO {table} VALUES {row}")).join(";")
        )
    };
    duckdb.run(&fill("memory.expected"));
    let expected = duckdb.run("FROM memory.expected ORDER BY ALL");
    let names = duckdb.run("SELECT column_name FROM (DESCRIBE memory.expected)");

    let no_inlining = "CALL lake.set_option('data_inlining_row_limit', 0)";
    for (step, is_new) in [("SELECT 1", true), ("CALL ducklake_flush_inlined_data('lake')", false), (no_inlining, true)]
    {
        lake.run(&step.replace("('lake')", "('lake', table_name => 'ours')")).await;
        duckdb.run(step);
        if is_new {
            lake.run(&format!("DROP TABLE IF EXISTS ours; {}", fill("ours"))).await;
            duckdb.run(&format!("DROP TABLE IF EXISTS theirs; {}", fill("theirs")));
        }
        assert_eq!(duckdb.run("FROM ours ORDER BY ALL"), expected, "{step}");
        assert_eq!(
            place.open().await.one("SELECT count(*) FROM (FROM ours INTERSECT FROM theirs)").await,
            "4",
            "{step}"
        );
        assert_eq!(lake.run("DESCRIBE ours").await, lake.run("DESCRIBE theirs").await);
        // DuckDB's optimizer trusts our statistics, and we prune by its.
        for name in &names {
            let extremes = |table| format!("SELECT min({name}), max({name}), count({name}) FROM {table}");
            assert_eq!(duckdb.run(&extremes("ours")), duckdb.run(&extremes("memory.expected")), "{step}: {name}");
            for end in ["min", "max"] {
                let found =
                    |table| format!("SELECT count(*) > 0 FROM {table} WHERE {name} = (SELECT {end}({name}) FROM ours)");
                assert_eq!(duckdb.run(&found("ours")), ["true"], "{step}: {end} of {name}");
            }
        }
    }
}

async fn the_two_take_turns(place: Place) {
    let mut duckdb = DuckDb::attach(&place);
    duckdb.run("CREATE SCHEMA s; CREATE TABLE s.t (id BIGINT NOT NULL, ok BOOLEAN DEFAULT true, n INT DEFAULT 7)");
    let lake = place.open().await;
    let (mut next, mut history) = (0, Vec::new());
    for turn in 0..12 {
        let rows = next..next + if turn % 5 < 3 { 2 } else { 30 };
        next = rows.end;
        if turn % 2 == 0 {
            lake.append("s.t", ids(rows)).await.unwrap();
        } else {
            duckdb.run(&format!("INSERT INTO s.t (id) FROM range({}, {})", rows.start, rows.end));
        }
        history.push((
            lake.current_snapshot().await.unwrap(),
            (0..next).map(|id| format!("{id} true 7")).collect::<Vec<_>>(),
        ));
        match turn {
            3 | 10 => drop(lake.flush_inlined_data().await.unwrap()),
            6 => drop(duckdb.run("CALL ducklake_flush_inlined_data('lake')")),
            8 => drop(duckdb.run("CALL ducklake_merge_adjacent_files('lake'); CALL ducklake_cleanup_old_files('lake', cleanup_all => true)")),
            _ => {}
        }
        assert_reads(&lake, &mut duckdb, "s.t", &history[turn].1).await;
        assert_eq!(
            duckdb.run(&format!("SELECT max(id), count(*) FILTER (id = {}) FROM s.t", next - 1)),
            [format!("{} 1", next - 1)]
        );
        if turn < 8 {
            assert_eq!(duckdb.run("SELECT bool_and(rowid = id) FROM s.t"), ["true"]);
        }
    }
    for (snapshot, expected) in &history {
        assert_reads(&lake, &mut duckdb, &format!("s.t AT (VERSION => {snapshot})"), expected).await;
    }

    lake.run("CREATE TABLE \"a,\"\"b\" (x INT DEFAULT -1, y TEXT DEFAULT 'NULL', z BOOL DEFAULT false); DROP SCHEMA s CASCADE").await;
    duckdb.run("INSERT INTO \"a,\"\"b\" DEFAULT VALUES");
    assert_eq!(lake.one("SELECT x, y = 'NULL', z FROM \"a,\"\"b\"").await, "-1 true false");
    let listed =
        "SELECT snapshot_id, schema_version, array_to_string(map_keys(changes), ' ') FROM lake.snapshots() ORDER BY 1";
    assert_eq!(lake.run(listed).await, duckdb.run(listed));
    duckdb.run("CALL ducklake_expire_snapshots('lake', older_than => now() + INTERVAL 2 DAY); CHECKPOINT");
    assert_eq!(lake.one("SELECT count(*) FROM \"a,\"\"b\"").await, "1");
}

/// Has DuckDB run each step on the lake's `t` and on an ordinary twin, checking after each that all
/// snapshots so far read as the twin did. A step that is ours is marked `rowlake:`.
async fn follow(place: &Place, steps: &[&str]) {
    let lake = place.open().await;
    let mut duckdb = DuckDb::attach(place);
    let (mut history, mut we_deleted) = (Vec::new(), false);
    for step in steps {
        let sql = step.trim_start_matches("rowlake: ");
        if sql == *step {
            drop(duckdb.run(sql))
        } else {
            drop(lake.run(sql).await)
        }
        if !sql.starts_with("CALL") {
            duckdb.run(&format!("USE memory; {sql}; USE lake"));
        }
        let expected = duckdb.run("FROM memory.t ORDER BY ALL");
        assert_reads(&lake, &mut duckdb, "t", &expected).await;
        history.push((lake.current_snapshot().await.unwrap(), expected));
        // DuckDB 1.5.5 misreads earlier snapshots after its own rewrite, and after its flush has
        // back-dated a delete file over one that we ended.
        we_deleted |= sql != *step && (sql.starts_with("DELETE") || sql.starts_with("UPDATE"));
        if sql.contains("rewrite") || (we_deleted && step.starts_with("CALL")) {
            for (snapshot, expected) in &history {
                assert_eq!(&lake.run(&format!("FROM t AT (VERSION => {snapshot}) ORDER BY ALL")).await, expected);
            }
        } else if sql.starts_with("CALL") {
            let fresh = place.open().await;
            for (snapshot, expected) in history.iter().rev() {
                assert_reads(&fresh, &mut duckdb, &format!("t AT (VERSION => {snapshot})"), expected).await;
            }
        }
    }
}

async fn its_deletes_are_read_at_every_snapshot(place: Place) {
    for flush in ["CALL ducklake_flush_inlined_data('lake')", "rowlake: CALL flush_inlined_data()"] {
        let steps = [
            "CREATE TABLE t AS SELECT range AS id, 0 AS n FROM range(100)",
            "DELETE FROM t WHERE id IN (3, 4)",
            "DELETE FROM t WHERE id BETWEEN 10 AND 29",
            "DELETE FROM t WHERE id BETWEEN 80 AND 99",
            "INSERT INTO t VALUES (200, 0), (201, 0), (202, 0)",
            "UPDATE t SET n = n + 1 WHERE id IN (0, 200)",
            "UPDATE t SET n = n + 1 WHERE id IN (0, 200)",
            "DELETE FROM t WHERE id = 201",
            flush,
            "rowlake: INSERT INTO t VALUES (300, 0)",
            "DELETE FROM t WHERE id IN (5, 202, 300)",
            "UPDATE t SET n = 9 WHERE id BETWEEN 40 AND 59",
            flush,
            "CALL ducklake_rewrite_data_files('lake', delete_threshold => 0.1)",
            "DELETE FROM t",
        ];
        follow(&place.another(), &steps).await;
    }
}

async fn the_two_take_turns_changing_the_same_rows(place: Place) {
    let changes = [
        "UPDATE t SET n = n + 1 WHERE id IN (0, 50)",
        "UPDATE t SET n = n + 1 WHERE id IN (0, 50)",
        "DELETE FROM t WHERE id BETWEEN 10 AND 24",
        "DELETE FROM t WHERE id BETWEEN 20 AND 39",
        "UPDATE t SET n = n + 10 WHERE id < 60",
        "CALL ducklake_flush_inlined_data('lake')",
        "DELETE FROM t WHERE id IN (0, 99)",
        "MERGE INTO t USING (VALUES (1, 7), (200, 7)) s(id, n) ON t.id = s.id WHEN MATCHED THEN UPDATE SET n = s.n WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.n)",
        "DELETE FROM t WHERE id BETWEEN 70 AND 90",
        "UPDATE t SET n = -1 WHERE id IN (1, 200)",
        "DELETE FROM t WHERE id = 2",
        "CALL ducklake_flush_inlined_data('lake')",
        "DELETE FROM t WHERE id >= 60",
    ];
    for (mode, ours) in [("merge_on_read", 0), ("merge_on_read", 1), ("copy_on_write", 0)] {
        let place = place.another();
        place.with(&format!("CALL set_option('rowlake_write_mode', '{mode}')")).await;
        let turns = changes
            .iter()
            .enumerate()
            .map(|(turn, sql)| format!("{}{sql}", if turn % 2 == ours { "rowlake: " } else { "" }));
        let steps: Vec<_> = turns.collect();
        let create = "CREATE TABLE t AS SELECT range AS id, 0 AS n FROM range(100)";
        follow(&place, &[create].into_iter().chain(steps.iter().map(String::as_str)).collect::<Vec<_>>()).await;
        let moved = "SELECT count(*) FROM t WHERE rowid <> id";
        assert_eq!(
            (place.open().await.one(moved).await, DuckDb::attach(&place).run(moved)),
            ("0".into(), vec!["0".into()])
        );
    }
}

async fn twenty_updates_write_no_object(place: Place) {
    let lake = place.with("CREATE TABLE t AS SELECT value AS id, 0 AS n FROM range(73246)").await;
    for update in 1..=20 {
        assert_eq!(lake.one(&format!("UPDATE t SET n = {update} WHERE id = {}", update * 3000)).await, "1");
    }
    assert_eq!(place.objects().len(), 1);
    let mut duckdb = DuckDb::attach(&place);
    for objects in [1, 3] {
        assert_eq!(place.objects().len(), objects);
        let fresh = place.open().await;
        for updates in 0..=20 {
            let query = format!("SELECT count(*), count(DISTINCT id), sum(n) FROM t AT (VERSION => {})", updates + 1);
            let expected = format!("73246 73246 {}", updates * (updates + 1) / 2);
            assert_eq!([fresh.one(&query).await, duckdb.run(&query).remove(0)], [&*expected; 2], "{query}");
        }
        lake.flush_inlined_data().await.unwrap();
    }
    assert_eq!(lake.one("SELECT file_count, delete_file_count FROM table_info()").await, "2 1");
}

async fn its_change_feed_agrees_with_ours(place: Place) {
    let lake = place
        .with("CREATE TABLE t AS SELECT value AS id, 0 AS n FROM range(40); INSERT INTO t VALUES (40, 0), (41, 0)")
        .await;
    let mut duckdb = DuckDb::attach(&place);
    lake.run("UPDATE t SET n = 1 WHERE id IN (1, 40); DELETE FROM t WHERE id BETWEEN 5 AND 20").await;
    duckdb.run("UPDATE t SET n = 2 WHERE id IN (2, 40); DELETE FROM t WHERE id = 41");
    let feed = "SELECT * FROM ducklake_table_changes('lake', 'main', 't', 2, 6) ORDER BY ALL";
    let theirs = duckdb.run(feed);
    assert_eq!(theirs.len(), 2 + 4 + 16 + 4 + 1);
    assert_eq!(lake.run(feed).await, theirs);
    duckdb.run(
        "CALL ducklake_flush_inlined_data('lake'); CALL ducklake_rewrite_data_files('lake', delete_threshold => 0.1)",
    );
    let newest = lake.current_snapshot().await.unwrap();
    assert_eq!(lake.run(&feed.replace("6)", &format!("{newest})"))).await, theirs);
}

async fn its_merge_and_our_deletes_never_bring_a_row_back(place: Place) {
    let lake =
        place.with("CREATE TABLE t AS SELECT value AS id FROM range(20); INSERT INTO t FROM range(20, 40)").await;
    let mut duckdb = DuckDb::attach(&place);
    let (mut moved, mut expired) = (lake.begin().await.unwrap(), lake.begin().await.unwrap());
    moved.sql("DELETE FROM t WHERE id = 3 OR id >= 20").await.unwrap();
    expired.sql("DELETE FROM t WHERE id = 4").await.unwrap();
    duckdb.run("CALL ducklake_merge_adjacent_files('lake')");
    moved.commit().await.unwrap();
    duckdb.run("CALL ducklake_expire_snapshots('lake', versions => [0, 1, 2, 3])");
    expired.commit().await.unwrap();
    let expected: Vec<_> = (0..20).filter(|id| ![3, 4].contains(id)).map(|id| id.to_string()).collect();
    assert_reads(&lake, &mut duckdb, "t", &expected).await;
}

async fn its_altered_tables_are_read_by_field_id(place: Place) {
    let steps = [
        "CREATE TABLE t AS SELECT range::INT AS id, 'a' AS x, 'b' AS y, 0.5::FLOAT AS f FROM range(20)",
        "rowlake: INSERT INTO t VALUES (20, 'c', 'd', 1.5)",
        "ALTER TABLE t RENAME x TO z",
        "ALTER TABLE t RENAME y TO x",
        "rowlake: INSERT INTO t VALUES (21, 'e', 'f', 2.5)",
        "ALTER TABLE t DROP z",
        "ALTER TABLE t ADD z INT DEFAULT 42",
        "ALTER TABLE t ALTER id TYPE BIGINT",
        "ALTER TABLE t ALTER f TYPE DOUBLE",
        "rowlake: INSERT INTO t VALUES (5000000000, 'g', 3.5, 200)",
        "rowlake: CALL flush_inlined_data()",
    ];
    follow(&place, &steps).await;
    let counts =
        "SELECT (SELECT count(*) FROM t WHERE z = 42), (SELECT count(*) FROM t WHERE x = 'b' AND id >= 19 AND f = 0.5)";
    assert_eq!(place.open().await.one(counts).await, "22 1");
    assert_eq!(DuckDb::attach(&place).run(counts), ["22 1"]);
}

async fn rows_that_it_deletes_during_our_flush_stay_deleted(place: Place) {
    let (lake, store) = TestStore::lake(&place).await;
    lake.run("CREATE TABLE t AS SELECT value AS id FROM range(3)").await;
    let mut duckdb = DuckDb::attach(&place);
    let gate = store.gate.write().await;
    let meanwhile = async {
        store.write_begun(0).await;
        duckdb.run("UPDATE t SET id = 7 WHERE id = 1");
        drop(gate);
    };
    assert_eq!(tokio::join!(lake.flush_inlined_data(), meanwhile).0.unwrap()[0].rows, 3);
    for (version, expected) in [(1, ["0", "1", "2"]), (2, ["0", "2", "7"]), (3, ["0", "2", "7"])] {
        assert_reads(&lake, &mut duckdb, &format!("t AT (VERSION => {version})"), &expected.map(String::from)).await;
    }
}

async fn a_write_follows_its_alter_or_conflicts(place: Place) {
    let (lake, store) = TestStore::lake(&place).await;
    lake.run("CREATE TABLE t (id BIGINT, note TEXT); INSERT INTO t VALUES (0, 'x')").await;
    let mut duckdb = DuckDb::attach(&place);
    let alters = [
        "ALTER TABLE t ADD n INT DEFAULT 42",
        "DELETE FROM t WHERE id > 0; UPDATE t SET note = 'x'; ALTER TABLE t ALTER id SET NOT NULL",
    ];
    for (written, alter) in alters.into_iter().enumerate() {
        let gate = store.gate.write().await;
        let meanwhile = async {
            store.write_begun(written).await;
            duckdb.run(alter);
            drop(gate);
        };
        let insert = format!("INSERT INTO t (id) SELECT nullif(value, {}) FROM range(1, 21)", 20 * written);
        let outcome = tokio::join!(lake.attempt(&insert), meanwhile).0;
        assert_eq!(
            outcome.map_err(|error| error.kind()),
            [Ok(vec!["20".to_owned()]), Err(ErrorKind::Invalid)][written]
        );
        assert_eq!(duckdb.run("SELECT count(*) FROM t WHERE n = 42"), [["21"], ["1"]][written]);
    }
}
