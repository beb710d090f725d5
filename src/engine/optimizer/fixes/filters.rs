//! Keeping DataFusion from pushing a filter where it means something else.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Expr, Filter, LogicalPlan, binary_expr, lit};
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use crate::engine::optimizer::plans;

/// How many parts a test may gain in one step.
const MOST_ADDED: usize = 100;

/// The rule, for one node.
pub fn push_down(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Filter(mut filter) = plan else {
        return if is_closed(&plan) { Ok(Transformed::no(plan)) } else { PushDownFilter::new().rewrite(plan, config) };
    };
    let mut tests = split_conjunction_owned(filter.predicate);
    while let LogicalPlan::Filter(Filter { predicate, input, .. }) = &*filter.input {
        tests.retain(|test| {
            test.is_volatile() || !datafusion::logical_expr::utils::split_conjunction(predicate).contains(&test)
        });
        tests.splice(..0, split_conjunction_owned(predicate.clone()));
        filter.input = input.clone();
    }
    // A random test is drawn once for each row of the node that it is above.
    let (staying, moving): (Vec<_>, Vec<_>) = tests
        .into_iter()
        .map(with_literal_right)
        .partition(|test| test.is_volatile() || is_closed(&filter.input) || would_swell(test, &filter.input));
    let below = match conjunction(moving) {
        Some(test) => {
            filter.predicate = test;
            PushDownFilter::new().rewrite(LogicalPlan::Filter(filter), config)?.data
        }
        None => Arc::unwrap_or_clone(filter.input),
    };
    plans::filter(below, staying).map(Transformed::yes)
}

/// Beneath a projection a test has a copy of an expression for each use of its column, and so can double at each step.
fn would_swell(test: &Expr, node: &LogicalPlan) -> bool {
    let LogicalPlan::Projection(node) = node else { return false };
    let added = |(column, uses): (&Column, usize)| {
        let expr = node.schema.maybe_index_of_column(column).map(|index| node.expr[index].clone().unalias());
        expr.map_or(0, |expr| uses * (parts(&expr) - 1))
    };
    test.column_refs_counts().into_iter().map(added).sum::<usize>() > MOST_ADDED
}

/// The rule that makes an outer join an inner one. It copies a test through any number of projections, unchecked.
pub fn narrow_outer_join(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
    let beneath = std::iter::successors(Some(&filter.input), |node| match &***node {
        LogicalPlan::Projection(node) => Some(&node.input),
        _ => None,
    });
    match beneath.take(3).any(|node| matches!(**node, LogicalPlan::Join(_))) {
        true => EliminateOuterJoin::new().rewrite(plan, config),
        false => Ok(Transformed::no(plan)),
    }
}

fn parts(expr: &Expr) -> usize {
    let mut count = 0;
    drop(plans::each_part(expr, &mut |_| {
        count += 1;
        false
    }));
    count
}

/// Whether no test may pass through a node.
fn is_closed(node: &LogicalPlan) -> bool {
    match node {
        // These have a row even if no row reaches them.
        LogicalPlan::Aggregate(groups) => matches!(&groups.group_expr[..], [] | [Expr::GroupingSet(_)]),
        LogicalPlan::Join(join) => join.filter.as_ref().is_some_and(Expr::is_volatile),
        // A cast has its column's name, and is taken for it.
        LogicalPlan::Window(_) => plans::any_part(
            node,
            |part| matches!(part, Expr::WindowFunction(call) if call.params.partition_by.iter().any(|key| matches!(key, Expr::Cast(_) | Expr::TryCast(_)))),
        ),
        _ => false,
    }
}

/// Tests of one column are weighed against each other as if each had its literal on the right, and none were NULL.
fn with_literal_right(test: Expr) -> Expr {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &test else { return test };
    match (left.as_literal(), op.swap(), right.as_literal()) {
        (Some(_), Some(swapped), None) => {
            with_literal_right(binary_expr(Expr::clone(right), swapped, Expr::clone(left)))
        }
        (_, _, Some(value)) if value.is_null() && op.returns_null_on_null() => lit(false),
        _ => test,
    }
}
