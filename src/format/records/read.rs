//! From a result's columns to a program's structs.

use std::cell::Cell;
use std::collections::HashSet;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_value::{DeserializerError, Value as Wanted};

use super::given::Clock;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::coerce::Coercion;
use crate::format::column::{ColumnType, Container};
use crate::format::types::LeafType;
use crate::format::value::{Value, infinity};
use crate::format::{arrays, text, variant};

/// Reads a batch's rows as structs or maps, by the columns' names in any case, or as tuples. A row
/// of one column can also be read as its value.
///
/// Dates and times are given in RFC 3339, and decimals, 128-bit integers, UUIDs and intervals as text,
/// which is how `chrono`, `jiff`, `rust_decimal` and `uuid` read them. A field that is a number takes a decimal too.
/// A `SystemTime` takes a timestamp, and a `Duration` an interval without months. JSON and variants are parsed.
pub fn from_batch<T: DeserializeOwned>(batch: &RecordBatch) -> Result<Vec<T>> {
    let (fields, mut names) = (batch.schema_ref().fields(), HashSet::new());
    if let Some(twice) = fields.iter().find(|field| !names.insert(field.name())) {
        bail!(Invalid, "the result has two columns named {:?}", twice.name());
    }
    let blame = |name: &str, error: Error| error.context(format_args!("column {name:?}"));
    let typed = |(field, array): (&FieldRef, _)| in_lake_type(field, array).map_err(|error| blame(field.name(), error));
    let columns: Vec<_> = fields.iter().zip(batch.columns()).map(typed).collect::<Result<_>>()?;
    let read = |row| {
        let cells = fields.iter().zip(&columns).map(|(field, (ty, array))| {
            let value = convert(ty.value_at(array, row), ty).map_err(|error| blame(field.name(), error))?;
            Ok((field.name().as_str(), value))
        });
        let current = Cell::new(None);
        T::deserialize(RowDeserializer { cells: cells.collect::<Result<_>>()?, current: &current }).map_err(|error| {
            let error = Error::wrap(ErrorKind::Invalid, error);
            current.get().into_iter().fold(error, |error, name| blame(name, error))
        })
    };
    (0..batch.num_rows()).map(read).collect()
}

/// A result's column with the type that holds its values as they are.
pub fn in_lake_type(field: &FieldRef, array: &ArrayRef) -> Result<(ColumnType, ArrayRef)> {
    let ty = match field.data_type() {
        // A new column would round these.
        DataType::Timestamp(TimeUnit::Nanosecond, Some(_)) => LeafType::TimestampTzNs.into(),
        DataType::Time64(TimeUnit::Nanosecond) => LeafType::TimeNs.into(),
        other => ColumnType::from_field(field)
            .ok_or_else(|| error!(Unsupported, "Arrow type {other} has no serde form; cast it"))?,
    };
    ty.coerce(array, Coercion::Stored).map(|array| (ty, array))
}

fn convert(value: Option<Value<'_>>, ty: &ColumnType) -> Result<Wanted> {
    let (container, children, items) = match (value, ty) {
        (Some(value), ColumnType::Leaf(leaf)) => return convert_leaf(value, *leaf),
        (Some(Value::Items(items)), ColumnType::Nested(container, children)) => (container, children, items),
        _ => return Ok(Wanted::Unit),
    };
    let items = items.into_iter().zip(children.iter().cycle()).map(|(item, child)| convert(item, &child.ty));
    let mut items = items.collect::<Result<Vec<_>>>()?.into_iter();
    Ok(match container {
        Container::List => Wanted::Seq(items.collect()),
        Container::Map => Wanted::Map(std::iter::from_fn(|| items.next().zip(items.next())).collect()),
        Container::Struct => {
            Wanted::Map(children.iter().map(|child| Wanted::String(child.name.clone())).zip(items).collect())
        }
    })
}

