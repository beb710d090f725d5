//! SELECT, with its clauses in the order in which they apply.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, SortExpr};
use datafusion::sql::sqlparser::ast::{self, OrderBy, Select, SelectItem};

use super::columns::Expansion;
use super::expr::{bare, check_plain};
use super::grouping::Grouping;
use super::relation::{Named, Relation, all_local, bound, local};
use super::scope::{ByName, Layer, typer};
use super::{Clause, Scope};
use crate::engine::optimizer::keys;
use crate::engine::optimizer::plans::{self, NameGenerator};
use crate::error::{Result, bail};
use crate::sql::parser::queries::{self, Marked};

/// With more items than this, a table of the columns' names saves more than it costs.
const MANY_ITEMS: usize = 32;

/// The expressions of a query that are computed after its WHERE. Each step replaces some of their parts by columns.
#[derive(Default)]
pub struct Outputs {
    pub items: Vec<Named>,
    pub having: Option<Expr>,
    pub qualify: Option<Expr>,
    pub order: Vec<SortExpr>,
    /// The keys of `DISTINCT ON`.
    pub distinct: Vec<Expr>,
}

impl Outputs {
    pub fn all(&mut self) -> impl Iterator<Item = &mut Expr> {
        let (items, keys) =
            (self.items.iter_mut().map(|item| &mut item.value), self.order.iter_mut().map(|key| &mut key.expr));
        items.chain(&mut self.having).chain(&mut self.qualify).chain(keys).chain(&mut self.distinct)
    }

    /// The parts that pass a test, each once, without looking into them.
    pub fn find(&mut self, test: impl Fn(&Expr) -> bool) -> Result<Vec<Expr>> {
        let mut found = Vec::new();
        for expr in self.all() {
            plans::each_part(expr, &mut |part| {
                let passes = test(part);
                found.extend((passes && !found.contains(part)).then(|| part.clone()));
                passes
            })?;
        }
        Ok(found)
    }

    pub fn replace(&mut self, parts: &[Expr], columns: &[Expr]) -> Result<()> {
        for expr in self.all() {
            *expr = plans::replaced(std::mem::take(expr), |part| {
                columns.get(parts.iter().position(|known| known == part)?).cloned()
            })?;
        }
        Ok(())
    }
}

