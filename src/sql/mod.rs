//! SQL: DataFusion's for queries, and DuckLake's spelling for everything about the lake.
//!
//! [`Session`] parses a statement and dispatches it. DataFusion plans only queries; definitions,
//! inserts and procedures are carried out here, against the one view that the statement began with.

mod binder;
mod functions;
mod hosted;
mod parser;
mod results;
mod session;
mod statements;

pub use crate::common::stop::Stop;
#[cfg(feature = "cluster")]
pub use binder::first_state;
pub use binder::planner::SqlPlanner;
pub use hosted::IgnoredClauses;
#[cfg(feature = "server")]
pub use parser::client::{ACTIVITY, PG_CATALOG, Verb};
#[cfg(feature = "testing")]
pub use parser::fuzz::fuzz;
#[cfg(feature = "server")]
pub use parser::grammar::Direction;
#[cfg(feature = "cli")]
pub use parser::splitter::Splitter;
#[cfg(feature = "server")]
pub use results::{frame as frame_of, table as table_of};
#[cfg(feature = "server")]
pub use session::control::Savepoint;
#[cfg(feature = "server")]
pub use session::statement::Statement;
pub use session::transaction::Transaction;
pub use session::{Output, Session};
#[cfg(feature = "server")]
pub use statements::copy::Incoming;
#[cfg(feature = "server")]
pub use statements::describe::Relation;

/// The name of the lake among a session's catalogs.
const CATALOG: &str = "lake";
