//! A whole query: its set operations, VALUES, order and limit.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Distinct, Expr, Limit, LogicalPlan, SortExpr, lit};
use datafusion::sql::sqlparser::ast::{
    self, Fetch, LimitClause, OrderBy, OrderByExpr, OrderByKind, OrderByOptions, Query, SetExpr, SetOperator,
    SetQuantifier, Values,
};

use super::relation::{Named, Relation};
use super::scope::{Layer, only, typer};
use super::{Scope, deeper};
use crate::engine::optimizer::sets::{self, SetOperation};
use crate::engine::optimizer::typing;
use crate::error::{Result, bail, error};
use crate::format::types::LeafType;

impl Scope<'_> {
    pub fn query<'s>(&'s self, query: &'s Query) -> super::Step<'s, Relation> {
        deeper(async move {
            crate::common::stop::check()?;
            if let Some(clause) =
                query.locks.first().map(ToString::to_string).or(query.for_clause.as_ref().map(ToString::to_string))
            {
                bail!(Unsupported, "{clause} is not supported");
            }
            if query.settings.is_some() || query.format_clause.is_some() {
                bail!(Unsupported, "SETTINGS and FORMAT are not supported in a query");
            }
            let queries = self.named_queries(query.with.as_ref()).await?;
            let scope = self.with(Layer::Queries(&queries));
            let mut rows = scope.body(&query.body, query.order_by.as_ref()).await?;
            let (limit, offset) = limits(query)?;
            rows = scope.limited(rows, limit.as_ref(), offset).await?;
            for operator in &query.pipe_operators {
                rows = deeper(scope.piped(rows, operator)).await?;
            }
            Ok(rows)
        })
    }

    pub(super) fn body<'s>(&'s self, body: &'s SetExpr, order: Option<&'s OrderBy>) -> super::Step<'s, Relation> {
        deeper(async move {
            let rows = match body {
                SetExpr::Select(select) => return deeper(self.select(select, order)).await,
                SetExpr::Query(query) => self.query(query).await?,
                SetExpr::Values(values) => self.values(values).await?,
                SetExpr::SetOperation { op, set_quantifier, .. } => {
                    // A chain of unions is one union.
                    let (mut first, mut others) = (body, Vec::new());
                    while let SetExpr::SetOperation { left, op: own, set_quantifier: quantifier, right } = first
                        && (others.is_empty() || (own, quantifier, op) == (&SetOperator::Union, set_quantifier, own))
                    {
                        others.push(&**right);
                        first = left;
                    }
                    let mut sides = Vec::new();
                    for side in [first].into_iter().chain(others.into_iter().rev()) {
                        sides.push(self.body(side, None).await?);
                    }
                    self.combined(sides, *op, *set_quantifier)?
                }
                SetExpr::Table(table) => bail!(Unsupported, "{table} is not supported; write FROM in place of TABLE"),
                _ => bail!(Unsupported, "a query that writes is not supported; use CREATE TABLE AS or INSERT"),
            };
            self.ordered(rows, order).await
        })
    }

    /// Sorts by the result's own columns.
    pub(super) async fn ordered(&self, rows: Relation, order: Option<&OrderBy>) -> Result<Relation> {
        let Some(order) = order else { return Ok(rows) };
        let order = self.over(&rows.columns).order(order, &Vec::from_iter(rows.shown().cloned())).await?;
        order.iter().try_for_each(|key| super::expr::check_plain(&key.expr, "this ORDER BY"))?;
        let rows = Relation { order, is_sorted: false, ..rows };
        rows.renewed(&self.binder.names)
    }

    pub(super) async fn order(&self, order: &OrderBy, items: &[Named]) -> Result<Vec<SortExpr>> {
        match (&order.kind, &order.interpolate) {
            (_, Some(_)) => bail!(Unsupported, "INTERPOLATE is not supported"),
            (OrderByKind::All(options), _) => {
                Ok(items.iter().map(|item| self.sort_key(item.value.clone(), options)).collect())
            }
            (OrderByKind::Expressions(keys), _) => self.sort_keys(keys, Some(items)).await,
        }
    }

    /// With `items`, a key may be the name or the position of one.
    pub(super) async fn sort_keys(&self, keys: &[OrderByExpr], items: Option<&[Named]>) -> Result<Vec<SortExpr>> {
        let mut sorted = Vec::new();
        for key in keys {
            if key.with_fill.is_some() {
                bail!(Unsupported, "WITH FILL is not supported");
            }
            sorted.push(self.sort_key(self.item_or_expr(&key.expr, items).await?, &key.options));
        }
        Ok(sorted)
    }

    pub(super) async fn item_or_expr(&self, expr: &ast::Expr, items: Option<&[Named]>) -> Result<Expr> {
        let item = match (super::expr::bare(expr), items) {
            (ast::Expr::Identifier(name), Some(items)) if !self.is_parameter(&name.value) => {
                only(items, |item| item.is_named(&name.value), std::slice::from_ref(name))?
            }
            (other, Some(items)) => at_position(other, items)?,
            (_, None) => None,
        };
        match item {
            Some(item) => Ok(item.value.clone()),
            None => self.expr(expr).await,
        }
    }

    /// A NULL is greater than any value, except in stored SQL, where it comes last either way.
    fn sort_key(&self, key: Expr, options: &OrderByOptions) -> SortExpr {
        let ascends = options.asc.unwrap_or(true);
        key.sort(ascends, options.nulls_first.unwrap_or(!ascends && !self.is_stored))
    }

    pub(super) async fn limited(
        &self,
        rows: Relation,
        limit: Option<&ast::Expr>,
        offset: Option<&ast::Expr>,
    ) -> Result<Relation> {
        let (fetch, skip) =
            (self.row_count(limit, "LIMIT").await?, self.row_count(offset, "OFFSET").await?.filter(|skip| *skip > 0));
        if fetch.is_none() && skip.is_none() {
            return Ok(rows);
        }
        // DataFusion adds the two.
        let [skip, fetch] = [skip, fetch].map(|count| count.map(|count| Box::new(lit(count.min(i64::MAX >> 2)))));
        let rows = rows.sorted()?;
        Ok(Relation { plan: LogicalPlan::Limit(Limit { skip, fetch, input: rows.plan.into() }), ..rows })
    }

    async fn row_count(&self, given: Option<&ast::Expr>, clause: &str) -> Result<Option<i64>> {
        let Some(given) = given else { return Ok(None) };
        let count = typer().to_leaf(self.expr(given).await?, LeafType::Int64)?;
        match self.evaluate(count).await.map_err(|error| error.context(clause))? {
            ScalarValue::Int64(Some(count)) if count < 0 => {
                bail!(Invalid, "{clause} must not be negative, and is {count}")
            }
            ScalarValue::Int64(count) => Ok(count),
            _ => Ok(None),
        }
    }

    async fn values(&self, values: &Values) -> Result<Relation> {
        let (width, mut rows) = (values.rows.first().map_or(0, |row| row.content.len()), Vec::new());
        for row in &values.rows {
            if row.content.len() != width {
                bail!(Invalid, "the rows of VALUES have {width} values and {}", row.content.len());
            }
            rows.push(self.exprs(&row.content).await?);
        }
        rows.iter().flatten().try_for_each(|value| super::expr::check_plain(value, "VALUES"))?;
        let names = Vec::from_iter((1..=width).map(|number| format!("column{number}")));
        let plan = typing::plans::values(rows, names.iter().map(|name| self.binder.names.next(name)))?;
        Ok(Relation::of(plan, names).with_synonyms((0..width).map(|index| format!("col{index}"))))
    }

    pub(super) fn combined(
        &self,
        mut sides: Vec<Relation>,
        op: SetOperator,
        quantifier: SetQuantifier,
    ) -> Result<Relation> {
        use SetQuantifier::{All, AllByName, ByName, DistinctByName};
        if matches!(quantifier, ByName | AllByName | DistinctByName) {
            if op != SetOperator::Union {
                bail!(Unsupported, "{op} BY NAME is not supported");
            }
            by_name(&mut sides);
        }
        let (titles, all, names) = (
            sides.first().map(Relation::names).unwrap_or_default(),
            matches!(quantifier, All | AllByName),
            &self.binder.names,
        );
        if let Some(other) = sides.iter().map(|side| side.shown().count()).find(|width| *width != titles.len()) {
            bail!(Invalid, "the queries of {op} have {} columns and {other}", titles.len());
        }
        adopt_types(&mut sides, self.context.inferred.as_ref())?;
        let mut plans = sides.into_iter().map(|side| side.sorted()?.unordered(names)).collect::<Result<Vec<_>>>()?;
        let plan = match op {
            SetOperator::Union if all => typing::plans::union(plans)?,
            SetOperator::Union => LogicalPlan::Distinct(Distinct::All(Arc::new(typing::plans::union(plans)?))),
            _ => {
                let (operation, first) = (
                    if op == SetOperator::Intersect { SetOperation::Intersect } else { SetOperation::Except },
                    plans.remove(0),
                );
                plans.into_iter().try_fold(first, |left, right| sets::combine(left, operation, all, right, names))?
            }
        };
        Ok(Relation::of(plan, titles))
    }
}

