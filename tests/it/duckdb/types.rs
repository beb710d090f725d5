//! Nested and rare types, and their evolution, between the two engines.

use super::follow;
use crate::support::duckdb::DuckDb;
use crate::support::{Place, Sql};

on_both!(
    #[ignore = "needs DuckDB: use tests/run"]
    nested_values_cross_in_both_directions,
    values_that_its_files_would_change_stay_exact,
    variants_and_geometries_survive_our_rewrites,
    its_variants_may_have_keys_in_any_order,
    it_follows_our_alterations,
    we_follow_its_nested_alterations,
    its_next_alteration_would_undo_a_reordering,
);

const COLUMNS: &str = "(n INT, l VARCHAR[], s STRUCT(d DATE, w VARCHAR, b BLOB, f DOUBLE, i INTERVAL, t TIME, inner_list INT[], x STRUCT(id UUID, ok BOOLEAN)), \
    m MAP(VARCHAR, STRUCT(j JSON, ts TIMESTAMPTZ)[]), ll DECIMAL(5,2)[][], h HUGEINT, u UHUGEINT, i INTERVAL, z TIMETZ, j JSON)";

const ROWS: [&str; 4] = [
    r#"(1, ['it''s', 'a\b', '', ' x', 'NULL', NULL, 'a,b]', '"'],
        {'d': '0044-03-15 (BC)', 'w': 'plain, {text}', 'b': 'ab', 'f': 'nan', 'i': '1 month 2 days', 't': '24:00:00', 'inner_list': [1, NULL],
         'x': {'id': '550e8400-e29b-41d4-a716-446655440000', 'ok': true}},
        MAP {'a=b': [{'j': '{"k": "v"}', 'ts': '2024-01-01 00:00:00+05'}, NULL], '': NULL}, [[1.5], [], NULL],
        -9007199254740992, 9007199254740992, '14 months 3 days 04:05:06.789', '01:02:03.5+00', '{"a":  [1]}')"#,
    r"(2, [], {'d': NULL, 'w': 'it''s a\b', 'b': '\x00\xFF', 'f': '-0.0', 'i': NULL, 't': NULL, 'inner_list': [], 'x': NULL}, MAP {}, [], 0, 0, '0 days', NULL, 'null')",
    "(3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)",
    "(4, ['é'], {'d': 'infinity', 'w': '', 'b': '', 'f': 1e300, 'i': '100 hours', 't': '01:02:03', 'inner_list': NULL, 'x': {'id': NULL, 'ok': NULL}}, NULL, NULL, 1, 1, '1 year', '23:59:59+00', '1')",
];

/// DuckDB cannot read all that it inlines itself. So its rows are judged by having us copy them to a
/// table that it then reads.
async fn nested_values_cross_in_both_directions(place: Place) {
    let lake = place.open().await;
    let mut duckdb = DuckDb::attach(&place);
    let fill = |table: &str| {
        format!(
            "CREATE OR REPLACE TABLE {table} {COLUMNS}; {}",
            ROWS.map(|row| format!("INSERT INTO {table} VALUES {row}")).join(";")
        )
    };
    duckdb.run(&fill("memory.expected"));
    let expected = duckdb.run("FROM memory.expected ORDER BY n");
    let filter = |table: &str| {
        format!(
            "SELECT n FROM {table} WHERE s.d < '2000-01-01' AND s.f > 5 AND s.x.ok AND ll[1][1] = 1.5 AND h < 0 AND i > INTERVAL '1 month' AND j IS NOT NULL"
        )
    };

    for step in ["SELECT 1", "CALL flush_inlined_data()", "CALL lake.set_option('data_inlining_row_limit', 0)"] {
        lake.run(step).await;
        if !step.contains("flush") {
            duckdb.run(&format!("{step}; {}", fill("theirs")));
            lake.run(&fill("ours")).await;
        }
        let fresh = place.open().await;
        fresh.run("CREATE OR REPLACE TABLE copied AS FROM theirs").await;
        for table in ["ours", "copied"] {
            assert_eq!(duckdb.run(&format!("FROM {table} ORDER BY n")), expected, "{step}: {table}");
            assert_eq!(duckdb.run(&format!("DESCRIBE {table}")), duckdb.run("DESCRIBE theirs"), "{step}: {table}");
            assert_eq!([duckdb.run(&filter(table)), fresh.run(&filter(table)).await], [["1"]; 2], "{step}: {table}");
        }
    }
    duckdb.run("INSERT INTO ours FROM memory.expected; CALL ducklake_merge_adjacent_files('lake', 'ours')");
    lake.run("CREATE OR REPLACE TABLE copied AS FROM ours").await;
    assert_eq!(duckdb.run("SELECT DISTINCT * FROM copied ORDER BY n"), expected);
}

