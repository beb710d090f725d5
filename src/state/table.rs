//! Where a table's rows are, over a range of snapshots.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::BooleanArray;
use roaring::RoaringTreemap;

use super::KeyIndex;
use super::chunks::{Chunks, FULL};
use super::effect::Effect;
use super::files::FileChunk;
use super::rows::RowChunk;
use crate::error::Result;
use crate::format::files::{DataFile, DeleteFile, Deletion, StoredPath};
use crate::format::ids::{FileId, SnapshotId};
use crate::format::inlined::{InlinedRows, VersionKey};
use crate::format::key::PrimaryKey;
use crate::format::snapshot::Snapshot;

/// What has happened to a data file since it was added.
#[derive(Debug, Clone, Default)]
pub struct FileDeletes {
    pub end: Option<SnapshotId>,
    pub delete_files: Vec<DeleteFile>,
    pub inlined: imbl::Vector<Deletion>,
    /// The same by position, each at its earliest snapshot.
    by_position: imbl::OrdMap<u64, SnapshotId>,
    /// In a transaction's own state: the positions that it has deleted.
    pub uncommitted: Option<Arc<RoaringTreemap>>,
}

impl FileDeletes {
    pub fn delete_files_at(&self, snapshot: SnapshotId) -> impl Iterator<Item = &DeleteFile> {
        self.delete_files.iter().filter(move |file| file.lifetime.contains(snapshot))
    }

    /// The deleted positions that are in no delete file.
    pub fn unfiled_at(&self, snapshot: SnapshotId) -> RoaringTreemap {
        let mut positions = self.uncommitted.as_deref().cloned().unwrap_or_default();
        positions.extend(self.inlined_at(snapshot).map(|deletion| deletion.position));
        positions
    }

    pub fn inlined_at(&self, snapshot: SnapshotId) -> impl Iterator<Item = &Deletion> {
        self.inlined.iter().filter(move |deletion| deletion.snapshot <= snapshot)
    }

    /// When the row at a position was deleted, if that is inlined.
    pub fn inlined_deletion(&self, position: u64) -> Option<SnapshotId> {
        self.by_position.get(&position).copied()
    }

    fn add(&mut self, deletion: Deletion) {
        let earliest =
            self.inlined_deletion(deletion.position).map_or(deletion.snapshot, |known| known.min(deletion.snapshot));
        self.by_position.insert(deletion.position, earliest);
        self.inlined.push_back(deletion);
    }

    fn bytes(&self) -> usize {
        self.delete_files.iter().map(delete_file_bytes).sum::<usize>() + self.inlined.len() * DELETION_BYTES
    }
}

/// In the list, and in the tree, whose nodes are about half full.
const DELETION_BYTES: usize = 3 * size_of::<Deletion>();

fn delete_file_bytes(file: &DeleteFile) -> usize {
    size_of::<DeleteFile>() + file.object.path.text.len()
}

/// A table state that is being read.
pub(super) struct ActiveRead {
    pub data: Arc<TableState>,
    pub since: SnapshotId,
    /// No file of it had been replaced by this snapshot.
    pub began: SnapshotId,
}

impl ActiveRead {
    pub fn files(&self) -> impl Iterator<Item = &StoredPath> {
        let files =
            self.data.files.iter().flat_map(|chunk| &chunk.files).map(|file| (file, self.data.deletes(file.id)));
        files
            .filter(|(_, deletes)| deletes.and_then(|deletes| deletes.end).is_none_or(|end| end > self.since))
            .flat_map(|(file, deletes)| {
                let delete_files = deletes
                    .into_iter()
                    .flat_map(|deletes| &deletes.delete_files)
                    .filter(|file| file.lifetime.end > self.since);
                delete_files.map(|file| &file.object.path).chain([&file.object.path])
            })
    }
}

/// The catalog's rows for one table as they stood at `head`, less those that ended by `since`.
///
/// That is enough to read any snapshot from `since` to `head`, so a statement can use a table state
/// that is newer than its snapshot. It has to: a flush back-dates files and removes inlined rows, so
/// the catalog never shows an earlier snapshot as it was stored. Copies share their contents.
#[derive(Clone, Default)]
pub struct TableState {
    pub since: SnapshotId,
    pub head: Snapshot,
    pub(super) epoch: u64,
    /// An earlier snapshot than this is served only if it has not expired.
    pub(super) whole_from: SnapshotId,
    /// Whether the inlined rows lack columns. Such a table state serves the one scan that asked for it, and is never cached.
    pub(super) is_narrow: bool,
    _reading: Option<Arc<ActiveRead>>,
    files: Chunks<FileChunk>,
    file_deletes: imbl::HashMap<FileId, FileDeletes>,
    inlined: Chunks<RowChunk>,
    /// No inlined row has this id or a higher one, and no later insert gives a lower one.
    pub(super) next_row_id: i64,
    deletes_bytes: usize,
    pub(super) loaded_stats_bytes: Arc<AtomicUsize>,
}

