//! A query's rows as text: cells for people, CSV and JSON.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::error::Result;
use crate::format::column::{Column, ColumnType, Container};
use crate::format::ids::ColumnId;
use crate::format::limits::TYPE_DEPTH;
use crate::format::reshape::FieldIds;
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::format::zones::Zone;
use crate::format::{batches, names, text, variant};

/// A column of a result in the nearest of the lake's types, or else as text.
pub struct Shown {
    pub column: Column,
    /// For a column of instants, the zone that it is labelled with, unless that is UTC.
    pub zone: Option<Zone>,
    is_foreign: bool,
}

impl Shown {
    pub fn of(field: &Field) -> Self {
        let own = ColumnType::from_field(field).filter(|ty| {
            ty.depth() <= TYPE_DEPTH && !ty.contains(&|ty| ty.leaf().is_none() && ty.children().is_empty())
        });
        let mut column = Column::new(ColumnId(0), field.name(), own.clone().unwrap_or(LeafType::Varchar.into()));
        column.number(&mut ColumnId(0));
        let zone = match field.data_type() {
            DataType::Timestamp(_, Some(zone)) if !["UTC", "+00:00"].contains(&&**zone) => Zone::named(zone),
            _ => None,
        };
        Self { column, zone, is_foreign: own.is_none() }
    }

    /// An instant as its zone's clocks show it, in ISO 8601. Any other value is left as it is.
    fn local<'a>(&self, value: Value<'a>) -> Value<'a> {
        let Some(leaf) = self.column.ty.leaf().filter(|leaf| leaf.is_instant() && self.zone.is_some()) else {
            return value;
        };
        let text = text::format_in(&value, leaf, self.zone);
        let has_minutes = text.rsplit(['+', '-']).next().is_some_and(|offset| offset.contains(':'));
        match text.contains("BC") || text.ends_with("infinity") {
            true => Value::Text(text.into()),
            false => Value::Text((text.replacen(' ', "T", 1) + if has_minutes { "" } else { ":00" }).into()),
        }
    }

    pub fn values(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let ty = &self.column.ty;
        if !self.is_foreign {
            return crate::common::stack::with(crate::common::stack::for_nesting(ty.depth()), || {
                ty.read(array, &FieldIds::of_columns(ty.children()))
            });
        }
        let (shown, nulls) =
            (ArrayFormatter::try_new(array, &FormatOptions::new().with_null("NULL"))?, array.logical_nulls());
        let cell = |row| {
            nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| shown.value(row).try_to_string()).transpose()
        };
        Ok(Arc::new((0..array.len()).map(cell).collect::<Result<StringViewArray, _>>()?))
    }
}

/// Times are in ISO 8601, and all else as the lake reads it.
fn as_text<'a>(value: &'a Value<'_>, ty: &ColumnType) -> Result<Cow<'a, str>> {
    Ok(match (value, ty.leaf()) {
        (Value::Text(text), _) => Cow::Borrowed(&**text),
        (Value::Float(float), _) if float.is_nan() => "NaN".into(),
        _ if ty.contains(&|ty| ty.leaf() == Some(LeafType::Variant)) => as_json(value, ty)?.into(),
        (Value::Bytes(bytes), Some(LeafType::Blob)) => match text::format(value, LeafType::Blob) {
            // It would be read back as PostgreSQL's spelling of other bytes.
            like if super::postgres::is_postgres_hex(&like) => {
                bytes.iter().map(|byte| format!(r"\x{byte:02X}")).collect()
            }
            usual => usual.into(),
        },
        (_, Some(leaf)) if leaf.is_timestamp() => text::format_iso(value, leaf).into(),
        _ => text::nested::format(value, ty).into(),
    })
}

pub fn as_json(value: &Value<'_>, ty: &ColumnType) -> Result<String> {
    let mut json = String::new();
    write_json(Some(value), ty, &mut json).map(|()| json)
}

fn write_string(text: &str, json: &mut String) {
    json.push_str(&serde_json::to_string(text).unwrap_or_default());
}

fn write_json(value: Option<&Value<'_>>, ty: &ColumnType, json: &mut String) -> Result<()> {
    match (value, ty) {
        (None, _) => json.push_str("null"),
        (Some(Value::Items(items)), ColumnType::Nested(container, children)) => {
            json.push(if *container == Container::List { '[' } else { '{' });
            for (index, (item, child)) in items.iter().zip(children.iter().cycle()).enumerate() {
                let is_value = *container == Container::Map && index % 2 == 1;
                json.push_str(if is_value {
                    ":"
                } else if index > 0 {
                    ","
                } else {
                    ""
                });
                match (container, item) {
                    (Container::Map, Some(key)) if !is_value => write_string(&as_text(key, &child.ty)?, json),
                    (Container::Struct, _) => {
                        write_string(&child.name, json);
                        json.push(':');
                        write_json(item.as_ref(), &child.ty, json)?;
                    }
                    _ => write_json(item.as_ref(), &child.ty, json)?,
                }
            }
            json.push(if *container == Container::List { ']' } else { '}' });
        }
        (_, ColumnType::Leaf(LeafType::Variant)) => json.push_str(
            variant::to_json(&ty.repeat(value, 1)?)?.as_string_view().iter().flatten().next().unwrap_or("null"),
        ),
        // A line break in JSON can only be white space.
        (Some(Value::Text(own)), ColumnType::Leaf(LeafType::Json))
            if serde_json::from_str::<serde::de::IgnoredAny>(own).is_ok() =>
        {
            json.push_str(&own.replace(['\n', '\r'], " "))
        }
        // JSON has no NaN or infinity, so their names are strings.
        (Some(value @ Value::Float(float)), _) if !float.is_finite() => write_string(&as_text(value, ty)?, json),
        (Some(value), ColumnType::Leaf(leaf)) if leaf.is_number() || *leaf == LeafType::Boolean => {
            json.push_str(&as_text(value, ty)?)
        }
        (Some(value), _) => write_string(&as_text(value, ty)?, json),
    }
    Ok(())
}

