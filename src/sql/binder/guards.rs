//! Keeping a `CASE` from evaluating a branch for rows that do not take it.
//!
//! DataFusion turns a boolean `CASE WHEN` into `AND` and `OR`, which evaluate both sides. It leaves
//! `CASE true WHEN` alone, so one with a part that can fail is spelled that way. So is one with many branches,
//! whose conditions would grow with their square.

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Case, Expr, ExprSchemable, LogicalPlan, lit};
use datafusion::optimizer::AnalyzerRule;

use crate::engine::rewrite_expressions;

const MANY_BRANCHES: usize = 32;

#[derive(Debug)]
pub struct GuardedCases;

impl AnalyzerRule for GuardedCases {
    fn name(&self) -> &str {
        "guarded_cases"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let is_wanted = |part: &Expr| Ok(is_long(part) || is_guard(part)?);
        rewrite_expressions(plan, is_wanted, |expr, at| {
            expr.transform_up(|mut part| {
                // A comparison with a literal is moved into the branches, and so makes any `CASE` boolean.
                let is_at_risk =
                    is_long(&part) || (is_guard(&part)? && matches!(part.get_type(&at.input), Ok(DataType::Boolean)));
                if is_at_risk && let Expr::Case(case) = &mut part {
                    case.expr = Some(lit(true).into());
                }
                Ok(Transformed::new_transformed(part, is_at_risk))
            })
        })
    }
}

fn is_long(expr: &Expr) -> bool {
    matches!(expr, Expr::Case(Case { expr: None, when_then_expr, .. }) if when_then_expr.len() > MANY_BRANCHES)
}

/// Whether this is a `CASE WHEN` in which something after the first test can fail.
fn is_guard(expr: &Expr) -> Result<bool> {
    let Expr::Case(Case { expr: None, when_then_expr, else_expr }) = expr else { return Ok(false) };
    let can_fail = |part: &Expr| {
        Ok(match part {
            Expr::BinaryExpr(binary) => binary.op.is_numerical_operators(),
            Expr::Cast(cast) => cast.expr.as_literal().is_none(),
            other => matches!(other, Expr::ScalarFunction(_) | Expr::Negative(_)),
        })
    };
    let mut guarded = when_then_expr.iter().flat_map(|(test, value)| [test, value]).skip(1).chain(else_expr);
    guarded.try_fold(false, |found, part| Ok(found || part.exists(can_fail)?))
}
