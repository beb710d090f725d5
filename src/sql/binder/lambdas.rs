//! Calls of functions that take lambdas. The function says which types their parameters have.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::functions_nested::array_filter::array_filter_higher_order_function;
use datafusion::functions_nested::array_transform::array_transform_higher_order_function;
use datafusion::logical_expr::expr::{AggregateFunction, HigherOrderFunction, Lambda, LambdaVariable, NullTreatment};
use datafusion::logical_expr::type_coercion::functions::value_fields_with_higher_order_udf;
use datafusion::logical_expr::{Expr, HigherOrderUDF, LambdaParametersProgress, ValueOrLambda, lit, when};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, LambdaFunction};

use super::Scope;
use super::aggregates::Clauses;
use super::calls::split;
use super::relation::Named;
use super::scope::{Layer, typer};
use crate::engine::functions::aggregates::Aggregate;
use crate::engine::functions::{Function, Op, builtin};
use crate::engine::optimizer::plans::{self, has_subquery};
use crate::engine::optimizer::typing::{type_name, with_leaves};
use crate::error::{Result, bail, error, sqlstate};
use crate::format::column::ColumnType;
use crate::format::types::LeafType;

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
                    let value = self.expr(value).await?;
                    let is_bare_null = index == 0 && typer().ty(&value)?.is_null();
                    args.push(if is_bare_null {
                        typer().to_type(value, &ColumnType::list(LeafType::Int32))?
                    } else {
                        value
                    });
                    fields.push(ValueOrLambda::Value(typer().field(&args[index])?));
                }
                (Some(_), _) => bail!(Invalid, "{} takes no named arguments", function.name()),
            }
        }
        // DataFusion loses the label of JSON on the way, so it is given text, and the parameters are labelled again.
        let mut item = None;
        if let Some(list) = args.first_mut()
            && let Some(ty) = typer().type_of(list)?.filter(has_json)
        {
            *list = typer().labelled(std::mem::take(list), without_json(&ty))?;
            (fields[0], item) =
                (ValueOrLambda::Value(typer().field(list)?), ty.children().first().map(|item| item.ty.clone()));
        }
        let (call, given) = match (&args[..], &lambdas[..], function.name()) {
            ([list, _], [(1, lambda)], "array_transform" | "array_filter") if lambda.params.len() > 1 => {
                self.with_positions(function.clone(), list.clone(), lambda, &item).await?
            }
            _ => self.applied_to(function.clone(), (args, fields), &lambdas, &item).await?,
        };
        let result = match function.name() {
            "array_filter" => item.map(ColumnType::list),
            "array_transform" => given.map(ColumnType::list),
            _ => given.filter(|given| typer().ty(&call).is_ok_and(|ty| ty == without_json(given).arrow())),
        };
        Ok(result.into_iter().filter(has_json).try_fold(call, |call, ty| typer().labelled(call, ty))?)
    }

    /// The call, and the type that its last lambda gives.
    async fn applied_to(
        &self,
        function: Arc<HigherOrderUDF>,
        (mut args, fields): (Vec<Expr>, Vec<ValueOrLambda<FieldRef, Option<FieldRef>>>),
        lambdas: &[(usize, &LambdaFunction)],
        item: &Option<ColumnType>,
    ) -> Result<(Expr, Option<ColumnType>)> {
        let mut gives = None;
        let mut fields = value_fields_with_higher_order_udf(&fields, &function).map_err(|_| {
            error!(Invalid, "{} takes a list and a lambda, as in x -> x + 1", function.name())
                .coded(sqlstate::NO_FUNCTION)
        })?;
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
                let mut bound = self.lambda(lambda, &parameters, item).await?;
                (*bound.body, gives) = result_of(&function, std::mem::take(&mut bound.body))?;
                (fields[*index], args[*index]) =
                    (ValueOrLambda::Lambda(Some(typer().field(&bound.body)?)), Expr::Lambda(bound));
            }
            if is_complete {
                return Ok((Expr::HigherOrderFunction(HigherOrderFunction::new(function, args)), gives));
            }
        }
        bail!(Invalid, "the types of the lambdas of {} do not settle", function.name())
    }

    async fn lambda(&self, lambda: &LambdaFunction, fields: &[FieldRef], item: &Option<ColumnType>) -> Result<Lambda> {
        if lambda.params.len() > fields.len() || lambda.params.iter().any(|parameter| parameter.data_type.is_some()) {
            bail!(Invalid, "the lambda {lambda} can have up to {} parameters, without types", fields.len());
        }
        let params = Vec::from_iter((0..lambda.params.len()).map(|index| parameter_name(self.depth, index)));
        let each = lambda.params.iter().zip(&params).zip(fields);
        let parameters =
            each.map(|((given, name), field)| Ok(Named::new(&given.name.value, as_item(variable(name, field), item)?)));
        let parameters = parameters.collect::<Result<Vec<_>>>()?;
        let body = self.body_of(lambda, &parameters).await?;
        Ok(Lambda { params, body: body.into() })
    }

    /// An aggregate of each row's list. It is bound as if its argument were the parameter of a lambda, and each of
    /// DataFusion's aggregates or ours that it comes to is then given the lists of its own arguments.
    pub(super) async fn folded(&self, list: &Expr, name: &str, more: &[Expr]) -> Result<Expr> {
        let (parameter, item) = (parameter_name(self.depth, 0), item_of(list)?);
        let element = variable(&parameter, &item);
        let over_elements = |function, list: Expr, body: Expr| {
            Expr::HigherOrderFunction(HigherOrderFunction::new(
                function,
                vec![list, Expr::Lambda(Lambda { params: vec![parameter.clone()], body: body.into() })],
            ))
        };
        let inner = Scope { depth: self.depth + 1, ..*self };
        let call =
            inner.aggregate_call(name, [std::slice::from_ref(&element), more].concat(), &Clauses::default()).await?;
        let (mut count, mut failure) = (0, None);
        let mut fold = |call: &Expr, AggregateFunction { func, params }: &AggregateFunction| {
            let aggregate = Aggregate::of(func)
                .cloned()
                .or_else(|| builtin::aggregate_name(func).map(|name| Aggregate::Plain(name.to_owned())));
            let (Some(aggregate), true) = (aggregate, params.order_by.is_empty()) else {
                bail!(Unsupported, "{name} is not supported for a list")
            };
            let skips_nulls =
                (params.null_treatment == Some(NullTreatment::IgnoreNulls)).then(|| element.clone().is_not_null());
            let tests = params.filter.iter().map(|test| Expr::clone(test)).chain(skips_nulls);
            let rows =
                tests.fold(list.clone(), |list, test| over_elements(array_filter_higher_order_function(), list, test));
            let argument = |(index, argument): (usize, &Expr)| match argument {
                _ if *argument == element => rows.clone(),
                Expr::Literal(..) if index > 0 => argument.clone(),
                _ => over_elements(array_transform_higher_order_function(), rows.clone(), argument.clone()),
            };
            count += params.args.len();
            let ty = typer().type_of(call)?.unwrap_or(LeafType::Int32.into());
            let folded = Op::Fold(aggregate).giving(ty).call(params.args.iter().enumerate().map(argument).collect());
            Ok::<_, crate::error::Error>(typer().coerce(folded, &typer().ty(call)?)?)
        };
        let folded = plans::replaced(call, |part| match part {
            Expr::AggregateFunction(own) => fold(part, own).map_err(|error| failure = Some(error)).ok(),
            _ => None,
        })?;
        failure.map_or(Ok(()), Err)?;
        if count > 1 {
            super::library::check_copyable(list, &"the list")?;
        }
        // Some aggregates have a value even without rows.
        let is_strict =
            matches!(Function::called_by(&folded), Some((Function { op: Op::Fold(_), .. }, _))) || list.is_volatile();
        Ok(if is_strict { folded } else { when(list.clone().is_not_null(), folded).end()? })
    }

    /// A lambda of an element and its position from 1, which DataFusion's functions lack. They are given pairs of the two.
    async fn with_positions(
        &self,
        function: Arc<HigherOrderUDF>,
        list: Expr,
        lambda: &LambdaFunction,
        item: &Option<ColumnType>,
    ) -> Result<(Expr, Option<ColumnType>)> {
        let [element, position] = &lambda.params[..] else {
            bail!(Invalid, "the lambda {lambda} can have up to 2 parameters")
        };
        super::library::check_copyable(&list, &"the list")?;
        let length = typer().to_leaf(typer().call_named("array_length", vec![list.clone()])?, LeafType::Int64)?;
        let positions = typer().call_named("generate_series", vec![lit(1_i64), length])?;
        let pairs = when(list.clone().is_not_null(), typer().call_named("arrays_zip", vec![list, positions])?).end()?;
        let (name, is_filter) = (parameter_name(self.depth, 0), function.name() == "array_filter");
        let pair = variable(&name, &*item_of(&pairs)?);
        let part = |index| Op::Field(index).call(vec![pair.clone()]);
        let parameters =
            [Named::new(&element.name.value, as_item(part(0), item)?), Named::new(&position.name.value, part(1))];
        let applied = |function, list, body: Expr| {
            Expr::HigherOrderFunction(HigherOrderFunction::new(
                function,
                vec![list, Expr::Lambda(Lambda { params: vec![name.clone()], body: body.into() })],
            ))
        };
        let (body, gives) = result_of(&function, self.body_of(lambda, &parameters).await?)?;
        let result = applied(function, pairs, body);
        Ok((if is_filter { applied(array_transform_higher_order_function(), result, part(0)) } else { result }, gives))
    }

    async fn body_of(&self, lambda: &LambdaFunction, parameters: &[Named]) -> Result<Expr> {
        let body = self.with(Layer::Lambda(parameters)).expr(&lambda.body).await?;
        // The library's lambdas use the values of its aggregates.
        if self.library.is_none() {
            super::expr::check_plain(&body, "a lambda")?;
        }
        if has_subquery(&body) {
            bail!(Unsupported, "a subquery in a lambda is not supported");
        }
        Ok(body)
    }
}

