//! From text to a syntax tree, and between a session's SQL and the SQL that a lake stores.

pub mod depth;
pub mod dialect;
#[cfg(feature = "testing")]
pub mod fuzz;
pub mod grammar;
pub mod parse;
pub mod portable;
pub mod reserved;
pub mod shorthand;
pub mod stored;
pub mod types;
