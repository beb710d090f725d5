//! Sorting rows as they are pushed, with DataFusion's sort, which spills to disk.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;

use crate::engine::Memory;
use crate::engine::optimizer::physical::reading;
use crate::engine::runtime::deep;
use crate::error::{Result, error};
use crate::format::batches;

pub type Sorted = BoxStream<'static, Result<RecordBatch>>;

pub struct Sorter {
    input: mpsc::Sender<RecordBatch>,
    schema: SchemaRef,
    batch_bytes: usize,
    /// Drives the sort until it has its first rows, which is once the input has ended.
    task: Option<SpawnedTask<Result<Sorted>>>,
}

/// Rows that are merged from string views keep all their sources' buffers alive, which no pool
/// counts. So the sort gets plain strings.
fn without_views(schema: &Schema) -> SchemaRef {
    let plain = |field: &arrow::datatypes::FieldRef| match field.data_type() {
        DataType::Utf8View => (**field).clone().with_data_type(DataType::LargeUtf8),
        _ => (**field).clone(),
    };
    Arc::new(Schema::new(schema.fields().iter().map(plain).collect::<Vec<_>>()))
}

/// The rows in a schema's types, and in buffers of their own.
fn convert(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch
        .columns()
        .iter()
        .zip(schema.fields())
        .map(|(values, field)| arrow::compute::cast(values, field.data_type()));
    batches::compact(
        schema,
        &[&batches::new(schema.clone(), columns.collect::<Result<Vec<ArrayRef>, _>>()?, batch.num_rows())?],
    )
}

fn rows_within(bytes: usize, batch: &RecordBatch) -> usize {
    (bytes / batches::value_bytes(batch).div_ceil(batch.num_rows().max(1)).max(1)).clamp(1, 8192)
}

impl Sorter {
    /// For rows like `sample`, by the columns at some positions.
    pub fn new(
        memory: &Memory,
        sample: &RecordBatch,
        keys: impl Iterator<Item = (usize, SortOptions)>,
    ) -> Result<Self> {
        let (given, batch_bytes, (input, pushed)) = (sample.schema(), memory.batch_bytes(), mpsc::channel(2));
        let schema = without_views(&given);
        let key = |(index, options): (usize, SortOptions)| {
            PhysicalSortExpr::new(Arc::new(Column::new(schema.field(index).name(), index)), options)
        };
        let order = LexOrdering::new(keys.map(key)).ok_or_else(|| error!(Internal, "a sort needs a key"))?;
        let pushed =
            stream::unfold(pushed, async |mut pushed: mpsc::Receiver<_>| Some((Ok(pushed.recv().await?), pushed)));
        let rows = reading(Box::pin(RecordBatchStreamAdapter::new(schema.clone(), pushed)));
        let config = memory.config(Default::default()).with_batch_size(rows_within(batch_bytes, sample));
        let context = TaskContext::default().with_session_config(config).with_runtime(memory.for_sorting_a_write()?);
        let sorted = SortExec::new(order, rows).execute(0, Arc::new(context))?;
        let mut sorted = deep::with_room_for(&schema, sorted.map(move |batch| convert(&batch?, &given)))?;
        let task =
            SpawnedTask::spawn(async move { Ok(stream::iter(sorted.try_next().await?.map(Ok)).chain(sorted).boxed()) });
        Ok(Self { input, schema, batch_bytes, task: Some(task) })
    }

    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let step = rows_within(self.batch_bytes, &batch);
        for start in (0..batch.num_rows()).step_by(step) {
            // The sort counts all of a buffer that a batch shares against its pool.
            let piece = convert(&batch.slice(start, step.min(batch.num_rows() - start)), &self.schema)?;
            if self.input.send(piece).await.is_err() {
                return outcome(self.task.take()).await.and(Err(error!(Internal, "the sort ended early")));
            }
        }
        Ok(())
    }

    pub async fn finish(self) -> Result<Sorted> {
        drop(self.input);
        outcome(self.task).await
    }
}

async fn outcome(task: Option<SpawnedTask<Result<Sorted>>>) -> Result<Sorted> {
    task.ok_or_else(|| error!(Internal, "the sort has failed"))?.await?
}
