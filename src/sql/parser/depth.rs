//! How deep a statement's syntax tree can be, told from its tokens: even dropping a tree takes recursion.

use datafusion::sql::sqlparser::keywords::Keyword::{self, *};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::parse::keyword;
use crate::common::stack;
use crate::error::{Result, bail};
use crate::format::limits::{CHAIN_TOKENS, NESTING, TERMS, TYPE_DEPTH};

/// Depth is counted in links of `AND` or `OR`, which are the cheapest.
const PER_TOKEN: usize = TERMS / CHAIN_TOKENS;
/// What lies below this, in up to so many brackets, fits an ordinary stack.
const SHALLOW: (usize, usize) = (24 * PER_TOKEN, 6);

/// The functions that parse a type from a string.
const TYPE_NAMERS: [&str; 2] = ["arrow_cast", "arrow_try_cast"];

/// How deep round brackets lie within each other.
fn brackets(text: &str) -> usize {
    let step = |depth: &mut usize, byte| {
        *depth = (*depth + usize::from(byte == b'(')).saturating_sub(usize::from(byte == b')'));
        Some(*depth)
    };
    text.bytes().scan(0, step).max().unwrap_or(0)
}

/// What is directly within a pair of brackets, or a `CASE`, or the statement.
#[derive(Default)]
struct Level {
    is_case: bool,
    awaits_and: bool,
    /// The square brackets that have followed each other, as in `INT[][3]`.
    lists: usize,
    /// What links its queries and its clauses. A comma does not end that chain.
    clauses: usize,
    /// What links the terms since the last comma.
    links: usize,
    /// The present term, and the deepest thing in brackets within it.
    term: (usize, usize),
    /// Of the terms since the last comma, and of all that came before that.
    deepest: (usize, usize),
}

impl Level {
    fn end_term(&mut self) {
        let (own, within) = std::mem::take(&mut self.term);
        self.deepest.0 = self.deepest.0.max(own + within);
    }

    fn end_item(&mut self) {
        self.end_term();
        self.deepest = (0, self.deepest.1.max(self.deepest.0 + std::mem::take(&mut self.links)));
    }

    fn depth(mut self) -> usize {
        self.end_item();
        self.clauses + self.deepest.1
    }

    fn take(&mut self, word: Keyword, before: Keyword) {
        match word {
            AND if std::mem::take(&mut self.awaits_and) => self.term.0 += PER_TOKEN,
            // The parser may take any of these for a name, so each counts as a link.
            AND | OR | WHEN | SELECT | FROM | WHERE | ON | GROUP | ORDER | HAVING | SET if before != DISTINCT => {
                self.end_term();
                self.links += 1;
            }
            UNION | EXCEPT | INTERSECT | JOIN => self.end_clause(),
            _ => {
                self.awaits_and |= word == BETWEEN;
                self.term.0 += PER_TOKEN;
            }
        }
    }

    fn end_clause(&mut self) {
        self.end_item();
        self.clauses += PER_TOKEN;
    }
}

/// The stack that work on a statement's tree needs beyond the usual. Refuses one that is past the limits.
pub fn stack_for(tokens: &[TokenWithSpan]) -> Result<usize> {
    let (mut outer, mut level, mut nesting) = (Vec::new(), Level::default(), 0);
    let close = |level: &mut Level, outer: &mut Vec<Level>| {
        let Some(inner) = outer.pop().map(|outer| std::mem::replace(level, outer)) else { return false };
        let was_case = inner.is_case;
        level.term.1 = level.term.1.max(inner.depth());
        was_case
    };
    let mut names_types = false;
    for (index, TokenWithSpan { token, span }) in tokens.iter().enumerate() {
        let before = index.checked_sub(1).map_or(&Token::EOF, |before| &tokens[before].token);
        let word_before = index.checked_sub(1).map_or(NoKeyword, |before| keyword(tokens, before));
        let is_name = *before == Token::Period || (word_before == AS && keyword(tokens, index) == CASE);
        let mut type_depth = 0;
        match token {
            Token::LBracket => {
                level.lists = if *before == Token::RBracket { level.lists + 1 } else { 1 };
                type_depth = level.lists;
            }
            Token::Word(word) => names_types |= TYPE_NAMERS.iter().any(|name| word.value.eq_ignore_ascii_case(name)),
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) if names_types => {
                type_depth = brackets(text).saturating_sub(1);
                nesting = nesting.max(type_depth);
            }
            _ => {}
        }
        match (token, if is_name { NoKeyword } else { keyword(tokens, index) }) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, CASE) => {
                level.term.0 += PER_TOKEN;
                let is_case = matches!(token, Token::Word(_));
                outer.push(std::mem::replace(&mut level, Level { is_case, ..Level::default() }));
                nesting = nesting.max(outer.len());
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) => while close(&mut level, &mut outer) {},
            (_, END) if level.is_case => drop(close(&mut level, &mut outer)),
            // In angle brackets a comma parts the fields of a type, and ends nothing.
            (Token::Lt, _) if matches!(word_before, STRUCT | ARRAY | MAP) => level.end_clause(),
            (Token::VerticalBarRightAngleBracket, _) => level.end_clause(),
            (Token::Comma, _) => level.end_item(),
            (_, word) => level.take(word, word_before),
        }
        if type_depth > TYPE_DEPTH {
            bail!(Invalid, "a type is nested more than {TYPE_DEPTH} deep{}", span.start);
        }
        if nesting > NESTING {
            bail!(Invalid, "the statement is nested more than {NESTING} deep{}", span.start);
        }
    }
    while !outer.is_empty() {
        close(&mut level, &mut outer);
    }
    let depth = level.depth();
    // The surplus is for the words around a chain.
    if depth > TERMS + NESTING * PER_TOKEN {
        bail!(
            Invalid,
            "an expression or a query is too long: a chain of AND, OR or WHEN may have {TERMS} parts, \
             and any other chain {CHAIN_TOKENS} tokens"
        );
    }
    Ok(if depth > SHALLOW.0 || nesting > SHALLOW.1 { stack::LARGE } else { 0 })
}
