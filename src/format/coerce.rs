//! Turning the values that a writer brings into a column's type.
//!
//! Every write passes through here before it is inlined or sent to Parquet, so a value is accepted
//! or refused alike on both routes, and never first at the flush.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, IntervalMonthDayNanoArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type, IntervalMonthDayNano, TimeUnit};

use super::column::ColumnType;
use super::document::{Document, Strictness};
use super::types::LeafType;
use super::value::{Value, in_range, in_wide_range, infinity, rescale};
use super::zones::Zone;
use super::{arrays, text, variant, wkb};
use crate::error::{Error, Result, bail, error, sqlstate};

/// How far a value may be changed to fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coercion {
    /// Another width, unit or encoding of the same value. For batches that a program appends.
    Lossless,
    /// SQL's assignment: text is parsed, anything becomes text, surplus digits are rounded.
    Assignment,
    /// Reading what is stored already, in the type that its column had then or that Parquet gave it.
    Stored,
}

/// `array` as a column of type `to`, or the reason that it does not fit.
pub fn array(array: &ArrayRef, to: LeafType, coercion: Coercion) -> Result<ArrayRef> {
    let (given, is_stored) = (array.data_type(), coercion == Coercion::Stored);
    if given == &DataType::Null || (is_stored && array.null_count() == array.len()) {
        return Ok(new_null_array(&to.arrow(), array.len()));
    }
    match to {
        LeafType::Variant => return variant::from_array(array),
        _ if coercion == Coercion::Assignment
            && (variant::is_storage(given) || (given.is_nested() && to == LeafType::Json)) =>
        {
            return of_documents(array, to);
        }
        _ if is_stored && *given == to.arrow() => return Ok(array.clone()),
        // DataFusion reads a binary column as text if a string column has its name now.
        LeafType::Blob | LeafType::Geometry if is_stored && given.is_string() => return cast(array, &to.arrow()),
        LeafType::Varchar | LeafType::Json if is_stored && given.is_binary() => return cast(array, &to.arrow()),
        LeafType::Date if coercion == Coercion::Lossless && matches!(given, DataType::Timestamp(_, Some(_))) => {
            bail!(Invalid, "an instant does not fit type {to}, since its day depends on a time zone")
        }
        LeafType::Interval if is_stored && *given == DataType::FixedSizeBinary(12) => {
            return Ok(unpack_intervals(array));
        }
        _ => {}
    }
    let (array, from) = native(array, to, coercion)?;
    if !is_allowed(from, to, coercion) {
        bail!(Invalid, "a value of type {from} does not fit type {to}");
    }
    let relabel = from.is_timestamp() && to.is_timestamp() && from.scale() == to.scale();
    let array = if (from == to || relabel) && to != LeafType::Interval {
        retype(&array, &to.arrow())?
    } else if from.arrow().is_integer()
        && ((is_stored && to.is_float()) || (to.arrow().is_integer() && fits(&array, from, to)))
    {
        cast(&array, &to.arrow())?
    } else {
        let convert = |row| arrays::value_at(&array, from, row).map(|v| value(v, from, to, coercion)).transpose();
        arrays::build(to, (0..array.len()).map(convert))?
    };
    if is_stored { Ok(array) } else { storable(array, to) }
}

/// Variants as values of a type, or nested values as JSON.
fn of_documents(array: &ArrayRef, to: LeafType) -> Result<ArrayRef> {
    let from = match variant::is_storage(array.data_type()) {
        true => LeafType::Variant.into(),
        false => ColumnType::from_field(&Field::new("", array.data_type().clone(), true)).ok_or_else(|| {
            error!(Invalid, "a value of {} does not fit type {to}", super::column::described(array.data_type()))
        })?,
    };
    documents(&from.coerce(array, Coercion::Stored)?, &from, &to.into(), Strictness::Exact, None)
}

/// Converts each value of an array as a [`Document`].
pub fn documents(
    array: &ArrayRef,
    from: &ColumnType,
    to: &ColumnType,
    strictness: Strictness,
    zone: Option<Zone>,
) -> Result<ArrayRef> {
    if (from.leaf(), to.leaf()) == (Some(LeafType::Json), Some(LeafType::Variant)) && strictness != Strictness::Lenient
    {
        return variant::from_json(array);
    }
    to.build((0..array.len()).map(|row| {
        let value = from.value_at(array, row);
        Ok(Document::typed(value.as_ref(), from)?.read(to, strictness, zone)?.map(Value::into_owned))
    }))
}

