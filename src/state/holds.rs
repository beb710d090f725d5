//! What this process's running work relies on, which maintenance must leave alone.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{LEASE_TIMEOUT, State};
use crate::catalog::Pinned;
use crate::error::Result;
use crate::format::ids::SnapshotId;

impl State {
    /// The snapshots that statements, transactions, followers and handles of this process read.
    pub fn held_snapshots(&self) -> Vec<Arc<RangeInclusive<SnapshotId>>> {
        self.snapshots.held()
    }

    /// No process expires this snapshot or a later one while the result is kept. Others learn of it within a second.
    pub fn hold_from(&self, first: SnapshotId) -> Arc<RangeInclusive<SnapshotId>> {
        self.snapshots.hold(first..=SnapshotId::NEVER)
    }

    /// The names of the files that reads of this process may still open. Any other read will not
    /// open a file that was replaced before this call.
    pub async fn held_files(&self) -> Result<HashSet<String>> {
        self.probe().await?;
        drop(self.handing_out.write().await);
        let readings = self.readings.held();
        Ok(readings.iter().flat_map(|reading| reading.files()).map(|path| path.file_name().to_owned()).collect())
    }

    /// While this is kept, no file that the catalog still has is cleaned up.
    pub fn hold_all_files(&self) -> Arc<()> {
        self.backups.hold(())
    }

    pub fn holds_all_files(&self) -> bool {
        !self.backups.held().is_empty()
    }

    /// Tells other processes of the holds now, and not at the lease's next look. A read goes on without that.
    pub async fn publish_holds(&self) {
        if let Some(lease) = &self.lease {
            tokio::time::timeout(LEASE_TIMEOUT, lease.renew()).await.ok();
        }
    }

    /// The same for what begins from now on, which costs nothing while this handle has a lease.
    pub async fn take_lease(&self) {
        if let Some(lease) = &self.lease {
            tokio::time::timeout(LEASE_TIMEOUT, lease.take()).await.ok();
        }
    }

    /// Leaves out the cached view's own hold while nothing uses that view.
    fn snapshots_in_use(&self) -> Vec<Arc<RangeInclusive<SnapshotId>>> {
        let known = self.known.lock();
        let is_idle = |hold: &&Arc<_>| Arc::strong_count(&known.view) == 1 && Arc::strong_count(hold) == 1;
        let (idle, mut held) = (known.view._hold.as_ref().filter(is_idle), self.snapshots.held());
        held.retain(|range| idle.is_none_or(|idle| !Arc::ptr_eq(idle, range)));
        held
    }

    pub(super) fn is_reading(&self) -> bool {
        !self.snapshots_in_use().is_empty() || !self.readings.held().is_empty() || self.holds_all_files()
    }

    /// What the lease must say. `newest` was read before this call, so any later statement reads it or a later snapshot.
    pub(super) fn pinned(&self, newest: SnapshotId) -> Pinned {
        let first = if self.holds_all_files() { SnapshotId(0) } else { newest };
        let mut pinned = Pinned { seen: newest, first, older: Default::default() };
        for range in self.snapshots_in_use() {
            match *range.end() {
                SnapshotId::NEVER => pinned.first = pinned.first.min(*range.start()),
                only => drop(pinned.older.insert(only)),
            }
        }
        for reading in self.readings.held() {
            pinned.first = pinned.first.min(reading.began);
            pinned.older.insert(reading.since);
        }
        pinned.older.retain(|snapshot| (0..pinned.first.0).contains(&snapshot.0));
        pinned
    }
}
