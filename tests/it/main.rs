//! The integration tests, in one binary because each binary links DataFusion again.
//!
//! Tests that need PostgreSQL or DuckDB are ignored by `cargo test` and run by `tests/run`.

#[macro_use]
mod support;

mod add_files;
mod append;
mod changes;
#[cfg(feature = "cli")]
mod cli;
mod concurrency;
mod damage;
mod duckdb;
mod encryption;
mod feed;
mod host;
mod layout;
mod maintenance;
mod model;
mod open;
mod parameters;
#[cfg(feature = "postgres")]
mod protocol;
mod pruning;
mod reads;
mod scripts;
mod transactions;
mod values;
mod versions;
