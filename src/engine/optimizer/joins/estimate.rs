//! How many rows a plan gives, from the tables' row counts and bounds. A wrong guess costs only time.

use std::collections::{HashMap, HashSet};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Fields, Float64Type};
use datafusion::common::{DFSchema, JoinType, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, FetchType, Join, LogicalPlan, Operator};

use super::Node;
use crate::engine::Scan;

/// The share of rows that pass a test of which nothing is known.
pub const UNKNOWN_SHARE: f64 = 0.25;
/// How many values a column is taken to have, when it is tested for one and its bounds do not tell.
const USUAL_VALUES: f64 = 20.0;

#[derive(Debug, Clone)]
pub struct Estimate {
    pub rows: f64,
    pub columns: Vec<Spread>,
}

/// A column's values where they come from, before any filter.
#[derive(Debug, Clone, Copy)]
pub struct Spread {
    rows: f64,
    bounds: Option<(f64, f64)>,
    /// Whether the values are whole numbers, so that the bounds limit how many there are.
    is_whole: bool,
}

impl Spread {
    fn unknown(rows: f64) -> Self {
        Self { rows, bounds: None, is_whole: false }
    }

    fn most_values(self) -> Option<f64> {
        self.bounds.filter(|_| self.is_whole).map(|(least, greatest)| greatest - least + 1.0)
    }

    fn values(self) -> f64 {
        self.most_values().unwrap_or(self.rows).min(self.rows).max(1.0)
    }
}

/// The least and the greatest of numbers, dates or times.
fn bounds(values: &ArrayRef) -> Option<(f64, f64)> {
    let numbers = match values.data_type() {
        ty if ty.is_numeric() => values.clone(),
        ty if ty.is_temporal() => cast(values, &DataType::Int64).ok()?,
        _ => return None,
    };
    let floats = cast(&numbers, &DataType::Float64).ok()?;
    let floats = floats.as_primitive::<Float64Type>();
    min(floats).zip(max(floats)).filter(|(least, greatest)| least.is_finite() && greatest.is_finite())
}

impl Estimate {
    /// Bounds are looked up only for the columns that are `named`.
    pub async fn of_table(scans: &[Scan], fields: &Fields, named: &HashSet<String>) -> Result<Self> {
        let in_files =
            scans.iter().flat_map(|scan| scan.data.files_at(scan.snapshot)).map(|file| file.record_count as f64);
        let inlined = scans.iter().flat_map(|scan| scan.data.inlined()).map(|rows| rows.len() as f64);
        let (rows, mut columns) = (in_files.chain(inlined).sum::<f64>().max(1.0), Vec::new());
        for field in fields {
            let (ty, mut known) = (field.data_type(), Vec::new());
            for Scan { engine, table, data, .. } in scans {
                let column = table.columns().iter().find(|column| column.name == *field.name());
                if let Some(column) = column.filter(|_| named.contains(field.name()) && ty.is_primitive()) {
                    engine.state().load_stats(table.id, data, column).await?;
                    known.extend(
                        data.file_chunks()
                            .filter_map(|chunk| chunk.stats(column))
                            .flat_map(|stats| [stats.min.clone(), stats.max.clone()]),
                    );
                    known.extend(data.inlined().filter_map(|rows| rows.source.layout.read(&rows.values, column).ok()));
                }
            }
            let bounds = known.iter().filter_map(bounds).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
            columns.push(Spread { rows, bounds, is_whole: ty.is_integer() || *ty == DataType::Date32 });
        }
        Ok(Self { rows, columns })
    }

    /// Of the columns at these positions, or else of all.
    pub fn of_columns(&self, chosen: Option<&[usize]>) -> Self {
        let spread = |index: &usize| self.columns.get(*index).copied().unwrap_or(Spread::unknown(self.rows));
        let columns = chosen.map_or_else(|| self.columns.clone(), |chosen| chosen.iter().map(spread).collect());
        Self { rows: self.rows, columns }
    }

    /// Of any node but a join or a scan.
    pub(super) fn of(plan: &LogicalPlan, inputs: &[Node]) -> Self {
        let total: f64 = inputs.iter().map(|input| input.estimate.rows).sum();
        let (rows, mut columns) = match (plan, inputs) {
            (LogicalPlan::Projection(projection), [input]) => {
                (total, projection.expr.iter().map(|expr| input.spread(expr)).collect())
            }
            (LogicalPlan::Filter(filter), [input]) => {
                (total * share(&filter.predicate, input), input.estimate.columns.clone())
            }
            (LogicalPlan::Aggregate(aggregate), [input]) => {
                let keys: Vec<_> = aggregate.group_expr.iter().map(|key| input.spread(key)).collect();
                let groups = keys.iter().map(|key| key.values()).product::<f64>();
                (groups.min(total), keys.into_iter().map(|key| Spread { rows: key.rows.min(groups), ..key }).collect())
            }
            (LogicalPlan::Limit(limit), [input]) if let Ok(FetchType::Literal(Some(most))) = limit.get_fetch_type() => {
                (total.min(most as f64), input.estimate.columns.clone())
            }
            (LogicalPlan::Sort(sort), [input]) => {
                (sort.fetch.map_or(total, |most| total.min(most as f64)), input.estimate.columns.clone())
            }
            (LogicalPlan::SubqueryAlias(_) | LogicalPlan::Window(_), [input]) => {
                (total, input.estimate.columns.clone())
            }
            (LogicalPlan::Values(values), _) => (values.values.len() as f64, Vec::new()),
            _ => (total, Vec::new()),
        };
        let rows = rows.max(1.0);
        columns.resize(plan.schema().fields().len(), Spread::unknown(rows));
        Self { rows, columns }
    }

