//! Another library's ArrowArrayStream. The C interface is raw pointers, so this is the one file with unsafe code.
//!
//! Arrow's own reader would do, but that it refuses Polars' columns of NULLs.

#![expect(unsafe_code)]

use std::ffi::{CStr, c_int};

use arrow::array::{Array, ArrayData, RecordBatch, RecordBatchOptions, StructArray};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::error::{ArrowError, Result};
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow::ffi_stream::FFI_ArrowArrayStream;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::capsules::STREAM;

pub struct Foreign(FFI_ArrowArrayStream);

type Callback<T> = Option<unsafe extern "C" fn(*mut FFI_ArrowArrayStream, *mut T) -> c_int>;

fn failure(message: impl Into<String>) -> ArrowError {
    ArrowError::CDataInterface(message.into())
}

impl Foreign {
    pub fn take(capsule: &Bound<'_, PyCapsule>) -> PyResult<Self> {
        let pointer = capsule.pointer_checked(Some(STREAM))?;
        // SAFETY: a capsule of this name holds a stream, which its consumer may move out. That leaves a released one behind.
        Ok(Self(unsafe { FFI_ArrowArrayStream::from_raw(pointer.cast().as_ptr()) }))
    }

    /// Has one of the stream's own callbacks fill an empty struct.
    fn ask<T>(&mut self, callback: Callback<T>, mut answer: T) -> Result<T> {
        let (Some(callback), Some(last_error), Some(_)) = (callback, self.0.get_last_error, self.0.release) else {
            return Err(failure("the stream has been read already"));
        };
        // SAFETY: the stream is not released, and no one else has it. An error's text lasts until its next call.
        unsafe {
            match callback(&mut self.0, &mut answer) {
                0 => Ok(answer),
                code => Err(match last_error(&mut self.0) {
                    text if text.is_null() => failure(format!("error {code}")),
                    text => failure(CStr::from_ptr(text).to_string_lossy()),
                }),
            }
        }
    }

    pub fn schema(&mut self) -> Result<Schema> {
        Schema::try_from(&self.ask(self.0.get_schema, FFI_ArrowSchema::empty())?)
    }

    /// The schema must be the stream's own.
    pub fn next(&mut self, schema: &SchemaRef) -> Result<Option<RecordBatch>> {
        let mut array = self.ask(self.0.get_next, FFI_ArrowArray::empty())?;
        if array.is_released() {
            return Ok(None);
        }
        let ty = DataType::Struct(schema.fields().clone());
        drop_buffers_of_nulls(&mut array, &ArrayData::new_empty(&ty));
        // SAFETY: the interface has each of a stream's arrays follow its schema.
        let rows = StructArray::from(unsafe { from_ffi_and_data_type(array, ty) }?);
        if rows.null_count() > 0 {
            return Err(failure("a whole row is NULL"));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        RecordBatch::try_new_with_options(schema.clone(), rows.into_parts().1, &options).map(Some)
    }
}

/// Polars counts one buffer for an array of the type Null, where the interface has none. `like` is of the array's type.
fn drop_buffers_of_nulls(array: &mut FFI_ArrowArray, like: &ArrayData) {
    if like.data_type().is_null() {
        array.n_buffers = 0;
    }
    for (index, like) in like.child_data().iter().enumerate().take(array.num_children()) {
        // SAFETY: an array that is not released has so many children, and they are its consumer's too.
        drop_buffers_of_nulls(unsafe { &mut **array.children.add(index) }, like);
    }
}
