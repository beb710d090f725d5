//! Telling a file's delimiter, and where its table begins, from its first lines.

use std::collections::HashMap;

use super::fields::{Dialect, Record};
use crate::error::Result;
use crate::files::options::Reading;
use crate::files::row::Lines;
use crate::files::spelling;

/// Of two that do equally well, the later wins: it is the rarer within values.
const DELIMITERS: [u8; 4] = *b",|;\t";
/// The most records that are taken for a title.
const TITLE: usize = 30;

pub struct Start {
    pub dialect: Dialect,
    /// The lines before the table.
    pub skip: u64,
    /// Those of them that hold something, and that no option has asked to skip.
    pub title: usize,
}

pub fn is_data(field: &[u8]) -> bool {
    str::from_utf8(field).is_ok_and(spelling::is_number_or_date)
}

pub fn sniff(sample: &[u8], is_whole: bool, reading: &Reading) -> Result<Start> {
    // Excel writes and reads such a line.
    let announced = match sample.strip_prefix(b"\"").unwrap_or(sample) {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, b'\r' | b'\n' | b'"', ..] if !reading.is_exact => {
            Some(*delimiter)
        }
        _ => None,
    };
    let skip = reading.skip.unwrap_or(announced.is_some().into());
    let given = reading.delimiter.or(announced);
    let finds_title = reading.skip.is_none() && reading.header != Some(false) && !reading.is_exact;

    let mut best: Option<((usize, usize), Start)> = None;
    for delimiter in given.map_or(DELIMITERS.to_vec(), |given| vec![given]) {
        let dialect = Dialect::new(delimiter, reading);
        let records = records(sample, is_whole, skip, dialect)?;
        let title = if finds_title { title_of(&records) } else { 0 };
        let Some((header, rows)) = records[title..].split_first() else { continue };
        let fits = |row: &&Record| row.flaw.is_none() && row.width() >= header.reach() && row.reach() <= header.width();
        let fitting = rows.iter().filter(fits).count();
        // One column of numbers with decimal commas, or of text with a comma here and there, has no such title.
        let is_likely = title == 0
            || (fitting > 0 && 2 * fitting >= rows.len() && !header.fields().all(|(field, _)| is_data(field)));
        let score = (fitting + usize::from(header.flaw.is_none()), header.width());
        if is_likely && header.width() > 1 && best.as_ref().is_none_or(|(best, _)| score >= *best) {
            best = Some((score, Start { dialect, skip: if title > 0 { header.line - 1 } else { skip }, title }));
        }
    }
    Ok(best.map_or_else(
        || {
            // Each line is one value.
            let unused = DELIMITERS.into_iter().find(|delimiter| !sample.contains(delimiter)).unwrap_or(b',');
            Start { dialect: Dialect::new(given.unwrap_or(unused), reading), skip, title: 0 }
        },
        |(_, start)| start,
    ))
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

/// How many records come before the header: those that fill at most half of the table's width.
fn title_of(records: &[Record]) -> usize {
    let mut counts = HashMap::new();
    records.iter().for_each(|record| *counts.entry(record.width()).or_insert(0) += 1);
    let usual = counts
        .into_iter()
        .filter(|(width, _)| *width > 1)
        .max_by_key(|(width, count)| (*count, *width))
        .map_or(1, |(width, _)| width);
    let width = records.iter().filter(|record| record.width() == usual).map(Record::reach).max().unwrap_or(0);
    let is_names = |record: &Record| record.filled() == width && !record.fields().any(|(field, _)| is_data(field));
    let is_header = |(index, record): (usize, &Record)| {
        // A data frame's index has no name.
        let lacks_only_first = record.reach() == width && record.filled() + 1 == width;
        let is_outdone = || {
            record.width() < width
                && records[index..].iter().take(TITLE).find(|later| later.width() >= width).is_some_and(is_names)
        };
        (2 * record.filled() > width || lacks_only_first) && !is_outdone()
    };
    records.iter().take(TITLE).enumerate().position(is_header).unwrap_or(0)
}
