//! The casts that mean one thing to PostgreSQL's clients, and another in the lake's SQL.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::format::text;
use crate::sql::parser::Source;

pub fn translate_casts(Source(tokens): &mut Source) {
    let mut bare = Vec::new();
    for index in 2..tokens.len() {
        let is_cast = |name: &str| {
            matches!(&tokens[index].token, Token::Word(word) if word.value.eq_ignore_ascii_case(name))
                && match &tokens[index - 1].token {
                    Token::Word(word) => {
                        word.value.eq_ignore_ascii_case("as")
                            && tokens.get(index + 1).is_some_and(|next| *next == Token::RParen)
                    }
                    other => *other == Token::DoubleColon,
                }
        };
        if is_cast("numeric") && tokens.get(index + 1).is_none_or(|next| *next != Token::LParen) {
            bare.push(index);
        }
        // PostgreSQL has one `\x` before all the digits, and the lake one before each byte's.
        if is_cast("bytea")
            && let Token::SingleQuotedString(spelled) = &mut tokens[index - 2].token
            && let Some(bytes) = spelled.strip_prefix(r"\x").and_then(text::from_hex)
        {
            *spelled = bytes.iter().map(|byte| format!(r"\x{byte:02X}")).collect();
        }
    }
    // The lake's bare NUMERIC has three decimals, and would round without a word.
    for index in bare.into_iter().rev() {
        let (number, span) = (|digits: &str| Token::Number(digits.to_owned(), false), tokens[index].span);
        let digits = [Token::LParen, number("38"), Token::Comma, number("16"), Token::RParen];
        tokens.splice(index + 1..index + 1, digits.map(|token| TokenWithSpan::new(token, span)));
    }
}
