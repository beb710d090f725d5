//! The immutable state of a lake, and the cache that keeps it current.
//!
//! A statement starts with one probe: which snapshots follow the one we know? Usually none do, and
//! everything cached is valid. Otherwise their change lists say which tables have changed, and such
//! a table is brought up to date when it is next read. Our own commits update the cache directly.
//!
//! The probe also shows whether the snapshots that we know are still the catalog's. After a failover or a restore they
//! may not be. A new epoch begins then, in which nothing that was read in an earlier one counts.

mod chunks;
mod effect;
mod files;
mod holds;
mod key_index;
mod lease;
mod load;
mod rows;
mod stats;
mod table;

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use table::ActiveRead;

pub use effect::{Effect, Retired};
pub use files::{FileChunk, StatsArrays};
pub use key_index::{Entries, Entry, KeyIndex};
pub use lease::{LEASE_TIMEOUT, Lease};
pub use load::{ALL_HISTORY, Wanted};
pub use table::{FileDeletes, TableState};

use crate::catalog::{Catalog, CatalogConnection, Probe};
use crate::common::holds::Holds;
use crate::common::metrics::Counters;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::definitions::Definitions;
use crate::format::ids::{ColumnId, SnapshotId, TableId};
use crate::format::inlined::InlinedRows;
use crate::format::options::Options;
use crate::format::snapshot::{Clock, Instant, Point, Snapshot};
use crate::storage::cache::{Cache, CacheKey};

/// A lake at one snapshot, apart from its tables' rows. Options have no history: they are today's.
#[derive(Debug, Clone)]
pub struct LakeSnapshot {
    pub snapshot: Snapshot,
    pub definitions: Arc<Definitions>,
    pub options: Arc<Options>,
    /// How often history had been found changed.
    pub epoch: u64,
    /// The snapshots that this process does not expire while the view lives. One that was the newest
    /// keeps its successors too, against which its transaction is checked.
    pub _hold: Option<Arc<RangeInclusive<SnapshotId>>>,
}

/// The newest view, and which tables changed on the way to it.
struct Known {
    view: Arc<LakeSnapshot>,
    /// `last_changes` covers every snapshot after this one.
    horizon: SnapshotId,
    last_changes: HashMap<TableId, SnapshotId>,
    /// The newest snapshot that anything cached was read at.
    furthest: Snapshot,
    /// The catalog's oldest. It can only rise.
    oldest: SnapshotId,
}

impl Known {
    fn advance_to(&mut self, snapshot: Snapshot) {
        if snapshot.id > self.furthest.id {
            self.furthest = snapshot;
        }
    }

    fn is_unchanged(&self, table: TableId, since: SnapshotId) -> bool {
        since >= self.horizon && self.last_changes.get(&table).is_none_or(|changed| *changed <= since)
    }
}

pub fn history_changed() -> Error {
    error!(Conflict, "the catalog's history has changed since this began, as after a failover or a restore")
}

pub struct State {
    pub catalog: Arc<Catalog>,
    pub cache: Arc<Cache>,
    known: Mutex<Known>,
    /// Keeps many readers from all loading one table. A table uses the lock at its id's remainder.
    loading: [tokio::sync::Mutex<()>; 32],
    /// `None` if the lake cannot be written to.
    pub lease: Option<Lease>,
    /// In place of the catalog's.
    clock: Option<Clock>,
    snapshots: Holds<RangeInclusive<SnapshotId>>,
    readings: Holds<ActiveRead>,
    backups: Holds<()>,
    /// The tables that have been loaded, in whole or in part.
    loaded: Mutex<HashSet<TableId>>,
    /// Read-locked from finding a table state until it is among the `readings`.
    handing_out: tokio::sync::RwLock<()>,
}

impl State {
    /// With `keep_alive` it takes a lease when it needs one, and keeps that value while it does.
    pub async fn open(
        catalog: Arc<Catalog>,
        cache: Arc<Cache>,
        clock: Option<Clock>,
        keep_alive: Option<Box<dyn Send>>,
    ) -> Result<Arc<Self>> {
        let mut connection = catalog.connection().await?;
        connection.begin_read().await?;
        let Probe { newest: snapshot, oldest, .. } = connection.probe(None).await?;
        let (definitions, options) =
            (Arc::new(connection.definitions(snapshot.id).await?), Arc::new(connection.options().await?));
        connection.end().await;
        let snapshots = Holds::default();
        let hold = Some(snapshots.hold(snapshot.id..=SnapshotId::NEVER));
        let view = Arc::new(LakeSnapshot { snapshot, definitions, options, epoch: 0, _hold: hold });
        let known =
            Mutex::new(Known { view, horizon: snapshot.id, last_changes: HashMap::new(), furthest: snapshot, oldest });
        let (loading, readings, backups, loaded, handing_out) = Default::default();
        Ok(Arc::new_cyclic(|state| {
            let lease = keep_alive.map(|keep_alive| Lease::new(state.clone(), catalog.lease_connection(), keep_alive));
            Self { catalog, cache, known, loading, lease, clock, snapshots, readings, backups, loaded, handing_out }
        }))
    }

