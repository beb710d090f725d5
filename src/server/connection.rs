//! One client's conversation: simple queries, and statements that are prepared, bound and run in steps.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use datafusion::common::ScalarValue;
use pgwire::api::Type;
use pgwire::messages::PgWireBackendMessage as Reply;
use pgwire::messages::data::{NoData, ParameterDescription, RowDescription};
use pgwire::messages::extendedquery::{BindComplete, CloseComplete, ParseComplete};
use pgwire::messages::response::{EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;
use pgwire::tokio::server::MaybeTls;

use super::block::{Block, Savepoint};
use super::catalog::Catalog;
use super::execute::Answer;
use super::sessions::ConnectionSlot;
use super::settings::SessionSettings;
use super::types::{self, Sent};
use super::wire::{self, Bind, Formats, Named, Request, Severity, Wire};
use super::{Interrupt, or_never, parameters};
use crate::error::{Error, Result, error};
use crate::frontend::{Session, Statement, Verb};

/// The most prepared statements that a connection holds, and the most portals.
const MOST_NAMED: usize = 10_000;
const MOST_PARAMETERS: usize = u16::MAX as usize;
/// How long a stopping server waits for the end of a batch.
const FINAL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Prepared {
    /// `None` if it is empty.
    statement: Option<Arc<Statement>>,
    types: Vec<u32>,
    /// The names and types of its columns, if the client has been told them. It has none if it was told of no rows.
    promised: Option<Option<Vec<(String, u32)>>>,
}

pub struct Portal {
    prepared: Prepared,
    parameters: Vec<ScalarValue>,
    results: Formats,
    /// Once it has begun.
    answer: Option<Answer>,
}

pub struct Connection {
    pub wire: Wire,
    pub slot: ConnectionSlot,
    pub session: Session,
    pub settings: SessionSettings,
    /// As the client logged in.
    pub first_settings: SessionSettings,
    pub block: Block,
    pub savepoints: Vec<Savepoint>,
    pub catalog: Option<Catalog>,
    pub statements: HashMap<String, Prepared>,
    pub portals: HashMap<String, Portal>,
}

fn missing(what: &str, name: &str, sqlstate: &'static str) -> Error {
    error!(NotFound, "{what} {name:?} does not exist").coded(sqlstate)
}

fn check_room<T>(named: &HashMap<String, T>, what: &str, name: &str, sqlstate: &'static str) -> Result<()> {
    if !name.is_empty() && named.contains_key(name) {
        return Err(error!(AlreadyExists, "{what} {name:?} already exists").coded(sqlstate));
    }
    if !name.is_empty() && named.len() >= MOST_NAMED {
        return Err(error!(Exhausted, "a connection can hold {MOST_NAMED} of each {what}; close some").coded("54000"));
    }
    Ok(())
}

impl Connection {
    pub async fn run(socket: MaybeTls, unread: BytesMut, slot: ConnectionSlot, settings: SessionSettings) {
        let server = &slot.shared.server;
        let write_timeout = or_never(server.write_timeout).min(or_never(server.statement_timeout));
        let wire = Wire::new(socket, unread, server.max_message_bytes, write_timeout, slot.interrupter.clone());
        let (session, first_settings, (block, savepoints, catalog, statements, portals)) =
            (slot.shared.lake.session(), settings.clone(), Default::default());
        let mut connection =
            Self { wire, slot, session, settings, first_settings, block, savepoints, catalog, statements, portals };
        let ended = connection.converse().await;
        connection.roll_back().await;
        let Self { mut wire, slot, session, .. } = connection;
        // A client that comes again at once finds room.
        drop(slot);
        let last_words = ended.err().and_then(|error| wire.put(wire::report(Severity::Fatal, &error, None)).ok());
        wire.close(last_words.is_some()).await;
        session.close().await;
    }

    /// Puts changed settings into effect, and tells the client those of them that it follows.
    pub async fn apply_settings(&mut self, is_changed: impl Fn(&str) -> bool) -> Result<()> {
        self.use_schema().await?;
        self.slot.set_application(self.settings.get("application_name")?);
        let announced: Vec<_> = self.settings.announced().filter(|(name, _)| is_changed(name)).collect();
        announced.into_iter().try_for_each(|(name, value)| {
            self.wire.put(Reply::ParameterStatus(ParameterStatus::new(name.to_owned(), value)))
        })
    }

    async fn converse(&mut self) -> Result<()> {
        self.reset_session(|_| true).await?;
        self.apply_settings(|_| true).await?;
        self.ready().await?;
        let (mut interrupts, mut is_idle, mut skips) = (self.slot.interrupter.subscribe(), true, false);
        loop {
            let (timeout, silence) = self.idle_timeout(is_idle);
            let request = tokio::select! {
                biased;
                _ = interrupts.wait_for(|why| *why >= Some(Interrupt::Terminate)) => None,
                request = tokio::time::timeout(timeout, self.wire.next()) => Some(request.map_err(|_| {
                    error!(TimedOut, "the connection was ended after it had been {} for {timeout:?}", silence.0).coded(silence.1)
                })?),
            };
            let request = match request {
                Some(request) => request,
                // A client takes a commit for done only once its batch is answered to the end.
                None if !is_idle && self.block == Block::None && self.wire.ends_batch(FINAL_TIMEOUT).await => {
                    self.wire.next().await
                }
                None => return Err(self.ended("")),
            };
            if std::mem::take(&mut is_idle) {
                self.slot.set_state("active");
                // A request to cancel that came too late is not for this statement.
                self.slot.interrupter.send_if_modified(|why| why.take_if(|why| *why == Interrupt::Cancel).is_some());
            }
            let ends = matches!(request, Request::Sync)
                || (!skips && matches!(request, Request::Query(_) | Request::Malformed { is_query: true, .. }));
            let (outcome, sql) = match request {
                Request::End(error) => return error.map_or(Ok(()), Err),
                Request::Sync => (self.end_batch().await, None),
                // After an error, the rest of a batch is passed over.
                _ if skips => continue,
                Request::Query(sql) => (self.simple(&sql).await, Some(sql)),
                Request::Parse { name, sql, types } => (self.parse(name, &sql, types), Some(sql)),
                Request::Bind(bind) => (self.bind(bind).await, None),
                Request::Describe(Named::Statement(name)) => (self.describe_statement(&name).await, None),
                Request::Describe(Named::Portal(name)) => (self.describe_portal(name).await, None),
                Request::Execute { portal, most_rows } => (self.execute(portal, most_rows).await, None),
                Request::Close(named) => (self.close(named), None),
                Request::Flush => (self.wire.flush().await, None),
                Request::Malformed { error, .. } => (Err(error), None),
                // What is left of a COPY that has failed.
                Request::CopyData(_) | Request::CopyDone | Request::CopyFail(_) => continue,
            };
            skips = outcome.is_err() && !ends;
            if let Err(error) = outcome {
                self.fail().await;
                if self.slot.interrupter.borrow().is_some_and(|why| why != Interrupt::Cancel)
                    && error.kind() == crate::error::ErrorKind::Cancelled
                {
                    return Err(self.ended(", and the statement was cancelled"));
                }
                self.wire.put(wire::report(Severity::Error, &error, sql.as_deref()))?;
            }
            if ends {
                is_idle = true;
                self.ready().await?;
            } else if skips || self.wire.is_full() {
                self.wire.flush().await?;
            }
        }
    }

    /// How long the client may be silent, with a word and a code for that silence.
    fn idle_timeout(&self, is_between_batches: bool) -> (Duration, (&'static str, &'static str)) {
        let server = &self.slot.shared.server;
        let idle = or_never(server.idle_timeout);
        match is_between_batches && self.block == Block::None {
            true => (idle, ("idle", "57P05")),
            false => (idle.min(or_never(server.idle_transaction_timeout)), ("idle in a transaction", "25P03")),
        }
    }

    fn ended(&self, also: &str) -> Error {
        let is_stopping = *self.slot.interrupter.borrow() != Some(Interrupt::Terminate);
        let why =
            if is_stopping { "the server is stopping" } else { "the connection was ended by pg_terminate_backend" };
        error!(Unavailable, "{why}{also}").coded("57P01")
    }

    async fn ready(&mut self) -> Result<()> {
        let status = match self.block {
            Block::Explicit { .. } => TransactionStatus::Transaction,
            Block::Failed => TransactionStatus::Error,
            Block::None | Block::Implicit => TransactionStatus::Idle,
        };
        self.slot.set_state(match status {
            TransactionStatus::Idle => "idle",
            TransactionStatus::Transaction => "idle in transaction",
            TransactionStatus::Error => "idle in transaction (aborted)",
        });
        if status != TransactionStatus::Transaction {
            self.portals.clear();
        }
        self.wire.put(Reply::ReadyForQuery(ReadyForQuery::new(status)))?;
        self.wire.flush().await
    }

    async fn simple(&mut self, sql: &str) -> Result<()> {
        let statements = Statement::split(sql)?;
        if statements.is_empty() {
            return self.wire.put(Reply::EmptyQueryResponse(EmptyQueryResponse::new()));
        }
        for (index, statement) in statements.iter().enumerate() {
            let (stop, is_last) = (self.stop(), index + 1 == statements.len());
            let mut answer = self.start(statement, &[], &Formats::default(), !is_last, &stop).await?;
            if let Answer::Rows(rows) = &answer {
                self.put_columns(Some(&rows.columns))?;
            }
            let end = self.send(&statement.verb, &mut answer, None, &stop).await?;
            // The last tag is the client's sign that all is committed.
            if is_last {
                self.end_batch().await?;
            }
            self.wire.put(end)?;
        }
        Ok(())
    }

    fn put_columns(&mut self, columns: Option<&[Sent]>) -> Result<()> {
        self.wire.put(match columns {
            Some(columns) => {
                Reply::RowDescription(RowDescription::new(columns.iter().map(Sent::description).collect()))
            }
            None => Reply::NoData(NoData::new()),
        })
    }

    fn parse(&mut self, name: String, sql: &str, mut types: Vec<u32>) -> Result<()> {
        check_room(&self.statements, "prepared statement", &name, "42P05")?;
        let mut statements = Statement::split(sql)?;
        if statements.len() > 1 {
            return Err(Error::syntax("a prepared statement cannot be several"));
        }
        let statement = statements.pop().map(Arc::new);
        if let Some(statement) = &statement {
            let count = statement.parameter_count()?;
            if count > MOST_PARAMETERS {
                return Err(error!(Invalid, "a statement can have {MOST_PARAMETERS} parameters").coded("54000"));
            }
            types.resize(count.max(types.len()), 0);
        }
        self.statements.insert(name, Prepared { statement, types, promised: None });
        self.wire.put(Reply::ParseComplete(ParseComplete::new()))
    }

    /// A prepared statement with a type for each parameter. Where nothing suggests one, it is text.
    async fn typed(&mut self, name: &str) -> Result<Prepared> {
        let mut prepared =
            self.statements.get(name).ok_or_else(|| missing("prepared statement", name, "26000"))?.clone();
        if prepared.types.iter().copied().any(parameters::is_open) {
            let inferred = match prepared.statement.as_deref() {
                Some(statement) if matches!(statement.verb, Verb::Query(_) | Verb::Write(_)) => {
                    self.session.parameter_types(statement).await?
                }
                _ => HashMap::new(),
            };
            for (index, oid) in prepared.types.iter_mut().enumerate().filter(|(_, oid)| parameters::is_open(**oid)) {
                *oid = inferred.get(&index).map_or(Type::TEXT.oid(), |ty| types::described(ty).0);
            }
            self.statements.insert(name.to_owned(), prepared.clone());
        }
        Ok(prepared)
    }

    async fn bind(&mut self, Bind { portal, statement, formats, values, results }: Bind) -> Result<()> {
        check_room(&self.portals, "portal", &portal, "42P03")?;
        let prepared = self.typed(&statement).await?;
        if values.len() != prepared.types.len() {
            return Err(wire::violation(format!(
                "the statement takes {} parameters, but {} were given",
                prepared.types.len(),
                values.len()
            )));
        }
        formats.check(values.len())?;
        let decode = |(index, (value, oid)): (usize, (&Option<_>, &u32))| {
            parameters::decode(value.as_ref(), *oid, formats.is_binary(index), self.session.values.zone)
                .map_err(|error| error.context(format_args!("parameter ${}", index + 1)))
        };
        let parameters = values.iter().zip(&prepared.types).enumerate().map(decode).collect::<Result<_>>()?;
        self.portals.insert(portal, Portal { prepared, parameters, results, answer: None });
        self.wire.put(Reply::BindComplete(BindComplete::new()))
    }

    async fn describe_statement(&mut self, name: &str) -> Result<()> {
        let mut prepared = self.typed(name).await?;
        let schema = match prepared.statement.as_deref() {
            Some(statement) => {
                let nulls = prepared
                    .types
                    .iter()
                    .map(|oid| parameters::decode(None, *oid, false, None))
                    .collect::<Result<Vec<_>>>()?;
                self.columns_of(statement, &nulls).await?
            }
            None => None,
        };
        let columns = schema.map(|schema| Vec::from_iter(schema.fields().iter().map(|field| Sent::new(field, false))));
        self.wire.put(Reply::ParameterDescription(ParameterDescription::new(prepared.types.clone())))?;
        self.put_columns(columns.as_deref())?;
        prepared.promised = Some(columns.map(|columns| columns.iter().map(Sent::identity).collect()));
        self.statements.insert(name.to_owned(), prepared);
        Ok(())
    }

    async fn describe_portal(&mut self, name: String) -> Result<()> {
        let mut portal = self.portals.remove(&name).ok_or_else(|| missing("portal", &name, "34000"))?;
        // A procedure's columns are known only once it has run.
        if let (Some(statement), None) = (portal.prepared.statement.as_deref(), &portal.answer)
            && matches!(statement.verb, Verb::Query(_) | Verb::Catalog | Verb::Show(_) | Verb::Other(_))
        {
            portal.answer =
                Some(self.start(statement, &portal.parameters, &portal.results, false, &self.stop()).await?);
        }
        match (portal.prepared.statement.as_deref(), &portal.answer) {
            (_, Some(Answer::Rows(rows))) => self.put_columns(Some(&rows.columns))?,
            // A write waits for its Execute.
            (Some(statement), None) => {
                let schema = self.session.describe_write(statement, &portal.parameters).await?;
                let columns = schema.map(|schema| Sent::all(&schema, &portal.results)).transpose()?;
                self.put_columns(columns.as_deref())?
            }
            _ => self.put_columns(None)?,
        }
        portal.prepared.promised = None;
        self.portals.insert(name, portal);
        Ok(())
    }

    async fn execute(&mut self, name: String, most_rows: Option<u64>) -> Result<()> {
        let mut portal = self.portals.remove(&name).ok_or_else(|| missing("portal", &name, "34000"))?;
        let Some(statement) = portal.prepared.statement.as_deref() else {
            return self.wire.put(Reply::EmptyQueryResponse(EmptyQueryResponse::new()));
        };
        // A write that is alone in its batch is retried on conflict, and shares its commit with others.
        let is_followed = matches!(statement.verb, Verb::Write(_)) && self.block == Block::None && {
            let stop = self.stop();
            stop.before(async { Ok(!self.wire.ends_batch(Duration::MAX).await) }).await?
        };
        let stop = self.stop();
        let mut answer = match portal.answer.take() {
            Some(answer) => answer,
            None => self.start(statement, &portal.parameters, &portal.results, is_followed, &stop).await?,
        };
        match (&answer, &portal.prepared.promised) {
            (Answer::Rows(_), Some(None)) => answer = Answer::Done(None),
            (Answer::Rows(rows), Some(Some(promised)))
                if !rows.columns.iter().map(Sent::identity).eq(promised.iter().cloned()) =>
            {
                return Err(error!(Unsupported, "{}", wire::OUTDATED));
            }
            _ => {}
        }
        let end = self.send(&statement.verb, &mut answer, most_rows, &stop).await?;
        self.portals.insert(name, Portal { answer: Some(answer), ..portal });
        self.wire.put(end)
    }

    fn close(&mut self, named: Named) -> Result<()> {
        match named {
            Named::Statement(name) => drop(self.statements.remove(&name)),
            Named::Portal(name) => drop(self.portals.remove(&name)),
        }
        self.wire.put(Reply::CloseComplete(CloseComplete::new()))
    }
}
