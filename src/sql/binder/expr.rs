//! Expressions, by their kind of syntax.

use std::convert::Infallible;
use std::ops::ControlFlow;

use arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::{Exists, InList, InSubquery, Placeholder};
use datafusion::logical_expr::{Between, Case, Cast, Expr, Operator, Subquery, TryCast, lit};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, CastKind, Ident, Query, Subscript, UnaryOperator, Value, VisitMut, VisitorMut,
};

use super::scope::typer;
use super::{Scope, deeper, literal};
use crate::engine::optimizer::typing::{self, number};
use crate::engine::optimizer::{self, plans};
use crate::error::{Result, bail, error, sqlstate};
use crate::format::types::LeafType;
use crate::sql::parser::parse::parameter_index;
use crate::sql::parser::types::column_type;

/// Without any brackets around it.
pub(super) fn bare(mut expr: &ast::Expr) -> &ast::Expr {
    while let ast::Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

fn check(expr: &Expr, place: &str, refuses_aggregates: bool) -> Result<()> {
    let mut found = None;
    plans::each_part(expr, &mut |part| {
        found = found.or(match part {
            Expr::AggregateFunction(_) if refuses_aggregates => Some("an aggregate"),
            Expr::WindowFunction(_) => Some("a window function"),
            Expr::Unnest(_) => Some("unnest"),
            _ => None,
        });
        false
    })?;
    found.map_or(Ok(()), |what| Err(error!(Invalid, "{what} cannot be used in {place}").coded(sqlstate::CANNOT_PLAN)))
}

/// Refuses what needs other rows than its own, or makes more.
pub(super) fn check_plain(expr: &Expr, place: &str) -> Result<()> {
    check(expr, place, true)
}

/// The same where an aggregate may stand.
pub(super) fn check_in_row(expr: &Expr, place: &str) -> Result<()> {
    check(expr, place, false)
}

impl Scope<'_> {
    pub fn expr<'s>(&'s self, expr: &'s ast::Expr) -> super::Step<'s, Expr> {
        deeper(async move {
            self.count_expansion()?;
            crate::common::stop::check()?;
            match bare(expr) {
                ast::Expr::Identifier(name) => self.name(std::slice::from_ref(name)).await,
                ast::Expr::CompoundIdentifier(path) => self.name(path).await,
                ast::Expr::Value(value) if let Some(value) = self.value(&value.value)? => Ok(value),
                signed @ ast::Expr::UnaryOp { .. }
                    if let Some(value) = literal::number(signed).and_then(|digits| number(&digits)) =>
                {
                    Ok(lit(value))
                }
                ast::Expr::BinaryOp { left, op, right } => deeper(self.binary(left, op, right)).await,
                ast::Expr::Function(call) => deeper(self.call(call)).await,
                test @ (ast::Expr::InList { .. } | ast::Expr::Case { .. }) => {
                    Ok(self.typed(deeper(self.untyped(test)).await?)?)
                }
                other => Ok(typer().typed(deeper(self.untyped(other)).await?)?),
            }
        })
    }

    pub async fn exprs(&self, exprs: &[ast::Expr]) -> Result<Vec<Expr>> {
        let mut bound = Vec::with_capacity(exprs.len());
        for expr in exprs {
            bound.push(self.expr(expr).await?);
        }
        Ok(bound)
    }

    /// An expression that is computed from one row.
    pub async fn plain(&self, expr: &ast::Expr, place: &str) -> Result<Expr> {
        let expr = self.expr(expr).await?;
        check_plain(&expr, place).map(|()| expr)
    }

    pub async fn condition(&self, test: &ast::Expr, place: &str) -> Result<Expr> {
        Ok(typer().condition(self.plain(test, place).await?)?)
    }

    pub async fn constant(&self, expr: &ast::Expr) -> Result<ScalarValue> {
        self.evaluate(self.expr(expr).await?).await
    }

    /// The value of an expression that names no column.
    pub(super) async fn evaluate(&self, expr: Expr) -> Result<ScalarValue> {
        let (Expr::Literal(value, _), _) = (&expr, check_plain(&expr, "a constant")?) else {
            let needs_plan = |part: &Expr| {
                Ok(plans::subquery_of(part).is_some()
                    || matches!(part, Expr::ScalarFunction(call) if call.func.as_async().is_some()))
            };
            let plan = plans::project(plans::one_row(), vec![expr.clone().alias("value")])?;
            return match &self.context.inferred {
                _ if plans::names_outer(&plan, |column| !plans::has_anywhere(&plan, column)) => {
                    bail!(Unsupported, "a column is not supported where a constant is needed")
                }
                Some(inferred)
                    if plans::any_node(&plan, &mut |node| {
                        plans::any_part(node, |part| matches!(part, Expr::Placeholder(_)))
                    }) =>
                {
                    inferred.note_plan(&plan)?;
                    Ok(ScalarValue::try_from(typer().ty(&expr)?)?)
                }
                _ if expr.exists(needs_plan)? || !crate::engine::runtime::deep::is_shallow(&expr)? => {
                    let batches = self.context.frame(plan)?.collect().await?;
                    let row = batches
                        .iter()
                        .find(|batch| batch.num_rows() == 1)
                        .ok_or_else(|| error!(Internal, "an expression gave no value"))?;
                    Ok(ScalarValue::try_from_array(row.column(0), 0)?)
                }
                _ => Ok(optimizer::evaluate(expr, self.context.state().execution_props())?),
            };
        };
        Ok(value.clone())
    }

    pub(super) async fn name(&self, path: &[Ident]) -> Result<Expr> {
        let (column, fields) = self.resolve(path).await?;
        Ok(fields.iter().try_fold(column.value, |value, field| typer().element(value, lit(field.value.as_str())))?)
    }

    fn value(&self, value: &Value) -> Result<Option<Expr>> {
        Ok(Some(match value {
            Value::Number(digits, _) => {
                lit(number(&digits.replace('_', "")).ok_or_else(|| error!(Invalid, "{digits} is not a number"))?)
            }
            Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) => lit(text.as_str()),
            Value::Boolean(flag) => lit(*flag),
            Value::Null => lit(ScalarValue::Null),
            Value::Placeholder(name) => match self.context.parameters.get(parameter_index(name)?) {
                Some(value) => literal::parameter(value)?,
                None if self.context.inferred.is_some() => {
                    Expr::Placeholder(Placeholder::new_with_field(name.clone(), None))
                }
                None => bail!(Invalid, "the parameter {name} has no value here"),
            },
            _ => return Ok(None),
        }))
    }

    pub(super) async fn subquery(&self, query: &Query) -> Result<Subquery> {
        Ok(plans::subquery(self.query(query).await?.unordered(&self.binder.names)?))
    }

    /// A node whose operands are typed.
    async fn untyped(&self, expr: &ast::Expr) -> Result<Expr> {
        use ast::Expr as Sql;
        let operand = async |operand: &Sql| self.expr(operand).await.map(Box::new);
        Ok(match expr {
            Sql::UnaryOp { op: UnaryOperator::Not, expr } => Expr::Not(operand(expr).await?),
            Sql::UnaryOp { op: UnaryOperator::Minus, expr } => Expr::Negative(operand(expr).await?),
            Sql::IsNull(value) => Expr::IsNull(operand(value).await?),
            Sql::IsNotNull(value) => Expr::IsNotNull(operand(value).await?),
            Sql::IsUnknown(test) => typer().condition(self.expr(test).await?)?.is_null(),
            Sql::IsNotUnknown(test) => typer().condition(self.expr(test).await?)?.is_not_null(),
            Sql::IsTrue(test) => Expr::IsTrue(operand(test).await?),
            Sql::IsFalse(test) => Expr::IsFalse(operand(test).await?),
            Sql::IsNotTrue(test) => Expr::IsNotTrue(operand(test).await?),
            Sql::IsNotFalse(test) => Expr::IsNotFalse(operand(test).await?),
            Sql::IsDistinctFrom(left, right) => self.compared(left, Operator::IsDistinctFrom, right).await?,
            Sql::IsNotDistinctFrom(left, right) => self.compared(left, Operator::IsNotDistinctFrom, right).await?,
            Sql::Between { expr, negated, low, high } => {
                Expr::Between(Between::new(operand(expr).await?, *negated, operand(low).await?, operand(high).await?))
            }
            Sql::InList { expr, list, negated }
                if let [only] = &list[..]
                    && let Sql::Subquery(query) = bare(only) =>
            {
                self.in_subquery(expr, query, *negated).await?
            }
            Sql::InList { expr, list, negated } => {
                Expr::InList(InList::new(operand(expr).await?, self.exprs(list).await?, *negated))
            }
            Sql::Like { negated, any: false, expr: text, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                self.like(
                    text,
                    (*negated, matches!(expr, Sql::ILike { .. })),
                    pattern,
                    escape_char.as_ref().map(|escape| &escape.value),
                )
                .await?
            }
            Sql::Case { operand: subject, conditions, else_result, .. } => {
                let (mut branches, mut ends) = (Vec::new(), [None, None]);
                for (end, given) in ends.iter_mut().zip([subject, else_result]) {
                    if let Some(given) = given {
                        *end = Some(operand(given).await?);
                    }
                }
                for branch in conditions {
                    branches.push((operand(&branch.condition).await?, operand(&branch.result).await?));
                }
                let [subject, otherwise] = ends;
                Expr::Case(Case::new(subject, branches, otherwise))
            }
            Sql::Cast { kind, expr, data_type, array: false, format: None } if let Some(to) = field_of(data_type) => {
                match kind {
                    CastKind::Cast | CastKind::DoubleColon => {
                        Expr::Cast(Cast::new_from_field(operand(expr).await?, to))
                    }
                    CastKind::TryCast | CastKind::SafeCast => {
                        Expr::TryCast(TryCast::new_from_field(operand(expr).await?, to))
                    }
                }
            }
            Sql::TypedString(typed)
                if let (Some(to), Some(text)) = (field_of(&typed.data_type), self.value(&typed.value.value)?) =>
            {
                Expr::Cast(Cast::new_from_field(text.into(), to))
            }
            Sql::Interval(interval) => self.interval(interval).await?,
            Sql::AtTimeZone { timestamp, time_zone } => {
                typer().at_time_zone(self.expr(timestamp).await?, self.expr(time_zone).await?)?
            }
            Sql::Tuple(items) if !items.is_empty() => typer().call_named("struct", self.exprs(items).await?)?,
            Sql::Array(list) => self.builtin("make_array", self.exprs(&list.elem).await?)?,
            Sql::Lambda(lambda) => {
                bail!(Invalid, "{lambda} is a lambda, which cannot stand here; for a JSON path write json_extract")
            }
            Sql::Extract { field, expr, .. }
                if let name @ ("timezone" | "timezone_hour" | "timezone_minute" | "yearweek" | "era" | "julian") =
                    &*field.to_string().to_ascii_lowercase().replace('\'', "") =>
            {
                self.library_call(name, vec![self.expr(expr).await?], &Default::default()).await?
            }
            Sql::CompoundFieldAccess { root, access_chain } => self.accessed(root, access_chain).await?,
            Sql::Subquery(query) => match self.subquery(query).await? {
                query if query.subquery.schema().fields().len() == 1 => Expr::ScalarSubquery(query),
                _ => bail!(Invalid, "a subquery that is used as a value must have one column"),
            },
            Sql::Exists { subquery, negated } => Expr::Exists(Exists::new(self.subquery(subquery).await?, *negated)),
            Sql::InSubquery { expr, subquery, negated } => self.in_subquery(expr, subquery, *negated).await?,
            Sql::AnyOp { left, compare_op, right, .. } => self.quantified(left, compare_op, true, right).await?,
            Sql::AllOp { left, compare_op, right } => self.quantified(left, compare_op, false, right).await?,
            Sql::Value(_)
            | Sql::UnaryOp { .. }
            | Sql::Cast { .. }
            | Sql::TypedString(_)
            | Sql::SimilarTo { .. }
            | Sql::Extract { .. }
            | Sql::Substring { .. }
            | Sql::Trim { .. }
            | Sql::Overlay { .. }
            | Sql::Position { .. }
            | Sql::Floor { .. }
            | Sql::Ceil { .. }
            | Sql::Struct { .. }
            | Sql::Dictionary(_)
            | Sql::Map(_)
            | Sql::JsonAccess { .. } => self.by_datafusion(expr).await?,
            _ => bail!(Unsupported, "this expression is not supported: {expr}"),
        })
    }

    async fn in_subquery(&self, value: &ast::Expr, query: &Query, is_negated: bool) -> Result<Expr> {
        let rows = self.subquery(query).await?;
        Ok(Expr::InSubquery(InSubquery::new(self.member(value, &rows).await?.into(), rows, is_negated)))
    }

    /// Fields, elements and slices of a value.
    async fn accessed(&self, root: &ast::Expr, mut chain: &[AccessExpr]) -> Result<Expr> {
        let last_call = chain.iter().enumerate().rev().find_map(|(index, access)| match access {
            AccessExpr::Dot(ast::Expr::Function(call)) => Some((index, call)),
            _ => None,
        });
        let mut value = match (root, last_call) {
            (_, Some((index, call))) => {
                let call = match root {
                    // The parser takes `main.f(..)[1]` for a field of `main`.
                    ast::Expr::Identifier(first) if index == 0 => ast::Function {
                        name: ast::ObjectName([ast::ObjectName::from(first.clone()).0, call.name.0.clone()].concat()),
                        ..call.clone()
                    },
                    _ => super::calls::with_receiver(
                        call,
                        ast::Expr::CompoundFieldAccess {
                            root: root.clone().into(),
                            access_chain: chain[..index].to_vec(),
                        },
                    ),
                };
                chain = &chain[index + 1..];
                self.call_again(&call).await?
            }
            (ast::Expr::Identifier(first), _) => {
                let mut path = vec![first.clone()];
                while let [AccessExpr::Dot(ast::Expr::Identifier(next)), rest @ ..] = chain {
                    path.push(next.clone());
                    chain = rest;
                }
                self.name(&path).await?
            }
            _ => self.expr(root).await?,
        };
        for access in chain {
            value = match access {
                AccessExpr::Dot(ast::Expr::Identifier(field)) => typer().element(value, lit(field.value.as_str()))?,
                AccessExpr::Dot(index @ ast::Expr::Value(_)) | AccessExpr::Subscript(Subscript::Index { index }) => {
                    typer().element(value, self.expr(index).await?)?
                }
                AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride }) => {
                    let mut arguments = vec![value];
                    for (given, otherwise) in [(lower_bound, 1_i64), (upper_bound, -1), (stride, 1)] {
                        arguments.push(if let Some(given) = given {
                            typer().to_leaf(self.expr(given).await?, LeafType::Int64)?
                        } else {
                            lit(otherwise)
                        });
                    }
                    match (typer().ty(&arguments[0])?.is_string(), stride) {
                        (true, Some(_)) => bail!(Unsupported, "a slice of text is not supported with a step"),
                        (true, None) => {
                            self.library_call("array_slice", arguments[..3].to_vec(), &Default::default()).await?
                        }
                        (false, _) => self.builtin("array_slice", arguments)?,
                    }
                }
                AccessExpr::Dot(other) => bail!(Unsupported, "{other} is not supported after a dot"),
            };
        }
        Ok(value)
    }

    /// Has DataFusion's planner, and any that a host has added to it, read one node. It sees only stand-ins for the operands.
    pub(super) async fn by_datafusion(&self, expr: &ast::Expr) -> Result<Expr> {
        let (mut node, mut operands) = (expr.clone(), Operands::default());
        let ControlFlow::Continue(()) = node.visit(&mut operands);
        self.planned(node, self.exprs(&operands.taken).await?)
    }

    pub(super) fn planned(&self, node: ast::Expr, operands: Vec<Expr>) -> Result<Expr> {
        let field =
            |(index, operand)| Ok(Field::clone(&*typer().field(operand)?).with_name(Operands::name(index).value));
        let schema =
            DFSchema::try_from(Schema::new(operands.iter().enumerate().map(field).collect::<Result<Vec<_>>>()?))?;
        let planned = self
            .context
            .session_state
            .create_logical_expr_from_sql_expr(ast::ExprWithAlias { expr: node, alias: None }, &schema)?;
        let typed = planned.transform_up(|part| {
            match part.try_as_col().and_then(|column| operands.get(schema.maybe_index_of_column(column)?)) {
                Some(operand) => Ok(Transformed::yes(operand.clone())),
                None => self.typed(part.unalias()).map(Transformed::yes),
            }
        });
        Ok(typed.data()?)
    }
}

fn field_of(ty: &ast::DataType) -> Option<FieldRef> {
    Some(match column_type(ty)? {
        known if known.leaf() == Some(LeafType::Varchar) => typing::plain_field(known.arrow()),
        known => known.field("", true).into(),
    })
}

/// Takes the operands out of a node, and leaves a name for each.
#[derive(Default)]
pub(super) struct Operands {
    taken: Vec<ast::Expr>,
    is_within: bool,
}

impl Operands {
    pub fn name(index: usize) -> Ident {
        Ident::new(format!("operand{index}"))
    }
}

impl VisitorMut for Operands {
    type Break = Infallible;

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Infallible> {
        if std::mem::replace(&mut self.is_within, true) && !matches!(expr, ast::Expr::Named { .. }) {
            self.taken.push(std::mem::replace(expr, ast::Expr::Identifier(Self::name(self.taken.len()))));
        }
        ControlFlow::Continue(())
    }
}
