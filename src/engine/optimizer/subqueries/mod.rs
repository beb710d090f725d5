//! Subqueries as joins, whatever their form and wherever they stand.
//!
//! From the innermost out, each subquery is joined to the rows that it is asked of, and its place in the expression is
//! taken by the columns that the join adds ([`values`]). One that names those rows is first made independent of them
//! ([`dependent`]). Only a subquery that gives one value and names no outer column stays, for DataFusion to run first.

mod dependent;
mod values;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, JoinType, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan, Values, lit};

use super::plans::{self, NameGenerator, STEP, any_part, has_subquery, names_outer, subquery_of};
use super::typing;
use crate::common::stack;
use crate::error::bail;
use values::OuterRows;

pub fn as_joins(plan: LogicalPlan, names: &NameGenerator) -> Result<Transformed<LogicalPlan>> {
    stack::with(STEP, || {
        let plan = plan.map_children(|input| as_joins(input, names))?;
        plan.transform_data(|node| match node {
            LogicalPlan::Join(join) if plans::is_lateral(&join.right) || join.filter.iter().any(has_subquery) => {
                let within = |test| plans::each_subquery(test, |query| as_joins(query, names)).data();
                of_join(Join { filter: join.filter.map(within).transpose()?, ..join }, names).map(Transformed::yes)
            }
            node if any_part(&node, |part| subquery_of(part).is_some()) => {
                let node =
                    node.map_expressions(|expr| plans::each_subquery(expr, |query| as_joins(query, names)))?.data;
                of_node(node, names).map(Transformed::yes)
            }
            node => Ok(Transformed::no(node)),
        })
    })
}

/// For a node whose subqueries have none of their own left.
fn of_node(node: LogicalPlan, names: &NameGenerator) -> Result<LogicalPlan> {
    let schema = node.schema().clone();
    let input = match &node {
        LogicalPlan::Filter(Filter { input, predicate, .. }) => {
            return filtered(LogicalPlan::clone(input), predicate.clone(), names);
        }
        LogicalPlan::Values(values) => return as_union(values, |row| of_node(row, names)),
        LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Sort(_) => {
            node.inputs()[0].clone()
        }
        // These come from an earlier optimization.
        LogicalPlan::TableScan(_) => return Ok(node),
        other => bail!(Unsupported, "a subquery is not supported in {}", other.display()),
    };
    let (mut rows, saved) = (OuterRows::new(input, names), NamePreserver::new(&node));
    let node = node.map_expressions(|expr| Ok(Transformed::yes(saved.save(&expr).restore(rows.evaluate(expr)?))))?.data;
    let mut input = Some(rows.plan);
    let node = node.map_children(|old| Ok(Transformed::yes(input.take().unwrap_or(old))))?.data.recompute_schema()?;
    plans::project_as(node, plans::columns(&schema), &schema)
}

