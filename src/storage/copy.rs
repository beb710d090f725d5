//! Copying files from one store to another, and small files of our own.

use std::ops::Range;

use object_store::ObjectStoreExt;

use super::{Address, Storage, Upload};
use crate::error::Result;
use crate::format::files::StoredPath;

/// A store's timeout covers a whole request, so a large file is read in parts.
const PART: u64 = 16 << 20;

fn parts(size: u64) -> impl Iterator<Item = Range<u64>> {
    (0..size).step_by(PART as usize).map(move |start| start..size.min(start + PART))
}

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
}

impl Address {
    /// The CRC-32 of a file that must have this size.
    pub async fn checksum(&self, size: u64) -> Result<u32> {
        self.pass(size, None).await
    }

    /// Copies a file that must have this size, and gives its CRC-32. The copy appears whole or not at all, and is
    /// durable with so many folders above it.
    pub async fn copy_to(&self, size: u64, copy: &Address, folders: usize) -> Result<u32> {
        let mut upload = Upload::new(copy.clone());
        let checksum = self.pass(size, Some(&mut upload)).await?;
        upload.end().await?;
        copy.sync(folders).await.map(|()| checksum)
    }

    async fn pass(&self, size: u64, mut upload: Option<&mut Upload>) -> Result<u32> {
        self.check_size(size).await?;
        let mut hasher = crc32fast::Hasher::new();
        for part in parts(size) {
            let bytes = self.read(part).await.map_err(|error| self.blame(error))?;
            hasher.update(&bytes);
            if let Some(upload) = &mut upload {
                upload.put(bytes).await?;
            }
        }
        Ok(hasher.finalize())
    }
}