fn has_json(ty: &ColumnType) -> bool {
    ty.contains(&|ty| ty.leaf() == Some(LeafType::Json))
}

fn without_json(ty: &ColumnType) -> ColumnType {
    with_leaves(ty, &|leaf| if leaf == LeafType::Json { LeafType::Varchar } else { leaf })
}

/// A lambda's parameter in the type of the list's elements, if it can be one of those.
fn as_item(parameter: Expr, item: &Option<ColumnType>) -> Result<Expr> {
    let own = typer().type_of(&parameter)?;
    let mut item = item.iter().filter(|item| own == Some(without_json(item)));
    Ok(item.try_fold(parameter, |parameter, item| typer().labelled(parameter, item.clone()))?)
}

/// A lambda's body as DataFusion is given it, and the type that it had.
fn result_of(function: &HigherOrderUDF, body: Expr) -> Result<(Expr, Option<ColumnType>)> {
    let body = if function.name() == "array_filter" { typer().condition(body)? } else { body };
    let ty = typer().type_of(&body)?;
    Ok((ty.iter().filter(|ty| has_json(ty)).try_fold(body, |body, ty| typer().labelled(body, without_json(ty)))?, ty))
}

/// Parameters are named by their depth, so that none hides another, and a lambda that is written twice is equal to itself.
fn parameter_name(depth: usize, index: usize) -> String {
    format!("parameter\u{b7}{depth}\u{b7}{index}")
}

fn variable(name: &str, field: &Field) -> Expr {
    Expr::LambdaVariable(LambdaVariable::new(name.to_owned(), Some(field.clone().with_name(name).into())))
}

fn item_of(list: &Expr) -> Result<FieldRef> {
    match typer().ty(list)? {
        DataType::List(item) => Ok(item),
        _ => bail!(Invalid, "a list is needed, and not {}", type_name(&*typer().field(list)?)),
    }
}
