//! Aggregates that keep one total and a count: sums, averages, and the least or greatest value.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, Int64Array, PrimitiveArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int64Type, IntervalMonthDayNano as Span,
    IntervalMonthDayNanoType as Spans, i256,
};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::Aggregate;
use crate::engine::functions::arithmetic::{Power, fits_wide, overflow, ratio};
use crate::engine::functions::{calendar, keys};
use crate::error::{Error, bail, error};
use crate::format::types::LeafType;

pub trait Either: Accumulator + GroupsAccumulator {}

/// How values of one Arrow type come to a total.
trait Fold: Send + Sync + 'static {
    type Input: ArrowPrimitiveType;
    type Total: ArrowPrimitiveType<Native: From<<Self::Input as ArrowPrimitiveType>::Native>>;
    const EMPTY: Total<Self>;
    /// `None` on overflow.
    fn combine(a: Total<Self>, b: Total<Self>) -> Option<Total<Self>>;
}

type Total<F> = <<F as Fold>::Total as ArrowPrimitiveType>::Native;

macro_rules! folds {
    ($($name:ident: $input:ty => $total:ty, $empty:expr, $combine:expr;)+) => {$(
        struct $name;

        impl Fold for $name {
            type Input = $input;
            type Total = $total;
            const EMPTY: Total<Self> = $empty;

            #[inline]
            fn combine(a: Total<Self>, b: Total<Self>) -> Option<Total<Self>> {
                ($combine)(a, b)
            }
        }
    )+};
}

// NaN is above all numbers, and `min` passes over it.
folds! {
    Integers: Int64Type => Decimal128Type, 0, |a: i128, b| Some(a.wrapping_add(b));
    Decimals: Decimal128Type => Decimal128Type, 0, i128::checked_add;
    Wide: Decimal256Type => Decimal256Type, i256::ZERO, i256::checked_add;
    Doubles: Float64Type => Float64Type, 0.0, |a, b| Some(a + b);
    Intervals: Spans => Spans, Span::ZERO, Span::checked_add;
    LeastFloat: Float32Type => Float32Type, f32::NAN, |a: f32, b| Some(a.min(b));
    LeastDouble: Float64Type => Float64Type, f64::NAN, |a: f64, b| Some(a.min(b));
    GreatestFloat: Float32Type => Float32Type, f32::NEG_INFINITY, |a: f32, b| Some(if a.is_nan() || a >= b { a } else { b });
    GreatestDouble: Float64Type => Float64Type, f64::NEG_INFINITY, |a: f64, b| Some(if a.is_nan() || a >= b { a } else { b });
    Shortest: Spans => Spans, Span::MAX, |a, b| Some(std::cmp::min_by_key(a, b, |span| keys::length(*span)));
    Longest: Spans => Spans, Span::MIN, |a, b| Some(std::cmp::max_by_key(b, a, |span| keys::length(*span)));
}

pub fn total_type(input: &DataType) -> DataType {
    if *input == DataType::Int64 { DataType::Decimal128(38, 0) } else { input.clone() }
}

/// With `slides`, the oldest values can be taken out again.
pub fn new(aggregate: &Aggregate, input: &DataType, slides: bool) -> Result<Box<dyn Either>> {
    use {Aggregate::*, LeafType::*};
    let own = LeafType::of_exact(input).ok_or_else(|| error!(Internal, "{aggregate:?} was given {input}"))?;
    let ty = if let Sum(ty) | Avg(ty) = aggregate { *ty } else { own };
    let shape = Shape { input: input.clone(), ty, slides };
    let fits = move |total: &i128| ty.exact_range().is_some_and(|(least, most)| (least..=most).contains(total));
    let shift = Power::of(ty.scale().saturating_sub(own.scale()));
    Ok(match (aggregate, own) {
        (Sum(_), Int64) => shape.of::<Integers, Int64Type>(|total, _| total.try_into().ok()),
        (Avg(_), Int64) => shape.of::<Integers, Float64Type>(|total, count| Some(total as f64 / count as f64)),
        (Sum(UInt64), Decimal { .. }) => {
            shape.of::<Decimals, arrow::datatypes::UInt64Type>(|total, _| total.try_into().ok())
        }
        (Sum(_), Decimal { .. }) => shape.of::<Decimals, Decimal128Type>(move |total, _| Some(total).filter(fits)),
        (Avg(_), Decimal { .. }) => shape.of::<Decimals, Decimal128Type>(move |total, count| {
            ratio(total, shift, i128::from(count).into()).filter(fits)
        }),
        (Sum(_), Int128) => shape.of::<Wide, Decimal256Type>(|total, _| Some(total).filter(fits_wide)),
        (Sum(_), Float64) => shape.of::<Doubles, Float64Type>(|total, _| Some(total)),
        (Avg(_), Float64) => shape.of::<Doubles, Float64Type>(|total, count| Some(total / count as f64)),
        (Sum(_), Interval) => shape.of::<Intervals, Spans>(|total, _| Some(total)),
        (Avg(_), Interval) => {
            shape.of::<Intervals, Spans>(|total, count| calendar::scaled(total, |part| part / count as f64))
        }
        (Min, Float32) => shape.of::<LeastFloat, Float32Type>(|best, _| Some(best)),
        (Min, Float64) => shape.of::<LeastDouble, Float64Type>(|best, _| Some(best)),
        (Min, Interval) => shape.of::<Shortest, Spans>(|best, _| Some(best)),
        (Max, Float32) => shape.of::<GreatestFloat, Float32Type>(|best, _| Some(best)),
        (Max, Float64) => shape.of::<GreatestDouble, Float64Type>(|best, _| Some(best)),
        (Max, Interval) => shape.of::<Longest, Spans>(|best, _| Some(best)),
        _ => bail!(Internal, "{aggregate:?} was given {input}"),
    })
}

