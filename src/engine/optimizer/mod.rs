//! From a logical plan to the plan that runs.
//!
//! A plan is first given its meaning: [`typing`] picks each expression's type and function, [`keys`] makes equal values
//! group and sort together, and [`subqueries`] become joins. That much runs whatever the settings. The [`rules`] then
//! only make it faster, with [`fixes`] around those of DataFusion's that would also change its answer.

pub mod direct;
mod distinct;
mod extremes;
pub mod fixes;
mod grouping;
pub mod joins;
pub mod keys;
pub mod once;
pub mod pacing;
mod paths;
pub mod physical;
pub mod plans;
mod ranges;
pub mod rules;
pub mod sets;
mod subqueries;
pub mod typing;
mod windows;

use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DFSchemaRef, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use crate::format::batches;
use typing::Typer;

static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(|| {
    let mut options = ConfigOptions::new();
    rules::fix_settings(&mut options);
    Arc::new(options)
});

/// An expression outside any plan, as a query would have it. Its `now()` is the start of the statement.
pub fn simplified(expr: Expr, columns: &DFSchemaRef, statement: &ExecutionProps) -> Result<Expr> {
    let context = SimplifyContext::builder()
        .with_schema(columns.clone())
        .with_config_options(statement.config_options.clone().unwrap_or_else(|| OPTIONS.clone()))
        .with_query_execution_start_time(statement.query_execution_start_time);
    let simplifier = ExprSimplifier::new(context.build());
    let typed = simplifier.coerce(Typer(columns).all_typed(expr)?, columns)?;
    Ok(fixes::simplifier::simplify(simplifier, typed)?.data)
}

/// As [`simplified`], for a test that only matters where it is true.
pub fn condition(test: Expr, columns: &DFSchemaRef, statement: &ExecutionProps) -> Result<Expr> {
    Ok(ranges::of_test(simplified(test, columns, statement)?, Typer(columns))?.data)
}

/// A statement that begins now.
pub fn this_moment() -> ExecutionProps {
    let mut statement = ExecutionProps::new();
    statement.mark_start_execution(OPTIONS.clone());
    statement
}

/// An expression outside any plan, ready to evaluate.
pub fn compile(expr: Expr, columns: &DFSchemaRef, statement: &ExecutionProps) -> Result<Arc<dyn PhysicalExpr>> {
    let expr = simplified(expr, columns, statement)?;
    create_physical_expr(&expr, columns, statement, &PhysicalPlanningContext::default())
}

/// Whether an expression has one value, whatever the row.
pub fn is_constant(expr: &Expr) -> bool {
    let varies = |part: &Expr| {
        let is_given = matches!(
            part,
            Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::Placeholder(_) | Expr::LambdaVariable(_)
        );
        let is_folded = matches!(part, Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_));
        Ok(is_given || is_folded || part.is_volatile_node() || plans::subquery_of(part).is_some())
    };
    expr.exists(varies).is_ok_and(|varies| !varies)
}

/// The value of an expression that [`is_constant`].
pub fn constant(expr: Expr, statement: &ExecutionProps) -> Result<Option<ScalarValue>> {
    match expr {
        Expr::Literal(value, _) => Ok(Some(value)),
        _ if !is_constant(&expr) => Ok(None),
        _ => evaluate(expr, statement).map(Some),
    }
}

/// The value of an expression that names no column and has no subquery.
pub fn evaluate(expr: Expr, statement: &ExecutionProps) -> Result<ScalarValue> {
    let none = Arc::new(DFSchema::empty());
    let value = compile(expr, &none, statement)?.evaluate(&batches::new(none.inner().clone(), Vec::new(), 1)?)?;
    ScalarValue::try_from_array(&value.into_array(1)?, 0)
}
