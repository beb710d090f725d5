//! A connection's worth of SQL state, and the dispatch of statements.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use arrow::array::{BooleanArray, UInt64Array};
use datafusion::common::ScalarValue;
use datafusion::dataframe::DataFrame;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{AggregateUDF, LogicalPlanBuilder, ScalarUDF, WindowUDF};
use datafusion::sql::parser::Statement as Outer;
use datafusion::sql::sqlparser::ast::{
    ObjectType, Set, Statement, TransactionAccessMode, TransactionIsolationLevel, TransactionMode, Use,
};
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use serde::de::DeserializeOwned;

use super::context::{self, Context};
use super::copy::{self, Incoming};
use super::functions::{self, Outcome};
use super::grammar::{Copying, Direction};
use super::parse::{self, Command, Parsed};
use super::write::Write;
use super::{Stop, describe, query, results};
use crate::commit::{Origin, Position};
use crate::engine::{Engine, Transaction, plain_state};
use crate::error::{Error, Result, bail, error};
use crate::format::ids::SnapshotId;
use crate::format::names::MAIN_SCHEMA;
use crate::format::records::from_batch;
use crate::stack::Roomy;
use crate::state::View;

/// What a statement gave, from [`Session::execute`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Output {
    /// The rows of a query, which runs when they are collected.
    Rows(Box<DataFrame>),
    /// The number of rows that a write added, updated or deleted.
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
/// Between `BEGIN` and `COMMIT` they all see the snapshot of the `BEGIN`, and become one commit.
/// Dropping the session rolls an open transaction back.
pub struct Session {
    pub(super) engine: Engine,
    pub(crate) state: Arc<SessionState>,
    pub(super) schema: String,
    transaction: Option<Transaction>,
    /// Whether the transaction is ended by a method, and so not by SQL.
    pub(super) ends_in_rust: bool,
    /// Whether the statement must leave the lake as it is.
    pub(super) is_read_only: bool,
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session")
            .field("lake", &self.engine)
            .field("in_transaction", &self.in_transaction())
            .finish_non_exhaustive()
    }
}

impl Session {
    pub(crate) fn new(engine: Engine) -> Self {
        Self {
            state: engine.planner().state(),
            engine,
            schema: MAIN_SCHEMA.to_owned(),
            transaction: None,
            ends_in_rust: false,
            is_read_only: false,
        }
    }

