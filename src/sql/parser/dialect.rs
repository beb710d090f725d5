//! The grammar: DataFusion's default one, with time travel and some of DuckDB's conveniences.

use std::any::TypeId;
use std::cell::Cell;

use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, UnaryOperator};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword::{self, DISTINCT, FROM, IN, INTERVAL, IS, NOT, ON};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token};

thread_local! {
    /// How many more expressions the parser may begin, and the furthest that it has got. After a mistake it
    /// tries each enclosing `CAST` or `ARRAY` again as a function, which doubles its work at each level.
    static TRIES: Cell<(usize, Location)> = const { Cell::new((usize::MAX, Location { line: 0, column: 0 })) };
}

/// Runs a parser of so many tokens, which then gives up long before its retries take seconds.
pub fn within_reason<T>(tokens: usize, parse: impl FnOnce() -> T) -> T {
    let outer = TRIES.replace((20_000 + 16 * tokens, Location::empty()));
    let parsed = parse();
    TRIES.set(outer);
    parsed
}

/// `IN ((query), other)`, whose first item the parser would take for all of a subquery.
fn list_in_brackets(parser: &mut Parser, left: &Expr) -> Result<Option<Expr>, ParserError> {
    parser.maybe_parse(|parser| {
        let negated = parser.parse_keyword(NOT);
        if parser.parse_keyword(IN) && parser.consume_token(&Token::LParen) && *parser.peek_token_ref() == Token::LParen
        {
            let list = parser.parse_comma_separated(Parser::parse_expr)?;
            if list.len() > 1 && parser.consume_token(&Token::RParen) {
                return Ok(Expr::InList { expr: left.clone().into(), list, negated });
            }
        }
        Err(ParserError::ParserError(String::new()))
    })
}

/// Whether `**` comes next.
fn is_power(parser: &Parser) -> bool {
    *parser.peek_token_ref() == Token::Mul && *parser.peek_nth_token_ref(1) == Token::Mul
}

/// DuckDB's `value IN list`, without brackets, which is `contains(list, value)`.
fn in_a_list(parser: &mut Parser, value: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
    let is_negated = parser.peek_keyword(NOT);
    let is_list = match &parser.peek_nth_token_ref(1 + usize::from(is_negated)).token {
        Token::Word(word) => word.keyword != Keyword::UNNEST,
        other => matches!(other, Token::LBracket | Token::Placeholder(_)),
    };
    if !is_list || !parser.parse_keywords(&[NOT, IN][usize::from(!is_negated)..]) {
        return None;
    }
    Some(parser.parse_subexpr(precedence).map(|list| {
        let args = [list, value.clone()].map(|argument| ast::FunctionArg::Unnamed(argument.into())).into();
        let test = Expr::Function(ast::Function {
            name: ast::Ident::new("contains").into(),
            args: ast::FunctionArguments::List(ast::FunctionArgumentList {
                args,
                duplicate_treatment: None,
                clauses: Vec::new(),
            }),
            parameters: ast::FunctionArguments::None,
            uses_odbc_syntax: false,
            filter: None,
            null_treatment: None,
            over: None,
            within_group: Vec::new(),
        });
        if is_negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: test.into() } } else { test }
    }))
}

/// Whether the word `INTERVAL`, which comes next, is no column's name.
fn begins_interval(parser: &Parser) -> bool {
    let is_unit = |token: &Token| matches!(token, Token::Word(word) if crate::engine::functions::Part::named(&word.value).is_some());
    let [_, first, second, third] = parser.peek_tokens();
    match first {
        Token::SingleQuotedString(_) | Token::Number(..) | Token::Placeholder(_) | Token::LParen => true,
        Token::Minus | Token::Plus => is_unit(&third) || second == Token::LParen,
        Token::Word(word) if matches!(word.keyword, Keyword::AS | FROM | Keyword::AND | Keyword::OR | IN) => false,
        Token::Word(_) => is_unit(&second) || second == Token::LParen || second == Token::Period,
        _ => false,
    }
}

#[derive(Debug)]
pub struct LakeDialect;

macro_rules! enable {
    ($($feature:ident)+) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )+};
}

