//! From the plan that DataFusion has made of a statement back to what its text means in a session.
//!
//! | In the text | In DataFusion's plan |
//! |---|---|
//! | Operands of different types | Casts that it has chosen, which are taken out again |
//! | `0.5` | A double |
//! | `TIMESTAMP`, `TIME` | Nanoseconds |
//! | `AT TIME ZONE` | A cast to that zone |
//! | `INTERSECT`, `EXCEPT` | A join in which NULLs are equal |
//! | A CTE | A copy of its plan for each use |
//!
//! What cannot be told apart from something else is refused.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinConstraint, JoinType, NullEquality, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Aggregate, Cast, Distinct, Expr, Join, LogicalPlan, Operator, TryCast, lit};
use parking_lot::Mutex;

use super::enclosed::Enclosed;
use super::{ordered, refusal};
use crate::engine::optimizer::once;
use crate::engine::optimizer::plans::{self, NameGenerator};
use crate::engine::optimizer::sets::{self, SetOperation};
use crate::engine::optimizer::typing::{self, Typer, number, plain_field};
use crate::error::{Error, ErrorKind};
use crate::format::types::LeafType;

/// A double with more digits may not be the number that was written.
const EXACT_DIGITS: usize = 15;

/// The one field of each type that written casts have. Its address tells them from those that DataFusion adds later, and
/// changes nothing about a host's own statements.
static WRITTEN: LazyLock<Mutex<HashSet<FieldRef>>> = LazyLock::new(Mutex::default);

#[derive(Debug)]
pub struct WrittenCasts;

fn marked(mut expr: Expr) -> Result<Transformed<Expr>> {
    let Expr::Cast(Cast { field, .. }) = &mut expr else { return Ok(Transformed::no(expr)) };
    let mut written = WRITTEN.lock();
    written.insert(field.clone());
    *field = written.get(field).unwrap_or(field).clone();
    drop(written);
    Ok(Transformed::yes(expr))
}

impl FunctionRewrite for WrittenCasts {
    fn name(&self) -> &str {
        "rowlake_written_casts"
    }

    fn rewrite(&self, expr: Expr, _: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        marked(expr)
    }
}

/// For a plan that no analysis has seen, all of whose casts are written.
pub fn as_written(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| node.map_expressions(|expr| expr.transform_up(marked))).data()
}

pub fn meaning(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    let recover = || {
        check_merged_columns(&plan)?;
        check_zones(&plan, options)?;
        let names = NameGenerator::default();
        let plan = with_one_run(plan)?
            .transform_up_with_subqueries(|node| {
                ordered::check_sort_keys(&node)?;
                as_set_operation(node.map_expressions(|expr| expr.transform_up(without_unit))?.data, &names)
            })
            .data()?;
        let plan = typing::plans::typed(plan, &|part, typer| of_part(part, typer, options))?;
        // A view has the session's meaning already.
        plan.transform_up_with_subqueries(|node| with_view(node)?.transform_data(ordered::with_order_of_rows)).data()
    };
    recover().map_err(|error| match Error::from(error) {
        error if error.kind() == ErrorKind::Unsupported && !error.to_string().contains("session_with") => {
            error.clone().reworded(format!("{error}; try Lake::session_with")).into()
        }
        error => error.into(),
    })
}

