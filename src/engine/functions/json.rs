//! Functions on JSON text.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;

use super::kernel::{Cell, Family, Kernel, Row, count, each_row, int, list, text};
use super::operand::Operand;
use crate::error::{Result, bail, error};
use crate::format::column::ColumnType;
use crate::format::document::{Document, Shape};
use crate::format::json;
use crate::format::path::{self, Step};
use crate::format::types::LeafType;
use crate::format::value::Value;

pub const KERNELS: Family = &[
    ("json_list_text", Kernel::Row(list_text)),
    ("json_extract", Kernel::Batch(|given, to| at_path(given, to, 0, |found| or_null(found, minified)))),
    ("json_extract_string", Kernel::Batch(|given, to| at_path(given, to, 0, |found| or_null(found, unquoted)))),
    ("json_value", Kernel::Batch(|given, to| at_path(given, to, 0, |found| or_null(found, atom)))),
    ("json_exists", Kernel::Batch(|given, to| at_path(given, to, 0, |found| int(found.is_some())))),
    ("json_type", Kernel::Batch(|given, to| at_path(given, to, 0, |found| or_null(found, |json| text(type_of(json)))))),
    ("json_keys", Kernel::Batch(|given, to| at_path(given, to, 1, |found| or_null(found, keys)))),
    ("json_array_length", Kernel::Batch(|given, to| at_path(given, to, 0, |found| or_null(found, length)))),
    ("json_quote", Kernel::Row(quote)),
    ("json_valid", Kernel::Row(|row| int(json::is_valid(row.text(0)?)))),
    ("json_contains", Kernel::Row(|row| contains(row.text(0)?, row.text(1)?.trim_ascii()))),
    ("json_pretty", Kernel::Row(pretty)),
    ("json_structure", Kernel::Row(|row| text(structure(&[row.text(0)?.trim_ascii()])?))),
    ("json_group_structure", Kernel::Row(group_structure)),
    ("json_merge_patch", Kernel::Batch(merge_patches)),
    ("json_array", Kernel::Batch(|given, to| joined(given, to, false))),
    ("json_object", Kernel::Batch(|given, to| joined(given, to, true))),
    ("json_group_object", Kernel::Row(group_object)),
    ("json_each", Kernel::Row(|row| nodes(row, false))),
    ("json_tree", Kernel::Row(|row| nodes(row, true))),
];

fn or_null<'a>(found: Option<&'a str>, value: fn(&'a str) -> Cell<'a>) -> Cell<'a> {
    found.map_or(Ok(None), value)
}

fn minified(json: &str) -> Cell<'_> {
    let is_plain_string = json.starts_with('"') && !json.contains('\\');
    if is_plain_string { text(json) } else { text(Document::Json(json).to_json(None)?) }
}

fn unquoted(json: &str) -> Cell<'_> {
    if json.starts_with('"') {
        text(json::string(json)?)
    } else {
        Ok(Document::Json(json).text(None)?.map(Value::Text))
    }
}

fn atom(json: &str) -> Cell<'_> {
    if json.starts_with(['{', '[', 'n']) { Ok(None) } else { minified(json) }
}

fn keys(json: &str) -> Cell<'_> {
    list(if json.starts_with('{') { json::members(json)? } else { Vec::new() }.into_iter().map(|(key, _)| text(key)))
}

fn length(json: &str) -> Cell<'_> {
    count(if json.starts_with('[') { json::elements(json)?.len() } else { 0 })
}

fn type_of(json: &str) -> &'static str {
    match json.as_bytes().first() {
        Some(b'{') => "OBJECT",
        Some(b'[') => "ARRAY",
        Some(b'"') => "VARCHAR",
        Some(b't' | b'f') => "BOOLEAN",
        Some(b'n') => "NULL",
        _ if json.parse::<u64>().is_ok() => "UBIGINT",
        _ if json.parse::<i64>().is_ok() => "BIGINT",
        _ => "DOUBLE",
    }
}

