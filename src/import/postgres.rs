//! Values in PostgreSQL's spelling, as its clients send them and its `COPY` writes them.

use super::value_format::ValueFormat;
use super::values::{as_array, checked, exactly, of_json, of_variant};
use crate::format::column::{ColumnType, Container};
use crate::format::text;
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::format::zones::Zone;

/// PostgreSQL spells bytes with one `\x` before all their digits, and the lake with one before each unprintable byte's.
pub fn is_postgres_hex(given: &str) -> bool {
    given
        .strip_prefix(r"\x")
        .is_some_and(|hex| hex.len() != 2 && hex.len() % 2 == 0 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// `None` if it is no value of the type.
pub fn of_postgres(given: &str, ty: &ColumnType, zone: Option<Zone>) -> Option<Value<'static>> {
    match (ty, given.strip_suffix(" BC")) {
        // JDBC sends a date with its zone's offset.
        (ColumnType::Leaf(leaf), None)
            if (*leaf == LeafType::Date || leaf.is_timestamp())
                && let Some((date, offset)) = given
                    .split_once(' ')
                    .filter(|(date, rest)| !date.contains(':') && rest.starts_with(['+', '-'])) =>
        {
            of_postgres(&format!("{date} 00:00{offset}"), ty, zone)
        }
        // A driver adds its own zone's offset, which a type without a zone ignores. A date ignores the time too.
        (ColumnType::Leaf(leaf), None)
            if !leaf.is_zoned() && (*leaf == LeafType::Date || leaf.is_time() || leaf.is_timestamp()) =>
        {
            text::parse_local(given, *leaf)
        }
        (ColumnType::Leaf(leaf), None) if let Some(zone) = zone.filter(|_| leaf.is_instant()) => {
            text::parse_instant(given, *leaf, zone)
        }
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
            let item = |item: Option<String>| {
                item.map_or(Some(None), |text| of_postgres(&text, &within[0].ty, zone).map(Some))
            };
            items.into_iter().map(item).collect::<Option<_>>().map(Value::Items)
        }
        (ColumnType::Nested(..), _) if let Ok(json) = serde_json::from_str(given) => {
            of_json(json, ty, ValueFormat { mark: b'.', day_first: true, first_year: None }, &[])?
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
