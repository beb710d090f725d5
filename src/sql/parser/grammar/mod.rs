//! The statements that the parser has no grammar for, or not DuckLake's: ALTER, COMMENT, COPY, RESTORE, SET, views, macros,
//! sequences and maintenance.
//!
//! A [`Grammar`] takes our own keywords, and leaves names, types and expressions to sqlparser. It gives a value of [`tree`], or `None`
//! if the statement is of another kind.

mod alter;
mod copy;
mod maintain;
mod materialized;
mod routines;
mod sequences;
mod settings;
mod tree;

use datafusion::sql::sqlparser::ast::ObjectName;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

pub use alter::take_table_clauses;
pub use copy::{Copying, Direction};
pub use materialized::Materialized;
pub use sequences::SequenceChange;
pub use settings::{SESSION_SETTINGS, Setting, TIME_ZONE};
pub use tree::{Alteration, Altered, Definition, Existing, MacroOverload, Maintain, Moment, Path, Show};

use super::dialect::LakeDialect;
use super::{Source, shorthand};
use crate::error::{Error, Result, bail};
use crate::format::routines::MacroKind;

impl From<ParserError> for Error {
    fn from(cause: ParserError) -> Self {
        Error::syntax(cause)
    }
}

pub struct Grammar<'a> {
    /// As they were written, for the parts that are stored as text.
    tokens: &'a [TokenWithSpan],
    parser: Parser<'static>,
}

impl<'a> Grammar<'a> {
    pub fn new(tokens: &'a [TokenWithSpan]) -> Self {
        let mut readable = tokens.to_vec();
        shorthand::bracket_structs(&mut readable);
        Self {
            tokens,
            parser: Parser::new(&LakeDialect).with_recursion_limit(usize::MAX).with_tokens_with_locations(readable),
        }
    }

