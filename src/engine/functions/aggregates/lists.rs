//! Aggregates that need all of a group's values at once: percentiles, and sums and averages of distinct values.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, IntervalMonthDayNanoArray, LargeListArray,
    UInt64Array, make_comparator, new_empty_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, cast, concat, filter, take, try_binary};
use arrow::datatypes::{DataType, Decimal128Type, Field, Float64Type, IntervalMonthDayNanoType};
use arrow::error::ArrowError;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::{Aggregate, folds};
use crate::engine::functions::{calendar, canonical, keys};
use crate::error::error;
use crate::format::types::LeafType;

#[derive(Debug)]
pub struct Lists {
    aggregate: Aggregate,
    is_distinct: bool,
    /// No value is NULL. The first array is there for its type.
    values: Vec<ArrayRef>,
    bytes: usize,
    /// The group of each value.
    groups: Vec<usize>,
    count: usize,
}

/// Values, and the positions among them of each group's.
struct Grouped {
    values: ArrayRef,
    positions: Vec<u64>,
    lengths: Vec<usize>,
}

impl Grouped {
    fn each_mut(&mut self) -> impl Iterator<Item = &mut [u64]> {
        let mut rest = &mut self.positions[..];
        self.lengths.iter().filter_map(move |length| rest.split_off_mut(..*length))
    }

    fn in_order(&self) -> Result<ArrayRef> {
        Ok(take(&self.values, &UInt64Array::from(self.positions.clone()), None)?)
    }

    fn into_lists(self) -> Result<ArrayRef> {
        let (item, values) = (Field::new_list_field(self.values.data_type().clone(), true), self.in_order()?);
        Ok(Arc::new(LargeListArray::try_new(item.into(), OffsetBuffer::from_lengths(self.lengths), values, None)?))
    }

    fn comparator(&self, descending: bool) -> Result<impl Fn(&u64, &u64) -> std::cmp::Ordering + use<>> {
        let keys = canonical(&self.values)?;
        let compare = make_comparator(&keys, &keys, SortOptions { descending, nulls_first: false })?;
        Ok(move |a: &u64, b: &u64| compare(*a as usize, *b as usize))
    }

    fn distinct(mut self) -> Result<Self> {
        let (compare, mut positions, mut lengths) = (self.comparator(false)?, Vec::new(), Vec::new());
        for group in self.each_mut() {
            group.sort_unstable_by(&compare);
            let before = positions.len();
            positions.extend(group.chunk_by(|a, b| compare(a, b).is_eq()).map(|equal| equal[0]));
            lengths.push(positions.len() - before);
        }
        Ok(Self { values: self.values, positions, lengths })
    }

    fn percentiles(mut self, fraction: f64, is_descending: bool, between: Option<LeafType>) -> Result<ArrayRef> {
        let (compare, mut bounds, mut weights) =
            (self.comparator(is_descending)?, [Vec::new(), Vec::new()], Vec::new());
        for group in self.each_mut() {
            let place = match between {
                Some(_) => fraction * group.len().saturating_sub(1) as f64,
                None => ((fraction * group.len() as f64).ceil() - 1.0).max(0.0),
            };
            let found = (!group.is_empty()).then(|| {
                let (_, low, above) = group.select_nth_unstable_by(place as usize, &compare);
                [*low, above.iter().copied().min_by(&compare).filter(|_| place.fract() > 0.0).unwrap_or(*low)]
            });
            (0..2).for_each(|side| bounds[side].push(found.map(|found| found[side])));
            weights.push(place.fract());
        }
        let [low, high] = bounds.map(|positions| take(&self.values, &UInt64Array::from(positions), None));
        match between {
            None => Ok(low?),
            Some(ty) => interpolate(&low?, &high?, &weights, ty),
        }
    }
}

fn interpolate(low: &ArrayRef, high: &ArrayRef, weights: &[f64], ty: LeafType) -> Result<ArrayRef> {
    let too_large = || ArrowError::ArithmeticOverflow(format!("a percentile is out of range for type {ty}"));
    Ok(match ty {
        // Only a median is exact, and its type has a place more for the half.
        LeafType::Decimal { .. } => {
            let (low, high) = (cast(low, &ty.arrow())?, cast(high, &ty.arrow())?);
            let halfway = |low: i128, high: i128| Ok(low.midpoint(high));
            let values: Decimal128Array =
                try_binary(low.as_primitive::<Decimal128Type>(), high.as_primitive::<Decimal128Type>(), halfway)?;
            Arc::new(values.with_data_type(ty.arrow()))
        }
        LeafType::Interval => {
            let pairs = low
                .as_primitive::<IntervalMonthDayNanoType>()
                .iter()
                .zip(high.as_primitive::<IntervalMonthDayNanoType>());
            let value = |((low, high), weight): ((Option<_>, Option<arrow::datatypes::IntervalMonthDayNano>), &f64)| {
                let between = |(low, high): (_, arrow::datatypes::IntervalMonthDayNano)| {
                    calendar::scaled(high.checked_sub(low)?, |part| part * weight)?.checked_add(low)
                };
                low.zip(high).map(|pair| between(pair).ok_or_else(too_large)).transpose()
            };
            Arc::new(pairs.zip(weights).map(value).collect::<Result<IntervalMonthDayNanoArray, _>>()?)
        }
        _ => {
            let (low, high) = (cast(low, &DataType::Float64)?, cast(high, &DataType::Float64)?);
            let pairs = low.as_primitive::<Float64Type>().iter().zip(high.as_primitive::<Float64Type>());
            let value = |((low, high), weight): ((Option<f64>, Option<f64>), &f64)| {
                low.zip(high).map(|(low, high)| if low == high { low } else { low + (high - low) * weight })
            };
            keys::one_nan(&cast(&Float64Array::from_iter(pairs.zip(weights).map(value)), &ty.arrow())?)
        }
    })
}