async fn values_that_its_files_would_change_stay_exact(place: Place) {
    let lake = place.open().await;
    let mut duckdb = DuckDb::attach(&place);
    let row = "(-170141183460469231731687303715884105727, ['340282366920938463463374607431768211455'], '-1 month 00:00:00.000001', '01:00:00+05:30', ['{\"a\": 1}'])";
    let expected = "-170141183460469231731687303715884105727 [340282366920938463463374607431768211455] -1 month 00:00:00.000001 19:30:00+00 [{\"a\": 1}]";
    duckdb.run(&format!(
        "CREATE TABLE t (h HUGEINT, u UHUGEINT[], i INTERVAL, z TIMETZ, j JSON[]); INSERT INTO t VALUES {row}"
    ));
    lake.run(&format!("INSERT INTO t VALUES {row}; CALL flush_inlined_data()")).await;
    assert_eq!(duckdb.run("FROM t WHERE h < -1 AND i < INTERVAL 0 DAY"), [expected; 2]);
}

async fn variants_and_geometries_survive_our_rewrites(place: Place) {
    let mut duckdb = DuckDb::attach(&place);
    let fill = |table| {
        format!("CREATE TABLE {table} (n INT, v VARIANT, g GEOMETRY, s STRUCT(g GEOMETRY));
        INSERT INTO {table} SELECT range, {{'a': range, 'b': ['x']}}, 'POINT(1 2)', {{'g': 'POINT(0 0)'}} FROM range(3);
        INSERT INTO {table} VALUES (3, 42::VARIANT, 'LINESTRING(0 0, 5 5)', NULL), (4, NULL, NULL, NULL), (5, DATE '2024-01-02'::VARIANT, 'POLYGON EMPTY', NULL)")
    };
    duckdb.run(&format!("{}; {}", fill("memory.t"), fill("t")));
    let lake = place.with("CALL set_option('rowlake_write_mode', 'copy_on_write')").await;
    assert_eq!(
        lake.run("SELECT v::JSON FROM t WHERE n IN (1, 3) OR v IS NULL ORDER BY n").await,
        [r#"{"a":1,"b":["x"]}"#, "42", "NULL"]
    );
    for change in ["DELETE FROM t WHERE n = 0", "UPDATE t SET n = n + 10", "INSERT INTO t FROM t"] {
        lake.run(change).await;
        duckdb.run(&format!("USE memory; {change}; USE lake"));
        for query in [
            "SELECT *, v IS NULL FROM {} ORDER BY n",
            "SELECT count(*) FROM {} WHERE v.a = 1 OR g && 'POINT(3 3)'::GEOMETRY",
        ] {
            assert_eq!(duckdb.run(&query.replace("{}", "t")), duckdb.run(&query.replace("{}", "memory.t")), "{change}");
        }
    }
    duckdb.run("INSERT INTO t FROM memory.t; CALL ducklake_merge_adjacent_files('lake')");
    assert_eq!(lake.one("SELECT count(v), count(g), count(s.g) FROM t").await, "16 16 8");
}

async fn it_follows_our_alterations(place: Place) {
    let steps = [
        "rowlake: CREATE TABLE t AS SELECT x::INT AS id, 'a' AS x, 'b' AS y FROM range(20) r(x)",
        "INSERT INTO t VALUES (20, 'c', 'd')",
        "rowlake: ALTER TABLE t RENAME x TO z",
        "rowlake: ALTER TABLE t RENAME y TO x",
        "INSERT INTO t VALUES (21, 'e', 'f')",
        "rowlake: ALTER TABLE t DROP z",
        "rowlake: ALTER TABLE t ADD z INT DEFAULT 42",
        "rowlake: ALTER TABLE t ALTER id TYPE BIGINT",
        "rowlake: ALTER TABLE t ALTER z SET DEFAULT 6 * 7 + 1",
        "rowlake: ALTER TABLE t ALTER id SET NOT NULL",
        "INSERT INTO t (id, x) VALUES (5000000000, 'g')",
        "rowlake: INSERT INTO t VALUES (22, 'h', 200)",
        "rowlake: BEGIN; ALTER TABLE t ADD gone INT; ALTER TABLE t DROP gone; ALTER TABLE t RENAME TO u; COMMIT; ALTER TABLE u RENAME TO t",
        "ALTER TABLE t ADD late INT",
        "rowlake: CALL flush_inlined_data()",
        "UPDATE t SET late = 1 WHERE id = 20",
        "CALL ducklake_flush_inlined_data('lake')",
    ];
    follow(&place, &steps).await;
    let mut duckdb = DuckDb::attach(&place);
    assert_eq!(duckdb.run("SELECT min(z), max(z), (SELECT count(*) FROM t WHERE z = 42) FROM t"), ["42 200 22"]);
    assert_eq!(
        place.raw("SELECT min_value || ' ' || max_value FROM ducklake_table_column_stats WHERE column_id = 4").await,
        ["42 200"]
    );
    assert!(duckdb.attempt("INSERT INTO t (id) VALUES (NULL)").unwrap_err().contains("NOT NULL"));
}

async fn we_follow_its_nested_alterations(place: Place) {
    let lake = place.open().await;
    let mut duckdb = DuckDb::attach(&place);
    duckdb.run("CREATE TABLE t AS SELECT range AS id, {'a': 1, 'b': 2} AS s, [{'x': 1}] AS l FROM range(20)");
    let query = "SELECT count(*), sum(s.c), sum(s.a), sum(l[1].y), count(s.b) FROM t WHERE s.c > 0";
    for (turn, step) in [
        "INSERT INTO t VALUES (20, {'a': 3, 'b': 4}, [{'x': 5}])",
        "ALTER TABLE t RENAME s.a TO c",
        "ALTER TABLE t ADD s.a INT DEFAULT 10",
        "ALTER TABLE t DROP s.b",
        "ALTER TABLE t RENAME l.element.x TO y",
        "ALTER TABLE t ADD s.b INT",
        "INSERT INTO t VALUES (21, {'c': 1, 'a': 1, 'b': 1}, NULL)",
    ]
    .into_iter()
    .enumerate()
    {
        if turn % 2 == 0 { drop(duckdb.run(step)) } else { drop(lake.run(step).await) }
    }
    assert_eq!(lake.one(query).await, "22 24 211 25 1");
    lake.flush_inlined_data().await.unwrap();
    assert_eq!([place.open().await.run(query).await, duckdb.run(query)], [["22 24 211 25 1"]; 2]);
}

/// Why reordering is refused: the catalog here is what `ALTER a AFTER b` would leave.
async fn its_next_alteration_would_undo_a_reordering(place: Place) {
    place.with("CREATE TABLE t (a INT, b INT) TBLPROPERTIES (data_inlining_row_limit = 0)").await;
    place.raw("UPDATE ducklake_column SET column_order = 3 WHERE column_name = 'a'; DELETE FROM ducklake_metadata WHERE scope = 'table'").await;
    let mut duckdb = DuckDb::attach(&place);
    duckdb.run(
        "INSERT INTO t (a, b) VALUES (1, 2); ALTER TABLE t ALTER a SET DEFAULT 0; INSERT INTO t (a, b) VALUES (1, 2)",
    );
    assert_eq!(duckdb.run("SELECT a, b FROM t"), ["1 2", "2 1"]);
}

async fn its_variants_may_have_keys_in_any_order(place: Place) {
    let mut duckdb = DuckDb::attach(&place);
    duckdb.run(r#"CREATE TABLE t AS FROM (VALUES (1, '{"b":1,"a":{"z":2,"y":3}}'::JSON::VARIANT), (2, '[{"d":1,"c":2}]'::JSON::VARIANT), (3, 5::VARIANT)) v(id, v)"#);
    let lake = place
        .with(
            "UPDATE t SET id = id + 1; INSERT INTO t VALUES (5, 'ffffffff-0000-0000-0000-000000000001'::UUID::VARIANT)",
        )
        .await;
    let expected =
        [r#"{"a":{"y":3,"z":2},"b":1}"#, r#"[{"c":2,"d":1}]"#, "5", r#""ffffffff-0000-0000-0000-000000000001""#];
    assert_eq!(lake.run("SELECT v::JSON FROM t ORDER BY id").await, expected);
    assert_eq!(duckdb.run("SELECT v.a.y::INT, v.b::INT FROM t WHERE id = 2"), ["3 1"]);
}
