//! Calls: which function a name means, and its arguments.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::logical_expr::arguments::{ArgumentName, resolve_function_arguments};
use datafusion::logical_expr::{Expr, Signature};
use datafusion::sql::sqlparser::ast::{self, Function, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::aggregates::Clauses;
use super::context::{check_catalog, parts};
use super::{Scope, deeper, library, natives};
use crate::engine::functions::{builtin, reduce};
use crate::error::{Result, bail, error, sqlstate};
use crate::format::names::{self, MAIN_SCHEMA, fold};
use crate::format::routines::MacroKind;
use crate::sql::library::Body;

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

/// A call with a value before its arguments, for `value.call(..)`.
pub(super) fn with_receiver(call: &Function, receiver: ast::Expr) -> Function {
    let mut call = Function { name: ast::ObjectName(Vec::from_iter(call.name.0.last().cloned())), ..call.clone() };
    if let FunctionArguments::List(list) = &mut call.args {
        list.args.insert(0, FunctionArg::Unnamed(FunctionArgExpr::Expr(receiver)));
    }
    call
}

impl Scope<'_> {
    /// Calls one of DataFusion's functions, with the meaning that it has here.
    pub(super) fn builtin(&self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let function = builtin::scalar(name).ok_or_else(|| error!(Internal, "there is no function {name}"))?;
        Ok(self.typed(function.call(arguments))?)
    }

    /// Whether a name is that of a function which the host has registered. It then hides the library's.
    fn is_hosts(&self, name: &str) -> bool {
        let state = self.context.session_state;
        self.library.is_none()
            && (find(state.scalar_functions(), name).is_some_and(|udf| builtin::scalar_name(&udf).is_none())
                || find(state.aggregate_functions(), name).is_some_and(|udaf| builtin::aggregate_name(&udaf).is_none()))
    }

    pub(super) async fn call(&self, call: &Function) -> Result<Expr> {
        let (given, has_clauses) = match (&call.args, &call.parameters) {
            (FunctionArguments::List(list), FunctionArguments::None) => {
                (&list.args[..], list.duplicate_treatment.is_some() || !list.clauses.is_empty())
            }
            (FunctionArguments::None, FunctionArguments::None) => (&[][..], false),
            (FunctionArguments::Subquery(query), _) if call.name.to_string().eq_ignore_ascii_case("array") => {
                return self.list_of(query).await;
            }
            // ClickHouse writes a funnel's window in brackets of its own.
            (FunctionArguments::List(list), FunctionArguments::List(first))
                if call.name.to_string().eq_ignore_ascii_case("window_funnel") =>
            {
                let args = FunctionArguments::List(ast::FunctionArgumentList {
                    args: [&first.args[..], &list.args].concat(),
                    ..list.clone()
                });
                return self.call_again(&Function { args, parameters: FunctionArguments::None, ..call.clone() }).await;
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
        // A word such as `current_date` is read as a call, and can be a column too.
        if let (FunctionArguments::None, [only]) = (&call.args, &parts(&call.name)?[..])
            && let Ok(column) = self.name(&[ast::Ident::new(*only)]).await
        {
            return Ok(column);
        }
        if let Some(routine) = self.find_macro(&call.name, MacroKind::Scalar).filter(|_| self.library.is_none()) {
            check_scalar()?;
            return self.scalar_macro(&routine, given).await;
        }
        let name = match parts(&call.name)?[..] {
            // DuckDB stores calls of its own functions with their schema.
            [schema, name] if schema.eq_ignore_ascii_case(MAIN_SCHEMA) || check_catalog(schema).is_ok() => fold(name),
            [ref path @ .., _]
                if let path @ [_, ..] = &Vec::from_iter(path.iter().copied().map(ast::Ident::new))[..]
                    && self.resolve(path).await.is_ok() =>
            {
                return self.call_again(&with_receiver(call, ast::Expr::CompoundIdentifier(path.to_vec()))).await;
            }
            ref parts => fold(&parts.join(".")),
        };
        let (state, mut forms) = (self.context.session_state, self.forms(&name));
        if !forms.is_empty() && self.is_hosts(&name) {
            forms.clear();
        }
        let name = match forms.first().map(|form| &form.body) {
            Some(Body::Synonym(other)) => (std::mem::take(&mut forms), *other).1,
            _ => &name,
        };
        let scalar = find(state.scalar_functions(), name).filter(|_| call.over.is_none() && name != "map");
        match (&scalar, forms.first()) {
            (_, Some(form)) if natives::WITH_FIELDS.contains(&form.names[0]) => {
                return check_scalar().and(self.with_fields(name, given).await);
            }
            (_, Some(form))
                if !form.is_aggregate
                    && (scalar.is_none()
                        || given.iter().all(|argument| matches!(argument, FunctionArg::Unnamed(_)))) =>
            {
                check_scalar()?;
                let arguments = self.positional(given).await?;
                return match (library::choose(&forms, &arguments, scalar.is_some())?, scalar) {
                    (Some(form), _) => self.expand(form, arguments, &Clauses::default()).await,
                    (None, Some(function)) => Ok(self.typed(function.call(arguments))?),
                    (None, None) => Err(library::no_form(name, &forms, &arguments)),
                };
            }
            (Some(function), _) => {
                check_scalar()?;
                return Ok(self.typed(function.call(self.arguments(name, function.signature(), given).await?))?);
            }
            _ => {}
        }
        if let Some(aggregate) = self.aggregate(name, &forms, call, given).await? {
            return Ok(aggregate);
        }
        let is_known = state.scalar_functions().contains_key(name) || state.higher_order_functions().contains_key(name);
        check_scalar().map_err(|error| if is_known { error } else { self.no_function(&call.name, name) })?;
        if let Some(function) =
            find(state.higher_order_functions(), name).or_else(|| (name == "_reduce").then(reduce::udf))
        {
            return self.with_lambdas(function, given).await;
        }
        match (name, &call.args) {
            ("map", _) if given.is_empty() => self.expr(&ast::Expr::Map(ast::Map { entries: Vec::new() })).await,
            ("map" | "make_map", _) => {
                self.by_datafusion(&ast::Expr::Function(Function {
                    name: ast::Ident::new(name).into(),
                    ..call.clone()
                }))
                .await
            }
            ("columns", _) if let [only] = given => self.each_column(only).await,
            // A word such as `user` is read as a call.
            (_, FunctionArguments::None) => self.name(&[ast::Ident::new(name)]).await,
            _ => Err(self.no_function(&call.name, name)),
        }
    }

    pub(super) fn call_again<'s>(&'s self, call: &'s Function) -> super::Step<'s, Expr> {
        deeper(self.call(call))
    }

    pub(super) fn no_function(&self, call: &dyn std::fmt::Display, name: &str) -> crate::error::Error {
        let state = self.context.session_state;
        if find(state.window_functions(), name).is_some() {
            return error!(Invalid, "{name} is a window function, and so needs OVER");
        }
        let theirs = state
            .scalar_functions()
            .keys()
            .chain(state.aggregate_functions().keys())
            .chain(state.window_functions().keys());
        let known = theirs.chain(state.higher_order_functions().keys()).map(String::as_str);
        let hint = names::suggestion(name, known.chain(crate::sql::library::names().map(|name| name as &str)));
        error!(Invalid, "function {call} does not exist{hint}").coded(sqlstate::NO_FUNCTION)
    }

    pub(super) async fn positional(&self, given: &[FunctionArg]) -> Result<Vec<Expr>> {
        let mut values = Vec::new();
        for argument in given {
            let (None, value) = split(argument)? else {
                bail!(Unsupported, "the named argument {argument} is not supported here")
            };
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
