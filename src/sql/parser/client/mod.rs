//! What PostgreSQL's clients send beyond a session's SQL: statements about their connection, queries of `pg_catalog`, and
//! the names of some types.

mod casts;
mod verb;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};
use datafusion_pg_catalog::pg_catalog::PG_CATALOG_TABLES;

pub use casts::translate_casts;
pub use verb::{Verb, tag};

use super::Source;

pub const PG_CATALOG: &str = "pg_catalog";
pub const ACTIVITY: &str = "pg_stat_activity";
/// The functions that make a query without FROM one of ours.
const ABOUT_SERVER: [&str; 8] = [
    "version",
    "current_database",
    "current_catalog",
    "current_schema",
    "current_schemas",
    "current_user",
    "session_user",
    "current_setting",
];

/// Whether a query is about the server, and not about the lake's rows.
pub fn is_about_server(source: &Source) -> bool {
    let tokens = || source.0.iter().map(|token| &token.token);
    let is =
        |token: &Token, keywords: &[Keyword]| matches!(token, Token::Word(word) if keywords.contains(&word.keyword));
    let has_from = tokens().any(|token| is(token, &[Keyword::FROM]));
    let (before, after) = (std::iter::once(&Token::EOF).chain(tokens()), tokens().skip(1).chain([&Token::EOF]));
    tokens().zip(before.zip(after)).any(|(token, (before, after))| {
        let Token::Word(word) = token else { return false };
        let is_one_of = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(&word.value));
        let is_postgres = word.value.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("pg_"));
        (is_postgres && (is_one_of(&[PG_CATALOG]) || *after == Token::LParen))
            || (is_postgres
                && is(before, &[Keyword::FROM, Keyword::JOIN])
                && (is_one_of(PG_CATALOG_TABLES) || is_one_of(&[ACTIVITY])))
            || (!has_from && !is(before, &[Keyword::AS]) && is_one_of(&ABOUT_SERVER))
    })
}

/// A statement as it was written in the text that it came from.
pub fn text_in<'a>(Source(tokens): &Source, sql: &'a str) -> &'a str {
    let offset = |place: Location| {
        let start: usize = sql.split_inclusive('\n').take(place.line.saturating_sub(1) as usize).map(str::len).sum();
        sql[start..]
            .char_indices()
            .nth(place.column.saturating_sub(1) as usize)
            .map_or(sql.len(), |(offset, _)| start + offset)
    };
    let span = tokens.first().zip(tokens.last()).map(|(first, last)| offset(first.span.start)..offset(last.span.end));
    span.and_then(|span| sql.get(span)).unwrap_or_default()
}
