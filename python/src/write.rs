//! Appends and upserts. One is begun before its rows are converted, so that it keeps its place among its producer's.

use std::sync::Arc;

use arrow::datatypes::TimeUnit;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use pyo3::prelude::*;
use rowlake::binding::{self, Kind};
use rowlake::{AppendOptions, BadRow, Batches, ErrorKind, Merge, OnConflict, Result, UpsertOptions};
use tokio::sync::oneshot;

use crate::call::{Call, begun};
use crate::errors::{invalid, misuse, raise};
use crate::incoming;
use crate::input::Rows;
use crate::lake::{Handle, Lake};
use crate::process::{Held, Process};
use crate::session::{Scope, Session, ended};
use crate::upkeep::Fault;

/// The most rows of a write that runs on the thread which waits for it.
const LIGHT_ROWS: usize = 1000;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct AppendSettings {
    new_columns: bool,
    epoch_unit: Option<String>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct UpsertSettings {
    on_conflict: String,
    merge: Vec<(String, String)>,
    ordering_column: Option<String>,
    operation_column: Option<String>,
    epoch_unit: Option<String>,
}

fn choice<T: Copy>(what: &str, given: &str, choices: &[(&str, T)]) -> PyResult<T> {
    let names = || Vec::from_iter(choices.iter().map(|(name, _)| name));
    let found = choices.iter().find(|(name, _)| *name == given).map(|(_, value)| *value);
    found.ok_or_else(|| raise(invalid(format!("{what} is {given:?}, and must be one of {:?}", names()))))
}

fn unit(name: Option<String>) -> PyResult<Option<TimeUnit>> {
    use TimeUnit::*;
    let units = [("s", Second), ("ms", Millisecond), ("us", Microsecond), ("ns", Nanosecond)];
    name.map(|name| choice("epoch_unit", &name, &units)).transpose()
}

fn kind(name: &str, settings: &Bound<'_, PyAny>) -> PyResult<Kind> {
    Ok(match name {
        "append" => {
            let AppendSettings { new_columns, epoch_unit } = settings.extract()?;
            let options = AppendOptions::default().with_new_columns(new_columns);
            Kind::Append(unit(epoch_unit)?.into_iter().fold(options, AppendOptions::with_epoch_unit))
        }
        "upsert" => {
            let UpsertSettings { on_conflict, merge, ordering_column, operation_column, epoch_unit } =
                settings.extract()?;
            let choices = [("replace", OnConflict::Replace), ("keep", OnConflict::Keep), ("patch", OnConflict::Patch)];
            let options = UpsertOptions::default().with_on_conflict(choice("on_conflict", &on_conflict, &choices)?);
            let merges = [
                ("sum", Merge::Sum),
                ("min", Merge::Min),
                ("max", Merge::Max),
                ("first", Merge::First),
                ("last", Merge::Last),
            ];
            let options = merge.into_iter().try_fold(options, |options, (column, how)| {
                choice("a merge", &how, &merges).map(|how| options.with_merge(column, how))
            })?;
            let options = ordering_column.into_iter().fold(options, UpsertOptions::with_ordering_column);
            let options = operation_column.into_iter().fold(options, UpsertOptions::with_operation_column);
            Kind::Upsert(unit(epoch_unit)?.into_iter().fold(options, UpsertOptions::with_epoch_unit))
        }
        _ => choice("the kind of write", name, &[("delete", ())]).map(|()| Kind::deleting())?,
    })
}

#[derive(FromPyObject)]
enum Target<'py> {
    Lake(Bound<'py, Lake>),
    Transaction(Bound<'py, Session>),
}

/// A lake's snapshot or a transaction's count, which a repeat lacks, and each bad row.
type Written = (Option<i64>, Vec<(usize, Fault)>);

fn written(number: i64, bad: Vec<BadRow>) -> Written {
    (Some(number), bad.into_iter().map(|row| (row.index, Fault(row.error))).collect())
}

type Begun = (oneshot::Sender<Batches>, BoxFuture<'static, Result<Written>>);

#[pyclass(frozen, module = "rowlake._native")]
pub struct Write(&'static Process, Mutex<Option<Held<Begun>>>);

#[pymethods]
impl Write {
    #[new]
    fn new(
        target: Target<'_>,
        table: String,
        name: &str,
        settings: &Bound<'_, PyAny>,
        position: Option<(String, i64)>,
        skips_bad_rows: bool,
    ) -> PyResult<Self> {
        let (py, (sender, rows)) = (settings.py(), oneshot::channel());
        let write = binding::Write { table, kind: kind(name, settings)?, skips_bad_rows };
        let rows = rows.map(|rows| rows.map_err(|_| binding::error(ErrorKind::Cancelled, "the write got no rows")));
        let (handle, mut work): (Handle, BoxFuture<'static, _>) = match &target {
            Target::Lake(lake) => {
                let handle = lake.get().0.get(py)?.clone();
                let commit = write.commit(handle.lake.clone(), position.clone(), rows.boxed());
                let reply = async { Ok(commit.await?.map_or((None, Vec::new()), |(id, bad)| written(id.0, bad))) };
                (handle, reply.boxed())
            }
            Target::Transaction(session) => {
                let (scope, handle) = session.get().0.get(py)?;
                let scope = Arc::clone(scope);
                let reply = async move {
                    let rows = rows.await?;
                    let Some(Scope::Transaction(transaction)) = &mut *scope.lock().await else { return Err(ended()) };
                    write.stage(transaction, rows).await.map(|(count, bad)| written(count.cast_signed(), bad))
                };
                (handle.clone(), reply.boxed())
            }
        };
        let process = handle.process();
        if position.is_some() {
            work = begun(py, process, work);
        }
        let work = async move {
            let _open = handle;
            work.await
        };
        Ok(Self(process, Mutex::new(Some(Held::new(process, (sender, work.boxed()))))))
    }

    /// Takes an Arrow stream or `Rows`, and gives the call that writes them.
    fn send(&self, rows: &Bound<'_, PyAny>) -> PyResult<Call> {
        let py = rows.py();
        let (batches, count): (BoxFuture<'static, Result<Batches>>, _) = match rows.cast::<Rows>() {
            Ok(rows) => {
                let rows = rows.get().take();
                let count = rows.len();
                let convert = || rows.into_iter().collect::<binding::Rows>().into();
                match count <= LIGHT_ROWS {
                    true => (async { Ok(convert()) }.boxed(), count),
                    false => (async { Ok(tokio::task::spawn_blocking(convert).await?) }.boxed(), count),
                }
            }
            Err(_) => {
                let (batches, count) = incoming::import(rows)?.into_batches(py)?;
                (async { Ok(batches) }.boxed(), count)
            }
        };
        let taken = self.1.lock().take().and_then(|mut begun| begun.take());
        let (sender, work) = taken.ok_or_else(|| misuse(py, "the write has been given up"))?;
        let work = async {
            // A write that has failed already takes no rows, and says why.
            drop(sender.send(batches.await?));
            work.await
        };
        Ok(Call::new(self.0, work).light(count <= LIGHT_ROWS))
    }

    /// Fails the write if it has not been sent, and so those of its producer that wait behind it.
    fn discard(&self, py: Python<'_>) {
        let taken = self.1.lock().take();
        if let Some(mut begun) = taken.filter(|_| self.0.is_current()) {
            py.detach(|| {
                let _entered = self.0.runtime.enter();
                drop(begun.take());
            });
        }
    }
}
