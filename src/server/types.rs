//! The lake's types as PostgreSQL's, and their values on the wire.
//!
//! arrow-pg would send infinite dates as NULL and UUIDs as bytes, and refuse decimals of more than 28 digits.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, Schema, TimeUnit};
use bytes::{BufMut, BytesMut};
use pgwire::api::Type;
use pgwire::messages::data::FieldDescription;
use postgres_protocol::IsNull;
use postgres_protocol::types::{ArrayDimension, array_to_sql};

use super::wire::Formats;
use crate::error::{Result, bail, error};
use crate::frontend::values::{ColumnType, Container, LeafType, Shown, Value, Zone, as_json, infinity, rescale, text};

/// PostgreSQL counts from 2000.
pub const EPOCH_DAYS: i128 = 10_957;
pub const DAY_MICROS: i128 = 86_400_000_000;

pub const NUMERIC: LeafType = LeafType::Decimal { precision: 38, scale: 0 };

/// Each of PostgreSQL's types, that of its arrays, its size, and the lake's type for it. The first for a lake's type is its own.
pub static TYPES: [(Type, Type, i16, LeafType); 22] = [
    (Type::BOOL, Type::BOOL_ARRAY, 1, LeafType::Boolean),
    (Type::INT2, Type::INT2_ARRAY, 2, LeafType::Int16),
    (Type::INT4, Type::INT4_ARRAY, 4, LeafType::Int32),
    (Type::INT8, Type::INT8_ARRAY, 8, LeafType::Int64),
    (Type::FLOAT4, Type::FLOAT4_ARRAY, 4, LeafType::Float32),
    (Type::FLOAT8, Type::FLOAT8_ARRAY, 8, LeafType::Float64),
    (Type::NUMERIC, Type::NUMERIC_ARRAY, -1, NUMERIC),
    (Type::DATE, Type::DATE_ARRAY, 4, LeafType::Date),
    (Type::TIME, Type::TIME_ARRAY, 8, LeafType::Time),
    (Type::TIMETZ, Type::TIMETZ_ARRAY, 12, LeafType::TimeTz),
    (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY, 8, LeafType::Timestamp(TimeUnit::Microsecond)),
    (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY, 8, LeafType::TimestampTz),
    (Type::INTERVAL, Type::INTERVAL_ARRAY, 16, LeafType::Interval),
    (Type::TEXT, Type::TEXT_ARRAY, -1, LeafType::Varchar),
    (Type::JSON, Type::JSON_ARRAY, -1, LeafType::Json),
    (Type::BYTEA, Type::BYTEA_ARRAY, -1, LeafType::Blob),
    (Type::UUID, Type::UUID_ARRAY, 16, LeafType::Uuid),
    (Type::VARCHAR, Type::VARCHAR_ARRAY, -1, LeafType::Varchar),
    (Type::BPCHAR, Type::BPCHAR_ARRAY, -1, LeafType::Varchar),
    (Type::NAME, Type::NAME_ARRAY, 64, LeafType::Varchar),
    (Type::JSONB, Type::JSONB_ARRAY, -1, LeafType::Json),
    (Type::OID, Type::OID_ARRAY, 4, LeafType::UInt32),
];

/// The type that a leaf's values are sent as.
fn sent_as(leaf: LeafType) -> LeafType {
    use LeafType::*;
    match leaf {
        Int8 | UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 | Int128 | UInt128 | Decimal { .. } => NUMERIC,
        TimeNs => Time,
        Timestamp(_) => Timestamp(TimeUnit::Microsecond),
        TimestampTzNs => TimestampTz,
        Variant => Json,
        Geometry => Blob,
        other => other,
    }
}

/// The type of a list's items, if PostgreSQL has arrays of them. Any other nested value is sent as JSON.
fn item_of(ty: &ColumnType) -> Option<LeafType> {
    if let ColumnType::Nested(Container::List, within) = ty { within.first()?.ty.leaf() } else { None }
}

/// PostgreSQL's type for one of the lake's, with its size and its modifier.
pub fn described(ty: &ColumnType) -> (u32, i16, i32) {
    let leaf = ty.leaf().or(item_of(ty)).unwrap_or(LeafType::Json);
    let (own, array, size, _) = TYPES.iter().find(|entry| entry.3 == sent_as(leaf)).unwrap_or(&TYPES[0]);
    let modifier = if let LeafType::Decimal { precision, scale } = leaf {
        (i32::from(precision) << 16 | i32::from(scale)) + 4
    } else {
        -1
    };
    if item_of(ty).is_some() { (array.oid(), -1, modifier) } else { (own.oid(), *size, modifier) }
}

