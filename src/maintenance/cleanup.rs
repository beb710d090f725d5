//! Deleting files: those that the catalog has let go, and those that it never had.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use futures::TryStreamExt;
use futures::future::BoxFuture;

use super::pins;
use crate::catalog::Batch;
use crate::engine::Engine;
use crate::error::Result;
use crate::format::files::StoredPath;
use crate::format::ids::{FileId, LeaseId};
use crate::format::options::DELETE_OLDER_THAN;
use crate::format::snapshot::Instant;

/// Long enough for a query or write that has no lease to have ended.
const DEFAULT_AGE: Duration = Duration::from_secs(2 * 86_400);
/// How many files are deleted between two visits to the catalog.
const STEP: usize = 1000;

/// Which files [`Lake::cleanup_old_files`](crate::Lake::cleanup_old_files) or
/// [`Lake::delete_orphaned_files`](crate::Lake::delete_orphaned_files) deletes. By default those older
/// than the option `delete_older_than`, or than two days.
///
/// Files that any writable handle is reading or has yet to commit are left, whatever their age.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Cleanup {
    pub(crate) cutoff: Option<Instant>,
    pub(crate) dry_run: bool,
    /// The whole paths of folders whose files are left.
    pub(crate) spared: HashSet<String>,
}

impl Cleanup {
    /// Those that were replaced, or for orphans written, before a time.
    pub fn older_than(time: impl Into<SystemTime>) -> Self {
        Self { cutoff: Some(time.into().into()), ..Self::default() }
    }

    /// Those of any age.
    pub fn all() -> Self {
        Self { cutoff: Some(Instant(i64::MAX)), ..Self::default() }
    }

    /// Whether only to report them.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    async fn cutoff(&self, engine: &Engine) -> Result<Instant> {
        if !self.dry_run {
            engine.committer()?;
        }
        let age = engine.view().await?.options.span(DELETE_OLDER_THAN)?;
        Ok(self.cutoff.unwrap_or_else(|| engine.state().now().minus(age.unwrap_or(DEFAULT_AGE))))
    }

    pub(super) fn covers(&self, engine: &Engine, path: &StoredPath) -> bool {
        self.spared.is_empty() || {
            let whole = engine.storage().full_path(path);
            !whole.match_indices('/').any(|(end, _)| self.spared.contains(&whole[..=end]))
        }
    }

    /// Returns the files' whole paths.
    async fn delete(&self, engine: &Engine, files: Vec<StoredPath>, are_orphans: bool) -> Result<Vec<String>> {
        if !self.dry_run && !files.is_empty() {
            engine.check_may_delete(are_orphans).await?;
            engine.storage().delete(&files).await?;
            metrics::counter!("rowlake_files_deleted_total").increment(files.len() as u64);
        }
        Ok(files.iter().map(|path| engine.storage().full_path(path)).collect())
    }
}

/// Deletes the scheduled files that are old enough, or among `also`. Each goes before its row, so
/// that a cleanup which is cut short can be run again.
#[tracing::instrument(name = "cleanup", skip(engine, also))]
pub fn delete_replaced<'a>(
    engine: &'a Engine,
    cleanup: &'a Cleanup,
    also: &'a HashSet<FileId>,
) -> BoxFuture<'a, Result<Vec<String>>> {
    Box::pin(async move {
        let (cutoff, catalog) = (cleanup.cutoff(engine).await?, &engine.state().catalog);
        let mut due = catalog.connection().await?.scheduled_files().await?;
        due.retain(|file| (file.since <= cutoff || also.contains(&file.id)) && cleanup.covers(engine, &file.path));
        pins::spare_pinned(engine, &mut due).await?;
        if due.is_empty() {
            return Ok(Vec::new());
        }
        // A file may have been registered again since, and names are the same however a path is spelled.
        let named = catalog.connection().await?.file_names(false).await?;
        let is_ours = |path: &StoredPath| engine.storage().contains(path) && !named.contains(path.file_name());
        due.dedup_by(|a, b| a.id == b.id && a.path == b.path);
        let mut deleted = Vec::new();
        for files in due.chunks(STEP) {
            deleted.extend(
                cleanup
                    .delete(engine, files.iter().map(|file| file.path.clone()).filter(is_ours).collect(), false)
                    .await?,
            );
            let mut batch = Batch::default();
            batch.unschedule(files.iter().map(|file| file.id).filter(|_| !cleanup.dry_run));
            catalog.connection().await?.apply(batch).await?;
        }
        Ok(deleted)
    })
}

/// The files that are in the catalog, or may yet be.
struct InUse {
    leases: HashSet<LeaseId>,
    names: HashSet<String>,
}

impl InUse {
    /// A file passes from its writer to the catalog, so read in this order they miss none that has been listed.
    async fn read(engine: &Engine, revoke: bool) -> Result<Self> {
        let (leases, mut names) = (pins::writing_leases(engine, revoke).await?, engine.storage().uncommitted());
        names.extend(engine.state().catalog.connection().await?.file_names(true).await?);
        names.extend(engine.state().held_files().await?);
        Ok(Self { leases, names })
    }

    fn has(&self, path: &StoredPath) -> bool {
        self.names.contains(path.file_name()) || path.lease().is_none_or(|lease| self.leases.contains(&lease))
    }
}

/// Deletes the files under the data path that a lake wrote, and whose names the catalog does not know.
#[tracing::instrument(name = "sweep", skip(engine))]
pub fn delete_orphans<'a>(engine: &'a Engine, cleanup: &'a Cleanup) -> BoxFuture<'a, Result<Vec<String>>> {
    Box::pin(async move {
        let (cutoff, storage, mut marked) = (cleanup.cutoff(engine).await?, engine.storage(), HashMap::new());
        let (mut in_use, mut listing, mut suspects, mut deleted) =
            (InUse::read(engine, false).await?, storage.list()?, Vec::new(), Vec::new());
        loop {
            let next = listing.try_next().await?;
            let is_last = next.is_none();
            if let Some((path, written)) = next
                && written <= cutoff
                && !in_use.has(&path)
                && cleanup.covers(engine, &path)
                && !storage.is_behind_link(&path).await?
                && !storage.is_in_nested_lake(&path, &mut marked).await?
            {
                suspects.push(path);
            }
            if suspects.len() >= 10 * STEP || (is_last && !suspects.is_empty()) {
                in_use = InUse::read(engine, !cleanup.dry_run).await?;
                let orphans = suspects.drain(..).filter(|path| !in_use.has(path)).collect();
                deleted.extend(cleanup.delete(engine, orphans, true).await?);
            }
            if is_last {
                deleted.extend(delete_unfinished(engine, cleanup, cutoff).await?);
                deleted.sort_unstable();
                return Ok(deleted);
            }
        }
    })
}

async fn delete_unfinished(engine: &Engine, cleanup: &Cleanup, cutoff: Instant) -> Result<Vec<String>> {
    let (storage, mut marked, mut deleted) = (engine.storage(), HashMap::new(), Vec::new());
    let mut files = storage.unfinished().await?;
    files.retain(|file| file.written <= cutoff && cleanup.covers(engine, &file.name));
    if files.is_empty() {
        return Ok(deleted);
    }
    let in_use = InUse::read(engine, !cleanup.dry_run).await?;
    for file in files {
        if in_use.has(&file.name) || storage.is_in_nested_lake(&file.name, &mut marked).await? {
            continue;
        }
        if !cleanup.dry_run {
            engine.check_may_delete(true).await?;
            file.delete().await?;
        }
        deleted.push(file.path.display().to_string());
    }
    Ok(deleted)
}
