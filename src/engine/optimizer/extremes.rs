//! `min` and `max` of a table's columns, for which a row group can give its bounds in place of its rows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::union::UnionExec;

use super::physical::Plan;
use crate::engine::functions::builtin;
use crate::engine::read::scan::only_extremes;

pub fn from_bounds(node: Plan) -> Result<Transformed<Plan>> {
    let is_extreme = |call: &Arc<AggregateFunctionExpr>| {
        matches!(builtin::aggregate_name(call.fun()), Some("min" | "max"))
            && call.expressions().iter().all(|argument| argument.is::<Column>())
    };
    let Some(aggregate) = node.downcast_ref::<AggregateExec>().filter(|aggregate| {
        matches!(aggregate.mode(), AggregateMode::Partial | AggregateMode::Single)
            && aggregate.group_expr().is_true_no_grouping()
            && aggregate.filter_expr().iter().all(Option::is_none)
            && aggregate.aggr_expr().iter().all(is_extreme)
    }) else {
        return Ok(Transformed::no(node));
    };
    let input = of_scans(aggregate.input())?;
    replace_children_if_necessary(node, vec![input]).map(Transformed::yes)
}

fn of_scans(input: &Plan) -> Result<Plan> {
    if input.is::<UnionExec>() {
        let sides = input.children().into_iter().map(of_scans).collect::<Result<_>>()?;
        return replace_children_if_necessary(input.clone(), sides);
    }
    Ok(only_extremes(input).unwrap_or_else(|| input.clone()))
}