fn with_view(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &node {
        LogicalPlan::TableScan(scan) if let Some(view) = Enclosed::view_of(scan) => {
            let all = Vec::from_iter(plans::columns(view.schema()));
            let columns = scan
                .projection
                .as_ref()
                .map_or(all.clone(), |indices| indices.iter().map(|index| all[*index].clone()).collect());
            plans::project_as(view, columns, &scan.projected_schema).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    }
}

/// DataFusion adds days or a time of day as a duration, which it makes by a product.
fn without_unit(part: Expr) -> Result<Transformed<Expr>> {
    Ok(match &part {
        Expr::Cast(cast)
            if let (DataType::Duration(_), Expr::BinaryExpr(product)) = (cast.field.data_type(), &*cast.expr)
                && product.op == Operator::Multiply
                && !is_written(cast) =>
        {
            Transformed::yes(Expr::clone(&product.left))
        }
        _ => Transformed::no(part),
    })
}

fn decimal(float: f64) -> Option<ScalarValue> {
    let digits = if float.fract() == 0.0 { format!("{float:.1}") } else { float.to_string() };
    let significant = digits
        .trim_start_matches(['-', '0', '.'])
        .trim_end_matches(['0', '.'])
        .bytes()
        .filter(u8::is_ascii_digit)
        .count();
    number(&digits).filter(|value| value.data_type().is_decimal() && significant <= EXACT_DIGITS && float.abs() < 1e15)
}

fn of_part(part: Expr, typer: Typer<'_>, options: &ConfigOptions) -> Result<Expr> {
    let is_long = |expr: &Expr| matches!(expr, Expr::Literal(ScalarValue::Float64(Some(float)), _) if (1e-20..1e38).contains(&float.abs()) && decimal(*float).is_none());
    // A double still has every integer of 15 digits.
    let is_huge =
        |expr: &Expr| matches!(expr, Expr::Literal(ScalarValue::Float64(Some(float)), _) if float.abs() >= 1e15);
    let loses_digits = |literal: &Expr, met: &DataType| {
        is_long(literal) && (met.is_decimal() || (met.is_integer() && is_huge(literal)))
    };
    let meets = |literal: &Expr, other: &Expr| typer.ty(other).is_ok_and(|ty| loses_digits(literal, &ty));
    let long_number = || Err(refusal(format_args!("a decimal literal of more than {EXACT_DIGITS} digits")).into());
    match part {
        Expr::Literal(ScalarValue::Float64(Some(float)), None) => Ok(decimal(float).map_or(part, lit)),
        Expr::Cast(cast) if !is_written(&cast) => Ok(*cast.expr),
        Expr::Cast(Cast { expr, field }) if loses_digits(&expr, field.data_type()) => long_number(),
        Expr::Cast(Cast { expr, field })
            if let DataType::Timestamp(TimeUnit::Nanosecond, zone) = field.data_type().clone() =>
        {
            match zone.as_deref() {
                Some(zone) if Some(zone) != options.execution.time_zone.as_deref() => {
                    typer.at_time_zone(*expr, lit(zone))
                }
                _ => {
                    let (to, mut value) = (in_microseconds(&expr, &field, typer)?, *expr);
                    // It may have been written as TIMESTAMPTZ, to which an offset in the text matters.
                    if options.execution.time_zone.is_none()
                        && typer.ty(&value)?.is_string()
                        && matches!(to.data_type(), DataType::Timestamp(TimeUnit::Microsecond, _))
                    {
                        value = typer.to_leaf(value, LeafType::TimestampTz)?;
                    }
                    Ok(Expr::Cast(Cast::new_from_field(value.into(), to)))
                }
            }
        }
        Expr::Cast(Cast { expr, field }) if *field.data_type() == DataType::Time64(TimeUnit::Nanosecond) => {
            Ok(Expr::Cast(Cast::new_from_field(expr.clone(), in_microseconds(&expr, &field, typer)?)))
        }
        Expr::TryCast(TryCast { expr, field })
            if matches!(field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)) =>
        {
            Ok(Expr::TryCast(TryCast::new_from_field(expr.clone(), in_microseconds(&expr, &field, typer)?)))
        }
        Expr::BinaryExpr(binary) => match (binary.op, &*binary.right) {
            (Operator::BitwiseXor, _) => Err(refusal("the operator ^").into()),
            (Operator::IsDistinctFrom | Operator::IsNotDistinctFrom, Expr::BinaryExpr(rest))
                if rest.op.is_logic_operator() =>
            {
                Err(refusal("AND or OR after IS DISTINCT FROM, without brackets around that test,").into())
            }
            (Operator::BitwiseOr, Expr::BinaryExpr(rest)) if rest.op == Operator::BitwiseAnd => {
                Err(refusal("the operator & after |").into())
            }
            _ if meets(&binary.left, &binary.right) || meets(&binary.right, &binary.left) => long_number(),
            _ => Ok(Expr::BinaryExpr(binary)),
        },
        Expr::Alias(alias)
            if alias.expr.as_literal().is_some()
                && alias.name.strip_prefix('_').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit())) =>
        {
            Err(refusal("a number with _ in it").into())
        }
        Expr::AggregateFunction(_) if part.contains_outer() && !part.any_column_refs() => {
            Err(refusal("an aggregate of an outer query's columns").into())
        }
        other => Ok(other),
    }
}

