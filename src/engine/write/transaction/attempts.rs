//! Running a statement again when it loses a race, and locking its table when it keeps losing.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::Transaction;
use crate::catalog::{self, Locking, TableLock};
use crate::commit::Origin;
use crate::common::stop::Stop;
use crate::engine::Engine;
use crate::engine::write::destination::SCHEDULED_LIMIT;
use crate::error::{Error, ErrorKind, Result};
use crate::format::ids::{SnapshotId, TableId};
use crate::format::names::TableName;

/// How long a statement keeps losing before its caller is told of the conflict.
pub(super) const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
/// The conflicts after which a statement takes its table's lock.
pub(super) const CONFLICTS_BEFORE_LOCK: u32 = 2;

/// The inserts, and the time, after which one asks whether another process has the lock.
const ASK_AFTER: (u32, Duration) = (16, Duration::from_millis(100));

/// How a statement's attempts begin.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Start {
    /// At the newest snapshot.
    Probed,
    /// The first at the cached snapshot, which the commit itself confirms. It saves a small insert
    /// the probe's round trip, and is only for work that reads no rows.
    Cached,
    /// At the newest snapshot, once no other statement holds this table's lock.
    AfterLock(TableName),
}

impl Start {
    /// A write that may be inlined starts from the cache; one that makes files probes first.
    pub fn for_rows(rows: usize) -> Self {
        if rows <= SCHEDULED_LIMIT { Start::Cached } else { Start::Probed }
    }
}

/// Who in this process waits for each table's lock.
#[derive(Default)]
pub struct TableLockQueues(parking_lot::Mutex<HashMap<TableId, Queues>>);

#[derive(Default)]
struct Queues {
    /// Passed by whoever asks the catalog, so that only one connection waits there.
    asking: Weak<Mutex<()>>,
    /// Held with the table's lock, and while an insert waits for another process's.
    inserting: Weak<Mutex<()>>,
    /// How many inserts have not asked the catalog, and since when.
    unasked: Option<(u32, Instant)>,
}

impl TableLockQueues {
    fn queue(&self, table: TableId, pick: fn(&mut Queues) -> &mut Weak<Mutex<()>>) -> Arc<Mutex<()>> {
        let mut tables = self.0.lock();
        let slot = pick(tables.entry(table).or_default());
        let queue = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&queue);
        queue
    }
}

/// While it is held, other statements that read the table in order to change it wait to begin, in
/// any Rowlake process, and so do inserts.
pub(super) struct HeldTableLock {
    table: TableId,
    _others: TableLock,
    _ours: [OwnedMutexGuard<()>; 2],
}

impl Engine {
    /// Does some work in a transaction and commits it, again for as long as that conflicts.
    pub async fn transact<'a, T>(
        &self,
        origin: Origin,
        start: Start,
        work: impl for<'t> FnMut(&'t mut Attempt<'a>) -> BoxFuture<'t, Result<T>>,
    ) -> Result<(T, SnapshotId)> {
        self.transact_until(&Stop::current(), origin, start, work).await
    }

    /// As [`Engine::transact`], and `stop` cancels any part but a commit.
    pub async fn transact_until<'a, T>(
        &self,
        stop: &Stop,
        origin: Origin,
        start: Start,
        mut work: impl for<'t> FnMut(&'t mut Attempt<'a>) -> BoxFuture<'t, Result<T>>,
    ) -> Result<(T, SnapshotId)> {
        let mut retries = Retries { engine: self, origin, start, first_conflict: None, conflicts: 0, table_lock: None };
        loop {
            let transaction = stop.before(pin!(retries.begin())).await?;
            let may_be_stale = transaction.unconfirmed;
            let mut attempt =
                Attempt { transaction, is_retry: retries.conflicts > 0, is_last: false, work: PhantomData };
            let done = stop.before(work(&mut attempt)).await;
            // A table or column that the cache lacks may exist by now.
            let may_be_stale = may_be_stale && done.is_err();
            match attempt.transaction.finish(done).await {
                Err(error) if !attempt.is_last && (may_be_stale || retries.may_retry(&error)) => {}
                outcome => return outcome,
            }
        }
    }

    /// Waits until a table's lock is free, and with `take` takes it. The lock only keeps a
    /// statement from starving, so one that cannot be had in time is done without.
    pub(super) async fn await_table_lock(&self, table: TableId, take: bool) -> Option<HeldTableLock> {
        let waiting = async {
            let table_locks = &self.shared.table_locks;
            let asking = table_locks.queue(table, |queues| &mut queues.asking).lock_owned().await;
            // An insert may hold this while it waits for the catalog's lock, so it must come first.
            let inserting = if take {
                Some(table_locks.queue(table, |queues| &mut queues.inserting).lock_owned().await)
            } else {
                None
            };
            let others = self
                .shared
                .state
                .catalog
                .table_lock(table, if take { Locking::WhileActive } else { Locking::Pass })
                .await
                .ok()??;
            Some(HeldTableLock { table, _others: others, _ours: [asking, inserting?] })
        };
        tokio::time::timeout(catalog::LOCK_TIMEOUT, waiting).await.ok()?
    }
}

