//! The public face: opening a lake, and what can be done with one.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use datafusion::optimizer::AnalyzerRule;
use datafusion::prelude::SessionContext;
use object_store::ObjectStore;

use crate::catalog::{Access, Location};
use crate::engine::{AppendOptions, Batches, ChangeStream, Engine, HostedWrites, LakeCatalog, Settings};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::format::ids::SnapshotId;
use crate::format::names::TableName;
use crate::format::snapshot::At;
use crate::maintenance::{self, Flushed, Keeper, Schedule};
use crate::sql::{Session, SqlPlanner, Transaction};

/// An open lake. Clones are cheap and share one cache and one committer, so open a lake once for
/// each process and hand clones to its tasks.
#[derive(Debug, Clone)]
pub struct Lake {
    engine: Engine,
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

    /// Opens a lake with other settings than the defaults.
    pub fn builder(catalog: impl AsRef<OsStr>) -> LakeBuilder {
        let settings = Settings {
            access: Access::Create,
            data_path: None,
            store: None,
            cache_bytes: 256 << 20,
            memory_limit: None,
            encrypted: false,
        };
        LakeBuilder { catalog: catalog.as_ref().to_owned(), schema: None, read_only: false, settings }
    }

    /// A new lake in a temporary folder, which is removed when the last handle is dropped.
    pub async fn temporary() -> Result<Self> {
        let folder = tokio::task::spawn_blocking(tempfile::tempdir).await?;
        let folder =
            folder.map_err(|error| Error::wrap(ErrorKind::Unavailable, error).context("making a temporary folder"))?;
        Self::builder(folder.path().join("lake.sqlite")).open_in(Some(folder)).await
    }

    /// A session for running SQL.
    pub fn session(&self) -> Session {
        Session::new(self.engine.clone())
    }

    /// Adds rows to `table` or `schema.table` in one commit, and returns its snapshot. The rows are
    /// durable and visible on return.
    ///
    /// Columns are matched by name, in any order and case; those left out get their defaults. A
    /// value may have another width, unit or encoding than its column, if nothing of it is lost.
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
        self.engine.append(&TableName::parse(table)?, batches.into(), options).await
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

    /// Makes the lake a catalog of the host's context, whose tables are `name.schema.table`.
    ///
    /// SELECT, INSERT, DELETE, UPDATE, TRUNCATE and MERGE work there; each statement reads one
    /// snapshot, the newest, and a write is one commit. Column names follow DataFusion's rules, so those with capitals need quotes. Definitions are changed
    /// through [`Lake::session`], and the context refuses to create or drop any.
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
        if context.state().analyzer().rules.iter().all(|rule| rule.name() != HostedWrites.name()) {
            context.add_analyzer_rule(Arc::new(HostedWrites));
        }
        context.register_catalog(name, Arc::new(LakeCatalog::new(self.engine.clone())));
        Ok(())
    }

    /// Moves every table's inlined rows to Parquet, one commit for each. Row ids, and what each
    /// earlier snapshot reads, stay the same. Writers are not held up.
    pub async fn flush_inlined_data(&self) -> Result<Vec<Flushed>> {
        let tables = self.engine.view().await?.definitions.tables().map(|table| table.id).collect();
        maintenance::flush(&self.engine, tables).await
    }

    /// Flushes in the background, on the current Tokio runtime, until the keeper is shut down or
    /// dropped or the lake is closed.
    ///
    /// Meanwhile writes of up to 1,000 rows are inlined instead of 10, unless the option
    /// `data_inlining_row_limit` is set.
    pub fn maintain(&self, schedule: Schedule) -> Keeper {
        Keeper::start(&self.engine, schedule)
    }

    /// Stops any scheduler, commits the writes that are waiting, and closes the catalog, for every
    /// clone. Later calls on the lake fail. A SQLite catalog that no one else has open is then one
    /// file again, ready to be copied.
    pub async fn close(&self) -> Result<()> {
        self.engine.close().await;
        Ok(())
    }
}

/// The settings for opening a lake, from [`Lake::builder`].
#[derive(Clone)]
#[must_use]
pub struct LakeBuilder {
    catalog: OsString,
    schema: Option<String>,
    read_only: bool,
    settings: Settings,
}

impl LakeBuilder {
    /// The folder or URL of a new lake's files.
    ///
    /// For an existing lake it says where the files have been moved to, for this handle only, and
    /// is refused if they are not there.
    pub fn with_data_path(mut self, path: impl AsRef<Path>) -> Self {
        self.settings.data_path = Some(path.as_ref().to_string_lossy().into_owned());
        self
    }

    /// The store that holds the data path, such as the bucket of `s3://bucket/lake/`. It must have
    /// made an object durable when a write to it returns.
    pub fn with_store(mut self, store: Arc<dyn ObjectStore>) -> Self {
        self.settings.store = Some(store);
        self
    }

    /// The PostgreSQL schema of the catalog's tables, which is created with a new lake. It overrides
    /// `schema=` in the connection string; without either, the connection's default is used.
    pub fn with_catalog_schema(mut self, schema: impl Into<String>) -> Self {
        self.schema = Some(schema.into());
        self
    }

    /// The memory for cached file lists, statistics, inlined rows, footers and deletes. The default
    /// is 256 MiB.
    pub fn with_cache_bytes(mut self, bytes: usize) -> Self {
        self.settings.cache_bytes = bytes;
        self
    }

    /// The memory for the queries and writes of this lake's sessions, beside its cache; 32 MiB at
    /// least. Sorts and aggregates spill to the temporary folder, and a query that cannot fails with
    /// `Exhausted`. By default queries have no limit, and each write keeps to about 512 MiB.
    pub fn with_memory_limit(mut self, bytes: usize) -> Self {
        self.settings.memory_limit = Some(bytes);
        self
    }

    /// Whether a new lake encrypts its files, each with a key that is kept in the catalog. An existing
    /// lake stays as it was created; with `true`, one that is not encrypted is refused.
    pub fn encrypted(mut self, encrypted: bool) -> Self {
        self.settings.encrypted = encrypted;
        self
    }

    /// Whether to refuse every write. Such an open creates and changes nothing.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }

    /// Whether to create the lake if the catalog has none, as is the default.
    pub fn create(mut self, create: bool) -> Self {
        self.settings.access = if create { Access::Create } else { Access::Write };
        self
    }

    /// Opens the lake.
    pub async fn open(self) -> Result<Lake> {
        self.open_in(None).await
    }

    async fn open_in(mut self, scratch: Option<tempfile::TempDir>) -> Result<Lake> {
        if self.read_only {
            self.settings.access = Access::Read;
        }
        let location = Location::parse(&self.catalog, self.schema.as_deref())?;
        Ok(Lake { engine: Box::pin(Engine::open(location, self.settings, SqlPlanner::for_lake, scratch)).await? })
    }
}

/// Leaves out the catalog, which may hold a password.
impl fmt::Debug for LakeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LakeBuilder").field("read_only", &self.read_only).finish_non_exhaustive()
    }
}
