//! The folder of a backup, on the disk or in a store: whose it is, and replacing its catalog in one step.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::catalog::{is_seal_broken, seal};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::format::files::StoredPath;
use crate::storage::{Address, BACKUP_MARK, Storage, local_path};

pub const CATALOG: &str = "lake.sqlite";
/// The catalog of the last whole backup, while the newest lacks files.
pub const WHOLE_CATALOG: &str = "whole.sqlite";
const NEW_CATALOG: &str = "new.sqlite";
const FILES: &str = "lake.sqlite.files";

pub struct Folder {
    /// As it was given.
    pub name: String,
    top: Storage,
    /// The backup's data path.
    pub files: Storage,
    /// Where its catalogs are opened.
    local: PathBuf,
    /// That place, for a backup in a store.
    temporary: Option<TempDir>,
}

impl Folder {
    pub async fn at(lake: &Storage, place: &Path) -> Result<Self> {
        let Some(name) = place.to_str() else { bail!(Invalid, "the path of backup {} is not UTF-8", place.display()) };
        let top = lake.at(name).await?;
        let (local, temporary) = match local_path(top.root())? {
            Some(folder) => (folder, None),
            None => {
                let mut private = tempfile::Builder::new();
                #[cfg(unix)]
                private.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
                let made = tokio::task::spawn_blocking(move || private.tempdir()).await?;
                let made =
                    made.map_err(|cause| Error::wrap(ErrorKind::Unavailable, cause).context("a temporary folder"))?;
                (made.path().to_owned(), Some(made))
            }
        };
        let files = lake.at(&format!("{}{FILES}", top.root())).await?;
        Ok(Self { name: name.to_owned(), top, files, local, temporary })
    }

    pub fn is_in_a_store(&self) -> bool {
        self.temporary.is_some()
    }

    /// Runs work on the local disk, and names the backup in its errors.
    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let local = self.local.clone();
        tokio::task::spawn_blocking(move || work(&local)).await?.map_err(|error| {
            let kind = if error.kind() == io::ErrorKind::Other { ErrorKind::Invalid } else { ErrorKind::Unavailable };
            Error::wrap(kind, error).context(format_args!("backup {}", self.name))
        })
    }

    fn stored(&self, name: &str) -> Result<Address> {
        self.top.locate(&StoredPath::relative(name))
    }

    fn opened(&self, name: &str) -> Result<Address> {
        self.top.locate_outside(&self.local.join(name).to_string_lossy())
    }

    /// A local file with the catalog of a finished backup.
    pub async fn catalog(&self) -> Result<PathBuf> {
        if !self.stored(BACKUP_MARK)?.exists().await? || !self.stored(CATALOG)?.exists().await? {
            bail!(NotFound, "there is no backup in {}", self.name);
        }
        if self.is_in_a_store() {
            copy(&self.stored(CATALOG)?, &self.opened(CATALOG)?).await?;
        }
        if self.on_disk(|local| is_seal_broken(&local.join(CATALOG))).await? {
            bail!(Corrupt, "file {CATALOG} of backup {} does not match its checksum", self.name);
        }
        Ok(self.local.join(CATALOG))
    }

    pub fn new_catalog(&self) -> PathBuf {
        self.local.join(NEW_CATALOG)
    }

    /// Takes a folder that is empty, or a backup of this lake, and on a disk its lock. A copy or a restore of a lake has
    /// its `uuid`, and goes its own way, so the data path is part of its identity.
    pub async fn claim(&self, uuid: uuid::Uuid, data_path: String) -> Result<Option<File>> {
        let identity = format!("{uuid} at {data_path}\n");
        if !self.is_in_a_store() {
            return self.on_disk(move |folder| claim_on_disk(folder, &identity, &data_path)).await.map(Some);
        }
        let owner = self.top.read_note(BACKUP_MARK).await?;
        let is_within = self.top.root().starts_with(&data_path);
        let is_occupied = owner.is_none() && !is_within && !self.stored("")?.is_empty_folder().await?;
        let (given, expected) = (owner.clone().unwrap_or_default(), identity.clone());
        self.on_disk(move |_| check_place(is_within, is_occupied).and_then(|()| check_owner(&given, &expected)))
            .await?;
        if owner.is_none() {
            self.top.write_note(BACKUP_MARK, identity).await?;
        }
        Ok(None)
    }

    /// Makes the new catalog the backup's. Unless that `is_whole`, an earlier one which `was_whole` is kept beside it.
    pub async fn switch(&self, is_whole: bool, was_whole: bool) -> Result<()> {
        self.on_disk(|local| seal(&local.join(NEW_CATALOG))).await?;
        let keeps = was_whole && !is_whole;
        if self.is_in_a_store() {
            if keeps {
                copy(&self.opened(CATALOG)?, &self.stored(WHOLE_CATALOG)?).await?;
            }
            copy(&self.opened(NEW_CATALOG)?, &self.stored(CATALOG)?).await?;
        } else {
            self.on_disk(move |folder| switch_on_disk(folder, keeps)).await?;
        }
        if is_whole { self.stored(WHOLE_CATALOG)?.delete().await } else { Ok(()) }
    }

    pub async fn has_whole_catalog(&self) -> Result<bool> {
        self.stored(WHOLE_CATALOG)?.exists().await
    }
}

async fn copy(from: &Address, to: &Address) -> Result<()> {
    from.copy_to(from.size().await?, to, 0).await.map(drop)
}

fn check_place(is_within: bool, is_occupied: bool) -> io::Result<()> {
    match (is_within, is_occupied) {
        (true, _) => Err(io::Error::other("a backup inside the data path would be lost with it")),
        (_, true) => Err(io::Error::other("the folder is neither empty nor a backup")),
        _ => Ok(()),
    }
}

fn check_owner(owner: &str, identity: &str) -> io::Result<()> {
    if owner.is_empty() || owner == identity {
        return Ok(());
    }
    Err(io::Error::other(format!("the folder is a backup of another lake, {}; use a new folder", owner.trim_end())))
}

fn claim_on_disk(folder: &Path, identity: &str, data_path: &str) -> io::Result<File> {
    let is_within =
        folder.ancestors().find_map(|path| path.canonicalize().ok()).is_some_and(|real| real.starts_with(data_path));
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    check_place(
        is_within,
        !folder.join(BACKUP_MARK).exists() && entries.any(|entry| entry.file_name() != "lost+found"),
    )?;
    fs::create_dir_all(folder)?;
    let mut marker = File::options().read(true).append(true).create(true).open(folder.join(BACKUP_MARK))?;
    marker.try_lock().map_err(|_| io::Error::other("another backup into the folder is running"))?;
    let mut owner = String::new();
    if marker.read_to_string(&mut owner)? == 0 {
        marker.write_all(identity.as_bytes())?;
        marker.sync_all()?;
    }
    check_owner(&owner, identity)?;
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
}

fn switch_on_disk(folder: &Path, keeps_earlier: bool) -> io::Result<()> {
    if keeps_earlier {
        fs::copy(folder.join(CATALOG), folder.join(WHOLE_CATALOG))?;
        File::open(folder.join(WHOLE_CATALOG))?.sync_all()?;
    }
    remove(folder, CATALOG, &["-wal", "-shm"])?;
    fs::rename(folder.join(NEW_CATALOG), folder.join(CATALOG))?;
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

fn remove(folder: &Path, name: &str, suffixes: &[&str]) -> io::Result<()> {
    let files = suffixes.iter().map(|suffix| folder.join(format!("{name}{suffix}")));
    files.filter(|file| file.exists()).try_for_each(fs::remove_file)
}
