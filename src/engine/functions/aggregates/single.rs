//! An accumulator of many groups, for a query or a window that has one.

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::FieldRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use parking_lot::Mutex;

/// The lock only lets a shared reference cross threads, as DataFusion demands.
pub struct Single(Mutex<Box<dyn GroupsAccumulator>>);

impl std::fmt::Debug for Single {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("one group")
    }
}

impl Single {
    pub fn of(groups: Box<dyn GroupsAccumulator>, arguments: &[FieldRef]) -> Result<Box<dyn Accumulator>> {
        let mut single = Self(Mutex::new(groups));
        single.update_batch(&Vec::from_iter(arguments.iter().map(|field| new_empty_array(field.data_type()))))?;
        Ok(Box::new(single))
    }

    /// A window goes on with the same accumulator, so what is taken out is put back.
    fn kept_state(&mut self) -> Result<Vec<ArrayRef>> {
        let state = self.0.get_mut().state(EmitTo::All)?;
        self.merge_batch(&state).map(|()| state)
    }
}

fn all_in_one(columns: &[ArrayRef]) -> Vec<usize> {
    vec![0; columns.first().map_or(0, |column| column.len())]
}

impl Accumulator for Single {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.get_mut().update_batch(values, &all_in_one(values), None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.get_mut().merge_batch(states, &all_in_one(states), 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let (state, value) = (self.kept_state()?, self.0.get_mut().evaluate(EmitTo::All)?);
        self.merge_batch(&state)?;
        ScalarValue::try_from_array(&value, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.kept_state()?.iter().map(|part| ScalarValue::try_from_array(part, 0)).collect()
    }

    fn size(&self) -> usize {
        self.0.lock().size()
    }
}
