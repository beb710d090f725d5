//! The statements that the parser has no grammar for, or not DuckLake's: ALTER, COMMENT, COPY, RESTORE, views, macros and maintenance.

mod copy;

use datafusion::sql::sqlparser::ast::{ColumnDef, DataType, Expr, ObjectName, OrderByExpr};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{IsOptional, Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

pub use copy::{Copying, Direction};

use super::dialect::LakeDialect;
use super::shorthand;
use crate::error::{Error, Result, bail};
use crate::format::routines::MacroKind;

/// A column, or a field within one.
pub type Path = Vec<String>;

pub enum Definition {
    /// Of a table, or with `is_view` of a view.
    Alter {
        name: ObjectName,
        is_view: bool,
        if_exists: bool,
        alterations: Vec<Alteration>,
    },
    CreateView {
        name: ObjectName,
        existing: Existing,
        aliases: Vec<String>,
        query: Vec<TokenWithSpan>,
    },
    CreateMacro {
        name: ObjectName,
        existing: Existing,
        kind: MacroKind,
        overloads: Vec<MacroOverload>,
    },
    DropMacro {
        name: ObjectName,
        kind: MacroKind,
        if_exists: bool,
    },
    Restore(ObjectName, Box<Moment>),
}

pub enum Moment {
    Version(Expr),
    Time(Expr),
    Tag(Expr),
}

pub enum Maintain {
    /// With the name of the lake, if it is given.
    Checkpoint(Option<String>),
    Optimize {
        name: ObjectName,
        filter: Option<Vec<TokenWithSpan>>,
        z_order: Vec<String>,
    },
    Vacuum {
        name: Option<ObjectName>,
        hours: Option<f64>,
        dry_run: bool,
    },
}

pub enum Show {
    Create(ObjectName),
    Properties(ObjectName),
}

/// What a CREATE does if the name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Fail,
    Replace,
    Keep,
}

pub enum Alteration {
    /// The path ends with the definition's name.
    Add {
        path: Path,
        definition: ColumnDef,
        if_not_exists: bool,
    },
    Drop {
        path: Path,
        if_exists: bool,
    },
    RenameColumn(Path, String),
    Retype(Path, DataType),
    Default(Path, Option<Expr>),
    Nullable(Path, bool),
    /// On a column, or with an empty path on the table or view.
    Comment(Path, Option<String>),
    Rename(String),
    /// Without keys, these two reset.
    PartitionBy(Vec<Expr>),
    SortBy(Vec<OrderByExpr>),
    AddKey(Vec<String>),
    DropKey {
        if_exists: bool,
    },
    SetProperty(String, String),
    UnsetProperty {
        key: String,
        if_exists: bool,
    },
}

pub struct MacroOverload {
    /// Each with its type and its default, if it has them.
    pub parameters: Vec<(String, Option<DataType>, Option<Expr>)>,
    pub body: Vec<TokenWithSpan>,
}

impl From<ParserError> for Error {
    fn from(cause: ParserError) -> Self {
        Error::syntax(cause)
    }
}

