//! From text to statements.

use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{self, SetExpr};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::dialect::LakeDialect;
use crate::error::{Error, Result, bail, error};

/// Statements of DuckLake and Delta that are refused by name even where they do not parse.
const KNOWN_VERBS: &[&str] = &[
    "alter",
    "attach",
    "checkpoint",
    "comment",
    "detach",
    "install",
    "load",
    "optimize",
    "pragma",
    "restore",
    "summarize",
    "vacuum",
];

/// One statement. The tokens are kept because matching names in any case is done on them.
pub struct Parsed {
    pub tokens: Vec<TokenWithSpan>,
    pub statement: Statement,
}

/// Parses every statement of a text, before any of them runs.
pub fn parse(sql: &str) -> Result<Vec<Parsed>> {
    let tokens = Tokenizer::new(&LakeDialect, sql)
        .tokenize_with_location()
        .map_err(|cause| error!(Invalid, "syntax error: {cause}"))?;
    let mut statements = vec![Vec::new()];
    for token in tokens {
        match (&token.token, statements.last_mut()) {
            (Token::SemiColon, _) => statements.push(Vec::new()),
            (Token::Whitespace(_), _) | (_, None) => {}
            (_, Some(statement)) => statement.push(token),
        }
    }
    statements.into_iter().filter(|tokens| !tokens.is_empty()).map(Parsed::new).collect()
}

fn is(token: &TokenWithSpan, keyword: Keyword) -> bool {
    matches!(&token.token, Token::Word(word) if word.keyword == keyword)
}

impl Parsed {
    fn new(mut tokens: Vec<TokenWithSpan>) -> Result<Self> {
        super::shorthand::expand(&mut tokens)?;
        match statement(tokens.clone()) {
            Ok(statement) => Ok(Self { tokens, statement }),
            Err(_) if tokens.first().is_some_and(|verb| KNOWN_VERBS.contains(&&*verb.to_string().to_lowercase())) => {
                Err(refuse(&tokens))
            }
            Err(error) => Err(error),
        }
    }

    /// Whether the statement could read a table.
    pub fn has_query(&self) -> bool {
        self.tokens.iter().any(|token| is(token, Keyword::SELECT) || is(token, Keyword::FROM))
    }

    /// Checks that the statement's `$n` are those of `given` parameters.
    pub fn check_parameters(&self, given: usize) -> Result<()> {
        let mut highest = 0;
        for token in &self.tokens {
            if let Token::Placeholder(name) = &token.token {
                highest = highest.max(parameter_index(name)? + 1);
            }
        }
        if highest != given {
            bail!(Invalid, "the statement takes {highest} parameters, but {given} were given");
        }
        Ok(())
    }

    /// The error for a kind of statement that is not implemented.
    pub fn refuse(&self) -> Error {
        refuse(&self.tokens)
    }
}

/// Runs work that recurses over a syntax tree of this many tokens. A long chain of `OR` is as deep as
/// it is long, and copying it would overflow a task's stack.
pub fn with_stack<T>(tokens: usize, work: impl FnOnce() -> T) -> T {
    let needed = tokens.saturating_mul(4 << 10).min(1 << 30);
    stacker::maybe_grow(needed, needed + (2 << 20), work)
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

pub fn statement(tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    let mut parser = DFParserBuilder::new(tokens).with_dialect(&LakeDialect).build()?;
    let statement = parser.parse_statement()?;
    match parser.parser.peek_token() {
        end if end.token == Token::EOF => Ok(statement),
        extra => {
            bail!(Invalid, "syntax error: expected the end of the statement, found {}{}", extra.token, extra.span.start)
        }
    }
}

fn refuse(tokens: &[TokenWithSpan]) -> Error {
    let mut words =
        tokens.iter().map(|token| token.to_string().to_uppercase()).filter(|word| word != "OR" && word != "REPLACE");
    let verb = words.next().unwrap_or_default();
    match words.next().filter(|_| ["CREATE", "DROP", "ALTER", "SHOW", "DESCRIBE", "EXPLAIN"].contains(&&*verb)) {
        Some(object) if object == "EXTERNAL" => {
            error!(Unsupported, "{verb} EXTERNAL TABLE is not supported; use read_parquet or read_csv")
        }
        Some(object) => error!(Unsupported, "{verb} {object} is not supported"),
        None => error!(Unsupported, "{verb} is not supported"),
    }
}
