//! Between Arrow arrays and [`Value`]s.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::*;

use super::types::LeafType;
use super::value::Value;
use super::variant;
use crate::error::{Result, error};

/// Calls `$then!` with the Arrow type of a column type that is stored as a whole number.
macro_rules! with_whole_type {
    ($ty:expr, $then:ident, $($other:pat => $otherwise:expr),+ $(,)?) => {
        match $ty {
            LeafType::Int8 => $then!(Int8Type),
            LeafType::Int16 => $then!(Int16Type),
            LeafType::Int32 => $then!(Int32Type),
            LeafType::Int64 => $then!(Int64Type),
            LeafType::UInt8 => $then!(UInt8Type),
            LeafType::UInt16 => $then!(UInt16Type),
            LeafType::UInt32 => $then!(UInt32Type),
            LeafType::UInt64 => $then!(UInt64Type),
            LeafType::Decimal { .. } => $then!(Decimal128Type),
            LeafType::Date => $then!(Date32Type),
            LeafType::Time | LeafType::TimeTz => $then!(Time64MicrosecondType),
            LeafType::TimeNs => $then!(Time64NanosecondType),
            LeafType::Timestamp(TimeUnit::Second) => $then!(TimestampSecondType),
            LeafType::Timestamp(TimeUnit::Millisecond) => $then!(TimestampMillisecondType),
            LeafType::Timestamp(TimeUnit::Microsecond) | LeafType::TimestampTz => $then!(TimestampMicrosecondType),
            LeafType::Timestamp(TimeUnit::Nanosecond) | LeafType::TimestampTzNs => $then!(TimestampNanosecondType),
            $($other => $otherwise),+
        }
    };
}

fn whole(int: impl Into<i128>) -> Value<'static> {
    Value::Int(int.into())
}

/// The value at `row` of an array of type `ty.arrow()`; `None` for NULL.
pub fn value_at(array: &dyn Array, ty: LeafType, row: usize) -> Option<Value<'_>> {
    macro_rules! read {
        ($arrow:ty) => {
            whole(array.as_primitive_opt::<$arrow>()?.value(row))
        };
    }
    if array.is_null(row) {
        return None;
    }
    Some(with_whole_type!(ty, read,
        LeafType::Boolean => whole(array.as_boolean_opt()?.value(row)),
        LeafType::Float32 => Value::Float(array.as_primitive_opt::<Float32Type>()?.value(row).into()),
        LeafType::Float64 => Value::Float(array.as_primitive_opt::<Float64Type>()?.value(row)),
        LeafType::Int128 | LeafType::UInt128 => Value::Wide(array.as_primitive_opt::<Decimal256Type>()?.value(row)),
        LeafType::Interval => Value::Interval(array.as_primitive_opt::<IntervalMonthDayNanoType>()?.value(row)),
        LeafType::Variant => variant::value_at(array, row)?,
        LeafType::Varchar | LeafType::Json => Value::Text(array.as_string_view_opt()?.value(row).into()),
        LeafType::Blob | LeafType::Geometry => Value::Bytes(array.as_binary_opt::<i32>()?.value(row).into()),
        LeafType::Uuid => Value::Bytes(array.as_fixed_size_binary_opt()?.value(row).into()),
    ))
}

