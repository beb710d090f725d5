//! The rows of a JSON file: the objects of an array, or objects one after another.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::io::{BufRead, BufReader};

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::input::{Stream, buffered, peek, unreadable};
use super::options::ReadOptions;
use super::row::{Fault, ROW_BYTES, TextCell, TextRow, shown, undecodable};
use crate::error::{Result, bail};
use crate::format::limits::COLUMNS;
use crate::format::names::fold;

/// The most commas in a row. Each value takes about a hundred bytes while it is converted.
const ROW_VALUES: usize = 1_000_000;

/// One level of a JSON value. Numbers stay text, so that no digit passes through a float.
pub enum Json<'a> {
    Null,
    Flag(&'a str),
    Number(&'a str),
    Text(Cow<'a, str>),
    List(Vec<&'a RawValue>),
    Object(Vec<(Cow<'a, str>, &'a RawValue)>),
}

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Keeps an object's entries in their order.
struct Entries;

impl<'a> Visitor<'a> for Entries {
    type Value = Json<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Json<'a>, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.map(|entry| entry.map(|(Text(key), value)| (key, value))).collect::<Result<_, _>>().map(Json::Object)
    }
}

impl<'a> Json<'a> {
    /// `None` for a string with half of a character.
    pub fn of(value: &'a RawValue) -> Option<Self> {
        let text = value.get();
        Some(match text.as_bytes().first()? {
            b'n' => Self::Null,
            b't' | b'f' => Self::Flag(text),
            b'"' => Self::Text(serde_json::from_str::<Text<'_>>(text).ok()?.0),
            b'[' => Self::List(serde_json::from_str(text).ok()?),
            b'{' => serde_json::Deserializer::from_str(text).deserialize_map(Entries).ok()?,
            _ => Self::Number(text),
        })
    }
}

/// Names in the order in which they first appear, found in any case.
#[derive(Clone, Default)]
pub struct Keys {
    pub names: Vec<String>,
    places: HashMap<String, usize>,
    keeps_case: bool,
    /// Whether a row has had two keys that differ only in case, so that the file must be read with those apart.
    pub has_twins: bool,
}

impl Keys {
    /// `likely` is where it is if the keys come in their usual order.
    pub fn place(&mut self, key: &str, likely: usize) -> usize {
        if self.names.get(likely).is_some_and(|name| name == key) {
            return likely;
        }
        *self.places.entry(if self.keeps_case { key.to_owned() } else { fold(key) }).or_insert_with(|| {
            self.names.push(key.to_owned());
            self.names.len() - 1
        })
    }
}

pub struct JsonRows {
    input: BufReader<Stream>,
    line: u64,
    /// Whether each line is a row, so that one which is cut short does not take the next with it.
    is_lines: bool,
    /// Where the array began that the rows are in.
    array: Option<u64>,
    raw: Vec<u8>,
    text: String,
    pub keys: Keys,
    undecodable: String,
}

impl JsonRows {
    pub fn open(bytes: Stream, reading: &ReadOptions, keeps_case: bool) -> Result<Self> {
        let (sample, bytes) = peek(bytes, 256 << 10)?;
        let lines = sample.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        let is_row = |line: &[u8]| line.starts_with(b"{") && serde_json::from_slice::<&RawValue>(line).is_ok();
        let is_lines = sample.trim_ascii_start().starts_with(b"{") && lines.take(2).any(is_row);
        let ((raw, text), keys) = (Default::default(), Keys { keeps_case, ..Keys::default() });
        Ok(Self {
            input: buffered(bytes),
            line: 1,
            is_lines,
            array: None,
            raw,
            text,
            keys,
            undecodable: undecodable(reading),
        })
    }

    /// Takes the next row's bytes, and returns its line.
    fn cut(&mut self) -> Result<Option<u64>> {
        self.raw.clear();
        let (mut first, mut depth, mut in_string, mut is_escaped) = (self.line, 0usize, false, false);
        loop {
            let ready = self.input.fill_buf().map_err(unreadable)?;
            let (mut taken, mut is_whole) = (0, ready.is_empty());
            while !is_whole && let Some(&byte) = ready.get(taken) {
                let is_between = self.raw.is_empty();
                match byte {
                    b' ' | b'\t' | b'\r' | b'\n' | b',' if is_between => first = self.line + u64::from(byte == b'\n'),
                    b'[' if is_between && self.array.is_none() && !self.is_lines => self.array = Some(self.line),
                    b']' if is_between && self.array.is_some() => self.array = None,
                    b'\n' if self.is_lines => is_whole = true,
                    // The end of something that is no object.
                    b',' | b'\n' | b']' if !is_between && depth == 0 && !in_string && !self.is_lines => {
                        is_whole = true;
                        break;
                    }
                    _ => {
                        self.raw.push(byte);
                        match byte {
                            _ if self.is_lines || is_escaped => is_escaped = false,
                            b'\\' => is_escaped = in_string,
                            b'"' => in_string = !in_string,
                            b'{' | b'[' if !in_string => depth += 1,
                            b'}' | b']' if !in_string => (depth, is_whole) = (depth.saturating_sub(1), depth <= 1),
                            _ => {}
                        }
                    }
                }
                (taken, self.line) = (taken + 1, self.line + u64::from(byte == b'\n'));
            }
            self.input.consume(taken);
            match self.array {
                _ if self.raw.len() > ROW_BYTES => {
                    bail!(Invalid, "the row at line {first} is longer than {} MiB", ROW_BYTES >> 20)
                }
                Some(line) if is_whole && self.raw.is_empty() => {
                    bail!(Invalid, "the array that begins at line {line} does not end; is the file cut short?")
                }
                _ if is_whole => return Ok(Some(first).filter(|_| !self.raw.is_empty())),
                _ => {}
            }
        }
    }

    pub fn next(&mut self) -> Result<Option<TextRow<'_>>> {
        let Some(line) = self.cut()? else { return Ok(None) };
        if self.keys.names.len() > COLUMNS {
            bail!(Invalid, "its objects have more than {COLUMNS} different keys");
        }
        if self.raw.len() > ROW_VALUES && self.raw.iter().filter(|byte| **byte == b',').count() > ROW_VALUES {
            bail!(
                Invalid,
                "the row at line {line} has over a million values; several rows are an array of objects, or one on each line"
            );
        }
        let cells = match str::from_utf8(&self.raw) {
            Err(_) => Err(Fault::of_row(format!("the row {}", self.undecodable))),
            Ok(text) => {
                self.text.replace_range(.., &without_bare_floats(text));
                cells(&self.text, &mut self.keys)
            }
        };
        Ok(Some(TextRow { line, raw: &self.raw, cells }))
    }
}

/// Python writes NaN, by which it means a missing value, and the infinities as bare words, which are not JSON.
fn without_bare_floats(row: &str) -> Cow<'_, str> {
    if !row.contains("NaN") && !row.contains("Infinity") {
        return row.into();
    }
    let (mut quoted, mut rest, mut in_string, mut is_escaped) = (String::new(), row.chars(), false, false);
    loop {
        if let Some(word) =
            ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| !in_string && rest.as_str().starts_with(word))
        {
            quoted.extend(if word == "NaN" { ["null", "", ""] } else { ["\"", word, "\""] });
            rest = rest.as_str()[word.len()..].chars();
        }
        let Some(next) = rest.next() else { return quoted.into() };
        (in_string, is_escaped) = (in_string ^ (next == '"' && !is_escaped), next == '\\' && !is_escaped);
        quoted.push(next);
    }
}

