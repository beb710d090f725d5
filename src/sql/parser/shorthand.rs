//! DuckDB's and Delta's shorthands that the parser has no grammar for, spelled out token by token.

use datafusion::sql::sqlparser::ast::{
    AssignmentTarget, Cte, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, MergeAction,
};
use datafusion::sql::sqlparser::keywords::Keyword::*;
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::parse::keyword;
use crate::error::Result;

/// An action of MERGE that names no columns. It is parsed as setting a column of this made-up name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shorthand {
    ByPosition,
    ByName,
    Defaults,
    Nothing,
}

const MARKS: [(Shorthand, &str); 4] = [
    (Shorthand::ByPosition, "_ducklake_internal_by_position"),
    (Shorthand::ByName, "_ducklake_internal_by_name"),
    (Shorthand::Defaults, "_ducklake_internal_defaults"),
    (Shorthand::Nothing, "_ducklake_internal_nothing"),
];
/// `USING (a, b)` is parsed as `ON` a call of this.
const USING_MARK: &str = "_ducklake_internal_using";

impl Shorthand {
    pub fn of(action: &MergeAction) -> Option<Self> {
        let column = match action {
            MergeAction::Update(update)
                if let AssignmentTarget::ColumnName(name) = &update.assignments.first()?.target =>
            {
                name
            }
            MergeAction::Insert(insert) => insert.columns.first()?,
            _ => return None,
        };
        MARKS.iter().find(|(_, mark)| column.to_string() == *mark).map(|(shorthand, _)| *shorthand)
    }

    /// The columns of a MERGE's `USING (..)`.
    pub fn using(on: &Expr) -> Option<Vec<&str>> {
        let Expr::Function(call) = on else { return None };
        let FunctionArguments::List(list) = &call.args else { return None };
        fn name(argument: &FunctionArg) -> Option<&str> {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Identifier(name))) = argument {
                Some(&name.value)
            } else {
                None
            }
        }
        (call.name.to_string() == USING_MARK).then(|| list.args.iter().map(name).collect())?
    }
}

/// The positions of the tokens that are outside all brackets, and of the brackets that open there.
pub fn outermost(tokens: &[TokenWithSpan]) -> impl Iterator<Item = usize> {
    let mut depth = 0;
    (0..tokens.len()).filter(move |index| {
        let before = depth;
        match tokens[*index].token {
            Token::LParen | Token::LBracket | Token::LBrace => depth += 1,
            Token::RParen | Token::RBracket | Token::RBrace => depth -= 1,
            _ => {}
        }
        before == 0
    })
}

/// Takes the alias out of `INSERT INTO t AS alias`. Where the parser reads one, it takes a query's FROM for one too.
pub fn take_insert_alias(tokens: &mut Vec<TokenWithSpan>) -> Option<String> {
    let verb = outermost(tokens).find(|index| matches!(keyword(tokens, *index), INSERT | MERGE | SELECT | CREATE))?;
    let into =
        (verb..verb + 4).find(|index| keyword(tokens, *index) == INTO).filter(|_| keyword(tokens, verb) == INSERT)?;
    let after = (into + 2..tokens.len()).step_by(2).find(|index| tokens[*index] != Token::Period)?;
    let Token::Word(alias) = &tokens.get(after + 1).filter(|_| keyword(tokens, after) == AS)?.token else {
        return None;
    };
    let alias = alias.value.clone();
    tokens.drain(after..after + 2);
    Some(alias)
}

/// Turns the type `STRUCT(a INT)` into `STRUCT<a INT>`, and leaves the function `struct(a, b)` alone.
pub fn bracket_structs(tokens: &mut [TokenWithSpan]) {
    for index in 0..tokens.len() {
        let [_, open, name, ty, ..] = &tokens[index..] else { break };
        if keyword(tokens, index) == STRUCT
            && *open == Token::LParen
            && matches!(name.token, Token::Word(_))
            && super::types::begins_type(&ty.token)
            && !matches!(keyword(tokens, index + 2), NOT | CASE)
        {
            let after = index + 1 + outermost(&tokens[index + 1..]).nth(1).unwrap_or(tokens.len() - index - 1);
            if tokens[after - 1] == Token::RParen {
                (tokens[index + 1].token, tokens[after - 1].token) = (Token::Lt, Token::Gt);
            }
        }
    }
}

/// Tokens for words and punctuation separated by spaces.
pub(super) fn spell(text: &str) -> impl Iterator<Item = TokenWithSpan> {
    text.split(' ')
        .map(|word| match word {
            "(" => Token::LParen,
            ")" => Token::RParen,
            "," => Token::Comma,
            ":" => Token::Colon,
            "=" => Token::Eq,
            "*" => Token::Mul,
            _ => Token::make_keyword(word),
        })
        .map(TokenWithSpan::wrap)
}

