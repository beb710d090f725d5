//! The order of joins changes the time, and never the answer. Nor does the optimizer change what NULL means.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use rowlake::datafusion::prelude::SessionContext;

use crate::support::{Place, Sql, runner};

/// Tables of different sizes, in files and inlined, with repeated and NULL keys.
fn tables() -> String {
    let table = |(number, rows): (usize, i32)| {
        format!(
            "CREATE TABLE t{number} AS SELECT value AS id, nullif(value * 7 % 11, 3) AS a, value % {} AS b FROM range({rows});",
            number + 2
        )
    };
    [40, 4, 25, 9, 60].into_iter().enumerate().map(table).collect()
}

fn query() -> impl Strategy<Value = String> {
    let column = || prop::sample::select(vec!["id", "id", "a", "b"]);
    let kind = prop::sample::select(vec!["", "", "", "", "", "LEFT", "RIGHT", "FULL"]);
    let join = (kind, 0..5, column(), any::<prop::sample::Index>(), column(), 0..8);
    (0..5, prop::collection::vec(join, 2..5), column(), 0..7).prop_map(|(first, joins, tested, test)| {
        let mut from = format!("t{first} r0");
        for (index, (kind, table, own, earlier, other, extra)) in joins.iter().enumerate() {
            let (new, earlier) = (format!("r{}", index + 1), earlier.index(index + 1));
            let extra = match extra {
                0 => format!("AND {new}.b = r0.b"),
                1 => format!("AND {new}.a < r0.a + r{earlier}.b"),
                2 => format!("AND ({new}.a = 1 OR r0.b = 1)"),
                3 => format!("AND {new}.a = r0.b + r{earlier}.b"),
                _ => String::new(),
            };
            from += &format!(" {kind} JOIN t{table} {new} ON {new}.{own} = r{earlier}.{other} {extra}");
        }
        let test = match test {
            0 => format!("r1.{tested} IN (SELECT a FROM t1)"),
            1 => format!("r0.{tested} + r2.b IN (SELECT id FROM t4)"),
            2 => format!("r2.{tested} NOT IN (SELECT b FROM t3)"),
            3 => format!("NOT EXISTS (SELECT 1 FROM t1 WHERE t1.a = r1.{tested})"),
            4 => format!("r0.{tested} < (SELECT max(x.id) FROM t0 x JOIN t1 y ON x.id = y.a)"),
            5 => format!("r2.{tested} BETWEEN 1 AND 3"),
            _ => "true".to_owned(),
        };
        format!("SELECT count(*), sum(r0.id), count(r1.a), sum(r2.id * r0.b) FROM {from} WHERE {test}")
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn random_joins_give_what_they_give_in_their_written_order() {
    agree_with_the_written_order(query(), 200).await;
}

async fn agree_with_the_written_order(queries: impl Strategy<Value = String>, count: usize) {
    let (place, (mut runner, seed)) = (Place::sqlite(), runner());
    let lake = place.with(&tables()).await;
    let (mut written, mut with_rows) = (lake.session(), 0);
    written.run("SET datafusion.optimizer.join_reordering = false").await;
    for _ in 0..count {
        let query = queries.new_tree(&mut runner).unwrap().current();
        let expected = written.one(&query).await;
        assert_eq!(lake.one(&query).await, expected, "seed {seed}: {query}");
        with_rows += usize::from(!expected.starts_with("0 "));
    }
    assert!(with_rows > count / 2, "seed {seed}: only {with_rows} queries found rows");
}

#[tokio::test]
async fn the_largest_table_is_never_held() {
    let place = Place::sqlite();
    let lake = place
        .with(
            "CREATE TABLE sales AS SELECT value % 500 AS shop FROM range(20000);
             CREATE TABLE shops AS SELECT value AS id, value % 20 AS town FROM range(500);
             CREATE TABLE towns AS SELECT value AS id, 'town ' || value AS name FROM range(20)",
        )
        .await;
    let query =
        "SELECT count(*) FROM sales JOIN shops ON shop = shops.id JOIN towns ON town = towns.id WHERE name = 'town 3'";
    assert_eq!(scanned(&lake, query).await, ["towns", "shops", "sales"]);
    assert_eq!(lake.one(query).await, "1000");
}

/// A table of facts, and as many joins that each keep a row at most: to the facts, or to an earlier one.
fn long_query() -> impl Strategy<Value = String> {
    let join = (prop::sample::select(vec![0, 2, 4]), any::<prop::sample::Index>(), any::<bool>(), 0..12);
    prop::collection::vec(join, 10..24).prop_map(|joins| {
        let mut from = "t4 r0".to_owned();
        for (index, (table, earlier, by_a, extra)) in joins.iter().enumerate() {
            let (new, earlier, key) = (index + 1, earlier.index(index + 1), if *by_a { "a" } else { "b" });
            let extra = match extra {
                0 => format!("AND r{new}.b <> r0.a"),
                1 => format!("AND r{new}.id < 9"),
                _ => String::new(),
            };
            from += &format!(" JOIN t{table} r{new} ON r{new}.id = r{earlier}.{key} {extra}");
        }
        format!("SELECT count(*), sum(r0.id), sum(r5.a * r10.id) FROM {from}")
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn long_runs_of_joins_give_what_they_give_in_their_written_order() {
    agree_with_the_written_order(long_query(), 20).await;
}

/// The tables of a plan's scans. The held side of a join comes first.
async fn scanned(lake: impl Sql, query: &str) -> Vec<String> {
    let plan = lake.run(&format!("EXPLAIN {query}")).await.pop().unwrap();
    let name = |rest: &str| rest.chars().take_while(char::is_ascii_alphanumeric).collect();
    plan.split("table=main.").skip(1).map(name).collect()
}

#[tokio::test]
async fn the_most_selective_of_many_joins_comes_first() {
    let place = Place::sqlite();
    let lake = place
        .with(
            "CREATE TABLE sales AS SELECT value % 500 AS shop, value % 50 AS tag FROM range(20000);
             CREATE TABLE shops AS SELECT value AS id, value % 250 AS town FROM range(500);
             CREATE TABLE tags AS SELECT value AS id FROM range(50)",
        )
        .await;
    for count in [15, 63] {
        let tags: String = (1..count).map(|number| format!("JOIN tags t{number} ON t{number}.id = tag ")).collect();
        let query = format!("SELECT count(*) FROM sales {tags} JOIN shops ON shop = shops.id WHERE town = 3");
        let tables = scanned(&lake, &query).await;
        assert!(tables.windows(2).any(|pair| pair == ["shops", "sales"]), "{tables:?}");
        assert_eq!(lake.one(&query).await, "80");
    }
}

#[tokio::test]
async fn a_year_of_a_long_calendar_is_expected_to_have_many_sales() {
    let place = Place::sqlite();
    let lake = place
        .with(
            "CREATE TABLE days AS SELECT value AS id, value // 100 AS year FROM range(20000);
             CREATE TABLE sales AS SELECT 9000 + value % 200 AS day, value % 1000 AS item FROM range(40000);
             CREATE TABLE items AS SELECT value AS id FROM range(1000)",
        )
        .await;
    let query = "SELECT count(*) FROM sales JOIN days ON day = days.id JOIN items ON item = items.id WHERE year = 90";
    assert_eq!(scanned(&lake, query).await, ["items", "days", "sales"]);
}

#[tokio::test]
async fn joins_are_arranged_around_rows_that_are_kept() {
    let place = Place::sqlite();
    let lake = place.with(&tables()).await;
    let query =
        "WITH few AS MATERIALIZED (FROM t2) SELECT count(*) FROM t4 JOIN few x USING (id) JOIN few y USING (id)";
    assert_eq!(scanned(&lake, query).await, ["t2", "t2", "t4"]);
}

const WITH_NULL: &str = "CREATE TABLE a (id INT, k INT); INSERT INTO a VALUES (1, NULL), (2, 5), (5, 7)";

#[tokio::test]
async fn each_key_keeps_its_own_meaning_of_null() {
    let place = Place::sqlite();
    let lake = place.with(WITH_NULL).await;
    for (from, rows) in [
        ("a x JOIN a y ON x.k IS NOT DISTINCT FROM y.k JOIN a z ON z.id = y.id", "3"),
        ("a x JOIN a y ON x.k = y.k JOIN a z ON z.id IS NOT DISTINCT FROM y.id", "2"),
        ("a x JOIN a y ON x.id IS NOT DISTINCT FROM y.id WHERE x.k = y.k", "2"),
        ("a x LEFT JOIN a y ON x.id IS NOT DISTINCT FROM y.id WHERE x.k = y.k", "2"),
        ("a x JOIN a y ON x.k IS NOT DISTINCT FROM y.k CROSS JOIN a z", "9"),
        ("(SELECT x.k, y.k AS j FROM a x JOIN a y ON x.id IS NOT DISTINCT FROM y.id) WHERE k = j", "2"),
    ] {
        assert_eq!(lake.one(&format!("SELECT count(*) FROM {from}")).await, rows, "{from}");
    }
    let plan = lake.run("EXPLAIN FROM a x JOIN a y ON x.k IS NOT DISTINCT FROM y.k").await.pop().unwrap();
    assert!(plan.contains("HashJoinExec"), "{plan}");
}

#[tokio::test]
async fn a_subquery_with_a_null_leaves_membership_unknown() {
    let place = Place::sqlite();
    let lake = place.with(WITH_NULL).await;
    for (test, ids) in [
        ("id NOT IN (SELECT k FROM a)", ""),
        ("id NOT IN (SELECT k FROM a) OR id = 2", "2"),
        ("NOT (id IN (SELECT k FROM a) OR id = 2)", ""),
        ("id + 0 NOT IN (SELECT k FROM a WHERE k > 0)", "1 2"),
        ("3 NOT IN (SELECT k FROM a)", ""),
        ("k NOT IN (SELECT k FROM a WHERE id = 2) OR id = 9", "5"),
        ("k NOT IN (SELECT id FROM a WHERE id > 9) OR id = 9", "1 2 5"),
        ("id IN (SELECT k FROM a) OR id = 1", "1 5"),
        ("(id IN (SELECT k FROM a)) IS NULL", "1 2"),
        ("(k IN (SELECT id FROM a)) IS FALSE", "5"),
        ("id NOT IN (SELECT k FROM a y WHERE y.id = x.id)", "2 5"),
        ("id NOT IN (SELECT k FROM a y WHERE y.id >= x.id)", "2 5"),
        ("k NOT IN (SELECT id FROM a y WHERE y.id < x.id)", "1 2 5"),
        ("id IN (SELECT id FROM a y WHERE y.k = x.k) OR id = 1", "1 2 5"),
        ("id NOT IN (SELECT k FROM a WHERE k > 0 UNION SELECT 1) OR id = 9", "2"),
        ("id IN (SELECT k + 0 FROM a GROUP BY k + 0) OR id = 9", "5"),
        ("k > ALL (SELECT k FROM a x WHERE id = 2)", "5"),
        ("k >= ALL (SELECT k FROM a y WHERE y.id >= x.id)", "5"),
    ] {
        assert_eq!(lake.run(&format!("SELECT id FROM a x WHERE {test} ORDER BY id")).await.join(" "), ids, "{test}");
    }
    let (host, delete) =
        (SessionContext::new(), "DELETE FROM lake.main.a WHERE id NOT IN (SELECT k FROM lake.main.a) OR id = 9");
    lake.register(&host, "lake").unwrap();
    assert_eq!([lake.one(delete).await, host.one(delete).await], ["0", "0"]);
}
