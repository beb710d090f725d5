//! SQL: DataFusion's for queries, and DuckLake's spelling for everything about the lake.
//!
//! [`Session`] parses a statement and dispatches it. DataFusion plans only queries; definitions,
//! inserts and procedures are carried out here, against the one view that the statement began with.

mod change;
mod conflict;
mod context;
mod control;
mod copy;
mod define;
mod depth;
mod describe;
mod dialect;
mod dispatch;
mod functions;
#[cfg(any(test, fuzzing))]
#[path = "../../tests/fuzz/sql.rs"]
mod fuzz;
mod grammar;
mod insert;
mod literal;
mod parse;
mod planner;
mod query;
mod reserved;
mod results;
mod session;
mod shorthand;
#[cfg(feature = "server")]
mod statement;
mod stop;
mod stored;
mod transaction;
mod types;
mod write;

#[cfg(any(test, fuzzing))]
pub use fuzz::fuzz;
pub use planner::SqlPlanner;
#[cfg(feature = "cluster")]
pub use query::first_state;
pub use session::{Output, Session};
pub use stop::Stop;
pub use transaction::Transaction;
#[cfg(feature = "server")]
pub use {
    control::Savepoint,
    copy::Incoming,
    describe::Relation,
    grammar::Direction,
    results::{frame as frame_of, table as table_of},
    statement::Statement,
};

/// The name of the lake among a session's catalogs.
const CATALOG: &str = "lake";
