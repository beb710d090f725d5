//! `arg_min` and `arg_max`: the value of each group's row with the least or the greatest key.
//!
//! Of rows with equal keys the least value wins, so that their order decides nothing. Keys and values are kept in Arrow's
//! row format, whose bytes compare as they do.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, BooleanArray, UInt64Array, make_comparator};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::folds::counted;
use crate::error::bail;

const NULLS_LAST: SortOptions = SortOptions { descending: false, nulls_first: false };
const NONE: usize = usize::MAX;

pub struct Best {
    keys: RowConverter,
    values: RowConverter,
    /// Each group's key and value. Both are empty until it has a row.
    groups: Vec<[Vec<u8>; 2]>,
    /// While a batch is read, each group's best row in it.
    leaders: Vec<usize>,
    bytes: usize,
}

impl Best {
    pub fn new(value: &DataType, key: &DataType, is_greatest: bool) -> Result<Self> {
        let converter = |ty: &DataType, descending| {
            RowConverter::new(vec![SortField::new_with_options(ty.clone(), SortOptions { descending, ..NULLS_LAST })])
        };
        Ok(Self {
            keys: converter(key, is_greatest)?,
            values: converter(value, false)?,
            groups: Vec::new(),
            leaders: Vec::new(),
            bytes: 0,
        })
    }

    fn offer(&mut self, group: usize, offered: [&[u8]; 2]) {
        let known = &mut self.groups[group];
        if known[0].is_empty() || offered < [&known[0][..], &known[1][..]] {
            for (known, offered) in known.iter_mut().zip(offered) {
                self.bytes -= known.capacity();
                offered.clone_into(known);
                self.bytes += known.capacity();
            }
        }
    }

    /// The keys and the values.
    fn take(&mut self, emit: EmitTo) -> [BinaryArray; 2] {
        let taken = emit.take_needed(&mut self.groups);
        self.bytes -= taken.iter().flatten().map(Vec::capacity).sum::<usize>();
        [0, 1].map(|part| taken.iter().map(|group| Some(&group[part]).filter(|bytes| !bytes.is_empty())).collect())
    }
}

impl GroupsAccumulator for Best {
    fn update_batch(
        &mut self,
        given: &[ArrayRef],
        groups: &[usize],
        passed: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        let [values, keys] = given else { bail!(Internal, "arg_max takes a value and a key") };
        self.groups.resize(count, Default::default());
        self.leaders.resize(count.max(self.leaders.len()), NONE);
        let (is_counted, keys) = (counted(keys, passed), self.keys.convert_columns(std::slice::from_ref(keys))?);
        let (compare, mut led) = (make_comparator(values, values, NULLS_LAST)?, Vec::new());
        for (row, group) in
            groups.iter().enumerate().filter(|(row, _)| is_counted.as_ref().is_none_or(|rows| rows.value(*row)))
        {
            match &mut self.leaders[*group] {
                leader @ &mut NONE => {
                    let known = &self.groups[*group][0];
                    if known.is_empty() || keys.row(row).data() <= &known[..] {
                        *leader = row;
                        led.push(*group);
                    }
                }
                leader if keys.row(row).cmp(&keys.row(*leader)).then_with(|| compare(row, *leader)).is_lt() => {
                    *leader = row
                }
                _ => {}
            }
        }
        let rows = UInt64Array::from_iter_values(
            led.iter().map(|group| std::mem::replace(&mut self.leaders[*group], NONE) as u64),
        );
        let values = self.values.convert_columns(&[take(values, &rows, None)?])?;
        for ((group, row), value) in led.into_iter().zip(rows.values()).zip(&values) {
            self.offer(group, [keys.row(*row as usize).data(), value.data()]);
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        let [keys, values] = states else { bail!(Internal, "the state of arg_max has a key and a value") };
        self.groups.resize(count, Default::default());
        for ((key, value), group) in keys.as_binary::<i32>().iter().zip(values.as_binary::<i32>()).zip(groups) {
            key.zip(value).into_iter().for_each(|(key, value)| self.offer(*group, [key, value]));
        }
        Ok(())
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let ([_, values], parser, mut next) = (self.take(emit), self.values.parser(), 0..);
        let found = self.values.convert_rows(values.iter().flatten().map(|bytes| parser.parse(bytes)))?;
        Ok(take(&found[0], &UInt64Array::from_iter(values.iter().map(|value| value.and_then(|_| next.next()))), None)?)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(self.take(emit).map(|part| Arc::new(part) as _).into())
    }

    fn convert_to_state(&self, given: &[ArrayRef], passed: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let [values, keys] = given else { bail!(Internal, "arg_max takes a value and a key") };
        let encoded = |converter: &RowConverter, column: &ArrayRef| {
            let (offsets, bytes, _) =
                converter.convert_columns(std::slice::from_ref(column))?.try_into_binary()?.into_parts();
            Ok(Arc::new(BinaryArray::try_new(offsets, bytes, counted(keys, passed).map(Into::into))?) as ArrayRef)
        };
        [encoded(&self.keys, keys), encoded(&self.values, values)].into_iter().collect()
    }

    fn size(&self) -> usize {
        self.bytes + self.groups.capacity() * size_of::<[Vec<u8>; 2]>() + self.leaders.capacity() * size_of::<usize>()
    }
}
