//! How the committer waits for its next group, and for the commit lease among other processes.
//!
//! A commit that follows another writer's has to take the lock and catch up, which makes five round trips of one. So
//! processes with a stream of commits queue for commit leases, in which only the first commit pays that. A commit lease keeps
//! out nobody who does not ask for one, and commits are checked in the same way with it or without.

use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::catalog::{CatalogConnection, IDLE_LIFE};

/// While commits follow each other closely, the thread stays awake this long after one. Being woken would add
/// a good part to the next commit's time.
const LINGER: Duration = Duration::from_micros(200);
/// Changing hands takes several milliseconds, so a shorter commit lease would be mostly that.
const COMMIT_LEASE: Duration = Duration::from_millis(25);
/// How long a commit lease waits for its next commit. A writer that has to be woken may take longer than [`LINGER`].
const GRACE: Duration = Duration::from_millis(2);
/// The most commits in one catalog transaction.
const MOST_MEMBERS: usize = 1024;
/// How long to do without commit leases after one could not be had.
const PAUSE: Duration = Duration::from_secs(10);

pub struct Pace {
    /// Holds the commit lease.
    connection: CatalogConnection,
    lease_began: Option<Instant>,
    lease_failed: Option<Instant>,
    /// Whether the last group came close after the one before it.
    is_busy: bool,
}

impl Pace {
    pub fn new(connection: CatalogConnection) -> Self {
        Self { connection, lease_began: None, lease_failed: None, is_busy: false }
    }

    /// Takes whatever is waiting, as soon as anything is, and says whether to commit it under the lock.
    /// `None` once the queue is closed and empty. A long wait closes the committer's `connection`.
    pub async fn next<T>(
        &mut self,
        queue: &mut mpsc::Receiver<T>,
        contended: bool,
        connection: &mut CatalogConnection,
    ) -> Option<(Vec<T>, bool)> {
        if self.lease_began.is_some_and(|began| began.elapsed() >= COMMIT_LEASE) {
            self.end_commit_lease().await;
        }
        let (mut group, idle_since) = (Vec::new(), Instant::now());
        let lingers = self.lease_began.is_some() || (self.is_busy && !contended);
        while lingers && queue.is_empty() && idle_since.elapsed() < LINGER {
            std::thread::yield_now();
        }
        if self.lease_began.is_some() && timeout(GRACE, queue.recv_many(&mut group, MOST_MEMBERS)).await.is_err() {
            self.end_commit_lease().await;
        }
        if group.is_empty() && timeout(IDLE_LIFE, queue.recv_many(&mut group, MOST_MEMBERS)).await.is_err() {
            connection.hang_up().await;
            self.connection.hang_up().await;
        }
        if group.is_empty() && queue.recv_many(&mut group, MOST_MEMBERS).await == 0 {
            return None;
        }
        self.is_busy = idle_since.elapsed() < if contended { GRACE } else { 2 * LINGER };
        let locked = contended && self.lease_began.is_none();
        if locked && self.is_busy {
            self.begin_commit_lease().await;
        }
        Some((group, locked))
    }

    /// Waits for a commit lease, if the catalog has a queue for them.
    async fn begin_commit_lease(&mut self) {
        if self.lease_failed.is_none_or(|failed| failed.elapsed() >= PAUSE) {
            match self.connection.begin_commit_lease().await {
                Ok(true) => self.lease_began = Some(Instant::now()),
                Ok(false) | Err(_) => self.lease_failed = Some(Instant::now()),
            }
        }
    }

    pub async fn end_commit_lease(&mut self) {
        if self.lease_began.take().is_some() {
            self.connection.end().await;
        }
    }

    pub async fn close(self) {
        self.connection.close().await;
    }
}
