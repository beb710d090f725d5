//! Turning the values that a writer brings into a column's type.
//!
//! Every write passes through here before it is inlined or sent to Parquet, so a value is accepted
//! or refused alike on both routes, and never first at the flush.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Float32Type, Float64Type, TimeUnit};

use super::types::ColumnType;
use super::value::{Value, in_range, infinity, rescale};
use super::{arrays, text};
use crate::error::{Error, Result, bail, error};

/// How far a value may be changed to fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coercion {
    /// Another width, unit or encoding of the same value. For batches that a program appends.
    Lossless,
    /// SQL's assignment: text is parsed, anything becomes text, surplus digits are rounded.
    Assignment,
}

/// `array` as a column of type `to`, or the reason that it does not fit.
pub fn array(array: &ArrayRef, to: ColumnType, coercion: Coercion) -> Result<ArrayRef> {
    if array.data_type() == &DataType::Null {
        return Ok(new_null_array(&to.arrow(), array.len()));
    }
    let (array, from) = native(array, to, coercion)?;
    if !allowed(from, to, coercion) {
        bail!(Invalid, "a value of type {from} does not fit type {to}");
    }
    let relabel = from.is_timestamp() && to.is_timestamp() && from.scale() == to.scale();
    let array = if from == to || relabel {
        retype(&array, &to.arrow())?
    } else if from.arrow().is_integer() && to.arrow().is_integer() && fits(&array, from, to) {
        cast(&array, &to.arrow())?
    } else {
        let convert = |row| arrays::value_at(&array, from, row).map(|v| value(v, from, to, coercion)).transpose();
        arrays::build(to, (0..array.len()).map(convert))?
    };
    storable(array, to)
}

/// One value of type `from` as type `to`.
pub fn value(value: Value<'_>, from: ColumnType, to: ColumnType, coercion: Coercion) -> Result<Value<'_>> {
    if from == to {
        return Ok(value);
    }
    let converted = if allowed(from, to, coercion) { convert(&value, from, to) } else { None };
    match converted {
        None => Err(misfit(&value, from, to)),
        Some((_, false)) if coercion == Coercion::Lossless => {
            bail!(Invalid, "{} does not fit type {to} without losing digits", text::format(&value, from))
        }
        Some((converted, _)) => Ok(converted),
    }
}

fn misfit(value: &Value<'_>, from: ColumnType, to: ColumnType) -> Error {
    let shown: String = text::format(value, from).chars().take(80).collect();
    let quote = if from.is_number() { "" } else { "'" };
    error!(Invalid, "{quote}{shown}{quote} is not a value of type {to}")
}

fn allowed(from: ColumnType, to: ColumnType, coercion: Coercion) -> bool {
    use ColumnType::*;
    let moment = |ty: ColumnType| ty == Date || ty.is_timestamp();
    let countable = |ty: ColumnType| ty == Boolean || ty.is_number();
    match (from, to) {
        _ if from == to => true,
        (Varchar | Blob, Uuid) | (Uuid, Blob) => true,
        _ if coercion == Coercion::Lossless => {
            (from.is_number() && to.is_number() && (to.is_float() || !from.is_float()))
                || (moment(from) && to.is_timestamp())
        }
        (Varchar, _) | (_, Varchar) => true,
        (_, Time) => from.is_timestamp(),
        _ => (countable(from) && countable(to)) || (moment(from) && moment(to)),
    }
}

/// The converted value, and whether it is exactly the original.
fn convert(value: &Value<'_>, from: ColumnType, to: ColumnType) -> Option<(Value<'static>, bool)> {
    let by_text = |spelled: &str| text::parse(spelled, to).map(Value::into_owned);
    let (int, exact) = match *value {
        _ if to == ColumnType::Varchar => return Some((Value::Text(text::format(value, from).into()), true)),
        Value::Text(ref spelled) => return Some((by_text(spelled).or_else(|| zoned(spelled, to))?, true)),
        Value::Bytes(ref bytes) => return (bytes.len() == 16).then(|| (value.clone().into_owned(), true)),
        Value::Float(float) if to == ColumnType::Boolean => ((float != 0.0).into(), true),
        Value::Int(int) if to == ColumnType::Boolean => ((int != 0).into(), true),
        Value::Float(float) if to.is_float() => {
            let narrowed = if to == ColumnType::Float32 { f64::from(float as f32) } else { float };
            let exact = narrowed == float || float.is_nan();
            return (narrowed.is_finite() == float.is_finite()).then_some((Value::Float(narrowed), exact));
        }
        // A float's shortest spelling is the number that its writer meant.
        Value::Float(_) => return Some((by_text(&text::format(value, from))?, false)),
        Value::Int(int) if to.is_float() => {
            let Value::Float(float) = by_text(&format!("{int}e-{}", from.scale()))? else { return None };
            let exact = match from.scale() {
                0 => float as i128 == int,
                _ => text::parse(&text::format(&Value::Float(float), to), from).as_ref() == Some(value),
            };
            return Some((Value::Float(float), exact));
        }
        Value::Int(int) if infinity(from) == Some(int.abs()) => (infinity(to)? * int.signum(), true),
        Value::Int(int) => {
            let day = 86_400 * 10i128.pow(from.scale());
            match (from, to) {
                (ColumnType::Date, _) => rescale(int * day, 0, to.scale())?,
                (_, ColumnType::Date) => (int.div_euclid(day), false),
                (_, ColumnType::Time) => rescale(int.rem_euclid(day), from.scale(), to.scale())?,
                _ => rescale(int, from.scale(), to.scale())?,
            }
        }
    };
    in_range(int, to).then_some((Value::Int(int), exact))
}

/// A timestamp that names its zone, such as `2024-01-01 12:00:00 Europe/Paris`.
fn zoned(spelled: &str, to: ColumnType) -> Option<Value<'static>> {
    let instant = arrow::compute::kernels::cast_utils::string_to_datetime(&chrono::Utc, spelled).ok()?;
    let (int, _) = rescale(instant.timestamp_micros().into(), 6, to.scale())?;
    (to.is_timestamp() && in_range(int, to)).then_some(Value::Int(int))
}