    pub fn counters(&self) -> &Counters {
        &self.cache.counters
    }

    pub fn metrics(&self) -> crate::common::metrics::Metrics {
        self.counters().read()
    }

    /// The last snapshot up to a view's that did anything to a table. Where expiry hides it, a later one.
    pub fn last_change<'a>(&'a self, table: TableId, view: &'a LakeSnapshot) -> BoxFuture<'a, Result<SnapshotId>> {
        Box::pin(async move {
            let (known, horizon) = {
                let known = self.known.lock();
                (known.last_changes.get(&table).copied(), known.horizon)
            };
            if let Some(changed) = known.filter(|changed| *changed <= view.snapshot.id) {
                return Ok(changed);
            }
            let found = load::last_change(&mut self.catalog.connection().await?, table, view.snapshot.id).await?;
            let mut known = self.known.lock();
            if known.horizon == horizon && view.snapshot.id >= horizon {
                known.last_changes.entry(table).or_insert(found);
            }
            Ok(found)
        })
    }

    pub fn now(&self) -> Instant {
        self.clock.as_ref().map_or_else(|| self.catalog.now(), |clock| clock().into())
    }

    /// For measuring intervals. Only a clock that the host has given can go back.
    pub fn steady_now(&self) -> Instant {
        static START: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
        self.clock.as_ref().map_or_else(|| Instant(0).plus(START.elapsed()), |clock| clock().into())
    }

    /// Fails if a view is of a history that the catalog no longer has.
    pub fn check_epoch(&self, epoch: u64) -> Result<()> {
        if self.known.lock().view.epoch == epoch { Ok(()) } else { Err(history_changed()) }
    }

    /// Expiry removes rows from the catalog without a snapshot, and this removes them from the cache.
    pub fn forget_tables(&self) {
        self.cache.forget_tables();
    }

    pub fn forget_table(&self, table: TableId) {
        self.cache.remove(&CacheKey::Table(table));
    }

    /// The newest view that we know of, which may be out of date.
    pub fn cached(&self) -> Arc<LakeSnapshot> {
        self.known.lock().view.clone()
    }

    /// Whether a table is, in the cached view, as it was at `since`.
    pub fn is_unchanged(&self, table: TableId, since: SnapshotId) -> bool {
        self.known.lock().is_unchanged(table, since)
    }

    /// A view with every commit that was acknowledged, to any process, before this call.
    pub async fn probe(&self) -> Result<Arc<LakeSnapshot>> {
        self.probe_on(&mut self.catalog.connection().await?).await
    }

    pub async fn probe_on(&self, connection: &mut CatalogConnection) -> Result<Arc<LakeSnapshot>> {
        connection.read_clock().await?;
        loop {
            let (base, furthest, oldest) = {
                let known = self.known.lock();
                (known.view.clone(), known.furthest, known.oldest)
            };
            let probe = connection.probe(Some(base.snapshot.id)).await?;
            // A snapshot before the oldest is another engine's commit into a gap that expiry left.
            let follows = if probe.oldest < oldest { Some(false) } else { probe.follows(furthest) };
            let options = match probe.options_digest == base.options.digest {
                true if probe.newest == base.snapshot && follows == Some(true) && probe.oldest == oldest => {
                    return Ok(base);
                }
                true => base.options.clone(),
                false => Arc::new(connection.options().await?),
            };
            let epoch = base.epoch + u64::from(follows == Some(false));
            let definitions = match follows {
                Some(true) => self.definitions(connection, probe.newest, &base).await?,
                _ => Arc::new(connection.definitions(probe.newest.id).await?),
            };
            let hold = Some(self.hold_from(probe.newest.id));
            let view = Arc::new(LakeSnapshot { snapshot: probe.newest, definitions, options, epoch, _hold: hold });

            let mut known = self.known.lock();
            if known.view.epoch != base.epoch {
                continue;
            }
            if epoch != base.epoch {
                tracing::warn!(snapshot = view.snapshot.id.0, "the catalog's history has changed");
                let (horizon, last_changes) = (view.snapshot.id, HashMap::new());
                *known =
                    Known { view: view.clone(), horizon, last_changes, furthest: view.snapshot, oldest: probe.oldest };
            } else if known.view.snapshot.id <= view.snapshot.id {
                match load::actions_after(&probe, known.view.snapshot.id).filter(|_| follows.is_some()) {
                    Some(actions) => known.last_changes.extend(actions.into_iter().map(|(id, _, table)| (table, id))),
                    None => (known.horizon, known.last_changes) = (view.snapshot.id, HashMap::new()),
                }
                (known.view, known.oldest) = (view.clone(), known.oldest.max(probe.oldest));
                known.advance_to(view.snapshot);
            }
            if follows != Some(true) {
                self.cache.forget_history();
            }
            return Ok(view);
        }
    }

