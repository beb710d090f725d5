//! The library's errors as the package's exceptions, and panics as errors.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::FutureExt;
use pyo3::prelude::*;
use rowlake::{Error, ErrorKind, binding};

use crate::exit::CallingPython;

pub fn exception<'py>(py: Python<'py>, error: &Error) -> PyResult<Bound<'py, PyAny>> {
    let _calling = CallingPython::begin(py)?;
    // The one message that names a method of Rust's.
    let message = error.to_string().replace("with with_epoch_unit", "with epoch_unit");
    let parts = (format!("{:?}", error.kind()), message, error.sqlstate(), error.position(), error.row());
    py.import("rowlake._errors")?.call_method1("of_kind", parts)
}

/// Only for a thread that Python has called.
pub fn raise(error: impl Into<Error>) -> PyErr {
    Python::attach(|py| exception(py, &error.into()).map_or_else(|failure| failure, PyErr::from_value))
}

pub fn invalid(message: impl Into<String>) -> Error {
    binding::error(ErrorKind::Invalid, message)
}

/// For a handle that cannot be used, whatever is asked of it.
pub fn misuse(py: Python<'_>, message: &str) -> PyErr {
    let made = py.import("rowlake._errors").and_then(|errors| errors.call_method1("InterfaceError", (message,)));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

fn of_panic(payload: Box<dyn Any + Send>) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref::<&str>().copied());
    binding::error(ErrorKind::Internal, format!("a panic: {}", text.unwrap_or("without a message")))
}

pub fn caught<T>(work: impl FnOnce() -> T) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).map_err(of_panic)
}

/// Does work of the library's without the GIL.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T, Error> + Send) -> PyResult<T> {
    py.detach(|| caught(work)?).map_err(raise)
}

pub async fn awaited<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(of_panic)?
}
