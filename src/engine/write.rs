//! Where new rows go: into the catalog if they are few, else into files.

use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::{Engine, Start};
use crate::commit::{NewRows, Origin};
use crate::error::{Error, Result, bail};
use crate::format::coerce::Coercion;
use crate::format::ids::SnapshotId;
use crate::format::names::TableName;
use crate::format::options::{INLINING_ROW_LIMIT, Options};
use crate::format::stats::ColumnStats;
use crate::format::table::Table;
use crate::format::{arrays, inlined};
use crate::storage::{FileWriter, Staged, WriteSettings};

/// The format's inlining limit, where no option sets one.
const DEFAULT_LIMIT: usize = 10;
/// The limit while this process runs a scheduler, which will flush.
const SCHEDULED_LIMIT: usize = 1000;
/// Rows converted between two chances for other tasks to run.
const SLICE_ROWS: usize = 8192;

/// The rows of an append: a `RecordBatch`, several of them, or a DataFusion stream of them.
pub struct Batches(Source);

enum Source {
    Held(Vec<RecordBatch>),
    Streamed(SendableRecordBatchStream),
}

impl From<RecordBatch> for Batches {
    fn from(batch: RecordBatch) -> Self {
        vec![batch].into()
    }
}

impl From<Vec<RecordBatch>> for Batches {
    fn from(batches: Vec<RecordBatch>) -> Self {
        Self(Source::Held(batches))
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

impl Batches {
    pub(super) fn into_stream(self) -> impl Stream<Item = Result<RecordBatch>> + Send {
        match self.0 {
            Source::Held(batches) => stream::iter(batches).map(Ok).left_stream(),
            Source::Streamed(stream) => stream.map_err(Error::from).right_stream(),
        }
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

/// Turns a writer's batches into full rows of the table, in slices.
pub fn conform(
    table: &Table,
    matching: Matching<'_>,
    batches: impl Stream<Item = Result<RecordBatch>> + Send,
) -> impl Stream<Item = Result<RecordBatch>> + Send {
    // An empty batch gives one empty slice, so that its columns are checked too.
    let slices =
        batches.map_ok(|batch| {
            let starts = (0..batch.num_rows().max(1)).step_by(SLICE_ROWS);
            stream::iter(starts.map(move |start| {
                Ok::<_, Error>((start, batch.slice(start, SLICE_ROWS.min(batch.num_rows() - start))))
            }))
        });
    slices.try_flatten().and_then(move |(start, slice)| async move {
        if start > 0 {
            tokio::task::yield_now().await;
        }
        match matching {
            Matching::Positions(targets) => {
                table.conform(slice.columns(), slice.num_rows(), targets, Coercion::Assignment)
            }
            Matching::Names => {
                let targets =
                    table.find_columns(slice.schema_ref().fields().iter().map(|field| field.name().as_str()))?;
                table.conform(slice.columns(), slice.num_rows(), &targets, Coercion::Lossless)
            }
        }
    })
}

impl Engine {
    /// Appends rows in one commit, matching their columns by name.
    pub async fn append(&self, name: &TableName, batches: Batches) -> Result<SnapshotId> {
        let Source::Held(held) = batches.0 else {
            // A stream cannot be read twice, so it gets one attempt.
            let mut transaction = self.begin(Origin::Append).await?;
            let inserted = transaction.insert_into(name, Matching::Names, batches).await;
            return Ok(transaction.finish(inserted).await?.1);
        };
        let mut attempts = self.attempts(Origin::Append, Start::for_rows(held.iter().map(RecordBatch::num_rows).sum()));
        loop {
            let mut transaction = attempts.begin().await?;
            let inserted = transaction.insert_into(name, Matching::Names, held[..].into()).await;
            if let Some(outcome) = attempts.settle(transaction, inserted).await {
                return Ok(outcome?.1);
            }
        }
    }

    /// The most rows of this table that a write inlines.
    pub(super) fn inlining_limit(&self, table: &Table, options: &Options) -> Result<usize> {
        let default = if self.shared.schedulers.load(Ordering::Relaxed) > 0 { SCHEDULED_LIMIT } else { DEFAULT_LIMIT };
        Ok(options.of(table, INLINING_ROW_LIMIT)?.unwrap_or(default))
    }

    /// Holds conformed rows while they could still be inlined, and streams them to files once they
    /// cannot. `None` if there are no rows. With no place to stage files, needing one is a conflict.
    pub(super) async fn place_rows(
        &self,
        table: &Table,
        options: &Options,
        rows: impl Stream<Item = Result<RecordBatch>> + Send,
        staged: Option<&mut Staged>,
    ) -> Result<Option<NewRows>> {
        let limit =
            if self.state().catalog.can_inline(&table.layout) { self.inlining_limit(table, options)? } else { 0 };
        let mut rows = std::pin::pin!(rows);
        let (mut held, mut count, mut bytes) = (Vec::new(), 0, 0);
        while count <= limit && bytes <= inlined::MAX_BYTES {
            let Some(batch) = rows.try_next().await? else {
                let batch = match held.len() {
                    0 => return Ok(None),
                    1 => held.swap_remove(0),
                    _ => arrow::compute::concat_batches(&table.layout.arrow, &held)?,
                };
                let stats = ColumnStats::of_batch(&batch, &table.layout);
                return Ok(Some(NewRows::Inlined(batch, stats)));
            };
            (count, bytes) = (count + batch.num_rows(), bytes + arrays::value_bytes(&batch));
            held.extend(Some(batch).filter(|batch| batch.num_rows() > 0));
        }
        let Some(staged) = staged else { bail!(Conflict, "the rows need a file") };
        let writer = self.file_writer(table, table.layout.clone(), options, staged)?;
        Ok(Some(NewRows::Files(writer.write_all(stream::iter(held).map(Ok).chain(rows)).await?)))
    }

    /// A writer of data files for a table, with the table's options.
    pub fn file_writer<'a>(
        &'a self,
        table: &'a Table,
        layout: std::sync::Arc<crate::format::table::Layout>,
        options: &Options,
        staged: &'a mut Staged,
    ) -> Result<FileWriter<'a>> {
        FileWriter::new(self.storage(), &table.directory, layout, &WriteSettings::of(table, options)?, staged)
    }
}

impl Start {
    /// A write that may be inlined starts from the cache; one that makes files probes first.
    pub fn for_rows(rows: usize) -> Self {
        if rows <= SCHEDULED_LIMIT { Start::Cached } else { Start::Probed }
    }
}
