//! A window over the result of another. DataFusion takes adjacent windows for those of one query, and computes their
//! repeated expressions beneath them all.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::optimizer::OptimizerConfig;

use super::plans;

/// Puts a node between them.
pub fn keep_apart(mut node: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Window(upper) = &mut node else { return Ok(Transformed::no(node)) };
    let mut rows = &*upper.input;
    while let LogicalPlan::Window(lower) = rows {
        rows = &lower.input;
    }
    if upper.window_expr.iter().flat_map(Expr::column_refs).all(|column| rows.schema().has_column(column)) {
        return Ok(Transformed::no(node));
    }
    upper.input = plans::filter(LogicalPlan::clone(&upper.input), [lit(true)])?.into();
    Ok(Transformed::yes(node))
}
