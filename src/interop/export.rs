//! Adding a version to an export, and letting old ones go.
//!
//! A version's files are written first, then its rows in the catalog, which pin its data files and decide that it
//! exists. Only then can readers find it. An export that is cut short after that is finished by the next.

use std::collections::BTreeMap;

use futures::future::BoxFuture;

use super::draft::Draft;
use super::folder::Folder;
use super::record::{self, ExportSchema, ExportVersion};
use super::{Exported, TableFormat};
use crate::catalog::{Batch, ExportId, TableLock};
use crate::engine::{Engine, Scan};
use crate::error::{Result, bail, error};
use crate::format::column::ColumnType;
use crate::format::ids::TableId;
use crate::format::options::{ENCRYPTED, EXPORT_VERSIONS, Options};
use crate::format::table::Table;

const DEFAULT_VERSIONS: i64 = 100;

/// Keeps other exports of the table waiting, in any process. It is a lock that no table has as its own.
async fn lock(engine: &Engine, table: TableId) -> Result<Option<TableLock>> {
    engine
        .state()
        .catalog
        .table_lock(TableId(table.0 | 1 << 48), crate::catalog::Locking::Sole)
        .await
        .map_err(|error| error.context("another export of the table is running"))
}

async fn versions(engine: &Engine, id: ExportId) -> Result<BTreeMap<i64, ExportVersion>> {
    record::decode(engine.state().catalog.connection().await?.export_versions(id).await?)
}

/// The folder and the newest version of an export, unless it has none at this lake's place.
fn newest<'a, 'b>(
    engine: &'a Engine,
    versions: &'b BTreeMap<i64, ExportVersion>,
    format: TableFormat,
) -> Result<Option<(Folder<'a>, i64, &'b ExportVersion)>> {
    let Some((number, version)) = versions.last_key_value() else { return Ok(None) };
    Ok(Folder::recorded(engine.storage(), &version.folder, format)?.map(|folder| (folder, *number, version)))
}

/// The path of the head of a table's newest export.
pub async fn newest_export(engine: &Engine, table: TableId, format: TableFormat) -> Result<Option<String>> {
    let versions = versions(engine, (table, format.name())).await?;
    Ok(newest(engine, &versions, format)?.map(|(folder, _, version)| folder.path_of(&version.head)))
}

fn check_expressible(table: &Table, options: &Options, format: TableFormat) -> Result<()> {
    let codec = format.codec()?;
    table.check_readable()?;
    if options.flag(ENCRYPTED) {
        bail!(Unsupported, "an encrypted lake cannot be exported, since {format}'s readers have no keys");
    }
    match table.layout.all().find(|column| matches!(column.ty, ColumnType::Leaf(ty) if codec.type_name(ty).is_none())) {
        Some(column) => Err(table.blame(column, error!(Unsupported, "{format} cannot express type {}", column.ty))),
        None => Ok(()),
    }
}

/// Exports the rows of a scan that has none inlined. Unless `always`, it gives `None` where the last version has them.
#[tracing::instrument(name = "export", skip_all, fields(table = %scan.table.name, %format))]
pub async fn export(scan: &Scan, options: &Options, format: TableFormat, always: bool) -> Result<Option<Exported>> {
    let (engine, table, codec) = (&scan.engine, &scan.table, format.codec()?);
    let (id, catalog) = ((table.id, format.name()), &engine.state().catalog);
    check_expressible(table, options, format)?;
    engine.check_may_delete(false).await?;
    let _guard = lock(engine, table.id).await?;
    let mut retained = versions(engine, id).await?;
    let mut folder = None;
    if let Some((recorded, number, version)) = newest(engine, &retained, format)? {
        if version.snapshot > scan.snapshot.0 {
            bail!(Conflict, "a later snapshot of table {} has been exported meanwhile", table.name);
        }
        folder = codec.publish(&recorded, number, &version.head).await?.map(|_| recorded);
    }
    let folder = match folder {
        Some(folder) => folder,
        None => {
            retained.clear();
            begin_afresh(Folder::new(engine.storage(), table, format)?, engine, id).await?
        }
    };

    let last = retained.last_key_value();
    let version = last.map_or(codec.first_version(), |(number, _)| number + 1);
    let count = options.of(table, EXPORT_VERSIONS)?.unwrap_or(DEFAULT_VERSIONS).max(1);
    let oldest = codec.base_of((version - (count - 1)).max(0));
    let mut draft = Draft {
        format,
        scan,
        folder: &folder,
        version,
        oldest,
        time: engine.state().now(),
        previous: last.map(|(_, version)| version),
        shape: ExportSchema::default(),
        files: Vec::new(),
        ended: BTreeMap::new(),
        warnings: Vec::new(),
    };
    let earlier = catalog.connection().await?.exported_files(id).await?;
    draft.fill(record::decode(earlier)?).await?;
    if !always && !draft.has_changes() {
        return Ok(None);
    }
    let (head, mut retired) = codec.write(&draft).await?;
    retired.extend(draft.ended.values().filter_map(|entry| Some(entry.deletes.as_ref()?.name.clone())));
    let new = ExportVersion {
        folder: folder.path.clone(),
        snapshot: scan.snapshot.0,
        head,
        retired,
        shape: draft.shape.clone(),
    };
    commit(&draft, &new).await?;
    let location = codec.publish(&folder, version, &new.head).await?;
    let location =
        location.ok_or_else(|| error!(Corrupt, "export {} was deleted while it was written", folder.path))?;

    let warnings = draft.warnings;
    retained.insert(version, new);
    trim(&folder, engine, id, retained, oldest).await?;
    Ok(Some(Exported { location, version, snapshot: scan.snapshot, warnings }))
}

