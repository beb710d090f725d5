//! The rows of a delimited text file.

mod fields;
mod sniff;

use std::collections::{HashSet, VecDeque};
use std::io::BufReader;

use super::input::{Stream, buffered, peek};
use super::options::Reading;
use super::row::{Cell, Decoder, Fault, Lines, Row, shown};
use crate::error::{Result, bail};
use crate::format::names;
use fields::{Dialect, Flaw, Record};

const SAMPLE_BYTES: u64 = 256 << 10;
const TOTALS: [&str; 5] = ["total", "totals", "grand total", "sum", "summe"];

pub struct Csv<'a> {
    lines: Lines<BufReader<Stream>>,
    dialect: Dialect,
    reading: &'a Reading,
    record: Record,
    /// The records after it, as many as the footer has.
    ahead: VecDeque<Record>,
    /// Whether `record` is a row that is still to be given.
    is_pending: bool,
    /// The fields that a row needs. The header's later ones have no names.
    least: usize,
    /// Whether the writer quotes even NULL.
    quotes_all: bool,
    /// Empty for a column without one.
    pub names: Vec<String>,
    /// How many lines with text were passed over above the header.
    pub title: usize,
    /// The line of the latest row, if it begins as a row of totals does.
    pub total: Option<u64>,
}

impl<'a> Csv<'a> {
    pub fn open(bytes: Stream, reading: &'a Reading, decoder: &mut Decoder) -> Result<Self> {
        let (sample, bytes) = peek(bytes, SAMPLE_BYTES)?;
        let sniff::Start { dialect, skip, title } =
            sniff::sniff(&sample, (sample.len() as u64) < SAMPLE_BYTES, reading)?;
        let (lines, (record, ahead, names, total)) = (Lines::new(buffered(bytes)), Default::default());
        let mut csv = Self {
            lines,
            dialect,
            reading,
            record,
            ahead,
            is_pending: false,
            least: 0,
            quotes_all: false,
            names,
            title,
            total,
        };
        while csv.lines.number < skip && csv.lines.add_to(&mut Vec::new(), 1)? {}
        if !csv.advance()? {
            csv.names.clone_from(&reading.columns);
            return Ok(csv);
        }
        csv.is_pending = reading.header == Some(false);
        if !reading.columns.is_empty() {
            (csv.names, csv.least) = (reading.columns.clone(), reading.columns.len());
        } else if csv.is_pending {
            (csv.names, csv.least) = (vec![String::new(); csv.record.width()], csv.record.reach());
        } else {
            csv.take_header(decoder)?;
        }
        Ok(csv)
    }

    pub fn delimiter(&self) -> u8 {
        self.dialect.delimiter
    }

    fn take_header(&mut self, decoder: &mut Decoder) -> Result<()> {
        let (header, reading, mut taken) = (&self.record, self.reading, HashSet::new());
        if let Some(flaw) = header.flaw {
            bail!(Invalid, "line {}: {}", header.line, self.describe(flaw));
        }
        // Columns are often named for years.
        let is_year = |field: &[u8]| field.len() == 4 && (field.starts_with(b"19") || field.starts_with(b"20"));
        let is_odd =
            |(index, (field, _)): &(usize, (&[u8], bool))| sniff::is_data(field) && (*index == 0 || !is_year(field));
        if let (None, Some((_, (field, _)))) = (reading.header, header.fields().enumerate().find(is_odd)) {
            bail!(
                Invalid,
                "line {} may be a row and not a header, since it holds {}; give {} or {}",
                header.line,
                shown(&String::from_utf8_lossy(field)),
                reading.spell("header", "false"),
                reading.spell("header", "true")
            );
        }
        for (field, _) in header.fields() {
            let name = decoder.decode(field).unwrap_or_else(|| String::from_utf8_lossy(field));
            let name = name.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
            self.names.push(if name.is_empty() { String::new() } else { names::unique(name, &mut taken) });
        }
        (self.least, self.quotes_all) = (header.reach(), header.is_all_quoted() && !reading.is_exact);
        Ok(())
    }

    /// Moves to the next record that is meant.
    fn advance(&mut self) -> Result<bool> {
        while self.record.read(&mut self.lines, self.dialect)? {
            // PostgreSQL's clients may end their rows so, and DOS its files.
            let end: &[u8] = if self.reading.is_exact { br"\." } else { b"\x1a" };
            if self.record.raw.trim_ascii_end() != end && (self.reading.is_exact || !self.record.is_blank()) {
                self.ahead.push_back(std::mem::take(&mut self.record));
            }
            if self.ahead.len() > self.reading.footer {
                self.record = self.ahead.pop_front().unwrap_or_default();
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn describe(&self, flaw: Flaw) -> String {
        let plain = self.reading.spell("quote", "");
        match flaw {
            Flaw::OpenQuote => format!("a quote is never closed; if quotes are plain text, give {plain}"),
            Flaw::TextAfterQuote => format!(
                "text follows a closing quote; if quotes are plain text give {plain}, and if backslashes escape them {}",
                self.reading.spell("escape", "\\")
            ),
        }
    }

    pub fn next(&mut self, decoder: &mut Decoder) -> Result<Option<Row<'_>>> {
        if !std::mem::take(&mut self.is_pending) && !self.advance()? {
            return Ok(None);
        }
        let first = self.record.fields().map(|(field, _)| field).find(|field| !field.is_empty()).unwrap_or_default();
        let is_total =
            TOTALS.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(first.strip_suffix(b":").unwrap_or(first)));
        self.total = is_total.then_some(self.record.line);
        Ok(Some(Row { line: self.record.line, raw: &self.record.raw, cells: self.cells(decoder) }))
    }

    fn cells(&self, decoder: &mut Decoder) -> Result<Vec<(usize, Cell<'_>)>, Fault> {
        let (record, reading) = (&self.record, self.reading);
        if let Some(flaw) = record.flaw {
            return Err(Fault::of_row(self.describe(flaw)));
        }
        if record.width() < self.least
            || (if reading.is_exact { record.width() } else { record.reach() }) > self.names.len()
        {
            let (row, width) = (String::from_utf8_lossy(record.raw.trim_ascii_end()), record.width());
            let fields = if width == 1 { "field" } else { "fields" };
            return Err(Fault::of_row(format!(
                "the row has {width} {fields} where {} are expected: {}",
                self.least,
                shown(&row)
            )));
        }
        let quotes_null = self.quotes_all && record.width() > 1 && record.is_all_quoted();
        let is_null = |field: &[u8]| {
            (field.is_empty() && !reading.is_exact) || reading.nulls.iter().any(|null| null.as_bytes() == field)
        };
        let mut cells = Vec::with_capacity(self.names.len());
        for (index, (field, is_quoted)) in record.fields().take(self.names.len()).enumerate() {
            let garbled = || Fault {
                cell: Some((self.names[index].clone(), String::from_utf8_lossy(field).into_owned())),
                ..Fault::of_row(format!(
                    "is not UTF-8, as other text in the file is; name its encoding, as in {}",
                    reading.spell("encoding", "latin1")
                ))
            };
            cells.push(match (quotes_null || !is_quoted) && is_null(field) {
                true => (index, Cell::Null),
                false => (index, Cell::Text(decoder.decode(field).ok_or_else(garbled)?)),
            });
        }
        Ok(cells)
    }
}
