//! Telling a file's delimiter, and where its table begins, from its first lines.

use super::fields::{Dialect, Record};
use super::title;
use super::title::is_data;
use crate::error::{Result, bail};
use crate::import::options::ReadOptions;
use crate::import::row::Lines;

/// Of two that do equally well, the later wins: it is the rarer within values.
const DELIMITERS: [u8; 4] = *b",|;\t";

const COMMENT: u8 = b'#';

pub struct Start {
    pub dialect: Dialect,
    /// The lines before the table.
    pub skip: u64,
    /// Those of them that hold something, and that no option has asked to skip.
    pub title: usize,
    pub is_title_sure: bool,
    /// Those that were taken for comments.
    pub comments: u64,
    /// Another delimiter that would have done as well.
    pub runner_up: Option<u8>,
}

/// `likely` is the delimiter that the file's name speaks of.
pub fn sniff(sample: &[u8], is_whole: bool, likely: Option<u8>, reading: &ReadOptions) -> Result<Start> {
    // Excel writes and reads such a line.
    let announced = match sample.strip_prefix(b"\"").unwrap_or(sample) {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, b'\r' | b'\n' | b'"', ..] if !reading.is_exact => {
            Some(*delimiter)
        }
        _ => None,
    };
    let skip = reading.skip.unwrap_or(announced.is_some().into());
    let given = reading.delimiter.or(announced).or(likely.filter(|likely| sample.contains(likely)));
    let finds_title = reading.skip.is_none() && reading.header != Some(false) && !reading.is_exact;
    let finds_comments = reading.comment.is_none() && reading.header != Some(false) && !reading.is_exact;
    let finds_escape = reading.escape.is_none() && !reading.is_exact;

    let mut starts = Vec::new();
    for delimiter in given.map_or(DELIMITERS.to_vec(), |given| vec![given]) {
        let (mut dialect, mut skip) = (Dialect::new(delimiter, reading), skip);
        let comments = if finds_comments { comments_above(sample, is_whole, skip, dialect)? } else { 0 };
        skip += comments;
        if comments > 0 && read(sample, is_whole, skip, dialect)?.first().is_some_and(|header| header.raw[0] != COMMENT)
        {
            dialect.comment = Some((COMMENT, false));
        }
        let mut records = read(sample, is_whole, skip, dialect)?;
        let has_flaw = |records: &[Record]| records.iter().any(|record| record.flaw.is_some());
        if finds_escape && has_flaw(&records) {
            let mut escaping = dialect;
            escaping.escape = Some(b'\\');
            let others = read(sample, is_whole, skip, escaping)?;
            (dialect, records) = if has_flaw(&others) { (dialect, records) } else { (escaping, others) };
        }
        let (title, is_title_sure) = if finds_title { title::length(&records) } else { (0, true) };
        let Some((header, rows)) = records[title..].split_first() else { continue };
        let fits = |row: &&Record| {
            row.flaw.is_none() && row.width() >= header.filled_width() && row.filled_width() <= header.width()
        };
        let fitting = rows.iter().filter(fits).count();
        // One column of numbers with decimal commas, or of text with a comma here and there, has no such title.
        let is_likely = title == 0
            || (fitting > 0 && 2 * fitting >= rows.len() && !header.fields().all(|(field, _)| is_data(field)));
        // A space follows the commas of a sentence.
        let score = (fitting + usize::from(header.flaw.is_none()), !header.is_spaced, header.width());
        if is_likely && header.width() > 1 {
            starts.push((
                score,
                Start {
                    dialect,
                    skip: if title > 0 { header.line - 1 } else { skip },
                    title,
                    is_title_sure,
                    comments,
                    runner_up: None,
                },
            ));
        }
    }
    starts.sort_by_key(|(score, _)| *score);
    let Some((best, start)) = starts.pop() else {
        if finds_comments && sample.starts_with(b"# ") {
            let [comment, none] = ["#", ""].map(|mark| reading.spell("comment", mark));
            bail!(Invalid, "line 1 may be a comment or the header; give {comment} or {none}");
        }
        // Each line is one value.
        let unused = DELIMITERS.into_iter().find(|delimiter| !sample.contains(delimiter)).unwrap_or(b',');
        return Ok(Start {
            dialect: Dialect::new(given.unwrap_or(unused), reading),
            skip,
            title: 0,
            is_title_sure: true,
            comments: 0,
            runner_up: None,
        });
    };
    Ok(Start {
        runner_up: starts.pop().filter(|(score, _)| score.0 == best.0).map(|(_, next)| next.dialect.delimiter),
        ..start
    })
}

/// How many of the first lines are comments. They end at one that is shaped like the rows, as the header `# of items,name` is.
fn comments_above(sample: &[u8], is_whole: bool, skip: u64, dialect: Dialect) -> Result<u64> {
    let (mut lines, mut line, mut shapes) = (Lines::new(sample), Vec::new(), Vec::new());
    while lines.add_to(&mut line, 1)? && (lines.number <= skip || line.first() == Some(&COMMENT)) {
        let is_spaced = line.windows(2).any(|pair| pair == [dialect.delimiter, b' ']);
        shapes
            .extend((lines.number > skip).then(|| (line.split(|byte| *byte == dialect.delimiter).count(), is_spaced)));
        line.clear();
    }
    let below =
        if shapes.is_empty() { Vec::new() } else { read(sample, is_whole, skip + shapes.len() as u64, dialect)? };
    let Some(next) = below.first() else { return Ok(0) };
    let is_like_a_row = |(width, is_spaced): &(usize, bool)| {
        *width == next.width() && (*is_spaced == next.is_spaced || title::odd_name(next).is_some())
    };
    Ok(shapes.iter().position(is_like_a_row).unwrap_or(shapes.len()) as u64)
}

fn read(sample: &[u8], is_whole: bool, skip: u64, dialect: Dialect) -> Result<Vec<Record>> {
    let (mut lines, mut record, mut records) = (Lines::new(sample), Record::default(), Vec::new());
    while lines.number < skip && lines.add_to(&mut Vec::new(), 1)? {}
    while records.len() < 500 && record.read(&mut lines, dialect, usize::MAX)? {
        records.extend((!record.is_blank()).then(|| record.clone()));
    }
    if !is_whole && records.len() > 1 {
        records.pop();
    }
    Ok(records)
}
