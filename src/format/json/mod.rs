//! Finding one's way in JSON text without building a tree. A value is the slice of the text that spells it.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use crate::error::{Error, Result, error, sqlstate};
use crate::format::path::Step;

mod seek;

pub use seek::find;

/// The parser's limit, which the functions that recurse share.
pub const DEPTH: usize = 200;

pub fn too_deep() -> Error {
    error!(Invalid, "a document is nested more than {DEPTH} deep")
}

pub fn is_valid(text: &str) -> bool {
    // That passes over half a surrogate pair, which is no character, and on which a query would fail.
    let has_half_pair = || {
        let too_deep = JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded);
        text.contains("\\u") && Jiter::new(text.as_bytes()).next_skip().is_err_and(|cause| cause.error_type != too_deep)
    };
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() && !has_half_pair()
}

/// DuckDB may have stored `NaN` and `Infinity`.
fn read<'a, T>(json: &'a str, read: impl FnOnce(&mut Jiter<'a>) -> Result<T, JiterError>) -> Result<T> {
    read(&mut Jiter::new(json.as_bytes()).with_allow_inf_nan()).map_err(|cause| match cause.error_type {
        JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => too_deep(),
        cause => error!(Invalid, "'{json:.80}' is malformed JSON: {cause}").coded(sqlstate::BAD_VALUE),
    })
}

fn skip<'a>(json: &'a str, reader: &mut Jiter<'a>, next: Peek) -> Result<&'a str, JiterError> {
    let start = reader.current_index();
    reader.known_skip(next).map(|()| json.get(start..reader.current_index()).unwrap_or_default())
}

/// The parser lends a string from the text, unless it had escapes.
fn lent<'a>(json: &'a str, string: &str) -> Cow<'a, str> {
    let start = string.as_ptr().addr().wrapping_sub(json.as_ptr().addr());
    json.get(start..start.wrapping_add(string.len())).map_or_else(|| string.to_owned().into(), Cow::Borrowed)
}

/// What a JSON string says.
pub fn string(json: &str) -> Result<Cow<'_, str>> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(plain) if !plain.contains('\\') => Ok(plain.into()),
        _ => read(json, |reader| reader.next_str().map(|string| lent(json, string))),
    }
}

/// Of an object, in the order of the text.
pub fn members(json: &str) -> Result<Vec<(Cow<'_, str>, &str)>> {
    read(json, |reader| {
        let (mut members, mut next) = (Vec::new(), reader.next_object()?.map(|key| lent(json, key)));
        while let Some(key) = next {
            let value = reader.peek()?;
            members.push((key, skip(json, reader, value)?));
            next = reader.next_key()?.map(|key| lent(json, key));
        }
        Ok(members)
    })
}

/// Of an array.
pub fn elements(json: &str) -> Result<Vec<&str>> {
    read(json, |reader| {
        let (mut elements, mut next) = (Vec::new(), reader.next_array()?);
        while let Some(value) = next {
            elements.push(skip(json, reader, value)?);
            next = reader.array_step()?;
        }
        Ok(elements)
    })
}

/// The elements of an array or the values of an object. Any other value has none.
pub fn children(json: &str) -> Result<Vec<&str>> {
    match json.as_bytes().first() {
        Some(b'[') => elements(json),
        Some(b'{') => Ok(members(json)?.into_iter().map(|(_, value)| value).collect()),
        _ => Ok(Vec::new()),
    }
}

/// All the values at a path.
pub fn select<'a>(json: &'a str, steps: &[Step]) -> Result<Vec<&'a str>> {
    let mut found = vec![json.trim_ascii()];
    for step in steps {
        let (mut index, mut next) = (0, Vec::new());
        while let Some(value) = found.get(index).copied() {
            match step {
                Step::AllKeys if value.starts_with('{') => next.extend(children(value)?),
                Step::AllElements if value.starts_with('[') => next.extend(children(value)?),
                Step::Descendants => {
                    next.push(value);
                    found.extend(children(value)?);
                }
                _ => next.extend(find(value, std::slice::from_ref(step))?),
            }
            index += 1;
        }
        found = next;
    }
    Ok(found)
}

/// Writes text as a JSON string.
pub fn quote(text: &str, out: &mut String) {
    out.push('"');
    for next in text.chars() {
        match next {
            '"' | '\\' => out.extend(['\\', next]),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            '\u{8}' => out.push_str("\\b"),
            '\u{c}' => out.push_str("\\f"),
            ..' ' => out.push_str(&format!("\\u{:04X}", u32::from(next))),
            _ => out.push(next),
        }
    }
    out.push('"');
}
