//! Casts. They convert as an insert does, by quicker ways for the common ones.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, StringViewArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options, concat};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, TimeUnit};

use super::calendar::{Clock, of_ticks};
use crate::error::{Result, error};
use crate::format::coerce::{self, Coercion};
use crate::format::column::ColumnType;
use crate::format::types::LeafType::{self, *};
use crate::format::{text, variant};

fn by_arrow(values: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// `from` is the values' type if that is not nested.
pub fn convert(values: &ArrayRef, from: Option<LeafType>, to: &ColumnType) -> Result<ArrayRef> {
    match (from, to.leaf()) {
        _ if values.data_type().is_null() => Ok(new_null_array(&to.arrow(), values.len())),
        (None, Some(Varchar)) if !variant::is_storage(values.data_type()) => nested_as_text(values),
        (Some(from), Some(leaf)) if let Some(Ok(converted)) = quickly(values, from, leaf) => Ok(converted),
        (Some(from @ Varchar), Some(leaf @ (Interval | Date))) => match to.coerce(values, Coercion::Assignment) {
            Err(_) if values.len() > 1 => each_alone(values, |value| convert(value, Some(from), to)),
            // Arrow reads a few more spellings, such as `1 nanosecond`.
            converted => converted.or_else(|error| by_arrow(values, &leaf.arrow()).map_err(|_| error)),
        },
        (Some(Int32 | Int64), Some(Timestamp(TimeUnit::Microsecond) | TimestampTz)) => {
            let seconds = Timestamp(TimeUnit::Second);
            convert(&of_ticks(by_arrow(values, &DataType::Int64)?.as_primitive(), seconds)?, Some(seconds), to)
        }
        (Some(from), Some(leaf))
            if !coerce::is_allowed(from, leaf, Coercion::Assignment) && ![from, leaf].contains(&Variant) =>
        {
            by_arrow(values, &leaf.arrow())
                .map_err(|_| error!(Invalid, "a value of type {from} cannot be cast to {to}"))
        }
        (Some(from @ (TimeTz | UInt128)), Some(Varchar)) => spelled(values, &from.into()),
        _ => to.coerce(values, Coercion::Assignment),
    }
}

/// NULL for each value that does not convert.
pub fn try_convert(values: &ArrayRef, from: Option<LeafType>, to: &ColumnType) -> Result<ArrayRef> {
    if let (Some(texts), Some(leaf)) = (values.as_string_view_opt(), to.leaf().filter(|leaf| leaf.is_number())) {
        let parsed = crate::format::arrays::build(
            leaf,
            texts.iter().map(|given| Ok(given.and_then(|given| text::parse(given, leaf)))),
        );
        return parsed.map(coerce::with_one_nan);
    }
    let or_null = |value: &ArrayRef| Ok(convert(value, from, to).unwrap_or_else(|_| new_null_array(&to.arrow(), 1)));
    convert(values, from, to).or_else(|_| each_alone(values, or_null))
}

fn each_alone(values: &ArrayRef, convert: impl Fn(&ArrayRef) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let each = (0..values.len()).map(|row| convert(&values.slice(row, 1))).collect::<Result<Vec<_>>>()?;
    Ok(concat(&Vec::from_iter(each.iter().map(AsRef::as_ref)))?)
}

fn nested_as_text(values: &ArrayRef) -> Result<ArrayRef> {
    match ColumnType::from_field(&arrow::datatypes::Field::new("", values.data_type().clone(), true)) {
        Some(ty) => spelled(&ty.coerce(values, Coercion::Assignment)?, &ty),
        None => by_arrow(values, &DataType::Utf8View),
    }
}

fn spelled(values: &ArrayRef, ty: &ColumnType) -> Result<ArrayRef> {
    let text = |row| ty.value_at(values, row).map(|value| text::nested::format(&value, ty));
    Ok(Arc::new(StringViewArray::from_iter((0..values.len()).map(text))))
}

/// `None` if there is no quicker way. After an error the general way says which value it was.
fn quickly(values: &ArrayRef, from: LeafType, to: LeafType) -> Option<Result<ArrayRef>> {
    let (given, wanted) = (values.data_type(), &to.arrow());
    let is_exact = |ty: LeafType| ty.exact_range().is_some();
    Some(match (from, to) {
        (Decimal { .. }, _) if wanted.is_integer() => {
            by_arrow(values, &DataType::Decimal128(38, 0)).and_then(|whole| by_arrow(&whole, wanted))
        }
        _ if is_exact(from) && is_exact(to) => by_arrow(values, wanted),
        (_, Varchar | Float32 | Float64) if given.is_integer() => by_arrow(values, wanted),
        (Float64, _) if wanted.is_integer() => {
            by_arrow(&values.as_primitive_opt::<Float64Type>()?.unary::<_, Float64Type>(f64::round_ties_even), wanted)
        }
        // What Arrow does not read, such as `1.5` or ` 1`, goes the general way.
        (Varchar, _) if wanted.is_integer() => by_arrow(values, wanted),
        (Varchar, Float64) => by_arrow(values, wanted)
            .ok()
            .filter(|floats| floats.as_primitive::<Float64Type>().values().iter().all(|float| float.is_finite()))
            .map(Ok)?,
        (Decimal { .. }, Float64) => Ok(Arc::new(doubles(values.as_primitive_opt()?, from.scale()))),
        _ => {
            let convert = Clock::of(from)?.converter(Clock::of(to)?)?;
            let ticks = by_arrow(values, &DataType::Int64)
                .ok()
                .filter(|_| *given != DataType::Date64 && given.is_temporal())?;
            // A zone only says how to show an instant, and its type does not say the unit.
            LeafType::of_exact(given).filter(|own| *own == from)?;
            of_ticks(
                &ticks
                    .as_primitive::<Int64Type>()
                    .try_unary::<_, Int64Type, ()>(|tick| convert(tick).ok_or(()))
                    .ok()?,
                to,
            )
        }
    })
}

/// The nearest double to each. One division gives that while both of its operands are exact.
fn doubles(decimals: &arrow::array::PrimitiveArray<Decimal128Type>, scale: u32) -> Float64Array {
    let unit = 10f64.powi(scale as i32);
    decimals.unary(|value| match i64::try_from(value) {
        Ok(small) if small.unsigned_abs() < 1 << 53 && scale <= 22 => small as f64 / unit,
        _ => format!("{value}e-{scale}").parse().unwrap_or(f64::NAN),
    })
}
