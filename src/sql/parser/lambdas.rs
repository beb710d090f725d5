//! Telling a lambda's arrow from JSON's, and writing a list comprehension as lambdas.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::parse::keyword;
use super::queries::{level, level_end, token};
use super::shorthand::spell;
use crate::error::{Result, bail};

/// How the names of the functions end that take lambdas.
const TAKE_LAMBDAS: [&str; 7] = ["transform", "apply", "filter", "reduce", "any_match", "_first", "columns"];

/// For each token, whether it is `->` or `->>` between JSON and a path. A lambda is a whole argument. In a function that is not
/// known to take one, it is never the first, and its body is no literal.
pub(super) fn json_arrows(tokens: &[TokenWithSpan]) -> Vec<bool> {
    let (mut open, mut last_closed) = (Vec::new(), 0);
    let is_json = |(index, own): (usize, &TokenWithSpan)| {
        match own.token {
            Token::LParen | Token::LBracket | Token::LBrace => open.push(index),
            Token::RParen | Token::RBracket | Token::RBrace => last_closed = open.pop().unwrap_or(0),
            Token::LongArrow => return true,
            Token::Arrow => {
                let is_name = |at: usize| matches!(tokens[at].token, Token::Word(_) | Token::Comma);
                let start = match index.checked_sub(1).map(|before| &tokens[before].token) {
                    Some(Token::Word(_)) => index - 1,
                    Some(Token::RParen) if (last_closed + 1..index - 1).all(is_name) => last_closed,
                    _ => return true,
                };
                let call =
                    open.last().filter(|open| tokens[**open] == Token::LParen).and_then(|open| open.checked_sub(1));
                let (Some(call), Token::LParen | Token::Comma) = (call, token(tokens, start.wrapping_sub(1))) else {
                    return true;
                };
                let Token::Word(name) = &tokens[call].token else { return true };
                let (name, is_first) = (name.value.to_ascii_lowercase(), start == call + 2);
                let is_method = *token(tokens, call.wrapping_sub(1)) == Token::Period;
                let is_known = TAKE_LAMBDAS.iter().any(|end| name.ends_with(end)) && !name.starts_with("json");
                let is_literal = matches!(
                    token(tokens, index + 1),
                    Token::SingleQuotedString(_)
                        | Token::Number(..)
                        | Token::Placeholder(_)
                        | Token::Minus
                        | Token::LBracket
                );
                return if is_known {
                    is_first && is_literal && !is_method
                } else {
                    is_first
                        || is_literal
                        || crate::sql::library::forms(&name).iter().any(|form| !form.signature.is_empty())
                };
            }
            _ => {}
        }
        false
    };
    tokens.iter().enumerate().map(is_json).collect()
}

/// The parser takes any name before `->` for a lambda's parameter.
pub(super) fn expand(tokens: &mut Vec<TokenWithSpan>) -> Result<()> {
    if tokens.iter().any(|token| *token == Token::Arrow) {
        for (is_json, own) in json_arrows(tokens).into_iter().zip(tokens.iter_mut()) {
            if is_json && *own == Token::Arrow {
                own.token = Token::CustomBinaryOperator("->".to_owned());
            }
        }
    }
    if (0..tokens.len()).any(|index| keyword(tokens, index) == Keyword::FOR) {
        (0..tokens.len()).rev().try_for_each(|index| {
            if tokens[index] == Token::LBracket { comprehension(tokens, index) } else { Ok(()) }
        })?;
    }
    Ok(())
}

/// `[value FOR x IN list IF test]`.
fn comprehension(tokens: &mut Vec<TokenWithSpan>, open: usize) -> Result<()> {
    let find = |start: usize, word| level(tokens, start).find(|index| keyword(tokens, *index) == word);
    let Some((names, list)) = find(open + 1, Keyword::FOR).and_then(|names| Some((names, find(names, Keyword::IN)?)))
    else {
        return Ok(());
    };
    let (test, end) =
        (level(tokens, list + 1).skip(1).find(|index| keyword(tokens, *index) == Keyword::IF), level_end(tokens, list));
    let lambda = |body: &[TokenWithSpan]| {
        [
            &Vec::from_iter(spell(", lambda"))[..],
            &tokens[names + 1..list],
            &Vec::from_iter(spell(":")),
            body,
            &Vec::from_iter(spell(")")),
        ]
        .concat()
    };
    let mut call =
        Vec::from_iter(spell(if test.is_some() { "list_transform ( list_filter (" } else { "list_transform (" }));
    call.extend_from_slice(&tokens[list + 1..test.unwrap_or(end)]);
    if let Some(test) = test {
        if list > names + 2 {
            bail!(Unsupported, "a list comprehension is not supported with both a position and IF");
        }
        call.extend(lambda(&tokens[test + 1..end]));
    }
    call.extend(lambda(&tokens[open + 1..names]));
    tokens.splice(open..tokens.len().min(end + 1), call);
    Ok(())
}

