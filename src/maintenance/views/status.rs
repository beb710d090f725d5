//! How each view stands, and whether one has been left to keep an old snapshot from expiring.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::{Engine, ViewReader};
use crate::error::{ErrorKind, Result, bail};
use crate::format::changes::table_actions;
use crate::format::ids::SnapshotId;
use crate::format::materialized::{MaterializedView, Mode, Refresh};
use crate::format::snapshot::Instant;
use crate::format::table::Table;
use crate::state::LakeSnapshot;

/// How long past its lag an incremental view may pin a snapshot before it counts as stalled.
const STALLED_AFTER: Duration = Duration::from_secs(86_400);
/// How many snapshots are looked at for one that is not a refresh.
const LOOK_AHEAD: u64 = 1000;

pub struct ViewStatus {
    pub table: Arc<Table>,
    /// `None` if its tags are damaged.
    pub stored: Option<(MaterializedView, Refresh)>,
    pub rows_behind: Option<u64>,
    pub error: Option<String>,
    /// Since when the snapshot that it pins has been out of date, if that is too long.
    pub stalled_since: Option<Instant>,
}

/// When the lake moved on from the snapshot that a view's rows were computed from. What happens to views does not count.
pub(super) async fn outdated_since(engine: &Engine, at: &LakeSnapshot, refresh: &Refresh) -> Result<Option<Instant>> {
    let Some(SnapshotId(base)) = refresh.snapshot else { return Ok(None) };
    let mut connection = engine.state().catalog.connection().await?;
    let later = connection.some_snapshots(SnapshotId(base.saturating_add(1)), at.snapshot.id, LOOK_AHEAD).await?;
    for (record, count) in later.iter().zip(1..) {
        if record.snapshot.id.0 != base + count {
            return Ok(refresh.time.map(Instant));
        }
        let is_derived = |(_, id): &(_, _)| at.definitions.table_by_id(*id).is_some_and(|table| table.is_derived());
        if count as u64 == LOOK_AHEAD
            || !table_actions(&record.changes).is_some_and(|actions| actions.iter().all(is_derived))
        {
            return Ok(Some(record.time));
        }
    }
    Ok(None)
}

/// Without the rows behind, which may take reading files.
async fn health(engine: &Engine, at: &LakeSnapshot) -> Result<Vec<ViewStatus>> {
    let (views, mut all) = (Vec::from_iter(at.definitions.materialized_views()), Vec::new());
    let jobs = if views.is_empty() { Vec::new() } else { engine.state().catalog.connection().await?.jobs().await? };
    for table in views {
        let (stored, mut stalled_since) = (table.materialized_view(), None);
        let failure =
            jobs.iter().find(|job| job.name == super::failure_name(table.id)).and_then(|job| job.error.clone());
        if let Some((view, refresh)) = stored.as_ref().ok().filter(|(view, _)| view.mode == Mode::Incremental) {
            let allowed = STALLED_AFTER.saturating_add(view.target_lag().ok().flatten().unwrap_or_default());
            let is_old = |time: &Instant| engine.state().now().since(*time) > allowed;
            if refresh.time.map(Instant).is_some_and(|time| is_old(&time)) {
                stalled_since = outdated_since(engine, at, refresh).await?.filter(is_old);
            }
        }
        let error = failure.or(stored.as_ref().err().map(ToString::to_string));
        all.push(ViewStatus { table: table.clone(), stored: stored.ok(), rows_behind: None, error, stalled_since });
    }
    Ok(all)
}

pub async fn status(engine: &Engine, at: &Arc<LakeSnapshot>) -> Result<Vec<ViewStatus>> {
    let (mut all, reader) = (health(engine, at).await?, ViewReader::new(engine, at, HashMap::new()));
    for view in &mut all {
        view.rows_behind = match reader.behind(&view.table).await {
            Ok(behind) => behind.map(|behind| behind.rows),
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Cancelled) => return Err(error),
            Err(_) => None,
        };
    }
    Ok(all)
}

/// Fails if a view's last refresh did, or if none has come for too long.
pub async fn check_health(engine: &Engine, at: &LakeSnapshot) -> Result<()> {
    for ViewStatus { table, error, stalled_since, .. } in health(engine, at).await? {
        let name = &table.name;
        if let Some(error) = error {
            bail!(Unavailable, "the last refresh of materialized view {name} failed: {error}");
        }
        if let Some(since) = stalled_since {
            bail!(
                Unavailable,
                "materialized view {name} has kept an old snapshot from expiring since {since}; refresh it, or drop it"
            );
        }
    }
    Ok(())
}
