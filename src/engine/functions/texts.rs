//! Functions on text and bytes that DataFusion lacks.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::kernel::{Cell, Family, Kernel, Row, count, each_row, float, int, list, text};
use super::operand::Operand;
use crate::error::{Result, bail, error, sqlstate};
use crate::format::column::ColumnType;
use crate::format::text::{from_hex, to_hex};
use crate::format::types::LeafType;
use crate::format::value::Value;

const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// The time and memory of an edit distance grow with the product of the lengths.
const MOST_PAIRS: usize = 25_000_000;

pub const KERNELS: Family = &[
    ("string_split", Kernel::Row(split)),
    ("text_slice", Kernel::Row(|row| text(slice(row.text(0)?, row.int(1)?, row.int(2)?)))),
    ("text_element", Kernel::Row(element)),
    ("unicode", Kernel::Row(|row| int(row.text(0)?.chars().next().map_or(-1, |first| i64::from(u32::from(first)))))),
    (
        "strip_accents",
        Kernel::Row(|row| text(String::from_iter(row.text(0)?.nfd().filter(|c| !is_combining_mark(*c)).nfc()))),
    ),
    ("nfc_normalize", Kernel::Row(|row| text(String::from_iter(row.text(0)?.nfc())))),
    ("encode", Kernel::Row(|row| Ok(Some(Value::Bytes(row.text(0)?.as_bytes().into()))))),
    ("decode", Kernel::Row(|row| text(utf8(row.bytes(0)?.to_vec())?))),
    ("hex", Kernel::Row(|row| text(to_hex(row.bytes(0)?)))),
    ("unhex", Kernel::Row(unhex)),
    ("base64", Kernel::Row(|row| text(STANDARD.encode(row.bytes(0)?)))),
    ("from_base64", Kernel::Row(|row| decoded(STANDARD.decode(row.text(0)?).ok(), row, "Base64"))),
    ("sha1", Kernel::Row(sha1)),
    ("url_encode", Kernel::Row(|row| text(utf8_percent_encode(row.text(0)?, RESERVED_IN_URLS)))),
    ("url_decode", Kernel::Row(|row| text(utf8(percent_decode_str(row.text(0)?).collect())?))),
    ("hamming", Kernel::Row(hamming)),
    ("jaccard", Kernel::Row(jaccard)),
    (
        "byte_levenshtein",
        Kernel::Row(|row| compared(row).and_then(|[a, b]| count(strsim::generic_levenshtein(&a, &b)))),
    ),
    (
        "damerau_levenshtein",
        Kernel::Row(|row| compared(row).and_then(|[a, b]| count(strsim::generic_damerau_levenshtein(&a, &b)))),
    ),
    ("jaro_similarity", Kernel::Row(|row| similarity(row, |a, b| strsim::generic_jaro(a, b)))),
    ("jaro_winkler_similarity", Kernel::Row(|row| similarity(row, |a, b| strsim::generic_jaro_winkler(a, b)))),
    ("like_pattern", Kernel::Row(|row| text(with_backslashes(row.text(0)?, row.text(1)?.chars().next())?))),
    ("error", Kernel::Batch(fail)),
];

