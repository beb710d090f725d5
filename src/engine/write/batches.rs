//! The rows that a writer brings, and the slices in which they are converted.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::format::batches;
use crate::format::records::{Conversion, Record};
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

impl Batches {
    /// Rows from structs or maps, whose fields are matched to columns by name. One that a row leaves
    /// out gets its default. A row that is neither is a bad row of the write that takes it.
    ///
    /// Values are converted as an `INSERT` converts them: text is parsed, so the date, decimal and UUID
    /// types of other crates fit, and surplus digits are rounded, though an integer column refuses a
    /// fraction. A `SystemTime` goes into a timestamp, and a `Duration` into an interval. A `JSON` column takes any
    /// value. It takes a `String` or a `RawValue` to be JSON text already, and a `serde_json::Value` as it is.
    pub fn from_rows(rows: impl IntoIterator<Item = impl Serialize>) -> Result<Self> {
        Ok(Self::from_records(rows.into_iter().map(Record::new).collect()))
    }

    pub(crate) fn from_records(records: Arc<[Record]>) -> Self {
        Self(Source::Held(Held::Records(records)))
    }

    pub(super) fn held(&self) -> Option<&Held> {
        if let Source::Held(held) = &self.0 { Some(held) } else { None }
    }

    pub(super) async fn into_held(self) -> Result<Held> {
        match self.0 {
            Source::Held(held) => Ok(held),
            Source::Streamed(stream) => Ok(Held::Batches(stream.try_collect().await?)),
        }
    }

    /// The same rows, and held if they are a stream that ends within so many bytes.
    pub(super) async fn held_within(self, mut bytes: usize) -> Result<Self> {
        let Source::Streamed(mut rest) = self.0 else { return Ok(self) };
        let (schema, mut read) = (rest.schema(), vec![RecordBatch::new_empty(rest.schema())]);
        while let Some(batch) = rest.try_next().await? {
            let left = bytes.checked_sub(batches::value_bytes(&batch));
            read.push(batch);
            let Some(left) = left else {
                let all = RecordBatchStreamAdapter::new(schema, stream::iter(read).map(Ok).chain(rest));
                return Ok(Self(Source::Streamed(Box::pin(all))));
            };
            bytes = left;
        }
        Ok(read.into())
    }

    /// None for `serde` rows.
    pub(super) fn schemas(&self) -> Vec<SchemaRef> {
        let mut schemas = match &self.0 {
            Source::Held(Held::Batches(batches)) => batches.iter().map(RecordBatch::schema).collect(),
            Source::Held(Held::Records(_)) => Vec::new(),
            Source::Streamed(stream) => vec![stream.schema()],
        };
        schemas.dedup();
        schemas
    }

    pub(super) fn into_slices(self) -> BoxStream<'static, Result<Slice>> {
        let mut done = 0;
        let batches = match self.0 {
            Source::Held(Held::Batches(batches)) => stream::iter(batches).map(Ok).boxed(),
            Source::Streamed(stream) => stream.map_err(Error::from).boxed(),
            Source::Held(Held::Records(records)) => {
                let next_run = move || {
                    let rest = &records[done..];
                    let run = rest[..rest.len().min(SLICE_ROWS)].chunk_by(Record::has_same_fields).next()?;
                    done += run.len();
                    Some(Ok(Slice::of_records(&records, done - run.len()..done)))
                };
                return stream::iter(std::iter::from_fn(next_run)).boxed();
            }
        };
        let slices = move |batch: RecordBatch| {
            let whole = Slice { indexes: done..done + batch.num_rows(), rows: Rows::Batch(batch) };
            let Range { start, end } = whole.indexes;
            done = end;
            // An empty batch gives one empty slice, so that its types are checked too.
            let starts = (start..end.max(start + 1)).step_by(SLICE_ROWS);
            stream::iter(starts.map(move |start| Ok(whole.part(start..end.min(start + SLICE_ROWS)))))
        };
        batches.map_ok(slices).try_flatten().boxed()
    }
}

/// Adjacent rows of a write that have the same columns.
pub(super) struct Slice {
    /// Among all the rows of the write.
    pub indexes: Range<usize>,
    rows: Rows,
}

enum Rows {
    Batch(RecordBatch),
    /// All of the write's.
    Records(Arc<[Record]>),
}

impl Slice {
    pub fn of_records(records: &Arc<[Record]>, indexes: Range<usize>) -> Self {
        Self { indexes, rows: Rows::Records(records.clone()) }
    }

    pub fn part(&self, indexes: Range<usize>) -> Self {
        let rows = match &self.rows {
            Rows::Batch(batch) if indexes == self.indexes => Rows::Batch(batch.clone()),
            Rows::Batch(batch) => Rows::Batch(batch.slice(indexes.start - self.indexes.start, indexes.len())),
            Rows::Records(records) => Rows::Records(records.clone()),
        };
        Self { indexes, rows }
    }

    /// Whether the rows have columns and types of their own, which can be wrong whatever their values.
    pub fn is_typed(&self) -> bool {
        matches!(self.rows, Rows::Batch(_))
    }

    /// Without a conversion, Arrow's rows stay as they are.
    pub fn to_batch(&self, table: &Table, conversion: Option<&Conversion>) -> Result<RecordBatch> {
        match (&self.rows, conversion) {
            (Rows::Batch(batch), None) => Ok(batch.clone()),
            (Rows::Batch(batch), Some(conversion)) => conversion.prepare(batch.clone(), table),
            (Rows::Records(records), Some(conversion)) => conversion.to_batch(&records[self.indexes.clone()], table),
            (Rows::Records(_), None) => self.to_batch(table, Some(&Conversion::new(table, None, false))),
        }
    }
}
