//! Between a session's SQL and the SQL that a lake stores, which is in DuckDB's dialect.
//!
//! The two read most text alike. Where they do not, the text is changed on its way in, so
//! that a stored definition means in both engines what it meant to its author:
//!
//! | Here | In DuckDB |
//! |---|---|
//! | `a / b` | `a // b`, since its `/` never divides as integers |
//! | `DESC` | `DESC NULLS FIRST`, since its NULLs come last either way |
//! | `LIKE 'a\_'` | `LIKE 'a\_' ESCAPE '\'`, since it has no escape character by default |
//! | `a AND j->>'k' = b` | `a AND (j->>'k') = b`, since its arrows bind more loosely than AND |
//! | `lake.` | `{DUCKLAKE_CATALOG}.`, since it attaches a lake under any name |

use std::convert::Infallible;
use std::fmt::Display;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Value, ValueWithSpan, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan, Word};

use super::parse::keyword;
use super::queries::token;
use super::{Source, parse};
use crate::error::{Result, bail};
use crate::format::definitions::Definitions;
use crate::format::names::{self, quote, string_literal};
use crate::format::routines::DIALECT;
use crate::format::text;
use crate::sql::CATALOG;

const CATALOG_MARK: &str = "{DUCKLAKE_CATALOG}";

/// Refuses the names that [`source_of`] would change. The parser's printing takes a quote after a quote or a
/// backslash for one that is escaped already, and its visitors do not reach names.
fn check_printable(tokens: &[TokenWithSpan]) -> Result<()> {
    for token in tokens {
        if let Token::Word(Word { value, quote_style: Some(mark), .. }) = &token.token
            && [*mark, '\\'].iter().any(|before| value.contains(&format!("{before}{mark}")))
        {
            bail!(
                Unsupported,
                "the name {} has a quote after a quote or a backslash, which is not supported in a default or a sort key",
                quote(value)
            );
        }
    }
    Ok(())
}

/// Does [`check_printable`] for what follows each `DEFAULT`, `SORTED` and `CHECK` of a definition.
pub(super) fn check_defaults_and_keys(tokens: &[TokenWithSpan]) -> Result<()> {
    let starts = (0..tokens.len())
        .filter(|index| matches!(keyword(tokens, *index), Keyword::DEFAULT | Keyword::SORTED | Keyword::CHECK));
    starts.map(|start| &tokens[start..]).try_for_each(|rest| {
        let ends = |index: &usize| {
            matches!(rest[*index].token, Token::Comma | Token::RParen) || keyword(rest, *index) == Keyword::AS
        };
        check_printable(&rest[..super::shorthand::outermost(rest).find(ends).unwrap_or(rest.len())])
    })
}

/// The source of a syntax tree whose names are [printable](check_printable).
pub fn source_of<T: VisitMut + Display>(mut tree: T) -> Result<Source> {
    /// The parser's own printing takes two quotes in a string for one that is escaped already.
    struct Escape;
    impl VisitorMut for Escape {
        type Break = Infallible;
        fn pre_visit_value(&mut self, value: &mut ValueWithSpan) -> ControlFlow<Infallible> {
            if let Value::SingleQuotedString(text) = &value.value
                && text.contains('\'')
            {
                value.value = Value::EscapedStringLiteral(text.clone());
            }
            ControlFlow::Continue(())
        }
    }
    let ControlFlow::Continue(()) = tree.visit(&mut Escape);
    parse::tokenize(&tree.to_string()).map(Source)
}

/// Whether the token is a DESC that does not say where NULLs go.
fn is_bare_desc(tokens: &[TokenWithSpan], index: usize) -> bool {
    let follows_value = index > 0
        && !matches!(token(tokens, index - 1), Token::Period | Token::Comma | Token::LParen)
        && !matches!(keyword(tokens, index - 1), Keyword::SELECT | Keyword::AS | Keyword::BY);
    keyword(tokens, index) == Keyword::DESC && keyword(tokens, index + 1) != Keyword::NULLS && follows_value
}

/// The text of a token that is the pattern of a LIKE, has a backslash, and names no escape character.
fn bare_pattern(tokens: &[TokenWithSpan], index: usize) -> Option<&str> {
    let (Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text)) = token(tokens, index) else {
        return None;
    };
    // DuckDB stores LIKE as `~~`.
    let is_pattern = matches!(keyword(tokens, index.checked_sub(1)?), Keyword::LIKE | Keyword::ILIKE)
        || token(tokens, index - 1).to_string().contains("~~");
    let is_whole = keyword(tokens, index + 1) != Keyword::ESCAPE && *token(tokens, index + 1) != Token::StringConcat;
    (is_pattern && is_whole && text.contains('\\')).then_some(text)
}

