//! ASOF joins, which give each left row the right row that is nearest in time.
//!
//! Both sides go into one list, which is sorted by the equal keys and then by time. A left row then takes the values of the last
//! right row before it. That is one sort, where a join on the inequality would pair each row with all earlier ones.

use datafusion::common::{JoinType, ScalarValue};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, WindowFrame, lit};

use super::Scope;
use super::grouping::first_column;
use super::relation::{Named, Relation, all_local, bound};
use super::scope::typer;
use crate::engine::functions::carry;
use crate::engine::optimizer::{plans, typing};
use crate::error::{Result, bail, error};

/// A comparison with the left side's operand first.
struct Test {
    operands: [Expr; 2],
    op: Operator,
}

impl Test {
    fn of(test: &Expr, sides: [&Relation; 2]) -> Option<Self> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = test else { return None };
        let is_of = |operand: &Expr, side: usize| {
            first_column(operand, sides[side].plan.schema()).is_some()
                && first_column(operand, sides[1 - side].plan.schema()).is_none()
        };
        match (is_of(left, 0) && is_of(right, 1), is_of(left, 1) && is_of(right, 0)) {
            (true, _) => Some(Self { operands: [Expr::clone(left), Expr::clone(right)], op: *op }),
            (_, true) => Some(Self { operands: [Expr::clone(right), Expr::clone(left)], op: op.swap()? }),
            _ => None,
        }
    }
}

impl Scope<'_> {
    /// With `is_using`, the last of the tests is an equality that stands for "at or after".
    pub(super) fn asof(
        &self,
        left: Relation,
        kind: JoinType,
        right: Relation,
        tests: Vec<Expr>,
        is_using: bool,
    ) -> Result<Relation> {
        let unfit = || {
            error!(
                Unsupported,
                "the condition of an ASOF join must be equalities of its two sides, and one of >=, >, <= and <"
            )
        };
        let tests = tests.iter().flat_map(split_conjunction).map(|test| Test::of(test, [&left, &right]));
        let mut tests = tests.collect::<Option<Vec<_>>>().ok_or_else(unfit)?;
        tests.last_mut().filter(|_| is_using).into_iter().for_each(|last| last.op = Operator::GtEq);
        let (keys, times): (Vec<_>, Vec<_>) =
            tests.into_iter().partition(|test| matches!(test.op, Operator::Eq | Operator::IsNotDistinctFrom));
        let [time @ Test { op: Operator::GtEq | Operator::Gt | Operator::LtEq | Operator::Lt, .. }] = &times[..] else {
            return Err(unfit());
        };
        if !matches!(kind, JoinType::Inner | JoinType::Left)
            || plans::names_outer(&right.plan, |column| left.plan.schema().has_column(column))
        {
            bail!(Unsupported, "an ASOF join is supported only as an inner or a left join, and not with LATERAL");
        }

        // The columns are the keys, the time, a mark of the right side, and those of both sides.
        let (names, compared) = (&self.binder.names, Vec::from_iter(keys.iter().chain([time])));
        let can_match = compared
            .iter()
            .filter(|test| test.op != Operator::IsNotDistinctFrom)
            .map(|test| test.operands[1].clone().is_not_null());
        let sides = [left, right.filtered(can_match.reduce(Expr::and))?];
        let rows_of = |side: usize| {
            let mut values = Vec::from_iter(compared.iter().map(|test| test.operands[side].clone()));
            values.push(lit(ScalarValue::Boolean((side == 1).then_some(true))));
            for (own, column) in
                sides.iter().enumerate().flat_map(|(own, rows)| rows.columns.iter().map(move |column| (own, column)))
            {
                values.push(if own == side {
                    column.value.clone()
                } else {
                    typer().cast(lit(ScalarValue::Null), &typer().field(&column.value)?)?
                });
            }
            Ok(plans::project(
                sides[side].plan.clone(),
                names.all_named(all_local(values, sides[side].plan.schema())?).0,
            )?)
        };
        let plan = typing::plans::union([0, 1].into_iter().map(rows_of).collect::<Result<_>>()?)?;
        let all = Vec::from_iter(bound(plan.schema()));
        let (mark, first_right) = (&all[keys.len() + 1], all.len() - sides[1].columns.len());

        let (rises, takes_equal) =
            (matches!(time.op, Operator::GtEq | Operator::Gt), matches!(time.op, Operator::GtEq | Operator::LtEq));
        let carried = |value: &Expr| {
            let mut call = WindowFunction::new(carry::udwf(), vec![value.clone(), mark.clone()]);
            call.params.partition_by = all[..keys.len()].to_vec();
            call.params.order_by =
                vec![all[keys.len()].clone().sort(rises, true), mark.clone().sort(true, !takes_equal)];
            call.params.window_frame = WindowFrame::new(Some(true));
            typer().typed(call.into())
        };
        let calls = all[first_right..].iter().chain([mark]).map(carried).collect::<Result<Vec<_>, _>>()?;
        let calls = names.all_named(all_local(calls, plan.schema())?).0;
        let plan = plans::window(plan, calls)?;
        let mut carried = Vec::from_iter(bound(plan.schema()).skip(all.len()));
        let is_matched = carried.pop().filter(|_| kind == JoinType::Inner).map(Expr::is_not_null);
        let values = all[keys.len() + 2..first_right].iter().cloned().chain(carried);
        let columns = sides
            .iter()
            .flat_map(|side| &side.columns)
            .zip(values)
            .map(|(column, value)| Named { value, ..column.clone() });
        Relation::new(plan, columns.collect())
            .filtered(Some(is_matched.into_iter().fold(mark.clone().is_null(), Expr::and)))
    }
}
