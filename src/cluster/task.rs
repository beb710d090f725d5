//! How an executor runs one task.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::execution_plans::ShuffleWriterExec;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use futures::StreamExt;

use super::{Plan, failure};
use crate::engine::host::remote::RunBy;
use crate::format::batches;

/// Ballista's own engine, whose tasks write no more than their rows, and fail in words that the session reads.
#[derive(Default)]
pub struct Tasks(DefaultExecutionEngine);

impl ExecutionEngine for Tasks {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        plan: Plan,
        folder: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        Ok(Arc::new(Task(self.0.create_query_stage_exec(
            job,
            stage,
            task,
            partitions,
            with_own_buffers(plan)?,
            folder,
            config,
        )?)))
    }
}

/// It leaves out the reports that only Ballista's adaptive planner reads.
#[derive(Debug)]
struct Task(Arc<dyn QueryStageExecutor>);

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

#[async_trait]
impl QueryStageExecutor for Task {
    async fn execute_query_stage(&self, task: usize, context: Arc<TaskContext>) -> Result<Vec<ShuffleWritePartition>> {
        self.0.execute_query_stage(task, context).await.map_err(failure::report)
    }

    /// None. If two tasks of a stage report those of different nodes, as the sides of a union may, the scheduler
    /// counts the second as done and forgets its rows.
    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        Vec::new()
    }
}

/// A joined row's strings point into those of the whole other side, all of which would be written with each batch.
/// Ballista copies them out only where it shuffles by keys.
fn with_own_buffers(stage: Plan) -> Result<Plan> {
    let [rows] = stage.children()[..] else { return Ok(stage) };
    if !stage.is::<ShuffleWriterExec>() {
        return Ok(stage);
    }
    let copied = RunBy::new("CompactingExec", rows.clone(), |rows, partition, task| {
        let copy =
            |batch: Result<RecordBatch>| batch.and_then(|batch| Ok(batches::compact(batch.schema_ref(), &[&batch])?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(rows.schema(), rows.execute(partition, task)?.map(copy))))
    });
    replace_children_if_necessary(stage, vec![copied])
}