const NO_REORDERING: &str = "reordering columns is not supported: DuckDB moves a column back when it next alters it, and then inserts into the wrong columns";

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
    fn until(&mut self, ends: impl Fn(&[TokenWithSpan]) -> bool) -> Vec<TokenWithSpan> {
        let rest = &self.tokens[self.parser.index().min(self.tokens.len())..];
        let length = shorthand::outermost(rest).find(|index| ends(&rest[*index..])).unwrap_or(rest.len());
        (0..length).for_each(|_| self.parser.advance_token());
        rest[..length].to_vec()
    }

    pub fn show(&mut self) -> Result<Option<Show>> {
        let show = if self.take("SHOW CREATE TABLE") || self.take("SHOW CREATE VIEW") {
            Show::Create
        } else if self.take("SHOW TBLPROPERTIES") {
            Show::Properties
        } else {
            return Ok(None);
        };
        let name = self.name()?;
        self.end(show(name))
    }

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

    /// `None` if the statement is of another kind.
    pub fn definition(&mut self) -> Result<Option<Definition>> {
        let definition = if self.take("ALTER TABLE") {
            self.alter(false)?
        } else if self.take("ALTER VIEW") {
            self.alter(true)?
        } else if self.take("RESTORE") {
            self.restore()?
        } else if self.take("COMMENT ON") {
            self.comment()?
        } else if self.take("DROP MACRO") || self.take("DROP FUNCTION") {
            let kind = if self.take("TABLE") { MacroKind::Table } else { MacroKind::Scalar };
            Definition::DropMacro { kind, if_exists: self.take("IF EXISTS"), name: self.name()? }
        } else if self.take("CREATE") {
            let replaces = self.take("OR REPLACE");
            let is_view = self.take("VIEW");
            if !(is_view || self.take("MACRO") || self.take("FUNCTION")) {
                return Ok(None);
            }
            let existing = match (replaces, self.take("IF NOT EXISTS")) {
                (true, true) => bail!(Invalid, "OR REPLACE and IF NOT EXISTS cannot go together"),
                (true, false) => Existing::Replace,
                (false, true) => Existing::Keep,
                (false, false) => Existing::Fail,
            };
            if is_view { self.create_view(existing)? } else { self.create_macro(existing)? }
        } else {
            return Ok(None);
        };
        self.end(definition)
    }

    fn create_view(&mut self, existing: Existing) -> Result<Definition> {
        let (name, aliases) = (self.name()?, self.parser.parse_parenthesized_column_list(IsOptional::Optional, false)?);
        self.expect("AS")?;
        Ok(Definition::CreateView {
            name,
            existing,
            aliases: aliases.into_iter().map(|alias| alias.value).collect(),
            query: self.until(|_| false),
        })
    }

    fn create_macro(&mut self, existing: Existing) -> Result<Definition> {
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
                    || [after, after + 1].map(|index| super::parse::keyword(rest, index))
                        == [Keyword::AS, Keyword::TABLE])
        };
        Ok((kind, MacroOverload { parameters, body: self.until(begins_overload) }))
    }

    fn comment(&mut self) -> Result<Definition> {
        let (is_view, is_column) = (self.take("VIEW"), self.take("COLUMN"));
        if !(is_view || is_column || self.take("TABLE")) {
            bail!(
                Unsupported,
                "COMMENT ON {} is not supported, only on a table, a view or a column",
                self.parser.peek_token()
            );
        }
        let mut name = self.name()?;
        let column = name.0.pop_if(|_| is_column).and_then(|part| Some(part.as_ident()?.value.clone()));
        if name.0.is_empty() {
            bail!(Invalid, "COMMENT ON COLUMN needs table.column");
        }
        self.expect("IS")?;
        let text = if self.take("NULL") { None } else { Some(self.parser.parse_literal_string()?) };
        Ok(Definition::Alter {
            name,
            is_view,
            if_exists: false,
            alterations: vec![Alteration::Comment(column.into_iter().collect(), text)],
        })
    }

    fn alter(&mut self, is_view: bool) -> Result<Definition> {
        let (if_exists, name) = (self.take("IF EXISTS"), self.name()?);
        let alterations = self.separated(&Token::Comma, Self::alteration)?.into_iter().flatten().collect();
        Ok(Definition::Alter { name, is_view, if_exists, alterations })
    }

    fn alteration(&mut self) -> Result<Vec<Alteration>> {
        // A key has no name to keep.
        let is_named = self.parser.peek_keyword(Keyword::ADD)
            && super::parse::keyword(self.tokens, self.parser.index() + 3) == Keyword::PRIMARY
            && self.take("ADD CONSTRAINT");
        if self.take("ADD PRIMARY KEY") || (is_named && self.word().is_ok() && self.take("PRIMARY KEY")) {
            return Ok(vec![Alteration::AddKey(self.in_parentheses(Self::word)?)]);
        }
        if self.take("DROP PRIMARY KEY") {
            return Ok(vec![Alteration::DropKey { if_exists: self.take("IF EXISTS") }]);
        }
        let names_constraint =
            |verb| ["CONSTRAINT", "FOREIGN KEY", "UNIQUE", "CHECK"].map(|what| format!("{verb} {what}"));
        if let Some(words) = ["ADD", "DROP"].into_iter().flat_map(names_constraint).find(|words| self.take(words)) {
            bail!(Unsupported, "ALTER TABLE .. {words} is not supported");
        }
        Ok(if self.take("ADD COLUMNS") || self.take("ADD COLUMN") || self.take("ADD") {
            let if_not_exists = self.take("IF NOT EXISTS");
            self.one_or_several(|this| this.added_column(if_not_exists))?
        } else if self.take("DROP COLUMNS") || self.take("DROP COLUMN") || self.take("DROP") {
            let if_exists = self.take("IF EXISTS");
            let dropped = self.one_or_several(|this| Ok(Alteration::Drop { path: this.path()?, if_exists }))?;
            // Nothing depends on a column in a way that these could act on.
            let _ = self.take("CASCADE") || self.take("RESTRICT");
            dropped
        } else if self.take("RENAME TO") {
            vec![Alteration::Rename(self.word()?)]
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
    let is = |tokens: &[TokenWithSpan], index, wanted| super::parse::keyword(tokens, index) == wanted;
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
