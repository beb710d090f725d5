//! Binding what a lake stores as SQL: views, and the expressions of defaults and sort keys.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::context::Context;
use super::relation::{Named, Relation, bound, local};
use super::{Binder, Scope};
use crate::common::stack::{self, WithStack};
use crate::engine::optimizer::plans::has_subquery;
use crate::engine::runtime::deep;
use crate::error::{Error, Result, bail, error};
use crate::format::routines::{DIALECT, SqlView};
use crate::sql::parser::Source;
use crate::sql::parser::parse::Parsed;
use crate::sql::parser::stored;
use crate::state::LakeSnapshot;

/// How deep views may use views.
const MOST_DEPTH: usize = 32;

impl Context<'_> {
    pub async fn plan_view(&self, view: &SqlView) -> Result<LogicalPlan> {
        self.bind_view(&Binder::default(), view, None).await?.result()
    }

    /// A view's query. With `past`, that reads the lake as it was then.
    pub(super) fn bind_view<'a>(
        &'a self,
        binder: &'a Binder,
        view: &'a SqlView,
        past: Option<Arc<LakeSnapshot>>,
    ) -> BoxFuture<'a, Result<Relation>> {
        let binding = async move {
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
                inner.sources = self.sources.clone();
            }
            inner.session = self.session;
            // Using a view must not run a procedure.
            (inner.explaining, inner.within) = (true, [&self.within[..], &[view.id]].concat());
            let parsed = Parsed::new(stored::load(&view.sql, &view.dialect)?)?;
            let needed = inner.stack_for(&parsed);
            let binding = async move {
                let rows = Scope::stored(binder, &inner, &parsed.source, None).query(parsed.query()?).await?;
                Ok(rows.renamed(view.aliases.iter().map(String::as_str))?.derived())
            };
            WithStack::new(needed, Box::pin(binding)).await
        };
        WithStack::new(1 << 20, Box::pin(binding))
            .map(|bound| bound.map_err(|error: Error| error.context(format_args!("view {}", view.name))))
            .boxed()
    }

    /// A stored expression over some columns. It can use macros, and no tables.
    pub fn plan_expression(&self, sql: &str, columns: &SchemaRef) -> Result<Expr> {
        self.plan_over(stored::load(sql, DIALECT)?, columns, true)
    }

    /// A statement's own condition on a table's columns, without subqueries.
    pub fn plan_condition(&self, source: &Source, columns: &SchemaRef) -> Result<Expr> {
        self.plan_over(source.clone(), columns, false)
    }

    fn plan_over(&self, source: Source, columns: &SchemaRef, is_stored: bool) -> Result<Expr> {
        let schema = DFSchema::try_from(columns.clone())?;
        let columns = Vec::from_iter(
            columns.fields().iter().zip(bound(&schema)).map(|(field, value)| Named::new(field.name(), value)),
        );
        let no_tables = || error!(Invalid, "a subquery cannot be used here");
        stack::with(source.stack()?, || {
            let (parsed, binder) = (Parsed::selecting(source)?, Binder::default());
            // Such as a LIMIT, which would be read as the query's.
            if !is_stored && parsed.statement.to_string() != format!("SELECT {}", parsed.selected()?) {
                bail!(Invalid, "no clause can follow this condition");
            }
            let context = Context { explaining: true, ..self.clone() };
            let (scope, place) = match is_stored {
                true => (Scope::stored(&binder, &context, &parsed.source, None), "a stored expression"),
                false => (Scope::new(&binder, &context, &parsed.source), "this condition"),
            };
            // Only a table would be waited for.
            let expr = scope.over(&columns).plain(parsed.selected()?, place).now_or_never().ok_or_else(no_tables)??;
            match (has_subquery(&expr), deep::is_shallow(&expr)?) {
                (true, _) => Err(no_tables()),
                // It is evaluated wherever rows are written.
                (_, false) => {
                    bail!(Invalid, "it is too long for a default, a sort key, or the condition of OPTIMIZE or PURGE")
                }
                _ => local(expr, &schema),
            }
        })
    }
}
