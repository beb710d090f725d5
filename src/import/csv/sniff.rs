//! Telling a file's delimiter, and where its table begins, from its first lines.

use super::fields::{Dialect, Record};
use super::title;
use super::title::is_data;
use crate::error::Result;
use crate::import::options::ReadOptions;
use crate::import::row::Lines;

/// Of two that do equally well, the later wins: it is the rarer within values.
const DELIMITERS: [u8; 4] = *b",|;\t";

pub struct Start {
    pub dialect: Dialect,
    /// The lines before the table.
    pub skip: u64,
    /// Those of them that hold something, and that no option has asked to skip.
    pub title: usize,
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

    let mut starts = Vec::new();
    for delimiter in given.map_or(DELIMITERS.to_vec(), |given| vec![given]) {
        let dialect = Dialect::new(delimiter, reading);
        let records = records(sample, is_whole, skip, dialect)?;
        let title = if finds_title { title::length(&records) } else { 0 };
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
                Start { dialect, skip: if title > 0 { header.line - 1 } else { skip }, title, runner_up: None },
            ));
        }
    }
    starts.sort_by_key(|(score, _)| *score);
    let Some((best, start)) = starts.pop() else {
        // Each line is one value.
        let unused = DELIMITERS.into_iter().find(|delimiter| !sample.contains(delimiter)).unwrap_or(b',');
        return Ok(Start { dialect: Dialect::new(given.unwrap_or(unused), reading), skip, title: 0, runner_up: None });
    };
    Ok(Start {
        runner_up: starts.pop().filter(|(score, _)| score.0 == best.0).map(|(_, next)| next.dialect.delimiter),
        ..start
    })
}

fn records(sample: &[u8], is_whole: bool, skip: u64, dialect: Dialect) -> Result<Vec<Record>> {
    let (mut lines, mut record, mut records) = (Lines::new(sample), Record::default(), Vec::new());
    while lines.number < skip && lines.add_to(&mut Vec::new(), 1)? {}
    while records.len() < 500 && record.read(&mut lines, dialect)? {
        records.extend((!record.is_blank()).then(|| record.clone()));
    }
    if !is_whole && records.len() > 1 {
        records.pop();
    }
    Ok(records)
}