    /// The lake at a point no later than `now`.
    pub async fn view_at(&self, now: &LakeSnapshot, point: Point) -> Result<Arc<LakeSnapshot>> {
        let mut connection = self.catalog.connection().await?;
        let id = match point {
            Point::Version(id) => id,
            Point::Time(instant) => {
                if self.lease.is_some() {
                    connection.summarize_history(now.snapshot.id).await.ok();
                    connection.end().await;
                }
                let found = connection.snapshot_as_of(instant, now.snapshot.id, self.now()).await?;
                found.ok_or_else(|| error!(NotFound, "there is no snapshot at or before {instant}"))?
            }
        };
        let hold = Some(self.snapshots.hold(id..=id));
        let Some(snapshot) = connection.snapshot(id).await?.filter(|_| id <= now.snapshot.id) else {
            let reason = if (0..now.snapshot.id.0).contains(&id.0) { "has expired" } else { "does not exist" };
            bail!(NotFound, "snapshot {id} {reason}; the newest is {}", now.snapshot.id);
        };
        let definitions = self.definitions(&mut connection, snapshot, &self.cached()).await?;
        self.touch();
        Ok(Arc::new(LakeSnapshot {
            snapshot,
            definitions,
            options: now.options.clone(),
            epoch: now.epoch,
            _hold: hold,
        }))
    }

    async fn definitions(
        &self,
        connection: &mut CatalogConnection,
        snapshot: Snapshot,
        newest: &LakeSnapshot,
    ) -> Result<Arc<Definitions>> {
        if newest.snapshot.schema_version == snapshot.schema_version {
            return Ok(newest.definitions.clone());
        }
        let key = CacheKey::Definitions(snapshot.schema_version);
        if let Some(definitions) = self.cache.get(&key) {
            return Ok(definitions);
        }
        let definitions = Arc::new(connection.definitions(snapshot.id).await?);
        // Only expiry changes what a snapshot defines, so these queries need no transaction.
        load::check_kept(connection, snapshot.id).await?;
        if snapshot.id < newest.snapshot.id {
            let bytes = definitions.tables().map(|table| 512 + 256 * table.columns().len()).sum();
            self.cache.put(key, definitions.clone(), bytes);
        }
        Ok(definitions)
    }

    /// The cached state of a table, if it is current and reaches back to `since`.
    pub fn cached_table(&self, table: TableId, since: SnapshotId) -> Option<Arc<TableState>> {
        // A commit updates the table state and the view under this lock, so the two are read under it.
        let known = self.known.lock();
        let data: Arc<TableState> = self.cache.get(&CacheKey::Table(table))?;
        (data.since <= since && data.epoch == known.view.epoch && known.is_unchanged(table, data.head.id))
            .then_some(data)
    }

    /// A state of a table that serves every snapshot from `since` to the cached view's. This
    /// process does not clean up its files while it lives.
    pub async fn table(&self, table: TableId, since: SnapshotId) -> Result<Arc<TableState>> {
        self.table_for(table, since, None).await
    }

    /// As [`State::table`], for a scan that reads `only` these columns. A process that asks one question is
    /// spared loading the others; for its second, the table is loaded whole and cached.
    pub async fn table_for(
        &self,
        table: TableId,
        since: SnapshotId,
        only: Option<&[ColumnId]>,
    ) -> Result<Arc<TableState>> {
        self.touch();
        let _handing_out = self.handing_out.read().await;
        let newest = self.cached();
        let data = match self.cached_table(table, since) {
            Some(data) => data,
            None => self.load_table(table, since, only.map_or(Wanted::All, Wanted::Columns)).await?,
        };
        if since != ALL_HISTORY && since < data.whole_from {
            load::check_kept(&mut self.catalog.connection().await?, since).await?;
        }
        Ok(Arc::new(data.held_by(self.readings.hold(ActiveRead {
            data: data.clone(),
            since,
            began: newest.snapshot.id,
        }))))
    }

    fn touch(&self) {
        self.lease.iter().for_each(Lease::touch);
    }

    /// All that the catalog has of a table, read afresh: a cached state may name old files that
    /// another process has expired and removed since.
    pub async fn history(&self, table: TableId) -> Result<Arc<TableState>> {
        self.forget_table(table);
        self.table(table, ALL_HISTORY).await
    }

