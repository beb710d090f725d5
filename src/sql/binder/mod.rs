//! From a statement's syntax tree to a logical plan.
//!
//! Each name is resolved once, in the [`Scope`] where it stands: a column, an alias, a CTE, a macro's or a
//! lambda's parameter. Every column of the plan gets a name that no other has, so nothing is left for DataFusion to look
//! up, and each expression is [typed](crate::engine::optimizer::typing) as it is made.
//!
//! A bound expression names each column as an outer reference, which carries its type. Those of a node's own input become
//! plain columns when the node is built ([`relation::local`]), and the rest are what a subquery takes from around it.

mod aggregates;
mod asof;
mod calls;
mod columns;
pub mod context;
pub mod explain;
mod expr;
mod factor;
mod from;
mod grouping;
mod inferred;
mod joins;
mod json;
mod lambdas;
mod library;
pub mod literal;
mod macros;
mod natives;
mod operators;
mod pipes;
mod pivot;
pub mod planner;
mod query;
pub mod relation;
mod sample;
mod scope;
mod select;
mod session_values;
mod star;
mod state;
mod stored;
mod summarize;
mod unnest;
mod views;
mod windows;
mod with;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::ScalarValue;
use datafusion::dataframe::DataFrame;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement as Outer;
use datafusion::sql::sqlparser::ast::{Expr, Query, Statement, With};
use futures::future::BoxFuture;
use parking_lot::Mutex;

pub use inferred::Inferred;
pub use macros::check_macro_body;
pub use scope::{Clause, Scope, typer};
pub use session_values::SessionValues;
pub use state::{configure, first_state};

use super::parser::parse;
use super::parser::parse::Parsed;
use crate::common::stack::{self, WithStack};
use crate::engine::optimizer::direct;
use crate::engine::optimizer::plans::{NameGenerator, STEP};
use crate::engine::runtime::deep;
use crate::error::{Result, bail, error};
use crate::format::limits::RELATIONS;
use crate::format::snapshot::Point;
use crate::sql::parser::Source;
use crate::state::LakeSnapshot;
use context::Context;

/// A longer statement can make a plan that is too deep for an ordinary stack, by a list of tables or of CTEs.
const SHORT_STATEMENT: usize = 400;

/// What all the scopes of a statement share, in its views and macros too.
#[derive(Default)]
pub struct Binder {
    names: NameGenerator,
    /// Those that qualify the columns of some table already.
    qualifiers: Mutex<std::collections::HashSet<String>>,
    /// How many tables it reads, if each CTE is written out where it is read.
    relations: AtomicUsize,
    /// How many expressions its macros have come to.
    expanded: AtomicUsize,
}

impl Binder {
    fn count_relations(&self, more: usize) -> Result<()> {
        if self.relations.fetch_add(more, Ordering::Relaxed) + more > RELATIONS {
            bail!(Invalid, "the statement reads more than {RELATIONS} tables once its WITH queries are in place");
        }
        Ok(())
    }
}

/// One level of the binder's recursion.
type Step<'a, T> = WithStack<BoxFuture<'a, Result<T>>>;

fn deeper<'a, T>(step: impl Future<Output = Result<T>> + Send + 'a) -> Step<'a, T> {
    WithStack::new(STEP, Box::pin(step))
}

/// The statement itself, or the one that it explains.
fn innermost(statement: &Outer) -> Result<&Statement> {
    match statement {
        Outer::Statement(statement) => Ok(statement),
        Outer::Explain(explain) => innermost(&explain.statement),
        _ => bail!(Unsupported, "this statement cannot be explained"),
    }
}

fn query_of(statement: &Statement) -> Option<&Query> {
    match parse::after_with(statement) {
        Statement::Query(query) => Some(query),
        Statement::Insert(insert) => insert.source.as_deref(),
        Statement::CreateTable(create) => create.query.as_deref(),
        Statement::Explain { statement, .. } => query_of(statement),
        _ => None,
    }
}

/// The `WITH` that stands before a write.
fn leading_with(statement: &Statement) -> Option<&With> {
    match statement {
        Statement::Query(query) if !std::ptr::eq(statement, parse::after_with(statement)) => query.with.as_ref(),
        _ => None,
    }
}

impl Context<'_> {
    /// Does some work in the outermost scope of a statement.
    pub async fn bind<'p, T: Send>(
        &'p self,
        parsed: &'p Parsed,
        work: impl for<'s> FnOnce(&'s Scope<'s>, &'s &'p ()) -> BoxFuture<'s, Result<T>> + Send,
    ) -> Result<T> {
        let binding = async {
            let binder = Binder::default();
            let scope = Scope::new(&binder, self, &parsed.source);
            let queries = scope.named_queries(leading_with(innermost(&parsed.statement)?)).await?;
            work(&scope.with(scope::Layer::Queries(&queries)), &&()).await
        };
        WithStack::new(self.stack_for(parsed), Box::pin(binding)).await
    }

    fn stack_for(&self, parsed: &Parsed) -> usize {
        let is_large = parsed.source.size() > SHORT_STATEMENT || parsed.may_call_macro(&self.view.definitions);
        if is_large { stack::LARGE } else { parsed.stack }
    }

    /// The statement's query, or the one that it inserts or creates a table from.
    pub async fn plan_query(&self, parsed: &Parsed) -> Result<LogicalPlan> {
        let query = query_of(innermost(&parsed.statement)?)
            .ok_or_else(|| error!(Unsupported, "only queries and inserts can be explained"))?;
        let plan = self.bind(parsed, |scope, _| Box::pin(async move { scope.query(query).await?.result() })).await?;
        self.inferred.iter().try_for_each(|inferred| inferred.note_plan(&plan))?;
        Ok(plan)
    }

    pub fn frame(&self, plan: LogicalPlan) -> Result<DataFrame> {
        deep::frame(self.state().clone(), plan)
    }

    /// The frame of a statement that is a query, and the last use of the statement's state.
    pub fn into_frame(mut self, plan: LogicalPlan) -> Result<DataFrame> {
        let mut state = self.statement_state.take().unwrap_or_else(|| self.new_state());
        direct::skip_optimizer(&mut state, &plan);
        deep::frame(state, plan)
    }

    /// The value of an expression that names no column.
    pub async fn constant(&self, expr: &Expr) -> Result<ScalarValue> {
        Scope::new(&Binder::default(), self, &Source::default()).constant(expr).await
    }

    /// The statement's view, or an earlier one.
    pub async fn view_at(&self, point: Option<Point>) -> Result<Arc<LakeSnapshot>> {
        match point {
            None => Ok(self.view.clone()),
            Some(point) => self.engine.state().view_at(&self.view, point).await,
        }
    }
}
