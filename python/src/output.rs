//! From the library's values to Python's.

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use chrono::{Datelike, NaiveDate};
use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyInt, PyList};
use pyo3::{IntoPyObjectExt, intern};
use rowlake::binding::{Column, Datum};

use crate::classes::{DAY_NANOS, SECOND_NANOS, classes};
use crate::errors::{invalid, raise};

/// Adds the values of a batch's column.
pub fn extend<'py>(
    py: Python<'py>,
    values: &mut Vec<Bound<'py, PyAny>>,
    batch: &RecordBatch,
    index: usize,
) -> PyResult<()> {
    let field = batch.schema_ref().field(index);
    let blame = |cause: &dyn std::fmt::Display| raise(invalid(format!("column {:?}: {cause}", field.name())));
    let zone = match field.data_type() {
        DataType::Timestamp(_, Some(name)) if &**name != "UTC" => Some(classes(py)?.zone.bind(py).call1((&**name,))?),
        _ => None,
    };
    let column = Column::of(batch, index).map_err(|error| blame(&error))?;
    for row in 0..batch.num_rows() {
        let value = object(py, column.get(row).map_err(|error| blame(&error))?).and_then(|value| match &zone {
            Some(zone) if !value.is_none() => value.call_method1(intern!(py, "astimezone"), (zone,)),
            _ => Ok(value),
        });
        values.push(
            value.map_err(
                |error| if error.is_instance_of::<PyException>(py) { blame(error.value(py)) } else { error },
            )?,
        );
    }
    Ok(())
}

fn object<'py>(py: Python<'py>, datum: Datum<'_>) -> PyResult<Bound<'py, PyAny>> {
    let zone = |is_utc: bool| classes(py).map(|classes| is_utc.then_some(&classes.utc));
    match datum {
        Datum::Null => Ok(py.None().into_bound(py)),
        Datum::Bool(truth) => truth.into_bound_py_any(py),
        Datum::Int(int) => {
            i64::try_from(int).map_or_else(|_| int.into_bound_py_any(py), |int| int.into_bound_py_any(py))
        }
        Datum::Huge(digits) => py.get_type::<PyInt>().call1((digits,)),
        Datum::Float(float) => float.into_bound_py_any(py),
        Datum::Decimal(digits) => classes(py)?.decimal.bind(py).call1((digits,)),
        Datum::Text(text) => text.into_bound_py_any(py),
        Datum::Bytes(bytes) => Ok(PyBytes::new(py, &bytes).into_any()),
        Datum::Uuid(bytes) => classes(py)?.uuid.bind(py).call1((py.None(), PyBytes::new(py, &bytes))),
        Datum::Date(days) => classes(py)?.date.bind(py).call1(day(days.into())?),
        Datum::Time { nanos, is_utc } => {
            let (hour, minute, second, micros) = clock(nanos.into())?;
            classes(py)?.time.bind(py).call1((hour, minute, second, micros, zone(is_utc)?))
        }
        Datum::Timestamp { nanos, is_utc } => {
            let (year, month, day) = day(nanos.div_euclid(DAY_NANOS))?;
            let (hour, minute, second, micros) = clock(nanos.rem_euclid(DAY_NANOS))?;
            classes(py)?.datetime.bind(py).call1((year, month, day, hour, minute, second, micros, zone(is_utc)?))
        }
        Datum::Interval(span) => match (span.months, micros(span.nanoseconds.into())?) {
            (0, micros) => classes(py)?.timedelta.bind(py).call1((span.days, 0, micros)),
            (months, micros) => classes(py)?.interval.bind(py).call1((months, span.days, micros)),
        },
        Datum::List(items) => {
            Ok(PyList::new(py, items.into_iter().map(|item| object(py, item)).collect::<PyResult<Vec<_>>>()?)?
                .into_any())
        }
        Datum::Object(entries) => {
            let dict = PyDict::new(py);
            entries.into_iter().try_for_each(|(key, value)| dict.set_item(object(py, key)?, object(py, value)?))?;
            Ok(dict.into_any())
        }
    }
}

fn day(since_epoch: i128) -> PyResult<(i32, u32, u32)> {
    let date = i32::try_from(since_epoch).ok().and_then(NaiveDate::from_epoch_days);
    let date = date.filter(|date| (1..=9999).contains(&date.year()));
    let date = date.ok_or_else(|| PyValueError::new_err("Python's years are 1 to 9999; cast it to VARCHAR"))?;
    Ok((date.year(), date.month(), date.day()))
}

fn micros(nanos: i128) -> PyResult<i64> {
    match nanos % 1000 {
        0 => Ok((nanos / 1000) as i64),
        _ => Err(PyValueError::new_err(
            "Python's times have no nanoseconds; cast it, or read it with arrow(), df() or pl()",
        )),
    }
}

fn clock(nanos: i128) -> PyResult<(i64, i64, i64, i64)> {
    let seconds = (nanos / SECOND_NANOS) as i64;
    Ok((seconds / 3600, seconds / 60 % 60, seconds % 60, micros(nanos % SECOND_NANOS)?))
}