fn cells<'a>(text: &'a str, keys: &mut Keys) -> Result<Vec<(usize, TextCell<'a>)>, Fault> {
    let value = serde_json::from_str(text).map_err(|cause| {
        let cause = cause.to_string();
        let cause = cause.split(" at line ").next().unwrap_or_default();
        Fault::of_row(format!("the row is not JSON ({cause}): {}", shown(text.trim_end())))
    })?;
    let Some(Json::Object(entries)) = Json::of(value) else {
        return Err(Fault::of_row(format!("the row is not an object: {}", shown(text.trim_end()))));
    };
    let mut cells: Vec<(usize, TextCell<'a>)> = Vec::with_capacity(entries.len());
    for (key, value) in &entries {
        let place = keys.place(key.trim(), cells.last().map_or(0, |(place, _)| place + 1));
        cells.push((place, if value.get() == "null" { TextCell::Null } else { TextCell::Json(value) }));
    }
    cells.sort_by_key(|(place, _)| *place);
    match cells.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => {
            let spellings = HashSet::<&str>::from_iter(entries.iter().map(|(key, _)| key.trim()));
            keys.has_twins |= spellings.len() == entries.len();
            Err(Fault::of_row(format!("the row has the key {:?} twice", keys.names[pair[0].0])))
        }
        None => Ok(cells),
    }
}