/// A field of CSV. Quotes also set the empty string apart from NULL, and keep the spaces around text.
pub fn quoted(text: &str, delimiter: u8) -> Cow<'_, str> {
    let is_plain = !text.is_empty()
        && text.trim() == text
        && !text.bytes().any(|byte| byte == delimiter || b"\"\r\n".contains(&byte));
    if is_plain { text.into() } else { format!("\"{}\"", text.replace('"', "\"\"")).into() }
}

/// How a [`RowEncoder`] writes rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TextFormat {
    /// A header, and a line for each row. NULL is an empty field.
    Csv,
    /// One array of objects.
    Json,
    /// An object for each row, on a line of its own.
    JsonLines,
}

/// Turns a query's batches into text, as `COPY .. TO` and the `rowlake` command write it.
pub struct RowEncoder {
    format: TextFormat,
    columns: Vec<Shown>,
    delimiter: u8,
    /// What is still to come before the first row.
    start: String,
    has_rows: bool,
}

impl std::fmt::Debug for RowEncoder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RowEncoder").field(&self.format).finish()
    }
}

impl RowEncoder {
    /// An encoder for batches of this schema.
    pub fn new(format: TextFormat, schema: &Schema) -> Self {
        Self::delimited(format, schema, b',', true)
    }

    pub(super) fn delimited(format: TextFormat, schema: &Schema, delimiter: u8, has_header: bool) -> Self {
        let (mut columns, mut taken): (Vec<_>, _) =
            (schema.fields().iter().map(|field| Shown::of(field)).collect(), HashSet::new());
        let header: Vec<_> = schema.fields().iter().map(|field| quoted(field.name(), delimiter)).collect();
        let start = match format {
            TextFormat::Csv if has_header => header.join(&char::from(delimiter).to_string()) + "\n",
            TextFormat::Json => "[".to_owned(),
            _ => String::new(),
        };
        // An object cannot have one key twice.
        columns.iter_mut().for_each(|shown| shown.column.name = names::unique(&shown.column.name, &mut taken));
        Self { format, columns, delimiter, start, has_rows: false }
    }

    fn values(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.columns.iter().zip(batch.columns()).map(|(shown, array)| shown.values(array)).collect()
    }

    fn field<'a>(&self, text: &'a str) -> Cow<'a, str> {
        // A file of one column shows no delimiter of its own, so any in its values could be taken for that.
        let other = [b';', b'|', b'\t', b',']
            .into_iter()
            .find(|other| self.columns.len() == 1 && text.as_bytes().contains(other));
        quoted(text, other.unwrap_or(self.delimiter))
    }

    /// Each row's values as CSV has them, but without quotes. `None` is NULL.
    pub fn cells(&self, batch: &RecordBatch) -> Result<Vec<Vec<Option<String>>>> {
        let values = self.values(batch)?;
        let cell = |shown @ Shown { column, .. }: &Shown, values: &ArrayRef, row| {
            column
                .ty
                .value_at(values, row)
                .map(|value| Ok(as_text(&shown.local(value), &column.ty)?.into_owned()))
                .transpose()
        };
        let row = |row| self.columns.iter().zip(&values).map(|(shown, values)| cell(shown, values, row)).collect();
        crate::common::stack::with(batches::stack_for(batch.schema_ref()), || (0..batch.num_rows()).map(row).collect())
    }

    /// The text for the next batch.
    pub fn encode(&mut self, batch: &RecordBatch) -> Result<String> {
        let (values, mut text, is_csv) =
            (self.values(batch)?, std::mem::take(&mut self.start), self.format == TextFormat::Csv);
        crate::common::stack::with(batches::stack_for(batch.schema_ref()), || {
            for row in 0..batch.num_rows() {
                text.extend(
                    (std::mem::replace(&mut self.has_rows, true) && self.format == TextFormat::Json).then_some(','),
                );
                text.extend((!is_csv).then_some('{'));
                for (index, (shown @ Shown { column, .. }, values)) in self.columns.iter().zip(&values).enumerate() {
                    text.extend((index > 0).then_some(if is_csv { self.delimiter.into() } else { ',' }));
                    match column.ty.value_at(values, row).map(|value| shown.local(value)) {
                        Some(value) if is_csv => text.push_str(&self.field(&as_text(&value, &column.ty)?)),
                        None if is_csv => {}
                        value => {
                            write_string(&column.name, &mut text);
                            text.push(':');
                            write_json(value.as_ref(), &column.ty, &mut text)?;
                        }
                    }
                }
                text.extend(
                    (!is_csv).then_some('}').into_iter().chain((self.format != TextFormat::Json).then_some('\n')),
                );
            }
            Ok(text)
        })
    }

    /// The text that comes last.
    pub fn finish(self) -> String {
        self.start + if self.format == TextFormat::Json { "]\n" } else { "" }
    }
}
