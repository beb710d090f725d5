//! Keeping an order that tasks would not know of.
//!
//! A task lacks some sides of a union or reads them from a shuffle, and the order of a series is not encoded. The
//! rows are in order all the same, but a join or an aggregate that does not know it may not keep it, and the scheduler
//! would add sorts of its own. So the plan gets a sort there.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;

use super::Plan;
use crate::engine::host::remote::is_join;

/// A node whose inputs state each order that it relies on.
pub fn state_orders(node: Plan) -> Result<Transformed<Plan>> {
    if states_order(&node) {
        return Ok(Transformed::no(node));
    }
    let passes_on = node.output_ordering().is_some() && (is_join(&node) || node.is::<AggregateExec>());
    let needs = node.required_input_ordering().into_iter().zip(node.maintains_input_order());
    let inputs = node.children().into_iter().zip(needs).map(|(input, (required, is_kept))| {
        if required.is_some() || (passes_on && is_kept) { stated(input) } else { Ok(input.clone()) }
    });
    let inputs = inputs.collect::<Result<_>>()?;
    replace_children_if_necessary(node, inputs).map(Transformed::yes)
}

fn states_order(node: &Plan) -> bool {
    node.is::<SortExec>() || node.is::<SortPreservingMergeExec>()
}

/// The same rows, with a sort where their order comes from.
fn stated(rows: &Plan) -> Result<Plan> {
    match rows.equivalence_properties().output_ordering().filter(|_| !states_order(rows)) {
        None => Ok(rows.clone()),
        Some(order) if rows.is::<UnionExec>() || rows.children().is_empty() => {
            Ok(Arc::new(SortExec::new(order, rows.clone()).with_preserve_partitioning(true)))
        }
        Some(_) => {
            replace_children_if_necessary(rows.clone(), rows.children().into_iter().map(stated).collect::<Result<_>>()?)
        }
    }
}