pub fn expand(tokens: &mut Vec<TokenWithSpan>) -> Result<()> {
    super::reserved::release(tokens);
    let is_word =
        |index: usize, word: &str| tokens.get(index).is_some_and(|token| token.to_string().eq_ignore_ascii_case(word));
    if matches!(keyword(tokens, 0), DESCRIBE | DESC)
        && is_word(1, "history")
        && tokens.get(2).is_some_and(|next| next.token != Token::Period)
    {
        let name: String = tokens
            .drain(..)
            .skip(2)
            .map(|token| match &token.token {
                Token::Word(word) => crate::format::names::quote(&word.value),
                other => other.to_string(),
            })
            .collect();
        tokens.extend(
            spell("CALL table_history (")
                .chain([TokenWithSpan::wrap(Token::SingleQuotedString(name))])
                .chain(spell(")")),
        );
    }
    if (0..tokens.len())
        .any(|index| keyword(tokens, index) == MERGE && (index == 0 || keyword(tokens, index + 1) == INTO))
    {
        expand_merge(tokens);
    }
    super::lambdas::expand(tokens)?;
    super::queries::expand(tokens)?;
    if (0..tokens.len()).any(|index| keyword(tokens, index) == FROM) {
        add_selects(tokens);
    }
    put_aliases_last(tokens);
    take_materialized(tokens);
    begin_set_operations(tokens);
    bracket_structs(tokens);
    if keyword(tokens, 0) == CREATE {
        name_columns(tokens);
    }
    Ok(())
}

/// Turns DuckDB's `t AS old AT (..)` into `t AT (..) AS old`.
fn put_aliases_last(tokens: &mut [TokenWithSpan]) {
    for at in 3..tokens.len().saturating_sub(3) {
        if keyword(tokens, at) != AT || tokens[at + 1] != Token::LParen || tokens[at + 3] != Token::RArrow {
            continue;
        }
        let columns = (2..at).rev().find(|index| tokens[at - 1] != Token::RParen || tokens[*index] == Token::LParen);
        let Some(alias) = columns.map(|index| index - usize::from(tokens[at - 1] == Token::RParen)) else { continue };
        let start = alias - usize::from(keyword(tokens, alias - 1) == AS);
        let follows_table = start > 1
            && matches!(tokens[start - 1].token, Token::Word(_))
            && !matches!(keyword(tokens, start - 1), FROM | JOIN | USING | INTO | UPDATE | TABLE);
        if follows_table {
            let end = at + 1 + outermost(&tokens[at + 1..]).nth(1).unwrap_or(tokens.len() - at - 1);
            tokens[start..end].rotate_left(at - start);
        }
    }
}

/// Puts `SELECT * FROM` before the first query of `((..) UNION ..)`, which the parser would take for a value.
fn begin_set_operations(tokens: &mut Vec<TokenWithSpan>) {
    let (mut open, mut firsts) = (Vec::new(), Vec::new());
    for (index, token) in tokens.iter().enumerate() {
        match token.token {
            Token::LParen => open.push(index),
            Token::RParen if let Some(start) = open.pop() => {
                let is_query =
                    keyword(tokens, (start..index).find(|next| tokens[*next] != Token::LParen).unwrap_or(index));
                let is_first =
                    start > 0 && tokens[start - 1] == Token::LParen && matches!(is_query, SELECT | WITH | VALUES);
                firsts.extend(
                    (is_first && matches!(keyword(tokens, index + 1), UNION | INTERSECT | EXCEPT)).then_some(start),
                );
            }
            _ => {}
        }
    }
    firsts.sort_unstable();
    for start in firsts.into_iter().rev() {
        tokens.splice(start..start, spell("SELECT * FROM"));
    }
}

/// Takes `[NOT] MATERIALIZED` out of each CTE. Without the NOT, its closing bracket loses its place in the text.
fn take_materialized(tokens: &mut Vec<TokenWithSpan>) {
    for index in (2..tokens.len().saturating_sub(1)).rev() {
        if keyword(tokens, index) != MATERIALIZED || tokens[index + 1] != Token::LParen {
            continue;
        }
        match (keyword(tokens, index - 2), keyword(tokens, index - 1)) {
            (AS, NOT) => drop(tokens.drain(index - 1..=index)),
            (_, AS) => {
                let length = outermost(&tokens[index + 1..]).nth(1).unwrap_or(tokens.len() - index - 1);
                tokens[index + length].span = Span::empty();
                tokens.remove(index);
            }
            _ => {}
        }
    }
}

pub fn is_materialized(named: &Cte) -> bool {
    named.closing_paren_token.0.span == Span::empty()
}

/// Makes a name of a word that begins a column's definition, where the parser would take it for MySQL's index.
fn name_columns(tokens: &mut [TokenWithSpan]) {
    for index in 1..tokens.len().saturating_sub(1) {
        if matches!(tokens[index - 1].token, Token::LParen | Token::Comma)
            && super::types::begins_type(&tokens[index + 1].token)
            && let Token::Word(word) = &mut tokens[index].token
            && matches!(word.keyword, KEY | INDEX | FULLTEXT | SPATIAL)
        {
            word.keyword = NoKeyword;
        }
    }
}

