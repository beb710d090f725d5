//! `rowlake sql`: statements from the argument, a file or standard input.

use std::io::IsTerminal;

use crate::{LakeBuilder, Output, Session};
use futures::future::OptionFuture;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::Splitter;
use crate::command::args::{Format, Sql};
use crate::command::cluster::{self, Cluster};
use crate::command::grid::printable;
use crate::command::{Failure, Result, on, print, shell};

/// How many characters around a syntax error are shown, before it and from it on.
const EXCERPT: (usize, usize) = (50, 20);

pub async fn run(builder: LakeBuilder, sql: &Sql) -> Result<()> {
    // The script and the cluster come first, so that a mistyped name creates no lake.
    let script: Option<Box<dyn AsyncRead + Unpin>> = match (&sql.sql, &sql.file) {
        (Some(text), _) => Some(Box::new(text.as_bytes())),
        (None, Some(file)) if file.as_os_str() != "-" => {
            Some(Box::new(tokio::fs::File::open(file).await.map_err(|error| format!("{}: {error}", file.display()))?))
        }
        (None, None) if std::io::stdin().is_terminal() => None,
        _ => Some(Box::new(tokio::io::stdin())),
    };
    let connect = |scheduler| cluster::connect(scheduler, sql.secret_file.as_deref());
    let cluster = OptionFuture::from(sql.cluster.as_deref().map(connect)).await.transpose()?;
    let outcome = on(builder, async |lake| {
        let mut session = cluster.as_ref().map_or_else(|| lake.session(), |cluster| cluster.session(lake));
        let outcome = match script {
            Some(script) => run_script(&mut session, script, sql.format).await,
            None => shell::run(&mut session, sql.format).await,
        };
        if session.in_transaction() {
            session.sql("ROLLBACK").await?;
            print::note(format_args!("the open transaction was rolled back"));
        }
        session.close().await;
        outcome
    })
    .await;
    OptionFuture::from(cluster.map(Cluster::close)).await;
    outcome
}

/// Runs each statement as soon as it has arrived, and stops at the first error.
async fn run_script(session: &mut Session, mut script: impl AsyncRead + Unpin, format: Format) -> Result<()> {
    let (mut splitter, mut chunk, mut place, mut closed) =
        (Splitter::default(), vec![0; 64 << 10], ScriptOffset::default(), None);
    loop {
        let length = script.read(&mut chunk).await?;
        let statements = if length == 0 { vec![splitter.finish()] } else { splitter.feed(&chunk[..length]) };
        for statement in statements {
            let text =
                str::from_utf8(&statement).map_err(|_| "the SQL is not valid UTF-8")?.trim_start_matches('\u{feff}');
            // A closed pipe is a failure only if it leaves something undone.
            if let Some(closed) = closed.take_if(|_| !Splitter::is_whole(text)) {
                return Err(closed);
            }
            match session.execute(text, &[]).await.map_err(|error| place.pointing(error, text))? {
                Output::Rows(rows) => match print::rows(*rows, format, usize::MAX).await {
                    Err(failure) if print::is_closed(&failure) => closed = Some(failure),
                    outcome => outcome.map(drop)?,
                },
                Output::Changed(count) => {
                    print::note(format_args!("{count} {}", if count == 1 { "row" } else { "rows" }))
                }
                _ => {}
            }
            place.pass(text);
        }
        if length == 0 {
            return Ok(());
        }
    }
}

/// The lines of a script before a statement, and the characters before it on its first.
#[derive(Default)]
pub struct ScriptOffset(usize, usize);

impl ScriptOffset {
    /// Moves past a statement and its semicolon.
    pub fn pass(&mut self, statement: &str) {
        let (breaks, last) = (statement.matches('\n').count(), statement.rsplit('\n').next().unwrap_or_default());
        *self = Self(self.0 + breaks, if breaks == 0 { self.1 } else { 0 } + last.chars().count() + 1);
    }

    /// A statement's error, with its line and a caret if it has a position.
    pub fn pointing(&self, error: crate::Error, statement: &str) -> Failure {
        let Some((line, column)) = error.position() else { return error.into() };
        let (number, real_column) = (self.0 + line, column + if line == 1 { self.1 } else { 0 });
        let message = error
            .to_string()
            .replace(&format!("at line {line}, column {column}"), &format!("at line {number}, column {real_column}"));

        let text = statement.lines().nth(line.saturating_sub(1)).unwrap_or_default().replace('\t', " ");
        let (at, length) = (column.saturating_sub(1), text.chars().count());
        let (start, end) = (at.saturating_sub(EXCERPT.0), at + EXCERPT.1);
        let part = |from: usize, to: usize| printable(&text.chars().take(to).skip(from).collect::<String>());
        let before = format!("{}{}", if start > 0 { ".." } else { "" }, part(start, at));
        let after = format!("{}{}", part(at, end), if end < length { ".." } else { "" });
        let (gutter, indent) = (" ".repeat(number.to_string().len()), " ".repeat(console::measure_text_width(&before)));
        format!("{message}\n {number} | {before}{after}\n {gutter} | {indent}^").into()
    }
}
