//! Files that are written but not committed.

use object_store::ObjectStoreExt;
use tokio::runtime::Handle;

use super::Address;

/// Owns uncommitted files, and deletes them unless told to [`keep`](Staged::keep) them.
///
/// Failure paths call [`discard`](Staged::discard), so the files are gone when the error arrives.
/// Dropping covers a cancelled future, in the background.
#[derive(Default)]
pub struct Staged {
    files: Vec<Address>,
    runtime: Option<Handle>,
}

impl Staged {
    pub(super) fn add(&mut self, file: Address) {
        self.runtime = Handle::try_current().ok();
        self.files.push(file);
    }

    /// The catalog names the files, or may.
    pub fn keep(&mut self) {
        self.files.clear();
    }

    pub async fn discard(mut self) {
        delete(std::mem::take(&mut self.files)).await;
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.as_ref().filter(|_| !self.files.is_empty()) {
            runtime.spawn(delete(std::mem::take(&mut self.files)));
        }
    }
}

/// A file that stays behind is harmless: no snapshot names it.
async fn delete(files: Vec<Address>) {
    for file in files {
        match file.store.delete(&file.path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => tracing::warn!(file = &*file.full, %error, "could not delete an uncommitted file"),
        }
    }
}
