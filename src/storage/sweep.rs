//! Listing and deleting the files under the data path.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStoreExt;

use super::{Storage, split_origin};
use crate::error::{Error, Result, error};
use crate::format::files::StoredPath;
use crate::format::snapshot::Instant;

impl Storage {
    /// Whether a path is under the data path, however either is spelled.
    pub fn contains(&self, path: &StoredPath) -> bool {
        split_origin(&self.root.text).0 == split_origin(&self.full_path(path)).0
            && matches!((self.locate(&StoredPath::relative("")), self.locate(path)), (Ok(root), Ok(file)) if file.path.prefix_matches(&root.path))
    }

    /// The data path in one spelling: on the local disk, without links.
    pub async fn real_root(&self) -> Result<String> {
        let Some(root) = self.locate(&StoredPath::relative(""))?.on_disk else { return Ok(self.root.text.clone()) };
        Ok(tokio::fs::canonicalize(&root).await.unwrap_or(root).to_string_lossy().into_owned())
    }

    /// The Parquet files under the data path, each with the time that it was last written. Local folders that may
    /// not be read, as `lost+found`, are passed over.
    pub fn list(&self) -> Result<BoxStream<'static, Result<(StoredPath, Instant)>>> {
        let root = self.locate(&StoredPath::relative(""))?;
        let (listing, prefix) = (root.store.list(Some(&root.path)), root.path.clone());
        let is_local = root.on_disk.is_some();
        let listing =
            listing.filter(move |found| std::future::ready(!(is_local && found.as_ref().is_err_and(is_forbidden))));
        let found = listing.map_err(move |error| root.blame(error.into())).try_filter_map(move |object| {
            let parts =
                object.location.prefix_match(&prefix).filter(|_| object.location.extension() == Some("parquet"));
            let path = parts.map(|parts| parts.map(|part| part.as_ref().to_owned()).collect::<Vec<_>>().join("/"));
            std::future::ready(Ok(path.map(|path| (StoredPath::relative(path), object.last_modified.into()))))
        });
        Ok(found.boxed())
    }

    /// Some file under the data path that a lake wrote.
    pub async fn file_of_a_lake(&self) -> Result<Option<StoredPath>> {
        let (is_local, mut files) = (self.locate(&StoredPath::relative(""))?.on_disk.is_some(), self.list()?);
        while let Some(file) = files.next().await {
            match file {
                Ok((path, _)) if path.is_written_by_a_lake() => return Ok(Some(path)),
                Err(error) if !is_local => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }

    /// What writers on the local disk have begun and not finished, with the name that each was to have. Those of a
    /// process that died stay, and [`Storage::list`] cannot see them.
    pub async fn unfinished(&self) -> Result<Vec<Unfinished>> {
        let Some(root) = self.locate(&StoredPath::relative(""))?.on_disk else { return Ok(Vec::new()) };
        let found = tokio::task::spawn_blocking(move || unfinished_under(root)).await?;
        found.map_err(|cause| error!(Unavailable, "listing {}: {cause}", self.root.text))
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

    /// Deletes files that are under the data path, many to a request where the store can. One that is
    /// absent counts as deleted.
    pub async fn delete(&self, paths: &[StoredPath]) -> Result<()> {
        let root = self.locate(&StoredPath::relative(""))?;
        let files = paths.iter().map(|path| self.locate(path)).collect::<Result<Vec<_>>>()?;
        let gone = files.iter().map(|file| file.full.clone()).collect();
        self.cache.forget_files(&gone);
        self.decoded.iter().for_each(|decoded| decoded.forget_files(&gone));
        let mut deleted = root.store.delete_stream(futures::stream::iter(files).map(|file| Ok(file.path)).boxed());
        while let Some(outcome) = deleted.next().await {
            unless_absent(outcome)
                .map_err(|error| error.context(format_args!("deleting files under {}", root.full)))?;
        }
        Ok(())
    }

    /// Removes the empty folders of partitions on the local disk, except under those that are `spared`.
    pub async fn remove_empty_partitions(&self, spared: HashSet<String>) -> Result<()> {
        let Some(root) = self.locate(&StoredPath::relative(""))?.on_disk else { return Ok(()) };
        Ok(tokio::task::spawn_blocking(move || remove_empty_partitions(root, &spared)).await?)
    }
}

fn remove_empty_partitions(root: PathBuf, spared: &HashSet<String>) {
    let (mut folders, mut next) = (vec![root], 0);
    while let Some(folder) = folders.get(next) {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path());
        folders.extend(inner.filter(|folder| !spared.contains(&format!("{}/", folder.display()))));
        next += 1;
    }
    let is_partition =
        |folder: &&PathBuf| folder.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'='));
    folders.iter().skip(1).rev().filter(is_partition).for_each(|folder| drop(std::fs::remove_dir(folder)));
}

/// A file that `object_store` writes as `NAME#1`, and renames when it is whole.
pub struct Unfinished {
    pub path: PathBuf,
    /// From the data path.
    pub name: StoredPath,
    pub written: Instant,
}

impl Unfinished {
    pub async fn delete(&self) -> Result<()> {
        let deleted = if_present(tokio::fs::remove_file(&self.path).await);
        deleted.map(drop).map_err(|cause| error!(Unavailable, "deleting {}: {cause}", self.path.display()))
    }
}

/// Links are not followed.
fn unfinished_under(root: PathBuf) -> io::Result<Vec<Unfinished>> {
    let (mut folders, mut found) = (vec![root.clone()], Vec::new());
    while let Some(folder) = folders.pop() {
        let entries = match if_present(std::fs::read_dir(folder)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
            listed => listed?,
        };
        for entry in entries.into_iter().flatten() {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            } else if let Some((name, number)) = entry.file_name().to_str().and_then(|name| name.rsplit_once('#'))
                && StoredPath::relative(name).is_written_by_a_lake()
                && number.parse::<u32>().is_ok()
                && let Some(metadata) = if_present(entry.metadata())?
            {
                let within = entry.path().with_file_name(name);
                let name = StoredPath::relative(within.strip_prefix(&root).unwrap_or(&within).to_string_lossy());
                found.push(Unfinished { path: entry.path(), name, written: metadata.modified()?.into() });
            }
        }
    }
    Ok(found)
}

fn is_forbidden(error: &object_store::Error) -> bool {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.any(|cause| {
        cause.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied)
    })
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

impl super::Address {
    pub async fn delete(&self) -> Result<()> {
        unless_absent(self.store.delete(&self.path).await).map_err(|error| self.blame(error))
    }
}

fn unless_absent<T>(deleted: object_store::Result<T>) -> Result<()> {
    match deleted {
        Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(()),
        Err(error) => Err(Error::from(error)),
    }
}
