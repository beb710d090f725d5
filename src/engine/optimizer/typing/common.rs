//! One type for expressions that are compared, or of which one is chosen.

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::type_coercion::binary::{binary_numeric_coercion, comparison_coercion};
use datafusion::logical_expr::{Expr, lit};

use super::casts::{leaf_of, type_name};
use super::numbers::{Digits, number};
use super::{Typer, plain_field};
use crate::engine::functions::{Function, Op, canonical, convert, has_several_spellings};
use crate::error::{error, sqlstate};
use crate::format::column::Container;
use crate::format::types::LeafType::{self, *};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Comparison,
    Value,
}

pub(super) const MICROSECONDS: LeafType = Timestamp(TimeUnit::Microsecond);

pub(super) fn is_moment(ty: LeafType) -> bool {
    ty == Date || ty.is_timestamp()
}

/// The text of a quoted literal, or of a parameter that was given as one. It takes the type that it meets.
pub fn quoted(expr: &Expr) -> Option<&str> {
    if let Expr::Literal(ScalarValue::Utf8(Some(text)), None) = expr { Some(text) } else { None }
}

fn of_leaves(a: LeafType, b: LeafType, purpose: Purpose) -> Option<DataType> {
    let leaf = match (a, b) {
        _ if a == b => a,
        _ if a.is_number() && b.is_number() => return of_numbers(a, b, purpose),
        _ if is_moment(a) && is_moment(b) => match (a.is_zoned() || b.is_zoned(), a.scale().max(b.scale())) {
            (true, 9) => TimestampTzNs,
            (true, _) => TimestampTz,
            _ if a == Date || b.scale() > a.scale() => b,
            _ => a,
        },
        _ if a.is_time() && b.is_time() => std::cmp::max_by_key(a, b, |ty| ty.scale()),
        (Varchar | Json, Varchar | Json) => Varchar,
        // A variant's number keeps its fraction.
        (Variant, other) | (other, Variant) if purpose == Purpose::Comparison && other.exact_range().is_some() => {
            Decimal { precision: 38, scale: 18 }
        }
        (Variant, other) | (other, Variant) => {
            if purpose == Purpose::Value {
                Variant
            } else {
                other
            }
        }
        (Varchar, other) | (other, Varchar) if purpose == Purpose::Value && other.is_number() => Varchar,
        (Varchar, other) | (other, Varchar) => other,
        _ => return None,
    };
    Some(leaf.arrow())
}

pub(super) fn of_numbers(a: LeafType, b: LeafType, purpose: Purpose) -> Option<DataType> {
    let are_plain = [a, b].iter().all(|ty| ty.is_float() || ty.arrow().is_integer());
    if are_plain {
        // No shorter integer holds both UBIGINT and a signed one, and a decimal's quotient would have a fraction.
        let common = binary_numeric_coercion(&a.arrow(), &b.arrow())?;
        return Some(if common.is_decimal() && purpose == Purpose::Value { Int128.arrow() } else { common });
    }
    let (Some(left), Some(right)) = (Digits::of(a), Digits::of(b)) else { return Some(DataType::Float64) };
    let both = Digits { whole: left.whole.max(right.whole), scale: left.scale.max(right.scale) };
    Some(match purpose {
        _ if both.scale == 0 && (a.is_wide() || b.is_wide()) => Int128.arrow(),
        Purpose::Comparison if both.whole + both.scale > 38 => DataType::Decimal256(76, both.scale as i8),
        _ => both.decimal().arrow(),
    })
}

