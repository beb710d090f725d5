//! Opening and closing a lake, and what is done with one outside a session.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rowlake::{AdoptOptions, At, ErrorKind, Import, Pool, Result, SnapshotId, TableFormat, binding};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use crate::call::{Call, Returned};
use crate::errors::{detached, exception, invalid, raise};
use crate::process::{Held, InUse, Process};
use crate::results::{Item, Query, Reader};
use crate::session::{Request, Scope, Session, SharedScope};
use crate::upkeep::{Exported, Scheduler, Upkeep, id, reports};

/// A lake that the process has to close, and what ends with it.
pub struct Opened {
    process: &'static Process,
    lake: rowlake::Lake,
    sessions: Mutex<Vec<Weak<SharedScope>>>,
    /// They run until they are shut down, whether or not Python keeps them.
    pub schedulers: Mutex<Vec<Scheduler>>,
    while_open: Mutex<Option<(Option<TempDir>, InUse)>>,
    closed: OnceCell<()>,
}

impl Opened {
    fn key(self: &Arc<Self>) -> usize {
        Arc::as_ptr(self).addr()
    }

    pub fn is_closed(&self) -> bool {
        self.closed.initialized()
    }

    async fn close(self: Arc<Self>) -> Result<()> {
        let close = async || {
            let sessions = std::mem::take(&mut *self.sessions.lock());
            for session in sessions.iter().filter_map(Weak::upgrade) {
                // One that is at work finds the lake closed.
                if let Some(scope) = session.try_lock().ok().and_then(|mut scope| scope.take()) {
                    scope.close().await;
                }
            }
            self.lake.close().await?;
            self.schedulers.lock().clear();
            let rest = self.while_open.lock().take();
            tokio::task::spawn_blocking(|| drop(rest)).await?;
            self.process.lakes.lock().remove(&self.key());
            Ok(())
        };
        self.closed.get_or_try_init(close).await.copied()
    }
}

/// Every handle that needs a lake has a share of this. The last one closes it.
pub struct Owner(pub Arc<Opened>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.process.runtime.spawn(self.0.clone().close());
    }
}

#[derive(Clone)]
pub struct Handle {
    pub lake: rowlake::Lake,
    pub owner: Arc<Owner>,
    /// Whether it is of an earlier snapshot, and so has nothing to close.
    is_past: bool,
}

impl Handle {
    pub fn process(&self) -> &'static Process {
        self.owner.0.process
    }

    pub fn hold<T: Send + 'static>(&self, value: T) -> Held<(T, Self)> {
        Held::new(self.process(), (value, self.clone()))
    }

    pub fn call<T: Returned, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Self) -> F,
    ) -> Call {
        let (owner, work) = (self.owner.clone(), work(self.clone()));
        Call::new(self.process(), async move {
            let _open = owner;
            work.await
        })
    }

    fn into_lake(self) -> Lake {
        Lake(Held::new(self.process(), self))
    }

    fn session(&self, scope: Scope) -> Session {
        let (scope, mut sessions) = (Arc::new(SharedScope::new(Some(scope))), self.owner.0.sessions.lock());
        if sessions.len() == sessions.capacity() {
            sessions.retain(|session| session.strong_count() > 0);
        }
        sessions.push(Arc::downgrade(&scope));
        Session(self.hold(scope))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    data_path: Option<PathBuf>,
    catalog_schema: Option<String>,
    read_only: bool,
    create: bool,
    encrypted: bool,
    cache_bytes: Option<usize>,
    memory_limit: Option<usize>,
    threads: Option<usize>,
    concurrency: Option<usize>,
    query_timeout: Option<Duration>,
    compaction_timeout: Option<Duration>,
}

impl Settings {
    fn builder(self, catalog: PathBuf) -> rowlake::LakeBuilder {
        use rowlake::LakeBuilder as Builder;
        let has_pool =
            self.threads.or(self.concurrency).is_some() || self.query_timeout.or(self.compaction_timeout).is_some();
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let pool = has_pool.then(|| {
            let pool = self
                .concurrency
                .into_iter()
                .fold(Pool::new(self.threads.unwrap_or_else(cores)), Pool::with_concurrency);
            let pool = self.query_timeout.into_iter().fold(pool, Pool::with_query_timeout);
            self.compaction_timeout.into_iter().fold(pool, Pool::with_compaction_timeout)
        });
        let builder =
            rowlake::Lake::builder(catalog).read_only(self.read_only).create(self.create).encrypted(self.encrypted);
        let builder = self.data_path.into_iter().fold(builder, Builder::with_data_path);
        let builder = self.catalog_schema.into_iter().fold(builder, Builder::with_catalog_schema);
        let builder = self.cache_bytes.into_iter().fold(builder, Builder::with_cache_bytes);
        let builder = self.memory_limit.into_iter().fold(builder, Builder::with_memory_limit);
        pool.into_iter().fold(builder, Builder::with_pool)
    }
}

