//! A lake registered in the host's own `SessionContext`.

use rowlake::ErrorKind;
use rowlake::datafusion::dataframe::DataFrame;
use rowlake::datafusion::prelude::{SessionConfig, SessionContext};

use crate::support::{Place, Sql, assert_error, ids, lines};

on_both!(
    the_host_changes_rows,
    the_host_uses_views_and_expression_defaults,
    the_host_joins_and_inserts,
    a_statement_reads_one_snapshot,
    nothing_is_written_to_memory_instead,
    a_statement_gives_the_rows_of_a_session,
    what_cannot_be_told_apart_names_the_other_way,
    the_hosts_own_statements_and_state_stay,
    a_session_has_the_hosts_tables_and_functions
);

async fn registered(place: &Place) -> SessionContext {
    let context = SessionContext::new_with_config(SessionConfig::new().with_information_schema(true));
    let lake = place.with("CREATE TABLE t (id BIGINT NOT NULL, tag TEXT DEFAULT 'none')").await;
    lake.register(&context, "lake").unwrap();
    context
}

async fn the_host_joins_and_inserts(place: Place) {
    let context = registered(&place).await;
    context.register_batch("wanted", ids([2, 70])).unwrap();
    assert_eq!(context.one("INSERT INTO lake.main.t VALUES (1, 'a'), (2, 'b')").await, "2");
    assert_eq!(context.one("INSERT INTO lake.main.t (id) SELECT value FROM range(50, 100)").await, "50");
    assert_eq!(
        context.run("SELECT t.* FROM lake.main.t t JOIN wanted USING (id) ORDER BY id").await,
        ["2 b", "70 none"]
    );
    context.fails("INSERT INTO lake.main.t (tag) VALUES ('x')", ErrorKind::Invalid, "column \"id\"").await;
    context
        .fails("INSERT INTO lake.main.t VALUES (NULL, 'x')", ErrorKind::Invalid, "column \"id\" of table main.t")
        .await;
    context.run("EXPLAIN INSERT INTO lake.main.t (id) VALUES (3)").await;

    let other = place.with("CREATE SCHEMA s; CREATE TABLE s.\"New\" AS SELECT count(*) AS \"N\" FROM t").await;
    assert_eq!(context.one("SELECT \"N\" FROM lake.s.new").await, "52");
    assert_eq!(context.one("SELECT count(*) FROM information_schema.columns WHERE table_catalog = 'lake'").await, "3");
    other.at(2).await.unwrap().register(&context, "earlier").unwrap();
    assert_eq!(context.one("SELECT count(*) FROM earlier.main.t").await, "2");
    assert_error(other.register(&context, "datafusion"), ErrorKind::AlreadyExists, "datafusion");

    // Plain DataFusion would take `mark` for a constant, and sort by `id` alone.
    let marked = "lake.main.t t LEFT JOIN (SELECT id, 1 AS mark FROM wanted) w ON w.id = t.id";
    context
        .run(&format!("INSERT INTO lake.main.t SELECT t.id, 'first' FROM {marked} ORDER BY mark, t.id LIMIT 2"))
        .await;
    assert_eq!(context.run("SELECT id FROM lake.main.t WHERE tag = 'first' ORDER BY id").await, ["2", "70"]);

    // It would also take a running maximum to be in order, with its NULL first.
    let running = "max(nullif(value, 0)) OVER (ORDER BY value) AS m, 'least' FROM range(3)";
    context.run(&format!("INSERT INTO lake.main.t SELECT {running} ORDER BY m LIMIT 1")).await;
    assert_eq!(context.one("SELECT id FROM lake.main.t WHERE tag = 'least'").await, "1");
}

