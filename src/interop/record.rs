//! What the catalog holds of an export, as JSON. Stored lakes have these fields, so a new one needs a default.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::partitions::PartitionField;
use crate::error::{Error, ErrorKind, Result, error};

#[derive(Clone, Serialize, Deserialize)]
pub struct ExportVersion {
    pub folder: String,
    pub snapshot: i64,
    /// The name of the file that makes it a version.
    pub head: String,
    /// The names of the files that the version before it was the last to need.
    pub retired: Vec<String>,
    pub shape: ExportSchema,
}

/// What the files are read as.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ExportSchema {
    /// By id, the type of each column and field.
    pub types: BTreeMap<i64, String>,
    pub names: BTreeMap<i64, String>,
    /// The names that they have in the files, as far as those agree. One is never changed.
    pub stored_names: BTreeMap<i64, String>,
    /// Whether some file has no field ids.
    pub goes_by_name: bool,
    pub keys: Vec<PartitionField>,
}

/// A data file in some versions.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub path: String,
    /// The first version with the file, and the first with these deletes.
    pub added: i64,
    pub begin: i64,
    /// Files are listed in parts, and a part is written again only when it changes.
    pub part: u32,
    pub has_ids: bool,
    /// While the catalog says this of the file's deletions, they are the same. `None` if it said more than the snapshot saw.
    pub stamp: Option<String>,
    pub deletes: Option<Deletes>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Deletes {
    pub name: String,
    pub size: u64,
    pub count: u64,
}

pub fn encode(record: &impl Serialize) -> Result<String> {
    serde_json::to_string(record).map_err(|cause| Error::wrap(ErrorKind::Internal, cause))
}

pub fn decode<K: Ord, T: DeserializeOwned>(details: BTreeMap<K, String>) -> Result<BTreeMap<K, T>> {
    let damaged =
        |cause| error!(Corrupt, "the catalog's details of an export make no sense ({cause}); drop the export");
    details.into_iter().map(|(key, text)| Ok((key, serde_json::from_str(&text).map_err(damaged)?))).collect()
}
