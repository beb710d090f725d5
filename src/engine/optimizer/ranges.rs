//! Tests of a moment's date, year or start as tests of the moment itself, by which files can be pruned.
//!
//! `CAST(seen AS DATE) = '2026-03-08'` becomes `seen >= '2026-03-08' AND seen < '2026-03-09'`.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, lit};
use datafusion::optimizer::OptimizerConfig;

use super::typing::Typer;
use crate::common::stack;
use crate::engine::functions::{Clock, Function, Op, Part};
use crate::format::types::LeafType;
use crate::format::zones::Zone;

/// The most items of an `IN` that become ranges.
const MOST_RANGES: usize = 31;

pub fn in_filters(plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
    let schema = filter.input.schema().clone();
    plan.map_expressions(|test| of_test(test, Typer(&schema)))
}

/// For a test that only matters where it is true.
pub fn of_test(test: Expr, typer: Typer<'_>) -> Result<Transformed<Expr>> {
    match &test {
        Expr::BinaryExpr(binary) if binary.op.is_logic_operator() => {
            test.map_children(|side| stack::with(super::plans::STEP, || of_test(side, typer)))
        }
        Expr::BinaryExpr(binary) if let Some(range) = range(binary, typer) => Ok(Transformed::yes(range)),
        Expr::InList(list) if !list.negated && list.list.len() <= MOST_RANGES => {
            let equal =
                |item: &Expr| range(&BinaryExpr::new(list.expr.clone(), Operator::Eq, item.clone().into()), typer);
            let ranges = list.list.iter().map(equal).collect::<Option<Vec<_>>>();
            Ok(ranges
                .and_then(|ranges| ranges.into_iter().reduce(Expr::or))
                .map_or(Transformed::no(test), Transformed::yes))
        }
        _ => Ok(Transformed::no(test)),
    }
}

/// A function of a column that never falls, from the column's ticks to its own.
struct Rising<'a> {
    column: &'a Expr,
    ty: LeafType,
    of: Box<dyn Fn(i64) -> Option<i64> + 'a>,
    /// Whether it is NULL for an infinite moment.
    is_finite: bool,
    /// With a zone, `of` takes what its clocks show, and not the column's instant.
    zone: Option<Zone>,
    /// Whether its values are the starts of days.
    is_daily: bool,
}

fn rising<'a>(expr: &'a Expr, typer: Typer<'_>) -> Option<Rising<'a>> {
    let ty = |expr: &Expr| LeafType::of_exact(&typer.ty(expr).ok()?);
    let (op, moment, zone) = match Function::called_by(expr) {
        Some((Function { op: op @ Op::AtTimeZone, .. }, [moment, zone])) => {
            (op, moment, Zone::named(zone.as_literal()?.try_as_str()??))
        }
        Some((Function { op, .. }, [.., moment])) => (op, moment, None),
        _ => {
            return Some(Rising {
                column: expr,
                ty: ty(expr).filter(|_| expr.try_as_col().is_some())?,
                of: Box::new(Some),
                is_finite: false,
                zone: None,
                is_daily: false,
            });
        }
    };
    let (inner, clock) = (rising(moment, typer)?, Clock::of(ty(moment)?)?);
    let step: Box<dyn Fn(i64) -> Option<i64>> = match op {
        Op::Cast => Box::new(clock.converter(Clock::of(ty(expr)?)?)?),
        Op::Truncate(part) => Box::new(move |ticks| clock.truncate(*part, ticks)),
        Op::Part(Part::Year) => Box::new(move |ticks| clock.extract(Part::Year, ticks)),
        // Clocks go back within a day, but not from the start of one to the start of the next.
        Op::AtTimeZone => match (zone?, ty(expr)?.is_zoned()) {
            (_, false) if moment == inner.column => return Some(Rising { zone, ..inner }),
            (zone, false) if inner.is_daily => Box::new(move |instant| clock.local(zone, instant)),
            (zone, true) if inner.is_daily => Box::new(move |local| clock.instant(zone, local)),
            _ => return None,
        },
        _ => return None,
    };
    let is_daily =
        inner.is_daily || ty(expr)? == LeafType::Date || matches!(op, Op::Truncate(part) if part.nanos().is_none());
    Some(Rising {
        of: Box::new(move |ticks| step((inner.of)(ticks)?)),
        is_finite: matches!(op, Op::Part(_)),
        is_daily,
        ..inner
    })
}

fn range(BinaryExpr { left, op, right }: &BinaryExpr, typer: Typer<'_>) -> Option<Expr> {
    Function::called_by(left)?;
    let ScalarValue::Int64(Some(value)) = right.as_literal()?.cast_to(&LeafType::Int64.arrow()).ok()? else {
        return None;
    };
    let Rising { column, ty, of, is_finite, zone, .. } = rising(left, typer)?;
    let end = Clock::of(ty)?.infinity;
    // The first finite moment that passes a test of the function's value. One without a value is too far out.
    let first = |passes: &dyn Fn(i64) -> bool| {
        let (mut low, mut high) = (1 - end, end);
        while low < high {
            let middle = ((i128::from(low) + i128::from(high)) >> 1) as i64;
            (low, high) = if of(middle).map_or(middle > 0, passes) { (low, middle) } else { (middle + 1, high) };
        }
        (low.abs() < end - 1 && of(low).is_some() && of(low - 1).is_some())
            .then_some(low)
            .and_then(|first| zone.map_or(Some(first), |zone| zone.first_showing(first)))
    };
    let moment = |ticks: i64| match ty {
        LeafType::Date => Some(lit(ScalarValue::Date32(ticks.try_into().ok()))),
        _ => ScalarValue::from(ticks).cast_to(&ty.arrow()).ok().map(lit),
    };
    let (reaches, passes) = (first(&|own| own >= value)?, first(&|own| own > value)?);
    let (from, until) = match op {
        Operator::Eq => (Some(reaches), Some(passes)),
        Operator::GtEq => (Some(reaches), None),
        Operator::Gt => (Some(passes), None),
        Operator::LtEq => (None, Some(passes)),
        Operator::Lt => (None, Some(reaches)),
        _ => return None,
    };
    let (from, until) = (from.or(is_finite.then_some(1 - end)), until.or(is_finite.then_some(end)));
    let tests = [
        from.map(|from| Some(column.clone().gt_eq(moment(from)?))),
        until.map(|until| Some(column.clone().lt(moment(until)?))),
    ];
    tests.into_iter().flatten().collect::<Option<Vec<_>>>()?.into_iter().reduce(Expr::and)
}
