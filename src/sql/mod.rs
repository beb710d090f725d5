//! SQL: DataFusion's for queries, and DuckLake's spelling for everything about the lake.
//!
//! [`Session`] parses a statement and dispatches it. DataFusion plans only queries; definitions,
//! inserts and procedures are carried out here, against the one view that the statement began with.

mod change;
mod context;
mod ddl;
mod describe;
mod dialect;
mod functions;
mod insert;
mod literal;
mod parse;
mod query;
mod results;
mod session;
mod shorthand;
mod transaction;
mod types;
mod write;

pub use session::{Output, Session};
pub use transaction::Transaction;

/// The name of the lake among a session's catalogs.
const CATALOG: &str = "lake";
