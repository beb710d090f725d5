//! Views, macros, comments and defaults, between the two engines.

use rowlake::ErrorKind;

use crate::support::duckdb::DuckDb;
use crate::support::{Place, Sql};

on_both!(
    #[ignore = "needs DuckDB: use tests/run"]
    a_view_means_what_it_meant_to_its_author,
    macros_comments_and_defaults_cross,
    what_cannot_be_planned_fails_only_when_used,
    nothing_that_we_store_locks_it_out,
);

const TABLE: &str = "CREATE TABLE t AS SELECT x AS id, nullif(x % 3, 0) AS n, ' w' || x AS word, TIMESTAMP '2024-03-01 12:00:00' AS ts, {'a': x} AS s FROM range(7) r(x)";

/// Queries that both engines can plan, though not all to the same answer.
const QUERIES: [&str; 11] = [
    "SELECT 'a_' LIKE 'a\\_', 'a\\x' LIKE 'a\\_', 'ab' LIKE 'a\\_'",
    "SELECT count(*), count(DISTINCT n) FILTER (WHERE id > 1), (sum(id) / 4 * 100)::INT FROM lake.t",
    "SELECT id, n FROM lake.main.t ORDER BY n DESC, id LIMIT 2",
    "SELECT id FROM t WHERE word LIKE '%1' OR word NOT ILIKE ' W%' OR id IN (SELECT n FROM t) AND id NOT IN (SELECT 1)",
    "SELECT [id, 2][1], {'k': id}.k, s.a, true, NOT false, 'it''s', -id, n IS NULL, coalesce(n, 9), nullif(id, 1) FROM t",
    "SELECT trim(word), substring(word FROM 2 FOR 1), position('w' IN word), upper(word) || '!', TRY_CAST(word AS INT) FROM t",
    "SELECT DISTINCT year(ts), extract(month FROM ts), (ts + INTERVAL 1 DAY)::DATE, (ts - INTERVAL '2 months')::DATE, DATE '2020-01-01' FROM t",
    "WITH x AS (SELECT id, sum(id) OVER (PARTITION BY n ORDER BY id) AS total FROM t) SELECT a.id, total FROM x a LEFT JOIN t b ON a.id = b.n",
    "SELECT * FROM (VALUES (1, 'a'), (2, 'b')) v(x, y) UNION ALL SELECT 3, 'c'",
    "SELECT n, CASE WHEN max(id) BETWEEN 1 AND 4 THEN 'low' END, min(id)::DECIMAL(4,1) FROM t WHERE EXISTS (SELECT 1) GROUP BY ALL",
    "FROM (SELECT id FROM t AT (VERSION => 1)) WHERE id < 2",
];

async fn a_view_means_what_it_meant_to_its_author(place: Place) {
    let lake = place.with(TABLE).await;
    let mut duckdb = DuckDb::attach(&place);
    let sorted = |mut rows: Vec<String>| {
        rows.sort();
        rows
    };
    for query in QUERIES {
        lake.run(&format!("CREATE OR REPLACE VIEW ours AS {query}")).await;
        duckdb.run(&format!("CREATE OR REPLACE VIEW theirs AS {query}"));
        for (view, expected) in [("ours", lake.run(query).await), ("theirs", duckdb.run(query))] {
            let (read, expected) = (format!("FROM {view}"), sorted(expected));
            assert_eq!(sorted(lake.run(&read).await), expected, "Rowlake on {view}: {query}");
            assert_eq!(sorted(duckdb.run(&read)), expected, "DuckDB on {view}: {query}");
        }
    }
    lake.run("CREATE VIEW named (\"a,b\") AS SELECT count(*) FROM lake.t; ALTER VIEW named RENAME TO renamed; DROP VIEW theirs").await;
    let mut other_name = DuckDb::attach_as(&place, "elsewhere", "");
    assert_eq!(other_name.run("SELECT \"a,b\" FROM renamed"), ["7"]);
    assert_eq!(other_name.run("SHOW TABLES"), ["ours", "renamed", "t"]);
}

