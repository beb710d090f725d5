//! What a binding's rows have beyond serde's: no value of theirs is rounded, and each keeps its type within a variant.

use arrow::datatypes::TimeUnit;

use super::epoch;
use super::given::Given;
use crate::error::{Result, bail};
use crate::format::coerce::{self, Coercion};
use crate::format::column::{ColumnType, Container};
use crate::format::document::Document;
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::format::{text, variant};

/// Fails unless what is to be `stored` stands for the value that was given.
pub fn check(
    (given, from): (Value<'_>, LeafType),
    stored: &Value<'_>,
    to: LeafType,
    epoch_unit: Option<TimeUnit>,
) -> Result<()> {
    let is_same = match (&given, stored) {
        _ if from == to && to != LeafType::Interval => true,
        _ if from.is_number() && epoch::is_moment(to) => {
            return epoch::moment((given, from), epoch::stated(epoch_unit, to)?, to, Coercion::Lossless).map(drop);
        }
        (Value::Text(text), Value::Bytes(bytes)) | (Value::Bytes(bytes), Value::Text(text))
            if from == LeafType::Blob || to == LeafType::Blob =>
        {
            text.as_bytes() == &**bytes
        }
        (_, Value::Text(_)) => true,
        (Value::Text(spelled), Value::Int(days)) if to == LeafType::Date => {
            let moment = text::parse(spelled, LeafType::Timestamp(TimeUnit::Microsecond));
            text::digits_after_point(spelled) == 0
                && !matches!(moment, Some(Value::Int(micros)) if micros != days * 86_400_000_000 && micros.abs() < i64::MAX.into())
        }
        (Value::Text(spelled), Value::Int(_) | Value::Wide(_)) => {
            text::digits_after_point(spelled) <= to.scale().into()
        }
        (Value::Text(spelled), Value::Interval(_)) => text::digits_after_point(spelled) <= 6,
        (Value::Text(_), _) => true,
        _ if coerce::value(given.borrowed(), from, to, Coercion::Lossless).is_ok() => true,
        // A FLOAT that reads as 0.1 is the 0.1 that was meant.
        (Value::Float(float), Value::Float(_)) => text::format(stored, to).parse() == Ok(*float),
        _ => coerce::value(stored.borrowed(), to, from, Coercion::Assignment).is_ok_and(|back| back == given),
    };
    if !is_same {
        bail!(Invalid, "{:.80} does not fit type {to} without being rounded or changed", text::format(&given, from));
    }
    Ok(())
}

/// Fails if JSON has no spelling for a part of a value, which serde would write as something else.
pub fn check_json(given: &Given) -> Result<()> {
    match given {
        Given::Float(float, _) if !float.is_finite() => bail!(Invalid, "JSON has no number {float}"),
        Given::Bytes(_) => bail!(Invalid, "JSON has no bytes"),
        Given::List(items) => items.iter().try_for_each(check_json),
        Given::Object(entries) => entries.iter().try_for_each(|(_, value)| check_json(value)),
        _ => Ok(()),
    }
}

/// A value for a VARIANT column. A container is made of its parts' variants, since JSON would lose their types.
pub fn variant(given: &Given) -> Result<Option<Value<'static>>> {
    let (value, ty) = match (given, given.scalar()) {
        (_, Some((value, ty))) => (value, ty.into()),
        (Given::List(items), _) => {
            (Value::Items(items.iter().map(variant).collect::<Result<_>>()?), ColumnType::list(LeafType::Variant))
        }
        (Given::Object(entries), _) => {
            let names = entries.iter().map(|(key, _)| Ok((key.name()?.to_owned(), LeafType::Variant.into())));
            let ty = ColumnType::nested(Container::Struct, names.collect::<Result<Vec<_>>>()?);
            (Value::Items(entries.iter().map(|(_, value)| variant(value)).collect::<Result<_>>()?), ty)
        }
        _ => return Ok(None),
    };
    variant::encode_one(&Document::Typed(Some(&value), &ty)).map(Some)
}
