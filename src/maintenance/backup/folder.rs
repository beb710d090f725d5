//! The local folder of a backup: whose it is, and replacing its catalog in one step.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result, bail};

pub const CATALOG: &str = "lake.sqlite";
pub const NEW_CATALOG: &str = "new.sqlite";
pub const FILES: &str = "lake.sqlite.files";
/// Says which lake the folder is a backup of, and is locked while one is taken.
const MARKER: &str = "rowlake-backup";

/// Runs work on the local disk, and names the folder in its errors.
async fn within<T: Send + 'static>(
    folder: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let Some(name) = folder.to_str() else { bail!(Invalid, "the path of backup {} is not UTF-8", folder.display()) };
    if name.contains("://") {
        bail!(
            Unsupported,
            "a backup is a local folder, and a URL is not supported; copy the folder to or from the store"
        );
    }
    let (owned, place) = (folder.to_owned(), format!("backup {}", folder.display()));
    tokio::task::spawn_blocking(move || work(&owned)).await?.map_err(|error| {
        let kind = if error.kind() == io::ErrorKind::Other { ErrorKind::Invalid } else { ErrorKind::Unavailable };
        Error::wrap(kind, error).context(place)
    })
}

/// The catalog of a finished backup.
pub async fn catalog_in(folder: &Path) -> Result<PathBuf> {
    if !within(folder, |folder| Ok(folder.join(MARKER).is_file() && folder.join(CATALOG).is_file())).await? {
        bail!(NotFound, "there is no backup in {}", folder.display());
    }
    Ok(folder.join(CATALOG))
}

/// Takes the lock of a folder that is empty, or a backup of this lake. A copy or a restore of a lake has its
/// `uuid`, and goes its own way, so the data path is part of its identity.
pub async fn claim(folder: &Path, uuid: uuid::Uuid, data_path: String) -> Result<File> {
    within(folder, move |folder| {
        let absolute = std::path::absolute(folder)?;
        if absolute
            .ancestors()
            .find_map(|path| path.canonicalize().ok())
            .is_some_and(|real| real.starts_with(&data_path))
        {
            return Err(io::Error::other("a backup inside the data path would be taken for orphans"));
        }
        fs::create_dir_all(folder)?;
        if !folder.join(MARKER).exists()
            && fs::read_dir(folder)?.flatten().any(|entry| entry.file_name() != "lost+found")
        {
            return Err(io::Error::other("the folder is neither empty nor a backup"));
        }
        let mut marker = File::options().read(true).append(true).create(true).open(folder.join(MARKER))?;
        marker.try_lock().map_err(|_| io::Error::other("another backup into the folder is running"))?;
        let (identity, mut owner) = (format!("{uuid} at {data_path}\n"), String::new());
        if marker.read_to_string(&mut owner)? == 0 {
            marker.write_all(identity.as_bytes())?;
            marker.sync_all()?;
        } else if owner != identity {
            let refusal = format!("the folder is a backup of another lake, {}; use a new folder", owner.trim_end());
            return Err(io::Error::other(refusal));
        }
        let mut private = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut private, 0o700);
        private.recursive(true).create(folder.join(FILES))?;
        remove(folder, NEW_CATALOG, &["", "-wal", "-shm"])?;
        // The catalog keeps any mode that its owner has given it.
        if let Ok(earlier) = folder.join(CATALOG).metadata() {
            File::create(folder.join(NEW_CATALOG))?.set_permissions(earlier.permissions())?;
        }
        Ok(marker)
    })
    .await
}

/// Makes the new catalog the backup's.
pub async fn switch(folder: &Path) -> Result<()> {
    within(folder, |folder| {
        remove(folder, CATALOG, &["-wal", "-shm"])?;
        fs::rename(folder.join(NEW_CATALOG), folder.join(CATALOG))?;
        if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
    })
    .await
}

fn remove(folder: &Path, name: &str, suffixes: &[&str]) -> io::Result<()> {
    let files = suffixes.iter().map(|suffix| folder.join(format!("{name}{suffix}")));
    files.filter(|file| file.exists()).try_for_each(fs::remove_file)
}
