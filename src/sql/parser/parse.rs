//! From text to statements.

use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{self, SetExpr};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::clauses;
use super::depth::stack_for;
use super::dialect::{LakeDialect, within_reason};
use super::grammar;
use super::grammar::{Alteration, Copying, Grammar};
use super::source::Source;
use crate::common::stack;
use crate::error::{Error, Result, bail, error};
use crate::format::definitions::Definitions;
use crate::format::limits::STATEMENT_BYTES;

/// Statements of DuckDB that are refused by name even where they do not parse.
const KNOWN_VERBS: &[&str] = &["alter", "attach", "comment", "detach", "install", "load", "pragma", "summarize"];

/// One statement. Its source has the shorthands written out.
pub struct Parsed {
    pub source: Source,
    pub statement: Statement,
    /// For a CREATE TABLE, the clauses that are ours and so not in the statement.
    pub table_clauses: Vec<Alteration>,
    /// For an INSERT, what it calls its table, which is not in the statement either.
    pub alias: Option<String>,
    /// For an INSERT, whether it says BY NAME.
    pub is_by_name: bool,
    /// For a CREATE TABLE, whether it says WITH NO DATA.
    pub has_no_data: bool,
    /// For a write, its RETURNING as a query.
    pub returning: Option<Box<Parsed>>,
    /// What work on the tree needs beyond the usual.
    pub stack: usize,
}

pub enum Command {
    /// What DataFusion's parser reads.
    Standard(Box<Parsed>),
    Define(grammar::Definition),
    Show(grammar::Show),
    Maintain(grammar::Maintain),
    Copy(Box<Copying>),
    Setting(grammar::Setting),
    Sequence(grammar::SequenceChange),
}

impl Command {
    /// Needs the stack that [`split`] has found.
    pub fn new(Source(tokens): Source) -> Result<Self> {
        let end = tokens.last().map_or((1, 1), |last| (last.span.end.line, last.span.end.column));
        Self::parse(tokens).map_err(|error| error.located(end))
    }

    fn parse(tokens: Vec<TokenWithSpan>) -> Result<Self> {
        let verb = match tokens.first().map(|token| &token.token) {
            Some(Token::Word(word)) => word.value.to_ascii_uppercase(),
            _ => String::new(),
        };
        if matches!(verb.as_str(), "ALTER" | "CREATE") {
            super::stored::check_defaults_and_keys(&tokens)?;
        }
        let own = within_reason(tokens.len(), || {
            Ok::<_, Error>(match verb.as_str() {
                "COPY" => Some(Self::Copy(Box::new(Grammar::new(&tokens).copy()?))),
                "SET" | "RESET" | "SHOW" if let Some(setting) = Grammar::new(&tokens).setting()? => {
                    Some(Self::Setting(setting))
                }
                "CREATE" | "DROP" if let Some(change) = Grammar::new(&tokens).sequence()? => {
                    Some(Self::Sequence(change))
                }
                "SHOW" => Grammar::new(&tokens).show()?.map(Self::Show),
                "ALTER" | "COMMENT" | "CREATE" | "DROP" | "REFRESH" | "RESTORE" => {
                    Grammar::new(&tokens).definition()?.map(Self::Define)
                }
                "CHECKPOINT" | "FORCE" | "OPTIMIZE" | "PURGE" | "VACUUM" => {
                    Grammar::new(&tokens).maintenance()?.map(Self::Maintain)
                }
                _ => None,
            })
        })?;
        own.map_or_else(|| Ok(Self::Standard(Box::new(Parsed::new(Source(tokens))?))), Ok)
    }
}

/// Without white space and comments.
pub(super) fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    if sql.len() > STATEMENT_BYTES {
        bail!(
            Invalid,
            "the SQL is longer than {} MiB; send its statements or its rows in parts",
            STATEMENT_BYTES >> 20
        );
    }
    let mut tokens = Tokenizer::new(&LakeDialect, sql).tokenize_with_location().map_err(Error::syntax)?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(tokens)
}

