//! CHECKPOINT, OPTIMIZE, VACUUM and PURGE.

use super::Grammar;
use super::tree::Maintain;
use crate::error::Result;
use datafusion::sql::sqlparser::tokenizer::Token;

impl Grammar<'_> {
    pub fn maintenance(&mut self) -> Result<Option<Maintain>> {
        let is_word = |token: &Token, words: &[&str]| matches!(token, Token::Word(word) if word.quote_style.is_none() && words.iter().any(|wanted| word.value.eq_ignore_ascii_case(wanted)));
        let has_name = |this: &Self| {
            this.parser.peek_token() != Token::EOF && !is_word(&this.parser.peek_token().token, &["RETAIN", "DRY"])
        };
        let statement = if self.take("CHECKPOINT") || self.take("FORCE CHECKPOINT") {
            Maintain::Checkpoint(has_name(self).then(|| self.word()).transpose()?)
        } else if self.take("OPTIMIZE") {
            let (_, name) = (self.take("TABLE"), self.name()?);
            let filter = self.take("WHERE").then(|| self.until(|rest| is_word(&rest[0].token, &["ZORDER"])));
            let z_order = if self.take("ZORDER BY") { self.one_or_several(Self::word)? } else { Vec::new() };
            Maintain::Optimize { name, filter, z_order }
        } else if self.take("PURGE") {
            let name = self.expect("FROM").and_then(|()| self.name())?;
            self.expect("WHERE")?;
            if self.parser.peek_token() == Token::EOF {
                return self.expected("a condition");
            }
            Maintain::Purge { name, filter: self.until(|_| false) }
        } else if self.take("VACUUM") {
            let (name, mut hours) = (has_name(self).then(|| self.name()).transpose()?, None);
            if self.take("RETAIN") {
                let Ok(number) = self.parser.peek_token().to_string().parse::<f64>() else {
                    return self.expected("a number of hours");
                };
                self.parser.advance_token();
                hours = Some(self.expect("HOURS").map(|()| number)?);
            }
            Maintain::Vacuum { name, hours, dry_run: self.take("DRY RUN") }
        } else {
            return Ok(None);
        };
        self.end(statement)
    }
}
