//! Columns of data files, kept as they were decoded. Files never change, so nothing here goes stale.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{ArrayData, ArrayRef};

use crate::common::cache::LruCache;

/// The lakes of a process that set no memory limit share one.
pub type DecodedPool = LruCache<Key, ()>;

/// About what an entry takes without its values.
const ENTRY_BYTES: usize = 256;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    owner: u64,
    path: Arc<str>,
    /// All that decides how the stored values become the column's.
    column: Arc<str>,
    part: Part,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    RowGroup(usize),
    /// A note that the file was read from this byte on.
    Seen(i64),
}

/// The batches of one column in one row group, as far as they have been decoded.
pub type Chunk = Vec<Option<ArrayRef>>;

/// One lake's share of a pool.
pub struct Decoded {
    pool: Arc<DecodedPool>,
    owner: u64,
}

impl Decoded {
    pub fn new(pool: Arc<DecodedPool>) -> Self {
        static OWNERS: AtomicU64 = AtomicU64::new(0);
        Self { pool, owner: OWNERS.fetch_add(1, Relaxed) }
    }

    pub fn budget(&self) -> usize {
        self.pool.budget()
    }

    fn key(&self, path: &Arc<str>, column: &Arc<str>, part: Part) -> Key {
        Key { owner: self.owner, path: path.clone(), column: column.clone(), part }
    }

    /// Whether a scan has begun at this byte of the file before, for this column. From now on one has.
    pub fn is_seen_again(&self, path: &Arc<str>, column: &Arc<str>, start: i64) -> bool {
        let key = self.key(path, column, Part::Seen(start));
        let is_seen = self.pool.get::<()>(&key).is_some();
        if !is_seen {
            self.pool.put(key, Arc::new(()), ENTRY_BYTES);
        }
        is_seen
    }

    pub fn get(&self, path: &Arc<str>, column: &Arc<str>, group: usize) -> Option<Arc<Chunk>> {
        self.pool.get(&self.key(path, column, Part::RowGroup(group)))
    }

    pub fn put(&self, path: &Arc<str>, column: &Arc<str>, group: usize, chunk: Arc<Chunk>) {
        // Batches share the buffers of a dictionary.
        let mut buffers = HashMap::new();
        chunk.iter().flatten().for_each(|batch| note_buffers(&batch.to_data(), &mut buffers));
        let bytes = ENTRY_BYTES * (1 + chunk.len()) + buffers.values().sum::<usize>();
        self.pool.put(self.key(path, column, Part::RowGroup(group)), chunk, bytes);
    }

    pub(super) fn forget_files(&self, paths: &HashSet<Arc<str>>) {
        self.pool.forget(|key| key.owner == self.owner && paths.contains(&key.path));
    }
}

impl Drop for Decoded {
    fn drop(&mut self) {
        self.pool.forget(|key| key.owner == self.owner);
    }
}

/// The size of each buffer, by its address.
fn note_buffers(array: &ArrayData, found: &mut HashMap<usize, usize>) {
    for buffer in array.buffers().iter().chain(array.nulls().map(|nulls| nulls.buffer())) {
        found.insert(buffer.data_ptr().addr().get(), buffer.capacity().max(buffer.len()));
    }
    array.child_data().iter().for_each(|child| note_buffers(child, found));
}
