//! Each aggregate as running totals: what is stored for a group, how a change is merged into that, and the value that it gives.
//!
//! | Aggregate | Stored | A group is recomputed when it loses |
//! |---|---|---|
//! | `count`; `sum` and `avg` of exact numbers | The count and the sum | Never |
//! | `sum` and `avg` of floats | The same | Any value, since subtracting would drift |
//! | `min`, `max`, `bool_and`, `bool_or` | The extreme | That value |
//! | Variance and deviation | The count, the mean and the variance | Any value |
//! | `count(DISTINCT)` | The count, and in another table how often each value comes | Never |

use std::sync::Arc;

use datafusion::functions::core::expr_fn::{coalesce, greatest, least};
use datafusion::functions::math::expr_fn::sqrt;
use datafusion::functions_aggregate::count::{count, count_udaf};
use datafusion::functions_aggregate::variance::var_pop_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{self as logical, AggregateUDF, Expr, cast, ident, lit, when};

use super::support::refusal;
use crate::engine::functions::aggregates::Aggregate;
use crate::engine::functions::{Arithmetic, Op, builtin};
use crate::engine::optimizer::typing::Typer;
use crate::error::{Result, bail};
use crate::format::types::LeafType::{self, Decimal, Float64, Int64};

/// How the columns of a table of totals are named, with their positions.
pub const STORED: &str = "c";
/// The same for the totals of a group's added rows, and of its removed ones.
pub const ADDED: &str = "added";
pub const REMOVED: &str = "removed";

/// One column of totals. Each of its three values is NULL where a group has no such rows.
#[derive(Clone, Copy)]
struct Total(usize);

impl Total {
    fn stored(self) -> Expr {
        ident(format!("{STORED}{}", self.0))
    }

    fn added(self) -> Expr {
        ident(format!("{ADDED}{}", self.0))
    }

    fn removed(self) -> Expr {
        ident(format!("{REMOVED}{}", self.0))
    }

    /// What the stored and the added value make together, or the one of them that there is.
    fn or_either(self, both: Expr) -> Expr {
        coalesce(vec![both, self.stored(), self.added()])
    }

    fn net_count(self) -> Expr {
        or_zero(self.stored()) + or_zero(self.added()) - or_zero(self.removed())
    }
}

fn or_zero(count: Expr) -> Expr {
    coalesce(vec![count, lit(0_i64)])
}

fn double(number: Expr) -> Expr {
    cast(number, Float64.arrow())
}

fn if_above(count: Expr, least: i64, value: Expr) -> Result<Expr> {
    Ok(when(count.gt(lit(least)), value).end()?)
}

/// The values of a `count(DISTINCT)`.
pub struct DistinctValues {
    /// Where their number is among the columns of totals.
    pub position: usize,
    pub value: Expr,
    /// Passes the rows that count.
    pub test: Expr,
}

/// The totals of a grouping. They follow its keys, and the first is the number of rows.
pub struct Measures {
    keys: usize,
    /// What computes each from rows.
    pub calls: Vec<Expr>,
    /// What each becomes by a change.
    pub merged: Vec<Expr>,
    /// A change that passes any of these cannot be merged.
    pub stale: Vec<Expr>,
    pub distinct: Vec<DistinctValues>,
}

impl Measures {
    pub fn new(keys: usize) -> Self {
        let (calls, merged) = (vec![count(lit(1_i64))], vec![Total(keys).net_count()]);
        Self { keys, calls, merged, stale: Vec::new(), distinct: Vec::new() }
    }

    /// Adds a total, unless it is there already.
    fn total(&mut self, call: AggregateFunction, merged: impl FnOnce(Total) -> Result<Expr>) -> Result<Total> {
        let call = Expr::AggregateFunction(call);
        if let Some(known) = self.calls.iter().position(|known| *known == call) {
            return Ok(Total(self.keys + known));
        }
        let total = Total(self.keys + self.calls.len());
        self.merged.push(merged(total)?);
        self.calls.push(call);
        Ok(total)
    }