impl Transaction {
    /// Waits while another statement holds the lock of a table that is to be inserted into.
    ///
    /// Asking the catalog each time would double the cost of an append. So a stream of inserts asks
    /// now and then, which is enough for another process's statement to get through.
    pub(in crate::engine) async fn respect_table_lock(&self, table: TableId) {
        if self.table_lock == Some(table) || table.0 < 0 {
            return;
        }
        let table_locks = &self.engine.shared.table_locks;
        let (held, asks) = {
            let mut tables = table_locks.0.lock();
            let queues = tables.entry(table).or_default();
            let (inserts, since) = queues.unasked.get_or_insert_with(|| (0, Instant::now()));
            *inserts += 1;
            let asks = *inserts >= ASK_AFTER.0 && since.elapsed() >= ASK_AFTER.1;
            queues.unasked.take_if(|_| asks);
            (queues.inserting.upgrade(), asks)
        };
        let waiting = async {
            if let Some(held) = &held {
                return drop(held.lock().await);
            }
            let _others_wait = table_locks.queue(table, |queues| &mut queues.inserting).lock_owned().await;
            self.engine.shared.state.catalog.table_lock(table, Locking::Pass).await.ok();
        };
        if held.is_some() || asks {
            Box::pin(tokio::time::timeout(catalog::LOCK_TIMEOUT, waiting)).await.ok();
        }
    }
}

/// One try of [`Engine::transact`]'s work.
pub struct Attempt<'a> {
    pub transaction: Transaction,
    /// Whether an earlier try has conflicted.
    pub is_retry: bool,
    /// Set by work that cannot be repeated.
    pub is_last: bool,
    /// Lets the work's future borrow what lives for `'a`.
    work: PhantomData<&'a ()>,
}

/// How a statement has fared so far.
struct Retries<'a> {
    engine: &'a Engine,
    origin: Origin,
    start: Start,
    first_conflict: Option<Instant>,
    conflicts: u32,
    table_lock: Option<HeldTableLock>,
}

impl Retries<'_> {
    async fn begin(&mut self) -> Result<Transaction> {
        let cached = self.engine.state().cached();
        match &self.start {
            Start::Cached => {
                self.start = Start::Probed;
                return Ok(Transaction { unconfirmed: true, ..self.engine.begin_at(cached, self.origin) });
            }
            // A table that the cache lacks is in it by the next attempt.
            Start::AfterLock(name) if let (None, Ok(table)) = (&self.table_lock, cached.definitions.table(name)) => {
                self.table_lock =
                    Box::pin(self.engine.await_table_lock(table.id, self.conflicts >= CONFLICTS_BEFORE_LOCK)).await;
            }
            _ => {}
        }
        Ok(Transaction {
            table_lock: self.table_lock.as_ref().map(|table_lock| table_lock.table),
            ..self.engine.begin(self.origin).await?
        })
    }

    fn may_retry(&mut self, error: &Error) -> bool {
        if error.kind() != ErrorKind::Conflict {
            return false;
        }
        self.conflicts += 1;
        self.engine.state().counters().retries.add(1);
        // A long statement gets at least the attempts under the lock.
        self.first_conflict.get_or_insert_with(Instant::now).elapsed() <= RETRY_TIMEOUT
            || self.conflicts <= 2 * CONFLICTS_BEFORE_LOCK
    }
}
