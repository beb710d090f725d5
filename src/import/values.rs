//! One value of a text file as a column's type.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::TimeUnit;
use serde_json::value::RawValue;

use super::json::Json;
use super::postgres::{is_postgres_hex, of_postgres};
use super::value_format;
use super::value_format::ValueFormat;
use crate::format::coerce::Coercion;
use crate::format::column::{ColumnType, Container};
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::format::{text, variant};

/// A value or NULL.
pub type Typed = Option<Value<'static>>;

/// `None` if it is no value of the type.
pub fn of_json(raw: &RawValue, ty: &ColumnType, spelling: ValueFormat, nulls: &[String]) -> Option<Typed> {
    let all = |items: Vec<Option<Typed>>| Some(Some(Value::Items(items.into_iter().collect::<Option<_>>()?)));
    match (Json::of(raw)?, ty) {
        (Json::Null, _) => Some(None),
        (Json::Text(text), _) if nulls.iter().any(|null| *null == text) => Some(None),
        (_, ColumnType::Leaf(LeafType::Json)) => Some(Some(Value::Text(raw.get().to_owned().into()))),
        (_, ColumnType::Leaf(LeafType::Variant)) => of_variant(raw.get()),
        (Json::Text(text), _) => of_text(&text, ty, spelling),
        (Json::Flag(text) | Json::Number(text), _) => of_text(text, ty, ValueFormat { mark: b'.', ..spelling }),
        (_, ColumnType::Leaf(LeafType::Varchar)) => Some(Some(Value::Text(raw.get().to_owned().into()))),
        (Json::List(items), ColumnType::Nested(Container::List, within)) => {
            all(items.into_iter().map(|item| of_json(item, &within[0].ty, spelling, nulls)).collect())
        }
        (Json::Object(entries), ColumnType::Nested(Container::Struct, fields)) => {
            let mut items = vec![None; fields.len()];
            for (key, value) in entries {
                let index = fields
                    .iter()
                    .position(|field| field.name.eq_ignore_ascii_case(&key))
                    .filter(|index| items[*index].is_none())?;
                items[index] = Some(of_json(value, &fields[index].ty, spelling, nulls)?);
            }
            all(items
                .into_iter()
                .zip(fields)
                .map(|(item, field)| item.or_else(|| field.default_value().ok()))
                .collect())
        }
        (Json::Object(entries), ColumnType::Nested(Container::Map, pair)) => {
            let entry = |(key, value): (Cow<'_, str>, _)| {
                [of_text(&key, &pair[0].ty, spelling), of_json(value, &pair[1].ty, spelling, nulls)]
            };
            checked(ty, &ty.repeat(all(entries.into_iter().flat_map(entry).collect())?.as_ref(), 1).ok()?)
        }
        _ => None,
    }
}

/// The one value of an array, if an insert would take it as type `ty`.
pub fn checked(ty: &ColumnType, one: &ArrayRef) -> Option<Typed> {
    Some(ty.value_at(&ty.coerce(one, Coercion::Assignment).ok()?, 0).map(Value::into_owned))
}

pub fn as_array(text: &str) -> ArrayRef {
    Arc::new(StringArray::from(vec![text]))
}

pub fn of_variant(json: &str) -> Option<Typed> {
    checked(&LeafType::Variant.into(), &variant::from_json(&as_array(json)).ok()?)
}

/// `None` if it is no value of the type.
pub fn of_text(
    given: &str,
    ty: &ColumnType,
    ValueFormat { mark, day_first, first_year }: ValueFormat,
) -> Option<Typed> {
    let (spelled, leaf) = (given.trim(), ty.leaf());
    match leaf {
        // Programs write most files, in the plainest spellings.
        Some(LeafType::Int64) if let Ok(int) = spelled.parse::<i64>() => return Some(Some(Value::Int(int.into()))),
        Some(leaf)
            if leaf.is_timestamp()
                && spelled.as_bytes().get(4) == Some(&b'-')
                && is_lakes_own(spelled)
                && let Some(moment) = exactly(spelled, leaf) =>
        {
            return Some(Some(moment));
        }
        Some(LeafType::Varchar) => return Some(Some(Value::Text(given.to_owned().into()))),
        Some(LeafType::Blob) if is_postgres_hex(given) => return of_postgres(given, ty, None).map(Some),
        Some(LeafType::Blob) => return Some(Some(text::parse(given, LeafType::Blob)?.into_owned())),
        Some(LeafType::Json) if let Some(json) = checked(ty, &as_array(given)) => return Some(json),
        _ if value_format::is_missing(spelled)
            || (value_format::is_nan(spelled) && !leaf.is_some_and(LeafType::is_float)) =>
        {
            return Some(None);
        }
        None if matches!(ty, ColumnType::Nested(Container::List, _)) && spelled.starts_with('{') => {
            return of_postgres(spelled, ty, None).map(Some);
        }
        _ => {}
    }
    let plain = match leaf {
        Some(leaf) if leaf.is_float() && value_format::is_special_float(spelled) => spelled.into(),
        Some(leaf) if leaf.is_number() => value_format::number(spelled, mark)?.plain,
        Some(leaf) if leaf == LeafType::Date || leaf.is_timestamp() => {
            value_format::moment(spelled, day_first, first_year)
                .map(|moment| moment.plain)
                .or_else(|| is_lakes_own(spelled).then(|| spelled.into()))?
        }
        Some(leaf) if leaf.is_time() => value_format::clock(spelled)?,
        Some(LeafType::Variant) => return of_variant(given).or_else(|| checked(ty, &as_array(given))),
        Some(LeafType::Geometry) => {
            return checked(
                ty,
                &ColumnType::from(LeafType::Blob).repeat(text::parse(given, LeafType::Blob).as_ref(), 1).ok()?,
            )
            .filter(Option::is_some);
        }
        Some(LeafType::Json) | None => return checked(ty, &as_array(given)),
        Some(_) => spelled.into(),
    };
    exactly(&plain, leaf?).map(Some)
}

/// Whether a date that is in none of people's spellings is in the lake's: with a long year, an era, or infinite.
fn is_lakes_own(spelled: &str) -> bool {
    spelled.bytes().take_while(u8::is_ascii_digit).count() >= 4 || spelled.ends_with("infinity")
}

/// As [`text::parse`], but an integer takes no fraction, and a date no time of day.
pub fn exactly(plain: &str, ty: LeafType) -> Option<Value<'static>> {
    let value = text::parse(plain, ty)?.into_owned();
    let is_exact = match ty {
        LeafType::Date if plain.contains(':') => {
            matches!(text::parse(plain, LeafType::Timestamp(TimeUnit::Microsecond))?, Value::Int(micros) if micros % 86_400_000_000 == 0)
        }
        _ if ty.is_wide() || ty.arrow().is_integer() => {
            !plain.contains(['.', 'e', 'E']) || plain.parse::<f64>().ok()?.fract() == 0.0
        }
        _ => true,
    };
    is_exact.then_some(value)
}
