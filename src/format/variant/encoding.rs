//! Between variants and [`Document`]s.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta};
use parquet::variant::{
    ObjectFieldBuilder, Variant, VariantArrayBuilder, VariantBuilder, VariantBuilderExt, VariantDecimal16,
    VariantMetadata,
};

use crate::error::{Result, bail, error};
use crate::format::document::{Document, Shape};
use crate::format::types::LeafType::{self, *};
use crate::format::value::Value;
use crate::format::{json, text};

pub fn shape<'a>(variant: &Variant<'a, 'a>) -> Result<Shape<'a>> {
    let int = |int: i64, ty| Shape::Scalar(Value::Int(int.into()), ty);
    let decimal = |int: i128, scale| Shape::Scalar(Value::Int(int), Decimal { precision: 38, scale });
    let nanos = |nanos: Option<i64>| nanos.ok_or_else(|| error!(Corrupt, "a variant's timestamp is out of range"));
    Ok(match variant {
        Variant::Null => Shape::Null,
        Variant::Object(object) => {
            Shape::Object(object.iter().map(|(key, value)| (key.into(), Document::Variant(value))).collect())
        }
        Variant::List(list) => Shape::List(list.iter().map(Document::Variant).collect()),
        Variant::BooleanTrue => int(1, Boolean),
        Variant::BooleanFalse => int(0, Boolean),
        Variant::Int8(value) => int((*value).into(), Int8),
        Variant::Int16(value) => int((*value).into(), Int16),
        Variant::Int32(value) => int((*value).into(), Int32),
        Variant::Int64(value) => int(*value, Int64),
        Variant::Decimal4(value) => decimal(value.integer().into(), value.scale()),
        Variant::Decimal8(value) => decimal(value.integer().into(), value.scale()),
        Variant::Decimal16(value) => decimal(value.integer(), value.scale()),
        Variant::Float(value) => Shape::Scalar(Value::Float((*value).into()), Float32),
        Variant::Double(value) => Shape::Scalar(Value::Float(*value), Float64),
        Variant::String(text) => Shape::Scalar(Value::Text((*text).into()), Varchar),
        Variant::ShortString(text) => Shape::Scalar(Value::Text(text.as_str().into()), Varchar),
        Variant::Binary(bytes) => Shape::Scalar(Value::Bytes((*bytes).into()), Blob),
        Variant::Uuid(uuid) => Shape::Scalar(Value::Bytes(uuid.as_bytes().to_vec().into()), Uuid),
        Variant::Date(date) => int(date.to_epoch_days().into(), Date),
        Variant::Time(time) => int((*time - NaiveTime::MIN).num_microseconds().unwrap_or(0), Time),
        Variant::TimestampMicros(instant) => int(instant.timestamp_micros(), TimestampTz),
        Variant::TimestampNanos(instant) => int(nanos(instant.timestamp_nanos_opt())?, TimestampTzNs),
        Variant::TimestampNtzMicros(local) => int(local.and_utc().timestamp_micros(), Timestamp(TimeUnit::Microsecond)),
        Variant::TimestampNtzNanos(local) => {
            int(nanos(local.and_utc().timestamp_nanos_opt())?, Timestamp(TimeUnit::Nanosecond))
        }
    })
}

/// `None` if no variant holds the value.
fn scalar<'v>(value: &'v Value<'_>, ty: LeafType) -> Option<Variant<'static, 'v>> {
    let int = match value {
        Value::Int(int) => *int,
        Value::Wide(int) => int.to_i128()?,
        Value::Float(float) if ty == Float32 => return Some(Variant::Float(*float as f32)),
        Value::Float(float) => return Some(Variant::Double(*float)),
        Value::Text(text) => return Some(text.as_ref().into()),
        Value::Bytes(bytes) if ty == Uuid => return uuid::Uuid::from_slice(bytes).ok().map(Variant::Uuid),
        Value::Bytes(bytes) => return Some(Variant::Binary(bytes)),
        Value::Items(_) | Value::Interval(_) => return None,
    };
    let micros = || DateTime::from_timestamp_micros((int * 10i128.pow(6 - ty.scale())).try_into().ok()?);
    let nanos = || i64::try_from(int).ok().filter(|ticks| ticks.abs() < i64::MAX).map(DateTime::from_timestamp_nanos);
    Some(match ty {
        Boolean => (int != 0).into(),
        Int8 => Variant::Int8(int.try_into().ok()?),
        Int16 | UInt8 => Variant::Int16(int.try_into().ok()?),
        Int32 | UInt16 => Variant::Int32(int.try_into().ok()?),
        Int64 | UInt32 | UInt64 if let Ok(int) = int.try_into() => Variant::Int64(int),
        Date => Variant::Date(NaiveDate::from_epoch_days(int.try_into().ok()?)?),
        Time | TimeTz if int < 86_400_000_000 => Variant::Time(NaiveTime::MIN + TimeDelta::microseconds(int as i64)),
        TimestampTz => Variant::TimestampMicros(micros()?),
        TimestampTzNs => Variant::TimestampNanos(nanos()?),
        Timestamp(TimeUnit::Nanosecond) => Variant::TimestampNtzNanos(nanos()?.naive_utc()),
        Timestamp(_) => Variant::TimestampNtzMicros(micros()?.naive_utc()),
        _ if ty.is_number() => VariantDecimal16::try_new(int, ty.scale() as u8).ok()?.into(),
        _ => return None,
    })
}

