//! `PURGE`: erasing rows from all of history, and from every place that the lake has kept them in.
//!
//! Each step is taken whether or not a row matched, so a second run finishes one that was cut short.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::logical_expr::Expr;

use super::{Cleanup, delete_orphans, delete_replaced, export, views};
use crate::commit::Origin;
use crate::engine::{Engine, Start, Transaction};
use crate::error::{ErrorKind, Result, bail};
use crate::format::files::StoredPath;
use crate::format::ids::TableId;
use crate::format::names::TableName;
use crate::format::table::Table;
use crate::interop;

/// Reads the statement's condition over a table's columns.
pub type Condition<'a> = &'a (dyn Fn(&Table) -> Result<Expr> + Sync);

#[derive(Default)]
pub struct Purged {
    pub rows: u64,
    pub files_deleted: u64,
    /// Where the rows may still be.
    pub beyond_reach: Vec<String>,
}

/// Purges the table that has a name now, and each that has had it: an earlier snapshot gives those under that name.
#[tracing::instrument(skip(engine, condition))]
pub async fn purge(engine: &Engine, name: &TableName, condition: Condition<'_>) -> Result<Purged> {
    engine.check_may_delete(false).await?;
    let view = engine.view().await?;
    let mut named = engine.state().catalog.connection().await?.tables_named(name, view.snapshot.id).await?;
    view.definitions.table(name).map_or(Ok(()), |table| table.check_rows_removable("purged"))?;
    view.definitions
        .table(name)
        .map_or(Ok(()), |table| table.check_not_derived("purged; purge the tables that it reads"))?;
    let present = view.definitions.table(name).map(|table| table.id);
    let newest =
        present.or_else(|missing| named.iter().max_by_key(|(_, last)| **last).map(|(id, _)| *id).ok_or(missing));
    named.retain(|id, _| newest.as_ref().ok() != Some(id));

    let (mut purged, mut tables) = (Purged::default(), Vec::from_iter(newest.as_ref().ok().copied()));
    for id in named.into_keys() {
        match view.definitions.table_by_id(id) {
            Some(other) => purged.beyond_reach.push(format!("table {}, which once had this name", other.name)),
            None => tables.push(id),
        }
    }
    // Nothing says which name an expired table had, so all that is in no other table's folder goes.
    let folder = |directory: &StoredPath| engine.storage().full_path(directory);
    let mut spared: HashSet<_> = view.definitions.tables().map(|table| folder(&table.directory)).collect();
    drop(view);
    for id in &tables {
        let erasing = engine.transact(Origin::Maintenance, Start::AfterLock(name.clone()), |attempt| {
            Box::pin(erase(&mut attempt.transaction, *id, condition, *id == tables[0]))
        });
        let ((erased, directories), _) = erasing.await?;
        purged.rows += erased.rows;
        purged.beyond_reach.extend(erased.beyond_reach);
        spared.retain(|other| !directories.iter().any(|directory| folder(directory).starts_with(other)));
    }
    let is_erased = |table: &&Arc<Table>| table.is_derived() && !spared.contains(&folder(&table.directory));
    tables.extend(engine.view().await?.definitions.tables().filter(is_erased).map(|table| table.id));
    views::refresh_erased(engine).await?;
    renew_exports(engine, &tables, &mut purged).await?;
    delete_files(engine, spared, &mut purged).await?;
    super::jobs::forget_errors(engine).await?;
    if !engine.state().catalog.connection().await?.scrub().await? {
        purged.beyond_reach.push(match engine.state().catalog.location().file() {
            Some(_) => "the catalog's log, which another process is reading (run PURGE again)".into(),
            None => "PostgreSQL's dead rows, log and standbys, and its statistics of tables that are now empty".into(),
        });
    }
    newest.map_err(|error| error.context("only what expired tables had left is purged"))?;
    purged.beyond_reach.push("backups, and copies that followers or others have made".into());
    let mut seen = HashSet::new();
    purged.beyond_reach.retain(|place| seen.insert(place.clone()));
    Ok(purged)
}

