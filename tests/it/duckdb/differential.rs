//! The lakes of the differential test, and the interfaces to them. The tests themselves are in `tests/differential`, and ask
//! for each step in a line of JSON.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use rowlake::arrow::util::display::{ArrayFormatter, FormatOptions};
use rowlake::datafusion::prelude::{SessionConfig, SessionContext};
use rowlake::{Lake, Server, Session};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::support::seeds;
use crate::support::variable;

/// Each of a run's seeds stands for so many lakes, with a hundred statements each.
const LAKES: u64 = 4;
const CASE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(300);

struct Interfaces {
    lake: Lake,
    session: Session,
    host: SessionContext,
    both: Session,
    server: JoinHandle<rowlake::Result<()>>,
}

impl Interfaces {
    async fn open() -> (Self, String) {
        let lake = Lake::temporary().await.unwrap();
        let host =
            SessionContext::new_with_config(SessionConfig::new().with_default_catalog_and_schema("lake", "main"));
        lake.register(&host, "lake").unwrap();
        let (listener, served) = (Server::default().bind("127.0.0.1:0").await.unwrap(), lake.clone());
        let address = listener.address().to_string();
        let server = tokio::spawn(async move { listener.serve(&served, std::future::pending()).await });
        (Self { session: lake.session(), both: lake.session_with(&host), host, server, lake }, address)
    }

    async fn run(&mut self, interface: &str, sql: &str) -> rowlake::Result<Vec<Vec<Option<String>>>> {
        let frame = match interface {
            "session" => self.session.sql(sql).await?,
            "both" => self.both.sql(sql).await?,
            _ => self.host.sql(sql).await?,
        };
        let (mut rows, options) = (Vec::new(), FormatOptions::new().with_null("NULL"));
        for batch in frame.collect().await? {
            let cell = |column: &rowlake::arrow::array::ArrayRef, row| {
                let is_valid = column.logical_nulls().is_none_or(|nulls| nulls.is_valid(row));
                is_valid.then(|| ArrayFormatter::try_new(column, &options).unwrap().value(row).to_string())
            };
            rows.extend(
                (0..batch.num_rows()).map(|row| batch.columns().iter().map(|column| cell(column, row)).collect()),
            );
        }
        Ok(rows)
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs DuckDB and PostgreSQL: use tests/run"]
async fn postgres() {
    let lakes = seeds().flat_map(|seed| (0..LAKES).map(move |lake| format!("{}-{lake}", seed.number)));
    serve("run.py", [variable("ROWLAKE_TEST_POSTGRES")].into_iter().chain(lakes).collect()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs DuckDB: use tests/run"]
async fn functions() {
    for seed in seeds() {
        serve("functions.py", vec![seed.number.to_string()]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs DuckDB: use tests/run"]
async fn forms() {
    serve("forms.py", seeds().map(|seed| seed.number.to_string()).collect()).await;
}

/// Runs a program of the test, and answers its requests.
async fn serve(program: &str, arguments: Vec<String>) {
    let mut python = Command::new(variable("ROWLAKE_TEST_PYTHON"));
    python
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/differential"))
        .args(["-B", program])
        .args(arguments);
    let mut python = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut replies, mut open) = (python.stdin.take().unwrap(), HashMap::<u64, Interfaces>::new());
    for (number, request) in (0..).zip(BufReader::new(python.stdout.take().unwrap()).lines()) {
        let request: Value = serde_json::from_str(&request.unwrap()).unwrap();
        let reply = if let Some(lake) = request["lake"].as_u64() {
            let (mut interfaces, sql) = (open.remove(&lake).unwrap(), request["sql"].as_str().unwrap().to_owned());
            let running = async {
                futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(
                    interfaces.run(request["interface"].as_str().unwrap(), &sql),
                ))
                .await
            };
            let ended = tokio::time::timeout(CASE_TIMEOUT, running).await;
            let reply = match ended.unwrap_or_else(|_| panic!("this does not end: {sql}")) {
                Ok(Ok(rows)) => json!({ "rows": rows }),
                Ok(Err(error)) => json!({ "error": format!("{:?}: {error}", error.kind()) }),
                Err(_) => json!({ "error": "Internal: a panic" }),
            };
            open.insert(lake, interfaces);
            reply
        } else if let Some(interfaces) = request["close"].as_u64().and_then(|lake| open.remove(&lake)) {
            interfaces.server.abort();
            interfaces.lake.close().await.unwrap();
            json!({})
        } else {
            let (interfaces, address) = Interfaces::open().await;
            open.insert(number, interfaces);
            json!({ "lake": number, "address": address })
        };
        writeln!(replies, "{reply}").unwrap();
    }
    assert!(python.wait().unwrap().success(), "the report is above");
}
