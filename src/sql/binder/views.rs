//! Planning what a lake stores as SQL: views, and the expressions of defaults and sort keys.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::datasource::empty::EmptyTable;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::context::Context;
use super::relations::Relation;
use super::{innermost, macros, with_lake_casts};
use crate::common::stack;
use crate::common::stack::Roomy;
use crate::engine::runtime::deep;
use crate::error::{Error, Result, bail};
use crate::format::names;
use crate::format::routines::{DIALECT, SqlView};
use crate::sql::parser::depth::stack_for;
use crate::sql::parser::parse::{Parsed, tokenize};
use crate::sql::parser::stored;
use crate::state::View;

/// How deep views may use views.
const MOST_DEPTH: usize = 32;

impl Context<'_> {
    /// A view's query. With `past`, that reads the lake as it was then.
    pub fn plan_view<'a>(&'a self, view: &'a SqlView, past: Option<Arc<View>>) -> BoxFuture<'a, Result<LogicalPlan>> {
        let planning = async move {
            if self.within.contains(&view.id) || self.within.len() >= MOST_DEPTH {
                bail!(Invalid, "it refers to itself, or lies under more than {MOST_DEPTH} other views");
            }
            let mut inner = Context::new(
                self.engine,
                past.clone().unwrap_or_else(|| self.view.clone()),
                &view.name.schema,
                self.session_state,
            );
            if past.is_none() {
                (inner.overlays, inner.reads, inner.pin) =
                    (self.overlays.clone(), self.reads.clone(), self.pin.clone());
            }
            // Using a view must not run a procedure.
            (inner.explaining, inner.within) = (true, [&self.within[..], &[view.id]].concat());
            let parsed = Parsed::new(stored::load(&view.sql, &view.dialect)?)?;
            let needed = parsed.stack;
            let planning = async move {
                parsed.query()?;
                named(inner.bind(&parsed).await?.plan_query()?, &view.aliases)
            };
            Roomy::new(needed, Box::pin(planning)).await
        };
        // Each level of views takes a good part of an ordinary stack, and a view's own text may be deep.
        Roomy::new(if self.within.is_empty() { 1 << 20 } else { 8 << 20 }, Box::pin(planning))
            .map(|planned| planned.map_err(|error: Error| error.context(format_args!("view {}", view.name))))
            .boxed()
    }

    /// A stored expression over some columns. It can use macros, and no tables.
    pub fn plan_expression(&self, sql: &str, columns: &SchemaRef) -> Result<Expr> {
        let expression = stored::load(sql, DIALECT)?;
        let planned = stack::with(stack_for(&expression)?, || self.plan_tokens(expression, columns))?;
        // It is evaluated wherever rows are written.
        if !deep::is_shallow(&planned)? {
            bail!(Invalid, "it is too long for a default, a sort key or a filter of files");
        }
        Ok(planned)
    }

    fn plan_tokens(&self, expression: Vec<TokenWithSpan>, columns: &SchemaRef) -> Result<Expr> {
        Parsed::selecting(expression.clone())?.selected()?;
        let parsed = Parsed::selecting([expression, tokenize("FROM given")?].concat())?;
        let parsed =
            macros::expand(self, &parsed, innermost(&parsed.statement)?)?.map_or(parsed, |(expanded, _)| expanded);
        let given = Relation {
            key: vec!["given".into()],
            is_renamed: false,
            qualifier: "given".into(),
            table: Ok(Arc::new(EmptyTable::new(columns.clone()))),
        };
        match &with_lake_casts(self.bind_to(&parsed, vec![Some(given)])?.plan_statement()?)? {
            LogicalPlan::Projection(projection)
                if let ([expr], LogicalPlan::TableScan(_)) = (&projection.expr[..], &*projection.input) =>
            {
                Ok(unnormalize_col(expr.clone().unalias()))
            }
            _ => bail!(Invalid, "aggregates, window functions and unnest cannot be used here"),
        }
    }
}

/// The plan with a view's names for its first columns, and no name twice.
fn named(plan: LogicalPlan, aliases: &[String]) -> Result<LogicalPlan> {
    let (columns, mut taken) = (plan.schema().columns(), HashSet::new());
    if aliases.len() > columns.len() {
        bail!(Invalid, "it names {} columns, but its query gives {}", aliases.len(), columns.len());
    }
    let rename = |(index, column): (usize, datafusion::common::Column)| {
        let name = names::unique(aliases.get(index).unwrap_or(&column.name), &mut taken);
        if name == column.name { Expr::Column(column) } else { Expr::Column(column).alias(name) }
    };
    Ok(LogicalPlanBuilder::new(plan).project(columns.into_iter().enumerate().map(rename))?.build()?)
}