/// VALUES as a union of projections, each after a change.
fn as_union(
    Values { values, schema }: &Values,
    change: impl Fn(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    let rows = values.iter().map(|row| change(plans::project_as(plans::one_row(), row.iter().cloned(), schema)?));
    typing::plans::union(rows.collect::<Result<_>>()?)
}

/// The tests without a subquery come first, so that fewer rows are asked about. Those that name an outer column come
/// last, where they can become the condition of a join.
fn filtered(input: LogicalPlan, test: Expr, names: &NameGenerator) -> Result<LogicalPlan> {
    let schema = input.schema().clone();
    let (asking, plain): (Vec<_>, Vec<_>) = split_conjunction_owned(test).into_iter().partition(has_subquery);
    let (mut last, first): (Vec<_>, Vec<_>) =
        plain.into_iter().partition(|test| test.contains_outer() || test.is_volatile());
    let mut rows = OuterRows::new(plans::filter(input, first)?, names);
    for test in asking {
        last.extend(rows.require(test)?);
    }
    plans::project_as(plans::filter(rows.plan, last)?, plans::columns(&schema), &schema)
}

/// Whether an expression, with its subqueries, names a column of a schema.
fn names_any(expr: &Expr, schema: &DFSchema) -> bool {
    let is_named = |part: &Expr| {
        Ok(part.try_as_col().is_some_and(|column| schema.has_column(column))
            || subquery_of(part).is_some_and(|query| names_outer(&query.subquery, |column| schema.has_column(column))))
    };
    expr.exists(is_named).unwrap_or(true)
}

fn of_join(
    Join { left, right, filter, join_type: kind, schema, .. }: Join,
    names: &NameGenerator,
) -> Result<LogicalPlan> {
    let (left, right) = (Arc::unwrap_or_clone(left), Arc::unwrap_or_clone(right));
    let is_lateral = plans::is_lateral(&right);
    let right = right
        .transform_down(|node| {
            Ok(match node {
                LogicalPlan::Subquery(query) => Transformed::new(
                    Arc::unwrap_or_clone(query.subquery),
                    true,
                    datafusion::common::tree_node::TreeNodeRecursion::Stop,
                ),
                other => Transformed::no(other),
            })
        })?
        .data;
    let is_lateral = is_lateral && names_outer(&right, |column| left.schema().has_column(column));
    let (asking, plain): (Vec<_>, Vec<_>) =
        filter.into_iter().flat_map(split_conjunction_owned).partition(has_subquery);
    let joined = match kind {
        JoinType::Inner => {
            let pairs = if is_lateral {
                OuterRows::new(left, names).lateral(kind, right, plain)?
            } else {
                plans::join(left, kind, right, plain)?
            };
            filtered(pairs, conjunction(asking).unwrap_or(lit(true)), names)?
        }
        _ if is_lateral => by_each_row(left, kind, right, [plain, asking].concat(), names)?,
        _ => {
            let spans = |part: &Expr| {
                Ok(subquery_of(part).is_some() && names_any(part, left.schema()) && names_any(part, right.schema()))
            };
            match (asking.iter().any(|test| test.exists(spans).unwrap_or(true)), kind) {
                (false, _) => by_each_side(left, kind, right, [plain, asking].concat(), names)?,
                (true, JoinType::Right | JoinType::RightSemi | JoinType::RightAnti) => {
                    by_each_row(right, kind.swap(), left, [plain, asking].concat(), names)?
                }
                (true, _) => by_each_row(left, kind, right, [plain, asking].concat(), names)?,
            }
        }
    };
    plans::project_as(joined, plans::columns(&schema), &schema)
}

/// A join in whose condition each subquery is asked of one side.
fn by_each_side(
    left: LogicalPlan,
    kind: JoinType,
    right: LogicalPlan,
    tests: Vec<Expr>,
    names: &NameGenerator,
) -> Result<LogicalPlan> {
    let of_right = right.schema().clone();
    let (mut left, mut right) = (OuterRows::new(left, names), OuterRows::new(right, names));
    let mut evaluate = |part: Expr| match subquery_of(&part) {
        Some(_) => {
            let value = if names_any(&part, &of_right) { &mut right } else { &mut left }.evaluate(part)?;
            Ok(Transformed::new(value, true, datafusion::common::tree_node::TreeNodeRecursion::Jump))
        }
        None => Ok(Transformed::no(part)),
    };
    let tests = tests.into_iter().map(|test| test.transform_down(&mut evaluate).data()).collect::<Result<_>>()?;
    plans::join(left.plan, kind, right.plan, tests)
}

/// A join as a lateral one, whose right side has the condition for a filter.
fn by_each_row(
    left: LogicalPlan,
    kind: JoinType,
    right: LogicalPlan,
    tests: Vec<Expr>,
    names: &NameGenerator,
) -> Result<LogicalPlan> {
    if !matches!(kind, JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti) {
        bail!(
            Unsupported,
            "a {kind} join is not supported with LATERAL, or with a subquery that names both of its sides"
        );
    }
    let (asking, plain): (Vec<_>, Vec<_>) = tests.into_iter().partition(has_subquery);
    let outer = |part: &Expr| {
        let column = part.try_as_col()?;
        Some(Expr::OuterReferenceColumn(
            left.schema().qualified_field_from_column(column).ok()?.1.clone(),
            column.clone(),
        ))
    };
    let (right, plain) = match conjunction(asking) {
        Some(test) => {
            (filtered(right, plans::replaced(plain.into_iter().fold(test, Expr::and), outer)?, names)?, Vec::new())
        }
        None => (right, plain),
    };
    OuterRows::new(left, names).lateral(kind, right, plain)
}
