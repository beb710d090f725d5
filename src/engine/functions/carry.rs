//! The window function of an ASOF join: for each row, the value of the last row so far whose mark is not NULL.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, UInt64Array};
use arrow::datatypes::{Field, FieldRef};
use datafusion::common::Result;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl};

use crate::error::error;

pub fn udwf() -> Arc<WindowUDF> {
    static CARRY: LazyLock<Arc<WindowUDF>> =
        LazyLock::new(|| Arc::new(Carry(Signature::any(2, Volatility::Immutable)).into()));
    CARRY.clone()
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Carry(Signature);

impl WindowUDFImpl for Carry {
    fn name(&self) -> &str {
        "carry"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }

    fn field(&self, call: WindowUDFFieldArgs) -> Result<FieldRef> {
        let given = call.get_input_field(0).ok_or_else(|| error!(Internal, "carry has no argument"))?;
        Ok(Field::clone(&given).with_name(call.name()).with_nullable(true).into())
    }
}

impl PartitionEvaluator for Carry {
    fn evaluate_all(&mut self, values: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let [values, marks] = values else { return Err(error!(Internal, "carry takes a value and a mark").into()) };
        let last = (0..rows).scan(None, |last, row| {
            *last = marks.is_valid(row).then_some(row as u64).or(*last);
            Some(*last)
        });
        Ok(arrow::compute::take(values, &UInt64Array::from_iter(last), None)?)
    }
}
