//! Copying a lake while it is written to. A backup is itself a SQLite lake, and a restore is a copy of that.
//!
//! The catalog is read at one moment, then the files that it names are copied, and the new catalog is
//! written last. So a copy that is cut short leaves any earlier backup whole.

mod files;
mod folder;
mod stored;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::future::BoxFuture;

pub(super) use files::{Manifest, Placed, unless_damaged};
pub(super) use folder::Folder;
pub(super) use stored::Backup;

use crate::catalog::{Access, Catalog, Location, Setup};
use crate::engine::{Engine, EngineSettings, Mark, RESTORING, lake_id};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::format::files::StoredPath;
use crate::format::ids::{SnapshotId, TableId};
use crate::format::options::ENCRYPTED;
use crate::storage::cache::Cache;
use crate::storage::{MARK, Storage};
use files::Copied;
use folder::{CATALOG, WHOLE_CATALOG};

/// A store has no locks, so backups into one take the catalog's lock of an id that no table has.
const STORE_LOCK: TableId = TableId(2 << 48);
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
    /// Those of them that it did not have before, or had a damaged copy of.
    pub files_copied: u64,
}

#[tracing::instrument(skip_all)]
pub fn backup<'a>(engine: &'a Engine, place: &'a Path) -> BoxFuture<'a, Result<BackedUp>> {
    Box::pin(async move {
        if engine.is_pinned() {
            bail!(Invalid, "a backup is of the whole lake, and this handle is fixed at one snapshot");
        }
        let (state, folder) = (engine.state(), Folder::at(engine.storage(), place).await?);
        engine.view().await?;
        let _guard = if folder.is_in_a_store() {
            state.catalog.table_lock(STORE_LOCK, crate::catalog::Locking::Sole).await?
        } else {
            None
        };
        let _lock = folder.claim(lake_id(state)?, engine.storage().real_root().await?).await?;
        let earlier = Backup::with(&folder, async |earlier| {
            engine.check_may_replace(&folder.files).await?;
            check_continues(engine, earlier).await.map(|()| (earlier.manifest.clone(), earlier.is_whole))
        });
        let (held, was_whole) = match earlier.await {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Corrupt) => Default::default(),
            found => found
                .map_err(|error| error.context(format_args!("the backup in {} cannot be continued", folder.name)))?,
        };

        Mark::of_backup(engine, &folder.files).await?;
        let all_files = state.hold_all_files();
        state.publish_holds().await;
        let setup = Setup {
            data_path: folder.files.root().to_owned(),
            data_beside_catalog: !folder.is_in_a_store(),
            marked_at: None,
        };
        let source = Side { storage: engine.storage(), manifest: &Manifest::new() };
        let target = Target { files: Side { storage: &folder.files, manifest: &held }, setup: &setup, is_backup: true };
        let (snapshot, copied) =
            copy((&state.catalog, source), Location::Sqlite(folder.new_catalog()), target, async { Ok(()) }).await?;
        drop(all_files);

        folder.switch(copied.lost.is_empty(), was_whole).await?;
        let mut advice = "run `rowlake repair` on the lake".to_owned();
        if folder.has_whole_catalog().await? {
            advice +=
                &format!(", or rename {WHOLE_CATALOG} to {CATALOG} in the backup to have the last whole one again");
        }
        copied.check(&format!("the backup reaches snapshot {snapshot}, but"), &advice)?;
        let (kept, mut present): (HashSet<_>, _) =
            (copied.whole.iter().map(|(path, _)| path.file_name()).collect(), folder.files.list()?);
        while let Some((path, _)) = present.try_next().await? {
            if !kept.contains(path.file_name()) {
                folder.files.delete(&[path]).await?;
            }
        }
        Ok(BackedUp { snapshot, files: copied.whole.len() as u64, files_copied: copied.new })
    })
}

/// A lake that was set back to an earlier state must not replace the backup of what it has lost.
async fn check_continues(engine: &Engine, earlier: &Backup) -> Result<()> {
    let newest = earlier.catalog.connection().await?.probe(None).await?.newest;
    if newest.id > engine.view().await?.snapshot.id {
        bail!(Invalid, "it reaches snapshot {}, which is later than the lake's newest", newest.id);
    }
    match engine.state().catalog.connection().await?.snapshot(newest.id).await? {
        Some(ours) if ours.time != newest.time => bail!(Invalid, "its snapshot {} is not the lake's", newest.id),
        _ => Ok(()),
    }
}

