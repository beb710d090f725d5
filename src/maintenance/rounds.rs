//! Several jobs in a row: the scheduler's round, `CHECKPOINT` and `VACUUM`.

use std::collections::HashSet;
use std::time::Duration;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ident, lit};
use futures::future::BoxFuture;

use super::compact::{automatic, compact_table};
use super::export::export_scheduled;
use super::jobs::Timing;
use super::{
    Cleanup, Compacted, Compaction, Expiry, Flushed, Goal, Job, Schedule, delete_orphans, delete_replaced, expire,
    flush_all, for_each_table,
};
use crate::catalog::Batch;
use crate::commit::Origin;
use crate::engine::{Engine, RowChange, Start, Transaction, time_column};
use crate::error::{Error, Result, bail};
use crate::format::column::ColumnType;
use crate::format::ids::{SnapshotId, TableId};
use crate::format::names::TableName;
use crate::format::options::{EXPIRE_OLDER_THAN, Span, TIME_TO_LIVE, TOMBSTONE_RETENTION};
use crate::format::snapshot::Instant;
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::interop::Exported;

/// What `VACUUM` keeps where nothing else is said, as in Delta.
const VACUUM_RETENTION: Duration = Duration::from_secs(7 * 86_400);

const DEFAULT_TOMBSTONE_RETENTION: Duration = Duration::from_secs(7 * 86_400);

/// What a round of maintenance did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Upkeep {
    /// The tables that were flushed.
    pub flushed: Vec<Flushed>,
    /// The rows that were deleted for having outlived their table's time to live.
    pub outlived: u64,
    /// The snapshots that expired.
    pub expired: Vec<SnapshotId>,
    /// The merges, and then the rewrites.
    pub compacted: Vec<Compacted>,
    /// The new versions of the exports that tables opt in to.
    pub exported: Vec<Exported>,
    /// The paths of the files that were deleted.
    pub deleted: Vec<String>,
}

/// Jobs that go on after one of them has failed.
#[derive(Default)]
pub(super) struct Round {
    done: Upkeep,
    failure: Option<Error>,
}

impl Round {
    fn take<T: Default>(&mut self, outcome: Result<T>) -> T {
        outcome.map_err(|error| self.failure.get_or_insert(error)).unwrap_or_default()
    }

    pub async fn delete_outlived(&mut self, engine: &Engine) {
        let view = engine.cached_view();
        let timed = view.definitions.tables().filter(|table| time_column(table, &view.options).is_some());
        let names = timed.map(|table| table.name.clone()).collect();
        drop(view);
        self.done.outlived = self.take(for_each_table(names, |name| delete_outlived(engine, name)).await).iter().sum();
    }

    /// Expiry comes first, so that a merge can leave out the rows which only those snapshots saw.
    pub async fn tidy(&mut self, engine: &Engine, schedule: &Schedule, tables: Vec<TableId>, merge: Goal) {
        let expiry = schedule.retention.map_or_else(Expiry::default, Expiry::retaining);
        self.done.expired = self.take(expire(engine, &expiry).await).ids();
        for goal in [merge, Goal::Rewrite] {
            let limits = Compaction::default();
            let compacted =
                self.take(for_each_table(tables.clone(), |table| compact_table(engine, table, &limits, &goal)).await);
            self.done.compacted.extend(compacted);
        }
        let cleanup = Cleanup {
            cutoff: schedule.file_retention.map(|age| engine.state().now().minus(age)),
            ..Cleanup::default()
        };
        self.done.deleted = self.take(delete_replaced(engine, &cleanup, &HashSet::new()).await);
        self.take(forget_tombstones(engine).await);
        self.take(super::views::tidy(engine).await);
        self.take(super::flush::tend_catalog(engine).await);
    }

    pub fn finish(self) -> Result<Upkeep> {
        self.failure.map_or(Ok(self.done), Err)
    }
}

/// All of the scheduler's jobs, whether they are due or not.
pub fn maintain_once<'a>(engine: &'a Engine, schedule: &'a Schedule) -> BoxFuture<'a, Result<Upkeep>> {
    Box::pin(async move {
        engine.committer()?;
        engine.view().await?;
        let (mut round, mut failures) = (Round::default(), Vec::new());
        round.delete_outlived(engine).await;
        let mut routines = Vec::new();
        for (job, mut routine) in Vec::from_iter(Job::ALL.into_iter().filter_map(|job| Some((job, job.routine()?)))) {
            routines.push((job, routine.run(engine, schedule, Timing::Now).await.err()));
        }
        let flushed = flush_all(engine).await;
        round.tidy(engine, schedule, automatic(&engine.cached_view()), Goal::Merge).await;
        let tables = engine.cached_view().definitions.tables().map(|table| table.id).collect();
        let exported = export_scheduled(engine, tables).await;
        let own = [
            (Job::Flush, flushed.as_ref().err()),
            (Job::Tidy, round.failure.as_ref()),
            (Job::Export, exported.as_ref().err()),
        ];
        routines.splice(..0, own.map(|(job, failure)| (job, failure.cloned())));
        for (job, failure) in routines {
            let recorded = job.record(engine, failure.as_ref()).await;
            failures.extend(failure.or(recorded.err()));
        }
        match failures.into_iter().next() {
            Some(failure) => Err(failure),
            None => Ok(Upkeep { flushed: flushed?, exported: exported?, ..round.done }),
        }
    })
}

