//! One value of a column, free of Arrow and of any database.

use std::borrow::Cow;
use std::cmp::Ordering;

use arrow::datatypes::{IntervalMonthDayNano, i256};
use serde::{Deserialize, Serialize};

use super::types::LeafType;

/// A value that is not NULL. Its column's type says what it means.
///
/// Only the kinds that can be a bound are serialized. The others must stay last, or serde would number them all wrongly.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Value<'a> {
    /// A boolean as 0 or 1, an integer, a decimal without its point, a date in days since 1970, a
    /// time since midnight or a timestamp since 1970, the last two in their type's unit.
    Int(i128),
    Float(f64),
    Text(Cow<'a, str>),
    /// A blob, a geometry, or the 16 bytes of a UUID.
    Bytes(Cow<'a, [u8]>),
    /// A list's elements, a struct's fields, a map's keys and values in turn, or a variant's two parts.
    #[serde(skip)]
    Items(Vec<Option<Value<'static>>>),
    /// An integer of 128 bits, signed or not.
    #[serde(skip)]
    Wide(i256),
    #[serde(skip)]
    Interval(IntervalMonthDayNano),
}

impl Value<'_> {
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Value::Int(int) => Value::Int(int),
            Value::Float(float) => Value::Float(float),
            Value::Wide(int) => Value::Wide(int),
            Value::Interval(interval) => Value::Interval(interval),
            Value::Items(items) => Value::Items(items),
            Value::Text(text) => Value::Text(text.into_owned().into()),
            Value::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
        }
    }

    /// The same value, without a copy of its text or bytes.
    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Value::Text(text) => Value::Text(Cow::Borrowed(text)),
            Value::Bytes(bytes) => Value::Bytes(Cow::Borrowed(bytes)),
            other => other.clone(),
        }
    }

    /// For an error, where its type is not known.
    pub fn described(&self) -> String {
        match self {
            Value::Int(int) => int.to_string(),
            Value::Wide(int) => int.to_string(),
            Value::Float(float) => float.to_string(),
            Value::Text(text) => format!("'{text:.80}'"),
            Value::Bytes(_) => "a blob".to_owned(),
            Value::Items(_) => "a nested value".to_owned(),
            Value::Interval(_) => "an interval".to_owned(),
        }
    }

    /// The order of two values of one type that has bounds. NaN is above everything.
    pub fn compare(&self, other: &Value<'_>) -> Ordering {
        match (self, other) {
            (Value::Int(a), Value::Int(b)) => a.cmp(b),
            (Value::Float(a), Value::Float(b)) => a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan())),
            (Value::Text(a), Value::Text(b)) => a.cmp(b),
            (Value::Bytes(a), Value::Bytes(b)) => a.cmp(b),
            _ => Ordering::Equal,
        }
    }
}

/// The number that stands for `infinity` in a date or timestamp; its negation is `-infinity`.
pub fn infinity(ty: LeafType) -> Option<i128> {
    match ty {
        LeafType::Date => Some(i32::MAX.into()),
        _ if ty.is_timestamp() => Some(i64::MAX.into()),
        _ => None,
    }
}

/// Whether `int` is a value of the type that the catalog, Parquet and DuckDB can all hold.
pub fn in_range(int: i128, ty: LeafType) -> bool {
    if let Some(infinity) = infinity(ty) {
        // DuckDB and Parquet hold the coarser timestamps in microseconds.
        let factor = if ty.is_timestamp() { 10i128.pow(6u32.saturating_sub(ty.scale())) } else { 1 };
        return int.unsigned_abs() <= (infinity / factor).unsigned_abs() || int == infinity || int == -infinity;
    }
    let (least, greatest) = match ty {
        LeafType::Boolean => (0, 1),
        LeafType::Time => (0, 86_400_000_000),
        LeafType::TimeNs => (0, 86_400_000_000_000),
        LeafType::TimeTz => (0, 86_399_999_999),
        _ => ty.exact_range().unwrap_or((1, 0)),
    };
    (least..=greatest).contains(&int)
}

/// Whether `int` is a value of a 128-bit integer type.
pub fn in_wide_range(int: i256, ty: LeafType) -> bool {
    if ty == LeafType::Int128 { int.to_i128().is_some() } else { int.to_parts().1 == 0 }
}

/// Moves the decimal point from `from` digits to `to`, rounding half away from zero. Also says
/// whether the result is exact. `None` on overflow.
pub fn rescale(int: i128, from: u32, to: u32) -> Option<(i128, bool)> {
    if to >= from {
        return Some((int.checked_mul(10i128.checked_pow(to - from)?)?, true));
    }
    let divisor = 10i128.checked_pow(from - to)?;
    let rest = int % divisor;
    let away = if rest.abs() >= divisor / 2 { rest.signum() } else { 0 };
    Some((int / divisor + away, rest == 0))
}
