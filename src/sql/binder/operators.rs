//! Operators, comparisons with several values, patterns and intervals.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{InList, SetComparison, SetQuantifier};
use datafusion::logical_expr::{Expr, Like, Operator, Subquery, binary_expr, lit, when};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Interval, Value};

use super::Scope;
use super::expr::{Operands, bare};
use super::relation::bound;
use super::scope::typer;
use crate::engine::functions::{Arithmetic, kernel, with_backslashes};
use crate::engine::optimizer::typing::balanced;
use crate::engine::optimizer::{self, plans};
use crate::error::{ErrorKind, Result, bail, error};
use crate::format::types::LeafType;

/// A longer chain is made a shallow tree. DataFusion's time for a chain grows with its square.
const LONG_CHAIN: usize = 32;

fn comparison(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        _ => return None,
    })
}

impl Scope<'_> {
    pub(super) async fn binary(&self, left: &ast::Expr, op: &BinaryOperator, right: &ast::Expr) -> Result<Expr> {
        use BinaryOperator::*;
        let arithmetic = match op {
            And | Or => return self.chain(left, op, right).await,
            _ if let Some(op) = comparison(op) => return self.compared(left, op, right).await,
            PGLikeMatch | PGILikeMatch | PGNotLikeMatch | PGNotILikeMatch => {
                let kind =
                    (matches!(op, PGNotLikeMatch | PGNotILikeMatch), matches!(op, PGILikeMatch | PGNotILikeMatch));
                return Ok(typer().typed(self.like(left, kind, right, None).await?)?);
            }
            Plus => Some(Arithmetic::Add),
            Minus => Some(Arithmetic::Subtract),
            Multiply => Some(Arithmetic::Multiply),
            Divide | DuckIntegerDivide => Some(Arithmetic::Divide),
            Modulo => Some(Arithmetic::Remainder),
            _ => None,
        };
        let (mut left, right) = (self.expr(left).await?, self.expr(right).await?);
        // DuckDB's `/` never divides as integers.
        if self.is_stored && *op == Divide && typer().ty(&left).is_ok_and(|ty| ty.is_numeric() && !ty.is_floating()) {
            left = typer().to_leaf(
                left,
                if typer().ty(&right)? == DataType::Float32 { LeafType::Float32 } else { LeafType::Float64 },
            )?;
        }
        match (arithmetic, op) {
            (Some(op), _) => Ok(typer().arithmetic(left, op, right)?),
            (_, Custom(arrow)) if arrow == "->" => {
                self.library_call("json_extract", vec![left, right], &Default::default()).await
            }
            (_, LongArrow) => self.library_call("json_extract_string", vec![left, right], &Default::default()).await,
            (_, PGStartsWith) => Ok(typer().call_named("starts_with", vec![left, right])?),
            (_, BitwiseXor | PGExp) => Ok(typer().call_named("power", vec![left, right])?),
            (_, StringConcat)
                if let Some(list) =
                    [&left, &right].iter().find_map(|side| typer().ty(side).ok().filter(DataType::is_list)) =>
            {
                // A bare NULL is a list here, and in DuckDB leaves none.
                let operand =
                    |side: Expr| if typer().ty(&side)?.is_null() { typer().coerce(side, &list) } else { Ok(side) };
                let are_known = left.clone().is_not_null().and(right.clone().is_not_null());
                let joined = self.operator(op, vec![operand(left)?, operand(right)?])?;
                Ok(if self.is_stored { when(are_known, joined).end()? } else { joined })
            }
            _ => self.operator(op, vec![left, right]),
        }
    }

    fn operator(&self, op: &BinaryOperator, operands: Vec<Expr>) -> Result<Expr> {
        let [left, right] = [0, 1].map(|index| Box::new(ast::Expr::Identifier(Operands::name(index))));
        let types = operands.iter().map(|operand| Ok(optimizer::typing::type_name(&*typer().field(operand)?)));
        let types = types.collect::<Result<Vec<_>>>()?.join(&format!(" {op} "));
        // DataFusion's error would show its own names for the operator and the types.
        self.planned(ast::Expr::BinaryOp { left, op: op.clone(), right }, operands).map_err(|error| {
            match error.kind() {
                ErrorKind::Unsupported => error!(Unsupported, "the operator {op} is not supported"),
                _ => error!(Invalid, "there is no operator {types}").coded(crate::error::sqlstate::NO_FUNCTION),
            }
        })
    }

    async fn chain(&self, mut rest: &ast::Expr, op: &BinaryOperator, last: &ast::Expr) -> Result<Expr> {
        let (mut terms, mut tests) = (vec![last], Vec::new());
        while let ast::Expr::BinaryOp { left, op: own, right } = rest
            && own == op
        {
            terms.push(right);
            rest = left;
        }
        for term in terms.into_iter().chain([rest]).rev() {
            tests.push(typer().condition(self.expr(term).await?)?);
        }
        let op = if *op == BinaryOperator::And { Operator::And } else { Operator::Or };
        Ok(if tests.len() > LONG_CHAIN {
            balanced(tests, op)
        } else {
            tests.into_iter().reduce(|left, right| binary_expr(left, op, right)).unwrap_or_default()
        })
    }

    pub(super) async fn compared(&self, left: &ast::Expr, op: Operator, right: &ast::Expr) -> Result<Expr> {
        if let (ast::Expr::Tuple(items), ast::Expr::Subquery(query)) = (bare(left), bare(right)) {
            // The subquery's one row is taken apart again.
            let rows = self.query(query).await?;
            let row = typer().call_named("struct", rows.shown().map(|column| column.value.clone()).collect())?;
            let row = super::relation::Relation { columns: vec![super::relation::Named::new("row", row)], ..rows }
                .unordered(&self.binder.names)?;
            let row = Expr::ScalarSubquery(plans::subquery(crate::engine::optimizer::once::repeatable(row)));
            let fields = super::star::fields(&row)?.into_iter().flatten().map(|field| field.value);
            return Ok(typer().rows(&self.exprs(items).await?, op, &Vec::from_iter(fields))?);
        }
        Ok(self.typed(binary_expr(self.expr(left).await?, op, self.expr(right).await?))?)
    }

    /// What is compared with the rows of a subquery.
    pub(super) async fn member(&self, value: &ast::Expr, rows: &Subquery) -> Result<Expr> {
        let (value, columns) = (self.expr(value).await?, Vec::from_iter(bound(rows.subquery.schema())));
        let items =
            optimizer::typing::row(&value).filter(|_| columns.len() > 1).unwrap_or(std::slice::from_ref(&value));
        let test = typer().rows(items, Operator::Eq, &columns)?;
        self.context.inferred.iter().try_for_each(|inferred| inferred.note_parts(&test))?;
        Ok(value)
    }

    /// `ANY` or `ALL`, of a subquery or a list.
    pub(super) async fn quantified(
        &self,
        value: &ast::Expr,
        op: &BinaryOperator,
        is_any: bool,
        others: &ast::Expr,
    ) -> Result<Expr> {
        let op = comparison(op).ok_or_else(|| error!(Unsupported, "{op} is not supported with ANY or ALL"))?;
        let quantifier = if is_any { SetQuantifier::Any } else { SetQuantifier::All };
        if let ast::Expr::Subquery(query) = bare(others) {
            let rows = self.subquery(query).await?;
            return Ok(Expr::SetComparison(SetComparison::new(
                self.member(value, &rows).await?.into(),
                rows,
                op,
                quantifier,
            )));
        }
        let (value, mut list) = (self.expr(value).await?, self.expr(others).await?);
        if !typer().ty(&list)?.is_list() {
            list = typer().coerce(list, &DataType::new_list(typer().ty(&value)?, true))?;
        }
        if op != if is_any { Operator::Eq } else { Operator::NotEq } {
            let rows = self.unnested(vec![list.clone()], "element", false, None)?.unordered(&self.binder.names)?;
            let test = Expr::SetComparison(SetComparison::new(value.into(), plans::subquery(rows), op, quantifier));
            return Ok(when(list.is_not_null(), test).end()?);
        }
        let is_member = match super::natives::constant_items(&list)? {
            Some(items) => {
                let items = Vec::from_iter(items.into_iter().map(lit));
                if items.is_empty() {
                    lit(false)
                } else {
                    typer().typed(Expr::InList(InList::new(value.into(), items, false)))?
                }
            }
            _ => {
                let has_null =
                    typer().call_named("array_position", vec![list.clone(), lit(ScalarValue::Null)])?.is_not_null();
                let lacks_value = value.clone().is_null().and(!typer().call_named("empty", vec![list.clone()])?);
                let is_unknown = list.clone().is_null().or(has_null).or(lacks_value);
                typer()
                    .call_named("array_has", vec![list, value])?
                    .is_true()
                    .or(is_unknown.and(lit(ScalarValue::Boolean(None))))
            }
        };
        Ok(if is_any { is_member } else { !is_member })
    }

    /// DataFusion's patterns escape by a backslash, as a session's do unless they say otherwise. Stored ones have no escape.
    pub(super) async fn like(
        &self,
        text: &ast::Expr,
        kind: (bool, bool),
        pattern: &ast::Expr,
        escape: Option<&Value>,
    ) -> Result<Expr> {
        let escape = match escape.map(|given| given.clone().into_string()) {
            None => (!self.is_stored).then_some('\\'),
            Some(given) => escape_of(&given.ok_or_else(|| error!(Invalid, "ESCAPE takes one character in quotes"))?)?,
        };
        like(self.expr(text).await?, kind, self.expr(pattern).await?, escape)
    }

    pub(super) async fn interval(&self, interval: &Interval) -> Result<Expr> {
        let Interval {
            value,
            leading_field,
            leading_precision: None,
            last_field: None,
            fractional_seconds_precision: None,
        } = interval
        else {
            bail!(Unsupported, "{interval} is not supported; give one unit, or write the units within the quotes");
        };
        let value = self.expr(value).await?;
        match leading_field {
            Some(unit) => span_of(value, &unit.to_string()),
            None if typer().ty(&value)?.is_numeric() => span_of(value, "second"),
            None => Ok(typer().to_leaf(value, LeafType::Interval)?),
        }
    }
}

