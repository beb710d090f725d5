//! One statement at a time, for a server that has to know what each is before it runs.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::sql::parser::Statement as Outer;
use datafusion::sql::sqlparser::ast::{self, ObjectName};
use futures::FutureExt;

use crate::common::stack;
use crate::common::stack::WithStack;
use crate::engine::optimizer::typing::zone;
use crate::error::{Result, error, sqlstate};
use crate::format::column::ColumnType;
use crate::format::table::Table;
use crate::sql::binder::Inferred;
use crate::sql::binder::context::Context;
use crate::sql::parser::client::{self, Verb};
use crate::sql::parser::grammar::{Copying, Direction};
use crate::sql::parser::parse::{Command, Parsed};
use crate::sql::parser::{Source, parse};
use crate::sql::statements::copy::Incoming;
use crate::sql::statements::describe::Relation;
use crate::sql::statements::returning::Returning;
use crate::sql::statements::write::WriteStatement;
use crate::sql::statements::{change, describe, insert};
use crate::sql::{Output, Session, Stop};

/// A client's statement. It is parsed once, however often it runs.
pub struct Statement {
    pub verb: Verb,
    /// As it was written.
    pub text: String,
    parameter_count: Result<usize>,
    /// The tree, if it is for the session.
    command: Option<Command>,
    stack: usize,
}

impl Statement {
    /// The statements of a text from one of PostgreSQL's clients.
    pub fn split(sql: &str) -> Result<Vec<Self>> {
        let (sources, stack) = parse::split(sql)?;
        let parse = |mut source: Source| {
            let text = client::text_in(&source, sql).to_owned();
            client::translate_casts(&mut source);
            Self::new(source, text, stack)
        };
        sources.into_iter().map(parse).collect()
    }

    fn new(source: Source, text: String, stack: usize) -> Result<Self> {
        let (parameter_count, tag) = (source.parameter_count(), client::tag(&source));
        let (verb, command) = match Verb::of_connection(&source)? {
            Some(verb) => (verb, None),
            None if tag == "SELECT" && client::is_about_server(&source) => (Verb::Catalog, None),
            None => {
                let command = stack::with(stack, || Command::new(source))?;
                (verb_of(&command, tag), Some(command))
            }
        };
        Ok(Self { verb, text, parameter_count, command, stack })
    }

    /// A query that is part of this statement.
    pub fn part(&self, query: &Source) -> Result<Self> {
        Self::new(query.clone(), String::new(), self.stack)
    }

    pub fn parameter_count(&self) -> Result<usize> {
        self.parameter_count.clone()
    }

    fn as_write(&self) -> Option<WriteStatement<'_>> {
        match self.command.as_ref()? {
            Command::Standard(parsed) => WriteStatement::standard(parsed),
            Command::Define(definition) => Some(WriteStatement::Define(definition)),
            _ => None,
        }
    }

    pub fn as_copy(&self) -> Option<&Copying> {
        if let Some(Command::Copy(copy)) = &self.command { Some(copy) } else { None }
    }
}

impl Drop for Statement {
    fn drop(&mut self) {
        stack::with(self.stack, || self.command = None);
    }
}

fn verb_of(command: &Command, tag: String) -> Verb {
    match command {
        Command::Copy(_) => Verb::Copy,
        Command::Define(_) | Command::Sequence(_) => Verb::Write(tag),
        Command::Standard(parsed) if WriteStatement::standard(parsed).is_some() => Verb::Write(tag),
        _ => {
            ["SELECT", "SHOW", "EXPLAIN"].into_iter().find(|query| *query == tag).map_or(Verb::Other(tag), Verb::Query)
        }
    }
}

impl Session {
    /// Fails if the lake is read-only or closed.
    pub(crate) fn check_writable(&self) -> Result<()> {
        self.engine.committer().map(drop)
    }

    /// Whether a write is to a temporary table, which even a read-only session can make.
    pub(crate) fn is_temporary(&self, statement: &Statement) -> Result<bool> {
        match (statement.as_write(), statement.as_copy().map(|copy| &copy.direction)) {
            (Some(write), _) => self.writes_temporary(write),
            (_, Some(Direction::In(table, _))) => Ok(self.context(self.engine.cached_view(), &[]).is_temporary(table)),
            _ => Ok(false),
        }
    }

    /// The columns of a write's RETURNING, if it has one. Nothing is run.
    pub(crate) async fn describe_write(
        &mut self,
        statement: &Statement,
        nulls: &[ScalarValue],
    ) -> Result<Option<SchemaRef>> {
        let Some(write @ WriteStatement::Standard(Parsed { returning: Some(_), .. }, _)) = statement.as_write() else {
            return Ok(None);
        };
        let (own, context) = (self.values.zone, Context { explaining: true, ..self.reading(nulls).await? });
        let context = context.about(write.is_temporary(&context)?);
        let Some(returning) = Returning::of(&context, write)? else { return Ok(None) };
        let plan = WithStack::new(statement.stack, zone::during(own, returning.plan(&context)).boxed()).await?;
        Ok(Some(plan.schema().inner().clone()))
    }

