//! Putting each macro's body in the place of its call, with the arguments in the place of its parameters.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, Select, SelectItem, Statement,
    TableAlias, TableFactor, Value, VisitMut, VisitorMut,
};

use super::context::{Context, parts};
use super::rewrite::call;
use crate::error::{Error, Result, bail, error};
use crate::format::names::{MAIN_SCHEMA, TableName, string_literal};
use crate::format::routines::{Macro, MacroKind, Overload, Parameter};
use crate::format::types::LeafType;
use crate::sql::parser::parse;
use crate::sql::parser::parse::Parsed;
use crate::sql::parser::stored;

/// How deep macros may call macros.
const MOST_DEPTH: usize = 32;
/// How much SQL one statement's macros may come to. A body can repeat its arguments, and so double at each level.
const MOST_BYTES: usize = 1 << 20;

/// The statement without macros, and which it used; or `None` if it has none.
pub fn expand(context: &Context<'_>, parsed: &Parsed, statement: &Statement) -> Result<Option<(Parsed, String)>> {
    if !parsed.may_call_macro(&context.view.definitions) {
        return Ok(None);
    }
    stored::check_printable(&parsed.tokens)?;
    crate::common::stack::with(crate::common::stack::LARGE, || {
        let (mut statement, mut expander) =
            (statement.clone(), Expander { context, depth: 0, bytes: 0, used: BTreeSet::new() });
        expander.expand(&mut statement)?;
        let used = Vec::from_iter(expander.used).join(", ");
        (!used.is_empty()).then(|| Ok((Parsed::new(stored::tokens_of(statement)?)?, used))).transpose()
    })
}

fn parse_body(overload: &Overload, kind: MacroKind) -> Result<Parsed> {
    let tokens = stored::load(&overload.sql, &overload.dialect)?;
    stored::check_printable(&tokens)?;
    if kind == MacroKind::Scalar { Parsed::selecting(tokens) } else { Parsed::new(tokens) }
}

/// Checks that a body is an expression or a query. What it names is looked up when it is used.
pub fn check_macro_body(overload: &Overload, kind: MacroKind) -> Result<()> {
    let parsed = parse_body(overload, kind)?;
    if kind == MacroKind::Scalar { parsed.selected().map(drop) } else { parsed.query().map(drop) }
}

pub fn parse_expression(sql: &str) -> Result<Expr> {
    Ok(Parsed::selecting(parse::tokenize(sql)?)?.selected()?.clone())
}

/// Replaces names by expressions.
pub fn substitute<T: VisitMut>(body: &mut T, arguments: &[(&str, Expr)]) {
    substitute_within(body, arguments, usize::MAX);
}

/// Returns how long the expressions came to, or gives up once that is more than `most`.
fn substitute_within<T: VisitMut>(body: &mut T, arguments: &[(&str, Expr)], most: usize) -> Option<usize> {
    let lengths = arguments.iter().map(|(_, value)| value.to_string().len()).collect();
    let mut substitution = Substitution { arguments, lengths, bytes: 0, most, lambdas: Vec::new() };
    body.visit(&mut substitution).is_continue().then_some(substitution.bytes)
}

struct Substitution<'a> {
    arguments: &'a [(&'a str, Expr)],
    lengths: Vec<usize>,
    bytes: usize,
    most: usize,
    /// The parameters of the enclosing lambdas, which hide the macro's.
    lambdas: Vec<Vec<String>>,
}

impl VisitorMut for Substitution<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        if let Expr::Lambda(lambda) = expr {
            self.lambdas.push(lambda.params.iter().map(|parameter| parameter.name.value.clone()).collect());
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        self.lambdas.pop_if(|_| matches!(expr, Expr::Lambda(_)));
        let (first, fields) = match &*expr {
            Expr::Identifier(name) => (name, &[][..]),
            Expr::CompoundIdentifier(path) if let Some(split) = path.split_first() => split,
            _ => return ControlFlow::Continue(()),
        };
        let is_named = |name: &str| name.eq_ignore_ascii_case(&first.value);
        if let Some(index) = self.arguments.iter().position(|(name, _)| is_named(name))
            && !self.lambdas.iter().flatten().any(|name| is_named(name))
        {
            let field = |value: Expr, name: &Ident| match value {
                Expr::Identifier(only) => Expr::CompoundIdentifier(vec![only, name.clone()]),
                Expr::CompoundIdentifier(path) => Expr::CompoundIdentifier([path, vec![name.clone()]].concat()),
                other => call("get_field", vec![other, Expr::value(Value::SingleQuotedString(name.value.clone()))]),
            };
            *expr = match fields.iter().fold(self.arguments[index].1.clone(), field) {
                simple @ (Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Value(_)) => simple,
                other => Expr::Nested(other.into()),
            };
            self.bytes += self.lengths[index];
        }
        if self.bytes > self.most { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

struct Expander<'a> {
    context: &'a Context<'a>,
    depth: usize,
    bytes: usize,
    used: BTreeSet<String>,
}

impl Expander<'_> {
    fn expand(&mut self, tree: &mut impl VisitMut) -> Result<()> {
        tree.visit(self).break_value().map_or(Ok(()), Err)
    }

    /// A name without a schema is looked for in the current one, and then in the main one.
    fn find(&self, name: &ObjectName, kind: MacroKind) -> Option<Arc<Macro>> {
        let (definitions, parts) = (&self.context.view.definitions, parts(name).ok()?);
        let names = match parts[..] {
            [only] => vec![TableName::new(self.context.schema, only), TableName::new(MAIN_SCHEMA, only)],
            _ => vec![self.context.table_name_in(definitions, &parts).ok()?],
        };
        names.iter().find_map(|name| definitions.find_macro(name, kind)).cloned()
    }

