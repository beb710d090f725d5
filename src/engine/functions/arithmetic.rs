//! Arithmetic on numbers that is exact or rounded, and fails where the result does not fit its type.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Decimal256Array, Float64Array};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type, i256};
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use super::operand::{Operand, zip};
use super::{calendar, keys};
use crate::error::{Error, Result, bail, error, sqlstate};
use crate::format::types::LeafType;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rounding {
    /// Half away from zero.
    Round,
    Trunc,
    Floor,
    Ceil,
}

impl Arithmetic {
    pub fn sign(self) -> char {
        match self {
            Self::Add => '+',
            Self::Subtract => '-',
            Self::Multiply => '*',
            Self::Divide => '/',
            Self::Remainder => '%',
        }
    }

    /// Why a row has no result.
    pub(super) fn failure(self, left: &Operand, right: &Operand, row: usize, ty: LeafType) -> Error {
        let (left, right) = (left.shown(row), right.shown(row));
        match matches!(self, Self::Divide | Self::Remainder) && right.parse() == Ok(0.0) {
            true => division_by_zero(),
            false => overflow(format_args!("{left} {} {right}", self.sign()), ty),
        }
    }
}

fn division_by_zero() -> Error {
    error!(Invalid, "division by zero").coded(sqlstate::DIVISION_BY_ZERO)
}

/// Names the cast that makes room.
pub(super) fn overflow(what: impl std::fmt::Display, ty: LeafType) -> Error {
    use LeafType::*;
    let advice = match ty {
        Int8 | Int16 | Int32 => "; cast to BIGINT first",
        UInt8 | UInt16 | UInt32 => "; cast to BIGINT first",
        Int64 | UInt64 => "; cast to HUGEINT first",
        Decimal { .. } => "; cast to a DECIMAL with fewer places, or to DOUBLE, first",
        Int128 | UInt128 => "; cast to DOUBLE first",
        _ => "",
    };
    error!(Invalid, "overflow: {what} is out of range for type {ty}{advice}").coded(sqlstate::OUT_OF_RANGE)
}

pub fn evaluate(op: Arithmetic, left: &Operand, right: &Operand, ty: LeafType) -> Result<ArrayRef> {
    let failure = |row| op.failure(left, right, row, ty);
    match left.ty()? {
        own if !own.is_number() => calendar::arithmetic(op, left, right, ty),
        LeafType::Decimal { .. } => {
            let scales = [left.ty()?.scale(), right.ty()?.scale()];
            let values = decimals(op, left.primitive()?, right.primitive()?, scales, ty).map_err(failure)?;
            Ok(Arc::new(values.with_data_type(ty.arrow())))
        }
        own if own.is_wide() => {
            let values: Decimal256Array =
                zip(left.primitive::<Decimal256Type>()?, right.primitive::<Decimal256Type>()?, |a, b| wide(op, a, b))
                    .map_err(failure)?;
            Ok(Arc::new(values.with_data_type(ty.arrow())))
        }
        _ => {
            let kernel = match op {
                Arithmetic::Add => numeric::add,
                Arithmetic::Subtract => numeric::sub,
                Arithmetic::Multiply => numeric::mul,
                Arithmetic::Divide => numeric::div,
                Arithmetic::Remainder => numeric::rem,
            };
            kernel(left, right).map(|values| keys::one_nan(&values)).map_err(|cause| match cause {
                ArrowError::DivideByZero => division_by_zero(),
                ArrowError::ArithmeticOverflow(what) => overflow(what.rsplit(": ").next().unwrap_or_default(), ty),
                other => other.into(),
            })
        }
    }
}

/// Signed and unsigned integers of 128 bits have one Arrow type, so a result may be either.
pub(super) fn fits_wide(value: &i256) -> bool {
    value.to_i128().is_some() || value.to_parts().1 == 0
}

fn wide(op: Arithmetic, a: i256, b: i256) -> Option<i256> {
    match op {
        Arithmetic::Add => a.checked_add(b),
        Arithmetic::Subtract => a.checked_sub(b),
        Arithmetic::Multiply => a.checked_mul(b),
        Arithmetic::Divide => a.checked_div(b),
        Arithmetic::Remainder => a.checked_rem(b),
    }
    .filter(fits_wide)
}

/// A power of ten, in the narrow form too if it has one.
#[derive(Debug, Clone, Copy)]
pub(super) struct Power(Option<i128>, i256);

impl Power {
    pub fn of(exponent: u32) -> Self {
        let power = i256::from_i128(10).wrapping_pow(exponent.min(76));
        Self(power.to_i128(), power)
    }
}

/// Most decimals fit 64 bits, whose product needs no check.
#[inline]
fn product(a: i128, b: i128) -> Option<i128> {
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => Some(i128::from(a) * i128::from(b)),
        _ => a.checked_mul(b),
    }
}

/// `a * b / divisor`, rounded half away from zero.
pub(super) fn ratio(a: i128, b: Power, divisor: Power) -> Option<i128> {
    if let (Some(dividend), Some(divisor)) = (b.0.and_then(|b| product(a, b)), divisor.0) {
        let whole = dividend.checked_div(divisor)?;
        let is_half = (dividend - whole * divisor).unsigned_abs() * 2 >= divisor.unsigned_abs();
        return Some(whole + i128::from(is_half) * dividend.signum() * divisor.signum());
    }
    let (dividend, divisor) = (i256::from_i128(a).checked_mul(b.1)?, divisor.1);
    let (whole, rest) = (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?.wrapping_abs());
    let away = if rest >= divisor.wrapping_abs() - rest { dividend.signum() * divisor.signum() } else { i256::ZERO };
    (whole + away).to_i128()
}

