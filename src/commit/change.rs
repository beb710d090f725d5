//! A transaction as data. Its files are written beforehand, so a retry repeats only catalog work.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use roaring::RoaringTreemap;

use crate::error::Result;
use crate::format::definitions::Definition;
use crate::format::files::{DataFile, DeleteFile, NewFile};
use crate::format::ids::{FileId, LeaseId, SnapshotId, TableId};
use crate::format::inlined::{InlinedRows, InlinedTable, RowVersion, VersionKey};
use crate::format::layout::Layout;
use crate::format::snapshot::CommitInfo;
use crate::format::stats::{ColumnStats, StatsByColumn};
use crate::format::table::Table;
use crate::state::{ALL_HISTORY, LakeSnapshot, Retired, TableState};

/// Changes that become visible together, or not at all.
pub struct Commit {
    pub changes: Vec<Change>,
    pub origin: Origin,
    pub info: CommitInfo,
    pub position: Option<Position>,
    /// The cached view that the changes were made from, if no probe confirmed it. The commit then
    /// conflicts unless its table and the options are still as that view has them.
    pub unconfirmed: Option<Arc<LakeSnapshot>>,
    /// That of the view which the changes were made from.
    pub epoch: u64,
    /// Those under which its files were written. A sweep revokes a lease before it takes any of its files.
    pub leases: Vec<LeaseId>,
}

/// A producer's number for a write. The write is a repeat unless the number is its highest yet.
#[derive(Debug, Clone)]
pub struct Position {
    pub producer: String,
    pub sequence: i64,
}

