//! Planning a query with DataFusion.
//!
//! DataFusion's planner is synchronous, matches names exactly, and ignores time travel. So a
//! statement is *bound* first: everything that it names in FROM is resolved ([`relations`]), each
//! name is given one spelling ([`spelling`]), and the syntax tree is adjusted ([`rewrite`]).

mod casts;
pub mod context;
mod growth;
mod guards;
mod hidden;
mod inferred;
pub mod literal;
mod macros;
mod only_value;
pub mod planner;
mod provider;
mod relations;
mod rewrite;
mod spelling;
mod star;
mod state;
mod synonyms;
mod unnest;
mod using;
mod views;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::dataframe::DataFrame;
use datafusion::logical_expr::{LogicalPlan, StringifiedPlan};
use datafusion::prelude::SQLOptions;
use datafusion::sql::parser::{ExplainStatement, Statement as Outer};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, SelectItem, SetExpr, Statement, TableFactor, TableWithJoins, Value,
};
use parking_lot::Mutex;

pub use casts::with_lake_casts;
pub use inferred::Inferred;
pub use macros::check_macro_body;
pub use state::{configure, first_state};

use super::parser::parse;
use super::parser::parse::Parsed;
use super::statements::insert;
use crate::common::stack;
use crate::engine::runtime::deep;
use crate::engine::{LakeTable, Output};
use crate::error::{Result, bail, error};
use crate::format::snapshot::Point;
use crate::state::View;
use context::Context;
use spelling::Spelling;

/// Expressions evaluated by one plan. Planning a projection takes more than linear time.
const EXPRESSIONS_PER_PLAN: usize = 128;

/// A plan of up to so many tables and named queries fits an ordinary stack.
const FEW_RELATIONS: usize = 16;

/// A statement that is ready for DataFusion's planner.
pub struct Bound<'a> {
    context: &'a Context<'a>,
    statement: Option<Statement>,
    /// By folded name. A failure counts only if the name is not that of a `WITH` query.
    tables: HashMap<Vec<String>, Result<Arc<dyn TableProvider>>>,
    spelling: Spelling,
    /// The hidden columns that the statement has turned out to use.
    exposed: Mutex<Vec<Output>>,
    stack: usize,
    /// Those that were expanded, for an error that may be theirs.
    macros: Option<String>,
}

fn blame_macros(error: crate::error::Error, macros: Option<&str>) -> crate::error::Error {
    macros.into_iter().fold(error, |error, macros| error.context(format_args!("with {macros} expanded")))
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

impl Context<'_> {
    pub async fn bind(&self, parsed: &Parsed) -> Result<Bound<'_>> {
        let (expanded, macros) = macros::expand(self, parsed, innermost(&parsed.statement)?)?.unzip();
        let parsed = expanded.as_ref().unwrap_or(parsed);
        let binding = async {
            growth::check(innermost(&parsed.statement)?)?;
            self.bind_to(parsed, relations::resolve(self, innermost(&parsed.statement)?).await?)
        };
        let bound = stack::Roomy::new(parsed.stack, Box::pin(binding)).await;
        stack::with(parsed.stack, || drop(expanded));
        Ok(Bound { macros: macros.clone(), ..bound.map_err(|error| blame_macros(error, macros.as_deref()))? })
    }

    fn bind_to(&self, parsed: &Parsed, relations: Vec<Option<relations::Relation>>) -> Result<Bound<'_>> {
        let spelling = Spelling::of(innermost(&parsed.statement)?, &relations);
        let statement = stack::with(parsed.stack, || {
            let mut statement = innermost(&parse::statement(spelling.apply(&parsed.tokens))?)?.clone();
            rewrite::statement(&mut statement, &relations, self.state()).map(|()| statement)
        })?;
        let is_large = relations.len() > FEW_RELATIONS;
        let tables = relations.into_iter().flatten().map(|relation| (relation.key, relation.table)).collect();
        Ok(Bound {
            context: self,
            statement: Some(statement),
            tables,
            spelling,
            exposed: Mutex::default(),
            // A shallow tree can make a deep plan: by a list of tables or of named queries.
            stack: if is_large { stack::LARGE } else { parsed.stack },
            macros: None,
        })
    }

    pub fn frame(&self, plan: LogicalPlan) -> Result<DataFrame> {
        deep::frame(self.state().clone(), plan)
    }

    /// The value of an expression that reads no table.
    pub async fn constant(&self, expr: &Expr) -> Result<ScalarValue> {
        if let Expr::Value(value) = expr {
            match &value.value {
                Value::SingleQuotedString(text) => return Ok(text.as_str().into()),
                Value::Number(digits, _) if let Ok(int) = digits.parse::<i64>() => return Ok(int.into()),
                _ => {}
            }
        }
        let bound = Bound {
            context: self,
            statement: None,
            tables: HashMap::new(),
            spelling: Spelling::default(),
            exposed: Mutex::default(),
            stack: 0,
            macros: None,
        };
        bound.evaluate(&[expr]).await?.pop().ok_or_else(|| error!(Internal, "{expr} gave no value"))
    }

    /// The statement's view, or an earlier one.
    pub async fn view_at(&self, point: Option<Point>) -> Result<Arc<View>> {
        match point {
            None => Ok(self.view.clone()),
            Some(point) => self.engine.state().view_at(&self.view, point).await,
        }
    }
}

