//! `histogram`: how often each group has each value. `mode`, `entropy` and `approx_top_k` are read off it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, MapArray, StructArray, UInt64Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortColumn, filter, lexsort_to_indices, take};
use arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use super::folds::counted;
use crate::error::bail;
use crate::format::column::Container;

pub fn map_type(value: &DataType) -> DataType {
    Container::Map.arrow(vec![Field::new("", value.clone(), true), Field::new("", DataType::UInt64, true)])
}

pub struct Histogram {
    ty: DataType,
    /// Numbers the pairs of a group and a value.
    pairs: Box<dyn GroupValues>,
    counts: Vec<u64>,
    groups: usize,
}

impl Histogram {
    pub fn new(ty: &DataType) -> Result<Self> {
        let schema =
            Schema::new(vec![Field::new("group", DataType::UInt64, false), Field::new("value", ty.clone(), true)]);
        Ok(Self {
            ty: ty.clone(),
            pairs: new_group_values(schema.into(), &GroupOrdering::None)?,
            counts: Vec::new(),
            groups: 0,
        })
    }

    fn add(
        &mut self,
        groups: impl Iterator<Item = usize>,
        values: ArrayRef,
        counts: impl Iterator<Item = u64>,
    ) -> Result<()> {
        let mut pairs = Vec::new();
        self.pairs
            .intern(&[Arc::new(UInt64Array::from_iter_values(groups.map(|group| group as u64))), values], &mut pairs)?;
        self.counts.resize(self.pairs.len(), 0);
        pairs.into_iter().zip(counts).for_each(|(pair, count)| self.counts[pair] += count);
        Ok(())
    }
}

impl GroupsAccumulator for Histogram {
    fn update_batch(
        &mut self,
        given: &[ArrayRef],
        groups: &[usize],
        passed: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        let [values] = given else { bail!(Internal, "histogram takes one value") };
        self.groups = count;
        match counted(values, passed) {
            None => self.add(groups.iter().copied(), values.clone(), std::iter::repeat(1)),
            Some(rows) => self.add(
                rows.set_indices().map(|row| groups[row]),
                filter(values, &rows.clone().into())?,
                std::iter::repeat(1),
            ),
        }
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        let Some(maps) = states.first().map(crate::format::nested::Parts::of).transpose()?.flatten() else {
            bail!(Internal, "the state of a histogram is no map")
        };
        self.groups = count;
        let lengths = maps.frame.offsets.iter().flat_map(OffsetBuffer::lengths);
        let counts = maps.children[1].as_primitive::<UInt64Type>().values().iter().copied();
        self.add(super::lists::repeated(groups.iter().copied(), lengths), maps.children[0].clone(), counts)
    }

    /// Each map is in the order of its keys, and a group without values has none.
    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let (count, mut all) =
            (if let EmitTo::First(count) = emit { count } else { self.groups }, Self::new(&self.ty)?);
        std::mem::swap(self, &mut all);
        self.groups = all.groups - count;
        if all.counts.is_empty() {
            return Ok(arrow::array::new_null_array(&map_type(&self.ty), count));
        }
        let mut columns = all.pairs.emit(EmitTo::All)?;
        let order = lexsort_to_indices(
            &Vec::from_iter(columns.iter().map(|values| SortColumn {
                values: values.clone(),
                options: Some(arrow::compute::SortOptions { descending: false, nulls_first: false }),
            })),
            None,
        )?;
        columns.push(Arc::new(UInt64Array::from(all.counts)));
        let columns = columns.iter().map(|column| take(column, &order, None)).collect::<Result<Vec<_>, _>>()?;
        let [groups, counts] = [0, 2].map(|index| columns[index].as_primitive::<UInt64Type>().values());
        let (taken, mut lengths) = (groups.partition_point(|group| *group < count as u64), vec![0; count]);
        groups[..taken].iter().for_each(|group| lengths[*group as usize] += 1);
        let rest = groups[taken..].iter().map(|group| *group as usize - count);
        self.add(rest, columns[1].slice(taken, groups.len() - taken), counts[taken..].iter().copied())?;
        let DataType::Map(entries, _) = map_type(&self.ty) else { bail!(Internal, "a histogram is no map") };
        let DataType::Struct(fields) = entries.data_type().clone() else { bail!(Internal, "a map has no entries") };
        let pairs = StructArray::try_new(fields, vec![columns[1].slice(0, taken), columns[2].slice(0, taken)], None)?;
        let nulls = lengths.iter().map(|length| *length > 0).collect();
        Ok(Arc::new(MapArray::try_new(entries, OffsetBuffer::from_lengths(lengths), pairs, Some(nulls), false)?))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn convert_to_state(&self, given: &[ArrayRef], passed: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut alone, rows) = (Self::new(&self.ty)?, given.first().map_or(0, |values| values.len()));
        alone.update_batch(given, &Vec::from_iter(0..rows), passed, rows)?;
        alone.state(EmitTo::All)
    }

    fn size(&self) -> usize {
        self.pairs.size() + self.counts.capacity() * size_of::<u64>()
    }
}
