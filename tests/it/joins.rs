//! The order of joins changes the time, and never the answer.

use proptest::prelude::*;
use proptest::strategy::ValueTree;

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
    let (place, (mut runner, seed)) = (Place::sqlite(), runner());
    let lake = place.with(&tables()).await;
    let (mut written, mut with_rows) = (lake.session(), 0);
    written.run("SET datafusion.optimizer.join_reordering = false").await;
    for _ in 0..200 {
        let query = query().new_tree(&mut runner).unwrap().current();
        let expected = written.one(&query).await;
        assert_eq!(lake.one(&query).await, expected, "seed {seed}: {query}");
        with_rows += usize::from(!expected.starts_with("0 "));
    }
    assert!(with_rows > 100, "seed {seed}: only {with_rows} queries found rows");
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
    let plan = lake.run(&format!("EXPLAIN {query}")).await.pop().unwrap();
    let scanned: Vec<_> = plan.split("table=main.").skip(1).map(|rest| &rest[..5]).collect();
    assert_eq!((scanned, lake.one(query).await), (vec!["towns", "shops", "sales"], "1000".into()));
}