/// Parquet's intervals: months, days and milliseconds, each in four bytes.
fn unpack_intervals(packed: &ArrayRef) -> ArrayRef {
    let unpack = |bytes: &[u8]| {
        let [months, days, millis] = [0, 1, 2].map(|part| u32::from_le_bytes(bytes.as_chunks().0[part]));
        IntervalMonthDayNano::new(months.cast_signed(), days.cast_signed(), i64::from(millis) * 1_000_000)
    };
    Arc::new(IntervalMonthDayNanoArray::from_unary(packed.as_fixed_size_binary(), unpack))
}

/// One value of type `from` as type `to`.
pub fn value(value: Value<'_>, from: LeafType, to: LeafType, coercion: Coercion) -> Result<Value<'_>> {
    if from == to && to != LeafType::Interval {
        return Ok(value);
    }
    let converted = if is_allowed(from, to, coercion) { convert(&value, from, to) } else { None };
    match converted {
        None => Err(misfit(&value, from, to)),
        Some((_, false)) if coercion == Coercion::Lossless => {
            bail!(Invalid, "{} does not fit type {to} without losing digits", text::format(&value, from))
        }
        Some((converted, _)) => Ok(converted),
    }
}

fn misfit(value: &Value<'_>, from: LeafType, to: LeafType) -> Error {
    let shown: String = text::format(value, from).chars().take(80).collect();
    let quote = if from.is_number() { "" } else { "'" };
    let code = if from.is_number() { sqlstate::OUT_OF_RANGE } else { sqlstate::BAD_VALUE };
    error!(Invalid, "{quote}{shown}{quote} is not a value of type {to}").coded(code)
}

pub fn is_allowed(from: LeafType, to: LeafType, coercion: Coercion) -> bool {
    use LeafType::*;
    let moment = |ty: LeafType| ty == Date || ty.is_timestamp();
    let countable = |ty: LeafType| ty == Boolean || ty.is_number();
    match (from, to) {
        _ if from == to => true,
        (Varchar | Blob, Uuid) | (Uuid, Blob) | (Varchar, Json) | (Blob, Geometry) => true,
        _ if from.is_time() && to.is_time() => true,
        _ if coercion == Coercion::Lossless => {
            (from.is_number() && to.is_number())
                || (moment(from) && (to.is_timestamp() || (to == Date && !from.is_zoned())))
        }
        (Varchar, _) | (_, Varchar) => true,
        (_, Json) => countable(from),
        _ if to.is_time() => from.is_timestamp(),
        _ => (countable(from) && countable(to)) || (moment(from) && moment(to)),
    }
}

/// Whether a float is whole, and too small to be what some other integer was rounded to.
fn is_one_integer(float: f64, ty: LeafType) -> bool {
    let digits = if ty == LeafType::Float32 { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS };
    float.fract() == 0.0 && float.abs() < (1_u64 << digits) as f64
}

/// The converted value, and whether it is exactly the original.
fn convert(value: &Value<'_>, from: LeafType, to: LeafType) -> Option<(Value<'static>, bool)> {
    let by_text = |spelled: &str| text::parse(spelled, to).map(Value::into_owned);
    let (int, exact) = match *value {
        _ if matches!(to, LeafType::Varchar | LeafType::Json) => {
            return Some((Value::Text(text::format(value, from).into()), true));
        }
        Value::Items(_) => return None,
        Value::Interval(span) => {
            let (micros, exact) = rescale(span.nanoseconds.into(), 9, 6)?;
            return Some((
                Value::Interval(IntervalMonthDayNano { nanoseconds: (micros * 1000).try_into().ok()?, ..span }),
                exact,
            ));
        }
        Value::Wide(int) if to == LeafType::Boolean => ((int.to_i128() != Some(0)).into(), true),
        Value::Wide(int) => {
            let converted = by_text(&int.to_string())?;
            let exact = !matches!(converted, Value::Float(float) if format!("{float:.0}") != int.to_string());
            return Some((converted, exact));
        }
        Value::Int(int) if to.is_wide() => {
            return Some((by_text(&format!("{int}e-{}", from.scale()))?, rescale(int, from.scale(), 0)?.1));
        }
        Value::Float(float) if to.is_wide() => {
            return Some((by_text(&format!("{:.0}", float.round_ties_even()))?, is_one_integer(float, from)));
        }
        Value::Text(ref spelled) => return Some((text::cast(spelled, to)?.into_owned(), true)),
        Value::Bytes(ref bytes) => {
            return (to != LeafType::Uuid || bytes.len() == 16).then(|| (value.clone().into_owned(), true));
        }
        Value::Float(float) if to == LeafType::Boolean => ((float != 0.0).into(), true),
        Value::Int(int) if to == LeafType::Boolean => ((int != 0).into(), true),
        Value::Float(float) if to.is_float() => {
            let narrowed = if to == LeafType::Float32 { f64::from(float as f32) } else { float };
            let exact = narrowed == float || float.is_nan();
            return (narrowed.is_finite() == float.is_finite()).then_some((Value::Float(narrowed), exact));
        }
        // As in PostgreSQL and DuckDB, a float's half goes to the even integer.
        Value::Float(float) if to.arrow().is_integer() => {
            (float.is_finite().then_some(float.round_ties_even() as i128)?, is_one_integer(float, from))
        }
        // A float's shortest spelling is the number that its writer meant.
        Value::Float(_) => {
            let decimal = by_text(&text::format(value, from))?;
            let exact = text::parse(&text::format(&decimal, to), from).as_ref() == Some(value);
            return Some((decimal, exact));
        }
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
                (LeafType::Date, _) => rescale(int * day, 0, to.scale())?,
                (_, LeafType::Date) => (int.div_euclid(day), int % day == 0),
                _ if to.is_time() && (from.is_timestamp() || to == LeafType::TimeTz) => {
                    rescale(int.rem_euclid(day), from.scale(), to.scale())?
                }
                _ => rescale(int, from.scale(), to.scale())?,
            }
        }
    };
    in_range(int, to).then_some((Value::Int(int), exact))
}