impl Bound<'_> {
    /// The statement's query, or the one that it inserts or creates a table from.
    pub fn query(&self) -> Result<&Query> {
        self.statement
            .as_ref()
            .and_then(query_of)
            .ok_or_else(|| error!(Unsupported, "only queries and inserts can be explained"))
    }

    pub fn statement(&self) -> Result<&Statement> {
        self.statement.as_ref().map(parse::after_with).ok_or_else(|| error!(Internal, "an expression is no statement"))
    }

    pub fn plan_query(&self) -> Result<LogicalPlan> {
        self.spelling.restore(self.plan_statement()?)
    }

    /// With the columns under the names that the planner knows them by.
    pub fn plan_statement(&self) -> Result<LogicalPlan> {
        let is_wide = self.tables.values().flatten().any(|table| table.schema().fields().len() >= star::WIDE);
        if is_wide && let Some(narrow) = stack::with(self.stack, || star::with_stand_in(self.query().ok()?)) {
            let plan = self.plan(|| Ok(narrow.clone()));
            stack::with(self.stack, || drop(narrow));
            // A hidden column that the query uses is no part of `*`.
            if self.exposed.lock().is_empty() {
                return stack::with(self.stack, || plan.map(star::without_stand_in));
            }
        }
        self.plan(|| Ok(self.query()?.clone()))
    }

    /// Plans `SELECT items FROM from WHERE condition`.
    pub fn plan_select(&self, from: &[&TableFactor], items: &[&Expr], condition: Option<&Expr>) -> Result<LogicalPlan> {
        self.plan(|| {
            let mut query = select()?;
            if let SetExpr::Select(select) = &mut *query.body {
                let one = Expr::value(Value::Boolean(true));
                let item = |(index, expr): (usize, &Expr)| SelectItem::ExprWithAlias {
                    expr: expr.clone(),
                    alias: Ident::new(format!("#{index}")),
                };
                select.projection =
                    items.iter().copied().chain(items.is_empty().then_some(&one)).enumerate().map(item).collect();
                select.from = from
                    .iter()
                    .map(|factor| TableWithJoins { relation: (*factor).clone(), joins: Vec::new() })
                    .collect();
                select.selection = condition.cloned();
            }
            Ok(query)
        })
    }

    /// Whether the statement begins with a WITH that defines this name.
    pub fn names_query(&self, name: &str) -> bool {
        let Some(Statement::Query(query)) = &self.statement else { return false };
        query
            .with
            .iter()
            .flat_map(|with| &with.cte_tables)
            .any(|named| named.alias.name.value.eq_ignore_ascii_case(name))
    }

    pub fn is_exposed(&self, name: &str) -> bool {
        self.exposed.lock().iter().any(|hidden| hidden.name().eq_ignore_ascii_case(name))
    }

    /// A table with the hidden columns in use that it has no real column for, and their names.
    fn with_hidden(&self, table: Arc<dyn TableProvider>) -> (Arc<dyn TableProvider>, Vec<String>) {
        let Some(ours) = table.downcast_ref::<LakeTable>() else { return (table, Vec::new()) };
        let is_wanted =
            |hidden: &Output| self.is_exposed(hidden.name()) && ours.table.find_column(hidden.name()).is_err();
        let hidden: Vec<_> = Output::HIDDEN.into_iter().filter(is_wanted).collect();
        if hidden.is_empty() {
            return (table, Vec::new());
        }
        let names = hidden.iter().map(|hidden| self.spelling.spelled(hidden.name())).collect();
        (Arc::new(ours.clone().with_outputs(hidden.into_iter())), names)
    }

    /// Puts the WITH that stands before a write ahead of a query that is part of the write.
    fn with_named_queries(&self, mut query: Query) -> Query {
        if let Some(whole @ Statement::Query(outer)) = &self.statement
            && !std::ptr::eq(whole, parse::after_with(whole))
            && let Some(mut with) = outer.with.clone()
        {
            if let Some(own) = query.with.take() {
                with.recursive |= own.recursive;
                with.cte_tables.extend(own.cte_tables);
            }
            query.with = Some(with);
        }
        query
    }

    fn plan(&self, query: impl Fn() -> Result<Query>) -> Result<LogicalPlan> {
        let exposed = |key: &[String]| {
            self.tables
                .get(key)
                .and_then(|table| table.clone().ok())
                .map(|table| self.with_hidden(table).1)
                .unwrap_or_default()
        };
        stack::with(self.stack, || {
            let plan = loop {
                let mut query = self.with_named_queries(query()?);
                if !self.exposed.lock().is_empty() {
                    hidden::exclude_from_wildcards(&mut query, &exposed)?;
                }
                match provider::plan(self, query) {
                    Err(error)
                        if let Some(wanted) =
                            hidden::wanted(&error).filter(|wanted| !self.is_exposed(wanted.name())) =>
                    {
                        self.exposed.lock().push(wanted)
                    }
                    planned => break planned.map_err(|error| blame_macros(error.into(), self.macros.as_deref()))?,
                }
            };
            // `SELECT .. INTO` would make a table in memory, and a write inside a query bypass our checks.
            let only_reads = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
            let needed = if deep::is_deep(&plan)? { stack::LARGE } else { 0 };
            stack::with(needed, || only_reads.verify_plan(&plan)).map_err(|_| {
                error!(Unsupported, "a query that writes is not supported; use CREATE TABLE AS or INSERT")
            })?;
            Ok(plan)
        })
    }

    /// The values of expressions that use no columns.
    pub async fn evaluate(&self, exprs: &[&Expr]) -> Result<Vec<ScalarValue>> {
        let mut values = Vec::with_capacity(exprs.len());
        for chunk in exprs.chunks(EXPRESSIONS_PER_PLAN) {
            let plan = self.plan_select(&[], chunk, None)?;
            let batches = self.context.frame(plan)?.collect().await?;
            let [row] = &batches.into_iter().filter(|batch| batch.num_rows() > 0).collect::<Vec<_>>()[..] else {
                bail!(Invalid, "an expression did not give exactly one value");
            };
            if row.num_rows() != 1 {
                bail!(Invalid, "an expression gave {} values where one is needed", row.num_rows());
            }
            for column in row.columns() {
                values.push(ScalarValue::try_from_array(column, 0)?);
            }
        }
        Ok(values)
    }
}

