//! Any aggregate over a frame that rows leave.
//!
//! DataFusion takes a row out by undoing it. That fails after a NaN or a large value, and most of its aggregates
//! cannot do it or miscount NULLs. Here a frame's value is always built from rows that are in it.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::concat;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF};

use crate::error::bail;

type Make = Box<dyn Fn() -> Result<Box<dyn Accumulator>> + Send + Sync>;

pub fn sliding(aggregate: Arc<AggregateUDF>, call: &AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
    let (schema, name, exprs, fields) =
        (call.schema.clone(), call.name.to_owned(), call.exprs.to_vec(), call.expr_fields.to_vec());
    let (return_field, ignore_nulls, is_distinct) = (call.return_field.clone(), call.ignore_nulls, call.is_distinct);
    let state = aggregate.state_fields(StateFieldsArgs {
        name: &name,
        input_fields: &fields,
        return_field: return_field.clone(),
        ordering_fields: &[],
        is_distinct,
    })?;
    let is_small = |ty: &arrow::datatypes::DataType| ty.is_primitive() || *ty == arrow::datatypes::DataType::Boolean;
    let has_small_state = state.iter().all(|field| is_small(field.data_type()))
        || ["min", "max", "arg_min", "arg_max"].contains(&aggregate.name());
    let make: Make = Box::new(move || {
        aggregate.accumulator(AccumulatorArgs {
            return_field: return_field.clone(),
            schema: &schema,
            ignore_nulls,
            order_bys: &[],
            is_reversed: false,
            name: &name,
            is_distinct,
            exprs: &exprs,
            expr_fields: &fields,
        })
    });
    Ok(Box::new(Frame { make, has_small_state, newer: VecDeque::new(), of_newer: None, older: Vec::new() }))
}

/// A queue of two stacks, if the aggregate's state is small enough to keep for each row. Otherwise all rows stay among
/// the newer ones, and are read again whenever one has left.
struct Frame {
    make: Make,
    has_small_state: bool,
    /// The arguments, batch by batch.
    newer: VecDeque<Vec<ArrayRef>>,
    of_newer: Option<Box<dyn Accumulator>>,
    /// For each earlier row, the oldest last, the state of it and those that follow it here.
    older: Vec<Vec<ArrayRef>>,
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a sliding frame")
    }
}

fn rows(batch: &[ArrayRef]) -> usize {
    batch.first().map_or(0, |values| values.len())
}

fn slice(batch: &[ArrayRef], start: usize, length: usize) -> Vec<ArrayRef> {
    batch.iter().map(|values| values.slice(start, length)).collect()
}

fn state(accumulator: &mut dyn Accumulator) -> Result<Vec<ArrayRef>> {
    accumulator.state()?.iter().map(ScalarValue::to_array).collect()
}

impl Frame {
    /// The newer rows as one batch.
    fn gather(&mut self) -> Result<Vec<ArrayRef>> {
        let column = |index: usize| concat(&Vec::from_iter(self.newer.iter().map(|batch| batch[index].as_ref())));
        let all = (0..self.newer.front().map_or(0, Vec::len)).map(column).collect::<Result<Vec<_>, _>>()?;
        self.newer = Some(all.clone()).filter(|all| rows(all) > 0).into_iter().collect();
        Ok(all)
    }

    fn turn_over(&mut self) -> Result<()> {
        let all = self.gather()?;
        for row in (0..rows(&all)).rev() {
            let mut accumulator = (self.make)()?;
            accumulator.update_batch(&slice(&all, row, 1))?;
            self.older.last().map(|later| accumulator.merge_batch(later)).transpose()?;
            self.older.push(state(&mut *accumulator)?);
        }
        self.newer.clear();
        self.of_newer = None;
        Ok(())
    }

    fn of_newer(&mut self) -> Result<&mut Box<dyn Accumulator>> {
        let accumulator = match self.of_newer.take() {
            Some(known) => known,
            None => {
                let (mut accumulator, all) = ((self.make)()?, self.gather()?);
                (rows(&all) > 0).then(|| accumulator.update_batch(&all)).transpose()?;
                accumulator
            }
        };
        Ok(self.of_newer.insert(accumulator))
    }
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.newer.push_back(values.to_vec());
        self.of_newer.iter_mut().try_for_each(|accumulator| accumulator.update_batch(values))
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        if !self.has_small_state {
            let all = self.gather()?;
            (self.newer, self.of_newer) = ([slice(&all, rows(values), rows(&all) - rows(values))].into(), None);
            return Ok(());
        }
        for _ in 0..rows(values) {
            if self.older.is_empty() {
                self.turn_over()?;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let Some(older) = self.older.last() else { return self.of_newer()?.evaluate() };
        let mut whole = (self.make)()?;
        whole.merge_batch(older)?;
        whole.merge_batch(&state(&mut **self.of_newer()?)?)?;
        whole.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        bail!(Internal, "a frame has no state to pass on")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        bail!(Internal, "a frame takes no state")
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.of_newer.as_ref().map_or(0, |accumulator| accumulator.size())
    }
}
