//! COPY, as DuckDB and PostgreSQL spell it.

use datafusion::sql::sqlparser::ast::ObjectName;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Grammar;
use crate::error::{Result, bail};
use crate::format::names::{fold, quote};
use crate::sql::parser::Source;
use crate::sql::parser::parse::tokenize;

pub struct Copying {
    pub direction: Direction,
    /// `None` for STDIN and STDOUT.
    pub file: Option<String>,
    /// By folded name. One without a value is `true`.
    pub options: Vec<(String, String)>,
}

pub enum Direction {
    /// From a query's rows.
    Out(Source),
    /// Into a table, or some of its columns.
    In(ObjectName, Vec<String>),
}

impl Grammar<'_> {
    pub fn copy(&mut self) -> Result<Copying> {
        self.expect("COPY")?;
        let direction = if self.parser.consume_token(&Token::LParen) {
            let query = self.within_parentheses()?;
            self.expect("TO").map(|()| Direction::Out(query))?
        } else if self.take("FROM DATABASE") {
            bail!(Unsupported, "COPY FROM DATABASE is not supported");
        } else {
            let name = self.name()?;
            let columns =
                if self.parser.peek_token() == Token::LParen { self.in_parentheses(Self::word)? } else { Vec::new() };
            if self.take("FROM") {
                Direction::In(name, columns)
            } else {
                self.expect("TO")?;
                let listed = Vec::from_iter(columns.iter().map(|column| quote(column))).join(", ");
                let table = Vec::from_iter(crate::sql::binder::context::parts(&name)?.into_iter().map(quote)).join(".");
                Direction::Out(Source(tokenize(&format!(
                    "SELECT {} FROM {table}",
                    if columns.is_empty() { "*" } else { &listed }
                ))?))
            }
        };
        let file = match self.parser.peek_token().token {
            Token::SingleQuotedString(_) => Some(self.parser.parse_literal_string()?),
            _ if self.take("STDIN") || self.take("STDOUT") => None,
            _ if self.take("PROGRAM") => bail!(Unsupported, "COPY with PROGRAM is not supported"),
            _ => return self.expected("the name of a file, in single quotes"),
        };
        self.take("WITH");
        let mut options =
            if self.parser.peek_token() == Token::LParen { self.in_parentheses(Self::option)? } else { Vec::new() };
        while self.parser.peek_token() != Token::EOF {
            options.push(self.bare_option()?);
        }
        Ok(Copying { direction, file, options })
    }

    /// What is left of a pair of parentheses that has been opened.
    fn within_parentheses(&mut self) -> Result<Source> {
        let (start, mut depth) = (self.parser.index(), 1);
        while depth > 0 {
            depth += match self.parser.next_token().token {
                Token::LParen => 1,
                Token::RParen => -1,
                Token::EOF => return self.expected(")"),
                _ => 0,
            };
        }
        Ok(Source(self.tokens.get(start..self.parser.index() - 1).unwrap_or_default().to_vec()))
    }

    fn option(&mut self) -> Result<(String, String)> {
        let name = fold(&self.word()?);
        let _ = self.parser.consume_token(&Token::RArrow) || self.parser.consume_token(&Token::Eq);
        let value = match self.parser.peek_token().token {
            Token::Comma | Token::RParen => return Ok((name, "true".to_owned())),
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) | Token::Number(text, _) => text,
            Token::Word(word) => word.value,
            _ => bail!(Unsupported, "option {name} of COPY is not supported with such a value"),
        };
        self.parser.advance_token();
        Ok((name, value))
    }

    /// PostgreSQL's older form, as in `CSV HEADER DELIMITER AS ';'`, and DataFusion's `STORED AS`.
    fn bare_option(&mut self) -> Result<(String, String)> {
        if self.take("STORED AS") {
            return Ok(("format".to_owned(), self.word()?));
        }
        let name = fold(&self.word()?);
        Ok(match name.as_str() {
            "csv" | "binary" => ("format".to_owned(), name),
            "header" => (name, "true".to_owned()),
            "delimiter" | "null" | "quote" | "escape" => {
                self.take("AS");
                (name, self.parser.parse_literal_string()?)
            }
            _ => bail!(Unsupported, "option {name} of COPY is not supported"),
        })
    }
}
