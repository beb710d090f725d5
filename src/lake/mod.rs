//! The public face: opening a lake, and what can be done with one.
//!
//! Each method parses its arguments and hands over: [`Lake::append`] to the engine, [`Lake::session`] to `sql`, and those in
//! [`upkeep`] to `maintenance`. What it awaits comes boxed from a plain `fn`, so a caller's crate neither compiles that
//! again nor has to prove all of DataFusion's plan types `Send`.

mod builder;
mod functions;
mod upkeep;
mod valid;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::sync::Arc;

use datafusion::prelude::SessionContext;

pub use builder::LakeBuilder;

use crate::commit::Position;
use crate::common::metrics::Metrics;
use crate::engine::host::statement::hook_into;
use crate::engine::{AppendOptions, Batches, ChangeStream, Engine, LakeCatalog, OnBadRow, UpsertOptions};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::format::ids::SnapshotId;
use crate::format::names::TableName;
use crate::format::snapshot::At;
use crate::import;
use crate::import::{Import, Imported};
use crate::interop::{self, AdoptOptions, Adopted, Exported, TableFormat};
use crate::maintenance::{self};
use crate::sql::{Session, Transaction};

/// An open lake. Clones are cheap and share one cache and one committer, so open a lake once for
/// each process and hand clones to its tasks.
#[derive(Debug, Clone)]
pub struct Lake {
    pub(crate) engine: Engine,
}

impl Lake {
    /// Opens the lake in a catalog, creating it if there is none.
    ///
    /// `catalog` is a SQLite file, `sqlite:FILE`, a `postgres://` URL, or DuckDB's
    /// `ducklake:sqlite:FILE` or `ducklake:postgres:host=.. dbname=..`. A new SQLite lake keeps its
    /// files in `FILE.files/`. A new PostgreSQL lake needs [`LakeBuilder::with_data_path`].
    pub async fn open(catalog: impl AsRef<OsStr>) -> Result<Self> {
        Self::builder(catalog).open().await
    }

    /// A session for running SQL.
    pub fn session(&self) -> Session {
        Session::new(self.engine.clone())
    }

    /// A session that also has a context's tables, functions, object stores and rules. Where both have a table of some
    /// name, it means the lake's. Tables that are registered later are seen too, and functions are not. A function
    /// that is [registered with the lake](Lake::register_udf) replaces the context's of the same name.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> rowlake::Result<()> {
    /// # let lake = rowlake::Lake::temporary().await?;
    /// let context = rowlake::datafusion::prelude::SessionContext::new();
    /// context.sql("CREATE TABLE rates AS SELECT 'EUR' AS currency, 2 AS rate").await?;
    ///
    /// let mut session = lake.session_with(&context);
    /// session.sql("CREATE TABLE doubled AS SELECT currency, rate * 2 AS rate FROM rates").await?;
    /// assert_eq!(session.sql("FROM doubled JOIN rates USING (currency)").await?.count().await?, 1);
    /// # Ok(()) }
    /// ```
    pub fn session_with(&self, context: &SessionContext) -> Session {
        let mut session = self.session();
        session.state = Arc::new(self.engine.state_from(context.state()));
        session
    }

    /// Adds rows to `table` or `schema.table` in one commit, and returns its snapshot. The rows are
    /// durable and visible on return.
    ///
    /// Columns are matched by name, in any order and case; those left out get their defaults. A
    /// value may have another width, unit or encoding than its column, if nothing of it is lost.
    ///
    /// One bad row fails the append, and [`Error::row`] says which. [`Lake::append_valid`] commits the others instead.
    ///
    /// Appends that wait at the same time share a catalog transaction, and may share a snapshot.
    /// If the future is dropped, the append is either whole or absent.
    pub async fn append(&self, table: &str, batches: impl Into<Batches>) -> Result<SnapshotId> {
        self.append_with(table, batches, &AppendOptions::default()).await
    }

    /// As [`Lake::append`], with other options than the defaults.
    pub async fn append_with(
        &self,
        table: &str,
        batches: impl Into<Batches>,
        options: &AppendOptions,
    ) -> Result<SnapshotId> {
        Ok(self.engine.append(&TableName::parse(table)?, batches.into(), (options, OnBadRow::Name), None).await?.0)
    }

    /// As [`Lake::append`], exactly once. The producer's sequence number is committed with the rows. If
    /// it has committed that number or a higher one before, nothing is written and the result is `None`.
    /// So after any error, a crash included, send the same write again.
    ///
    /// A producer's writes through one lake commit in the order that they are first polled. When one fails
    /// or is dropped, those that wait behind it fail too.
    pub async fn append_once(
        &self,
        producer: &str,
        sequence: i64,
        table: &str,
        batches: impl Into<Batches>,
    ) -> Result<Option<SnapshotId>> {
        self.append_once_with(producer, sequence, table, batches, &AppendOptions::default()).await
    }

