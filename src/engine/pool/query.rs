//! Running a query's plan on the pool, and handing its rows back.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::{Stream, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout_at};

use super::{Workers, timed_out};
use crate::error::Error;

/// Plans as DataFusion does, for the pool.
#[derive(Debug)]
pub struct PooledPlanner(pub Arc<Workers>);

#[async_trait]
impl QueryPlanner for PooledPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, state: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let mut input = DefaultPhysicalPlanner::default().create_physical_plan(plan, state).await?;
        if !may_be_heavy(plan)? {
            return Ok(input);
        }
        if input.output_partitioning().partition_count() > 1 {
            input = Arc::new(CoalescePartitionsExec::new(input));
        }
        Ok(Arc::new(PooledExec { input, workers: self.0.clone() }))
    }
}

/// The values of a small insert must not queue behind heavy queries.
fn may_be_heavy(plan: &LogicalPlan) -> Result<bool> {
    use LogicalPlan::*;
    let mut is_heavy = false;
    plan.apply_with_subqueries(|node| {
        is_heavy |= !matches!(node, Values(_) | EmptyRelation(_) | Projection(_) | SubqueryAlias(_) | Explain(_));
        Ok(if matches!(node, Explain(_)) { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
    })?;
    Ok(is_heavy)
}

#[derive(Debug)]
struct PooledExec {
    input: Arc<dyn ExecutionPlan>,
    workers: Arc<Workers>,
}

impl ExecutionPlan for PooledExec {
    fn name(&self) -> &str {
        "PooledExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            input: children.pop().unwrap_or_else(|| self.input.clone()),
            workers: self.workers.clone(),
        }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // What runs on the pool already is maintenance, or part of a query that has its place.
        if self.workers.is_here() {
            return self.input.execute(partition, context);
        }
        let (input, workers) = (self.input.clone(), self.workers.clone());
        let rows =
            stream::once(
                async move { Ok::<_, DataFusionError>(start(workers, move || input.execute(partition, context))) },
            );
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.try_flatten())))
    }
}

impl DisplayAs for PooledExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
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
    let task = workers.spawn(async move { timeout_at(deadline, run).await.map_err(too_late)? });
    stream::try_unfold((receiver, task, workers), move |(mut receiver, task, workers)| async move {
        match timeout_at(deadline, receiver.recv()).await.map_err(too_late)? {
            Some(batch) => Ok(Some((batch, (receiver, task, workers)))),
            None => task.await.map_err(Error::from)?.map(|()| None),
        }
    })
}
