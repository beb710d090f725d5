//! The leases of a SQLite catalog, each a locked file beside it. All of this may wait for the disk.
//!
//! As a row, a lease would be written in the background, and DuckDB's commit fails if anything was written since its
//! transaction began. A file's lock also ends exactly when its process does, so such a lease never expires.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::lock::LockFile;
use crate::catalog::{LeaseRecord, Pinned};
use crate::format::ids::{LeaseId, SnapshotId};
use crate::format::snapshot::Instant;

const INFIX: &str = "-lock-lease-";

fn path_of(catalog: &Path, suffix: impl std::fmt::Display) -> PathBuf {
    let mut path = catalog.canonicalize().unwrap_or_else(|_| catalog.to_owned()).into_os_string();
    path.push(format!("{INFIX}{suffix}"));
    path.into()
}

pub fn exists(catalog: &Path, id: LeaseId) -> bool {
    path_of(catalog, id.0).exists()
}

pub fn take(catalog: &Path, id: LeaseId) -> io::Result<LockFile> {
    loop {
        match LockFile::try_lock(path_of(catalog, id.0), true) {
            Ok(Some(held)) => return Ok(held.share_like(catalog)),
            Err(TryLockError::Error(error)) => return Err(error),
            // Someone is looking whether its holder lives.
            _ => std::thread::yield_now(),
        }
    }
}

/// One line, with a checksum because it may be read while it is written.
pub fn spelled(pinned: &Pinned) -> String {
    let line = format!("{} {} {}", pinned.seen, pinned.first, pinned.older_as_text());
    format!("{} {line}\n", crc32fast::hash(line.as_bytes()))
}

fn parsed(text: &str) -> Option<Pinned> {
    let (checksum, line) = text.split_once('\n')?.0.split_once(' ')?;
    let [seen, first, older] = line.split(' ').collect::<Vec<_>>().try_into().ok()?;
    let pinned = Pinned::new(SnapshotId(seen.parse().ok()?), SnapshotId(first.parse().ok()?), older);
    (checksum.parse() == Ok(crc32fast::hash(line.as_bytes()))).then_some(pinned)
}

/// Those whose holders live. The others' files are removed.
pub fn list(catalog: &Path) -> io::Result<Vec<LeaseRecord>> {
    let (start, mut leases) = (path_of(catalog, ""), Vec::new());
    let prefix = start.file_name().unwrap_or_default().to_string_lossy();
    for entry in std::fs::read_dir(start.parent().unwrap_or(catalog))? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let Some(id) = name.strip_prefix(&*prefix).and_then(|id| id.parse().ok()) else { continue };
        let file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            opened => opened.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))?,
        };
        match file.try_lock_shared() {
            Ok(()) => drop(std::fs::remove_file(&path)),
            Err(TryLockError::WouldBlock) => {
                let pinned = io::read_to_string(file).ok().and_then(|text| parsed(&text));
                let pinned = pinned.unwrap_or_else(|| Pinned::new(SnapshotId(0), SnapshotId(0), ""));
                leases.push(LeaseRecord { id: LeaseId(id), expires: Instant(i64::MAX), pinned });
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Ok(leases)
}
