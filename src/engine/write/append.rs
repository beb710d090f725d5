//! Adding a writer's batches to a table.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::destination::RowIds;
use crate::commit::{NewRows, Origin, Position};
use crate::engine::{Engine, Start, Transaction};
use crate::error::{Error, Result, error};
use crate::format::coerce::Coercion;
use crate::format::ids::SnapshotId;
use crate::format::names::TableName;
use crate::format::records::{self, Record};
use crate::format::table::Table;

/// Rows converted between two chances for other tasks to run.
pub(super) const SLICE_ROWS: usize = 8192;

/// The rows of an append: a `RecordBatch`, several of them, a DataFusion stream of them, or
/// [`serde` structs](Batches::from_rows).
pub struct Batches(Source);

enum Source {
    Held(Held),
    Streamed(SendableRecordBatchStream),
}

/// Rows in memory, which unlike a stream can be read again.
#[derive(Clone)]
pub(super) enum Held {
    Batches(Vec<RecordBatch>),
    Records(Arc<[Record]>),
}

impl Held {
    pub fn len(&self) -> usize {
        match self {
            Held::Batches(batches) => batches.iter().map(RecordBatch::num_rows).sum(),
            Held::Records(records) => records.len(),
        }
    }

    pub fn read(&self) -> Batches {
        Batches(Source::Held(self.clone()))
    }
}

impl From<RecordBatch> for Batches {
    fn from(batch: RecordBatch) -> Self {
        vec![batch].into()
    }
}

impl From<Vec<RecordBatch>> for Batches {
    fn from(batches: Vec<RecordBatch>) -> Self {
        Self(Source::Held(Held::Batches(batches)))
    }
}

impl<const N: usize> From<[RecordBatch; N]> for Batches {
    fn from(batches: [RecordBatch; N]) -> Self {
        Vec::from(batches).into()
    }
}

impl From<&[RecordBatch]> for Batches {
    fn from(batches: &[RecordBatch]) -> Self {
        batches.to_vec().into()
    }
}

impl From<SendableRecordBatchStream> for Batches {
    fn from(stream: SendableRecordBatchStream) -> Self {
        Self(Source::Streamed(stream))
    }
}

impl std::fmt::Debug for Batches {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Batches").finish_non_exhaustive()
    }
}

/// How [`Lake::append_with`](crate::Lake::append_with) treats its rows.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct AppendOptions {
    new_columns: bool,
}

impl AppendOptions {
    /// Whether to add the columns and struct fields that the rows have and the table lacks, in the
    /// same commit. Earlier rows have NULL there. By default such rows are refused.
    pub fn with_new_columns(mut self, new_columns: bool) -> Self {
        self.new_columns = new_columns;
        self
    }
}

impl Batches {
    /// Rows from structs or maps, whose fields are matched to columns by name. One that a row leaves
    /// out gets its default.
    ///
    /// Values are converted as an `INSERT` converts them: text is parsed, so the date, decimal and UUID
    /// types of other crates fit, and surplus digits are rounded, though an integer column refuses a
    /// fraction. A `JSON` column takes any value, and takes a string to be JSON already.
    pub fn from_rows(rows: impl IntoIterator<Item = impl Serialize>) -> Result<Self> {
        Ok(Self(Source::Held(Held::Records(rows.into_iter().map(Record::new).collect::<Result<_>>()?))))
    }

    fn held(&self) -> Option<&Held> {
        if let Source::Held(held) = &self.0 { Some(held) } else { None }
    }

    pub(super) async fn into_held(self) -> Result<Held> {
        match self.0 {
            Source::Held(held) => Ok(held),
            Source::Streamed(stream) => Ok(Held::Batches(stream.try_collect().await?)),
        }
    }

    fn schemas(&self) -> Vec<SchemaRef> {
        match &self.0 {
            Source::Held(Held::Batches(batches)) => batches.iter().map(RecordBatch::schema).collect(),
            Source::Held(Held::Records(records)) => vec![records::fields(records).into()],
            Source::Streamed(stream) => vec![stream.schema()],
        }
    }

    pub(super) fn into_stream(self, table: &Table) -> BoxStream<'_, Result<RecordBatch>> {
        let (records, mut done) = match self.0 {
            Source::Held(Held::Batches(batches)) => return stream::iter(batches).map(Ok).boxed(),
            Source::Streamed(stream) => return stream.map_err(Error::from).boxed(),
            Source::Held(Held::Records(records)) => (records, 0),
        };
        let next_run = move || {
            let rest = &records[done..];
            let run = rest[..rest.len().min(SLICE_ROWS)].chunk_by(Record::has_same_fields).next()?;
            done += run.len();
            Some(records::to_batch(run, table))
        };
        stream::iter(std::iter::from_fn(next_run)).boxed()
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

impl Transaction {
    pub fn insert_into<'a>(
        &'a mut self,
        name: &'a TableName,
        batches: Batches,
        options: &'a AppendOptions,
    ) -> BoxFuture<'a, Result<u64>> {
        Box::pin(async move {
            let mut table = self.view.definitions.table(name)?.clone();
            if options.new_columns {
                let mut wider = Table::clone(&table);
                batches.schemas().iter().try_for_each(|schema| wider.add_missing(&[], schema.fields()))?;
                table = self.alter_table(&table, wider)?;
            }
            self.insert(&table, Matching::Names, batches).await
        })
    }

    /// Adds rows, writing their files now if they need any, and returns how many there were.
    pub async fn insert(&mut self, table: &Arc<Table>, matching: Matching<'_>, batches: Batches) -> Result<u64> {
        self.check_rows_writable(table)?;
        self.respect_table_lock(table.id).await;
        let mut writer = self.destination(table).row_writer(RowIds::New)?;
        let (mut batches, defaults, mut unyielded) = (batches.into_stream(table), self.engine.defaults(), 0);
        while let Some(batch) = batches.try_next().await? {
            let (targets, coercion) = matching.targets(table, &batch)?;
            // An empty batch gives one empty slice, so that its types are checked too.
            for start in (0..batch.num_rows().max(1)).step_by(SLICE_ROWS) {
                if unyielded >= SLICE_ROWS {
                    unyielded = 0;
                    tokio::task::yield_now().await;
                }
                let slice = batch.slice(start, SLICE_ROWS.min(batch.num_rows() - start));
                let (given, rows) = ((slice.columns(), &targets[..]), slice.num_rows());
                unyielded += rows;
                writer.write(table.conform(given, rows, coercion, |column| defaults.values(column, rows))?).await?;
            }
        }
        let rows = writer.finish().await?;
        self.end_insert(table, rows).await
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
        batches: Batches,
        options: &'a AppendOptions,
        position: Option<&'a Position>,
    ) -> BoxFuture<'a, Result<SnapshotId>> {
        Box::pin(async move {
            let rows = batches.held().map(Held::len);
            let mut next = Some(batches);
            let done = self.transact(Origin::Append, rows.map_or(Start::Probed, Start::for_rows), |attempt| {
                // A stream can be read only once.
                let batches = next.take();
                next = batches.as_ref().and_then(|batches| batches.held().map(Held::read));
                (attempt.is_last, attempt.transaction.position) = (next.is_none(), position.cloned());
                Box::pin(async move {
                    let batches = batches.ok_or_else(|| error!(Internal, "a stream was read twice"))?;
                    attempt.transaction.insert_into(name, batches, options).await
                })
            });
            Ok(done.await?.1)
        })
    }
}