/// Each statement of a text, and the stack that the deepest needs.
pub fn split(sql: &str) -> Result<(Vec<Source>, usize)> {
    let mut statements = vec![Vec::new()];
    for token in tokenize(sql).map_err(|error| error.located((1, 1)))? {
        match (&token.token, statements.last_mut()) {
            (Token::SemiColon, _) => statements.push(Vec::new()),
            (_, None) => {}
            (_, Some(statement)) => statement.push(token),
        }
    }
    statements.retain(|tokens| !tokens.is_empty());
    statements.iter_mut().try_for_each(|tokens| number_parameters(tokens))?;
    let needed = statements.iter().try_fold(0, |most, tokens| stack_for(tokens).map(|needed| needed.max(most)))?;
    Ok((statements.into_iter().map(Source).collect(), needed))
}

/// Makes the first `?` of a statement `$1`, the second `$2`, and so on.
fn number_parameters(tokens: &mut [TokenWithSpan]) -> Result<()> {
    let (mut count, mut has_numbered) = (0, false);
    for token in tokens {
        match &mut token.token {
            Token::Placeholder(name) if name == "?" => {
                count += 1;
                *name = format!("${count}");
            }
            Token::Placeholder(_) => has_numbered = true,
            _ => {}
        }
    }
    if has_numbered && count > 0 {
        bail!(Invalid, "a statement's parameters are either all ? or all numbered");
    }
    Ok(())
}

