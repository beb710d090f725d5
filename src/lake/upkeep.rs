//! Looking after a lake: maintenance, backups, checks and tags.

use super::Lake;
use crate::error::{Error, Result};
use crate::format::ids::SnapshotId;
use crate::maintenance::backup::{self, BackedUp};
use crate::maintenance::{
    self, Cleanup, Compacted, Compaction, Expiry, Flushed, Goal, Keeper, Repair, Repaired, Schedule, Upkeep, tags,
};
use std::collections::{BTreeMap, HashSet};
use std::path::Path;

impl Lake {
    /// Moves every table's inlined rows to Parquet, one commit for each. Row ids, and what each
    /// earlier snapshot reads, stay the same. Writers are not held up.
    pub async fn flush_inlined_data(&self) -> Result<Vec<Flushed>> {
        maintenance::flush_all(&self.engine).await
    }

    /// Merges the small files of each partition, in commits of up to 512 files. Row ids, the sort order
    /// and what each snapshot reads stay the same.
    pub async fn merge_adjacent_files(&self, files: &Compaction) -> Result<Vec<Compacted>> {
        maintenance::compact(&self.engine, files, &Goal::Merge).await
    }

    /// Copies the live rows of files that have many deleted ones. The old files stay until their snapshots expire.
    pub async fn rewrite_data_files(&self, files: &Compaction) -> Result<Vec<Compacted>> {
        maintenance::compact(&self.engine, files, &Goal::Rewrite).await
    }

    /// Forgets snapshots, and returns which. The newest, the tagged and those that any writable handle is reading stay.
    /// Files that no other snapshot needs are left for [`Lake::cleanup_old_files`].
    pub async fn expire_snapshots(&self, expiry: &Expiry) -> Result<Vec<SnapshotId>> {
        Ok(maintenance::expire(&self.engine, expiry).await?.ids())
    }

    /// Deletes files that were replaced or whose snapshots expired, and returns their paths.
    pub async fn cleanup_old_files(&self, cleanup: &Cleanup) -> Result<Vec<String>> {
        maintenance::delete_replaced(&self.engine, cleanup, &HashSet::new()).await
    }

    /// Deletes every file under the data path that a lake wrote and the catalog does not know, such as a crash
    /// leaves, and returns their paths.
    pub async fn delete_orphaned_files(&self, cleanup: &Cleanup) -> Result<Vec<String>> {
        maintenance::delete_orphans(&self.engine, cleanup).await
    }

    /// Flushes, expires, merges, rewrites, cleans up and deletes orphans, each with its defaults.
    pub async fn checkpoint(&self) -> Result<Upkeep> {
        maintenance::checkpoint(&self.engine).await
    }

    /// Does each job of [`Lake::maintain`] now, whether it is due or not.
    pub async fn maintain_once(&self, schedule: &Schedule) -> Result<Upkeep> {
        maintenance::maintain_once(&self.engine, schedule).await
    }

    /// Copies the catalog and the files, with all history, into a folder or to an object store's URL while writes go on.
    /// Given the place of an earlier backup of this lake, it checks the files there, copies those that are new or
    /// damaged, and then replaces that backup.
    ///
    /// If files of the lake are missing or damaged, all else is saved, and this fails with `Corrupt` and their names.
    pub async fn backup(&self, folder: impl AsRef<Path>) -> Result<BackedUp> {
        backup::backup(&self.engine, folder.as_ref()).await
    }

    /// Checks the catalog's invariants, and each file's size, footer and deletions, and returns the faults.
    /// With `deep` it reads every live file, to check statistics, row ids and NOT NULL.
    pub async fn verify(&self, deep: bool) -> Result<Vec<Error>> {
        self.engine.on_pool(|engine| async move { maintenance::verify(&engine, deep).await }).await
    }

    /// Reads every file, and deals with those that are missing or damaged as `repair` allows.
    pub async fn repair(&self, repair: &Repair) -> Result<Repaired> {
        maintenance::repair(&self.engine, repair).await
    }

    /// Makes this catalog the one that may delete files from the data path, once it has taken another's place after a move,
    /// a recovery or a failover. Its cleanup then deletes the files that only the other knows.
    pub async fn claim_data_path(&self) -> Result<()> {
        self.engine.claim_data_path().await
    }

    /// Names a snapshot, which Rowlake then never expires. DuckDB's expiry knows nothing of tags.
    pub async fn create_tag(&self, name: &str, snapshot: SnapshotId) -> Result<()> {
        tags::create(&self.engine, name, snapshot).await
    }

    /// Removes a tag, and leaves its snapshot to expire like any other.
    pub async fn drop_tag(&self, name: &str) -> Result<()> {
        tags::drop(&self.engine, name).await
    }

    /// Each tag with its snapshot.
    pub async fn tags(&self) -> Result<BTreeMap<String, SnapshotId>> {
        tags::list(&self.engine).await
    }

    /// Flushes, deletes rows past their time to live, compacts, expires, cleans up and exports in the background, on the
    /// [pool](crate::Pool) or else the current runtime, until the keeper is shut down or dropped or the lake is closed.
    /// Of a lake's schedulers one works at a time, and another takes over when it ends.
    ///
    /// Meanwhile writes of up to 1,000 rows are inlined instead of 10, unless the option
    /// `data_inlining_row_limit` is set.
    pub fn maintain(&self, schedule: Schedule) -> Keeper {
        Keeper::start(&self.engine, schedule)
    }
}
