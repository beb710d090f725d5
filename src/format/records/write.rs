//! From a program's structs to a table's columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use serde::Serialize;
use serde_value::Value as Given;

use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::coerce::{self, Coercion};
use crate::format::column::{Column, ColumnType, Container};
use crate::format::table::Table;
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::format::{arrays, batches, text, variant};

/// One row: its fields by name.
pub struct Record(BTreeMap<String, Given>);

impl Record {
    pub fn new(row: impl Serialize) -> Result<Self> {
        let mut row = serde_value::to_value(row).map_err(|error| Error::wrap(ErrorKind::Invalid, error))?;
        while let Given::Newtype(inner) = row {
            row = *inner;
        }
        let Given::Map(fields) = row else { bail!(Invalid, "a row must be a struct or a map") };
        let named = fields.into_iter().map(|(key, value)| Ok((name(&key)?.to_owned(), value)));
        named.collect::<Result<_>>().map(Self)
    }

    pub fn has_same_fields(&self, other: &Self) -> bool {
        self.0.keys().eq(other.0.keys())
    }
}

fn name(key: &Given) -> Result<&str> {
    match bare(key) {
        Some(Given::String(name)) => Ok(name),
        _ => bail!(Invalid, "the name of a column or a field must be text"),
    }
}

/// The value without its wrappers, or `None` for NULL.
fn bare(given: &Given) -> Option<&Given> {
    match given {
        Given::Unit | Given::Option(None) => None,
        Given::Option(Some(inner)) | Given::Newtype(inner) => bare(inner),
        other => Some(other),
    }
}

/// The columns that a row's own values suggest. NULL suggests none.
pub fn fields(records: &[Record]) -> Schema {
    let given = records.iter().flat_map(|record| &record.0).map(|(name, given)| (name.as_str(), given));
    Schema::new(Vec::from_iter(own_types(given).iter().map(|(name, ty)| ty.field(name, true))))
}

fn own_types<'a>(fields: impl Iterator<Item = (&'a str, &'a Given)>) -> Vec<(String, ColumnType)> {
    let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
    fields.for_each(|(name, given)| by_name.entry(name).or_default().push(given));
    by_name.into_iter().filter_map(|(name, values)| Some((name.to_owned(), own_type(values)?))).collect()
}

/// The type of the first value, widened for the other numbers.
fn own_type(values: Vec<&Given>) -> Option<ColumnType> {
    let values: Vec<_> = values.into_iter().filter_map(bare).collect();
    Some(match values.first()? {
        Given::Seq(_) => {
            let items = values.iter().filter_map(|list| if let Given::Seq(items) = list { Some(items) } else { None });
            ColumnType::nested(Container::List, [(String::new(), own_type(items.flatten().collect())?)])
        }
        Given::Map(_) => {
            let maps = values.iter().filter_map(|map| if let Given::Map(entries) = map { Some(entries) } else { None });
            let fields = own_types(maps.flatten().filter_map(|(key, value)| Some((name(key).ok()?, value))));
            (!fields.is_empty()).then(|| ColumnType::nested(Container::Struct, fields))?
        }
        _ => {
            // JSON gives every whole number from zero up as a `u64`.
            let signed = |(value, ty)| match value {
                Value::Int(int) if ty == LeafType::UInt64 && i64::try_from(int).is_ok() => LeafType::Int64,
                _ => ty,
            };
            values.into_iter().filter_map(scalar).map(signed).reduce(wider)?.into()
        }
    })
}

fn wider(first: LeafType, next: LeafType) -> LeafType {
    let both = [first, next];
    if first == next || !both.iter().all(|ty| ty.arrow().is_numeric()) {
        first
    } else if both.iter().any(|ty| ty.is_float()) {
        LeafType::Float64
    } else if both.contains(&LeafType::UInt64) {
        LeafType::UInt64
    } else {
        LeafType::Int64
    }
}

fn scalar(given: &Given) -> Option<(Value<'_>, LeafType)> {
    let int = |int: i128, ty| (Value::Int(int), ty);
    Some(match *given {
        Given::Bool(value) => int(value.into(), LeafType::Boolean),
        Given::I8(value) => int(value.into(), LeafType::Int8),
        Given::I16(value) => int(value.into(), LeafType::Int16),
        Given::I32(value) => int(value.into(), LeafType::Int32),
        Given::I64(value) => int(value.into(), LeafType::Int64),
        Given::U8(value) => int(value.into(), LeafType::UInt8),
        Given::U16(value) => int(value.into(), LeafType::UInt16),
        Given::U32(value) => int(value.into(), LeafType::UInt32),
        Given::U64(value) => int(value.into(), LeafType::UInt64),
        Given::F32(value) => (Value::Float(value.into()), LeafType::Float32),
        Given::F64(value) => (Value::Float(value), LeafType::Float64),
        Given::Char(value) => (Value::Text(value.to_string().into()), LeafType::Varchar),
        Given::String(ref text) => (Value::Text(text.into()), LeafType::Varchar),
        Given::Bytes(ref bytes) => (Value::Bytes(bytes.into()), LeafType::Blob),
        _ => return None,
    })
}