fn is_written(cast: &Cast) -> bool {
    let is_of_grouping = cast.expr.column_refs().iter().any(|column| column.name == Aggregate::INTERNAL_GROUPING_ID);
    is_of_grouping || WRITTEN.lock().get(&cast.field).is_some_and(|known| Arc::ptr_eq(known, &cast.field))
}

/// A value that has nanoseconds keeps them.
fn in_microseconds(value: &Expr, to: &FieldRef, typer: Typer<'_>) -> Result<FieldRef> {
    let fraction =
        value.as_literal().and_then(|text| text.try_as_str()??.rsplit_once('.')).map_or("", |(_, fraction)| fraction);
    let is_finer = fraction.bytes().take_while(u8::is_ascii_digit).count() > 6
        || matches!(
            typer.ty(value)?,
            DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Time64(TimeUnit::Nanosecond)
        );
    Ok(match to.data_type() {
        DataType::Timestamp(_, zone) if !is_finer => {
            plain_field(DataType::Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into())))
        }
        DataType::Time64(_) if !is_finer => plain_field(DataType::Time64(TimeUnit::Microsecond)),
        _ => to.clone(),
    })
}

fn as_set_operation(node: LogicalPlan, names: &NameGenerator) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(Join {
        left,
        right,
        on,
        filter: None,
        join_type,
        null_equality: NullEquality::NullEqualsNull,
        ..
    }) = &node
    else {
        return Ok(Transformed::no(node));
    };
    let operation = match join_type {
        _ if [left, right].iter().any(|side| side.schema().fields().len() != on.len()) => {
            return Ok(Transformed::no(node));
        }
        JoinType::LeftSemi => SetOperation::Intersect,
        JoinType::LeftAnti => SetOperation::Except,
        _ => return Ok(Transformed::no(node)),
    };
    let (rows, all) =
        if let LogicalPlan::Distinct(Distinct::All(rows)) = &**left { (rows, false) } else { (left, true) };
    // The casts that this adds are to stay, unlike those that DataFusion has chosen within the two sides.
    let combined = sets::combine(LogicalPlan::clone(rows), operation, all, LogicalPlan::clone(right), names)?;
    let mark = |node: LogicalPlan| match node == **rows || node == **right {
        true => Ok(Transformed::new(node, false, TreeNodeRecursion::Jump)),
        false => node.map_expressions(|expr| expr.transform_up(marked)),
    };
    combined.transform_down(mark).data().map(Transformed::yes)
}

/// Equal plans under one name may be a CTE's. Running them once is right either way, unless they are random.
fn with_one_run(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut copies = HashMap::<LogicalPlan, usize>::new();
    plans::any_node(&plan, &mut |node| {
        if matches!(node, LogicalPlan::SubqueryAlias(alias) if !matches!(*alias.input, LogicalPlan::TableScan(_))) {
            *copies.entry(node.clone()).or_default() += 1;
        }
        false
    });
    let mut shared = HashMap::new();
    for (copy, _) in copies.into_iter().filter(|(copy, count)| *count > 1 && !plans::names_outer(copy, |_| true)) {
        if plans::any_node(&copy, &mut |node| plans::any_part(node, Expr::is_volatile_node)) {
            return Err(refusal("a random query that is read twice").into());
        }
        shared.insert(copy.clone(), once::repeatable(copy));
    }
    let replace = |node: LogicalPlan| match shared.get(&node).filter(|run| once::Once::of(run).is_some()) {
        Some(run) => Ok(Transformed::new(run.clone(), true, TreeNodeRecursion::Jump)),
        None => Ok(Transformed::no(node)),
    };
    if shared.is_empty() { Ok(plan) } else { plan.transform_down_with_subqueries(replace).data() }
}

