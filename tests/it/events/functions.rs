//! Functions that are registered once, with the lake.

use std::sync::Arc;

use rowlake::arrow::datatypes::DataType;
use rowlake::datafusion::common::ScalarValue;
use rowlake::datafusion::logical_expr::{ScalarUDF, Volatility, create_udf};
use rowlake::datafusion::prelude::SessionContext;
use rowlake::datafusion::{functions_aggregate, functions_window};
use rowlake::{ErrorKind, Lake};

use crate::support::{Place, Sql, lines};

on_both!(every_session_has_the_lakes_functions);

fn constant(name: &str, value: i64) -> ScalarUDF {
    let give = move |_: &_| Ok(ScalarValue::from(value).into());
    create_udf(name, vec![DataType::Int64], DataType::Int64, Volatility::Immutable, Arc::new(give))
}

fn register(lake: &Lake) {
    lake.register_udf(constant("answer", 42)).unwrap();
    lake.register_udaf((*functions_aggregate::bit_and_or_xor::bit_or_udaf()).clone().with_aliases(["flags"])).unwrap();
    lake.register_udwf((*functions_window::row_number::row_number_udwf()).clone().with_aliases(["place"])).unwrap();
}

const QUERY: &str = "SELECT answer(1) AS a, flags(id) AS f, place() OVER () AS p FROM t";

async fn every_session_has_the_lakes_functions(place: Place) {
    let (lake, context) =
        (place.with("CREATE TABLE t AS SELECT value AS id FROM range(3)").await, SessionContext::new());
    let (mut early, mut hosted, mut transaction) =
        (lake.session(), lake.session_with(&context), lake.begin().await.unwrap());
    early.register_udf(constant("own", 7)).unwrap();
    early.fails(QUERY, ErrorKind::Invalid, "answer").await;
    register(&lake.clone());
    lake.run(&format!("CREATE VIEW v AS {QUERY}")).await;

    let confined = lake.confined_to(&[]).await.unwrap();
    for session in
        [&mut early, &mut hosted, &mut lake.session(), &mut lake.session_with(&context), &mut confined.session()]
    {
        assert_eq!([session.one(QUERY).await, session.one("FROM v").await], ["42 3 1"; 2]);
    }
    assert_eq!(lines(transaction.sql(QUERY).await.unwrap()).await.unwrap(), ["42 3 1"]);
    lake.register(&context, "lake").unwrap();
    assert_eq!(context.one("SELECT * FROM lake.main.v").await, "42 3 1");

    lake.register_udf(constant("answer", 43)).unwrap();
    assert_eq!(early.one("SELECT answer(1), own(1)").await, "43 7");
    // Another handle on the lake shares nothing with this one.
    place.open().await.fails("FROM v", ErrorKind::Invalid, "answer").await;
}

#[cfg(all(feature = "server", feature = "postgres"))]
#[tokio::test]
async fn the_servers_clients_have_them_too() {
    use sqlx::Connection;

    let lake = Lake::temporary().await.unwrap();
    let (listener, served) = (rowlake::Server::default().bind("127.0.0.1:0").await.unwrap(), lake.clone());
    let url = format!("postgres://rowlake@{}/rowlake", listener.address());
    tokio::spawn(async move { listener.serve(&served, std::future::pending()).await });
    let mut connection = sqlx::PgConnection::connect(&url).await.unwrap();
    register(&lake);
    let answer = sqlx::query_scalar::<_, i64>("SELECT answer($1)").bind(1i64);
    assert_eq!(answer.fetch_one(&mut connection).await.unwrap(), 42);
}
