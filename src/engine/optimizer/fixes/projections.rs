//! Keeping DataFusion from dropping a key or a projection that it takes for needless.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, FunctionalDependencies, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use crate::engine::optimizer::plans;

/// The rule, for a whole plan.
pub fn optimize(mut plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let has_keys = |node: &LogicalPlan| !node.schema().functional_dependencies().is_empty();
    let is_at_risk = &mut |node: &LogicalPlan| {
        repeats_itself(node) || matches!(node, LogicalPlan::Aggregate(groups) if has_keys(&groups.input))
    };
    if plans::any_node(&plan, is_at_risk) {
        plan = plan.transform_up_with_subqueries(|node| without_keys(parted(node)?).map(Transformed::yes)).data()?;
    }
    OptimizeProjections::new().rewrite(plan, config)
}

/// Two projections with the same expressions are taken for one, though `a + 1 AS a` twice adds two.
fn repeats_itself(node: &LogicalPlan) -> bool {
    let LogicalPlan::Projection(upper) = node else { return false };
    let LogicalPlan::Projection(lower) = &*upper.input else { return false };
    let is_repeated = |(expr, name): (&Expr, datafusion::common::Column)| {
        expr.try_as_col().is_none()
            && lower.schema.maybe_index_of_column(&name).is_some_and(|index| lower.expr[index] == *expr)
    };
    upper.expr.iter().zip(upper.schema.columns()).any(is_repeated)
}

fn parted(mut node: LogicalPlan) -> Result<LogicalPlan> {
    if repeats_itself(&node)
        && let LogicalPlan::Projection(upper) = &mut node
    {
        upper.input = plans::filter(LogicalPlan::clone(&upper.input), [lit(true)])?.into();
    }
    Ok(node)
}

/// What is unique beneath a join or an `unnest` is taken for unique above it, and other keys of a grouping are dropped.
fn without_keys(mut node: LogicalPlan) -> Result<LogicalPlan> {
    let schema = match &mut node {
        LogicalPlan::Projection(node) => &mut node.schema,
        LogicalPlan::Aggregate(node) => &mut node.schema,
        LogicalPlan::Window(node) => &mut node.schema,
        LogicalPlan::Join(node) => &mut node.schema,
        LogicalPlan::Union(node) => &mut node.schema,
        LogicalPlan::Unnest(node) => &mut node.schema,
        LogicalPlan::SubqueryAlias(node) => &mut node.schema,
        LogicalPlan::RecursiveQuery(node) => &mut node.schema,
        LogicalPlan::TableScan(node) => &mut node.projected_schema,
        _ => return Ok(node),
    };
    if !schema.functional_dependencies().is_empty() {
        *schema = Arc::new(DFSchema::clone(schema).with_functional_dependencies(FunctionalDependencies::empty())?);
    }
    Ok(node)
}