impl Lists {
    pub fn new(aggregate: &Aggregate, input: &DataType, is_distinct: bool) -> Self {
        Self {
            aggregate: aggregate.clone(),
            is_distinct,
            values: vec![new_empty_array(input)],
            bytes: 0,
            groups: Vec::new(),
            count: 0,
        }
    }

    fn keep(&mut self, values: ArrayRef, groups: impl Iterator<Item = usize>, count: usize) {
        self.bytes += crate::format::batches::array_bytes(&values);
        self.values.push(values);
        self.groups.extend(groups);
        self.count = count;
    }

    /// The first so many groups. A counting sort puts their values together.
    fn grouped(&mut self, count: usize) -> Result<Grouped> {
        let values = concat(&Vec::from_iter(self.values.iter().map(AsRef::as_ref)))?;
        self.values = vec![values.clone()];
        let mut lengths = vec![0; count];
        self.groups.iter().filter(|group| **group < count).for_each(|group| lengths[*group] += 1);
        let mut next: Vec<usize> =
            lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length))).collect();
        let mut positions = vec![0; lengths.iter().sum()];
        for (position, group) in self.groups.iter().enumerate().filter(|(_, group)| **group < count) {
            positions[next[*group]] = position as u64;
            next[*group] += 1;
        }
        let grouped = Grouped { values, positions, lengths };
        if self.is_distinct { grouped.distinct() } else { Ok(grouped) }
    }

    fn take(&mut self, emit: EmitTo) -> Result<Grouped> {
        let count = if let EmitTo::First(count) = emit { count } else { self.count };
        let taken = self.grouped(count)?;
        let rest = filter(&taken.values, &self.groups.iter().map(|group| Some(*group >= count)).collect())?;
        let groups = std::mem::take(&mut self.groups).into_iter().filter_map(|group| group.checked_sub(count));
        (self.values, self.bytes) = (Vec::new(), 0);
        self.keep(rest, groups, self.count - count);
        Ok(taken)
    }

    fn results(&self, grouped: Grouped) -> Result<ArrayRef> {
        if let Aggregate::Percentile { fraction, is_descending, between } = self.aggregate {
            return grouped.percentiles(f64::from_bits(fraction), is_descending, between);
        }
        let mut totals = folds::new(&self.aggregate, grouped.values.data_type(), false)?;
        let groups = Vec::from_iter(repeated(0.., grouped.lengths.iter().copied()));
        GroupsAccumulator::update_batch(&mut *totals, &[grouped.in_order()?], &groups, None, grouped.lengths.len())?;
        GroupsAccumulator::evaluate(&mut *totals, EmitTo::All)
    }
}

pub(super) fn repeated(
    groups: impl Iterator<Item = usize>,
    lengths: impl Iterator<Item = usize>,
) -> impl Iterator<Item = usize> {
    groups.zip(lengths).flat_map(|(group, length)| std::iter::repeat_n(group, length))
}

fn first(arrays: &[ArrayRef]) -> Result<&ArrayRef> {
    Ok(arrays.first().ok_or_else(|| error!(Internal, "an aggregate has no argument"))?)
}

impl GroupsAccumulator for Lists {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        passed: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        let values = first(values)?;
        match folds::counted(values, passed) {
            None => self.keep(values.clone(), groups.iter().copied(), count),
            Some(rows) => {
                self.keep(filter(values, &rows.clone().into())?, rows.set_indices().map(|row| groups[row]), count)
            }
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        let lists =
            first(states)?.as_list_opt::<i64>().ok_or_else(|| error!(Internal, "an aggregate's state is no list"))?;
        let (start, end) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
        self.keep(
            lists.values().slice(start, end - start),
            repeated(groups.iter().copied(), lists.offsets().lengths()),
            count,
        );
        Ok(())
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let grouped = self.take(emit)?;
        self.results(grouped)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.take(emit)?.into_lists()?])
    }

    fn convert_to_state(&self, values: &[ArrayRef], passed: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut alone, rows) = (Self::new(&self.aggregate, first(values)?.data_type(), false), first(values)?.len());
        GroupsAccumulator::update_batch(&mut alone, values, &Vec::from_iter(0..rows), passed, rows)?;
        GroupsAccumulator::state(&mut alone, EmitTo::All)
    }

    fn size(&self) -> usize {
        self.bytes + self.groups.capacity() * size_of::<usize>()
    }
}

impl Accumulator for Lists {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::update_batch(self, values, &vec![0; first(values)?.len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::merge_batch(self, states, &vec![0; first(states)?.len()], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let grouped = self.grouped(1)?;
        ScalarValue::try_from_array(&self.results(grouped)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&self.grouped(1)?.into_lists()?, 0)?])
    }

    fn size(&self) -> usize {
        size_of_val(self) + GroupsAccumulator::size(self)
    }
}
