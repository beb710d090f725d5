//! Adding a writer's batches to a table.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::TimeUnit;
use futures::TryStreamExt;
use futures::future::BoxFuture;

use super::bad_rows::{BadRow, BadRows, OnBadRow};
use super::batches::{Batches, Held, SLICE_ROWS, Slice};
use super::checks::Checks;
use super::destination::RowIds;
use super::duplicates::Duplicates;
use crate::commit::{NewRows, Origin, Position};
use crate::engine::{Defaults, Engine, Start, Transaction};
use crate::error::{ErrorKind, Result, error};
use crate::format::coerce::Coercion;
use crate::format::ids::SnapshotId;
use crate::format::names::TableName;
use crate::format::records::Conversion;
use crate::format::table::Table;

/// With new columns on, a stream of up to so many bytes is held, so that its append can be run again.
const HELD_BYTES: usize = 64 << 20;

/// How [`Lake::append_with`](crate::Lake::append_with) treats its rows.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct AppendOptions {
    new_columns: bool,
    epoch_unit: Option<TimeUnit>,
}

impl AppendOptions {
    /// Whether to add the columns and struct fields that the rows have and the table lacks, in the
    /// same commit. Earlier rows have NULL there. By default such rows are refused.
    ///
    /// A value that suggests no type, such as `null`, `[]` or `{}`, adds nothing. What was added in this way is widened
    /// for a number that it cannot hold, if every value that it has stays the same.
    pub fn with_new_columns(mut self, new_columns: bool) -> Self {
        self.new_columns = new_columns;
        self
    }

    /// Takes a number for a timestamp or a date to count this unit from the start of 1970 in UTC. By default it is refused.
    pub fn with_epoch_unit(mut self, unit: TimeUnit) -> Self {
        self.epoch_unit = Some(unit);
        self
    }
}

/// How the columns that a writer gives become a table's.
#[derive(Debug, Clone, Copy)]
pub enum Matching<'a> {
    /// By name, and without loss.
    Names,
    /// The table's columns at these positions, by SQL's assignment.
    Positions(&'a [usize]),
}

impl Matching<'_> {
    /// The position in the table of each column of a batch, and how its values are converted.
    pub(super) fn targets(self, table: &Table, batch: &RecordBatch) -> Result<(Vec<usize>, Coercion)> {
        let names = batch.schema_ref().fields().iter().map(|field| field.name().as_str());
        Ok(match self {
            Matching::Positions(targets) => (targets.to_vec(), Coercion::Assignment),
            Matching::Names => (table.find_columns(names)?, Coercion::Lossless),
        })
    }
}

/// Makes full rows of a table from those of one write.
pub(super) struct Intake<'a> {
    table: &'a Arc<Table>,
    matching: Matching<'a>,
    conversion: Option<Conversion>,
    defaults: Defaults<'a>,
    checks: Option<Arc<Checks>>,
}

impl<'a> Intake<'a> {
    pub fn new(
        engine: &'a Engine,
        table: &'a Arc<Table>,
        matching: Matching<'a>,
        options: Option<&AppendOptions>,
    ) -> Result<Self> {
        let conversion = options.map(|options| Conversion::new(table, options.epoch_unit, options.new_columns));
        Ok(Self { table, matching, conversion, defaults: engine.defaults(), checks: engine.checks(table)? })
    }

    fn rows(&self, slice: &Slice) -> Result<RecordBatch> {
        let batch = slice.to_batch(self.table, self.conversion.as_ref())?;
        let ((targets, coercion), rows) = (self.matching.targets(self.table, &batch)?, batch.num_rows());
        self.table.conform((batch.columns(), &targets), rows, coercion, |column| self.defaults.values(column, rows))
    }

    /// The same, with the checks that writing them would make.
    pub fn checked(&self, slice: &Slice) -> Result<RecordBatch> {
        let rows = self.rows(slice)?;
        self.table.check_sizes(&rows)?;
        self.checks.iter().try_for_each(|checks| checks.check(&rows)).map(|()| rows)
    }
}

