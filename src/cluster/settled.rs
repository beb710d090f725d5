//! Nodes that the scheduler takes as they are.
//!
//! It would choose a hash join's sides and mode anew, after the nodes above have come to rely on its order and
//! partitioning. And it leaves a task no partitions of another task's side of a union, at which a sort panics.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, OrderingRequirements, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements, PlanProperties,
};

use super::Plan;
use super::joins::needs_one_task;

/// It behaves as the node within, and is of another type.
#[derive(Debug)]
pub struct Settled(pub Plan);

impl Settled {
    /// A node of a finished plan as it may go to the scheduler.
    pub fn around(node: Plan) -> Result<Plan> {
        let node = match node.children()[..] {
            [left, right] if needs_one_task(&node) && right.output_partitioning().partition_count() > 1 => {
                let whole = Arc::new(CoalescePartitionsExec::new(right.clone()));
                replace_children_if_necessary(node.clone(), vec![left.clone(), whole])?
            }
            _ if node.is::<HashJoinExec>() || node.is::<SortExec>() || needs_one_task(&node) => node.clone(),
            _ => return Ok(node),
        };
        Ok(Arc::new(Self(node)))
    }
}

impl ExecutionPlan for Settled {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.0.children()
    }

    /// The scheduler enforces these again, and would drop a merge that nothing asks for.
    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        match needs_one_task(&self.0) {
            true => InputDistributionRequirements::new(vec![Distribution::SinglePartition; 2]),
            false => self.0.input_distribution_requirements(),
        }
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        self.0.required_input_ordering()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        if children.last().is_some_and(|input| input.output_partitioning().partition_count() == 0) {
            return Ok(MemorySourceConfig::try_new_exec(&[], self.schema(), None)?);
        }
        Ok(Arc::new(Self(replace_children_if_necessary(self.0.clone(), children)?)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, context)
    }
}

impl DisplayAs for Settled {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}