impl TableState {
    pub(super) fn held_by(&self, reading: Arc<ActiveRead>) -> Self {
        Self { _reading: Some(reading), ..self.clone() }
    }

    /// A copy that keeps no file from cleanup.
    pub fn unheld(&self) -> Arc<Self> {
        Arc::new(Self { _reading: None, ..self.clone() })
    }

    pub fn file_chunks(&self) -> impl Iterator<Item = &Arc<FileChunk>> {
        self.files.iter()
    }

    pub fn file(&self, id: FileId) -> Option<&DataFile> {
        self.files.iter().find_map(|chunk| chunk.files.get(chunk.files.binary_search_by_key(&id, |file| file.id).ok()?))
    }

    pub fn sees(&self, file: &DataFile, snapshot: SnapshotId) -> bool {
        file.begin <= snapshot && self.deletes(file.id).and_then(|deletes| deletes.end).is_none_or(|end| snapshot < end)
    }

    pub fn files_at(&self, snapshot: SnapshotId) -> impl Iterator<Item = &DataFile> {
        self.files.iter().flat_map(|chunk| &chunk.files).filter(move |file| self.sees(file, snapshot))
    }

    pub fn deletes(&self, file: FileId) -> Option<&FileDeletes> {
        self.file_deletes.get(&file)
    }

    pub fn file_deletes(&self) -> impl Iterator<Item = (&FileId, &FileDeletes)> {
        self.file_deletes.iter()
    }

    /// Every inlined row version, ended ones too.
    pub fn inlined(&self) -> impl Iterator<Item = &InlinedRows> {
        self.inlined.iter().map(|chunk| &chunk.rows)
    }

    /// Those runs of them in which some version began after a snapshot.
    pub fn inlined_after(&self, snapshot: SnapshotId) -> impl Iterator<Item = &InlinedRows> {
        self.inlined.iter().filter(move |chunk| chunk.last_begin() > snapshot).map(|chunk| &chunk.rows)
    }

    /// Each run of them with its index.
    pub fn inlined_by(&self, key: &PrimaryKey) -> impl Iterator<Item = Result<(&InlinedRows, Arc<KeyIndex>)>> {
        self.inlined.iter().map(move |chunk| Ok((&chunk.rows, chunk.index(key)?)))
    }

    /// The inlined versions, with a mask of those that a snapshot sees unless it sees them all.
    pub fn inlined_at(&self, snapshot: SnapshotId) -> impl Iterator<Item = (&InlinedRows, Option<BooleanArray>)> {
        self.inlined.iter().map(move |chunk| (&chunk.rows, chunk.mask_at(snapshot)))
    }

    /// How many inlined rows a snapshot sees.
    pub fn inlined_count(&self, snapshot: SnapshotId) -> u64 {
        self.inlined_at(snapshot).map(|(rows, seen)| seen.map_or(rows.len(), |seen| seen.true_count()) as u64).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.files.bytes()
            + self.inlined.bytes()
            + self.deletes_bytes
            + self.loaded_stats_bytes.load(Ordering::Relaxed)
    }

    pub fn apply(&mut self, effect: &Effect) -> Result<()> {
        match effect {
            Effect::AddFile(new) => self.files.push(FileChunk::written(new)?)?,
            Effect::AddRows(rows) => self.add_rows(InlinedRows::concat(&rows.source, &[rows])?)?,
            Effect::RemoveRows(source, last) => self.inlined.rewrite(|RowChunk { rows, .. }| {
                let later = || rows.select(|lifetime| lifetime.begin > *last).map(RowChunk::from);
                (rows.source.name == source.name).then(later).transpose()
            })?,
            Effect::EraseRows(_, keys) => {
                self.inlined.rewrite(|chunk| Ok(chunk.rows.without(keys)?.map(RowChunk::from)))?
            }
            Effect::EndFile(file, at) => self.deletes_mut(*file).end = Some(*at),
            Effect::RetireFiles(retired) => {
                let ids: BTreeSet<_> = retired.files.iter().map(|(id, _)| *id).collect();
                self.files.rewrite(|chunk| chunk.without(&ids))?;
                self.deletes_bytes -= ids
                    .iter()
                    .filter_map(|id| self.file_deletes.remove(id))
                    .map(|deletes| deletes.bytes())
                    .sum::<usize>();
                self.whole_from = self.head.id;
            }
            Effect::EndRows(_, keys, at) => self.end_rows(keys, *at)?,
            Effect::EndDeleteFile(ended, at) => {
                let files = self.deletes_mut(ended.data_file).delete_files.iter_mut();
                files.filter(|file| file.id == ended.id).for_each(|file| file.lifetime.end = *at);
            }
            Effect::AddDeleteFile(file, _) => self.add_delete_file(file.clone()),
            Effect::RetireDeleteFile(file) => {
                // One that ended by `since` is not in the table state.
                let retired = self.deletes_mut(file.data_file).delete_files.extract_if(.., |held| held.id == file.id);
                self.deletes_bytes -= retired.map(|file| delete_file_bytes(&file)).sum::<usize>();
            }
            Effect::AddDeletion(file, deletion) => self.add_deletion(*file, *deletion),
            Effect::RemoveDeletions(file, last) => {
                let deletes = self.deletes_mut(*file);
                let before = deletes.bytes();
                deletes.by_position.clear();
                let later =
                    std::mem::take(&mut deletes.inlined).into_iter().filter(|deletion| deletion.snapshot > *last);
                later.for_each(|deletion| deletes.add(deletion));
                self.deletes_bytes -= before - deletes.bytes();
            }
        }
        Ok(())
    }