pub(super) fn common_type(a: &DataType, b: &DataType, purpose: Purpose) -> Option<DataType> {
    let leaf = |ty: &DataType| leaf_of(&plain_field(ty.clone()));
    match (Container::of_arrow(a), Container::of_arrow(b)) {
        _ if a == b || b.is_null() => Some(a.clone()),
        _ if a.is_null() => Some(b.clone()),
        _ if let (Some(a), Some(b)) = (leaf(a), leaf(b)) => of_leaves(a, b, purpose),
        (Some((container, ours)), Some((other, theirs))) if container == other && ours.len() == theirs.len() => {
            // A tuple's fields have no names of their own, and go by position.
            let is_tuple =
                |fields: &[arrow::datatypes::FieldRef]| fields.first().is_some_and(|first| first.name() == "c0");
            let (ours, theirs) = if is_tuple(ours) { (theirs, ours) } else { (ours, theirs) };
            let child = |(index, own): (usize, &arrow::datatypes::FieldRef)| {
                let other = match container != Container::Struct || is_tuple(theirs) {
                    true => &theirs[index],
                    false => theirs.iter().find(|other| other.name().eq_ignore_ascii_case(own.name()))?,
                };
                Some(Field::new(own.name(), common_type(own.data_type(), other.data_type(), Purpose::Value)?, true))
            };
            Some(container.arrow(ours.iter().enumerate().map(child).collect::<Option<_>>()?))
        }
        (None, None) => comparison_coercion(a, b),
        _ => None,
    }
}

/// A literal as another type, if that changes nothing about it. A float column takes any number.
pub(super) fn exactly(value: &ScalarValue, to: LeafType) -> Option<ScalarValue> {
    let from = LeafType::of_exact(&value.data_type())?;
    let as_type = |value: &ScalarValue, from, to: LeafType| {
        ScalarValue::try_from_array(&convert(&value.to_array().ok()?, Some(from), &to.into()).ok()?, 0).ok()
    };
    let is_alike = (from.is_number() && to.is_number()) || (is_moment(from) && is_moment(to));
    let is_alike = is_alike && !(super::zone::current().is_some() && crate::format::zones::decides_cast(from, to));
    let converted = is_alike.then(|| as_type(value, from, to))??;
    (to.is_float() || as_type(&converted, to, from)? == *value).then_some(converted)
}

/// The type in which variants are compared with literals of one kind. A scan can read it from a shredded column, and prune by it.
fn type_beside_variant(exprs: &[Expr], types: &[DataType]) -> Option<LeafType> {
    if !types.iter().any(crate::format::variant::is_storage) {
        return None;
    }
    let others = exprs.iter().zip(types).filter(|(_, ty)| !crate::format::variant::is_storage(ty) && !ty.is_null());
    let kind = |(expr, _): (&Expr, _)| match expr.as_literal()?.cast_to(&DataType::Float64) {
        _ if quoted(expr).is_some() => Some(Varchar),
        Ok(ScalarValue::Float64(Some(number)))
            if expr.as_literal()?.data_type().is_numeric() && number.abs() < 2f64.powi(53) =>
        {
            Some(Float64)
        }
        _ => None,
    };
    // A parameter that has no type yet is text.
    let is_open = |(expr, ty): (&Expr, &DataType)| matches!(expr, Expr::Placeholder(_)) && ty.is_null();
    others
        .map(kind)
        .reduce(|a, b| a.filter(|_| a == b))
        .unwrap_or(exprs.iter().zip(types).any(is_open).then_some(Varchar))
}