impl Position {
    pub fn new(producer: &str, sequence: i64) -> Result<Self> {
        crate::format::names::check_key("producer", producer)?;
        Ok(Self { producer: producer.to_owned(), sequence })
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
#[derive(Clone)]
pub enum Change {
    /// All of a transaction's changes to definitions, at most one for each.
    Define(Vec<Edit>),
    Insert(Arc<Table>, Box<NewRows>),
    Delete(Arc<Table>, Arc<Delete>),
    /// Writes nothing, but requires that no row which the transaction's reads may have matched was
    /// inserted after a snapshot.
    Exclude(Arc<Table>, SnapshotId, Arc<dyn Matcher>),
    /// Writes nothing, but requires that nothing at all happened to the table after a snapshot.
    Untouched(Arc<Table>, SnapshotId),
    /// Writes nothing, but requires that the table has no file with any of these paths.
    Unlisted(Arc<Table>, Arc<HashSet<String>>),
    Flush(Arc<Table>, Arc<Flush>),
    Replace(Arc<Table>, Arc<Replacement>),
    Amend(Arc<Table>, Arc<Amendment>),
    Tombstones(Arc<Table>, Tombstones),
}

/// A definition as the transaction found it and as it leaves it; `None` where it does not exist.
#[derive(Clone, Default)]
pub struct Edit {
    pub old: Option<Definition>,
    pub new: Option<Definition>,
    /// For a table, the options to set, or with `None` to take away.
    pub options: BTreeMap<String, Option<String>>,
}

impl Change {
    /// The tables whose rows, statistics or inlined tables the change may touch.
    pub(super) fn tables(&self) -> impl Iterator<Item = TableId> + Clone {
        let (table, edits) = match self {
            Change::Insert(table, _)
            | Change::Delete(table, _)
            | Change::Exclude(table, ..)
            | Change::Unlisted(table, _)
            | Change::Replace(table, _)
            | Change::Amend(table, _)
            | Change::Tombstones(table, _)
            | Change::Flush(table, _) => (Some(table.id), &[][..]),
            Change::Define(edits) => (None, &edits[..]),
            Change::Untouched(..) => (None, &[][..]),
        };
        table.into_iter().chain(
            edits.iter().filter_map(|edit| edit.old.as_ref().and(edit.new.as_ref())).map(|kept| TableId(kept.id())),
        )
    }

    /// The snapshot from which on the check of this change needs to see its table's rows, if it does.
    pub(super) fn checks_rows_since(&self, newest: SnapshotId) -> Option<SnapshotId> {
        match self {
            Change::Flush(_, flush) if !flush.deletions.is_empty() => Some(flush.read_at),
            Change::Amend(..) => Some(ALL_HISTORY),
            Change::Flush(..)
            | Change::Replace(..)
            | Change::Delete(..)
            | Change::Exclude(..)
            | Change::Unlisted(..) => Some(newest),
            _ => None,
        }
    }

    /// The new files that the change puts in the catalog.
    pub fn files(&self) -> Vec<&NewFile> {
        match self {
            Change::Insert(_, rows) if let NewRows::File(file, deleted) = &**rows => {
                [file].into_iter().chain(deleted.iter().flat_map(Removal::files)).collect()
            }
            Change::Delete(_, delete) => delete.files.iter().flat_map(|from| from.removal.files()).collect(),
            Change::Flush(_, flush) => {
                let rows = flush.files.iter().flat_map(|flushed| [&flushed.file].into_iter().chain(&flushed.ended));
                rows.chain(flush.deletions.iter().filter_map(|flushed| Some(&flushed.merged.as_ref()?.1))).collect()
            }
            Change::Replace(_, replacement) => {
                replacement.outputs.iter().flat_map(|(file, deleted)| [file].into_iter().chain(deleted)).collect()
            }
            Change::Amend(_, amendment) => {
                amendment.successors.iter().flat_map(|next| [&next.file].into_iter().chain(&next.deleted)).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// Tells whether a transaction's reads of a table would have matched some rows.
pub trait Matcher: Send + Sync {
    /// `true` also if that cannot be told.
    fn may_match(&self, rows: &InlinedRows) -> bool;
}

/// Rows to add, of which there is at least one.
#[derive(Clone)]
pub enum NewRows {
    Inlined {
        values: RecordBatch,
        stats: StatsByColumn,
        /// For new versions of existing rows, their ids.
        row_ids: Option<Int64Array>,
    },
    /// With the rows of it that the same transaction deleted again.
    File(NewFile, Option<Removal>),
}

impl NewRows {
    pub fn inlined(layout: &Layout, values: RecordBatch, row_ids: Option<Int64Array>) -> Result<Self> {
        Ok(Self::Inlined { stats: ColumnStats::of_batch(&values, layout)?, values, row_ids })
    }

    pub fn count(&self) -> u64 {
        match self {
            NewRows::Inlined { values, .. } => values.num_rows() as u64,
            NewRows::File(file, _) => file.record_count,
        }
    }
}

/// Rows to delete, by where they were when the delete was prepared.
#[derive(Default)]
pub struct Delete {
    /// Sorted.
    pub inlined: Vec<VersionKey>,
    pub files: Vec<DeleteFromFile>,
}

pub struct DeleteFromFile {
    pub file: FileId,
    pub removal: Removal,
    /// The file's live delete files, and how many inlined deletions it had.
    pub seen: (Vec<FileId>, usize),
}

/// How rows are taken out of a data file.
#[derive(Clone)]
pub enum Removal {
    /// These positions are recorded in the catalog.
    Inlined(Arc<RoaringTreemap>),
    /// A delete file with these positions and all of its predecessor's replaces that.
    DeleteFile(Arc<RoaringTreemap>, NewFile),
    /// The file ends, and these files, if any, continue the rows that are not deleted.
    Rewrite(Vec<NewFile>),
}

impl Removal {
    fn files(&self) -> &[NewFile] {
        match self {
            Removal::Inlined(_) => &[],
            Removal::DeleteFile(_, file) => std::slice::from_ref(file),
            Removal::Rewrite(files) => files,
        }
    }
}

/// Everything that a table had inlined at `read_at`, written to files.
pub struct Flush {
    pub read_at: SnapshotId,
    /// Whether it is only the earliest rows of a backlog that is too large for memory.
    pub is_slice: bool,
    pub files: Vec<FlushedFile>,
    pub deletions: Vec<FlushedDeletions>,
    /// The inlined tables that are empty for good once this commits.
    pub superseded: Vec<String>,
}

pub struct FlushedFile {
    /// The row versions in the file, in its order.
    pub rows: Vec<RowVersion>,
    pub source: Arc<InlinedTable>,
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
    pub merged: Option<(Vec<crate::format::files::DeleteFile>, NewFile)>,
}

/// Files that take the place of others.
pub struct Replacement {
    pub succession: Succession,
    /// Each as a removal of the whole file, and with all its delete files.
    pub inputs: Vec<(DeleteFromFile, Vec<DeleteFile>)>,
    /// Each with a delete file, if any of its rows are deleted.
    pub outputs: Vec<(NewFile, Option<NewFile>)>,
}

#[derive(Clone)]
pub enum Succession {
    /// The new files hold the old ones' history too, and those leave the catalog.
    Merge(Arc<Retired>),
    /// The old files end, and the new ones continue their live rows.
    Rewrite,
}

/// Row versions that leave all of a table's history.
pub struct Amendment {
    /// All that the catalog had of the table when this was made.
    pub seen: Arc<TableState>,
    /// With the keys sorted.
    pub inlined: Vec<(Arc<InlinedTable>, Vec<VersionKey>)>,
    /// The files that hold any of them.
    pub retired: Arc<Retired>,
    pub successors: Vec<Successor>,
}

/// The other rows of a retired file, which take its place in each snapshot.
pub struct Successor {
    pub of: DataFile,
    pub file: NewFile,
    pub deleted: Option<NewFile>,
}

/// What a transaction's writes under an ordering column have to do with deleted keys, by the keys' hashes.
#[derive(Clone, Default)]
pub struct Tombstones {
    /// The ordering value of each key that it deletes.
    pub added: imbl::HashMap<String, String>,
    /// The keys that it found no row for. No other commit may have given them a tombstone after `read_at`.
    pub consulted: imbl::HashSet<String>,
    pub read_at: SnapshotId,
}
