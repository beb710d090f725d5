//! Keeping a table's inlined rows small enough to cache, whether or not a scheduler runs.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;

use crate::engine::Engine;
use crate::error::Result;
use crate::format::ids::{SnapshotId, TableId};

/// A write that finds so many bytes inlined flushes them first.
const MOST_BYTES: u64 = 64 << 20;
/// All tables' backlogs together get half of the cache, and at least this.
const LEAST_TOTAL: u64 = 16 << 20;
/// A backlog is measured about once for so many bytes that are written to it.
const MEASURED_EVERY: u32 = 4 << 20;
/// How long writes go to files after such a flush has failed.
const PAUSE: Duration = Duration::from_secs(10);

pub type Flusher = fn(Engine, TableId) -> BoxFuture<'static, Result<()>>;

pub struct Backlogs {
    flush: Flusher,
    writes: AtomicU64,
    /// Held from measuring to the end of the flush, so that writers cannot outrun it. A table uses that at its id's remainder.
    measuring: [tokio::sync::Mutex<()>; 32],
    /// As they were last measured.
    bytes: parking_lot::Mutex<HashMap<TableId, u64>>,
    failed: parking_lot::Mutex<HashMap<TableId, Instant>>,
}

impl Backlogs {
    pub fn new(flush: Flusher) -> Self {
        let (writes, measuring, bytes, failed) = Default::default();
        Self { flush, writes, measuring, bytes, failed }
    }
}

impl Engine {
    pub async fn backlog_bytes(&self, table: TableId) -> Result<u64> {
        Ok(self.state().catalog.connection().await?.backlog_bytes(table, SnapshotId::NEVER).await?.0)
    }

    /// Whether rows of so many bytes may be inlined.
    pub(super) async fn make_room(&self, table: TableId, bytes: usize) -> bool {
        let backlogs = &self.shared.backlogs;
        let failed = backlogs.failed.lock().get(&table).copied();
        if failed.is_some_and(|failed| failed.elapsed() < PAUSE) {
            return false;
        }
        // A draw needs no stored count, and so also works for processes that each write once.
        let seed =
            backlogs.writes.fetch_add(1, Relaxed).rotate_left(32) ^ self.state().cached().snapshot.id.0.cast_unsigned();
        let is_drawn = (fastrand::Rng::with_seed(seed).u32(..MEASURED_EVERY) as usize) < bytes;
        table.0 < 0 || (!is_drawn && failed.is_none()) || Box::pin(self.flush_if_full(table)).await
    }

    /// Flushes the table if it has too much inlined, or the one that has most if all together have.
    async fn flush_if_full(&self, table: TableId) -> bool {
        let (backlogs, total) = (&self.shared.backlogs, (self.state().cache.budget() as u64 / 2).max(LEAST_TOTAL));
        let _measuring = backlogs.measuring[table.0.unsigned_abs() as usize % backlogs.measuring.len()].lock().await;
        let own = self.backlog_bytes(table).await.unwrap_or(0);
        let full = {
            let mut bytes = backlogs.bytes.lock();
            bytes.insert(table, own);
            let largest = bytes.iter().max_by_key(|(_, bytes)| **bytes).map(|(largest, _)| *largest);
            let full =
                if own >= MOST_BYTES { Some(table) } else { largest.filter(|_| bytes.values().sum::<u64>() >= total) };
            full.inspect(|full| _ = bytes.remove(full))
        };
        if let Some(full) = full
            && let Err(error) = (backlogs.flush)(self.clone(), full).await
        {
            tracing::warn!(%error, "a full backlog could not be flushed, so writes go to files");
            backlogs.failed.lock().insert(full, Instant::now());
            if full == table {
                return false;
            }
        }
        backlogs.failed.lock().remove(&table);
        true
    }
}
