//! Giving rows to other libraries without a copy, by the Arrow PyCapsule interface.

use std::ffi::CStr;

use arrow::array::{Array, RecordBatch, RecordBatchIterator, StructArray};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow::ffi_stream::FFI_ArrowArrayStream;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyIterator};
use rowlake::Result;

use crate::errors::{caught, invalid, raise};
use crate::table::Table;

pub const STREAM: &CStr = c"arrow_array_stream";

fn ffi_schema(schema: &Schema) -> PyResult<FFI_ArrowSchema> {
    // Arrow's export panics at a name that C cannot hold, which within a stream's callback would abort the process.
    if let Some(field) = schema.flattened_fields().into_iter().find(|field| field.name().contains('\0')) {
        return Err(raise(invalid(format!(
            "Arrow cannot pass on the name {:?}, which has a NUL character",
            field.name()
        ))));
    }
    caught(|| Ok(FFI_ArrowSchema::try_from(schema)?)).flatten().map_err(raise)
}

pub fn export_schema<'py>(py: Python<'py>, schema: &Schema) -> PyResult<Bound<'py, PyCapsule>> {
    PyCapsule::new_with_value(py, ffi_schema(schema)?, c"arrow_schema")
}

pub fn export_array(py: Python<'_>, batch: RecordBatch) -> PyResult<Bound<'_, PyCapsule>> {
    PyCapsule::new_with_value(py, FFI_ArrowArray::new(&StructArray::from(batch).into_data()), c"arrow_array")
}

pub fn export_stream(
    py: Python<'_>,
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch, ArrowError>> + Send + 'static,
) -> PyResult<Bound<'_, PyCapsule>> {
    ffi_schema(&schema)?;
    PyCapsule::new_with_value(
        py,
        FFI_ArrowArrayStream::new(Box::new(RecordBatchIterator::new(batches, schema))),
        STREAM,
    )
}

/// A Python iterator of tables of one batch each, for a consumer that may call from any thread, with the GIL or without.
struct Outgoing(Option<Py<PyIterator>>);

impl Iterator for Outgoing {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let tables = self.0.as_ref()?;
        let next = Python::try_attach(|py| {
            let batch = |table: Bound<'_, PyAny>| Ok(table.cast_into::<Table>()?.get().batches.first().cloned());
            let next = tables.bind(py).clone().next().map_or(Ok(None), |table| table.and_then(batch));
            next.map_err(|error: PyErr| error.to_string())
        });
        let next = next.unwrap_or_else(|| Err("the interpreter is exiting".to_owned()));
        next.map_err(|text| ArrowError::ExternalError(text.replace('\0', "\\0").into())).transpose()
    }
}

impl Drop for Outgoing {
    /// Without the GIL the iterator would live on, and its query with it, until the module is next called.
    fn drop(&mut self) {
        Python::try_attach(|_| drop(self.0.take()));
    }
}

/// A stream of the batches that an iterator gives, which have the columns of `like`.
#[pyfunction]
pub fn export_batches<'py>(like: &Table, tables: Bound<'py, PyIterator>) -> PyResult<Bound<'py, PyCapsule>> {
    export_stream(tables.py(), like.schema.clone(), Outgoing(Some(tables.unbind())))
}