#[derive(Debug)]
struct Shape {
    input: DataType,
    ty: LeafType,
    slides: bool,
}

impl Shape {
    /// `finish` makes a result of a total and its count.
    fn of<F: Fold, O: ArrowPrimitiveType>(
        self,
        finish: impl Fn(Total<F>, i64) -> Option<O::Native> + Send + Sync + 'static,
    ) -> Box<dyn Either> {
        let finish = Box::new(finish);
        Box::new(Folded::<F, O> {
            shape: self,
            finish,
            groups: Vec::new(),
            newer: Vec::new(),
            older: Vec::new(),
            fold: PhantomData,
        })
    }

    fn overflow(&self) -> Error {
        overflow("a sum", self.ty)
    }
}

/// A total, and how many values went into it.
type Tally<F> = (Total<F>, i64);

/// The result for a total and its count, if it is in range.
type Finish<F, Value> = Box<dyn Fn(Total<F>, i64) -> Option<Value> + Send + Sync>;

#[inline]
fn merged<F: Fold>(a: Tally<F>, b: Tally<F>) -> Option<Tally<F>> {
    Some((F::combine(a.0, b.0)?, a.1 + b.1))
}

struct Folded<F: Fold, O: ArrowPrimitiveType> {
    shape: Shape,
    finish: Finish<F, O::Native>,
    /// Without groups there is one.
    groups: Vec<Tally<F>>,
    /// A sliding frame is a queue of two stacks, so that no value is ever subtracted. These rows are in the one group.
    newer: Vec<Tally<F>>,
    /// For each earlier row, the oldest last, the tally of it and those that follow it here.
    older: Vec<Tally<F>>,
    fold: PhantomData<F>,
}

impl<F: Fold, O: ArrowPrimitiveType> Either for Folded<F, O> {}

impl<F: Fold, O: ArrowPrimitiveType> fmt::Debug for Folded<F, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shape.fmt(f)
    }
}

fn primitive<T: ArrowPrimitiveType>(arrays: &[ArrayRef], index: usize) -> Result<&PrimitiveArray<T>> {
    Ok(arrays
        .get(index)
        .and_then(|values| values.as_primitive_opt())
        .ok_or_else(|| error!(Internal, "an aggregate was given another type"))?)
}

/// The rows that have a value and pass the filter. `None` stands for all.
pub fn counted(values: &dyn Array, filter: Option<&BooleanArray>) -> Option<BooleanBuffer> {
    let passed = filter.map(|filter| NullBuffer::union(filter.nulls(), Some(&filter.values().clone().into())));
    NullBuffer::union(values.logical_nulls().as_ref(), passed.flatten().as_ref()).map(NullBuffer::into_inner)
}

impl<F: Fold, O: ArrowPrimitiveType> Folded<F, O> {
    fn add(&mut self, count: usize, each: impl Iterator<Item = (usize, Tally<F>)>) -> Result<()> {
        self.groups.resize(count, (F::EMPTY, 0));
        let (groups, mut fits) = (&mut self.groups[..], true);
        each.for_each(|(group, tally)| match merged::<F>(groups[group], tally) {
            Some(merged) => groups[group] = merged,
            None => fits = false,
        });
        if fits { Ok(()) } else { Err(self.shape.overflow().into()) }
    }

