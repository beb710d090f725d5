//! Single values as a dynamic language has them, on their way into rows and out of columns.

use std::borrow::Cow;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{IntervalMonthDayNano, TimeUnit, i256};

use crate::engine::Batches;
use crate::error::{Error, Result, bail, error};
use crate::format::column::{ColumnType, Container};
use crate::format::document::{Document, Shape};
use crate::format::records::{Given, Record, in_lake_type};
use crate::format::types::LeafType;
use crate::format::value::{Value, in_range, infinity};
use crate::format::{json, text};

/// The deepest that lists and objects may lie within each other.
pub const DEPTH: usize = json::DEPTH;

/// A value that carries its type.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs)]
pub enum Datum<'a> {
    Null,
    Bool(bool),
    Int(i128),
    /// The digits of an integer that is too large for `Int`.
    Huge(String),
    Float(f64),
    /// Its text, which may have an exponent.
    Decimal(String),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Uuid([u8; 16]),
    /// In days since 1970.
    Date(i32),
    /// Since midnight.
    Time {
        nanos: i64,
        is_utc: bool,
    },
    /// Since 1970.
    Timestamp {
        nanos: i128,
        is_utc: bool,
    },
    Interval(IntervalMonthDayNano),
    List(Vec<Datum<'a>>),
    /// A struct or a map.
    Object(Vec<(Datum<'a>, Datum<'a>)>),
}

