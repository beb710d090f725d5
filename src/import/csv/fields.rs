//! Cutting delimited text into records and fields.
//!
//! The usual CSV crates do not tell whether a field was quoted, which decides whether its spaces are
//! meant and whether it is NULL. They also read an open quote to the end of the file without a word.

use std::io::BufRead;
use std::ops::Range;

use memchr::{memchr_iter, memchr3};

use crate::error::Result;
use crate::import::options::ReadOptions;
use crate::import::row::Lines;

#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    /// What a line begins with that is no row, and whether the user has said so.
    pub comment: Option<(u8, bool)>,
    trims: bool,
    has_backslashes: bool,
}

impl Dialect {
    pub fn new(delimiter: u8, reading: &ReadOptions) -> Self {
        let quote = reading.quote.unwrap_or(Some(b'"')).filter(|_| !reading.has_backslashes);
        let escape = reading.escape.filter(|escape| Some(*escape) != quote);
        let comment = reading.comment.flatten().map(|mark| (mark, true));
        Self { delimiter, quote, escape, comment, trims: !reading.is_exact, has_backslashes: reading.has_backslashes }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    OpenQuote,
    TextAfterQuote,
    /// It begins as the comments above the header do, and has delimiters enough for a row.
    MayBeComment,
}

#[derive(Clone, Default)]
pub struct Record {
    pub line: u64,
    pub raw: Vec<u8>,
    text: Vec<u8>,
    /// Each field's place in `text`, and whether it was quoted or escaped.
    fields: Vec<(Range<usize>, bool)>,
    pub flaw: Option<Flaw>,
    /// Whether a space follows one of its delimiters.
    pub is_spaced: bool,
}

impl Record {
    pub fn fields(&self) -> impl ExactSizeIterator<Item = (&[u8], bool)> + DoubleEndedIterator {
        self.fields.iter().map(|(place, is_quoted)| (&self.text[place.clone()], *is_quoted))
    }

    /// Each field as text, if it is UTF-8.
    pub fn texts(&self) -> impl Iterator<Item = (Result<&str, &[u8]>, bool)> {
        let all = str::from_utf8(&self.text).unwrap_or_default();
        self.fields.iter().map(move |(place, is_quoted)| {
            let bytes = &self.text[place.clone()];
            (all.get(place.clone()).or_else(|| str::from_utf8(bytes).ok()).ok_or(bytes), *is_quoted)
        })
    }

    pub fn width(&self) -> usize {
        self.fields.len()
    }

    /// How many fields hold anything.
    pub fn filled(&self) -> usize {
        self.fields().filter(|(text, _)| !text.is_empty()).count()
    }

