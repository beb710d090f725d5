//! How many connections a lake has, and the idle ones among them.

use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::driver::Connection;

/// The fewest that a lake can work with, and the most unless it is told otherwise.
pub const CONNECTIONS: RangeInclusive<u32> = 6..=15;
/// For the committer, its commit leases, and the lease.
const DEDICATED: u32 = 3;
/// How long a connection to a server stays open without use. The pool's last one stays for good.
pub const IDLE_LIFE: Duration = Duration::from_secs(10);

pub struct Pool {
    idle: Arc<Mutex<Idle>>,
    size: u32,
    /// For queries.
    pub slots: Arc<Semaphore>,
    /// For tables' locks. Waiting for one must not use up the connections that its holder needs in order to finish.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub locking: Arc<Semaphore>,
    is_remote: bool,
}

#[derive(Default)]
struct Idle {
    /// The one that was used last is last.
    connections: Vec<(Box<dyn Connection>, Instant)>,
    reaper: Option<JoinHandle<()>>,
}

impl Pool {
    pub fn new(most: u32, is_remote: bool, first: Box<dyn Connection>) -> Self {
        let shared = most.clamp(*CONNECTIONS.start(), 1024) - DEDICATED;
        let (locking, size) = (shared / 3, shared - shared / 3);
        let [slots, locking] = [size, locking].map(|permits| Arc::new(Semaphore::new(permits as usize)));
        let idle = Idle { connections: vec![(first, Instant::now())], reaper: None };
        Self { idle: Arc::new(Mutex::new(idle)), size, slots, locking, is_remote }
    }

    pub fn take(&self) -> Option<Box<dyn Connection>> {
        self.idle.lock().connections.pop().map(|(connection, _)| connection)
    }

    pub fn put(&self, connection: Box<dyn Connection>) {
        if self.slots.is_closed() {
            return;
        }
        let mut idle = self.idle.lock();
        idle.connections.push((connection, Instant::now()));
        if self.is_remote && idle.connections.len() > 1 && idle.reaper.as_ref().is_none_or(JoinHandle::is_finished) {
            idle.reaper = Handle::try_current().ok().map(|runtime| runtime.spawn(reap(Arc::downgrade(&self.idle))));
        }
    }

    /// Waits for the connections in use, then closes them all.
    pub async fn close(&self) {
        let _all = self.slots.acquire_many(self.size).await;
        self.slots.close();
        while let Some(connection) = self.take() {
            connection.close().await;
        }
    }
}

/// Closes old connections until one is left.
async fn reap(idle: Weak<Mutex<Idle>>) {
    loop {
        tokio::time::sleep(IDLE_LIFE / 4).await;
        let Some(idle) = idle.upgrade() else { return };
        let (old, is_done) = {
            let Idle { connections, reaper } = &mut *idle.lock();
            let old = connections.iter().rev().skip(1).filter(|(_, used)| used.elapsed() >= IDLE_LIFE).count();
            let old = Vec::from_iter(connections.drain(..old));
            (old, reaper.take_if(|_| connections.len() <= 1).is_some())
        };
        for (connection, _) in old {
            connection.close().await;
        }
        if is_done {
            return;
        }
    }
}
