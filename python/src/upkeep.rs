//! Looking after a lake: maintenance, backups, checks and tags. Their reports reach Python as dicts.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use pyo3::prelude::*;
use rowlake::{Cleanup, Compaction, Error, Expiry, Repair, Schedule, SnapshotId};

use crate::call::Call;
use crate::errors::{detached, exception};
use crate::lake::{Handle, nothing};
use crate::process::Held;

/// An error that is reported, and not raised.
pub struct Fault(pub Error);

impl<'py> IntoPyObject<'py> for Fault {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        exception(py, &self.0)
    }
}

/// Declares a dict with some of the fields of a report of the library's, each converted by a function if one follows it.
macro_rules! reports {
    ($($name:ident from $source:ident { $($field:ident: $ty:ty $(= $convert:expr)?),+ })+) => {$(
        #[derive(IntoPyObject)]
        pub struct $name {
            $($field: $ty),+
        }

        impl From<rowlake::$source> for $name {
            fn from(report: rowlake::$source) -> Self {
                Self { $($field: $($convert)?(report.$field)),+ }
            }
        }
    )+};
}
pub(crate) use reports;

reports! {
    Flushed from Flushed { schema: String, table: String, rows: u64 }
    Compacted from Compacted { schema: String, table: String, files_processed: u64, files_created: u64 }
    Exported from Exported { location: String, version: i64, snapshot: i64 = id, warnings: Vec<String> }
    BackedUp from BackedUp { snapshot: i64 = id, files: u64, files_copied: u64 }
    Dropped from Dropped {
        schema: String, table: String, file: String, rows: u64, was_current: bool, bounds: Vec<(String, String, String)>
    }
    Repaired from Repaired { restored: Vec<String>, dropped: Vec<Dropped> = each, lost: Vec<Fault> = faults }
    Maintained from Upkeep {
        flushed: Vec<Flushed> = each,
        outlived: u64,
        expired: Vec<i64> = ids,
        compacted: Vec<Compacted> = each,
        exported: Vec<Exported> = each,
        deleted: Vec<String>
    }
}

pub fn id(snapshot: SnapshotId) -> i64 {
    snapshot.0
}

fn ids(snapshots: Vec<SnapshotId>) -> Vec<i64> {
    snapshots.into_iter().map(id).collect()
}

fn each<T, U: From<T>>(reports: Vec<T>) -> Vec<U> {
    reports.into_iter().map(U::from).collect()
}

fn faults(errors: Vec<Error>) -> Vec<Fault> {
    errors.into_iter().map(Fault).collect()
}

/// Declares a dict of optional settings, each of which is given to a method of one of the library's builders.
macro_rules! settings {
    ($($name:ident for $built:ident { $($field:ident: $ty:ty => $method:ident),+ })+) => {$(
        #[derive(FromPyObject)]
        #[pyo3(from_item_all)]
        struct $name {
            $($field: Option<$ty>),+
        }

        impl $name {
            fn build(self) -> $built {
                let built = $built::default();
                $(let built = self.$field.into_iter().fold(built, $built::$method);)+
                built
            }
        }
    )+};
}

settings! {
    ScheduleSettings for Schedule {
        flush_interval: Duration => with_flush_interval,
        flush_rows: u64 => with_flush_rows,
        flush_bytes: u64 => with_flush_bytes,
        backlog_cap: u64 => with_backlog_cap,
        tidy_interval: Duration => with_tidy_interval,
        retention: Duration => with_retention,
        file_retention: Duration => with_file_retention
    }
    CompactionSettings for Compaction {
        table: String => with_table,
        filter: String => with_filter,
        min_file_size: u64 => with_min_file_size,
        max_file_size: u64 => with_max_file_size,
        max_compacted_files: u64 => with_max_compacted_files,
        delete_threshold: f64 => with_delete_threshold
    }
}

#[derive(FromPyObject)]
enum Expiring {
    Before(SystemTime),
    Retaining(Duration),
    Versions(Vec<i64>),
}

pub type Scheduler = Arc<Mutex<Option<rowlake::Keeper>>>;

#[pyclass(frozen, module = "rowlake._native")]
pub struct Keeper(Held<(Scheduler, Handle)>);

#[pymethods]
impl Keeper {
    fn shutdown(&self, py: Python<'_>) -> PyResult<Call> {
        let (scheduler, handle) = self.0.get(py)?;
        handle.owner.0.schedulers.lock().retain(|other| !Arc::ptr_eq(other, scheduler));
        let scheduler = scheduler.clone();
        Ok(handle.call(async move |_| {
            let Some(keeper) = scheduler.lock().take() else { return Ok(None) };
            keeper.shutdown().await.map(nothing)
        }))
    }
}

#[pyclass(frozen, module = "rowlake._native")]
pub struct Upkeep(pub Held<Handle>);