/// The least and greatest value that is neither NULL nor NaN, and whether there is a NaN.
pub fn extremes(array: &dyn Array, ty: LeafType) -> (Option<(Value<'_>, Value<'_>)>, bool) {
    use arrow::compute as kernels;

    let mut has_nan = false;
    let mut floats = |floats: &mut dyn Iterator<Item = f64>| {
        let numbers = floats.filter(|float| {
            has_nan |= float.is_nan();
            !float.is_nan()
        });
        let (min, max) = numbers.map(|float| (float, float)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        Some((Value::Float(min), Value::Float(max)))
    };
    macro_rules! by {
        ($array:expr, $min:path, $max:path, $value:expr) => {
            $array.and_then(|array| Some(($value($min(array)?), $value($max(array)?))))
        };
    }
    macro_rules! scan {
        ($arrow:ty) => {
            by!(array.as_primitive_opt::<$arrow>(), kernels::min, kernels::max, whole)
        };
    }
    fn text(text: &str) -> Value<'_> {
        Value::Text(text.into())
    }
    fn bytes(bytes: &[u8]) -> Value<'_> {
        Value::Bytes(bytes.into())
    }
    let extremes = with_whole_type!(ty, scan,
        LeafType::Boolean => by!(array.as_boolean_opt(), kernels::min_boolean, kernels::max_boolean, whole),
        LeafType::Float32 => array.as_primitive_opt::<Float32Type>().and_then(|a| floats(&mut a.iter().flatten().map(f64::from))),
        LeafType::Float64 => array.as_primitive_opt::<Float64Type>().and_then(|a| floats(&mut a.iter().flatten())),
        LeafType::Int128 | LeafType::UInt128 | LeafType::Interval | LeafType::Geometry | LeafType::Variant => None,
        LeafType::Varchar | LeafType::Json => by!(array.as_string_view_opt(), kernels::min_string_view, kernels::max_string_view, text),
        LeafType::Blob => by!(array.as_binary_opt::<i32>(), kernels::min_binary, kernels::max_binary, bytes),
        LeafType::Uuid => by!(array.as_fixed_size_binary_opt(), kernels::min_fixed_size_binary, kernels::max_fixed_size_binary, bytes),
    );
    (extremes, has_nan)
}

/// An array of type `ty.arrow()` holding `values`. Stops at the first error.
pub fn build<'a>(ty: LeafType, values: impl ExactSizeIterator<Item = Result<Option<Value<'a>>>>) -> Result<ArrayRef> {
    let rows = values.len();
    let misfit = |value: &Value<'_>| error!(Invalid, "{} is not a value of type {ty}", value.described());
    macro_rules! fill {
        ($builder:expr, $pattern:pat => $native:expr) => {{
            let mut builder = $builder;
            for value in values {
                match &value? {
                    None => builder.append_null(),
                    Some(value @ $pattern) => builder.append_value($native.ok_or_else(|| misfit(value))?),
                    Some(other) => return Err(misfit(other)),
                }
            }
            Arc::new(builder.finish()) as ArrayRef
        }};
    }
    fn narrow<T: TryFrom<i128>>(int: i128) -> Option<T> {
        int.try_into().ok()
    }
    macro_rules! fill_whole {
        ($arrow:ty) => {
            fill!(PrimitiveBuilder::<$arrow>::with_capacity(rows).with_data_type(ty.arrow()), Value::Int(int) => narrow(*int))
        };
    }
    Ok(with_whole_type!(ty, fill_whole,
        LeafType::Boolean => fill!(BooleanBuilder::with_capacity(rows), Value::Int(int) => Some(*int != 0)),
        LeafType::Float32 => fill!(Float32Builder::with_capacity(rows), Value::Float(float) => Some(*float as f32)),
        LeafType::Float64 => fill!(Float64Builder::with_capacity(rows), Value::Float(float) => Some(*float)),
        LeafType::Int128 | LeafType::UInt128 => {
            fill!(Decimal256Builder::with_capacity(rows).with_data_type(ty.arrow()), Value::Wide(int) => Some(*int))
        },
        LeafType::Interval => fill!(IntervalMonthDayNanoBuilder::with_capacity(rows), Value::Interval(span) => Some(*span)),
        LeafType::Variant => variant::build(values.collect::<Result<_>>()?)?,
        LeafType::Varchar | LeafType::Json => {
            let block = (rows * 32).clamp(32, 1 << 20) as u32;
            fill!(StringViewBuilder::with_capacity(rows).with_fixed_block_size(block), Value::Text(text) => Some(text))
        },
        LeafType::Blob | LeafType::Geometry => fill!(BinaryBuilder::with_capacity(rows, 0), Value::Bytes(bytes) => Some(bytes)),
        LeafType::Uuid => {
            let mut builder = FixedSizeBinaryBuilder::with_capacity(rows, 16);
            for value in values {
                match value? {
                    None => builder.append_null(),
                    Some(Value::Bytes(bytes)) => builder.append_value(bytes)?,
                    Some(other) => return Err(misfit(&other)),
                }
            }
            Arc::new(builder.finish())
        },
    ))
}
