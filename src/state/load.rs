//! Reading a table's [`TableState`] from the catalog, wholly or as far as it has changed.

use std::collections::BTreeSet;

use super::TableState;
use crate::catalog::{Among, CatalogConnection, Probe};
use crate::error::{Result, bail};
use crate::format::changes::{self, TableAction};
use crate::format::ids::{ColumnId, FileId, SnapshotId, TableId};
use crate::format::inlined::InlinedRows;
use crate::format::snapshot::Snapshot;

/// Stands for all of history, expired or not, in place of a snapshot.
pub const ALL_HISTORY: SnapshotId = SnapshotId(-1);

/// From so many inlined rows on, a read of a few columns is worth a query of its own.
const LARGE_BACKLOG: u64 = 4096;

/// So many files are asked for by their ids at a time.
const MOST_NAMED: usize = 500;
/// Each snapshot that ends inlined rows costs a pass over them. After so many, reading them afresh is quicker.
const MOST_ENDINGS: usize = 32;

/// What is needed of inlined rows. A table state with less than all [is narrow](TableState::is_narrow).
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted<'a> {
    All,
    /// These columns, if the rows are many.
    Columns(&'a [ColumnId]),
    Lifetimes,
}

impl<'a> Wanted<'a> {
    fn columns(self) -> Option<&'a [ColumnId]> {
        match self {
            Self::All => None,
            Self::Columns(columns) => Some(columns),
            Self::Lifetimes => Some(&[]),
        }
    }
}

/// What each snapshot after `known` did to tables. `None` if that cannot be told: a snapshot has
/// expired, the probe did not reach back so far, or a change list is not understood.
pub fn actions_after(probe: &Probe, known: SnapshotId) -> Option<Vec<(SnapshotId, TableAction, TableId)>> {
    let mut actions = Vec::new();
    for (expected, (id, list)) in (known.0 + 1..).zip(probe.recent.iter().rev().filter(|(id, _)| *id > known)) {
        if id.0 != expected {
            return None;
        }
        actions
            .extend(changes::table_actions(list.as_deref()?)?.into_iter().map(|(action, table)| (*id, action, table)));
    }
    Some(actions)
}

/// Expiry removes the rows that only expired snapshots saw, so a table state of one would be short.
pub async fn check_kept(connection: &mut CatalogConnection, snapshot: SnapshotId) -> Result<()> {
    if connection.snapshot(snapshot).await?.is_none() {
        bail!(Conflict, "snapshot {snapshot} expired while it was being read");
    }
    Ok(())
}

/// The table as the catalog has it now, reaching back to `since`. `cached` is brought up to date if
/// no row has moved since. The connection must be in a transaction, and history must still go through `seen`.
pub async fn load(
    connection: &mut CatalogConnection,
    table: TableId,
    (since, seen): (SnapshotId, Snapshot),
    cached: Option<&TableState>,
    wanted: Wanted<'_>,
) -> Result<TableState> {
    let cached = cached.filter(|cached| cached.since <= since);
    let probe = connection.probe(Some(cached.map_or(seen.id, |cached| cached.head.id.min(seen.id)))).await?;
    if probe.follows(seen) == Some(false) {
        return Err(super::history_changed());
    }
    let read = read(connection, table, &probe, since, cached, wanted).await;
    // A flush between two queries would have lost or doubled rows, and any commit's rows would look senseless.
    if !connection.is_isolated() {
        match connection.probe(None).await {
            Ok(now) if now.newest != probe.newest => {
                bail!(Conflict, "another engine committed while table {table} was being read")
            }
            probed => return read.and_then(|data| probed.map(|_| data)),
        }
    }
    read
}

async fn read(
    connection: &mut CatalogConnection,
    table: TableId,
    probe: &Probe,
    since: SnapshotId,
    cached: Option<&TableState>,
    wanted: Wanted<'_>,
) -> Result<TableState> {
    let own_actions = |cached: &TableState| {
        let own = actions_after(probe, cached.head.id)?.into_iter().filter(|(.., id)| *id == table);
        Some(Vec::from_iter(own.map(|(_, action, _)| action)))
    };
    let inserts = |action: &TableAction| matches!(action, TableAction::Inserted | TableAction::InlinedInsert);
    let deletes = |action: &TableAction| matches!(action, TableAction::Deleted | TableAction::InlinedDelete);
    let (mut data, first_file, first_row) = match cached.zip(cached.and_then(own_actions)) {
        Some((cached, actions)) if actions.iter().all(inserts) => {
            (cached.clone(), Some(FileId(cached.head.next_file_id)), Some(cached.next_row_id))
        }
        Some((cached, actions)) if actions.iter().all(|action| inserts(action) || deletes(action)) => {
            return catch_up(connection, table, probe.newest, cached.clone()).await;
        }
        _ => {
            if ![ALL_HISTORY, probe.newest.id].contains(&since) {
                check_kept(connection, since).await?;
            }
            let mut data = TableState::default();
            (data.since, data.whole_from) = (since, probe.newest.id);
            (data, None, None)
        }
    };

    let (range, newest) = ((data.since, probe.newest), probe.newest.id);
    let among = first_file.map_or(Among::All, Among::From);
    let files = connection.data_files(table, range, among).await?;
    // A transaction can delete from a file that it adds itself.
    if !files.is_empty() || first_file.is_none() {
        connection
            .delete_files(table, data.since, probe.newest, among)
            .await?
            .into_iter()
            .for_each(|file| data.add_delete_file(file));
        let deletions = connection.inlined_deletions(table, probe.newest, None).await?.into_iter();
        deletions.filter(|(file, _)| Some(*file) >= first_file).for_each(|(file, row)| data.add_deletion(file, row));
    }
    data.add_files(files)?;
    for mut source in connection.inlined_tables(table).await? {
        if let Some(narrow) = wanted.columns().and_then(|columns| source.with_only(columns))
            && (wanted == Wanted::Lifetimes || connection.has_rows_past(&source, LARGE_BACKLOG).await?)
        {
            (source, data.is_narrow) = (narrow.into(), true);
        }
        let rows = match first_row {
            Some(first) => connection.inlined_rows_from(&source, first, newest).await?,
            None => connection.inlined_rows(&source, newest).await?,
        };
        rows.into_iter().try_for_each(|rows| data.add_rows(rows))?;
    }

    data.head = probe.newest;
    Ok(data)
}

