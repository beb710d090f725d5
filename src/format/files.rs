//! Data files and delete files, as the catalog describes them.

use std::sync::Arc;

use super::ids::{ColumnId, FileId, Lifetime, SnapshotId};
use super::stats::ColumnStats;
use super::table::{Column, Layout};
use super::types::ColumnType;

/// A column that the format itself puts in files: its field id and name.
#[derive(Debug, Clone, Copy)]
pub struct Reserved(pub ColumnId, pub &'static str);

/// The id of each row, in a data file whose rows are not numbered from `row_id_start`.
pub const ROW_ID: Reserved = Reserved(ColumnId(2_147_483_540), "_ducklake_internal_row_id");
/// The snapshot that added each row, or deleted each position, in a file that spans several.
pub const SNAPSHOT_ID: Reserved = Reserved(ColumnId(2_147_483_539), "_ducklake_internal_snapshot_id");
/// In a delete file: the data file's path.
pub const FILE_PATH: Reserved = Reserved(ColumnId(2_147_483_646), "file_path");
/// In a delete file: the position of a deleted row.
pub const POSITION: Reserved = Reserved(ColumnId(2_147_483_645), "pos");

impl Reserved {
    pub fn column(self) -> Column {
        let ty = if self.0 == FILE_PATH.0 { ColumnType::Varchar } else { ColumnType::Int64 };
        Column::new(self.0, self.1, ty)
    }
}

/// One link of the chain of data path, schema folder, table folder and file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredPath {
    pub text: String,
    pub is_relative: bool,
}

impl StoredPath {
    pub fn relative(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_relative: true }
    }

    /// Links join by plain concatenation, and an absolute one starts the chain again.
    pub fn join(&self, next: &StoredPath) -> StoredPath {
        if next.is_relative || next.text.is_empty() {
            Self { text: format!("{}{}", self.text, next.text), is_relative: self.is_relative }
        } else {
            next.clone()
        }
    }
}

/// Where a Parquet file is and how to open it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Object {
    /// Relative to the table's folder, or absolute.
    pub path: StoredPath,
    pub size: u64,
    /// The length of the footer, without the file's last eight bytes.
    pub footer_size: Option<u64>,
    /// The feature that the file needs, if it is not supported.
    pub unsupported: Option<&'static str>,
}

/// A row of `ducklake_data_file`, without its end.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DataFile {
    pub id: FileId,
    pub object: Object,
    pub begin: SnapshotId,
    pub record_count: u64,
    pub row_id_start: Option<i64>,
    /// For a file with rows of several snapshots, the last of them.
    pub partial_max: Option<SnapshotId>,
}

impl DataFile {
    /// Whether the file's rows only continue those of files that ended as it began. A rewrite takes
    /// no row ids and spans no snapshots; every other file does one or the other.
    pub fn is_rewrite(&self) -> bool {
        self.row_id_start.is_none() && self.partial_max.is_none()
    }

    /// Whether the file may hold rows that were added after `snapshot`.
    pub fn reaches_past(&self, snapshot: SnapshotId) -> bool {
        self.partial_max.is_some_and(|last| last > snapshot)
    }
}

/// A row of `ducklake_delete_file`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeleteFile {
    pub id: FileId,
    pub data_file: FileId,
    pub object: Object,
    pub lifetime: Lifetime,
    pub delete_count: u64,
}

/// The deletion of one row of a data file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deletion {
    pub position: u64,
    pub snapshot: SnapshotId,
}

/// A Parquet file that is written and durable, but not yet in the catalog.
#[derive(Debug, Clone)]
pub struct NewFile {
    pub object: Object,
    pub record_count: u64,
    pub layout: Arc<Layout>,
    /// For each column of the layout: its statistics, and its size in the file.
    pub columns: Vec<(ColumnStats, u64)>,
}

impl NewFile {
    pub fn stats(&self, column: ColumnId) -> Option<&ColumnStats> {
        self.layout.position(column).map(|index| &self.columns[index].0)
    }

    /// The table's own columns in the file, each with its statistics and size.
    pub fn table_columns(&self) -> impl Iterator<Item = (&Column, &ColumnStats, u64)> {
        let all = self.layout.columns.iter().zip(&self.columns).map(|(column, (stats, size))| (column, stats, *size));
        all.filter(|(column, ..)| column.id < SNAPSHOT_ID.0)
    }

    /// The least and greatest value of a reserved column, if the file has it.
    pub fn range(&self, column: Reserved) -> Option<(i64, i64)> {
        use super::value::Value::Int;
        match self.stats(column.0)?.bounds {
            Some((Int(min), Int(max))) => Some((min as i64, max as i64)),
            _ => None,
        }
    }
}
