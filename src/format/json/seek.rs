//! Going to one value of JSON that was checked when it was written.
//!
//! What lies before the value is passed over by its quotes and brackets alone, which is quicker than parsing it.

use crate::error::{Result, error, sqlstate};
use crate::format::path::{Step, position};

/// The value at a path without wildcards. The text after it is not read. Of equal keys the first counts.
pub fn find<'a>(json: &'a str, steps: &[Step]) -> Result<Option<&'a str>> {
    let found = Cursor { json, at: 0 }.find(steps);
    found.ok_or_else(|| error!(Invalid, "'{json:.80}' is malformed JSON").coded(sqlstate::BAD_VALUE))
}

/// Each of its methods gives `None` for text that is no JSON.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    json: &'a str,
    at: usize,
}

/// The high bit of the first byte of a word that is `wanted`, and perhaps those of later bytes.
fn marks(word: u64, wanted: u8) -> u64 {
    let zero_there = word ^ u64::from_ne_bytes([wanted; 8]);
    zero_there.wrapping_sub(u64::from_ne_bytes([1; 8])) & !zero_there & u64::from_ne_bytes([0x80; 8])
}

impl<'a> Cursor<'a> {
    fn find(mut self, steps: &[Step]) -> Option<Option<&'a str>> {
        for step in steps {
            let is_found = match (step, self.peek()?) {
                (Step::Key(key) | Step::Member(key), b'{') => self.seek_key(key)?,
                (Step::Index(index), b'[') => self.seek_index(*index)?,
                (Step::Member(digits), b'[') if let Ok(index) = digits.parse::<u32>() => {
                    self.seek_index(index.into())?
                }
                _ => false,
            };
            if !is_found {
                return Some(None);
            }
        }
        let start = self.peek().map(|_| self.at)?;
        self.pass_value()?;
        self.json.get(start..self.at).filter(|value| !value.is_empty()).map(Some)
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.json.as_bytes().get(self.at)? {
                ..=b' ' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    fn take(&mut self) -> Option<u8> {
        self.peek().inspect(|_| self.at += 1)
    }

    /// From an opening quote. Gives whether the string has an escape.
    fn pass_string(&mut self) -> Option<bool> {
        let (bytes, mut at, mut has_escape) = (self.json.as_bytes(), self.at + 1, false);
        loop {
            while let Some(word) = bytes.get(at..)?.first_chunk().copied().map(u64::from_le_bytes) {
                let found = marks(word, b'"') | marks(word, b'\\');
                at += found.trailing_zeros() as usize / 8;
                if found != 0 {
                    break;
                }
            }
            match *bytes.get(at)? {
                b'"' => break,
                b'\\' => (at, has_escape) = (at + 2, true),
                _ => at += 1,
            }
        }
        self.at = at + 1;
        Some(has_escape)
    }

    fn pass_value(&mut self) -> Option<()> {
        match self.peek()? {
            b'"' => return self.pass_string().map(drop),
            b'{' | b'[' => {}
            _ => {
                let rest = self.json.as_bytes().get(self.at..)?;
                self.at +=
                    rest.iter().position(|byte| matches!(byte, b',' | b']' | b'}' | ..=b' ')).unwrap_or(rest.len());
                return Some(());
            }
        }
        let mut depth = 0_usize;
        loop {
            match *self.json.as_bytes().get(self.at)? {
                b'"' => {
                    self.pass_string()?;
                    continue;
                }
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            self.at += 1;
            if depth == 0 {
                return Some(());
            }
        }
    }

    /// From an opening bracket. Gives whether there is a first item.
    fn enter(&mut self) -> Option<bool> {
        self.at += 1;
        Some(!matches!(self.peek()?, b'}' | b']'))
    }

    /// Passes a value, and gives whether another item follows.
    fn next(&mut self) -> Option<bool> {
        self.pass_value()?;
        match self.take()? {
            // DuckDB may have stored a comma after the last item.
            b',' => Some(!matches!(self.peek()?, b'}' | b']')),
            b'}' | b']' => Some(false),
            _ => None,
        }
    }

    fn seek_key(&mut self, wanted: &str) -> Option<bool> {
        let mut has_member = self.enter()?;
        while has_member {
            let start = self.peek().filter(|byte| *byte == b'"').map(|_| self.at)?;
            let is_wanted = match self.pass_string()? {
                true => super::string(self.json.get(start..self.at)?).ok()? == wanted,
                false => self.json.as_bytes().get(start + 1..self.at - 1)? == wanted.as_bytes(),
            };
            self.take().filter(|byte| *byte == b':')?;
            if is_wanted {
                break;
            }
            has_member = self.next()?;
        }
        Some(has_member)
    }

    fn seek_index(&mut self, index: i64) -> Option<bool> {
        let mut has_element = self.enter()?;
        let before = match usize::try_from(index) {
            Ok(index) => index,
            Err(_) => {
                let (mut ahead, mut length) = (*self, usize::from(has_element));
                while has_element && ahead.next()? {
                    length += 1;
                }
                position(index, length).unwrap_or(length)
            }
        };
        for _ in 0..before {
            if !has_element {
                break;
            }
            has_element = self.next()?;
        }
        Some(has_element)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn check(text: &str, value: &Value, path: &[Step]) {
        let at = |step| [path, &[step]].concat();
        assert_eq!(serde_json::from_str::<Value>(find(text, path).unwrap().unwrap()).unwrap(), *value, "{path:?}");
        let length = value.as_array().map_or(0, Vec::len) as i64;
        for missing in [Step::Key("missing".into()), Step::Index(length), Step::Index(-length - 1)] {
            assert_eq!(find(text, &at(missing)).unwrap(), None, "{path:?}");
        }
        value
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| check(text, value, &at(Step::Key(key.clone()))));
        for (index, value) in (0..).zip(value.as_array().into_iter().flatten()) {
            [index, index - length].into_iter().for_each(|index| check(text, value, &at(Step::Index(index))));
        }
    }

    #[test]
    fn each_value_is_found_wherever_its_quotes_and_escapes_fall() {
        for shift in 0..18 {
            let odd = format!("{}\\\"]}},é\\", "#".repeat(shift));
            let inner = json!({ &odd: [odd, {}, [], [[-1.5e30], null]], "": true, "é": { "]": odd } });
            let value = json!([inner, { "a": inner, "z": 0 }, odd, false]);
            [value.to_string(), format!(" {value:#}\n")].iter().for_each(|text| check(text, &value, &[]));
        }
    }

    #[test]
    fn text_that_is_cut_short_is_an_error() {
        let text = r#"{"a": ["é\"", {"b": 1}], "c": "a text of some length"}"#;
        for end in (0..text.len() - 1).filter(|end| text.is_char_boundary(*end)) {
            assert!(find(&text[..end], &[Step::Key("c".into())]).is_err(), "{end}");
        }
    }
}