    /// Ends the inlined versions with these keys, which are sorted.
    pub fn end_rows(&mut self, keys: &[VersionKey], at: SnapshotId) -> Result<()> {
        self.inlined.rewrite(|chunk| Ok(chunk.ended(keys, at)))
    }

    /// Hides the positions that a transaction has deleted, in its own copy of the table state.
    pub fn hide(&mut self, file: FileId, positions: Arc<RoaringTreemap>) {
        self.deletes_mut(file).uncommitted = Some(positions);
    }

    pub(super) fn add_files(&mut self, files: Vec<(DataFile, SnapshotId)>) -> Result<()> {
        let mut files = files.into_iter().peekable();
        while files.peek().is_some() {
            let (chunk, ends): (Vec<_>, Vec<_>) = files.by_ref().take(FULL).unzip();
            for (file, end) in chunk.iter().zip(ends).filter(|(_, end)| *end != SnapshotId::NEVER) {
                self.deletes_mut(file.id).end = Some(end);
            }
            self.files.push(FileChunk::new(chunk, Default::default()))?;
        }
        Ok(())
    }

    pub(super) fn add_rows(&mut self, rows: InlinedRows) -> Result<()> {
        let last = arrow::compute::max(&rows.row_ids).unwrap_or(-1);
        self.next_row_id = self.next_row_id.max(last.saturating_add(1));
        self.inlined.push(rows.into())
    }

    pub(super) fn add_delete_file(&mut self, file: DeleteFile) {
        self.deletes_bytes += delete_file_bytes(&file);
        self.deletes_mut(file.data_file).delete_files.push(file);
    }

    pub(super) fn forget_delete_files(&mut self, file: FileId) {
        let forgotten = std::mem::take(&mut self.deletes_mut(file).delete_files);
        self.deletes_bytes -= forgotten.iter().map(delete_file_bytes).sum::<usize>();
    }

    pub(super) fn add_deletion(&mut self, file: FileId, deletion: Deletion) {
        self.deletes_bytes += DELETION_BYTES;
        self.deletes_mut(file).add(deletion);
    }

    fn deletes_mut(&mut self, file: FileId) -> &mut FileDeletes {
        self.file_deletes.entry(file).or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::files::{FileFormat, Object};
    use crate::format::ids::Lifetime;
    use crate::state::Retired;

    #[test]
    fn the_size_counts_only_the_deletes_that_the_state_holds() {
        let (data_file, snapshot) = (FileId(1), SnapshotId(1));
        let path = StoredPath::relative("deletes.parquet");
        let object = Object { path, size: 1, footer_size: None, format: FileFormat::Parquet, key: None };
        let held =
            DeleteFile { id: FileId(2), data_file, object, lifetime: Lifetime::since(snapshot), delete_count: 1 };
        let absent = DeleteFile { id: FileId(3), ..held.clone() };
        let retired = Retired { files: vec![(data_file, None)], columns: Vec::new() };

        let mut data = TableState::default();
        let empty = data.bytes();
        let mut size_after = |effect| data.apply(&effect).map(|()| data.bytes()).unwrap();
        let deleted = size_after(Effect::AddDeletion(data_file, Deletion { position: 0, snapshot }));
        assert_eq!(size_after(Effect::RetireDeleteFile(absent)), deleted);
        assert_eq!(size_after(Effect::RemoveDeletions(data_file, snapshot)), empty);
        assert!(size_after(Effect::AddDeleteFile(held, None)) > empty);
        assert_eq!(size_after(Effect::RetireFiles(Arc::new(retired))), empty);
    }
}
