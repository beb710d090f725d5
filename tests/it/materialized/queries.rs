//! Random queries that can be kept incrementally, and random changes to their tables. DuckDB reads both alike.

use crate::support::Seed;

pub const TABLES: &str = "CREATE TABLE a (id BIGINT, k BIGINT, g VARCHAR, x BIGINT, f DOUBLE, j JSON); \
    CREATE TABLE b (k BIGINT PRIMARY KEY, g VARCHAR, x BIGINT)";

const AGGREGATES: [&str; 14] = [
    "count(x)",
    "count(*) FILTER (WHERE x > 3)",
    "sum(x)",
    "avg(x)",
    "avg(f / 10)",
    "sum(f / 10)",
    "min(g)",
    "max(f)",
    "var_samp(x)",
    "var_pop(f)",
    "stddev_samp(f)",
    "stddev_pop(x)",
    "count(DISTINCT x)",
    "count(DISTINCT g) FILTER (WHERE f > 1)",
];

/// Every query begins with the columns `k`, `g`, `x` and `f`, so any can be the input of another. `f` counts quarters, and
/// so its sums are exact.
pub fn view(seed: &mut Seed, earlier: &[String]) -> String {
    let rows = rows(seed, earlier, 2);
    if seed.percent(35) {
        return rows;
    }
    let more = String::from_iter((0..3).map(|number| format!(", {} AS m{number}", seed.pick(AGGREGATES))));
    let f = seed.pick(["sum", "min", "max"]);
    grouped(seed, &rows, &format!("{f}(f) AS f{more}"))
}

fn grouped(seed: &mut Seed, rows: &str, rest: &str) -> String {
    let (keys, by) = seed.pick([
        ("k, g", " GROUP BY k, g"),
        ("k % 3 AS k, max(g) AS g", " GROUP BY r.k % 3"),
        ("count(DISTINCT k) AS k, g", " GROUP BY g"),
        ("count(*) AS k, min(g) AS g", ""),
    ]);
    let (x, having) = (
        seed.pick(["count(*)", "sum(x)::BIGINT", "min(x)", "max(x)"]),
        seed.pick(["", "", " HAVING count(*) > 1", " HAVING max(r.x) < 9"]),
    );
    format!("SELECT {keys}, {x} AS x, {rest} FROM ({rows}) r{by}{having}")
}

fn rows(seed: &mut Seed, earlier: &[String], depth: u32) -> String {
    let inner = |seed: &mut Seed| rows(seed, earlier, depth.saturating_sub(1));
    match seed.within(0..if depth == 0 { 5 } else { 15 }) {
        0 | 1 => "SELECT k, g, x, f FROM a".to_owned(),
        2 => "SELECT k, j->>'$.tag' AS g, (j->>'n')::BIGINT AS x, f FROM a".to_owned(),
        3 if !earlier.is_empty() => format!("SELECT k, g, x, f FROM {}", seed.pick(earlier)),
        3 | 4 => "SELECT k, g, x, x::DOUBLE / 4 AS f FROM b".to_owned(),
        5 => format!("FROM ({}) WHERE {}", inner(seed), seed.pick(["x % 2 = 0", "g <> 'a' OR k IS NULL", "f < 2"])),
        6 => format!("SELECT k + 1 AS k, upper(g) AS g, coalesce(x, 0) - k AS x, f FROM ({})", inner(seed)),
        7 | 8 => format!("({}) UNION ALL ({})", inner(seed), inner(seed)),
        9 => format!("SELECT DISTINCT k % 4 AS k, g, x % 2 AS x, floor(f) AS f FROM ({})", inner(seed)),
        10 => {
            let rows = inner(seed);
            grouped(seed, &rows, "max(f) AS f")
        }
        _ => format!(
            "SELECT coalesce(l.k, r.k) AS k, r.g, l.x, coalesce(r.f, l.f) AS f FROM ({}) l {} JOIN ({}) r ON l.k = r.k{}",
            inner(seed),
            seed.pick(["INNER", "INNER", "LEFT", "LEFT", "RIGHT"]),
            inner(seed),
            seed.pick(["", " AND l.g = r.g", " AND l.x <= r.x"])
        ),
    }
}

/// An insert into `a` of rows with these ids.
pub fn insert(seed: &mut Seed, count: i64) -> String {
    let first = seed.within(0..1000);
    format!(
        "INSERT INTO a SELECT i, nullif(i * 7 % 13, 12), nullif(chr((97 + i % 4)::INT), 'd'), nullif(i * 5 % 11, 3), \
         nullif(i % 17, 5)::DOUBLE / 4, ('{{\"tag\": \"' || chr((97 + i % 3)::INT) || '\", \"n\": ' || (i % 7) || '}}')::JSON \
         FROM range({first}, {}) t(i)",
        first + count
    )
}

pub fn change(seed: &mut Seed) -> String {
    let (n, some) = (seed.within(0..11), format!("id % {} = {}", seed.pick([3, 7, 19]), seed.within(0..3)));
    match seed.within(0..20) {
        0..4 => insert(seed, 2),
        4..6 => insert(seed, 25),
        6..8 => format!("DELETE FROM a WHERE {some}"),
        8 => format!("DELETE FROM a WHERE x >= {} OR k = {n}", seed.within(8..12)),
        9..11 => format!("UPDATE a SET x = {n}, f = f + 0.25 WHERE {some}"),
        11 => format!("UPDATE a SET k = nullif({n}, 0), g = 'b' WHERE {some}"),
        12 => format!("UPDATE a SET x = x WHERE {some}"),
        13..17 => format!(
            "INSERT INTO b SELECT i, chr((97 + (i + {n}) % 3)::INT), nullif(i * {n} % 9, 0) FROM range({n}, {}) t(i) \
             ON CONFLICT (k) DO UPDATE SET g = excluded.g, x = excluded.x",
            n + seed.within(1..6)
        ),
        17 | 18 => format!("DELETE FROM b WHERE k % 5 = {}", n % 5),
        _ => format!("TRUNCATE {}", seed.pick(["a", "b"])),
    }
}
