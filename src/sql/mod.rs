//! SQL: from a statement's text to its result.
//!
//! `SELECT sum(n) FROM t` reaches [`Session::execute`]. The [`parser`] makes a tree of it, and the [`session`] takes the newest
//! snapshot, or its transaction's. The [`binder`] resolves `t` and `n` against that snapshot and builds a typed plan, which the caller
//! gets as a `DataFrame`. Nothing is read until that is collected.
//!
//! An INSERT, an UPDATE or a definition goes to its file in [`statements`], and runs in a transaction of the engine. A CALL, and a
//! table function such as `snapshots()`, go to [`functions`].

mod binder;
mod functions;
mod hosted;
mod library;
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
pub use parser::grammar::{Direction, SESSION_SETTINGS, TIME_ZONE};
#[cfg(feature = "cli")]
pub use parser::splitter::Splitter;
#[cfg(feature = "server")]
pub use results::{frame as frame_of, table as table_of};
#[cfg(feature = "server")]
pub use session::control::Savepoint;
pub use session::prepared::Prepared;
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
#[cfg(feature = "server")]
pub use binder::literal::json_parameter;
