//! Rows as `serde` values, on their way into columns and out of them.
//!
//! The column's type decides what a value means. Going by the Rust type alone could not tell a map from
//! a struct or from JSON, nor bytes from a list.

mod read;
mod write;

pub use read::from_batch;
pub use write::{Record, fields, to_batch};
