//! Up to each limit a statement works on an ordinary stack, and past it there is a clear refusal.

use std::sync::Arc;

use futures::StreamExt;
use rowlake::arrow::array::{ArrayRef, BinaryArray, RecordBatch};
use rowlake::arrow::buffer::OffsetBuffer;
use rowlake::datafusion::prelude::SessionContext;
use rowlake::{ErrorKind, Lake, Pool};

use crate::support::{Place, Sql, assert_error, assert_sound};

on_both!(the_deepest_types_live_a_whole_life, a_transaction_holds_only_so_much, names_of_keys_are_limited_alike);

/// `a` is 1 to 30, in a file and inlined.
const TABLE: &str = "CREATE TABLE t AS SELECT value AS a FROM range(1, 30); INSERT INTO t VALUES (30)";

fn chain(count: usize, link: &str, term: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(term)).join(link)
}

fn nest(count: usize, open: &str, innermost: &str, close: &str) -> String {
    format!("{}{innermost}{}", open.repeat(count), close.repeat(count))
}

/// Conditions that hold only where `a` is 1, at a size that is accepted and `times` that.
fn conditions(times: usize) -> Vec<String> {
    vec![
        chain(1100 * times, " AND ", |n| format!("a <> {}", n % 150 + 2)),
        chain(19_000 * times, " OR ", |_| "a = 1".into()),
        chain(1500 * times, " OR ", |n| format!("(a = 1 - {n} AND a <> 7)")),
        format!("{} = 250", chain(250 * times, " + ", |_| "a".into())),
        format!("a{} = 1", "::INT".repeat(300 * times)),
        format!("{}a = 1", "NOT NOT ".repeat(300 * times)),
        format!("a = 1 AND a{}", " IS NOT NULL".repeat(300 * times)),
        format!("{} = 1", nest(120 * times, "abs(", "a", ")")),
        format!("{} = 1", nest(120 * times, "CAST(", "a", " AS INT)")),
        format!("{} = 1", nest(120 * times, "CASE WHEN a > 0 THEN ", "a", " END")),
        format!("{} = 1", nest(100 * times, "coalesce(", "a", ", 1)")),
        nest(50 * times, "(", "(a = 1)", " BETWEEN true AND true)"),
        format!("CASE {} END = 1", chain(1100 * times, " ", |n| format!("WHEN a = {n} THEN {n}"))),
    ]
}