    /// As [`State::history`], of only the data files that have inlined deletions.
    pub async fn history_of_deletions(&self, table: TableId) -> Result<Arc<TableState>> {
        let _handing_out = self.handing_out.read().await;
        let (mut connection, began) = (self.catalog.connection().await?, self.cached().snapshot.id);
        connection.begin_read().await?;
        let data = load::files_with_deletions(&mut connection, table).await;
        connection.end().await;
        let data = Arc::new(data?);
        Ok(Arc::new(data.held_by(self.readings.hold(ActiveRead { data: data.clone(), since: ALL_HISTORY, began }))))
    }

    /// For a flush in slices: see [`load::earliest_rows`]. The rows of a cached table take no more memory, and are one slice.
    pub async fn earliest_rows(
        &self,
        table: TableId,
        newest: SnapshotId,
        most_bytes: u64,
    ) -> Result<Option<(SnapshotId, Vec<InlinedRows>)>> {
        if self.cached_table(table, newest).is_some() {
            return Ok(None);
        }
        let mut connection = self.catalog.connection().await?;
        connection.begin_read().await?;
        let rows = load::earliest_rows(&mut connection, table, newest, most_bytes).await;
        connection.end().await;
        rows
    }

    async fn load_table(&self, table: TableId, since: SnapshotId, wanted: Wanted<'_>) -> Result<Arc<TableState>> {
        let _loading = self.loading[table.0.unsigned_abs() as usize % self.loading.len()].lock().await;
        match self.read_table(table, since, wanted).await {
            // PostgreSQL does not isolate DROP TABLE, and inlined tables are dropped after a flush.
            Err(error) if error.kind() == ErrorKind::Corrupt => self.read_table(table, since, wanted).await,
            result => result,
        }
    }

    async fn read_table(&self, table: TableId, since: SnapshotId, wanted: Wanted<'_>) -> Result<Arc<TableState>> {
        let mut connection = self.catalog.connection().await?;
        connection.begin_read().await?;
        let data = self.table_on(&mut connection, table, since, wanted).await;
        connection.end().await;
        data
    }

    /// As [`State::table_for`], on a connection that is in a transaction.
    pub async fn table_on(
        &self,
        connection: &mut CatalogConnection,
        table: TableId,
        since: SnapshotId,
        wanted: Wanted<'_>,
    ) -> Result<Arc<TableState>> {
        if let Some(data) = self.cached_table(table, since) {
            return Ok(data);
        }
        let (epoch, furthest) = {
            let known = self.known.lock();
            (known.view.epoch, known.furthest)
        };
        let cached = self.cache.get::<TableState>(&CacheKey::Table(table)).filter(|cached| cached.epoch == epoch);
        let wanted = match (wanted, self.loaded.lock().insert(table)) {
            (Wanted::Columns(_), false) => Wanted::All,
            (wanted, _) => wanted,
        };
        let cached = cached.filter(|_| wanted != Wanted::Lifetimes);
        let mut data = load::load(connection, table, (since, furthest), cached.as_deref(), wanted).await?;
        data.epoch = epoch;
        let (data, mut known) = (Arc::new(data), self.known.lock());
        if known.view.epoch != epoch {
            return Err(history_changed());
        }
        known.advance_to(data.head);
        if !data.is_narrow {
            self.cache.put(CacheKey::Table(table), data.clone(), data.bytes());
        }
        Ok(data)
    }

    /// Takes in our own commit, which led from snapshot `base` to `view`.
    pub fn publish(
        &self,
        base: SnapshotId,
        view: LakeSnapshot,
        tables: impl IntoIterator<Item = (TableId, Vec<Effect>)>,
    ) {
        let mut known = self.known.lock();
        if known.view.snapshot.id != base || known.view.epoch != view.epoch {
            // A probe saw the commit first, and has marked its tables as changed.
            return;
        }
        for (table, effects) in tables {
            let cached = self.cache.get::<TableState>(&CacheKey::Table(table));
            if let Some(cached) = cached.filter(|data| {
                data.epoch == view.epoch && data.head.id <= base && known.is_unchanged(table, data.head.id)
            }) && view.definitions.table_by_id(table).is_some()
            {
                let mut data = TableState::clone(&cached);
                data.head = view.snapshot;
                // On failure the old table state stays, and is out of date like any other.
                if effects.iter().try_for_each(|effect| data.apply(effect)).is_ok() {
                    let bytes = data.bytes();
                    self.cache.put(CacheKey::Table(table), Arc::new(data), bytes);
                }
            }
            known.last_changes.insert(table, view.snapshot.id);
        }
        // What a load has seen beyond `base` is left for the next probe to confirm.
        if known.furthest.id <= base {
            known.furthest = view.snapshot;
        }
        known.view = Arc::new(LakeSnapshot { _hold: Some(self.hold_from(view.snapshot.id)), ..view });
    }
}
