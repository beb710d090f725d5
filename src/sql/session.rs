//! A connection's worth of SQL state, and the dispatch of statements.

use std::sync::{Arc, OnceLock};

use arrow::array::UInt64Array;
use datafusion::common::ScalarValue;
use datafusion::dataframe::DataFrame;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{AggregateUDF, LogicalPlanBuilder, ScalarUDF, WindowUDF};
use datafusion::sql::parser::Statement as Outer;
use datafusion::sql::sqlparser::ast::{ObjectType, Set, Statement, Use};
use futures::future::BoxFuture;

use super::context::{self, Context};
use super::parse::{self, Parsed};
use super::{ddl, describe, functions, insert, query, results};
use crate::commit::Origin;
use crate::engine::{Engine, Start, Transaction};
use crate::error::{Result, bail};
use crate::format::names::MAIN_SCHEMA;
use crate::state::View;

/// What a statement gave, from [`Session::execute`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Output {
    /// The rows of a query, which runs when they are collected.
    Rows(Box<DataFrame>),
    /// The number of rows that a write added.
    Changed(u64),
    /// Nothing but its effect.
    Done,
}

impl From<DataFrame> for Output {
    fn from(rows: DataFrame) -> Self {
        Self::Rows(Box::new(rows))
    }
}

/// Runs SQL on a lake. Sessions are cheap: make one for each task.
///
/// Each statement sees one snapshot, with every commit that was acknowledged before it began.
#[derive(Debug)]
pub struct Session {
    engine: Engine,
    state: Arc<SessionState>,
    schema: String,
}

impl Session {
    pub(crate) fn new(engine: Engine) -> Self {
        Self { engine, state: query::default_state(), schema: MAIN_SCHEMA.to_owned() }
    }

    /// Runs a statement, or several separated by semicolons, and returns the last one's rows.
    ///
    /// A write is durable on return, and gives one row with its `count`. A query runs when its
    /// frame is collected, at the snapshot of this call; `?` turns the frame's errors into ours.
    pub async fn sql(&mut self, sql: &str) -> Result<DataFrame> {
        self.sql_with_params(sql, &[]).await
    }

    /// As [`Session::sql`], with values for `$1`, `$2` and so on.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> rowlake::Result<()> {
    /// # let lake = rowlake::Lake::temporary().await?;
    /// let mut session = lake.session();
    /// session.sql("CREATE TABLE users (id BIGINT, name VARCHAR)").await?;
    /// session.sql_with_params("INSERT INTO users VALUES ($1, $2)", &[7.into(), "Ada".into()]).await?;
    /// let found = session.sql_with_params("SELECT name FROM users WHERE id = $1", &[7.into()]).await?;
    /// assert_eq!(found.count().await?, 1);
    /// # Ok(()) }
    /// ```
    pub async fn sql_with_params(&mut self, sql: &str, params: &[ScalarValue]) -> Result<DataFrame> {
        match self.execute(sql, params).await? {
            Output::Rows(rows) => Ok(*rows),
            Output::Changed(count) => results::frame(
                results::bare_state(),
                results::batch([("count", Arc::new(UInt64Array::from(vec![count])))])?,
            ),
            Output::Done => {
                Ok(DataFrame::new(results::bare_state().clone(), LogicalPlanBuilder::empty(false).build()?))
            }
        }
    }

    /// As [`Session::sql_with_params`], for a caller that treats rows and counts differently.
    pub async fn execute(&mut self, sql: &str, params: &[ScalarValue]) -> Result<Output> {
        let statements = parse::parse(sql)?;
        if statements.len() != 1 && !params.is_empty() {
            bail!(Invalid, "parameters go with exactly one statement, and there are {}", statements.len());
        }
        let mut output = Output::Done;
        for parsed in &statements {
            parsed.check_parameters(params.len())?;
            output = self.run(parsed, params).await?;
        }
        Ok(output)
    }

    /// Makes a scalar function available to this session's SQL.
    pub fn register_udf(&mut self, function: ScalarUDF) -> Result<()> {
        Ok(Arc::make_mut(&mut self.state).register_udf(function.into()).map(drop)?)
    }

    /// Makes an aggregate function available to this session's SQL.
    pub fn register_udaf(&mut self, function: AggregateUDF) -> Result<()> {
        Ok(Arc::make_mut(&mut self.state).register_udaf(function.into()).map(drop)?)
    }