impl Dialect for LakeDialect {
    /// The parser asks for a dialect's type in places where it has no method.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_identifier_start(&self, c: char) -> bool {
        GenericDialect.is_identifier_start(c)
    }

    fn is_identifier_part(&self, c: char) -> bool {
        GenericDialect.is_identifier_part(c)
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        GenericDialect.is_delimited_identifier_start(c)
    }

    /// `ON CONFLICT` may follow a query's last item.
    fn is_column_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        *keyword != ON && GenericDialect.is_column_alias(keyword, parser)
    }

    /// As in DuckDB and PostgreSQL, where `^` is a power, the other operators share a level below all arithmetic, and
    /// `BETWEEN`, `IN` and `LIKE` come before a comparison.
    fn prec_value(&self, level: Precedence) -> u8 {
        match level {
            Precedence::Caret => 41,
            Precedence::AtTz => 42,
            Precedence::Ampersand | Precedence::Xor | Precedence::PgOther => {
                GenericDialect.prec_value(Precedence::Pipe)
            }
            Precedence::Like => GenericDialect.prec_value(Precedence::Between),
            Precedence::Eq => 18,
            other => GenericDialect.prec_value(other),
        }
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        use Token::*;
        let is_other = matches!(
            parser.peek_token_ref().token,
            StringConcat
                | ShiftLeft
                | ShiftRight
                | Tilde
                | TildeAsterisk
                | ExclamationMarkTilde
                | ExclamationMarkTildeAsterisk
                | DoubleTilde
                | DoubleTildeAsterisk
                | ExclamationMarkDoubleTilde
                | ExclamationMarkDoubleTildeAsterisk
        );
        let level = if is_power(parser) { Some(Precedence::Caret) } else { is_other.then_some(Precedence::Pipe) };
        level.map(|level| Ok(self.prec_value(level)))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let (left, furthest) = TRIES.get();
        let furthest = furthest.max(parser.peek_token_ref().span.start);
        TRIES.set((left.saturating_sub(1), furthest));
        if left == 0 {
            return Some(Err(ParserError::ParserError(format!("the statement is malformed{furthest}, or soon after"))));
        }
        if parser.peek_keyword(INTERVAL) && !begins_interval(parser) {
            return Some(parser.parse_identifier().map(Expr::Identifier));
        }
        // A sign comes before a power.
        let negated = |operand| Expr::UnaryOp { op: UnaryOperator::Minus, expr: Box::new(operand) };
        parser
            .consume_token(&Token::Minus)
            .then(|| parser.parse_subexpr(self.prec_value(Precedence::AtTz)).map(negated))
    }

    /// The parser would take all that follows `IS DISTINCT FROM` for its operand, AND and OR included.
    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        let test: fn(_, _) -> _ = if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            Expr::IsNotDistinctFrom
        } else if is_power(parser) {
            parser.advance_token();
            parser.advance_token();
            |left, right| Expr::BinaryOp { left, op: BinaryOperator::PGExp, right }
        } else if let Some(test) = in_a_list(parser, left, precedence) {
            return Some(test);
        } else {
            return list_in_brackets(parser, left).transpose();
        };
        Some(parser.parse_subexpr(precedence).map(|right| test(left.clone().into(), right.into())))
    }

    // The generic dialect's features, less those that DataFusion would parse and then ignore.
    enable! {
        allow_extract_custom allow_extract_single_quotes support_map_literal_syntax
        supports_array_typedef_with_brackets supports_bitwise_shift_operators supports_comma_separated_trim
        supports_dictionary_syntax supports_empty_projections supports_explain_with_utility_options
        supports_extract_comma_syntax supports_filter_during_aggregation supports_from_first_select
        supports_group_by_expr supports_left_associative_joins_without_parens supports_limit_comma
        supports_named_fn_args_with_assignment_operator supports_nested_comments supports_parens_around_table_factor
        supports_pipe_operator supports_projection_trailing_commas supports_select_wildcard_except
        supports_select_wildcard_exclude supports_select_wildcard_replace supports_string_escape_constant
        supports_struct_literal supports_values_as_table_factor supports_window_clause_named_window_reference
        supports_window_function_null_treatment_arg
    }

    enable! {
        supports_table_versioning supports_lambda_functions supports_order_by_all
        supports_select_wildcard_rename supports_column_definition_trailing_commas supports_numeric_literal_underscores
    }
}
