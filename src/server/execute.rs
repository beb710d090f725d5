//! Running one statement for a client, by PostgreSQL's rules for transactions.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use bytes::BufMut;
use datafusion::common::ScalarValue;
use datafusion::dataframe::DataFrame;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use pgwire::messages::PgWireBackendMessage as Reply;
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::CommandComplete;

use super::block::Block;
use super::connection::Connection;
use super::types::{Sent, measured};
use super::wire::{self, Formats, Severity};
use crate::common::stack;
use crate::error::{Error, ErrorKind, Result, error, sqlstate};
use crate::frontend::values::stack_for;
use crate::frontend::{Output, SESSION_SETTINGS, Statement, Stop, TIME_ZONE, Verb, frame_of, quote};

pub enum Answer {
    Rows(Box<ResultStream>),
    /// With the rows that were changed.
    Done(Option<u64>),
    /// A COMMIT that came after an error.
    RolledBack,
}

pub struct ResultStream {
    pub columns: Vec<Sent>,
    batches: SendableRecordBatchStream,
    /// The present batch, and its rows that are still to be sent.
    pub values: Vec<ArrayRef>,
    left: std::ops::Range<usize>,
    pub stack: usize,
}

impl ResultStream {
    pub async fn of(frame: DataFrame, formats: &Formats) -> Result<Self> {
        let batches = frame.execute_stream().await?;
        let schema = batches.schema();
        let columns = Sent::all(&schema, formats)?;
        Ok(Self { columns, batches, values: Vec::new(), left: 0..0, stack: stack_for(&schema) })
    }

    /// The next row's place in `values`.
    pub async fn next(&mut self) -> Result<Option<usize>> {
        while self.left.is_empty() {
            let Some(batch) = self.batches.try_next().await? else { return Ok(None) };
            self.values = self
                .columns
                .iter()
                .zip(batch.columns())
                .map(|(column, array)| column.values(array))
                .collect::<Result<_>>()?;
            self.left = 0..batch.num_rows();
        }
        Ok(self.left.next())
    }
}

impl Connection {
    /// For a statement that begins now.
    pub fn stop(&self) -> Stop {
        let (mut interrupts, limit) = (self.slot.interrupter.subscribe(), self.settings.statement_timeout);
        let timeout = tokio::time::sleep(super::or_never(limit));
        Stop::at(async move {
            tokio::select! {
                _ = interrupts.wait_for(Option::is_some) => {}
                () = timeout => {}
            }
        })
    }