/// `~` matches the whole text in DuckDB, and any part here.
fn check_operator(token: &Token) -> Result<()> {
    if matches!(
        token,
        Token::Tilde | Token::TildeAsterisk | Token::ExclamationMarkTilde | Token::ExclamationMarkTildeAsterisk
    ) {
        bail!(
            Unsupported,
            "the operator {token} means something else in DuckDB, and so is not supported in a stored definition"
        );
    }
    Ok(())
}

/// Tokens as text, with `spell` asked first for each.
fn render(tokens: &[TokenWithSpan], spell: impl Fn(usize) -> Result<Option<String>>) -> Result<String> {
    let mut sql = String::new();
    for (index, TokenWithSpan { token, span }) in tokens.iter().enumerate() {
        if index > 0 && (*span == Span::empty() || tokens[index - 1].span.end != span.start) {
            sql.push(' ');
        }
        sql += &spell(index)?.unwrap_or_else(|| match token {
            Token::Word(word) if word.quote_style.is_some() => quote(&word.value),
            Token::SingleQuotedString(text)
            | Token::EscapedStringLiteral(text)
            | Token::NationalStringLiteral(text) => string_literal(text),
            Token::DollarQuotedString(quoted) => string_literal(&quoted.value),
            other => other.to_string(),
        });
    }
    names::check_text("stored SQL", &sql).map(|()| sql)
}

/// A session's SQL as it is stored. What DuckDB could not even parse is refused, since that would keep it from the whole lake.
pub fn store(Source(tokens): &Source, definitions: &Definitions) -> Result<String> {
    let tokens = &super::lambdas::bracketed(tokens)?;
    let names = crate::common::stack::with(super::depth::stack_for(tokens)?, || super::reserved::names(tokens));
    render(tokens, |index| {
        let ahead = |offset: usize| token(tokens, index + offset);
        check_operator(ahead(0))?;
        if let Some(pattern) = bare_pattern(tokens, index) {
            return Ok(Some(format!("{} ESCAPE '\\'", string_literal(pattern))));
        }
        let foreign = match (ahead(0), keyword(tokens, index), keyword(tokens, index + 1), keyword(tokens, index + 2)) {
            (Token::Placeholder(name), ..) => bail!(Invalid, "a stored definition cannot take the parameter {name}"),
            (_, Keyword::DESCRIBE | Keyword::SHOW, ..)
                if super::clauses::is_described(tokens, index.saturating_sub(1)) =>
            {
                bail!(Unsupported, "DESCRIBE and SHOW are not supported in a view or a macro")
            }
            (Token::Div, ..) => return Ok(Some("//".to_owned())),
            // DuckDB takes `u&'..'` and `u&".."` for Unicode escapes, on which its parser fails.
            (Token::Ampersand, ..) if index > 0 && token(tokens, index - 1).to_string().eq_ignore_ascii_case("u") => {
                return Ok(Some(" & ".to_owned()));
            }
            (Token::Word(word), ..) if names.get(&index) == Some(&true) => return Ok(Some(quote(&word.value))),
            (Token::HexStringLiteral(hex), ..) => {
                let bytes = text::from_hex(hex).unwrap_or_default();
                return Ok(Some(format!(
                    "'{}'::BLOB",
                    bytes.iter().map(|byte| format!("\\x{byte:02X}")).collect::<String>()
                )));
            }
            _ if is_bare_desc(tokens, index) => return Ok(Some("DESC NULLS FIRST".to_owned())),
            (Token::Word(word), ..) if word.value.eq_ignore_ascii_case(CATALOG) && *ahead(1) == Token::Period => {
                let is_first = index == 0 || *token(tokens, index - 1) != Token::Period;
                let Token::Word(next) = ahead(2) else { return Ok(None) };
                // Before a column's name, the word is a table's alias.
                let names_object = *ahead(3) == Token::Period
                    || *ahead(3) == Token::LParen
                    || definitions.all().any(|known| known.name().eq_ignore_ascii_case(&next.value));
                return Ok((is_first && names_object && definitions.find_schema(CATALOG).is_none())
                    .then(|| CATALOG_MARK.to_owned()));
            }
            _ if names.contains_key(&index) => return Ok(None),
            (
                Token::Word(word),
                Keyword::XOR
                | Keyword::REGEXP
                | Keyword::RLIKE
                | Keyword::DIV
                | Keyword::MINUS
                | Keyword::SIGNED
                | Keyword::UNSIGNED,
                ..,
            ) => &word.value,
            (_, Keyword::TO, ..) if index == 0 || keyword(tokens, index - 1) != Keyword::SIMILAR => "a unit after TO",
            (_, Keyword::LEFT | Keyword::RIGHT, Keyword::SEMI | Keyword::ANTI, _) => {
                "LEFT or RIGHT before SEMI or ANTI"
            }
            (_, Keyword::EXTRACT, ..) if *ahead(3) == Token::Comma => "EXTRACT with a comma; write FROM",
            (_, Keyword::VERSION | Keyword::TIMESTAMP | Keyword::SYSTEM_TIME, Keyword::AS, Keyword::OF) => {
                "AS OF; write AT (VERSION => ..) or AT (TIMESTAMP => ..)"
            }
            (_, Keyword::STRUCT | Keyword::ARRAY, ..) if *ahead(1) == Token::Lt => "a type in angle brackets",
            (Token::Mul, _, Keyword::EXCEPT, _) => "* EXCEPT; write * EXCLUDE",
            (Token::VerticalBarRightAngleBracket, ..) => "the operator |>",
            (_, Keyword::LIMIT, ..) if *ahead(2) == Token::Comma => "LIMIT with a comma; write OFFSET",
            _ => return Ok(None),
        };
        bail!(Unsupported, "a stored definition is also read by DuckDB, and so cannot use {foreign}")
    })
}

