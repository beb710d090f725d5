//! What a lake counts about its own work: for [`Metrics`], and for whatever recorder the host has given the `metrics` facade.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;

use crate::error::Error;

/// A number that the lake keeps, and its name in the facade.
#[derive(Debug)]
struct Reading {
    name: &'static str,
    value: AtomicU64,
}

#[derive(Debug)]
pub struct Counter(Reading);

impl Counter {
    pub fn add(&self, count: usize) {
        self.0.value.fetch_add(count as u64, Relaxed);
        metrics::counter!(self.0.name).increment(count as u64);
    }
}

/// The facade is told of each change, so that it has the sum over the lakes that are open.
#[derive(Debug)]
pub struct Gauge(Reading);

impl Gauge {
    pub fn set(&self, value: u64) {
        self.report(self.0.value.swap(value, Relaxed), value);
    }

    /// Adds the difference of two values. Several changes can come in any order.
    pub fn change(&self, from: usize, to: usize) {
        self.0.value.fetch_add((to as u64).wrapping_sub(from as u64), Relaxed);
        self.report(from as u64, to as u64);
    }

    fn report(&self, from: u64, to: u64) {
        metrics::gauge!(self.0.name).increment(to as f64 - from as f64);
    }
}

impl Drop for Gauge {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// The largest of some values, all of which go to a histogram of the facade.
#[derive(Debug)]
pub struct Maximum(Reading);

impl Maximum {
    pub fn record(&self, value: usize) {
        self.0.value.fetch_max(value as u64, Relaxed);
        metrics::histogram!(self.0.name).record(value as f64);
    }
}

/// Records its own life in a histogram of the facade, in seconds.
pub struct Timer(&'static str, Instant);

impl Timer {
    pub fn start(name: &'static str) -> Self {
        Self(name, Instant::now())
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        metrics::histogram!(self.0).record(self.1.elapsed());
    }
}

macro_rules! counters {
    ($($(#[$doc:meta])+ $name:ident: $kind:ident = $exported:literal,)+) => {
        /// What one open lake and its clones have done since it was opened, from [`Lake::metrics`](crate::Lake::metrics).
        #[derive(Debug, Clone)]
        #[non_exhaustive]
        pub struct Metrics {
            $($(#[$doc])+ pub $name: u64,)+
            /// The scheduler's last failure, if it has not overcome it since.
            pub maintenance_error: Option<Error>,
        }

        impl Metrics {
            pub(crate) fn counts(&self) -> Vec<(&'static str, u64)> {
                vec![$((stringify!($name), self.$name)),+]
            }
        }

        #[derive(Debug)]
        pub struct Counters {
            $(pub $name: $kind,)+
            pub maintenance_error: Mutex<Option<Error>>,
        }

        impl Default for Counters {
            fn default() -> Self {
                Self { $($name: $kind(Reading { name: $exported, value: AtomicU64::new(0) }),)+ maintenance_error: Mutex::default() }
            }
        }

        impl Counters {
            pub fn read(&self) -> Metrics {
                // A gauge is below zero for a moment if a fall overtakes the rise before it.
                Metrics { $($name: self.$name.0.value.load(Relaxed).cast_signed().max(0).cast_unsigned(),)+ maintenance_error: self.maintenance_error.lock().clone() }
            }
        }
    };
}

counters! {
    /// Appends, statements and transactions that were committed.
    commits: Counter = "rowlake_commits_total",
    /// The catalog transactions that they shared.
    groups: Counter = "rowlake_commit_groups_total",
    /// The most commits in one of those.
    largest_group: Maximum = "rowlake_commit_group_size",
    /// How often a group was planned again, or a statement run again, after a lost race or a failure.
    retries: Counter = "rowlake_retries_total",
    /// The keys that were read from files into indexes.
    keys_indexed: Counter = "rowlake_keys_indexed_total",
    /// The bytes of those indexes, whether or not they are still in the cache.
    index_bytes: Counter = "rowlake_index_bytes_total",
    /// Inlined rows and deletions, as this process's scheduler last counted them.
    backlog: Gauge = "rowlake_backlog_rows",
    /// The memory that the cache uses now.
    cache_bytes: Gauge = "rowlake_cache_bytes",
    /// Lookups that the cache answered.
    cache_hits: Counter = "rowlake_cache_hits_total",
    /// Lookups that it did not.
    cache_misses: Counter = "rowlake_cache_misses_total",
    /// Batches of a column that scans found decoded in memory.
    decoded_hits: Counter = "rowlake_decoded_hits_total",
    /// Those that they decoded and kept.
    decoded_misses: Counter = "rowlake_decoded_misses_total",
    /// Files that scans were planned to read.
    files_read: Counter = "rowlake_files_read_total",
    /// Files that statistics and partitions spared them.
    files_pruned: Counter = "rowlake_files_pruned_total",
}