fn split(row: Row<'_>) -> Cell<'_> {
    match (row.text(0)?, row.text(1)?) {
        (whole, "") if !whole.is_empty() => list(whole.split_inclusive(|_| true).map(text)),
        ("", _) => list([text("")]),
        (whole, separator) => list(whole.split(separator).map(text)),
    }
}

/// The characters from one position to another. They count from 1, or from the end if they are negative.
fn slice(whole: &str, first: i64, last: i64) -> &str {
    let length = if first < 0 || last < 0 { whole.chars().count() as i64 } else { 0 };
    let [start, end] =
        [if first < 0 { length + first } else { first - 1 }, if last < 0 { length + last + 1 } else { last }];
    let offset = |characters: i64| {
        whole.char_indices().nth(characters.max(0) as usize).map_or(whole.len(), |(offset, _)| offset)
    };
    whole.get(offset(start)..offset(end)).unwrap_or_default()
}

fn element(row: Row<'_>) -> Cell<'_> {
    text(slice(row.text(0)?, row.int(1)?, row.int(1)?))
}

fn utf8(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes)
        .map_err(|cause| error!(Invalid, "the bytes are not UTF-8: {cause}").coded(sqlstate::BAD_VALUE))
}

fn decoded(bytes: Option<Vec<u8>>, row: Row<'_>, encoding: &str) -> Cell<'static> {
    match bytes {
        Some(bytes) => Ok(Some(Value::Bytes(bytes.into()))),
        None => Err(error!(Invalid, "'{:.80}' is not {encoding}", row.text(0)?).coded(sqlstate::BAD_VALUE)),
    }
}

fn unhex(row: Row<'_>) -> Cell<'_> {
    let digits = row.text(0)?;
    decoded(from_hex(&format!("{}{digits}", "0".repeat(digits.len() % 2))), row, "hexadecimal")
}

fn sha1(row: Row<'_>) -> Cell<'_> {
    text(
        to_hex(ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, row.bytes(0)?).as_ref())
            .to_ascii_lowercase(),
    )
}

/// DuckDB's measures of likeness go by bytes.
fn compared(row: Row<'_>) -> Result<[Vec<u8>; 2]> {
    let (a, b) = (row.text(0)?, row.text(1)?);
    if a.len().saturating_mul(b.len()) > MOST_PAIRS {
        bail!(
            Invalid,
            "texts of {} and {} bytes are too long to compare; the product can be {MOST_PAIRS}",
            a.len(),
            b.len()
        );
    }
    Ok([a.into(), b.into()])
}

fn similarity(row: Row<'_>, measure: fn(&Vec<u8>, &Vec<u8>) -> f64) -> Cell<'static> {
    let [a, b] = compared(row)?;
    float(if a.is_empty() || b.is_empty() { 0.0 } else { measure(&a, &b) })
}

fn hamming(row: Row<'_>) -> Cell<'_> {
    match (row.text(0)?, row.text(1)?) {
        (a, b) if a.len() == b.len() && !a.is_empty() => {
            count(a.bytes().zip(b.bytes()).filter(|(a, b)| a != b).count())
        }
        _ => bail!(Invalid, "hamming takes two texts of one length, which are not empty"),
    }
}

fn jaccard(row: Row<'_>) -> Cell<'_> {
    let [a, b] = [row.text(0)?, row.text(1)?].map(|text| HashSet::<u8>::from_iter(text.bytes()));
    if a.is_empty() || b.is_empty() {
        bail!(Invalid, "jaccard takes texts that are not empty");
    }
    float(a.intersection(&b).count() as f64 / a.union(&b).count() as f64)
}

/// A pattern of `LIKE` as DataFusion takes it, with a backslash as its escape character.
pub fn with_backslashes(pattern: &str, escape: Option<char>) -> Result<String> {
    let (mut given, mut ours) = (pattern.chars(), String::new());
    while let Some(next) = given.next() {
        let is_escaped = Some(next) == escape;
        let next = if is_escaped {
            given.next().ok_or_else(|| error!(Invalid, "the pattern {pattern:?} ends with its escape character"))?
        } else {
            next
        };
        ours.extend(
            (next == '\\' || (is_escaped && ['%', '_'].contains(&next))).then_some('\\').into_iter().chain([next]),
        );
    }
    Ok(ours)
}

/// A message that is NULL is no failure.
fn fail(given: &[Operand], _: &ColumnType) -> Result<ArrayRef> {
    let flags = LeafType::Boolean.into();
    let none = each_row(given, &flags, &mut |row| Err(error!(Invalid, "{}", row.text(0)?)))?;
    Ok(Arc::new(NullArray::new(none.len())))
}