/// Stored SQL. The binder gives it the meaning that it has in DuckDB.
pub fn load(sql: &str, dialect: &str) -> Result<Source> {
    if dialect != DIALECT {
        bail!(Unsupported, "the SQL dialect {dialect:?} is not supported");
    }
    let (stored, mut tokens, mut index) = (parse::tokenize(sql)?, Vec::new(), 0);
    while let Some(next) = stored.get(index) {
        let is_mark = next.token == Token::LBrace
            && stored.iter().skip(index).take(3).map(ToString::to_string).collect::<String>() == CATALOG_MARK;
        check_operator(&next.token)?;
        match next.token {
            _ if is_mark => tokens.extend(parse::tokenize(CATALOG)?),
            Token::SemiColon => {}
            _ => tokens.push(next.clone()),
        }
        index += if is_mark { 3 } else { 1 };
    }
    Ok(Source(tokens))
}

/// A stored expression with a column, or else a nested field, under another name. `None` if it does not use the old one.
pub fn renamed(sql: &str, path: &[String], new: &str) -> Result<Option<String>> {
    let tokens = parse::tokenize(sql)?;
    let is_use = |index: usize| {
        let before = index.checked_sub(1).map(|before| (token(&tokens, before), keyword(&tokens, before)));
        let is_named = matches!(token(&tokens, index), Token::Word(word) if path.last().is_some_and(|name| name.eq_ignore_ascii_case(&word.value)));
        let is_type = matches!(before, Some((Token::DoubleColon, _) | (_, Keyword::AS)));
        let is_unit = index >= 2 && keyword(&tokens, index - 2) == Keyword::EXTRACT;
        is_named
            && !is_type
            && !is_unit
            && *token(&tokens, index + 1) != Token::LParen
            && matches!(before, Some((Token::Period, _))) == (path.len() > 1)
    };
    (0..tokens.len()).any(is_use).then(|| render(&tokens, |index| Ok(is_use(index).then(|| quote(new))))).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sql_keeps_its_meaning_in_both_directions() {
        let ours =
            parse::tokenize("SELECT a/2, E'it\\'s', `b\"`, X'00' FROM lake.main.t ORDER BY a DESC, b DESC NULLS LAST")
                .unwrap();
        let stored = store(&Source(ours), &Definitions::default()).unwrap();
        assert_eq!(
            stored,
            r#"SELECT a//2, 'it''s', "b""", '\x00'::BLOB FROM {DUCKLAKE_CATALOG}.main.t ORDER BY a DESC NULLS FIRST, b DESC NULLS LAST"#
        );
        let loaded =
            load("SELECT a // 2, a / 2, '{DUCKLAKE_CATALOG}' FROM {DUCKLAKE_CATALOG}.t ORDER BY a DESC", DIALECT)
                .unwrap();
        let words: Vec<_> = loaded.0.iter().map(ToString::to_string).collect();
        assert_eq!(words.join(" "), "SELECT a // 2 , a / 2 , '{DUCKLAKE_CATALOG}' FROM lake . t ORDER BY a DESC");
    }

    #[test]
    fn only_uses_of_a_column_are_renamed() {
        let sql = "date(date) + CAST(s.date AS date)";
        assert_eq!(renamed(sql, &["DATE".into()], "d").unwrap().unwrap(), "date(\"d\") + CAST(s.date AS date)");
        assert_eq!(
            renamed(sql, &["s".into(), "date".into()], "d").unwrap().unwrap(),
            "date(date) + CAST(s.\"d\" AS date)"
        );
        assert_eq!(renamed(sql, &["x".into()], "d").unwrap(), None);
    }
}
