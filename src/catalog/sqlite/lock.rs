//! Locks between the processes of a SQLite catalog, which has no advisory ones of its own.

use std::fs::{File, TryLockError};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

/// A locked file beside the catalog, which exists only while it is held.
pub struct LockFile(PathBuf, File);

impl LockFile {
    /// Unless `take`, it only sees whether another holds the lock.
    pub fn try_lock(path: PathBuf, take: bool) -> Result<Option<Self>, TryLockError> {
        let file = match File::options().write(true).truncate(false).create(take).open(&path) {
            Err(error) if !take && error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(TryLockError::Error)?,
        };
        file.try_lock()?;
        // The last holder may have removed the file since we opened it, and the next made another.
        if !is_at(&file, &path) {
            return Err(TryLockError::WouldBlock);
        }
        Ok(Some(Self(path, file)).filter(|_| take))
    }

    /// Lets whoever may use a catalog use this file, as far as we may give it away.
    pub fn share_like(self, catalog: &Path) -> Self {
        let Ok(like) = catalog.metadata() else { return self };
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            let _ = fchown(&self.1, Some(like.uid()), Some(like.gid()))
                .or_else(|_| fchown(&self.1, None, Some(like.gid())));
        }
        let _ = self.1.set_permissions(like.permissions());
        self
    }

    /// Overwrites the file's beginning. `false` if someone has removed it.
    pub fn write(&mut self, text: &str) -> io::Result<bool> {
        self.1.rewind()?;
        self.1.write_all(text.as_bytes()).map(|()| is_at(&self.1, &self.0))
    }
}

#[cfg(unix)]
fn is_at(file: &File, path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    matches!((file.metadata(), path.metadata()), (Ok(a), Ok(b)) if (a.dev(), a.ino()) == (b.dev(), b.ino()))
}

#[cfg(not(unix))]
fn is_at(_: &File, path: &Path) -> bool {
    path.exists()
}

impl Drop for LockFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
        let _ = self.1.unlock();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    #[test]
    fn a_lock_has_one_holder() {
        let (folder, holders) = (tempfile::tempdir().unwrap(), AtomicUsize::new(0));
        let path = folder.path().join("lock");
        let contend = || {
            let taken = std::iter::repeat_with(|| LockFile::try_lock(path.clone(), true).ok());
            for _held in taken.flatten().take(500) {
                assert_eq!(holders.fetch_add(1, SeqCst), 0);
                std::thread::yield_now();
                holders.fetch_sub(1, SeqCst);
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(contend))));
        assert!(!path.exists());
    }

    #[cfg(unix)]
    #[test]
    fn a_file_is_told_from_its_successor() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("lock");
        let first = LockFile::try_lock(path.clone(), true).unwrap();
        let opened = File::open(&path).unwrap();
        assert!(is_at(&opened, &path));
        drop(first);
        let _second = LockFile::try_lock(path.clone(), true).unwrap();
        assert!(!is_at(&opened, &path));
    }
}
