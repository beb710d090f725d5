//! `rowlake sql` on a terminal.
//!
//! The `editor` reads lines until a statement is whole, with names from `complete`. Each statement then runs until it ends or Ctrl-C comes.

mod complete;
mod editor;

use std::time::{Duration, Instant};

use crate::{Output, Session};
use clap::ValueEnum;
use futures::FutureExt;

use crate::Splitter;
use crate::command::args::Format;
use crate::command::script::ScriptOffset;
use crate::command::{Result, print, signals};
use editor::Editor;

const HELP: &str = r"A statement ends with a semicolon. Tab completes names, Ctrl-R searches the history,
Ctrl-C cancels a statement, and Ctrl-D leaves.
  \d [TABLE]       List the tables, or describe one
  \format FORMAT   Print rows as table, csv, json or jsonl
  \rows COUNT|all  Show so many rows of a table; at first 100
  \q               Leave";

struct Shell<'a> {
    session: &'a mut Session,
    format: Format,
    most_rows: usize,
}

/// The words of an entry that is for the shell itself, and not SQL. Other shells' spellings are taken too.
fn command(entry: &str) -> Option<(&str, &str)> {
    let entry = entry.trim().trim_end_matches(';');
    let words = entry
        .strip_prefix(['\\', '.'])
        .or(Some(entry).filter(|word| ["help", "exit", "quit"].iter().any(|known| known.eq_ignore_ascii_case(word))))?;
    Some(words.split_once(char::is_whitespace).map_or((words, ""), |(name, argument)| (name, argument.trim())))
}

pub async fn run(session: &mut Session, format: Format) -> Result<()> {
    let (mut editor, mut shell) = (Editor::start()?, Shell { session, format, most_rows: 100 });
    // From here on Ctrl-C does not end the process.
    drop(signals::interrupt()?);
    print::note(format_args!(r"Rowlake {}. End statements with ; and type \? for help.", env!("CARGO_PKG_VERSION")));
    while let Some(entry) = editor.read(shell.session).await? {
        // What is pasted may begin with commands, each on a line of its own.
        let (mut rest, mut outcome) = (entry.as_str(), Ok(()));
        while outcome.is_ok()
            && let (line, after) = rest.split_once('\n').unwrap_or((rest, ""))
            && let Some((name, argument)) = command(line)
        {
            match name.to_ascii_lowercase().as_str() {
                "q" | "quit" | "exit" => return Ok(()),
                name => (outcome, rest) = (shell.obey(name, argument).await, after),
            }
        }
        if outcome.is_ok() {
            outcome = shell.run_all(rest).await;
        }
        match outcome {
            Err(failure) if print::is_closed(&failure) => break,
            Err(failure) => print::note(format_args!("error: {failure}")),
            Ok(()) => {}
        }
    }
    Ok(())
}

/// Planning, and one call of a function, cannot be cancelled. It is dropped when the statement ends.
async fn leave_if_stuck(stop: impl Future<Output = ()>) -> std::io::Result<()> {
    stop.await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    let again = signals::interrupt()?;
    print::note(format_args!("the statement has not stopped yet; Ctrl-C again leaves the shell"));
    again.await;
    std::process::exit(130)
}

impl Shell<'_> {
    async fn obey(&mut self, name: &str, argument: &str) -> Result<()> {
        match (name, argument) {
            ("?" | "h" | "help", _) => print::note(format_args!("{HELP}")),
            ("d" | "dt" | "tables", "") => {
                self.run_all("SELECT table_schema, table_name, table_type FROM information_schema.tables ORDER BY 1, 2")
                    .await?
            }
            ("d", table) => self.run_all(&format!("DESCRIBE {table}")).await?,
            ("format" | "mode", _) => {
                self.format =
                    Format::from_str(argument, true).map_err(|_| r"\format takes table, csv, json or jsonl")?
            }
            ("rows", "all") => self.most_rows = usize::MAX,
            ("rows", count) => self.most_rows = count.parse().map_err(|_| r"\rows takes a number, or all")?,
            _ => return Err(format!(r"\{name} is no command; \? lists them").into()),
        }
        Ok(())
    }

    /// Runs an entry's statements, up to the first that fails.
    async fn run_all(&mut self, entry: &str) -> Result<()> {
        let (mut splitter, mut place) = (Splitter::default(), ScriptOffset::default());
        let mut statements = splitter.feed(entry.as_bytes());
        statements.push(splitter.finish());
        let stop = signals::interrupt()?.shared();
        let mut watchdog = tokio::task::JoinSet::new();
        watchdog.spawn(leave_if_stuck(stop.clone()));
        for statement in statements {
            let (text, began) = (str::from_utf8(&statement)?, Instant::now());
            let output = self
                .session
                .execute_until(text, &[], stop.clone())
                .await
                .map_err(|error| place.pointing(error, text))?;
            place.pass(text);
            let summary = match output {
                Output::Rows(rows) => tokio::select! {
                    biased;
                    () = stop.clone() => return Err("the statement was cancelled".into()),
                    count = print::rows(*rows, self.format, self.most_rows) => self.summary(count?),
                },
                Output::Changed(count) => print::counted(count, "row"),
                _ if Splitter::is_whole(text) => continue,
                _ => "done".to_owned(),
            };
            print::note(format_args!("{summary} ({:.3} s)", began.elapsed().as_secs_f64()));
        }
        Ok(())
    }

    fn summary(&self, count: u64) -> String {
        let rows = print::counted(count, "row");
        match self.format {
            Format::Table if count > self.most_rows as u64 => {
                format!(r"{rows}, of which {} are shown; \rows shows more", self.most_rows)
            }
            _ => rows,
        }
    }
}