/// Rows that all have the same fields, as those columns of a table.
pub fn to_batch(records: &[Record], table: &Table) -> Result<RecordBatch> {
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for name in records.iter().take(1).flat_map(|first| first.0.keys()) {
        let column = &table.columns()[table.find_column(name)?];
        let values =
            records.iter().map(|record| record.0.get(name).map_or(Ok(None), |given| convert(given, &column.ty)));
        columns.push(column.ty.build(values).map_err(|error| table.blame(column, error))?);
        fields.push(column.ty.field(name, true));
    }
    batches::new(Arc::new(Schema::new(fields)), columns, records.len())
}

fn convert(given: &Given, ty: &ColumnType) -> Result<Option<Value<'static>>> {
    let Some(given) = bare(given) else { return Ok(None) };
    let items = match (ty, given) {
        (ColumnType::Leaf(leaf), _) => return convert_leaf(given, *leaf),
        (ColumnType::Nested(Container::List, item), Given::Seq(items)) => {
            items.iter().map(|given| convert(given, &item[0].ty)).collect()
        }
        (ColumnType::Nested(Container::Map, pair), Given::Map(entries)) => {
            entries.iter().flat_map(|(key, value)| [convert(key, &pair[0].ty), convert(value, &pair[1].ty)]).collect()
        }
        (ColumnType::Nested(Container::Struct, fields), Given::Map(entries)) => convert_struct(entries, ty, fields),
        _ => Err(misfit(given, ty)),
    };
    Ok(Some(Value::Items(items?)))
}

fn convert_struct(
    entries: &BTreeMap<Given, Given>,
    ty: &ColumnType,
    fields: &[Column],
) -> Result<Vec<Option<Value<'static>>>> {
    let mut found = vec![None; fields.len()];
    for (key, given) in entries {
        let name = name(key)?;
        match fields.iter().position(|field| field.name.eq_ignore_ascii_case(name)) {
            Some(position) if found[position].replace(given).is_none() => {}
            Some(_) => bail!(Invalid, "field {name:?} is given twice"),
            None => bail!(Invalid, "type {ty} has no field {name:?}"),
        }
    }
    let value = |(field, given): (&Column, Option<&Given>)| {
        let value = given.map_or_else(|| field.default_value(), |given| convert(given, &field.ty));
        value.map_err(|error| error.context(format_args!("field {:?}", field.name)))
    };
    fields.iter().zip(found).map(value).collect()
}

fn convert_leaf(given: &Given, to: LeafType) -> Result<Option<Value<'static>>> {
    let one = |value: Value<'_>, ty| arrays::build(ty, [Ok(Some(value))].into_iter());
    let json = || serde_json::to_string(given).map_err(|error| Error::wrap(ErrorKind::Invalid, error));
    let variants = match (scalar(given), given, to) {
        (Some((value, from)), _, LeafType::Variant) => variant::from_array(&one(value, from)?)?,
        (None, _, LeafType::Variant) => variant::from_json(&one(Value::Text(json()?.into()), LeafType::Json)?)?,
        (None, _, LeafType::Json) => return Ok(Some(Value::Text(json()?.into()))),
        (Some((Value::Float(float), _)), ..) if float.fract() != 0.0 && to.arrow().is_integer() => {
            bail!(Invalid, "{float} is not a whole number, which type {} needs", ColumnType::from(to))
        }
        // A program's time with an offset is an instant, as one of Arrow's is.
        (Some((Value::Text(ref spelled), _)), ..)
            if to.is_timestamp()
                && let Some(instant) = text::parse(spelled, to) =>
        {
            return Ok(Some(instant.into_owned()));
        }
        (Some((value, from)), ..) => {
            return Ok(Some(coerce::value(value, from, to, Coercion::Assignment)?.into_owned()));
        }
        (None, Given::Seq(items), LeafType::Blob | LeafType::Geometry) => {
            let byte = |item: &Given| item.clone().deserialize_into::<u8>().map_err(|_| misfit(given, &to.into()));
            return Ok(Some(Value::Bytes(items.iter().map(byte).collect::<Result<_>>()?)));
        }
        _ => return Err(misfit(given, &to.into())),
    };
    Ok(arrays::value_at(&variants, to, 0).map(Value::into_owned))
}

fn misfit(given: &Given, ty: &ColumnType) -> Error {
    let what = match given {
        Given::Seq(_) => "a sequence",
        Given::Map(_) => "a struct or a map",
        _ => "a single value",
    };
    error!(Invalid, "{what} does not fit type {ty}")
}
