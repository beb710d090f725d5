//! What a statement gave, and batches that are read one at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Field, Schema, SchemaRef};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use pyo3::prelude::*;
use rowlake::datafusion::dataframe::DataFrame;
use rowlake::{Error, ErrorKind, Output, Result, binding};
use tokio::sync::{Mutex, mpsc};
use tokio::task::AbortHandle;

use crate::call::Call;
use crate::errors::awaited;
use crate::lake::Handle;
use crate::process::Held;
use crate::table::Table;

enum Source {
    Frame(Box<DataFrame>),
    Batches(Vec<RecordBatch>),
}

#[pyclass(frozen, module = "rowlake._native")]
pub struct Query {
    source: Held<(Arc<Source>, Handle)>,
    schema: SchemaRef,
    /// The rows that a write changed.
    #[pyo3(get)]
    changed: Option<u64>,
    #[pyo3(get)]
    has_rows: bool,
}

impl Query {
    pub fn new(output: Output, handle: &Handle) -> Result<Self> {
        let (schema, source, changed) = match output {
            Output::Rows(frame) => {
                let fields = frame.schema().fields().iter().map(|field| Field::clone(field).with_nullable(true));
                (Schema::new(Vec::from_iter(fields)).into(), Source::Frame(frame), None)
            }
            Output::Changed(count) => {
                let rows =
                    RecordBatch::try_from_iter([("count", Arc::new(UInt64Array::from(vec![count])) as ArrayRef)])?;
                (rows.schema(), Source::Batches(vec![rows]), Some(count))
            }
            _ => (Schema::empty().into(), Source::Batches(Vec::new()), None),
        };
        Ok(Self { has_rows: matches!(source, Source::Frame(_)), source: handle.hold(source.into()), schema, changed })
    }

    /// Runs it when it is first polled. Each batch has rows, and the query's own schema.
    fn run(&self, source: Arc<Source>, handle: &Handle) -> BoxStream<'static, Result<RecordBatch>> {
        let (schema, is_closed) = (self.schema.clone(), handle.owner.0.is_closed());
        let start = async move {
            Ok::<_, Error>(match &*source {
                // Nothing keeps its snapshot's files any more.
                Source::Frame(_) if is_closed => {
                    return Err(binding::error(
                        ErrorKind::Unavailable,
                        "the lake is closed; read a result before closing it",
                    ));
                }
                Source::Frame(frame) => DataFrame::clone(frame).execute_stream().await?.map_err(Error::from).boxed(),
                Source::Batches(batches) => stream::iter(batches.clone()).map(Ok).boxed(),
            })
        };
        let pass = async |batch: RecordBatch| {
            // Rows that are always ready would keep a cancellation from being seen.
            tokio::task::consume_budget().await;
            Ok((batch.num_rows() > 0).then_some(batch))
        };
        let batches = stream::once(start).try_flatten().try_filter_map(pass);
        batches.map(move |batch| labelled(&batch?, &schema)).boxed()
    }
}

/// A batch's fields may differ from its query's in details, and a consumer of the C interface reads it by the query's.
fn labelled(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let exactly = CastOptions { safe: false, ..CastOptions::default() };
    let columns = batch.columns().iter().zip(schema.fields()).map(|(array, field)| match field.data_type() {
        same if same == array.data_type() => Ok(array.clone()),
        other => cast_with_options(array, other, &exactly),
    });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)?)
}

#[pymethods]
impl Query {
    /// Its columns, without rows.
    fn empty(&self) -> Table {
        Table { schema: self.schema.clone(), batches: Vec::new() }
    }

    /// Runs it, to its end or until it has given so many rows.
    fn collect(&self, py: Python<'_>, limit: Option<usize>) -> PyResult<Call> {
        let (source, handle) = self.source.get(py)?;
        let (mut rest, mut table, mut left) =
            (self.run(source.clone(), handle), self.empty(), limit.unwrap_or(usize::MAX));
        Ok(handle.call(async move |_| {
            while left > 0
                && let Some(batch) = rest.try_next().await?
            {
                let batch = if batch.num_rows() > left { batch.slice(0, left) } else { batch };
                left -= batch.num_rows();
                table.batches.push(batch);
            }
            Ok(table)
        }))
    }

    fn read(&self, py: Python<'_>) -> PyResult<Reader> {
        let (source, handle) = self.source.get(py)?;
        Ok(Reader::new(self.run(source.clone(), handle).map_ok(|batch| Item(batch, 0, false)).boxed(), handle))
    }
}

/// Rows, and for changes their snapshot and whether they are its last.
pub struct Item(pub RecordBatch, pub i64, pub bool);

/// An end and an error are never taken, and so are reported again.
type Next = Result<Option<Item>>;

struct Inbox {
    receiver: mpsc::Receiver<Next>,
    next: Option<Next>,
}

struct Pump {
    inbox: Arc<Mutex<Inbox>>,
    task: AbortHandle,
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A task stays a batch ahead. Waiting for the next one and taking it are two steps, so a wait that is cancelled loses nothing.
#[pyclass(frozen, module = "rowlake._native")]
pub struct Reader(Held<(Pump, Handle)>);

impl Reader {
    pub fn new(mut items: BoxStream<'static, Result<Item>>, handle: &Handle) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        let task = handle.process().runtime.spawn(async move {
            let end = awaited(async {
                while let Some(item) = items.try_next().await? {
                    if sender.send(Ok(Some(item))).await.is_err() {
                        break;
                    }
                }
                Ok(None)
            });
            let end = end.await;
            drop(items);
            drop(sender.send(end).await);
        });
        Self(
            handle
                .hold(Pump { inbox: Arc::new(Mutex::new(Inbox { receiver, next: None })), task: task.abort_handle() }),
        )
    }
}

#[pymethods]
impl Reader {
    /// Waits for the next batch, and says whether there is one.
    fn ready(&self, py: Python<'_>) -> PyResult<Call> {
        let inbox = self.0.get(py)?.0.inbox.clone();
        let ready = async move {
            let Inbox { receiver, next } = &mut *inbox.lock().await;
            if next.is_none() {
                *next = receiver.recv().await;
            }
            let next = next.as_ref().ok_or_else(|| binding::error(ErrorKind::Cancelled, "the query was cancelled"))?;
            next.as_ref().map(Option::is_some).map_err(Error::clone)
        };
        Ok(Call::new(self.0.process, ready).light(true))
    }

    /// The batch that is ready, unless another thread has taken it.
    fn take(&self, py: Python<'_>) -> PyResult<Option<(Table, i64, bool)>> {
        let inbox = self.0.get(py)?.0.inbox.try_lock();
        let next = inbox.ok().and_then(|mut inbox| inbox.next.take_if(|next| matches!(next, Ok(Some(_)))));
        let Some(Ok(Some(Item(rows, snapshot, is_last)))) = next else { return Ok(None) };
        Ok(Some((Table { schema: rows.schema(), batches: vec![rows] }, snapshot, is_last)))
    }

    /// Stops the work. Batches that it has not made are then an error to wait for.
    fn close(&self, py: Python<'_>) {
        if self.0.process.is_current()
            && let Ok((pump, _)) = self.0.get(py)
        {
            pump.task.abort();
        }
    }
}
