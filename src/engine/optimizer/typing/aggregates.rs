//! Calls of aggregates and of window functions.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::{
    AggregateFunction, AggregateFunctionParams, WindowFunction, WindowFunctionParams,
};
use datafusion::logical_expr::{
    AggregateUDF, Expr, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, lit, when,
};

use super::Typer;
use super::common::{MICROSECONDS, Purpose, exactly};
use super::numbers::{Digits, number};
use crate::engine::functions::aggregates::{Aggregate, INEXACT_IN_GROUPS};
use crate::engine::functions::builtin;
use crate::engine::optimizer::{constant, this_moment};
use crate::error::{bail, error};
use crate::format::types::LeafType::{self, *};

/// DataFusion's other aggregates would ignore the word.
const TAKE_DISTINCT: &str = "count min max array_agg string_agg bool_and bool_or bit_and bit_or bit_xor approx_distinct \
    var var_pop stddev stddev_pop any_value first_value last_value";

/// No frame reaches further, and DataFusion adds it to a row's position.
const MOST_ROWS: u64 = 1 << 60;

/// A call of an aggregate, in a window or not.
struct Call {
    function: Arc<AggregateUDF>,
    args: Vec<Expr>,
    is_distinct: bool,
    order: Vec<SortExpr>,
}

impl Typer<'_> {
    pub fn sort_keys(self, keys: Vec<SortExpr>) -> Result<Vec<SortExpr>> {
        keys.into_iter().map(|key| Ok(SortExpr { expr: self.sort_key(key.expr)?, ..key })).collect()
    }

    fn filter(self, filter: Option<Box<Expr>>) -> Result<Option<Box<Expr>>> {
        filter.map(|test| self.condition(*test).map(Box::new)).transpose()
    }

    pub(super) fn aggregate(self, AggregateFunction { func, params }: AggregateFunction) -> Result<Expr> {
        let call = self.of_aggregate(Call {
            function: func,
            args: params.args,
            is_distinct: params.distinct,
            order: params.order_by,
        })?;
        // With DISTINCT the order must be by the argument itself.
        let mut order_by = if call.is_distinct { call.order } else { self.sort_keys(call.order)? };
        // A key that is repeated decides nothing, and DataFusion fails on it.
        let mut seen = Vec::new();
        order_by.retain(|key| !seen.contains(&key.expr) && (seen.push(key.expr.clone()), true).1);
        let params =
            AggregateFunctionParams { args: call.args, order_by, filter: self.filter(params.filter)?, ..params };
        Ok(Expr::AggregateFunction(AggregateFunction { func: call.function, params }))
    }

    fn of_aggregate(self, mut call: Call) -> Result<Call> {
        if Aggregate::of(&call.function).is_some() {
            return Ok(call);
        }
        let name = builtin::aggregate_name(&call.function).unwrap_or_default();
        if let ("regr_avgy", [value, other]) | ("regr_avgx", [other, value]) = (name, &call.args[..]) {
            let paired = when(other.clone().is_not_null(), self.to_leaf(value.clone(), Float64)?).end()?;
            return Ok(Call { function: Aggregate::Avg(Float64).udaf()?, args: vec![paired], ..call });
        }
        if let Some((aggregate, input)) = self.own_aggregate(name, &call)? {
            let value = self.to_leaf(call.args.swap_remove(0), input)?;
            return Ok(Call { function: aggregate.udaf()?, args: vec![value], order: Vec::new(), ..call });
        }
        if name == "grouping" {
            return Ok(call);
        }
        call.args = self.arguments(&*call.function, call.args)?;
        if call.is_distinct && !name.is_empty() {
            if !TAKE_DISTINCT.split_whitespace().any(|known| known == name) {
                bail!(Unsupported, "DISTINCT is not supported in {name}");
            }
            let keys = call.args.iter().map(|argument| self.key(argument.clone())).collect::<Result<Vec<_>>>()?;
            for key in &mut call.order {
                key.expr = call
                    .args
                    .iter()
                    .zip(&keys)
                    .find(|(argument, _)| **argument == key.expr)
                    .map_or(&key.expr, |(_, key)| key)
                    .clone();
            }
            call.args = keys;
        }
        // An infinity leaves no covariance, wherever among the rows it comes.
        if name.starts_with("covar") {
            let or_nan = |value: Expr| self.all_typed(value.clone() * lit(0.0) + value);
            call.args = call.args.into_iter().map(or_nan).collect::<Result<_>>()?;
            call.function = Aggregate::Plain(name.to_owned()).udaf()?;
        }
        // Run backwards, the first two forget to turn their result round. For many groups at once, corr loses its digits.
        if (call.is_distinct && !call.order.is_empty() && ["array_agg", "string_agg"].contains(&name))
            || INEXACT_IN_GROUPS.contains(&name)
        {
            call.function = Aggregate::Plain(name.to_owned()).udaf()?;
        }
        Ok(call)
    }

    /// Ours for one of DataFusion's, and the type that it takes.
    fn own_aggregate(self, name: &str, call: &Call) -> Result<Option<(Aggregate, LeafType)>> {
        let [value, rest @ ..] = &call.args[..] else { return Ok(None) };
        let ty = match self.leaf(value)? {
            None if self.ty(value)?.is_null() && !["min", "max"].contains(&name) => Int64,
            None => return Ok(None),
            Some(Variant) if ["min", "max"].contains(&name) => {
                bail!(Invalid, "there is no function {name}(VARIANT); cast its argument")
            }
            Some(ty) => ty,
        };
        let is_integer = ty.arrow().is_integer();
        let (digits, is_summable) = (Digits::of(ty), ty.is_number() || ty == Interval);
        Ok(Some(match (name, rest, digits) {
            ("sum", [], Some(digits)) if ty.arrow().is_unsigned_integer() => (Aggregate::Sum(UInt64), digits.decimal()),
            ("sum", [], _) if is_integer => (Aggregate::Sum(Int64), Int64),
            ("sum", [], _) if ty.is_wide() => (Aggregate::Sum(Int128), Int128),
            ("sum", [], Some(digits)) => (Aggregate::Sum(Digits { whole: digits.whole + 10, ..digits }.decimal()), ty),
            ("sum", [], _) if ty.is_float() => (Aggregate::Sum(Float64), Float64),
            ("sum", [], _) if ty == Interval => (Aggregate::Sum(ty), ty),
            ("avg", [], _) if is_integer && ty != UInt64 => (Aggregate::Avg(Float64), Int64),
            ("avg", [], Some(digits)) if matches!(ty, Decimal { .. }) => (Aggregate::Avg(digits.average()), ty),
            ("avg", [], _) if ty.is_number() => (Aggregate::Avg(Float64), Float64),
            ("avg", [], _) if ty == Interval => (Aggregate::Avg(ty), ty),
            ("min", [], _) if ty.is_float() || ty == Interval => (Aggregate::Min, ty),
            ("max", [], _) if ty.is_float() || ty == Interval => (Aggregate::Max, ty),
            ("median", [], Some(digits)) if matches!(ty, Decimal { .. }) && digits.whole + digits.scale < 38 => {
                (percentile(0.5, false, Some(Digits { scale: digits.scale + 1, ..digits }.decimal())), ty)
            }
            ("median", [], _) if is_summable => (percentile(0.5, false, Some(continuous(ty))), continuous(ty)),
            ("percentile_cont", [fraction], _) if is_summable => {
                (self.percentile(fraction, &call.order, Some(continuous(ty)))?, continuous(ty))
            }
            _ => return Ok(None),
        }))
    }

    /// With `between`, one that interpolates.
    pub fn percentile(self, fraction: &Expr, order: &[SortExpr], between: Option<LeafType>) -> Result<Aggregate> {
        let given = constant(self.to_leaf(fraction.clone(), Float64)?, &this_moment())?;
        match given {
            Some(ScalarValue::Float64(Some(fraction @ 0.0..=1.0))) => {
                Ok(percentile(fraction, order.first().is_some_and(|key| !key.asc), between))
            }
            _ => Err(error!(Invalid, "a percentile must be one constant from 0 to 1").into()),
        }
    }

    pub(super) fn window(self, WindowFunction { fun, params }: WindowFunction) -> Result<Expr> {
        let WindowFunctionParams { mut args, mut partition_by, order_by, window_frame, filter, .. } = params;
        let (window_frame, order_by) = self.frame(window_frame, order_by)?;
        let fun = match fun {
            WindowFunctionDefinition::AggregateUDF(function) => {
                let call =
                    self.of_aggregate(Call { function, args, is_distinct: params.distinct, order: Vec::new() })?;
                args = call.args;
                let slides = !window_frame.start_bound.is_unbounded();
                let needs_plain = |name: &&str| {
                    ["array_agg", "string_agg"].contains(name) || (slides && (params.distinct || *name != "count"))
                };
                match builtin::aggregate_name(&call.function).filter(needs_plain) {
                    Some(name) => Aggregate::Plain(name.to_owned()).udaf()?.into(),
                    None => call.function.into(),
                }
            }
            WindowFunctionDefinition::WindowUDF(function) => {
                if params.distinct || filter.is_some() {
                    bail!(Invalid, "{} is no aggregate, and so takes no DISTINCT or FILTER", function.name());
                }
                let count = match function.name() {
                    "ntile" => args.first(),
                    "lag" | "lead" | "nth_value" => args.get(1),
                    _ => None,
                };
                if let Some(count) = count.map(|count| self.field(count)).transpose()?
                    && !(count.data_type().is_integer() || count.data_type().is_null())
                {
                    bail!(Invalid, "{} counts rows with an integer, not {}", function.name(), super::type_name(&count));
                }
                if ["lag", "lead"].contains(&function.name()) {
                    args = self.shifted(args)?;
                }
                function.into()
            }
        };
        partition_by.retain(|key| key.as_literal().is_none());
        let partition_by = partition_by.into_iter().map(|key| self.key(key)).collect::<Result<_>>()?;
        let params =
            WindowFunctionParams { args, partition_by, order_by, window_frame, filter: self.filter(filter)?, ..params };
        Ok(WindowFunction { fun, params }.into())
    }

    /// The arguments of `lag` or `lead`. DataFusion would cut the default to the value's type, and take NULL rows for none.
    fn shifted(self, mut args: Vec<Expr>) -> Result<Vec<Expr>> {
        if let [value, _, default] = &mut args[..] {
            if let Some(fitting) =
                self.leaf(value)?.zip(default.as_literal()).and_then(|(to, given)| exactly(given, to))
            {
                *default = lit(fitting);
            }
            let mut both =
                self.unify(vec![std::mem::take(value), std::mem::take(default)], Purpose::Value)?.into_iter();
            (*value, *default) = (both.next().unwrap_or_default(), both.next().unwrap_or_default());
        }
        match &args[..] {
            [value, rows, ..] if rows.as_literal().is_some_and(ScalarValue::is_null) => {
                Ok(vec![self.coerce(lit(ScalarValue::Null), &self.ty(value)?)?])
            }
            _ => Ok(args),
        }
    }

    fn frame(self, frame: WindowFrame, mut order: Vec<SortExpr>) -> Result<(WindowFrame, Vec<SortExpr>)> {
        let mut bounds = [frame.start_bound, frame.end_bound];
        let has_offset = |bound: &WindowFrameBound| !bound.is_unbounded() && *bound != WindowFrameBound::CurrentRow;
        let units = match (frame.units, order.first_mut()) {
            // Offsets are added to keys, which must have room for them.
            (WindowFrameUnits::Range, Some(key)) if bounds.iter().any(has_offset) => {
                let places = bounds.iter().filter_map(places_of).max().unwrap_or(0);
                let wider = match self.leaf(&key.expr)? {
                    Some(
                        Date | Timestamp(arrow::datatypes::TimeUnit::Second | arrow::datatypes::TimeUnit::Millisecond),
                    ) => Some(MICROSECONDS),
                    Some(ty @ Decimal { .. }) => Some(Digits { whole: 38, scale: places.max(ty.scale()) }.decimal()),
                    Some(ty) if places > 0 && ty.arrow().is_integer() => {
                        Some(Digits { whole: 38, scale: places }.decimal())
                    }
                    Some(Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32) => Some(Int64),
                    Some(ty) if super::zone::argument(ty).is_some() && bounds.iter().any(has_days) => bail!(
                        Unsupported,
                        "outside UTC a RANGE of days or months is not supported for a key of type {ty}; give hours, or cast the key to TIMESTAMP"
                    ),
                    Some(ty) if !ty.is_number() && !ty.is_timestamp() => {
                        bail!(Unsupported, "a RANGE with an offset is not supported for a key of type {ty}")
                    }
                    _ => None,
                };
                key.expr =
                    wider.into_iter().try_fold(std::mem::take(&mut key.expr), |key, to| self.to_leaf(key, to))?;
                frame.units
            }
            // Without offsets the two are the same, and DataFusion has ranges for some types only.
            (WindowFrameUnits::Range, Some(_)) => WindowFrameUnits::Groups,
            (units, _) => units,
        };
        for bound in &mut bounds {
            if let WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset) = bound {
                *offset = match (units, offset.cast_to(&UInt64.arrow())) {
                    // As text it is given the type of the key, which may be another by now.
                    (WindowFrameUnits::Range, _) if offset.data_type().is_numeric() => {
                        offset.cast_to(&DataType::Utf8)?
                    }
                    (WindowFrameUnits::Range, _) => continue,
                    (_, Ok(ScalarValue::UInt64(rows))) => ScalarValue::UInt64(rows.map(|rows| rows.min(MOST_ROWS))),
                    _ => ScalarValue::UInt64(None),
                };
            }
        }
        let [start, end] = bounds;
        Ok((WindowFrame::new_bounds(units, start, end), self.sort_keys(order)?))
    }
}

/// Whether an offset is an interval whose length depends on the calendar.
fn has_days(bound: &WindowFrameBound) -> bool {
    let (WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset)) = bound else { return false };
    matches!(offset.cast_to(&Interval.arrow()), Ok(ScalarValue::IntervalMonthDayNano(Some(span))) if span.months != 0 || span.days != 0)
}

/// Those of an offset that is a number.
fn places_of(bound: &WindowFrameBound) -> Option<u32> {
    let (WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset)) = bound else { return None };
    Some(LeafType::of_exact(&number(&offset.to_string())?.data_type())?.scale())
}

fn percentile(fraction: f64, is_descending: bool, between: Option<LeafType>) -> Aggregate {
    Aggregate::Percentile { fraction: fraction.to_bits(), is_descending, between }
}

/// The type in which values between two of a type are computed.
fn continuous(ty: LeafType) -> LeafType {
    if matches!(ty, Interval | Float32) { ty } else { Float64 }
}