/// Gives `value` what each row has at its path. The path is text, an index, or a list of paths. If the result lies
/// deeper in lists than `value`'s `depth`, it has an element for each thing found.
fn at_path(
    given: &[Operand],
    to: &ColumnType,
    depth: usize,
    value: for<'a> fn(Option<&'a str>) -> Cell<'a>,
) -> Result<ArrayRef> {
    let (mut last, is_plural) = (("", Vec::new()), to.depth() > depth);
    let kind = given.get(1).map(|path| path.values.data_type().clone());
    let single = |steps: Vec<Step>| match path::has_wildcard(&steps) {
        true => Err(error!(Invalid, "a JSON path with a wildcard must be a literal, and not one of a list")),
        false => Ok(steps),
    };
    each_row(given, to, &mut |row| {
        let json = row.text(0)?;
        match kind {
            None => value(Some(json.trim_ascii())),
            Some(DataType::Int64) => value(json::find(json, &[Step::Index(row.int(1)?)])?),
            Some(DataType::List(_)) => {
                let one = |path: Option<&str>| {
                    path.map_or(Ok(None), |path| value(json::find(json, &single(path::parse(path)?)?)?))
                };
                list(row.list(1)?.as_string_view().iter().map(one))
            }
            _ => {
                let path = row.text(1)?;
                if !std::ptr::eq(last.0, path) && last.0 != path {
                    last = (path, if is_plural { path::parse(path)? } else { single(path::parse(path)?)? });
                }
                match is_plural {
                    true => list(json::select(json, &last.1)?.into_iter().map(|found| value(Some(found)))),
                    false => value(json::find(json, &last.1)?),
                }
            }
        }
    })
}

fn contains(whole: &str, part: &str) -> Cell<'static> {
    for within in json::select(whole, &[Step::Descendants])? {
        if covers(within, part)? {
            return int(true);
        }
    }
    int(false)
}

