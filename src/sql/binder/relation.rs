//! Rows as the binder knows them: a plan, the names that SQL has for its columns, and the order that they are to have.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::logical_expr::{Expr, LogicalPlan, Sort, SortExpr};
use datafusion::sql::sqlparser::ast::{Ident, TableAlias};

use super::scope::typer;
use crate::engine::optimizer::plans::{self, NameGenerator};
use crate::error::{Result, bail};
use crate::format::names;
use crate::sql::parser::types::stored_type;

/// Which names find a column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Visibility {
    Shown,
    /// Only with its table's name, as for the two columns that `USING` has merged.
    Qualified,
    /// Its name, if no other column has it, and no `*`.
    Hidden,
}

#[derive(Clone)]
pub struct Named {
    /// Its table's alias, or its whole name.
    pub table: Arc<[String]>,
    pub name: String,
    /// DuckDB's name for a column that the query has given none. It finds the column if it finds no other.
    pub synonym: Option<String>,
    pub value: Expr,
    pub visibility: Visibility,
}

impl Named {
    pub fn new(name: impl Into<String>, value: Expr) -> Self {
        Self { table: Arc::default(), name: name.into(), synonym: None, value, visibility: Visibility::Shown }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    /// Whether a name is its table's. The schema can be left out from between the catalog and the table.
    pub fn is_of(&self, table: &[Ident]) -> bool {
        let mut own = self.table.iter().rev();
        let ends_alike =
            own.clone().zip(table.last()).next().is_some_and(|(own, given)| own.eq_ignore_ascii_case(&given.value));
        ends_alike && table.iter().rev().all(|part| own.any(|own| own.eq_ignore_ascii_case(&part.value)))
    }
}

/// The plan may have more columns than are named.
#[derive(Clone)]
pub struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<Named>,
    /// The rows are sorted only when something needs that, so this order passes through filters and projections.
    pub order: Vec<SortExpr>,
    /// Whether the plan gives them in that order already.
    pub is_sorted: bool,
}

/// The columns of a plan, as bound expressions.
pub fn bound(schema: &DFSchema) -> impl Iterator<Item = Expr> {
    schema.iter().map(|(qualifier, field)| Expr::OuterReferenceColumn(field.clone(), (qualifier, field).into()))
}

/// A bound expression, for a node with this input.
pub fn local(expr: Expr, input: &DFSchema) -> Result<Expr> {
    Ok(plans::replaced(expr, |part| match part {
        Expr::OuterReferenceColumn(_, column) if input.has_column(column) => Some(Expr::Column(column.clone())),
        _ => None,
    })?)
}

pub fn all_local(exprs: impl IntoIterator<Item = Expr>, input: &DFSchema) -> Result<Vec<Expr>> {
    exprs.into_iter().map(|expr| local(expr, input)).collect()
}

/// A plan with columns for bound expressions after its own, and those columns.
pub fn extended(plan: LogicalPlan, exprs: Vec<Expr>, names: &NameGenerator) -> Result<(LogicalPlan, Vec<Expr>)> {
    let (exprs, own) = (all_local(exprs, plan.schema())?, plan.schema().fields().len());
    let plan = names.extend(plan, exprs)?.0;
    let added = bound(plan.schema()).skip(own).collect();
    Ok((plan, added))
}

impl Relation {
    pub fn new(plan: LogicalPlan, columns: Vec<Named>) -> Self {
        Self { plan, columns, order: Vec::new(), is_sorted: false }
    }

    /// A plan whose first columns have these names.
    pub fn of(plan: LogicalPlan, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let columns =
            names.into_iter().zip(bound(plan.schema())).map(|(name, value)| Named::new(name, value)).collect();
        Self::new(plan, columns)
    }

    pub fn shown(&self) -> impl Iterator<Item = &Named> {
        self.columns.iter().filter(|column| column.visibility == Visibility::Shown)
    }

    pub fn names(&self) -> Vec<String> {
        self.shown().map(|column| column.name.clone()).collect()
    }

    pub fn filtered(self, test: Option<Expr>) -> Result<Self> {
        let (test, is_sorted) = (test.map(|test| local(test, self.plan.schema())).transpose()?, false);
        Ok(if test.is_some() { Self { plan: plans::filter(self.plan, test)?, is_sorted, ..self } } else { self })
    }

    pub fn sorted(mut self) -> Result<Self> {
        if !self.order.is_empty() && !self.is_sorted {
            let keys = self.order.iter().map(|key| Ok(key.with_expr(local(key.expr.clone(), self.plan.schema())?)));
            self.plan =
                LogicalPlan::Sort(Sort { expr: keys.collect::<Result<_>>()?, input: self.plan.into(), fetch: None });
        }
        Ok(Self { is_sorted: true, ..self })
    }