#[pymethods]
impl Upkeep {
    fn maintain(&self, py: Python<'_>, schedule: ScheduleSettings) -> PyResult<Keeper> {
        let handle = self.0.get(py)?;
        detached(py, || {
            let _entered = handle.process().runtime.enter();
            let scheduler = Arc::new(Mutex::new(Some(handle.lake.maintain(schedule.build()))));
            handle.owner.0.schedulers.lock().push(scheduler.clone());
            Ok(Keeper(handle.hold(scheduler)))
        })
    }

    fn maintain_once(&self, py: Python<'_>, schedule: ScheduleSettings) -> PyResult<Call> {
        Ok(self
            .0
            .get(py)?
            .call(async |handle| handle.lake.maintain_once(&schedule.build()).await.map(Maintained::from)))
    }

    fn checkpoint(&self, py: Python<'_>) -> PyResult<Call> {
        Ok(self.0.get(py)?.call(async |handle| handle.lake.checkpoint().await.map(Maintained::from)))
    }

    fn flush_inlined_data(&self, py: Python<'_>) -> PyResult<Call> {
        Ok(self.0.get(py)?.call(async |handle| handle.lake.flush_inlined_data().await.map(each::<_, Flushed>)))
    }

    fn compact(&self, py: Python<'_>, rewrites: bool, files: CompactionSettings) -> PyResult<Call> {
        Ok(self.0.get(py)?.call(async move |handle| {
            let (lake, files) = (&handle.lake, files.build());
            let done =
                if rewrites { lake.rewrite_data_files(&files).await } else { lake.merge_adjacent_files(&files).await };
            done.map(each::<_, Compacted>)
        }))
    }

    fn expire_snapshots(&self, py: Python<'_>, which: Option<Expiring>, dry_run: bool) -> PyResult<Call> {
        let expiry = which.map_or_else(Expiry::default, |which| match which {
            Expiring::Before(time) => Expiry::older_than(time),
            Expiring::Retaining(retention) => Expiry::retaining(retention),
            Expiring::Versions(versions) => Expiry::versions(versions.into_iter().map(SnapshotId)),
        });
        Ok(self
            .0
            .get(py)?
            .call(async move |handle| handle.lake.expire_snapshots(&expiry.dry_run(dry_run)).await.map(ids)))
    }

    fn delete_files(
        &self,
        py: Python<'_>,
        orphans: bool,
        before: Option<SystemTime>,
        all: bool,
        dry_run: bool,
    ) -> PyResult<Call> {
        let cleanup = if all { Cleanup::all() } else { before.map_or_else(Cleanup::default, Cleanup::older_than) };
        Ok(self.0.get(py)?.call(async move |handle| {
            let (lake, cleanup) = (&handle.lake, cleanup.dry_run(dry_run));
            if orphans { lake.delete_orphaned_files(&cleanup).await } else { lake.cleanup_old_files(&cleanup).await }
        }))
    }

    fn backup(&self, py: Python<'_>, folder: PathBuf) -> PyResult<Call> {
        Ok(self.0.get(py)?.call(async |handle| handle.lake.backup(folder).await.map(BackedUp::from)))
    }

    fn verify(&self, py: Python<'_>, deep: bool) -> PyResult<Call> {
        Ok(self.0.get(py)?.call(async move |handle| handle.lake.verify(deep).await.map(faults)))
    }

    fn repair(&self, py: Python<'_>, backup: Option<PathBuf>, drop_lost: bool) -> PyResult<Call> {
        let repair = backup.into_iter().fold(Repair::default().drop_lost(drop_lost), Repair::with_backup);
        Ok(self.0.get(py)?.call(async move |handle| handle.lake.repair(&repair).await.map(Repaired::from)))
    }

    fn check_health(&self, py: Python<'_>) -> PyResult<Call> {
        Ok(self.0.get(py)?.call(async |handle| handle.lake.check_health().await.map(nothing)))
    }

    fn claim_data_path(&self, py: Python<'_>) -> PyResult<Call> {
        Ok(self.0.get(py)?.call(async |handle| handle.lake.claim_data_path().await.map(nothing)))
    }

    fn create_tag(&self, py: Python<'_>, name: String, snapshot: i64) -> PyResult<Call> {
        Ok(self
            .0
            .get(py)?
            .call(async move |handle| handle.lake.create_tag(&name, SnapshotId(snapshot)).await.map(nothing)))
    }

    fn drop_tag(&self, py: Python<'_>, name: String) -> PyResult<Call> {
        Ok(self.0.get(py)?.call(async move |handle| handle.lake.drop_tag(&name).await.map(nothing)))
    }

    fn tags(&self, py: Python<'_>) -> PyResult<Call> {
        Ok(self.0.get(py)?.call(async |handle| {
            Ok(BTreeMap::from_iter(handle.lake.tags().await?.into_iter().map(|(name, snapshot)| (name, snapshot.0))))
        }))
    }
}
