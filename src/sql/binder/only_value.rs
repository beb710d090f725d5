//! The function behind a subquery that looks one value up.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};

use crate::error::bail;

pub const NAME: &str = "only_value";

/// `only_value(value, count)` is `value`, and an error if `count` is more than one.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct OnlyValue(Signature);

impl Default for OnlyValue {
    fn default() -> Self {
        Self(Signature::any(2, Volatility::Immutable))
    }
}

impl ScalarUDFImpl for OnlyValue {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments.first().cloned().unwrap_or(DataType::Null))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [value, count] = take_function_args(NAME, call.args)?;
        if count.into_array(1)?.as_primitive_opt::<Int64Type>().and_then(arrow::compute::max) > Some(1) {
            bail!(Invalid, "a subquery that is used as a value has more than one row");
        }
        Ok(value)
    }
}