/// Without a catalog the lake is in a temporary folder. With a backup it is made from that.
#[pyfunction]
pub fn open(py: Python<'_>, catalog: Option<PathBuf>, backup: Option<PathBuf>, settings: Settings) -> PyResult<Call> {
    let process = Process::current(py)?;
    Ok(Call::new(process, async move {
        let in_use = InUse::new(process);
        let (catalog, folder) = match catalog {
            Some(catalog) => (catalog, None),
            None => {
                let folder = tokio::task::spawn_blocking(tempfile::tempdir).await?.map_err(|error| {
                    binding::error(ErrorKind::Unavailable, format!("making a temporary folder: {error}"))
                })?;
                (folder.path().join("lake.sqlite"), Some(folder))
            }
        };
        let lake = match backup {
            Some(backup) => settings.builder(catalog).restore(backup).await?,
            None => settings.builder(catalog).open().await?,
        };
        let opened = Arc::new(Opened {
            process,
            lake: lake.clone(),
            sessions: Mutex::default(),
            schedulers: Mutex::default(),
            while_open: Mutex::new(Some((folder, in_use))),
            closed: OnceCell::new(),
        });
        process.lakes.lock().insert(opened.key(), opened.clone());
        Ok(Handle { lake, owner: Arc::new(Owner(opened)), is_past: false }.into_lake())
    }))
}

/// For the interpreter's exit. `None` if this process has opened nothing.
#[pyfunction]
pub fn close_all(py: Python<'_>) -> Option<Call> {
    let process = Process::started(py)?;
    crate::exit::begin(py);
    let lakes = Vec::from_iter(process.lakes.lock().values().cloned());
    Some(Call::until(process, |_| async {
        futures::future::join_all(lakes.into_iter().map(Opened::close)).await.into_iter().collect::<Result<()>>()?;
        Ok(None::<bool>)
    }))
}

#[derive(FromPyObject)]
enum Point {
    Snapshot(i64),
    Time(SystemTime),
}

