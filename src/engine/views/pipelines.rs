//! Plans that are made once, and run over each change.
//!
//! Most deltas only filter, project and total a few rows of one table, and planning that takes far longer than running it. So
//! such a plan is kept with a stand-in for its table, and each run puts the changed rows in that place.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{EmptyRecordBatchStream, ExecutionPlanProperties, execute_stream};
use parking_lot::Mutex;

use super::plan::{Rows, as_rows_of, physical, run};
use crate::engine::optimizer::physical::Plan;
use crate::error::Result;
use crate::format::table::Table;

/// Runs a view's small deltas, on one core.
pub struct Pipelines {
    state: SessionState,
    task: Arc<TaskContext>,
    /// Two logical plans are equal whatever rows their scans stand for.
    plans: Mutex<HashMap<LogicalPlan, Plan>>,
}

impl Pipelines {
    pub fn new(mut state: SessionState) -> Self {
        state.config_mut().options_mut().execution.target_partitions = 1;
        Self { task: state.task_ctx(), state, plans: Mutex::default() }
    }

    pub async fn run(&self, plan: LogicalPlan, into: &Arc<Table>) -> Result<Rows> {
        let Some(scan) = only_scan(&plan) else { return run(&self.state, plan, into).await };
        let (changed, known) = (source_as_provider(&scan.source)?, self.plans.lock().get(&plan).cloned());
        let pipeline = match known {
            Some(known) => known,
            None => {
                let model = over_stand_in(plan.clone(), changed.schema())?;
                let pipeline = physical(&self.state, model.clone()).await?;
                self.plans.lock().insert(model, pipeline.clone());
                pipeline
            }
        };
        // The optimizer may have found that no row can pass.
        let Some(stand_in) = stand_in_of(&pipeline) else { return run(&self.state, plan, into).await };
        let columns = stand_in.projection().as_deref().map(<[usize]>::to_vec);
        let mut rows = changed.scan(&self.state, columns.as_ref(), &[], None).await?;
        if rows.output_partitioning().partition_count() != 1 {
            rows = Arc::new(CoalescePartitionsExec::new(rows));
        }
        // Each node above it is made anew, and so keeps nothing from another run.
        let fill = |node: Plan| {
            Ok(if node.is::<StreamingTableExec>() { Transformed::yes(rows.clone()) } else { Transformed::no(node) })
        };
        Ok(as_rows_of(execute_stream(pipeline.transform_up(fill).data()?, self.task.clone())?, into))
    }
}

/// The scan of a plan in which no node has two inputs.
fn only_scan(plan: &LogicalPlan) -> Option<&TableScan> {
    match (plan, &plan.inputs()[..]) {
        (LogicalPlan::TableScan(scan), _) => Some(scan),
        (_, [input]) => only_scan(input),
        _ => None,
    }
}

fn stand_in_of(plan: &Plan) -> Option<&StreamingTableExec> {
    match plan.children()[..] {
        [input] => stand_in_of(input),
        _ => plan.downcast_ref(),
    }
}

fn over_stand_in(plan: LogicalPlan, schema: SchemaRef) -> Result<LogicalPlan> {
    let source =
        provider_as_source(Arc::new(StreamingTable::try_new(schema.clone(), vec![Arc::new(StandIn(schema))])?));
    let replace = |node: LogicalPlan| match node {
        LogicalPlan::TableScan(scan) => {
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source: source.clone(), ..scan })))
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(plan.transform_up(replace).data()?)
}

/// Rows of which the optimizer knows nothing.
#[derive(Debug)]
struct StandIn(SchemaRef);

impl PartitionStream for StandIn {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(EmptyRecordBatchStream::new(self.0.clone()))
    }
}