/// A column of a result.
pub struct Sent {
    shown: Shown,
    is_binary: bool,
}

impl Sent {
    pub fn new(field: &Field, is_binary: bool) -> Self {
        Self { shown: Shown::of(field), is_binary }
    }

    pub fn all(schema: &Schema, formats: &Formats) -> Result<Vec<Self>> {
        formats.check(schema.fields().len())?;
        if i16::try_from(schema.fields().len()).is_err() {
            bail!(Invalid, "the result has more columns than the protocol allows");
        }
        Ok(schema
            .fields()
            .iter()
            .enumerate()
            .map(|(index, field)| Self::new(field, formats.is_binary(index)))
            .collect())
    }

    pub fn identity(&self) -> (String, u32) {
        (self.shown.column.name.clone(), described(&self.shown.column.ty).0)
    }

    pub fn description(&self) -> FieldDescription {
        let (oid, size, modifier) = described(&self.shown.column.ty);
        FieldDescription::new(
            self.shown.column.name.replace('\0', r"\0"),
            0,
            0,
            oid,
            size,
            modifier,
            self.is_binary.into(),
        )
    }

    pub fn values(&self, array: &ArrayRef) -> Result<ArrayRef> {
        self.shown.values(array)
    }

    pub fn text(&self, values: &ArrayRef, row: usize) -> Result<Option<String>> {
        let ty = &self.shown.column.ty;
        ty.value_at(values, row).map(|value| as_text(&value, ty, self.shown.zone).map(Cow::into_owned)).transpose()
    }

    /// Writes a value after its length.
    pub fn put(&self, values: &ArrayRef, row: usize, out: &mut BytesMut) -> Result<()> {
        let ty = &self.shown.column.ty;
        match &ty.value_at(values, row) {
            None => {
                out.put_i32(-1);
                Ok(())
            }
            Some(value) if self.is_binary => measured(out, 0, |out| put_binary(value, ty, out)),
            Some(value) => {
                measured(out, 0, |out| as_text(value, ty, self.shown.zone).map(|text| out.put_slice(text.as_bytes())))
            }
        }
    }
}

/// Writes four bytes, and in them the length of what `body` writes, plus `own`.
pub fn measured(out: &mut BytesMut, own: usize, body: impl FnOnce(&mut BytesMut) -> Result<()>) -> Result<()> {
    let start = out.len();
    out.put_i32(0);
    body(out)?;
    let Ok(length) = i32::try_from(out.len() - start - 4 + own) else {
        bail!(Invalid, "a row is larger than the protocol allows")
    };
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// A time or a timestamp in microseconds. Its infinities stay as they are.
fn micros(int: i128, leaf: LeafType) -> i128 {
    if infinity(leaf) == Some(int.abs()) {
        int
    } else {
        rescale(int, leaf.scale(), 6).map_or(int, |(micros, _)| micros)
    }
}

fn as_text<'a>(value: &'a Value<'_>, ty: &ColumnType, zone: Option<Zone>) -> Result<Cow<'a, str>> {
    let Some(leaf) = ty.leaf().filter(|leaf| *leaf != LeafType::Variant) else {
        let (Value::Items(items), Some(leaf)) = (value, item_of(ty)) else { return Ok(as_json(value, ty)?.into()) };
        let item = |item: &Option<Value<'_>>| {
            let Some(item) = item else { return Ok("NULL".to_owned()) };
            let text = as_text(item, &leaf.into(), zone)?;
            let is_plain = !text.is_empty()
                && !text.eq_ignore_ascii_case("null")
                && !text.contains(|c: char| c.is_whitespace() || "{},\"\\".contains(c));
            Ok(if is_plain {
                text.into_owned()
            } else {
                format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
            })
        };
        return Ok(format!("{{{}}}", items.iter().map(item).collect::<Result<Vec<_>>>()?.join(",")).into());
    };
    Ok(match value {
        Value::Text(text) => Cow::Borrowed(&**text),
        Value::Int(int) if leaf == LeafType::Boolean => if *int == 0 { "f" } else { "t" }.into(),
        Value::Float(float) if float.is_nan() => "NaN".into(),
        Value::Float(float) if float.is_infinite() => if *float < 0.0 { "-Infinity" } else { "Infinity" }.into(),
        Value::Float(_) => text::format(value, leaf).trim_end_matches(".0").to_owned().into(),
        Value::Bytes(bytes) if leaf != LeafType::Uuid => {
            format!(r"\x{}", text::to_hex(bytes).to_ascii_lowercase()).into()
        }
        Value::Interval(_) => text::format(value, leaf).replace("month", "mon").into(),
        Value::Int(int) if !leaf.is_number() => {
            let int = if leaf == LeafType::Date { *int } else { micros(*int, leaf) };
            let spelled = text::format_in(&Value::Int(int), sent_as(leaf), zone);
            if spelled.contains("(BC)") { spelled.replace(" (BC)", "") + " BC" } else { spelled }.into()
        }
        _ => text::format(value, leaf).into(),
    })
}

