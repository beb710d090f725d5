//! Deleting files: those that the catalog has let go, and those that it never had.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use futures::TryStreamExt;

use crate::catalog::Batch;
use crate::engine::Engine;
use crate::error::Result;
use crate::format::files::StoredPath;
use crate::format::ids::FileId;
use crate::format::options::DELETE_OLDER_THAN;
use crate::format::snapshot::Instant;

/// Long enough for another process's query or write to have ended.
const DEFAULT_AGE: Duration = Duration::from_secs(2 * 86_400);
/// How many files are deleted between two visits to the catalog.
const STEP: usize = 1000;

/// Which files [`Lake::cleanup_old_files`](crate::Lake::cleanup_old_files) or
/// [`Lake::delete_orphaned_files`](crate::Lake::delete_orphaned_files) deletes. By default those older
/// than the option `delete_older_than`, or than two days.
///
/// This process's own queries and writes are always safe. Only a file's age protects those of other processes.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Cleanup {
    pub(crate) cutoff: Option<Instant>,
    pub(crate) dry_run: bool,
}

impl Cleanup {
    /// Those that were replaced, or for orphans written, before a time.
    pub fn older_than(time: impl Into<SystemTime>) -> Self {
        Self { cutoff: Some(time.into().into()), dry_run: false }
    }

    /// Those of any age.
    pub fn all() -> Self {
        Self { cutoff: Some(Instant(i64::MAX)), dry_run: false }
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

    /// Returns the files' whole paths.
    async fn delete(&self, engine: &Engine, files: Vec<StoredPath>) -> Result<Vec<String>> {
        if !self.dry_run {
            engine.storage().delete(&files).await?;
        }
        Ok(files.iter().map(|path| engine.storage().full_path(path)).collect())
    }
}

/// Deletes the scheduled files that are old enough, or among `also`. Each goes before its row, so
/// that a cleanup which is cut short can be run again.
#[tracing::instrument(name = "cleanup", skip(engine, also))]
pub async fn delete_replaced(engine: &Engine, cleanup: &Cleanup, also: &HashSet<FileId>) -> Result<Vec<String>> {
    let (cutoff, catalog) = (cleanup.cutoff(engine).await?, &engine.state().catalog);
    let mut due = catalog.link().await?.scheduled_files().await?;
    due.retain(|file| file.since <= cutoff || also.contains(&file.id));
    // A backup that begins after this reads a catalog without these files.
    if due.is_empty() || engine.state().holds_all_files() {
        return Ok(Vec::new());
    }
    // A file may have been registered again since, and names are the same however a path is spelled.
    let (read, named) = (engine.state().held_files().await?, catalog.link().await?.file_names(false).await?);
    let is_ours = |path: &StoredPath| engine.storage().contains(path) && !named.contains(path.file_name());
    let exported = catalog.link().await?.exported_file_names().await?;
    due.retain(|file| !read.contains(file.path.file_name()) && !exported.contains(file.path.file_name()));
    due.dedup_by(|a, b| a.id == b.id && a.path == b.path);
    let mut deleted = Vec::new();
    for files in due.chunks(STEP) {
        deleted.extend(
            cleanup.delete(engine, files.iter().map(|file| file.path.clone()).filter(is_ours).collect()).await?,
        );
        let mut batch = Batch::default();
        batch.unschedule(files.iter().map(|file| file.id).filter(|_| !cleanup.dry_run));
        catalog.link().await?.apply(batch).await?;
    }
    Ok(deleted)
}

/// Deletes the files under the data path that a lake wrote, and whose names the catalog does not know.
#[tracing::instrument(name = "sweep", skip(engine))]
pub async fn delete_orphans(engine: &Engine, cleanup: &Cleanup) -> Result<Vec<String>> {
    let (cutoff, storage) = (cleanup.cutoff(engine).await?, engine.storage());
    // A file passes from the first set to the second, so read in this order they miss none that has been listed.
    let names_in_use = async || {
        let mut names = storage.uncommitted();
        names.extend(engine.state().catalog.link().await?.file_names(true).await?);
        names.extend(engine.state().held_files().await?);
        Ok::<_, crate::error::Error>(names)
    };
    let (mut in_use, mut listing, mut suspects, mut deleted) =
        (names_in_use().await?, storage.list()?, Vec::new(), Vec::new());
    loop {
        let next = listing.try_next().await?;
        let is_last = next.is_none();
        if let Some((path, written)) = next
            && written <= cutoff
            && path.is_written_by_a_lake()
            && !in_use.contains(path.file_name())
            && !storage.is_behind_link(&path).await?
        {
            suspects.push(path);
        }
        if suspects.len() >= 10 * STEP || (is_last && !suspects.is_empty()) {
            in_use = names_in_use().await?;
            deleted.extend(
                cleanup
                    .delete(engine, suspects.drain(..).filter(|path| !in_use.contains(path.file_name())).collect())
                    .await?,
            );
        }
        if is_last {
            deleted.extend(delete_unfinished(engine, cleanup, cutoff).await?);
            deleted.sort_unstable();
            return Ok(deleted);
        }
    }
}

async fn delete_unfinished(engine: &Engine, cleanup: &Cleanup, cutoff: Instant) -> Result<Vec<String>> {
    let (mut files, writing) = (engine.storage().unfinished().await?, engine.storage().uncommitted());
    files.retain(|file| file.written <= cutoff && !writing.contains(&file.name));
    for file in files.iter().filter(|_| !cleanup.dry_run) {
        file.delete().await?;
    }
    Ok(files.iter().map(|file| file.path.display().to_string()).collect())
}
