//! DuckDB's forms of query that the parser has no grammar for, put into ones that it has.
//!
//! | Written | Parsed |
//! |---|---|
//! | `a ASOF LEFT JOIN b` | `a GLOBAL LEFT JOIN b` |
//! | `FROM t USING SAMPLE 10%` | `FROM mark TABLESAMPLE (10 PERCENT), t` |
//! | `PIVOT t ON a USING sum(b) GROUP BY c` | `SELECT mark(a), sum(b) FROM t GROUP BY c` |
//! | `UNPIVOT t ON a, b INTO NAME n VALUE v` | `SELECT mark(n, v), a, b FROM t` |
//! | `SUMMARIZE t` | `SELECT mark() FROM (FROM t)` |

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArguments, Join, Select, SelectItem, TableFactor, TableSampleKind, TableWithJoins,
};
use datafusion::sql::sqlparser::keywords::Keyword::{self, *};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::parse::keyword;
use super::shorthand::{outermost, spell};
use crate::error::{Error, Result, bail};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Marked {
    Pivot,
    Unpivot,
    Summarize,
}

pub(super) const MARKS: [(Marked, &str); 3] = [
    (Marked::Pivot, "_ducklake_internal_pivot"),
    (Marked::Unpivot, "_ducklake_internal_unpivot"),
    (Marked::Summarize, "_ducklake_internal_summarize"),
];
const SAMPLE_MARK: &str = "_ducklake_internal_sample";

/// The statement that a SELECT stands for, and the arguments of its mark.
pub fn marked(select: &Select) -> Option<(Marked, &[FunctionArg])> {
    let SelectItem::UnnamedExpr(Expr::Function(call)) = select.projection.first()? else { return None };
    let (FunctionArguments::List(list), name) = (&call.args, &call.name.0.first()?.as_ident()?.value) else {
        return None;
    };
    MARKS.iter().find(|(_, mark)| name == mark).map(|(statement, _)| (*statement, &list.args[..]))
}

/// The sample of a whole FROM, and its items.
pub fn sample_of(items: &[TableWithJoins]) -> Option<(&TableSampleKind, &[TableWithJoins])> {
    let (TableWithJoins { relation: TableFactor::Table { name, sample, .. }, .. }, rest) = items.split_first()? else {
        return None;
    };
    sample.as_ref().filter(|_| name.to_string() == SAMPLE_MARK).map(|sample| (sample, rest))
}

pub fn is_asof(join: &Join) -> bool {
    join.global
}

