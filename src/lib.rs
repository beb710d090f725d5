//! A lakehouse that a service embeds, built for many small writes and fresh reads.
//!
//! Snapshots, file lists and statistics are rows in SQLite or PostgreSQL, so a commit is one SQL
//! transaction. Small writes live there too, until a flush moves them to Parquet. DataFusion runs
//! the queries. On disk it is DuckLake 1.0, so DuckDB opens the same lake.
//!
//! ```
//! use std::sync::Arc;
//!
//! use rowlake::arrow::array::{ArrayRef, Int64Array, RecordBatch};
//! use rowlake::{Lake, Schedule};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let lake = Lake::temporary().await?; // or Lake::open("lake.sqlite")
//! let keeper = lake.maintain(Schedule::default());
//! let mut session = lake.session();
//!
//! session.sql("CREATE TABLE events (id BIGINT, kind VARCHAR DEFAULT 'view')").await?;
//! session.sql("INSERT INTO events VALUES (1, 'click')").await?;
//! let ids: ArrayRef = Arc::new(Int64Array::from(vec![2, 3]));
//! lake.append("events", RecordBatch::try_from_iter([("id", ids)])?).await?;
//! session.sql("SELECT kind, count(*) FROM events GROUP BY kind").await?.show().await?;
//!
//! keeper.shutdown().await?;
//! lake.close().await?;
//! # Ok(()) }
//! ```
//!
//! Start at [`Lake`]. `docs/tutorial.md` builds a first service, and `docs/architecture.md`
//! follows an INSERT and a SELECT through the modules.

#![cfg_attr(not(test), warn(clippy::expect_used, clippy::panic, clippy::unreachable, clippy::unwrap_used))]

// Each module uses only those before it, which `tests/it/layers.rs` checks.
mod error;

mod common;

mod format;

mod catalog;

mod storage;

mod state;

mod commit;

mod engine;

mod interop;

mod maintenance;

mod import;

mod sql;

mod lake;

#[cfg(feature = "server")]
mod frontend;

#[cfg(feature = "server")]
mod server;

#[cfg(feature = "cluster")]
pub mod cluster;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod command;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod binding;

#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing;

#[cfg(doctest)]
mod manual;

pub use arrow;
pub use common::metrics::Metrics;
pub use datafusion;
pub use engine::{AppendOptions, BadRow, Batches, ChangeBatch, ChangeStream, Merge, OnConflict, Pool, UpsertOptions};
pub use error::{Error, ErrorKind, Result};
pub use format::ids::SnapshotId;
pub use format::records::from_batch;
pub use format::snapshot::At;
pub use import::{Import, Imported, RowEncoder, TextFormat};
#[cfg(feature = "iceberg")]
pub use interop::rest::IcebergCatalog;
pub use interop::{AdoptOptions, Adopted, Exported, TableFormat};
pub use lake::{Lake, LakeBuilder};
pub use maintenance::backup::BackedUp;
pub use maintenance::{
    Cleanup, Compacted, Compaction, Dropped, Expiry, Flushed, Keeper, Repair, Repaired, Schedule, Upkeep,
};
pub use object_store;
#[cfg(feature = "server")]
pub use server::{Listener, Server};
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use sql::Splitter;
pub use sql::{Output, Prepared, Session, Transaction};
