//! The scheduler's job of refreshing the views that are due.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::status::outdated_since;
use crate::engine::{Engine, ViewReader};
use crate::error::Result;
use crate::format::ids::TableId;
use crate::format::materialized::Mode;
use crate::format::snapshot::Instant;
use crate::format::table::Table;
use crate::maintenance::Schedule;
use crate::maintenance::jobs::{Backoff, Routine, Timing};

/// The lag of an incremental view that names none, unless tables are flushed sooner.
const DEFAULT_LAG: Duration = Duration::from_secs(10);
/// So many changed rows make it due at once, since each read has to merge them.
const MOST_ROWS_BEHIND: u64 = 10_000;
/// How often one whose tables have not changed moves its pin to a newer snapshot.
const ADVANCE_EVERY: Duration = Duration::from_secs(3600);
const FIRST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Refresher(HashMap<TableId, Backoff>);

impl Routine for Refresher {
    fn run<'a>(&'a mut self, engine: &'a Engine, schedule: &'a Schedule, timing: Timing) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let views = Vec::from_iter(engine.cached_view().definitions.materialized_views().cloned());
            self.0.retain(|id, _| views.iter().any(|view| view.id == *id));
            for view in &views {
                // A failure may be mended by a change that leaves nothing to refresh, and has to be cleared all the same.
                let has_failed = match self.0.get(&view.id) {
                    Some(backoff) => backoff.error().is_some(),
                    None => has_failed(engine, view.id).await?,
                };
                let (backoff, timing) =
                    (self.0.entry(view.id).or_default(), if has_failed { None } else { Some(timing) });
                if backoff.is_over(engine.state().steady_now(), FIRST_PAUSE) {
                    backoff.note(refresh_if_due(engine, view.id, schedule, timing).await, engine.state().steady_now());
                }
            }
            views.iter().find_map(|view| self.0.get(&view.id)?.error()).map_or(Ok(()), Err)
        })
    }
}

async fn has_failed(engine: &Engine, view: TableId) -> Result<bool> {
    let jobs = engine.state().catalog.connection().await?.jobs().await?;
    Ok(jobs.iter().any(|job| job.name == super::failure_name(view) && job.error.is_some()))
}

/// Without a timing, any view that the scheduler keeps is due.
async fn refresh_if_due(engine: &Engine, id: TableId, schedule: &Schedule, timing: Option<Timing>) -> Result<()> {
    let Some(view) = due(&engine.without_files()?, id, schedule, timing).await.transpose() else { return Ok(()) };
    if view.is_err() {
        super::record(engine, id, &view).await;
    }
    let (view, at) = (view?, engine.cached_view());
    super::refresh_beneath(engine, &at, &view).await?;
    drop(at);
    super::refresh(engine, &view).await
}

/// The view, if it is to be refreshed now.
async fn due(engine: &Engine, id: TableId, schedule: &Schedule, timing: Option<Timing>) -> Result<Option<Arc<Table>>> {
    let at = engine.cached_view();
    let Some(view) = at.definitions.table_by_id(id) else { return Ok(None) };
    let ((definition, refresh), reader) = (view.materialized_view()?, ViewReader::new(engine, &at, HashMap::new()));
    let Some(age) = refresh.time.map(|time| engine.state().now().since(Instant(time))) else {
        return Ok(Some(view.clone()));
    };
    let is_past = |lag| timing == Some(Timing::Now) || age >= lag;
    let is_due = match (definition.mode, definition.target_lag()?) {
        (Mode::Full, None) => false,
        _ if timing.is_none() => true,
        (Mode::Full, Some(lag)) => {
            age >= lag
                && (reader.behind(view).await?.is_none_or(|behind| behind.rows > 0)
                    || !reader.is_repeatable(view).await?)
        }
        (Mode::Incremental, lag) => match reader.behind(view).await? {
            None => true,
            Some(behind) if behind.rows > 0 || behind.has_moves => {
                behind.rows >= MOST_ROWS_BEHIND || is_past(lag.unwrap_or(DEFAULT_LAG.min(schedule.flush_interval)))
            }
            Some(_) => {
                let every =
                    schedule.retention.map_or(ADVANCE_EVERY, |retention| retention.clamp(DEFAULT_LAG, ADVANCE_EVERY));
                is_past(every) && outdated_since(engine, &at, &refresh).await?.is_some()
            }
        },
    };
    Ok(is_due.then(|| view.clone()))
}
