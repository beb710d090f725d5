//! Mending a lake whose files are missing or damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};

use super::backup::{Backup, Folder, Manifest, Placed, unless_damaged};
use crate::catalog::{ListedFile, place_in_copy};
use crate::commit::Origin;
use crate::engine::{Engine, Scan, Start, Transaction, Versions};
use crate::error::{Error, Result, bail, error};
use crate::format::files::DataFile;
use crate::format::ids::{FileId, TableId};
use crate::format::text;

const CHECKERS: usize = 4;

/// What [`Lake::repair`](crate::Lake::repair) may do about a file that is missing or damaged. By default it only reports it.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Repair {
    backup: Option<PathBuf>,
    drop_lost: bool,
}

impl Repair {
    /// Takes such files from a [backup](crate::Lake::backup).
    pub fn with_backup(self, folder: impl AsRef<Path>) -> Self {
        Self { backup: Some(folder.as_ref().to_owned()), ..self }
    }

    /// Whether the rows of a file that is still lost leave the table, in every snapshot.
    pub fn drop_lost(self, drop_lost: bool) -> Self {
        Self { drop_lost, ..self }
    }
}

/// What [`Lake::repair`](crate::Lake::repair) did.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Repaired {
    /// The paths of the files that were taken from the backup.
    pub restored: Vec<String>,
    /// The data files that left the lake.
    pub dropped: Vec<Dropped>,
    /// What is wrong with each file that is still lost.
    pub lost: Vec<Error>,
}

/// A data file that has left a table's history, because it or the record of its deleted rows was lost.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dropped {
    /// The table's schema.
    pub schema: String,
    /// The table.
    pub table: String,
    /// The file's path.
    pub file: String,
    /// The rows that it had, deleted ones too.
    pub rows: u64,
    /// Whether the newest snapshot had it. Otherwise only history has changed.
    pub was_current: bool,
    /// Each column whose bounds in it were known, with its least and its greatest value.
    pub bounds: Vec<(String, String, String)>,
}

type Lost = Vec<(ListedFile, Error)>;

#[tracing::instrument(skip_all)]
pub fn repair<'a>(engine: &'a Engine, repair: &'a Repair) -> BoxFuture<'a, Result<Repaired>> {
    Box::pin(async move {
        if repair.backup.is_some() || repair.drop_lost {
            // The files of a disk that is not mounted are not lost.
            engine.check_may_delete(false).await?;
        }
        let (mut lost, mut repaired) = (find_lost(engine).await?, Repaired::default());
        if let Some(place) = &repair.backup {
            let folder = Folder::at(engine.storage(), place).await?;
            let manifest = Backup::with(&folder, async |backup| Ok(backup.manifest.clone())).await?;
            for (file, damage) in std::mem::take(&mut lost) {
                match unless_damaged(take_from(engine, &file, &folder, &manifest).await)? {
                    Ok(path) => repaired.restored.push(path),
                    Err(cause) => lost.push((file, error!(Corrupt, "{damage}, and {cause}"))),
                }
            }
        }
        let mut by_table = BTreeMap::<_, Lost>::new();
        lost.into_iter().for_each(|lost| by_table.entry(lost.0.table).or_default().push(lost));
        for (table, lost) in by_table {
            if !repair.drop_lost {
                repaired.lost.extend(lost.into_iter().map(|(_, damage)| damage));
                continue;
            }
            let dropping = engine.transact(Origin::Maintenance, Start::Probed, |attempt| {
                Box::pin(drop_files(&mut attempt.transaction, table, &lost))
            });
            let (done, _) = dropping.await?;
            repaired.dropped.extend(done.dropped);
            repaired.lost.extend(done.lost);
        }
        Ok(repaired)
    })
}

async fn find_lost(engine: &Engine) -> Result<Lost> {
    let (catalog, mut checks) = (&engine.state().catalog, Vec::new());
    let files = catalog.connection().await?.listed_files().await?;
    for file in files {
        checks.push(async move {
            let checked = unless_damaged(engine.storage().check_bytes(&file.directory, &file.object).await)?;
            Ok::<_, Error>(checked.err().map(|damage| (file, damage)))
        });
    }
    let found: Vec<_> = stream::iter(checks).buffered(CHECKERS).try_collect().await?;
    // A cleanup may have taken some since they were listed.
    let named = catalog.connection().await?.file_names(false).await?;
    Ok(found.into_iter().flatten().filter(|(file, _)| named.contains(file.object.path.file_name())).collect())
}

async fn take_from(engine: &Engine, file: &ListedFile, backup: &Folder, manifest: &Manifest) -> Result<String> {
    let (storage, path) = (engine.storage(), file.path());
    if !storage.contains(&path) && storage.exists(&path).await? {
        bail!(Corrupt, "it is not the lake's to replace");
    }
    let copy = Placed::new(&backup.files, place_in_copy(file)?, file, manifest);
    copy.checked().await?;
    copy.copy_to(&Placed::new(storage, path.clone(), file, &Manifest::new())).await?;
    Ok(storage.full_path(&path))
}

async fn drop_files(transaction: &mut Transaction, table: TableId, lost: &Lost) -> Result<Repaired> {
    let (history, mut done) = (transaction.history_of(table).await?, Repaired::default());
    let (mut gone, mut damaged) = (Versions::default(), BTreeSet::<FileId>::new());
    for (listed, damage) in lost {
        let Some(file) = history.data.file(listed.data_file) else { continue };
        let mut delete_files = history.data.deletes(file.id).into_iter().flat_map(|deletes| &deletes.delete_files);
        match delete_files.find(|known| known.object == listed.object).map(|known| known.lifetime) {
            Some(lifetime) if history.data.sees(file, history.snapshot) && !lifetime.contains(history.snapshot) => {
                let (first, last) = (lifetime.begin, lifetime.end.0 - 1);
                done.lost.push(error!(Corrupt, "{damage}; only snapshots {first} to {last} need it, so expire those"));
                continue;
            }
            Some(_) => {}
            None => drop(damaged.insert(file.id)),
        }
        if gone.in_files.insert(file.id, file.all_positions()).is_none() {
            done.dropped.push(describe(&history, file).await?);
        }
    }
    if !gone.in_files.is_empty() {
        // A file that has only lost its deletes is whole, and stays until it is swept.
        transaction.amend(&history, &gone, |file| damaged.contains(&file)).await?;
    }
    Ok(done)
}

async fn describe(history: &Scan, file: &DataFile) -> Result<Dropped> {
    let (table, mut bounds) = (&history.table, Vec::new());
    for column in table.columns() {
        history.engine.state().load_stats(table.id, &history.data, column).await?;
        let found = history.data.file_chunks().find_map(|chunk| {
            let (index, stats) = (chunk.files.iter().position(|other| other.id == file.id)?, chunk.stats(column)?);
            let spelled = |values| Some(text::format(&column.ty.value_at(values, index)?, column.ty.leaf()?));
            Some((column.name.clone(), spelled(&stats.min)?, spelled(&stats.max)?))
        });
        bounds.extend(found);
    }
    Ok(Dropped {
        schema: table.name.schema.clone(),
        table: table.name.table.clone(),
        file: history.engine.storage().full_path(&table.directory.join(&file.object.path)),
        rows: file.record_count,
        was_current: history.data.sees(file, history.snapshot),
        bounds,
    })
}
