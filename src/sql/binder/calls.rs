//! Calls: which function a name means, and its arguments.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::logical_expr::arguments::{ArgumentName, resolve_function_arguments};
use datafusion::logical_expr::{Expr, Signature};
use datafusion::sql::sqlparser::ast::{self, Function, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::context::{check_catalog, parts};
use super::{Scope, synonyms};
use crate::error::{Result, bail, error, sqlstate};
use crate::format::names::{self, MAIN_SCHEMA, fold};
use crate::format::routines::MacroKind;

/// A function by its name in any case: a host may have registered it with capitals.
pub(super) fn find<F>(functions: &HashMap<String, Arc<F>>, name: &str) -> Option<Arc<F>> {
    let in_any_case =
        || functions.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, function)| function);
    functions.get(name).or_else(in_any_case).cloned()
}

/// An argument's name, if it has one, and its value.
pub(super) fn split(argument: &FunctionArg) -> Result<(Option<&ast::Ident>, &ast::Expr)> {
    Ok(match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (None, value),
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
        | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg: FunctionArgExpr::Expr(value), .. } => {
            (Some(name), value)
        }
        _ => bail!(Invalid, "{argument} cannot be an argument here"),
    })
}

impl Scope<'_> {
    pub(super) async fn call(&self, call: &Function) -> Result<Expr> {
        let (given, has_clauses) = match (&call.args, &call.parameters) {
            (FunctionArguments::List(list), FunctionArguments::None) => {
                (&list.args[..], list.duplicate_treatment.is_some() || !list.clauses.is_empty())
            }
            (FunctionArguments::None, FunctionArguments::None) => (&[][..], false),
            (FunctionArguments::Subquery(query), _) if call.name.to_string().eq_ignore_ascii_case("array") => {
                return self.list_of(query).await;
            }
            _ => bail!(Unsupported, "this call is not supported: {call}"),
        };
        let check_scalar = || {
            if has_clauses
                || call.over.is_some()
                || call.filter.is_some()
                || call.null_treatment.is_some()
                || !call.within_group.is_empty()
            {
                bail!(Unsupported, "{} is no aggregate, and so takes no OVER, FILTER, DISTINCT or ORDER BY", call.name);
            }
            Ok(())
        };
        if let Some(routine) = self.find_macro(&call.name, MacroKind::Scalar) {
            check_scalar()?;
            return self.scalar_macro(&routine, given).await;
        }
        // DuckDB stores calls of its own functions with their schema.
        let name = match parts(&call.name)?[..] {
            [schema, name] if schema.eq_ignore_ascii_case(MAIN_SCHEMA) || check_catalog(schema).is_ok() => fold(name),
            ref parts => fold(&parts.join(".")),
        };
        let state = self.context.session_state;
        let is_known =
            find(state.scalar_functions(), &name).is_some() || find(state.aggregate_functions(), &name).is_some();
        let name = if is_known { &name } else { synonyms::renamed(&name) };
        if let Some(function) = find(state.scalar_functions(), name).filter(|_| call.over.is_none() && name != "map") {
            check_scalar()?;
            return Ok(self.typed(function.call(self.arguments(name, function.signature(), given).await?))?);
        }
        if let Some(aggregate) = self.aggregate(name, call, given).await? {
            return Ok(aggregate);
        }
        check_scalar().map_err(|error| if is_known { error } else { self.no_function(call, name) })?;
        if let Some(function) = find(state.higher_order_functions(), name) {
            return self.with_lambdas(function, given).await;
        }
        match (name, &call.args) {
            ("map" | "make_map", _) => {
                self.by_datafusion(&ast::Expr::Function(Function {
                    name: ast::Ident::new(name).into(),
                    ..call.clone()
                }))
                .await
            }
            _ if let Some(value) = self.synonym(name, given).await? => Ok(value),
            // A word such as `user` is read as a call.
            (_, FunctionArguments::None) => self.name(&[ast::Ident::new(name)]).await,
            _ => Err(self.no_function(call, name)),
        }
    }

    fn no_function(&self, call: &Function, name: &str) -> crate::error::Error {
        let state = self.context.session_state;
        if find(state.window_functions(), name).is_some() {
            return error!(Invalid, "{name} is a window function, and so needs OVER");
        }
        let mut known = Vec::from_iter(
            state
                .scalar_functions()
                .keys()
                .chain(state.aggregate_functions().keys())
                .chain(state.window_functions().keys()),
        );
        known.sort();
        let hint = names::suggestion(name, known.into_iter().map(String::as_str));
        error!(Invalid, "function {} does not exist{hint}", call.name).coded(sqlstate::NO_FUNCTION)
    }

    pub(super) async fn positional(&self, given: &[FunctionArg]) -> Result<Vec<Expr>> {
        let mut values = Vec::new();
        for argument in given {
            let (None, value) = split(argument)? else { bail!(Invalid, "the argument {argument} cannot have a name") };
            values.push(self.expr(value).await?);
        }
        Ok(values)
    }

    /// In the order of a function's parameters.
    pub(super) async fn arguments(
        &self,
        function: &str,
        signature: &Signature,
        given: &[FunctionArg],
    ) -> Result<Vec<Expr>> {
        let (mut names, mut values) = (Vec::new(), Vec::new());
        for argument in given {
            let (name, value) = split(argument)?;
            names.push(name.map(|name| ArgumentName { value: name.value.clone(), is_quoted: false }));
            values.push(self.expr(value).await?);
        }
        match &signature.parameter_names {
            _ if names.iter().all(Option::is_none) => Ok(values),
            Some(parameters) => Ok(resolve_function_arguments(parameters, values, names)?),
            None => bail!(Invalid, "{function} takes no named arguments"),
        }
    }
}
