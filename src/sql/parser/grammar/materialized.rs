//! CREATE, REFRESH and DROP of materialized views.

use datafusion::sql::sqlparser::ast::ObjectName;
use datafusion::sql::sqlparser::parser::IsOptional;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Grammar;
use super::tree::Existing;
use crate::error::{Result, bail};
use crate::sql::parser::Source;

pub enum Materialized {
    Create {
        name: ObjectName,
        existing: Existing,
        aliases: Vec<String>,
        options: Vec<(String, String)>,
        query: Source,
    },
    /// With `is_full`, all the rows are computed anew.
    Refresh {
        name: ObjectName,
        is_full: bool,
    },
    Drop {
        names: Vec<ObjectName>,
        if_exists: bool,
        cascade: bool,
    },
}

fn is_data_clause(rest: &[TokenWithSpan]) -> bool {
    let words = Vec::from_iter(rest.iter().take(4).map(|token| token.to_string().to_ascii_lowercase()));
    words == ["with", "data"] || words == ["with", "no", "data"]
}

impl Grammar<'_> {
    pub(super) fn create_materialized(&mut self, existing: Existing) -> Result<Materialized> {
        let (name, aliases) = (self.name()?, self.parser.parse_parenthesized_column_list(IsOptional::Optional, false)?);
        let option = |this: &mut Self| {
            let key = this.word()?;
            this.parser.expect_token(&Token::Eq)?;
            Ok((key, this.parser.parse_literal_string()?))
        };
        let options = if self.take("WITH") { self.in_parentheses(option)? } else { Vec::new() };
        self.expect("AS")?;
        let (aliases, query) = (aliases.into_iter().map(|alias| alias.value).collect(), self.until(is_data_clause));
        self.data_clause().map(|()| Materialized::Create { name, existing, aliases, options, query })
    }

    fn data_clause(&mut self) -> Result<()> {
        if !self.take("WITH DATA") && self.take("WITH NO DATA") {
            bail!(Unsupported, "WITH NO DATA is not supported: a materialized view can always be read");
        }
        Ok(())
    }

    pub(super) fn refresh(&mut self) -> Result<Materialized> {
        self.expect("MATERIALIZED VIEW")?;
        // No refresh keeps anyone from reading.
        let (_, name, is_full) = (self.take("CONCURRENTLY"), self.name()?, self.take("FULL"));
        self.data_clause().map(|()| Materialized::Refresh { name, is_full })
    }

    pub(super) fn drop_materialized(&mut self) -> Result<Materialized> {
        let (if_exists, names) = (self.take("IF EXISTS"), self.separated(&Token::Comma, Self::name)?);
        Ok(Materialized::Drop { names, if_exists, cascade: self.cascade() })
    }

    pub(super) fn cascade(&mut self) -> bool {
        !self.take("RESTRICT") && self.take("CASCADE")
    }
}
