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
    nothing_is_written_to_memory_instead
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