async fn the_host_changes_rows(place: Place) {
    let context = registered(&place).await;
    context.register_batch("wanted", ids([2, 3, 70])).unwrap();
    for (statement, count) in [
        ("INSERT INTO lake.main.t (id) SELECT value FROM range(50)", "50"),
        ("DELETE FROM lake.main.t WHERE false", "0"),
        ("DELETE FROM lake.main.t WHERE id = NULL", "0"),
        ("DELETE FROM lake.main.t WHERE id IN (SELECT id FROM wanted WHERE id < 0)", "0"),
        ("UPDATE lake.main.t SET tag = 'never' WHERE EXISTS (SELECT 1 FROM wanted WHERE id < 0)", "0"),
        ("DELETE FROM lake.main.t WHERE id > 3", "46"),
        ("UPDATE lake.main.t x SET id = x.id + 10 WHERE x.id < (SELECT min(id) FROM wanted)", "2"),
        (
            "MERGE INTO lake.main.t x USING wanted w ON x.id = w.id WHEN MATCHED AND w.id = 2 THEN DELETE \
             WHEN MATCHED THEN UPDATE SET tag = 'seen' WHEN NOT MATCHED THEN INSERT (id) VALUES (w.id)",
            "3",
        ),
    ] {
        assert_eq!(context.one(statement).await, count, "{statement}");
    }
    context.run("EXPLAIN DELETE FROM lake.main.t").await;
    assert_eq!(
        place.open().await.run("SELECT *, rowid FROM t ORDER BY id").await,
        ["3 seen 3", "10 none 0", "11 none 1", "70 none 50"]
    );

    // Statements that lose a race run again.
    let racers = (0..8).map(|_| context.one("UPDATE lake.main.t SET id = id + 1 WHERE tag = 'seen'"));
    assert!(futures::future::join_all(racers).await.iter().all(|count| count == "1"));
    assert_eq!(context.one("INSERT OVERWRITE lake.main.t SELECT * FROM lake.main.t WHERE tag = 'seen'").await, "1");
    assert_eq!(context.one("SELECT * FROM lake.main.t").await, "11 seen");
    assert_eq!(context.one("TRUNCATE lake.main.t").await, "1");
    assert_eq!(context.one("SELECT count(*) FROM lake.main.t").await, "0");
}

async fn a_statement_reads_one_snapshot(place: Place) {
    let context = registered(&place).await;
    let other = place.with("CREATE TABLE u (id BIGINT)").await;
    context.run("CREATE VIEW both_counts AS SELECT (SELECT count(*) FROM lake.main.t) t, (SELECT count(*) FROM lake.main.u) u").await;

    // The two tables are looked up on either side of two commits.
    let first = context.table("lake.main.t").await.unwrap();
    other.run("INSERT INTO t (id) VALUES (1); INSERT INTO u VALUES (1)").await;
    let second = context.table("lake.main.u").await.unwrap();
    let joined = first.join(second, rowlake::datafusion::prelude::JoinType::Inner, &["id"], &["id"], None).unwrap();
    assert_eq!(lines(joined).await.unwrap(), ["1 none 1"]);

    // `u` is always written first, so one snapshot never has more in `t`, nor two more in `u`.
    let writer = async {
        for _ in 0..60 {
            other.run("INSERT INTO u VALUES (1); INSERT INTO t (id) VALUES (1)").await;
        }
    };
    let reader = async {
        for _ in 0..30 {
            assert_eq!(context.one("SELECT u - t IN (0, 1) FROM both_counts").await, "true");
        }
    };
    tokio::join!(writer, reader);
    assert_eq!(context.one("FROM both_counts SELECT *").await, "61 61");

    // A state that the host keeps and reuses sees new commits too.
    let state = context.state();
    for expected in ["61", "62"] {
        let plan = state.create_logical_plan("SELECT count(*) FROM lake.main.u").await.unwrap();
        assert_eq!(lines(DataFrame::new(state.clone(), plan)).await.unwrap(), [expected]);
        other.run("INSERT INTO u VALUES (1)").await;
    }

    let planned = context.sql("SELECT * FROM lake.main.u").await.unwrap();
    other.run("CREATE OR REPLACE TABLE u (word TEXT)").await;
    assert_error(lines(planned).await, ErrorKind::Conflict, "main.u");
}

async fn nothing_is_written_to_memory_instead(place: Place) {
    let context = registered(&place).await;
    context.run("INSERT INTO lake.main.t (id) VALUES (1)").await;
    for statement in [
        "CREATE TABLE lake.main.u (id INT)",
        "CREATE TABLE lake.main.u AS SELECT 1",
        "CREATE OR REPLACE TABLE lake.main.t AS SELECT 1",
        "CREATE VIEW lake.main.v AS SELECT 1",
        "SELECT 1 INTO lake.main.u",
        "CREATE SCHEMA lake.s",
        "DROP SCHEMA lake.main CASCADE",
        "DROP TABLE lake.main.t",
        "DELETE FROM lake.main.t LIMIT 1",
        "REPLACE INTO lake.main.t VALUES (2, 'x')",
    ] {
        assert!(context.attempt(statement).await.is_err(), "{statement}");
    }
    assert_eq!(
        context
            .one("SELECT table_name FROM information_schema.tables WHERE table_schema <> 'information_schema'")
            .await,
        "t"
    );
    assert_eq!(place.open().await.one("FROM t").await, "1 none");
}

