//! Keeping filters from being pushed to the wrong column, or past a node that they would change.
//!
//! DataFusion moves a filter to a node's input by the names of its columns, without their tables. Where two columns
//! share a name, as `a.id` and `b.id` do above a join, it can land on the other one. It also draws a random column anew
//! for the filter, and filters rows before a limit has counted them.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::engine::optimizer::physical::{Plan, is_join};

const MOST_SWELLING: usize = 32;

/// Runs the rule on each largest part of a plan in which it is sound.
pub fn in_parts(rule: &FilterPushdown, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
    below_boundaries(rule, &plan, options)?.map_or_else(|| rule.optimize(plan, options), Ok)
}

/// `None` if the whole plan is such a part, on which the rule has not run yet.
fn below_boundaries(rule: &FilterPushdown, plan: &Plan, options: &ConfigOptions) -> Result<Option<Plan>> {
    let inputs = plan.children();
    let done = inputs.iter().map(|input| below_boundaries(rule, input, options)).collect::<Result<Vec<_>>>()?;
    let is_random = |node: &ProjectionExec| node.expr().iter().any(|column| is_volatile(&column.expr));
    let is_boundary = repeats_a_name(&[plan])
        || (is_join(plan) && repeats_a_name(&inputs))
        || plan.downcast_ref().is_some_and(is_random)
        || (most_uses(plan) > 1 && swelling(plan) > MOST_SWELLING);
    if !is_boundary && done.iter().all(Option::is_none) {
        // A sort with a limit makes a filter of its own, which may go down.
        return plan.fetch().map(|_| rule.optimize(plan.clone(), options)).transpose();
    }
    let finish = |(input, done): (&Plan, Option<Plan>)| done.map_or_else(|| rule.optimize(input.clone(), options), Ok);
    let inputs = inputs.into_iter().zip(done).map(finish).collect::<Result<_>>()?;
    replace_children_if_necessary(plan.clone(), inputs).map(Some)
}

/// How many times larger a filter can become on its way down from a node. A chain of projections multiplies it at each step.
fn swelling(node: &Plan) -> usize {
    most_uses(node).saturating_mul(node.children().into_iter().map(swelling).max().unwrap_or(1))
}

/// How many columns one of a projection's expressions names at most, counting each use.
fn most_uses(node: &Plan) -> usize {
    fn uses(expr: &Arc<dyn PhysicalExpr>) -> usize {
        if expr.is::<Column>() { 1 } else { expr.children().into_iter().map(uses).sum() }
    }
    let columns = node.downcast_ref::<ProjectionExec>().map_or(&[][..], ProjectionExec::expr);
    columns.iter().map(|column| uses(&column.expr)).fold(1, usize::max)
}

fn repeats_a_name(nodes: &[&Plan]) -> bool {
    let (schemas, mut seen) = (Vec::from_iter(nodes.iter().map(|node| node.schema())), HashSet::new());
    !schemas.iter().flat_map(|schema| schema.fields()).all(|field| seen.insert(field.name()))
}
