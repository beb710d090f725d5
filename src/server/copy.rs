//! COPY to and from the client, in PostgreSQL's text and CSV formats.

use std::io::Write;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::ObjectName;
use pgwire::messages::PgWireBackendMessage as Reply;
use pgwire::messages::copy::{CopyData, CopyDone, CopyInResponse, CopyOutResponse};

use super::connection::Connection;
use super::execute::ResultStream;
use super::wire::{self, Formats, Request};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::frontend::copy::{Direction, Format, Incoming, Input, ReadOptions, Scratch, quoted};
use crate::frontend::{Output, Statement, Stop, Verb};

/// How many bytes of incoming rows are gathered before they go to the disk.
const GATHERED: usize = 1 << 20;

/// How the rows are spelled, in either direction.
fn dialect(options: &[(String, String)]) -> Result<ReadOptions> {
    let is_csv = match options
        .iter()
        .rfind(|(name, _)| name == "format")
        .map(|(_, format)| format.to_ascii_lowercase())
        .as_deref()
    {
        None | Some("text") => false,
        Some("csv") => true,
        Some(other) => bail!(Unsupported, "COPY with STDIN or STDOUT takes the formats text and csv, not {other}"),
    };
    let mut reading = ReadOptions::in_sql(Some(Format::Csv));
    (reading.is_exact, reading.has_backslashes, reading.header) = (true, !is_csv, Some(false));
    reading.delimiter = Some(if is_csv { b',' } else { b'\t' });
    for (name, value) in options {
        match name.as_str() {
            // It is only about PostgreSQL's own storage.
            "format" | "freeze" => {}
            "header" if value.eq_ignore_ascii_case("on") => reading.header = Some(true),
            "delimiter" | "header" | "null" => reading.set(name, value)?,
            "quote" | "escape" if is_csv => reading.set(name, value)?,
            _ => bail!(Unsupported, "option {name} of COPY is not supported"),
        }
    }
    if reading.nulls.is_empty() {
        reading.nulls.push(if is_csv { "" } else { r"\N" }.to_owned());
    }
    Ok(reading)
}

fn line<T: AsRef<str>>(values: impl Iterator<Item = Option<T>>, dialect: &ReadOptions) -> Reply {
    let (delimiter, null) = (dialect.delimiter.unwrap_or(b','), &dialect.nulls[0]);
    let field = |value: Option<T>| match value.as_ref().map(T::as_ref) {
        None => null.clone(),
        Some(text) if dialect.has_backslashes => {
            let escaped = text.replace('\\', r"\\").replace('\n', r"\n").replace('\r', r"\r").replace('\t', r"\t");
            escaped.replace(char::from(delimiter), &format!("\\{}", char::from(delimiter)))
        }
        Some(text) if text == null || text == r"\." => format!("\"{}\"", text.replace('"', "\"\"")),
        Some(text) => quoted(text, delimiter).into_owned(),
    };
    Reply::CopyData(CopyData::new(
        (Vec::from_iter(values.map(field)).join(&char::from(delimiter).to_string()) + "\n").into(),
    ))
}

impl Connection {
    pub async fn copy(&mut self, statement: &Statement, parameters: &[ScalarValue], stop: &Stop) -> Result<Output> {
        let copy = statement.as_copy().ok_or_else(|| error!(Internal, "the statement is no COPY"))?;
        if matches!(copy.direction, Direction::In(..)) && !self.session.is_temporary(statement)? {
            self.check_writable()?;
        }
        let is_read_only = self.check_writable().is_err();
        match &copy.direction {
            _ if copy.file.is_some() => self.session.run_statement(statement, parameters, is_read_only, stop).await,
            Direction::In(table, columns) => {
                self.copy_in(table.clone(), ReadOptions { columns: columns.clone(), ..dialect(&copy.options)? }, stop)
                    .await
            }
            Direction::Out(query) => {
                let (query, dialect) = (statement.part(query)?, dialect(&copy.options)?);
                if dialect.quote.is_some() || dialect.escape.is_some() {
                    bail!(Unsupported, "QUOTE and ESCAPE are not supported in COPY TO STDOUT");
                }
                if !matches!(query.verb, Verb::Query(_)) {
                    bail!(Invalid, "only a table, or a query of the lake, can be copied");
                }
                let Output::Rows(frame) = self.session.run_statement(&query, parameters, is_read_only, stop).await?
                else {
                    bail!(Internal, "a query gave no rows")
                };
                stop.before(async {
                    self.copy_out(ResultStream::of(*frame, &Formats::default()).await?, &dialect).await
                })
                .await
            }
        }
    }

    async fn copy_out(&mut self, mut rows: ResultStream, dialect: &ReadOptions) -> Result<Output> {
        let (width, mut count) = (rows.columns.len(), 0);
        self.wire.put(Reply::CopyOutResponse(CopyOutResponse::new(0, width as i16, vec![0; width])))?;
        if dialect.header == Some(true) {
            self.wire.put(line(rows.columns.iter().map(|column| Some(column.description().name)), dialect))?;
        }
        while let Some(row) = rows.next().await? {
            let values = || {
                rows.columns
                    .iter()
                    .zip(&rows.values)
                    .map(|(column, values)| column.text(values, row))
                    .collect::<Result<Vec<_>>>()
            };
            self.wire.put(line(crate::common::stack::with(rows.stack, values)?.into_iter(), dialect))?;
            self.make_room().await?;
            count += 1;
        }
        self.wire.put(Reply::CopyDone(CopyDone::new())).map(|()| Output::Changed(count))
    }

    async fn copy_in(&mut self, table: ObjectName, reading: ReadOptions, stop: &Stop) -> Result<Output> {
        let known = self.session.table(&table).await?;
        let width = match &reading.columns[..] {
            [] => known.columns().len(),
            named => known.find_columns(named.iter().map(String::as_str))?.len(),
        };
        self.wire.put(Reply::CopyInResponse(CopyInResponse::new(0, width as i16, vec![0; width])))?;
        let input = stop.before(self.receive()).await?;
        self.session.copy_in(&Incoming { table, inputs: vec![input], reading }, stop).await
    }

    /// The rows wait in a temporary file, so that a slow client holds nothing of the lake's, and a conflict can be retried.
    async fn receive(&mut self) -> Result<Input> {
        let failed = |cause| Error::wrap(ErrorKind::Unavailable, cause).context("keeping the rows of a COPY");
        let (spool, mut gathered) = (tokio::task::spawn_blocking(Scratch::new).await?.map_err(failed)?, Vec::new());
        let keep = async |rows: Vec<u8>| {
            let mut spool = spool.clone();
            tokio::task::spawn_blocking(move || spool.write_all(&rows)).await?.map_err(failed)
        };
        self.wire.flush().await?;
        loop {
            if let Request::End(error) = self.wire.peek(0).await {
                return Err(error.clone().unwrap_or_else(|| wire::violation("the client left during a COPY")));
            }
            match self.wire.next().await {
                Request::CopyData(rows) => {
                    gathered.extend_from_slice(&rows);
                    if gathered.len() >= GATHERED {
                        keep(std::mem::take(&mut gathered)).await?;
                    }
                }
                Request::CopyDone => break keep(gathered).await?,
                Request::CopyFail(why) => {
                    return Err(error!(Invalid, "the client gave up the COPY: {why}").coded("57014"));
                }
                Request::Flush | Request::Sync => {}
                _ => return Err(wire::violation("only rows can be sent during a COPY")),
            }
        }
        Ok(Input::spooled("COPY", spool))
    }
}
