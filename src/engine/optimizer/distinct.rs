//! `count(DISTINCT x)` as a count of groups, which all threads share and which can spill.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, ident, lit, when};
use datafusion::optimizer::OptimizerConfig;

use super::plans;
use crate::engine::functions::aggregates::{self, LOW_BITS};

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
    let ty = value.get_type(node.input.schema())?;
    if ty.is_integer() && ty != DataType::UInt64 && calls.iter().all(|call| call.func == count_udaf()) {
        return by_blocks(node, value.cast_to(&DataType::Int64, node.input.schema())?, config).map(Transformed::yes);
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

/// For counts of integers: a group for each block of them, and then the sum of the blocks' counts.
fn by_blocks(node: &Aggregate, value: Expr, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    let [block, in_block, total] =
        ["block", "in_block", "total"].map(|name| config.alias_generator().next(&format!("{name}\u{b7}")));
    let high = BinaryExpr::new(value.clone().into(), Operator::BitwiseShiftRight, lit(i64::from(LOW_BITS)).into());
    let keys = node.group_expr.iter().cloned().chain([Expr::BinaryExpr(high).alias(block)]).collect();
    let count = aggregates::Aggregate::CountInBlock.udaf()?.call(vec![value]).alias(&in_block);
    let blocks = LogicalPlan::Aggregate(Aggregate::try_new(node.input.clone(), keys, vec![count])?);
    let keys = Vec::from_iter(plans::columns(&node.schema).take(node.group_expr.len()));
    let totals = Aggregate::try_new(blocks.into(), keys.clone(), vec![sum(ident(in_block)).alias(&total)])?;
    let count = when(ident(&total).is_not_null(), ident(&total)).otherwise(lit(0_i64))?;
    let columns = keys.into_iter().chain(node.aggr_expr.iter().map(|_| count.clone()));
    plans::project_as(LogicalPlan::Aggregate(totals), columns, &node.schema)
}