fn convert_leaf(value: Value<'_>, ty: LeafType) -> Result<Wanted> {
    Ok(match (value, ty) {
        (Value::Int(int), LeafType::Boolean) => Wanted::Bool(int != 0),
        (Value::Int(int), LeafType::UInt64) => Wanted::U64(int as u64),
        (Value::Int(int), _) if ty.arrow().is_integer() => Wanted::I64(int as i64),
        (Value::Float(float), LeafType::Float32) => Wanted::F32(float as f32),
        (Value::Float(float), _) => Wanted::F64(float),
        // A `Vec<u8>` takes only a sequence, and the types that ask for bytes take one too.
        (Value::Bytes(bytes), LeafType::Blob | LeafType::Geometry) => {
            Wanted::Seq(bytes.iter().copied().map(Wanted::U8).collect())
        }
        (Value::Text(json), LeafType::Json) => super::parse::parse(&json)?,
        (value, LeafType::Variant) => {
            let json = variant::to_json(&arrays::build(ty, [Ok(Some(value))].into_iter())?)?;
            convert(arrays::value_at(&json, LeafType::Json, 0), &LeafType::Json.into())?
        }
        (value, _) if ty.is_timestamp() || ty.is_time() => Wanted::String(text::format_iso(&value, ty)),
        (value, _) if ty.is_number() => Wanted::Newtype(Wanted::String(text::format(&value, ty)).into()),
        (value, _) => Wanted::String(text::format(&value, ty)),
    })
}

/// The text of a timestamp or an interval, as the seconds and nanoseconds of one of the standard library's types.
fn as_clock(clock: Clock, spelled: &str) -> Read<Wanted> {
    let instant = |ty: LeafType| match text::parse(spelled, ty)? {
        Value::Int(ticks) if infinity(ty) != Some(ticks) => Some(ticks * 10i128.pow(9 - ty.scale())),
        _ => None,
    };
    let nanos = match (clock, text::parse(spelled, LeafType::Interval)) {
        (Clock::SystemTime, _) => instant(LeafType::TimestampTzNs).or_else(|| instant(LeafType::TimestampTz)),
        (Clock::Duration, Some(Value::Interval(span))) if span.months == 0 => {
            Some(i128::from(span.days) * 86_400_000_000_000 + i128::from(span.nanoseconds))
        }
        _ => None,
    };
    let Some(nanos) = nanos.filter(|nanos| *nanos >= 0) else {
        let needs = match clock {
            Clock::SystemTime => "a SystemTime, which needs a time from 1970 on",
            Clock::Duration => "a Duration, which needs an interval that has no months and is not negative",
        };
        return Err(DeserializerError::custom(format_args!("'{spelled:.80}' does not fit {needs}")));
    };
    Ok(Wanted::Seq([nanos / 1_000_000_000, nanos % 1_000_000_000].map(|part| Wanted::U64(part as u64)).into()))
}

/// The struct's own spelling of a name. Otherwise an optional field would be left empty without a word.
fn spelled<'a>(name: &'a str, fields: &[&'a str]) -> &'a str {
    let same = fields.iter().find(|field| **field == name);
    same.or_else(|| fields.iter().find(|field| field.eq_ignore_ascii_case(name))).unwrap_or(&name)
}

/// A value whose structs match their fields in any case. A newtype holds the digits of an exact number.
struct Given(Wanted);

impl Given {
    /// For a field that asks for a number.
    fn number(self) -> Wanted {
        let Wanted::Newtype(inner) = &self.0 else { return self.0 };
        let Wanted::String(digits) = &**inner else { return self.0 };
        let whole = digits.parse().map(Wanted::I64).or_else(|_| digits.parse().map(Wanted::U64)).ok();
        whole.or_else(|| digits.parse().map(Wanted::F64).ok()).unwrap_or(self.0)
    }
}

macro_rules! from_number {
    ($($method:ident)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
            self.number().deserialize_any(visitor)
        }
    )+};
}

impl IntoDeserializer<'_, DeserializerError> for Given {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

