//! The server's errors as ours. They go by SQLSTATE, since its messages may be in any language.

use sqlx::postgres::{PgDatabaseError, PgSeverity};

use crate::error::{Error, ErrorKind, sqlstate};

/// The server has ended a session that was idle in its transaction.
const IDLE_TOO_LONG: &str = "25P03";
/// Among others, a write to a published table that has no replica identity.
pub const NOT_READY: &str = "55000";

pub fn failure(error: sqlx::Error) -> Error {
    let Some(reported) = error.as_database_error() else {
        let kind = match error {
            sqlx::Error::Configuration(_) | sqlx::Error::Tls(_) => ErrorKind::Invalid,
            _ => ErrorKind::Unavailable,
        };
        return Error::new(kind, error.to_string());
    };
    let code = reported.code().unwrap_or_default();
    let kind = match (code.get(..2).unwrap_or_default(), &*code) {
        (_, sqlstate::BLOCKED) => return Error::blocked(),
        ("40", _) => ErrorKind::Conflict,
        ("08" | "53" | "55" | "57" | "58", _) | (_, IDLE_TOO_LONG) => ErrorKind::Unavailable,
        ("3D", _) => ErrorKind::NotFound,
        ("22" | "25" | "28" | "54", _) | (_, "42501") => ErrorKind::Invalid,
        _ => ErrorKind::Corrupt,
    };
    let error = Error::new(kind, format!("{} (SQLSTATE {code})", reported.message()));
    if code == NOT_READY { error.coded(NOT_READY) } else { error }
}

/// For the statement that commits. A server that went away may have applied it first, and one that refused it has not.
pub fn failure_to_commit(error: sqlx::Error) -> Error {
    let reported = error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>());
    // A pooler reports in class 08 that it has lost the server.
    let is_refusal = reported.is_some_and(|reported| {
        (reported.severity() == PgSeverity::Error && !reported.code().starts_with("08"))
            || reported.code() == IDLE_TOO_LONG
    });
    match failure(error) {
        error if error.kind() == ErrorKind::Unavailable && !is_refusal => error.with_kind(ErrorKind::CommitUnknown),
        error => error,
    }
}
