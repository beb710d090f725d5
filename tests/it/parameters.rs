//! Parameters and the host's functions in a session.

use std::sync::Arc;

use rowlake::arrow::datatypes::DataType;
use rowlake::datafusion::common::ScalarValue;
use rowlake::datafusion::logical_expr::{Volatility, create_udf};
use rowlake::{ErrorKind, Lake};

use crate::support::{Sql, assert_error, lines};

#[tokio::test]
async fn any_statement_takes_parameters() {
    let lake = Lake::temporary().await.unwrap();
    let mut session = lake.session();
    let mut run =
        async |sql: &str, parameters: &[ScalarValue]| lines(session.sql_with_params(sql, parameters).await?).await;
    let id = "550e8400-e29b-41d4-a716-446655440000";
    let statements: [(&str, &[ScalarValue], &[&str]); 11] = [
        ("CREATE TABLE t (n INT, s TEXT DEFAULT $1, id UUID)", &["'; --".into()], &[]),
        (
            "INSERT INTO t VALUES ($1, DEFAULT, $2), ($1 + 1, $3, $3)",
            &[1i64.into(), id.into(), ScalarValue::Null],
            &["2"],
        ),
        ("INSERT INTO t (n) SELECT value + $1 FROM range($2)", &[10.into(), 2.into()], &["2"]),
        ("CREATE TABLE u AS SELECT $1 + $2 AS sum, upper($3) AS word", &[1.into(), 0.5.into(), "a".into()], &["1"]),
        ("FROM u", &[], &["1.5 A"]),
        ("SELECT n, s FROM t WHERE id = $1", &[id.into()], &["1 '; --"]),
        (
            "SELECT n FROM t WHERE n IN (SELECT n FROM t WHERE n > $1) ORDER BY n LIMIT $2",
            &[1.into(), 2.into()],
            &["2", "10"],
        ),
        ("SELECT count(*) FROM t AT (VERSION => $1)", &[2.into()], &["2"]),
        ("SELECT * FROM (VALUES ($1), ($2))", &["a".into(), "b".into()], &["a", "b"]),
        ("CALL set_option($1, $2)", &["parquet_version".into(), 2.into()], &[]),
        ("CALL flush_inlined_data(table_name => $1)", &["u".into()], &["main u 1"]),
    ];
    for (sql, parameters, expected) in statements {
        assert_eq!(run(sql, parameters).await.unwrap(), expected, "{sql}");
    }
    assert!(run("EXPLAIN SELECT * FROM t WHERE n = $1", &[77.into()]).await.unwrap()[0].contains("77"));
    assert_error(run("INSERT INTO t (n) VALUES ($1)", &["x".into()]).await, ErrorKind::Invalid, "column \"n\"");
    assert_error(run("SELECT $2", &[1.into()]).await, ErrorKind::Invalid, "takes 2 parameters");
    assert_eq!(run("SELECT ?::INT - ?, '?'", &[3.into(), 1.into()]).await.unwrap(), ["2 ?"]);
    assert_error(run("SELECT ?, $1", &[1.into()]).await, ErrorKind::Invalid, "all ? or all numbered");
    assert_error(run("SELECT $name", &[1.into()]).await, ErrorKind::Invalid, "write $1");
}

#[tokio::test]
async fn a_session_has_the_hosts_functions() {
    let lake = Lake::temporary().await.unwrap();
    let mut session = lake.session();
    let same = create_udf(
        "sameAs",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(|args| Ok(args[0].clone())),
    );
    session.register_udf(same).unwrap();
    let sum = rowlake::datafusion::functions_aggregate::sum::sum_udaf();
    session.register_udaf((*sum).clone().with_aliases(["total"])).unwrap();
    let rank = rowlake::datafusion::functions_window::rank::rank_udwf();
    session.register_udwf((*rank).clone().with_aliases(["place"])).unwrap();

    session.run("CREATE TABLE t AS SELECT sameAs(1) AS n; INSERT INTO t VALUES (SAMEAS(2))").await;
    assert_eq!(session.one("SELECT total(sameas(n)), place() OVER () FROM t").await, "3 1");
    lake.fails("SELECT sameas(1)", ErrorKind::Invalid, "sameas").await;
}
