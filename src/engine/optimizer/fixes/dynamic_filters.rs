//! Keeping a join from waiting for a partition that nobody reads.
//!
//! A join that makes a filter for its probing side starts only once all its partitions have been asked for rows. A partitioned
//! join above it does not ask where its own held side is empty, and the other partitions then wait for ever.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;

use crate::engine::optimizer::physical::Plan;

/// Takes the filter from each such join. Its readers keep one that lets all rows pass.
pub fn without_waits(node: Plan) -> Result<Transformed<Plan>> {
    let is_partitioned = |join: &&HashJoinExec| *join.partition_mode() == PartitionMode::Partitioned;
    let Some(upper) = node.downcast_ref().filter(is_partitioned) else { return Ok(Transformed::no(node)) };
    let probing = upper.right().clone().transform_down(|lower| {
        // From here on all partitions are read, or none.
        if lower.is::<RepartitionExec>() || lower.output_partitioning().partition_count() == 1 {
            return Ok(Transformed::new(lower, false, TreeNodeRecursion::Jump));
        }
        match lower.downcast_ref::<HashJoinExec>() {
            Some(join) if !lower.dynamic_expressions_produced().is_empty() => {
                join.builder().reset_state().build_exec().map(Transformed::yes)
            }
            _ => Ok(Transformed::no(lower)),
        }
    })?;
    let inputs = vec![upper.left().clone(), probing.data];
    Ok(Transformed::new_transformed(replace_children_if_necessary(node, inputs)?, probing.transformed))
}
