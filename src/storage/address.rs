//! One file's place in a store, and what can be done with it there.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use crate::error::{Error, ErrorKind, Result, bail};

/// A file's place in a store.
#[derive(Clone)]
pub struct Address {
    pub(super) store: Arc<dyn ObjectStore>,
    pub path: Path,
    /// The whole path or URL, as people know it.
    pub full: Arc<str>,
    /// The file to sync, if it is on a local disk.
    pub(super) on_disk: Option<PathBuf>,
}

impl Address {
    /// Adds the file to an error about it.
    pub fn blame(&self, error: Error) -> Error {
        error.context(format_args!("file {}", self.full))
    }

    /// Makes a new local file survive a power cut: its bytes, its name, and the names of the
    /// folders above it, any of which may be new too. Object stores have done so on return.
    pub async fn sync(&self, partition_folders: usize) -> Result<()> {
        let Some(file) = self.on_disk.clone() else { return Ok(()) };
        let synced = tokio::task::spawn_blocking(move || {
            // The file, its partition's folders, and the table's, the schema's, the lake's and the lake's parent folder.
            for (depth, path) in file.ancestors().take(if cfg!(unix) { 5 + partition_folders } else { 1 }).enumerate() {
                match std::fs::OpenOptions::new().read(true).write(depth == 0).open(path) {
                    Ok(handle) => handle.sync_all()?,
                    // A host's store may keep local-looking paths elsewhere, and answers for them.
                    Err(error) if depth == 0 && error.kind() == std::io::ErrorKind::NotFound => break,
                    // A folder that we may not read is not one that we made.
                    Err(error)
                        if depth > 2 + partition_folders && error.kind() == std::io::ErrorKind::PermissionDenied =>
                    {
                        break;
                    }
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        });
        synced.await?.map_err(|error| Error::wrap(ErrorKind::Unavailable, error))
    }

    pub async fn size(&self) -> Result<u64> {
        Ok(self.store.head(&self.path).await?.size)
    }

    pub async fn check_size(&self, expected: u64) -> Result<()> {
        let size = self.size().await.map_err(|error| self.blame(error))?;
        if size != expected {
            bail!(Corrupt, "file {} has {size} bytes, but the catalog records {expected}", self.full);
        }
        Ok(())
    }

    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.store.get_range(&self.path, range).await?)
    }

    pub async fn read_all(&self) -> Result<Bytes> {
        async { self.store.get(&self.path).await?.bytes().await }.await.map_err(|error| self.blame(error.into()))
    }

    pub async fn exists(&self) -> Result<bool> {
        match self.store.head(&self.path).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(error) => Err(self.blame(error.into())),
        }
    }

    /// The file appears whole, and is durable on return.
    pub async fn put(&self, bytes: Bytes) -> Result<()> {
        self.store.put(&self.path, bytes.into()).await.map_err(|error| self.blame(error.into()))?;
        self.sync(1).await.map_err(|error| self.blame(error))
    }

    /// The paths from this folder to the files under it.
    pub async fn names_within(&self) -> Result<Vec<String>> {
        let name = |object: ObjectMeta| {
            object.location.as_ref()[self.path.as_ref().len()..].trim_start_matches('/').to_owned()
        };
        self.store.list(Some(&self.path)).map_ok(name).try_collect().await.map_err(|error| self.blame(error.into()))
    }

    pub async fn is_empty_folder(&self) -> Result<bool> {
        Ok(self.store.list(Some(&self.path)).try_next().await.map_err(|error| self.blame(error.into()))?.is_none())
    }

    #[cfg(feature = "delta")]
    pub fn store(&self) -> Arc<dyn ObjectStore> {
        self.store.clone()
    }

    /// With a slash at its end.
    #[cfg(feature = "delta")]
    pub fn folder_url(&self) -> String {
        let origin = super::split_origin(&self.full).0;
        let escape = |part: object_store::path::PathPart<'_>| {
            format!("{}/", percent_encoding::utf8_percent_encode(part.as_ref(), percent_encoding::NON_ALPHANUMERIC))
        };
        format!(
            "{}/{}",
            if origin.is_empty() { "file://" } else { origin },
            String::from_iter(self.path.parts().map(escape))
        )
    }
}