    fn explained(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Cancelled if self.slot.interrupter.borrow().is_none() => {
                error!(
                    TimedOut,
                    "the statement was cancelled after its timeout of {:?}", self.settings.statement_timeout
                )
            }
            _ => error,
        }
    }

    pub fn warn(&mut self, warning: Error) -> Result<()> {
        self.wire.put(wire::report(Severity::Warning, &warning, None))
    }

    pub async fn use_schema(&mut self) -> Result<()> {
        if self.settings.schema != self.session.schema() {
            let used = self.session.execute(&format!("USE {}", quote(&self.settings.schema)), &[]).await;
            self.session.schema().clone_into(&mut self.settings.schema);
            used?;
        }
        Ok(())
    }

    /// Gives some of the session's own settings the values that they had as the client logged in.
    pub async fn reset_session(&mut self, is_chosen: impl Fn(&str) -> bool) -> Result<()> {
        let chosen = Vec::from_iter(SESSION_SETTINGS.into_iter().filter(|name| is_chosen(name)));
        for name in chosen.iter().rev() {
            self.session.set(name, None).await?;
        }
        for name in chosen {
            if let Some(value) = self.first_settings.of_session.get(name) {
                self.session.set(name, Some(&value.as_str().into())).await?;
            }
        }
        self.follow_session();
        Ok(())
    }

    /// Notes the session's own settings, and says whether the time zone has changed.
    fn follow_session(&mut self) -> bool {
        let now = SESSION_SETTINGS.into_iter().filter_map(|name| Some((name, self.session.values.setting(name)?)));
        let before = std::mem::replace(&mut self.settings.of_session, now.collect());
        before.get(TIME_ZONE) != self.settings.of_session.get(TIME_ZONE)
    }

    /// The columns of a statement that is not run.
    pub async fn columns_of(&mut self, statement: &Statement, nulls: &[ScalarValue]) -> Result<Option<SchemaRef>> {
        let of_frame = |frame: DataFrame| Some(Arc::new(frame.schema().as_arrow().clone()));
        match &statement.verb {
            Verb::Query(_) => self.session.describe(statement, &nulls[..statement.parameter_count()?]).await,
            Verb::Write(_) => self.session.describe_write(statement, nulls).await,
            Verb::Catalog => self.query_catalog(statement, nulls).await.map(of_frame),
            Verb::Show(name) => self.show(name).map(of_frame),
            _ => Ok(None),
        }
    }

    fn show(&self, name: &str) -> Result<DataFrame> {
        let is_read_only = name == "transaction_read_only" && self.check_writable().is_err();
        let value = if is_read_only { "on".to_owned() } else { self.settings.get(name)? };
        let value: ArrayRef = Arc::new(StringArray::from(vec![value]));
        frame_of(RecordBatch::try_from_iter([(name, value)])?)
    }

    /// Runs a statement up to its first row. If it `is_followed` by others of its batch, it is committed with them.
    pub async fn start(
        &mut self,
        statement: &Statement,
        parameters: &[ScalarValue],
        formats: &Formats,
        is_followed: bool,
        stop: &Stop,
    ) -> Result<Answer> {
        self.slot.set_query(&statement.text);
        let started = Box::pin(async {
            Ok(match self.answer(statement, parameters, is_followed, stop).await? {
                None => Answer::RolledBack,
                Some(Output::Rows(frame)) => {
                    Answer::Rows(Box::new(stop.before(ResultStream::of(*frame, formats)).await?))
                }
                Some(Output::Changed(count)) => Answer::Done(Some(count)),
                Some(Output::Done) => Answer::Done(None),
            })
        });
        started.await.map_err(|error| self.explained(error))
    }

    /// `None` for a COMMIT that rolled back.
    async fn answer(
        &mut self,
        statement: &Statement,
        parameters: &[ScalarValue],
        is_followed: bool,
        stop: &Stop,
    ) -> Result<Option<Output>> {
        let verb = &statement.verb;
        if self.block == Block::Failed && !matches!(verb, Verb::RollbackTo(_)) {
            if !matches!(verb, Verb::Commit | Verb::Rollback) {
                return Err(
                    error!(Invalid, "the transaction has failed, and takes nothing but ROLLBACK").coded("25P02")
                );
            }
            self.roll_back().await;
            return Ok(None);
        }
        if matches!(verb, Verb::Write(_)) && !self.session.is_temporary(statement)? {
            self.check_writable()?;
        }
        if is_followed && self.block == Block::None && matches!(verb, Verb::Write(_) | Verb::Copy) {
            self.session.begin().await?;
            self.block = Block::Implicit;
        }
        match verb {
            Verb::Query(_) | Verb::Write(_) | Verb::Other(_) => {
                let is_read_only = self.check_writable().is_err();
                // A client may give types and values for more parameters than it uses.
                let used = &parameters[..parameters.len().min(statement.parameter_count()?)];
                let output = self.session.run_statement(statement, used, is_read_only, stop).await?;
                self.session.schema().clone_into(&mut self.settings.schema);
                if matches!(verb, Verb::Other(_)) && self.follow_session() {
                    self.apply_settings(|known| known.eq_ignore_ascii_case(TIME_ZONE)).await?;
                }
                return Ok(Some(output));
            }
            Verb::Catalog => {
                return stop.before(self.query_catalog(statement, parameters)).await.map(|frame| Some(frame.into()));
            }
            Verb::Copy => return self.copy(statement, parameters, stop).await.map(Some),
            Verb::Show(name) => return self.show(name).map(|frame| Some(frame.into())),
            Verb::Needless(_) => {}
            Verb::Begin { .. }
            | Verb::SetTransaction { .. }
            | Verb::Commit
            | Verb::Rollback
            | Verb::Savepoint(_)
            | Verb::Release(_)
            | Verb::RollbackTo(_) => self.control(verb).await?,
            Verb::Set(name, None) if SESSION_SETTINGS.contains(&name.as_str()) => {
                self.reset_session(|known| known == name).await?;
                self.apply_settings(|known| known.eq_ignore_ascii_case(name)).await?;
            }
            Verb::Set(name, Some(value))
                if let Some(known) = SESSION_SETTINGS.into_iter().find(|known| known == name) =>
            {
                self.session.set(known, Some(&value.as_str().into())).await?;
                self.follow_session();
                self.apply_settings(|known| known.eq_ignore_ascii_case(name)).await?;
            }
            Verb::Set(name, value) => {
                let value = value.clone().map_or_else(|| self.first_settings.get(name), Ok)?;
                self.settings.set(name, &value)?;
                self.apply_settings(|known| known.eq_ignore_ascii_case(name)).await?;
            }
            Verb::Deallocate(None) => self.statements.retain(|name, _| name.is_empty()),
            Verb::Deallocate(Some(name)) => {
                self.statements
                    .remove(name)
                    .ok_or_else(|| error!(NotFound, "prepared statement {name:?} does not exist").coded("26000"))?;
            }
            Verb::ResetAll { is_discard: true } if self.block != Block::None => {
                return Err(
                    error!(Invalid, "DISCARD ALL cannot be used inside a transaction").coded(sqlstate::IN_TRANSACTION)
                );
            }
            Verb::ResetAll { is_discard } => {
                if *is_discard {
                    self.portals.clear();
                    std::mem::replace(&mut self.session, self.slot.shared.lake.session()).close().await;
                    self.statements.retain(|name, _| name.is_empty());
                }
                self.settings = self.first_settings.clone();
                self.reset_session(|_| true).await?;
                self.apply_settings(|_| true).await?;
            }
        }
        Ok(Some(Output::Done))
    }

    /// Sends an answer's rows, or the next so many, and returns the message that is to follow them.
    pub async fn send(
        &mut self,
        verb: &Verb,
        answer: &mut Answer,
        most_rows: Option<u64>,
        stop: &Stop,
    ) -> Result<Reply> {
        let tag = match answer {
            Answer::RolledBack => Verb::Rollback.tag(None),
            Answer::Done(count) => verb.tag(*count),
            Answer::Rows(rows) => match stop
                .before(self.send_rows(rows, most_rows.unwrap_or(u64::MAX)))
                .await
                .map_err(|error| self.explained(error))?
            {
                count if Some(count) == most_rows => return Ok(Reply::PortalSuspended(PortalSuspended::new())),
                count => verb.tag(Some(count)),
            },
        };
        Ok(Reply::CommandComplete(CommandComplete::new(tag)))
    }

    async fn send_rows(&mut self, rows: &mut ResultStream, most: u64) -> Result<u64> {
        let mut count = 0;
        while count < most
            && let Some(row) = rows.next().await?
        {
            let (before, out) = (self.wire.out.len(), &mut self.wire.out);
            out.put_u8(b'D');
            let values = |out: &mut bytes::BytesMut| {
                out.put_i16(rows.columns.len() as i16);
                rows.columns.iter().zip(&rows.values).try_for_each(|(column, values)| column.put(values, row, out))
            };
            stack::with(rows.stack, || measured(out, 4, values)).inspect_err(|_| self.wire.out.truncate(before))?;
            count += 1;
            self.make_room().await?;
        }
        Ok(count)
    }

    /// Sends what has gathered. A fast client would otherwise never let the statement be stopped.
    pub async fn make_room(&mut self) -> Result<()> {
        if self.wire.is_full() {
            self.wire.flush().await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
