//! What an expression means: the type of each part, and the function that computes it.
//!
//! [`Typer::typed`] takes one node whose operands are typed already. It converts them to the types that the node needs,
//! and puts [our own function](crate::engine::functions) in its place where DataFusion's would give another answer.
//! `fee * 0.5` becomes `multiply(fee, 0.5)` on decimals, and `n < '10'` becomes `n < 10`. DataFusion's own coercion then
//! finds nothing left to choose.
//!
//! A session's binder types each node as it makes it, and [`plans`] types what comes by any other way. Typing a node
//! twice changes nothing.

mod aggregates;
mod calls;
mod casts;
mod common;
mod documents;
mod numbers;
mod operators;
pub mod plans;
pub mod zone;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{ExprSchema, Result};
use datafusion::logical_expr::{Between, Case, Expr, ExprSchemable, Like, Operator, binary_expr, lit};

pub use calls::has_leaf;
pub use casts::type_name;
pub use common::{Purpose, quoted};
pub use documents::{type_of, with_leaves};
pub use numbers::number;
pub use operators::{balanced, row};

use crate::engine::functions::{Function, Op};
use crate::error::bail;
use crate::format::types::LeafType;

/// Types expressions over some columns.
#[derive(Clone, Copy)]
pub struct Typer<'a>(pub &'a (dyn ExprSchema + Sync));

pub fn plain_field(ty: DataType) -> FieldRef {
    Arc::new(Field::new("", ty, true))
}

/// Whether an operand can be evaluated twice. A large one would double with each level that copies it.
pub fn may_be_copied(operand: &Expr) -> bool {
    let mut parts = 0;
    let is_unfit = |part: &Expr| {
        parts += 1;
        Ok(parts > 100 || part.is_volatile_node())
    };
    operand.exists(is_unfit).is_ok_and(|is_unfit| !is_unfit)
}