/// DataFusion takes a column that `USING` merges for the left side's, and under `*` for that of the side whose name sorts
/// first. In an outer join either can be NULL.
fn check_merged_columns(plan: &LogicalPlan) -> Result<()> {
    let mut pairs: Vec<(JoinType, Column, Column)> = Vec::new();
    plans::any_node(plan, &mut |node| {
        if let LogicalPlan::Join(Join { on, join_type, join_constraint: JoinConstraint::Using, .. }) = node
            && join_type.is_outer()
        {
            let column = |key: &Expr| key.column_refs().into_iter().next().cloned();
            pairs.extend(on.iter().filter_map(|(left, right)| Some((*join_type, column(left)?, column(right)?))));
        }
        false
    });
    let is_unclear = |node: &LogicalPlan, (kind, left, right): &(JoinType, Column, Column)| {
        let names = |column: &Column| {
            plans::any_part(
                node,
                |part| matches!(part, Expr::Column(own) | Expr::OuterReferenceColumn(_, own) if own == column),
            )
        };
        let is_merging = matches!(node, LogicalPlan::Join(join) if join.join_constraint == JoinConstraint::Using && names(left) && names(right));
        let is_starred = matches!(node, LogicalPlan::Projection(_)) && right < left && names(right) && !names(left);
        !is_merging && ((*kind != JoinType::Left && names(left)) || (*kind != JoinType::Right && is_starred))
    };
    match plans::any_node(plan, &mut |node| pairs.iter().any(|pair| is_unclear(node, pair))) {
        true => Err(refusal("naming a column that USING or NATURAL merges in an outer join").into()),
        false => Ok(()),
    }
}

/// Unless the host has set a time zone, DataFusion has one type for `TIMESTAMP` and `TIMESTAMPTZ`. It is then not known
/// which way `AT TIME ZONE` is to take a value that the statement itself has given one of them.
fn check_zones(plan: &LogicalPlan, options: &ConfigOptions) -> Result<()> {
    let zone_of = |part: &Expr| match part {
        Expr::Cast(chosen) if !is_written(chosen) => None,
        Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) => match field.data_type() {
            DataType::Timestamp(TimeUnit::Nanosecond, zone) => Some(zone.is_some()),
            _ => None,
        },
        _ => None,
    };
    let is_unclear = |expr: &Expr| {
        let mut found = false;
        plans::each_deep_part(expr, &mut |part, _| {
            found |= zone_of(part) == Some(false);
            found
        });
        found
    };
    let makes_column = |node: &LogicalPlan| {
        let is_moment = |field: &FieldRef| matches!(field.data_type(), DataType::Timestamp(..));
        !matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_) | LogicalPlan::Sort(_))
            && node.schema().fields().iter().any(is_moment)
            && node.expressions().iter().any(is_unclear)
    };
    let mut is_ambiguous = |node: &LogicalPlan| {
        plans::any_part(node, |part| {
            zone_of(part) == Some(true)
                && (is_unclear(part) || node.inputs().iter().any(|input| plans::any_node(input, &mut { makes_column })))
        })
    };
    match options.execution.time_zone.is_none() && plans::any_node(plan, &mut is_ambiguous) {
        true => Err(refusal("AT TIME ZONE after a cast to a timestamp or such a literal").into()),
        false => Ok(()),
    }
}
