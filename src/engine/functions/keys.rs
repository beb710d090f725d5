//! Values that are equal though their bits differ: the two zeros, all NaNs, intervals of one length, and variants.
//!
//! DataFusion compares, hashes and sorts by bits. So a key is first made [`canonical`].

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, make_array, make_comparator};
use arrow::compute::kernels::cmp;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{SortOptions, and_kleene};
use arrow::datatypes::{
    DataType, Float32Type, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
};
use arrow::row::{RowConverter, SortField};
use serde::{Deserialize, Serialize};

use super::calendar::DAY_NANOS;
use super::operand::Operand;
use crate::error::{Result, error};
use crate::format::column::Container;

/// Which of some values is taken. NULLs are left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Pick {
    Coalesce,
    Greatest,
    Least,
}

const NULLS_LAST: SortOptions = SortOptions { descending: false, nulls_first: false };

/// Whether equal values of a type can have different bits.
pub fn has_several_spellings(ty: &DataType) -> bool {
    matches!(ty, DataType::Float32 | DataType::Float64 | DataType::Interval(IntervalUnit::MonthDayNano))
        || is_variant(ty)
        || Container::of_arrow(ty)
            .is_some_and(|(_, children)| children.iter().any(|child| has_several_spellings(child.data_type())))
}

pub fn is_variant(ty: &DataType) -> bool {
    matches!(ty, DataType::Struct(fields) if fields.len() == 2 && *fields == crate::format::variant::fields())
}

/// In nanoseconds, with 30 days to a month.
pub(super) fn length(span: IntervalMonthDayNano) -> i128 {
    (i128::from(span.months) * 30 + i128::from(span.days)) * i128::from(DAY_NANOS) + i128::from(span.nanoseconds)
}

/// The same type, with one spelling of each value. An interval becomes one whose parts compare as lengths do.
pub fn canonical(values: &ArrayRef) -> Result<ArrayRef> {
    Ok(match values.data_type() {
        // Adding zero turns the negative one into the other.
        DataType::Float32 => {
            one_nan(&(Arc::new(values.as_primitive::<Float32Type>().unary::<_, Float32Type>(|float| float + 0.0)) as _))
        }
        DataType::Float64 => {
            one_nan(&(Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(|float| float + 0.0)) as _))
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let spans = values.as_primitive::<IntervalMonthDayNanoType>();
            Arc::new(spans.try_unary::<_, IntervalMonthDayNanoType, crate::error::Error>(|span| {
                let days = i64::from(span.days) + span.nanoseconds.div_euclid(DAY_NANOS);
                let months = i32::try_from(i64::from(span.months) + days.div_euclid(30))
                    .map_err(|_| error!(Invalid, "an interval of {} months is too long to compare", span.months))?;
                Ok(IntervalMonthDayNano::new(
                    months,
                    days.rem_euclid(30) as i32,
                    span.nanoseconds.rem_euclid(DAY_NANOS),
                ))
            })?)
        }
        ty if is_variant(ty) => super::variants::canonical(values)?,
        ty if has_several_spellings(ty) => {
            let data = values.to_data();
            let children = data.child_data().iter().map(|child| Ok(canonical(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => values.clone(),
    })
}

/// A processor makes NaNs with the sign set, which DataFusion would put below all numbers.
pub fn one_nan(values: &ArrayRef) -> ArrayRef {
    crate::format::coerce::with_one_nan(values.clone())
}

/// A NULL within a value comes after all else. DataFusion puts it first in comparisons, and in sorts where NULLs go.
pub fn sort_key(values: &ArrayRef) -> Result<ArrayRef> {
    if is_variant(values.data_type()) {
        return super::variants::sort_key(values);
    }
    let converter = RowConverter::new(vec![SortField::new_with_options(values.data_type().clone(), NULLS_LAST)])?;
    let (offsets, bytes, _) = converter.convert_columns(&[canonical(values)?])?.try_into_binary()?.into_parts();
    Ok(Arc::new(BinaryArray::try_new(offsets, bytes, values.logical_nulls())?))
}

/// DataFusion would evaluate the value once for each bound.
pub fn between(value: &Operand, low: &Operand, high: &Operand) -> Result<ArrayRef> {
    let values = value.each()?;
    Ok(Arc::new(and_kleene(&cmp::gt_eq(&values, low)?, &cmp::lt_eq(&values, high)?)?))
}

pub fn pick(which: Pick, first: &Operand, rest: &[Operand]) -> Result<ArrayRef> {
    rest.iter().try_fold(first.each()?, |best, next| {
        let stays = match which {
            Pick::Coalesce if best.logical_null_count() == 0 => return Ok(best),
            Pick::Coalesce => arrow::compute::is_not_null(&best)?,
            Pick::Greatest | Pick::Least => {
                let options = SortOptions { descending: which == Pick::Greatest, nulls_first: which == Pick::Greatest };
                let next = next.each()?;
                let key = if is_variant(best.data_type()) { sort_key } else { canonical };
                let compare = make_comparator(&key(&best)?, &key(&next)?, options)?;
                let stays = |row| next.is_null(row) || (best.is_valid(row) && compare(row, row).is_le());
                BooleanArray::new((0..best.len()).map(stays).collect(), None)
            }
        };
        Ok(zip(&stays, &best, next)?)
    })
}