impl From<i128> for Power {
    fn from(factor: i128) -> Self {
        Self(Some(factor), i256::from_i128(factor))
    }
}

fn decimals(
    op: Arithmetic,
    left: &Decimal128Array,
    right: &Decimal128Array,
    [left_scale, right_scale]: [u32; 2],
    ty: LeafType,
) -> Result<Decimal128Array, usize> {
    let (scale, most) = (ty.scale(), ty.exact_range().map_or(0, |(_, most)| most.unsigned_abs()));
    let fits = |value: &i128| value.unsigned_abs() <= most;
    let [left_unit, right_unit] = [left_scale, right_scale].map(|own| 10i128.pow(scale.saturating_sub(own)));
    let aligned = |a, b| product(a, left_unit).zip(product(b, right_unit));
    match op {
        Arithmetic::Add => zip(left, right, |a, b| aligned(a, b).and_then(|(a, b)| a.checked_add(b)).filter(fits)),
        Arithmetic::Subtract => zip(left, right, |a, b| aligned(a, b).and_then(|(a, b)| a.checked_sub(b)).filter(fits)),
        Arithmetic::Remainder => zip(left, right, |a, b| aligned(a, b).and_then(|(a, b)| a.checked_rem(b))),
        Arithmetic::Multiply if scale == left_scale + right_scale => {
            zip(left, right, |a, b| product(a, b).filter(fits))
        }
        Arithmetic::Multiply => {
            let surplus = Power::of(left_scale + right_scale - scale);
            zip(left, right, |a, b| ratio(a, b.into(), surplus).filter(fits))
        }
        Arithmetic::Divide => {
            let shift = Power::of(scale + right_scale - left_scale);
            zip(left, right, |a, b| ratio(a, shift, b.into()).filter(fits))
        }
    }
}

pub fn round(way: Rounding, value: &Operand, places: &Operand, ty: LeafType) -> Result<ArrayRef> {
    let (own, most) = (value.ty()?.scale(), ty.exact_range().map_or(0, |(_, most)| most));
    let surplus = 10i128.pow(own - ty.scale());
    let rounded = |value: i128, places: i64| {
        let dropped = i64::from(own).saturating_sub(places).clamp(0, 39) as u32;
        let Some(unit) = 10i128.checked_pow(dropped) else { return Some(0) };
        let (whole, rest) = (value / unit, value % unit);
        let goes_away = match way {
            Rounding::Round => rest.unsigned_abs() * 2 >= unit.unsigned_abs(),
            Rounding::Trunc => false,
            Rounding::Floor => rest < 0,
            Rounding::Ceil => rest > 0,
        };
        (whole + i128::from(goes_away) * rest.signum()).checked_mul(unit / surplus).filter(|value| value.abs() <= most)
    };
    let values: Decimal128Array = zip(value.primitive::<Decimal128Type>()?, places.primitive::<Int64Type>()?, rounded)
        .map_err(|row| overflow(format_args!("{} when rounded", value.shown(row)), ty))?;
    Ok(Arc::new(values.with_data_type(ty.arrow())))
}

/// A float that is too large to be scaled has no places to lose.
pub fn round_float(way: Rounding, value: &Operand, places: &Operand) -> Result<ArrayRef> {
    let whole = if way == Rounding::Trunc { f64::trunc } else { f64::round };
    let rounded = |value: f64, places: i64| {
        let unit = 10f64.powf(places.unsigned_abs() as f64);
        let rounded = if places < 0 { whole(value / unit) * unit } else { whole(value * unit) / unit };
        let otherwise = if places < 0 && unit.is_infinite() && value.is_finite() { 0.0 } else { value };
        Some(if rounded.is_finite() { rounded } else { otherwise })
    };
    let values: Float64Array = zip(value.primitive::<Float64Type>()?, places.primitive::<Int64Type>()?, rounded)
        .map_err(|_| error!(Internal, "a float could not be rounded"))?;
    Ok(Arc::new(values))
}

/// The floats themselves, unless the named function has no value for one.
pub fn in_domain(name: &str, value: &Operand) -> Result<ArrayRef> {
    let is_outside: fn(&f64) -> bool = match name {
        "sqrt" => |value| *value < 0.0,
        "asin" | "acos" | "atanh" => |value| value.abs() > 1.0,
        "sin" | "cos" | "tan" | "cot" => |value| value.is_infinite(),
        _ => |value| *value <= 0.0,
    };
    let doubles = arrow::compute::cast(&value.values, &DataType::Float64)?;
    if let Some(outside) = doubles.as_primitive::<Float64Type>().iter().flatten().find(is_outside) {
        bail!(Invalid, "{name} has no value for {outside}");
    }
    Ok(value.values.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratios_round_half_away_from_zero_in_both_widths() {
        for shift in [0, 38] {
            let of =
                |a: i128, b: i128| ratio(a, Power::of(shift), Power(None, i256::from_i128(b) * Power::of(shift).1));
            assert_eq!(
                [of(5, 2), of(-5, 2), of(5, -2), of(7, 5), of(1, 0)],
                [Some(3), Some(-3), Some(-3), Some(1), None]
            );
        }
        assert_eq!([5, -5, 4].map(|a| ratio(a, Power::of(0), 10.into())), [Some(1), Some(-1), Some(0)]);
        assert_eq!(ratio(i128::MAX, Power::of(1), 3.into()), None);
    }
}
