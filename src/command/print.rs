//! Printing results and remarks.

use std::io::{self, BufWriter, Write};

use crate::datafusion::dataframe::DataFrame;
use crate::{RowEncoder, TextFormat};
use futures::TryStreamExt;
use indicatif::HumanCount;

use crate::command::args::Format;
use crate::command::grid::Grid;
use crate::command::{Failure, Result};

/// Writes a line to standard error, which may be closed.
pub fn note(line: std::fmt::Arguments<'_>) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// A note of a process that goes on running.
pub fn log(line: std::fmt::Arguments<'_>) {
    note(format_args!("{} {line}", chrono::Utc::now().format("%FT%T%.3fZ")));
}

pub fn counted(count: u64, what: &str) -> String {
    format!("{} {what}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub fn is_closed(failure: &Failure) -> bool {
    failure.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// For a command that has nothing to do but print, a closed pipe is no failure.
pub fn unless_closed(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|failure| if is_closed(&failure) { Ok(()) } else { Err(failure) })
}

/// Runs a query, prints its rows and returns how many there are. All formats but the table stream, and the table
/// has only the `most` first.
pub async fn rows(frame: DataFrame, format: Format, most: usize) -> Result<u64> {
    let mut batches = frame.execute_stream().await.map_err(crate::Error::from)?;
    let text_format = match format {
        Format::Table | Format::Csv => TextFormat::Csv,
        Format::Json => TextFormat::Json,
        Format::Jsonl => TextFormat::JsonLines,
    };
    let (mut encoder, mut grid) = (RowEncoder::new(text_format, &batches.schema()), Grid::new(&batches.schema()));
    let (mut out, mut count) = (BufWriter::new(io::stdout()), 0);
    while let Some(batch) = batches.try_next().await.map_err(crate::Error::from)? {
        match format {
            Format::Table if count >= most => {}
            Format::Table => grid.extend(encoder.cells(&batch.slice(0, batch.num_rows().min(most - count)))?),
            _ => out.write_all(encoder.encode(&batch)?.as_bytes())?,
        }
        count += batch.num_rows();
        // Rows that are always ready would keep Ctrl-C from being heard.
        tokio::task::yield_now().await;
    }
    match format {
        Format::Table => {
            let window = console::Term::stdout().size_checked().map(|(_, columns)| columns.into());
            for (index, line) in grid.lines(window).enumerate() {
                writeln!(out, "{line}")?;
                if index % 256 == 255 {
                    tokio::task::yield_now().await;
                }
            }
        }
        _ => out.write_all(encoder.finish().as_bytes())?,
    }
    out.flush()?;
    Ok(count as u64)
}