pub(super) fn is_word(tokens: &[TokenWithSpan], index: usize, wanted: &str) -> bool {
    matches!(token(tokens, index), Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
}

pub(super) fn token(tokens: &[TokenWithSpan], index: usize) -> &Token {
    tokens.get(index).map_or(&Token::EOF, |token| &token.token)
}

/// The positions from `start` on that lie in no further brackets, up to the one that closes the level or to the end.
pub(super) fn level(tokens: &[TokenWithSpan], start: usize) -> impl Iterator<Item = usize> {
    let is_within = |index: &usize| !matches!(tokens[*index].token, Token::RParen | Token::RBracket | Token::RBrace);
    outermost(tokens.get(start..).unwrap_or_default()).map(move |index| start + index).take_while(is_within)
}

/// The position of the bracket that closes the level of `start`, or the end.
pub(super) fn level_end(tokens: &[TokenWithSpan], start: usize) -> usize {
    let closes = |index: &usize| matches!(tokens[*index].token, Token::RParen | Token::RBracket | Token::RBrace);
    outermost(tokens.get(start..).unwrap_or_default()).map(|index| start + index).find(closes).unwrap_or(tokens.len())
}

/// Before the FROMs that begin a query get their SELECT.
pub(super) fn expand(tokens: &mut Vec<TokenWithSpan>) -> Result<()> {
    let mut next = tokens.len();
    while let Some(index) = tokens[..next].iter().rposition(|token| matches!(token.token, Token::Word(_))) {
        next = index;
        let joins = |tokens: &[_]| {
            let side = usize::from(matches!(keyword(tokens, index + 1), LEFT | RIGHT | FULL | INNER | SEMI | ANTI));
            (side..=2 * side).any(|ahead| keyword(tokens, index + 1 + ahead) == JOIN)
        };
        match keyword(tokens, index) {
            GLOBAL if joins(tokens) => bail!(Unsupported, "GLOBAL JOIN is not supported"),
            // The parser would take the word for an alias.
            _ if is_word(tokens, index, "positional") && keyword(tokens, index + 1) == JOIN => {
                bail!(Unsupported, "POSITIONAL JOIN is not supported; join on row_number()")
            }
            ASOF if joins(tokens) => tokens[index].token = Token::make_keyword("GLOBAL"),
            TABLESAMPLE if let Some((clause, end)) = sample(tokens, index + 1) => {
                drop(tokens.splice(index..end, clause))
            }
            USING
                if keyword(tokens, index + 1) == SAMPLE
                    && let Some((clause, end)) = sample(tokens, index + 2) =>
            {
                let from =
                    own_from(tokens, index).ok_or_else(|| Error::syntax("USING SAMPLE needs a FROM before it"))?;
                tokens.drain(index..end);
                next += clause.len() + 2;
                tokens.splice(from + 1..from + 1, spell(SAMPLE_MARK).chain(clause).chain(spell(",")));
            }
            PIVOT | UNPIVOT if begins_statement(tokens, index) => pivot(tokens, index),
            _ if is_word(tokens, index, "summarize") => summarize(tokens, index),
            _ => {}
        }
    }
    Ok(())
}

/// Reads `10%`, `10 ROWS (reservoir, 7)` or `bernoulli(10 PERCENT) REPEATABLE (7)`. Gives that as the parser reads it, and its end.
fn sample(tokens: &[TokenWithSpan], start: usize) -> Option<(Vec<TokenWithSpan>, usize)> {
    let method = |index| ["reservoir", "bernoulli", "system"].into_iter().find(|method| is_word(tokens, index, method));
    let open = start + usize::from(method(start).is_some());
    let is_bracketed = *token(tokens, open) == Token::LParen;
    let number = open + usize::from(is_bracketed);
    let is_number = |index| matches!(token(tokens, index), Token::Number(..) | Token::Placeholder(_));
    let (is_percent, is_rows) = (
        *token(tokens, number + 1) == Token::Mod || keyword(tokens, number + 1) == PERCENT,
        keyword(tokens, number + 1) == ROWS,
    );
    let mut end = number + 1 + usize::from(is_percent || is_rows);
    if !is_number(number) || (is_bracketed && *token(tokens, end) != Token::RParen) {
        return None;
    }
    end += usize::from(is_bracketed);
    let (seed, end) = match (token(tokens, end), method(end + 1), token(tokens, end + 2)) {
        (Token::LParen, Some(_), Token::RParen) => (None, end + 3),
        (Token::LParen, Some(_), Token::Comma) => (Some(end + 3), end + 5),
        _ if keyword(tokens, end) == REPEATABLE => (Some(end + 2), end + 4),
        _ => (None, end),
    };
    // As in PostgreSQL, the number of a method that tries each row is a share.
    let is_share = is_percent || (!is_rows && method(start).is_some_and(|method| method != "reservoir"));
    let mut clause = Vec::from_iter(spell("TABLESAMPLE (").chain([tokens[number].clone()]).chain(spell(if is_share {
        "PERCENT )"
    } else {
        "ROWS )"
    })));
    if let Some(seed) = seed {
        (is_number(seed) && *token(tokens, seed + 1) == Token::RParen).then_some(())?;
        clause.extend(spell("REPEATABLE (").chain([tokens[seed].clone()]).chain(spell(")")));
    }
    Some((clause, end))
}

/// The FROM of the query that a position is in.
fn own_from(tokens: &[TokenWithSpan], index: usize) -> Option<usize> {
    let mut depth = 0;
    let outside = (0..index).rev().map_while(|before| {
        depth += i32::from(tokens[before] == Token::RParen) - i32::from(tokens[before] == Token::LParen);
        (depth >= 0).then_some((before, depth))
    });
    let is_clause = |at: usize| {
        keyword(tokens, at) == FROM
            && !(at > 1 && keyword(tokens, at - 1) == DISTINCT && matches!(keyword(tokens, at - 2), IS | NOT))
    };
    outside.filter(|(_, depth)| *depth == 0).map(|(before, _)| before).find(|before| is_clause(*before))
}

/// Whether a PIVOT or an UNPIVOT is the statement, and neither the clause of FROM nor a name.
fn begins_statement(tokens: &[TokenWithSpan], index: usize) -> bool {
    let is_clause = matches!(keyword(tokens, index + 1), INCLUDE | EXCLUDE)
        || (*token(tokens, index + 1) == Token::LParen
            && level(tokens, index + 2).any(|at| keyword(tokens, at) == FOR));
    let is_name = index > 0
        && (matches!(tokens[index - 1].token, Token::Period | Token::Comma)
            || matches!(keyword(tokens, index - 1), SELECT | FROM | JOIN));
    let has_rows = matches!(token(tokens, index + 1), Token::Word(_) | Token::LParen | Token::SingleQuotedString(_))
        && !matches!(keyword(tokens, index + 1), FROM | ON | USING | WHERE | GROUP | JOIN);
    !is_clause
        && !is_name
        && has_rows
        && level(tokens, index + 1).any(|at| matches!(keyword(tokens, at), ON | USING | GROUP))
}

fn pivot(tokens: &mut Vec<TokenWithSpan>, index: usize) {
    const CLAUSES: [Keyword; 10] = [ON, USING, INTO, GROUP, ORDER, LIMIT, OFFSET, UNION, INTERSECT, EXCEPT];
    let mut starts = Vec::from_iter(level(tokens, index + 1).filter(|at| CLAUSES.contains(&keyword(tokens, *at))));
    starts.push(level_end(tokens, index + 1));
    let own = starts.iter().take_while(|at| CLAUSES[..3].contains(&keyword(tokens, **at))).count();
    let clause = |word: Keyword| {
        (0..own)
            .find(|at| keyword(tokens, starts[*at]) == word)
            .map_or(&[][..], |at| &tokens[starts[at] + 1..starts[at + 1]])
    };
    let (mark, arguments, items) = match (keyword(tokens, index), clause(INTO)) {
        (PIVOT, _) => (MARKS[0].1, clause(ON).to_vec(), clause(USING)),
        (_, [_, name, _, values @ ..]) => (
            MARKS[1].1,
            [name.clone()].into_iter().chain(spell(",")).chain(values.iter().cloned()).collect(),
            clause(ON),
        ),
        _ => (MARKS[1].1, spell("name , value").collect(), clause(ON)),
    };
    let items = spell(",").filter(|_| !items.is_empty()).chain(items.iter().cloned());
    let head = Vec::from_iter(
        spell(&format!("SELECT {mark} (")).chain(arguments).chain(spell(")")).chain(items).chain(spell("FROM")),
    );
    tokens.drain(starts[0]..starts[own]);
    tokens.splice(index..=index, head);
}

fn summarize(tokens: &mut Vec<TokenWithSpan>, index: usize) {
    let is_query = matches!(keyword(tokens, index + 1), SELECT | FROM | WITH | VALUES);
    let is_table = !matches!(keyword(tokens, index + 1), DESC | ASC)
        && matches!(token(tokens, index + 2), Token::RParen | Token::Period | Token::LParen);
    let is_within =
        index > 0 && (tokens[index - 1] == Token::LParen || matches!(keyword(tokens, index - 1), AS | EXPLAIN));
    if index == 0
        || (is_within
            && (keyword(tokens, index + 1) == SELECT || (tokens[index - 1] == Token::LParen && (is_query || is_table))))
    {
        let end = level_end(tokens, index + 1);
        tokens.splice(end..end, spell(")"));
        let last = index + usize::from(keyword(tokens, index + 1) == TABLE);
        tokens.splice(
            index..=last,
            spell(&format!("SELECT {} ( ) FROM ({}", MARKS[2].1, if is_query { "" } else { " FROM" })),
        );
    }
}