/// A query to fill in.
fn select() -> Result<Query> {
    Parsed::new(parse::tokenize("SELECT 1")?)?.query().cloned()
}

/// EXPLAIN of a query or a write.
pub async fn explain(context: &Context<'_>, parsed: &Parsed) -> Result<DataFrame> {
    let plan = Arc::new(match parse::after_with(innermost(&parsed.statement)?) {
        Statement::Insert(statement) => insert::plan(context, parsed, statement).await?,
        Statement::Query(_) => context.bind(parsed).await?.plan_query()?,
        // What is shown is how the rows are found.
        statement @ (Statement::Delete(_) | Statement::Update(_) | Statement::Merge(_)) => {
            if matches!(&parsed.statement, Outer::Explain(explain) if explain.options.analyze) {
                bail!(Unsupported, "EXPLAIN ANALYZE of a row change is not supported; leave out ANALYZE");
            }
            let change = super::statements::change::lower(context, parsed, statement).await?;
            change.plan(context.provider(&change.table))?
        }
        _ => bail!(Unsupported, "only queries, inserts and row changes can be explained"),
    });
    // DataFusion reads the options from an EXPLAIN of a stand-in, whose place our plan then takes.
    let Outer::Explain(ExplainStatement { options, .. }) = &parsed.statement else { bail!(Internal, "not an EXPLAIN") };
    let statement = Box::new(Outer::Statement(Box::new(Statement::Query(Box::new(select()?)))));
    let stand_in = ExplainStatement { options: options.clone(), statement };
    let mut explained = context.state().statement_to_plan(Outer::Explain(stand_in)).await?;
    match &mut explained {
        LogicalPlan::Analyze(analyze) => analyze.input = plan,
        LogicalPlan::Explain(explain) => {
            let initial = StringifiedPlan::new(
                datafusion::logical_expr::PlanType::InitialLogicalPlan,
                plan.display_indent().to_string(),
            );
            (explain.stringified_plans, explain.plan) = (vec![initial], plan);
        }
        _ => bail!(Internal, "EXPLAIN gave another kind of plan"),
    }
    context.frame(explained)
}