pub(super) fn escape_of(given: &str) -> Result<Option<char>> {
    if given.chars().count() > 1 {
        bail!(Invalid, "ESCAPE takes one character in quotes");
    }
    Ok(given.chars().next())
}

pub(super) fn like(
    text: Expr,
    (is_negated, ignores_case): (bool, bool),
    pattern: Expr,
    escape: Option<char>,
) -> Result<Expr> {
    let pattern = match (pattern.as_literal().and_then(|pattern| pattern.try_as_str()?), escape) {
        (Some(given), _) => lit(with_backslashes(given, escape)?),
        (None, Some('\\')) => pattern,
        (None, _) => {
            let given = [pattern, lit(String::from_iter(escape))].map(|text| typer().to_leaf(text, LeafType::Varchar));
            kernel("like_pattern", LeafType::Varchar, given.into_iter().collect::<Result<_, _>>()?)
        }
    };
    Ok(Expr::Like(Like::new(is_negated, text.into(), pattern.into(), None, ignores_case)))
}

/// An interval of so many of a unit. Only seconds have fractions.
fn span_of(count: Expr, unit: &str) -> Result<Expr> {
    let (one, count) = (
        typer().to_leaf(lit(format!("1 {}", unit.to_lowercase())), LeafType::Interval)?,
        typer().to_leaf(count, LeafType::Float64)?,
    );
    let count = if unit.to_lowercase().trim_end_matches('s').ends_with("second") {
        count
    } else {
        typer().call_named("trunc", vec![count])?
    };
    let span = typer().arithmetic(one, Arithmetic::Multiply, count)?;
    Ok(optimizer::constant(span.clone(), &optimizer::this_moment())?.map_or(span, lit))
}
