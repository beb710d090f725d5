//! From a result's columns to a program's structs.

use std::cell::Cell;
use std::collections::HashSet;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Visitor};
use serde_value::{DeserializerError, Value as Wanted};

use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::coerce::Coercion;
use crate::format::column::{ColumnType, Container};
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::format::{arrays, text, variant};

/// Reads a batch's rows as structs or maps, by the columns' names, or as tuples.
///
/// Dates and times are given in RFC 3339, and decimals, 128-bit integers, UUIDs and intervals as text,
/// which is how `chrono`, `jiff`, `rust_decimal` and `uuid` read them. JSON and variants are parsed.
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
        T::deserialize(Row { cells: cells.collect::<Result<_>>()?, current: &current }).map_err(|error| {
            let error = Error::wrap(ErrorKind::Invalid, error);
            current.get().into_iter().fold(error, |error, name| blame(name, error))
        })
    };
    (0..batch.num_rows()).map(read).collect()
}

fn in_lake_type(field: &FieldRef, array: &ArrayRef) -> Result<(ColumnType, ArrayRef)> {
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
        (Value::Text(json), LeafType::Json) => {
            serde_json::from_str(&json).map_err(|error| Error::wrap(ErrorKind::Invalid, error))?
        }
        (value, LeafType::Variant) => {
            let json = variant::to_json(&arrays::build(ty, [Ok(Some(value))].into_iter())?)?;
            convert(arrays::value_at(&json, LeafType::Json, 0), &LeafType::Json.into())?
        }
        (value, _) if ty.is_timestamp() || ty.is_time() => {
            Wanted::String(text::format(&value, ty).replacen(' ', "T", 1).replace("+00", "Z"))
        }
        (value, _) => Wanted::String(text::format(&value, ty)),
    })
}

struct Row<'a> {
    cells: Vec<(&'a str, Wanted)>,
    /// The column that is being read, which serde's errors do not name.
    current: &'a Cell<Option<&'a str>>,
}

impl<'a> Row<'a> {
    fn into_cells(self) -> impl Iterator<Item = (&'a str, Wanted)> {
        let mut cells = self.cells.into_iter();
        std::iter::from_fn(move || {
            let cell = cells.next();
            self.current.set(cell.as_ref().map(|(name, _)| *name));
            cell
        })
    }
}

impl<'de> Deserializer<'de> for Row<'_> {
    type Error = DeserializerError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        MapDeserializer::new(self.into_cells()).deserialize_any(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        SeqDeserializer::new(self.into_cells().map(|(_, value)| value)).deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Self::Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, _: usize, visitor: V) -> Result<V::Value, Self::Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        map struct enum identifier ignored_any
    }
}