async fn macros_comments_and_defaults_cross(place: Place) {
    let lake = place.with(TABLE).await;
    let mut duckdb = DuckDb::attach(&place);
    for who in ["ours", "theirs"] {
        let sql = format!("CREATE MACRO {who}(a, b := 5, c VARCHAR := 'it''s') AS (a + b) || c, (a, b, c, d DECIMAL(4,1)) AS d;
            CREATE MACRO {who}_rows(least) AS TABLE SELECT id FROM t WHERE id >= least;
            CREATE TABLE {who} (n INT, id UUID DEFAULT uuid(), seen TIMESTAMPTZ DEFAULT current_timestamp, day DATE DEFAULT current_date, word VARCHAR DEFAULT upper('a'));
            CREATE VIEW {who}_view AS SELECT 1;
            COMMENT ON TABLE {who} IS 'old'; COMMENT ON TABLE {who} IS 'table'; COMMENT ON VIEW {who}_view IS 'view';
            COMMENT ON COLUMN {who}.n IS 'column'; COMMENT ON COLUMN {who}.id IS 'gone'; COMMENT ON COLUMN {who}.id IS NULL");
        if who == "ours" {
            drop(lake.run(&sql).await)
        } else {
            drop(duckdb.run(&sql))
        }
        let insert = format!("INSERT INTO {who} (n) VALUES (1), (2)");
        lake.run(&insert).await;
        duckdb.run(&insert);
        for (query, expected) in [
            (
                format!(
                    "SELECT {who}(1), {who}(1, c := 'x', b := 2), {who}(0, 0, 0, 2), (SELECT sum(id) FROM {who}_rows(5))"
                ),
                "6it's 3x 2.0 11",
            ),
            (format!("SELECT count(DISTINCT id), count(seen), count(day), max(word) FROM {who}"), "4 4 4 A"),
            (
                format!(
                    "SELECT string_agg(table_comment, ' ' ORDER BY table_name) FROM information_schema.tables WHERE table_name LIKE '{who}%'"
                ),
                "table view",
            ),
            (
                format!(
                    "SELECT column_comment FROM information_schema.columns WHERE table_name = '{who}' AND column_comment IS NOT NULL"
                ),
                "column",
            ),
        ] {
            assert_eq!([lake.run(&query).await, duckdb.run(&query)], [[expected]; 2], "{query}");
        }
    }
    lake.run("DROP MACRO theirs; DROP MACRO TABLE theirs_rows; ALTER TABLE t SET TBLPROPERTIES (owner = 'ada')").await;
    assert!(duckdb.attempt("SELECT theirs(1)").is_err());
    assert_eq!(duckdb.run("SELECT tags['owner'] FROM duckdb_tables() WHERE table_name = 't'"), ["ada"]);
    let listed = "SELECT snapshot_id, array_to_string(map_keys(changes), ' ') FROM lake.snapshots() ORDER BY 1";
    assert_eq!(lake.run(listed).await, duckdb.run(listed));
}

async fn what_cannot_be_planned_fails_only_when_used(place: Place) {
    let mut duckdb = DuckDb::attach(&place);
    duckdb.run("CREATE TABLE t (id INT, word VARCHAR DEFAULT bar(1, 0, 1, 1)); CREATE VIEW unknown AS SELECT bar(id, 0, 9) FROM t;
        CREATE VIEW unparsed AS SELECT * FROM t LIMIT 50 PERCENT; CREATE MACRO odd(x) AS bar(x, 0, 9);
        CREATE TABLE sorted (id INT); ALTER TABLE sorted SET SORTED BY (bar(id, 0, 9))");
    let lake = place.open().await;
    assert_eq!(lake.run("SHOW TABLES").await, ["sorted", "t", "unknown", "unparsed"]);
    assert_eq!(lake.one("SELECT macro_name FROM macros()").await, "odd");
    for (sql, naming) in [
        ("FROM unknown", "view main.unknown"),
        ("FROM unparsed", "view main.unparsed"),
        ("SELECT odd(1)", "macro main.odd"),
        ("INSERT INTO t (id) VALUES (1)", "column \"word\" of table main.t"),
        ("INSERT INTO sorted FROM range(20)", "sort order of table main.sorted"),
    ] {
        lake.fails(sql, ErrorKind::Invalid, naming).await;
    }
    lake.run("INSERT INTO t VALUES (1, 'a'); ALTER TABLE sorted RESET SORTED BY; INSERT INTO sorted FROM range(20); DROP VIEW unknown; DROP MACRO odd").await;
}

async fn nothing_that_we_store_locks_it_out(place: Place) {
    let lake = place
        .with(
            "CREATE TABLE t (at INT, pivot INT) SORTED BY (at, pivot DESC); INSERT INTO t VALUES (1, 2);
             CREATE MACRO m(at) AS at + 1; CREATE VIEW v AS SELECT at, pivot name FROM t;
             CREATE MACRO joined() AS TABLE SELECT a.at value, left('xy', 1) FROM t a LEFT JOIN t b ON a.at IS NOT NULL;
             CREATE MACRO shadowed(x) AS list_transform([1, 2], x -> x + 1)[1] + x",
        )
        .await;
    for foreign in [
        "1 FROM t a LEFT SEMI JOIN t b ON true",
        "1 MINUS SELECT 2",
        "extract('year', now())",
        "true XOR false",
        "'a' RLIKE 'a'",
        "INTERVAL '1' YEAR TO MONTH",
        "CAST(1 AS BIGINT UNSIGNED)",
        "'abc' ~ 'b'",
        "1 FROM t AT (VERSION => 1) x",
        "1 FROM t AT (\"TAG\" => 'x')",
        "lag(1) IGNORE NULLS OVER ()",
        "STRUCT(1 AS a)",
        "substr('abc' FROM 2)",
        "TOP 1 1",
        "1 FROM t ORDER BY 1 FETCH FIRST 1 ROWS WITH TIES",
        "'a' LIKE ANY ('a')",
        "1 FROM t CROSS APPLY (SELECT 1) y",
        "1 FROM t SORT BY 1",
        "1 FROM unnest([1]) WITH OFFSET",
        "SAFE_CAST(1 AS INT)",
        "{d '2020-01-01'}",
        "'a' IS NORMALIZED",
    ] {
        lake.fails(&format!("CREATE MACRO no() AS TABLE SELECT {foreign}"), ErrorKind::Unsupported, "DuckDB").await;
    }
    lake.fails("CREATE TABLE no (a VARCHAR DEFAULT substr('abc' FROM 2))", ErrorKind::Unsupported, "DuckDB").await;
    for (number, known) in [
        "1 FROM t x AT (VERSION => 1) WHERE x.pivot IS NOT UNKNOWN",
        "1 FROM t AT (TIMESTAMP => now()) JOIN t u USING (pivot)",
        "lag(1 IGNORE NULLS) OVER (), string_agg('a', ',' ORDER BY 1) FILTER (WHERE true)",
        "substring('abc' FROM 2 FOR 1), substr('abc', 2), trim(BOTH 'a' FROM 'ab'), position('a' IN 'ab'), ceil(1.5)",
        "{'a': 1}, MAP {'a': 1}, [1][1], (1, 2), X'00', E'a', U&'a', -1::INT, TRY_CAST('1' AS INT), INTERVAL 1 DAY, DATE '2020-01-01'",
        "* EXCLUDE (pivot) FROM t, unnest([1]) u(n) GROUP BY ALL FETCH FIRST 1 ROWS ONLY",
    ]
    .iter()
    .enumerate()
    {
        lake.run(&format!("CREATE MACRO known{number}() AS TABLE SELECT {known}")).await;
    }
    let mut duckdb = DuckDb::attach(&place);
    let aliased = "SELECT a.pivot, b.pivot, c.two, d.pivot FROM t a AT (VERSION => 2) JOIN main.t AS b AT (VERSION => 2) ON true, \
        t c(one, two) AT (VERSION => 1 + 1), t AS d(one) AT (VERSION => 2), t AT (VERSION => 2)";
    assert_eq!((duckdb.run(aliased), lake.one(aliased).await), (vec!["2 2 2 2".into()], "2 2 2 2".into()));
    let query = "SELECT m(name), shadowed(10), r.* FROM v, joined() r";
    assert_eq!((duckdb.run(query), lake.one(query).await), (vec!["3 12 1 x".into()], "3 12 1 x".into()));
    duckdb.run("INSERT INTO t SELECT range, range FROM range(20); CREATE VIEW power AS SELECT 7 ^ 2");
    assert_eq!(lake.one("FROM power").await, "49.0");
}
