//! Any mix of JSON values reads the same, whole and by path, however it is stored.

use std::collections::HashMap;
use std::ops::Range;

use rowlake::Lake;
use serde_json::{Value, json};

use super::{assert_same, give, parsed, shredded};
use crate::support::{Place, Seed, Sql, assert_sound, seeds};

const KEYS: [&str; 4] = ["a", "b", "c", "value"];

/// Each path as SQL spells it, and as a JSON pointer.
pub const PATHS: [(&str, &str); 9] = [
    ("v", ""),
    ("v.a", "/a"),
    ("v.b", "/b"),
    ("v.c", "/c"),
    ("v.a.b", "/a/b"),
    ("v.b.value", "/b/value"),
    ("v.c[1]", "/c/0"),
    ("v.a[2].a", "/a/1/a"),
    ("v.never", "/never"),
];

/// What the values at one path of a file mostly are.
enum Habit {
    Scalar(i64),
    List(Box<Habit>),
    Object(Vec<Habit>),
}

impl Habit {
    fn new(seed: &mut Seed, depth: usize) -> Self {
        match seed.within(0..10) {
            0 if depth < 3 => Self::List(Self::new(seed, depth + 1).into()),
            kind if kind < [10, 4, 2, 0][depth] => Self::Object(KEYS.map(|_| Self::new(seed, depth + 1)).into()),
            _ => Self::Scalar(seed.within(0..5)),
        }
    }

    /// So many in a hundred values are of any other shape. Numbers rise with the `row`, so that bounds can prune.
    fn value(&self, seed: &mut Seed, row: i64, strays: i64) -> Value {
        if seed.percent(strays) {
            let odd =
                json!([null, {}, [], "", "é\"\n", i64::MIN, i64::MAX, -1, 0, 1e100, [null], {"A": 1}, {"a": null}]);
            let shaped = Self::new(seed, 1).value(seed, 1000 - row, 0);
            return if seed.percent(50) { shaped } else { seed.pick(odd.as_array().unwrap()).clone() };
        }
        match self {
            Self::Scalar(0) => json!(row),
            Self::Scalar(1) => json!(row as f64 / 4.0),
            Self::Scalar(2) => json!(row.to_string()),
            Self::Scalar(3) => json!(format!("{row} {}", "long ".repeat(row as usize % 20))),
            Self::Scalar(_) => json!(seed.percent(50)),
            Self::List(item) => (0..seed.within(0..3)).map(|_| item.value(seed, row, strays)).collect(),
            Self::Object(fields) => {
                let field = |(key, field): (_, &Self)| seed.percent(85).then(|| (key, field.value(seed, row, strays)));
                KEYS.into_iter().zip(fields).filter_map(field).collect()
            }
        }
    }
}

/// Values, and the ranges of them that are each to be one write.
pub fn mix(seed: &mut Seed) -> (Vec<Value>, Vec<Range<usize>>) {
    let (mut values, mut writes) = (Vec::new(), Vec::new());
    for (count, strays) in [(3, 30), (250, 0), (60, 10), (350, 1), (120, 30)] {
        let (habit, rows) = (Habit::new(seed, 0), values.len()..values.len() + count);
        values.extend(rows.clone().map(|row| habit.value(seed, row as i64, strays)));
        writes.push(rows);
    }
    (values, writes)
}

/// The statements that make `t` of `given`.
pub fn filling(writes: &[Range<usize>]) -> String {
    let insert = |Range { start, end }: &Range<usize>| {
        format!("; INSERT INTO t SELECT id, j::VARIANT FROM given WHERE id >= {start} AND id < {end} ORDER BY id")
    };
    "CREATE TABLE t (id BIGINT, v VARIANT)".to_owned() + &String::from_iter(writes.iter().map(insert))
}

pub fn at(values: &[Value], pointer: &str) -> Vec<Value> {
    values.iter().map(|value| value.pointer(pointer).cloned().unwrap_or_default()).collect()
}

