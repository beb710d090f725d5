//! SQL with its parameters, and the sessions and transactions that run it.

use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;
use pyo3::prelude::*;
use rowlake::{Result, Transaction, binding};

use crate::call::{Call, begun};
use crate::errors::{detached, invalid, misuse, raise};
use crate::incoming;
use crate::input::{self, Rows};
use crate::lake::{Handle, nothing};
use crate::process::Held;
use crate::results::Query;

#[pyclass(frozen, module = "rowlake._native")]
pub struct Request(Mutex<Option<binding::Request>>);

#[pymethods]
impl Request {
    /// Each table is an Arrow stream, or `Rows`.
    #[new]
    fn new(
        py: Python<'_>,
        sql: String,
        parameters: Vec<Bound<'_, PyAny>>,
        tables: Vec<(String, Bound<'_, PyAny>)>,
    ) -> PyResult<Self> {
        let mut request = binding::Request { sql, parameters: Vec::new(), tables: Vec::new() };
        for (index, value) in parameters.iter().enumerate() {
            let parameter = input::datum(value)?.and_then(binding::parameter);
            request
                .parameters
                .push(parameter.map_err(|error| raise(invalid(format!("parameter {}: {error}", index + 1))))?);
        }
        for (name, rows) in tables {
            let (schema, batches) = match rows.cast::<Rows>() {
                Err(_) => {
                    let mut stream = incoming::import(&rows)?;
                    (stream.schema(), stream.read(py, usize::MAX)?)
                }
                Ok(rows) => {
                    let read = rows.get().take();
                    let batch = detached(py, || {
                        let batch = read.into_iter().collect::<Result<_>>().and_then(binding::table);
                        batch.map_err(|error| invalid(format!("table {name}: {error}")))
                    })?;
                    (batch.schema(), vec![batch])
                }
            };
            request.tables.push((name, schema, batches));
        }
        Ok(Self(Mutex::new(Some(request))))
    }
}

impl Request {
    pub fn take(&self, py: Python<'_>) -> PyResult<binding::Request> {
        let request = self.0.lock().take();
        request.ok_or_else(|| misuse(py, "the request has been run already"))
    }
}

/// Whether the SQL changes rows or definitions before it begins a transaction.
#[pyfunction]
pub fn is_write(py: Python<'_>, sql: &str) -> PyResult<bool> {
    detached(py, || binding::is_write(sql))
}

pub enum Scope {
    Session(rowlake::Session),
    Transaction(Transaction),
}

/// Empty once it has ended.
pub type SharedScope = tokio::sync::Mutex<Option<Scope>>;

impl Scope {
    pub async fn close(self) {
        match self {
            Self::Session(session) => session.close().await,
            // It fails only if nothing is open.
            Self::Transaction(transaction) => drop(transaction.rollback().await),
        }
    }
}

pub fn ended() -> rowlake::Error {
    invalid("the session or transaction has ended")
}

#[pyclass(frozen, module = "rowlake._native")]
pub struct Session(pub Held<(Arc<SharedScope>, Handle)>);

#[pymethods]
impl Session {
    fn execute(&self, py: Python<'_>, request: &Request) -> PyResult<Call> {
        let ((scope, handle), request) = (self.0.get(py)?.clone(), request.take(py)?);
        Ok(Call::until(self.0.process, |stop| async move {
            let output = match scope.lock().await.as_mut().ok_or_else(ended)? {
                Scope::Session(session) => request.in_session(session, stop).await?,
                Scope::Transaction(transaction) => request.in_transaction(transaction, stop).await?,
            };
            Query::new(output, &handle)
        }))
    }

    fn in_transaction(&self, py: Python<'_>) -> PyResult<Call> {
        let (scope, handle) = self.0.get(py)?;
        let scope = scope.clone();
        let call = handle.call(async move |_| {
            Ok(match &*scope.lock().await {
                Some(Scope::Session(session)) => session.in_transaction(),
                other => other.is_some(),
            })
        });
        Ok(call.light(true))
    }

    fn set_commit_message(
        &self,
        py: Python<'_>,
        author: String,
        message: String,
        extra_info: Option<String>,
    ) -> PyResult<Call> {
        let (scope, handle) = self.0.get(py)?;
        let scope = scope.clone();
        Ok(handle.call(async move |_| {
            let Some(Scope::Transaction(transaction)) = &mut *scope.lock().await else { return Err(ended()) };
            transaction.set_commit_message(&author, &message, extra_info.as_deref()).map(nothing)
        }))
    }

    /// Gives the snapshot, or `None` for a producer's repeat.
    fn commit(&self, py: Python<'_>, position: Option<(String, i64)>) -> PyResult<Call> {
        let (scope, handle) = self.0.get(py)?.clone();
        let Some(Scope::Transaction(transaction)) = scope.try_lock().map_err(|_| busy(py))?.take() else {
            return Err(raise(ended()));
        };
        let commit = match position {
            Some((producer, sequence)) => {
                begun(py, self.0.process, async move { transaction.commit_once(&producer, sequence).await }.boxed())
            }
            None => async { transaction.commit().await.map(Some) }.boxed(),
        };
        Ok(Call::until(self.0.process, |_| async move {
            let _open = handle;
            Ok(commit.await?.map(|snapshot| snapshot.0))
        }))
    }

    /// Rolls back what is open. `None` in a fork, where that is not this process's to do.
    fn close(&self, py: Python<'_>) -> Option<Call> {
        let (scope, handle) = self.0.process.is_current().then(|| self.0.get(py).ok())??.clone();
        Some(Call::until(self.0.process, |_| async move {
            let _open = handle;
            if let Some(scope) = scope.lock().await.take() {
                scope.close().await;
            }
            Ok(nothing(()))
        }))
    }
}

fn busy(py: Python<'_>) -> PyErr {
    misuse(py, "the transaction cannot commit while one of its statements is running")
}