    fn result(&self, (total, count): Tally<F>) -> Result<Option<O::Native>> {
        let finish = || (self.finish)(total, count).ok_or_else(|| self.shape.overflow());
        Ok((count > 0).then(finish).transpose()?)
    }

    fn state_of(&self, tallies: impl Iterator<Item = Tally<F>>) -> Vec<ArrayRef> {
        let (totals, counts): (Vec<_>, Vec<_>) = tallies.unzip();
        let totals = PrimitiveArray::<F::Total>::new(totals.into(), None).with_data_type(total_type(&self.shape.input));
        vec![Arc::new(totals), Arc::new(Int64Array::from(counts))]
    }

    fn only_group(&self) -> Tally<F> {
        self.groups.first().copied().unwrap_or((F::EMPTY, 0))
    }
}

impl<F: Fold, O: ArrowPrimitiveType> GroupsAccumulator for Folded<F, O> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        let values = primitive::<F::Input>(values, 0)?;
        match counted(values, filter) {
            None => {
                self.add(count, groups.iter().zip(values.values()).map(|(group, value)| (*group, ((*value).into(), 1))))
            }
            Some(rows) => self.add(count, rows.set_indices().map(|row| (groups[row], (values.value(row).into(), 1)))),
        }
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        let (totals, counts) =
            (primitive::<F::Total>(states, 0)?.values(), primitive::<Int64Type>(states, 1)?.values());
        self.add(count, groups.iter().copied().zip(totals.iter().copied().zip(counts.iter().copied())))
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let results = emit.take_needed(&mut self.groups).into_iter().map(|tally| self.result(tally));
        let results = results.collect::<Result<PrimitiveArray<O>>>()?.with_data_type(self.shape.ty.arrow());
        Ok(keys::one_nan(&(Arc::new(results) as _)))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let tallies = emit.take_needed(&mut self.groups);
        Ok(self.state_of(tallies.into_iter()))
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let values = primitive::<F::Input>(values, 0)?;
        let rows = counted(values, filter);
        let tally = |(row, value): (usize, &<F::Input as ArrowPrimitiveType>::Native)| match rows
            .as_ref()
            .is_none_or(|rows| rows.value(row))
        {
            true => ((*value).into(), 1),
            false => (F::EMPTY, 0),
        };
        Ok(self.state_of(values.values().iter().enumerate().map(tally)))
    }

    fn size(&self) -> usize {
        (self.groups.capacity() + self.newer.capacity() + self.older.capacity()) * size_of::<Tally<F>>()
    }
}

impl<F: Fold, O: ArrowPrimitiveType> Accumulator for Folded<F, O> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let values = primitive::<F::Input>(values, 0)?;
        if self.shape.slides {
            self.newer.extend(values.iter().map(|value| value.map_or((F::EMPTY, 0), |value| (value.into(), 1))));
        }
        let add = |total, value: <F::Input as ArrowPrimitiveType>::Native| F::combine(total, value.into());
        let total = match values.nulls() {
            None => values.values().iter().copied().try_fold(F::EMPTY, add),
            Some(nulls) => nulls.valid_indices().map(|row| values.value(row)).try_fold(F::EMPTY, add),
        };
        let tally = (total.ok_or_else(|| self.shape.overflow())?, (values.len() - values.null_count()) as i64);
        self.add(1, std::iter::once((0, tally)))
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values.first().map_or(0, |values| values.len()) {
            if self.older.is_empty() {
                let mut tally = (F::EMPTY, 0);
                while let Some(row) = self.newer.pop() {
                    tally = merged::<F>(row, tally).ok_or_else(|| self.shape.overflow())?;
                    self.older.push(tally);
                }
                self.groups.clear();
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.shape.slides
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::merge_batch(self, states, &vec![0; states.first().map_or(0, |totals| totals.len())], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let older = self.older.last().copied().unwrap_or((F::EMPTY, 0));
        let tally = merged::<F>(older, self.only_group()).ok_or_else(|| self.shape.overflow())?;
        Ok(match ScalarValue::new_primitive::<O>(self.result(tally)?, &self.shape.ty.arrow())? {
            ScalarValue::Float64(Some(float)) if float.is_nan() => f64::NAN.into(),
            other => other,
        })
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let state = self.state_of(std::iter::once(self.only_group()));
        state.iter().map(|part| ScalarValue::try_from_array(part, 0)).collect()
    }

    fn size(&self) -> usize {
        size_of_val(self) + GroupsAccumulator::size(self)
    }
}
