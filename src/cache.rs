//! The one cache of a lake: table states, footers, deleted positions and key indexes, under one byte budget.

use std::any::Any;
use std::collections::HashSet;
use std::sync::Arc;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;

use crate::common::metrics::Counters;
use crate::format::ids::{FileId, TableId};
use crate::format::key::KeyColumns;

pub const DEFAULT_BYTES: usize = 256 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum CacheKey {
    Table(TableId),
    /// The definitions at an earlier schema version.
    Definitions(i64),
    /// Files never change, so what was read from a path holds for good.
    /// The size tells apart the contents that a path had before its file was added to the lake.
    Footer(Arc<str>, u64),
    RowSnapshots(Arc<str>),
    /// A table, its file's path, that file's id if the path is not enough, and the key.
    Index(Box<(uuid::Uuid, String, Option<FileId>, KeyColumns)>),
}

/// Drops what was used longest ago. Whoever holds a value keeps it alive, so eviction is always safe.
pub struct Cache {
    budget: usize,
    contents: Mutex<Contents>,
    /// The whole lake's, since all that counts anything has the cache.
    pub counters: Counters,
}

#[derive(Default)]
struct Contents {
    entries: LinkedHashMap<CacheKey, (Arc<dyn Any + Send + Sync>, usize)>,
    bytes: usize,
}

impl Cache {
    pub fn new(budget: usize) -> Self {
        Self { budget, contents: Mutex::default(), counters: Counters::default() }
    }

    pub fn bytes(&self) -> usize {
        self.contents.lock().bytes
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    /// What a key's value takes. This is no use of it.
    pub fn bytes_of(&self, key: &CacheKey) -> usize {
        self.contents.lock().entries.get(key).map_or(0, |entry| entry.1)
    }

    pub fn get<T: Any + Send + Sync>(&self, key: &CacheKey) -> Option<Arc<T>> {
        let found = self.contents.lock().entries.to_back(key).map(|entry| entry.0.clone());
        if found.is_some() { &self.counters.cache_hits } else { &self.counters.cache_misses }.add(1);
        found?.downcast().ok()
    }

    pub fn remove(&self, key: &CacheKey) {
        let mut contents = self.contents.lock();
        contents.bytes -= contents.entries.remove(key).map_or(0, |entry| entry.1);
    }

    /// Drops every table's state.
    pub fn forget_tables(&self) {
        self.forget(|key| matches!(key, CacheKey::Table(_)));
    }

    /// Drops all that goes by an id, which another history may have given to something else.
    pub fn forget_history(&self) {
        self.forget(|key| {
            matches!(key, CacheKey::Table(_) | CacheKey::Definitions(_))
                || matches!(key, CacheKey::Index(of) if of.2.is_some())
        });
    }

    /// Drops what was read from the files at these whole paths.
    pub fn forget_files(&self, paths: &HashSet<Arc<str>>) {
        self.forget(
            |key| matches!(key, CacheKey::Footer(path, _) | CacheKey::RowSnapshots(path) if paths.contains(path)),
        );
    }

    fn forget(&self, is_gone: impl Fn(&CacheKey) -> bool) {
        let mut contents = self.contents.lock();
        contents.entries.retain(|key, _| !is_gone(key));
        contents.bytes = contents.entries.values().map(|entry| entry.1).sum();
    }

    /// Replaces the key's value. One larger than the whole budget is not kept.
    pub fn put<T: Any + Send + Sync>(&self, key: CacheKey, value: Arc<T>, bytes: usize) {
        let mut contents = self.contents.lock();
        let mut evicted: Vec<_> = contents.entries.remove(&key).into_iter().collect();
        contents.bytes -= evicted.first().map_or(0, |entry| entry.1);
        if bytes <= self.budget {
            contents.entries.insert(key, (value, bytes));
            contents.bytes += bytes;
        }
        while contents.bytes > self.budget
            && let Some((_, entry)) = contents.entries.pop_front()
        {
            contents.bytes -= entry.1;
            evicted.push(entry);
        }
        // Freeing a large table takes a while, and need not hold others up.
        drop(contents);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_evicts_the_least_recently_used() {
        let cache = Cache::new(100);
        let put = |id, bytes| cache.put(CacheKey::Definitions(id), Arc::new(id), bytes);
        let held = |id| cache.get::<i64>(&CacheKey::Definitions(id)).is_some();
        put(1, 40);
        put(2, 40);
        assert!(held(1));
        put(3, 40);
        assert_eq!([1, 2, 3].map(held), [true, false, true]);
        put(3, 101);
        put(4, 60);
        assert_eq!([1, 3, 4].map(held), [true, false, true]);
    }
}
