//! Telling a title above the header from the header itself.

use std::collections::HashMap;

use super::fields::Record;
use crate::import::value_format;

/// The most records that are taken for a title.
const LONGEST: usize = 30;

pub fn is_data(field: &[u8]) -> bool {
    str::from_utf8(field).is_ok_and(value_format::is_typed)
}

/// The first field of a header that is more likely a row's. Columns are often named for several years.
pub fn odd_name(header: &Record) -> Option<&[u8]> {
    let is_year = |field: &&[u8]| field.len() == 4 && (field.starts_with(b"19") || field.starts_with(b"20"));
    let fields = || header.fields().map(|(field, _)| field);
    let has_years = fields().skip(1).filter(is_year).count() > 1;
    fields()
        .enumerate()
        .find(|(index, field)| is_data(field) && !(has_years && *index > 0 && is_year(field)))
        .map(|(_, field)| field)
}

/// How far the table's usual rows reach.
fn width_of(records: &[Record]) -> usize {
    let mut counts = HashMap::new();
    records
        .iter()
        .filter(|record| record.width() > 1)
        .for_each(|record| *counts.entry(record.width()).or_insert(0) += 1);
    let usual = counts.into_iter().max_by_key(|(width, count)| (*count, *width)).map_or(1, |(width, _)| width);
    records.iter().filter(|record| record.width() == usual).map(Record::filled_width).max().unwrap_or(0)
}

/// How many records come before the header, and whether the file shows that they are no part of the table.
pub fn length(records: &[Record]) -> (usize, bool) {
    let (width, first) = (width_of(records), &records[..records.len().min(LONGEST)]);
    // A data frame's index has no name.
    let is_full = |record: &Record| {
        record.filled_width() == width
            && record.fields().skip(1).take(width.saturating_sub(1)).all(|(field, _)| !field.is_empty())
    };
    let heads_values =
        |index: usize| records.get(index + 1).is_some_and(|row| row.fields().any(|(field, _)| is_data(field)));
    let is_names = |index: &usize| {
        let header = &records[*index];
        is_full(header)
            && odd_name(header).is_none()
            && !header.fields().any(|(field, _)| {
                str::from_utf8(field).is_ok_and(|name| !name.is_empty() && value_format::is_missing(name))
            })
    };

    // Anything less than a full row is a title, if a blank line or the values below show where the header is.
    let is_shown = |index: &usize| {
        let (header, above) = (&records[*index], &records[..*index]);
        let is_sentence = |record: &Record| record.is_spaced && !header.is_spaced && heads_values(*index);
        let is_set_apart = above.last().is_some_and(|last| header.line > last.line + 1);
        (is_set_apart || heads_values(*index)) && above.iter().all(|record| !is_full(record) || is_sentence(record))
    };
    // Otherwise lone phrases may be, above a header that is no phrase itself.
    let is_phrase = |record: &Record| record.filled() == 1 || (record.is_spaced && record.filled() < width);
    let is_plain = |index: &usize| !records[*index].is_spaced && 2 * records[*index].filled() > width;
    let shown = (1..first.len()).filter(is_names).find(is_shown);
    // Several names right above the header may be those of groups of its columns, or be the header themselves.
    let may_be_names = |index: usize| {
        let (above, header) = (&records[index - 1], &records[index]);
        let is_alike = above.filled() < above.filled_width() || above.width() == header.width();
        header.line == above.line + 1 && above.filled() >= 2 && is_alike
    };
    let likely =
        || first.iter().position(|record| !is_phrase(record)).filter(is_plain).map(|index| (index, index == 0));
    shown.map(|index| (index, !may_be_names(index))).or_else(likely).unwrap_or((0, true))
}