fn expand_merge(tokens: &mut Vec<TokenWithSpan>) {
    let (mut depth, mut usings, mut index, mut clause_inserts) = (0, 0, 0, false);
    while let Some(token) = tokens.get(index) {
        depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        let ahead = |offset: usize| keyword(tokens, index + offset);
        let is_star = |offset: usize| tokens.get(index + offset).is_some_and(|token| token.token == Token::Mul);
        let ends = |offset: usize| index + offset == tokens.len() || ahead(offset) == WHEN;
        match ahead(0) {
            _ if depth > 0 => {}
            USING => {
                usings += 1;
                if usings == 2 {
                    tokens.splice(index..=index, spell(&format!("ON {USING_MARK}")));
                }
            }
            WHEN if matches!((ahead(1), ahead(2)), (MATCHED, _) | (NOT, MATCHED)) => {
                clause_inserts = ahead(1) == NOT && ahead(4) != SOURCE
            }
            THEN => {
                let found = match (ahead(1), ahead(2), ahead(3)) {
                    (DO, NOTHING, _) => Some((Shorthand::Nothing, 2)),
                    (UPDATE | INSERT, BY, NAME) => Some((Shorthand::ByName, 3 + usize::from(is_star(4)))),
                    (UPDATE | INSERT, BY, POSITION) => Some((Shorthand::ByPosition, 3 + usize::from(is_star(4)))),
                    (INSERT, DEFAULT, VALUES) => Some((Shorthand::Defaults, 3)),
                    (UPDATE, SET, _) if is_star(3) => Some((Shorthand::ByPosition, 3)),
                    (INSERT, ..) if is_star(2) => Some((Shorthand::ByPosition, 2)),
                    (UPDATE | INSERT, ..) if ends(2) => Some((Shorthand::ByPosition, 1)),
                    _ => None,
                };
                if let Some((shorthand, length)) = found {
                    let mark = MARKS.iter().find(|(known, _)| *known == shorthand).map_or("", |(_, mark)| mark);
                    let inserts = ahead(1) == INSERT || (ahead(1) == DO && clause_inserts);
                    let action = if inserts {
                        format!("INSERT ( {mark} ) VALUES ( NULL )")
                    } else {
                        format!("UPDATE SET {mark} = NULL")
                    };
                    tokens.splice(index + 1..=index + length, spell(&action));
                }
            }
            _ => {}
        }
        index += 1;
    }
}

/// Whether a FROM follows `UNION DISTINCT` or its like, and not `IS DISTINCT`.
fn begins_side(tokens: &[TokenWithSpan], index: usize, is_taken: bool) -> bool {
    !is_taken && index >= 2 && matches!(keyword(tokens, index - 2), UNION | INTERSECT | EXCEPT)
}

/// Puts `SELECT *` before each FROM that begins a query and has no SELECT after it.
fn add_selects(tokens: &mut Vec<TokenWithSpan>) {
    /// The query, if it is one, inside a pair of parentheses or outside them all.
    #[derive(Default)]
    struct Level {
        /// Whether a FROM here would belong to something that has already begun.
        is_taken: bool,
        bare_from: Option<usize>,
    }
    let (mut levels, mut bare) = (vec![Level::default()], Vec::new());
    for (index, token) in tokens.iter().enumerate() {
        let before = index.checked_sub(1).map(|before| (&tokens[before].token, keyword(tokens, before)));
        match (&token.token, keyword(tokens, index), levels.last_mut()) {
            (Token::LParen, ..) => {
                let may_be_query =
                    matches!(keyword(tokens, index + 1), FROM | WITH) && !matches!(before, Some((_, TRIM)));
                levels.push(Level { is_taken: !may_be_query, bare_from: None });
            }
            (Token::RParen, ..) if index > 0 => bare.extend(levels.pop().and_then(|level| level.bare_from)),
            (Token::VerticalBarRightAngleBracket, _, Some(level)) => bare.extend(level.bare_from.take()),
            (_, UNION | INTERSECT | EXCEPT, Some(level))
                if !matches!(before, Some((Token::Mul | Token::Period, _))) =>
            {
                bare.extend(std::mem::take(level).bare_from);
            }
            (_, SELECT, Some(level)) => *level = Level { is_taken: true, bare_from: None },
            // Anywhere else these words are names.
            (_, DELETE | UPDATE | MERGE | SHOW | COPY, Some(level))
                if matches!(before, None | Some((Token::RParen, _) | (_, EXPLAIN | ANALYZE | VERBOSE))) =>
            {
                level.is_taken = true;
            }
            (_, FROM, Some(level))
                if !level.is_taken && !matches!(before, Some((_, DISTINCT)))
                    || begins_side(tokens, index, level.is_taken) =>
            {
                *level = Level { is_taken: true, bare_from: Some(index) }
            }
            _ => {}
        }
    }
    bare.extend(levels.into_iter().filter_map(|level| level.bare_from));
    bare.sort_unstable();
    for index in bare.into_iter().rev() {
        tokens.splice(index..index, spell("SELECT *"));
    }
}
