//! Paths into a document: `$.a[0].b`, the JSON pointer `/a/0/b`, or a bare key.

use serde::{Deserialize, Serialize};

use crate::error::{Result, error};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Step {
    Key(String),
    /// From 0, or from the end if it is negative.
    Index(i64),
    /// A part of a pointer: an object's key, or a list's index.
    Member(String),
    AllKeys,
    AllElements,
    /// The value and all that lies within it.
    Descendants,
}

/// Whether a path can lead to several values.
pub fn has_wildcard(steps: &[Step]) -> bool {
    steps.iter().any(|step| matches!(step, Step::AllKeys | Step::AllElements | Step::Descendants))
}

pub fn parse(path: &str) -> Result<Vec<Step>> {
    if let Some(pointer) = path.strip_prefix('/') {
        return Ok(pointer.split('/').map(|part| Step::Member(part.replace("~1", "/").replace("~0", "~"))).collect());
    }
    let Some(mut rest) = path.strip_prefix('$') else {
        return Ok(Vec::from_iter((!path.is_empty()).then(|| Step::Key(path.to_owned()))));
    };
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let malformed =
            || error!(Invalid, "the JSON path '{path:.80}' is malformed at '{rest:.20}'; write it as in '$.a[0].b'");
        let step;
        (step, rest) = next_step(rest).ok_or_else(malformed)?;
        steps.push(step);
    }
    Ok(steps)
}

fn next_step(path: &str) -> Option<(Step, &str)> {
    if let Some(rest) = path.strip_prefix('[') {
        let (index, rest) = rest.split_once(']')?;
        let step = match index {
            "*" => Step::AllElements,
            // The place after the last element.
            "#" => Step::Index(i64::MAX),
            _ => {
                Step::Index(index.strip_prefix('#').filter(|back| back.starts_with('-')).unwrap_or(index).parse().ok()?)
            }
        };
        return Some((step, rest));
    }
    let rest = path.strip_prefix('.')?;
    if let Some(after) = rest.strip_prefix("**").or(rest.starts_with('.').then_some(rest)) {
        return Some((Step::Descendants, after));
    }
    if let Some(quoted) = rest.strip_prefix('"') {
        let (mut key, mut chars) = (String::new(), quoted.chars());
        loop {
            match chars.next()? {
                '"' => return Some((Step::Key(key), chars.as_str())),
                '\\' => key.push(chars.next()?),
                other => key.push(other),
            }
        }
    }
    match rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())) {
        ("", _) => None,
        ("*", rest) => Some((Step::AllKeys, rest)),
        (key, rest) => Some((Step::Key(key.to_owned()), rest)),
    }
}

/// The position that an index means in a list of some length.
pub fn position(index: i64, length: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + length as i64 } else { index }).ok().filter(|position| *position < length)
}