    /// Takes these words, if they all come next. Not all of ours are keywords to the parser.
    fn take(&mut self, words: &str) -> bool {
        let is_next = |(offset, wanted): (usize, &str)| matches!(self.parser.peek_nth_token(offset).token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted));
        let found = words.split(' ').enumerate().all(is_next);
        words.split(' ').filter(|_| found).for_each(|_| self.parser.advance_token());
        found
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        Ok(self.parser.expected(what, self.parser.peek_token())?)
    }

    fn expect(&mut self, words: &str) -> Result<()> {
        if self.take(words) { Ok(()) } else { self.expected(words) }
    }

    fn end<T>(&self, parsed: T) -> Result<Option<T>> {
        if self.parser.peek_token() == Token::EOF {
            Ok(Some(parsed))
        } else {
            self.expected("the end of the statement")
        }
    }

    fn name(&mut self) -> Result<ObjectName> {
        Ok(self.parser.parse_object_name(false)?)
    }

    fn word(&mut self) -> Result<String> {
        Ok(self.parser.parse_identifier()?.value)
    }

    fn path(&mut self) -> Result<Path> {
        self.separated(&Token::Period, Self::word)
    }

    fn separated<T>(&mut self, separator: &Token, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.parser.consume_token(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn in_parentheses<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parser.expect_token(&Token::LParen)?;
        let items = self.separated(&Token::Comma, item)?;
        Ok(self.parser.expect_token(&Token::RParen).map(|_| items)?)
    }

    fn one_or_several<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.parser.peek_token() == Token::LParen { self.in_parentheses(item) } else { Ok(vec![item(self)?]) }
    }

    /// The tokens up to the first place outside all brackets where `ends` holds, or to the end.
    fn until(&mut self, ends: impl Fn(&[TokenWithSpan]) -> bool) -> Source {
        let rest = &self.tokens[self.parser.index().min(self.tokens.len())..];
        let length = shorthand::outermost(rest).find(|index| ends(&rest[*index..])).unwrap_or(rest.len());
        (0..length).for_each(|_| self.parser.advance_token());
        Source(rest[..length].to_vec())
    }

    pub fn show(&mut self) -> Result<Option<Show>> {
        let show = if self.take("SHOW CREATE TABLE")
            || self.take("SHOW CREATE VIEW")
            || self.take("SHOW CREATE MATERIALIZED VIEW")
        {
            Show::Create
        } else if self.take("SHOW TBLPROPERTIES") {
            Show::Properties
        } else {
            return Ok(None);
        };
        let name = self.name()?;
        self.end(show(name))
    }

    fn restore(&mut self) -> Result<Definition> {
        let (_, name, _) = (self.take("TABLE"), self.name()?, self.take("TO"));
        let moment = if self.take("VERSION AS OF") {
            Moment::Version
        } else if self.take("TIMESTAMP AS OF") {
            Moment::Time
        } else if self.take("TAG") {
            Moment::Tag
        } else {
            return self.expected("VERSION AS OF, TIMESTAMP AS OF or TAG");
        };
        Ok(Definition::Restore(name, moment(self.parser.parse_expr()?).into()))
    }

    fn temporary(&mut self) -> bool {
        self.take("TEMPORARY") || self.take("TEMP")
    }

    fn existing(&mut self, replaces: bool) -> Result<Existing> {
        Ok(match (replaces, self.take("IF NOT EXISTS")) {
            (true, true) => bail!(Invalid, "OR REPLACE and IF NOT EXISTS cannot go together"),
            (true, false) => Existing::Replace,
            (false, true) => Existing::Keep,
            (false, false) => Existing::Fail,
        })
    }

    /// `None` for any other form of CREATE TABLE.
    fn create_like(&mut self, replaces: bool, is_temporary: bool) -> Result<Option<Definition>> {
        let (existing, Ok(name)) = (self.existing(replaces)?, self.name()) else { return Ok(None) };
        let is_enclosed = self.parser.consume_token(&Token::LParen);
        if !self.take("LIKE") {
            return Ok(None);
        }
        let (model, _) = (self.name()?, self.take("INCLUDING ALL"));
        if (is_enclosed && !self.parser.consume_token(&Token::RParen)) || self.parser.peek_token() != Token::EOF {
            bail!(
                Unsupported,
                "LIKE takes all of a table's definition, and is not supported with {}",
                self.parser.peek_token()
            );
        }
        Ok(Some(Definition::CreateLike { name, existing, is_temporary, model }))
    }

    /// `None` if the statement is of another kind.
    pub fn definition(&mut self) -> Result<Option<Definition>> {
        let definition = if self.take("ALTER TABLE") {
            self.alter(Altered::Table)?
        } else if self.take("ALTER MATERIALIZED VIEW") {
            self.alter(Altered::MaterializedView)?
        } else if self.take("ALTER VIEW") {
            self.alter(Altered::View)?
        } else if self.take("REFRESH") {
            Definition::Materialized(self.refresh()?)
        } else if self.take("DROP MATERIALIZED VIEW") {
            Definition::Materialized(self.drop_materialized()?)
        } else if self.take("RESTORE") {
            self.restore()?
        } else if self.take("COMMENT ON") {
            self.comment()?
        } else if self.take("DROP MACRO") || self.take("DROP FUNCTION") {
            let kind = if self.take("TABLE") { MacroKind::Table } else { MacroKind::Scalar };
            Definition::DropMacro {
                kind,
                if_exists: self.take("IF EXISTS"),
                name: self.name()?,
                cascade: self.cascade(),
            }
        } else if self.take("CREATE") {
            let replaces = self.take("OR REPLACE");
            let is_temporary = self.temporary();
            if self.take("TABLE") {
                return self.create_like(replaces, is_temporary);
            }
            if !is_temporary && self.take("MATERIALIZED VIEW") {
                let existing = self.existing(replaces)?;
                let create = self.create_materialized(existing)?;
                return self.end(Definition::Materialized(create));
            }
            let is_view = self.take("VIEW");
            if is_temporary || !(is_view || self.take("MACRO") || self.take("FUNCTION")) {
                return Ok(None);
            }
            let existing = self.existing(replaces)?;
            if is_view { self.create_view(existing)? } else { self.create_macro(existing)? }
        } else {
            return Ok(None);
        };
        self.end(definition)
    }
}
