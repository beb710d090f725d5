//! The one error type, sorted by what the caller should do next.
//!
//! A failure becomes an [`Error`] where it happens, by `error!` or `bail!` with an [`ErrorKind`]. Callers add the table or file with
//! `context`. Passwords and keys are masked ([`secrets`]), and the server reports the [`sqlstate`].

mod secrets;
pub mod sqlstate;

use std::fmt;
use std::sync::Arc;

/// The result of a lake operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in terms of the caller's next move.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Another commit got in the way. Nothing was written; run the work again.
    Conflict,
    /// The catalog stopped answering during a commit, which may or may not have been applied.
    /// Look before you repeat it.
    CommitUnknown,
    /// The catalog or the file store cannot be used now. Nothing was written; try again later.
    Unavailable,
    /// The lake, schema, table or snapshot does not exist.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// The request or its data is wrong. Repeating it will not help.
    Invalid,
    /// The request or the lake uses a feature that Rowlake does not have.
    Unsupported,
    /// A statement names a file that it [may not use](crate::Lake::confined_to).
    Denied,
    /// The work needs more memory than it may use. Do less at once, or raise the limit.
    Exhausted,
    /// The work took longer than its [`Pool`](crate::Pool) allows, and was stopped. Nothing was written.
    TimedOut,
    /// The statement was [cancelled](crate::Session::execute_until). Nothing was written.
    Cancelled,
    /// Stored data is missing or damaged. Restore it from a copy.
    Corrupt,
    /// A fault in Rowlake or in a library under it. Please report it.
    Internal,
}

/// A failed lake operation. Match on [`Error::kind`]; the message is for people and may change.
///
/// The message is complete: it names the table, column, file or snapshot, and includes the cause.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    signal: Option<Signal>,
    sqlstate: Option<&'static str>,
    position: Option<(u32, u32)>,
    row: Option<usize>,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// An outcome of a commit that its transaction deals with, and no caller sees.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Signal {
    /// A conflict that preparing the same changes afresh may overcome.
    Stale,
    Repeat,
}

impl Error {
    /// What the caller should do next.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The five characters by which PostgreSQL's clients know this error, such as `40001` for a conflict.
    pub fn sqlstate(&self) -> &'static str {
        self.sqlstate.unwrap_or_else(|| sqlstate::of_kind(self.kind))
    }

    /// The line and the character, both from 1, of a syntax error in the SQL that was given.
    pub fn position(&self) -> Option<(usize, usize)> {
        self.position.map(|(line, column)| (line as usize, column as usize))
    }

    /// The row that an append or an upsert was refused for: its place among all the rows that were given, from 0.
    pub fn row(&self) -> Option<usize> {
        self.row
    }

    pub(crate) fn of_row(self, index: usize) -> Self {
        Self { row: Some(index), ..self.context(format_args!("row {index}")) }
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = secrets::hide(message.into());
        Self { kind, message, signal: None, sqlstate: None, position: None, row: None, cause: None }
    }

    pub(crate) fn syntax(cause: impl fmt::Display) -> Self {
        let cause = cause.to_string();
        error!(Invalid, "syntax error: {}", cause.trim_start_matches("sql parser error: ")).coded(sqlstate::SYNTAX)
    }

    /// Gives a syntax error the position that the parser has put in its text, or else `end`.
    pub(crate) fn located(mut self, end: (u64, u64)) -> Self {
        if self.sqlstate == Some(sqlstate::SYNTAX) {
            let stated = self.message.rsplit_once(" at Line: ").and_then(|(before, place)| {
                let (line, rest) = place.split_once(", Column: ")?;
                let (column, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
                Some((
                    format!("{before} at line {line}, column {column}{after}"),
                    (line.parse().ok()?, column.parse().ok()?),
                ))
            });
            self.position = end.0.try_into().ok().zip(end.1.try_into().ok());
            if let Some((message, position)) = stated {
                (self.message, self.position) = (message, Some(position));
            }
        }
        self
    }

    pub(crate) fn coded(self, sqlstate: &'static str) -> Self {
        Self { sqlstate: Some(sqlstate), ..self }
    }

    /// The same error in other words.
    pub(crate) fn reworded(self, message: String) -> Self {
        Self { message: secrets::hide(message), cause: None, ..self }
    }

    /// Wraps a library's error, repeating its text in ours.
    pub(crate) fn wrap(kind: ErrorKind, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        let wrapped = Self::new(kind, cause.to_string());
        Self { cause: Some(Arc::new(cause)), ..wrapped }
    }

    /// A conflict that is only about where rows are stored, or about what has not been checked yet.
    pub(crate) fn stale(message: impl Into<String>) -> Self {
        Self { signal: Some(Signal::Stale), ..Self::new(ErrorKind::Conflict, message) }
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.signal == Some(Signal::Stale)
    }

    pub(crate) fn blocked() -> Self {
        error!(Unavailable, "gave up waiting for a lock").coded(sqlstate::BLOCKED)
    }

    pub(crate) fn is_blocked(&self) -> bool {
        self.sqlstate == Some(sqlstate::BLOCKED)
    }

    pub(crate) fn repeat() -> Self {
        Self {
            signal: Some(Signal::Repeat),
            ..Self::new(ErrorKind::AlreadyExists, "the producer has committed this already")
        }
    }

    /// `None` for a write that its producer had committed before.
    pub(crate) fn unless_repeat<T>(outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if error.signal == Some(Signal::Repeat) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Our own error, if it has come back inside a library's.
    pub(crate) fn find_in(outer: &(dyn std::error::Error + 'static)) -> Option<Self> {
        std::iter::successors(Some(outer), |error| error.source()).find_map(|error| error.downcast_ref().cloned())
    }

    /// Says where the error arose.
    pub(crate) fn context(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{}: {}", secrets::hide(place.to_string()), self.message);
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        (self.kind, self.sqlstate) = (kind, None);
        self
    }

    /// For an error about a file that is the caller's input: damage to that is none to the lake.
    pub(crate) fn of_input(self) -> Self {
        if self.kind == ErrorKind::Corrupt { self.with_kind(ErrorKind::Invalid) } else { self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        // The cause's own text is in our message already.
        self.cause.as_deref()?.source()
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::wrap(ErrorKind::Invalid, error)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::wrap(ErrorKind::Internal, error)
    }
}

/// Builds an [`Error`]: `error!(NotFound, "table {name} does not exist")`.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns early with an [`error!`].
macro_rules! bail {
    ($($arguments:tt)+) => {
        return Err($crate::error::error!($($arguments)+).into())
    };
}

pub(crate) use bail;
pub(crate) use error;