/// With brackets around each use of JSON's arrows. To DuckDB they bind more loosely than anything else, even AND.
pub(super) fn bracketed(given: &[TokenWithSpan]) -> Result<Vec<TokenWithSpan>> {
    let mut brackets = vec![(0, 0); given.len()];
    let mut chain: Option<(usize, usize)> = None;
    for (arrow, _) in json_arrows(given).into_iter().enumerate().filter(|(_, is_json)| *is_json) {
        let start = chain
            .filter(|(_, end)| *end == arrow)
            .map_or_else(|| operand_start(given, arrow), |(start, _)| Some(start));
        let (Some(start), Some(end)) = (start, operand_end(given, arrow + 1)) else {
            bail!(
                Unsupported,
                "DuckDB would read this {} otherwise; in a stored definition, put brackets around its operands",
                given[arrow]
            );
        };
        if (token(given, start.wrapping_sub(1)), token(given, end)) != (&Token::LParen, &Token::RParen) {
            brackets[start].0 += 1;
            brackets[end - 1].1 += 1;
        }
        chain = Some((start, end));
    }
    let bracket = |bracket: Token, span| TokenWithSpan { token: bracket, span };
    let each = given.iter().zip(brackets).flat_map(|(own, (before, after))| {
        let [start, end] = [own.span.start, own.span.end].map(|place| place.span_to(place));
        std::iter::repeat_n(bracket(Token::LParen, start), before)
            .chain([own.clone()])
            .chain(std::iter::repeat_n(bracket(Token::RParen, end), after))
    });
    Ok(each.collect())
}

fn binds_tightly(token: &Token) -> bool {
    matches!(
        token,
        Token::Plus
            | Token::Minus
            | Token::Mul
            | Token::Div
            | Token::Mod
            | Token::Caret
            | Token::StringConcat
            | Token::Arrow
            | Token::LongArrow
    )
}

fn is_single(token: &Token) -> bool {
    matches!(token, Token::Word(word) if word.keyword != Keyword::END)
        || matches!(token, Token::SingleQuotedString(_) | Token::Number(..))
}

/// Of a name, a literal or a call, with its fields, subscripts and casts. `None` for anything else.
fn operand_start(tokens: &[TokenWithSpan], end: usize) -> Option<usize> {
    let mut start = end.checked_sub(1)?;
    loop {
        if matches!(tokens[start].token, Token::RParen | Token::RBracket) {
            let is_subscript = tokens[start] == Token::RBracket;
            start = (0..start).rev().find(|open| {
                matches!(tokens[*open].token, Token::LParen | Token::LBracket) && level_end(tokens, open + 1) == start
            })?;
            let before = start.checked_sub(1).map(|before| &tokens[before]);
            // A keyword such as AND has a space after it.
            if before.is_some_and(|before| {
                before.span.end == tokens[start].span.start && (is_subscript || matches!(before.token, Token::Word(_)))
            }) {
                start -= 1;
                continue;
            }
        } else if !is_single(&tokens[start].token) {
            return None;
        }
        match token(tokens, start.wrapping_sub(1)) {
            Token::Period | Token::DoubleColon => start = start.checked_sub(2)?,
            before => return (!binds_tightly(before)).then_some(start),
        }
    }
}

/// Of a literal, a name, or what is in brackets.
fn operand_end(tokens: &[TokenWithSpan], start: usize) -> Option<usize> {
    let mut end = start + usize::from(*token(tokens, start) == Token::Minus);
    loop {
        end = match token(tokens, end) {
            Token::LParen | Token::LBracket => level_end(tokens, end + 1) + 1,
            single if is_single(single) => end + 1,
            _ => return None,
        };
        match token(tokens, end) {
            Token::Period | Token::DoubleColon => end += 1,
            Token::LParen | Token::LBracket => {}
            // These are of the arrows' own level, and so apply to their result.
            Token::Arrow | Token::LongArrow | Token::StringConcat => return Some(end),
            after => return (!binds_tightly(after) && end <= tokens.len()).then_some(end),
        }
    }
}
