//! The walk that our analyzer rules share.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

/// What a node's expressions are evaluated in.
pub struct Surroundings {
    pub input: DFSchema,
    pub is_filter: bool,
}

/// Rewrites the expressions of each node, in subqueries too, in which some part `is_wanted`. They keep their names.
pub fn rewrite_expressions(
    plan: LogicalPlan,
    is_wanted: impl Fn(&Expr) -> Result<bool>,
    rewrite: impl Fn(Expr, &Surroundings) -> Result<Transformed<Expr>>,
) -> Result<LogicalPlan> {
    let search =
        |expr: &Expr| Ok(if expr.exists(&is_wanted)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    plan.transform_up_with_subqueries(|node| {
        if node.apply_expressions(search)? != TreeNodeRecursion::Stop {
            return Ok(Transformed::no(node));
        }
        let (input, is_filter) = (merge_schema(&node.inputs()), matches!(node, LogicalPlan::Filter(_)));
        let (surroundings, names) = (Surroundings { input, is_filter }, NamePreserver::new(&node));
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(rewrite(expr, &surroundings)?.update_data(|expr| name.restore(expr)))
        })
    })
    .data()
}

/// Whether an expression holds a subquery that is used as a value.
pub fn has_scalar_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::ScalarSubquery(_)))).unwrap_or(true)
}
