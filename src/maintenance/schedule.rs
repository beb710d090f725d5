//! The scheduler's settings.

use std::time::Duration;

/// When [`Lake::maintain`](crate::Lake::maintain) does its jobs. A table is flushed at whichever
/// limit it reaches first.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Schedule {
    pub(super) flush_interval: Duration,
    pub(super) flush_rows: u64,
    pub(super) flush_bytes: u64,
    pub(super) backlog_cap: u64,
    pub(super) tidy_interval: Duration,
    pub(super) retention: Option<Duration>,
    pub(super) file_retention: Option<Duration>,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            flush_interval: Duration::from_secs(60),
            flush_rows: 50_000,
            flush_bytes: 32 << 20,
            backlog_cap: 1_000_000,
            tidy_interval: Duration::from_secs(60),
            retention: None,
            file_retention: None,
        }
    }
}

impl Schedule {
    /// Flushes a table once it has had inlined rows for this long. The default is a minute.
    pub fn with_flush_interval(self, flush_interval: Duration) -> Self {
        Self { flush_interval, ..self }
    }

    /// Flushes a table once it has this many inlined rows. The default is 50,000.
    pub fn with_flush_rows(self, rows: u64) -> Self {
        Self { flush_rows: rows.max(1), ..self }
    }

    /// Flushes a table once its inlined rows take about this much memory. The default is 32 MiB.
    pub fn with_flush_bytes(self, flush_bytes: u64) -> Self {
        Self { flush_bytes, ..self }
    }

    /// Stops inlining for a table while it has this many inlined rows, as it will if flushes keep
    /// failing. Its writes then make files, or fail for the same cause. The default is a million.
    pub fn with_backlog_cap(self, rows: u64) -> Self {
        Self { backlog_cap: rows.max(1), ..self }
    }

    /// How often to look for the other jobs: time to live, expiry, merging, rewriting, cleanup and exports.
    /// The default is a minute.
    pub fn with_tidy_interval(self, tidy_interval: Duration) -> Self {
        Self { tidy_interval, ..self }
    }

    /// Keeps only the snapshots that are needed to travel this far back, in place of the option
    /// `expire_older_than`. Without either, none expires.
    pub fn with_retention(self, retention: Duration) -> Self {
        Self { retention: Some(retention), ..self }
    }

    /// Keeps replaced files this long, for read-only handles' and other engines' queries, in place of the option
    /// `delete_older_than`. Without either it is two days.
    pub fn with_file_retention(self, retention: Duration) -> Self {
        Self { file_retention: Some(retention), ..self }
    }
}
