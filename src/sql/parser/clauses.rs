//! The clauses that are taken out of a statement before it is parsed, and DESCRIBE and SHOW as subqueries.

use datafusion::sql::sqlparser::keywords::Keyword::*;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::parse::keyword;
use super::shorthand::{outermost, spell};
use crate::error::{Error, Result};
use crate::format::names::{quote, string_literal};

/// RETURNING is read as a query of a table with this name.
pub const RETURNED: &str = "_ducklake_internal_returned";
/// A DESCRIBE or a SHOW in FROM is read as a call of this, with the query that it describes, or else with its own text.
pub const DESCRIBED: &str = "_ducklake_internal_described";

/// The position of the statement's verb, if it is one that changes rows.
fn write_verb(tokens: &[TokenWithSpan]) -> Option<usize> {
    let is_write = |index: &usize| matches!(keyword(tokens, *index), INSERT | REPLACE | UPDATE | DELETE | MERGE);
    match keyword(tokens, 0) {
        WITH | EXPLAIN => {
            outermost(tokens).find(|index| is_write(index) || matches!(keyword(tokens, *index), SELECT | FROM))
        }
        _ => Some(0),
    }
    .filter(is_write)
}

/// Takes RETURNING off a write, and gives it as a query.
pub fn take_returning(tokens: &mut Vec<TokenWithSpan>) -> Result<Option<Vec<TokenWithSpan>>> {
    let is_clause = |index: &usize| {
        keyword(tokens, *index) == RETURNING && tokens[index - 1] != Token::Period && keyword(tokens, index - 1) != AS
    };
    let Some(start) = write_verb(tokens).and_then(|_| outermost(tokens).skip(1).find(is_clause)) else {
        return Ok(None);
    };
    if start + 1 == tokens.len() || matches!(keyword(tokens, start + 1), DISTINCT) {
        return Err(Error::syntax("expected a list of values after RETURNING"));
    }
    let items = tokens.drain(start..).skip(1);
    Ok(Some(spell("SELECT").chain(items).chain(spell("FROM")).chain(spell(RETURNED)).collect()))
}

/// Takes BY NAME or BY POSITION out of an INSERT that has no alias left, and says whether it was BY NAME.
pub fn take_by_name(tokens: &mut Vec<TokenWithSpan>) -> bool {
    let verb = write_verb(tokens).filter(|verb| keyword(tokens, *verb) == INSERT);
    let into = verb.and_then(|verb| (verb..verb + 4).find(|index| matches!(keyword(tokens, *index), INTO | OVERWRITE)));
    let after = into.and_then(|into| (into + 2..tokens.len()).step_by(2).find(|index| tokens[*index] != Token::Period));
    let Some(by) = after.filter(|by| keyword(tokens, *by) == BY) else { return false };
    let order = keyword(tokens, by + 1);
    if matches!(order, NAME | POSITION) {
        tokens.drain(by..by + 2);
    }
    order == NAME
}

/// Takes WITH [NO] DATA off a CREATE TABLE, and says whether it had the NO.
pub fn take_no_data(tokens: &mut Vec<TokenWithSpan>) -> bool {
    let last = |back: usize| tokens.len().checked_sub(back).map_or(NoKeyword, |index| keyword(tokens, index));
    let length = match (keyword(tokens, 0), last(3), last(2), last(1)) {
        (CREATE, WITH, NO, DATA) => 3,
        (CREATE, _, WITH, DATA) => 2,
        _ => 0,
    };
    tokens.truncate(tokens.len() - length);
    length == 3
}

/// Whether a DESCRIBE or a SHOW in parentheses begins here.
pub(super) fn is_described(tokens: &[TokenWithSpan], open: usize) -> bool {
    let Some([before, first, _, next, ..]) = open.checked_sub(1).and_then(|before| tokens.get(before..)) else {
        return false;
    };
    *first == Token::LParen
        && matches!(keyword(tokens, open + 1), DESCRIBE | DESC | SHOW)
        && matches!(next.token, Token::Word(_) | Token::LParen)
        && (matches!(keyword(tokens, open - 1), FROM | JOIN | AS) || *before == Token::Comma)
}

/// Makes a query of each `(DESCRIBE ..)` and `(SHOW ..)`.
pub fn expand_described(tokens: &mut Vec<TokenWithSpan>) {
    for open in (1..tokens.len().saturating_sub(2)).rev() {
        if !is_described(tokens, open) {
            continue;
        }
        let close = open + outermost(&tokens[open..]).nth(1).unwrap_or(tokens.len() - open) - 1;
        if tokens[close] != Token::RParen {
            continue;
        }
        let spelled = |token: &TokenWithSpan| match &token.token {
            Token::Word(word) if word.quote_style.is_some() => quote(&word.value),
            Token::SingleQuotedString(text) => string_literal(text),
            other => other.to_string(),
        };
        let argument = match keyword(tokens, open + 2) {
            SELECT | WITH | FROM => spell("(").chain(tokens[open + 2..=close].iter().cloned()).collect(),
            _ => {
                let text = Vec::from_iter(tokens[open + 1..close].iter().map(spelled)).join(" ");
                vec![TokenWithSpan::wrap(Token::SingleQuotedString(text))]
            }
        };
        let call = spell("SELECT * FROM").chain(spell(DESCRIBED)).chain(spell("(")).chain(argument).chain(spell(")"));
        tokens.splice(open + 1..close, Vec::from_iter(call));
    }
}
