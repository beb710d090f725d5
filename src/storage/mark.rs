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
/// Says which lake a folder is a backup of. On a disk it is locked while one is taken.
pub const BACKUP_MARK: &str = "rowlake-backup";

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

    /// The folder around a file that is any lake's data path, its exports or a backup, or the file itself if it is a catalog
    /// beside its data path. `file` is a whole path or URL.
    pub async fn lake_around(&self, file: &str) -> Option<String> {
        let start = super::split_origin(file).0.len();
        let catalog = ["-wal", "-shm"].iter().find_map(|log| file.strip_suffix(log)).unwrap_or(file);
        let mut signs = vec![(file, format!("{catalog}.files/{MARK}"))];
        for folder in file.match_indices('/').filter(|(end, _)| *end >= start).map(|(end, _)| &file[..end]) {
            signs.extend([MARK, BACKUP_MARK].map(|mark| (folder, format!("{folder}/{mark}"))));
            signs.extend(folder.strip_suffix(".exports").map(|data_path| (folder, format!("{data_path}/{MARK}"))));
        }
        for (place, sign) in signs {
            // A bucket may let us write under one prefix, and read under no other.
            if async { self.locate_outside(&sign)?.exists().await }.await.unwrap_or(false) {
                return Some(place.to_owned());
            }
        }
        None
    }
}
