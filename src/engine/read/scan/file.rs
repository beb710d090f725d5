//! One file of a scan, with all that reading it needs from the catalog.

use std::sync::Arc;

use datafusion::common::internal_datafusion_err;
use datafusion::datasource::listing::PartitionedFile;
use object_store::ObjectMeta;
use object_store::path::Path;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::lineage;
use crate::error::{Result, bail};
use crate::format::files::{DataFile, DeleteFile, StoredPath};
use crate::format::ids::SnapshotId;
use crate::storage::Storage;

/// What a file carries through DataFusion's planning.
#[derive(Clone, Serialize, Deserialize)]
pub struct ScanFile {
    pub file: DataFile,
    pub wanted: Wanted,
}

/// Which of a file's rows are read.
#[derive(Clone, Serialize, Deserialize)]
pub enum Wanted {
    All,
    Only(#[serde(with = "positions")] Arc<RoaringTreemap>),
    /// Nor those that were added after the snapshot.
    AllBut(Box<Deletes>),
}

/// What deletes rows of a file as of some snapshot.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Deletes {
    #[serde(with = "positions")]
    pub unfiled: Arc<RoaringTreemap>,
    pub files: Vec<DeleteFile>,
}

impl ScanFile {
    pub fn of(file: &PartitionedFile) -> datafusion::common::Result<&Self> {
        file.extension().ok_or_else(|| internal_datafusion_err!("{} is not a file of the lake", file.path()))
    }

    /// `name` is the file's whole path, for a scan that gives each row's lineage.
    pub fn for_planning(self, location: Path, name: Option<&str>) -> PartitionedFile {
        let size = self.file.object.size;
        let object = ObjectMeta { location, last_modified: Default::default(), size, e_tag: None, version: None };
        let constants = name.map_or_else(Vec::new, |name| lineage::constants(&self.file, name));
        PartitionedFile::new_from_meta(object).with_partition_values(constants).with_extension(self)
    }
}

impl Deletes {
    /// The positions in the file that the snapshot does not see: deleted by then, or added later.
    pub async fn hidden_rows(
        self,
        storage: &Storage,
        directory: &StoredPath,
        file: &DataFile,
        snapshot: SnapshotId,
    ) -> Result<RoaringTreemap> {
        let mut hidden = Arc::unwrap_or_clone(self.unfiled);
        if file.reaches_past(snapshot) {
            storage.additions(directory, file).await?.add_to(&mut hidden, |added| added > snapshot);
        }
        for delete_file in &self.files {
            storage.deletions(directory, delete_file, file).await?.add_to(&mut hidden, |deleted| deleted <= snapshot);
        }
        if let Some(position) = hidden.max().filter(|position| *position >= file.record_count) {
            let (path, rows) = (storage.full_path(&directory.join(&file.object.path)), file.record_count);
            bail!(Corrupt, "file {path} has {rows} rows, but row {position} of it is recorded as deleted");
        }
        Ok(hidden)
    }
}

/// A set of positions, serialized as the bitmap that it is.
mod positions {
    use serde::{Deserializer, Serializer, de, ser};

    use super::{Arc, Deserialize, RoaringTreemap};

    pub fn serialize<S: Serializer>(set: &RoaringTreemap, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::with_capacity(set.serialized_size());
        set.serialize_into(&mut bytes).map_err(ser::Error::custom)?;
        serializer.serialize_bytes(&bytes)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<RoaringTreemap>, D::Error> {
        RoaringTreemap::deserialize_from(<&[u8]>::deserialize(deserializer)?).map(Arc::new).map_err(de::Error::custom)
    }
}
