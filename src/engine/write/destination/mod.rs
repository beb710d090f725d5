//! Where new rows go: into the catalog if they are few, else into files.
//!
//! A [`RowWriter`] holds rows while they could still be inlined. Past that limit it hands them to [`files`], through the
//! [`sorter`] if the table has partitions or a sort order, and the finished files join the transaction.

mod files;
mod sorter;
mod zorder;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::Int64Type;

pub use files::{Partitioner, Purpose, Site, SortKeys, TableWriter};
pub use zorder::ZOrder;

use crate::commit::NewRows;
use crate::engine::Engine;
use crate::engine::write::checks::Checks;
use crate::engine::write::returned::Returned;
use crate::error::{Error, Result, bail};
use crate::format::files::{Deletion, NewFile, ROW_ID, StoredPath};
use crate::format::layout::Layout;
use crate::format::options::{INLINING_ROW_LIMIT, Options};
use crate::format::partition::SortKey;
use crate::format::table::Table;
use crate::format::{batches, inlined};
use crate::storage::{Dating, Staged};

/// The format's inlining limit, where no option sets one.
const DEFAULT_LIMIT: usize = 10;
/// The limit while this process runs a scheduler, which will flush.
pub const SCHEDULED_LIMIT: usize = 1000;

/// A table as something to write to.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub engine: &'a Engine,
    pub table: &'a Table,
    pub options: &'a Options,
    /// `None` while the table is not confirmed to exist. Needing a file is then a conflict.
    pub staged: Option<&'a Staged>,
    /// How many writers' rows come together, each of whom may inline some.
    pub writers: usize,
    pub returned: Option<&'a Returned>,
}

/// What is known of the ids of rows to be written. Unless nothing is, they follow the values as a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowIds {
    New,
    /// The rows are new versions of committed rows.
    Kept,
    /// The rows are new versions of the transaction's own. A file cannot hold such ids.
    Provisional,
}

impl<'a> Destination<'a> {
    /// The most rows that a write inlines, or deletes from one file without making another.
    pub fn inlining_limit(self) -> Result<usize> {
        if self.engine.shared.overfull.read().contains(&self.table.id) {
            return Ok(0);
        }
        let default =
            if self.engine.shared.schedulers.load(Ordering::Relaxed) > 0 { SCHEDULED_LIMIT } else { DEFAULT_LIMIT };
        Ok(self.options.of(self.table, INLINING_ROW_LIMIT)?.unwrap_or(default).saturating_mul(self.writers))
    }

    pub fn row_writer(self, ids: RowIds) -> Result<RowWriter<'a>> {
        let limit = if self.engine.state().catalog.can_inline(&self.table.layout) { self.inlining_limit()? } else { 0 };
        let checks = self.engine.checks(self.table)?;
        Ok(RowWriter {
            destination: self,
            ids,
            checks,
            room: (limit, inlined::MAX_BYTES),
            held: Vec::new(),
            files: None,
        })
    }

    pub fn table_writer(self, layout: Arc<Layout>, purpose: Purpose) -> Result<TableWriter<'a>> {
        TableWriter::new(self.site()?, layout, self.sort_keys(purpose)?, purpose)
    }

    pub fn site(self) -> Result<Site<'a>> {
        let Self { engine, table, options, .. } = self;
        let Some(staged) = self.staged else { bail!(Conflict, "the rows need a file") };
        Ok(Site { storage: engine.storage(), memory: engine.memory(), table, options, staged })
    }

    pub fn sort_keys(self, purpose: Purpose) -> Result<SortKeys> {
        let table = self.table;
        let sorts = purpose != Purpose::Insert || self.options.of(table, "sort_on_insert")?.unwrap_or(true);
        let compile = |key: &SortKey| {
            let options = SortOptions { descending: key.descending, nulls_first: key.nulls_first };
            Ok((self.engine.compile(&key.expression, &table.layout.bare().arrow)?, options))
        };
        let keys: Result<_> = table.sorting.iter().flat_map(|spec| &spec.keys).filter(|_| sorts).map(compile).collect();
        keys.map_err(|error: Error| error.context(format_args!("sort order of table {}", table.name)))
    }

    /// The table's columns, and then the row id.
    pub fn layout_with_ids(self) -> Arc<Layout> {
        self.table.layout.with([ROW_ID.column()])
    }

    pub async fn write_deletions(
        self,
        data_file: &StoredPath,
        deletions: impl Iterator<Item = Deletion> + Send,
        dating: Dating,
    ) -> Result<NewFile> {
        let site = self.site()?;
        let target = (&self.table.directory, data_file);
        site.storage.write_deletions(target, deletions, dating, site.settings()?, site.staged).await
    }
}

/// Holds full rows of a table while they could still be inlined, and streams them to files once they cannot.
pub struct RowWriter<'a> {
    destination: Destination<'a>,
    ids: RowIds,
    checks: Option<Arc<Checks>>,
    /// The rows and bytes that may still be inlined.
    room: (usize, usize),
    held: Vec<RecordBatch>,
    files: Option<Box<TableWriter<'a>>>,
}

impl RowWriter<'_> {
    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.destination.table.check_sizes(&batch)?;
        self.checks.iter().try_for_each(|checks| checks.check(&batch))?;
        if let Some(returned) = self.destination.returned {
            returned.add(
                batch.columns(),
                batch.num_rows(),
                if self.ids == RowIds::New { "INSERT" } else { "UPDATE" },
            )?;
        }
        let left = self.room.0.checked_sub(batch.num_rows()).zip(self.room.1.checked_sub(batches::value_bytes(&batch)));
        let left = left.filter(|_| inlined::can_hold_values(&self.destination.table.layout, &batch));
        self.held.push(batch);
        self.room = left.unwrap_or_default();
        if left.is_none() { Box::pin(self.file_held_rows()).await } else { Ok(()) }
    }

    async fn file_held_rows(&mut self) -> Result<()> {
        let files = match self.files.take() {
            Some(files) => files,
            None => {
                // The writer takes only its layout's columns from a batch.
                let layout = match self.ids {
                    RowIds::Kept => self.destination.layout_with_ids(),
                    _ => self.destination.table.layout.clone(),
                };
                Box::new(self.destination.table_writer(layout, Purpose::Insert)?)
            }
        };
        let files = self.files.insert(files);
        for batch in std::mem::take(&mut self.held) {
            files.write(batch).await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<NewRows>> {
        let Destination { engine, table, .. } = self.destination;
        let bytes = |batch: &RecordBatch| batches::value_bytes(batch) + batch.num_rows() * inlined::SYSTEM_BYTES;
        if !self.held.is_empty() && !engine.make_room(table.id, self.held.iter().map(bytes).sum()).await {
            Box::pin(self.file_held_rows()).await?;
        }
        if let Some(files) = self.files {
            return Ok(Box::pin(files.finish())
                .await?
                .files
                .into_iter()
                .map(|file| NewRows::File(file, None))
                .collect());
        }
        let mut values = match &self.held[..] {
            [] => return Ok(Vec::new()),
            [only] if self.ids == RowIds::New => only.clone(),
            // An update's rows share the pages that they were read from, and a transaction may keep thousands.
            [first, ..] => batches::compact(first.schema_ref(), &Vec::from_iter(&self.held))?,
        };
        let layout = &self.destination.table.layout;
        let row_ids = (self.ids != RowIds::New)
            .then(|| values.remove_column(layout.columns.len()).as_primitive::<Int64Type>().clone());
        Ok(vec![NewRows::inlined(layout, values, row_ids)?])
    }
}