impl Typer<'_> {
    /// Of a typed expression. DataFusion would go through all of it, and spell out each part.
    pub fn field(self, expr: &Expr) -> Result<FieldRef> {
        Ok(match expr {
            Expr::Column(column) => self.0.field_from_column(column)?.clone(),
            Expr::OuterReferenceColumn(field, _) => field.clone(),
            Expr::Alias(alias) => self.field(&alias.expr)?,
            Expr::Literal(value, None) => plain_field(value.data_type()),
            Expr::Cast(cast) => cast.field.clone(),
            Expr::Case(case) if let Some((_, value)) = case.when_then_expr.first() => plain_field(self.ty(value)?),
            Expr::BinaryExpr(binary) if binary.op.is_logic_operator() || operators::is_comparison(binary.op) => {
                plain_field(DataType::Boolean)
            }
            Expr::Not(_) | Expr::InList(_) | Expr::Between(_) => plain_field(DataType::Boolean),
            _ if let Some((Function { ty: Some(ty), .. }, _)) = Function::called_by(expr) => ty.field("", true).into(),
            _ => expr.to_field(self.0)?.1,
        })
    }

    pub fn ty(self, expr: &Expr) -> Result<DataType> {
        Ok(self.field(expr)?.data_type().clone())
    }

    /// `None` for a nested value, and for a bare NULL.
    pub fn leaf(self, expr: &Expr) -> Result<Option<LeafType>> {
        Ok(casts::leaf_of(&*self.field(expr)?))
    }

    /// Types a whole expression, apart from what lies in its subqueries.
    pub fn all_typed(self, expr: Expr) -> Result<Expr> {
        expr.transform_up(|part| self.typed(part).map(Transformed::yes)).data()
    }

    pub fn typed(self, expr: Expr) -> Result<Expr> {
        let test = |operand: Box<Expr>| self.condition(*operand).map(Box::new);
        Ok(match expr {
            Expr::BinaryExpr(binary) => self.binary(*binary.left, binary.op, *binary.right)?,
            Expr::Negative(operand) => self.negative(*operand)?,
            Expr::Cast(cast) => self.cast(*cast.expr, &cast.field)?,
            Expr::TryCast(cast) => self.try_cast(*cast.expr, &cast.field)?,
            Expr::Not(operand) => Expr::Not(test(operand)?),
            Expr::IsTrue(operand) => Expr::IsTrue(test(operand)?),
            Expr::IsFalse(operand) => Expr::IsFalse(test(operand)?),
            Expr::IsNotTrue(operand) => Expr::IsNotTrue(test(operand)?),
            Expr::IsNotFalse(operand) => Expr::IsNotFalse(test(operand)?),
            Expr::Between(between) => self.between(between)?,
            Expr::InList(list) => self.in_list(list)?,
            Expr::Case(case) => self.case(case)?,
            Expr::Like(like) => self.like(like)?,
            Expr::SimilarTo(like) => self.similar_to(like)?,
            Expr::ScalarFunction(call) => self.call(call)?,
            Expr::AggregateFunction(call) => self.aggregate(call)?,
            Expr::WindowFunction(call) => self.window(*call)?,
            other => other,
        })
    }

    /// An expression that decides something. As in DuckDB, a number is true unless it is zero.
    pub fn condition(self, expr: Expr) -> Result<Expr> {
        let field = self.field(&expr)?;
        match casts::leaf_of(&field) {
            Some(LeafType::Boolean | LeafType::Varchar | LeafType::Json | LeafType::Variant) => {}
            ty if field.data_type().is_null() || ty.is_some_and(LeafType::is_number) => {}
            _ => bail!(Invalid, "a condition must be of type BOOLEAN, not {}", casts::type_name(&field)),
        }
        self.coerce(expr, &DataType::Boolean)
    }

    fn between(self, Between { expr, negated, low, high }: Between) -> Result<Expr> {
        if !may_be_copied(&expr) {
            let within = Op::Between.giving(LeafType::Boolean).call(self.comparable(vec![*expr, *low, *high], true)?);
            return Ok(if negated { !within } else { within });
        }
        let (above, below, both) = if negated {
            (Operator::Lt, Operator::Gt, Operator::Or)
        } else {
            (Operator::GtEq, Operator::LtEq, Operator::And)
        };
        Ok(binary_expr(self.binary(Expr::clone(&expr), above, *low)?, both, self.binary(*expr, below, *high)?))
    }

    fn case(self, Case { expr, when_then_expr, else_expr }: Case) -> Result<Expr> {
        let (tests, values): (Vec<_>, Vec<_>) = when_then_expr.into_iter().map(|(test, value)| (*test, *value)).unzip();
        let (subject, tests) = match expr {
            None => (None, tests.into_iter().map(|test| self.condition(test)).collect::<Result<_>>()?),
            Some(subject) => {
                let mut keys = self.keys(std::iter::once(*subject).chain(tests).collect())?;
                (Some(Box::new(keys.remove(0))), keys)
            }
        };
        let mut values =
            self.unify(values.into_iter().chain(else_expr.map(|value| *value)).collect(), Purpose::Value)?;
        let otherwise = values.split_off(tests.len()).pop().map(Box::new);
        let branches = tests.into_iter().zip(values).map(|(test, value)| (test.into(), value.into())).collect();
        Ok(Expr::Case(Case::new(subject, branches, otherwise)))
    }

    fn text(self, expr: Expr) -> Result<Expr> {
        if self.ty(&expr)?.is_string() { Ok(expr) } else { self.coerce(expr, &DataType::Utf8View) }
    }

    /// Values as text to be joined. What is not text yet takes the Arrow type of what is.
    fn texts(self, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
        let types = exprs.iter().map(|expr| self.ty(expr)).collect::<Result<Vec<_>>>()?;
        let to = if types.contains(&DataType::Utf8View) { DataType::Utf8View } else { DataType::Utf8 };
        exprs
            .into_iter()
            .zip(types)
            .map(|(expr, ty)| if ty.is_string() { Ok(expr) } else { self.coerce(expr, &to) })
            .collect()
    }

    /// An untyped parameter is text here.
    fn like(self, like: Like) -> Result<Expr> {
        let operand = |expr: Box<Expr>| {
            if self.ty(&expr)?.is_null() || self.leaf(&expr)? == Some(LeafType::Variant) {
                return self.text(*expr).map(Box::new);
            }
            match self.type_of(&expr)? {
                Some(ty) if !matches!(ty.leaf(), Some(LeafType::Varchar | LeafType::Json | LeafType::Blob)) => {
                    bail!(Invalid, "LIKE takes text, not {}; cast it", casts::type_name(&*self.field(&expr)?))
                }
                _ => Ok(expr),
            }
        };
        Ok(Expr::Like(Like { expr: operand(like.expr)?, pattern: operand(like.pattern)?, ..like }))
    }

    /// As in DuckDB, the pattern is a regular expression for the whole text. DataFusion would look for it anywhere.
    fn similar_to(self, like: Like) -> Result<Expr> {
        let wildcards = like
            .pattern
            .as_literal()
            .and_then(|pattern| pattern.try_as_str()?)
            .is_some_and(|pattern| pattern.contains('%'));
        if like.escape_char.is_some() || wildcards {
            bail!(
                Unsupported,
                "SIMILAR TO takes a regular expression, so % and ESCAPE are not supported; use .* or LIKE"
            );
        }
        let whole = self.binary(
            self.binary(lit("^(?:"), Operator::StringConcat, *like.pattern)?,
            Operator::StringConcat,
            lit(")$"),
        )?;
        Ok(binary_expr(*like.expr, if like.negated { Operator::RegexNotMatch } else { Operator::RegexMatch }, whole))
    }
}