/// The same values in the Arrow type of some column type, and that type.
fn native(array: &ArrayRef, to: ColumnType, coercion: Coercion) -> Result<(ArrayRef, ColumnType)> {
    let (array, ty) = match array.data_type() {
        DataType::Dictionary(_, values) => return native(&cast(array, values)?, to, coercion),
        DataType::RunEndEncoded(_, values) => return native(&cast(array, values.data_type())?, to, coercion),
        // A zone only says how to show an instant.
        DataType::Timestamp(unit, Some(_)) if *unit != TimeUnit::Microsecond => {
            (retype(array, &DataType::Timestamp(*unit, None))?, ColumnType::Timestamp(*unit))
        }
        DataType::Timestamp(_, Some(_)) => (retype(array, &ColumnType::TimestampTz.arrow())?, ColumnType::TimestampTz),
        DataType::Time64(TimeUnit::Nanosecond) => {
            let micros = cast(array, &ColumnType::Time.arrow())?;
            if coercion == Coercion::Lossless && &cast(&micros, array.data_type())? != array {
                bail!(Invalid, "times in nanoseconds do not fit type {to} without losing digits");
            }
            (micros, ColumnType::Time)
        }
        other => match ColumnType::from_arrow(other) {
            Some(ty) => (array.clone(), ty),
            None if coercion == Coercion::Assignment && (other.is_decimal() || to == ColumnType::Varchar) => {
                (cast(array, &DataType::Utf8)?, ColumnType::Varchar)
            }
            None => bail!(Invalid, "a value of Arrow type {other} does not fit type {to}"),
        },
    };
    Ok((cast(&array, &ty.arrow())?, ty))
}

fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if array.data_type() == to {
        return Ok(array.clone());
    }
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// The same numbers under another type. Arrow's cast would shift timestamps between zones.
fn retype(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if array.data_type() == to {
        return Ok(array.clone());
    }
    Ok(arrow::array::make_array(array.to_data().into_builder().data_type(to.clone()).build()?))
}

fn fits(array: &ArrayRef, from: ColumnType, to: ColumnType) -> bool {
    match arrays::extremes(array, from).0 {
        Some((Value::Int(min), Value::Int(max))) => in_range(min, to) && in_range(max, to),
        _ => true,
    }
}

