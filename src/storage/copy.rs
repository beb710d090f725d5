//! Checking files, and copying them to another lake's storage.

use object_store::ObjectStoreExt;
use object_store::buffered::BufWriter;
use parquet::arrow::async_reader::AsyncFileReader;
use tokio::io::AsyncWriteExt;

use super::{Address, Storage};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::format::files::{DataFile, ROW_ID, StoredPath};

/// A store's timeout covers a whole request, so a large file is read in parts.
const PART: u64 = 16 << 20;

impl Storage {
    pub async fn check_size(&self, path: &StoredPath, expected: u64) -> Result<()> {
        let address = self.locate(path)?;
        let size = address.store.head(&address.path).await.map_err(|error| address.blame(error.into()))?.size;
        if size != expected {
            bail!(Corrupt, "file {} has {size} bytes, but the catalog records {expected}", address.full);
        }
        Ok(())
    }

    pub async fn check_footer(&self, directory: &StoredPath, file: &DataFile) -> Result<()> {
        let mut reader = self.data_reader(directory, file)?;
        reader.get_metadata(None).await.map(drop).map_err(|error| reader.address.blame(error.into()))
    }

    /// Whether a data file stores its rows' ids. Otherwise they follow from their positions.
    pub async fn has_row_ids(&self, directory: &StoredPath, file: &DataFile) -> Result<bool> {
        let mut reader = self.data_reader(directory, file)?;
        let footer = reader.get_metadata(None).await.map_err(|error| reader.address.blame(error.into()))?;
        let is_it = |field: &parquet::schema::types::TypePtr| {
            let info = field.get_basic_info();
            info.name() == ROW_ID.1 || (info.has_id() && i64::from(info.id()) == ROW_ID.0.0)
        };
        Ok(footer.file_metadata().schema().get_fields().iter().any(is_it))
    }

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
            && (to.file_name().starts_with("ducklake-") || is_current(&source, &copy, size).await.unwrap_or(false));
        if !is_there {
            self.check_size(from, size).await?;

            let mut upload = BufWriter::new(copy.store.clone(), copy.path.clone()).with_max_concurrency(2);
            for start in (0..size).step_by(PART as usize) {
                let part = source.store.get_range(&source.path, start..size.min(start + PART)).await;
                let part = part.map_err(|error| source.blame(error.into()))?;
                upload.put(part).await.map_err(|error| copy.blame(error.into()))?;
            }
            upload.shutdown().await.map_err(|error| copy.blame(Error::wrap(ErrorKind::Unavailable, error)))?;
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
