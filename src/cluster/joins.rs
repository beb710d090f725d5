//! Keeping joins right when their partitions run in different processes.
//!
//! A join may hold all of its left side beside each partition of its right. That is sound as long as the join
//! gives nothing for a left row on its own account: no task knows what the others have matched.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, Result};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};

use super::Plan;
use crate::engine::host::remote::Physical;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// Whether a join has to see all of its right side in one task.
pub fn needs_one_task(node: &Plan) -> bool {
    use JoinType::*;
    let follows_left = |kind| !matches!(kind, Inner | Right | RightSemi | RightAnti | RightMark);
    match node.downcast_ref::<HashJoinExec>() {
        Some(join) => *join.partition_mode() == PartitionMode::CollectLeft && follows_left(*join.join_type()),
        None => node.downcast_ref::<NestedLoopJoinExec>().is_some_and(|join| follows_left(*join.join_type())),
    }
}

/// DataFusion's rules, and after its choice of joins one that shares such joins out by their keys.
pub fn with_rule(rules: &[Rule]) -> Vec<Rule> {
    let ours = |rule: &Rule| {
        (rule.name() == JoinSelection::new().name())
            .then(|| Arc::new(Physical::EachNode("joins_by_keys", by_keys)) as Rule)
    };
    rules.iter().flat_map(|rule| [Some(rule.clone()), ours(rule)]).flatten().collect()
}

fn by_keys(node: Plan) -> Result<Transformed<Plan>> {
    match node.downcast_ref::<HashJoinExec>() {
        // For NOT IN, a NULL in any partition decides all rows.
        Some(join) if needs_one_task(&node) && !join.null_aware => {
            join.builder().with_partition_mode(PartitionMode::Partitioned).build_exec().map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    }
}