/// Refuses what Arrow can hold and the format cannot, and gives every NaN the same bits: text
/// keeps no sign or payload of a NaN, and DataFusion orders by them.
fn storable(array: ArrayRef, ty: ColumnType) -> Result<ArrayRef> {
    macro_rules! one_nan {
        ($arrow:ty, $nan:expr) => {
            match array.as_primitive_opt::<$arrow>() {
                Some(floats) if floats.values().iter().any(|float| float.is_nan()) => {
                    Arc::new(floats.unary::<_, $arrow>(|float| if float.is_nan() { $nan } else { float }))
                }
                _ => array,
            }
        };
    }
    let bounded = matches!(ty, ColumnType::Decimal { .. } | ColumnType::Time) || infinity(ty).is_some();
    // Coarse timestamps have a gap between their last finite value and infinity.
    let has_gap = ty.is_timestamp() && ty.scale() < 6;
    if has_gap || (bounded && !fits(&array, ty, ty)) {
        for value in (0..array.len()).filter_map(|row| arrays::value_at(&array, ty, row)) {
            if matches!(value, Value::Int(int) if !in_range(int, ty)) {
                bail!(Invalid, "{} is outside the range of type {ty}", text::format(&value, ty));
            }
        }
    }
    Ok(match ty {
        ColumnType::Float32 => one_nan!(Float32Type, f32::NAN),
        ColumnType::Float64 => one_nan!(Float64Type, f64::NAN),
        _ => array,
    })
}

#[cfg(test)]
mod tests {
    use arrow::array::*;

    use super::Coercion::*;
    use super::*;

    fn coerced(source: impl Array + 'static, to: ColumnType, coercion: Coercion) -> Option<String> {
        let result = array(&(Arc::new(source) as ArrayRef), to, coercion).ok()?;
        assert_eq!(result.data_type(), &to.arrow());
        Some(text::format(&arrays::value_at(&result, to, 0).unwrap(), to))
    }

    #[test]
    fn lossless_takes_only_the_same_value() {
        let instant = |nanos| TimestampNanosecondArray::from(vec![nanos]).with_timezone("+05:00");
        assert_eq!(coerced(Int64Array::from(vec![127]), ColumnType::Int8, Lossless).unwrap(), "127");
        assert_eq!(coerced(Int64Array::from(vec![128]), ColumnType::Int8, Lossless), None);
        assert_eq!(coerced(Int64Array::from(vec![3]), ColumnType::Float64, Lossless).unwrap(), "3.0");
        assert_eq!(coerced(Int64Array::from(vec![(1 << 53) + 1]), ColumnType::Float64, Lossless), None);
        assert_eq!(coerced(Float64Array::from(vec![1.0]), ColumnType::Int64, Lossless), None);
        assert_eq!(coerced(StringArray::from(vec!["1"]), ColumnType::Int64, Lossless), None);
        assert_eq!(coerced(instant(1000), ColumnType::TimestampTz, Lossless).unwrap(), "1970-01-01 00:00:00.000001+00");
        assert_eq!(coerced(instant(1001), ColumnType::TimestampTz, Lossless), None);
    }

    #[test]
    fn assignment_parses_and_rounds() {
        let money = ColumnType::Decimal { precision: 20, scale: 10 };
        assert_eq!(coerced(Float64Array::from(vec![2.5]), ColumnType::Int32, Assignment).unwrap(), "3");
        assert_eq!(coerced(Float64Array::from(vec![123456789.1]), money, Assignment).unwrap(), "123456789.1000000000");
        assert_eq!(coerced(Float64Array::from(vec![f64::NAN]), ColumnType::Int32, Assignment), None);
        assert_eq!(coerced(Float64Array::from(vec![1e300]), ColumnType::Float32, Assignment), None);
        assert_eq!(coerced(Int32Array::from(vec![1]), ColumnType::Date, Assignment), None);
        let paris = StringArray::from(vec!["2024-01-01 12:00:00 Europe/Paris"]);
        assert_eq!(coerced(paris, ColumnType::TimestampTz, Assignment).unwrap(), "2024-01-01 11:00:00+00");
    }

    #[test]
    fn values_that_the_format_cannot_hold_are_refused() {
        let seconds = ColumnType::Timestamp(TimeUnit::Second);
        let small = ColumnType::Decimal { precision: 2, scale: 0 };
        assert_eq!(coerced(TimestampSecondArray::from(vec![0, i64::MAX - 1, i64::MAX]), seconds, Lossless), None);
        assert_eq!(coerced(TimestampSecondArray::from(vec![i64::MAX]), seconds, Lossless).unwrap(), "infinity");
        assert_eq!(coerced(Time64MicrosecondArray::from(vec![-1]), ColumnType::Time, Lossless), None);
        assert_eq!(coerced(Date32Array::from(vec![i32::MIN]), ColumnType::Date, Lossless), None);
        assert_eq!(coerced(Decimal128Array::from(vec![100]).with_data_type(small.arrow()), small, Lossless), None);
    }
}
