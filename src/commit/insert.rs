//! Committing new rows.
//!
//! An insert that read nothing conflicts only if its table was dropped, or changed so that the rows
//! no longer fit. Otherwise its rows are matched to today's columns by field id.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};

use super::change::NewRows;
use super::draft::Draft;
use crate::catalog::NewDataFile;
use crate::error::{Error, ErrorKind, Result, error};
use crate::format::changes::{TableAction, Tag};
use crate::format::files::{DataFile, NewFile};
use crate::format::ids::FileId;
use crate::format::inlined::{InlinedRows, InlinedTable};
use crate::format::stats::ColumnStats;
use crate::format::table::Table;
use crate::state::Effect;

fn no_longer_fits(error: Error) -> Error {
    error.with_kind(ErrorKind::Conflict).context("another commit altered the table, and the rows no longer fit")
}

impl Draft<'_> {
    pub fn insert(&mut self, seen: &Table, rows: &NewRows) -> Result<()> {
        let table = self.current(seen)?;
        table.check_writable().map_err(no_longer_fits)?;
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
                self.inline(&table, &values, &ColumnStats::of_batch(&values, &table.layout), row_ids.as_ref())
            }
        }
    }

    /// Adds a data file that begins now.
    pub fn add_file(&mut self, table: &Table, written: &NewFile, row_id_start: Option<i64>) -> Result<FileId> {
        let (id, begin, record_count) = (self.new_file_id(), self.id(), written.record_count);
        let growth = &mut self.table(table.id).growth;
        for column in table.columns() {
            let stats = written.stats(column.id);
            if !column.nullable && stats.map_or(column.initial_default.is_none(), |stats| stats.null_count > 0) {
                return Err(no_longer_fits(table.null_in(column)));
            }
            let same_type =
                written.layout.columns.iter().any(|stored| (stored.id, stored.ty) == (column.id, column.ty));
            growth.add_values(column, stats.filter(|_| same_type));
        }
        growth.add_bytes(written.object.size);
        growth.add_rows(record_count);
        let file =
            DataFile { id, object: written.object.clone(), begin, record_count, row_id_start, partial_max: None };
        self.tag(Tag::Table(TableAction::Inserted, table.id));
        self.apply(table, Effect::AddFile(NewDataFile { file, written: written.clone() }))?;
        Ok(id)
    }

    fn inline(
        &mut self,
        table: &Table,
        values: &RecordBatch,
        stats: &[ColumnStats],
        row_ids: Option<&Int64Array>,
    ) -> Result<()> {
        let (source, count) = (self.inlined_table(table)?, values.num_rows() as u64);
        let growth = &mut self.table(table.id).growth;
        table.columns().iter().zip(stats).for_each(|(column, stats)| growth.add_values(column, Some(stats)));
        growth.add_rows(count);
        let row_ids = row_ids.cloned().unwrap_or_else(|| (growth.take_row_ids(count)..).take(count as usize).collect());
        self.tag(Tag::Table(TableAction::InlinedInsert, table.id));
        self.apply(table, Effect::AddRows(InlinedRows::new(source, values, row_ids, self.id())?))
    }

    /// The table that takes the rows, made now if inlining was off when the columns last changed.
    fn inlined_table(&mut self, table: &Table) -> Result<Arc<InlinedTable>> {
        if let Some(newest) =
            self.table(table.id).ledger.inlined.as_ref().filter(|newest| newest.layout.stores_like(&table.layout))
        {
            return Ok(newest.clone());
        }
        if !self.inputs.state.catalog.can_inline(&table.layout) {
            return Err(no_longer_fits(error!(Conflict, "the columns of table {} cannot be inlined", table.name)));
        }
        let inlined = self.create_inlined_table(table);
        self.batch.add_schema_version(table.id, inlined.schema_version, self.id());
        Ok(inlined)
    }
}
