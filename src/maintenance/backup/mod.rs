//! Copying a lake while it is written to. A backup is itself a SQLite lake, and a restore is a copy of that.
//!
//! The catalog is read at one moment, then the files that it names are copied, and the new catalog is
//! written last. So a copy that is cut short leaves any earlier backup whole.

mod folder;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

pub use folder::catalog_in;

use crate::cache::Cache;
use crate::catalog::{Access, Catalog, Location, Setup};
use crate::engine::{Engine, Settings};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::format::files::StoredPath;
use crate::format::ids::SnapshotId;
use crate::format::names::MAIN_SCHEMA;
use crate::storage::{Storage, normalize_root};

/// Lies in a data path while a restore fills it, and says for which catalog.
const RESTORING: &str = "rowlake-restoring";
const COPIERS: usize = 4;
/// How often to start over because another process's cleanup has taken a file first.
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

#[tracing::instrument(skip_all)]
pub async fn backup(engine: &Engine, folder: &Path) -> Result<BackedUp> {
    if engine.is_pinned() {
        bail!(Invalid, "a backup is of the whole lake, and this handle is fixed at one snapshot");
    }
    let uuid = engine.view().await?.definitions.schema(MAIN_SCHEMA)?.uuid;
    let _lock = folder::claim(folder, uuid, engine.storage().real_root().await?).await?;
    if let Ok(earlier) = catalog_in(folder).await {
        let checked = check_continues(engine, earlier).await;
        checked
            .map_err(|error| error.context(format_args!("the backup in {} cannot be continued", folder.display())))?;
    }

    let data_path = normalize_root(&folder.join(folder::FILES).to_string_lossy())?;
    let storage = Storage::open(&data_path, None, None, Arc::new(Cache::new(0))).await?;
    let (location, setup) =
        (Location::Sqlite(folder.join(folder::NEW_CATALOG)), Setup { data_path, data_beside_catalog: true });
    let (report, kept) = copy(engine, location, &storage, &setup, async { Ok(()) }).await?;
    folder::switch(folder).await?;
    let mut present = storage.list()?;
    while let Some((path, _)) = present.try_next().await? {
        if !kept.contains(path.file_name()) {
            storage.delete(&[path]).await?;
        }
    }
    Ok(report)
}

/// A lake that was set back to an earlier state must not replace the backup of what it has lost.
async fn check_continues(engine: &Engine, earlier: PathBuf) -> Result<()> {
    let time_of = async |catalog: &Arc<Catalog>, id| {
        Ok::<_, Error>(catalog.link().await?.some_snapshots(id, id, 1).await?.pop().map(|snapshot| snapshot.time))
    };
    let catalog = Catalog::connect(Location::Sqlite(earlier), Access::Read, None).await?;
    let checking = async {
        let newest = catalog.link().await?.probe(None).await?.newest.id;
        if newest > engine.view().await?.snapshot.id {
            bail!(Invalid, "it reaches snapshot {newest}, which is later than the lake's newest");
        }
        match (time_of(&catalog, newest).await?, time_of(&engine.state().catalog, newest).await?) {
            (Some(theirs), Some(ours)) if theirs != ours => bail!(Invalid, "its snapshot {newest} is not the lake's"),
            _ => Ok(()),
        }
    };
    let outcome = checking.await;
    catalog.close().await;
    outcome
}

/// Copies an open backup to a catalog that holds no lake, and a data path that holds no files but those of an
/// unfinished restore to the same catalog.
pub async fn restore(backup: &Engine, location: Location, settings: &Settings) -> Result<()> {
    let setup = settings.for_new_lake(&location)?;
    let storage = Storage::open(&setup.data_path, settings.store.clone(), None, Arc::new(Cache::new(0))).await?;
    let claim = format!("{} into {location}\n", backup.storage().real_root().await?);
    if storage.list()?.try_next().await?.is_some() && storage.read_note(RESTORING).await?.as_ref() != Some(&claim) {
        bail!(AlreadyExists, "data path {} already holds files, which may be another lake's", setup.data_path);
    }
    copy(backup, location, &storage, &setup, storage.write_note(RESTORING, claim)).await?;
    storage.delete(&[StoredPath::relative(RESTORING)]).await
}

/// Also returns the names of the copy's files. `first` runs once the catalog is known to be vacant.
async fn copy(
    source: &Engine,
    location: Location,
    storage: &Storage,
    setup: &Setup,
    first: impl Future<Output = Result<()>>,
) -> Result<(BackedUp, HashSet<String>)> {
    source.state().catalog.version().check_writable()?;
    let catalog = Catalog::connect(location, Access::Create, None).await?;
    let copying = async {
        catalog.check_vacant().await?;
        first.await?;
        let (_all_files, mut tries) = (source.state().hold_all_files(), 1);
        loop {
            match try_copy(source, &catalog, storage, setup).await {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Corrupt) && tries < MOST_TRIES =>
                {
                    tries += 1
                }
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
    let mut files = std::mem::take(&mut dump.files);
    // Names sort by age, and the newest files are the next to be replaced.
    files.sort_by(|(_, a), (_, b)| b.file_name().cmp(a.file_name()));
    let (names, count) = (files.iter().map(|(_, path)| path.file_name().to_owned()).collect(), files.len() as u64);
    let copies = stream::iter(files).map(|(file, path)| async move {
        let copied = source.storage().copy(&file.directory.join(&file.path), file.size, storage, &path).await;
        if copied.is_err() && !source.state().catalog.link().await?.file_names(false).await?.contains(path.file_name())
        {
            bail!(Conflict, "another process cleaned up file {} before it was copied", file.path.text);
        }
        copied
    });
    let files_copied =
        copies.buffer_unordered(COPIERS).try_fold(0, async |count, copied| Ok(count + u64::from(copied))).await?;
    let report = BackedUp { snapshot: dump.snapshot, files: count, files_copied };
    catalog.fill(setup, dump).await.map(|()| (report, names))
}