type Read<T> = std::result::Result<T, DeserializerError>;
type FieldNames = &'static [&'static str];

impl<'de> Deserializer<'de> for Given {
    type Error = DeserializerError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.0 {
            Wanted::Seq(items) => SeqDeserializer::new(items.into_iter().map(Given)).deserialize_any(visitor),
            Wanted::Map(entries) => {
                MapDeserializer::new(entries.into_iter().map(|(key, value)| (Given(key), Given(value))))
                    .deserialize_any(visitor)
            }
            Wanted::Newtype(digits) => digits.deserialize_any(visitor),
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(self, name: &str, fields: FieldNames, visitor: V) -> Read<V::Value> {
        if let (Some(clock), Wanted::String(spelled)) = (Clock::of_struct(name, fields), &self.0) {
            return as_clock(clock, spelled)?.deserialize_any(visitor);
        }
        let Wanted::Map(entries) = self.0 else { return self.deserialize_any(visitor) };
        let respell = |(key, value)| match key {
            Wanted::String(name) => (Wanted::String(spelled(&name, fields).to_owned()), Given(value)),
            other => (other, Given(value)),
        };
        MapDeserializer::new(entries.into_iter().map(respell)).deserialize_any(visitor)
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.number() {
            Wanted::F64(float) if float.is_finite() && (float as f32).is_infinite() => {
                Err(DeserializerError::custom(format_args!("{float:e} is too large for an f32")))
            }
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        if self.0 == Wanted::Unit { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Read<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, name: &'static str, variants: FieldNames, visitor: V) -> Read<V::Value> {
        self.0.deserialize_enum(name, variants, visitor)
    }

    from_number! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_u8 deserialize_u16 deserialize_u32
        deserialize_u64 deserialize_f64
    }

    serde::forward_to_deserialize_any! {
        bool char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map identifier ignored_any
    }
}

struct RowDeserializer<'a> {
    cells: Vec<(&'a str, Wanted)>,
    /// The column that is being read, which serde's errors do not name.
    current: &'a Cell<Option<&'a str>>,
}

impl<'a> RowDeserializer<'a> {
    fn into_cells(self) -> impl Iterator<Item = (&'a str, Given)> {
        let mut cells = self.cells.into_iter();
        std::iter::from_fn(move || {
            let cell = cells.next();
            self.current.set(cell.as_ref().map(|(name, _)| *name));
            cell.map(|(name, value)| (name, Given(value)))
        })
    }

    fn only_value(self) -> Read<Given> {
        let count = self.cells.len();
        let only = (count == 1).then(|| self.into_cells().next()).flatten().map(|(_, value)| value);
        only.ok_or_else(|| DeserializerError::custom(format_args!("{count} columns need a struct, a map or a tuple")))
    }
}

macro_rules! from_only_value {
    ($($method:ident)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
            self.only_value()?.$method(visitor)
        }
    )+};
}

impl<'de> Deserializer<'de> for RowDeserializer<'_> {
    type Error = DeserializerError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        MapDeserializer::new(self.into_cells()).deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, name: &'static str, fields: FieldNames, visitor: V) -> Read<V::Value> {
        if self.cells.len() == 1 && Clock::of_struct(name, fields).is_some() {
            return self.only_value()?.deserialize_struct(name, fields, visitor);
        }
        MapDeserializer::new(self.into_cells().map(|(name, value)| (spelled(name, fields), value)))
            .deserialize_any(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        SeqDeserializer::new(self.into_cells().map(|(_, value)| value)).deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Read<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, _: usize, visitor: V) -> Read<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Read<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    from_only_value! {
        deserialize_bool deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_u8 deserialize_u16
        deserialize_u32 deserialize_u64 deserialize_f32 deserialize_f64 deserialize_char deserialize_str
        deserialize_string deserialize_bytes deserialize_byte_buf deserialize_option
    }

    serde::forward_to_deserialize_any! { unit unit_struct map enum identifier ignored_any }
}
