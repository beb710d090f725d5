//! Rowlake and its two floors as a process that `benches/compare` drives: a JSON request on each line of
//! input, and a reply on each line of output. `compare/peer.py` answers the same requests for the peers.
//!
//! With the arguments `soak CATALOG` it runs the soak instead, which spares a second link.

mod floor;
mod load;
mod soak;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::time::Instant;

use rowlake::arrow::array::{AsArray, RecordBatch};
use rowlake::arrow::compute::sum;
use rowlake::arrow::datatypes::Int64Type;
use rowlake::arrow::ipc::reader::FileReader;
use rowlake::arrow::util::display::array_value_to_string;
use rowlake::cluster::{Cluster, Executor, Node, Scheduler};
use rowlake::datafusion::prelude::SessionContext;
use rowlake::{Lake, Prepared, Session};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};

use floor::Floor;
use load::{Load, Writing};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
enum Request {
    Open {
        catalog: String,
        schema: Option<String>,
        files: String,
        memory_limit: Option<usize>,
    },
    OpenFloor {
        catalog: String,
        schema: Option<String>,
    },
    /// Plain DataFusion, with each table a folder of Parquet files.
    OpenFolders {
        tables: BTreeMap<String, PathBuf>,
    },
    /// Makes this process a cluster's scheduler, or with the address of one its executor. Answers with its own.
    Node {
        scheduler: Option<String>,
    },
    /// Runs the open lake's SQL on a cluster from now on.
    UseCluster {
        scheduler: String,
    },
    Run {
        statements: Vec<String>,
    },
    /// Runs a prepared statement with each of some values for its one parameter.
    Fetch {
        statement: String,
        values: Vec<i64>,
    },
    /// Commits a row to table `t` for each id, without SQL text.
    Commit {
        ids: Vec<i64>,
    },
    /// The same, where the ids are keys.
    Upsert {
        ids: Vec<i64>,
    },
    /// Reads an Arrow IPC file into memory. Then it times appending that to a new table, and collecting the table again.
    RoundTrip {
        table: String,
        file: PathBuf,
    },
    /// Answers with the keys that have been indexed, and the bytes that took.
    Indexes,
    Start(Writing),
    Stop,
}

#[derive(Default, Serialize)]
struct Reply {
    /// Of each operation that succeeded.
    seconds: Vec<f64>,
    /// Each statement's rows.
    answers: Vec<Vec<Vec<String>>>,
    failures: u64,
}

impl Reply {
    async fn time<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let started = Instant::now();
        let outcome = work.await?;
        self.seconds.push(started.elapsed().as_secs_f64());
        Ok(outcome)
    }
}

enum Engine {
    Unopened,
    Lake(Lake, Box<Session>),
    Floor(Floor),
    DataFusion(SessionContext),
    Node { _running: Node },
}

impl Engine {
    async fn run(&mut self, sql: &str) -> Result<Vec<RecordBatch>> {
        Ok(match self {
            Self::Lake(_, session) => match session.execute(sql, &[]).await? {
                rowlake::Output::Rows(rows) => rows.collect().await?,
                _ => Vec::new(),
            },
            Self::DataFusion(context) => context.sql(sql).await?.collect().await?,
            _ => return Err("this engine runs no SQL".into()),
        })
    }

    async fn commit(&mut self, id: i64) -> Result<()> {
        match self {
            Self::Floor(floor) => floor.commit(id).await,
            _ => Ok(self.lake()?.append("t", load::row(id)?).await.map(drop)?),
        }
    }

    fn lake(&self) -> Result<&Lake> {
        if let Self::Lake(lake, _) = self { Ok(lake) } else { Err("no lake is open".into()) }
    }
}

fn spell(batches: &[RecordBatch]) -> Result<Vec<Vec<String>>> {
    let rows = batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)));
    rows.map(|(batch, row)| batch.columns().iter().map(|column| Ok(array_value_to_string(column, row)?)).collect())
        .collect()
}

