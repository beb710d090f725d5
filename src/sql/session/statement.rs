//! One statement at a time, for a server that has to know what each is before it runs.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::sql::parser::Statement as Outer;
use datafusion::sql::sqlparser::ast::{self, ObjectName};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};
use futures::FutureExt;

use crate::common::stack;
use crate::common::stack::WithStack;
use crate::engine::Engine;
use crate::error::{Result, error, sqlstate};
use crate::format::column::ColumnType;
use crate::format::table::Table;
use crate::sql::binder::Inferred;
use crate::sql::binder::context::Context;
use crate::sql::parser::grammar::Copying;
use crate::sql::parser::parse;
use crate::sql::parser::parse::{Command, Parsed};
use crate::sql::statements::copy::Incoming;
use crate::sql::statements::describe::Relation;
use crate::sql::statements::write::WriteStatement;
use crate::sql::statements::{change, describe, insert};
use crate::sql::{Output, Session, Stop};

#[derive(Clone)]
pub struct Statement {
    tokens: Vec<TokenWithSpan>,
    stack: usize,
    /// All that was sent with it.
    sql: Arc<str>,
}

impl Statement {
    pub fn split(sql: &str) -> Result<Vec<Self>> {
        let (statements, stack) = parse::split(sql)?;
        let sql: Arc<str> = sql.into();
        Ok(statements.into_iter().map(|tokens| Self { tokens, stack, sql: sql.clone() }).collect())
    }

    /// A query that is part of this statement.
    pub fn part(&self, tokens: Vec<TokenWithSpan>) -> Self {
        Self { tokens, stack: self.stack, sql: self.sql.clone() }
    }

    /// As it was written.
    pub fn text(&self) -> &str {
        let offset = |place: Location| {
            let start: usize =
                self.sql.split_inclusive('\n').take(place.line.saturating_sub(1) as usize).map(str::len).sum();
            self.sql[start..]
                .char_indices()
                .nth(place.column.saturating_sub(1) as usize)
                .map_or(self.sql.len(), |(offset, _)| start + offset)
        };
        let span = self
            .tokens
            .first()
            .zip(self.tokens.last())
            .map(|(first, last)| offset(first.span.start)..offset(last.span.end));
        span.and_then(|span| self.sql.get(span)).unwrap_or_default()
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Token> + Clone {
        self.tokens.iter().map(|token| &token.token)
    }

    pub fn tokens_mut(&mut self) -> &mut Vec<TokenWithSpan> {
        &mut self.tokens
    }

    /// Its tokens that are outside all brackets.
    pub fn outermost(&self) -> impl Iterator<Item = &Token> {
        crate::sql::parser::shorthand::outermost(&self.tokens).map(|index| &self.tokens[index].token)
    }

    pub fn parameter_count(&self) -> Result<usize> {
        parse::parameter_count(&self.tokens)
    }

    pub fn check_syntax(&self) -> Result<()> {
        stack::with(self.stack, || Command::new(self.tokens.clone()).map(drop))
    }

    pub fn as_copy(&self) -> Result<Option<Box<Copying>>> {
        stack::with(self.stack, || {
            Ok(if let Command::Copy(copy) = Command::new(self.tokens.clone())? { Some(copy) } else { None })
        })
    }
}

impl Session {
    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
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
        WithStack::new(statement.stack, self.run_each(vec![statement.tokens.clone()], parameters, stop).boxed()).await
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
            context.view.definitions.schemas().map(|schema| schema.name.clone()).collect(),
            describe::relations(&context).await,
        ))
    }

    /// The types that the statement suggests for its parameters, by their index. Whatever is wrong with it
    /// shows when it runs.
    pub(crate) async fn parameter_types(&mut self, statement: &Statement) -> Result<HashMap<usize, ColumnType>> {
        let inferred = Inferred::default();
        let context = Context { explaining: true, inferred: Some(inferred.clone()), ..self.reading(&[]).await? };
        let inferring = async { infer(&context, &Parsed::new(statement.tokens.clone())?, &inferred).await };
        drop(WithStack::new(statement.stack, inferring.boxed()).await);
        Ok(inferred.take())
    }

    pub(crate) async fn table(&mut self, name: &ObjectName) -> Result<Arc<Table>> {
        let context = self.reading(&[]).await?;
        Ok(context.view.definitions.table(&context.table_name(name)?)?.clone())
    }

    /// The caller has found that the client may write.
    pub(crate) async fn copy_in(&mut self, rows: &Incoming, stop: &Stop) -> Result<Output> {
        self.is_read_only = false;
        self.write(WriteStatement::Copy(rows), &[], stop).boxed().await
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
