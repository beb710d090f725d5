//! PIVOT and UNPIVOT, as clauses of FROM and as DuckDB's statements.
//!
//! A pivot is a grouping with one filtered aggregate for each cell. An unpivot unnests a list of the columns' names beside a
//! list of their values.

use std::collections::HashSet;

use datafusion::common::{NullHandling, ScalarValue};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Operator, lit};
use datafusion::sql::sqlparser::ast::{
    self, ExprWithAlias, FunctionArg, GroupByExpr, NullInclusion, PivotValueSource, Select, SelectItem, TableFactor,
};

use super::calls::split;
use super::expr::bare;
use super::grouping::Grouping;
use super::relation::{Named, Relation};
use super::scope::typer;
use super::select::Outputs;
use super::{Scope, unnest};
use crate::engine::optimizer::plans;
use crate::error::{Result, bail, error};
use crate::format::limits::COLUMNS;
use crate::format::types::LeafType;

/// A part of a column's name, and the test of the rows that count for it.
type Cell = (String, Vec<Expr>);

/// What is pivoted on: one or several keys, and the cells that their values make.
struct Axis {
    keys: Vec<Expr>,
    cells: Vec<Cell>,
}

fn items_of(expr: &ast::Expr) -> &[ast::Expr] {
    if let ast::Expr::Tuple(items) = bare(expr) { items } else { std::slice::from_ref(expr) }
}

fn as_item(given: &ExprWithAlias) -> SelectItem {
    match given.alias.clone() {
        Some(alias) => SelectItem::ExprWithAlias { expr: given.expr.clone(), alias },
        None => SelectItem::UnnamedExpr(given.expr.clone()),
    }
}

/// The shown columns that some expressions name.
fn used<'r, 'e>(rows: &'r Relation, exprs: impl IntoIterator<Item = &'e Expr>) -> Vec<&'r Named> {
    let mut used = Vec::new();
    for expr in exprs {
        plans::each_deep_part(expr, &mut |part, _| {
            used.extend(rows.shown().filter(|column| column.value == *part));
            false
        });
    }
    used
}

fn others<'e>(rows: &Relation, exprs: impl IntoIterator<Item = &'e Expr>) -> Vec<Named> {
    let used = HashSet::<&Expr>::from_iter(used(rows, exprs).into_iter().map(|column| &column.value));
    rows.shown().filter(|column| !used.contains(&column.value)).cloned().collect()
}

