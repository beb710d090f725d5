//! A service left to itself: 16 writers, an updater and two readers, with the scheduler on and a
//! one-minute retention. No write may fail, every acknowledged row has to be there once, and files,
//! catalog and memory have to level off.
//!
//! No row is deleted. The readers check sums while the writers run, and a fresh handle checks each row at the end.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use rowlake::{Batches, Lake, Pool, Schedule};
use sqlx::Connection;
use tokio::task::JoinSet;

use crate::Result;

const WRITERS: usize = 16;
const MINUTE: Duration = Duration::from_secs(60);
const MINUTES: u32 = 10;
const COUNTERS: u64 = 10_000;
/// How much higher a median may be in the last three minutes than in any earlier three. Peaks would not tell
/// growth from one large merge.
const LEVEL: f64 = 1.1;
/// The least share of the first minute's work that each minute must do, or a stall would pass for levelling off.
/// An update reads every file of its table, and so takes about twice as long just before a merge.
const PACE: f64 = 0.25;

#[derive(serde::Serialize)]
struct Event {
    writer: usize,
    number: u64,
    text: String,
}

/// What the lake has acknowledged.
#[derive(Default)]
struct Progress {
    stop: AtomicBool,
    rows: [AtomicU64; WRITERS],
    updates: AtomicU64,
    checks: AtomicU64,
}

async fn write(lake: Lake, progress: Arc<Progress>, writer: usize) -> Result<()> {
    while !progress.stop.load(SeqCst) {
        let number = progress.rows[writer].load(SeqCst);
        lake.append("events", Batches::from_rows([Event { writer, number, text: format!("event {number}") }])?).await?;
        progress.rows[writer].store(number + 1, SeqCst);
    }
    Ok(())
}

async fn update(lake: Lake, progress: Arc<Progress>) -> Result<()> {
    while !progress.stop.load(SeqCst) {
        let id = progress.updates.load(SeqCst) * 7919 % COUNTERS;
        lake.session().sql_with_params("UPDATE counters SET n = n + 1 WHERE id = $1", &[id.into()]).await?;
        progress.updates.fetch_add(1, SeqCst);
    }
    Ok(())
}

/// Each writer's numbers have to run without a gap or a repeat, up to what it was told is written.
async fn check(lake: &Lake, progress: &Progress) -> Result<()> {
    let (told, updates) = (progress.rows.each_ref().map(|rows| rows.load(SeqCst)), progress.updates.load(SeqCst));
    let mut session = lake.session();
    let runs: Vec<(usize, u64, u64, u64)> =
        session.query("SELECT writer, max(number), count(*), sum(number) FROM events GROUP BY writer", &[]).await?;
    for (writer, told) in told.into_iter().enumerate().filter(|(_, told)| *told > 0) {
        match runs.iter().find(|run| run.0 == writer) {
            Some(&(_, last, rows, sum))
                if rows >= told
                    && last <= progress.rows[writer].load(SeqCst)
                    && rows == last + 1
                    && sum == last * rows / 2 => {}
            run => return Err(format!("writer {writer} was told of {told} rows, and the lake has {run:?}").into()),
        }
    }
    let counters: Vec<(u64, u64)> = session.query("SELECT count(*), sum(n) FROM counters", &[]).await?;
    if counters[0].0 != COUNTERS || !(updates..=progress.updates.load(SeqCst) + 1).contains(&counters[0].1) {
        return Err(format!("after {updates} updates the counters have {counters:?}").into());
    }
    progress.checks.fetch_add(1, SeqCst);
    Ok(())
}