/// The item that a number stands for.
pub(super) fn at_position<'i>(expr: &ast::Expr, items: &'i [Named]) -> Result<Option<&'i Named>> {
    let Some(position) = super::literal::number(expr).and_then(|digits| digits.parse::<i128>().ok()) else {
        return Ok(None);
    };
    let item = usize::try_from(position - 1).ok().and_then(|index| items.get(index));
    item.map(Some).ok_or_else(|| error!(Invalid, "there is no item {position}: the query selects {}", items.len()))
}

fn limits(query: &Query) -> Result<(Option<ast::Expr>, Option<&ast::Expr>)> {
    let (limit, offset) = match &query.limit_clause {
        None => (None, None),
        Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
            (limit.clone(), offset.as_ref().map(|offset| &offset.value))
        }
        Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit.clone()), Some(offset)),
        Some(_) => bail!(Unsupported, "LIMIT BY is not supported"),
    };
    match (&query.fetch, limit) {
        (None, limit) => Ok((limit, offset)),
        (Some(Fetch { with_ties: false, percent: false, quantity }), None) => {
            Ok((quantity.clone().or_else(|| Some(ast::Expr::value(ast::Value::Number("1".to_owned(), false)))), offset))
        }
        (Some(fetch), _) => bail!(Unsupported, "{fetch} is not supported with LIMIT, PERCENT or WITH TIES"),
    }
}

