//! Keeping joins right when their partitions run in different processes.
//!
//! A join may hold all of its left side beside each partition of its right. That is sound as long as the join
//! gives nothing for a left row on its own account: no task knows what the others have matched.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, OrderingRequirements, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements, PlanProperties,
};

type Plan = Arc<dyn ExecutionPlan>;
type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// Whether a join has to see all of its right side in one task.
fn needs_one_task(node: &Plan) -> bool {
    use JoinType::*;
    let follows_left = |kind| !matches!(kind, Inner | Right | RightSemi | RightAnti | RightMark);
    match node.downcast_ref::<HashJoinExec>() {
        Some(join) => *join.partition_mode() == PartitionMode::CollectLeft && follows_left(*join.join_type()),
        None => node.downcast_ref::<NestedLoopJoinExec>().is_some_and(|join| follows_left(*join.join_type())),
    }
}

/// DataFusion's rules, and after its choice of joins one that shares such joins out by their keys.
pub fn with_rule(rules: &[Rule]) -> Vec<Rule> {
    let ours = |rule: &Rule| (rule.name() == JoinSelection::new().name()).then(|| Arc::new(ByKeys) as Rule);
    rules.iter().flat_map(|rule| [Some(rule.clone()), ours(rule)]).flatten().collect()
}

#[derive(Debug)]
struct ByKeys;

impl PhysicalOptimizerRule for ByKeys {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let by_keys = |node: Plan| match node.downcast_ref::<HashJoinExec>() {
            // For NOT IN, a NULL in any partition decides all rows.
            Some(join) if needs_one_task(&node) && !join.null_aware => {
                join.builder().with_partition_mode(PartitionMode::Partitioned).build_exec().map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        };
        plan.transform_up(by_keys).data()
    }

    fn name(&self) -> &str {
        "joins_by_keys"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// A join that the scheduler takes as it is. It would otherwise choose a hash join's sides and mode anew, after the
/// nodes above have come to rely on its order and partitioning.
#[derive(Debug)]
pub struct SettledJoin(pub Plan);

impl SettledJoin {
    /// A node of a finished plan as it may go to the scheduler.
    pub fn around(node: Plan) -> Result<Plan> {
        let join = match node.children()[..] {
            [left, right] if needs_one_task(&node) && right.output_partitioning().partition_count() > 1 => {
                let whole = Arc::new(CoalescePartitionsExec::new(right.clone()));
                replace_children_if_necessary(node.clone(), vec![left.clone(), whole])?
            }
            _ if node.is::<HashJoinExec>() || needs_one_task(&node) => node.clone(),
            _ => return Ok(node),
        };
        Ok(Arc::new(Self(join)))
    }
}

impl ExecutionPlan for SettledJoin {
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
        Ok(Arc::new(Self(replace_children_if_necessary(self.0.clone(), children)?)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, context)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.0.metrics()
    }
}

impl DisplayAs for SettledJoin {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}
