//! A row of a text file, before anything is known of its types.

use std::io::BufRead;

use encoding_rs::UTF_8;
use serde_json::value::RawValue;

use super::input::unreadable;
use super::options::ReadOptions;
use crate::error::{Result, bail};

/// The longest row that is read. A quote or a bracket that is left open would otherwise take in the whole file.
pub const ROW_BYTES: usize = 128 << 20;

pub enum TextCell<'a> {
    Null,
    /// A field of CSV.
    Text(&'a str),
    Json(&'a RawValue),
}

pub struct TextRow<'a> {
    pub line: u64,
    /// As the file has it.
    pub raw: &'a [u8],
    /// Each with the number of its column in the file, or why the row cannot be taken apart.
    pub cells: Result<Vec<(usize, TextCell<'a>)>, Fault>,
}

/// What is wrong with a row.
pub struct Fault {
    /// The column's name and the value, if it is one of them.
    pub cell: Option<(String, String)>,
    pub reason: String,
    pub sqlstate: &'static str,
}

impl Fault {
    pub fn of_row(reason: impl Into<String>) -> Self {
        Self { cell: None, reason: reason.into(), sqlstate: "22P04" }
    }
}

/// Text as far as a message shows it.
pub fn shown(text: &str) -> String {
    let start: String = text.chars().take(80).collect();
    format!("{start:?}{}", if start.len() < text.len() { ".." } else { "" })
}

/// Why some bytes are no text, for after "the row" or a value.
pub fn undecodable(reading: &ReadOptions) -> String {
    let encoding = reading.encoding.unwrap_or(UTF_8).name();
    match reading.is_exact {
        true => format!("is not {encoding}"),
        false => format!("is not {encoding}; name its encoding, as in {}", reading.spell("encoding", "windows-1252")),
    }
}

/// Text with an escape such as `\xe9` for each byte that is not UTF-8.
pub fn escaped(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

/// Reads lines, whichever way they end.
pub struct Lines<R> {
    pub input: R,
    /// That of the last line read.
    pub number: u64,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input, number: 0 }
    }

    /// Adds the next line with its ending to a row that began at line `first`. `false` if there is none.
    pub fn add_to(&mut self, row: &mut Vec<u8>, first: u64) -> Result<bool> {
        let before = row.len();
        loop {
            let ready = self.input.fill_buf().map_err(unreadable)?;
            let end = memchr::memchr2(b'\n', b'\r', ready);
            let taken = end.map_or(ready.len(), |end| end + 1);
            row.extend(&ready[..taken]);
            self.input.consume(taken);
            if row.len() > ROW_BYTES {
                bail!(Invalid, "the row at line {first} is longer than {} MiB; is a quote left open?", ROW_BYTES >> 20);
            }
            if end.is_some() && row.ends_with(b"\r") && self.input.fill_buf().map_err(unreadable)?.starts_with(b"\n") {
                self.input.consume(1);
                row.push(b'\n');
            }
            if end.is_some() || taken == 0 {
                self.number += u64::from(row.len() > before);
                return Ok(row.len() > before);
            }
        }
    }
}