    /// Runs a statement, or several separated by semicolons, and returns the last one's rows.
    ///
    /// Outside `BEGIN` a write is durable on return. It gives one row with its `count`. A query runs when its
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
            Output::Changed(count) => {
                results::frame(plain_state(), results::batch([("count", Arc::new(UInt64Array::from(vec![count])))])?)
            }
            Output::Done => Ok(DataFrame::new(plain_state().clone(), LogicalPlanBuilder::empty(false).build()?)),
        }
    }

    /// Runs a query, and reads its rows as [`from_batch`] does.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> rowlake::Result<()> {
    /// # let lake = rowlake::Lake::temporary().await?;
    /// #[derive(serde::Serialize, serde::Deserialize, Debug, PartialEq)]
    /// struct User { id: i64, name: Option<String> }
    ///
    /// let (mut session, users) = (lake.session(), [User { id: 7, name: None }]);
    /// session.sql("CREATE TABLE users (id BIGINT, name VARCHAR)").await?;
    /// lake.append("users", rowlake::Batches::from_rows(&users)?).await?;
    /// assert_eq!(session.query::<User>("FROM users WHERE id = $1", &[7.into()]).await?, users);
    /// # Ok(()) }
    /// ```
    pub async fn query<T: DeserializeOwned>(&mut self, sql: &str, params: &[ScalarValue]) -> Result<Vec<T>> {
        let (mut batches, mut rows) = (self.sql_with_params(sql, params).await?.execute_stream().await?, Vec::new());
        while let Some(batch) = batches.try_next().await? {
            rows.extend(from_batch(&batch)?);
            tokio::task::yield_now().await;
        }
        Ok(rows)
    }

    /// As [`Session::sql_with_params`], for a caller that treats rows and counts differently.
    pub async fn execute(&mut self, sql: &str, params: &[ScalarValue]) -> Result<Output> {
        self.run_all(sql, params, &Stop::default()).boxed().await
    }

    /// As [`Session::execute`], but gives up with `Cancelled` once `stop` ends. A commit that has begun is waited
    /// for, so the outcome is always known, which it is not if the future is dropped. A query's rows are cancelled
    /// by dropping them.
    pub async fn execute_until(
        &mut self,
        sql: &str,
        params: &[ScalarValue],
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Output> {
        self.run_all(sql, params, &Stop::at(stop)).boxed().await
    }

    #[tracing::instrument(name = "sql", level = "debug", skip_all)]
    async fn run_all(&mut self, sql: &str, params: &[ScalarValue], stop: &Stop) -> Result<Output> {
        match parse::split(sql)? {
            (statements, 0) => self.run_each(statements, params, stop).await,
            (statements, needed) => Roomy::new(needed, self.run_each(statements, params, stop).boxed()).await,
        }
    }

    /// Parses every statement before any of them runs.
    pub(super) async fn run_each(
        &mut self,
        statements: Vec<Vec<TokenWithSpan>>,
        params: &[ScalarValue],
        stop: &Stop,
    ) -> Result<Output> {
        let statements = statements.into_iter().map(Command::new).collect::<Result<Vec<_>>>()?;
        if statements.len() != 1 && !params.is_empty() {
            bail!(Invalid, "parameters go with exactly one statement, and there are {}", statements.len());
        }
        let mut output = Output::Done;
        for command in &statements {
            output = match command {
                Command::Standard(parsed) => {
                    parse::check_parameters(&parsed.tokens, params.len())?;
                    self.run(parsed, params, stop).await?
                }
                Command::Copy(copy) => Box::pin(self.copy(copy, params, stop)).await?,
                _ if !params.is_empty() => bail!(Invalid, "the statement takes no parameters"),
                Command::Define(definition) => Box::pin(self.write(Write::Define(definition), params, stop)).await?,
                Command::Maintain(statement) => {
                    let (engine, context) = (self.engine.clone(), Box::pin(self.reading(params)).await?);
                    context.check_writable()?;
                    let report = stop.before(Box::pin(functions::maintain(&engine, context, statement))).await?;
                    results::frame(plain_state(), report)?.into()
                }
                Command::Show(show) => describe::show(&Box::pin(self.reading(params)).await?, show)?.into(),
            };
        }
        Ok(output)
    }

    async fn copy(
        &mut self,
        Copying { direction, file, options }: &Copying,
        params: &[ScalarValue],
        stop: &Stop,
    ) -> Result<Output> {
        let file = copy::needs_file(file)?;
        match direction {
            Direction::Out(query) => {
                parse::check_parameters(query, params.len())?;
                stop.before(copy::out(self.reading(params).await?, query, file, options)).await.map(Output::Changed)
            }
            Direction::In(table, columns) => {
                parse::check_parameters(&[], params.len())?;
                self.engine.committer()?;
                let rows = stop.before(Incoming::of_file(&self.engine, table, columns, file, options)).await?;
                self.write(Write::Copy(&rows), params, stop).await
            }
        }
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

    /// Whether a `BEGIN` is waiting for its `COMMIT` or `ROLLBACK`.
    pub fn in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    pub(crate) async fn begin(&mut self) -> Result<()> {
        if self.in_transaction() {
            bail!(Invalid, "a transaction is already open");
        }
        self.transaction = Some(self.engine.begin(Origin::Sql).await?);
        Ok(())
    }

    pub(crate) fn open(&mut self) -> Result<&mut Transaction> {
        self.transaction.as_mut().ok_or_else(no_transaction)
    }

    pub(crate) async fn commit(&mut self) -> Result<SnapshotId> {
        let transaction = self.transaction.take().ok_or_else(no_transaction)?;
        let (position, commit) = (transaction.position.clone(), transaction.finish(Ok(())).boxed());
        match position {
            Some(position) => Ok(self.engine.once(&position, commit).boxed().await?.ok_or_else(Error::repeat)?.1),
            None => Ok(commit.await?.1),
        }
    }

    fn set_position(&mut self, position: Position) -> Result<()> {
        if self.ends_in_rust {
            bail!(Invalid, "this transaction is given its producer by commit_once");
        }
        if self.open()?.position.is_some() {
            bail!(Invalid, "the transaction has a producer already");
        }
        self.open()?.position = Some(position);
        Ok(())
    }

    pub(crate) async fn rollback(&mut self) -> Result<()> {
        self.transaction.take().ok_or_else(no_transaction)?.rollback().await;
        Ok(())
    }

    /// Boxed, so that the caller's future does not contain every kind of statement's.
    fn run<'a>(
        &'a mut self,
        parsed: &'a Parsed,
        parameters: &'a [ScalarValue],
        stop: &'a Stop,
    ) -> BoxFuture<'a, Result<Output>> {
        let statement = match &parsed.statement {
            Outer::Statement(statement) => parse::after_with(statement),
            Outer::Explain(_) => return Box::pin(stop.before(Box::pin(self.read(parsed, parameters)))),
            _ => return Box::pin(async { Err(parsed.refuse()) }),
        };
        match statement {
            Statement::Insert(_)
            | Statement::Delete(_)
            | Statement::Update(_)
            | Statement::Merge(_)
            | Statement::Truncate(_)
            | Statement::CreateTable(_)
            | Statement::CreateSchema { .. }
            | Statement::Drop { object_type: ObjectType::Table | ObjectType::View | ObjectType::Schema, .. } => {
                Box::pin(self.write(Write::Standard(parsed, statement), parameters, stop))
            }
            Statement::Call(function) if functions::adds_files(function) => {
                Box::pin(self.write(Write::Standard(parsed, statement), parameters, stop))
            }
            Statement::StartTransaction { .. } | Statement::Commit { .. } | Statement::Rollback { .. } => {
                Box::pin(self.control(statement))
            }
            _ => Box::pin(stop.before(Box::pin(self.read(parsed, parameters)))),
        }
    }

    async fn control(&mut self, statement: &Statement) -> Result<Output> {
        let is_ours = |mode: &TransactionMode| {
            use {
                TransactionAccessMode::ReadWrite,
                TransactionIsolationLevel::{RepeatableRead, Snapshot},
            };
            matches!(
                mode,
                TransactionMode::AccessMode(ReadWrite) | TransactionMode::IsolationLevel(RepeatableRead | Snapshot)
            )
        };
        match statement {
            _ if self.ends_in_rust => bail!(Invalid, "this transaction is ended by its commit and rollback methods"),
            Statement::StartTransaction { modes, modifier: None, statements, .. }
                if modes.iter().all(is_ours) && statements.is_empty() =>
            {
                self.begin().await.map(|()| Output::Done)
            }
            Statement::Commit { chain: false, modifier: None, .. } => {
                let has_producer = self.open()?.position.is_some();
                let applied = Arc::new(BooleanArray::from(vec![Error::unless_repeat(self.commit().await)?.is_some()]));
                Ok(if has_producer {
                    results::frame(plain_state(), results::batch([("applied", applied)])?)?.into()
                } else {
                    Output::Done
                })
            }
            Statement::Rollback { chain: false, savepoint: None } => self.rollback().await.map(|()| Output::Done),
            _ => bail!(
                Unsupported,
                "{statement} is not supported; transactions have snapshot isolation and no savepoints"
            ),
        }
    }

    /// What a statement that changes nothing is read against.
    pub(super) async fn reading<'a>(&'a mut self, parameters: &'a [ScalarValue]) -> Result<Context<'a>> {
        let (view, overlays) = match &mut self.transaction {
            Some(open) => (open.view.clone(), open.overlays()?),
            None => (self.engine.view().await?, HashMap::new()),
        };
        Ok(Context { overlays, is_read_only: self.is_read_only, ..self.context(view, parameters) })
    }

    /// Runs a statement that changes no table.
    async fn read(&mut self, parsed: &Parsed, parameters: &[ScalarValue]) -> Result<Output> {
        let mut context = self.reading(parameters).await?;
        let Outer::Statement(statement) = &parsed.statement else {
            context.explaining = true;
            return Ok(query::explain(&context, parsed).await?.into());
        };
        match &**statement {
            Statement::Query(_) => return Ok(context.frame(context.bind(parsed).await?.plan_query()?)?.into()),
            Statement::Call(function) => match functions::call(&context, function).await? {
                Outcome::Rows(rows) => return Ok(results::scan(context.state(), rows)?.into()),
                Outcome::CommitInfo(info) => self.open()?.info = info,
                Outcome::Position(position) => self.set_position(position)?,
                Outcome::Nothing => {}
            },
            Statement::Use(Use::Object(name)) => {
                let (definitions, name) = (&context.view.definitions, context::schema_name(name)?);
                let names_lake = context::check_catalog(name).is_ok() && definitions.find_schema(name).is_none();
                self.schema = definitions.schema(if names_lake { MAIN_SCHEMA } else { name })?.name.clone();
            }
            Statement::Set(Set::SingleAssignment { scope: None, hivevar: false, variable, values })
                if let [value] = &values[..] =>
            {
                let value = context.constant_text(value).await?;
                if self.engine.is_confined()
                    && variable.to_string().to_ascii_lowercase().starts_with("datafusion.execution.")
                {
                    bail!(Denied, "{variable} cannot be set here: it decides what a query takes of the machine");
                }
                query::configure(Arc::make_mut(&mut self.state), &variable.to_string(), &value)?;
            }
            statement => {
                context.explaining = true;
                return describe::run(&context, parsed, statement).await.map(Output::from);
            }
        }
        Ok(Output::Done)
    }

    /// Runs a statement in the open transaction, or else in its own, again for as long as it conflicts.
    pub(super) async fn write(&mut self, write: Write<'_>, parameters: &[ScalarValue], stop: &Stop) -> Result<Output> {
        if self.is_read_only {
            return Err(context::read_only());
        }
        self.engine.committer()?;
        if let Some(open) = &self.transaction {
            let mut fork = open.fork();
            let work = stop.before(pin!(self.write_in(&mut fork, write, parameters))).await;
            return self.open()?.join(fork, work).await;
        }
        let mut attempts =
            self.engine.attempts(Origin::Sql, write.start(&self.context(self.engine.state().cached(), parameters)));
        loop {
            let mut transaction = stop.before(pin!(attempts.begin())).await?;
            let work = stop.before(pin!(self.write_in(&mut transaction, write, parameters))).await;
            if let Some(outcome) = attempts.settle(transaction, work).await {
                return Ok(outcome?.0);
            }
        }
    }

    async fn write_in(
        &self,
        transaction: &mut Transaction,
        write: Write<'_>,
        parameters: &[ScalarValue],
    ) -> Result<Output> {
        let overlays = if write.listed_insert(&transaction.view.definitions).is_some() {
            HashMap::new()
        } else {
            transaction.overlays()?
        };
        let context = Context {
            overlays,
            reads: Some(transaction.reads.clone()),
            ..self.context(transaction.view.clone(), parameters)
        };
        write.run(&context, transaction).await
    }

    fn context<'a>(&'a self, view: Arc<View>, parameters: &'a [ScalarValue]) -> Context<'a> {
        Context {
            parameters,
            in_transaction: self.in_transaction(),
            ..Context::new(&self.engine, view, &self.schema, &self.state)
        }
    }
}

fn no_transaction() -> Error {
    error!(Invalid, "no transaction is open; start one with BEGIN")
}