async fn the_host_uses_views_and_expression_defaults(place: Place) {
    let context = registered(&place).await;
    let lake = place
        .with(
            "ALTER TABLE t ADD key UUID, ALTER key SET DEFAULT uuid(); CREATE MACRO twice(x) AS 2 * x;
        CREATE VIEW v AS SELECT twice(count(DISTINCT key::VARCHAR)) AS n FROM t",
        )
        .await;
    context.run("INSERT INTO lake.main.t (id) VALUES (1), (2)").await;
    let planned = context.sql("SELECT n, (SELECT count(*) FROM lake.main.t) FROM lake.main.v").await.unwrap();
    lake.run("INSERT INTO t (id) VALUES (3)").await;
    assert_eq!(lines(planned).await.unwrap(), ["6 3"]);
}

const FILLED: &str = "CREATE TABLE a (id INT, fee DECIMAL(18, 2), seen TIMESTAMPTZ, day DATE); CREATE TABLE b (id BIGINT);
    INSERT INTO a VALUES (1, 1.15, '2026-03-10 02:30:00+00', '9999-12-30'), (1, 2, NULL, NULL), (2, NULL, NULL, NULL);
    INSERT INTO b VALUES (1), (NULL); CALL flush_inlined_data(); CREATE VIEW newest AS SELECT id FROM a ORDER BY id DESC";

/// A context whose default schema is the lake's, so that a statement reads the same as in a session.
async fn at_home(place: &Place, config: SessionConfig) -> (rowlake::Lake, SessionContext) {
    let (lake, context) = (
        place.with(FILLED).await,
        SessionContext::new_with_config(config.with_default_catalog_and_schema("lake", "main")),
    );
    lake.register(&context, "lake").unwrap();
    (lake, context)
}

async fn a_statement_gives_the_rows_of_a_session(place: Place) {
    let (lake, context) = at_home(&place, SessionConfig::new()).await;
    for (query, rows) in [
        ("SELECT a.id FROM a LEFT JOIN b ON a.id = b.id WHERE b.id IS NULL", &["2"][..]),
        ("SELECT round(fee * 0.5, 2) FROM a WHERE fee < '2'", &["0.58"]),
        ("SELECT seen AT TIME ZONE 'America/Chicago' FROM a WHERE fee < 2", &["2026-03-09T21:30:00"]),
        (
            "SELECT day + 1, day + INTERVAL '9 hours' > TIMESTAMP '9999-12-30' FROM a WHERE fee < 2",
            &["9999-12-31 true"],
        ),
        ("SELECT id FROM a EXCEPT ALL SELECT id FROM b ORDER BY 1", &["1", "2"]),
        ("SELECT count(*) FROM a WHERE id NOT IN (SELECT id FROM b)", &["0"]),
        ("SELECT (SELECT fee FROM a x WHERE x.id = b.id ORDER BY fee LIMIT 1) FROM b ORDER BY 1", &["1.15", "NULL"]),
        ("SELECT * FROM newest", &["2", "1", "1"]),
        ("SELECT array_agg(id) FROM newest", &["[2, 1, 1]"]),
        ("SELECT * FROM (SELECT id FROM a ORDER BY id DESC) q WHERE id > 0 LIMIT 1", &["2"]),
        ("SELECT id FROM a WHERE id IN (SELECT id FROM (SELECT id FROM a ORDER BY id DESC) q LIMIT 1)", &["2"]),
        ("WITH q AS (SELECT id FROM a ORDER BY id DESC) SELECT string_agg(id::TEXT, '') FROM q", &["211"]),
        (
            "SELECT id, row_number() OVER () AS n FROM (SELECT id FROM a ORDER BY id DESC) q ORDER BY n",
            &["2 1", "1 2", "1 3"],
        ),
        ("SELECT id FROM a WHERE seen AT TIME ZONE 'Asia/Tokyo' = seen EXCEPT SELECT 7", &[]),
        ("SELECT count(*) FROM a WHERE seen = TIMESTAMPTZ '2026-03-10 04:30:00+02'", &["1"]),
    ] {
        assert_eq!(lake.run(query).await, rows, "{query}");
        assert_eq!(context.run(query).await, rows, "{query}");
    }
    context.fails("UPDATE a SET id = id + 2147483647", ErrorKind::Invalid, "2147483648").await;
    context
        .run("PREPARE cheap(INT) AS SELECT count(*) FROM a WHERE CAST(fee AS INT) = $1 AND id NOT IN (SELECT 5)")
        .await;
    assert_eq!([context.one("EXECUTE cheap(1)").await, context.one("EXECUTE cheap(7)").await], ["1", "0"]);
}

