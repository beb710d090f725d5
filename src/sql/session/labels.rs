//! Labelling a result's instants with the session's time zone. Their values stay as they are.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, ScalarValue};
use datafusion::dataframe::DataFrame;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use crate::engine::optimizer::plans;
use crate::error::Result;
use crate::format::zones::Zone;

pub fn in_zone(frame: DataFrame, zone: Option<Zone>) -> Result<DataFrame> {
    let is_instant = |ty: &DataType| matches!(ty, DataType::Timestamp(_, Some(_)));
    let has_instant = || frame.schema().fields().iter().any(|field| is_instant(field.data_type()));
    let Some(zone) = zone.filter(|_| has_instant()) else { return Ok(frame) };
    let label = ScalarUDF::from(Label(zone.to_string().into(), Signature::any(1, Volatility::Immutable)));
    let (names, (state, plan)) = (frame.schema().clone(), frame.into_parts());
    let columns = plans::columns(&names).zip(names.fields());
    let columns =
        columns.map(|(column, field)| if is_instant(field.data_type()) { label.call(vec![column]) } else { column });
    Ok(DataFrame::new(state, plans::project_as(plan, columns, &names)?))
}

/// A cast would be given the type that all instants have within a plan.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Label(Arc<str>, Signature);

impl ScalarUDFImpl for Label {
    fn name(&self) -> &str {
        "in_zone"
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType, DataFusionError> {
        match given {
            [DataType::Timestamp(unit, _)] => Ok(DataType::Timestamp(*unit, Some(self.0.clone()))),
            _ => crate::error::bail!(Internal, "only an instant has a zone"),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue, DataFusionError> {
        let given = call.args.first().cloned().unwrap_or(ScalarValue::Null.into()).into_array(call.number_rows)?;
        Ok(ColumnarValue::Array(arrow::compute::cast(&given, call.return_field.data_type())?))
    }
}