/// The same values in the Arrow type of some column type, and that type.
fn native(array: &ArrayRef, to: LeafType, coercion: Coercion) -> Result<(ArrayRef, LeafType)> {
    let (array, ty) = match array.data_type() {
        DataType::Dictionary(_, values) => return native(&cast(array, values)?, to, coercion),
        DataType::RunEndEncoded(_, values) => return native(&cast(array, values.data_type())?, to, coercion),
        // A zone only says how to show an instant.
        DataType::Timestamp(unit, Some(_)) if *unit != TimeUnit::Microsecond => {
            (retype(array, &DataType::Timestamp(*unit, None))?, LeafType::Timestamp(*unit))
        }
        DataType::Timestamp(_, Some(_)) => (retype(array, &LeafType::TimestampTz.arrow())?, LeafType::TimestampTz),
        DataType::Time64(TimeUnit::Nanosecond) => (array.clone(), LeafType::TimeNs),
        other => match LeafType::from_arrow(other) {
            Some(ty) => (array.clone(), ty),
            None if coercion != Coercion::Lossless && (other.is_decimal() || to == LeafType::Varchar) => {
                (cast(array, &DataType::Utf8)?, LeafType::Varchar)
            }
            None => bail!(Invalid, "a value of {} does not fit type {to}", super::column::described(other)),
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

fn fits(array: &ArrayRef, from: LeafType, to: LeafType) -> bool {
    match arrays::extremes(array, from).0 {
        Some((Value::Int(min), Value::Int(max))) => in_range(min, to) && in_range(max, to),
        _ => true,
    }
}

/// Gives every NaN the same bits: text keeps no sign or payload of a NaN, and DataFusion orders by them.
pub fn with_one_nan(array: ArrayRef) -> ArrayRef {
    macro_rules! one_nan {
        ($arrow:ty, $nan:expr) => {
            match array.as_primitive_opt::<$arrow>() {
                Some(floats) if floats.values().iter().fold(false, |found, float| found | float.is_nan()) => {
                    Arc::new(floats.unary::<_, $arrow>(|float| if float.is_nan() { $nan } else { float }))
                }
                _ => array,
            }
        };
    }
    match array.data_type() {
        DataType::Float32 => one_nan!(Float32Type, f32::NAN),
        DataType::Float64 => one_nan!(Float64Type, f64::NAN),
        _ => array,
    }
}

/// Refuses what Arrow can hold and the format cannot.
fn storable(array: ArrayRef, ty: LeafType) -> Result<ArrayRef> {
    let bounded = matches!(ty, LeafType::Decimal { .. }) || ty.is_time() || infinity(ty).is_some();
    let has_syntax = matches!(ty, LeafType::Json | LeafType::Geometry);
    // Coarse timestamps have a gap between their last finite value and infinity.
    let has_gap = ty.is_timestamp() && ty.scale() < 6;
    if has_gap || has_syntax || ty.is_wide() || (bounded && !fits(&array, ty, ty)) {
        for value in (0..array.len()).filter_map(|row| arrays::value_at(&array, ty, row)) {
            match &value {
                Value::Int(int) if !in_range(*int, ty) => {
                    bail!(Invalid, "{} is outside the range of type {ty}", text::format(&value, ty))
                }
                Value::Wide(int) if !in_wide_range(*int, ty) => {
                    bail!(Invalid, "{int} is outside the range of type {ty}")
                }
                Value::Text(json) if !super::json::is_valid(json) => {
                    return Err(misfit(&value, ty, ty));
                }
                Value::Bytes(bytes) if !wkb::is_valid(bytes) => {
                    bail!(Invalid, "{}; give it as well-known binary", misfit(&value, ty, ty))
                }
                _ => {}
            }
        }
    }
    Ok(with_one_nan(array))
}

#[cfg(test)]
mod tests {
    use arrow::array::*;

    use super::Coercion::*;
    use super::*;

    fn coerced(source: impl Array + 'static, to: LeafType, coercion: Coercion) -> Option<String> {
        let result = array(&(Arc::new(source) as ArrayRef), to, coercion).ok()?;
        assert_eq!(result.data_type(), &to.arrow());
        Some(text::format(&arrays::value_at(&result, to, 0).unwrap(), to))
    }

    #[test]
    fn lossless_takes_only_the_same_value() {
        let instant = |nanos| TimestampNanosecondArray::from(vec![nanos]).with_timezone("+05:00");
        assert_eq!(coerced(Int64Array::from(vec![127]), LeafType::Int8, Lossless).unwrap(), "127");
        assert_eq!(coerced(Int64Array::from(vec![128]), LeafType::Int8, Lossless), None);
        assert_eq!(coerced(Int64Array::from(vec![3]), LeafType::Float64, Lossless).unwrap(), "3.0");
        assert_eq!(coerced(Int64Array::from(vec![(1 << 53) + 1]), LeafType::Float64, Lossless), None);
        assert_eq!(coerced(Float64Array::from(vec![1.0]), LeafType::Int64, Lossless).unwrap(), "1");
        for inexact in [1.5, 2f64.powi(53), f64::NAN] {
            assert_eq!(coerced(Float64Array::from(vec![inexact]), LeafType::Int64, Lossless), None);
        }
        assert_eq!(coerced(instant(0), LeafType::Date, Lossless), None);
        assert_eq!(coerced(StringArray::from(vec!["1"]), LeafType::Int64, Lossless), None);
        assert_eq!(coerced(instant(1000), LeafType::TimestampTz, Lossless).unwrap(), "1970-01-01 00:00:00.000001+00");
        assert_eq!(coerced(instant(1001), LeafType::TimestampTz, Lossless), None);
    }

    #[test]
    fn assignment_parses_and_rounds() {
        let money = LeafType::Decimal { precision: 20, scale: 10 };
        assert_eq!(coerced(Float64Array::from(vec![2.5]), LeafType::Int32, Assignment).unwrap(), "2");
        assert_eq!(coerced(Float64Array::from(vec![3.5]), LeafType::Int32, Assignment).unwrap(), "4");
        assert_eq!(coerced(Float64Array::from(vec![123456789.1]), money, Assignment).unwrap(), "123456789.1000000000");
        assert_eq!(coerced(Float64Array::from(vec![f64::NAN]), LeafType::Int32, Assignment), None);
        assert_eq!(coerced(Float64Array::from(vec![1e300]), LeafType::Float32, Assignment), None);
        assert_eq!(coerced(Int32Array::from(vec![1]), LeafType::Date, Assignment), None);
        let paris = StringArray::from(vec!["2024-01-01 12:00:00 Europe/Paris"]);
        assert_eq!(coerced(paris, LeafType::TimestampTz, Assignment).unwrap(), "2024-01-01 11:00:00+00");
    }

    #[test]
    fn values_that_the_format_cannot_hold_are_refused() {
        let seconds = LeafType::Timestamp(TimeUnit::Second);
        let small = LeafType::Decimal { precision: 2, scale: 0 };
        assert_eq!(coerced(TimestampSecondArray::from(vec![0, i64::MAX - 1, i64::MAX]), seconds, Lossless), None);
        assert_eq!(coerced(TimestampSecondArray::from(vec![i64::MAX]), seconds, Lossless).unwrap(), "infinity");
        assert_eq!(coerced(Time64MicrosecondArray::from(vec![-1]), LeafType::Time, Lossless), None);
        assert_eq!(coerced(Date32Array::from(vec![i32::MIN]), LeafType::Date, Lossless), None);
        assert_eq!(coerced(Decimal128Array::from(vec![100]).with_data_type(small.arrow()), small, Lossless), None);
    }
}