/// The same for queries that give one row with the value 1.
fn queries(times: usize) -> Vec<String> {
    let one = "SELECT a FROM t WHERE a = 1";
    let named = chain(300 * times, ", ", |n| format!("q{} AS (SELECT a FROM q{n})", n + 1));
    let branching = |n| format!("q{} AS (SELECT CASE WHEN a > {n} THEN a * a ELSE a END AS a FROM q{n})", n + 1);
    let branching = chain(120 * times, ", ", branching);
    vec![
        nest(120 * times, "SELECT a FROM (", one, ")"),
        nest(6 * times, "SELECT a FROM t WHERE a IN (", one, ")"),
        format!("SELECT min(a) FROM ({})", chain(300 * times, " UNION ALL ", |n| format!("SELECT {n} + 1 AS a"))),
        format!("SELECT 1 AS a {}", " EXCEPT SELECT 2".repeat(150 * times)),
        format!("FROM t {}", "|> WHERE a < 2 ".repeat(200 * times)),
        format!("WITH q0 AS ({one}), {branching} FROM q{} WHERE a > 0", 120 * times),
        format!("WITH q0 AS ({one}), {named} FROM q{}", 300 * times),
    ]
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn deep_queries_are_answered() {
    let lake = Lake::temporary().await.unwrap();
    lake.run(TABLE).await;
    let filtered = conditions(1).into_iter().map(|condition| format!("FROM t WHERE {condition}"));
    for query in filtered.chain(queries(1)) {
        assert_eq!(lake.attempt(&query).await.unwrap(), ["1"], "{}", &query[..80]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_deep_expression_can_stand_anywhere() {
    let place = Place::sqlite();
    let lake = place.builder().with_pool(Pool::new(2)).open().await.unwrap();
    let (one, only_one) = (format!("1{}", " + 0".repeat(500)), chain(250, " AND ", |n| format!("a <> {}", n + 2)));
    lake.run(&format!("{TABLE}; CREATE VIEW v0 AS FROM t WHERE {only_one}; CREATE MACRO m(a) AS {only_one}")).await;
    lake.run(&chain(31, "; ", |n| format!("CREATE VIEW v{} AS SELECT a FROM v{n}", n + 1))).await;
    for statement in [
        format!("SELECT count(*) FROM t AT (VERSION => {one}) WHERE a < 2"),
        "FROM v31".to_owned(),
        "FROM t WHERE m(a)".to_owned(),
        "UPDATE t SET a = 1 WHERE m(a)".to_owned(),
        "UPDATE t SET a = 1 WHERE a IN (FROM v1)".to_owned(),
        format!("UPDATE t SET a = {one} WHERE {only_one}"),
        format!("MERGE INTO t USING (SELECT 1 AS b) s ON a = b WHEN MATCHED THEN UPDATE SET a = {one}"),
        format!("DELETE FROM t WHERE {only_one}"),
        format!("INSERT INTO t VALUES ({one})"),
        format!("CREATE TABLE u AS FROM t WHERE {only_one}; FROM u"),
    ] {
        assert_eq!(lake.attempt(&statement).await.unwrap(), ["1"], "{}", &statement[..statement.len().min(60)]);
    }
    assert!(lake.run(&format!("EXPLAIN FROM t WHERE {only_one}")).await.concat().contains("files_kept"));
    let host = SessionContext::new();
    lake.register(&host, "lake").unwrap();
    assert_eq!(host.one("SELECT * FROM lake.main.v2").await, "1");
    for stored in [format!("ALTER a SET DEFAULT random() + {one}"), format!("SET SORTED BY (a + {one})")] {
        lake.fails(&format!("ALTER TABLE t {stored}"), ErrorKind::Invalid, "too long for a default").await;
    }
}

#[tokio::test]
async fn what_is_deeper_is_refused() {
    let lake = Lake::temporary().await.unwrap();
    lake.run(TABLE).await;
    let filtered = conditions(20).into_iter().map(|condition| format!("FROM t WHERE {condition}"));
    let others = [
        format!("{}SELECT 1", "EXPLAIN ".repeat(5000)),
        format!("SELECT {} FROM t WHERE )", chain(100_000, " + ", |_| "a".into())),
        format!("SELECT {}", chain(100_000, " + ", |_| "select".into())),
        format!("SELECT 1{}", " BETWEEN 1 AND 2".repeat(5000)),
        format!("SELECT NULL::INT{} IS NULL", "[1]".repeat(600)),
        format!("SELECT arrow_cast(NULL, '{}')", nest(1000, "List(", "Int32", ")")),
        format!("SELECT 1 FROM t GROUP BY CUBE({})", chain(40, ", ", |n| format!("a + {n}"))),
        format!(
            "CREATE MACRO m0(x) AS x + x; {}; SELECT m5(1)",
            chain(5, "; ", |n| format!("CREATE MACRO m{}(x) AS m{n}(m{n}(x))", n + 1))
        ),
        format!("SELECT NULL::INT{}", "[]".repeat(65)),
        format!("CREATE TABLE u (a {})", nest(65, "STRUCT(a ", "INT", ")")),
        format!("CREATE TABLE u (a {})", nest(50_000, "STRUCT<b INT, a ", "INT", " >")),
        format!("CREATE TABLE u ({})", chain(16_385, ", ", |n| format!("c{n} INT"))),
        format!("SELECT '{}'", "x".repeat(64 << 20)),
        format!(
            "WITH q0 AS (FROM t), {} FROM q30",
            chain(30, ", ", |n| format!("q{} AS (FROM q{n} UNION ALL FROM q{n})", n + 1))
        ),
    ];
    for statement in filtered.chain(queries(20)).chain(others) {
        let error = lake.attempt(&statement).await.expect_err(&statement[..80]);
        let names_limit =
            ["more than", "too long", "longer than"].iter().any(|words| error.to_string().contains(words));
        assert!(error.kind() == ErrorKind::Invalid && names_limit, "{}: {error:?}", &statement[..80]);
    }
}

#[tokio::test]
async fn a_long_union_joins_its_types_from_the_left() {
    let first = "SELECT 'a' AS x UNION ALL SELECT 'b' UNION ALL SELECT 9007199254740993 UNION ALL SELECT 2.5::DOUBLE";
    let query = format!("SELECT x FROM ({first}{}) WHERE x LIKE '9%'", " UNION ALL SELECT NULL".repeat(40));
    assert_eq!(Lake::temporary().await.unwrap().one(&query).await, "9007199254740993");
}

/// The parser would try 2⁶⁰ readings of each.
#[tokio::test]
async fn a_mistake_deep_within_is_not_retried_for_ever() {
    let lake = Lake::temporary().await.unwrap();
    for expression in [nest(60, "CAST(", "1 +", " AS INT)"), nest(60, "ARRAY[", "1 +", "]")] {
        for statement in [format!("SELECT {expression}"), format!("ALTER TABLE t ALTER a SET DEFAULT {expression}")] {
            lake.fails(&statement, ErrorKind::Invalid, "syntax error").await;
        }
    }
}

async fn the_deepest_types_live_a_whole_life(place: Place) {
    let lake = place.open().await;
    for (ty, value) in [
        (nest(64, "", "INT", "[]"), nest(64, "[", "7", "]")),
        (nest(64, "STRUCT(a ", "INT", ")"), nest(64, "{a: ", "7", "}")),
        (nest(64, "MAP(INT, ", "INT", ")"), nest(64, "{1=", "7", "}")),
    ] {
        let insert = format!("INSERT INTO t VALUES (1, '{value}'), (2, NULL)");
        lake.run(&format!("CREATE OR REPLACE TABLE t (id INT, v {ty})")).await;
        let start = lake.current_snapshot().await.unwrap();
        lake.run(&insert).await;
        let written = lake.one("SELECT v FROM t WHERE id = 1").await;
        assert_eq!(written.replace(": ", "=").replace("a=", "a: "), value);
        lake.flush_inlined_data().await.unwrap();
        lake.run("INSERT INTO t SELECT 2, v FROM t, range(20); DELETE FROM t WHERE id = 2; UPDATE t SET id = 3").await;
        lake.run("ALTER TABLE t SET SORTED BY (id); INSERT INTO t SELECT 4, v FROM t, range(20)").await;
        lake.run("MERGE INTO t USING (SELECT 4 AS n) s ON id = n WHEN MATCHED THEN DELETE").await;
        lake.run("OPTIMIZE t").await;
        let changes = format!("SELECT count(v) FROM table_changes('t', {}, now()) WHERE id = 4", start.0);
        assert_eq!(lake.one(&changes).await, "40");
        let first = lake.follow("t", start).await.unwrap().next().await.unwrap().unwrap();
        assert_eq!(first.rows.num_rows(), 2);
        lake.checkpoint().await.unwrap();
        let fresh = place.open().await;
        assert_eq!(fresh.one("SELECT v FROM t").await, written);
        assert_sound(&fresh).await;
    }
}

fn blob(bytes: usize) -> RecordBatch {
    let values = BinaryArray::new(OffsetBuffer::from_lengths([bytes]), vec![0_u8; bytes].into(), None);
    RecordBatch::try_from_iter([("v", Arc::new(values) as ArrayRef)]).unwrap()
}

#[tokio::test]
async fn a_value_has_a_largest_size() {
    let lake = Lake::temporary().await.unwrap();
    lake.run("CREATE TABLE t (v BLOB)").await;
    let refusal = "column \"v\" of table main.t: a value is larger than 512 MiB";
    assert_error(lake.append("t", blob((512 << 20) + 1)).await, ErrorKind::Invalid, refusal);
    lake.append("t", blob(100 << 20)).await.unwrap();
    let read = lake.session().sql("FROM t").await.unwrap().collect().await.unwrap();
    assert!(read[0].column(0) == blob(100 << 20).column(0));
}

async fn a_transaction_holds_only_so_much(place: Place) {
    let lake = place.with("CREATE TABLE t (v BLOB)").await;
    let (mut transaction, row) = (lake.begin().await.unwrap(), blob((1 << 20) - 100));
    for _ in 0..256 {
        transaction.append("t", row.clone()).await.unwrap();
    }
    assert_error(transaction.append("t", row).await, ErrorKind::Exhausted, "256 MiB");
    // What goes to a file is not held.
    transaction.append("t", blob(2 << 20)).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(lake.one("SELECT count(*) FROM t").await, "257");
    place.discard().await;
}

async fn names_of_keys_are_limited_alike(place: Place) {
    let lake = place.with("CREATE TABLE t (v BLOB)").await;
    // It must not compress.
    let name: String = (0..64).map(|_| uuid::Uuid::new_v4().simple().to_string()).collect();
    lake.create_tag(&name, 1.into()).await.unwrap();
    lake.append_once(&name, 1, "t", blob(1)).await.unwrap();
    assert_error(lake.create_tag(&format!("{name}x"), 1.into()).await, ErrorKind::Invalid, "2048 bytes");
    assert_error(lake.append_once(&format!("{name}x"), 1, "t", blob(1)).await, ErrorKind::Invalid, "2048 bytes");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_query_over_the_memory_limit_spills_or_fails_alone() {
    let place = Place::sqlite();
    let lake = place.builder().with_memory_limit(32 << 20).open().await.unwrap();
    lake.run(TABLE).await;
    let rows = "(SELECT value, value || repeat('x', 40) AS s FROM range(600000))";
    let sorted = format!("SELECT value FROM {rows} ORDER BY s DESC OFFSET 599999");
    assert_eq!(lake.one(&sorted).await, "0");
    let greedy = format!("SELECT cardinality(array_agg(s)) FROM {rows}");
    let beside = async {
        for _ in 0..10 {
            lake.run("INSERT INTO t SELECT a + 30 FROM t WHERE a <= 30").await;
        }
    };
    tokio::join!(lake.fails(&greedy, ErrorKind::Exhausted, "memory"), beside);
    assert_eq!((lake.one("SELECT count(*) FROM t").await, lake.one(&sorted).await), ("330".into(), "0".into()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sorts_that_spill_together_all_finish() {
    let place = Place::sqlite();
    let lake = place.builder().with_memory_limit(32 << 20).open().await.unwrap();
    // Keys that are larger than their rows, and batches that are larger than a sort's share.
    let narrow = "SELECT value FROM range(700000) ORDER BY value % 2, value % 3, value DESC OFFSET 699999";
    let padded = "(SELECT value, lpad(value::VARCHAR, 1000) AS s FROM range(60000))";
    let wide = format!("SELECT trim(s) FROM (FROM {padded} ORDER BY value % 2, value OFFSET 59999)");
    let found = futures::future::join_all([narrow, &wide, narrow, &wide].map(|query| lake.one(query))).await;
    assert_eq!(found, ["5", "59999", "5", "59999"]);
}

#[tokio::test]
async fn all_columns_of_a_wide_table_are_selected_as_their_list_is() {
    let lake = Lake::temporary().await.unwrap();
    let (columns, values) =
        (chain(250, ", ", |n| format!("C{n}")), chain(250, ", ", |n| format!("value % (2 + {n}) AS C{n}")));
    lake.run(&format!(
        "CREATE TABLE t AS SELECT {values} FROM range(30); CREATE VIEW v AS FROM t ORDER BY c40 LIMIT 3"
    ))
    .await;
    for rest in [
        "t WHERE c40 = 7",
        "t x WHERE x.c0 = 1 ORDER BY x.c1 DESC, c249 LIMIT 4 OFFSET 1",
        "t ORDER BY 3, 250",
        "t WHERE rowid = 5",
        "t WHERE c40 = (SELECT max(c3) FROM t)",
        "v ORDER BY c40 DESC",
        "(FROM t ORDER BY c40 DESC LIMIT 1)",
    ] {
        let (all, listed) =
            (lake.run(&format!("FROM {rest}")).await, lake.run(&format!("SELECT {columns} FROM {rest}")).await);
        assert!(!all.is_empty() && all == listed, "{rest}");
    }
    assert_eq!(lake.session().sql("FROM t").await.unwrap().schema().field(249).name(), "C249");
    assert_eq!(lake.one("CREATE TABLE u AS FROM t WHERE c0 = 0; SELECT sum(c249) FROM u").await, "210");
}
