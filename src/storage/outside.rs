//! Reading and writing files that are no part of the lake.

use std::sync::Arc;

use bytes::Bytes;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use tokio::io::AsyncWriteExt;

use super::reach::{as_folder, resolved};
use super::{Address, Storage, local_path};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::format::files::StoredPath;

impl Storage {
    pub fn locate_outside(&self, full: &str) -> Result<Address> {
        self.locate(&StoredPath { text: full.to_owned(), is_relative: false })
    }

    /// Whether a path or a URL leads into the data path. This may wait for the disk.
    pub fn is_within(&self, given: &str) -> Result<bool> {
        Ok(as_folder(given)?.starts_with(&as_folder(&self.root.text)?))
    }

    /// Begins a file, which appears or replaces the old one only when it is finished. This may wait for the disk.
    pub fn begin_upload(&self, given: &str) -> Result<Upload> {
        if self.is_within(given)? {
            bail!(Denied, "{given} is within the lake's data path, which only the lake may write to");
        }
        let address = match local_path(given)?.map(|path| resolved(&path)) {
            Some(path) if path.exists() && !path.is_file() => bail!(Invalid, "{given} is not a plain file"),
            Some(path) if !path.parent().is_some_and(|folder| folder.is_dir()) => {
                bail!(NotFound, "the folder for {given} does not exist")
            }
            // A host's store stands in for the disk only for the lake's own files.
            Some(path) => {
                Address { store: Arc::new(LocalFileSystem::new()), ..self.locate_outside(&path.to_string_lossy())? }
            }
            None => self.locate_outside(given)?,
        };
        Ok(Upload::new(address))
    }
}

pub struct Upload {
    address: Address,
    parts: Option<BufWriter>,
}

impl Upload {
    pub(super) fn new(address: Address) -> Self {
        let parts = BufWriter::new(address.store.clone(), address.path.clone()).with_max_concurrency(2);
        Self { address, parts: Some(parts) }
    }

    pub async fn put(&mut self, bytes: impl Into<Bytes>) -> Result<()> {
        let Some(parts) = &mut self.parts else { return Ok(()) };
        parts.put(bytes.into()).await.map_err(|error| self.address.blame(error.into()))
    }

    /// The file is there on return, though not yet synced.
    pub(super) async fn end(&mut self) -> Result<()> {
        let Some(mut parts) = self.parts.take() else { return Ok(()) };
        parts.shutdown().await.map_err(|error| self.address.blame(Error::wrap(ErrorKind::Unavailable, error)))
    }

    /// The file is durable on return.
    pub async fn finish(mut self) -> Result<()> {
        self.end().await?;
        self.address.sync(0).await.map_err(|error| self.address.blame(error))
    }
}

/// Parts of an unfinished upload would otherwise stay in the store.
impl Drop for Upload {
    fn drop(&mut self) {
        if let (Some(mut parts), Ok(runtime)) = (self.parts.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { parts.abort().await });
        }
    }
}
