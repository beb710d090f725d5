//! Python's classes for the values that its C API has no stable way to make or to read.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// What `date.toordinal()` gives for 1970-01-01.
pub const EPOCH_ORDINAL: i32 = 719_163;
pub const SECOND_NANOS: i128 = 1_000_000_000;
pub const DAY_NANOS: i128 = 86_400 * SECOND_NANOS;

/// Attributes of `rowlake._values`.
#[derive(FromPyObject)]
pub struct Classes {
    pub date: Py<PyAny>,
    pub time: Py<PyAny>,
    pub datetime: Py<PyAny>,
    pub timedelta: Py<PyAny>,
    #[pyo3(attribute("UTC"))]
    pub utc: Py<PyAny>,
    #[pyo3(attribute("Decimal"))]
    pub decimal: Py<PyAny>,
    #[pyo3(attribute("UUID"))]
    pub uuid: Py<PyAny>,
    #[pyo3(attribute("Interval"))]
    pub interval: Py<PyAny>,
    /// A function from a zone's name to its `tzinfo`.
    pub zone: Py<PyAny>,
    /// A function from a value of any other class to one of these.
    pub plain: Py<PyAny>,
}

pub fn classes(py: Python<'_>) -> PyResult<&'static Classes> {
    static CLASSES: PyOnceLock<Classes> = PyOnceLock::new();
    CLASSES.get_or_try_init(py, || py.import("rowlake._values")?.extract())
}