    /// How many fields there are up to the last that holds anything.
    pub fn filled_width(&self) -> usize {
        self.fields().rposition(|(text, _)| !text.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn is_all_quoted(&self) -> bool {
        self.fields().all(|(_, is_quoted)| is_quoted)
    }

    pub fn is_blank(&self) -> bool {
        self.flaw.is_none()
            && self.text.is_empty()
            && (self.is_all_quoted() && self.width() > 1 || self.fields().all(|(_, is_quoted)| !is_quoted))
    }

    /// Becomes the next record, where a row has `width` fields. `false` if there is none. A comment has no fields.
    pub fn read(&mut self, lines: &mut Lines<impl BufRead>, dialect: Dialect, width: usize) -> Result<bool> {
        (self.line, self.flaw, self.is_spaced) = (lines.number + 1, None, false);
        self.raw.clear();
        self.text.clear();
        self.fields.clear();
        if !lines.add_to(&mut self.raw, self.line)? {
            return Ok(false);
        }
        if let Some((_, is_told)) = dialect.comment.filter(|(mark, _)| self.raw.first() == Some(mark)) {
            let may_be_row = !is_told && memchr_iter(dialect.delimiter, &self.raw).count() + 1 >= width;
            self.flaw = may_be_row.then_some(Flaw::MayBeComment);
            return Ok(true);
        }
        let is_padding = |byte: &&u8| dialect.trims && matches!(byte, b' ' | b'\t') && **byte != dialect.delimiter;
        let mut at = 0;
        loop {
            self.is_spaced |= at > 0 && self.raw.get(at) == Some(&b' ');
            at += self.raw[at..].iter().take_while(is_padding).count();
            let start = self.text.len();
            let mut is_quoted = dialect.quote.is_some() && self.raw.get(at).copied() == dialect.quote;
            if is_quoted {
                at = self.read_quoted(at + 1, lines, dialect)?;
            }
            let rest = &self.raw[at..];
            let length = bare_length(rest, dialect);
            let bare = &rest[..length - rest[..length].iter().rev().take_while(is_padding).count()];
            if dialect.has_backslashes && bare.contains(&b'\\') && bare != br"\N" {
                is_quoted = true;
                unescape(bare, &mut self.text);
            } else {
                self.flaw = self.flaw.or((is_quoted && !bare.is_empty()).then_some(Flaw::TextAfterQuote));
                self.text.extend(bare);
            }
            self.fields.push((start..self.text.len(), is_quoted));
            at += length + 1;
            if rest.get(length) != Some(&dialect.delimiter) {
                return Ok(true);
            }
        }
    }

    /// Takes a field's text from after its opening quote, and returns the place after its closing one.
    fn read_quoted(&mut self, mut at: usize, lines: &mut Lines<impl BufRead>, dialect: Dialect) -> Result<usize> {
        let quote = dialect.quote.unwrap_or_default();
        loop {
            let rest = &self.raw[at..];
            let plain =
                rest.iter().position(|byte| *byte == quote || Some(*byte) == dialect.escape).unwrap_or(rest.len());
            self.text.extend_from_slice(&rest[..plain]);
            at += plain;
            let (byte, next) = (self.raw.get(at).copied(), self.raw.get(at + 1).copied());
            let is_escape = byte == dialect.escape && (next == dialect.quote || next == byte);
            match byte {
                None if lines.add_to(&mut self.raw, self.line)? => {}
                None => {
                    self.flaw = Some(Flaw::OpenQuote);
                    return Ok(at);
                }
                _ if is_escape || (byte == dialect.quote && next == byte) => {
                    self.text.extend(next);
                    at += 2;
                }
                _ if byte == dialect.quote => return Ok(at + 1),
                Some(byte) => {
                    self.text.push(byte);
                    at += 1;
                }
            }
        }
    }
}

fn bare_length(rest: &[u8], dialect: Dialect) -> usize {
    if !dialect.has_backslashes {
        return memchr3(dialect.delimiter, b'\r', b'\n', rest).unwrap_or(rest.len());
    }
    let mut is_escaped = false;
    let ends = |byte: &u8| {
        let was_escaped = is_escaped;
        is_escaped = *byte == b'\\' && !was_escaped;
        (*byte == dialect.delimiter && !was_escaped) || matches!(byte, b'\r' | b'\n')
    };
    rest.iter().position(ends).unwrap_or(rest.len())
}

fn unescape(mut escaped: &[u8], text: &mut Vec<u8>) {
    // The byte that some leading digits spell, and how many they are.
    let code = |digits: &[u8], most: usize, radix: u32| {
        let digits = digits.iter().take(most).map_while(|digit| char::from(*digit).to_digit(radix));
        digits.fold((0u8, 0), |(byte, count), digit| ((u32::from(byte) * radix + digit) as u8, count + 1))
    };
    loop {
        let (byte, length) = match escaped {
            [] => return,
            [b'\\', b'0'..=b'7', ..] => {
                let (byte, count) = code(&escaped[1..], 3, 8);
                (byte, count + 1)
            }
            [b'\\', b'x', digit, ..] if digit.is_ascii_hexdigit() => {
                let (byte, count) = code(&escaped[2..], 2, 16);
                (byte, count + 2)
            }
            [b'\\', letter, ..] => {
                (b"btnvfr".iter().position(|known| known == letter).map_or(*letter, |index| 8 + index as u8), 2)
            }
            [byte, ..] => (*byte, 1),
        };
        text.push(byte);
        escaped = &escaped[length..];
    }
}
