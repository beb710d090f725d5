//! Comparisons, arithmetic and the other operators.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};

use super::Typer;
use super::casts::type_name;
use super::common::{MICROSECONDS, Purpose, is_moment, of_numbers, quoted};
use super::numbers::{self, Digits, Operand};
use crate::engine::functions::{Arithmetic, Op, builtin, kernel};
use crate::engine::optimizer::plans::has_subquery;
use crate::error::{bail, error, sqlstate};
use crate::format::types::LeafType::{self, *};

pub(super) fn is_comparison(op: Operator) -> bool {
    use Operator::*;
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// The items of a row such as `(a, b)`.
pub fn row(expr: &Expr) -> Option<&[Expr]> {
    let Expr::ScalarFunction(call) = expr else { return None };
    (builtin::scalar_name(&call.func) == Some("struct")).then_some(&call.args)
}

/// Joins conditions in a shallow tree.
pub fn balanced(mut terms: Vec<Expr>, op: Operator) -> Expr {
    while terms.len() > 1 {
        let mut level = std::mem::take(&mut terms).into_iter();
        while let Some(left) = level.next() {
            terms.push(level.next().into_iter().fold(left, |left, right| binary_expr(left, op, right)));
        }
    }
    terms.pop().unwrap_or(lit(op == Operator::And))
}

impl Typer<'_> {
    pub fn binary(self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        let arithmetic = match op {
            Operator::Plus => Arithmetic::Add,
            Operator::Minus => Arithmetic::Subtract,
            Operator::Multiply => Arithmetic::Multiply,
            Operator::Divide => Arithmetic::Divide,
            Operator::Modulo => Arithmetic::Remainder,
            Operator::And | Operator::Or => return Ok(binary_expr(self.condition(left)?, op, self.condition(right)?)),
            Operator::StringConcat => return self.concatenation(left, right),
            _ if is_comparison(op) => return self.comparison(left, op, right),
            _ => {
                let (a, b) = (self.field(&left)?, self.field(&right)?);
                // DataFusion gives these a type, and cannot evaluate them.
                if matches!(op, Operator::AtArrow | Operator::ArrowAt | Operator::AtAt) && !a.data_type().is_list() {
                    bail!(Unsupported, "the operator {op} is not supported for {}", type_name(&a));
                }
                return match BinaryTypeCoercer::new(a.data_type(), &op, b.data_type()).get_result_type() {
                    Ok(_) => Ok(binary_expr(left, op, right)),
                    Err(_) => Err(no_operator(&a, &op, &b).into()),
                };
            }
        };
        self.arithmetic(left, arithmetic, right)
    }

    fn comparison(self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        if let (Some(left), Some(right)) = (row(&left), row(&right)) {
            return self.rows(left, op, right);
        }
        for (json, other) in [(&left, &right), (&right, &left)] {
            if let Some(text) =
                quoted(other).filter(|text| matches!(op, Operator::Eq | Operator::NotEq) && !text.is_empty())
                && self.leaf(json)? == Some(Json)
                && !crate::format::json::is_valid(text)
            {
                bail!(Invalid, "'{text:.80}' is compared with JSON, but is none; ->> gives a value as text");
            }
        }
        let is_ordered = matches!(op, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq);
        let mut sides = self.comparable(vec![left, right], is_ordered)?.into_iter();
        Ok(binary_expr(sides.next().unwrap_or_default(), op, sides.next().unwrap_or_default()))
    }

    /// Rows compare item by item, so a NULL in one can leave the answer unknown.
    pub fn rows(self, left: &[Expr], op: Operator, right: &[Expr]) -> Result<Expr> {
        if left.len() != right.len() {
            bail!(Invalid, "a row of {} values is compared with one of {}", left.len(), right.len());
        }
        let compare = |index: usize, op| self.comparison(left[index].clone(), op, right[index].clone());
        let each = || (0..left.len()).map(|index| compare(index, op)).collect::<Result<Vec<_>>>();
        let strictly = match op {
            Operator::Eq | Operator::IsNotDistinctFrom => return Ok(balanced(each()?, Operator::And)),
            Operator::NotEq | Operator::IsDistinctFrom => return Ok(balanced(each()?, Operator::Or)),
            Operator::Lt | Operator::LtEq => Operator::Lt,
            _ => Operator::Gt,
        };
        let last = left.len().saturating_sub(1);
        (0..last).rev().try_fold(compare(last, op)?, |rest, index| {
            Ok(compare(index, strictly)?.or(compare(index, Operator::Eq)?.and(rest)))
        })
    }

    /// DataFusion looks values up by their bits, and mistakes some items for constants.
    pub(super) fn in_list(self, InList { expr, list, negated }: InList) -> Result<Expr> {
        let is_constant = |item: &Expr| {
            !(item.any_column_refs() || item.contains_outer() || item.is_volatile() || has_subquery(item))
        };
        if super::may_be_copied(&expr) && (row(&expr).is_some() || !list.iter().all(is_constant)) {
            let (op, all) = if negated { (Operator::NotEq, Operator::And) } else { (Operator::Eq, Operator::Or) };
            let tests = list.into_iter().map(|item| self.comparison(Expr::clone(&expr), op, item));
            return Ok(balanced(tests.collect::<Result<_>>()?, all));
        }
        let has_case = |item: &Expr| item.exists(|part| Ok(matches!(part, Expr::Case(_)))).unwrap_or(true);
        if list.iter().any(|item| !is_constant(item) && has_case(item)) {
            bail!(Unsupported, "CASE in the list of IN is not supported after a random or very long expression");
        }
        let mut all = self.unify(std::iter::once(*expr).chain(list).collect(), Purpose::Comparison)?;
        let (subject, list) = (all.remove(0), all.into_iter().map(|item| self.key(item)).collect::<Result<Vec<_>>>()?);
        // A float that is left as it is can still prune.
        let is_not_zero = |item: &Expr| {
            item.as_literal()
                .is_some_and(|value| ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| zero != *value))
        };
        let stays = self.ty(&subject)?.is_floating() && list.iter().all(is_not_zero);
        Ok(if stays { subject } else { self.key(subject)? }.in_list(list, negated))
    }

    fn concatenation(self, left: Expr, right: Expr) -> Result<Expr> {
        let types = [self.ty(&left)?, self.ty(&right)?];
        let is_bytes = |ty: &DataType| LeafType::from_arrow(ty) == Some(Blob) || ty.is_list();
        Ok(match types.iter().any(is_bytes) {
            true => binary_expr(left, Operator::StringConcat, right),
            false => balanced(self.texts(vec![left, right])?, Operator::StringConcat),
        })
    }

    pub(super) fn negative(self, operand: Expr) -> Result<Expr> {
        match self.leaf(&operand)? {
            None if self.ty(&operand)?.is_null() => self.to_leaf(operand, Int64),
            // Subtracting would lose the sign of a zero.
            Some(ty) if ty.is_float() => self.arithmetic(self.to_leaf(lit(-1), ty)?, Arithmetic::Multiply, operand),
            Some(UInt64) => self.negative(self.to_leaf(operand, Int128)?),
            Some(ty) if ty.is_number() || ty == Interval => {
                let zero = lit(ScalarValue::new_zero(&ty.arrow())?);
                Ok(Op::Arithmetic(Arithmetic::Subtract).giving(ty).call(vec![zero, self.to_leaf(operand, ty)?]))
            }
            _ => bail!(Invalid, "a value of type {} has no negative", type_name(&*self.field(&operand)?)),
        }
    }

    /// A NULL, a parameter or a quoted literal as the type that suits the other operand.
    fn resolved(self, operand: Expr, op: Arithmetic, other: Option<LeafType>) -> Result<Expr> {
        if quoted(&operand).is_none() && !self.ty(&operand)?.is_null() {
            return Ok(operand);
        }
        let to = match (other, op) {
            (Some(Interval), Arithmetic::Multiply | Arithmetic::Divide) => Float64,
            (Some(ty), Arithmetic::Subtract) if !ty.is_number() && self.to_leaf(operand.clone(), ty).is_ok() => ty,
            (Some(ty), _) if is_moment(ty) || ty.is_time() => Interval,
            (Some(Varchar) | None, _) if quoted(&operand).is_some() => return Ok(operand),
            (Some(Varchar) | None, _) => Int64,
            (Some(ty), _) => ty,
        };
        self.unquoted(operand, &to.arrow())
    }

    pub fn arithmetic(self, left: Expr, op: Arithmetic, right: Expr) -> Result<Expr> {
        use Arithmetic::*;
        let left = self.resolved(left, op, self.leaf(&right)?)?;
        let right = self.resolved(right, op, self.leaf(&left)?)?;
        let [left_field, right_field] = [self.field(&left)?, self.field(&right)?];
        let refusal = || no_operator(&left_field, &op.sign(), &right_field);
        let (a, b) = self.leaf(&left)?.zip(self.leaf(&right)?).ok_or_else(refusal)?;
        let call = |[a, b]: [LeafType; 2], ty: LeafType, left, right| {
            Ok(Op::Arithmetic(op).giving(ty).call(vec![self.to_leaf(left, a)?, self.to_leaf(right, b)?]))
        };
        match (a, op, b) {
            _ if a.is_number() && b.is_number() => {
                let (operands, ty) = self.number_types([(&left, a), (&right, b)], op).ok_or_else(refusal)?;
                call(operands, ty, left, right)
            }
            (Interval, Add | Subtract, Interval) => call([a, b], a, left, right),
            (Interval, Multiply | Divide, _) if b.is_number() => call([a, Float64], a, left, right),
            (Date, Add | Subtract, _) if b.arrow().is_integer() => call([a, Int64], a, left, right),
            (Date, Subtract, Date) => call([a, b], Int64, left, right),
            (Date, Add, _) if b.is_time() => {
                let since_midnight = self.arithmetic(right, Subtract, self.to_leaf(lit("00:00"), b)?)?;
                self.arithmetic(left, Add, since_midnight)
            }
            (_, Add | Subtract, Interval) if let Some(zone) = super::zone::argument(a) => {
                let span = if op == Add { self.to_leaf(right, b)? } else { self.negative(right)? };
                Ok(kernel("shift", a, vec![self.to_leaf(left, a)?, span, zone]))
            }
            (_, Add | Subtract, Interval) if is_moment(a) => call([fine(a), b], fine(a), left, right),
            (_, Add | Subtract, Interval) if a.is_time() => {
                Ok(binary_expr(left, if op == Add { Operator::Plus } else { Operator::Minus }, self.to_leaf(right, b)?))
            }
            (_, Subtract, _) if (is_moment(a) && is_moment(b)) || (a.is_time() && b.is_time()) => {
                Ok(Op::Arithmetic(op)
                    .giving(Interval)
                    .call(self.unify(vec![self.to_leaf(left, a)?, self.to_leaf(right, b)?], Purpose::Value)?))
            }
            (_, Multiply, Interval) if a.is_number() => self.arithmetic(right, op, left),
            (_, Add, _) if (b == Date || a == Interval) && a != b && !is_moment(a) && !b.is_number() => {
                self.arithmetic(right, op, left)
            }
            _ => Err(refusal().into()),
        }
    }

    /// Those of the operands, and that of the result.
    fn number_types(self, operands: [(&Expr, LeafType); 2], op: Arithmetic) -> Option<([LeafType; 2], LeafType)> {
        let [(_, a), (_, b)] = operands;
        let common = LeafType::from_arrow(&of_numbers(a, b, Purpose::Value)?)?;
        match common {
            // Ranks and lengths have this type, and their differences can be negative.
            UInt64 if op == Arithmetic::Subtract => Some(([Int128; 2], Int128)),
            Decimal { .. } => {
                let [left, right] = operands.map(|(expr, ty)| {
                    Digits::of(ty).map(|digits| (Operand::new(digits, expr.as_literal()), digits.decimal()))
                });
                Some(([left?.1, right?.1], numbers::result(op, left?.0, right?.0)))
            }
            _ => Some(([common; 2], common)),
        }
    }
}

/// The type of timestamp in which a moment is computed with.
pub(super) fn fine(moment: LeafType) -> LeafType {
    match moment {
        Date | Timestamp(TimeUnit::Second | TimeUnit::Millisecond) => MICROSECONDS,
        other => other,
    }
}

fn no_operator(
    left: &arrow::datatypes::Field,
    op: &dyn std::fmt::Display,
    right: &arrow::datatypes::Field,
) -> crate::error::Error {
    let [left, right] = [left, right].map(type_name);
    error!(Invalid, "there is no operator {left} {op} {right}; cast one of them").coded(sqlstate::NO_FUNCTION)
}