pub(super) fn keyword(tokens: &[TokenWithSpan], index: usize) -> Keyword {
    match tokens.get(index).map(|token| &token.token) {
        Some(Token::Word(word)) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

impl Parsed {
    pub fn new(Source(mut tokens): Source) -> Result<Self> {
        let stack = stack_for(&tokens)?;
        let take_clauses = || within_reason(tokens.len(), || grammar::take_table_clauses(&mut tokens));
        let table_clauses = stack::with(stack, take_clauses)?;
        let alias = super::shorthand::take_insert_alias(&mut tokens);
        let (is_by_name, has_no_data) = (clauses::take_by_name(&mut tokens), clauses::take_no_data(&mut tokens));
        let returning =
            clauses::take_returning(&mut tokens)?.map(|query| Self::new(Source(query)).map(Box::new)).transpose()?;
        clauses::expand_described(&mut tokens);
        super::shorthand::expand(&mut tokens)?;
        match stack::with(stack, || statement(tokens.clone())) {
            Ok(statement) => {
                // Its parameters and its subqueries count as the statement's.
                tokens.extend(returning.iter().flat_map(|query| query.source.0.clone()));
                Ok(Self {
                    source: Source(tokens),
                    statement,
                    table_clauses,
                    alias,
                    is_by_name,
                    has_no_data,
                    returning,
                    stack,
                })
            }
            Err(_) if tokens.first().is_some_and(|verb| KNOWN_VERBS.contains(&&*verb.to_string().to_lowercase())) => {
                Err(refuse(&tokens))
            }
            Err(error) if tokens.iter().any(speaks_of_secret) => Err(without_strings(&error, &tokens)),
            Err(error) => Err(error),
        }
    }

    /// Whether the statement could read a table.
    pub fn has_query(&self, definitions: &Definitions) -> bool {
        (0..self.source.0.len()).any(|index| matches!(keyword(&self.source.0, index), Keyword::SELECT | Keyword::FROM))
            || self.may_call_macro(definitions)
    }

    /// Whether it is a SELECT that names no table and calls no function, and so means the same at any snapshot.
    pub fn is_of_literals(&self) -> bool {
        keyword(&self.source.0, 0) == Keyword::SELECT
            && self.source.0.iter().all(|token| match &token.token {
                Token::Word(word) => !matches!(word.keyword, Keyword::FROM | Keyword::TABLE),
                other => *other != Token::LParen,
            })
    }

    pub fn may_call_macro(&self, definitions: &Definitions) -> bool {
        self.source.0.windows(2).any(|pair| matches!((&pair[0].token, &pair[1].token), (Token::Word(word), Token::LParen) if definitions.has_macro(&word.value)))
    }

    pub fn is_query(&self) -> bool {
        matches!(&self.statement, Statement::Statement(statement) if matches!(after_with(statement), ast::Statement::Query(_)))
    }

    /// The query that a text is, as opposed to any other statement.
    pub fn query(&self) -> Result<&ast::Query> {
        match &self.statement {
            Statement::Statement(statement) if let ast::Statement::Query(query) = after_with(statement) => Ok(query),
            other => bail!(Invalid, "this is not a query: {other}"),
        }
    }

    /// `SELECT` before an expression.
    pub fn selecting(expression: Source) -> Result<Self> {
        Self::new(Source([tokenize("SELECT")?, expression.0].concat()))
    }

    /// The expression that [`Parsed::selecting`] was given.
    pub fn selected(&self) -> Result<&ast::Expr> {
        match self.query()?.body.as_select().map(|select| (&select.projection[..], select.from.is_empty())) {
            Some(([ast::SelectItem::UnnamedExpr(expr)], true)) => Ok(expr),
            _ => bail!(Invalid, "this is not one expression: {}", self.statement),
        }
    }

    /// The same, if no clause follows it.
    pub fn only_selected(&self) -> Result<&ast::Expr> {
        let expr = self.selected()?;
        if self.statement.to_string() != format!("SELECT {expr}") {
            bail!(Invalid, "no clause can follow this expression");
        }
        Ok(expr)
    }

    /// Whether just these words, in lower case, follow the verb of a SHOW.
    pub fn shows(&self, words: &[&str]) -> bool {
        self.source.0.iter().skip(1).map(|token| token.to_string().to_lowercase()).eq(words.iter().copied())
    }

    /// The error for a kind of statement that is not implemented.
    pub fn refuse(&self) -> Error {
        refuse(&self.source.0)
    }
}

fn speaks_of_secret(token: &TokenWithSpan) -> bool {
    let Token::Word(word) = &token.token else { return false };
    ["password", "secret", "token"].iter().any(|secret| word.value.to_ascii_lowercase().contains(secret))
}

/// A syntax error repeats the token that it met.
fn without_strings(error: &Error, tokens: &[TokenWithSpan]) -> Error {
    let strings = tokens.iter().filter(|token| matches!(token.token, Token::SingleQuotedString(_)));
    error.clone().reworded(strings.fold(error.to_string(), |message, text| message.replace(&text.to_string(), "'***'")))
}

/// The write that follows a WITH, or else the statement itself.
pub fn after_with(statement: &ast::Statement) -> &ast::Statement {
    match statement {
        ast::Statement::Query(query)
            if let SetExpr::Insert(write) | SetExpr::Update(write) | SetExpr::Delete(write) | SetExpr::Merge(write) =
                &*query.body =>
        {
            write
        }
        other => other,
    }
}

/// The position of `$n` among the parameters.
pub fn parameter_index(name: &str) -> Result<usize> {
    let index = name.strip_prefix('$').and_then(|number| number.parse::<u32>().ok()?.checked_sub(1));
    index
        .map(|index| index as usize)
        .ok_or_else(|| error!(Invalid, "{name} is not a parameter: write $1, $2 and so on"))
}

/// A query for a statement of DataFusion's to be built around.
pub fn stand_in() -> Result<Statement> {
    statement(tokenize("SELECT 1")?)
}

fn statement(tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    // The depth has been checked. The parser's own limit would be taken for a syntax error, and retried.
    let count = tokens.len();
    let mut parser =
        DFParserBuilder::new(tokens).with_dialect(&LakeDialect).with_recursion_limit(usize::MAX).build()?;
    let statement = within_reason(count, || parser.parse_statement())?;
    match parser.parser.peek_token() {
        end if end.token == Token::EOF => Ok(statement),
        extra => Err(Error::syntax(format_args!(
            "expected the end of the statement, found {}{}",
            extra.token, extra.span.start
        ))),
    }
}

fn refuse(tokens: &[TokenWithSpan]) -> Error {
    let mut words =
        tokens.iter().map(|token| token.to_string().to_uppercase()).filter(|word| word != "OR" && word != "REPLACE");
    let verb = words.next().unwrap_or_default();
    match words.next().filter(|_| ["CREATE", "DROP", "ALTER", "SHOW", "DESCRIBE", "EXPLAIN"].contains(&&*verb)) {
        Some(object) if object.starts_with("TEMP") => {
            error!(Unsupported, "{verb} {object} {} is not supported", words.next().unwrap_or_default())
        }
        Some(object) if object == "EXTERNAL" => {
            error!(Unsupported, "{verb} EXTERNAL TABLE is not supported; use read_parquet, read_csv or read_json")
        }
        Some(object) => error!(Unsupported, "{verb} {object} is not supported"),
        None => error!(Unsupported, "{verb} is not supported"),
    }
}
