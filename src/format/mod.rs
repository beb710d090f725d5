//! DuckLake 1.0 as plain values and pure functions. Nothing here does I/O.

pub mod arrays;
pub mod changes;
pub mod coerce;
pub mod definitions;
pub mod files;
pub mod ids;
pub mod inlined;
pub mod names;
pub mod options;
pub mod snapshot;
pub mod stats;
pub mod table;
pub mod text;
pub mod types;
pub mod value;

/// The one format version that is read and written.
pub const VERSION: &str = "1.0";
