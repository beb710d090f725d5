//! CTEs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, RecursiveQuery};
use datafusion::sql::sqlparser::ast::{self, Cte, Query, SelectItem, SetExpr, SetOperator, SetQuantifier, With};

use super::Scope;
use super::relation::Relation;
use super::scope::{Layer, typer};
use crate::engine::optimizer::{once, plans};
use crate::error::{Result, bail};
use crate::sql::parser::shorthand::is_materialized;

pub struct NamedQuery {
    pub name: String,
    /// `None` within its own text, at a place where it cannot be read.
    rows: Option<Relation>,
    /// How many tables it reads.
    size: usize,
    uses: AtomicUsize,
}

impl NamedQuery {
    fn new(named: &Cte, rows: Option<Relation>, size: usize) -> Self {
        Self { name: named.alias.name.value.clone(), rows, size, uses: AtomicUsize::new(0) }
    }
}

impl Scope<'_> {
    pub(super) async fn named_queries(&self, with: Option<&With>) -> Result<Vec<NamedQuery>> {
        let mut queries: Vec<NamedQuery> = Vec::new();
        for named in with.iter().flat_map(|with| &with.cte_tables) {
            if queries.iter().any(|known| known.name.eq_ignore_ascii_case(&named.alias.name.value)) {
                bail!(Invalid, "WITH names {} twice", named.alias.name.value);
            }
            let (scope, before) = (self.with(Layer::Queries(&queries)), self.binder.relations.load(Relaxed));
            let rows = match with.is_some_and(|with| with.recursive) {
                true => scope.recursive(named).await?,
                false => scope.query(&named.query).await?,
            };
            let mut rows = rows.derived().aliased(Some(&named.alias))?.renewed(&self.binder.names)?;
            // Each use is a copy, which is right only as long as all give the same rows.
            rows.plan = if is_materialized(named) { once::once(rows.plan) } else { once::repeatable(rows.plan) };
            let size = self.binder.relations.load(Relaxed) - before;
            queries.push(NamedQuery::new(named, Some(Relation { is_sorted: false, ..rows }), size));
        }
        Ok(queries)
    }

    pub(super) fn read(&self, query: &NamedQuery) -> Result<Relation> {
        let Some(rows) = &query.rows else {
            bail!(Invalid, "the recursive query {} can be read only after the last UNION of its own text", query.name);
        };
        self.binder.count_relations(query.size)?;
        query.uses.fetch_add(1, Relaxed);
        rows.clone().renewed(&self.binder.names)
    }

    /// Each round's rows are converted to the types of the first part's.
    fn recursive<'s>(&'s self, named: &'s Cte) -> super::Step<'s, Relation> {
        super::deeper(self.rounds(named))
    }

    async fn rounds(&self, named: &Cte) -> Result<Relation> {
        let (names, query) = (&self.binder.names, &*named.query);
        let Query { order_by: None, limit_clause: None, fetch: None, body, .. } = query else {
            return self.without_itself(named).await;
        };
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = &**body else {
            return self.without_itself(named).await;
        };
        let queries = self.named_queries(query.with.as_ref()).await?;
        let scope = self.with(Layer::Queries(&queries));
        let given = scope.body(left, None).await?;

        let mut first = given.clone().derived().aliased(Some(&named.alias))?;
        for column in &mut first.columns {
            let with_stack = match typer().ty(&column.value)? {
                DataType::Decimal128(_, scale) => DataType::Decimal128(38, scale),
                DataType::Utf8 => DataType::Utf8View,
                other => other,
            };
            column.value = typer().coerce(std::mem::take(&mut column.value), &with_stack)?;
        }
        let (titles, name, first) = (first.names(), names.next(&named.alias.name.value), first.unordered(names)?);
        let fields =
            Vec::from_iter(first.schema().fields().iter().map(|field| Field::clone(field).with_nullable(true)));
        let table = provider_as_source(Arc::new(CteWorkTable::new(&name, Schema::new(fields).into())));
        let last_round = Relation::of(
            LogicalPlanBuilder::scan(datafusion::common::TableReference::bare(name.as_str()), table, None)?.build()?,
            titles.clone(),
        );
        let itself = [NamedQuery::new(named, Some(last_round), 1)];
        let next = scope.with(Layer::Queries(&itself)).body(right, None).await?;
        match (itself[0].uses.load(Relaxed), set_quantifier) {
            (0, _) => return scope.combined(vec![given, next], SetOperator::Union, *set_quantifier),
            (1, SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None)
                if query.pipe_operators.is_empty() => {}
            _ => bail!(Unsupported, "a recursive query that reads itself twice, or by name, is not supported"),
        }
        let next = next.unordered(names)?;
        let plan = RecursiveQuery::try_new(
            name,
            first.clone().into(),
            converted(next, &first, left, &titles)?.into(),
            *set_quantifier != SetQuantifier::All,
        )?;
        Ok(Relation::of(LogicalPlan::RecursiveQuery(plan), titles))
    }

    async fn without_itself(&self, named: &Cte) -> Result<Relation> {
        self.with(Layer::Queries(&[NamedQuery::new(named, None, 0)])).query(&named.query).await
    }
}

/// A recursive part with the types of the first. A number is rounded to those only if the first part has a cast.
fn converted(next: LogicalPlan, first: &LogicalPlan, text: &SetExpr, titles: &[String]) -> Result<LogicalPlan> {
    let (given, wanted) = (next.schema().clone(), first.schema());
    if given.fields().len() != titles.len() {
        bail!(Invalid, "the queries of UNION have {} columns and {}", titles.len(), given.fields().len());
    }
    let places = |ty: &DataType| match ty {
        DataType::Decimal128(_, scale) => *scale,
        other => i8::MAX * i8::from(other.is_floating()),
    };
    let convert = |(index, column): (usize, Expr)| {
        let item = text.as_select().and_then(|select| select.projection.get(index));
        let is_cast = matches!(
            item,
            Some(
                SelectItem::UnnamedExpr(ast::Expr::Cast { .. })
                    | SelectItem::ExprWithAlias { expr: ast::Expr::Cast { .. }, .. }
            )
        );
        let (from, to) = (given.field(index).data_type(), wanted.field(index).data_type());
        if (to.is_null() && !from.is_null()) || (to.is_numeric() && places(from) > places(to) && !is_cast) {
            bail!(
                Invalid,
                "column {} of a recursive query would lose digits; cast its first value to the type that it needs",
                titles[index]
            );
        }
        Ok(crate::engine::optimizer::typing::Typer(&given).coerce(column, to)?)
    };
    Ok(plans::project_as(next, plans::columns(&given).enumerate().map(convert).collect::<Result<Vec<_>>>()?, wanted)?)
}
