//! Forgetting snapshots, and then all that only they could see.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;

use super::pins::PinnedSnapshots;
use crate::catalog::{Batch, CatalogConnection, DeadFile, SnapshotRecord};
use crate::engine::Engine;
use crate::error::{Result, bail};
use crate::format::dates;
use crate::format::ids::{FileId, SnapshotId};
use crate::format::options::EXPIRE_OLDER_THAN;
use crate::format::snapshot::Instant;

/// The most snapshots, or files, that leave the catalog in one transaction. Writers commit in between.
const STEP: usize = 1000;

/// Which snapshots [`Lake::expire_snapshots`](crate::Lake::expire_snapshots) takes. By default those
/// that the option `expire_older_than` gives up, and without that option none.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Expiry {
    pub(crate) choice: Choice,
    pub(crate) dry_run: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) enum Choice {
    #[default]
    ByOption,
    Before(Instant),
    /// Those that were not the newest at any moment of this last stretch of time.
    Retaining(Duration),
    Versions(Vec<SnapshotId>),
}

impl Expiry {
    /// Those committed before a time.
    pub fn older_than(time: impl Into<SystemTime>) -> Self {
        Self::before(time.into().into())
    }

    pub(crate) fn before(instant: Instant) -> Self {
        Self { choice: Choice::Before(instant), dry_run: false }
    }

    /// Those that are not needed to read the lake as it was at any time within `retention`.
    pub fn retaining(retention: Duration) -> Self {
        Self { choice: Choice::Retaining(retention), dry_run: false }
    }

    /// Exactly these.
    pub fn versions(versions: impl IntoIterator<Item = SnapshotId>) -> Self {
        Self { choice: Choice::Versions(versions.into_iter().collect()), dry_run: false }
    }

    /// Whether only to report them.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }
}

#[derive(Default)]
pub struct Expired {
    pub snapshots: Vec<SnapshotRecord>,
    /// The files that this scheduled for deletion.
    pub files: HashSet<FileId>,
}

impl Expired {
    pub fn ids(&self) -> Vec<SnapshotId> {
        self.snapshots.iter().map(|record| record.snapshot.id).collect()
    }
}

/// The newest snapshot and pinned ones always stay.
#[tracing::instrument(skip(engine))]
pub fn expire<'a>(engine: &'a Engine, expiry: &'a Expiry) -> BoxFuture<'a, Result<Expired>> {
    Box::pin(async move {
        if !expiry.dry_run {
            engine.committer()?;
        }
        let (state, mut expired) = (engine.state(), Expired::default());
        let (newest, choice) = match (engine.view().await?, &expiry.choice) {
            (view, Choice::ByOption) => match view.options.span(EXPIRE_OLDER_THAN)? {
                Some(retention) => (view.snapshot.id, Choice::Retaining(retention)),
                None => return Ok(expired),
            },
            (view, choice) => (view.snapshot.id, choice.clone()),
        };
        if let Choice::Versions(versions) = &choice
            && let Some(unknown) = versions.iter().find(|id| **id > newest)
        {
            bail!(NotFound, "snapshot {unknown} does not exist; the newest is {newest}");
        }
        let (now, mut next) = (state.now(), Some(SnapshotId(0)));
        while let Some(first) = next {
            let mut connection = state.catalog.connection().await?;
            let page = connection.some_snapshots(first, newest, STEP as u64 + 1).await?;
            let times = credible_times(&mut connection, &page, newest, now).await?;
            drop(connection);
            // Each is looked at with its successor, which the next page starts from.
            let is_old = |index: &usize| match &choice {
                Choice::Before(cutoff) => times[*index] < *cutoff,
                Choice::Retaining(retention) => times[index + 1] <= now.minus(*retention),
                Choice::Versions(versions) => versions.iter().any(|id| *id >= page[*index].snapshot.id),
                Choice::ByOption => false,
            };
            let old = (0..page.len().saturating_sub(1)).take_while(is_old).count();
            next = page.get(STEP).filter(|_| old == STEP).map(|record| record.snapshot.id);
            let mut chosen: Vec<_> = page.into_iter().take(old).collect();
            if let Choice::Versions(versions) = &choice {
                chosen.retain(|record| versions.contains(&record.snapshot.id));
            }
            remove_snapshots(engine, newest, &mut chosen, expiry.dry_run).await?;
            expired.snapshots.extend(chosen);
        }
        if !expiry.dry_run {
            metrics::counter!("rowlake_snapshots_expired_total").increment(expired.snapshots.len() as u64);
            expired.files = reclaim(engine).await?;
            if !expired.snapshots.is_empty() {
                super::flush::drop_superseded(engine).await?;
            }
        }
        Ok(expired)
    })
}