fn table_format(name: &str) -> PyResult<TableFormat> {
    let found = [TableFormat::Iceberg, TableFormat::Delta]
        .into_iter()
        .find(|format| format.to_string().eq_ignore_ascii_case(name));
    found.ok_or_else(|| raise(invalid(format!("{name:?} is no table format; there are 'iceberg' and 'delta'"))))
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct ImportSettings {
    rejects: Option<String>,
    new_columns: bool,
    reading: Vec<(String, String)>,
}

/// The work that an import has done, and the whole.
#[pyclass(frozen, module = "rowlake._native")]
#[derive(Default)]
pub struct Progress(Arc<Mutex<(u64, u64)>>);

#[pymethods]
impl Progress {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn read(&self) -> (u64, u64) {
        *self.0.lock()
    }
}

reports! {
    Imported from Imported { snapshot: i64 = id, rows: u64, rejected: u64, files: u64, created: bool, notes: Vec<String> }
    Adopted from Adopted { snapshot: i64 = id, files: u64, rows: u64, warnings: Vec<String> }
}

/// What Python gets as `None`.
pub type Nothing = Option<bool>;

pub fn nothing(_: ()) -> Nothing {
    None
}

#[pyclass(frozen, module = "rowlake._native")]
pub struct Lake(pub Held<Handle>);

#[pymethods]
impl Lake {
    fn execute(&self, py: Python<'_>, request: &Request) -> PyResult<Call> {
        let (handle, request) = (self.0.get(py)?.clone(), request.take(py)?);
        Ok(Call::until(
            self.0.process,
            |stop| async move { Query::new(request.alone(&handle.lake, stop).await?, &handle) },
        ))
    }

    fn session(&self, py: Python<'_>) -> PyResult<Session> {
        let handle = self.0.get(py)?;
        detached(py, || Ok(handle.session(Scope::Session(handle.lake.session()))))
    }

    fn begin(&self, py: Python<'_>) -> PyResult<Call> {
        Ok(self.0.get(py)?.call(async |handle| Ok(handle.session(Scope::Transaction(handle.lake.begin().await?)))))
    }

    fn upkeep(&self, py: Python<'_>) -> PyResult<Upkeep> {
        Ok(Upkeep(Held::new(self.0.process, self.0.get(py)?.clone())))
    }

    fn at(&self, py: Python<'_>, point: Point) -> PyResult<Call> {
        let at = match point {
            Point::Snapshot(id) => At::from(id),
            Point::Time(time) => At::from(time),
        };
        Ok(self.0.get(py)?.call(async move |handle| {
            Ok(Handle { lake: handle.lake.at(at).await?, is_past: true, ..handle }.into_lake())
        }))
    }

    fn confined_to(&self, py: Python<'_>, folders: Vec<String>) -> PyResult<Call> {
        Ok(self.0.get(py)?.call(async move |handle| {
            let lake = handle.lake.confined_to(&Vec::from_iter(folders.iter().map(String::as_str))).await?;
            Ok(Handle { lake, ..handle }.into_lake())
        }))
    }

    fn current_snapshot(&self, py: Python<'_>) -> PyResult<Call> {
        Ok(self.0.get(py)?.call(async |handle| Ok(handle.lake.current_snapshot().await?.0)))
    }

    fn last_changed(&self, py: Python<'_>, table: String) -> PyResult<Call> {
        Ok(self.0.get(py)?.call(async move |handle| Ok(handle.lake.last_changed(&table).await?.0)))
    }

    fn producers(&self, py: Python<'_>) -> PyResult<Call> {
        Ok(self.0.get(py)?.call(async |handle| handle.lake.producers().await))
    }

    fn follow(&self, py: Python<'_>, table: String, after: i64) -> PyResult<Call> {
        Ok(self.0.get(py)?.call(async move |handle| {
            let changes = handle.lake.follow(&table, SnapshotId(after)).await?;
            let items = changes.map_ok(|change| Item(change.rows, change.snapshot.0, change.is_last));
            Ok(Reader::new(items.boxed(), &handle))
        }))
    }

    fn import_files(
        &self,
        py: Python<'_>,
        table: String,
        files: Vec<String>,
        options: ImportSettings,
        progress: &Progress,
    ) -> PyResult<Call> {
        let (ImportSettings { rejects, new_columns, reading }, progress) = (options, progress.0.clone());
        let options = rejects.into_iter().fold(Import::default(), Import::with_rejects).with_new_columns(new_columns);
        let options = options.with_progress(move |done, whole| *progress.lock() = (done, whole));
        Ok(self.0.get(py)?.call(async move |handle| {
            let options =
                reading.iter().try_fold(options, |options, (name, value)| options.with_option(name, value))?;
            handle.lake.import(&table, files, &options).await.map(Imported::from)
        }))
    }

    fn export(&self, py: Python<'_>, format: &str, table: String) -> PyResult<Call> {
        let format = table_format(format)?;
        Ok(self.0.get(py)?.call(async move |handle| handle.lake.export(format, &table).await.map(Exported::from)))
    }

    fn drop_export(&self, py: Python<'_>, format: &str, table: String) -> PyResult<Call> {
        let format = table_format(format)?;
        Ok(self.0.get(py)?.call(async move |handle| handle.lake.drop_export(format, &table).await.map(nothing)))
    }

    fn adopt(
        &self,
        py: Python<'_>,
        format: &str,
        location: String,
        table: String,
        share_files: bool,
    ) -> PyResult<Call> {
        let (format, options) = (table_format(format)?, AdoptOptions::default().share_files(share_files));
        Ok(self.0.get(py)?.call(async move |handle| {
            handle.lake.adopt_with(format, &location, &table, &options).await.map(Adopted::from)
        }))
    }

    fn metrics<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let handle = self.0.get(py)?;
        let metrics = detached(py, || Ok(handle.lake.metrics()))?;
        let counts = BTreeMap::from_iter(binding::counts(&metrics)).into_pyobject(py)?;
        let error = metrics.maintenance_error.map(|error| exception(py, &error)).transpose()?;
        counts.set_item("maintenance_error", error).map(|()| counts)
    }

    /// `None` if there is nothing for this handle or this process to close.
    fn close(&self, py: Python<'_>) -> Option<Call> {
        let opened =
            self.0.process.is_current().then(|| self.0.get(py).ok())?.filter(|handle| !handle.is_past)?.owner.0.clone();
        Some(Call::until(self.0.process, |_| async { opened.close().await.map(nothing) }))
    }
}
