//! Copying files to another lake's storage.

use object_store::ObjectStoreExt;

use super::{Address, Storage, Upload};
use crate::error::Result;
use crate::format::files::StoredPath;

/// A store's timeout covers a whole request, so a large file is read in parts.
const PART: u64 = 16 << 20;

impl Storage {
    /// The text of a small file of our own in the data path, if it is there.
    pub async fn read_note(&self, name: &str) -> Result<Option<String>> {
        let note = self.locate(&StoredPath::relative(name))?;
        match async { note.store.get(&note.path).await?.bytes().await }.await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            read => Ok(Some(String::from_utf8_lossy(&read.map_err(|error| note.blame(error.into()))?).into_owned())),
        }
    }

    pub async fn write_note(&self, name: &str, text: String) -> Result<()> {
        let note = self.locate(&StoredPath::relative(name))?;
        note.store.put(&note.path, text.into()).await.map_err(|error| note.blame(error.into()))?;
        note.sync(0).await.map_err(|error| note.blame(error))
    }

    /// Copies a file durably, unless the target has it already, and says whether it did. A file appears
    /// whole or not at all, and one that a lake wrote never changes, so its size tells.
    pub async fn copy(&self, from: &StoredPath, size: u64, target: &Storage, to: &StoredPath) -> Result<bool> {
        let (source, copy) = (self.locate(from)?, target.locate(to)?);
        let is_there = target.check_size(to, size).await.is_ok()
            && (to.is_written_by_a_lake() || is_current(&source, &copy, size).await.unwrap_or(false));
        if !is_there {
            self.check_size(from, size).await?;
            let mut upload = Upload::new(copy.clone());
            for start in (0..size).step_by(PART as usize) {
                upload
                    .put(source.read(start..size.min(start + PART)).await.map_err(|error| source.blame(error))?)
                    .await?;
            }
            upload.end().await?;
        }
        // An earlier copy may have been cut short before this.
        copy.sync(to.text.matches('/').count()).await?;
        Ok(!is_there)
    }
}

/// A registered file's path may have held other rows when it was copied. Then it is newer than the copy,
/// or has another footer.
async fn is_current(source: &Address, copy: &Address, size: u64) -> object_store::Result<bool> {
    let end = || object_store::GetOptions::new().with_range(Some(size.saturating_sub(64 << 10)..size));
    let (ours, theirs) =
        (source.store.get_opts(&source.path, end()).await?, copy.store.get_opts(&copy.path, end()).await?);
    Ok(ours.meta.last_modified <= theirs.meta.last_modified && ours.bytes().await? == theirs.bytes().await?)
}
