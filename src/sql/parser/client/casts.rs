//! The types and casts that mean one thing to PostgreSQL's clients, and another in the lake's SQL.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::format::text;
use crate::sql::parser::Source;
use crate::sql::parser::parse::keyword;

/// Where the part of a statement ends that defines columns.
fn end_of_definitions(tokens: &[TokenWithSpan]) -> usize {
    let is_about_table = matches!(keyword(tokens, 0), Keyword::CREATE | Keyword::ALTER)
        && (1..5).any(|index| keyword(tokens, index) == Keyword::TABLE);
    let is_query = |index: &usize| matches!(keyword(tokens, *index), Keyword::SELECT | Keyword::FROM | Keyword::VALUES);
    if is_about_table { (0..tokens.len()).find(is_query).unwrap_or(tokens.len()) } else { 0 }
}

fn is_cast_to(tokens: &[TokenWithSpan], index: usize) -> bool {
    let ends_cast = tokens.get(index + 1).is_some_and(|next| matches!(next.token, Token::RParen | Token::LBracket));
    tokens[index - 1] == Token::DoubleColon || (keyword(tokens, index - 1) == Keyword::AS && ends_cast)
}

/// Whether a word among the definitions follows a column's name, or `TYPE`.
fn is_type_of_column(tokens: &[TokenWithSpan], index: usize) -> bool {
    let begins_column = matches!(tokens[index - 2].token, Token::LParen | Token::Comma)
        || matches!(keyword(tokens, index - 2), Keyword::ADD | Keyword::COLUMN | Keyword::EXISTS);
    match keyword(tokens, index - 1) {
        Keyword::TYPE => true,
        Keyword::NOT | Keyword::COLUMN | Keyword::CASE => false,
        _ => begins_column && matches!(tokens[index - 1].token, Token::Word(_)),
    }
}

pub fn translate_casts(Source(tokens): &mut Source) {
    let (definitions, mut bare) = (end_of_definitions(tokens), Vec::new());
    for index in 2..tokens.len() {
        let is_cast = is_cast_to(tokens, index);
        let is_bare_type = (is_cast || (index < definitions && is_type_of_column(tokens, index)))
            && tokens.get(index + 1).is_none_or(|next| *next != Token::LParen);
        match keyword(tokens, index) {
            Keyword::NUMERIC | Keyword::DECIMAL | Keyword::DEC if is_bare_type => bare.push(index),
            // The lake's FLOAT has 32 bits.
            Keyword::FLOAT if is_bare_type => tokens[index].token = Token::make_keyword("FLOAT8"),
            // PostgreSQL has one `\x` before all the digits, and the lake one before each byte's.
            Keyword::BYTEA if is_cast => {
                if let Token::SingleQuotedString(spelled) = &mut tokens[index - 2].token
                    && let Some(bytes) = spelled.strip_prefix(r"\x").and_then(text::from_hex)
                {
                    *spelled = bytes.iter().map(|byte| format!(r"\x{byte:02X}")).collect();
                }
            }
            _ => {}
        }
    }
    // The lake's bare NUMERIC has three decimals, and would round without a word.
    for index in bare.into_iter().rev() {
        let (number, span) = (|digits: &str| Token::Number(digits.to_owned(), false), tokens[index].span);
        let digits = [Token::LParen, number("38"), Token::Comma, number("16"), Token::RParen];
        tokens.splice(index + 1..index + 1, digits.map(|token| TokenWithSpan::new(token, span)));
    }
}
