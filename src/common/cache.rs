//! A cache of values of any type under one byte budget.

use std::any::Any;
use std::hash::Hash;
use std::sync::Arc;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;

use super::metrics::Counters;

/// Drops what was used longest ago. Whoever holds a value keeps it alive, so eviction is always safe.
pub struct LruCache<K, C = Counters> {
    budget: usize,
    contents: Mutex<Contents<K>>,
    /// A lake's cache has the whole lake's, since all that counts anything has the cache.
    pub counters: C,
}

/// What is told of a cache's use.
pub trait Observer: Default {
    fn looked_up(&self, _is_found: bool) {}
    fn resized(&self, _before: usize, _after: usize) {}
}

impl Observer for () {}

impl Observer for Counters {
    fn looked_up(&self, is_found: bool) {
        if is_found { &self.cache_hits } else { &self.cache_misses }.add(1);
    }

    fn resized(&self, before: usize, after: usize) {
        self.cache_bytes.change(before, after);
    }
}

struct Contents<K> {
    entries: LinkedHashMap<K, (Arc<dyn Any + Send + Sync>, usize)>,
    bytes: usize,
}

impl<K: Hash + Eq, C: Observer> LruCache<K, C> {
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            contents: Mutex::new(Contents { entries: LinkedHashMap::new(), bytes: 0 }),
            counters: C::default(),
        }
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    /// What a key's value takes. This is no use of it.
    pub fn bytes_of(&self, key: &K) -> usize {
        self.contents.lock().entries.get(key).map_or(0, |entry| entry.1)
    }

    pub fn get<T: Any + Send + Sync>(&self, key: &K) -> Option<Arc<T>> {
        let found = self.contents.lock().entries.to_back(key).map(|entry| entry.0.clone());
        self.counters.looked_up(found.is_some());
        found?.downcast().ok()
    }

    /// Neither the host's recorder nor the freeing of what a change returns holds the lock.
    fn change<T>(&self, change: impl FnOnce(&mut Contents<K>) -> T) -> T {
        let mut contents = self.contents.lock();
        let (before, removed, after) = (contents.bytes, change(&mut contents), contents.bytes);
        drop(contents);
        self.counters.resized(before, after);
        removed
    }

    pub fn remove(&self, key: &K) {
        self.change(|contents| contents.entries.remove(key).inspect(|entry| contents.bytes -= entry.1));
    }

    pub fn forget(&self, is_gone: impl Fn(&K) -> bool) {
        self.change(|contents| {
            contents.entries.retain(|key, _| !is_gone(key));
            contents.bytes = contents.entries.values().map(|entry| entry.1).sum();
        });
    }

    /// Replaces the key's value. One larger than the whole budget is not kept.
    pub fn put<T: Any + Send + Sync>(&self, key: K, value: Arc<T>, bytes: usize) {
        self.change(|contents| {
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
            evicted
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_evicts_the_least_recently_used() {
        let cache = LruCache::<_>::new(100);
        let put = |id: i64, bytes| cache.put(id, Arc::new(id), bytes);
        let held = |id| cache.get::<i64>(&id).is_some();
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
