//! Reading a catalog that is another user's, or on a disk that is full or that we cannot write.
//!
//! SQLite would make a `-wal` and a `-shm` file of ours, which we could not remove and the owner could not write. So
//! while there is no log the file is opened as one that never changes, and we check that it has not.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::error::{Error, ErrorKind, Result, bail};

fn log_bytes(file: &Path) -> Option<u64> {
    let mut log = file.canonicalize().unwrap_or_else(|_| file.to_owned()).into_os_string();
    log.push("-wal");
    Some(Path::new(&log).metadata().ok()?.len())
}

pub fn has_log(file: &Path) -> bool {
    log_bytes(file).is_some()
}

pub fn is_log_empty(file: &Path) -> bool {
    log_bytes(file).is_none_or(|bytes| bytes == 0)
}

/// Whether a file that we make beside this one is its owner's.
pub fn is_host(file: &Path) -> bool {
    let Some(Ok(ours)) = file.parent().map(tempfile::tempfile_in) else { return false };
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        // SQLite gives root's files to the database's owner.
        matches!((ours.metadata(), file.metadata()), (Ok(ours), Ok(theirs)) if [0, theirs.uid()].contains(&ours.uid()))
    }
    #[cfg(not(unix))]
    true
}

/// A file as it was when a connection took it to be unchanging.
pub struct Unchanged {
    file: PathBuf,
    state: (SystemTime, u64),
}

fn state(file: &Path) -> Result<(SystemTime, u64)> {
    let read = file.metadata().and_then(|metadata| Ok((metadata.modified()?, metadata.len())));
    read.map_err(|cause| Error::wrap(ErrorKind::Unavailable, cause))
}

impl Unchanged {
    pub fn new(file: &Path) -> Result<Self> {
        Ok(Self { state: state(file)?, file: file.to_owned() })
    }

    pub fn uri(&self) -> String {
        let path = self.file.as_os_str().as_encoded_bytes();
        format!("file:{}?immutable=1", percent_encoding::percent_encode(path, percent_encoding::NON_ALPHANUMERIC))
    }

    /// A read that `begins` must also see what a log may hold by now. The next connection will.
    pub fn check(&self, begins: bool) -> Result<()> {
        if (begins && !is_log_empty(&self.file)) || state(&self.file)? != self.state {
            bail!(Unavailable, "its owner wrote to it while it was being read");
        }
        Ok(())
    }
}
