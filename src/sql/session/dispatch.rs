//! Which part of the lake carries out each statement of a session.

use super::{Output, Session, labels};
use crate::commit::Origin;
use crate::common::stack::WithStack;
use crate::engine::optimizer::typing::zone;
use crate::engine::{Transaction, plain_state};
use crate::error::{Result, bail};
use crate::format::names::MAIN_SCHEMA;
use crate::sql::binder::context;
use crate::sql::binder::context::Context;
use crate::sql::functions;
use crate::sql::functions::Outcome;
use crate::sql::parser::grammar::{Copying, Direction, Maintain};
use crate::sql::parser::parse::{Command, Parsed};
use crate::sql::parser::{Source, parse};
use crate::sql::statements::copy;
use crate::sql::statements::copy::Incoming;
use crate::sql::statements::write::WriteStatement;
use crate::sql::statements::{describe, sequences};
use crate::sql::{Stop, binder, results};
use crate::state::LakeSnapshot;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement as Outer;
use datafusion::sql::sqlparser::ast::{Set, Statement, Use};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

impl Session {
    #[tracing::instrument(name = "sql", level = "debug", skip_all)]
    pub(super) fn run_all<'a>(
        &'a mut self,
        sql: &'a str,
        params: &'a [ScalarValue],
        stop: &'a Stop,
    ) -> BoxFuture<'a, Result<Output>> {
        Box::pin(async move {
            match parse::split(sql)? {
                (statements, 0) => self.run_each(statements, params, stop).await,
                (statements, needed) => WithStack::new(needed, self.run_each(statements, params, stop).boxed()).await,
            }
        })
    }

    /// Parses every statement before any of them runs.
    async fn run_each(&mut self, statements: Vec<Source>, params: &[ScalarValue], stop: &Stop) -> Result<Output> {
        let commands = statements.into_iter().map(Command::new).collect::<Result<Vec<_>>>()?;
        if commands.len() != 1 && !params.is_empty() {
            bail!(Invalid, "parameters go with exactly one statement, and there are {}", commands.len());
        }
        let mut output = Output::Done;
        for command in &commands {
            output = self.run(command, params, stop).await?;
        }
        Ok(output)
    }

    pub(super) async fn run(&mut self, command: &Command, params: &[ScalarValue], stop: &Stop) -> Result<Output> {
        self.engine.planner().add_functions(&mut self.state)?;
        let own = self.values.zone;
        match zone::during(own, self.dispatch(command, params, stop)).await? {
            Output::Rows(rows) if own.is_some() => labels::in_zone(*rows, own).map(Output::from),
            other => Ok(other),
        }
    }

    /// Each kind of statement is boxed, so that the caller's future does not contain them all.
    async fn dispatch(&mut self, command: &Command, params: &[ScalarValue], stop: &Stop) -> Result<Output> {
        match command {
            Command::Standard(parsed) => {
                parsed.source.check_parameters(params.len())?;
                self.run_standard(parsed, params, stop).await
            }
            Command::Copy(copy) => self.copy(copy, params, stop).boxed().await,
            Command::Maintain(statement) => {
                let none = Source::default();
                let filter = if let Maintain::Purge { filter, .. } = statement { filter } else { &none };
                filter.check_parameters(params.len())?;
                let (engine, context) = (self.engine.clone(), self.reading(params).boxed().await?);
                context.check_writable()?;
                let report = stop.before(functions::maintain(&engine, context, statement).boxed()).await?;
                Ok(results::frame(plain_state(), report)?.into())
            }
            Command::Setting(setting) => stop.before(self.setting(setting, params).boxed()).await,
            _ if !params.is_empty() => bail!(Invalid, "the statement takes no parameters"),
            Command::Sequence(change) => {
                let mut pending = self.values.sequences.clone();
                sequences::run(&self.reading(params).boxed().await?, change, &mut pending).boxed().await?;
                self.values.sequences = pending;
                Ok(Output::Done)
            }
            Command::Define(definition) => self.define(definition, stop).boxed().await,
            Command::Show(show) => {
                let context = self.reading(params).boxed().await?;
                Ok(results::frame(context.state(), describe::show(&context, show)?)?.into())
            }
        }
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
                query.check_parameters(params.len())?;
                stop.before(copy::out(self.reading(params).await?, query, file, options)).await.map(Output::Changed)
            }
            Direction::In(table, columns) => {
                Source::default().check_parameters(params.len())?;
                if !self.context(self.engine.cached_view(), params).is_temporary(table) {
                    self.engine.committer()?;
                }
                let rows = stop.before(Incoming::of_file(&self.engine, table, columns, file, options)).await?;
                self.write(WriteStatement::Copy(&rows), params, stop).await
            }
        }
    }

    fn run_standard<'a>(
        &'a mut self,
        parsed: &'a Parsed,
        parameters: &'a [ScalarValue],
        stop: &'a Stop,
    ) -> BoxFuture<'a, Result<Output>> {
        if let Some(write) = WriteStatement::standard(parsed) {
            return self.write(write, parameters, stop).boxed();
        }
        match &parsed.statement {
            Outer::Statement(statement)
                if matches!(
                    **statement,
                    Statement::StartTransaction { .. } | Statement::Commit { .. } | Statement::Rollback { .. }
                ) =>
            {
                self.control(statement).boxed()
            }
            Outer::Statement(_) | Outer::Explain(_) => stop.before(self.read(parsed, parameters).boxed()).boxed(),
            _ => async { Err(parsed.refuse()) }.boxed(),
        }
    }

    /// What a statement that changes nothing is read against.
    pub(super) async fn reading<'a>(&'a mut self, parameters: &'a [ScalarValue]) -> Result<Context<'a>> {
        let (view, overlays) = match &mut self.transaction {
            Some(open) => {
                (self.engine.state().check_epoch(open.view.epoch).map(|()| open.view.clone())?, open.overlays()?)
            }
            None => (self.engine.view().await?, HashMap::new()),
        };
        Ok(Context { overlays, is_read_only: self.is_read_only, ..self.context(view, parameters) })
    }

    /// A query's plan, and what it was bound in.
    pub(super) async fn bind_query<'a>(
        &'a mut self,
        parsed: &Parsed,
        parameters: &'a [ScalarValue],
    ) -> Result<(Context<'a>, LogicalPlan)> {
        let context = if parsed.is_of_literals() && !self.in_transaction() {
            // Taking a connection asks the catalog nothing, and fails if the lake is closed.
            self.engine.state().catalog.connection().await?;
            self.context(self.engine.cached_view(), parameters)
        } else {
            self.reading(parameters).await?
        };
        let plan = context.plan_query(parsed).await?;
        Ok((context, plan))
    }

    /// Runs a statement that changes no table.
    async fn read(&mut self, parsed: &Parsed, parameters: &[ScalarValue]) -> Result<Output> {
        if parsed.is_query() {
            let (context, plan) = self.bind_query(parsed, parameters).await?;
            return Ok(context.into_frame(plan)?.into());
        }
        let mut context = self.reading(parameters).await?;
        let Outer::Statement(statement) = &parsed.statement else {
            context.explaining = true;
            return Ok(binder::explain::explain(&context, parsed).await?.into());
        };
        match &**statement {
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
                binder::configure(Arc::make_mut(&mut self.state), &variable.to_string(), &value)?;
            }
            statement => {
                context.explaining = true;
                return Ok(results::frame(context.state(), describe::run(&context, parsed, statement).await?)?.into());
            }
        }
        Ok(Output::Done)
    }

    /// Runs a statement in the open transaction, or else in its own, again for as long as it conflicts.
    pub(super) async fn write(
        &mut self,
        write: WriteStatement<'_>,
        parameters: &[ScalarValue],
        stop: &Stop,
    ) -> Result<Output> {
        if self.writes_temporary(write)? {
            return self.write_temporary(write, parameters, stop).boxed().await;
        }
        if self.is_read_only {
            return Err(context::read_only());
        }
        self.engine.committer()?;
        if let Some(open) = &self.transaction {
            self.engine.state().check_epoch(open.view.epoch)?;
            let mut fork = open.fork();
            let work = stop.before(pin!(self.write_in(&mut fork, write, parameters))).await;
            return self.open()?.join(fork, work).await;
        }
        let (session, start) = (&*self, write.start(&self.context(self.engine.state().cached(), parameters)));
        let done = session.engine.transact_until(stop, Origin::Sql, start, |attempt| {
            let read = attempt.transaction.view.snapshot.id;
            session.write_in(&mut attempt.transaction, write, parameters).map_ok(move |output| (output, read)).boxed()
        });
        let ((output, read), snapshot) = done.await?;
        self.note_commit(read, snapshot);
        Ok(output)
    }

    async fn write_in(
        &self,
        transaction: &mut Transaction,
        write: WriteStatement<'_>,
        parameters: &[ScalarValue],
    ) -> Result<Output> {
        let overlays = if write.values_insert(&transaction.view.definitions).is_some() {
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

    pub(super) fn context<'a>(&'a self, view: Arc<LakeSnapshot>, parameters: &'a [ScalarValue]) -> Context<'a> {
        Context {
            parameters,
            in_transaction: self.in_transaction(),
            session: Some(&self.values),
            temporary: self.temporary.as_ref().map(|temporary| temporary.context(&self.state).into()),
            ..Context::new(&self.engine, view, &self.schema, &self.state)
        }
    }
}
