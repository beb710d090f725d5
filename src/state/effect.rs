//! The changes to where a table's rows are.

use crate::catalog::NewDataFile;
use crate::format::files::{DeleteFile, Deletion, StoredPath};
use crate::format::ids::{ColumnId, FileId, SnapshotId};
use crate::format::inlined::{InlinedRows, InlinedTable, VersionKey};
use std::sync::Arc;

/// One change to the catalog rows that say where a table's rows are. A commit writes its effects to
/// the catalog and applies the same ones to the cache, so it has nothing to read back.
#[derive(Debug, Clone)]
pub enum Effect {
    AddFile(NewDataFile),
    EndFile(FileId, SnapshotId),
    /// Other files now hold all that these did, for every snapshot that is left.
    RetireFiles(Arc<Retired>),
    AddRows(InlinedRows),
    /// The keys are sorted.
    EndRows(Arc<InlinedTable>, Vec<VersionKey>, SnapshotId),
    /// The row versions of an inlined table that began by a snapshot are now in a file.
    RemoveRows(Arc<InlinedTable>, SnapshotId),
    /// These row versions never were. The keys are sorted.
    EraseRows(Arc<InlinedTable>, Vec<VersionKey>),
    /// With the last snapshot in it, if it records when each row was deleted.
    AddDeleteFile(DeleteFile, Option<SnapshotId>),
    EndDeleteFile(DeleteFile, SnapshotId),
    /// Another delete file now holds all that this one did.
    RetireDeleteFile(DeleteFile),
    AddDeletion(FileId, Deletion),
    /// A file's inlined deletions up to a snapshot are now in a delete file.
    RemoveDeletions(FileId, SnapshotId),
}

/// Data files that leave the catalog with all that it says about them.
#[derive(Debug)]
pub struct Retired {
    /// Each with its path from the data path, unless the file is not the lake's to delete.
    pub files: Vec<(FileId, Option<StoredPath>)>,
    /// Every column and field that the table has had.
    pub columns: Vec<ColumnId>,
}

impl Effect {
    /// How many more catalog rows wait for a flush.
    pub fn adds_to_backlog(&self) -> usize {
        match self {
            Effect::AddRows(rows) => rows.len(),
            Effect::AddDeletion(..) => 1,
            _ => 0,
        }
    }
}
