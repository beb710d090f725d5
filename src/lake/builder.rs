//! Opening a lake with settings of its own.

use super::Lake;
use crate::catalog::{Access, Location};
use crate::engine::{Engine, EngineSettings, Pool};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::maintenance::backup::{self};
use crate::sql::SqlPlanner;
use object_store::ObjectStore;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

impl Lake {
    /// Opens a lake with other settings than the defaults.
    pub fn builder(catalog: impl AsRef<OsStr>) -> LakeBuilder {
        let settings = EngineSettings {
            access: Access::Create,
            data_path: None,
            store: None,
            cache_bytes: crate::storage::cache::DEFAULT_BYTES,
            memory_limit: None,
            pool: None,
            encrypted: false,
            clock: None,
        };
        LakeBuilder { catalog: catalog.as_ref().to_owned(), schema: None, data_path: None, read_only: false, settings }
    }

    /// A new lake in a temporary folder, which is removed when the last handle is dropped.
    pub async fn temporary() -> Result<Self> {
        let folder = tokio::task::spawn_blocking(tempfile::tempdir).await?;
        let folder =
            folder.map_err(|error| Error::wrap(ErrorKind::Unavailable, error).context("making a temporary folder"))?;
        Self::builder(folder.path().join("lake.sqlite")).open_in(Some(folder)).await
    }
}

/// The settings for opening a lake, from [`Lake::builder`].
#[derive(Clone)]
#[must_use]
pub struct LakeBuilder {
    catalog: OsString,
    schema: Option<String>,
    data_path: Option<PathBuf>,
    read_only: bool,
    settings: EngineSettings,
}

impl LakeBuilder {
    /// The folder or URL of a new lake's files. `s3://bucket/lake` is reached as the `AWS_*` variables say.
    ///
    /// For an existing lake it says where the files have been moved to, for this handle only, and
    /// is refused if they are not there.
    pub fn with_data_path(mut self, path: impl AsRef<Path>) -> Self {
        self.data_path = Some(path.as_ref().to_owned());
        self
    }

    /// The store that holds the data path, in place of one from the environment. It must have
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
    /// least. Sorts, aggregates and joins spill to the temporary folder, and a query that cannot fails with
    /// `Exhausted`. By default a process's lakes share a quarter of its container's or machine's memory.
    pub fn with_memory_limit(mut self, bytes: usize) -> Self {
        self.settings.memory_limit = Some(bytes);
        self
    }

    /// Runs the queries of this lake's sessions, and its flushes, compactions and scheduler, on threads of
    /// their own. By default they run on the caller's runtime.
    pub fn with_pool(mut self, pool: Pool) -> Self {
        self.settings.pool = Some(pool);
        self
    }

    /// Whether a new lake encrypts its files, each with a key that is kept in the catalog. An existing
    /// lake stays as it was created; with `true`, one that is not encrypted is refused.
    pub fn encrypted(mut self, encrypted: bool) -> Self {
        self.settings.encrypted = encrypted;
        self
    }

    /// The clock that dates snapshots and tells maintenance what is due, in place of PostgreSQL's or this machine's.
    pub fn with_clock(mut self, clock: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.settings.clock = Some(Arc::new(clock));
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

    /// Makes a new lake from a [backup](Lake::backup), and opens it. The catalog must hold no lake, and the
    /// data path no Parquet file. If files of the backup are missing or damaged, the lake is made without them, and this
    /// fails with `Corrupt` and their names. A restore that was cut short can be run again.
    pub async fn restore(mut self, folder: impl AsRef<Path>) -> Result<Lake> {
        if self.read_only {
            bail!(Invalid, "a restore cannot be read-only");
        }
        let location = self.settle()?;
        backup::restore(folder.as_ref(), location, &self.settings).await?;
        self.open().await
    }

    /// Reads the catalog's spelling, and puts the data path among the settings.
    fn settle(&mut self) -> Result<Location> {
        if let Some(path) = &self.data_path {
            let Some(text) = path.to_str() else { bail!(Invalid, "data path {} is not UTF-8", path.display()) };
            self.settings.data_path = Some(text.to_owned());
        }
        Location::parse(&self.catalog, self.schema.as_deref())
    }

    async fn open_in(mut self, scratch: Option<tempfile::TempDir>) -> Result<Lake> {
        if self.read_only {
            self.settings.access = Access::Read;
        }
        let location = self.settle()?;
        Ok(Lake {
            engine: Engine::open(location, self.settings, SqlPlanner::for_lake, crate::maintenance::flush_one, scratch)
                .await?,
        })
    }
}

/// Leaves out the catalog, which may hold a password.
impl fmt::Debug for LakeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LakeBuilder").field("read_only", &self.read_only).finish_non_exhaustive()
    }
}
