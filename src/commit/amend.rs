//! Committing a change to history itself: rows that leave every snapshot.

use std::sync::Arc;

use super::change::Amendment;
use super::draft::Draft;
use crate::catalog::NewDataFile;
use crate::error::{Result, bail};
use crate::format::changes::{TableAction, Tag};
use crate::format::files::DataFile;
use crate::format::ids::SnapshotId;
use crate::format::table::Table;
use crate::state::{Effect, TableState};

/// Whether nothing has moved, ended or been deleted among the rows that are to go and the files that hold them.
fn is_as_seen(data: &TableState, amendment: &Amendment) -> bool {
    let history = |data: &TableState, file| {
        let deletes = data.deletes(file).cloned().unwrap_or_default();
        let delete_files = Vec::from_iter(deletes.delete_files.iter().map(|file| file.id));
        data.file(file).map(|_| (deletes.end, deletes.inlined.len(), delete_files))
    };
    let ends = |data: &TableState, keys| {
        let mut found = Vec::from_iter(
            data.inlined().flat_map(|rows| rows.find(keys)).map(|(_, row)| (row.key(), row.lifetime.end)),
        );
        found.sort_unstable();
        found
    };
    amendment.retired.files.iter().all(|(file, _)| history(data, *file) == history(&amendment.seen, *file))
        && amendment.inlined.iter().all(|(_, keys)| ends(data, keys) == ends(&amendment.seen, keys))
}

impl Draft<'_> {
    /// The table may have been dropped, and then nothing changes its rows.
    pub fn amend(&mut self, table: &Table, amendment: &Amendment) -> Result<()> {
        let is_live = self.view.definitions.table_by_id(table.id).is_some();
        if is_live && !self.table(table.id).data.as_ref().is_some_and(|data| is_as_seen(data, amendment)) {
            bail!(Conflict, "other commits kept changing table {}", table.name);
        }
        for (source, keys) in &amendment.inlined {
            self.apply(table, Effect::EraseRows(source.clone(), keys.clone()))?;
        }
        for (file, deletes) in
            amendment.retired.files.iter().filter_map(|(file, _)| Some((*file, amendment.seen.deletes(*file)?)))
        {
            deletes
                .delete_files
                .iter()
                .try_for_each(|file| self.apply(table, Effect::RetireDeleteFile(file.clone())))?;
            if !deletes.inlined.is_empty() {
                self.apply(table, Effect::RemoveDeletions(file, SnapshotId::NEVER))?;
            }
        }
        self.apply(table, Effect::RetireFiles(Arc::clone(&amendment.retired)))?;
        for successor in &amendment.successors {
            let (id, written, old) = (self.new_file_id(), successor.file.clone(), &successor.of);
            let file = DataFile { partial_max: old.partial_max, ..written.placed(id, old.begin, old.row_id_start) };
            self.apply(table, Effect::AddFile(NewDataFile { file, written, mapping_id: None }))?;
            successor.deleted.iter().try_for_each(|deleted| self.add_delete_file(table, id, deleted))?;
            if let Some(end) = amendment.seen.deletes(old.id).and_then(|deletes| deletes.end) {
                self.apply(table, Effect::EndFile(id, end))?;
            }
        }
        // A bound may be a value of a row that is long gone, and only a read of all rows could replace it.
        self.table(table.id).growth.forget_bounds(&amendment.retired.columns);
        if !is_live {
            self.batch.remove_column_stats(table.id);
        }
        // DuckDB caches statistics until this counter moves, and sees a conflict by these tags.
        self.new_file_id();
        for action in [TableAction::Deleted, TableAction::InlinedDelete, TableAction::Merged, TableAction::Flushed] {
            self.tag(Tag::Table(action, table.id));
        }
        Ok(())
    }
}
