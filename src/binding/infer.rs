//! The types of values that no column is waiting for: parameters, and rows that come with a statement.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::common::ScalarValue;

use super::datum::{Datum, blame};
use crate::error::{Result, bail, error};
use crate::format::coerce::{self, Coercion};
use crate::format::column::{ColumnType, Container};
use crate::format::limits::TYPE_DEPTH;
use crate::format::types::LeafType::{self, *};
use crate::format::value::Value;

/// A parameter of the type that its value suggests. An object is a struct, or a map if a key is not text.
pub fn parameter(value: Datum<'_>) -> Result<ScalarValue> {
    if value == Datum::Null {
        return Ok(ScalarValue::Null);
    }
    Ok(ScalarValue::try_from_array(&array(vec![value])?, 0)?)
}

/// Objects as rows. Each column has the type that holds all of its values.
pub fn table(rows: Vec<Datum<'_>>) -> Result<RecordBatch> {
    let rows = array(rows)?;
    match rows.as_struct_opt() {
        Some(rows) if arrow::array::Array::null_count(rows) == 0 => Ok(rows.into()),
        _ => bail!(Invalid, "there must be a row, and each must have names for its values"),
    }
}

fn array(values: Vec<Datum<'_>>) -> Result<ArrayRef> {
    let (ty, values) = column(values, 0)?;
    ty.build(values.into_iter().map(Ok))
}

type Values = Vec<Option<Value<'static>>>;

/// The type that holds all of some values, and the values in it.
fn column(values: Vec<Datum<'_>>, depth: usize) -> Result<(ColumnType, Values)> {
    if depth > TYPE_DEPTH {
        bail!(Invalid, "a value is nested more than {TYPE_DEPTH} deep");
    }
    let given = || values.iter().filter(|value| **value != Datum::Null);
    let has_names = |value: &Datum<'_>| match value {
        Datum::Object(entries) => entries.iter().all(|(key, _)| matches!(key, Datum::Text(_))),
        _ => false,
    };
    if !given().any(|value| matches!(value, Datum::List(_) | Datum::Object(_))) {
        leaves(values)
    } else if given().all(has_names) && given().any(|value| *value != Datum::Object(Vec::new())) {
        structs(values, depth)
    } else if given().all(|value| matches!(value, Datum::Object(_))) {
        sequences(Container::Map, values, depth)
    } else if given().all(|value| matches!(value, Datum::List(_))) {
        sequences(Container::List, values, depth)
    } else {
        bail!(Invalid, "lists, objects and single values have no type in common")
    }
}

fn leaves(values: Vec<Datum<'_>>) -> Result<(ColumnType, Values)> {
    let scalar = |value: Datum<'_>| (value != Datum::Null).then(|| value.into_scalar()).transpose();
    let values: Vec<_> = values.into_iter().map(scalar).collect::<Result<_>>()?;
    let mut types = values.iter().flatten().map(|(_, ty)| *ty);
    // NULLs alone are text, which can be assigned to any type.
    let to = types.next().map_or(Ok(Varchar), |first| types.try_fold(first, common))?;
    let convert = |(value, from)| coerce::value(value, from, to, Coercion::Lossless);
    Ok((to.into(), values.into_iter().map(|value| value.map(convert).transpose()).collect::<Result<_>>()?))
}

fn common(a: LeafType, b: LeafType) -> Result<LeafType> {
    Ok(match (a, b) {
        _ if a == b => a,
        _ if a.is_number() && b.is_number() => match a.scale().max(b.scale()) {
            _ if a.is_float() || b.is_float() => Float64,
            0 if a == UInt128 || b == UInt128 => UInt128,
            0 => Int128,
            scale => Decimal { precision: 38, scale: scale as u8 },
        },
        _ if a.is_timestamp() && b.is_timestamp() && a.is_zoned() == b.is_zoned() => {
            std::cmp::max_by_key(a, b, |ty| ty.scale())
        }
        _ => return Err(error!(Invalid, "values of types {a} and {b} have no type in common")),
    })
}

fn structs(values: Vec<Datum<'_>>, depth: usize) -> Result<(ColumnType, Values)> {
    let (count, mut fields) = (values.len(), hashlink::LinkedHashMap::new());
    let mut rows = Vec::from_iter(values.iter().map(|value| (*value != Datum::Null).then(Vec::new)));
    for (row, value) in values.into_iter().enumerate() {
        let Datum::Object(entries) = value else { continue };
        for (key, value) in entries {
            let Datum::Text(name) = key else { continue };
            match fields.get_mut(&name) {
                Some::<&mut Vec<_>>(field) => field[row] = value,
                None => fields.entry(name).or_insert_with(|| vec![Datum::Null; count])[row] = value,
            }
        }
    }
    let mut types = Vec::new();
    for (name, field) in fields {
        let (ty, field) = column(field, depth + 1).map_err(|error| blame(error, &name))?;
        types.push((name.into_owned(), ty));
        rows.iter_mut().zip(field).for_each(|(row, value)| row.iter_mut().for_each(|row| row.push(value.clone())));
    }
    Ok((ColumnType::nested(Container::Struct, types), rows.into_iter().map(|row| row.map(Value::Items)).collect()))
}

/// Lists or maps.
fn sequences(container: Container, values: Vec<Datum<'_>>, depth: usize) -> Result<(ColumnType, Values)> {
    let mut parts = vec![Vec::new(); if container == Container::Map { 2 } else { 1 }];
    let mut lengths = Vec::new();
    for value in values {
        let (before, is_null) = (parts[0].len(), value == Datum::Null);
        match value {
            Datum::List(items) => parts[0].extend(items),
            Datum::Object(entries) => {
                for (key, value) in entries {
                    parts[0].push(key);
                    parts[1].push(value);
                }
            }
            _ => {}
        }
        lengths.push((!is_null).then_some(parts[0].len() - before));
    }
    let (mut types, mut children) = (Vec::new(), Vec::new());
    for part in parts {
        let (ty, values) = column(part, depth + 1)?;
        types.push((String::new(), ty));
        children.push(values.into_iter());
    }
    let width = children.len();
    let mut items = |length: usize| (0..length * width).map(|index| children[index % width].next().flatten()).collect();
    let values = lengths.into_iter().map(|length| length.map(|length| Value::Items(items(length)))).collect();
    Ok((ColumnType::nested(container, types), values))
}
