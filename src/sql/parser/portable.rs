//! The syntax that DuckDB's parser is known to read.
//!
//! DuckDB parses every macro and default before it reads any table, so one that it cannot parse keeps it from the whole lake.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Expr, FunctionArgumentClause, FunctionArguments,
    GroupByExpr, JoinOperator, Query, Select, SelectItem, SetExpr, TableFactor, TableWithJoins, UnaryOperator, Value,
    Visit, Visitor,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Source;
use super::parse::{Parsed, keyword};
use crate::error::{Result, bail};

pub fn check(Source(tokens): &Source, parsed: &Parsed) -> Result<()> {
    let query = parsed.query()?;
    let search = || foreign_time_travel(tokens).map(str::to_owned).or_else(|| query.visit(&mut Search).break_value());
    match crate::common::stack::with(parsed.stack, search) {
        Some(form) => bail!(Unsupported, "a macro or a default with {form} would keep DuckDB from reading the lake"),
        None => Ok(()),
    }
}

/// The tree has lost the order of a table's alias and its `AT`.
fn foreign_time_travel(tokens: &[TokenWithSpan]) -> Option<&'static str> {
    let token = |index: usize| tokens.get(index).map_or(&Token::EOF, |token| &token.token);
    let starts = (0..tokens.len()).filter(|at| keyword(tokens, *at) == Keyword::AT && *token(at + 1) == Token::LParen);
    starts.filter(|at| *token(at + 3) == Token::RArrow).find_map(|at| {
        if !matches!(keyword(tokens, at + 2), Keyword::VERSION | Keyword::TIMESTAMP) {
            return Some("AT (TAG ..), which a view can have,");
        }
        let mut depth = 0;
        let end = (at + 1..tokens.len()).find(|index| {
            depth += i32::from(*token(*index) == Token::LParen) - i32::from(*token(*index) == Token::RParen);
            depth == 0
        })?;
        let is_alias =
            keyword(tokens, end + 1) == Keyword::AS || super::reserved::names(tokens).contains_key(&(end + 1));
        is_alias.then_some("an alias after AT (..), and not before it,")
    })
}

/// Stops at the first form that is not known to be read.
struct Search;

fn stop_at_first<const N: usize>(forms: [(bool, &str); N]) -> ControlFlow<String> {
    match forms.into_iter().find(|(is_used, _)| *is_used) {
        Some((_, form)) => ControlFlow::Break(form.to_owned()),
        None => ControlFlow::Continue(()),
    }
}

fn has_foreign_join(table: &TableWithJoins) -> bool {
    use JoinOperator::*;
    table.joins.iter().any(|join| {
        matches!(
            join.join_operator,
            CrossApply | OuterApply | AsOf { .. } | StraightJoin(_) | ArrayJoin | LeftArrayJoin | InnerArrayJoin
        )
    })
}

fn writes(body: &SetExpr) -> bool {
    matches!(body, SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_))
}

