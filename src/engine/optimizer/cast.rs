//! The lake's own conversions as a DataFusion function, for those that Arrow's cast lacks or gets
//! wrong: UUIDs from and to text, timestamps that may be infinite, fields that go by id.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::error::ErrorKind;
use crate::format::coerce::Coercion;
use crate::format::column::ColumnType;
use crate::format::reshape::FieldIds;
use crate::format::types::LeafType;
use crate::format::variant;

/// A function of one argument that converts it to `to`, as an insert would.
pub fn to(to: impl Into<ColumnType>) -> Arc<ScalarUDF> {
    function(to.into(), None)
}

/// A function that reads a file's column, whose fields have these ids, as type `to`.
pub fn stored(to: ColumnType, ids: FieldIds) -> Arc<ScalarUDF> {
    function(to, Some(ids))
}

/// What tells one of these functions from another.
#[cfg(feature = "cluster")]
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Conversion(pub ColumnType, Option<FieldIds>);

#[cfg(feature = "cluster")]
impl Conversion {
    /// `None` for any other function.
    pub fn of(function: &ScalarUDF) -> Option<Self> {
        function.inner().downcast_ref::<Cast>().map(|cast| Self(cast.to.clone(), cast.stored.clone()))
    }

    pub fn function(self) -> Arc<ScalarUDF> {
        function(self.0, self.1)
    }
}

fn function(to: ColumnType, stored: Option<FieldIds>) -> Arc<ScalarUDF> {
    let name = format!("to_{}", to.catalog_name());
    Arc::new(Cast { to, stored, name, signature: Signature::any(1, Volatility::Immutable) }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Cast {
    to: ColumnType,
    stored: Option<FieldIds>,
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
        // A variant that holds a null becomes NULL.
        let nullable =
            self.to.leaf() == Some(LeafType::Variant) || args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(self.to.field(&self.name, nullable)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let from = args.arg_fields.first().and_then(|field| LeafType::from_field(field));
        let [argument] = datafusion::common::utils::take_function_args(&self.name, args.args)?;
        let values = argument.into_array(args.number_rows)?;
        Ok(match (&self.stored, from, self.to.leaf()) {
            (Some(ids), ..) => self.to.read(&values, ids).map_err(|error| error.with_kind(ErrorKind::Corrupt)),
            (None, Some(LeafType::Json), Some(LeafType::Variant)) => variant::from_json(&values),
            _ => self.to.coerce(&values, Coercion::Assignment),
        }?
        .into())
    }
}
