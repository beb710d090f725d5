//! Copying a lake while it is written to. A backup is itself a SQLite lake, and a restore is a copy of that.
//!
//! The catalog is read at one moment, then the files that it names are copied, and the new catalog is
//! written last. So a copy that is cut short leaves any earlier backup whole.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use crate::cache::Cache;
use crate::catalog::{Access, Catalog, Location, Setup};
use crate::engine::{Engine, Settings};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::format::ids::SnapshotId;
use crate::format::names::MAIN_SCHEMA;
use crate::storage::{Storage, normalize_root};

const CATALOG: &str = "lake.sqlite";
/// Says which lake the folder is a backup of, and is locked while one is taken.
const MARKER: &str = "rowlake-backup";
const COPIERS: usize = 4;
/// How often to start over because a cleanup has taken a file first.
const MOST_TRIES: usize = 4;

/// What [`Lake::backup`](crate::Lake::backup) did.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackedUp {
    /// The newest snapshot in the backup.
    pub snapshot: SnapshotId,
    /// The files that the backup has.
    pub files: u64,
    /// Those of them that it did not have before.
    pub files_copied: u64,
}

/// Runs work on the local disk, and names the folder in its errors.
async fn in_folder<T: Send + 'static>(
    folder: &Path,
    work: impl FnOnce(&Path) -> std::io::Result<T> + Send + 'static,
) -> Result<T> {
    let (owned, place) = (folder.to_owned(), format!("backup {}", folder.display()));
    tokio::task::spawn_blocking(move || work(&owned)).await?.map_err(|error| {
        let kind = if error.kind() == std::io::ErrorKind::Other { ErrorKind::Invalid } else { ErrorKind::Unavailable };
        Error::wrap(kind, error).context(place)
    })
}

/// The catalog of a finished backup.
pub async fn catalog_in(folder: &Path) -> Result<PathBuf> {
    if !in_folder(folder, |folder| Ok(folder.join(MARKER).is_file() && folder.join(CATALOG).is_file())).await? {
        bail!(NotFound, "there is no backup in {}", folder.display());
    }
    Ok(folder.join(CATALOG))
}

/// Takes the lock of a folder that is empty, or a backup of the lake with this identity.
fn claim(folder: &Path, identity: &str) -> std::io::Result<File> {
    fs::create_dir_all(folder)?;
    if !folder.join(MARKER).exists() && fs::read_dir(folder)?.next().is_some() {
        return Err(std::io::Error::other("the folder is neither empty nor a backup"));
    }
    let (mut marker, mut owner) =
        (File::options().read(true).append(true).create(true).open(folder.join(MARKER))?, String::new());
    marker.try_lock().map_err(|_| std::io::Error::other("another backup into the folder is running"))?;
    if marker.read_to_string(&mut owner)? == 0 {
        marker.write_all(identity.as_bytes())?;
        marker.sync_all()?;
    } else if owner != identity {
        return Err(std::io::Error::other("the folder is a backup of another lake"));
    }
    fs::create_dir_all(folder.join(format!("{CATALOG}.files")))?;
    remove(folder, &["new.sqlite", "new.sqlite-wal", "new.sqlite-shm"]).map(|()| marker)
}

fn remove(folder: &Path, names: &[&str]) -> std::io::Result<()> {
    names.iter().map(|name| folder.join(name)).filter(|file| file.exists()).try_for_each(fs::remove_file)
}

#[tracing::instrument(skip(engine))]
pub async fn backup(engine: &Engine, folder: &Path) -> Result<BackedUp> {
    let (view, data_path) =
        (engine.view().await?, normalize_root(&folder.join(format!("{CATALOG}.files")).to_string_lossy())?);
    if engine.storage().contains(&crate::format::files::StoredPath { text: data_path.clone(), is_relative: false }) {
        bail!(Invalid, "a backup inside the data path would be taken for orphans");
    }
    let identity = format!("{}\n", view.definitions.schema(MAIN_SCHEMA)?.uuid);
    let _lock = in_folder(folder, move |folder| claim(folder, &identity)).await?;
    if let Ok(earlier) = catalog_in(folder).await {
        let catalog = Catalog::connect(Location::Sqlite(earlier), Access::Read, None).await?;
        let newest = async { Ok::<_, Error>(catalog.link().await?.probe(None).await?.newest.id) }.await;
        catalog.close().await;
        if let Some(newest) = newest.ok().filter(|newest| *newest > engine.state().cached().snapshot.id) {
            bail!(
                Invalid,
                "the backup in {} reaches snapshot {newest}, which is later than the lake's newest",
                folder.display()
            );
        }
    }

    let storage = Storage::open(&data_path, None, None, Arc::new(Cache::new(0))).await?;
    let (report, kept) = copy(
        engine,
        Location::Sqlite(folder.join("new.sqlite")),
        &storage,
        &Setup { data_path, data_beside_catalog: true },
    )
    .await?;
    in_folder(folder, |folder| {
        remove(folder, &["lake.sqlite-wal", "lake.sqlite-shm"])?;
        fs::rename(folder.join("new.sqlite"), folder.join(CATALOG))?;
        if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
    })
    .await?;
    let mut present = storage.list()?;
    while let Some((path, _)) = present.try_next().await? {
        if !kept.contains(path.file_name()) {
            storage.delete(&[path]).await?;
        }
    }
    Ok(report)
}

/// Copies an open backup to a catalog that holds no lake, and a data path that holds no files.
pub async fn restore(backup: &Engine, location: Location, settings: &Settings) -> Result<()> {
    let setup = settings.for_new_lake(&location)?;
    let storage = Storage::open(&setup.data_path, settings.store.clone(), None, Arc::new(Cache::new(0))).await?;
    if storage.list()?.try_next().await?.is_some() {
        bail!(AlreadyExists, "data path {} already holds files, which may be another lake's", setup.data_path);
    }
    copy(backup, location, &storage, &setup).await.map(drop)
}

/// Also returns the names of the copy's files.
async fn copy(
    source: &Engine,
    location: Location,
    storage: &Storage,
    setup: &Setup,
) -> Result<(BackedUp, HashSet<String>)> {
    source.state().catalog.version().check_writable()?;
    let catalog = Catalog::connect(location, Access::Create, None).await?;
    let copying = async {
        catalog.check_vacant().await?;
        let mut tries = 1;
        loop {
            match try_copy(source, &catalog, storage, setup).await {
                Err(error) if error.kind() == ErrorKind::Corrupt && tries < MOST_TRIES => tries += 1,
                outcome => return outcome,
            }
        }
    };
    let outcome = copying.await;
    catalog.close().await;
    outcome
}

async fn try_copy(
    source: &Engine,
    catalog: &Arc<Catalog>,
    storage: &Storage,
    setup: &Setup,
) -> Result<(BackedUp, HashSet<String>)> {
    let mut link = source.state().catalog.link().await?;
    link.begin_read().await?;
    let mut dump = link.dump(catalog).await?;
    link.end().await;
    drop(link);
    let files = std::mem::take(&mut dump.files);
    let (names, count) = (files.iter().map(|(_, path)| path.file_name().to_owned()).collect(), files.len() as u64);
    let copies = stream::iter(files).map(|(file, path)| async move {
        source.storage().copy(&file.directory.join(&file.path), file.size, storage, &path).await
    });
    let files_copied =
        copies.buffer_unordered(COPIERS).try_fold(0, async |count, copied| Ok(count + u64::from(copied))).await?;
    let report = BackedUp { snapshot: dump.snapshot, files: count, files_copied };
    catalog.fill(setup, dump).await.map(|()| (report, names))
}
