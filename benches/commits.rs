//! One-row commits, against bare prepared SQL that makes the same catalog writes.
//!
//! The floor writes to a lake of its own, made by Rowlake, so it has the same tables, indexes and
//! durability. It checks nothing and converts nothing. On PostgreSQL it is a single statement, as
//! ours is. Afterwards Rowlake reads every lake, and all must hold the same rows.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowlake::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use rowlake::arrow::util::pretty::pretty_format_batches;
use rowlake::{Lake, Session};
use sqlx::Connection;

/// The writers take turns in short rounds, so that a slow spell of the disk hits them all.
const ROUNDS: i64 = 40;
const COMMITS_PER_ROUND: i64 = 100;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// What a commit of row `$1`, with the time `$2`, writes. Row 0 is there from the start, at snapshot 1.
const WRITES: [&str; 6] = [
    "INSERT INTO ducklake_snapshot VALUES ($1 + 1, $2::timestamptz, 1, 2, $1 + 1)",
    "INSERT INTO ducklake_snapshot_changes VALUES ($1 + 1, 'inlined_insert:1', NULL, NULL, NULL)",
    "INSERT INTO ducklake_inlined_data_1_1 VALUES ($1, $1 + 1, NULL, $1, 'click', 0.5)",
    "UPDATE ducklake_table_stats SET record_count = $1 + 1, next_row_id = $1 + 1 WHERE table_id = 1",
    "UPDATE ducklake_table_column_stats SET max_value = CAST($1 AS VARCHAR) WHERE table_id = 1 AND column_id = 1",
    "UPDATE rowlake_committer SET attempt = $1 WHERE committer_id = 'floor'",
];

enum Writer {
    Sqlite(Box<rusqlite::Connection>, [String; 6]),
    Postgres(sqlx::PgConnection, String),
    Append(Lake),
    Insert(Box<Session>),
}

impl Writer {
    async fn floor(catalog: &str) -> Result<Self> {
        const RECORD: &str = "INSERT INTO rowlake_committer VALUES ('floor', 0, 0)";
        let Some((url, schema)) = catalog.split_once("schema=") else {
            let database = rusqlite::Connection::open(catalog)?;
            database.execute_batch(&format!("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; {RECORD}"))?;
            return Ok(Self::Sqlite(
                database.into(),
                WRITES.map(|sql| sql.replace("::timestamptz", "").replace('$', "?")),
            ));
        };
        let mut client = sqlx::PgConnection::connect(&url[..url.len() - 1]).await?;
        let settings = format!(
            "SET search_path TO {schema}; SET synchronous_commit = on; SET plan_cache_mode = force_generic_plan; {RECORD}"
        );
        sqlx::raw_sql(sqlx::AssertSqlSafe(settings)).execute(&mut client).await?;
        let parts: Vec<_> = WRITES.iter().enumerate().map(|(index, sql)| format!("w{index} AS ({sql})")).collect();
        Ok(Self::Postgres(client, format!("WITH {} SELECT 1", parts.join(", "))))
    }

    async fn commit(&mut self, id: i64) -> Result<()> {
        let now = || chrono::Utc::now().naive_utc().to_string() + "+00";
        match self {
            Self::Sqlite(database, writes) => {
                database.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
                database.prepare_cached(&writes[0])?.execute((id, now()))?;
                for write in &writes[1..] {
                    database.prepare_cached(write)?.execute([id])?;
                }
                database.prepare_cached("COMMIT")?.execute([])?;
            }
            Self::Postgres(client, sql) => {
                sqlx::query(sqlx::AssertSqlSafe(sql.as_str())).bind(id).bind(now()).execute(client).await?;
            }
            Self::Append(lake) => {
                lake.append(
                    "t",
                    RecordBatch::try_from_iter([
                        ("id", Arc::new(Int64Array::from(vec![id])) as ArrayRef),
                        ("kind", Arc::new(StringArray::from(vec!["click"]))),
                        ("value", Arc::new(Float64Array::from(vec![0.5]))),
                    ])?,
                )
                .await?;
            }
            Self::Insert(session) => drop(session.sql(&format!("INSERT INTO t VALUES ({id}, 'click', 0.5)")).await?),
        }
        Ok(())
    }
}

/// Times the floor, `append` and INSERT, each on the lake at `catalog(name)`.
async fn compare(label: &str, folder: &Path, catalog: impl Fn(&str) -> String) -> Result<()> {
    let open =
        async |name: &str| Lake::builder(catalog(name)).with_data_path(folder.join(label).join(name)).open().await;
    let names = ["floor", "append", "sql"];
    let mut lakes = Vec::new();
    for name in names {
        let lake = open(name).await?;
        lake.session().sql("CREATE TABLE t AS SELECT 0 AS id, 'click' AS kind, 0.5 AS value").await?;
        lakes.push(lake);
    }
    let mut writers = [
        Writer::floor(&catalog("floor")).await?,
        Writer::Append(lakes[1].clone()),
        Writer::Insert(lakes[2].session().into()),
    ];

    let mut times: [Vec<Duration>; 3] = Default::default();
    for round in 0..=ROUNDS {
        for (writer, times) in writers.iter_mut().zip(&mut times) {
            for id in round * COMMITS_PER_ROUND + 1..=(round + 1) * COMMITS_PER_ROUND {
                let started = Instant::now();
                writer.commit(id).await?;
                // The first round warms up.
                times.extend((round > 0).then(|| started.elapsed()));
            }
        }
    }

    let rows = (ROUNDS + 1) * COMMITS_PER_ROUND + 1;
    let check = format!(
        "SELECT count(*) = {rows} AND count(DISTINCT id) = {rows} AND (SELECT id FROM current_snapshot()) = {rows} AS ok FROM t \
         WHERE kind = 'click' AND value = 0.5"
    );
    for (name, lake) in names.into_iter().zip(lakes) {
        lake.close().await?;
        let answer =
            pretty_format_batches(&open(name).await?.session().sql(&check).await?.collect().await?)?.to_string();
        if !answer.contains("true") {
            return Err(format!("{label}: the {name} lake does not hold the rows that were written").into());
        }
    }

    let [floor, append, insert] = times.map(|mut times| {
        times.sort();
        let mean = times.iter().sum::<Duration>() / times.len() as u32;
        [times[times.len() / 2], mean].map(|time| time.as_secs_f64() * 1e6)
    });
    for (writer, [median, mean]) in [("bare SQL", floor), ("`lake.append`", append), ("`INSERT` as text", insert)] {
        println!(
            "| {label} | {writer} | {median:.0} µs | {mean:.0} µs | {:.2}x | {:.2}x |",
            median / floor[0],
            mean / floor[1]
        );
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let url =
        std::env::var("ROWLAKE_TEST_POSTGRES").map_err(|_| "ROWLAKE_TEST_POSTGRES is not set: use benches/run")?;
    let folder = tempfile::tempdir()?;
    let (run, separator) = (uuid::Uuid::new_v4().simple(), if url.contains('?') { '&' } else { '?' });
    println!("| Catalog | Writer | Median | Mean | Median to bare SQL | Mean to bare SQL |\n|---|---|---|---|---|---|");
    compare("SQLite", folder.path(), |name| folder.path().join(format!("{name}.sqlite")).display().to_string()).await?;
    compare("PostgreSQL", folder.path(), |name| format!("{url}{separator}schema=bench_{name}_{run}")).await
}