impl Scope<'_> {
    async fn cell(&self, keys: &[Expr], values: Vec<Expr>, alias: Option<&ast::Ident>) -> Result<Cell> {
        if keys.len() != values.len() {
            bail!(Invalid, "a pivot on {} keys is given a row of {} values", keys.len(), values.len());
        }
        let (mut names, mut tests) = (Vec::new(), Vec::new());
        for (key, value) in keys.iter().zip(values) {
            names.push(self.evaluate(typer().to_leaf(value.clone(), LeafType::Varchar)?).await?.to_string());
            tests.push(typer().binary(key.clone(), Operator::IsNotDistinctFrom, value)?);
        }
        Ok((alias.map_or_else(|| names.join("_"), |alias| alias.value.clone()), tests))
    }

    /// A name among the values is taken for text.
    async fn listed(&self, keys: Vec<Expr>, values: Vec<(&ast::Expr, Option<&ast::Ident>)>) -> Result<Axis> {
        let mut cells = Vec::new();
        for (given, alias) in values {
            let mut values = Vec::new();
            for item in items_of(given) {
                values.push(if let ast::Expr::Identifier(name) = item {
                    lit(name.value.as_str())
                } else {
                    self.expr(item).await?
                });
            }
            cells.push(self.cell(&keys, values, alias).await?);
        }
        Ok(Axis { keys, cells })
    }

    /// With the values that a query has now, in their order and without NULL.
    async fn found(&self, keys: Vec<Expr>, rows: Relation) -> Result<Axis> {
        if self.is_stored
            || self.context.inferred.is_some()
            || plans::names_outer(&rows.plan, |column| !plans::has_anywhere(&rows.plan, column))
        {
            bail!(
                Unsupported,
                "a PIVOT needs its values listed after IN if it is stored, has parameters or names an outer query"
            );
        }
        let items = Vec::from_iter(rows.shown().cloned());
        let (order, are_known) = (
            items.iter().map(|item| item.value.clone().sort(true, false)).collect(),
            conjunction(items.iter().map(|item| item.value.clone().is_not_null())),
        );
        let rows =
            self.output(rows.filtered(are_known)?, None, Outputs { items, order, ..Outputs::default() }, true)?;
        let mut cells = Vec::new();
        for batch in self.context.frame(rows.result()?)?.limit(0, Some(COLUMNS + 1))?.collect().await? {
            for row in 0..batch.num_rows() {
                let values = batch.columns().iter().map(|column| ScalarValue::try_from_array(column, row).map(lit));
                cells.push(self.cell(&keys, values.collect::<Result<_, _>>()?, None).await?);
            }
        }
        Ok(Axis { keys, cells })
    }

    async fn found_in(&self, keys: Vec<Expr>, rows: &Relation) -> Result<Axis> {
        let columns = keys.iter().map(|key| Named::new("key", key.clone())).collect();
        self.found(keys, Relation::new(rows.plan.clone(), columns)).await
    }

    /// Without `groups`, the rows are grouped by the columns that nothing else uses.
    async fn pivoted(
        &self,
        rows: Relation,
        axes: Vec<Axis>,
        given: &[SelectItem],
        groups: Option<Vec<Named>>,
    ) -> Result<Relation> {
        let has_names = given.len() > 1
            || axes.is_empty()
            || given.iter().any(|item| matches!(item, SelectItem::ExprWithAlias { .. }));
        let aggregates = match given {
            [] => vec![Named::new(
                "count_star()",
                self.aggregate_call("count", vec![lit(1_i64)], &Default::default()).await?,
            )],
            _ => self.items(given, &rows.columns).await?,
        };
        if let Some(plain) = aggregates.iter().find(|item| !super::grouping::aggregates_in(&item.value, &rows)) {
            bail!(Invalid, "a PIVOT takes aggregates, and {} is none", plain.name);
        }
        let used = axes.iter().flat_map(|axis| &axis.keys).chain(aggregates.iter().map(|item| &item.value));
        let mut items = groups.unwrap_or_else(|| others(&rows, used));
        if axes.iter().fold(aggregates.len(), |count, axis| count.saturating_mul(axis.cells.len())) > COLUMNS {
            bail!(Invalid, "the PIVOT would have more than {COLUMNS} columns");
        }
        let grouping = Grouping::by(items.iter().map(|item| item.value.clone()).collect());
        let crossed = axes.iter().fold(vec![Vec::new()], |earlier: Vec<Vec<&Cell>>, axis| {
            earlier
                .iter()
                .flat_map(|earlier| axis.cells.iter().map(move |cell| [&earlier[..], &[cell]].concat()))
                .collect()
        });
        for cells in crossed {
            for aggregate in &aggregates {
                let name =
                    Vec::from_iter(cells.iter().map(|(name, _)| &**name).chain(has_names.then_some(&*aggregate.name)))
                        .join("_");
                let filtered = |part: &Expr| {
                    let Expr::AggregateFunction(mut call) = part.clone() else { return None };
                    let tests = cells.iter().flat_map(|(_, tests)| tests.clone());
                    call.params.filter =
                        conjunction(tests.chain(call.params.filter.take().map(|test| *test))).map(Box::new);
                    Some(Expr::AggregateFunction(call))
                };
                items.push(Named::new(name, plans::replaced(aggregate.value.clone(), filtered)?));
            }
        }
        if items.is_empty() {
            bail!(Invalid, "the PIVOT finds no values, and so would have no columns");
        }
        Ok(self.output(rows, Some(grouping), Outputs { items, ..Outputs::default() }, false)?.derived())
    }

    /// `PIVOT rows ON .. USING .. GROUP BY ..`, whose aggregates are the other items of a SELECT.
    pub(super) async fn pivot_statement(
        &self,
        rows: Relation,
        on: &[FunctionArg],
        select: &Select,
    ) -> Result<Relation> {
        let (scope, mut axes) = (self.over(&rows.columns), Vec::new());
        for given in on {
            axes.push(match split(given)?.1 {
                ast::Expr::InList { expr, list, negated: false } => {
                    self.listed(scope.exprs(items_of(expr)).await?, list.iter().map(|value| (value, None)).collect())
                        .await?
                }
                ast::Expr::InSubquery { expr, subquery, negated: false } => {
                    self.found(scope.exprs(items_of(expr)).await?, self.query(subquery).await?).await?
                }
                key => self.found_in(scope.exprs(items_of(key)).await?, &rows).await?,
            });
        }
        let groups = match &select.group_by {
            GroupByExpr::Expressions(keys, _) if !keys.is_empty() => Some(
                self.items(&Vec::from_iter(keys.iter().cloned().map(SelectItem::UnnamedExpr)), &rows.columns).await?,
            ),
            _ => None,
        };
        self.pivoted(rows, axes, &select.projection[1..], groups).await
    }

    /// Each of the `sets` is a row's name and its values. The `titles` are those of the name and of each value.
    fn unpivoted(
        &self,
        rows: Relation,
        sets: Vec<(String, Vec<Expr>)>,
        titles: Vec<String>,
        keeps_nulls: bool,
    ) -> Result<Relation> {
        if let Some((name, values)) = sets.iter().find(|(_, values)| values.len() + 1 != titles.len()) {
            bail!(
                Invalid,
                "{name} has {} values, and the UNPIVOT names {}",
                values.len(),
                titles.len().saturating_sub(1)
            );
        }
        let mut columns = others(&rows, sets.iter().flat_map(|(_, values)| values));
        let item = |index: usize, (name, values): &(String, Vec<Expr>)| {
            index.checked_sub(1).map_or_else(|| lit(name.as_str()), |index| values[index].clone())
        };
        let list = |index| self.builtin("make_array", sets.iter().map(|set| item(index, set)).collect());
        let lists = (0..titles.len()).map(list).collect::<Result<Vec<_>>>()?;
        let (plan, elements) = unnest::side_by_side(rows.plan, lists.clone(), NullHandling::Drop, &self.binder.names)?;
        let elements = lists.iter().zip(elements).map(|(list, element)| unnest::element_of(list, element));
        let elements = elements.collect::<Result<Vec<_>>>()?;
        let has_value =
            elements[1..].iter().map(|value| value.clone().is_not_null()).reduce(Expr::or).filter(|_| !keeps_nulls);
        columns.extend(titles.into_iter().zip(elements).map(|(title, value)| Named::new(title, value)));
        Relation::new(plan, columns).filtered(has_value)?.derived().renewed(&self.binder.names)
    }

    async fn sets(&self, rows: &Relation, given: &[SelectItem]) -> Result<Vec<(String, Vec<Expr>)>> {
        let mut sets = Vec::new();
        for item in given {
            match item {
                SelectItem::UnnamedExpr(ast::Expr::Tuple(parts))
                | SelectItem::ExprWithAlias { expr: ast::Expr::Tuple(parts), .. } => {
                    let parts = self
                        .items(&Vec::from_iter(parts.iter().cloned().map(SelectItem::UnnamedExpr)), &rows.columns)
                        .await?;
                    let joined = || Vec::from_iter(parts.iter().map(|part| &*part.name)).join("_");
                    let name =
                        if let SelectItem::ExprWithAlias { alias, .. } = item { alias.value.clone() } else { joined() };
                    sets.push((name, parts.into_iter().map(|part| part.value).collect()));
                }
                _ => {
                    let items = self.items(std::slice::from_ref(item), &rows.columns).await?;
                    // An expression of one column goes by that column's name.
                    let name = |own: &Named| match &used(rows, [&own.value])[..] {
                        [only] if matches!(item, SelectItem::UnnamedExpr(_)) => Some(only.name.clone()),
                        _ => None,
                    };
                    sets.extend(
                        items
                            .iter()
                            .map(|own| (name(own).unwrap_or_else(|| own.name.clone()), vec![own.value.clone()])),
                    );
                }
            }
        }
        Ok(sets)
    }

    /// `UNPIVOT rows ON .. INTO NAME .. VALUE ..`, whose columns are the other items of a SELECT.
    pub(super) async fn unpivot_statement(
        &self,
        rows: Relation,
        titles: &[FunctionArg],
        select: &Select,
    ) -> Result<Relation> {
        let titles = titles.iter().map(|given| title(split(given)?.1)).collect::<Result<_>>()?;
        let sets = self.sets(&rows, &select.projection[1..]).await?;
        self.unpivoted(rows, sets, titles, false)
    }

    /// The clause `PIVOT (..)` or `UNPIVOT (..)` after some rows.
    pub(super) async fn pivot_clause(&self, rows: Relation, clause: &TableFactor) -> Result<Relation> {
        match clause {
            TableFactor::Pivot {
                aggregate_functions,
                value_column,
                value_source,
                default_on_null: None,
                alias,
                ..
            } => {
                let keys = self.over(&rows.columns).exprs(value_column).await?;
                let axis = match value_source {
                    PivotValueSource::List(values) => {
                        self.listed(keys, values.iter().map(|value| (&value.expr, value.alias.as_ref())).collect())
                            .await?
                    }
                    PivotValueSource::Subquery(query) => self.found(keys, self.query(query).await?).await?,
                    PivotValueSource::Any(_) => {
                        bail!(Unsupported, "ANY is not supported in a PIVOT; write PIVOT rows ON key")
                    }
                };
                self.pivoted(rows, vec![axis], &Vec::from_iter(aggregate_functions.iter().map(as_item)), None)
                    .await?
                    .aliased(alias.as_ref())
            }
            TableFactor::Unpivot { value, name, columns, null_inclusion, alias, .. } => {
                let titles = [Ok(name.value.clone())]
                    .into_iter()
                    .chain(items_of(value).iter().map(title))
                    .collect::<Result<_>>()?;
                let sets = self.sets(&rows, &Vec::from_iter(columns.iter().map(as_item))).await?;
                self.unpivoted(rows, sets, titles, *null_inclusion == Some(NullInclusion::IncludeNulls))?
                    .aliased(alias.as_ref())
            }
            _ => bail!(Unsupported, "DEFAULT ON NULL is not supported in a PIVOT"),
        }
    }
}

fn title(given: &ast::Expr) -> Result<String> {
    match bare(given) {
        ast::Expr::Identifier(name) => Some(name.value.clone()),
        ast::Expr::Value(text) => text.value.clone().into_string(),
        _ => None,
    }
    .ok_or_else(|| error!(Invalid, "{given} is not a name for a column"))
}
