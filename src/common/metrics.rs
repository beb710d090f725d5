//! What a lake counts about its own work.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::error::Error;

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Relaxed);
    }

    pub fn raise_to(&self, count: usize) {
        self.0.fetch_max(count as u64, Relaxed);
    }

    pub fn set(&self, count: u64) {
        self.0.store(count, Relaxed);
    }
}

macro_rules! metrics {
    ($($(#[$doc:meta])+ $name:ident,)+) => {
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

        #[derive(Debug, Default)]
        pub struct Counters {
            $(pub $name: Counter,)+
            pub maintenance_error: Mutex<Option<Error>>,
        }

        impl Counters {
            pub fn read(&self) -> Metrics {
                Metrics { $($name: self.$name.0.load(Relaxed),)+ maintenance_error: self.maintenance_error.lock().clone() }
            }
        }
    };
}

metrics! {
    /// Appends, statements and transactions that were committed.
    commits,
    /// The catalog transactions that they shared.
    groups,
    /// The most commits in one of those.
    largest_group,
    /// How often a group was planned again, or a statement run again, after a lost race or a failure.
    retries,
    /// The keys that were read from files into indexes.
    keys_indexed,
    /// The bytes of those indexes, whether or not they are still in the cache.
    index_bytes,
    /// Inlined rows and deletions, as this process's scheduler last counted them.
    backlog,
    /// The memory that the cache uses now.
    cache_bytes,
    /// Lookups that the cache answered.
    cache_hits,
    /// Lookups that it did not.
    cache_misses,
    /// Files that scans were planned to read.
    files_read,
    /// Files that statistics and partitions spared them.
    files_pruned,
}
