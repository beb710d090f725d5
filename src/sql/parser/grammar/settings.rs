//! SET, RESET and SHOW of a session's own settings and variables.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Grammar;
use crate::error::Result;
use crate::format::names::fold;
use crate::sql::parser::Source;

pub const TIME_ZONE: &str = "timezone";
pub const SESSION_SETTINGS: [&str; 4] = [TIME_ZONE, "snapshot_version", "snapshot_time", "snapshot_tag"];

/// Without a value, the first two reset.
pub enum Setting {
    Set(&'static str, Option<Source>),
    /// By folded name.
    Variable(String, Option<Source>),
    Show(&'static str),
    ResetAll,
}

impl Grammar<'_> {
    /// `None` for any other statement, and for DataFusion's settings.
    pub fn setting(&mut self) -> Result<Option<Setting>> {
        let setting = if self.take("RESET ALL") {
            Setting::ResetAll
        } else if self.take("RESET VARIABLE") {
            Setting::Variable(fold(&self.word()?), None)
        } else if self.take("SET VARIABLE") {
            let name = fold(&self.word()?);
            self.assignment()?;
            Setting::Variable(name, Some(self.rest()?))
        } else {
            let (shows, resets) = (self.take("SHOW"), self.take("RESET"));
            let _ = (self.take("SET"), self.take("SESSION"));
            let is_spelled_out = self.take("TIME ZONE");
            let name = SESSION_SETTINGS.into_iter().find(|name| is_spelled_out || self.take(name));
            match name {
                None => return Ok(None),
                Some(name) if shows => Setting::Show(name),
                Some(name) if resets => Setting::Set(name, None),
                Some(name) => {
                    self.assignment().or_else(|error| if is_spelled_out { Ok(()) } else { Err(error) })?;
                    let resets = self.take("DEFAULT") || self.take("LOCAL");
                    Setting::Set(name, (!resets).then(|| self.rest().map(word_as_text)).transpose()?)
                }
            }
        };
        self.end(setting)
    }

    fn assignment(&mut self) -> Result<()> {
        if self.parser.consume_token(&Token::Eq) || self.take("TO") { Ok(()) } else { self.expected("= or TO") }
    }

    fn rest(&mut self) -> Result<Source> {
        if self.parser.peek_token() == Token::EOF { self.expected("a value") } else { Ok(self.until(|_| false)) }
    }
}

/// A setting's value needs no quotes if it is one word.
fn word_as_text(value: Source) -> Source {
    match &value.0[..] {
        [TokenWithSpan { token: Token::Word(word), span }] => {
            Source(vec![TokenWithSpan::new(Token::SingleQuotedString(word.value.clone()), *span)])
        }
        _ => value,
    }
}
