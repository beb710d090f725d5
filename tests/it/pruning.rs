//! Pruning never changes an answer: random filters give the same rows from a lake's table, with
//! all its pruning, as from a copy in memory, which has none.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use rowlake::datafusion::datasource::MemTable;
use rowlake::datafusion::prelude::SessionContext;

use crate::support::{Place, Sql, files_kept, runner};

on_both!(pruning_changes_no_answer);

/// Each column with the values that both its rows and its filters draw on.
fn columns() -> Vec<(&'static str, Vec<String>)> {
    let plain = |values: &[&str]| values.iter().map(|value| (*value).to_owned()).collect::<Vec<_>>();
    let typed =
        |ty: &str, values: &[&str]| values.iter().map(|value| format!("CAST('{value}' AS {ty})")).collect::<Vec<_>>();
    let long = |end: &str| format!("'{}{end}'", "é".repeat(127));
    let moments = [
        "1969-12-31 23:59:59.999999",
        "2024-01-01 00:00:00",
        "2024-01-01 00:00:00.000001",
        "2024-01-31 23:30:00",
        "2024-03-01 12:00:00",
        "2025-01-01 00:30:00",
    ];
    vec![
        ("i", plain(&["-100", "-1", "0", "1", "2", "3", "100"])),
        ("u", plain(&["0", "1", "200"])),
        ("f", typed("DOUBLE", &["-inf", "-1.5", "-0.0", "0.0", "0.1", "0.10000000149011612", "1", "inf", "NaN"])),
        ("s", [plain(&["''", "'a'", "'b'", "'NULL'"]), ["", "a", "ééa", "ééb", "😀😀"].map(long).into()].concat()),
        ("ts", typed("TIMESTAMP", &moments)),
        ("day", typed("DATE", &["1969-12-31", "2024-01-01", "2024-02-29", "2024-03-01", "2025-01-01"])),
        ("d", typed("DECIMAL(4,1)", &["-0.5", "0", "12.5"])),
        ("added", plain(&["7", "42", "200"])),
    ]
}

const CHANGES: [&str; 21] = [
    "ALTER TABLE t SET PARTITIONED BY (bucket(3, i))",
    "ALTER TABLE t SET PARTITIONED BY (bucket(2, u), bucket(2, f))",
    "ALTER TABLE t SET PARTITIONED BY (bucket(3, s), bucket(2, d))",
    "ALTER TABLE t SET PARTITIONED BY (month(ts))",
    "ALTER TABLE t SET PARTITIONED BY (year(day), hour(ts))",
    "ALTER TABLE t SET PARTITIONED BY (day(day), bucket(2, ts))",
    "ALTER TABLE t SET PARTITIONED BY (f, u)",
    "ALTER TABLE t SET PARTITIONED BY (s, day)",
    "ALTER TABLE t RESET PARTITIONED BY",
    "ALTER TABLE t SET SORTED BY (f DESC, s)",
    "ALTER TABLE t SET SORTED BY (ts)",
    "ALTER TABLE t ALTER i TYPE BIGINT",
    "ALTER TABLE t ALTER u TYPE INT",
    "ALTER TABLE t ALTER f TYPE DOUBLE",
    "ALTER TABLE t ALTER d TYPE DECIMAL(20,3)",
    "ALTER TABLE t ALTER day TYPE TIMESTAMP",
    "ALTER TABLE t DROP added, ADD added INT DEFAULT 42",
    "ALTER TABLE t DROP added, ADD added INT",
    "ALTER TABLE t RENAME i TO x, RENAME added TO i, RENAME i TO added, RENAME x TO i",
    "DELETE FROM t WHERE n % 5 = 0",
    "CALL flush_inlined_data()",
];

fn draw<T>(runner: &mut TestRunner, strategy: impl Strategy<Value = T>) -> T {
    strategy.new_tree(runner).unwrap().current()
}

