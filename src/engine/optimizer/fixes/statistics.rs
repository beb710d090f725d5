//! Answering only `count` from statistics. DataFusion's numbers of distinct values, and its bounds after a cast, claim
//! to be exact when they are not.

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_plan::aggregates::AggregateExec;

use crate::engine::optimizer::physical::Plan;

pub fn count_rows(plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    let asks_more = |node: &AggregateExec| {
        node.group_expr().is_empty()
            && node.aggr_expr().iter().any(|call| call.is_distinct() || call.fun().name() != "count")
    };
    match plan.exists(|node| Ok(node.downcast_ref().is_some_and(asks_more)))? {
        true => Ok(plan),
        false => AggregateStatistics::new().optimize(plan, options),
    }
}