pub fn checkpoint(engine: &Engine) -> BoxFuture<'_, Result<Upkeep>> {
    Box::pin(async move {
        engine.committer()?;
        let mut round = Round::default();
        round.done.flushed = round.take(flush_all(engine).await);
        round.tidy(engine, &Schedule::default(), automatic(&engine.cached_view()), Goal::Merge).await;
        let orphans = round.take(delete_orphans(engine, &Cleanup::default()).await);
        round.done.deleted.extend(orphans);
        round.finish()
    })
}

/// Expires what is past a retention, and at once deletes the files that only that needed.
pub async fn vacuum(
    engine: &Engine,
    table: Option<TableId>,
    retention: Option<Duration>,
    dry_run: bool,
) -> Result<Upkeep> {
    let set = engine.view().await?.options.span(EXPIRE_OLDER_THAN)?;
    let retention = retention.or(set).unwrap_or(VACUUM_RETENTION);
    let mut expiry = Expiry::retaining(retention);
    if let Some(table) = table {
        let chosen = expire(engine, &expiry.dry_run(true)).await?.ids();
        if let Some((first, last)) = chosen.first().zip(chosen.last())
            && let Some(other) = engine.state().catalog.connection().await?.other_table(table, *first, *last).await?
        {
            bail!(
                Invalid,
                "snapshots belong to the whole lake, and table {other} would lose history too; VACUUM without naming a table"
            );
        }
        expiry = Expiry::versions(chosen);
    }
    let expired = expire(engine, &expiry.dry_run(dry_run)).await?;
    let cleanup = Cleanup { cutoff: Some(engine.state().now().minus(retention)), dry_run, ..Cleanup::default() };
    Ok(Upkeep {
        deleted: delete_replaced(engine, &cleanup, &expired.files).await?,
        expired: expired.ids(),
        ..Upkeep::default()
    })
}

async fn delete_outlived(engine: &Engine, name: TableName) -> Result<Option<u64>> {
    let deleting = engine.transact(Origin::Maintenance, Start::AfterLock(name.clone()), |attempt| {
        Box::pin(delete_outlived_in(&mut attempt.transaction, &name))
    });
    Ok(deleting.await?.0)
}

async fn delete_outlived_in(transaction: &mut Transaction, name: &TableName) -> Result<Option<u64>> {
    let (engine, view) = (transaction.engine.clone(), transaction.view.clone());
    let Ok(table) = view.definitions.table(name) else { return Ok(None) };
    let (Some(column), Some(Span(life))) = (time_column(table, &view.options), view.options.of(table, TIME_TO_LIVE)?)
    else {
        return Ok(None);
    };
    table.check_rows_removable("given a time to live")?;
    let cutoff = Value::Int(engine.state().now().minus(life).0.into());
    let cutoff = ColumnType::from(LeafType::TimestampTz).repeat(Some(&cutoff), 1)?;
    let is_outlived = ident(&column.name).lt(lit(ScalarValue::try_from_array(&cutoff, 0)?));
    RowChange::delete(table, Some(is_outlived))?.run(transaction, &engine.planner().state()).await.map(Some)
}

/// Removes the tombstones that are past their retention, and all those of dropped tables.
async fn forget_tombstones(engine: &Engine) -> Result<()> {
    let oldest = engine.state().catalog.connection().await?.oldest_tombstones().await?;
    if oldest.is_empty() {
        return Ok(());
    }
    let (view, mut batch) = (engine.view().await?, Batch::default());
    for (id, oldest) in oldest {
        let last = match view.definitions.table_by_id(id) {
            Some(table) => {
                let set: Option<Span> = view.options.of(table, TOMBSTONE_RETENTION)?;
                engine.state().now().minus(set.map_or(DEFAULT_TOMBSTONE_RETENTION, |span| span.0))
            }
            None => Instant(i64::MAX),
        };
        if oldest <= last {
            batch.remove_tombstones(id, last);
        }
    }
    engine.state().catalog.connection().await?.apply(batch).await
}
