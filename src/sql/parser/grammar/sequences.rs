//! CREATE SEQUENCE and DROP SEQUENCE.

use datafusion::sql::sqlparser::ast::ObjectName;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::{Existing, Grammar};
use crate::error::{Result, bail, error};
use crate::format::sequence::SequenceOptions;

pub enum SequenceChange {
    Create(ObjectName, Existing, SequenceOptions),
    Drop { name: ObjectName, if_exists: bool },
}

impl Grammar<'_> {
    /// `None` if the statement is of another kind.
    pub fn sequence(&mut self) -> Result<Option<SequenceChange>> {
        if self.take("DROP SEQUENCE") {
            let (if_exists, name) = (self.take("IF EXISTS"), self.name()?);
            let _ = self.take("CASCADE") || self.take("RESTRICT");
            return self.end(SequenceChange::Drop { name, if_exists });
        }
        let (creates, replaces, is_temporary) = (self.take("CREATE"), self.take("OR REPLACE"), self.temporary());
        if !(creates && self.take("SEQUENCE")) {
            return Ok(None);
        }
        if is_temporary {
            bail!(Unsupported, "a temporary sequence is not supported");
        }
        let (existing, name, mut options) = (self.existing(replaces)?, self.name()?, SequenceOptions::default());
        while self.parser.peek_token() != Token::EOF {
            if self.take("INCREMENT BY") || self.take("INCREMENT") {
                options.increment = Some(self.integer()?);
            } else if self.take("START WITH") || self.take("START") {
                options.start = Some(self.integer()?);
            } else if self.take("MINVALUE") {
                options.min = Some(self.integer()?);
            } else if self.take("MAXVALUE") {
                options.max = Some(self.integer()?);
            } else if self.take("CYCLE") {
                options.cycles = true;
            } else if !["NO CYCLE", "NO MINVALUE", "NO MAXVALUE", "AS BIGINT"].into_iter().any(|usual| self.take(usual))
            {
                bail!(Unsupported, "{} is not supported in CREATE SEQUENCE", self.parser.peek_token());
            }
        }
        Ok(Some(SequenceChange::Create(name, existing, options)))
    }

    fn integer(&mut self) -> Result<i64> {
        let sign = if self.parser.consume_token(&Token::Minus) { "-" } else { "" };
        let Token::Number(digits, _) = self.parser.peek_token().token else { return self.expected("a whole number") };
        self.parser.advance_token();
        let spelled = format!("{sign}{}", digits.replace('_', ""));
        spelled.parse().map_err(|_| error!(Invalid, "{spelled} is not a value of type BIGINT"))
    }
}