impl Visitor for Search {
    type Break = String;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        stop_at_first([
            (writes(&query.body), "a write"),
            (query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties || fetch.percent), "FETCH with TIES or PERCENT"),
            (!query.locks.is_empty() || query.for_clause.is_some(), "a FOR clause"),
            (query.settings.is_some() || query.format_clause.is_some(), "SETTINGS or FORMAT"),
        ])
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<String> {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
        let is_foreign = |item: &SelectItem| match item {
            SelectItem::Wildcard(star) | SelectItem::QualifiedWildcard(_, star) => star.opt_alias.is_some(),
            SelectItem::ExprWithAliases { .. } => true,
            _ => false,
        };
        let arranges = !(select.sort_by.is_empty() && select.cluster_by.is_empty() && select.distribute_by.is_empty());
        stop_at_first([
            (super::queries::marked(select).is_some(), "PIVOT, UNPIVOT or SUMMARIZE"),
            (select.top.is_some(), "TOP"),
            (select.into.is_some(), "INTO"),
            (select.select_modifiers.is_some() || select.value_table_mode.is_some(), "a modifier of SELECT"),
            (select.projection.iter().any(is_foreign), "an alias of several columns"),
            (select.from.iter().any(has_foreign_join), "APPLY or a join of its kind"),
            (!select.lateral_views.is_empty(), "LATERAL VIEW"),
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (!modifiers.is_empty(), "WITH after GROUP BY"),
            (arranges, "SORT BY, CLUSTER BY or DISTRIBUTE BY"),
            (
                select.qualify.is_some() && !select.named_window.is_empty() && !select.window_before_qualify,
                "QUALIFY before WINDOW",
            ),
        ])
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<String> {
        let is_read = match table {
            TableFactor::Table { with_hints, partitions, json_path, index_hints, .. } => {
                with_hints.is_empty() && partitions.is_empty() && json_path.is_none() && index_hints.is_empty()
            }
            TableFactor::Derived { .. } | TableFactor::Function { .. } => true,
            TableFactor::UNNEST { with_offset, .. } => !with_offset,
            TableFactor::NestedJoin { table_with_joins, .. } => !has_foreign_join(table_with_joins),
            _ => false,
        };
        if is_read { ControlFlow::Continue(()) } else { ControlFlow::Break(table.to_string()) }
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<String> {
        if is_read(expr) { ControlFlow::Continue(()) } else { ControlFlow::Break(expr.to_string()) }
    }
}

/// Leaves aside the expressions within it.
fn is_read(expr: &Expr) -> bool {
    use Expr::*;
    match expr {
        Identifier(_) | CompoundIdentifier(_) | CompoundFieldAccess { .. } | Nested(_) | Tuple(_) | Array(_) => true,
        Dictionary(_) | Map(_) | Lambda(_) | Wildcard(_) | QualifiedWildcard(..) | Case { .. } | Collate { .. } => true,
        IsFalse(_) | IsNotFalse(_) | IsTrue(_) | IsNotTrue(_) | IsNull(_) | IsNotNull(_) => true,
        IsUnknown(_) | IsNotUnknown(_) | IsDistinctFrom(..) | IsNotDistinctFrom(..) | Between { .. } => true,
        InList { .. } | InSubquery { .. } | AnyOp { .. } | AllOp { .. } | Exists { .. } | Subquery(_) => true,
        GroupingSets(_) | Cube(_) | Rollup(_) | SimilarTo { .. } | AtTimeZone { .. } => true,
        TypedString(typed) => !typed.uses_odbc_syntax,
        Extract { .. } | Position { .. } | Trim { .. } | Overlay { .. } => true,
        Like { any, .. } | ILike { any, .. } => !any,
        BinaryOp { op, .. } => {
            !matches!(
                op,
                BinaryOperator::Match
                    | BinaryOperator::PGBitwiseXor
                    | BinaryOperator::HashArrow
                    | BinaryOperator::HashLongArrow
                    | BinaryOperator::HashMinus
                    | BinaryOperator::AtQuestion
                    | BinaryOperator::Question
                    | BinaryOperator::QuestionAnd
                    | BinaryOperator::QuestionPipe
                    | BinaryOperator::Overlaps
            ) && !matches!(op, BinaryOperator::Custom(sign) if sign != "->")
        }
        UnaryOp { op, .. } => matches!(op, UnaryOperator::Plus | UnaryOperator::Minus | UnaryOperator::Not),
        Cast { kind, array, format, .. } => *kind != CastKind::SafeCast && !array && format.is_none(),
        Ceil { field, .. } | Floor { field, .. } => {
            matches!(field, CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) | CeilFloorKind::Scale(_))
        }
        Substring { shorthand, special, substring_from, substring_for, .. } => {
            !shorthand || *special || (substring_from.is_none() && substring_for.is_none())
        }
        Interval(interval) => interval.leading_precision.is_none() && interval.fractional_seconds_precision.is_none(),
        Struct { values, fields } => fields.is_empty() && !values.iter().any(|value| matches!(value, Named { .. })),
        Value(value) => matches!(
            value.value,
            self::Value::Number(_, false)
                | self::Value::SingleQuotedString(_)
                | self::Value::Boolean(_)
                | self::Value::Null
        ),
        Function(call) => {
            let is_read = |clause: &FunctionArgumentClause| {
                matches!(clause, FunctionArgumentClause::OrderBy(_) | FunctionArgumentClause::IgnoreOrRespectNulls(_))
            };
            let has_other = matches!(&call.args, FunctionArguments::List(list) if !list.clauses.iter().all(is_read));
            !has_other
                && !call.uses_odbc_syntax
                && call.null_treatment.is_none()
                && call.parameters == FunctionArguments::None
        }
        _ => false,
    }
}
