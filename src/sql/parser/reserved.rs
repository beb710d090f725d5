//! Which words of a statement are names, and which of those DuckDB would not take for one.

use std::collections::HashMap;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Source;
use super::parse::{Parsed, keyword};

/// The words that DuckDB 1.5.5 does not take for a column's name unless they are quoted.
const RESERVED: &str = "all analyse analyze and anti any array as asc asof asymmetric at authorization binary both by case cast \
    check collate collation column columns concurrently constraint create cross default deferrable desc describe \
    distinct do else end except false fetch for foreign freeze from full generated glob group having ilike in initially \
    inner intersect into is isnull join lambda lateral leading left like limit map natural not notnull null offset on \
    only or order outer overlaps pivot pivot_longer pivot_wider placing positional primary qualify references returning \
    right select semi show similar some struct summarize symmetric table tablesample then to trailing true try_cast \
    union unique unpack unpivot using variadic verbose when where window with";

const MARK: &str = "\u{1}";

/// The unquoted names in a query or an expression, by position, each with whether it must be quoted.
///
/// The parser prints a keyword in its own spelling and a name as it was given. So each word is
/// respelled as its position, and the positions that are printed are those of names.
pub fn names(tokens: &[TokenWithSpan]) -> HashMap<usize, bool> {
    let mut marked = tokens.to_vec();
    for (index, token) in marked.iter_mut().enumerate() {
        let is_call = tokens.get(index + 1).is_some_and(|next| next.token == Token::LParen);
        if let Token::Word(word) = &mut token.token
            && word.quote_style.is_none()
            && !is_call
        {
            word.value = format!("{MARK}{index}{MARK}");
        }
    }
    let query = Parsed::new(Source(marked.clone())).ok().filter(|parsed| parsed.query().is_ok());
    let parsed = query.or_else(|| Parsed::selecting(Source(marked)).ok());
    let printed = parsed.map(|parsed| parsed.statement.to_string()).unwrap_or_default();
    let parts: Vec<_> = printed.split(MARK).collect();
    let name = |pair: &[&str]| {
        let index: usize = pair[1].parse().ok()?;
        let Token::Word(word) = &tokens.get(index)?.token else { return None };
        // Without AS, no keyword of DuckDB's at all can be an alias.
        let is_bare_alias = pair[0].ends_with(" AS ") && index > 0 && keyword(tokens, index - 1) != Keyword::AS;
        Some((
            index,
            is_bare_alias || RESERVED.split_whitespace().any(|reserved| reserved.eq_ignore_ascii_case(&word.value)),
        ))
    };
    parts.chunks_exact(2).filter_map(name).collect()
}

/// Makes plain names of the parser's keywords where DuckDB takes them for a column's.
pub fn release(tokens: &mut [TokenWithSpan]) {
    use Keyword::*;
    for index in 1..tokens.len() {
        let next = tokens.get(index + 1).map_or(&Token::EOF, |next| &next.token);
        let (before, is_call) = (keyword(tokens, index - 1), *next == Token::LParen);
        let is_name = match keyword(tokens, index) {
            _ if is_call => false,
            _ if tokens[index - 1] == Token::Period => true,
            TRIM => true,
            CUBE | ROLLUP => before != WITH,
            STRUCT => *next != Token::Lt,
            EXISTS => before != IF && (before != NOT || keyword(tokens, index.saturating_sub(2)) != IF),
            TOP => !matches!(next, Token::Number(..)),
            CLUSTER | DISTRIBUTE | EXCLUDE | EXPLAIN | MINUS | SORT | VALUES | VIEW => {
                tokens[index - 1] == Token::Comma && keyword(tokens, index + 1) != BY
            }
            _ => false,
        };
        if let (true, Token::Word(word)) = (is_name, &mut tokens[index].token) {
            word.keyword = NoKeyword;
        }
    }
}