    /// Makes a window function available to this session's SQL.
    pub fn register_udwf(&mut self, function: WindowUDF) -> Result<()> {
        Ok(Arc::make_mut(&mut self.state).register_udwf(function.into()).map(drop)?)
    }

    /// Boxed, so that the caller's future does not contain every kind of statement's.
    fn run<'a>(&'a mut self, parsed: &'a Parsed, parameters: &'a [ScalarValue]) -> BoxFuture<'a, Result<Output>> {
        let statement = match &parsed.statement {
            Outer::Statement(statement) => &**statement,
            Outer::Explain(_) => return Box::pin(self.read(parsed, parameters)),
            _ => return Box::pin(async { Err(parsed.refuse()) }),
        };
        match statement {
            Statement::Insert(_)
            | Statement::CreateTable(_)
            | Statement::CreateSchema { .. }
            | Statement::Drop { object_type: ObjectType::Table | ObjectType::Schema, .. } => {
                Box::pin(self.write(parsed, statement, parameters))
            }
            Statement::Use(Use::Object(name)) => Box::pin(async move {
                let (view, name) = (self.engine.view().await?, context::schema_name(name)?);
                let names_lake = context::check_catalog(name).is_ok() && view.definitions.find_schema(name).is_none();
                self.schema = view.definitions.schema(if names_lake { MAIN_SCHEMA } else { name })?.name.clone();
                Ok(Output::Done)
            }),
            Statement::Set(Set::SingleAssignment { scope: None, hivevar: false, variable, values }) => {
                Box::pin(async move {
                    let [value] = &values[..] else { return Err(parsed.refuse()) };
                    let value = self.context(self.engine.view().await?, parameters).constant_text(value).await?;
                    query::configure(Arc::make_mut(&mut self.state), &variable.to_string(), &value)?;
                    Ok(Output::Done)
                })
            }
            _ => Box::pin(self.read(parsed, parameters)),
        }
    }

    /// Runs a statement that makes no commit of its own.
    async fn read(&self, parsed: &Parsed, parameters: &[ScalarValue]) -> Result<Output> {
        let mut context = self.context(self.engine.view().await?, parameters);
        let statement = match &parsed.statement {
            Outer::Statement(statement) => &**statement,
            _ => {
                context.explaining = true;
                return Ok(query::explain(&context, parsed).await?.into());
            }
        };
        let batch = match statement {
            Statement::Query(_) => return Ok(context.frame(context.bind(parsed).await?.plan_query()?).into()),
            Statement::Call(function) => functions::call(&context, function).await?,
            _ => return describe::run(&context, parsed, statement).await.map(Output::from),
        };
        Ok(if batch.num_columns() == 0 { Output::Done } else { results::frame(context.state(), batch)?.into() })
    }

    /// Runs a statement as a transaction, again for as long as it conflicts.
    async fn write(&self, parsed: &Parsed, statement: &Statement, parameters: &[ScalarValue]) -> Result<Output> {
        self.engine.committer()?;
        let start = match statement {
            Statement::Insert(insert) if !parsed.has_query() => {
                Start::for_rows(insert::listed_rows(insert).map_or(usize::MAX, <[_]>::len))
            }
            _ => Start::Probed,
        };
        let mut attempts = self.engine.attempts(Origin::Sql, start);
        loop {
            let mut transaction = attempts.begin().await?;
            let work = self.write_in(&mut transaction, parsed, statement, parameters).await;
            if let Some(outcome) = attempts.settle(transaction, work).await {
                return Ok(outcome?.0);
            }
        }
    }

    async fn write_in(
        &self,
        transaction: &mut Transaction,
        parsed: &Parsed,
        statement: &Statement,
        parameters: &[ScalarValue],
    ) -> Result<Output> {
        let context = self.context(transaction.view.clone(), parameters);
        match statement {
            Statement::Insert(insert) => insert::run(&context, transaction, parsed, insert).await.map(Output::Changed),
            _ => Box::pin(ddl::run(&context, transaction, parsed, statement)).await,
        }
    }

    fn context<'a>(&'a self, view: Arc<View>, parameters: &'a [ScalarValue]) -> Context<'a> {
        let (engine, schema, session_state) = (&self.engine, &self.schema, &self.state);
        Context { engine, view, schema, parameters, explaining: false, session_state, statement_state: OnceLock::new() }
    }
}
