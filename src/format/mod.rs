//! DuckLake 1.0 as plain values and pure functions. Nothing here does I/O.
//!
//! An inserted value is checked against its [`column`](mod@column)'s type by [`coerce`], and counted in [`stats`]. If it is inlined it may be
//! stored as [`text`]. The commit lists what it did in [`changes`]. A later read gives the row its table's present shape with
//! [`reshape`].

pub mod alter;
pub mod arrays;
pub mod batches;
pub mod changes;
pub mod coerce;
pub mod column;
pub mod constraints;
pub mod dates;
pub mod definitions;
pub mod document;
pub mod files;
pub mod ids;
pub mod inlined;
pub mod json;
pub mod key;
pub mod layout;
pub mod limits;
pub mod mapping;
pub mod materialized;
pub mod names;
pub mod nested;
pub mod options;
pub mod partition;
pub mod path;
pub mod records;
pub mod reshape;
pub mod routines;
pub mod sequence;
pub mod snapshot;
pub mod stats;
pub mod table;
pub mod text;
pub mod types;
pub mod value;
pub mod variant;
pub mod version;
mod wkb;
pub mod zones;
