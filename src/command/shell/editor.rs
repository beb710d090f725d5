//! Reading entries from a terminal, on a thread of their own.

use std::path::PathBuf;

use crate::Session;
use rustyline::completion::{Completer, FilenameCompleter};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, CompletionType, Config, Context};
use tokio::sync::{mpsc, oneshot};

use super::complete::{self, ColumnNames};
use crate::Splitter;
use crate::command::{Result, print};

/// The session has the names, and only while Tab waits for them is it asked.
type Request = oneshot::Sender<ColumnNames>;

#[derive(rustyline::Helper, rustyline::Highlighter, rustyline::Hinter)]
struct Helper(mpsc::Sender<Request>);

impl Validator for Helper {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        let is_whole = super::command(context.input()).is_some() || Splitter::is_whole(context.input());
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Completer for Helper {
    type Candidate = String;

    fn complete(&self, entry: &str, at: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        // Within a string, it is a file's name.
        if entry[..at].matches('\'').count() % 2 == 1 {
            let (start, files) = FilenameCompleter::new().complete_path(entry, at)?;
            return Ok((start, files.into_iter().map(|file| file.replacement).collect()));
        }
        let (request, reply) = oneshot::channel();
        let names = self.0.blocking_send(request).ok().and_then(|()| reply.blocking_recv().ok());
        Ok(complete::candidates(&names.unwrap_or_default(), entry, at))
    }
}

type Terminal = rustyline::Editor<Helper, FileHistory>;

pub struct Editor {
    /// Away while it reads.
    terminal: Option<(Terminal, Option<PathBuf>)>,
    requests: mpsc::Receiver<Request>,
}

/// The next entry, which joins the history. `None` at Ctrl-D.
fn read((terminal, history): &mut (Terminal, Option<PathBuf>), prompt: &str) -> rustyline::Result<Option<String>> {
    let entry = match terminal.readline(prompt) {
        Err(ReadlineError::Eof) => return Ok(None),
        Err(ReadlineError::Interrupted) => String::new(),
        other => other?,
    };
    if terminal.add_history_entry(entry.trim_end())?
        && let Some(file) = history
        && let Err(error) = terminal.append_history(file)
    {
        print::note(format_args!("warning: the history is not kept in {}: {error}", file.display()));
        *history = None;
    }
    Ok(Some(entry))
}

impl Editor {
    pub fn start() -> Result<Self> {
        let config = Config::builder()
            .completion_type(CompletionType::List)
            .history_ignore_space(true)
            .max_history_size(5000)?;
        // The prompt is not part of the output, which may go to a file.
        let (mut terminal, (sender, requests)) =
            (Terminal::with_config(config.behavior(Behavior::PreferTerm).build())?, mpsc::channel(1));
        terminal.set_helper(Some(Helper(sender)));
        let history = std::env::var_os("ROWLAKE_HISTORY")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".rowlake_history")));
        let history = history.filter(|file| !file.as_os_str().is_empty());
        // At first there is none.
        history.iter().for_each(|file| drop(terminal.load_history(file)));
        Ok(Self { terminal: Some((terminal, history)), requests })
    }

    pub async fn read(&mut self, session: &mut Session) -> Result<Option<String>> {
        let Some(mut terminal) = self.terminal.take() else { return Ok(None) };
        let prompt = if session.in_transaction() { "lake*> " } else { "lake> " };
        let mut reading = tokio::task::spawn_blocking(move || (read(&mut terminal, prompt), terminal));
        loop {
            tokio::select! {
                Some(request) = self.requests.recv() => drop(request.send(ColumnNames::of(session).await)),
                read = &mut reading => {
                    let (entry, terminal) = read?;
                    self.terminal = Some(terminal);
                    return Ok(entry?);
                }
            }
        }
    }
}
