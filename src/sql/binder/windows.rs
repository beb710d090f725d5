//! Window functions: the window of a call, and the nodes that compute a query's calls.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::{Expr, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::sql::sqlparser::ast::{self, Ident, NamedWindowDefinition, NamedWindowExpr, WindowSpec, WindowType};

use super::Scope;
use super::relation::{Relation, all_local, bound};
use super::scope::{Layer, typer};
use super::select::Outputs;
use crate::engine::functions::builtin::RANKS;
use crate::engine::optimizer::plans::{self, NameGenerator};
use crate::engine::optimizer::{constant, this_moment};
use crate::error::{Result, bail, error};
use crate::format::types::LeafType;

/// A window with what it takes from the named one that it builds on.
fn complete(own: &WindowSpec, known: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(name) = &own.window_name else { return Ok(own.clone()) };
    let base = named(name, known)?;
    if !own.partition_by.is_empty()
        || (!own.order_by.is_empty() && !base.order_by.is_empty())
        || (base.window_frame.is_some() && (own.window_frame.is_some() || !own.order_by.is_empty()))
    {
        bail!(Invalid, "a window that builds on {name} can only add an order or a frame that {name} lacks");
    }
    Ok(WindowSpec {
        order_by: [base.order_by, own.order_by.clone()].concat(),
        window_frame: own.window_frame.clone().or(base.window_frame),
        ..base
    })
}

fn named(name: &Ident, known: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let is_it = |window: &NamedWindowDefinition| window.0.value.eq_ignore_ascii_case(&name.value);
    let index = known.iter().position(is_it).ok_or_else(|| error!(Invalid, "window {name} is not defined"))?;
    if known[index + 1..].iter().any(is_it) {
        bail!(Invalid, "window {name} is defined twice");
    }
    crate::common::stack::with(plans::STEP, || match &known[index].1 {
        NamedWindowExpr::NamedWindow(other) => named(other, &known[..index]),
        NamedWindowExpr::WindowSpec(own) => complete(own, &known[..index]),
    })
}

impl Scope<'_> {
    pub(super) async fn window(&self, over: &WindowType) -> Result<(Vec<Expr>, Vec<SortExpr>, WindowFrame)> {
        let known = self
            .layers()
            .find_map(|layer| if let Layer::Clause(clause) = layer { Some(clause.windows) } else { None })
            .unwrap_or_default();
        let window = match over {
            WindowType::WindowSpec(own) => complete(own, known)?,
            WindowType::NamedWindow(name) => named(name, known)?,
        };
        let (partition, mut order) =
            (self.exprs(&window.partition_by).await?, self.sort_keys(&window.order_by, None).await?);
        let is_end = |bound: &WindowFrameBound| bound.is_unbounded() || *bound == WindowFrameBound::CurrentRow;
        let mut frame = window.window_frame;
        let bounds =
            frame.as_mut().map_or([None, None], |frame| [Some(&mut frame.start_bound), frame.end_bound.as_mut()]);
        for bound in bounds {
            if let Some(
                ast::WindowFrameBound::Preceding(Some(distance)) | ast::WindowFrameBound::Following(Some(distance)),
            ) = bound
            {
                **distance = self.distance(distance).await?;
            }
        }
        let frame = match frame.map(WindowFrame::try_from).transpose()? {
            Some(frame)
                if !(order.is_empty()
                    && frame.units == WindowFrameUnits::Range
                    && [&frame.start_bound, &frame.end_bound].into_iter().all(is_end)) =>
            {
                frame
            }
            _ => WindowFrame::new((!order.is_empty()).then_some(false)),
        };
        frame.regularize_order_bys(&mut order)?;
        Ok((partition, order, frame))
    }

    /// A frame's bound as the literal that DataFusion takes.
    async fn distance(&self, given: &ast::Expr) -> Result<ast::Expr> {
        let value = self.expr(given).await?;
        let is_number = typer().ty(&value)?.is_numeric();
        let value = typer().to_leaf(value, if is_number { LeafType::Varchar } else { LeafType::Interval })?;
        match constant(value, &this_moment())? {
            Some(ScalarValue::IntervalMonthDayNano(Some(span)))
                if span.months >= 0 && span.days >= 0 && span.nanoseconds >= 0 =>
            {
                let text = format!("{} months {} days {} nanoseconds", span.months, span.days, span.nanoseconds);
                Ok(ast::Expr::Interval(ast::Interval {
                    value: ast::Expr::value(ast::Value::SingleQuotedString(text)).into(),
                    leading_field: None,
                    leading_precision: None,
                    last_field: None,
                    fractional_seconds_precision: None,
                }))
            }
            Some(ref number)
                if let Some(Some(digits)) = number.try_as_str()
                    && !digits.starts_with('-') =>
            {
                Ok(ast::Expr::value(ast::Value::Number(digits.to_owned(), false)))
            }
            _ => bail!(Invalid, "a frame's bound must be a constant, and neither negative nor NULL: {given}"),
        }
    }
}

fn parameters(call: &Expr) -> Option<&WindowFunctionParams> {
    if let Expr::WindowFunction(call) = call { Some(&call.params) } else { None }
}

/// Adds a node for each window that the outputs use.
pub(super) fn compute(mut rows: Relation, outputs: &mut Outputs, names: &NameGenerator) -> Result<Relation> {
    let mut windows: Vec<(Vec<Expr>, Vec<Expr>)> = Vec::new();
    for given in outputs.find(|part| parameters(part).is_some())? {
        let mut call = given
            .clone()
            .map_children(|operand| {
                super::expr::check_in_row(&operand, "a window function")?;
                Ok(datafusion::common::tree_node::Transformed::no(operand))
            })?
            .data;
        if let Expr::WindowFunction(call) = &mut call
            && call.params.order_by.is_empty()
            && !RANKS.contains(&call.fun.name())
        {
            call.params.order_by = typer().sort_keys(rows.order.clone())?;
        }
        let keys = |call| parameters(call).map(|own| (&own.partition_by, &own.order_by));
        match windows.iter().position(|(_, calls)| calls.first().and_then(keys) == keys(&call)) {
            Some(index) => (windows[index].0.push(given), windows[index].1.push(call)).0,
            None => windows.push((vec![given], vec![call])),
        }
    }
    for (given, calls) in windows {
        let (own, calls) =
            (rows.plan.schema().fields().len(), names.all_named(all_local(calls, rows.plan.schema())?).0);
        (rows.plan, rows.is_sorted) = (plans::window(rows.plan, calls)?, false);
        outputs.replace(&given, &Vec::from_iter(bound(rows.plan.schema()).skip(own)))?;
    }
    Ok(rows)
}
