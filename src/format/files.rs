//! Data files and delete files, as the catalog describes them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::column::Column;
use super::ids::{ColumnId, FileId, LeaseId, Lifetime, SnapshotId};
use super::layout::Layout;
use super::mapping::NameMapping;
use super::partition::Partition;
use super::stats::{ColumnStats, StatsByColumn};
use super::types::LeafType;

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
        let ty = if self.0 == FILE_PATH.0 { LeafType::Varchar } else { LeafType::Int64 };
        Column::new(self.0, self.1, ty)
    }
}

/// In the name of a file that a lake writes, a UUID follows this.
pub const NAME_PREFIX: &str = "ducklake-";

/// Names sort by age.
pub fn new_file_name(lease: Option<LeaseId>, suffix: &str) -> String {
    let id = uuid::Uuid::now_v7();
    let id = lease.map_or(id, |lease| uuid::Uuid::from_u128(id.as_u128() >> 32 << 32 | u128::from(lease.0 as u32)));
    format!("{NAME_PREFIX}{id}{suffix}.parquet")
}

/// One link of the chain of data path, schema folder, table folder and file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredPath {
    pub text: String,
    pub is_relative: bool,
}

impl StoredPath {
    pub fn relative(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_relative: true }
    }

    /// The last part of the path.
    pub fn file_name(&self) -> &str {
        self.text.rsplit(['/', '\\']).next().unwrap_or_default()
    }

    /// Whether the file is named as a lake's writers name theirs, DuckDB included.
    pub fn is_written_by_a_lake(&self) -> bool {
        self.lease().is_some()
    }

    fn uuid(&self) -> Option<uuid::Uuid> {
        uuid::Uuid::try_parse(self.file_name().strip_prefix(NAME_PREFIX)?.get(..36)?).ok()
    }

    /// The lease that such a file was written under. Another writer's has one that no process holds.
    pub fn lease(&self) -> Option<LeaseId> {
        self.uuid().map(LeaseId::of)
    }

    /// When such a file was begun, to the millisecond.
    pub fn named_at(&self) -> Option<super::snapshot::Instant> {
        let (seconds, nanos) = self.uuid()?.get_timestamp()?.to_unix();
        Some(super::snapshot::Instant(0).plus(std::time::Duration::new(seconds, nanos)))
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

/// A file's encryption key as the catalog has it, in base64. It is never shown.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileKey(pub Arc<str>);

impl FileKey {
    pub fn new(bytes: &[u8]) -> Self {
        Self(BASE64_STANDARD.encode(bytes).into())
    }

    pub fn bytes(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(&*self.0).ok()
    }
}

impl fmt::Debug for FileKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FileKey(..)")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileFormat {
    Parquet,
    /// Deletion vectors.
    Puffin,
    Unknown,
}

/// Where a file is and how to open it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    /// Relative to the table's folder, or absolute.
    pub path: StoredPath,
    pub size: u64,
    /// The length of the footer, without the file's last eight bytes.
    pub footer_size: Option<u64>,
    pub format: FileFormat,
    pub key: Option<FileKey>,
}

/// A row of `ducklake_data_file`, without its end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataFile {
    pub id: FileId,
    pub object: Object,
    pub begin: SnapshotId,
    pub record_count: u64,
    pub row_id_start: Option<i64>,
    /// For a file with rows of several snapshots, the last of them.
    pub partial_max: Option<SnapshotId>,
    pub partition: Option<Arc<Partition>>,
    /// For a file whose fields are found by name.
    pub mapping: Option<Arc<NameMapping>>,
}

impl DataFile {
    /// Whether the file's rows only continue those of files that ended as it began. A rewrite takes
    /// no row ids and spans no snapshots; every other file does one or the other.
    pub fn is_rewrite(&self) -> bool {
        self.row_id_start.is_none() && self.partial_max.is_none()
    }

    /// Those that it is in within its table's folder, with a slash at their end.
    pub fn folders(&self) -> &str {
        let path = &self.object.path;
        path.text
            .strip_suffix(path.file_name())
            .filter(|folders| path.is_relative && !folders.contains(".."))
            .unwrap_or_default()
    }

    pub fn all_positions(&self) -> RoaringTreemap {
        let mut all = RoaringTreemap::new();
        all.insert_range(..self.record_count);
        all
    }

    /// Whether the file may hold rows that were added after `snapshot`.
    pub fn reaches_past(&self, snapshot: SnapshotId) -> bool {
        self.partial_max.is_some_and(|last| last > snapshot)
    }
}

/// A row of `ducklake_delete_file`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NewFile {
    pub object: Object,
    pub record_count: u64,
    pub layout: Arc<Layout>,
    /// Of a column or field that is missing here, nothing is known.
    pub stats: StatsByColumn,
    /// The bytes that each leaf takes in the file.
    pub sizes: BTreeMap<ColumnId, u64>,
    pub partition: Option<Arc<Partition>>,
    pub mapping: Option<Arc<NameMapping>>,
}

impl NewFile {
    /// The file's row in the catalog.
    pub fn placed(&self, id: FileId, begin: SnapshotId, row_id_start: Option<i64>) -> DataFile {
        let (object, partition, mapping) = (self.object.clone(), self.partition.clone(), self.mapping.clone());
        DataFile {
            id,
            object,
            begin,
            record_count: self.record_count,
            row_id_start,
            partial_max: None,
            partition,
            mapping,
        }
    }

    /// The table's own leaves in the file, each with its type and statistics.
    pub fn leaves(&self) -> impl Iterator<Item = (ColumnId, LeafType, &ColumnStats)> {
        let own = self.layout.all().filter(|column| column.id < SNAPSHOT_ID.0);
        own.filter_map(|column| Some((column.id, column.ty.leaf()?, self.stats.get(&column.id)?)))
    }

    /// The least and greatest value of a reserved column, if the file has it.
    pub fn range(&self, column: Reserved) -> Option<(i64, i64)> {
        use super::value::Value::Int;
        match self.stats.get(&column.0)?.bounds {
            Some((Int(min), Int(max))) => Some((min as i64, max as i64)),
            _ => None,
        }
    }
}