fn check_clauses(select: &Select) -> Result<()> {
    for (is_present, clause) in [
        (select.top.is_some(), "TOP"),
        (select.exclude.is_some(), "EXCLUDE after the items"),
        (select.select_modifiers.is_some() || select.value_table_mode.is_some(), "this modifier of SELECT"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (select.prewhere.is_some(), "PREWHERE"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (!select.cluster_by.is_empty(), "CLUSTER BY"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!select.sort_by.is_empty(), "SORT BY"),
    ] {
        if is_present {
            bail!(Unsupported, "{clause} is not supported");
        }
    }
    if select.into.is_some() {
        bail!(Unsupported, "a query that writes is not supported; use CREATE TABLE AS or INSERT");
    }
    Ok(())
}

impl Scope<'_> {
    pub(super) async fn select(&self, select: &Select, order: Option<&OrderBy>) -> Result<Relation> {
        check_clauses(select)?;
        let outer = Scope { in_aggregate: false, expansion: None, ..*self };
        let mut rows = outer.sampled_from(&select.from).await?;
        if let Some((statement, arguments)) = queries::marked(select) {
            let rows = match statement {
                Marked::Pivot => outer.pivot_statement(rows, arguments, select).await?,
                Marked::Unpivot => outer.unpivot_statement(rows, arguments, select).await?,
                Marked::Summarize => outer.summary(rows).await?,
            };
            return outer.ordered(rows, order).await;
        }
        let columns = std::mem::take(&mut rows.columns);
        let by_name = (select.projection.len() > MANY_ITEMS).then(|| ByName::of(&columns));
        let clause =
            Clause { columns: &columns, by_name: by_name.as_ref(), windows: &select.named_window, ..Clause::default() };
        let (items, aliased) = outer.items_in(clause, &select.projection).await?;
        if let Some(test) = &select.selection {
            let (scope, expansion) =
                (outer.with(Layer::Clause(Clause { earlier: &aliased, ..clause })), Expansion::default());
            loop {
                let test = typer().condition(Scope { expansion: Some(&expansion), ..scope }.expr(test).await?)?;
                super::grouping::check_ungrouped(&test, &rows, "WHERE")?;
                rows = rows.filtered(Some(test))?;
                if !expansion.advance() {
                    break;
                }
            }
        }

        let clause = Clause { aliases: &items, ..clause };
        let mut grouping = outer.with(Layer::Clause(clause)).grouping(&select.group_by, &items, &rows).await?;
        let is_grouped = grouping.is_some()
            || select.having.is_some()
            || items.iter().any(|item| super::grouping::aggregates_in(&item.value, &rows));
        let is_key = |name: &str| {
            columns
                .iter()
                .any(|column| column.is_named(name) && grouping.iter().any(|by| by.keys.contains(&column.value)))
        };
        let preferred = Vec::from_iter(items.iter().filter(|item| is_grouped && !is_key(&item.name)).cloned());
        let scope = outer.with(Layer::Clause(Clause { preferred: &preferred, ..clause }));

        let mut outputs = Outputs::default();
        for (bound, given) in [(&mut outputs.having, &select.having), (&mut outputs.qualify, &select.qualify)] {
            if let Some(test) = given {
                *bound = Some(typer().condition(scope.expr(test).await?)?);
            }
        }
        if let Some(order) = order {
            outputs.order = scope.order(order, &items).await?;
        }
        for key in if let Some(ast::Distinct::On(keys)) = &select.distinct { &keys[..] } else { &[] } {
            outputs.distinct.push(scope.item_or_expr(key, Some(&items)).await?);
        }
        outputs.items = items;
        if select.having.is_some() {
            grouping.get_or_insert_default();
        }
        self.output(rows, grouping, outputs, select.distinct == Some(ast::Distinct::Distinct))
    }

    /// All that follows WHERE.
    pub(super) fn output(
        &self,
        rows: Relation,
        grouping: Option<Grouping>,
        mut outputs: Outputs,
        is_distinct: bool,
    ) -> Result<Relation> {
        let names = &self.binder.names;
        let rows = super::grouping::aggregate(rows, grouping, &mut outputs, names)?;
        outputs.having.iter().try_for_each(|test| super::expr::check_in_row(test, "HAVING"))?;
        let rows = super::windows::compute(rows.filtered(outputs.having.take())?, &mut outputs, names)?;
        outputs.qualify.iter().try_for_each(|test| check_plain(test, "QUALIFY"))?;
        let mut rows = super::unnest::compute(rows.filtered(outputs.qualify.take())?, &mut outputs, names)?;
        if is_distinct {
            return distinct(rows.plan, outputs, names);
        }
        if !outputs.order.is_empty() {
            rows.is_sorted = false;
        } else {
            outputs.order = std::mem::take(&mut rows.order);
        }
        let mut plan = project(rows.plan, &mut outputs, names)?;
        if !outputs.distinct.is_empty() {
            let order = outputs
                .order
                .iter()
                .map(|key| Ok(key.with_expr(local(key.expr.clone(), plan.schema())?)))
                .collect::<Result<_>>()?;
            (plan, rows.is_sorted) =
                (keys::first_of_each(plan.clone(), all_local(outputs.distinct, plan.schema())?, order, names)?, false);
        }
        Ok(Relation { plan, columns: outputs.items, order: outputs.order, is_sorted: rows.is_sorted })
    }

    pub(super) async fn items(&self, given: &[SelectItem], columns: &[Named]) -> Result<Vec<Named>> {
        Ok(self.items_in(Clause { columns, ..Clause::default() }, given).await?.0)
    }

    /// All the items, and those of them that have an alias.
    async fn items_in(&self, clause: Clause<'_>, given: &[SelectItem]) -> Result<(Vec<Named>, Vec<Named>)> {
        let (mut items, mut aliased) = (Vec::new(), Vec::new());
        for item in given {
            let (first, expansion) = (items.len(), Expansion::default());
            let scope = self.with(Layer::Clause(Clause { earlier: &aliased, ..clause }));
            let (expr, alias) = match item {
                SelectItem::UnnamedExpr(expr) => (expr, None),
                SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
                _ => {
                    items.extend(scope.star(item, clause.columns).await?);
                    continue;
                }
            };
            loop {
                let mut item = Scope { expansion: Some(&expansion), ..scope }.item(expr, alias).await?;
                item.name = expansion.name(alias).unwrap_or(item.name);
                items.extend(super::unnest::fields_of(&item.value)?.unwrap_or_else(|| vec![item]));
                if !expansion.advance() {
                    break;
                }
            }
            aliased.extend(items[first..].iter().filter(|_| alias.is_some()).cloned());
        }
        Ok((items, aliased))
    }

    /// Without an alias, a column or a field keeps its name, and anything else is named by its text.
    pub(super) async fn item(&self, expr: &ast::Expr, alias: Option<&ast::Ident>) -> Result<Named> {
        let path = match (bare(expr), alias) {
            (_, Some(alias)) => return Ok(Named::new(&alias.value, self.expr(expr).await?)),
            (ast::Expr::Identifier(name), _) => std::slice::from_ref(name),
            (ast::Expr::CompoundIdentifier(path), _) => path,
            (other, _) => return Ok(Named::new(other.to_string(), self.expr(expr).await?)),
        };
        Ok(match self.resolve(path).await? {
            (column, []) => Named { visibility: super::relation::Visibility::Shown, ..column },
            (_, [.., last]) => Named::new(&last.value, self.expr(expr).await?),
        })
    }
}

/// Makes each output a column of the plan. A key shares that of an equal item, and so is drawn with it. Two items never share
/// one, since an outer query's grouping sets must tell them apart.
fn project(plan: LogicalPlan, outputs: &mut Outputs, names: &NameGenerator) -> Result<LogicalPlan> {
    let schema = plan.schema().clone();
    if outputs.all().map(|expr| &*expr).zip(bound(&schema)).all(|(ours, theirs)| *ours == theirs)
        && outputs.all().count() <= schema.fields().len()
    {
        return Ok(plan);
    }
    let own = HashSet::<Column>::from_iter(schema.columns());
    let is_column = |expr: &Expr| matches!(expr, Expr::OuterReferenceColumn(_, column) if own.contains(column));
    let are_apart =
        HashSet::<&Expr>::from_iter(outputs.items.iter().map(|item| &item.value)).len() == outputs.items.len();
    if are_apart && outputs.all().all(|expr| is_column(expr)) {
        return Ok(plan);
    }
    let (width, mut exprs, mut positions) = (outputs.items.len(), Vec::<Expr>::new(), Vec::new());
    for (index, expr) in outputs.all().enumerate() {
        let known = if index < width { None } else { exprs.iter().position(|known| known == expr) };
        positions.push(known.unwrap_or(exprs.len()));
        exprs.extend(known.is_none().then(|| expr.clone()));
    }
    let mut taken = HashSet::new();
    let named = |expr: Expr| match expr.try_as_col() {
        Some(column) if taken.insert(column.clone()) => expr,
        _ => names.named(expr).0,
    };
    let plan = plans::project(plan, all_local(exprs, &schema)?.into_iter().map(named).collect())?;
    let columns = Vec::from_iter(bound(plan.schema()));
    outputs.all().zip(positions).for_each(|(expr, position)| *expr = columns[position].clone());
    Ok(plan)
}

fn distinct(plan: LogicalPlan, mut outputs: Outputs, names: &NameGenerator) -> Result<Relation> {
    let (given, input) = (Vec::from_iter(outputs.items.iter().map(|item| item.value.clone())), plan.schema().clone());
    let mut rows = Relation::new(plan, std::mem::take(&mut outputs.items)).renewed(names)?;
    outputs.replace(&given, &Vec::from_iter(bound(rows.plan.schema())))?;
    if outputs.all().any(|key| super::grouping::first_column(key, &input).is_some()) {
        bail!(Invalid, "with SELECT DISTINCT, the keys of ORDER BY must be among the items");
    }
    rows.plan = LogicalPlan::Distinct(Distinct::All(Arc::new(rows.plan)));
    Ok(Relation { order: outputs.order, ..rows })
}