/// Whether a value has all that another has, at the same level.
fn covers(whole: &str, part: &str) -> Result<bool> {
    let (ours, wanted): (Vec<_>, Vec<_>) = match (whole.as_bytes().first(), part.as_bytes().first()) {
        (Some(b'{'), Some(b'{')) => (json::members(whole)?, json::members(part)?),
        (Some(b'['), Some(b'[')) => {
            let unnamed =
                |json| json::elements(json).map(|items| items.into_iter().map(|item| (Cow::from(""), item)).collect());
            (unnamed(whole)?, unnamed(part)?)
        }
        (Some(b'{' | b'['), _) | (_, Some(b'{' | b'[')) => return Ok(false),
        _ => return Ok(minified(whole)? == minified(part)?),
    };
    for (key, wanted) in wanted {
        let mut alike = ours.iter().filter(|(own, _)| *own == key).map(|(_, own)| covers(own, wanted));
        if alike.find(|found| !matches!(found, Ok(false))).transpose()?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

fn quote(row: Row<'_>) -> Cell<'_> {
    let mut out = String::new();
    json::quote(row.text(0)?, &mut out);
    text(out)
}

fn pretty(row: Row<'_>) -> Cell<'_> {
    let mut out = String::new();
    Document::of_json(row.text(0)?).write(&mut out, None, Some("    "), 0)?;
    text(out)
}

/// An object of keys and values that are JSON already.
fn object<K: AsRef<str>, V: AsRef<str>>(members: impl IntoIterator<Item = (K, V)>) -> String {
    let mut out = String::from('{');
    for (key, value) in members {
        out.extend((out.len() > 1).then_some(','));
        json::quote(key.as_ref(), &mut out);
        out.extend([":", value.as_ref()]);
    }
    out + "}"
}

/// The types that all of some values have, as `json_transform` takes them.
fn structure(values: &[&str]) -> Result<String> {
    let values = Vec::from_iter(values.iter().copied().filter(|value| *value != "null"));
    let types = std::collections::BTreeSet::from_iter(values.iter().map(|value| type_of(value)));
    Ok(match Vec::from_iter(types)[..] {
        [] => "\"NULL\"".to_owned(),
        ["ARRAY"] => {
            format!("[{}]", structure(&values.into_iter().map(json::elements).collect::<Result<Vec<_>>>()?.concat())?)
        }
        ["OBJECT"] => {
            let mut members = hashlink::LinkedHashMap::<_, Vec<_>>::new();
            for (key, value) in values.into_iter().map(json::members).collect::<Result<Vec<_>>>()?.concat() {
                match members.get_mut(&key) {
                    Some(known) => known.push(value),
                    None => drop(members.insert(key, vec![value])),
                }
            }
            let members =
                members.iter().map(|(key, values)| Ok((key, structure(values)?))).collect::<Result<Vec<_>>>()?;
            if members.is_empty() { "\"JSON\"".to_owned() } else { object(members) }
        }
        [only] => format!("\"{only}\""),
        ["BIGINT", "UBIGINT"] => "\"HUGEINT\"".to_owned(),
        ref several if several.iter().all(|ty| ["BIGINT", "UBIGINT", "DOUBLE"].contains(ty)) => "\"DOUBLE\"".to_owned(),
        _ => "\"JSON\"".to_owned(),
    })
}

fn group_structure(row: Row<'_>) -> Cell<'_> {
    text(structure(&Vec::from_iter(row.list(0)?.as_string_view().iter().flatten().map(str::trim_ascii)))?)
}

/// RFC 7386. A key that the patch has moves to the end.
fn patched(target: &str, patch: &str) -> Result<String> {
    if !patch.starts_with('{') {
        return Document::Json(patch).to_json(None);
    }
    let (kept, changes) =
        (if target.starts_with('{') { json::members(target)? } else { Vec::new() }, json::members(patch)?);
    let (mut members, before) = (Vec::new(), std::collections::HashMap::<_, _>::from_iter(kept.iter().rev().cloned()));
    let changed = std::collections::HashSet::<_>::from_iter(changes.iter().map(|(key, _)| key));
    for (key, value) in kept.iter().filter(|(key, _)| !changed.contains(key)) {
        members.push((key, Document::Json(value).to_json(None)?));
    }
    for (key, change) in changes.iter().filter(|(_, change)| *change != "null") {
        members.push((key, patched(before.get(key).unwrap_or(&""), change)?));
    }
    Ok(object(members))
}

/// The text of each argument in each row, NULL or not.
fn by_rows(given: &[Operand], to: &ColumnType, kernel: &dyn Fn(&[Option<&str>]) -> Cell<'static>) -> Result<ArrayRef> {
    let columns = given.iter().map(Operand::texts).collect::<Result<Vec<_>>>()?;
    let row =
        |row| kernel(&Vec::from_iter(columns.iter().map(|column| column.is_valid(row).then(|| column.value(row)))));
    to.build((0..given.first().map_or(1, |first| first.rows)).map(row))
}

fn merge_patches(given: &[Operand], to: &ColumnType) -> Result<ArrayRef> {
    by_rows(given, to, &|documents| {
        let mut merged = documents.first().copied().flatten().map(str::to_owned);
        for patch in documents.iter().skip(1).map(|patch| patch.map(str::trim_ascii)) {
            merged = match (merged, patch) {
                (Some(target), Some(patch)) => Some(patched(target.trim_ascii(), patch)?),
                (_, patch) => patch.map(|patch| Document::Json(patch).to_json(None)).transpose()?,
            };
        }
        Ok(merged.map(|merged| Value::Text(merged.into())))
    })
}

fn keyed<'a>(members: impl Iterator<Item = (Option<&'a str>, Option<&'a str>)>) -> Cell<'static> {
    let members = members.map(|(key, value)| Some((key?, value.unwrap_or("null")))).collect::<Option<Vec<_>>>();
    let Some(members) = members else { bail!(Invalid, "the key of a JSON object cannot be NULL") };
    text(object(members))
}

/// An array of values that are JSON already, or an object of keys and such values in turn.
fn joined(given: &[Operand], to: &ColumnType, has_keys: bool) -> Result<ArrayRef> {
    by_rows(given, to, &|items| match has_keys {
        true => keyed(items.chunks_exact(2).map(|pair| (pair[0], pair[1]))),
        false => text(format!("[{}]", Vec::from_iter(items.iter().map(|item| item.unwrap_or("null"))).join(","))),
    })
}

/// Of a list of keys with values.
fn group_object(row: Row<'_>) -> Cell<'_> {
    let pairs = row.list(0)?;
    let [keys, values] = [0, 1].map(|index| pairs.as_struct().column(index).as_string_view());
    keyed(keys.iter().zip(values))
}

/// A value within a document, as `json_each` and `json_tree` list it.
struct Node<'a> {
    json: &'a str,
    key: Option<String>,
    /// Its place among all keys and values, in the order of the text.
    id: u64,
    parent: Option<u64>,
    path: String,
    parent_path: String,
}

impl<'a> Node<'a> {
    /// Adds this node and those within it, and returns the id after theirs.
    fn gather(self, all: &mut Vec<(usize, Self)>, depth: usize) -> Result<u64> {
        let (json, id, path, mut next) = (self.json, self.id, self.path.clone(), self.id + 1);
        all.push((depth, self));
        let keys = if json.starts_with('{') { Some(json::members(json)?) } else { None };
        for (index, json) in json::children(json)?.into_iter().enumerate() {
            let key = keys.as_ref().map(|members| members[index].0.to_string());
            let own = key.as_ref().map_or_else(|| format!("{path}[{index}]"), |key| format!("{path}.{key}"));
            let (own_id, key) = (next + u64::from(key.is_some()), key.or_else(|| Some(index.to_string())));
            next = Self { json, key, id: own_id, parent: Some(id), path: own, parent_path: path.clone() }
                .gather(all, depth + 1)?;
        }
        Ok(next)
    }

    fn row(self, has_parent: bool) -> Cell<'static> {
        let optional = |value: Option<Value<'static>>| Ok(value);
        let atom = match Document::Json(self.json).shape()? {
            Shape::Scalar(..) => minified(self.json),
            _ => Ok(None),
        };
        list([
            optional(self.key.map(|key| Value::Text(key.into()))),
            minified(self.json),
            text(type_of(self.json)),
            atom,
            int(self.id),
            optional(self.parent.filter(|_| has_parent).map(|id| Value::Int(id.into()))),
            text(self.path),
            text(self.parent_path),
        ])
    }
}

/// The columns of `json_each` and `json_tree`.
pub fn node_type() -> ColumnType {
    use LeafType::{Json, UInt64, Varchar};
    let columns = [
        ("key", Varchar),
        ("value", Json),
        ("type", Varchar),
        ("atom", Json),
        ("id", UInt64),
        ("parent", UInt64),
        ("fullkey", Varchar),
        ("path", Varchar),
    ];
    ColumnType::nested(crate::format::column::Container::Struct, columns.map(|(name, ty)| (name.to_owned(), ty.into())))
}

fn nodes(row: Row<'_>, is_tree: bool) -> Cell<'_> {
    let (whole, path, mut all) = (row.text(0)?.trim_ascii(), row.text(1)?, Vec::new());
    let Some(start) = json::find(whole, &path::parse(path)?)? else { return list([]) };
    Node { json: whole, key: None, id: 0, parent: None, path: "$".to_owned(), parent_path: "$".to_owned() }
        .gather(&mut all, 0)?;
    let Some(first) = all.iter().position(|(_, node)| std::ptr::eq(node.json, start)) else { return list([]) };
    let (top, is_container) = (all[first].0, start.starts_with(['{', '[']));
    let within = all.into_iter().skip(first).enumerate().take_while(|(index, (depth, _))| *index == 0 || *depth > top);
    let shown = within.filter(|(_, (depth, _))| is_tree || *depth == top + usize::from(is_container));
    list(shown.map(|(index, (_, node))| node.row(is_tree && index > 0)))
}

/// A list of JSON as text, in which the elements need no quotes.
fn list_text(row: Row<'_>) -> Cell<'_> {
    let list = row.list(0)?;
    let elements = list.as_string_view_opt().into_iter().flatten().map(|element| element.unwrap_or("NULL"));
    text(format!("[{}]", Vec::from_iter(elements).join(", ")))
}