async fn what_cannot_be_told_apart_names_the_other_way(place: Place) {
    let (lake, context) = at_home(&place, SessionConfig::new()).await;
    for statement in [
        "SELECT * FROM a TABLESAMPLE (10 PERCENT)",
        "DELETE FROM a WHERE id IN (SELECT id FROM newest TABLESAMPLE (1 PERCENT))",
        "WITH r AS (SELECT random() AS x FROM a) SELECT * FROM r p, r q",
        "SELECT id FROM a FULL JOIN b USING (id)",
        "SELECT id ^ 2 FROM a",
        "SELECT TIMESTAMPTZ '2026-03-08 09:00:00+02' AT TIME ZONE 'Asia/Tokyo' FROM a",
        "SELECT made AT TIME ZONE 'Asia/Tokyo' FROM (SELECT day::TIMESTAMPTZ + INTERVAL '1 hour' AS made FROM a)",
        "SELECT * FROM a WHERE id > 1 IS DISTINCT FROM true AND id > 0",
        "UPDATE a SET fee = 1234567890123456.78",
        "UPDATE b SET id = 9007199254740993.0",
        "SELECT id + 18446744073709551617 FROM a",
        "SELECT 1_000 FROM a",
        "SELECT (SELECT max(day::TIMESTAMPTZ) FROM a) AT TIME ZONE 'Asia/Tokyo'",
        "SELECT id | 4 & 1 FROM a",
        "SELECT -id AS id FROM a ORDER BY id + 0",
        "SELECT q.* FROM (a JOIN b USING (id)) q",
        "SELECT array_agg(id) FROM (SELECT id FROM a ORDER BY fee) q",
    ] {
        context.fails(statement, ErrorKind::Unsupported, "session_with").await;
    }
    context.run("SET datafusion.sql_parser.dialect = 'snowflake'").await;
    for statement in ["SELECT * FROM a AT(VERSION => 1)", "DELETE FROM a AT(VERSION => 1)"] {
        context.fails(statement, ErrorKind::Unsupported, "session_with").await;
    }
    assert_eq!(lake.one("SELECT count(*) FROM a").await, "3");
}

async fn the_hosts_own_statements_and_state_stay(place: Place) {
    let context = SessionContext::new();
    context.register_batch("own", ids([1, 1, 2])).unwrap();
    context.run("PREPARE twice(BIGINT) AS SELECT $1 * 2").await;
    let query =
        "SELECT arrow_typeof(id * 0.5), CAST(id + 0.7 AS INT), id ^ 3 FROM (SELECT id FROM own EXCEPT ALL SELECT 1)";
    let rules = |context: &SessionContext| {
        Vec::from_iter(context.state().optimizers().iter().map(|rule| rule.name().to_owned()))
    };
    let before = (context.session_id(), context.run(query).await, rules(&context));
    let lake = place.with(FILLED).await;
    for name in ["lake", "again"] {
        lake.register(&context, name).unwrap();
    }
    assert_eq!((context.session_id(), context.run(query).await, rules(&context)[1..].to_vec()), before);
    assert_eq!(context.one("EXECUTE twice(4)").await, "8");

    context.run("CREATE TABLE copied AS SELECT id FROM lake.main.a EXCEPT ALL SELECT id FROM again.main.b").await;
    context.run("INSERT INTO copied SELECT id FROM lake.main.newest LIMIT 1").await;
    assert_eq!(context.run("SELECT * FROM copied ORDER BY id").await, ["1", "2", "2"]);
}

async fn a_session_has_the_hosts_tables_and_functions(place: Place) {
    use rowlake::arrow::datatypes::DataType::Int64;
    use rowlake::datafusion::logical_expr::{Volatility, create_udf};

    let (lake, context) = (place.with(FILLED).await, SessionContext::new());
    context.register_udf(create_udf(
        "same",
        vec![Int64],
        Int64,
        Volatility::Immutable,
        std::sync::Arc::new(|given| Ok(given[0].clone())),
    ));
    context.register_batch("a", ids([70])).unwrap();
    let mut session = lake.session_with(&context);
    context.register_batch("wanted", ids([2, 9])).unwrap();

    assert_eq!(session.one("SELECT same(id) FROM a JOIN Wanted USING (id)").await, "2");
    assert_eq!(session.one("FROM datafusion.public.a").await, "70");
    session.run("BEGIN; DELETE FROM a USING wanted WHERE a.id = wanted.id; INSERT INTO b FROM wanted; COMMIT").await;
    assert_eq!(
        session
            .one("SELECT count(*), (SELECT count(*) FROM a AT (VERSION => 3)), (SELECT max(id) FROM b) FROM a")
            .await,
        "2 3 9"
    );
    session.fails("CREATE VIEW v AS FROM wanted", ErrorKind::NotFound, "wanted").await;
    session.fails("DELETE FROM wanted", ErrorKind::NotFound, "wanted").await;
}
