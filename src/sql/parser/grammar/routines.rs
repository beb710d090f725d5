//! CREATE VIEW and CREATE MACRO.

use super::Grammar;
use super::tree::{Definition, Existing, MacroOverload};
use crate::error::{Result, bail};
use crate::format::routines::MacroKind;
use crate::sql::parser::{parse, shorthand};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::IsOptional;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

impl Grammar<'_> {
    pub(super) fn create_view(&mut self, existing: Existing) -> Result<Definition> {
        let (name, aliases) = (self.name()?, self.parser.parse_parenthesized_column_list(IsOptional::Optional, false)?);
        self.expect("AS")?;
        Ok(Definition::CreateView {
            name,
            existing,
            aliases: aliases.into_iter().map(|alias| alias.value).collect(),
            query: self.until(|_| false),
        })
    }

    pub(super) fn create_macro(&mut self, existing: Existing) -> Result<Definition> {
        let name = self.name()?;
        let (kinds, overloads): (Vec<_>, _) = self.separated(&Token::Comma, Self::overload)?.into_iter().unzip();
        if kinds.iter().any(|kind| *kind != kinds[0]) {
            bail!(Invalid, "the overloads of macro {name} must all be scalar, or all AS TABLE");
        }
        Ok(Definition::CreateMacro { name, existing, kind: kinds[0], overloads })
    }

    fn overload(&mut self) -> Result<(MacroKind, MacroOverload)> {
        let parameter = |this: &mut Self| {
            let name = this.word()?;
            let ty = matches!(this.parser.peek_token().token, Token::Word(_))
                .then(|| this.parser.parse_data_type())
                .transpose()?;
            let has_default =
                this.parser.consume_token(&Token::Assignment) || this.parser.consume_token(&Token::RArrow);
            Ok((name, ty, has_default.then(|| this.parser.parse_expr()).transpose()?))
        };
        let parameters = if self.parser.consume_tokens(&[Token::LParen, Token::RParen]) {
            Vec::new()
        } else {
            self.in_parentheses(parameter)?
        };
        self.expect("AS")?;
        let kind = if self.take("TABLE") { MacroKind::Table } else { MacroKind::Scalar };
        // A query has commas of its own, but none before `(..) AS TABLE`.
        let begins_overload = |rest: &[TokenWithSpan]| {
            let after = shorthand::outermost(rest).nth(2).unwrap_or(0);
            rest[0] == Token::Comma
                && (kind == MacroKind::Scalar
                    || [after, after + 1].map(|index| parse::keyword(rest, index)) == [Keyword::AS, Keyword::TABLE])
        };
        Ok((kind, MacroOverload { parameters, body: self.until(begins_overload) }))
    }
}
