//! From text to a syntax tree, and between a session's SQL and the SQL that a lake stores. No other module sees a token.
//!
//! [`parse::split`] tokenizes a text once, and gives each statement as a [`Source`]. [`depth`] tells from that how much
//! stack its tree will need. [`parse::Command::new`] then reads the statements of our own [`grammar`], and hands any other to
//! DataFusion's parser once [`shorthand`] has written out DuckDB's short forms. The body of a view or a macro stays a
//! `Source`, which [`stored`] turns into the text that a lake keeps.

pub mod clauses;
#[cfg(feature = "server")]
pub mod client;
mod depth;
pub mod dialect;
#[cfg(feature = "testing")]
pub mod fuzz;
pub mod grammar;
mod lambdas;
pub mod parse;
pub mod portable;
pub mod queries;
mod reserved;
pub mod shorthand;
mod source;
#[cfg(feature = "cli")]
pub mod splitter;
pub mod stored;
pub mod types;

pub use source::Source;
