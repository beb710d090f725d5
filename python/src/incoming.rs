//! Taking another library's rows without a copy, by the Arrow PyCapsule interface.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, stream};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use rowlake::binding::frames;
use rowlake::datafusion::error::DataFusionError;
use rowlake::datafusion::execution::SendableRecordBatchStream;
use rowlake::datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use rowlake::{Batches, Error, Result};

use crate::errors::{caught, detached, invalid};
use crate::exit::CallingPython;
use crate::foreign::Foreign;

/// Well above what a write can inline, in whatever types it comes.
const COPIED_BYTES: usize = 16 << 20;

/// Another library's rows.
pub struct Incoming {
    schema: SchemaRef,
    /// `None` once it has ended.
    reader: Option<Foreign>,
}

pub fn import(rows: &Bound<'_, PyAny>) -> PyResult<Incoming> {
    let (py, _calling) = (rows.py(), CallingPython::begin(rows.py())?);
    let export = rows.getattr(intern!(py, "__arrow_c_stream__"))?;
    let mut reader = Foreign::take(&export.call0()?.cast_into::<PyCapsule>()?)?;
    detached(py, || {
        let schema = reader.schema().map_err(unreadable)?;
        frames::check_depth(&schema)?;
        Ok(Incoming { schema: schema.into(), reader: Some(reader) })
    })
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    invalid(format!("reading an Arrow stream of rows: {cause}"))
}

impl Incoming {
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// It may run Python code, and wait for anything.
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        let next = caught(|| self.reader.as_mut()?.next(&self.schema).transpose())
            .map_err(unreadable)?
            .transpose()
            .map_err(unreadable)?;
        self.reader.take_if(|_| next.is_none());
        Ok(next)
    }

    /// Reads to the end, or until the batches have more than so many bytes. If they are few they are copied.
    pub fn read(&mut self, py: Python<'_>, most_bytes: usize) -> PyResult<Vec<RecordBatch>> {
        let _calling = CallingPython::begin(py)?;
        let (mut batches, mut bytes) = (Vec::new(), 0);
        while bytes <= most_bytes
            && let Some(batch) = detached(py, || self.next())?
        {
            bytes += frames::value_bytes(&batch);
            batches.push(batch);
            py.check_signals()?;
        }
        if bytes > COPIED_BYTES {
            return Ok(batches);
        }
        detached(py, || batches.iter().map(frames::copied).collect())
    }

    /// The rows for a write, and how many they are, or more. A long stream is read as it is written.
    pub fn into_batches(mut self, py: Python<'_>) -> PyResult<(Batches, usize)> {
        let (mut head, schema) = (self.read(py, COPIED_BYTES)?, self.schema());
        if self.reader.is_none() {
            if head.is_empty() {
                // Its columns are still checked.
                head.push(RecordBatch::new_empty(schema));
            }
            let count = head.iter().map(RecordBatch::num_rows).sum();
            return Ok((head.into(), count));
        }
        let rest = stream::try_unfold(self, async |mut rest| {
            let next = tokio::task::spawn_blocking(|| Ok::<_, Error>(rest.next()?.map(|batch| (batch, rest))));
            next.await.map_err(Error::from).flatten().map_err(|error| DataFusionError::External(error.into()))
        });
        let all: SendableRecordBatchStream =
            Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter(head).map(Ok).chain(rest)));
        Ok((all.into(), usize::MAX))
    }
}
