//! Calls of the [library](crate::sql::library)'s functions: which form takes the arguments, and what that form stands for.

use datafusion::logical_expr::Expr;

use super::aggregates::Clauses;
use super::relation::Named;
use super::scope::{Layer, typer};
use super::{Scope, deeper};
use crate::engine::functions::kernel;
use crate::engine::optimizer::plans;
use crate::engine::optimizer::typing::type_name;
use crate::error::{Error, Result, bail, error, sqlstate};
use crate::sql::library::{self, Body, Fit, Form, Kind, Template};

/// The most parts of an expression that is written out more than once. It could double with each level.
const MOST_COPIED: usize = 5000;

/// Refuses to evaluate an expression in several places, if each would give another value or the copies would multiply.
pub(super) fn check_copyable(value: &Expr, what: &dyn std::fmt::Display) -> Result<()> {
    let mut parts = 0;
    plans::each_deep_part(value, &mut |_, _| {
        parts += 1;
        parts > MOST_COPIED
    });
    if parts > MOST_COPIED || value.is_volatile() {
        bail!(Unsupported, "{what} is random or very long, and would be evaluated twice; compute it in a subquery");
    }
    Ok(())
}

/// The form in which most arguments have just the type that it takes. With `is_exact` all must, that have a type to take.
pub(super) fn choose(forms: &[&'static Form], arguments: &[Expr], is_exact: bool) -> Result<Option<&'static Form>> {
    let mut best = None;
    'forms: for form in forms {
        let (Some(parameters), mut exact) = (form.parameters_for(arguments.len()), 0) else { continue };
        for (parameter, argument) in parameters.zip(arguments) {
            match parameter.kind.fit(typer(), argument)? {
                Some(Fit::Exact) => exact += 1,
                Some(Fit::Converted) if !is_exact || parameter.kind == Kind::Any => {}
                _ => continue 'forms,
            }
        }
        if best.is_none_or(|(most, _)| exact > most) {
            best = Some((exact, *form));
        }
    }
    Ok(best.map(|(_, form)| form))
}

pub(super) fn no_form(name: &str, forms: &[&Form], arguments: &[Expr]) -> Error {
    let types =
        Vec::from_iter(arguments.iter().filter_map(|argument| Some(type_name(&*typer().field(argument).ok()?))));
    let taken =
        Vec::from_iter(forms.iter().map(|form| form.signature.replace(" = _zone()", " = the session's"))).join(" or ");
    error!(Invalid, "there is no function {name}({}); it takes {taken}", types.join(", ")).coded(sqlstate::NO_FUNCTION)
}

impl Scope<'_> {
    /// Those that a name has here.
    pub(super) fn forms(&self, name: &str) -> Vec<&'static Form> {
        let is_in_reach = self.library.is_some() || !name.starts_with('_');
        library::forms(name).iter().copied().filter(|form| is_in_reach && (self.is_stored || !form.is_stored)).collect()
    }

    /// Calls a function that only the library has, with arguments that are bound already.
    pub(super) async fn library_call(&self, name: &str, arguments: Vec<Expr>, clauses: &Clauses) -> Result<Expr> {
        let forms = library::forms(name);
        let form = choose(forms, &arguments, false)?.ok_or_else(|| no_form(name, forms, &arguments))?;
        self.expand(form, arguments, clauses).await
    }

    async fn template(&self, sql: &Template, parameters: &[Named], clauses: &Clauses) -> Result<Expr> {
        let parsed = sql.parsed()?;
        let own = Scope {
            library: Some(clauses),
            layer: Layer::Lambda(parameters),
            depth: self.depth + 1,
            ..Scope::new(self.binder, self.context, &Default::default())
        };
        own.expr(parsed.selected()?).await
    }

    pub(super) fn expand<'s>(
        &'s self,
        form: &'static Form,
        given: Vec<Expr>,
        clauses: &'s Clauses,
    ) -> super::Step<'s, Expr> {
        deeper(async move {
            let (name, mut arguments) = (form.names[0], Vec::new());
            for (parameter, argument) in form.parameters_for(given.len()).into_iter().flatten().zip(given) {
                arguments.push(parameter.kind.converted(typer(), argument)?);
            }
            for parameter in form.parameters.iter().skip(arguments.len()) {
                let Some(default) = &parameter.default else { bail!(Internal, "{name} lacks an argument") };
                arguments.push(parameter.kind.converted(typer(), self.template(default, &[], clauses).await?)?);
            }
            match &form.body {
                Body::Sql(sql) => {
                    if form.parameters.last().is_some_and(|last| last.is_repeated) {
                        let rest = arguments.split_off(form.parameters.len() - 1);
                        arguments.push(typer().call_named("struct", rest)?);
                    }
                    let parameters = Vec::from_iter(
                        form.parameters.iter().zip(arguments).map(|(own, value)| Named::new(own.name, value)),
                    );
                    for parameter in &parameters {
                        if sql.parsed()?.source.count(&parameter.name) > 1 {
                            check_copyable(
                                &parameter.value,
                                &format_args!("an argument of {}", name.trim_start_matches('_')),
                            )?;
                        }
                    }
                    self.template(sql, &parameters, clauses).await
                }
                Body::Kernel(own, gives) => {
                    let like = gives
                        .strip_prefix("LIKE ")
                        .and_then(|like| form.parameters.iter().position(|own| own.name == like));
                    let ty = like
                        .map_or_else(|| Ok(library::column_type(gives)), |index| typer().type_of(&arguments[index]))?;
                    Ok(kernel(own, ty.ok_or_else(|| error!(Internal, "{name} has no type"))?, arguments))
                }
                Body::Binder => self.native(name, arguments, clauses).await,
                Body::Session => self.session_value(name, arguments).await,
                Body::Synonym(_) => bail!(Internal, "{name} is only a name"),
            }
        })
    }
}
