//! Reading and writing files that are no part of the lake.

use std::io::Write;

use atomic_write_file::AtomicWriteFile;
use bytes::Bytes;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;

use super::allowlist::{as_folder, resolved};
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
    pub fn begin_output(&self, given: &str) -> Result<Output> {
        let exports = format!("{}.exports/", self.root.text.trim_end_matches('/'));
        if self.is_within(given)? || as_folder(given)?.starts_with(&as_folder(&exports)?) {
            bail!(Denied, "{given} is within the lake's data path or its exports, which only the lake may write to");
        }
        match local_path(given)?.map(|path| resolved(&path)) {
            Some(path) if path.exists() && !path.is_file() => bail!(Invalid, "{given} is not a plain file"),
            Some(path) if !path.parent().is_some_and(|folder| folder.is_dir()) => {
                bail!(NotFound, "the folder for {given} does not exist")
            }
            Some(path) => {
                Ok(Output::Local(Some(AtomicWriteFile::open(path).map_err(unwritable(given))?), given.into()))
            }
            None => Ok(Output::Remote(Upload::new(self.locate_outside(given)?).into())),
        }
    }
}

fn unwritable(name: &str) -> impl FnOnce(std::io::Error) -> Error {
    move |cause| Error::wrap(ErrorKind::Unavailable, cause).context(format_args!("file {name}"))
}

/// A file outside the lake that is being written.
pub enum Output {
    /// With its name. It gets the mode and the owner of the file that it replaces, and on Linux is nameless until then.
    Local(Option<AtomicWriteFile>, String),
    Remote(Box<Upload>),
}

impl Output {
    pub async fn put(&mut self, bytes: impl Into<Bytes>) -> Result<()> {
        let bytes = bytes.into();
        match self {
            Self::Remote(upload) => upload.put(bytes).await,
            Self::Local(file, name) => {
                let Some(mut open) = file.take() else { return Ok(()) };
                let written = tokio::task::spawn_blocking(move || open.write_all(&bytes).map(|()| open));
                written.await?.map(|open| *file = Some(open)).map_err(unwritable(name))
            }
        }
    }

    /// The file is durable on return.
    pub async fn finish(self) -> Result<()> {
        match self {
            Self::Remote(mut upload) => upload.end().await,
            Self::Local(file, name) => {
                let committed = tokio::task::spawn_blocking(move || file.map_or(Ok(()), AtomicWriteFile::commit));
                committed.await?.map_err(unwritable(&name))
            }
        }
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
}

/// Parts of an unfinished upload would otherwise stay in the store.
impl Drop for Upload {
    fn drop(&mut self) {
        if let (Some(mut parts), Ok(runtime)) = (self.parts.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { parts.abort().await });
        }
    }
}
