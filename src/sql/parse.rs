//! From text to statements.

use datafusion::sql::parser::{DFParserBuilder, Statement};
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
    "merge",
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
        // The parser takes `FROM t` and `FROM t SELECT ..`, but not `FROM t WHERE ..`.
        let mut depth = 0;
        let mut outermost =
            tokens.iter().take_while(|token| token.token != Token::VerticalBarRightAngleBracket).filter(|token| {
                depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
                depth == 0
            });
        if outermost.next().is_some_and(|first| is(first, Keyword::FROM))
            && !outermost.any(|token| is(token, Keyword::SELECT))
        {
            tokens.splice(..0, [Token::make_keyword("SELECT"), Token::Mul].map(TokenWithSpan::wrap));
        }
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