async fn read(lake: Lake, progress: Arc<Progress>) -> Result<()> {
    while !progress.stop.load(SeqCst) {
        check(&lake, &progress).await?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

enum Catalog {
    Sqlite(PathBuf),
    Postgres { url: String, schema: String },
}

impl Catalog {
    async fn open(&self, files: &Path) -> Result<Lake> {
        let builder = match self {
            Self::Sqlite(file) => Lake::builder(file.display().to_string()),
            Self::Postgres { url, schema } => Lake::builder(url).with_catalog_schema(schema),
        };
        Ok(builder.with_data_path(files).with_pool(Pool::new(1)).open().await?)
    }

    /// Its size on disk, with indexes, and with SQLite's log.
    async fn bytes(&self) -> Result<u64> {
        match self {
            Self::Sqlite(file) => Ok(file.metadata()?.len() + file.with_extension("sqlite-wal").metadata()?.len()),
            Self::Postgres { url, schema } => {
                let size = "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class \
                            WHERE relkind = 'r' AND relnamespace = $1::regnamespace";
                let mut client = sqlx::PgConnection::connect(url).await?;
                Ok(sqlx::query_scalar::<_, i64>(size).bind(schema).fetch_one(&mut client).await?.try_into()?)
            }
        }
    }
}

/// Each with how far it swings by design: in both tables up to eight files wait to be merged.
const MEASURES: [(&str, u64); 3] = [("the number of files", 16), ("the catalog's size", 0), ("resident memory", 0)];

/// The measures now, sizes in MiB.
async fn sample(catalog: &Catalog, files: &Path) -> Result<[u64; 3]> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    let kibibytes: u64 = resident.ok_or("/proc/self/status has no VmRSS")?.trim().parse()?;
    let files = glob::glob(&format!("{}/**/*.parquet", files.display()))?.count();
    Ok([files as u64, catalog.bytes().await? >> 20, kibibytes >> 10])
}

fn median_and_peak(samples: &[[u64; 3]], measure: usize) -> (u64, u64) {
    let mut values: Vec<_> = samples.iter().map(|sample| sample[measure]).collect();
    values.sort_unstable();
    (values[values.len() / 2], values[values.len() - 1])
}

/// Lets the service run, and gives each minute's samples.
async fn serve(lake: &Lake, catalog: &Catalog, files: &Path, progress: &Arc<Progress>) -> Result<Vec<Vec<[u64; 3]>>> {
    let keeper = lake.maintain(Schedule::default().with_retention(MINUTE).with_file_retention(MINUTE));
    let mut tasks = JoinSet::new();
    for writer in 0..WRITERS {
        tasks.spawn(write(lake.clone(), progress.clone(), writer));
    }
    tasks.spawn(update(lake.clone(), progress.clone()));
    for _ in 0..2 {
        tasks.spawn(read(lake.clone(), progress.clone()));
    }

    println!(
        "| Minute | Rows | Updates | Checks | Files | Catalog, MiB | Memory, MiB | Of it cache |\n|---|---|---|---|---|---|---|---|"
    );
    let (started, mut minutes, mut totals) = (Instant::now(), Vec::new(), vec![[0; 3]]);
    for minute in 1..=MINUTES {
        let mut samples = Vec::new();
        while started.elapsed() < MINUTE * minute {
            tokio::time::sleep(Duration::from_secs(1)).await;
            tasks.try_join_next().transpose()?.transpose()?;
            lake.check_health().await?;
            samples.push(sample(catalog, files).await?);
        }
        let rows: u64 = progress.rows.iter().map(|rows| rows.load(SeqCst)).sum();
        let (updates, checks) = (progress.updates.load(SeqCst), progress.checks.load(SeqCst));
        let [files, size, memory] = [0, 1, 2].map(|measure| {
            let (median, peak) = median_and_peak(&samples, measure);
            format!("{median} ({peak})")
        });
        let cache = lake.metrics().cache_bytes >> 20;
        println!("| {minute} | {rows} | {updates} | {checks} | {files} | {size} | {memory} | {cache} |");
        minutes.push(samples);
        let (before, now) = (totals[totals.len() - 1], [rows, updates, checks]);
        totals.push(now);
        if (0..3).any(|work| (now[work] - before[work]) as f64 <= totals[1][work] as f64 * PACE) {
            return Err(format!("the work has slowed down in minute {minute}").into());
        }
    }
    progress.stop.store(true, SeqCst);
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    keeper.shutdown().await?;
    Ok(minutes)
}

async fn soak(catalog: Catalog, files: &Path) -> Result<()> {
    let (lake, progress) = (catalog.open(files).await?, Arc::default());
    let mut session = lake.session();
    session.sql("CREATE TABLE events (writer INTEGER, number BIGINT, text VARCHAR)").await?;
    session.sql(&format!("CREATE TABLE counters AS SELECT value AS id, 0 AS n FROM range({COUNTERS})")).await?;
    let minutes = serve(&lake, &catalog, files, &progress).await?;
    lake.close().await?;

    let lake = catalog.open(files).await?;
    check(&lake, &progress).await?;
    let rows = "SELECT writer, count(*), count(DISTINCT number) FILTER (WHERE text = 'event ' || number) \
                FROM events GROUP BY writer ORDER BY writer";
    let found: Vec<(usize, u64, u64)> = lake.session().query(rows, &[]).await?;
    let told: Vec<_> = progress
        .rows
        .iter()
        .map(|rows| rows.load(SeqCst))
        .enumerate()
        .map(|(writer, rows)| (writer, rows, rows))
        .collect();
    if found != told {
        return Err(format!("the writers were told {told:?}, and the lake has {found:?}").into());
    }
    if let Some(fault) = lake.verify(true).await?.pop() {
        return Err(fault.into());
    }

    for (measure, (name, swing)) in MEASURES.into_iter().enumerate() {
        let medians: Vec<_> = minutes.rchunks(3).map(|three| median_and_peak(&three.concat(), measure).0).collect();
        let (last, earlier) = (medians[0], medians[1..].iter().copied().max().unwrap_or(0));
        if last as f64 > (earlier as f64 * LEVEL).max((earlier + swing) as f64) {
            return Err(format!("{name} has not levelled off: its median went from {earlier} to {last}").into());
        }
    }
    Ok(())
}

/// Soaks one catalog, so that each has a process, and so a resident memory, of its own.
pub async fn run(catalog: &str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let catalog = match catalog {
        "sqlite" => Catalog::Sqlite(folder.path().join("lake.sqlite")),
        "postgres" => Catalog::Postgres {
            url: std::env::var("ROWLAKE_TEST_POSTGRES")?,
            schema: format!("soak_{}", uuid::Uuid::new_v4().simple()),
        },
        _ => return Err("name a catalog, sqlite or postgres, or use `benches/run soak`".into()),
    };
    soak(catalog, &folder.path().join("files")).await
}
