//! Numbers that count from 1970, as dates and timestamps.

use arrow::datatypes::TimeUnit;

use crate::error::{Result, bail, error, sqlstate};
use crate::format::coerce::{self, Coercion};
use crate::format::text;
use crate::format::types::LeafType;
use crate::format::value::{Value, in_range, infinity, rescale};

const DAY_NANOS: i128 = 86_400_000_000_000;

pub fn is_moment(ty: LeafType) -> bool {
    ty == LeafType::Date || ty.is_timestamp()
}

/// No unit is guessed: a wrong one gives a time that is valid, and off by a factor of 1,000.
pub fn stated(unit: Option<TimeUnit>, to: LeafType) -> Result<TimeUnit> {
    unit.ok_or_else(|| {
        error!(Invalid, "a number does not fit type {to}; if it counts from 1970, state its unit with with_epoch_unit")
    })
}

/// Only [`Coercion::Lossless`] refuses surplus digits, and a time of day for a date.
pub fn moment(
    (number, from): (Value<'_>, LeafType),
    unit: TimeUnit,
    to: LeafType,
    coercion: Coercion,
) -> Result<Value<'static>> {
    let digits = 9 - LeafType::Timestamp(unit).scale();
    let in_nanos = LeafType::Decimal { precision: 38, scale: digits as u8 };
    let ticks = match coerce::value(number.borrowed(), from, in_nanos, Coercion::Assignment) {
        Ok(Value::Int(nanos)) => of_nanos(nanos, to),
        _ => None,
    };
    let shown = || text::format(&number, from);
    match ticks {
        None => Err(error!(Invalid, "the epoch {} is outside the range of type {to}; is its unit right?", shown())
            .coded(sqlstate::OUT_OF_RANGE)),
        Some((_, false)) if coercion == Coercion::Lossless => {
            bail!(Invalid, "the epoch {} does not fit type {to} without losing digits", shown())
        }
        Some((ticks, _)) => Ok(Value::Int(ticks)),
    }
}

/// An instant as a finite value of a date or timestamp type, and whether that is exact.
pub fn of_nanos(nanos: i128, to: LeafType) -> Option<(i128, bool)> {
    let (ticks, is_exact) = match to {
        LeafType::Date => (nanos.div_euclid(DAY_NANOS), nanos % DAY_NANOS == 0),
        _ => rescale(nanos, 9, to.scale())?,
    };
    (in_range(ticks, to) && infinity(to) != Some(ticks.abs())).then_some((ticks, is_exact))
}
