//! Cutting delimited text into records and fields.
//!
//! The usual CSV crates do not tell whether a field was quoted, which decides whether its spaces are
//! meant and whether it is NULL. They also read an open quote to the end of the file without a word.

use std::io::BufRead;
use std::ops::Range;

use crate::error::Result;
use crate::import::options::ReadOptions;
use crate::import::row::Lines;

#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    quote: Option<u8>,
    escape: Option<u8>,
    trims: bool,
    has_backslashes: bool,
}

impl Dialect {
    pub fn new(delimiter: u8, reading: &ReadOptions) -> Self {
        let quote = reading.quote.unwrap_or(Some(b'"')).filter(|_| !reading.has_backslashes);
        let escape = reading.escape.filter(|escape| Some(*escape) != quote);
        Self { delimiter, quote, escape, trims: !reading.is_exact, has_backslashes: reading.has_backslashes }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    OpenQuote,
    TextAfterQuote,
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
            && self.filled() == 0
            && (self.is_all_quoted() && self.width() > 1 || self.fields().all(|(_, is_quoted)| !is_quoted))
    }

    /// Becomes the next record. `false` if there is none.
    pub fn read(&mut self, lines: &mut Lines<impl BufRead>, dialect: Dialect) -> Result<bool> {
        (self.line, self.flaw, self.is_spaced) = (lines.number + 1, None, false);
        self.raw.clear();
        self.text.clear();
        self.fields.clear();
        if !lines.add_to(&mut self.raw, self.line)? {
            return Ok(false);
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
        loop {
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
    let mut is_escaped = false;
    let ends = |byte: &u8| {
        let was_escaped = is_escaped;
        is_escaped = dialect.has_backslashes && *byte == b'\\' && !was_escaped;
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
