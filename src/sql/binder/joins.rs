//! The items of FROM, joined.

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use datafusion::sql::sqlparser::ast::{Ident, Join, JoinConstraint, JoinOperator, TableWithJoins};

use super::Scope;
use super::context::parts;
use super::relation::{Named, Relation, Visibility, all_local, extended};
use super::scope::{only, typer};
use crate::engine::optimizer::plans;
use crate::error::{Result, bail, error, sqlstate};
use crate::sql::parser::queries;

impl Scope<'_> {
    pub async fn from(&self, items: &[TableWithJoins]) -> Result<Relation> {
        let Some((first, others)) = items.split_first() else { return Ok(Relation::new(plans::one_row(), Vec::new())) };
        let mut rows = self.joined(first, &[]).await?;
        for item in others {
            let right = self.joined(item, &rows.columns).await?;
            rows = pair(rows, JoinType::Inner, right, Vec::new())?;
        }
        Ok(rows)
    }

    /// `before` are the columns of the items that come earlier in FROM.
    pub(super) async fn joined(&self, item: &TableWithJoins, before: &[Named]) -> Result<Relation> {
        let mut rows = self.factor(&item.relation, before).await?;
        for join in &item.joins {
            rows = self.join(rows, join, before).await?;
        }
        Ok(rows)
    }

    pub(super) async fn join(&self, left: Relation, join: &Join, before: &[Named]) -> Result<Relation> {
        use JoinOperator::*;
        let (kind, constraint) = match &join.join_operator {
            Join(on) | Inner(on) | CrossJoin(on) => (JoinType::Inner, on),
            Left(on) | LeftOuter(on) => (JoinType::Left, on),
            Right(on) | RightOuter(on) => (JoinType::Right, on),
            FullOuter(on) => (JoinType::Full, on),
            Semi(on) | LeftSemi(on) => (JoinType::LeftSemi, on),
            Anti(on) | LeftAnti(on) => (JoinType::LeftAnti, on),
            RightSemi(on) => (JoinType::RightSemi, on),
            RightAnti(on) => (JoinType::RightAnti, on),
            _ => bail!(Unsupported, "this kind of join is not supported: {join}"),
        };
        let right = self.factor(&join.relation, &[before, &left.columns].concat()).await?;
        let (mut left, mut right) = (self.computed(left)?, self.computed(right)?);
        let tests = match constraint {
            JoinConstraint::On(test) => {
                vec![self.over(&[&left.columns[..], &right.columns].concat()).condition(test, "ON").await?]
            }
            JoinConstraint::Using(names) => {
                let names = names.iter().map(|name| Ok(parts(name)?.join("."))).collect::<Result<Vec<_>>>()?;
                merge(&mut left, kind, &mut right, &names)?
            }
            JoinConstraint::Natural => {
                let shared = Vec::from_iter(
                    left.names().into_iter().filter(|name| right.shown().any(|column| column.is_named(name))),
                );
                merge(&mut left, kind, &mut right, &shared)?
            }
            JoinConstraint::None if kind == JoinType::Inner => Vec::new(),
            JoinConstraint::None => bail!(Invalid, "a {kind} join needs ON or USING"),
        };
        match queries::is_asof(join) {
            true => self.asof(left, kind, right, tests, !matches!(constraint, JoinConstraint::On(_))),
            false => pair(left, kind, right, tests),
        }
    }

    /// The rows with a column of the plan for each of theirs, so that an outer join makes all of them NULL.
    fn computed(&self, mut rows: Relation) -> Result<Relation> {
        let schema = rows.plan.schema().clone();
        let is_column =
            |value: &Expr| matches!(value, Expr::OuterReferenceColumn(_, column) if schema.has_column(column));
        let mut others: Vec<_> =
            rows.columns.iter_mut().map(|column| &mut column.value).filter(|value| !is_column(value)).collect();
        let (plan, added) =
            extended(rows.plan, others.iter().map(|value| Expr::clone(value)).collect(), &self.binder.names)?;
        others.iter_mut().zip(added).for_each(|(value, column)| **value = column);
        Ok(Relation { plan, ..rows })
    }
}

fn pair(left: Relation, kind: JoinType, right: Relation, tests: Vec<Expr>) -> Result<Relation> {
    let tests = all_local(tests, &left.plan.schema().join(right.plan.schema())?)?;
    let side = match plans::names_outer(&right.plan, |column| left.plan.schema().has_column(column)) {
        true => LogicalPlan::Subquery(plans::subquery(right.plan)),
        false => right.plan,
    };
    let columns = match kind {
        JoinType::LeftSemi | JoinType::LeftAnti => left.columns,
        JoinType::RightSemi | JoinType::RightAnti => right.columns,
        _ => left.columns.into_iter().chain(right.columns).collect(),
    };
    Ok(Relation::new(plans::join(left.plan, kind, side, tests)?, columns))
}

/// The tests of `USING`. Each pair of columns becomes one, at the place of the left.
fn merge(left: &mut Relation, kind: JoinType, right: &mut Relation, names: &[String]) -> Result<Vec<Expr>> {
    let mut tests = Vec::new();
    for (index, name) in names.iter().enumerate() {
        if names[..index].iter().any(|earlier| earlier.eq_ignore_ascii_case(name)) {
            bail!(Invalid, "USING names column {name} twice");
        }
        let position = |side: &Relation, which: &str| {
            let find = |visibility| {
                only(
                    &side.columns,
                    |column| column.visibility == visibility && column.is_named(name),
                    &[Ident::new(name)],
                )
            };
            let found = find(Visibility::Shown)?.map_or_else(|| find(Visibility::Hidden), |shown| Ok(Some(shown)))?;
            let missing = || {
                error!(Invalid, "column {name} of USING does not exist on the {which} side").coded(sqlstate::NO_COLUMN)
            };
            side.columns
                .iter()
                .position(|column| found.is_some_and(|found| std::ptr::eq(column, found)))
                .ok_or_else(missing)
        };
        let (ours, theirs) = (position(left, "left")?, position(right, "right")?);
        let values = [left.columns[ours].value.clone(), right.columns[theirs].value.clone()];
        tests.push(typer().binary(values[0].clone(), Operator::Eq, values[1].clone())?);
        let merged = match kind {
            JoinType::Inner | JoinType::Left => None,
            JoinType::Right => Some(values[1].clone()),
            JoinType::Full => Some(typer().call_named("coalesce", values.into())?),
            _ => continue,
        };
        right.columns[theirs].visibility = Visibility::Qualified;
        if let Some(value) = merged {
            let column =
                Named { visibility: left.columns[ours].visibility, ..Named::new(&left.columns[ours].name, value) };
            left.columns[ours].visibility = Visibility::Qualified;
            left.columns.insert(ours, column);
        }
    }
    Ok(tests)
}