fn put_binary(value: &Value<'_>, ty: &ColumnType, out: &mut BytesMut) -> Result<()> {
    if let (Value::Items(items), Some(leaf)) = (value, item_of(ty)) {
        let dimension = (!items.is_empty()).then_some(ArrayDimension { len: items.len() as i32, lower_bound: 1 });
        let put_item = |item: &Option<Value<'_>>, out: &mut BytesMut| match item {
            Some(item) => Ok(put_binary(item, &leaf.into(), out).map(|()| IsNull::No)?),
            None => Ok(IsNull::Yes),
        };
        return array_to_sql(dimension, described(&leaf.into()).0, items, put_item, out)
            .map_err(|error| error!(Invalid, "{error}"));
    }
    let leaf = ty.leaf().unwrap_or(LeafType::Json);
    match (value, sent_as(leaf)) {
        (_, NUMERIC) => put_numeric(&text::format(value, leaf), out),
        (Value::Int(int), LeafType::Boolean) => out.put_u8(*int as u8),
        (Value::Int(int), LeafType::Int16) => out.put_i16(*int as i16),
        (Value::Int(int), LeafType::Int32) => out.put_i32(*int as i32),
        (Value::Int(int), LeafType::Int64) => out.put_i64(*int as i64),
        (Value::Float(float), LeafType::Float32) => out.put_f32(*float as f32),
        (Value::Float(float), _) => out.put_f64(*float),
        (Value::Int(int), LeafType::Date) if infinity(leaf) == Some(int.abs()) => {
            out.put_i32(if *int < 0 { i32::MIN } else { i32::MAX })
        }
        (Value::Int(int), _) if infinity(leaf) == Some(int.abs()) => {
            out.put_i64(if *int < 0 { i64::MIN } else { i64::MAX })
        }
        (Value::Int(int), sent) if sent.is_time() => {
            out.put_i64(micros(*int, leaf) as i64);
            out.put_bytes(0, if sent.is_zoned() { 4 } else { 0 });
        }
        (Value::Int(int), LeafType::Date) if let Ok(days) = i32::try_from(int - EPOCH_DAYS) => out.put_i32(days),
        (Value::Int(int), sent) => match i64::try_from(micros(*int, leaf) - EPOCH_DAYS * DAY_MICROS) {
            Ok(micros) if sent.is_timestamp() => out.put_i64(micros),
            _ => bail!(Invalid, "{} is too early for PostgreSQL's binary form", text::format(value, leaf)),
        },
        (Value::Interval(span), _) => {
            out.put_i64(span.nanoseconds / 1000);
            out.put_i32(span.days);
            out.put_i32(span.months);
        }
        (Value::Bytes(bytes), _) => out.put_slice(bytes),
        _ => out.put_slice(as_text(value, ty, None)?.as_bytes()),
    }
    Ok(())
}

/// Digits go in groups of four, counted from the point.
fn put_numeric(spelled: &str, out: &mut BytesMut) {
    let unsigned = spelled.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let padded =
        format!("{whole:0>0$}{fraction:0<1$}", whole.len().next_multiple_of(4), fraction.len().next_multiple_of(4));
    let groups: Vec<_> = padded
        .as_bytes()
        .chunks(4)
        .map(|group| group.iter().fold(0, |sum, digit| sum * 10 + i16::from(digit - b'0')))
        .collect();
    let (first, end) = (
        groups.iter().position(|group| *group != 0).unwrap_or(0),
        groups.iter().rposition(|group| *group != 0).map_or(0, |last| last + 1),
    );
    let (weight, sign) =
        (whole.len().div_ceil(4) as i16 - 1 - first as i16, if unsigned == spelled { 0 } else { 0x4000 });
    [(end - first) as i16, weight, sign, fraction.len() as i16]
        .iter()
        .chain(&groups[first..end])
        .for_each(|word| out.put_i16(*word));
}