impl Transaction {
    /// Adds rows whose columns are matched by name. Returns how many, and those that were skipped.
    pub fn insert_into<'a>(
        &'a mut self,
        name: &'a TableName,
        batches: Batches,
        options: &'a AppendOptions,
        on_bad_row: OnBadRow,
    ) -> BoxFuture<'a, Result<(u64, Vec<BadRow>)>> {
        Box::pin(async move {
            let (mut table, mut bad) = (self.view.definitions.table(name)?.clone(), BadRows::new(on_bad_row));
            if options.new_columns {
                let rows = (batches.held().cloned(), batches.schemas());
                table = Box::pin(self.grow(&table, rows, options, &mut bad)).await?;
            }
            let count = self.insert_rows(&table, (Matching::Names, Some(options)), batches, &mut bad).await?;
            Ok((count, bad.into_vec()))
        })
    }

    /// Adds rows, writing their files now if they need any, and returns how many there were.
    pub async fn insert(&mut self, table: &Arc<Table>, matching: Matching<'_>, batches: Batches) -> Result<u64> {
        self.insert_rows(table, (matching, None), batches, &mut BadRows::new(OnBadRow::Fail)).await
    }

    async fn insert_rows(
        &mut self,
        table: &Arc<Table>,
        (matching, options): (Matching<'_>, Option<&AppendOptions>),
        batches: Batches,
        bad: &mut BadRows,
    ) -> Result<u64> {
        self.check_rows_writable(table)?;
        self.respect_table_lock(table.id).await;
        let mut writer = self.destination(table).row_writer(RowIds::New)?;
        let (intake, mut duplicates) =
            (Intake::new(&self.engine, table, matching, options)?, Duplicates::new(self, table, bad)?);
        let (mut slices, mut unyielded) = (batches.into_slices(), 0);
        while let Some(slice) = slices.try_next().await? {
            if unyielded >= SLICE_ROWS {
                unyielded = 0;
                tokio::task::yield_now().await;
            }
            unyielded += slice.indexes.len();
            // The writer checks the rows too, but cannot leave one out.
            let convert = if bad.action == OnBadRow::Skip { Intake::checked } else { Intake::rows };
            for (first, mut rows) in bad.sift(&slice, |slice| convert(&intake, slice))? {
                if let Some(duplicates) = &mut duplicates {
                    rows = Box::pin(duplicates.pass(first, rows, bad)).await?;
                }
                if let Err(error) = writer.write(rows).await {
                    return Err(bad.sift(&slice, |slice| intake.checked(slice)).err().unwrap_or(error));
                }
            }
        }
        let rows = writer.finish().await?;
        drop(intake);
        match (self.end_insert(table, rows).await, duplicates) {
            (Err(error), Some(mut duplicates)) => Err(Box::pin(duplicates.name_row(error, bad)).await),
            (outcome, _) => outcome,
        }
    }

    /// Takes in what an insert has written, and returns how many rows that is.
    pub async fn end_insert(&mut self, table: &Arc<Table>, rows: Vec<NewRows>) -> Result<u64> {
        let (parts, count) = (rows.len(), self.add_new_rows(table, rows));
        if table.key_ids().next().is_some() {
            Box::pin(self.check_keys(table, parts)).await?;
        }
        Ok(count)
    }
}

impl Engine {
    /// Appends rows in one commit, matching their columns by name.
    #[tracing::instrument(level = "debug", skip_all, fields(table = %name))]
    pub fn append<'a>(
        &'a self,
        name: &'a TableName,
        mut batches: Batches,
        (options, on_bad_row): (&'a AppendOptions, OnBadRow),
        position: Option<&'a Position>,
    ) -> BoxFuture<'a, Result<(SnapshotId, Vec<BadRow>)>> {
        Box::pin(async move {
            if options.new_columns {
                batches = Box::pin(batches.held_within(HELD_BYTES)).await?;
            }
            // No row may be skipped for what only the cache says.
            let rows = batches.held().map(Held::len).filter(|_| on_bad_row != OnBadRow::Skip);
            let (mut start, mut next) = (rows.map_or(Start::Probed, Start::for_rows), Some(batches));
            loop {
                // An append that alters its table can keep losing to others, unless it may take the table's lock.
                let may_lock_next = options.new_columns && !matches!(start, Start::AfterLock(_));
                let done = self.transact(Origin::Append, start, |attempt| {
                    // A stream can be read only once.
                    let batches = next.take();
                    next = batches.as_ref().and_then(|batches| batches.held().map(Held::read));
                    attempt.is_last = next.is_none() || (may_lock_next && attempt.is_retry);
                    attempt.transaction.position = position.cloned();
                    Box::pin(async move {
                        let batches = batches.ok_or_else(|| error!(Internal, "a stream was read twice"))?;
                        attempt.transaction.insert_into(name, batches, options, on_bad_row).await
                    })
                });
                match done.await {
                    Err(error) if error.kind() == ErrorKind::Conflict && may_lock_next && next.is_some() => {
                        start = Start::AfterLock(name.clone())
                    }
                    done => return done.map(|((_, bad), snapshot)| (snapshot, bad)),
                }
            }
        })
    }
}
