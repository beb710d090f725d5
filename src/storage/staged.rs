//! Files that are written but not committed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::{Address, Storage};
use crate::error::{Result, bail};
use crate::format::files::{StoredPath, new_file_name};
use crate::format::ids::LeaseId;

const CHECKERS: usize = 16;

/// Uncommitted files, which are deleted unless a commit has them [`kept`](Staged::keep). Clones
/// share the files.
///
/// Failure paths call [`discard`](Staged::discard), so the files are gone when the error arrives.
/// Dropping the last clone covers a cancelled future, in the background.
#[derive(Clone, Default)]
pub struct Staged(Arc<Mutex<Files>>);

#[derive(Default)]
struct Files {
    addresses: Vec<Arc<Address>>,
    /// Those that they were written under.
    leases: Vec<Arc<LeaseId>>,
    first_written: Option<Instant>,
    runtime: Option<Handle>,
}

impl Staged {
    fn add(&self, addresses: impl IntoIterator<Item = Arc<Address>>, leases: impl IntoIterator<Item = Arc<LeaseId>>) {
        let mut files = self.0.lock();
        files.runtime = Handle::try_current().ok();
        files.addresses.extend(addresses);
        files.leases.extend(leases);
        files.leases.dedup();
        files.first_written.get_or_insert_with(Instant::now);
    }

    /// Takes over another set's files.
    pub fn absorb(&self, other: &Staged) {
        let leases = std::mem::take(&mut other.0.lock().leases);
        let addresses = other.take();
        if !addresses.is_empty() {
            self.add(addresses, leases);
        }
    }

    pub fn leases(&self) -> Vec<LeaseId> {
        self.0.lock().leases.iter().map(|lease| **lease).collect()
    }

    /// Whether there are files, the first of which was begun so long ago.
    pub fn is_older_than(&self, age: Duration) -> bool {
        self.0.lock().first_written.is_some_and(|first| first.elapsed() >= age)
    }

    /// Fails if one of these files is gone.
    pub async fn check_present(&self, paths: Vec<&str>) -> Result<()> {
        let (mut files, names) = (self.0.lock().addresses.clone(), names(paths.into_iter()));
        files.retain(|file| file.path.filename().is_some_and(|name| names.contains(name)));
        let checks: Vec<_> = files.into_iter().map(check_present).collect();
        stream::iter(checks).buffer_unordered(CHECKERS).try_collect().await
    }

    /// The catalog names these files, or may. The others are still to be deleted.
    pub fn keep<'a>(&self, paths: impl Iterator<Item = &'a str>) {
        let mut files = self.0.lock();
        if !files.addresses.is_empty() {
            let names = names(paths);
            files.addresses.retain(|file| file.path.filename().is_none_or(|name| !names.contains(name)));
        }
    }

    pub fn keep_all(&self) {
        self.take();
    }

    pub async fn discard(&self) {
        delete(self.take()).await;
    }

    fn take(&self) -> Vec<Arc<Address>> {
        std::mem::take(&mut self.0.lock().addresses)
    }
}

fn names<'a>(paths: impl Iterator<Item = &'a str>) -> HashSet<&'a str> {
    paths.filter_map(|path| path.rsplit('/').next()).collect()
}

async fn check_present(file: Arc<Address>) -> Result<()> {
    if !file.exists().await? {
        bail!(Conflict, "file {} was deleted before it was committed", file.full);
    }
    Ok(())
}

impl Storage {
    /// Names a file in some folders of a table's directory. Gives its path from that directory, and its address.
    pub async fn new_file(
        &self,
        (directory, folders): (&StoredPath, &str),
        suffix: &str,
        staged: &Staged,
    ) -> Result<(StoredPath, Address)> {
        let lease = self.admit().await?;
        let path = StoredPath::relative(format!("{folders}{}", new_file_name(lease.as_deref().copied(), suffix)));
        let address = self.locate(&directory.join(&path))?;
        staged.add([self.writing.hold(address.clone())], lease);
        Ok((path, address))
    }

    /// Makes a file that another process wrote one of these, if it is there to be seen.
    #[cfg(feature = "cluster")]
    pub async fn stage(&self, path: &StoredPath, staged: &Staged) -> Result<bool> {
        let address = self.writing.hold(self.locate(path)?);
        staged.add([address.clone()], None);
        self.admit().await?;
        address.exists().await
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.as_ref().filter(|_| !self.addresses.is_empty()) {
            runtime.spawn(delete(std::mem::take(&mut self.addresses)));
        }
    }
}

/// A file that stays behind is harmless: no snapshot names it.
async fn delete(files: Vec<Arc<Address>>) {
    for file in files {
        if let Err(error) = file.delete().await {
            tracing::warn!(%error, "could not delete an uncommitted file");
        }
    }
}
