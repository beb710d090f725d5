//! Arrow's rows as they come from another library's data frames, and go to them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, DurationMicrosecondArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, IntervalMonthDayNano, IntervalMonthDayNanoType, Schema, SchemaRef};

use crate::common::stack;
use crate::error::{Error, Result, bail, error};
use crate::format::coerce::Coercion;
use crate::format::column::{ColumnType, described};
use crate::format::limits::TYPE_DEPTH;
use crate::format::nested::Parts;
use crate::format::types::LeafType;
use crate::format::value::{Value, infinity};
use crate::format::{arrays, batches, variant};

fn blame(field: &Field, error: Error) -> Error {
    error.context(format_args!("column {:?}", field.name()))
}

/// The name in SQL of a column's type.
pub fn type_name(field: &Field) -> String {
    ColumnType::from_field(field).map_or_else(|| field.data_type().to_string(), |ty| ty.to_string())
}

/// Refuses types that lie deeper than any table's.
pub fn check_depth(schema: &Schema) -> Result<()> {
    // A map takes two levels of Arrow's.
    match schema.fields().iter().find(|field| batches::depth(field) > 2 * TYPE_DEPTH + 1) {
        Some(field) => Err(blame(field, error!(Invalid, "its type is nested more than {TYPE_DEPTH} deep"))),
        None => Ok(()),
    }
}

/// About the bytes that a batch's values would take inlined, and rather less.
pub fn value_bytes(batch: &RecordBatch) -> usize {
    batches::value_bytes(batch)
}

/// The rows in buffers of their own. The cache keeps inlined rows as they came, and a data frame can be changed in place.
pub fn copied(batch: &RecordBatch) -> Result<RecordBatch> {
    batches::compact(batch.schema_ref(), &[batch])
}

/// The rows as a table would hold them, so that a query means the same for both.
pub(super) fn in_lake_types(schema: &Schema, given: &[RecordBatch]) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    let of_field = |field: &FieldRef| {
        let ty = ColumnType::from_field(field);
        ty.ok_or_else(|| blame(field, error!(Unsupported, "{} is not supported", described(field.data_type()))))
    };
    let types: Vec<_> = schema.fields().iter().map(of_field).collect::<Result<_>>()?;
    let fields = types.iter().zip(schema.fields()).map(|(ty, field)| ty.field(field.name(), true));
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    let convert = |batch: &RecordBatch| {
        let columns = types.iter().zip(schema.fields()).zip(batch.columns());
        let columns = columns
            .map(|((ty, field), array)| ty.coerce(array, Coercion::Lossless).map_err(|error| blame(field, error)));
        batches::new(schema.clone(), columns.collect::<Result<_>>()?, batch.num_rows())
    };
    let converted = stack::with(batches::stack_for(&schema), || given.iter().map(convert).collect::<Result<_>>())?;
    Ok((schema, converted))
}

/// The rows without the types that data frames lack. An interval becomes a duration, a 128-bit integer a decimal, a variant
/// JSON text, and a type with an extension name its storage. A value that this would change is an error.
pub fn in_plain_types(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns = columns.map(|(field, array)| plain(field, array).map_err(|error| blame(field, error)));
    let (fields, columns): (Vec<_>, _) =
        stack::with(batches::stack_for(batch.schema_ref()), || columns.collect::<Result<_>>())?;
    batches::new(Arc::new(Schema::new(fields)), columns, batch.num_rows())
}

fn plain(field: &Field, array: &ArrayRef) -> Result<(Field, ArrayRef)> {
    let array = match LeafType::from_field(field) {
        Some(LeafType::Variant) => variant::to_json(array)?,
        Some(LeafType::Int128 | LeafType::UInt128) => {
            let exactly = CastOptions { safe: false, ..CastOptions::default() };
            cast_with_options(array, &DataType::Decimal128(38, 0), &exactly)?
        }
        Some(ty) if has_infinity(array, ty) => bail!(Invalid, "a data frame has no infinite times; cast it to VARCHAR"),
        _ if let Some(spans) = array.as_primitive_opt::<IntervalMonthDayNanoType>() => {
            let micros = spans.iter().map(|span| span.map(duration).transpose());
            Arc::new(micros.collect::<Result<DurationMicrosecondArray>>()?)
        }
        _ if let Some(Parts { frame, fields, children }) = Parts::of(array)? => {
            let parts = fields.iter().zip(&children).map(|(field, child)| plain(field, child));
            let (fields, children) = parts.collect::<Result<_>>()?;
            frame.fill(fields, children)?
        }
        _ => array.clone(),
    };
    Ok((Field::new(field.name(), array.data_type().clone(), true), array))
}

fn has_infinity(array: &ArrayRef, ty: LeafType) -> bool {
    infinity(ty).is_some_and(|infinity| {
        matches!(arrays::extremes(array, ty).0, Some((Value::Int(least), Value::Int(most))) if least == -infinity || most == infinity)
    })
}

fn duration(span: IntervalMonthDayNano) -> Result<i64> {
    let micros = i128::from(span.days) * 86_400_000_000 + i128::from(span.nanoseconds / 1000);
    match i64::try_from(micros) {
        Ok(micros) if span.months == 0 && span.nanoseconds % 1000 == 0 => Ok(micros),
        _ => bail!(
            Invalid,
            "a data frame's durations cannot hold an interval of months, or one so long; cast it to VARCHAR"
        ),
    }
}