impl Typer<'_> {
    /// Converts expressions to one type.
    pub fn unify(self, mut exprs: Vec<Expr>, purpose: Purpose) -> Result<Vec<Expr>> {
        let mut types = exprs.iter().map(|expr| self.ty(expr)).collect::<Result<Vec<_>>>()?;
        if types.iter().all(|ty| *ty == types[0]) {
            return Ok(exprs);
        }
        if purpose == Purpose::Comparison
            && let Some(ty) = type_beside_variant(&exprs, &types)
        {
            return exprs.into_iter().map(|expr| self.to_leaf(expr, ty)).collect();
        }
        let common_among = |exprs: &[Expr], types: &[DataType], counts: &dyn Fn(&Expr) -> bool| {
            let mut counted = exprs.iter().zip(types).filter(|(expr, _)| counts(expr)).map(|(_, ty)| ty);
            counted.try_fold(DataType::Null, |common, ty| {
                common_type(&common, ty, purpose).ok_or_else(|| mismatch(&common, ty))
            })
        };
        let met = common_among(&exprs, &types, &|expr| quoted(expr).is_none())?;
        // Some types share their Arrow type with another, and read text in their own way.
        let is_named = |field: &arrow::datatypes::FieldRef| {
            *field.data_type() == met && matches!(leaf_of(field), Some(TimeTz | UInt128))
        };
        let named = exprs.iter().filter_map(|expr| self.field(expr).ok()).find(is_named);
        let subject = common_among(&exprs, &types, &|expr| expr.as_literal().is_none())?;
        let subject = LeafType::of_exact(&subject).filter(|_| purpose == Purpose::Comparison);
        for (expr, ty) in exprs.iter_mut().zip(&mut types).filter(|(expr, _)| expr.as_literal().is_some()) {
            if quoted(expr).is_some() && !met.is_null() {
                let given = std::mem::take(expr);
                *expr = named
                    .as_ref()
                    .map_or_else(|| self.unquoted(given.clone(), &met), |field| self.cast(given.clone(), field))?;
            }
            // A program has no other way than a double to give a parameter with a fraction.
            if let (Some(Decimal { .. }), Some(ScalarValue::Float64(Some(float)))) = (subject, expr.as_literal()) {
                *expr = number(&float.to_string()).map_or_else(|| expr.clone(), lit);
            }
            if let Some(converted) = subject.zip(expr.as_literal()).and_then(|(to, value)| exactly(value, to)) {
                *expr = lit(converted);
            }
            *ty = self.ty(expr)?;
        }
        let common = common_among(&exprs, &types, &|_| true)?;
        exprs.into_iter().map(|expr| self.coerce(expr, &common)).collect()
    }

    /// A quoted literal that meets a type. It keeps digits that the type has no room for.
    pub(super) fn unquoted(self, expr: Expr, met: &DataType) -> Result<Expr> {
        match (leaf_of(&plain_field(met.clone())), quoted(&expr)) {
            (Some(ty), Some(text))
                if ty.is_number()
                    && !ty.is_float()
                    && let Some(value) =
                        number(text.trim()).filter(|_| text.contains(|c: char| c.is_ascii_digit())) =>
            {
                Ok(lit(exactly(&value, ty).unwrap_or(value)))
            }
            (Some(ty @ Timestamp(_)), _) if ty.scale() < 6 => self.to_leaf(expr, MICROSECONDS),
            _ => self.coerce(expr, met),
        }
    }

    /// Converts expressions so that DataFusion's operators compare them rightly. Those take the two zeros for equal.
    pub fn comparable(self, exprs: Vec<Expr>, is_ordered: bool) -> Result<Vec<Expr>> {
        let one = |expr: Expr| match self.ty(&expr)? {
            ty if ty.is_floating() && expr.as_literal().is_none() && !expr.is_volatile() => Ok(expr),
            _ if is_ordered => self.sort_key(expr),
            _ => self.key(expr),
        };
        self.unify(exprs, Purpose::Comparison)?.into_iter().map(one).collect()
    }

    /// Converts expressions so that equal values have equal bits.
    pub(super) fn keys(self, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
        self.unify(exprs, Purpose::Comparison)?.into_iter().map(|expr| self.key(expr)).collect()
    }

    /// An expression whose values have equal bits where this one's are equal.
    pub fn key(self, expr: Expr) -> Result<Expr> {
        Ok(match &expr {
            _ if !has_several_spellings(&self.ty(&expr)?) => expr,
            _ if matches!(Function::called_by(&expr), Some((Function { op: Op::Canonical, .. }, _))) => expr,
            Expr::Literal(value, _) => lit(ScalarValue::try_from_array(&canonical(&value.to_array()?)?, 0)?),
            _ => Op::Canonical.call(vec![expr]),
        })
    }

    /// An expression that DataFusion sorts as this one's values should be.
    pub fn sort_key(self, expr: Expr) -> Result<Expr> {
        if self.ty(&expr)?.is_nested() { Ok(Op::SortKey.giving(Blob).call(vec![expr])) } else { self.key(expr) }
    }
}

fn mismatch(a: &DataType, b: &DataType) -> crate::error::Error {
    let [a, b] = [a, b].map(|ty| type_name(&plain_field(ty.clone())));
    error!(Invalid, "values of types {a} and {b} do not go together; cast one of them").coded(sqlstate::CANNOT_PLAN)
}
