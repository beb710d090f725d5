//! The rows of a delimited text file.
//!
//! [`sniff`] tries each delimiter on the file's start, and [`title`] finds any lines before the header. [`fields`] then cuts the
//! records, which leave here as rows of text. [`pieces`] shares a large file among threads.

mod fields;
mod pieces;
mod sniff;
mod title;

use std::collections::{HashSet, VecDeque};
use std::io::BufRead;

use super::input::{Stream, buffered, peek};
use super::options::ReadOptions;
use super::row::{Fault, Lines, TextCell, TextRow, escaped, shown, undecodable};
use crate::error::{Result, bail, error};
use crate::format::limits::COLUMNS;
use crate::format::names;
use fields::{Dialect, Flaw, Record};
pub use pieces::Sink;

const SAMPLE_BYTES: u64 = 256 << 10;
const TOTALS: [&str; 5] = ["total", "totals", "grand total", "sum", "summe"];

pub struct Csv<'a> {
    lines: Lines<Box<dyn BufRead + Send>>,
    dialect: Dialect,
    reading: &'a ReadOptions,
    record: Record,
    /// The records after it, as many as the footer has.
    ahead: VecDeque<Record>,
    /// Whether `record` is a row that is still to be given.
    is_pending: bool,
    /// Whether more of the file follows its bytes, and whether those have ended within `record`.
    is_piece: bool,
    is_cut_short: bool,
    has_rows: bool,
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
    fn new(lines: Lines<Box<dyn BufRead + Send>>, dialect: Dialect, reading: &'a ReadOptions) -> Self {
        let (record, ahead, names, notes, total, least, empty_rows) = Default::default();
        let (is_pending, quotes_all, is_piece, is_cut_short, has_rows) = Default::default();
        Self {
            lines,
            dialect,
            reading,
            record,
            ahead,
            is_pending,
            is_piece,
            is_cut_short,
            has_rows,
            least,
            quotes_all,
            names,
            notes,
            total,
            empty_rows,
        }
    }

    pub fn open(bytes: Stream, likely: Option<u8>, reading: &'a ReadOptions) -> Result<Self> {
        let (sample, bytes) = peek(bytes, SAMPLE_BYTES)?;
        let sniff::Start { dialect, skip, title, is_title_sure, comments, runner_up } =
            sniff::sniff(&sample, (sample.len() as u64) < SAMPLE_BYTES, likely, reading)?;
        if !is_title_sure {
            let [to_header, none] = [skip, 0].map(|lines| reading.spell("skip", &lines.to_string()));
            bail!(
                Invalid,
                "line {} may be the header, below a title, or a row; give {to_header} if it is the header, or {none} if line 1 is",
                skip + 1
            );
        }
        let mut csv = Self::new(Lines::new(Box::new(buffered(bytes))), dialect, reading);
        csv.notes.extend((comments > 0).then(|| {
            format!("lines that begin with # were taken for comments; {} reads them", reading.spell("comment", ""))
        }));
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
            csv.take_header()?;
        }
        Ok(csv)
    }

    pub fn delimiter(&self) -> u8 {
        self.dialect.delimiter
    }

    fn footer(&self) -> usize {
        self.reading.footer.unwrap_or(0).into()
    }

    /// Once all rows are read. Fails if the last may be a total, unless the user has said what the footer is.
    pub fn notes(&self) -> Result<impl Iterator<Item = String>> {
        let [same, longer] = [0, 1].map(|more| self.reading.spell("footer", &(self.footer() + more).to_string()));
        if let (Some(line), None) = (self.total, self.reading.footer) {
            bail!(Invalid, "line {line} looks like a total; give {longer} to leave it out, or {same} to load it");
        }
        let total = self.total.filter(|_| self.footer() > 0);
        let total =
            total.map(|line| format!("line {line} looks like a total, and was read as a row; {longer} leaves it out"));
        let keep = self.reading.spell("keep_empty_rows", "true");
        let empty = (self.empty_rows > 0)
            .then(|| format!("rows without any value were left out: {}; {keep} loads them", self.empty_rows));
        Ok(self.notes.iter().cloned().chain(total).chain(empty))
    }

    fn take_header(&mut self) -> Result<()> {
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
        for (field, _) in header.texts() {
            let garbled =
                |bytes| error!(Invalid, "line {}: {} {}", header.line, shown(&escaped(bytes)), undecodable(reading));
            let name = field.map_err(garbled)?;
            let name = name.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
            self.names.push(if name.is_empty() { String::new() } else { names::unique(name, &mut taken) });
        }
        (self.least, self.quotes_all) = (header.filled_width(), header.is_all_quoted() && !reading.is_exact);
        Ok(())
    }

    /// Moves to the next record that is meant.
    fn advance(&mut self) -> Result<bool> {
        // PostgreSQL's clients may end their rows so, and DOS its files.
        let end: &[u8] = if self.reading.is_exact { br"\." } else { b"\x1a" };
        let width = match self.names.len() {
            0 if self.reading.header == Some(false) => self.reading.columns.len(),
            width => width,
        };
        while self.record.read(&mut self.lines, self.dialect, if width == 0 { usize::MAX } else { width })? {
            if self.is_piece && self.record.flaw == Some(Flaw::OpenQuote) {
                self.is_cut_short = true;
                return Ok(false);
            }
            let (is_blank, is_row) = (!self.reading.is_exact && self.record.is_blank(), self.record.width() == width);
            let is_comment = self.record.width() == 0 && self.record.flaw.is_none();
            self.empty_rows += u64::from(is_blank && is_row && !is_comment && !self.reading.keeps_empty_rows);
            if is_comment
                || self.record.raw.trim_ascii_end() == end
                || is_blank && !(is_row && self.reading.keeps_empty_rows)
            {
                continue;
            }
            if self.footer() == 0 {
                return Ok(true);
            }
            self.ahead.push_back(std::mem::take(&mut self.record));
            if self.ahead.len() > self.footer() {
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
            Flaw::MayBeComment => {
                let [comment, none] = ["#", ""].map(|mark| self.reading.spell("comment", mark));
                format!("it may be a comment or a row; give {comment}, or {none} and the lines to skip")
            }
            Flaw::TextAfterQuote => format!(
                "text follows a closing quote; if quotes are plain text give {plain}, and if backslashes escape them {}",
                self.reading.spell("escape", "\\")
            ),
        }
    }

    pub fn next(&mut self) -> Result<Option<TextRow<'_>>> {
        if !std::mem::take(&mut self.is_pending) && !self.advance()? {
            return Ok(None);
        }
        let first = self.record.fields().map(|(field, _)| field).find(|field| !field.is_empty()).unwrap_or_default();
        let is_total =
            TOTALS.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(first.strip_suffix(b":").unwrap_or(first)));
        let has_number = || self.record.fields().any(|(field, _)| title::is_data(field));
        (self.total, self.has_rows) = ((is_total && has_number()).then_some(self.record.line), true);
        Ok(Some(TextRow { line: self.record.line, raw: &self.record.raw, cells: self.cells() }))
    }

    fn cells(&self) -> Result<Vec<(usize, TextCell<'_>)>, Fault> {
        let (record, reading) = (&self.record, self.reading);
        if let Some(flaw) = record.flaw {
            let more = record.raw.trim_ascii_end().iter().filter(|byte| **byte == b'\n').count() as u64;
            let span = (more > 0).then(|| format!(" (the row was taken to go on to line {})", record.line + more));
            return Err(Fault::of_row(self.describe(flaw) + &span.unwrap_or_default()));
        }
        if record.width() < self.least
            || (if reading.is_exact { record.width() } else { record.filled_width() }) > self.names.len()
        {
            let (row, width) = (escaped(record.raw.trim_ascii_end()), record.width());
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
        let is_null =
            |field: &str| (field.is_empty() && !reading.is_exact) || reading.nulls.iter().any(|null| null == field);
        let mut cells = Vec::with_capacity(self.names.len());
        for (index, (field, is_quoted)) in record.texts().take(self.names.len()).enumerate() {
            let garbled = |bytes| Fault {
                cell: Some((self.names[index].clone(), escaped(bytes))),
                ..Fault::of_row(undecodable(reading))
            };
            let field = field.map_err(garbled)?;
            cells.push((
                index,
                if (quotes_null || !is_quoted) && is_null(field) { TextCell::Null } else { TextCell::Text(field) },
            ));
        }
        Ok(cells)
    }
}
