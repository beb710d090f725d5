//! Inlined rows as the cache keeps them.

use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::{max, min};
use parking_lot::Mutex;

use super::chunks::Chunk;
use super::{Entries, KeyIndex};
use crate::error::{Result, error};
use crate::format::batches::value_bytes;
use crate::format::ids::{Lifetime, SnapshotId};
use crate::format::inlined::{InlinedRows, VersionKey};
use crate::format::key::{KeyColumns, PrimaryKey};

pub struct RowChunk {
    pub rows: InlinedRows,
    /// When all the versions were current.
    common: Lifetime,
    /// Made on first use, and kept when versions end.
    index: Arc<Mutex<Option<Indexed>>>,
}

type Indexed = (KeyColumns, Arc<KeyIndex>);

impl From<InlinedRows> for RowChunk {
    fn from(rows: InlinedRows) -> Self {
        let [begin, end] = [max(&rows.begins), min(&rows.ends)].map(|id| id.map_or(SnapshotId::NEVER, SnapshotId));
        Self { rows, common: Lifetime { begin, end }, index: Arc::default() }
    }
}

impl RowChunk {
    /// With the versions among `keys` ended. `None` if there are none of them here.
    pub fn ended(&self, keys: &[VersionKey], at: SnapshotId) -> Option<Self> {
        Some(Self { index: self.index.clone(), ..self.rows.ended(keys, at)?.into() })
    }

    pub fn last_begin(&self) -> SnapshotId {
        self.common.begin
    }

    pub fn index(&self, key: &PrimaryKey) -> Result<Arc<KeyIndex>> {
        let mut held = self.index.lock();
        if let Some((_, index)) = held.as_ref().filter(|(shape, _)| *shape == key.shape) {
            return Ok(index.clone());
        }
        let (columns, mut entries) = (key.read(&self.rows.source.layout, &self.rows.values)?, Entries::default());
        key.prints(&columns)
            .zip(0..)
            .for_each(|(print, row)| print.into_iter().for_each(|print| entries.push(print, row, None)));
        Ok(held.insert((key.shape.clone(), Arc::new(entries.into_index(SnapshotId(0))))).1.clone())
    }

    /// Marks the versions that a snapshot sees. `None` if it sees them all.
    pub fn mask_at(&self, snapshot: SnapshotId) -> Option<BooleanArray> {
        (!self.common.contains(snapshot)).then(|| self.rows.mask(|lifetime| lifetime.contains(snapshot)))
    }
}

impl Chunk for RowChunk {
    fn len(&self) -> usize {
        self.rows.len()
    }

    fn bytes(&self) -> usize {
        self.rows.bytes()
    }

    /// Large values stay apart, or a join would take long and could overflow an array's offsets.
    fn can_join(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.rows.source, &other.rows.source);
        // A transaction's own rows may have several layouts under one name.
        (Arc::ptr_eq(ours, theirs) || ours == theirs) && value_bytes(&self.rows.values) < 4 << 20
    }

    fn join(parts: &[&Self]) -> Result<Self> {
        let parts: Vec<_> = parts.iter().map(|part| &part.rows).collect();
        let first = parts.first().ok_or_else(|| error!(Internal, "there are no inlined rows to join"))?;
        InlinedRows::concat(&first.source, &parts).map(Self::from)
    }
}