    /// As [`Lake::append_once`], with other options than the defaults.
    pub async fn append_once_with(
        &self,
        producer: &str,
        sequence: i64,
        table: &str,
        batches: impl Into<Batches>,
        options: &AppendOptions,
    ) -> Result<Option<SnapshotId>> {
        let (table, position) = (TableName::parse(table)?, Position::new(producer, sequence)?);
        let append = self.engine.append(&table, batches.into(), (options, OnBadRow::Name), Some(&position));
        Ok(self.engine.once(&position, append).await?.map(|(snapshot, _)| snapshot))
    }

    /// Writes rows to a table with a primary key: one whose key is new is added, and any other replaces the
    /// values that it has columns for. They are durable on return, and take effect in their order.
    ///
    /// Columns are matched as by [`Lake::append`]. Small upserts are inlined, and those that wait together
    /// share a snapshot. Upserts through one lake never conflict with each other. A stream is read into memory first.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> rowlake::Result<()> {
    /// # let lake = rowlake::Lake::temporary().await?;
    /// #[derive(serde::Serialize)]
    /// struct Stock { item: &'static str, count: i32 }
    ///
    /// lake.session().sql("CREATE TABLE stock (item VARCHAR PRIMARY KEY, count INT)").await?;
    /// for count in [3, 2] {
    ///     lake.upsert("stock", rowlake::Batches::from_rows([Stock { item: "bolt", count }])?).await?;
    /// }
    /// assert_eq!(lake.session().query::<i32>("SELECT count FROM stock", &[]).await?, [2]);
    /// # Ok(()) }
    /// ```
    pub async fn upsert(&self, table: &str, batches: impl Into<Batches>) -> Result<SnapshotId> {
        self.upsert_with(table, batches, &UpsertOptions::default()).await
    }

    /// As [`Lake::upsert`], with other options than the defaults.
    pub async fn upsert_with(
        &self,
        table: &str,
        batches: impl Into<Batches>,
        options: &UpsertOptions,
    ) -> Result<SnapshotId> {
        Ok(self.engine.upsert(&TableName::parse(table)?, batches.into(), (options, OnBadRow::Name), None).await?.0)
    }

    /// As [`Lake::upsert_with`], exactly once, in the way of [`Lake::append_once`].
    pub async fn upsert_once(
        &self,
        producer: &str,
        sequence: i64,
        table: &str,
        batches: impl Into<Batches>,
        options: &UpsertOptions,
    ) -> Result<Option<SnapshotId>> {
        let (table, position) = (TableName::parse(table)?, Position::new(producer, sequence)?);
        let upsert = self.engine.upsert(&table, batches.into(), (options, OnBadRow::Name), Some(&position));
        Ok(self.engine.once(&position, upsert).await?.map(|(snapshot, _)| snapshot))
    }

    /// Deletes the rows with these primary keys, in the way of [`Lake::upsert`]. A key that the table lacks is passed over.
    pub async fn delete_keys(&self, table: &str, keys: impl Into<Batches>) -> Result<SnapshotId> {
        self.upsert_with(table, keys, &UpsertOptions::deleting()).await
    }

    /// Loads CSV, TSV, JSON, JSON Lines or Parquet files into `table` or `schema.table` in one commit, and creates
    /// the table if there is none. Each of `files` is a path, a folder, a pattern, a URL of an object store, or `-`
    /// for standard input. `docs/import.md` says how they are read.
    pub async fn import(
        &self,
        table: &str,
        files: impl IntoIterator<Item = impl Into<String>>,
        options: &Import,
    ) -> Result<Imported> {
        let files = files.into_iter().map(Into::into).collect();
        import::import(&self.engine, TableName::parse(table)?, files, options).await
    }

    /// Flushes a table, and adds a version to its export: another format's metadata over the same Parquet files.
    /// Cleanup keeps the files that the retained versions need. `docs/interop.md` says what carries over.
    pub async fn export(&self, format: TableFormat, table: &str) -> Result<Exported> {
        let table = self.engine.view().await?.definitions.table(&TableName::parse(table)?)?.id;
        let exported = maintenance::export(&self.engine, table, format, true).await?;
        exported.ok_or_else(|| Error::new(ErrorKind::Internal, "an export made no version"))
    }

    /// Deletes every version of a table's export, and so lets cleanup have the files that only they needed.
    pub async fn drop_export(&self, format: TableFormat, table: &str) -> Result<()> {
        let id = self.engine.view().await?.definitions.table(&TableName::parse(table)?)?.id;
        if !interop::drop_export(&self.engine, id, format).await? {
            bail!(NotFound, "table {table} is not exported as {format}");
        }
        Ok(())
    }

    /// Creates `table` from the current version of another format's, in one commit. Its files are copied byte for byte.
    /// `location` is Iceberg's metadata file, or either format's folder. The source's files are never altered or deleted.
    pub async fn adopt(&self, format: TableFormat, location: &str, table: &str) -> Result<Adopted> {
        self.adopt_with(format, location, table, &AdoptOptions::default()).await
    }

