//! What expiry and cleanup must leave alone: tags, exports, and what this and other processes are using.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use crate::catalog::{Batch, LeaseRecord, Link, ScheduledFile};
use crate::engine::Engine;
use crate::error::Result;
use crate::format::ids::{LeaseId, SnapshotId};
use crate::state::{LEASE_PATIENCE, Lease};

const LOOK_EVERY: Duration = Duration::from_millis(50);

/// The leases of other handles that have not expired, and those that have.
async fn leases(engine: &Engine, link: &mut Link) -> Result<(Vec<LeaseRecord>, Vec<LeaseRecord>)> {
    let (own, now) = (engine.state().lease.as_ref().and_then(Lease::id), engine.state().catalog.now());
    Ok(link.leases().await?.into_iter().filter(|lease| Some(lease.id) != own).partition(|lease| lease.expires > now))
}

async fn live_leases(engine: &Engine) -> Result<Vec<LeaseRecord>> {
    Ok(leases(engine, &mut engine.state().catalog.link().await?).await?.0)
}

/// A lease pins the newest snapshot that its holder has seen, although it may be reading nothing. So this waits a moment
/// for each lease that is `in_the_way` to have seen `newest`.
async fn catch_up(engine: &Engine, newest: SnapshotId, in_the_way: impl Fn(&LeaseRecord) -> bool) -> Result<()> {
    let began = std::time::Instant::now();
    for lease in live_leases(engine).await?.into_iter().filter(&in_the_way).collect::<Vec<_>>() {
        Lease::renew_if_local(lease.id).await;
    }
    let is_behind = |lease: &LeaseRecord| lease.pinned.seen < newest && in_the_way(lease);
    while began.elapsed() < LEASE_PATIENCE && live_leases(engine).await?.iter().any(is_behind) {
        tokio::time::sleep(LOOK_EVERY).await;
    }
    Ok(())
}

/// The snapshots that cannot expire.
pub struct PinnedSnapshots {
    tagged: HashSet<SnapshotId>,
    held: Vec<Arc<RangeInclusive<SnapshotId>>>,
    leases: Vec<LeaseRecord>,
}

impl PinnedSnapshots {
    /// Gives other processes the time to let go of snapshots that are about to expire.
    pub async fn await_release(engine: &Engine, newest: SnapshotId, chosen: &[SnapshotId]) -> Result<()> {
        catch_up(engine, newest, |lease| chosen.iter().any(|id| lease.pinned.contains(*id))).await
    }

    /// Under the catalog's lock, no tag is made and no lease is waited for meanwhile.
    pub async fn read(engine: &Engine, link: &mut Link) -> Result<Self> {
        let (tagged, (leases, _)) = (link.snapshot_tags().await?.into_values().collect(), leases(engine, link).await?);
        Ok(Self { tagged, held: engine.state().held_snapshots(), leases })
    }

    pub fn contains(&self, id: SnapshotId) -> bool {
        self.tagged.contains(&id)
            || self.held.iter().any(|range| range.contains(&id))
            || self.leases.iter().any(|lease| lease.pinned.contains(id))
    }
}

/// Takes out of some files that have left the catalog those that an export has, or a reader or a backup may still open.
pub async fn spare_pinned(engine: &Engine, files: &mut Vec<ScheduledFile>) -> Result<()> {
    let state = engine.state();
    // A backup that begins after this reads a catalog without these files.
    if files.is_empty() || state.holds_all_files() {
        files.clear();
        return Ok(());
    }
    let (read, exported) = (state.held_files().await?, state.catalog.link().await?.exported_file_names().await?);
    files.retain(|file| !read.contains(file.path.file_name()) && !exported.contains(file.path.file_name()));

    let newest = state.cached().snapshot.id;
    catch_up(engine, newest, |lease| !files.is_empty() && lease.pinned.first < newest).await?;
    let Some(first) = live_leases(engine).await?.iter().map(|lease| lease.pinned.first).min() else { return Ok(()) };
    // A file that a later commit replaced is dated as that commit is.
    let later = state.catalog.link().await?.snapshot_times(SnapshotId(first.0 + 1), SnapshotId::NEVER).await?;
    let earliest = later.into_iter().map(|(_, time)| time).min();
    files.retain(|file| earliest.is_none_or(|earliest| file.since < earliest));
    Ok(())
}

/// The leases of other handles under which files can still be committed. With `revoke`, no expired one can be renewed.
pub async fn writing_leases(engine: &Engine, revoke: bool) -> Result<HashSet<LeaseId>> {
    let mut link = engine.state().catalog.link().await?;
    let (mut live, expired) = leases(engine, &mut link).await?;
    if revoke && !expired.is_empty() {
        let (mut batch, now) = (Batch::default(), engine.state().catalog.now());
        expired.iter().for_each(|lease| batch.revoke_lease(lease.id, now));
        link.apply(batch).await?;
        live = link.leases().await?;
    }
    Ok(live.iter().map(|lease| lease.id).collect())
}
