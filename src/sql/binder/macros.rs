//! Macros. A body is bound in a scope of its own, and each use of a parameter in the scope of the call, so neither can
//! capture a name of the other.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, ObjectName};

use super::Scope;
use super::calls::split;
use super::context::parts;
use super::relation::Relation;
use super::scope::typer;
use crate::common::stack::{self, WithStack};
use crate::error::{Error, Result, bail, error};
use crate::format::column::ColumnType;
use crate::format::names::{MAIN_SCHEMA, TableName};
use crate::format::routines::{Macro, MacroKind, Overload, Parameter};
use crate::format::types::LeafType;
use crate::sql::parser::parse::Parsed;
use crate::sql::parser::{portable, stored};

/// How deep macros may call macros.
const MOST_DEPTH: usize = 32;
/// How many expressions one statement's macros may come to. A body can repeat its arguments, and so double at each level.
const MOST_PARTS: usize = 200_000;

pub struct Call<'a> {
    pub(super) caller: &'a Scope<'a>,
    /// `None` leaves a parameter its default.
    arguments: Vec<(&'a Parameter, Option<&'a ast::Expr>)>,
    depth: usize,
}

fn parse_body(overload: &Overload, kind: MacroKind) -> Result<Parsed> {
    let source = stored::load(&overload.sql, &overload.dialect)?;
    if kind == MacroKind::Scalar { Parsed::selecting(source) } else { Parsed::new(source) }
}

/// Checks that a body is an expression or a query that DuckDB can parse. What it names is looked up when it is used.
pub fn check_macro_body(overload: &Overload, kind: MacroKind) -> Result<()> {
    let parsed = parse_body(overload, kind)?;
    if kind == MacroKind::Scalar {
        parsed.selected()?;
    }
    portable::check(&stored::load(&overload.sql, &overload.dialect)?, &parsed)
}

impl Call<'_> {
    /// `None` if there is no such parameter.
    pub(super) async fn argument(&self, name: &str) -> Result<Option<Expr>> {
        let Some((parameter, given)) =
            self.arguments.iter().find(|(parameter, _)| parameter.name.eq_ignore_ascii_case(name))
        else {
            return Ok(None);
        };
        let typed = |value, ty: LeafType| Ok(typer().cast(value, &ColumnType::from(ty).field("", true).into())?);
        let value = match (given, &parameter.default) {
            (Some(given), _) => Scope { expands: true, ..*self.caller }.expr(given).await?,
            (None, Some((text, ty))) => typed(
                lit(text.as_str()),
                LeafType::from_catalog(ty)
                    .ok_or_else(|| error!(Unsupported, "a default of type {ty} is not supported"))?,
            )?,
            (None, None) => bail!(Internal, "parameter {name} has no value"),
        };
        // Of a nested type the format keeps too little to cast to.
        parameter.ty.as_deref().and_then(LeafType::from_catalog).into_iter().try_fold(value, typed).map(Some)
    }
}

impl<'a> Scope<'a> {
    /// A name without a schema is looked for in the current one, and then in the main one.
    pub(super) fn find_macro(&self, name: &ObjectName, kind: MacroKind) -> Option<Arc<Macro>> {
        let (definitions, parts) = (&self.context.view.definitions, parts(name).ok()?);
        let names = match parts[..] {
            [.., own] if !definitions.has_macro(own) => return None,
            [only] => vec![TableName::new(self.context.schema, only), TableName::new(MAIN_SCHEMA, only)],
            _ => vec![self.context.table_name_in(definitions, &parts).ok()?],
        };
        let found = names.iter().find_map(|name| definitions.find_macro(name, kind))?;
        self.context
            .sources
            .iter()
            .for_each(|sources| sources.note(crate::format::definitions::Definition::Macro(found.clone())));
        Some(found.clone())
    }

    pub(super) fn is_parameter(&self, name: &str) -> bool {
        self.call
            .is_some_and(|call| call.arguments.iter().any(|(parameter, _)| parameter.name.eq_ignore_ascii_case(name)))
    }

    pub(super) fn count_expansion(&self) -> Result<()> {
        if self.expands && self.binder.expanded.fetch_add(1, Ordering::Relaxed) > MOST_PARTS {
            bail!(Invalid, "it expands to too much SQL: more than {MOST_PARTS} expressions");
        }
        Ok(())
    }

    /// In DuckDB a table of a macro's would be the caller's CTE of that name.
    pub(super) fn check_not_captured(&self, table: &str) -> Result<()> {
        match self.call {
            Some(call) if call.caller.named_query(table).is_some() => {
                bail!(Unsupported, "it reads {table}, which its caller's WITH names too; rename that query")
            }
            Some(call) => call.caller.check_not_captured(table),
            None => Ok(()),
        }
    }

    pub(super) async fn scalar_macro(&self, routine: &Macro, given: &[FunctionArg]) -> Result<Expr> {
        let binding = async {
            let (body, call) = self.begin(routine, given)?;
            Scope::stored(self.binder, self.context, &body.source, Some(&call)).expr(body.selected()?).await
        };
        WithStack::new(stack::LARGE / 2, Box::pin(binding)).await.map_err(|error| blame(routine, error))
    }

    pub(super) async fn table_macro(&self, routine: &Macro, given: &[FunctionArg]) -> Result<Relation> {
        let binding = async {
            let (body, call) = self.begin(routine, given)?;
            Scope::stored(self.binder, self.context, &body.source, Some(&call)).query(body.query()?).await
        };
        WithStack::new(stack::LARGE / 2, Box::pin(binding)).await.map_err(|error| blame(routine, error))
    }

    /// The body of the one overload that takes these arguments.
    fn begin(&'a self, routine: &'a Macro, given: &'a [FunctionArg]) -> Result<(Parsed, Call<'a>)> {
        let depth = self.call.map_or(0, |call| call.depth + 1);
        if depth >= MOST_DEPTH {
            bail!(Invalid, "it calls itself, or lies under more than {MOST_DEPTH} other macros");
        }
        let mut fitting =
            routine.overloads.iter().filter_map(|overload| Some((overload, assign(&overload.parameters, given)?)));
        match (fitting.next(), fitting.next()) {
            (Some((overload, arguments)), None) => {
                Ok((parse_body(overload, routine.kind)?, Call { caller: self, arguments, depth }))
            }
            (None, _) => bail!(Invalid, "it does not take these {} arguments", given.len()),
            _ => bail!(
                Unsupported,
                "several overloads take these arguments, and choosing by their types is not supported"
            ),
        }
    }
}

fn blame(routine: &Macro, error: Error) -> Error {
    let place = format!("macro {}", routine.name);
    if error.to_string().contains(&format!("{place}:")) { error } else { error.context(place) }
}

/// The argument for each parameter, or `None` if they do not fit.
fn assign<'a>(
    parameters: &'a [Parameter],
    given: &'a [FunctionArg],
) -> Option<Vec<(&'a Parameter, Option<&'a ast::Expr>)>> {
    let mut values = Vec::from_iter(parameters.iter().map(|parameter| (parameter, None)));
    for (position, argument) in given.iter().enumerate() {
        let (name, value) = split(argument).ok()?;
        let position = name.map_or(Some(position), |name| {
            parameters.iter().position(|parameter| parameter.name.eq_ignore_ascii_case(&name.value))
        })?;
        values.get_mut(position)?.1.replace(value).is_none().then_some(())?;
    }
    values.iter().all(|(parameter, value)| value.is_some() || parameter.default.is_some()).then_some(values)
}
