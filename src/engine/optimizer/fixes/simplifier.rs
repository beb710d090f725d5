//! Hiding from DataFusion's simplifier the shapes that it gets wrong.
//!
//! | Shape | What it would do |
//! |---|---|
//! | Two `IN` lists, or chains of `OR` that become them | Combines them as sets, and forgets that the value may be NULL |
//! | `x = 0.0` | Makes it part of a list, which does not find `-0.0` |
//! | `CASE WHEN` | Makes `AND` and `OR` of it, which evaluate a branch for rows that do not take it |
//! | The pattern of `~` | Makes `.*` true for NULL, and a backslash an escape |
//! | The operands of an exclusive or | Cancels two equal ones, though they may be NULL |
//!
//! Each cycle of the simplifier can make new such shapes, so they are hidden anew before each.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, lit,
};
use datafusion::optimizer::OptimizerConfig;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use crate::common::stack;
use crate::engine::optimizer::plans::{self, STEP};
use crate::error::bail;

const CYCLES: usize = 3;

/// The rule, for one node.
pub fn of_node(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let is_plain = |part: &Expr| matches!(part, Expr::Column(_) | Expr::Literal(..) | Expr::Alias(_));
    if !plans::any_part(&plan, |part| !is_plain(part)) {
        return Ok(Transformed::no(plan));
    }
    let context = SimplifyContext::builder()
        .with_schema(plans::input_schema(&plan)?)
        .with_config_options(config.options())
        .with_query_execution_start_time(config.query_execution_start_time());
    // The sides of a join's keys must stay where they are.
    let (context, reorders, names) =
        (context.build(), !matches!(plan, LogicalPlan::Join(_)), NamePreserver::new(&plan));
    plan.map_expressions(|expr| match expr {
        Expr::Column(_) | Expr::Literal(..) | Expr::GroupingSet(_) => Ok(Transformed::no(expr)),
        _ => {
            let name = names.save(&expr);
            Ok(simplify(ExprSimplifier::new(context.clone()).with_canonicalize(reorders), expr)?
                .update_data(|expr| name.restore(expr)))
        }
    })
}

pub fn simplify(simplifier: ExprSimplifier, mut expr: Expr) -> Result<Transformed<Expr>> {
    let (simplifier, mut is_changed) = (simplifier.with_max_cycles(1), false);
    for _ in 0..CYCLES {
        let (cycle, _) = simplifier.simplify_with_cycle_count_transformed(hidden(expr, None)?)?;
        expr = cycle.data.transform_up(shown).data()?;
        is_changed |= cycle.transformed;
        if !cycle.transformed {
            break;
        }
    }
    Ok(Transformed::new_transformed(expr, is_changed))
}

fn is_zero(expr: &Expr) -> bool {
    matches!(expr.as_literal(), Some(ScalarValue::Float64(Some(0.0)) | ScalarValue::Float32(Some(0.0))))
}

fn may_become_list(expr: &Expr) -> bool {
    match expr {
        Expr::Not(inner) => may_become_list(inner),
        Expr::BinaryExpr(binary) => binary.op == Operator::Or || is_zero(&binary.left) || is_zero(&binary.right),
        other => matches!(other, Expr::InList(_)),
    }
}

/// What an expression is an operand of.
#[derive(Clone, Copy, PartialEq)]
enum Parent {
    Not,
    Or,
}

fn hidden(expr: Expr, parent: Option<Parent>) -> Result<Expr> {
    let own = match &expr {
        Expr::Not(_) => Some(Parent::Not),
        Expr::BinaryExpr(binary) if binary.op == Operator::Or => Some(Parent::Or),
        _ => None,
    };
    let is_shielded =
        may_become_list(&expr) && parent != Some(Parent::Not) && (own, parent) != (Some(Parent::Or), Some(Parent::Or));
    let mut expr = expr.map_children(|child| stack::with(STEP, || hidden(child, own)).map(Transformed::yes))?.data;
    let conceal = |operand: &mut Expr| *operand = OPAQUE.call(vec![std::mem::take(operand)]);
    match &mut expr {
        Expr::Case(case) if case.expr.is_none() => case.expr = Some(lit(true).into()),
        Expr::BinaryExpr(binary) if binary.op == Operator::BitwiseXor => {
            [&mut *binary.left, &mut binary.right].into_iter().for_each(conceal)
        }
        Expr::BinaryExpr(binary) => {
            use Operator::*;
            if matches!(binary.op, RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch) {
                conceal(&mut binary.right);
            }
        }
        _ => {}
    }
    Ok(if is_shielded { SHIELD.call(vec![expr]) } else { expr })
}

fn shown(mut expr: Expr) -> Result<Transformed<Expr>> {
    match &mut expr {
        Expr::ScalarFunction(call) if call.func.inner().is::<Identity>() => expr = call.args.pop().unwrap_or_default(),
        Expr::Case(case) if case.expr.as_deref() == Some(&lit(true)) => case.expr = None,
        _ => {}
    }
    Ok(Transformed::yes(expr))
}

/// Keeps what lies around an expression from seeing its shape.
static SHIELD: LazyLock<ScalarUDF> = LazyLock::new(|| Identity(Signature::any(1, Volatility::Immutable)).into());
/// Also keeps it from being taken for a constant, or for equal to another.
static OPAQUE: LazyLock<ScalarUDF> = LazyLock::new(|| Identity(Signature::any(1, Volatility::Volatile)).into());

#[derive(Debug, PartialEq, Eq, Hash)]
struct Identity(Signature);

impl ScalarUDFImpl for Identity {
    fn name(&self) -> &str {
        "hidden"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        bail!(Internal, "the type of a hidden expression follows from its field")
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        datafusion::common::utils::take_function_args(self.name(), call.arg_fields).map(|[only]| Arc::clone(only))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        datafusion::common::utils::take_function_args(self.name(), call.args).map(|[only]| only)
    }
}
