//! Files that are written but not committed.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::Address;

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
    runtime: Option<Handle>,
}

impl Staged {
    pub(super) fn add(&self, file: Arc<Address>) {
        let mut files = self.0.lock();
        files.runtime = Handle::try_current().ok();
        files.addresses.push(file);
    }

    /// Takes over another set's files.
    pub fn absorb(&self, other: &Staged) {
        other.take().into_iter().for_each(|file| self.add(file));
    }

    /// The catalog names these files, or may. The others are still to be deleted.
    pub fn keep<'a>(&self, paths: impl Iterator<Item = &'a str>) {
        let mut files = self.0.lock();
        if !files.addresses.is_empty() {
            let names: HashSet<_> = paths.filter_map(|path| path.rsplit('/').next()).collect();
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

#[cfg(feature = "cluster")]
impl super::Storage {
    /// Makes a file that another process wrote one of these, if it is there to be seen.
    pub async fn stage(&self, path: &crate::format::files::StoredPath, staged: &Staged) -> crate::error::Result<bool> {
        let address = self.writing.hold(self.locate(path)?);
        staged.add(address.clone());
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