/// Also gives the folders of the table and of its materialized views. Only an earlier table of the name may lack the condition's columns.
async fn erase(
    transaction: &mut Transaction,
    id: TableId,
    condition: Condition<'_>,
    must_fit: bool,
) -> Result<(Purged, Vec<StoredPath>)> {
    let (history, mut purged) = (transaction.history_of(id).await?, Purged::default());
    let table = &history.table;
    table.check_readable()?;
    transaction.view.definitions.table_by_id(id).map_or(Ok(()), |live| live.check_rows_removable("purged"))?;
    let condition = match condition(table) {
        Err(error) if !must_fit => {
            purged.beyond_reach.push(format!("an earlier table of this name, until its snapshots expire ({error})"));
            return Ok((purged, vec![table.directory.clone()]));
        }
        read => read?,
    };
    if condition.is_volatile() {
        bail!(Invalid, "the condition of PURGE must give the same answer each time");
    }
    let columns = history.engine.state().catalog.connection().await?.column_names(id).await?;
    for used in condition.column_refs() {
        let present = table.columns().iter().find(|column| column.name == used.name).map(|column| column.id);
        if columns.iter().any(|(id, name)| name.eq_ignore_ascii_case(&used.name) && Some(*id) != present) {
            let name = &used.name;
            purged
                .beyond_reach
                .push(format!("rows that match only in an earlier column named {name} (purge them by key)"));
        }
    }
    let gone = history.versions_matching(&condition).await?;
    if let others @ 1.. = history.count_others(&gone).await? {
        purged.beyond_reach.push(format!("other versions of the same rows, which do not match ({others})"));
    }
    let paths = gone.in_files.keys().filter_map(|id| Some(table.directory.join(&history.data.file(*id)?.object.path)));
    let shared = paths.filter(|path| !history.engine.storage().contains(path));
    purged.beyond_reach.extend(shared.map(|path| format!("file {}, which is not the lake's to delete", path.text)));
    transaction.amend(&history, &gone, |_| true).await?;
    let mut folders = views::erase_readers(transaction, table, &mut purged.beyond_reach).await?;
    folders.push(table.directory.clone());
    Ok((Purged { rows: gone.rows(), ..purged }, folders))
}

/// Every version of an export has statistics of its own, and keeps files from cleanup.
async fn renew_exports(engine: &Engine, tables: &[TableId], purged: &mut Purged) -> Result<()> {
    for (id, format) in interop::exports(engine).await? {
        let is_live = engine.view().await?.definitions.table_by_id(id).is_some();
        if is_live && tables.contains(&id) {
            interop::clear_export(engine, id, format).await?;
            match Box::pin(export(engine, id, format, true)).await {
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    interop::drop_export(engine, id, format).await?;
                    purged
                        .beyond_reach
                        .push(format!("copies of the {format} export, which has been dropped ({error})"));
                }
                exported => drop(exported?),
            }
        } else if tables.contains(&id) || !engine.state().catalog.connection().await?.has_had_table(id).await? {
            interop::drop_export(engine, id, format).await?;
        }
    }
    Ok(())
}

/// Any file that the table has had or that a crash has left may hold the rows, and the name of a partition's folder too.
async fn delete_files(engine: &Engine, spared: HashSet<String>, purged: &mut Purged) -> Result<()> {
    let all = Cleanup { spared: spared.clone(), ..Cleanup::all() };
    let mut deleted = delete_replaced(engine, &all, &HashSet::new()).await?;
    // A young one may be that of another engine's open transaction.
    deleted.extend(delete_orphans(engine, &Cleanup { spared: spared.clone(), ..Cleanup::default() }).await?);
    engine.storage().remove_empty_partitions(spared).await?;
    purged.files_deleted += deleted.len() as u64;

    let scheduled = engine.state().catalog.connection().await?.scheduled_files().await?;
    if let pinned @ 1.. = scheduled.iter().filter(|file| all.covers(engine, &file.path)).count() {
        purged.beyond_reach.push(format!("replaced files that are being read ({pinned}; run PURGE again)"));
    }
    if let young @ 1.. = delete_orphans(engine, &all.dry_run(true)).await?.len() {
        purged.beyond_reach.push(format!(
            "files that were never committed ({young}; CALL delete_orphaned_files(cleanup_all => true))"
        ));
    }
    Ok(())
}
