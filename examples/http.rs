//! An HTTP service on an embedded lake: ingest, a dashboard query, health, and a clean stop.
//!
//! ```sh
//! cargo run --example http -- lake.sqlite 127.0.0.1:3000
//! curl localhost:3000/events --json '[{"page": "/", "millis": 12.5}]'
//! curl localhost:3000/dashboard
//! ```

use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use rowlake::{Batches, ErrorKind, Lake, Pool, Schedule};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Event {
    page: String,
    millis: f64,
}

#[derive(Serialize, Deserialize)]
struct PageSummary {
    page: String,
    views: u64,
    slowest: f64,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let mut arguments = std::env::args().skip(1);
    let catalog = arguments.next().unwrap_or("lake.sqlite".into());
    let listener = tokio::net::TcpListener::bind(arguments.next().unwrap_or("127.0.0.1:3000".into())).await?;

    // However heavy the dashboards get, this runtime stays free to take events.
    let pool = Pool::new(2).with_concurrency(4).with_query_timeout(Duration::from_secs(10));
    let lake = Lake::builder(catalog).with_pool(pool).with_memory_limit(512 << 20).open().await?;
    lake.session()
        .sql("CREATE TABLE IF NOT EXISTS events (page VARCHAR NOT NULL, millis DOUBLE NOT NULL, seen TIMESTAMPTZ DEFAULT now())")
        .await?;
    let keeper = lake.maintain(Schedule::default().with_retention(Duration::from_secs(86_400)));

    let routes =
        Router::new().route("/events", post(ingest)).route("/dashboard", get(dashboard)).route("/health", get(health));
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

/// Answers once the events are durable. Requests that arrive together share a commit.
async fn ingest(State(lake): State<Lake>, Json(events): Json<Vec<Event>>) -> Result<StatusCode, Failure> {
    lake.append("events", Batches::from_rows(&events)?).await?;
    Ok(StatusCode::CREATED)
}

/// Runs its query only if the table has changed since the client's copy.
async fn dashboard(State(lake): State<Lake>, headers: HeaderMap) -> Result<Response, Failure> {
    let tag = format!("\"{}\"", lake.last_changed("events").await?);
    if headers.get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag) {
        return Ok(StatusCode::NOT_MODIFIED.into_response());
    }
    let busiest =
        "SELECT page, count(*) AS views, max(millis) AS slowest FROM events GROUP BY page ORDER BY views DESC LIMIT 20";
    let pages: Vec<PageSummary> = lake.session().query(busiest, &[]).await?;
    Ok(([(header::ETAG, tag)], Json(pages)).into_response())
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