async fn answer(request: Request, engine: &mut Engine, load: &mut Option<Load>) -> Result<Reply> {
    let mut reply = Reply::default();
    match request {
        Request::Open { catalog, schema, files, memory_limit } => {
            let mut builder = Lake::builder(catalog).with_data_path(files);
            builder = schema.into_iter().fold(builder, |builder, schema| builder.with_catalog_schema(schema));
            builder = memory_limit.into_iter().fold(builder, |builder, limit| builder.with_memory_limit(limit));
            if let Ok(earlier) = engine.lake() {
                earlier.close().await?;
            }
            let lake = reply.time(async { Ok(builder.open().await?) }).await?;
            *engine = Engine::Lake(lake.clone(), lake.session().into());
        }
        Request::OpenFloor { catalog, schema } => *engine = Engine::Floor(Floor::open(&catalog, schema).await?),
        Request::OpenFolders { tables } => {
            let context = SessionContext::new();
            for (name, folder) in tables {
                context.register_parquet(name, folder.to_string_lossy(), Default::default()).await?;
            }
            *engine = Engine::DataFusion(context);
        }
        Request::Node { scheduler } => {
            let node = match scheduler {
                Some(scheduler) => Executor::default().with_threads(1).start(&scheduler).await?,
                None => Scheduler::default().start().await?,
            };
            reply.answers.push(vec![vec![node.address().to_string()]]);
            *engine = Engine::Node { _running: node };
        }
        Request::UseCluster { scheduler } => {
            let lake = engine.lake()?.clone();
            *engine = Engine::Lake(lake.clone(), Cluster::connect(&scheduler).await?.session(&lake).into());
        }
        Request::Run { statements } => {
            for sql in statements {
                let batches = reply.time(engine.run(&sql)).await?;
                reply.answers.push(spell(&batches)?);
            }
        }
        Request::Fetch { statement, values } => {
            let (statement, mut session) = (Prepared::new(&statement)?, engine.lake()?.session());
            for value in values {
                let batches = reply.time(async { Ok(session.fetch(&statement, &[value.into()]).await?) }).await?;
                reply.answers.push(spell(&batches)?);
            }
        }
        Request::Commit { ids } => {
            for id in ids {
                reply.time(engine.commit(id)).await?;
            }
        }
        Request::Upsert { ids } => {
            for id in ids {
                reply.time(async { Ok(engine.lake()?.upsert("t", load::row(id)?).await?) }).await?;
            }
        }
        Request::RoundTrip { table, file } => {
            let rows: Vec<_> = FileReader::try_new(File::open(file)?, None)?.collect::<std::result::Result<_, _>>()?;
            engine.run(&format!("CREATE TABLE {table} AS FROM t LIMIT 0")).await?;
            reply.time(async { Ok(engine.lake()?.append(&table, rows.clone()).await?) }).await?;
            let back = reply.time(engine.run(&format!("FROM {table}"))).await?;
            let ids = back.iter().filter_map(|batch| sum(batch.column(0).as_primitive::<Int64Type>()));
            let count: usize = back.iter().map(RecordBatch::num_rows).sum();
            reply.answers.push(vec![vec![count.to_string(), ids.sum::<i64>().to_string()]]);
        }
        Request::Indexes => {
            let metrics = engine.lake()?.metrics();
            reply.answers.push(vec![vec![metrics.keys_indexed.to_string(), metrics.index_bytes.to_string()]]);
        }
        Request::Start(writing) => *load = Some(Load::start(engine.lake()?, writing)),
        Request::Stop => reply = load.take().ok_or("no writers are running")?.stop().await?,
    }
    Ok(reply)
}

#[tokio::main]
async fn main() -> Result<()> {
    if std::env::args().nth(1).is_some_and(|command| command == "soak") {
        return soak::run(&std::env::args().nth(2).unwrap_or_default()).await;
    }
    let (mut lines, mut engine, mut load) = (BufReader::new(tokio::io::stdin()).lines(), Engine::Unopened, None);
    while let Some(line) = lines.next_line().await? {
        let reply = answer(serde_json::from_str(&line)?, &mut engine, &mut load).await?;
        println!("{}", serde_json::to_string(&reply)?);
    }
    if let Ok(lake) = engine.lake() {
        lake.close().await?;
    }
    Ok(())
}