    /// Adds what an aggregate needs, and returns its value as an expression over the stored columns.
    pub fn add(&mut self, call: &Expr, typer: Typer<'_>) -> Result<Expr> {
        let Expr::AggregateFunction(call) = call.clone().unalias() else { bail!(Internal, "{call} is no aggregate") };
        let name = match Aggregate::of(&call.func) {
            Some(Aggregate::Percentile { .. }) => return Err(refusal("median or a percentile")),
            Some(_) => call.func.name(),
            None => builtin::aggregate_name(&call.func).unwrap_or_default(),
        };
        let unsupported = |detail: &str| Err(refusal(format_args!("the aggregate {}{detail}", call.func.name())));
        let [value] = &call.params.args[..] else { return unsupported("") };
        let like = |function: Arc<AggregateUDF>, value: Expr| {
            AggregateFunction::new_udf(function, vec![value], false, call.params.filter.clone(), Vec::new(), None)
        };
        let (own, ty) = (like(call.func.clone(), value.clone()), typer.leaf(value)?);
        let counted = |this: &mut Self| this.total(like(count_udaf(), value.clone()), |count| Ok(count.net_count()));
        Ok(match (name, call.params.distinct, ty) {
            ("count", false, _) => counted(self)?.stored(),
            ("count", true, _) => self.distinct_count(call.clone(), value)?.stored(),
            ("min" | "max" | "bool_and" | "bool_or", _, Some(_)) => {
                self.extreme(own, matches!(name, "max" | "bool_or"))?.stored()
            }
            ("sum" | "avg" | "var" | "var_pop" | "stddev" | "stddev_pop", true, _) => return unsupported("(DISTINCT)"),
            ("sum", _, Some(ty)) => {
                let count = counted(self)?;
                self.sum(own, ty, count)?.stored()
            }
            ("avg", _, Some(ty @ (Int64 | Float64 | Decimal { .. }))) => {
                // The sum is as wide as that of `avg` itself, so that it overflows no sooner.
                let wide = if let Decimal { scale, .. } = ty {
                    Decimal { precision: 38, scale }
                } else {
                    Decimal { precision: 38, scale: 0 }
                };
                let wide = if ty == Float64 { ty } else { wide };
                let value = if ty == Int64 { typer.to_leaf(value.clone(), wide)? } else { value.clone() };
                let count = counted(self)?;
                let sum = self.sum(like(Aggregate::Sum(wide).udaf()?, value), ty, count)?.stored();
                let mean = match Aggregate::of(&call.func) {
                    Some(Aggregate::Avg(result @ Decimal { .. })) => {
                        let divisor = cast(count.stored(), Decimal { precision: 19, scale: 0 }.arrow());
                        Op::Arithmetic(Arithmetic::Divide).giving(*result).call(vec![sum, divisor])
                    }
                    _ => double(sum) / double(count.stored()),
                };
                if_above(count.stored(), 0, mean)?
            }
            ("var" | "var_pop" | "stddev" | "stddev_pop", ..) => {
                let (count, value) = (counted(self)?, typer.to_leaf(value.clone(), Float64)?);
                let calls =
                    [Aggregate::Avg(Float64).udaf()?, var_pop_udaf()].map(|function| like(function, value.clone()));
                let (mut variance, rows) = (self.variance(calls, count)?.stored(), double(count.stored()));
                if !name.ends_with("_pop") {
                    variance = if_above(count.stored(), 1, variance * rows.clone() / (rows - lit(1.0)))?;
                }
                if name.starts_with("stddev") { sqrt(variance) } else { variance }
            }
            ("min" | "max" | "sum" | "avg", ..) => {
                return unsupported(&format!(
                    " of type {}",
                    crate::engine::optimizer::typing::type_name(&*typer.field(value)?)
                ));
            }
            _ => return unsupported(""),
        })
    }

    fn sum(&mut self, call: AggregateFunction, ty: LeafType, count: Total) -> Result<Total> {
        self.stale.extend(ty.is_float().then(|| count.removed().gt(lit(0_i64))));
        self.total(call, |sum| {
            let gross = sum.or_either(sum.stored() + sum.added());
            let net = if ty.is_float() { gross } else { coalesce(vec![gross.clone() - sum.removed(), gross]) };
            if_above(count.net_count(), 0, net)
        })
    }

    fn extreme(&mut self, call: AggregateFunction, is_greatest: bool) -> Result<Total> {
        let best = |total: Total| if is_greatest { greatest } else { least }(vec![total.stored(), total.added()]);
        let total = self.total(call, |total| Ok(best(total)))?;
        self.stale.push(if is_greatest {
            total.removed().gt_eq(best(total))
        } else {
            total.removed().lt_eq(best(total))
        });
        Ok(total)
    }

    /// The variance of a population, merged by the formula of Chan, Golub and LeVeque.
    fn variance(&mut self, [mean, variance]: [AggregateFunction; 2], count: Total) -> Result<Total> {
        self.stale.push(count.removed().gt(lit(0_i64)));
        let has_both = count.stored().gt(lit(0_i64)).and(count.added().gt(lit(0_i64)));
        let share = |part: Expr| double(part) / double(count.stored() + count.added());
        let (old, new) = (share(count.stored()), share(count.added()));
        let step = |mean: Total| mean.added() - mean.stored();
        let merged = |total: Total, both: Expr| Ok(total.or_either(when(has_both.clone(), both).end()?));
        let mean = self.total(mean, |mean| merged(mean, mean.stored() + step(mean) * new.clone()))?;
        let between = step(mean) * step(mean) * old.clone() * new.clone();
        self.total(variance, |within| merged(within, within.stored() * old + within.added() * new + between))
    }

    /// Its added value is how many more values the group has, which the table of those values tells.
    fn distinct_count(&mut self, call: AggregateFunction, value: &Expr) -> Result<Total> {
        let test = call.params.filter.iter().fold(value.clone().is_not_null(), |test, own| test.and(Expr::clone(own)));
        let total = self.total(call, |count| Ok(or_zero(count.stored()) + or_zero(count.added())))?;
        if self.distinct.iter().all(|known| known.position != total.0) {
            self.distinct.push(DistinctValues { position: total.0, value: value.clone(), test });
        }
        Ok(total)
    }
}

/// Refuses a grouping within a query unless it gives the very same rows each time, as taking its old rows away requires.
pub fn check_inner(groups: &logical::Aggregate) -> Result<()> {
    let typer = Typer(groups.input.schema());
    for call in &groups.aggr_expr {
        Measures::new(0).add(call, typer)?;
        if let Expr::AggregateFunction(call) = call.clone().unalias()
            && !["count", "min", "max"].contains(&call.func.name())
            && call.params.args.iter().any(|value| typer.ty(value).is_ok_and(|ty| ty.is_floating()))
        {
            let name = call.func.name();
            return Err(refusal(format_args!(
                "{name} of floats beneath a join, a union or another grouping, unless it has a materialized view of its own,"
            )));
        }
    }
    Ok(())
}
