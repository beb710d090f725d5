//! What expiry and cleanup must leave alone: tags, exports, materialized views, and what this and other processes are using.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::catalog::{Batch, CatalogConnection, LeaseRecord, ScheduledFile, SnapshotRecord};
use crate::engine::Engine;
use crate::error::Result;
use crate::format::ids::{LeaseId, SnapshotId};
use crate::state::{LEASE_TIMEOUT, Lease};

const LOOK_EVERY: Duration = Duration::from_millis(50);

/// The leases of other handles that have not expired, and those that have.
async fn leases(engine: &Engine, connection: &mut CatalogConnection) -> Result<(Vec<LeaseRecord>, Vec<LeaseRecord>)> {
    let (own, now) = (engine.state().lease.as_ref().and_then(Lease::id), engine.state().catalog.now());
    Ok(connection
        .leases()
        .await?
        .into_iter()
        .filter(|lease| Some(lease.id) != own)
        .partition(|lease| lease.expires > now))
}

async fn live_leases(engine: &Engine) -> Result<Vec<LeaseRecord>> {
    Ok(leases(engine, &mut engine.state().catalog.connection().await?).await?.0)
}

/// A lease pins the newest snapshot that its holder has seen, although it may be reading nothing. So this waits a moment
/// for each lease that is `in_the_way` to have seen `newest`, and gives the leases of its last look.
async fn catch_up(
    engine: &Engine,
    (newest, began): (SnapshotId, Instant),
    in_the_way: impl Fn(&LeaseRecord) -> bool,
) -> Result<Vec<LeaseRecord>> {
    let mut asked = HashSet::new();
    loop {
        let leases = live_leases(engine).await?;
        let is_awaited =
            |lease: &&LeaseRecord| in_the_way(lease) && (lease.pinned.seen < newest || !asked.contains(&lease.id));
        let awaited = Vec::from_iter(leases.iter().filter(is_awaited).map(|lease| lease.id));
        if awaited.is_empty() || began.elapsed() >= LEASE_TIMEOUT {
            return Ok(leases);
        }
        if awaited.iter().all(|id| asked.contains(id)) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        for id in awaited {
            asked.insert(id);
            Lease::renew_if_local(id).await;
        }
    }
}

/// The snapshots that cannot expire.
pub struct PinnedSnapshots {
    /// By a tag, or by a materialized view whose rows were computed from it.
    tagged: HashSet<SnapshotId>,
    held: Vec<Arc<RangeInclusive<SnapshotId>>>,
    leases: Vec<LeaseRecord>,
}

impl PinnedSnapshots {
    /// Gives other handles the time to let go of some snapshots, and leaves those that nothing pins. If any are left and
    /// `locks`, the connection holds the catalog's lock, which whoever takes a pin holds too.
    pub async fn spare(
        engine: &Engine,
        newest: SnapshotId,
        chosen: &mut Vec<SnapshotRecord>,
        locks: bool,
    ) -> Result<CatalogConnection> {
        let ids = Vec::from_iter(chosen.iter().map(|record| record.snapshot.id));
        let (began, in_the_way) =
            (Instant::now(), |lease: &LeaseRecord| ids.iter().any(|id| lease.pinned.contains(*id)));
        loop {
            let known = catch_up(engine, (newest, began), in_the_way).await?;
            let mut connection = engine.state().catalog.connection().await?;
            let mut pinned = Self::read(engine, &mut connection).await?;
            if locks && !ids.iter().all(|id| pinned.contains(*id)) {
                connection.begin_write().await?;
                pinned = Self::read(engine, &mut connection).await?;
            }
            // A lease that was taken since the wait, or is being written, gets a wait of its own.
            let is_new = |lease: &&LeaseRecord| !known.iter().any(|known| known.id == lease.id && in_the_way(known));
            if began.elapsed() >= LEASE_TIMEOUT || !pinned.leases.iter().filter(is_new).any(in_the_way) {
                chosen.retain(|record| !pinned.contains(record.snapshot.id));
                return Ok(connection);
            }
            connection.end().await;
        }
    }

    pub async fn read(engine: &Engine, connection: &mut CatalogConnection) -> Result<Self> {
        let (mut tagged, (leases, _)): (HashSet<_>, _) =
            (connection.snapshot_tags().await?.into_values().collect(), leases(engine, connection).await?);
        // A refresh holds its snapshot until it has committed, so that is among the holds or else among these.
        let held = engine.state().held_snapshots();
        tagged.extend(connection.view_snapshots().await?);
        Ok(Self { tagged, held, leases })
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
    let (read, exported) = (state.held_files().await?, state.catalog.connection().await?.exported_file_names().await?);
    files.retain(|file| !read.contains(file.path.file_name()) && !exported.contains(file.path.file_name()));

    let newest = state.cached().snapshot.id;
    let leases =
        catch_up(engine, (newest, Instant::now()), |lease| !files.is_empty() && lease.pinned.first < newest).await?;
    let Some(first) = leases.iter().map(|lease| lease.pinned.first).min() else { return Ok(()) };
    // A file that a later commit replaced is dated as that commit is.
    let later = state.catalog.connection().await?.snapshot_times(SnapshotId(first.0 + 1), SnapshotId::NEVER).await?;
    let earliest = later.into_iter().map(|(_, time)| time).min();
    files.retain(|file| earliest.is_none_or(|earliest| file.since < earliest));
    Ok(())
}

/// The leases of other handles under which files can still be committed. With `revoke`, no expired one can be renewed.
pub async fn writing_leases(engine: &Engine, revoke: bool) -> Result<HashSet<LeaseId>> {
    let mut connection = engine.state().catalog.connection().await?;
    let (mut live, expired) = leases(engine, &mut connection).await?;
    if revoke && !expired.is_empty() {
        let (mut batch, now) = (Batch::default(), engine.state().catalog.now());
        expired.iter().for_each(|lease| batch.revoke_lease(lease.id, now));
        connection.apply(batch).await?;
        live = connection.leases().await?;
    }
    Ok(live.iter().map(|lease| lease.id).collect())
}