    /// The same rows in a plan that has just the shown columns, and then the keys of the order, under new names.
    pub fn renewed(self, names: &NameGenerator) -> Result<Self> {
        let shown: Vec<_> = self.shown().cloned().collect();
        let named = shown
            .iter()
            .map(|column| (&*column.name, &column.value))
            .chain(self.order.iter().map(|key| ("key", &key.expr)));
        let exprs = named.map(|(name, value)| Ok(local(value.clone(), self.plan.schema())?.alias(names.next(name))));
        let plan = plans::project(self.plan.clone(), exprs.collect::<Result<_>>()?)?;
        let mut values = Vec::from_iter(bound(plan.schema())).into_iter();
        let columns = shown.into_iter().zip(values.by_ref()).map(|(column, value)| Named { value, ..column }).collect();
        let order = self.order.iter().zip(values).map(|(key, value)| key.with_expr(value)).collect();
        Ok(Self { plan, columns, order, is_sorted: self.is_sorted })
    }

    /// A plan of just the shown columns, in no order.
    pub fn unordered(self, names: &NameGenerator) -> Result<LogicalPlan> {
        Ok(Self { order: Vec::new(), ..self }.renewed(names)?.plan)
    }

    /// As an item of FROM that is a query. No name comes twice.
    pub fn derived(mut self) -> Self {
        let mut taken = HashSet::new();
        self.columns.retain(|column| column.visibility == Visibility::Shown);
        for column in &mut self.columns {
            (column.name, column.table) = (names::unique(&column.name, &mut taken), Arc::default());
        }
        self
    }

    pub fn of_table(mut self, table: Arc<[String]>) -> Self {
        self.columns.iter_mut().for_each(|column| column.table = table.clone());
        self
    }

    /// With other names for its first columns.
    pub fn renamed<'n>(mut self, names: impl ExactSizeIterator<Item = &'n str>) -> Result<Self> {
        let width = self.shown().count();
        if names.len() > width {
            bail!(Invalid, "it names {} columns, but its query gives {width}", names.len());
        }
        let shown = self.columns.iter_mut().filter(|column| column.visibility == Visibility::Shown);
        shown.zip(names).for_each(|(column, name)| (column.name, column.synonym) = (name.to_owned(), None));
        Ok(self)
    }

    pub fn with_synonyms(mut self, names: impl IntoIterator<Item = String>) -> Self {
        self.columns.iter_mut().zip(names).for_each(|(column, name)| column.synonym = Some(name));
        self
    }

    pub fn aliased(mut self, alias: Option<&TableAlias>) -> Result<Self> {
        let Some(TableAlias { name, columns, .. }) = alias else { return Ok(self) };
        self.columns.retain(|column| column.visibility != Visibility::Qualified);
        for (column, ty) in
            self.columns.iter_mut().zip(columns).filter_map(|(column, given)| Some((column, given.data_type.as_ref()?)))
        {
            column.value = typer().cast(std::mem::take(&mut column.value), &stored_type(ty)?.field("", true).into())?;
        }
        let renamed = self.renamed(columns.iter().map(|column| column.name.value.as_str()));
        Ok(renamed
            .map_err(|error| error.context(format_args!("the alias {}", name.value)))?
            .of_table([name.value.clone()].into()))
    }

    /// The plan of a statement's result. Columns of different tables may share a name, and any others get a number.
    pub fn result(self) -> Result<LogicalPlan> {
        let rows = self.sorted()?;
        let (mut taken, mut qualified, mut bare) = (HashSet::new(), HashSet::new(), HashSet::new());
        let mut name_of = |column: &Named| {
            let is_free = |table: &&String| {
                !bare.contains(&column.name) && qualified.insert((String::clone(table), column.name.clone()))
            };
            match column.table.last().filter(is_free) {
                Some(table) => {
                    taken.insert(names::fold(&column.name));
                    Column::new(Some(TableReference::bare(table.as_str())), &column.name)
                }
                None => {
                    let name = names::unique(&column.name, &mut taken);
                    bare.insert(name.clone());
                    Column::new_unqualified(name)
                }
            }
        };
        let (schema, names) = (rows.plan.schema(), Vec::from_iter(rows.shown().map(&mut name_of)));
        // A projection takes a while for each pair of columns.
        if names == schema.columns() && rows.shown().map(|column| column.value.clone()).eq(bound(schema)) {
            return Ok(rows.plan);
        }
        let exprs = rows
            .shown()
            .zip(names)
            .map(|(column, name)| Ok(plans::with_name(local(column.value.clone(), schema)?, name)));
        Ok(plans::project(rows.plan.clone(), exprs.collect::<Result<_>>()?)?)
    }
}
