//! Calls of functions that take lambdas. The function says which types their parameters have.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use datafusion::logical_expr::expr::{HigherOrderFunction, Lambda, LambdaVariable};
use datafusion::logical_expr::type_coercion::functions::value_fields_with_higher_order_udf;
use datafusion::logical_expr::{Expr, HigherOrderUDF, LambdaParametersProgress, ValueOrLambda};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, LambdaFunction};

use super::Scope;
use super::calls::split;
use super::relation::Named;
use super::scope::{Layer, typer};
use crate::engine::optimizer::plans::has_subquery;
use crate::error::{Result, bail};

impl Scope<'_> {
    pub(super) async fn with_lambdas(&self, function: Arc<HigherOrderUDF>, given: &[FunctionArg]) -> Result<Expr> {
        let (mut args, mut fields, mut lambdas) = (Vec::new(), Vec::new(), Vec::new());
        for (index, argument) in given.iter().enumerate() {
            match split(argument)? {
                (None, ast::Expr::Lambda(lambda)) => {
                    lambdas.push((index, lambda));
                    args.push(Expr::default());
                    fields.push(ValueOrLambda::Lambda(None));
                }
                (None, value) => {
                    args.push(self.expr(value).await?);
                    fields.push(ValueOrLambda::Value(typer().field(&args[index])?));
                }
                (Some(_), _) => bail!(Invalid, "{} takes no named arguments", function.name()),
            }
        }
        let mut fields = value_fields_with_higher_order_udf(&fields, &function)?;
        for (value, field) in args.iter_mut().zip(&fields) {
            if let ValueOrLambda::Value(field) = field {
                *value = typer().coerce(std::mem::take(value), field.data_type())?;
            }
        }
        // One lambda's parameters can depend on what another gives.
        for step in 0..=function.signature().lambda_parameters_max_iterations {
            let (known, is_complete) = match function.lambda_parameters(step, &fields)? {
                LambdaParametersProgress::Partial(known) => (known, false),
                LambdaParametersProgress::Complete(known) => (known.into_iter().map(Some).collect(), true),
            };
            if known.len() != lambdas.len() {
                bail!(Invalid, "{} takes {} lambdas, and is given {}", function.name(), known.len(), lambdas.len());
            }
            for ((index, lambda), parameters) in lambdas.iter().zip(known) {
                let Some(parameters) = parameters else { continue };
                let bound = self.lambda(lambda, &parameters).await?;
                (fields[*index], args[*index]) =
                    (ValueOrLambda::Lambda(Some(typer().field(&bound.body)?)), Expr::Lambda(bound));
            }
            if is_complete {
                return Ok(Expr::HigherOrderFunction(HigherOrderFunction::new(function, args)));
            }
        }
        bail!(Invalid, "the types of the lambdas of {} do not settle", function.name())
    }

    async fn lambda(&self, lambda: &LambdaFunction, fields: &[FieldRef]) -> Result<Lambda> {
        if lambda.params.len() > fields.len() || lambda.params.iter().any(|parameter| parameter.data_type.is_some()) {
            bail!(Invalid, "the lambda {lambda} can have up to {} parameters, without types", fields.len());
        }
        // Named by their depth, so that none hides another, and a lambda that is written twice is equal to itself.
        let depth = self.lambda_depth();
        let params =
            Vec::from_iter((0..lambda.params.len()).map(|index| format!("parameter\u{b7}{depth}\u{b7}{index}")));
        let variable = |((given, name), field): ((&ast::LambdaFunctionParameter, &String), &FieldRef)| {
            Named::new(
                &given.name.value,
                Expr::LambdaVariable(LambdaVariable::new(
                    name.clone(),
                    Some(Field::clone(field).with_name(name).into()),
                )),
            )
        };
        let parameters = Vec::from_iter(lambda.params.iter().zip(&params).zip(fields).map(variable));
        let body = self.with(Layer::Lambda(&parameters)).plain(&lambda.body, "a lambda").await?;
        if has_subquery(&body) {
            bail!(Unsupported, "a subquery in a lambda is not supported");
        }
        Ok(Lambda { params, body: body.into() })
    }

    fn lambda_depth(&self) -> usize {
        self.layers().filter(|layer| matches!(layer, Layer::Lambda(_))).count()
            + self.call.map_or(0, |call| 1 + call.caller.lambda_depth())
    }
}
