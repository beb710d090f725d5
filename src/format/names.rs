//! Names of schemas, tables and columns: they keep their case, and match in any case.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::limits::KEY_BYTES;
use crate::error::{Result, bail};

/// The schema that every lake starts with, and the one meant when none is named.
pub const MAIN_SCHEMA: &str = "main";
/// The schema of the views that describe a lake, whose name no other may have.
pub const INFORMATION_SCHEMA: &str = "information_schema";

/// The form in which names are compared. DuckDB folds ASCII only, so `É` and `é` stay distinct.
pub fn fold(name: &str) -> String {
    name.to_ascii_lowercase()
}

/// A name in double quotes, as both SQL and change lists spell it.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A name as SQL shows it to people: bare if it is a plain word.
pub fn quote_if_needed(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
    if is_plain { name.to_owned() } else { quote(name) }
}

/// Text as a string literal of SQL.
pub fn string_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Refuses text that a catalog could not store.
pub fn check_text(what: &str, text: &str) -> Result<()> {
    if text.contains('\0') {
        bail!(Invalid, "{what} cannot hold a NUL character");
    }
    Ok(())
}

/// Refuses a name that a catalog could not store.
pub fn check(what: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.contains('\0') {
        bail!(Invalid, "{name:?} cannot name a {what}: a name is not empty and has no NUL character");
    }
    Ok(())
}

/// As [`check`], for a name that is a key of one of our own catalog tables.
pub fn check_key(what: &str, name: &str) -> Result<()> {
    if name.len() > KEY_BYTES {
        bail!(Invalid, "the name of a {what} has more than {KEY_BYTES} bytes");
    }
    check(what, name)
}

/// `name`, with a number added if that is needed to set it apart from those `taken`, which it joins.
pub fn unique(name: &str, taken: &mut HashSet<String>) -> String {
    // Going through all numbers would take long for thousands of equal names.
    let numbered = (1..100).chain(taken.len().max(100)..).map(|number| format!("{name}_{number}"));
    std::iter::once(name.to_owned()).chain(numbered).find(|candidate| taken.insert(fold(candidate))).unwrap_or_default()
}

/// `; did you mean NAME?` if one of the `known` names is a slip or two away from `wanted`, and else nothing.
pub fn suggestion<'a>(wanted: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let (wanted, slips) = (wanted.to_lowercase(), (wanted.len() / 3).min(4));
    let distance = |name: &'a str| (strsim::osa_distance(&wanted, &name.to_lowercase()), name);
    let alike = known.into_iter().filter(|name| name.len().abs_diff(wanted.len()) <= slips && name.len() <= 256);
    let nearest = alike.map(distance).min().filter(|(distance, _)| *distance <= slips);
    nearest.map(|(_, name)| format!("; did you mean {name}?")).unwrap_or_default()
}

/// The folder of a new schema or table: its name where that is safe in any path, else its UUID.
pub fn directory(name: &str, uuid: Uuid) -> String {
    let safe = name.len() <= 200 && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-');
    if safe { format!("{name}/") } else { format!("{uuid}/") }
}

/// Splits `text` at each `separator` outside double quotes. `None` if a quote is left open.
pub fn split_unquoted(text: &str, separator: char) -> Option<Vec<&str>> {
    let mut quoted = false;
    let parts = text
        .split(|c| {
            quoted ^= c == '"';
            c == separator && !quoted
        })
        .collect();
    (!quoted).then_some(parts)
}

/// The parts of a dotted name such as `sales."Q1.2024"`, without their quotes.
pub fn split_qualified(text: &str) -> Option<Vec<String>> {
    let unquote = |part: &str| match part.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) => inner.replace("\"\"", "\""),
        None => part.to_owned(),
    };
    Some(split_unquoted(text, '.')?.into_iter().map(unquote).collect())
}

/// A table's name together with its schema's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub table: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, table: impl Into<String>) -> Self {
        Self { schema: schema.into(), table: table.into() }
    }

    /// As SQL, whatever its parts hold.
    pub fn quoted(&self) -> String {
        format!("{}.{}", quote(&self.schema), quote(&self.table))
    }

    /// Reads `table` or `schema.table`; a part that holds a dot is double-quoted.
    pub fn parse(text: &str) -> Result<Self> {
        match split_qualified(text).as_deref() {
            Some([table]) => Ok(Self::new(MAIN_SCHEMA, table)),
            Some([schema, table]) => Ok(Self::new(schema, table)),
            _ => bail!(Invalid, "{text:?} is not a table name: write table or schema.table"),
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_parts_keep_their_dots_and_quotes() {
        assert_eq!(TableName::parse("t").unwrap(), TableName::new("main", "t"));
        assert_eq!(TableName::parse(r#""a.b"."c""d""#).unwrap(), TableName::new("a.b", "c\"d"));
        assert!(TableName::parse("a.b.c").is_err());
        assert!(TableName::parse("\"open").is_err());
    }

    #[test]
    fn awkward_names_never_reach_a_path() {
        let uuid = Uuid::nil();
        assert_eq!(directory("Events_2-b", uuid), "Events_2-b/");
        for name in ["..", "a/b", "a b", "é", &"x".repeat(300)] {
            assert_eq!(directory(name, uuid), format!("{uuid}/"));
        }
    }
}
