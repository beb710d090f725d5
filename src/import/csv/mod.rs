//! The rows of a delimited text file.
//!
//! [`sniff`] tries each delimiter on the file's start, and [`title`] finds any lines before the header. [`fields`] then cuts the
//! records, which leave here as rows of text.

mod fields;
mod sniff;
mod title;

use std::collections::{HashSet, VecDeque};
use std::io::BufReader;

use super::input::{Stream, buffered, peek};
use super::options::ReadOptions;
use super::row::{Decoder, Fault, Lines, TextCell, TextRow, shown};
use crate::error::{Result, bail};
use crate::format::limits::COLUMNS;
use crate::format::names;
use fields::{Dialect, Flaw, Record};

const SAMPLE_BYTES: u64 = 256 << 10;
const TOTALS: [&str; 5] = ["total", "totals", "grand total", "sum", "summe"];

pub struct Csv<'a> {
    lines: Lines<BufReader<Stream>>,
    dialect: Dialect,
    reading: &'a ReadOptions,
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
    /// What was guessed that the user may want to know.
    notes: Vec<String>,
    /// The line of the latest row, if it begins as a row of totals does.
    total: Option<u64>,
    /// How many rows have been left out for having no values, if they are as wide as the header.
    empty_rows: u64,
}

impl<'a> Csv<'a> {
    pub fn open(bytes: Stream, likely: Option<u8>, reading: &'a ReadOptions, decoder: &mut Decoder) -> Result<Self> {
        let (sample, bytes) = peek(bytes, SAMPLE_BYTES)?;
        let sniff::Start { dialect, skip, title, runner_up } =
            sniff::sniff(&sample, (sample.len() as u64) < SAMPLE_BYTES, likely, reading)?;
        let (lines, (record, ahead, names, notes, total)) = (Lines::new(buffered(bytes)), Default::default());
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
            notes,
            total,
            empty_rows: 0,
        };
        csv.notes.extend((title > 0).then(|| {
            format!("skipped {title} {} of text above the header", if title == 1 { "line" } else { "lines" })
        }));
        if let Some([used, runner_up]) = runner_up
            .map(|runner_up| [dialect.delimiter, runner_up].map(|byte| char::from(byte).escape_default().to_string()))
        {
            csv.notes.push(format!(
                "its fields were parted at '{used}'; {} would fit too",
                reading.spell("delimiter", &runner_up)
            ));
        }
        while csv.lines.number < skip && csv.lines.add_to(&mut Vec::new(), 1)? {}
        if !csv.advance()? {
            csv.names.clone_from(&reading.columns);
            return Ok(csv);
        }
        if csv.record.width() > COLUMNS {
            bail!(Invalid, "line {} has more than {COLUMNS} fields", csv.record.line);
        }
        csv.is_pending = reading.header == Some(false);
        if !reading.columns.is_empty() {
            (csv.names, csv.least) = (reading.columns.clone(), reading.columns.len());
        } else if csv.is_pending {
            (csv.names, csv.least) = (vec![String::new(); csv.record.width()], csv.record.filled_width());
        } else {
            csv.take_header(decoder)?;
        }
        Ok(csv)
    }

    pub fn delimiter(&self) -> u8 {
        self.dialect.delimiter
    }

    /// Once all rows are read.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let (footer, keep) = (
            self.reading.spell("footer", &(self.reading.footer + 1).to_string()),
            self.reading.spell("keep_empty_rows", "true"),
        );
        let total = self
            .total
            .map(|line| format!("line {line} looks like a total, and was read as a row; {footer} leaves it out"));
        let empty = (self.empty_rows > 0)
            .then(|| format!("rows without any value were left out: {}; {keep} loads them", self.empty_rows));
        self.notes.iter().cloned().chain(total).chain(empty)
    }

    fn take_header(&mut self, decoder: &mut Decoder) -> Result<()> {
        let (header, reading, mut taken) = (&self.record, self.reading, HashSet::new());
        if let Some(flaw) = header.flaw {
            bail!(Invalid, "line {}: {}", header.line, self.describe(flaw));
        }
        if let (None, Some(field)) = (reading.header, title::odd_name(header)) {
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
        (self.least, self.quotes_all) = (header.filled_width(), header.is_all_quoted() && !reading.is_exact);
        Ok(())
    }

    /// Moves to the next record that is meant.
    fn advance(&mut self) -> Result<bool> {
        while self.record.read(&mut self.lines, self.dialect)? {
            // PostgreSQL's clients may end their rows so, and DOS its files.
            let end: &[u8] = if self.reading.is_exact { br"\." } else { b"\x1a" };
            let width = if self.names.is_empty() && self.reading.header == Some(false) {
                self.reading.columns.len()
            } else {
                self.names.len()
            };
            let (is_blank, is_row) = (!self.reading.is_exact && self.record.is_blank(), self.record.width() == width);
            self.empty_rows += u64::from(is_blank && is_row && !self.reading.keeps_empty_rows);
            if self.record.raw.trim_ascii_end() != end && (!is_blank || (is_row && self.reading.keeps_empty_rows)) {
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

    pub fn next(&mut self, decoder: &mut Decoder) -> Result<Option<TextRow<'_>>> {
        if !std::mem::take(&mut self.is_pending) && !self.advance()? {
            return Ok(None);
        }
        let first = self.record.fields().map(|(field, _)| field).find(|field| !field.is_empty()).unwrap_or_default();
        let is_total =
            TOTALS.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(first.strip_suffix(b":").unwrap_or(first)));
        self.total = is_total.then_some(self.record.line);
        Ok(Some(TextRow { line: self.record.line, raw: &self.record.raw, cells: self.cells(decoder) }))
    }

    fn cells(&self, decoder: &mut Decoder) -> Result<Vec<(usize, TextCell<'_>)>, Fault> {
        let (record, reading) = (&self.record, self.reading);
        if let Some(flaw) = record.flaw {
            let more = record.raw.trim_ascii_end().iter().filter(|byte| **byte == b'\n').count() as u64;
            let span = (more > 0).then(|| format!(" (the row was taken to go on to line {})", record.line + more));
            return Err(Fault::of_row(self.describe(flaw) + &span.unwrap_or_default()));
        }
        if record.width() < self.least
            || (if reading.is_exact { record.width() } else { record.filled_width() }) > self.names.len()
        {
            let (row, width) = (String::from_utf8_lossy(record.raw.trim_ascii_end()), record.width());
            let fields = if width == 1 { "field" } else { "fields" };
            let footer = (width == 1 && !reading.is_exact)
                .then(|| format!("; if it ends the file, {} leaves it out", reading.spell("footer", "1")));
            return Err(Fault::of_row(format!(
                "the row has {width} {fields} where {} are expected: {}{}",
                self.least,
                shown(&row),
                footer.unwrap_or_default()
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
                ..Fault::of_row(match reading.is_exact {
                    true => "is not UTF-8".to_owned(),
                    false => format!(
                        "is not UTF-8, as other text in the file is; name its encoding, as in {}",
                        reading.spell("encoding", "latin1")
                    ),
                })
            };
            cells.push(match (quotes_null || !is_quoted) && is_null(field) {
                true => (index, TextCell::Null),
                false => (index, TextCell::Text(decoder.decode(field).ok_or_else(garbled)?)),
            });
        }
        Ok(cells)
    }
}