/// An insert whose columns each take only a few of their values, so that its files have narrow bounds.
fn insert(runner: &mut TestRunner, next: &mut usize) -> String {
    let narrow =
        |(_, values): (_, Vec<String>)| prop::collection::vec(select([values, vec!["NULL".into()]].concat()), 1..4);
    let choices: Vec<_> =
        draw(runner, columns().into_iter().map(narrow).collect::<Vec<_>>()).into_iter().map(select).collect();
    let rows: Vec<_> = draw(runner, prop::collection::vec(choices, 1..14))
        .iter()
        .map(|row| {
            *next += 1;
            format!("({next}, {})", row.join(", "))
        })
        .collect();
    format!("INSERT INTO t VALUES {}", rows.join(", "))
}

fn filters() -> impl Strategy<Value = String> {
    let test = select(columns()).prop_flat_map(|(name, values)| {
        (
            select(values.clone()),
            select(values),
            select(vec!["=", "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM"]),
            0..10,
        )
            .prop_map(move |(a, b, op, form)| match form {
                0 => format!("{name} IS NULL"),
                1 => format!("{name} IN ({a}, {b})"),
                2 => format!("{name} BETWEEN {a} AND {b}"),
                3 => format!("{a} {op} {name}"),
                4 if name == "s" => format!("s LIKE {a} || '%'"),
                4 if name == "ts" => format!("date_part('month', ts) {op} 1"),
                _ => format!("{name} {op} {a}"),
            })
    });
    test.prop_recursive(2, 4, 2, |inner| {
        prop_oneof![
            (inner.clone(), select(vec!["AND", "AND", "OR"]), inner.clone())
                .prop_map(|(a, op, b)| format!("({a}) {op} ({b})")),
            inner.prop_map(|filter| format!("NOT ({filter})")),
        ]
    })
}

async fn pruning_changes_no_answer(place: Place) {
    let (mut runner, seed) = runner();
    let (mut pruned, mut matched) = (0, 0);
    for _ in 0..4 {
        let place = place.another();
        let lake = place.with("CREATE TABLE t (n INT, i TINYINT, u UTINYINT, f FLOAT, s VARCHAR, ts TIMESTAMP, day DATE, d DECIMAL(4,1), added INT)
            TBLPROPERTIES (data_inlining_row_limit = 3, parquet_row_group_size = 4, rowlake_bloom_filter_columns = 'i, f, s, d, ts')").await;
        let mut next = 0;
        for _ in 0..14 {
            let change = draw(&mut runner, select(&CHANGES[..]));
            if let Err(refusal) = lake.attempt(change).await {
                assert!(refusal.to_string().contains("change the partitioning first"), "{change}: {refusal}");
                lake.run(&format!("ALTER TABLE t RESET PARTITIONED BY; {change}")).await;
            }
            lake.run(&insert(&mut runner, &mut next)).await;
        }
        let rows = lake.session().sql("FROM t").await.unwrap().collect().await.unwrap();
        let context = SessionContext::new();
        context.register_table("unpruned", Arc::new(MemTable::try_new(rows[0].schema(), vec![rows]).unwrap())).unwrap();
        lake.register(&context, "warm").unwrap();
        place.open().await.register(&context, "fresh").unwrap();
        let all_files = files_kept(&context, "SELECT n FROM warm.main.t").await;

        for round in 0..60 {
            let (filter, table) = (draw(&mut runner, filters()), ["warm.main.t", "fresh.main.t"][round % 2]);
            let query = |table| format!("SELECT n FROM {table} WHERE {filter} ORDER BY n");
            let expected = context.run(&query("unpruned")).await;
            assert_eq!(context.run(&query(table)).await, expected, "seed {seed}: {}", query(table));
            matched += usize::from(!expected.is_empty());
            pruned += usize::from(!expected.is_empty() && files_kept(&context, &query(table)).await != all_files);
        }
    }
    assert!(
        matched > 100 && pruned > 50,
        "seed {seed}: {matched} filters matched rows, and {pruned} of those pruned files"
    );
}