/// What lies in the folder is that of a lake which this one was restored or copied from, or of a first try.
async fn begin_afresh<'a>(folder: Folder<'a>, engine: &Engine, id: ExportId) -> Result<Folder<'a>> {
    folder.clear().await?;
    forget(engine, id).await.map(|()| folder)
}

async fn forget(engine: &Engine, id: ExportId) -> Result<()> {
    let mut batch = Batch::default();
    batch.remove_export(id);
    engine.state().catalog.connection().await?.apply(batch).await
}

async fn commit(draft: &Draft<'_>, new: &ExportVersion) -> Result<()> {
    let (table, mut batch) = (&draft.scan.table, Batch::default());
    let id = (table.id, draft.format.name());
    batch.add_export_version(id, draft.version, &record::encode(new)?);
    draft.ended.iter().for_each(|(file, entry)| batch.end_exported_file(id, draft.version, *file, entry.begin));
    for (file, entry) in draft.new_entries() {
        batch.add_exported_file(id, draft.version, (file.id, file.object.path.file_name()), &record::encode(entry)?);
    }
    // A file that the catalog still has under its lock is pinned before any cleanup hears of it.
    let mut connection = draft.scan.engine.state().catalog.connection().await?;
    connection.begin_write().await?;
    let ids: Vec<_> = draft.new_entries().map(|(file, _)| file.id).collect();
    if let Some(first) = ids.first() {
        let present = connection.data_file_ids(table.id, *first).await?;
        if !ids.iter().all(|id| present.contains(id)) {
            connection.end().await;
            bail!(Conflict, "files of table {} were compacted while it was exported", table.name);
        }
    }
    connection.apply(batch).await
}

/// The files go before the rows that name them, so that this can be cut short.
async fn trim(
    folder: &Folder<'_>,
    engine: &Engine,
    id: ExportId,
    retained: BTreeMap<i64, ExportVersion>,
    oldest: i64,
) -> Result<()> {
    if retained.keys().next().is_none_or(|first| *first >= oldest) {
        return Ok(());
    }
    let past = retained.into_iter().skip(1).take_while(|(number, _)| *number <= oldest);
    folder.delete(past.flat_map(|(_, version)| version.retired).collect()).await?;
    let mut batch = Batch::default();
    batch.trim_export(id, oldest);
    engine.state().catalog.connection().await?.apply(batch).await
}

/// Deletes every version of an export, and says whether there was one.
pub fn drop_export(engine: &Engine, table: TableId, format: TableFormat) -> BoxFuture<'_, Result<bool>> {
    Box::pin(async move {
        engine.committer()?;
        let (id, _guard) = ((table, format.name()), lock(engine, table).await?);
        let was_there = clear(engine, table, format).await?;
        forget(engine, id).await.map(|()| was_there)
    })
}

/// Deletes an export's own files, so that its next version begins afresh.
pub async fn clear_export(engine: &Engine, table: TableId, format: TableFormat) -> Result<()> {
    let _guard = lock(engine, table).await?;
    clear(engine, table, format).await.map(drop)
}

async fn clear(engine: &Engine, table: TableId, format: TableFormat) -> Result<bool> {
    let stored = engine.state().catalog.connection().await?.export_versions((table, format.name())).await?;
    let was_there = !stored.is_empty();
    let versions = record::decode(stored).unwrap_or_default();
    if let Some((folder, ..)) = newest(engine, &versions, format)? {
        engine.check_may_delete(false).await?;
        folder.clear().await?;
    }
    Ok(was_there)
}

/// Every export, those of dropped tables too.
pub async fn exports(engine: &Engine) -> Result<Vec<(TableId, TableFormat)>> {
    let stored = engine.state().catalog.connection().await?.exports().await?;
    let known = |name: String| TableFormat::ALL.into_iter().find(|format| format.name() == name);
    Ok(stored.into_iter().filter_map(|(table, name)| Some((table, known(name)?))).collect())
}
