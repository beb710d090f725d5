//! Listing and deleting the files under the data path.

use std::collections::HashSet;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStoreExt;

use super::{Storage, split_origin};
use crate::error::{Error, Result};
use crate::format::files::StoredPath;
use crate::format::snapshot::Instant;

impl Storage {
    /// Whether a path is under the data path, however either is spelled.
    pub fn contains(&self, path: &StoredPath) -> bool {
        let (Ok(root), Ok(file)) = (self.locate(&StoredPath::relative("")), self.locate(path)) else { return false };
        split_origin(&root.full).0 == split_origin(&file.full).0 && file.path.prefix_matches(&root.path)
    }

    /// The Parquet files under the data path, each with the time that it was last written.
    pub fn list(&self) -> Result<BoxStream<'static, Result<(StoredPath, Instant)>>> {
        let root = self.locate(&StoredPath::relative(""))?;
        let (listing, prefix) = (root.store.list(Some(&root.path)), root.path.clone());
        let found = listing.map_err(move |error| root.blame(error.into())).try_filter_map(move |object| {
            let parts =
                object.location.prefix_match(&prefix).filter(|_| object.location.extension() == Some("parquet"));
            let path = parts.map(|parts| parts.map(|part| part.as_ref().to_owned()).collect::<Vec<_>>().join("/"));
            std::future::ready(Ok(path.map(|path| (StoredPath::relative(path), object.last_modified.into()))))
        });
        Ok(found.boxed())
    }

    /// Whether a listed file is on the local disk outside the data path, and was found through a link.
    pub async fn is_behind_link(&self, path: &StoredPath) -> Result<bool> {
        let Some((root, file)) = self.locate(&StoredPath::relative(""))?.on_disk.zip(self.locate(path)?.on_disk) else {
            return Ok(false);
        };
        Ok(match (tokio::fs::canonicalize(root).await, tokio::fs::canonicalize(file).await) {
            (Ok(root), Ok(file)) => !file.starts_with(root),
            _ => false,
        })
    }

    /// The names of the files that this process has written, and not yet committed or given up.
    pub fn uncommitted(&self) -> HashSet<String> {
        self.writing.held().iter().filter_map(|file| file.path.filename().map(str::to_owned)).collect()
    }

    /// A file that is absent counts as deleted.
    pub async fn delete(&self, path: &StoredPath) -> Result<()> {
        self.locate(path)?.delete().await
    }
}

impl super::Address {
    pub(super) async fn delete(&self) -> Result<()> {
        match self.store.delete(&self.path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.blame(Error::from(error))),
        }
    }
}
