//! Rows in memory, and each form in which Python can have them.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyList, PyTuple};
use rowlake::binding::{self, frames};
use rowlake::{Result, RowEncoder, TextFormat};

use crate::errors::{caught, detached, invalid, raise};
use crate::exit::CallingPython;
use crate::{capsules, output};

#[pyclass(frozen, module = "rowlake._native")]
pub struct Table {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

impl Table {
    fn cells(&self) -> Result<Vec<Vec<Option<String>>>> {
        let encoder = RowEncoder::new(TextFormat::Csv, &self.schema);
        Ok(self.batches.iter().map(|batch| encoder.cells(batch)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn values<'py>(&self, py: Python<'py>, index: usize) -> PyResult<Vec<Bound<'py, PyAny>>> {
        if index >= self.schema.fields().len() {
            return Err(raise(invalid(format!("there is no column {index}"))));
        }
        let _calling = CallingPython::begin(py)?;
        let mut values = Vec::with_capacity(self.__len__());
        let read = || self.batches.iter().try_for_each(|batch| output::extend(py, &mut values, batch, index));
        caught(read).map_err(raise)?.map(|()| values)
    }
}

#[pymethods]
impl Table {
    fn __len__(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// Each column's name, and its type's in SQL.
    fn columns(&self) -> Vec<(&str, String)> {
        self.schema.fields().iter().map(|field| (field.name().as_str(), frames::type_name(field))).collect()
    }

    /// The same rows in tables of one batch, of up to so many rows each.
    fn split(&self, rows: std::num::NonZeroUsize) -> Vec<Self> {
        let parts = self.batches.iter().flat_map(|batch| {
            let starts = (0..batch.num_rows()).step_by(rows.get());
            starts.map(move |start| batch.slice(start, rows.get().min(batch.num_rows() - start)))
        });
        parts.map(|batch| Self { schema: self.schema.clone(), batches: vec![batch] }).collect()
    }

    fn head(&self, mut rows: usize) -> Self {
        let first = |batch: &RecordBatch| {
            let part = batch.slice(0, rows.min(batch.num_rows()));
            rows -= part.num_rows();
            part
        };
        Self { schema: self.schema.clone(), batches: self.batches.iter().map(first).collect() }
    }

    fn select(&self, py: Python<'_>, columns: Vec<usize>) -> PyResult<Self> {
        detached(py, || {
            let batches = self.batches.iter().map(|batch| Ok(batch.project(&columns)?)).collect::<Result<_>>()?;
            Ok(Self { schema: self.schema.project(&columns)?.into(), batches })
        })
    }

    fn column<'py>(&self, py: Python<'py>, index: usize) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.values(py, index)
    }

    fn rows<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let columns = (0..self.schema.fields().len()).map(|index| self.values(py, index));
        let columns: Vec<_> = columns.collect::<PyResult<_>>()?;
        let rows = (0..self.__len__()).map(|row| PyTuple::new(py, columns.iter().map(|column| &column[row])));
        PyList::new(py, rows.collect::<PyResult<Vec<_>>>()?)
    }

    /// Each value's text, or `None`.
    fn texts(&self, py: Python<'_>) -> PyResult<Vec<Vec<Option<String>>>> {
        detached(py, || self.cells())
    }

    fn grid(&self, py: Python<'_>) -> PyResult<String> {
        detached(py, || Ok(binding::grid(&self.schema, self.cells()?)))
    }

    /// Without the types that data frames lack.
    fn plain(&self, py: Python<'_>) -> PyResult<Self> {
        detached(py, || {
            let schema = frames::in_plain_types(&RecordBatch::new_empty(self.schema.clone()))?.schema();
            Ok(Self { schema, batches: self.batches.iter().map(frames::in_plain_types).collect::<Result<_>>()? })
        })
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        capsules::export_schema(py, &self.schema)
    }

    /// The protocol lets a producer keep its own schema.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        capsules::export_stream(py, self.schema.clone(), self.batches.clone().into_iter().map(Ok))
    }

    fn array<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        capsules::export_array(py, detached(py, || Ok(arrow::compute::concat_batches(&self.schema, &self.batches)?))?)
    }
}
