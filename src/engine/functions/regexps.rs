//! Functions on regular expressions. DataFusion's read `$` in a replacement as the name of a group, and leave out the groups
//! that took no part in a match.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use arrow::array::ArrayRef;
use regex::{Regex, RegexBuilder};

use super::kernel::{Cell, Family, Kernel, Row, each_row, int, list, text};
use super::operand::Operand;
use crate::error::{Result, bail, error};
use crate::format::column::ColumnType;

/// Each takes the text first, then the pattern, and the flags last.
pub const KERNELS: Family = &[
    ("regexp_replace", Kernel::Batch(replace)),
    ("regexp_match", Kernel::Batch(|given, to| each_text(given, to, false, &mut groups))),
    (
        "regexp_matches",
        Kernel::Batch(|given, to| each_text(given, to, false, &mut |regex, row| int(regex.is_match(row.text(0)?)))),
    ),
    (
        "regexp_full_match",
        Kernel::Batch(|given, to| each_text(given, to, true, &mut |regex, row| int(regex.is_match(row.text(0)?)))),
    ),
    ("regexp_extract", Kernel::Batch(extract)),
    ("regexp_extract_all", Kernel::Batch(|given, to| each_text(given, to, false, &mut extract_all))),
    ("regexp_split", Kernel::Batch(|given, to| each_text(given, to, false, &mut split))),
    ("regexp_escape", Kernel::Row(escape)),
];

/// How many compiled patterns a thread keeps. Compiling one can take longer than running it on a whole batch.
const KEPT: usize = 8;

fn compiled(pattern: &str, flags: &str, is_whole: bool) -> Result<Rc<Regex>> {
    type Known = ((String, String), Rc<Regex>);
    thread_local!(static KNOWN: RefCell<VecDeque<Known>> = RefCell::default());
    let pattern = if flags.contains('l') { regex::escape(pattern) } else { pattern.to_owned() };
    let key = (if is_whole { format!(r"\A(?:{pattern})\z") } else { pattern }, flags.to_owned());
    if let Some(known) =
        KNOWN.with_borrow(|known| known.iter().find(|(own, _)| *own == key).map(|(_, regex)| regex.clone()))
    {
        return Ok(known);
    }
    let mut builder = RegexBuilder::new(&key.0);
    for flag in flags.chars() {
        match flag {
            'g' | 'l' | 'n' | 'p' => &mut builder,
            'i' | 'c' => builder.case_insensitive(flag == 'i'),
            'm' => builder.multi_line(true),
            's' => builder.dot_matches_new_line(true),
            'x' => builder.ignore_whitespace(true),
            'R' => builder.crlf(true),
            'U' => builder.swap_greed(true),
            other => bail!(Unsupported, "the flag {other} of a regular expression is not supported"),
        };
    }
    let regex = Rc::new(builder.build().map_err(|cause| error!(Invalid, "{cause}"))?);
    KNOWN.with_borrow_mut(|known| {
        known.truncate(KEPT - 1);
        known.push_front((key, regex.clone()));
    });
    Ok(regex)
}

fn flags(row: Row<'_>) -> Result<&str> {
    row.text(row.arguments.len() - 1)
}

fn each_text<'a>(
    given: &'a [Operand],
    to: &ColumnType,
    is_whole: bool,
    kernel: &mut dyn FnMut(&Regex, Row<'a>) -> Cell<'a>,
) -> Result<ArrayRef> {
    let mut last: Option<((&str, &str), Rc<Regex>)> = None;
    each_row(given, to, &mut |row| {
        let wanted @ (pattern, flags) = (row.text(1)?, flags(row)?);
        match &last {
            Some((known, regex)) if *known == wanted => kernel(regex, row),
            _ => kernel(&last.insert((wanted, compiled(pattern, flags, is_whole)?)).1, row),
        }
    })
}

/// In a replacement `\1` is a group, `\0` or `\&` the whole match, and `\\` a backslash.
fn template(replacement: &str) -> String {
    let (mut template, mut rest) = (String::new(), replacement.chars().peekable());
    while let Some(next) = rest.next() {
        match (next, rest.next_if(|after| next == '\\' && (after.is_ascii_digit() || "\\&".contains(*after)))) {
            ('$', _) => template.push_str("$$"),
            (_, Some('&')) => template.push_str("${0}"),
            (_, Some(group @ '0'..='9')) => template.extend(['$', '{', group, '}']),
            _ => template.push(next),
        }
    }
    template
}

fn replace(given: &[Operand], to: &ColumnType) -> Result<ArrayRef> {
    let mut last = ("", String::new());
    each_text(given, to, false, &mut |regex, row| {
        if last.0 != row.text(2)? {
            last = (row.text(2)?, template(row.text(2)?));
        }
        text(regex.replacen(row.text(0)?, usize::from(!flags(row)?.contains('g')), &last.1))
    })
}

/// The groups of the first match, or all of it if the pattern has none.
fn groups<'a>(regex: &Regex, row: Row<'a>) -> Cell<'a> {
    if flags(row)?.contains('g') {
        bail!(Invalid, "regexp_match finds one match, and so does not take the flag g");
    }
    let Some(groups) = regex.captures(row.text(0)?) else { return Ok(None) };
    list(
        groups
            .iter()
            .skip(usize::from(groups.len() > 1))
            .map(|group| group.map_or(Ok(None), |group| text(group.as_str()))),
    )
}

fn group(row: Row<'_>) -> Result<usize> {
    usize::try_from(row.int(2)?).map_err(|_| error!(Invalid, "the number of a group cannot be negative"))
}

/// Without a match it is the empty text.
fn extract(given: &[Operand], to: &ColumnType) -> Result<ArrayRef> {
    each_text(given, to, false, &mut |regex, row| {
        let found = match group(row)? {
            0 => regex.find(row.text(0)?),
            group => regex.captures(row.text(0)?).and_then(|groups| groups.get(group)),
        };
        text(found.map_or("", |found| found.as_str()))
    })
}

fn extract_all<'a>(regex: &Regex, row: Row<'a>) -> Cell<'a> {
    let group = group(row)?;
    if group >= regex.captures_len() && regex.is_match(row.text(0)?) {
        bail!(Invalid, "the pattern has {} groups, and so no group {group}", regex.captures_len() - 1);
    }
    list(
        regex
            .captures_iter(row.text(0)?)
            .map(|groups| groups.get(group).map_or(Ok(None), |found| text(found.as_str()))),
    )
}

/// An empty match parts characters, but not from the ends of the text.
fn split<'a>(regex: &Regex, row: Row<'a>) -> Cell<'a> {
    let (whole, mut parts, mut start) = (row.text(0)?, Vec::new(), 0);
    for found in regex.find_iter(whole).filter(|found| !found.is_empty() || (1..whole.len()).contains(&found.start())) {
        parts.push(&whole[std::mem::replace(&mut start, found.end())..found.start()]);
    }
    list(parts.into_iter().chain([&whole[start..]]).map(text))
}

fn escape(row: Row<'_>) -> Cell<'_> {
    // An escaped angle bracket would be the edge of a word.
    let is_special = |c: &char| c.is_ascii() && !c.is_ascii_alphanumeric() && !"_<>".contains(*c);
    text(String::from_iter(row.text(0)?.chars().flat_map(|c| is_special(&c).then_some('\\').into_iter().chain([c]))))
}