    pub(super) fn of_join(join: &Join, left: &Node, right: &Node) -> Self {
        let (ours, theirs) = (left.estimate.rows, right.estimate.rows);
        let passing = if join.filter.is_some() { UNKNOWN_SHARE } else { 1.0 };
        let pairs = ours * theirs * passing / domain(join.on.iter().map(|(a, b)| (a, b)), left, right);
        let rows = match join.join_type {
            JoinType::Inner => pairs,
            JoinType::Left => pairs.max(ours),
            JoinType::Right => pairs.max(theirs),
            JoinType::Full => pairs.max(ours + theirs),
            JoinType::LeftSemi => pairs.min(ours),
            JoinType::RightSemi => pairs.min(theirs),
            JoinType::LeftAnti | JoinType::LeftMark => ours,
            JoinType::RightAnti | JoinType::RightMark => theirs,
        };
        let spread = |column| {
            let side = if left.plan.schema().has_column(&column) { left } else { right };
            side.spread(&Expr::Column(column))
        };
        Self { rows: rows.clamp(1.0, 1e30), columns: join.schema.columns().into_iter().map(spread).collect() }
    }

    pub fn spread(&self, expr: &Expr, schema: &DFSchema) -> Spread {
        let known = match expr {
            Expr::Column(column) => {
                schema.maybe_index_of_column(column).and_then(|index| self.columns.get(index).copied())
            }
            Expr::Alias(alias) => Some(self.spread(&alias.expr, schema)),
            Expr::Cast(cast) if cast.field.data_type().is_numeric() => Some(self.spread(&cast.expr, schema)),
            _ => None,
        };
        known.unwrap_or(Spread::unknown(self.rows))
    }
}

/// How many different values the keys between two sides are drawn from. There are no more than the
/// smaller of the tables that they come from has rows, since a key usually names a row of that table.
///
/// Where one side's values span less than the other's, what a filter leaves of the wider side is taken to lie within
/// that span. A calendar may cover centuries, but a query asks it for the days on which something was sold.
pub fn domain<'a>(keys: impl Iterator<Item = (&'a Expr, &'a Expr)>, left: &Node, right: &Node) -> f64 {
    let (mut values, mut most) = (1.0, 1.0_f64);
    for (a, b) in keys.map(|(a, b)| (left.spread(a), right.spread(b))) {
        let remaining = a.values().min(left.estimate.rows).max(b.values().min(right.estimate.rows));
        values *= remaining.max(a.values().min(b.values())).min(a.rows.min(b.rows));
        most = most.max(a.rows.min(b.rows));
    }
    values.clamp(1.0, most)
}

/// The share of a side's rows that have a match among `others`.
pub fn matched(keys: &[(Expr, Expr)], tested: &Node, others: &Node) -> f64 {
    others.estimate.rows / domain(keys.iter().map(|(a, b)| (a, b)), tested, others)
}

/// The share of a node's rows that pass a test.
fn share(test: &Expr, input: &Node) -> f64 {
    let one_value = |subject: &Expr| match input.spread(subject) {
        spread if spread.most_values().is_some() => 1.0 / spread.values(),
        spread => 1.0 / spread.values().min(USUAL_VALUES),
    };
    let share = match test {
        Expr::Alias(alias) => share(&alias.expr, input),
        Expr::Not(test) => 1.0 - share(test, input),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => {
                // A lower and an upper limit on one column each cut off their own end.
                let (mut cut, mut rest) = (HashMap::<_, f64>::new(), 1.0);
                for part in split_conjunction(test) {
                    match within_limit(part, input) {
                        Some((subject, kept)) => *cut.entry(subject).or_default() += 1.0 - kept,
                        None => rest *= share(part, input),
                    }
                }
                rest * cut.values().map(|cut| (1.0 - cut).max(1e-4)).product::<f64>()
            }
            Operator::Or => 1.0 - (1.0 - share(left, input)) * (1.0 - share(right, input)),
            Operator::Eq if right.as_literal().is_some() => one_value(left),
            Operator::NotEq => 1.0 - one_value(left),
            _ => within_limit(test, input).map_or(UNKNOWN_SHARE, |(_, kept)| kept),
        },
        Expr::InList(list) if list.negated => 1.0 - list.list.len() as f64 * one_value(&list.expr),
        Expr::InList(list) => list.list.len() as f64 * one_value(&list.expr),
        Expr::Like(like) if like.negated => 1.0 - 1.0 / USUAL_VALUES,
        Expr::Like(_) => 1.0 / USUAL_VALUES,
        Expr::IsNotNull(_) => 1.0,
        _ => UNKNOWN_SHARE,
    };
    share.clamp(1e-9, 1.0)
}

/// For a test such as `x < 7`, what is tested and the share of its range that passes.
fn within_limit<'a>(test: &'a Expr, input: &Node) -> Option<(&'a Expr, f64)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = test else { return None };
    let ((least, greatest), (limit, _)) = (input.spread(left).bounds?, bounds(&right.as_literal()?.to_array().ok()?)?);
    let below = Some((limit - least) / (greatest - least)).filter(|below| below.is_finite())?.clamp(0.0, 1.0);
    match op {
        Operator::Lt | Operator::LtEq => Some((left, below)),
        Operator::Gt | Operator::GtEq => Some((left, 1.0 - below)),
        _ => None,
    }
}
