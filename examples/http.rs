//! An analytics service on an embedded lake. It takes JSON events, and serves a funnel and a daily report in the caller's
//! time zone.
//!
//! ```sh
//! cargo run --example http -- lake.sqlite 127.0.0.1:3000
//! curl localhost:3000/events --json '[
//!   {"visitor": "ada", "name": "view", "ts": "2026-03-29T10:00:00Z", "props": {"plan": "pro"}},
//!   {"visitor": "ada", "name": "buy", "ts": 1774779000000, "props": {"plan": "pro", "amount": 9.99}}]'
//! curl 'localhost:3000/daily?zone=Europe/Paris&from=2026-03-01&to=2026-03-31'
//! curl 'localhost:3000/funnel?zone=Europe/Paris&from=2026-03-01&to=2026-03-31&steps=view,buy&plan=pro'
//! ```

use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use rowlake::arrow::datatypes::TimeUnit;
use rowlake::datafusion::common::ScalarValue;
use rowlake::{AppendOptions, Batches, ErrorKind, Lake, Pool, Schedule};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

const TABLE: &str = "
    CREATE TABLE IF NOT EXISTS events (
        visitor VARCHAR NOT NULL, name VARCHAR NOT NULL, ts TIMESTAMPTZ NOT NULL DEFAULT now(), props JSON
    )";

/// The events from the start of one local day to the end of another, and of one plan if that is given.
const CHOSEN: &str = "
    events
    WHERE ts >= $2::DATE::TIMESTAMP AT TIME ZONE $1 AND ts < ($3::DATE + 1)::TIMESTAMP AT TIME ZONE $1
      AND ($4 IS NULL OR props->>'plan' = $4)";

const MOST_STEPS: usize = 10;

/// What a caller asks a report for. All of it reaches the SQL as parameters.
#[derive(Deserialize)]
struct Choice {
    zone: String,
    from: String,
    to: String,
    plan: Option<String>,
}

impl Choice {
    fn parameters(self) -> Vec<ScalarValue> {
        vec![self.zone.into(), self.from.into(), self.to.into(), ScalarValue::Utf8(self.plan)]
    }
}

#[derive(Deserialize)]
struct Funnel {
    /// The names of its events, with commas between them.
    steps: String,
}

#[derive(Serialize, Deserialize)]
struct Day {
    day: String,
    events: u64,
    visitors: u64,
    revenue: f64,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let mut arguments = std::env::args().skip(1);
    let catalog = arguments.next().unwrap_or("lake.sqlite".into());
    let listener = tokio::net::TcpListener::bind(arguments.next().unwrap_or("127.0.0.1:3000".into())).await?;

    // However heavy the reports get, this runtime stays free to take events.
    let pool = Pool::new(2).with_concurrency(4).with_query_timeout(Duration::from_secs(10));
    let lake = Lake::builder(catalog).with_pool(pool).with_memory_limit(512 << 20).open().await?;
    lake.session().sql(TABLE).await?;
    let keeper = lake.maintain(Schedule::default().with_retention(Duration::from_secs(86_400)));

    let routes = Router::new()
        .route("/events", post(ingest))
        .route("/daily", get(daily))
        .route("/funnel", get(funnel))
        .route("/health", get(health));
    println!("listening on {}", listener.local_addr()?);
    axum::serve(listener, routes.with_state(lake.clone())).with_graceful_shutdown(told_to_stop()?).await?;

    // The requests have ended, so every event that was acknowledged is durable.
    let maintenance = keeper.shutdown().await;
    lake.close().await?;
    Ok(maintenance?)
}

/// Ctrl-C, or the SIGTERM of a service manager.
fn told_to_stop() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_shutdown()?;
    Ok(async move {
        tokio::select! {
            _ = tokio::signal::ctrl_c() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Answers once the good events are durable, and says what is wrong with each of the others. Requests that arrive
/// together share a commit.
async fn ingest(State(lake): State<Lake>, Json(events): Json<Vec<Box<RawValue>>>) -> Result<Json<Value>, Failure> {
    let options = AppendOptions::default().with_epoch_unit(TimeUnit::Millisecond);
    let (_, bad) = lake.append_valid("events", Batches::from_rows(&events)?, &options).await?;
    let rejected = Vec::from_iter(bad.iter().map(|row| json!({"index": row.index, "error": row.error.to_string()})));
    Ok(Json(json!({"accepted": events.len() - bad.len(), "rejected": rejected})))
}

/// Runs its query only if the table has changed since the client's copy.
async fn daily(
    State(lake): State<Lake>,
    Query(choice): Query<Choice>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let tag = format!("\"{}\"", lake.last_changed("events").await?);
    if headers.get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag) {
        return Ok(StatusCode::NOT_MODIFIED.into_response());
    }
    let query = format!(
        "SELECT (ts AT TIME ZONE $1)::DATE AS day, count(*) AS events, count(DISTINCT visitor) AS visitors,
                coalesce(sum(TRY_CAST(props->>'amount' AS DECIMAL(18, 2))), 0) AS revenue
         FROM {CHOSEN} GROUP BY day ORDER BY day"
    );
    let days: Vec<Day> = lake.session().query(&query, &choice.parameters()).await?;
    Ok(([(header::ETAG, tag)], Json(days)).into_response())
}

/// How many visitors reached each step, in order and within an hour of the first.
async fn funnel(
    State(lake): State<Lake>,
    Query(choice): Query<Choice>,
    Query(funnel): Query<Funnel>,
) -> Result<Response, Failure> {
    let (steps, mut parameters) = (Vec::from_iter(funnel.steps.split(',')), choice.parameters());
    if steps.len() > MOST_STEPS {
        return Ok((StatusCode::BAD_REQUEST, format!("a funnel has at most {MOST_STEPS} steps")).into_response());
    }
    let mut conditions = String::new();
    for step in &steps {
        parameters.push((*step).into());
        conditions += &format!(", name = ${}", parameters.len());
    }
    let query = format!(
        "SELECT reached, count(*)
         FROM (SELECT window_funnel(INTERVAL '1 hour', ts{conditions}) AS reached FROM {CHOSEN} GROUP BY visitor)
         GROUP BY reached"
    );
    let ended: Vec<(usize, u64)> = lake.session().query(&query, &parameters).await?;
    let beyond = |before| ended.iter().filter(|(reached, _)| *reached > before).map(|(_, count)| count).sum::<u64>();
    let report = steps.iter().enumerate().map(|(before, step)| json!({"step": step, "visitors": beyond(before)}));
    Ok(Json(Vec::from_iter(report)).into_response())
}

async fn health(State(lake): State<Lake>) -> Result<String, Failure> {
    lake.check_health().await?;
    Ok(format!("{:#?}\n", lake.metrics()))
}

struct Failure(rowlake::Error);

impl From<rowlake::Error> for Failure {
    fn from(error: rowlake::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.0.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Unavailable | ErrorKind::Exhausted | ErrorKind::TimedOut => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, self.0.to_string()).into_response()
    }
}
