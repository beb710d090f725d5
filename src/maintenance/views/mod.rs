//! Keeping materialized views: refreshing each in a commit of its own, the scheduler's [`job`], their [`status`], and their part
//! in a [`purge`].

mod job;
mod purge;
mod status;

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::BoxFuture;

pub use job::Refresher;
pub(super) use purge::{erase_readers, refresh_erased};
pub use status::{ViewStatus, check_health, status};

use super::jobs;
use crate::catalog::Batch;
use crate::commit::Origin;
use crate::engine::{Engine, Recompute, Start, Transaction, ViewReader};
use crate::error::{ErrorKind, Result};
use crate::format::ids::TableId;
use crate::format::table::Table;
use crate::state::LakeSnapshot;

/// How the name begins under which a view's failure to refresh is stored. Its id follows.
const FAILURE: &str = "refresh of view ";

fn failure_name(view: TableId) -> String {
    format!("{FAILURE}{view}")
}

/// Whether a job's record is about one view.
pub(super) fn is_failure(name: &str) -> bool {
    name.starts_with(FAILURE)
}

/// Stores how a refresh has ended, for `materialized_views()` and `check_health`.
pub async fn record<T: Sync>(engine: &Engine, view: TableId, outcome: &Result<T>) {
    let failure = outcome.as_ref().err();
    if failure.is_none_or(|error| error.kind() != ErrorKind::Cancelled)
        && let Err(error) = jobs::record(engine, &failure_name(view), failure).await
    {
        tracing::warn!(%error, "the outcome of a refresh was not stored");
    }
}

/// Refreshes one view, unless it has been dropped.
async fn refresh(engine: &Engine, view: &Table) -> Result<()> {
    async fn refresh_in(transaction: &mut Transaction, id: TableId) -> Result<()> {
        let Some(view) = transaction.view.definitions.table_by_id(id).cloned() else { return Ok(()) };
        transaction.refresh_view(&view, Recompute::IfNeeded).await
    }
    let (start, engine) = (Start::AfterLock(view.name.clone()), &engine.without_files()?);
    let done =
        engine.transact(Origin::Maintenance, start, |attempt| Box::pin(refresh_in(&mut attempt.transaction, view.id)));
    let outcome = done.await.map(drop);
    record(engine, view.id, &outcome).await;
    outcome
}

/// Whether an incremental view's stored rows lack anything.
async fn is_behind(engine: &Engine, view: TableId) -> Result<bool> {
    let at = engine.view().await?;
    let Some(view) = at.definitions.table_by_id(view) else { return Ok(false) };
    let behind = ViewReader::new(engine, &at, HashMap::new()).behind(view).await?;
    Ok(behind.is_none_or(|behind| behind.rows > 0))
}

/// Refreshes the incremental views beneath one that are behind, since its stored rows are computed from theirs. Says whether
/// there were any.
pub fn refresh_beneath<'a>(
    engine: &'a Engine,
    at: &'a LakeSnapshot,
    view: &'a Arc<Table>,
) -> BoxFuture<'a, Result<bool>> {
    Box::pin(async move {
        let mut beneath = at.definitions.read_through(view);
        beneath.retain(|inner| inner.id != view.id && inner.as_incremental_view().is_some());
        beneath.sort_by_key(|inner| inner.id);
        let mut any = false;
        for inner in beneath {
            if is_behind(engine, inner.id).await? {
                any = refresh(engine, inner).await.map(|()| true)?;
            }
        }
        Ok(any)
    })
}

/// Refreshes the views beneath a new one, and then that, if any of them is behind.
pub fn catch_up<'a>(engine: &'a Engine, at: &'a LakeSnapshot, view: &'a Arc<Table>) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move { if refresh_beneath(engine, at, view).await? { refresh(engine, view).await } else { Ok(()) } })
}

/// Removes what views leave behind: the tags of an incremental one's past refreshes, without which time travel runs its query,
/// the failures of dropped ones, and the totals of those that another engine has dropped.
pub(super) async fn tidy(engine: &Engine) -> Result<()> {
    let (at, mut batch) = (engine.cached_view(), Batch::default());
    let mut connection = engine.state().catalog.connection().await?;
    if at.definitions.materialized_views().next().is_some() {
        for id in connection.views_refreshed_by(at.snapshot.id).await? {
            if at.definitions.table_by_id(id).is_some_and(|table| table.as_incremental_view().is_some()) {
                batch.forget_refreshes(id, at.snapshot.id);
            }
        }
    }
    let live = Vec::from_iter(at.definitions.materialized_views().map(|view| failure_name(view.id)));
    let failures = connection.jobs().await?.into_iter().filter(|job| is_failure(&job.name));
    failures.filter(|job| !live.contains(&job.name)).for_each(|job| batch.remove_job(&job.name));
    connection.apply(batch).await?;
    drop(connection);
    let is_orphan = |owner: &uuid::Uuid| at.definitions.materialized_views().all(|view| view.uuid != *owner);
    for owner in Vec::from_iter(at.definitions.tables().filter_map(|table| table.state_of()).filter(is_orphan)) {
        let dropping = engine.transact(Origin::Maintenance, Start::Probed, |attempt| {
            Box::pin(std::future::ready(attempt.transaction.drop_totals(owner)))
        });
        dropping.await?;
    }
    Ok(())
}
