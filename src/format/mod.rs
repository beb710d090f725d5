//! DuckLake 1.0 as plain values and pure functions. Nothing here does I/O.

pub mod alter;
pub mod arrays;
pub mod changes;
pub mod coerce;
pub mod column;
pub mod definitions;
pub mod files;
pub mod ids;
pub mod inlined;
pub mod limits;
pub mod mapping;
pub mod names;
pub mod nested;
pub mod options;
pub mod partition;
pub mod records;
pub mod reshape;
pub mod routines;
pub mod snapshot;
pub mod stats;
pub mod table;
pub mod text;
pub mod types;
pub mod value;
pub mod variant;
pub mod version;
mod wkb;
