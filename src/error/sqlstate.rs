//! The codes of the SQL standard and of PostgreSQL for what went wrong.

use super::ErrorKind;

pub const SYNTAX: &str = "42601";
pub const NO_SCHEMA: &str = "3F000";
pub const NO_TABLE: &str = "42P01";
pub const NO_COLUMN: &str = "42703";
pub const NO_FUNCTION: &str = "42883";
pub const SCHEMA_EXISTS: &str = "42P06";
pub const TABLE_EXISTS: &str = "42P07";
pub const COLUMN_EXISTS: &str = "42701";
pub const AMBIGUOUS_COLUMN: &str = "42702";
pub const CANNOT_PLAN: &str = "42000";
pub const NOT_NULL: &str = "23502";
pub const DUPLICATE_KEY: &str = "23505";
pub const CHECK: &str = "23514";
pub const APPEND_ONLY: &str = "23001";
pub const HAS_DEPENDENTS: &str = "2BP01";
pub const NO_KEY: &str = "42P10";
pub const BAD_VALUE: &str = "22P02";
pub const OUT_OF_RANGE: &str = "22003";
pub const DIVISION_BY_ZERO: &str = "22012";
pub const USED_UP: &str = "2200H";
pub const BLOCKED: &str = "55P03";
pub const READ_ONLY: &str = "25006";
pub const IN_TRANSACTION: &str = "25001";

/// The code of an error that has no closer one.
pub fn of_kind(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Conflict => "40001",
        ErrorKind::CommitUnknown => "40003",
        ErrorKind::Unavailable => "58030",
        ErrorKind::NotFound => "42704",
        ErrorKind::AlreadyExists => "42710",
        ErrorKind::Invalid => "22000",
        ErrorKind::Unsupported => "0A000",
        ErrorKind::Denied => "42501",
        ErrorKind::Exhausted => "53200",
        ErrorKind::TimedOut | ErrorKind::Cancelled => "57014",
        ErrorKind::Corrupt => "XX001",
        ErrorKind::Internal => "XX000",
    }
}