impl<'a> Datum<'a> {
    /// The value and type of one that is neither NULL nor a container.
    pub(super) fn into_scalar(self) -> Result<(Value<'static>, LeafType)> {
        use LeafType::*;
        let ticks = |nanos: i128, in_micros: LeafType, in_nanos: LeafType| {
            let (ticks, ty) = if nanos % 1000 == 0 { (nanos / 1000, in_micros) } else { (nanos, in_nanos) };
            if !in_range(ticks, ty) || infinity(ty) == Some(ticks.abs()) {
                bail!(Invalid, "a time is outside the range of type {ty}");
            }
            Ok::<_, Error>((Value::Int(ticks), ty))
        };
        let parsed = |digits: &str, ty: Option<LeafType>| {
            let found = ty.and_then(|ty| Some((text::parse(digits, ty)?.into_owned(), ty)));
            found.ok_or_else(|| error!(Invalid, "the number {digits:.80} has more digits than any type holds"))
        };
        Ok(match self {
            Self::Bool(truth) => (Value::Int(truth.into()), Boolean),
            Self::Int(int) if in_range(int, Int64) => (Value::Int(int), Int64),
            Self::Int(int) if in_range(int, UInt64) => (Value::Int(int), UInt64),
            Self::Int(int) => (Value::Wide(i256::from_i128(int)), Int128),
            Self::Huge(digits) => parsed(&digits, Some(UInt128))?,
            Self::Float(float) => (Value::Float(float), Float64),
            Self::Decimal(digits) => {
                // Zeros at the end count, as in a literal, while there is room for them.
                let written = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64);
                let needed = text::digits_after_point(&digits);
                let wanted = if digits.contains(['e', 'E']) { needed } else { written };
                let (value, ty) = parsed(&digits, LeafType::decimal(38, wanted))
                    .or_else(|_| parsed(&digits, LeafType::decimal(38, needed)))?;
                let Value::Int(int) = value else { return Ok((value, ty)) };
                let precision = int.unsigned_abs().checked_ilog10().unwrap_or(0).max(ty.scale().saturating_sub(1)) + 1;
                (value, Decimal { precision: precision as u8, scale: ty.scale() as u8 })
            }
            Self::Text(text) => (Value::Text(text.into_owned().into()), Varchar),
            Self::Bytes(bytes) => (Value::Bytes(bytes.into_owned().into()), Blob),
            Self::Uuid(bytes) => (Value::Bytes(bytes.to_vec().into()), Uuid),
            Self::Date(days) => (Value::Int(days.into()), Date),
            Self::Time { nanos, is_utc } => ticks(nanos.into(), if is_utc { TimeTz } else { Time }, TimeNs)?,
            Self::Timestamp { nanos, is_utc: true } => ticks(nanos, TimestampTz, TimestampTzNs)?,
            Self::Timestamp { nanos, is_utc: false } => {
                ticks(nanos, Timestamp(TimeUnit::Microsecond), Timestamp(TimeUnit::Nanosecond))?
            }
            Self::Interval(span) => (Value::Interval(span), Interval),
            Self::Null | Self::List(_) | Self::Object(_) => bail!(Internal, "a container was taken for a single value"),
        })
    }

    fn into_given(self) -> Result<Given> {
        Ok(match self {
            Self::Null => Given::Null,
            Self::List(items) => Given::List(items.into_iter().map(Self::into_given).collect::<Result<_>>()?),
            Self::Object(entries) => {
                let entry = |(key, value): (Self, Self)| {
                    let key = key.into_given()?;
                    let value = value.into_given().map_err(|error| key.text().into_iter().fold(error, blame))?;
                    Ok((key, value))
                };
                Given::object(entries.into_iter().map(entry).collect::<Result<_>>()?)
            }
            single => match single.into_scalar()? {
                (Value::Int(int), ty @ (LeafType::Boolean | LeafType::Int64 | LeafType::UInt64)) => Given::Int(int, ty),
                (Value::Float(float), ty) => Given::Float(float, ty),
                (Value::Text(text), _) => Given::Text(text),
                (Value::Bytes(bytes), LeafType::Blob) => Given::Bytes(bytes.into_owned()),
                (value, ty) => Given::Typed(value, ty),
            },
        })
    }

    fn of_value(value: Option<Value<'a>>, ty: &'a ColumnType) -> Result<Self> {
        let (container, children, items) = match (value, ty) {
            (Some(value), ColumnType::Leaf(LeafType::Variant)) => {
                return Self::of_document(&Document::typed(Some(&value), ty)?);
            }
            (Some(value), ColumnType::Leaf(leaf)) => return Self::of_scalar(value, *leaf),
            (Some(Value::Items(items)), ColumnType::Nested(container, children)) => (container, children, items),
            _ => return Ok(Self::Null),
        };
        let items = items.into_iter().zip(children.iter().cycle()).map(|(item, child)| Self::of_value(item, &child.ty));
        let mut items = items.collect::<Result<Vec<_>>>()?.into_iter();
        Ok(match container {
            Container::List => Self::List(items.collect()),
            Container::Map => Self::Object(std::iter::from_fn(|| items.next().zip(items.next())).collect()),
            Container::Struct => {
                Self::Object(children.iter().map(|child| Self::Text(child.name.as_str().into())).zip(items).collect())
            }
        })
    }

    fn of_document(document: &Document<'_>) -> Result<Self> {
        Ok(match document.shape()? {
            Shape::Null => Self::Null,
            // That is how a variant keeps an integer of more than 64 bits.
            Shape::Scalar(Value::Int(int), LeafType::Decimal { scale: 0, .. }) => Self::Int(int),
            Shape::Scalar(value, ty) => Self::of_scalar(value.into_owned(), ty)?,
            Shape::List(items) => Self::List(items.iter().map(Self::of_document).collect::<Result<_>>()?),
            Shape::Object(members) => {
                let entry = |(key, value): (Cow<'_, str>, _)| {
                    Ok((Self::Text(key.into_owned().into()), Self::of_document(&value)?))
                };
                Self::Object(members.into_iter().map(entry).collect::<Result<_>>()?)
            }
        })
    }

    fn of_scalar(value: Value<'a>, ty: LeafType) -> Result<Self> {
        let nanos = |ticks: i128| ticks * 10i128.pow(9 - ty.scale());
        Ok(match value {
            Value::Int(int) if infinity(ty) == Some(int.abs()) => {
                bail!(Invalid, "'{}' is no moment of the calendar; cast it to VARCHAR", text::format(&value, ty))
            }
            Value::Int(int) => match ty {
                LeafType::Boolean => Self::Bool(int != 0),
                LeafType::Decimal { .. } => Self::Decimal(text::format(&value, ty)),
                LeafType::Date => Self::Date(int as i32),
                _ if ty.is_time() => Self::Time { nanos: nanos(int) as i64, is_utc: ty.is_zoned() },
                _ if ty.is_timestamp() => Self::Timestamp { nanos: nanos(int), is_utc: ty.is_zoned() },
                _ => Self::Int(int),
            },
            Value::Wide(int) => int.to_i128().map_or_else(|| Self::Huge(int.to_string()), Self::Int),
            Value::Float(float) => Self::Float(float),
            Value::Text(text) => Self::Text(text),
            Value::Bytes(bytes)
                if ty == LeafType::Uuid
                    && let Ok(bytes) = (*bytes).try_into() =>
            {
                Self::Uuid(bytes)
            }
            Value::Bytes(bytes) => Self::Bytes(bytes),
            Value::Interval(span) => Self::Interval(span),
            Value::Items(_) => bail!(Internal, "a value of type {ty} has parts"),
        })
    }
}

pub(super) fn blame(error: Error, name: &str) -> Error {
    error.context(format_args!("{name:?}"))
}

/// The rows of a write. Each is an object, or else a bad row, as is one with a value that its column would round.
pub struct Rows(Vec<Record>);

impl<'a> FromIterator<Result<Datum<'a>>> for Rows {
    fn from_iter<I: IntoIterator<Item = Result<Datum<'a>>>>(rows: I) -> Self {
        Self(rows.into_iter().map(|row| Record::exact(row.and_then(Datum::into_given))).collect())
    }
}

impl From<Rows> for Batches {
    fn from(rows: Rows) -> Self {
        Self::from_records(rows.0.into())
    }
}

/// A column of a result.
pub struct Column(ColumnType, ArrayRef);

impl Column {
    /// The one at an index that the batch has.
    pub fn of(batch: &RecordBatch, index: usize) -> Result<Self> {
        let (ty, array) = in_lake_type(&batch.schema_ref().fields()[index], batch.column(index))?;
        Ok(Self(ty, array))
    }

    /// The value at a row that the column has.
    pub fn get(&self, row: usize) -> Result<Datum<'_>> {
        Datum::of_value(self.0.value_at(&self.1, row), &self.0)
    }
}
