//! Committing a flush.
//!
//! Moving a row is not changing it. Rows that were deleted while the flush wrote its files become
//! inlined deletions on those files, at their own snapshots, so a busy row cannot starve the flush.

use std::collections::HashMap;
use std::sync::Arc;

use super::change::{Flush, FlushedDeletions, FlushedFile};
use super::draft::Draft;
use crate::catalog::{Expected, NewDataFile};
use crate::error::{Error, Result, error};
use crate::format::changes::{TableAction, Tag};
use crate::format::files::{DataFile, Deletion, NewFile, ROW_ID, SNAPSHOT_ID};
use crate::format::ids::SnapshotId;
use crate::format::inlined::{InlinedRows, InlinedTable, VersionKey, deletions_table};
use crate::format::table::Table;
use crate::state::{Effect, TableState};

fn overtaken(table: &Table) -> Error {
    error!(Conflict, "another commit moved the same rows of table {}", table.name)
}

pub fn range(file: &NewFile, column: crate::format::files::Reserved) -> Result<(i64, i64)> {
    file.range(column).ok_or_else(|| error!(Internal, "a file of moved rows lacks the column {}", column.1))
}

impl Draft<'_> {
    pub fn flush(&mut self, seen: &Table, flush: &Flush) -> Result<()> {
        let table = self.current(seen)?;
        let data = self.table(table.id).data.clone().ok_or_else(|| overtaken(&table))?;

        // Rows only leave the catalog, unless another engine commits into a gap. Either shows in the counts.
        let present = data.inlined().flat_map(InlinedRows::versions).filter(|row| row.lifetime.begin <= flush.read_at);
        let (mut found, mut ended_since) = ([0, 0], HashMap::new());
        for row in present {
            found = [found[0] + 1, found[1] + u64::from(row.lifetime.end <= flush.read_at)];
            if row.lifetime.end > flush.read_at && row.lifetime.end != SnapshotId::NEVER {
                ended_since.insert(row.key(), row.lifetime.end);
            }
        }
        let mut sources: HashMap<&str, (&Arc<InlinedTable>, [u64; 2])> = HashMap::new();
        for file in &flush.files {
            let (_, [rows, ended]) = sources.entry(&file.source.name).or_insert((&file.source, [0, 0]));
            *rows += file.rows.len() as u64;
            *ended += file.ended.as_ref().map_or(0, |ended| ended.record_count);
        }
        if found != [0, 1].map(|kind| sources.values().map(|(_, counts)| counts[kind]).sum::<u64>()) {
            return Err(overtaken(&table));
        }
        for (source, [rows, ended]) in sources.into_values() {
            self.batch.expect(Expected { table: source.name.clone(), last: flush.read_at, rows, ended: Some(ended) });
            self.apply(&table, Effect::RemoveRows(source.clone(), flush.read_at))?;
        }
        if !flush.deletions.is_empty() {
            let rows = flush.deletions.iter().map(|deletions| deletions.count as u64).sum();
            if data.file_deletes().map(|(_, deletes)| deletes.inlined_at(flush.read_at).count() as u64).sum::<u64>()
                != rows
            {
                return Err(overtaken(&table));
            }
            self.batch.expect(Expected { table: deletions_table(table.id), last: flush.read_at, rows, ended: None });
        }
        for deletions in &flush.deletions {
            self.flush_deletions(&table, &data, flush.read_at, deletions)?;
        }
        for file in &flush.files {
            self.flush_file(&table, file, &ended_since)?;
        }
        for name in &flush.superseded {
            // DuckDB caches the list of inlined tables until the schema version moves.
            self.new_schema_version();
            self.batch.unlist_inlined_table(table.id, name);
        }
        self.tag(Tag::Table(TableAction::Flushed, table.id));
        Ok(())
    }

    fn flush_file(
        &mut self,
        table: &Table,
        flushed: &FlushedFile,
        ended_since: &HashMap<VersionKey, SnapshotId>,
    ) -> Result<()> {
        let (id, written) = (self.new_file_id(), flushed.file.clone());
        let (begin, last) = range(&written, SNAPSHOT_ID)?;
        let placed = written.placed(id, SnapshotId(begin), Some(range(&written, ROW_ID)?.0));
        let file = DataFile { partial_max: Some(SnapshotId(last)), ..placed };
        self.table(table.id).growth.add_bytes(file.object.size);
        self.apply(table, Effect::AddFile(NewDataFile { file, written, mapping_id: None }))?;
        if let Some(ended) = &flushed.ended {
            self.add_delete_file(table, id, ended)?;
        }
        if !ended_since.is_empty() {
            for (position, row) in (0..).zip(&flushed.rows) {
                if let Some(&snapshot) = ended_since.get(&row.key()) {
                    self.apply(table, Effect::AddDeletion(id, Deletion { position, snapshot }))?;
                }
            }
        }
        Ok(())
    }

    fn flush_deletions(
        &mut self,
        table: &Table,
        data: &TableState,
        read_at: SnapshotId,
        flushed: &FlushedDeletions,
    ) -> Result<()> {
        let deletes = data.deletes(flushed.data_file).ok_or_else(|| overtaken(table))?;
        if deletes.inlined_at(read_at).count() != flushed.count {
            return Err(overtaken(table));
        }
        self.apply(table, Effect::RemoveDeletions(flushed.data_file, read_at))?;
        let Some((read, merged)) = &flushed.merged else { return Ok(()) };
        // The table state lacks the files that had ended by `read_at`, and only what removes a data file's deletions changes those.
        if !deletes.delete_files.iter().all(|present| read.iter().any(|file| file.id == present.id)) {
            return Err(overtaken(table));
        }
        for file in read {
            self.apply(table, Effect::RetireDeleteFile(file.clone()))?;
        }
        self.tag(Tag::Table(TableAction::Deleted, table.id));
        self.add_delete_file(table, flushed.data_file, merged)
    }
}
