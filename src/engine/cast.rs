//! The lake's own conversions as a DataFusion function, for those that Arrow's cast lacks or gets
//! wrong: UUIDs from and to text, and timestamps that may be infinite.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::format::coerce::{self, Coercion};
use crate::format::types::ColumnType;

/// A function of one argument that converts it to `to`, as an insert would.
pub fn to(to: ColumnType) -> Arc<ScalarUDF> {
    let name = format!("to_{}", to.catalog_name());
    Arc::new(Cast { to, name, signature: Signature::any(1, Volatility::Immutable) }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Cast {
    to: ColumnType,
    name: String,
    signature: Signature,
}

impl ScalarUDFImpl for Cast {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.arrow())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        Ok(Arc::new(self.to.field(&self.name, args.arg_fields.iter().any(|field| field.is_nullable()))))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [argument] = datafusion::common::utils::take_function_args(&self.name, args.args)?;
        Ok(coerce::array(&argument.into_array(args.number_rows)?, self.to, Coercion::Assignment)?.into())
    }
}
