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
use crate::format::arrays;
use crate::format::changes::{TableAction, Tag};
use crate::format::files::{DataFile, NewFile};
use crate::format::ids::SnapshotId;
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
            NewRows::Files(files) => files.iter().try_for_each(|file| self.insert_file(&table, file)),
            NewRows::Inlined(batch, stats)
                if Arc::ptr_eq(&table.layout, &seen.layout) || table.layout == seen.layout =>
            {
                self.inline(&table, batch, stats)
            }
            NewRows::Inlined(batch, _) => {
                let batch = table.refit(&seen.layout, batch).map_err(no_longer_fits)?;
                self.inline(&table, &batch, &ColumnStats::of_batch(&batch, &table.layout))
            }
        }
    }

    fn insert_file(&mut self, table: &Table, written: &NewFile) -> Result<()> {
        let (id, begin) = (self.new_file_id(), self.id());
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
        let (record_count, row_id_start) = (written.record_count, Some(growth.add_rows(written.record_count)));
        let file =
            DataFile { id, object: written.object.clone(), begin, record_count, row_id_start, partial_max: None };
        self.tag(Tag::Table(TableAction::Inserted, table.id));
        self.apply(table, Effect::AddFile(NewDataFile { file, written: written.clone() }))
    }

    fn inline(&mut self, table: &Table, batch: &RecordBatch, stats: &[ColumnStats]) -> Result<()> {
        let source = self.inlined_table(table)?;
        let (count, begin) = (batch.num_rows(), self.id());
        let growth = &mut self.table(table.id).growth;
        table.columns().iter().zip(stats).for_each(|(column, stats)| growth.add_values(column, Some(stats)));
        let first = growth.add_rows(count as u64);
        let rows = InlinedRows {
            values: arrays::batch(source.layout.arrow.clone(), batch.columns().to_vec(), count)?,
            source,
            row_ids: Int64Array::from_iter_values(first..first + count as i64),
            begins: Int64Array::from_value(begin.0, count),
            ends: Int64Array::from_value(SnapshotId::NEVER.0, count),
        };
        self.tag(Tag::Table(TableAction::InlinedInsert, table.id));
        self.apply(table, Effect::AddRows(rows))
    }

    /// The table that takes the rows, made now if inlining was off when the columns last changed.
    fn inlined_table(&mut self, table: &Table) -> Result<Arc<InlinedTable>> {
        if let Some(newest) =
            self.table(table.id).ledger.inlined.as_ref().filter(|newest| newest.layout.stores_like(&table.layout))
        {
            return Ok(newest.clone());
        }
        if !self.inputs.catalog.can_inline(&table.layout) {
            return Err(no_longer_fits(error!(Conflict, "the columns of table {} cannot be inlined", table.name)));
        }
        let inlined = self.create_inlined_table(table);
        self.batch.add_schema_version(table.id, inlined.schema_version, self.id());
        Ok(inlined)
    }
}
