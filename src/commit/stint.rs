//! Letting one busy committer at a time have the catalog to itself.
//!
//! A commit that follows a rival's has to take the lock and catch up, which makes five round trips of one. So
//! processes with a stream of commits queue for stints, in which only the first commit pays that. A stint keeps
//! out nobody who does not ask for one, and commits are checked in the same way with it or without.

use std::time::{Duration, Instant};

use crate::catalog::Link;

const LENGTH: Duration = Duration::from_millis(10);
/// How long to do without stints after one could not be had.
const PAUSE: Duration = Duration::from_secs(10);

pub struct Stints {
    link: Link,
    began: Option<Instant>,
    failed: Option<Instant>,
}

impl Stints {
    pub fn new(link: Link) -> Self {
        Self { link, began: None, failed: None }
    }

    pub fn is_on(&self) -> bool {
        self.began.is_some()
    }

    pub fn is_over(&self) -> bool {
        self.began.is_some_and(|began| began.elapsed() >= LENGTH)
    }

    /// Waits for a stint, if the catalog has a queue for them.
    pub async fn begin(&mut self) {
        if self.failed.is_none_or(|failed| failed.elapsed() >= PAUSE) {
            match self.link.begin_stint().await {
                Ok(true) => self.began = Some(Instant::now()),
                Ok(false) | Err(_) => self.failed = Some(Instant::now()),
            }
        }
    }

    pub async fn end(&mut self) {
        if self.began.take().is_some() {
            self.link.end().await;
        }
    }

    pub async fn close(self) {
        self.link.close().await;
    }
}
