//! ALTER, COMMENT, and the clauses of CREATE TABLE that say what an ALTER would.

use super::Grammar;
use super::tree::{Alteration, Altered, Definition};
use crate::error::{Error, Result, bail};
use crate::sql::parser::{parse, shorthand};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

const NO_REORDERING: &str = "reordering columns is not supported: DuckDB moves a column back when it next alters it, and then inserts into the wrong columns";

impl Grammar<'_> {
    pub(super) fn comment(&mut self) -> Result<Definition> {
        let is_column = self.take("COLUMN");
        let kind = if is_column || self.take("TABLE") {
            Altered::Table
        } else if self.take("VIEW") {
            Altered::View
        } else if self.take("MATERIALIZED VIEW") {
            Altered::MaterializedView
        } else {
            bail!(
                Unsupported,
                "COMMENT ON {} is not supported, only on a table, a view or a column",
                self.parser.peek_token()
            );
        };
        let mut name = self.name()?;
        let column = name.0.pop_if(|_| is_column).and_then(|part| Some(part.as_ident()?.value.clone()));
        if name.0.is_empty() {
            bail!(Invalid, "COMMENT ON COLUMN needs table.column");
        }
        self.expect("IS")?;
        let text = if self.take("NULL") { None } else { Some(self.parser.parse_literal_string()?) };
        Ok(Definition::Alter {
            name,
            kind,
            if_exists: false,
            alterations: vec![Alteration::Comment(column.into_iter().collect(), text)],
        })
    }

    pub(super) fn alter(&mut self, kind: Altered) -> Result<Definition> {
        let (if_exists, name) = (self.take("IF EXISTS"), self.name()?);
        let alterations = self.separated(&Token::Comma, Self::alteration)?.into_iter().flatten().collect();
        Ok(Definition::Alter { name, kind, if_exists, alterations })
    }

    fn alteration(&mut self) -> Result<Vec<Alteration>> {
        let name = self.take("ADD CONSTRAINT").then(|| self.word()).transpose()?;
        let mut adds = |what: &str| if name.is_some() { self.take(what) } else { self.take(&format!("ADD {what}")) };
        // A key has no name to keep.
        if adds("PRIMARY KEY") {
            return Ok(vec![Alteration::AddKey(self.in_parentheses(Self::word)?)]);
        }
        if adds("CHECK") {
            self.parser.expect_token(&Token::LParen)?;
            let condition = self.parser.parse_expr()?;
            self.parser.expect_token(&Token::RParen)?;
            if self.take("NOT VALID") || self.take("NOT ENFORCED") {
                bail!(Unsupported, "NOT VALID and NOT ENFORCED are not supported: a CHECK holds for every row");
            }
            return Ok(vec![Alteration::AddCheck(name, condition.into())]);
        }
        if let Some(kind) = ["FOREIGN KEY", "UNIQUE"].into_iter().find(|kind| adds(kind)) {
            bail!(Unsupported, "ALTER TABLE .. ADD {kind} is not supported");
        }
        if name.is_some() {
            return self.expected("CHECK or PRIMARY KEY");
        }
        if self.take("DROP CONSTRAINT") {
            let (if_exists, name) = (self.take("IF EXISTS"), self.word()?);
            let _ = self.take("CASCADE") || self.take("RESTRICT");
            return Ok(vec![Alteration::DropCheck { name, if_exists }]);
        }
        if self.take("DROP PRIMARY KEY") {
            return Ok(vec![Alteration::DropKey { if_exists: self.take("IF EXISTS") }]);
        }
        if let Some(words) =
            ["DROP FOREIGN KEY", "DROP UNIQUE", "DROP CHECK"].into_iter().find(|words| self.take(words))
        {
            bail!(Unsupported, "ALTER TABLE .. {words} is not supported");
        }
        Ok(if self.take("ADD COLUMNS") || self.take("ADD COLUMN") || self.take("ADD") {
            let if_not_exists = self.take("IF NOT EXISTS");
            self.one_or_several(|this| this.added_column(if_not_exists))?
        } else if self.take("DROP COLUMNS") || self.take("DROP COLUMN") || self.take("DROP") {
            let if_exists = self.take("IF EXISTS");
            let (paths, cascade) = (self.one_or_several(Self::path)?, self.cascade());
            paths.into_iter().map(|path| Alteration::Drop { path, if_exists, cascade }).collect()
        } else if self.take("RENAME TO") {
            vec![Alteration::Rename(self.word()?)]
        } else if self.take("SET SCHEMA") {
            vec![Alteration::SetSchema(self.name()?)]
        } else if self.take("RENAME COLUMN") || self.take("RENAME") {
            let path = self.path()?;
            self.expect("TO")?;
            vec![Alteration::RenameColumn(path, self.word()?)]
        } else if self.take("ALTER COLUMN") || self.take("ALTER") {
            vec![self.column_change()?]
        } else if self.take("RESET PARTITIONED BY") {
            vec![Alteration::PartitionBy(Vec::new())]
        } else if self.take("RESET SORTED BY") {
            vec![Alteration::SortBy(Vec::new())]
        } else if self.take("UNSET TBLPROPERTIES") {
            let if_exists = self.take("IF EXISTS");
            self.in_parentheses(|this| Ok(Alteration::UnsetProperty { key: this.path()?.join("."), if_exists }))?
        } else if self.take("SET")
            && let Some(set) = self.table_clause()?
        {
            set
        } else {
            bail!(
                Unsupported,
                "this form of ALTER is not supported, at {}{}",
                self.parser.peek_token(),
                self.parser.peek_token().span.start
            )
        })
    }

    fn added_column(&mut self, if_not_exists: bool) -> Result<Alteration> {
        let mut path = Vec::new();
        while self.parser.peek_nth_token(1) == Token::Period {
            path.push(self.word()?);
            self.parser.advance_token();
        }
        let definition = self.parser.parse_column_def()?;
        self.refuse_reordering()?;
        path.push(definition.name.value.clone());
        Ok(Alteration::Add { path, definition, if_not_exists })
    }

    fn refuse_reordering(&mut self) -> Result<()> {
        if self.take("FIRST") || self.take("AFTER") {
            bail!(Unsupported, "{NO_REORDERING}");
        }
        Ok(())
    }

    fn column_change(&mut self) -> Result<Alteration> {
        let path = self.path()?;
        self.refuse_reordering()?;
        Ok(if self.take("TYPE") || self.take("SET DATA TYPE") || self.take("SET TYPE") {
            let ty = self.parser.parse_data_type()?;
            if self.take("USING") {
                bail!(Unsupported, "USING is not supported: a change of type rewrites no values");
            }
            Alteration::Retype(path, ty)
        } else if self.take("SET DEFAULT") {
            Alteration::Default(path, Some(self.parser.parse_expr()?))
        } else if self.take("DROP DEFAULT") {
            Alteration::Default(path, None)
        } else if self.take("SET NOT NULL") {
            Alteration::Nullable(path, false)
        } else if self.take("DROP NOT NULL") {
            Alteration::Nullable(path, true)
        } else if self.take("COMMENT") {
            Alteration::Comment(path, Some(self.parser.parse_literal_string()?))
        } else {
            return self.expected("TYPE, COMMENT, or SET or DROP with DEFAULT or NOT NULL");
        })
    }

    /// What may follow SET, and a new table's columns.
    fn table_clause(&mut self) -> Result<Option<Vec<Alteration>>> {
        let property = |this: &mut Self| {
            let key = this.path()?.join(".");
            this.parser.expect_token(&Token::Eq)?;
            let value = match this.parser.next_token().token {
                Token::SingleQuotedString(text) | Token::Number(text, _) => text,
                Token::Word(word) => word.value,
                other => {
                    return Err(Error::syntax(format_args!("expected the value of property {key}, found {other}")));
                }
            };
            Ok(Alteration::SetProperty(key, value))
        };
        Ok(Some(if self.take("PARTITIONED BY") {
            vec![Alteration::PartitionBy(self.in_parentheses(|this| Ok(this.parser.parse_expr()?))?)]
        } else if self.take("SORTED BY") {
            vec![Alteration::SortBy(self.in_parentheses(|this| Ok(this.parser.parse_order_by_expr()?))?)]
        } else if self.take("TBLPROPERTIES") {
            self.in_parentheses(property)?
        } else {
            return Ok(None);
        }))
    }
}

/// Takes PARTITIONED BY, SORTED BY and TBLPROPERTIES out of a CREATE TABLE.
pub fn take_table_clauses(tokens: &mut Vec<TokenWithSpan>) -> Result<Vec<Alteration>> {
    let is = |tokens: &[TokenWithSpan], index, wanted| parse::keyword(tokens, index) == wanted;
    let begins_clause = |index: &usize| {
        is(tokens, *index + 1, Keyword::BY)
            || (is(tokens, *index, Keyword::TBLPROPERTIES) && !is(tokens, index - 1, Keyword::TABLE))
    };
    let before_query = shorthand::outermost(tokens).skip(1).take_while(|index| !is(tokens, *index, Keyword::AS));
    let Some(start) = before_query.filter(|_| is(tokens, 0, Keyword::CREATE)).find(begins_clause) else {
        return Ok(Vec::new());
    };
    let (mut grammar, mut clauses) = (Grammar::new(&tokens[start..]), Vec::new());
    while let Some(clause) = grammar.table_clause()? {
        clauses.extend(clause);
    }
    let end = start + grammar.parser.index();
    tokens.drain(start..end);
    Ok(clauses)
}
