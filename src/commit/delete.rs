//! Committing deletes, and the condition of inserts that were decided by reading.
//!
//! The transaction has already checked both against a recent snapshot, with all the I/O that takes.
//! What is checked here is only whether anything that it relied on has changed since. If so the
//! error is stale, and the transaction looks again.

use std::collections::BTreeMap;

use super::change::{Delete, DeleteFromFile, Matcher, Removal};
use super::draft::Draft;
use crate::error::{Error, Result};
use crate::format::changes::{TableAction, Tag};
use crate::format::files::{DeleteFile, Deletion, NewFile, SNAPSHOT_ID};
use crate::format::ids::{FileId, Lifetime, SnapshotId};
use crate::format::table::Table;
use crate::state::{Effect, FileDeletes, TableState};

pub fn stale(table: &Table) -> Error {
    Error::stale(format!("other commits kept changing table {}", table.name))
}

impl Draft<'_> {
    /// The table's rows as they are now, if its definition is still the one that was seen.
    fn rows_of(&mut self, seen: &Table) -> Result<TableState> {
        let unaltered = self.altered.contains(&seen.id) || self.current(seen).is_ok_and(|table| *table == *seen);
        self.table(seen.id).data.clone().filter(|_| unaltered).ok_or_else(|| stale(seen))
    }

    pub fn exclude(&mut self, table: &Table, since: SnapshotId, matcher: &dyn Matcher) -> Result<()> {
        let data = self.rows_of(table)?;
        if data.files_at(self.id()).any(|file| file.begin > since || file.reaches_past(since)) {
            return Err(stale(table));
        }
        for rows in data.inlined_after(since) {
            if matcher.may_match(&rows.select(|lifetime| lifetime.begin > since)?) {
                return Err(stale(table));
            }
        }
        Ok(())
    }

    pub fn delete(&mut self, table: &Table, delete: &Delete) -> Result<()> {
        let (data, at) = (self.rows_of(table)?, self.id());
        let mut by_source = BTreeMap::new();
        for rows in data.inlined() {
            for (_, row) in rows.find(&delete.inlined).filter(|(_, row)| row.lifetime.end == SnapshotId::NEVER) {
                by_source
                    .entry(&rows.source.name)
                    .or_insert_with(|| (rows.source.clone(), Vec::new()))
                    .1
                    .push(row.key());
            }
        }
        let all_live = by_source.values().map(|(_, keys)| keys.len()).sum::<usize>() == delete.inlined.len();
        if !all_live || !delete.files.iter().all(|from| is_as_seen(&data, from, at)) {
            return Err(stale(table));
        }

        for (source, mut keys) in by_source.into_values() {
            keys.sort_unstable();
            self.tag(Tag::Table(TableAction::InlinedDelete, table.id));
            self.apply(table, Effect::EndRows(source, keys, at))?;
        }
        // All the old delete files end before any new one begins, which the catalog then takes as
        // two statements and not two for each file.
        for from in delete.files.iter().filter(|from| matches!(from.removal, Removal::DeleteFile(..))) {
            for old in data.deletes(from.file).into_iter().flat_map(|deletes| deletes.delete_files_at(at)) {
                self.apply(table, Effect::EndDeleteFile(old.clone(), at))?;
            }
        }
        delete.files.iter().try_for_each(|from| self.remove_from_file(table, from.file, &from.removal))
    }

    /// A delete file that records when each row was deleted is back-dated to the first of them.
    pub fn add_delete_file(&mut self, table: &Table, data_file: FileId, written: &NewFile) -> Result<()> {
        let (first, last) = written.range(SNAPSHOT_ID).unzip();
        let file = DeleteFile {
            id: self.new_file_id(),
            data_file,
            object: written.object.clone(),
            lifetime: Lifetime::since(first.map_or(self.id(), SnapshotId)),
            delete_count: written.record_count,
        };
        self.apply(table, Effect::AddDeleteFile(file, last.map(SnapshotId)))
    }

    pub fn remove_from_file(&mut self, table: &Table, file: FileId, removal: &Removal) -> Result<()> {
        let at = self.id();
        // Even an inlined deletion gets this tag: without it DuckDB would merge the file beside us,
        // and bring the row back.
        self.tag(Tag::Table(TableAction::Deleted, table.id));
        match removal {
            Removal::Inlined(positions) => {
                self.tag(Tag::Table(TableAction::InlinedDelete, table.id));
                positions.iter().try_for_each(|position| {
                    self.apply(table, Effect::AddDeletion(file, Deletion { position, snapshot: at }))
                })
            }
            Removal::DeleteFile(_, written) => self.add_delete_file(table, file, written),
            Removal::Rewrite(successors) => {
                self.apply(table, Effect::EndFile(file, at))?;
                successors.iter().try_for_each(|written| self.add_file(table, written, None).map(drop))
            }
        }
    }
}

/// Whether a removal that was prepared for a file can still be applied to it. Inlined deletions of
/// other rows do not get in the way, unless the file is to end.
pub fn is_as_seen(data: &TableState, from: &DeleteFromFile, now: SnapshotId) -> bool {
    let untouched = FileDeletes::default();
    let deletes = data.deletes(from.file).unwrap_or(&untouched);
    let (delete_files, inlined) = &from.seen;
    data.file(from.file).is_some()
        && deletes.end.is_none()
        && deletes.delete_files_at(now).map(|file| file.id).eq(delete_files.iter().copied())
        && match &from.removal {
            Removal::Inlined(positions) | Removal::DeleteFile(positions, _) => {
                deletes.inlined.is_empty()
                    || positions.iter().all(|position| deletes.inlined_deletion(position).is_none())
            }
            Removal::Rewrite(_) => deletes.inlined.len() == *inlined,
        }
}
