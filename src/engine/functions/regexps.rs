//! The functions on regular expressions that DataFusion gets wrong: it reads `$` in a replacement as the name of a
//! group, and leaves out the groups that took no part in a match.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListBuilder, StringViewArray, StringViewBuilder};
use regex::{Regex, RegexBuilder};

use super::operand::Operand;
use crate::error::{Result, bail, error};

/// Compiles a pattern again only when it differs from the last row's.
struct Patterns<'a> {
    patterns: &'a StringViewArray,
    flags: &'a StringViewArray,
    last: Option<((&'a str, &'a str), Regex)>,
}

impl Patterns<'_> {
    /// With whether every match is meant.
    fn at(&mut self, row: usize) -> Result<Option<(&Regex, bool)>> {
        if self.patterns.is_null(row) || self.flags.is_null(row) {
            return Ok(None);
        }
        let given @ (pattern, flags) = (self.patterns.value(row), self.flags.value(row));
        if self.last.as_ref().is_none_or(|(known, _)| *known != given) {
            let mut builder = RegexBuilder::new(pattern);
            for flag in flags.chars() {
                match flag {
                    'g' => &mut builder,
                    'i' | 'c' => builder.case_insensitive(flag == 'i'),
                    'm' => builder.multi_line(true),
                    's' => builder.dot_matches_new_line(true),
                    'x' => builder.ignore_whitespace(true),
                    'R' => builder.crlf(true),
                    'U' => builder.swap_greed(true),
                    other => bail!(Unsupported, "the flag {other} of a regular expression is not supported"),
                };
            }
            self.last = Some((given, builder.build().map_err(|cause| error!(Invalid, "{cause}"))?));
        }
        Ok(self.last.as_ref().map(|(_, regex)| (regex, flags.contains('g'))))
    }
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

pub fn replace(texts: &Operand, patterns: &Operand, replacements: &Operand, flags: &Operand) -> Result<ArrayRef> {
    let (texts, replacements, mut replaced) = (texts.texts()?, replacements.texts()?, StringViewBuilder::new());
    let mut patterns = Patterns { patterns: &patterns.texts()?, flags: &flags.texts()?, last: None };
    let mut last = ("", String::new());
    for (row, (text, replacement)) in texts.iter().zip(&replacements).enumerate() {
        let (Some(text), Some(replacement), Some((regex, is_global))) = (text, replacement, patterns.at(row)?) else {
            replaced.append_null();
            continue;
        };
        if last.0 != replacement {
            last = (replacement, template(replacement));
        }
        replaced.append_value(regex.replacen(text, usize::from(!is_global), &last.1));
    }
    Ok(Arc::new(replaced.finish()))
}

/// The groups of the first match, or all of it if the pattern has none.
pub fn first_match(texts: &Operand, patterns: &Operand, flags: &Operand) -> Result<ArrayRef> {
    let mut patterns = Patterns { patterns: &patterns.texts()?, flags: &flags.texts()?, last: None };
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    for (row, text) in texts.texts()?.iter().enumerate() {
        let groups = match text.zip(patterns.at(row)?) {
            Some((_, (_, true))) => bail!(Invalid, "regexp_match finds one match, and so does not take the flag g"),
            given => given.and_then(|(text, (regex, _))| regex.captures(text)),
        };
        lists.append_option(groups.as_ref().map(|groups| {
            groups.iter().skip(usize::from(groups.len() > 1)).map(|group| group.map(|group| group.as_str()))
        }));
    }
    Ok(Arc::new(lists.finish()))
}
