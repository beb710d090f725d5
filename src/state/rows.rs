//! Inlined rows as the cache keeps them.

use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::{max, min};

use super::chunks::Chunk;
use crate::error::{Result, error};
use crate::format::arrays::value_bytes;
use crate::format::ids::{Lifetime, SnapshotId};
use crate::format::inlined::InlinedRows;

pub struct RowChunk {
    pub rows: InlinedRows,
    /// When all the versions were current.
    common: Lifetime,
}

impl From<InlinedRows> for RowChunk {
    fn from(rows: InlinedRows) -> Self {
        let [begin, end] = [max(&rows.begins), min(&rows.ends)].map(|id| id.map_or(SnapshotId::NEVER, SnapshotId));
        Self { rows, common: Lifetime { begin, end } }
    }
}

impl RowChunk {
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