/// Gives each side the columns of all, with NULL for those that it lacks.
fn by_name(sides: &mut [Relation]) {
    let mut titles: Vec<String> = Vec::new();
    for side in &mut *sides {
        *side = side.clone().derived();
        let new = side.names().into_iter().filter(|name| !titles.iter().any(|known| known.eq_ignore_ascii_case(name)));
        titles.extend(Vec::from_iter(new));
    }
    for side in sides {
        let own = |title: &String| side.shown().find(|column| column.is_named(title)).cloned();
        side.columns = titles
            .iter()
            .map(|title| own(title).unwrap_or_else(|| Named::new(title, lit(ScalarValue::Null))))
            .collect();
    }
}

/// Gives each column that is only NULL the type of the others. The plans beneath then need no second look.
fn adopt_types(sides: &mut [Relation], inferred: Option<&super::Inferred>) -> Result<()> {
    sides
        .iter_mut()
        .for_each(|side| side.columns.retain(|column| column.visibility == super::relation::Visibility::Shown));
    for index in 0..sides.first().map_or(0, |first| first.columns.len()) {
        let fields =
            sides.iter().map(|side| typer().field(&side.columns[index].value)).collect::<Result<Vec<_>, _>>()?;
        let Some(known) = fields.iter().find(|field| *field.data_type() != DataType::Null) else { continue };
        for (side, _) in sides.iter_mut().zip(&fields).filter(|(_, field)| field.data_type().is_null()) {
            inferred.iter().for_each(|inferred| inferred.note_origin(&side.plan, &side.columns[index].value, known));
            side.columns[index].value = typer().cast(lit(ScalarValue::Null), known)?;
        }
    }
    Ok(())
}