/// The one spelling of a value that has several.
fn canonical(value: Value<'_>, ty: LeafType) -> (Value<'_>, LeafType) {
    match value {
        Value::Float(float) if float.fract() == 0.0 && float.abs() < 1e38 => (Value::Int(float as i128), Int64),
        Value::Float(float) => (Value::Float(if float.is_nan() { f64::NAN } else { float + 0.0 }), Float64),
        Value::Int(mut int) if ty.is_number() => {
            let mut scale = ty.scale() as u8;
            while scale > 0 && int % 10 == 0 {
                (int, scale) = (int / 10, scale - 1);
            }
            match scale {
                0 => (Value::Int(int), Int64),
                // A double tells apart all decimals of 15 digits.
                ..=22 if int.abs() < 10_i128.pow(15) => (Value::Float(int as f64 / 10_f64.powi(scale.into())), Float64),
                _ => (Value::Int(int), Decimal { precision: 38, scale }),
            }
        }
        other => (other, ty),
    }
}

/// Gives whether it has an empty key. Of equal keys the first counts.
fn append(builder: &mut impl VariantBuilderExt, document: &Document<'_>, is_key: bool, depth: usize) -> Result<bool> {
    let mut has_empty_key = false;
    match document.shape()? {
        _ if depth > json::DEPTH => return Err(json::too_deep()),
        Shape::Scalar(Value::Float(_), _) if document.is_huge_number() => {
            bail!(Invalid, "the number {:.80} does not fit type VARIANT without losing digits", document.to_json(None)?)
        }
        Shape::Null => builder.append_value(Variant::Null),
        Shape::Scalar(value, ty) => {
            let (value, ty) = if is_key { canonical(value, ty) } else { (value, ty) };
            let misfit = || error!(Invalid, "the {ty} {} does not fit type VARIANT", text::format(&value, ty));
            builder.append_value(scalar(&value, ty).ok_or_else(misfit)?)
        }
        Shape::List(items) => {
            let mut list = builder.try_new_list()?;
            for item in &items {
                has_empty_key |= append(&mut list, item, is_key, depth + 1)?;
            }
            list.finish();
        }
        Shape::Object(mut members) => {
            members.sort_by(|(one, _), (other, _)| one.cmp(other));
            members.dedup_by(|(later, _), (earlier, _)| later == earlier);
            let mut object = builder.try_new_object()?;
            for (key, value) in &members {
                has_empty_key |=
                    key.is_empty() | append(&mut ObjectFieldBuilder::new(key, &mut object), value, is_key, depth + 1)?;
            }
            object.finish();
        }
    }
    Ok(has_empty_key)
}

/// An array of variants. With `are_keys`, variants that are equal get equal bytes.
pub fn encode<'a>(
    documents: impl ExactSizeIterator<Item = Result<Option<Document<'a>>>>,
    are_keys: bool,
) -> Result<ArrayRef> {
    let (mut variants, mut redone) = (VariantArrayBuilder::new(documents.len()), HashMap::new());
    for (row, document) in documents.enumerate() {
        match document? {
            None | Some(Document::Json("null") | Document::Variant(Variant::Null)) => variants.append_null(),
            Some(document) if append(&mut variants, &document, are_keys, 0)? => {
                redone.insert(row, encoded(&document, are_keys)?);
            }
            Some(_) => {}
        }
    }
    let (_, parts, nulls) = variants.build().into_inner().into_parts();
    let part = |(index, part): (usize, &ArrayRef)| {
        let part = cast(part, &DataType::BinaryView)?;
        let bytes = |(row, own)| redone.get(&row).map(|parts: &[Vec<u8>; 2]| &parts[index][..]).or(own);
        let mended = || Arc::new(BinaryViewArray::from_iter(part.as_binary_view().iter().enumerate().map(bytes))) as _;
        Ok(if redone.is_empty() { part.clone() } else { mended() })
    };
    Ok(Arc::new(StructArray::try_new(
        super::fields(),
        parts.iter().enumerate().map(part).collect::<Result<_>>()?,
        nulls,
    )?))
}

/// Its metadata and its value.
fn encoded(document: &Document<'_>, is_key: bool) -> Result<[Vec<u8>; 2]> {
    let build = |mut builder: VariantBuilder| {
        append(&mut builder, document, is_key, 0).map(|has_empty_key| (has_empty_key, <[_; 2]>::from(builder.finish())))
    };
    match build(VariantBuilder::new())? {
        // The reader takes an empty key only from a sorted dictionary.
        (true, [metadata, _]) => {
            let names = BTreeSet::from_iter(VariantMetadata::new(&metadata).iter());
            Ok(build(VariantBuilder::new().with_field_names(names))?.1)
        }
        (false, parts) => Ok(parts),
    }
}

pub fn encode_one(document: &Document<'_>) -> Result<Value<'static>> {
    Ok(Value::Items(encoded(document, false)?.map(|part| Some(Value::Bytes(part.into()))).into()))
}
