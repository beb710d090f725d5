//! How the committer waits for its next group, and for its turn among other processes.
//!
//! A commit that follows a rival's has to take the lock and catch up, which makes five round trips of one. So
//! processes with a stream of commits queue for stints, in which only the first commit pays that. A stint keeps
//! out nobody who does not ask for one, and commits are checked in the same way with it or without.

use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::catalog::{IDLE_LIFE, Link};

/// While commits follow each other closely, the thread stays awake this long after one. Being woken would add
/// a good part to the next commit's time.
const LINGER: Duration = Duration::from_micros(200);
/// Changing hands takes several milliseconds, so a shorter stint would be mostly that.
const STINT: Duration = Duration::from_millis(25);
/// How long a stint waits for its next commit. A writer that has to be woken may take longer than [`LINGER`].
const GRACE: Duration = Duration::from_millis(2);
/// The most commits in one catalog transaction.
const MOST_MEMBERS: usize = 1024;
/// How long to do without stints after one could not be had.
const PAUSE: Duration = Duration::from_secs(10);

pub struct Pace {
    /// Holds the stint.
    link: Link,
    stint_began: Option<Instant>,
    stint_failed: Option<Instant>,
    /// Whether the last group came close after the one before it.
    is_busy: bool,
}

impl Pace {
    pub fn new(link: Link) -> Self {
        Self { link, stint_began: None, stint_failed: None, is_busy: false }
    }

    /// Takes whatever is waiting, as soon as anything is, and says whether to commit it under the lock.
    /// `None` once the queue is closed and empty. A long wait closes the committer's `link`.
    pub async fn next<T>(
        &mut self,
        queue: &mut mpsc::Receiver<T>,
        contended: bool,
        link: &mut Link,
    ) -> Option<(Vec<T>, bool)> {
        if self.stint_began.is_some_and(|began| began.elapsed() >= STINT) {
            self.end_stint().await;
        }
        let (mut group, idle_since) = (Vec::new(), Instant::now());
        let lingers = self.stint_began.is_some() || (self.is_busy && !contended);
        while lingers && queue.is_empty() && idle_since.elapsed() < LINGER {
            std::thread::yield_now();
        }
        if self.stint_began.is_some() && timeout(GRACE, queue.recv_many(&mut group, MOST_MEMBERS)).await.is_err() {
            self.end_stint().await;
        }
        if group.is_empty() && timeout(IDLE_LIFE, queue.recv_many(&mut group, MOST_MEMBERS)).await.is_err() {
            link.hang_up().await;
            self.link.hang_up().await;
        }
        if group.is_empty() && queue.recv_many(&mut group, MOST_MEMBERS).await == 0 {
            return None;
        }
        self.is_busy = idle_since.elapsed() < if contended { GRACE } else { 2 * LINGER };
        let locked = contended && self.stint_began.is_none();
        if locked && self.is_busy {
            self.begin_stint().await;
        }
        Some((group, locked))
    }

    /// Waits for a stint, if the catalog has a queue for them.
    async fn begin_stint(&mut self) {
        if self.stint_failed.is_none_or(|failed| failed.elapsed() >= PAUSE) {
            match self.link.begin_stint().await {
                Ok(true) => self.stint_began = Some(Instant::now()),
                Ok(false) | Err(_) => self.stint_failed = Some(Instant::now()),
            }
        }
    }

    pub async fn end_stint(&mut self) {
        if self.stint_began.take().is_some() {
            self.link.end().await;
        }
    }

    pub async fn close(self) {
        self.link.close().await;
    }
}
