//! The file that says which lake a data path belongs to.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;

use super::Storage;
use crate::error::Result;
use crate::format::files::StoredPath;
use crate::format::ids::LeaseId;

/// DuckDB's cleanup takes only files that end in `.parquet` or `.puffin`.
pub const MARK: &str = "rowlake-owner";

/// Has its say before each new file of a lake.
#[async_trait]
pub trait WriteCheck: Send + Sync {
    /// Gives the lease under which the file is written.
    async fn admit(&self, storage: &Storage) -> Result<Arc<LeaseId>>;
}

impl Storage {
    pub fn with_write_check(self, check: impl WriteCheck + 'static) -> Self {
        Self { write_check: Some(Box::new(check)), ..self }
    }

    pub(super) async fn admit(&self) -> Result<Option<Arc<LeaseId>>> {
        match &self.write_check {
            Some(check) => check.admit(self).await.map(Some),
            None => Ok(None),
        }
    }

    /// Whether a file under the data path is in that of another lake or a backup, further down. `marked` remembers the folders.
    pub async fn is_in_nested_lake(&self, file: &StoredPath, marked: &mut HashMap<String, bool>) -> Result<bool> {
        for folder in file.text.match_indices('/').map(|(end, _)| &file.text[..=end]) {
            if !marked.contains_key(folder) {
                marked.insert(folder.to_owned(), self.exists(&StoredPath::relative(format!("{folder}{MARK}"))).await?);
            }
            if marked[folder] {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The folder around a file that is any lake's data path or holds its exports. `file` is a whole path or URL.
    pub async fn lake_around(&self, file: &str) -> Option<String> {
        let start = super::split_origin(file).0.len();
        for folder in file.match_indices('/').filter(|(end, _)| *end >= start).map(|(end, _)| &file[..end]) {
            for data_path in [folder].into_iter().chain(folder.strip_suffix(".exports")) {
                // A bucket may let us write under one prefix, and read under no other.
                let is_marked = async { self.locate_outside(&format!("{data_path}/{MARK}"))?.exists().await };
                if is_marked.await.unwrap_or(false) {
                    return Some(folder.to_owned());
                }
            }
        }
        None
    }
}
