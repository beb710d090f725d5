//! The integration tests, in one binary because each binary links DataFusion again.
//!
//! Tests that need PostgreSQL, S3 or DuckDB are ignored by `cargo test` and run by `tests/run`.

#[macro_use]
mod support;

mod add_files;
mod append;
mod backup;
mod changes;
mod cleanup;
#[cfg(feature = "cli")]
mod cli;
#[cfg(all(unix, feature = "cli"))]
mod clients;
#[cfg(feature = "cluster")]
mod cluster;
mod compaction;
mod concurrency;
mod constraints;
#[cfg(feature = "postgres")]
mod costs;
#[cfg(unix)]
mod crashes;
mod damage;
mod datafusion;
mod decoded;
mod duckdb;
mod encryption;
#[cfg(feature = "testing")]
mod events;
mod faults;
mod feed;
mod files;
#[cfg(feature = "testing")]
mod fuzz;
mod grouping;
mod host;
mod joins;
mod keys;
mod layers;
mod layout;
mod limits;
mod maintenance;
#[cfg(all(unix, feature = "cli"))]
mod manual;
mod materialized;
mod metrics;
mod model;
mod once;
mod open;
mod parameters;
mod pool;
#[cfg(feature = "postgres")]
mod protocol;
mod pruning;
mod reads;
mod records;
#[cfg(all(feature = "s3", feature = "cli"))]
mod s3;
mod safety;
mod scale;
mod scheduler;
mod scripts;
#[cfg(all(feature = "server", feature = "postgres"))]
mod server;
mod service;
mod sessions;
mod stored;
mod text;
mod transactions;
mod uptime;
mod values;
mod variants;
mod versions;