/// Copies a backup to a catalog that holds no lake, and a data path that holds no files but those of an
/// unfinished restore to the same catalog.
pub fn restore<'a>(place: &'a Path, location: Location, settings: &'a EngineSettings) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        let setup = settings.for_new_lake(&location)?;
        let storage = Storage::open(&setup.data_path, settings.store.clone(), None, Arc::new(Cache::new(0))).await?;
        let folder = Folder::at(&storage, place).await?;
        let claim = format!("{} into {location}\n", folder.files.real_root().await?);
        let is_rerun = storage.read_note(RESTORING).await?.as_ref() == Some(&claim);
        let copied = Backup::with(&folder, async |backup| {
            if settings.encrypted && !backup.catalog.connection().await?.options().await?.flag(ENCRYPTED) {
                bail!(
                    Invalid,
                    "the lake in backup {} is not encrypted, and that is fixed when a lake is created",
                    folder.name
                );
            }
            if Catalog::holds_lake(&location).await {
                if !is_rerun {
                    bail!(AlreadyExists, "catalog {location} already holds a lake");
                }
                return Ok(Copied::default());
            }
            if !is_rerun
                && (storage.list()?.try_next().await?.is_some() || storage.exists(&StoredPath::relative(MARK)).await?)
            {
                bail!(AlreadyExists, "data path {} already holds files, which may be another lake's", setup.data_path);
            }
            let source = Side { storage: &folder.files, manifest: &backup.manifest };
            let target = Target {
                files: Side { storage: &storage, manifest: &Manifest::new() },
                setup: &setup,
                is_backup: false,
            };
            Ok(copy((&backup.catalog, source), location.clone(), target, storage.write_note(RESTORING, claim)).await?.1)
        });
        let copied = copied.await?;
        storage.delete(&[StoredPath::relative(RESTORING)]).await?;
        copied.check("the lake is restored, but", "`rowlake repair` can take them from another backup, or drop them")
    })
}

/// A data path, and what is known of the files in it.
#[derive(Clone, Copy)]
struct Side<'a> {
    storage: &'a Storage,
    manifest: &'a Manifest,
}

#[derive(Clone, Copy)]
struct Target<'a> {
    files: Side<'a>,
    setup: &'a Setup,
    is_backup: bool,
}

/// `first` runs once the new catalog is known to be vacant.
async fn copy(
    source: (&Arc<Catalog>, Side<'_>),
    location: Location,
    target: Target<'_>,
    first: impl Future<Output = Result<()>>,
) -> Result<(SnapshotId, Copied)> {
    source.0.version().check_writable()?;
    let catalog = Catalog::connect(location, Access::Create, None).await?;
    let copying = async {
        catalog.check_vacant().await?;
        first.await?;
        for _ in 1..MOST_TRIES {
            match Box::pin(try_copy(source, &catalog, target)).await {
                Err(error) if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Corrupt) => {}
                outcome => return outcome,
            }
        }
        Box::pin(try_copy(source, &catalog, target)).await
    };
    let outcome = copying.await;
    catalog.close().await;
    outcome
}

async fn try_copy(
    (original, source): (&Arc<Catalog>, Side<'_>),
    catalog: &Arc<Catalog>,
    target: Target<'_>,
) -> Result<(SnapshotId, Copied)> {
    let mut connection = original.connection().await?;
    connection.begin_read().await?;
    let mut dump = connection.dump(catalog).await?;
    connection.end().await;
    drop(connection);
    let mut files = std::mem::take(&mut dump.files);
    // Names sort by age, and the newest files are the next to be replaced.
    files.sort_by(|(_, a), (_, b)| (b.file_name(), &b.text).cmp(&(a.file_name(), &a.text)));
    files.dedup_by(|(_, a), (_, b)| a == b);
    let mut pairs = Vec::new();
    for (file, path) in files {
        let copy = Placed::new(target.files.storage, path, &file, target.files.manifest);
        pairs.push((Placed::new(source.storage, file.path(), &file, source.manifest), copy));
    }
    let copied = Copied::of(pairs).await?;
    if !copied.lost.is_empty() {
        let named = original.connection().await?.file_names(false).await?;
        if let Some((name, _)) = copied.lost.iter().find(|(name, _)| !named.contains(name)) {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("another process cleaned up file {name} before it was copied"),
            ));
        }
    }
    if target.is_backup {
        dump.add_checksums(copied.whole.iter().map(|(path, checksum)| (path, *checksum)));
    }
    let snapshot = dump.snapshot;
    dump.finish(catalog, target.setup).await.map(|()| (snapshot, copied))
}
