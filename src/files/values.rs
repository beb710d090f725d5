//! One value of a text file as a column's type.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::TimeUnit;
use serde_json::value::RawValue;

use super::json::Json;
use super::spelling::{self, Spelling};
use crate::format::coerce::Coercion;
use crate::format::column::{ColumnType, Container};
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::format::{text, variant};

/// A value or NULL.
pub type Typed = Option<Value<'static>>;

/// `None` if it is no value of the type.
pub fn of_json(raw: &RawValue, ty: &ColumnType, spelling: Spelling, nulls: &[String]) -> Option<Typed> {
    let all = |items: Vec<Option<Typed>>| Some(Some(Value::Items(items.into_iter().collect::<Option<_>>()?)));
    match (Json::of(raw)?, ty) {
        (Json::Null, _) => Some(None),
        (Json::Text(text), _) if nulls.iter().any(|null| *null == text) => Some(None),
        (_, ColumnType::Leaf(LeafType::Json)) => Some(Some(Value::Text(raw.get().to_owned().into()))),
        (_, ColumnType::Leaf(LeafType::Variant)) => of_variant(raw.get()),
        (Json::Text(text), _) => of_text(&text, ty, spelling),
        (Json::Flag(text) | Json::Number(text), _) => of_text(text, ty, Spelling { mark: b'.', ..spelling }),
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
fn checked(ty: &ColumnType, one: &ArrayRef) -> Option<Typed> {
    Some(ty.value_at(&ty.coerce(one, Coercion::Assignment).ok()?, 0).map(Value::into_owned))
}

fn as_array(text: &str) -> ArrayRef {
    Arc::new(StringArray::from(vec![text]))
}

fn of_variant(json: &str) -> Option<Typed> {
    checked(&LeafType::Variant.into(), &variant::from_json(&as_array(json)).ok()?)
}

/// `None` if it is no value of the type.
pub fn of_text(given: &str, ty: &ColumnType, Spelling { mark, day_first }: Spelling) -> Option<Typed> {
    let (spelled, leaf) = (given.trim(), ty.leaf());
    match leaf {
        Some(LeafType::Varchar) => return Some(Some(Value::Text(given.to_owned().into()))),
        Some(LeafType::Blob) if is_postgres_hex(given) => return of_postgres(given, ty).map(Some),
        Some(LeafType::Blob) => return Some(Some(text::parse(given, LeafType::Blob)?.into_owned())),
        Some(LeafType::Json) if let Some(json) = checked(ty, &as_array(given)) => return Some(json),
        _ if spelling::is_missing(spelled) || (spelling::is_nan(spelled) && !leaf.is_some_and(LeafType::is_float)) => {
            return Some(None);
        }
        None if matches!(ty, ColumnType::Nested(Container::List, _)) && spelled.starts_with('{') => {
            return of_postgres(spelled, ty).map(Some);
        }
        _ => {}
    }
    let plain = match leaf {
        Some(leaf) if leaf.is_float() && spelling::is_special_float(spelled) => spelled.into(),
        Some(leaf) if leaf.is_number() => spelling::number(spelled, mark)?.plain,
        Some(leaf) if leaf == LeafType::Date || leaf.is_timestamp() => spelling::moment(spelled, day_first)
            .map(|moment| moment.plain)
            .or_else(|| is_lakes_own(spelled).then(|| spelled.into()))?,
        Some(leaf) if leaf.is_time() => spelling::clock(spelled)?,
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

/// PostgreSQL spells bytes with one `\x` before all their digits, and the lake with one before each unprintable byte's.
pub fn is_postgres_hex(given: &str) -> bool {
    given
        .strip_prefix(r"\x")
        .is_some_and(|hex| hex.len() != 2 && hex.len() % 2 == 0 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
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

/// A value in PostgreSQL's spelling.
pub fn of_postgres(given: &str, ty: &ColumnType) -> Option<Value<'static>> {
    match (ty, given.strip_suffix(" BC")) {
        (ColumnType::Leaf(LeafType::Blob), _) => Some(Value::Bytes(match given.strip_prefix(r"\x") {
            Some(hex) => text::from_hex(hex)?.into(),
            None => Some(given).filter(|plain| !plain.contains('\\'))?.as_bytes().to_vec().into(),
        })),
        (ColumnType::Leaf(LeafType::Boolean), _)
            if let Some(on) = ["off", "on"].iter().position(|word| word.eq_ignore_ascii_case(given)) =>
        {
            Some(Value::Int(on as i128))
        }
        (ColumnType::Leaf(leaf), Some(early)) if *leaf == LeafType::Date || leaf.is_timestamp() => {
            let (date, time) = early.split_at(early.find(' ').unwrap_or(early.len()));
            exactly(&format!("{date} (BC){time}"), *leaf)
        }
        (ColumnType::Leaf(LeafType::Variant), _) => of_variant(given)?,
        (ColumnType::Nested(Container::List, within), _) if let Some(items) = array_items(given) => {
            let item =
                |item: Option<String>| item.map_or(Some(None), |text| of_postgres(&text, &within[0].ty).map(Some));
            items.into_iter().map(item).collect::<Option<_>>().map(Value::Items)
        }
        (ColumnType::Nested(..), _) if let Ok(json) = serde_json::from_str(given) => {
            of_json(json, ty, Spelling { mark: b'.', day_first: true }, &[])?
        }
        (ColumnType::Leaf(LeafType::Json | LeafType::Geometry) | ColumnType::Nested(..), _) => {
            checked(ty, &as_array(given))?
        }
        _ => exactly(given, ty.leaf()?),
    }
}

/// The items of `{a,"b c",NULL}`.
fn array_items(given: &str) -> Option<Vec<Option<String>>> {
    let within = given.trim().strip_prefix('{')?.strip_suffix('}')?;
    let (mut items, mut chars) = (Vec::new(), within.chars().chain([',']));
    let (mut item, mut in_quotes, mut was_quoted) = (String::new(), false, false);
    while let Some(next) = chars.next().filter(|_| !within.trim().is_empty()) {
        match next {
            '\\' => item.push(chars.next()?),
            '"' => (in_quotes, was_quoted) = (!in_quotes, true),
            '{' | '}' if !in_quotes => return None,
            ' ' if !in_quotes && (was_quoted || item.is_empty()) => {}
            ',' if !in_quotes => {
                let (text, is_bare) = (std::mem::take(&mut item), !std::mem::take(&mut was_quoted));
                items.push(if is_bare {
                    Some(text.trim_end().to_owned()).filter(|text| !text.eq_ignore_ascii_case("null"))
                } else {
                    Some(text)
                });
            }
            other => item.push(other),
        }
    }
    (!in_quotes).then_some(items)
}
