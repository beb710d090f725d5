//! Running a query's plan on the pool, and handing its rows back.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{Stream, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout_at};

use super::{Workers, timed_out};
use crate::engine::optimizer::physical::RunBy;
use crate::error::Error;

impl Workers {
    /// Makes a query's physical plan run on the pool.
    pub(in crate::engine) fn take_on(self: &Arc<Self>, mut plan: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        if plan.output_partitioning().partition_count() > 1 {
            plan = Arc::new(CoalescePartitionsExec::new(plan));
        }
        let workers = self.clone();
        RunBy::new("PooledExec", plan, move |input, partition, context| {
            // What runs on the pool already is maintenance, or part of a query that has its place.
            if workers.is_here() {
                return input.execute(partition, context);
            }
            let (schema, input, workers) = (input.schema(), input.clone(), workers.clone());
            let rows =
                async move { Ok::<_, DataFusionError>(start(workers, move || input.execute(partition, context))) };
            Ok(Box::pin(RecordBatchStreamAdapter::new(schema, stream::once(rows).try_flatten())))
        })
    }
}

/// Runs a query for as long as its stream is kept. Both ends watch the time: the pool may be too busy
/// to tell the reader, and the reader may have stopped asking.
fn start(
    workers: Arc<Workers>,
    execute: impl FnOnce() -> Result<SendableRecordBatchStream> + Send + 'static,
) -> impl Stream<Item = Result<RecordBatch>> {
    let limit = workers.pool.query_timeout.unwrap_or(Duration::MAX);
    let (deadline, too_late) = (sleep(limit).deadline(), move |_| timed_out("the query", limit));
    let ((sender, receiver), pool) = (mpsc::channel(2), workers.clone());
    let run = async move {
        let (_place, mut rows) = (pool.place().await?, execute()?);
        while let Some(batch) = rows.try_next().await?
            && sender.send(batch).await.is_ok()
        {}
        Ok::<_, DataFusionError>(())
    };
    let task = workers.work.spawn(async move { timeout_at(deadline, run).await.map_err(too_late)? });
    stream::try_unfold((receiver, task, workers), move |(mut receiver, task, workers)| async move {
        match timeout_at(deadline, receiver.recv()).await.map_err(too_late)? {
            Some(batch) => Ok(Some((batch, (receiver, task, workers)))),
            None => task.await.map_err(Error::from)?.map(|()| None),
        }
    })
}
