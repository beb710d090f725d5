//! Making batches, and what they take: their bytes, their stack, and buffers of their own.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};

use super::nested::Parts;
use super::reshape;
use crate::common::stack;
use crate::error::Result;

/// A batch that may have no columns.
pub fn new(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

/// The bytes that a batch's own values take, not counting the rest of any buffer that it shares.
pub fn value_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|array| array_bytes(array)).sum()
}

pub fn array_bytes(array: &dyn Array) -> usize {
    let span = |offsets: &[i32]| (offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize);
    let within = |offsets: &[i32], values: &dyn Array| {
        4 * array.len() + array_bytes(&values.slice(span(offsets).0, span(offsets).1))
    };
    match array.data_type() {
        DataType::Utf8View => 16 * array.len() + array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => 16 * array.len() + array.as_binary_view().total_buffer_bytes_used(),
        DataType::Binary => 4 * array.len() + span(array.as_binary::<i32>().value_offsets()).1,
        DataType::FixedSizeBinary(width) => *width as usize * array.len(),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|child| array_bytes(child)).sum(),
        DataType::List(_) => within(array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
        DataType::Map(..) => within(array.as_map().offsets(), array.as_map().entries()),
        other => other.primitive_width().unwrap_or(1) * array.len(),
    }
}

/// How deep containers lie within each other.
pub fn depth(field: &FieldRef) -> usize {
    if field.data_type().is_nested() { 1 + reshape::children(field).iter().map(depth).max().unwrap_or(0) } else { 0 }
}

/// The stack that Arrow's kernels need for rows of a schema, beyond the usual.
pub fn stack_for(schema: &Schema) -> usize {
    stack::for_nesting(schema.fields().iter().map(depth).max().unwrap_or(0))
}

/// An array whose strings no longer point into buffers that it shares.
fn unshared(array: ArrayRef) -> Result<ArrayRef> {
    if let Some(Parts { frame, fields, children }) = Parts::of(&array)? {
        let children = children.into_iter().map(unshared).collect::<Result<_>>()?;
        // The parts of any kind of list make a plain one.
        return Ok(arrow::compute::cast(
            &frame.fill(fields.iter().map(|field| (**field).clone()).collect(), children)?,
            array.data_type(),
        )?);
    }
    Ok(match (array.as_string_view_opt(), array.as_binary_view_opt()) {
        (Some(views), _) if !views.data_buffers().is_empty() => Arc::new(views.gc()),
        (_, Some(views)) if !views.data_buffers().is_empty() => Arc::new(views.gc()),
        _ => array,
    })
}

/// The batches as one, in buffers of its own, so that keeping it keeps nothing larger alive.
pub fn compact(schema: &SchemaRef, batches: &[&RecordBatch]) -> Result<RecordBatch> {
    let column = |index: usize| {
        let parts: Vec<&dyn Array> = batches.iter().map(|batch| batch.column(index).as_ref()).collect();
        let joined = match parts[..] {
            [only] => arrow::compute::take(only, &UInt32Array::from_iter_values(0..only.len() as u32), None)?,
            _ => arrow::compute::concat(&parts)?,
        };
        unshared(joined)
    };
    let columns = stack::with(stack_for(schema), || (0..schema.fields().len()).map(column).collect::<Result<_>>())?;
    new(schema.clone(), columns, batches.iter().map(|batch| batch.num_rows()).sum())
}