/// A whole float is in one group with its integer, and is shown as that.
fn as_key(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(as_key).collect(),
        Value::Object(members) => members.into_iter().map(|(key, value)| (key, as_key(value))).collect(),
        Value::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
            Some(float) if float.fract() == 0.0 && float.abs() < 1e18 => json!(float as i64),
            _ => number.into(),
        },
        other => other,
    }
}

/// `t` has these values, which are also those of `given`. Casts and filters must give what they give without a stored variant.
pub async fn assert_holds(lake: &Lake, seed: &mut Seed, values: &[Value], when: &str) {
    for (path, pointer) in PATHS {
        let found = parsed(lake.run(&format!("SELECT {path}::JSON FROM t ORDER BY id")).await);
        assert_same(&found, &at(values, pointer), &format!("{path} {when}"));

        let mut groups = HashMap::<Value, usize>::new();
        at(values, pointer).into_iter().for_each(|value| *groups.entry(as_key(value)).or_default() += 1);
        let found = format!(
            "SELECT '[' || coalesce(k::JSON::VARCHAR, 'null') || ',' || n || ']' FROM (SELECT {path} AS k, count(*) AS n FROM t GROUP BY 1)"
        );
        let found = parsed(lake.run(&found).await);
        assert_eq!(found.len(), groups.len(), "groups of {path} {when}");
        for group in found {
            assert_eq!(group[1], groups[&group[0]], "the group {group} of {path} {when}");
        }

        let casts = ["VARCHAR", "BIGINT", "TINYINT", "DOUBLE", "FLOAT", "DECIMAL(9, 1)", "BOOLEAN", "DATE"];
        let casts = casts.map(|ty| format!("TRY_CAST({path} AS {ty})"));
        let (number, cast) = (seed.within(0..800), seed.pick(&casts[1..6]));
        let (comparison, other) = (seed.pick(["=", "<", ">=", "<>"]), seed.pick(PATHS).0);
        let filters = [
            format!("{cast} {comparison} {}", seed.pick([number, number / 8])),
            format!("{path} {comparison} '{number}'"),
            format!("{path} IS NULL AND {other} IS NOT NULL"),
            format!("TRY_CAST({path} AS DOUBLE) < {number} OR TRY_CAST({other} AS BOOLEAN)"),
        ];
        let filtered = seed.sample(filters, 2).into_iter().map(|filter| ("id".to_owned(), filter));
        for (columns, filter) in filtered.chain([(casts.join(", "), "true".to_owned())]) {
            let query = |from| format!("SELECT {columns} FROM {from} WHERE {filter} ORDER BY id");
            let expected = lake.run(&query("(SELECT id, j::VARIANT AS v FROM given)")).await;
            assert_same(&lake.run(&query("t")).await, &expected, &format!("{} {when}", query("t")));
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn any_values_read_the_same_however_they_are_stored() {
    for mut seed in seeds() {
        let (place, (mut values, writes)) = (Place::sqlite(), mix(&mut seed));
        let lake = place.with("CALL set_option('parquet_row_group_size', 100)").await;
        give(&lake, &values).await;
        lake.run(&filling(&writes)).await;
        let files = shredded(&lake, "t").await;
        assert!(files.iter().any(Vec::is_empty) && !files.iter().all(Vec::is_empty), "{files:?}");
        assert_holds(&lake, &mut seed, &values, "as written").await;

        let step = seed.within(2..9) as usize;
        lake.run(&format!("UPDATE t SET v = v.a WHERE id % {step} = 0; UPDATE t SET id = id WHERE v.b IS NULL")).await;
        values.iter_mut().step_by(step).for_each(|value| *value = value["a"].clone());
        lake.run("DELETE FROM t WHERE id >= 750").await;
        values.truncate(750);
        give(&lake, &values).await;
        assert_holds(&lake, &mut seed, &values, "once updated").await;

        lake.run("CALL lake.merge_adjacent_files(); CALL lake.rewrite_data_files(delete_threshold => 0)").await;
        assert_holds(&place.open().await, &mut seed, &values, "once compacted").await;
        assert_sound(&lake).await;
    }
}
