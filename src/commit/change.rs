//! A transaction as data. Its files are written beforehand, so a retry repeats only catalog work.

use std::sync::Arc;

use arrow::array::RecordBatch;

use crate::format::definitions::Schema;
use crate::format::files::NewFile;
use crate::format::ids::{FileId, SnapshotId, TableId};
use crate::format::inlined::InlinedRows;
use crate::format::snapshot::CommitInfo;
use crate::format::stats::ColumnStats;
use crate::format::table::Table;
use crate::state::{ALL_HISTORY, View};

/// Changes that become visible together, or not at all.
pub struct Commit {
    pub changes: Vec<Change>,
    pub origin: Origin,
    pub info: CommitInfo,
    /// The cached view that the changes were made from, if no probe confirmed it. The commit then
    /// conflicts unless its table and the options are still as that view has them.
    pub unconfirmed: Option<Arc<View>>,
}

impl Commit {
    pub fn new(origin: Origin, changes: Vec<Change>) -> Self {
        Self { changes, origin, info: CommitInfo::default(), unconfirmed: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// Shares a snapshot with the appends that wait beside it.
    Append,
    /// Has a snapshot of its own.
    Sql,
    /// Has a snapshot of its own, and needs no commit message.
    Maintenance,
}

/// Each table is given as the transaction saw it. What the transaction creates has a negative id
/// until the commit numbers it.
pub enum Change {
    CreateSchema(Schema),
    DropSchema(Arc<Schema>),
    CreateTable(Arc<Table>),
    DropTable(Arc<Table>),
    Insert(Arc<Table>, NewRows),
    Flush(Arc<Table>, Flush),
}

impl Change {
    /// The existing table whose rows the change touches.
    pub(super) fn table(&self) -> Option<TableId> {
        match self {
            Change::Insert(table, _) | Change::Flush(table, _) => Some(table.id).filter(|id| id.0 >= 0),
            _ => None,
        }
    }

    /// The snapshot from which on the check of this change needs to see its table's rows.
    pub(super) fn read_at(&self) -> Option<SnapshotId> {
        match self {
            Change::Flush(_, flush) if flush.deletions.is_empty() => Some(flush.read_at),
            Change::Flush(..) => Some(ALL_HISTORY),
            _ => None,
        }
    }
}

/// Rows to add, of which there is at least one.
pub enum NewRows {
    /// With the statistics of each column.
    Inlined(RecordBatch, Vec<ColumnStats>),
    Files(Vec<NewFile>),
}

impl NewRows {
    pub fn count(&self) -> u64 {
        match self {
            NewRows::Inlined(batch, _) => batch.num_rows() as u64,
            NewRows::Files(files) => files.iter().map(|file| file.record_count).sum(),
        }
    }
}

/// Everything that a table had inlined at `read_at`, written to files.
pub struct Flush {
    pub read_at: SnapshotId,
    pub files: Vec<FlushedFile>,
    pub deletions: Vec<FlushedDeletions>,
}

pub struct FlushedFile {
    /// The row versions in the file, in its order.
    pub rows: Vec<InlinedRows>,
    pub file: NewFile,
    /// The positions of the versions that had ended.
    pub ended: Option<NewFile>,
}

/// A data file's inlined deletions, merged with all its delete files.
pub struct FlushedDeletions {
    pub data_file: FileId,
    /// How many inlined deletions were read.
    pub count: usize,
    /// The delete files that were read, and their replacement. `None` if the data file is gone.
    pub merged: Option<(Vec<FileId>, NewFile)>,
}
