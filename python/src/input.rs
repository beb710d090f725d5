//! From Python's values to the library's.

use arrow::datatypes::IntervalMonthDayNano;
use parking_lot::Mutex;
use pyo3::exceptions::{PyException, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use rowlake::binding::{DEPTH, Datum};

use crate::classes::{DAY_NANOS, EPOCH_ORDINAL, SECOND_NANOS, classes};
use crate::errors::invalid;
use crate::exit::CallingPython;

/// Rows that are added one at a time. Python's own loop does that, so other threads and signals have their turns in between.
#[pyclass(frozen, module = "rowlake._native")]
#[derive(Default)]
pub struct Rows(Mutex<Vec<rowlake::Result<Datum<'static>>>>);

#[pymethods]
impl Rows {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn add(&self, row: &Bound<'_, PyAny>) -> PyResult<()> {
        datum(row).map(|row| self.0.lock().push(row))
    }
}

impl Rows {
    pub fn take(&self) -> Vec<rowlake::Result<Datum<'static>>> {
        std::mem::take(&mut self.0.lock())
    }
}

/// The inner error is a fault of the value. The outer one is something like Ctrl-C, which ends the whole call.
pub fn datum(value: &Bound<'_, PyAny>) -> PyResult<rowlake::Result<Datum<'static>>> {
    let (py, mut key) = (value.py(), None);
    let _calling = CallingPython::begin(py)?;
    match convert(value, 0, &mut key) {
        Err(error) if error.is_instance_of::<PyException>(py) => {
            let place = key.map_or_else(String::new, |key| format!("{key:?}: "));
            Ok(Err(invalid(format!("{place}{}", error.value(py)))))
        }
        other => other.map(Ok),
    }
}

/// After a failure, `failed` is the outermost key that led to it.
fn convert(value: &Bound<'_, PyAny>, depth: usize, failed: &mut Option<String>) -> PyResult<Datum<'static>> {
    if depth > DEPTH {
        return Err(PyValueError::new_err(format!("a value is nested more than {DEPTH} deep")));
    }
    Ok(if value.is_none() {
        Datum::Null
    } else if let Ok(text) = value.cast::<PyString>() {
        Datum::Text(text.to_str()?.to_owned().into())
    } else if let Ok(truth) = value.cast::<PyBool>() {
        Datum::Bool(truth.is_true())
    } else if value.is_instance_of::<PyInt>() {
        match value.extract::<i64>().map(i128::from).or_else(|_| value.extract::<i128>()) {
            Ok(int) => Datum::Int(int),
            Err(_) => Datum::Huge(value.py().get_type::<PyInt>().call_method1("__repr__", (value,))?.extract()?),
        }
    } else if let Ok(float) = value.cast::<PyFloat>() {
        Datum::Float(float.value())
    } else if let Ok(dict) = value.cast::<PyDict>() {
        let mut entries = Vec::with_capacity(dict.len());
        // Another thread can change the original whenever Python code runs.
        for (key, value) in dict.copy()? {
            let key = convert(&key, depth + 1, failed)?;
            let value = convert(&value, depth + 1, failed).inspect_err(|_| {
                if let Datum::Text(name) = &key {
                    *failed = Some(name.to_string());
                }
            });
            entries.push((key, value?));
        }
        Datum::Object(entries)
    } else if value.is_instance_of::<PyList>() || value.is_exact_instance_of::<PyTuple>() {
        Datum::List(value.try_iter()?.map(|item| convert(&item?, depth + 1, failed)).collect::<PyResult<_>>()?)
    } else if let Ok(bytes) = value.cast::<PyBytes>() {
        Datum::Bytes(bytes.as_bytes().to_vec().into())
    } else if let Some(datum) = of_class(value)? {
        datum
    } else {
        convert(&classes(value.py())?.plain.bind(value.py()).call1((value,))?, depth + 1, failed)?
    })
}

macro_rules! number {
    ($value:expr, $name:literal) => {
        i128::from($value.getattr(intern!($value.py(), $name))?.extract::<i64>()?)
    };
}

/// What a subclass of pandas' has beyond microseconds.
fn nanos_of(value: &Bound<'_, PyAny>, class: &Py<PyAny>, name: &str) -> PyResult<i128> {
    if value.get_type().is(class) {
        return Ok(0);
    }
    value.getattr_opt(name)?.map_or(Ok(0), |nanos| nanos.extract::<i64>().map(i128::from))
}

fn of_class(value: &Bound<'_, PyAny>) -> PyResult<Option<Datum<'static>>> {
    let (py, classes) = (value.py(), classes(value.py())?);
    let is = |class: &Py<PyAny>| value.is_instance(class.bind(py));
    let days = || PyResult::Ok(value.call_method0(intern!(py, "toordinal"))?.extract::<i32>()? - EPOCH_ORDINAL);
    Ok(Some(if is(&classes.datetime)? {
        // Pandas' NaT is a datetime that differs from itself.
        if value.ne(value)? {
            return Ok(Some(Datum::Null));
        }
        let (nanos, is_utc) = time_of_day(value)?;
        let nanos = i128::from(days()?) * DAY_NANOS + nanos + nanos_of(value, &classes.datetime, "nanosecond")?;
        Datum::Timestamp { nanos, is_utc }
    } else if is(&classes.date)? {
        Datum::Date(days()?)
    } else if is(&classes.decimal)? {
        match value.call_method0(intern!(py, "is_finite"))?.is_truthy()? {
            true => Datum::Decimal(classes.decimal.bind(py).call_method1(intern!(py, "__str__"), (value,))?.extract()?),
            false => Datum::Float(value.extract()?),
        }
    } else if is(&classes.uuid)? {
        Datum::Uuid(value.getattr(intern!(py, "int"))?.extract::<u128>()?.to_be_bytes())
    } else if is(&classes.time)? {
        let (nanos, is_utc) = time_of_day(value)?;
        if !is_utc && !value.getattr("tzinfo")?.is_none() {
            return Err(PyValueError::new_err("a time in a named zone has no offset without a date"));
        }
        Datum::Time { nanos: nanos.rem_euclid(DAY_NANOS) as i64, is_utc }
    } else if is(&classes.timedelta)? {
        let nanos = span(value)? + nanos_of(value, &classes.timedelta, "nanoseconds")?;
        interval(0, nanos / DAY_NANOS, nanos % DAY_NANOS)?
    } else if is(&classes.interval)? {
        interval(number!(value, "months"), number!(value, "days"), number!(value, "microseconds") * 1000)?
    } else {
        return Ok(None);
    }))
}

/// In nanoseconds from the value's own midnight, less its offset, and whether it has one.
fn time_of_day(value: &Bound<'_, PyAny>) -> PyResult<(i128, bool)> {
    let seconds = (number!(value, "hour") * 60 + number!(value, "minute")) * 60 + number!(value, "second");
    let nanos = seconds * SECOND_NANOS + number!(value, "microsecond") * 1000;
    let offset = value.call_method0(intern!(value.py(), "utcoffset"))?;
    Ok(if offset.is_none() { (nanos, false) } else { (nanos - span(&offset)?, true) })
}

fn span(value: &Bound<'_, PyAny>) -> PyResult<i128> {
    Ok(number!(value, "days") * DAY_NANOS
        + number!(value, "seconds") * SECOND_NANOS
        + number!(value, "microseconds") * 1000)
}

fn interval(months: i128, days: i128, nanos: i128) -> PyResult<Datum<'static>> {
    match (months.try_into(), days.try_into(), nanos.try_into()) {
        (Ok(months), Ok(days), Ok(nanos)) => Ok(Datum::Interval(IntervalMonthDayNano::new(months, days, nanos))),
        _ => Err(PyValueError::new_err("the interval is outside the range of type INTERVAL")),
    }
}
