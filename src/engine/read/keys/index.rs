//! When a data file gets an index, and reading it.

use std::sync::Arc;

use futures::TryStreamExt;

use crate::engine::read::scan::{Output, Scan, ScanRows, places};
use crate::error::Result;
use crate::format::files::DataFile;
use crate::format::ids::{PROVISIONAL, SnapshotId};
use crate::format::key::PrimaryKey;
use crate::format::types::LeafType;
use crate::state::{Entries, KeyIndex};
use crate::storage::cache::CacheKey;

/// Looking for one key without an index costs about as much as indexing so many rows.
const ROWS_PER_LOOKUP: u64 = 1 << 19;
/// A process that looks for no more keys than this reads only their pages, however small the file is.
const FEW_LOOKUPS: u64 = 2;

/// How many keys have been looked for in a file that has no index. It is cached in the index's place.
struct Lookups(u64);

impl Scan {
    fn index_key(&self, key: &PrimaryKey, file: &DataFile) -> CacheKey {
        // A file from elsewhere may be registered again later, with other rows at the same path.
        let registered = file.mapping.is_some().then_some(file.id);
        CacheKey::Index(Box::new((self.table.uuid, file.object.path.text.clone(), registered, key.shape.clone())))
    }

    pub(super) fn cached_index(&self, key: &PrimaryKey, file: &DataFile) -> Option<Arc<KeyIndex>> {
        self.engine
            .state()
            .cache
            .get::<KeyIndex>(&self.index_key(key, file))
            .filter(|index| index.since <= self.snapshot)
    }

    /// How much the indexes of the table's other files may grow. A quarter of the cache is left for all else, and
    /// an index never pushes out another of the same table, which would then be built again.
    fn room(&self, key: &PrimaryKey) -> u64 {
        let cache = &self.engine.state().cache;
        let held = self.data.files_at(self.snapshot).map(|file| cache.bytes_of(&self.index_key(key, file)));
        (cache.budget() / 4 * 3).saturating_sub(held.sum()) as u64
    }

    /// Counts so many lookups in each of some files, and builds the indexes that would have paid for themselves.
    pub(super) async fn earn_indexes(
        &self,
        key: &PrimaryKey,
        files: &[&DataFile],
        lookups: u64,
    ) -> Result<Vec<Option<Arc<KeyIndex>>>> {
        let (cache, mut room, mut indexes) = (&self.engine.state().cache, None, Vec::with_capacity(files.len()));
        for file in files {
            let name = self.index_key(key, file);
            let lookups = cache.get::<Lookups>(&name).map_or(0, |earlier| earlier.0).saturating_add(lookups);
            let is_earned = lookups > FEW_LOOKUPS && lookups >= file.record_count / ROWS_PER_LOOKUP;
            // Rows that are later than the snapshot may be in types that it cannot read.
            let can_build = !file.reaches_past(self.snapshot) && u32::try_from(file.record_count).is_ok();
            // One at a time is built, and no one waits for another's unless that is no slower than doing without.
            let building = match (is_earned && can_build, &self.engine.shared.indexing) {
                (false, _) => None,
                (true, lock) if file.record_count <= ROWS_PER_LOOKUP || lookups == u64::MAX => Some(lock.lock().await),
                (true, lock) => lock.try_lock().ok(),
            };
            let index = match (cache.get::<KeyIndex>(&name), building) {
                (Some(index), _) => Some(index).filter(|index| index.since <= self.snapshot),
                (None, Some(_guard)) => self.build_index(key, file, room.get_or_insert_with(|| self.room(key))).await?,
                (None, None) => {
                    cache.put(name, Arc::new(Lookups(lookups)), 256);
                    None
                }
            };
            indexes.push(index);
        }
        Ok(indexes)
    }

    /// `None` if there is no room for it.
    async fn build_index(&self, key: &PrimaryKey, file: &DataFile, room: &mut u64) -> Result<Option<Arc<KeyIndex>>> {
        let is_wide =
            !matches!(key.shape[..], [(_, ty)] if ty != LeafType::Uuid && ty.arrow().is_primitive() && !ty.is_wide());
        if KeyIndex::estimate(
            self.count(&[file], false).await?.get_value().map_or(0, |rows| *rows as u64),
            is_wide,
            false,
        ) > *room
        {
            return Ok(None);
        }
        // A hot key leaves many versions behind. What a transaction has deleted may yet come back.
        let uncommitted =
            self.data.deletes(file.id).and_then(|deletes| deletes.uncommitted.clone()).unwrap_or_default();
        let dead = self.hidden_rows(file).await? - &*uncommitted;
        let has_ids = self.engine.storage().has_row_ids(&self.table.directory, file).await?;
        if KeyIndex::estimate(file.record_count - dead.len(), is_wide, has_ids) > *room {
            return Ok(None);
        }
        let outputs: Vec<_> =
            Output::PLACE.into_iter().chain(key.positions.iter().copied().map(Output::Column)).collect();
        let whole = self.of(ScanRows::of_file(file.id, None));
        let (mut rows, mut entries) =
            (Scan { table: self.table.relaxed(), ..whole }.read(&outputs, &[]).await?, Entries::default());
        while let Some(batch) = rows.try_next().await? {
            for (place, print) in places(&batch)?.zip(key.prints(&batch.columns()[Output::PLACE.len()..])) {
                if let Some((print, (_, position))) =
                    print.zip(place.in_file).filter(|(_, (_, position))| !dead.contains(*position))
                {
                    entries.push(print, position as u32, has_ids.then_some(place.row_id));
                }
            }
            tokio::task::yield_now().await;
        }
        let since = if dead.is_empty() { SnapshotId(0) } else { self.snapshot };
        let index = Arc::new(tokio::task::spawn_blocking(move || entries.into_index(since)).await?);
        *room = room.saturating_sub(index.bytes() as u64);
        // Until it is committed, a file from elsewhere has no name that is its alone.
        if file.mapping.is_none() || file.id.0 < PROVISIONAL {
            self.engine.state().cache.put(self.index_key(key, file), index.clone(), index.bytes());
        }
        self.engine.state().counters().keys_indexed.add(index.all().len());
        self.engine.state().counters().index_bytes.add(index.bytes());
        Ok(Some(index))
    }
}