    /// As [`Lake::adopt`], with other options than the defaults.
    pub async fn adopt_with(
        &self,
        format: TableFormat,
        location: &str,
        table: &str,
        options: &AdoptOptions,
    ) -> Result<Adopted> {
        interop::adopt(&self.engine, format, location, &TableName::parse(table)?, options).await
    }

    /// The highest sequence number that each producer has committed.
    pub async fn producers(&self) -> Result<BTreeMap<String, i64>> {
        self.engine.producers().await
    }

    /// The last snapshot that changed or compacted a table, or any that an incremental materialized view reads; where that
    /// has expired, possibly a later one.
    /// While it stays the same, so does the table. After the first call it costs what [`Lake::current_snapshot`] does.
    pub async fn last_changed(&self, table: &str) -> Result<SnapshotId> {
        let view = self.engine.view().await?;
        let mut last = SnapshotId(0);
        for table in view.definitions.read_through(view.definitions.table(&TableName::parse(table)?)?) {
            last = last.max(self.engine.state().last_change(table.id, &view).await?);
        }
        Ok(last)
    }

    /// Counts of this lake's work. It asks the catalog nothing.
    pub fn metrics(&self) -> Metrics {
        self.engine.state().metrics()
    }

    /// Fails if the catalog or the store does not answer, the newest file is missing, or a job of maintenance is failing,
    /// in this process or another.
    pub async fn check_health(&self) -> Result<()> {
        maintenance::check_health(&self.engine).await
    }

    /// Starts a transaction at the newest snapshot.
    pub async fn begin(&self) -> Result<Transaction> {
        Transaction::begin(self.engine.clone()).await
    }

    /// Follows the changes that snapshots after `after` make to a table, whichever process commits them.
    ///
    /// To resume, remember the snapshot of the last batch that [`is_last`](crate::ChangeBatch::is_last),
    /// and follow after it. If expiry has removed any of the history from there on, this call or the
    /// stream fails with `NotFound`; it never skips a change.
    pub async fn follow(&self, table: &str, after: SnapshotId) -> Result<ChangeStream> {
        self.engine.follow(TableName::parse(table)?, after).await
    }

    /// The newest snapshot, or the one that this handle is fixed at.
    pub async fn current_snapshot(&self) -> Result<SnapshotId> {
        Ok(self.engine.view().await?.snapshot.id)
    }

    /// The whole lake as it was at a snapshot or a time, read-only. The handle borrows this one's
    /// connections: it needs no closing, and ends when this one is closed.
    pub async fn at(&self, at: impl Into<At>) -> Result<Self> {
        Ok(Self { engine: self.engine.at(at.into().0).await? })
    }

    /// A handle on the same lake for SQL that others write. Its statements can read and write only the files
    /// in these folders or under these URLs, and with none given, no file outside the lake. Others get `Denied`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> rowlake::Result<()> {
    /// # let lake = rowlake::Lake::temporary().await?;
    /// let refused = lake.confined_to(&[]).await?.session().sql("FROM read_csv('secrets.csv')").await;
    /// assert_eq!(refused.unwrap_err().kind(), rowlake::ErrorKind::Denied);
    /// # Ok(()) }
    /// ```
    pub async fn confined_to(&self, folders: &[&str]) -> Result<Self> {
        Ok(Self { engine: self.engine.confined_to(folders.iter().map(|&folder| folder.into()).collect()).await? })
    }

    /// Makes the lake a catalog of the host's context, whose tables are `name.schema.table`.
    ///
    /// SELECT, INSERT, DELETE, UPDATE, TRUNCATE and MERGE work there. Each statement reads one snapshot, the newest, and a
    /// write is one commit. A statement that names a table of the lake gives the rows that a session would, or fails; any
    /// other means what it did before. The syntax is DataFusion's, so [`Lake::session_with`] can do more.
    pub fn register(&self, context: &SessionContext, name: &str) -> Result<()> {
        if context.catalog(name).is_some_and(|taken| {
            taken
                .schema_names()
                .iter()
                .filter_map(|schema| taken.schema(schema))
                .any(|schema| !schema.table_names().is_empty())
        }) {
            bail!(AlreadyExists, "the context already has a catalog {name} with tables in it");
        }
        hook_into(context, Arc::new(crate::sql::IgnoredClauses))?;
        context.register_catalog(name, Arc::new(LakeCatalog::new(self.engine.clone())));
        Ok(())
    }

    /// Stops any scheduler, commits the writes that are waiting, and closes the catalog, for every
    /// clone. Later calls on the lake fail. A SQLite catalog that no one else has open is then one
    /// file again, ready to be copied.
    pub async fn close(&self) -> Result<()> {
        self.engine.close().await;
        Ok(())
    }
}

#[cfg(feature = "iceberg")]
impl crate::interop::rest::IcebergCatalog {
    /// Answers until `stop` ends.
    pub async fn serve(self, lake: &Lake, stop: impl Future<Output = ()>) -> Result<()> {
        self.serve_engine(lake.engine.clone(), stop).await
    }
}