/// Takes in inserts and deletes, and reads nothing of the files that they have left alone.
async fn catch_up(
    connection: &mut CatalogConnection,
    table: TableId,
    newest: Snapshot,
    mut data: TableState,
) -> Result<TableState> {
    let (known, first_new) = (data.head, FileId(data.head.next_file_id));
    let mut changed = BTreeSet::from_iter(connection.files_deleted_from_after(table, known).await?);
    for (file, end) in connection.files_ended_after(table, known.id, newest.id).await? {
        data.apply(&super::Effect::EndFile(file, end))?;
        changed.insert(file);
    }
    data.add_files(connection.data_files(table, (data.since, newest), Among::From(first_new)).await?)?;
    // A new delete file ends or replaces the earlier ones.
    changed.iter().for_each(|file| data.forget_delete_files(*file));
    for files in Vec::from_iter(changed).chunks(MOST_NAMED) {
        let delete_files = connection.delete_files(table, data.since, newest, Among::Only(files)).await?;
        delete_files.into_iter().for_each(|file| data.add_delete_file(file));
    }
    let deletions = connection.inlined_deletions(table, newest, Some(known.id)).await?;
    deletions.into_iter().for_each(|(file, row)| data.add_deletion(file, row));

    for source in connection.inlined_tables(table).await? {
        let ends = connection.inlined_ends_after(&source, known.id, newest.id).await?;
        let endings = Vec::from_iter(ends.chunk_by(|a, b| a.0 == b.0));
        let rows = if endings.len() > MOST_ENDINGS {
            data.apply(&super::Effect::RemoveRows(source.clone(), SnapshotId::NEVER))?;
            connection.inlined_rows(&source, newest.id).await?
        } else {
            for ending in endings {
                data.end_rows(&Vec::from_iter(ending.iter().map(|(_, key)| *key)), ending[0].0)?;
            }
            connection.inlined_rows_between(&source, (known.id, SnapshotId::NEVER), newest.id).await?
        };
        rows.into_iter().try_for_each(|rows| data.add_rows(rows))?;
    }
    data.head = newest;
    Ok(data)
}

/// The inlined rows of a table's earliest snapshots, in about so many bytes, and the last of those snapshots.
/// `None` if that is all of them up to `newest`. The connection must be in a transaction.
pub async fn earliest_rows(
    connection: &mut CatalogConnection,
    table: TableId,
    newest: SnapshotId,
    most_bytes: u64,
) -> Result<Option<(SnapshotId, Vec<InlinedRows>)>> {
    let mut last = newest;
    while let (bytes, first) = connection.backlog_bytes(table, last).await?
        && bytes > most_bytes
        && first < last
    {
        last.0 = first.0 + ((last.0 - first.0) as f64 * 0.9 * most_bytes as f64 / bytes as f64) as i64;
    }
    if last == newest {
        return Ok(None);
    }
    let (mut rows, head) = (Vec::new(), connection.probe(None).await?.newest.id);
    for source in connection.inlined_tables(table).await? {
        rows.extend(connection.inlined_rows_between(&source, (ALL_HISTORY, last), head).await?);
    }
    Ok(Some((last, rows)))
}

/// A table state with all of history for the data files that have inlined deletions, and with nothing else.
pub async fn files_with_deletions(connection: &mut CatalogConnection, table: TableId) -> Result<TableState> {
    let (mut data, mut ids) = (TableState::default(), BTreeSet::new());
    data.head = connection.probe(None).await?.newest;
    (data.since, data.whole_from) = (ALL_HISTORY, data.head.id);
    for (file, row) in connection.inlined_deletions(table, data.head, None).await? {
        data.add_deletion(file, row);
        ids.insert(file);
    }
    for files in Vec::from_iter(ids).chunks(MOST_NAMED).map(Among::Only) {
        connection
            .delete_files(table, ALL_HISTORY, data.head, files)
            .await?
            .into_iter()
            .for_each(|file| data.add_delete_file(file));
        data.add_files(connection.data_files(table, (ALL_HISTORY, data.head), files).await?)?;
    }
    Ok(data)
}

/// Reads the change lists backwards from `last`, up to one that names the table, may do so, or is gone.
pub async fn last_change(connection: &mut CatalogConnection, table: TableId, last: SnapshotId) -> Result<SnapshotId> {
    const PAGE: i64 = 1024;
    let named = connection.namings(table).await?.into_iter().filter(|named| *named <= last).max().unwrap_or_default();
    let mut next = last;
    while next > named {
        let mut page = connection.some_snapshots(SnapshotId(next.0 - PAGE + 1), next, PAGE as u64).await?;
        for _ in 0..PAGE.min(next.0 - named.0) {
            let actions = page
                .pop()
                .filter(|record| record.snapshot.id == next)
                .and_then(|record| changes::table_actions(&record.changes));
            if actions.is_none_or(|actions| actions.iter().any(|(_, id)| *id == table)) {
                return Ok(next);
            }
            next.0 -= 1;
        }
    }
    Ok(named)
}