/// The date of each snapshot of a page, and perhaps of later ones.
async fn credible_times(
    connection: &mut CatalogConnection,
    page: &[SnapshotRecord],
    newest: SnapshotId,
    now: Instant,
) -> Result<Vec<Instant>> {
    let mut times = Vec::from_iter(page.iter().map(|record| record.time));
    // What a wrong date stands for depends on those after it.
    if let Some(last) = page.last().filter(|_| !times.is_sorted() || times.last() > Some(&now)) {
        let later = connection.snapshot_times(last.snapshot.id, newest).await?;
        times.extend(later.into_iter().filter(|(id, _)| *id > last.snapshot.id).map(|(_, time)| time));
    }
    Ok(dates::credible(times.into_iter(), now))
}

/// Leaves in `chosen` those that nothing pins.
async fn remove_snapshots(
    engine: &Engine,
    newest: SnapshotId,
    chosen: &mut Vec<SnapshotRecord>,
    dry_run: bool,
) -> Result<()> {
    if chosen.is_empty() {
        return Ok(());
    }
    let (mut connection, mut batch) =
        (PinnedSnapshots::spare(engine, newest, chosen, !dry_run).await?, Batch::default());
    chosen.iter().filter(|_| !dry_run).for_each(|record| batch.remove_snapshot(record.snapshot.id));
    connection.apply(batch).await
}

/// Removes what no snapshot sees, and returns the files that it scheduled for deletion. It goes by the
/// catalog alone, and so also finishes an expiry that was cut short.
async fn reclaim(engine: &Engine) -> Result<HashSet<FileId>> {
    let (state, mut scheduled) = (engine.state(), HashSet::new());
    // Delete files go first, while their data files still show them to be dead.
    for of_data in [false, true] {
        loop {
            let mut connection = state.catalog.connection().await?;
            let dead = if of_data {
                connection.dead_data_files(STEP).await?
            } else {
                connection.dead_delete_files(STEP).await?
            };
            if dead.is_empty() {
                break;
            }
            scheduled.extend(dead.iter().map(|file| file.id));
            let batch = remove_files(engine, &mut connection, dead, of_data).await?;
            connection.apply(batch).await?;
            state.forget_tables();
        }
    }
    let (mut connection, mut batch) = (state.catalog.connection().await?, Batch::default());
    for (table, names) in connection.dead_inlined_tables().await? {
        for name in names {
            connection.drop_inlined_table(&name).await?;
            batch.unlist_inlined_table(table, &name);
        }
    }
    connection.apply(std::mem::take(&mut batch)).await?;
    connection.remove_dead_definitions(&mut batch).await?;
    connection.apply(batch).await?;
    Ok(scheduled)
}

async fn remove_files(
    engine: &Engine,
    connection: &mut CatalogConnection,
    dead: Vec<DeadFile>,
    of_data: bool,
) -> Result<Batch> {
    let (mut batch, mut by_table, now) = (Batch::default(), BTreeMap::<_, Vec<_>>::new(), engine.state().now());
    dead.into_iter().for_each(|file| by_table.entry(file.table).or_default().push(file));
    for (table, files) in by_table {
        let (directory, (columns, _)) = (connection.directory(table).await?, connection.column_history(table).await?);
        let has_deletions = connection.has_inlined_deletions(table).await?;
        for file in files {
            if of_data {
                batch.remove_data_file(table, file.id, &columns);
            } else {
                batch.remove_delete_file(file.id);
            }
            if of_data && has_deletions {
                batch.remove_inlined_deletions(table, file.id, SnapshotId::NEVER);
            }
            let path = directory.as_ref().map(|directory| directory.join(&file.path));
            path.filter(|path| engine.storage().contains(path))
                .inspect(|path| batch.schedule_deletion(file.id, path, now));
        }
    }
    Ok(batch)
}
