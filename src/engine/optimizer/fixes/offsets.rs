//! Keeping the sort beneath an `OFFSET`. DataFusion drops it where its keys are not selected, and skips other rows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::Distribution;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use crate::engine::optimizer::physical::Plan;

pub fn require_order(node: Plan) -> Result<Transformed<Plan>> {
    if node.is::<GlobalLimitExec>() { node.map_children(of_input) } else { Ok(Transformed::no(node)) }
}

fn of_input(input: Plan) -> Result<Transformed<Plan>> {
    match input.downcast_ref::<SortExec>() {
        Some(sort) if sort.fetch().is_none() => {
            let order = Some(sort.expr().clone().into());
            Ok(Transformed::yes(Arc::new(OutputRequirementExec::new(
                input,
                order,
                Distribution::SinglePartition,
                None,
            ))))
        }
        None if input.is::<ProjectionExec>() => input.map_children(of_input),
        _ => Ok(Transformed::no(input)),
    }
}
