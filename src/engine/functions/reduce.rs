//! `list_reduce`. Its lambda is evaluated once for each position, on all the lists that reach so far.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, UInt64Array};
use arrow::compute::{interleave, take};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, HigherOrderFunctionArgs, HigherOrderReturnFieldArgs, HigherOrderSignature, HigherOrderUDF,
    HigherOrderUDFImpl, LambdaParametersProgress, ValueOrLambda, Volatility,
};

use crate::engine::optimizer::typing::type_of;
use crate::error::{bail, error};

pub fn udf() -> Arc<HigherOrderUDF> {
    static REDUCE: LazyLock<Arc<HigherOrderUDF>> = LazyLock::new(|| {
        Arc::new(HigherOrderUDF::new_from_impl(Reduce(HigherOrderSignature::variadic_any(Volatility::Immutable))))
    });
    REDUCE.clone()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Reduce(HigherOrderSignature);

/// Those of the value so far, which is the start's if there is one, and of an element.
fn parameters<L>(given: &[ValueOrLambda<FieldRef, L>]) -> Result<[FieldRef; 2]> {
    match given {
        [ValueOrLambda::Value(list), ValueOrLambda::Lambda(_), start @ ..]
            if let (DataType::List(item), ..=1) = (list.data_type(), start.len()) =>
        {
            let own = if let [ValueOrLambda::Value(start)] = start { start } else { item };
            let ty = type_of(own).ok_or_else(|| error!(Invalid, "list_reduce needs values that have a type"))?;
            Ok([ty.field("", true).into(), Field::clone(item).with_nullable(true).into()])
        }
        _ => bail!(Invalid, "list_reduce takes a list, a lambda of two parameters, and perhaps a start"),
    }
}

impl HigherOrderUDFImpl for Reduce {
    fn name(&self) -> &str {
        "list_reduce"
    }

    fn signature(&self) -> &HigherOrderSignature {
        &self.0
    }

    fn lambda_parameters(
        &self,
        _: usize,
        given: &[ValueOrLambda<FieldRef, Option<FieldRef>>],
    ) -> Result<LambdaParametersProgress> {
        Ok(LambdaParametersProgress::Complete(vec![parameters(given)?.into()]))
    }

    fn return_field_from_args(&self, call: HigherOrderReturnFieldArgs<'_>) -> Result<FieldRef> {
        parameters(call.arg_fields).map(|[value, _]| value)
    }

    fn invoke_with_args(&self, call: HigherOrderFunctionArgs) -> Result<ColumnarValue> {
        let [ValueOrLambda::Value(lists), ValueOrLambda::Lambda(lambda), start @ ..] = &call.args[..] else {
            bail!(Internal, "list_reduce has the wrong arguments")
        };
        let (lists, ty) = (
            lists.to_array(call.number_rows)?,
            type_of(&call.return_field).ok_or_else(|| error!(Internal, "list_reduce has no type"))?,
        );
        let (lists, typed) = (lists.as_list::<i32>(), |values: ArrayRef| {
            super::convert(
                &values,
                type_of(&Field::new("", values.data_type().clone(), true)).and_then(|own| own.leaf()),
                &ty,
            )
        });
        let mut rows = Vec::from_iter((0..lists.len()).filter(|row| lists.is_valid(*row)));
        let at = |rows: &[usize], position: usize| {
            take(
                lists.values(),
                &UInt64Array::from_iter_values(
                    rows.iter().map(|row| (lists.offsets()[*row] as usize + position) as u64),
                ),
                None,
            )
        };
        let picked = |values: &ArrayRef, rows: &[usize]| {
            take(values, &UInt64Array::from_iter_values(rows.iter().map(|row| *row as u64)), None)
        };
        let (first, values) = match start {
            [ValueOrLambda::Value(start)] => (0, picked(&start.to_array(call.number_rows)?, &rows)?),
            _ if rows.iter().any(|row| lists.value_length(*row) == 0) => {
                bail!(Invalid, "list_reduce needs a start for a list that is empty")
            }
            _ => (1, at(&rows, 0)?),
        };
        // Each row's result is somewhere in the values of the round in which its list ended.
        let (mut rounds, mut results) = (vec![arrow::array::new_null_array(&ty.arrow(), 1)], vec![(0, 0); lists.len()]);
        let mut values = typed(values)?;
        for position in first.. {
            let (going, ended): (Vec<usize>, Vec<_>) =
                (0..rows.len()).partition(|index| lists.value_length(rows[*index]) as usize > position);
            ended.iter().for_each(|index| results[rows[*index]] = (rounds.len(), *index));
            rounds.extend((!ended.is_empty()).then(|| values.clone()));
            if going.is_empty() {
                break;
            }
            (values, rows) = (picked(&values, &going)?, going.iter().map(|index| rows[*index]).collect());
            let captured = |columns: &[ArrayRef]| {
                Ok(columns.iter().map(|column| picked(column, &rows)).collect::<Result<_, _>>()?)
            };
            values = typed(
                lambda
                    .evaluate(&[&|| Ok(values.clone()), &|| Ok(at(&rows, position)?)], captured)?
                    .into_array(rows.len())?,
            )?;
        }
        Ok(interleave(&Vec::from_iter(rounds.iter().map(AsRef::as_ref)), &results)?.into())
    }
}
