//! `count(DISTINCT x)` as a count of groups, which all threads share and which can spill.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, ident};
use datafusion::optimizer::OptimizerConfig;

use super::plans;

/// For a node whose aggregates all take the distinct values of one expression.
pub fn as_groups(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(node) = &plan else { return Ok(Transformed::no(plan)) };
    let distinct = |call: &Expr| match call.clone().unalias() {
        Expr::AggregateFunction(call)
            if call.params.distinct && call.params.filter.is_none() && call.params.order_by.is_empty() =>
        {
            Some(call)
        }
        _ => None,
    };
    let calls: Vec<AggregateFunction> = node.aggr_expr.iter().map(distinct).collect::<Option<_>>().unwrap_or_default();
    let value = match calls.first().map(|first| &first.params.args[..]) {
        Some([value]) if calls.iter().all(|call| call.params.args == calls[0].params.args) && !value.is_volatile() => {
            value.clone()
        }
        _ => return Ok(Transformed::no(plan)),
    };
    if matches!(&node.group_expr[..], [Expr::GroupingSet(_)]) {
        return Ok(Transformed::no(plan));
    }
    let (name, names) = (config.alias_generator().next("distinct\u{b7}"), node.schema.columns());
    let keys = node.group_expr.iter().cloned().chain([value.alias(&name)]).collect();
    let groups = Arc::new(LogicalPlan::Aggregate(Aggregate::try_new(node.input.clone(), keys, Vec::new())?));
    let (keys, results) = names.split_at(node.group_expr.len());
    let of_groups = |(mut call, result): (AggregateFunction, &datafusion::common::Column)| {
        (call.params.distinct, call.params.args) = (false, vec![ident(&name)]);
        plans::with_name(Expr::AggregateFunction(call), result.clone())
    };
    let (keys, calls) =
        (keys.iter().cloned().map(Expr::Column).collect(), calls.into_iter().zip(results).map(of_groups).collect());
    Ok(Transformed::yes(LogicalPlan::Aggregate(Aggregate::try_new(groups, keys, calls)?)))
}