    /// For a driver's own queries, which share the lake's memory.
    pub(crate) fn runtime(&self) -> Arc<RuntimeEnv> {
        self.engine.memory().for_queries()
    }

    /// Whether it has a setting, a variable or a temporary table that a new session would lack.
    #[cfg(feature = "cli")]
    pub(crate) fn has_state(&self) -> bool {
        let values = &self.values;
        values.zone.is_some()
            || values.fixed_by.is_some()
            || !values.variables.is_empty()
            || self.temporary.is_some()
            || self.schema != crate::format::names::MAIN_SCHEMA
            || !Arc::ptr_eq(&self.state, &self.engine.planner().state())
    }

    pub(crate) fn schema(&self) -> &str {
        &self.schema
    }

    /// With `is_read_only`, no procedure that changes the lake can be called. Other writes are the caller's to refuse.
    pub(crate) async fn run_statement(
        &mut self,
        statement: &Statement,
        parameters: &[ScalarValue],
        is_read_only: bool,
        stop: &Stop,
    ) -> Result<Output> {
        self.is_read_only = is_read_only;
        let command = statement.command.as_ref().ok_or_else(|| error!(Internal, "the statement is not a session's"))?;
        WithStack::new(statement.stack, self.run(command, parameters, stop).boxed()).await
    }

    /// The columns of a query with parameters of these types. Nothing is run.
    pub(crate) async fn describe(&mut self, statement: &Statement, nulls: &[ScalarValue]) -> Result<Option<SchemaRef>> {
        let output = self.run_statement(statement, nulls, true, &Stop::default()).await.map_err(|error| match error
            .sqlstate()
        {
            sqlstate::READ_ONLY => error!(
                Unsupported,
                "a query that changes the lake cannot be described before it runs; send it as a simple query"
            ),
            _ => error,
        })?;
        Ok(if let Output::Rows(rows) = output { Some(Arc::new(rows.schema().as_arrow().clone())) } else { None })
    }

    /// The names of the schemas, and the tables and views.
    pub(crate) async fn relations(&mut self) -> Result<(Vec<String>, Vec<Relation>)> {
        let context = self.reading(&[]).await?;
        Ok((
            context.view.definitions.listed_schemas().map(|schema| schema.name.clone()).collect(),
            describe::relations(&context).await,
        ))
    }

    /// The types that the statement suggests for its parameters, by their index. Whatever is wrong with it
    /// shows when it runs.
    pub(crate) async fn parameter_types(&mut self, statement: &Statement) -> Result<HashMap<usize, ColumnType>> {
        self.engine.planner().add_functions(&mut self.state)?;
        let inferred = Inferred::default();
        let context = Context { explaining: true, inferred: Some(inferred.clone()), ..self.reading(&[]).await? };
        let context = context.about(statement.as_write().map_or(Ok(false), |write| write.is_temporary(&context))?);
        if let Some(Command::Standard(parsed)) = &statement.command {
            drop(WithStack::new(statement.stack, infer(&context, parsed, &inferred).boxed()).await);
        }
        Ok(inferred.take())
    }

    pub(crate) async fn table(&mut self, name: &ObjectName) -> Result<Arc<Table>> {
        let context = self.reading(&[]).await?;
        let context = context.about(context.is_temporary(name));
        Ok(context.view.definitions.table(&context.table_name(name)?)?.clone())
    }

    /// The caller has found that the client may write.
    pub(crate) async fn copy_in(&mut self, rows: &Incoming, stop: &Stop) -> Result<Output> {
        self.is_read_only = false;
        zone::during(self.values.zone, self.write(WriteStatement::Copy(rows), &[], stop).boxed()).await
    }
}

async fn infer(context: &Context<'_>, parsed: &Parsed, inferred: &Inferred) -> Result<()> {
    let statement =
        if let Outer::Statement(statement) = &parsed.statement { Some(parse::after_with(statement)) } else { None };
    match statement {
        Some(ast::Statement::Insert(statement)) => insert::infer(context, parsed, statement, inferred).await,
        Some(statement @ (ast::Statement::Update(_) | ast::Statement::Delete(_) | ast::Statement::Merge(_))) => {
            let change = change::lower(context, parsed, statement).await?;
            Ok(change.source.iter().try_for_each(|source| inferred.note_plan(source))?)
        }
        _ => context.plan_query(parsed).await.map(drop),
    }
}