    /// The part of a macro's parsed body that `pick` gives, for these arguments.
    fn instance<T: VisitMut + Clone>(
        &mut self,
        routine: &Macro,
        given: &[FunctionArg],
        pick: fn(&Parsed) -> Result<&T>,
    ) -> ControlFlow<Error, T> {
        let mut instantiate = || {
            let (overload, arguments) = choose(routine, given)?;
            if self.depth >= MOST_DEPTH || self.bytes > MOST_BYTES {
                bail!(Invalid, "it calls itself, or expands to too much SQL");
            }
            let mut body = pick(&parse_body(overload, routine.kind)?)?.clone();
            self.depth += 1;
            self.expand(&mut body)?;
            self.depth -= 1;
            self.used.insert(format!("macro {}", routine.name));
            let Some(bytes) = substitute_within(&mut body, &arguments, 2 * MOST_BYTES) else {
                bail!(Invalid, "it expands to more than {} MiB of SQL", MOST_BYTES >> 20);
            };
            self.bytes += overload.sql.len() + bytes;
            Ok(body)
        };
        let named = |error: Error| {
            let place = format!("macro {}", routine.name);
            if error.to_string().contains(&format!("{place}:")) { error } else { error.context(place) }
        };
        instantiate().map_or_else(|error| ControlFlow::Break(named(error)), ControlFlow::Continue)
    }
}

/// The one overload that takes these arguments, and each of its parameters' values.
fn choose<'a>(routine: &'a Macro, given: &[FunctionArg]) -> Result<(&'a Overload, Vec<(&'a str, Expr)>)> {
    let fitting: Vec<_> = routine
        .overloads
        .iter()
        .filter_map(|overload| Some((overload, assign(&overload.parameters, given)?)))
        .collect();
    let (overload, values) = match &fitting[..] {
        [only] => only,
        [] => bail!(Invalid, "it does not take these {} arguments", given.len()),
        _ => bail!(Unsupported, "several overloads take these arguments, and choosing by their types is not supported"),
    };
    let argument = |(parameter, value): (&'a Parameter, &Option<&Expr>)| {
        let value = match (value, &parameter.default) {
            (Some(value), _) => (*value).clone(),
            (None, Some((text, ty))) => typed(parse_expression(&string_literal(text))?, ty)?,
            (None, None) => bail!(Internal, "parameter {} has no value", parameter.name),
        };
        // Of a nested type the format keeps too little to cast to.
        let ty = parameter.ty.as_deref().filter(|ty| LeafType::from_catalog(ty).is_some());
        Ok((parameter.name.as_str(), ty.map_or(Ok(value.clone()), |ty| typed(value, ty))?))
    };
    Ok((overload, overload.parameters.iter().zip(values).map(argument).collect::<Result<_>>()?))
}

fn typed(value: Expr, ty: &str) -> Result<Expr> {
    let ty =
        LeafType::from_catalog(ty).ok_or_else(|| error!(Unsupported, "a default of type {ty} is not supported"))?;
    let mut cast = parse_expression(&format!("CAST(given AS {ty})"))?;
    substitute(&mut cast, &[("given", value)]);
    Ok(cast)
}

/// The argument for each parameter, where `None` leaves it its default; or `None` if the arguments do not fit.
fn assign<'a>(parameters: &[Parameter], given: &'a [FunctionArg]) -> Option<Vec<Option<&'a Expr>>> {
    let mut values = vec![None; parameters.len()];
    for (position, argument) in given.iter().enumerate() {
        let (position, value) = match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (position, value),
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                (parameters.iter().position(|parameter| parameter.name.eq_ignore_ascii_case(&name.value))?, value)
            }
            _ => return None,
        };
        values.get_mut(position)?.replace(value).is_none().then_some(())?;
    }
    parameters
        .iter()
        .zip(&values)
        .all(|(parameter, value)| value.is_some() || parameter.default.is_some())
        .then_some(values)
}

impl VisitorMut for Expander<'_> {
    type Break = Error;

    /// A result column is named after the call, and not after the body.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let mut taken = Default::default();
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr @ Expr::Function(function)) = &*item
                && self.find(&function.name, MacroKind::Scalar).is_some()
            {
                let alias = Ident::with_quote('"', crate::format::names::unique(&expr.to_string(), &mut taken));
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Expr::Function(function) = &*expr
            && let FunctionArguments::List(list) = &function.args
            && let Some(routine) = self.find(&function.name, MacroKind::Scalar)
        {
            if function.over.is_some()
                || function.filter.is_some()
                || list.duplicate_treatment.is_some()
                || !list.clauses.is_empty()
            {
                return ControlFlow::Break(error!(
                    Unsupported,
                    "macro {} takes no OVER, FILTER, DISTINCT or ORDER BY", routine.name
                ));
            }
            *expr = Expr::Nested(self.instance(&routine, &list.args, Parsed::selected)?.into());
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::Table {
            name,
            alias,
            args: Some(args),
            version: None,
            with_ordinality: false,
            sample: None,
            ..
        } = &*factor
            && let Some(routine) = self.find(name, MacroKind::Table)
        {
            let own_name = || TableAlias {
                explicit: true,
                name: Ident::with_quote('"', &routine.name.table),
                columns: Vec::new(),
                at: None,
            };
            let subquery = self.instance(&routine, &args.args, Parsed::query)?.into();
            *factor = TableFactor::Derived {
                lateral: false,
                subquery,
                alias: Some(alias.clone().unwrap_or_else(own_name)),
                sample: None,
            };
        }
        ControlFlow::Continue(())
    }
}
