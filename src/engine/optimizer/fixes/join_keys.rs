//! Keeping DataFusion from losing a join's key, or its regard for NULL, when it takes a run of inner joins apart.
//!
//! It has one setting for NULLs in all the keys of the run, and forgets a key whose side names two tables. Such keys are
//! made part of the condition, and found again afterwards.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::OptimizerConfig;

use crate::engine::optimizer::plans;

/// The rule, for one node.
pub fn as_conditions(plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(join) = plan else { return Ok(Transformed::no(plan)) };
    let takes_nulls = join.null_equality == NullEquality::NullEqualsNull;
    let is_at_risk =
        |(left, right): &(Expr, Expr)| takes_nulls || [left, right].iter().any(|side| side.column_refs().len() != 1);
    Ok(match join.join_type == JoinType::Inner && join.on.iter().any(is_at_risk) {
        true => Transformed::yes(plans::without_keys(join, is_at_risk)),
        false => Transformed::no(LogicalPlan::Join(join)),
    })
}
