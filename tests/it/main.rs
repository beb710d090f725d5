//! The integration tests, in one binary because each binary links DataFusion again.
//!
//! Tests that need PostgreSQL or DuckDB are ignored by `cargo test` and run by `tests/run`.

#[macro_use]
mod support;

mod add_files;
mod append;
mod backup;
mod changes;
#[cfg(feature = "cli")]
mod cleanup;
mod cli;
mod compaction;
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
mod scheduler;
mod scripts;
mod service;
mod transactions;
mod values;
mod versions;
