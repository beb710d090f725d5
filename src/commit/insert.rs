//! Committing new rows.
//!
//! An insert that read nothing conflicts only if its table was dropped, or changed so that the rows
//! no longer fit. Otherwise its rows are matched to today's columns by field id.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};

use super::change::NewRows;
use super::draft::Draft;
use crate::catalog::NewDataFile;
use crate::error::{Error, ErrorKind, Result, error};
use crate::format::changes::{TableAction, Tag};
use crate::format::files::NewFile;
use crate::format::ids::FileId;
use crate::format::inlined::{self, InlinedRows, InlinedTable};
use crate::format::mapping::NameMapping;
use crate::format::partition::Partition;
use crate::format::stats::{ColumnStats, StatsByColumn};
use crate::format::table::Table;
use crate::state::Effect;

fn no_longer_fits(error: Error) -> Error {
    error.with_kind(ErrorKind::Conflict).context("another commit altered the table, and the rows no longer fit")
}

fn cannot_inline(table: &Table) -> Error {
    no_longer_fits(error!(Conflict, "the rows of table {} cannot be inlined", table.name))
}

impl Draft<'_> {
    pub fn check_unlisted(&mut self, seen: &Table, paths: &HashSet<String>) -> Result<()> {
        let (id, at) = (self.current(seen)?.id, self.id());
        let mut files = self.table(id).data.iter().flat_map(|data| data.files_at(at));
        match files.find(|file| paths.contains(&file.object.path.text)) {
            Some(file) => {
                Err(error!(Conflict, "another commit added file {} to table {}", file.object.path.text, seen.name))
            }
            None => Ok(()),
        }
    }
    pub fn insert(&mut self, seen: &Table, rows: &NewRows) -> Result<()> {
        let table = self.current(seen)?;
        table.check_readable().map_err(no_longer_fits)?;
        if table.key_ids().next().is_some() && !table.key_ids().eq(seen.key_ids()) {
            return Err(no_longer_fits(error!(Conflict, "table {} has a primary key now", table.name)));
        }
        if !table.checks_no_more_than(seen) {
            return Err(no_longer_fits(error!(Conflict, "table {} has other CHECK constraints now", table.name)));
        }
        let stats = match rows {
            NewRows::File(file, _) => &file.stats,
            NewRows::Inlined { stats, .. } => stats,
        };
        crate::format::records::check_widened(&table, &seen.layout, stats).map_err(no_longer_fits)?;
        match rows {
            NewRows::File(file, deleted) => {
                let first_id = self.table(table.id).growth.take_row_ids(file.record_count);
                let id = self.add_file(&table, file, Some(first_id))?;
                deleted.iter().try_for_each(|removal| self.remove_from_file(&table, id, removal))
            }
            NewRows::Inlined { values, stats, row_ids }
                if Arc::ptr_eq(&table.layout, &seen.layout) || table.layout == seen.layout =>
            {
                self.inline(&table, values, stats, row_ids.as_ref())
            }
            NewRows::Inlined { values, row_ids, .. } => {
                let values = table.refit(&seen.layout, values).map_err(no_longer_fits)?;
                if !inlined::can_hold_values(&table.layout, &values) {
                    return Err(cannot_inline(&table));
                }
                self.inline(&table, &values, &ColumnStats::of_batch(&values, &table.layout)?, row_ids.as_ref())
            }
        }
    }

    /// Adds a data file that begins now.
    pub fn add_file(&mut self, table: &Table, written: &NewFile, row_id_start: Option<i64>) -> Result<FileId> {
        for column in table.columns().iter().filter(|column| !column.nullable) {
            let may_be_null = match written.layout.column(column.id) {
                Some(_) => written.stats.get(&column.id).is_none_or(|stats| stats.null_count > 0),
                None => column.initial_default.is_none(),
            };
            if may_be_null {
                return Err(no_longer_fits(table.null_in(column)));
            }
        }
        let known: HashMap<_, _> = written.leaves().map(|(column, ty, stats)| ((column, ty), stats)).collect();
        let growth = &mut self.table(table.id).growth;
        growth.add_values(&table.layout, |column, ty| known.get(&(column, ty)).copied());
        growth.add_bytes(written.object.size);
        growth.add_rows(written.record_count);

        let mapping_id = written.mapping.as_ref().map(|mapping| self.mapping_id(table, mapping));
        let mut file = written.placed(self.new_file_id(), self.id(), row_id_start);
        // A partitioning that the transaction set and replaced again never gets an id.
        file.partition = file
            .partition
            .map(|old| Arc::new(Partition { spec: self.resolve(old.spec), values: old.values.clone() }))
            .filter(|partition| partition.spec.0 >= 0);
        let id = file.id;
        self.tag(Tag::Table(TableAction::Inserted, table.id));
        self.apply(table, Effect::AddFile(NewDataFile { file, written: written.clone(), mapping_id }))?;
        Ok(id)
    }

    /// Stores a name mapping, once for all the files that share it.
    fn mapping_id(&mut self, table: &Table, mapping: &Arc<NameMapping>) -> FileId {
        if let Some((_, id)) = self.table(table.id).mappings.iter().find(|(known, _)| known == mapping) {
            return *id;
        }
        let id = self.new_file_id();
        self.batch.add_mapping(table.id, id, mapping);
        self.table(table.id).mappings.push((mapping.clone(), id));
        id
    }

    fn inline(
        &mut self,
        table: &Table,
        values: &RecordBatch,
        stats: &StatsByColumn,
        row_ids: Option<&Int64Array>,
    ) -> Result<()> {
        let (source, count) = (self.inlined_table(table)?, values.num_rows() as u64);
        let growth = &mut self.table(table.id).growth;
        growth.add_values(&table.layout, |column, _| stats.get(&column));
        growth.add_rows(count);
        let row_ids = row_ids.cloned().unwrap_or_else(|| (growth.take_row_ids(count)..).take(count as usize).collect());
        self.tag(Tag::Table(TableAction::InlinedInsert, table.id));
        self.apply(table, Effect::AddRows(InlinedRows::new(source, values, row_ids, self.id())?))
    }

    /// The table that takes the rows, made now if inlining was off when the columns last changed.
    fn inlined_table(&mut self, table: &Table) -> Result<Arc<InlinedTable>> {
        if let Some(newest) =
            self.table(table.id).commit_state.inlined.as_ref().filter(|newest| newest.layout.stores_like(&table.layout))
        {
            return Ok(newest.clone());
        }
        self.begin_layout(table, true).ok_or_else(|| cannot_inline(table))
    }
}
