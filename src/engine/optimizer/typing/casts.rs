//! Casts. Only those that lose nothing stay DataFusion's: its optimizer takes any cast for one that can be undone.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::{FieldMetadata, Placeholder};
use datafusion::logical_expr::{Cast, Expr, TryCast, cast};

use super::{Typer, plain_field, type_of};
use crate::engine::functions::{Op, convert};
use crate::format::document::Strictness;
use crate::format::types::LeafType;
use crate::format::variant;

/// `None` for a nested type, and for that of a bare NULL.
pub fn leaf_of(field: &Field) -> Option<LeafType> {
    let (ty, named) = (field.data_type(), LeafType::from_field(field));
    match named {
        _ if ty.is_null() => None,
        Some(LeafType::Time | LeafType::TimestampTz) => LeafType::of_exact(ty).or(named),
        // A list's element comes without its extension name.
        _ => named.or(variant::is_storage(ty).then_some(LeafType::Variant)),
    }
}

pub fn type_name(field: &Field) -> String {
    type_of(field).map_or_else(|| field.data_type().to_string().to_ascii_uppercase(), |ty| ty.to_string())
}

/// Whether Arrow's cast is right, and keeps all values apart and in order. Large integers come to one float, which
/// the optimizer knows.
fn is_lossless(from: &DataType, to: &DataType) -> bool {
    let leaves = LeafType::of_exact(from).zip(LeafType::of_exact(to));
    match (from, to) {
        (DataType::Null, _) | (DataType::Float32, DataType::Float64) => true,
        (DataType::Decimal128(precision, scale), DataType::Decimal256(wider, finer)) => {
            scale <= finer && i16::from(*precision) - i16::from(*scale) <= i16::from(*wider) - i16::from(*finer)
        }
        (_, DataType::Decimal256(76, _)) => from.is_integer() || matches!(from, DataType::Decimal256(39, 0)),
        _ if from.is_integer() && to.is_floating() => true,
        _ if from.is_numeric() => leaves.is_some_and(|(from, to)| from.widens_to(to)),
        _ => {
            (from.is_string() && to.is_string())
                || (from.is_binary() && to.is_binary() && !matches!(to, DataType::FixedSizeBinary(_)))
        }
    }
}

pub(super) fn literal(value: ScalarValue, field: &Field) -> Expr {
    Expr::Literal(value, (!field.metadata().is_empty()).then(|| FieldMetadata::from(field.metadata())))
}

impl Typer<'_> {
    /// To an Arrow type, unless the expression has it.
    pub fn coerce(self, expr: Expr, to: &DataType) -> Result<Expr> {
        if self.ty(&expr)? == *to { Ok(expr) } else { self.cast(expr, &plain_field(to.clone())) }
    }

    pub fn to_leaf(self, expr: Expr, to: LeafType) -> Result<Expr> {
        self.coerce(expr, &to.arrow())
    }

    /// A literal is converted at once. A quoted one that does not fit is an error, whether or not a row needs it.
    pub fn cast(self, expr: Expr, to: &FieldRef) -> Result<Expr> {
        let (from, wanted) = (self.field(&expr)?, to.data_type());
        let (leaf, is_plain) = (leaf_of(&from), to.metadata().is_empty());
        match (&expr, type_of(to)) {
            _ if from.data_type() == wanted && leaf == leaf_of(to) => Ok(expr),
            (Expr::Placeholder(parameter), _) if parameter.field.is_none() => {
                Ok(Expr::Placeholder(Placeholder::new_with_field(parameter.id.clone(), Some(to.clone()))))
            }
            (Expr::Literal(value, _), _) if value.is_null() => Ok(literal(ScalarValue::try_from(wanted)?, to)),
            (_, Some(target))
                if (target.arrow() == *wanted || wanted.is_string()) && self.needs_cast(&expr, &target)? =>
            {
                self.coerce(self.special_cast(expr, &target, Strictness::Exact)?, wanted)
            }
            (Expr::Literal(value, _), _) if is_plain && is_lossless(from.data_type(), wanted) => {
                Ok(literal(value.cast_to(wanted)?, to))
            }
            _ if is_plain && is_lossless(from.data_type(), wanted) => Ok(cast(expr, wanted.clone())),
            (Expr::Literal(value, _), Some(target)) if target.arrow() == *wanted => {
                match convert(&value.to_array()?, leaf, &target) {
                    Ok(converted) => Ok(literal(ScalarValue::try_from_array(&converted, 0)?, to)),
                    Err(error) if leaf == Some(LeafType::Varchar) => Err(error.into()),
                    Err(_) => Ok(Op::Cast.giving(target).call(vec![expr])),
                }
            }
            (_, Some(target)) if target.arrow() == *wanted => Ok(Op::Cast.giving(target).call(vec![expr])),
            // Arrow's cast is left with what only relabels a value of ours.
            (_, Some(target))
                if *from.data_type() != target.arrow()
                    && !has_bare_null(wanted)
                    && target.leaf().is_none_or(|leaf| !leaf.is_zoned()) =>
            {
                let ours = self.cast(expr, &target.field("", true).into())?;
                match &ours {
                    Expr::Literal(value, _) => Ok(literal(value.cast_to(wanted)?, to)),
                    _ => Ok(cast(ours, wanted.clone())),
                }
            }
            _ => Ok(Expr::Cast(Cast::new_from_field(expr.into(), to.clone()))),
        }
    }

    pub(super) fn try_cast(self, expr: Expr, to: &FieldRef) -> Result<Expr> {
        match type_of(to) {
            _ if to.metadata().is_empty() && is_lossless(&self.ty(&expr)?, to.data_type()) => self.cast(expr, to),
            Some(target) if self.needs_cast(&expr, &target)? => {
                self.coerce(self.special_cast(expr, &target, Strictness::Lenient)?, to.data_type())
            }
            Some(target) => self.coerce(Op::TryCast.giving(target).call(vec![expr]), to.data_type()),
            None => Ok(Expr::TryCast(TryCast::new_from_field(expr.into(), Arc::clone(to)))),
        }
    }
}

/// As the type of `[]` has.
fn has_bare_null(ty: &DataType) -> bool {
    ty.is_null()
        || crate::format::column::Container::of_arrow(ty)
            .is_some_and(|(_, children)| children.iter().any(|child| has_bare_null(child.data_type())))
}
