//! JSON's structures as types, its nodes as rows, and its type through the functions that only pass values on.

use datafusion::logical_expr::expr::{AggregateFunction, ScalarFunction};
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::{FunctionArg, TableAlias};

use super::relation::Relation;
use super::scope::typer;
use super::{Scope, star};
use crate::engine::functions::{kernel, node_type};
use crate::error::{Result, bail, error};
use crate::format::column::{ColumnType, Container};
use crate::format::json;
use crate::format::limits::TYPE_DEPTH;
use crate::format::types::LeafType;

/// DataFusion's functions whose result is made of their arguments' values.
const PASS_VALUES_ON: &str = "coalesce nvl nullif make_array array_element array_slice array_append array_prepend array_concat \
    array_reverse array_distinct array_sort array_pop_back array_pop_front array_any_value flatten array_agg first_value last_value \
    nth_value any_value min max lag lead";

/// The type that `json_transform` makes of a structure.
pub(super) fn structure(given: &str, depth: usize) -> Result<ColumnType> {
    Ok(match given.as_bytes().first() {
        _ if depth > TYPE_DEPTH => bail!(Invalid, "a type is nested more than {TYPE_DEPTH} deep"),
        Some(b'"') => match &*json::string(given)? {
            "NULL" => LeafType::Int32.into(),
            name => crate::sql::parser::types::parsed(name)
                .ok_or_else(|| error!(Unsupported, "type {name} is not supported"))?,
        },
        Some(b'[') if let [element] = json::elements(given)?[..] => ColumnType::list(structure(element, depth + 1)?),
        Some(b'{') if let members @ [_, ..] = &json::members(given)?[..] => {
            let field =
                |(name, ty): &(std::borrow::Cow<'_, str>, &str)| Ok((name.to_string(), structure(ty, depth + 1)?));
            ColumnType::nested(Container::Struct, members.iter().map(field).collect::<Result<Vec<_>>>()?)
        }
        _ => bail!(
            Invalid,
            "{given:.80} is no structure: that is a type's name, an array of one structure, or an object of some"
        ),
    })
}

/// Types a node, and gives its result the JSON of the values that it passes on.
pub(super) fn keeping_json(
    node: Expr,
    typed: impl FnOnce(Expr) -> datafusion::common::Result<Expr>,
) -> datafusion::common::Result<Expr> {
    let passes_on = |name: &str| PASS_VALUES_ON.split_whitespace().any(|known| known == name);
    let (values, is_struct): (Vec<&Expr>, _) = match &node {
        Expr::Case(case) => (
            case.when_then_expr.iter().map(|(_, value)| value).chain(&case.else_expr).map(|value| &**value).collect(),
            false,
        ),
        Expr::ScalarFunction(ScalarFunction { func, args }) if func.name() == "named_struct" => {
            (args.iter().skip(1).step_by(2).collect(), true)
        }
        Expr::ScalarFunction(ScalarFunction { func, args }) if ["map", "arrays_zip"].contains(&func.name()) => {
            return of_lists(args.clone(), typed(node)?);
        }
        Expr::ScalarFunction(ScalarFunction { func, args }) if passes_on(func.name()) => (args.iter().collect(), false),
        Expr::AggregateFunction(AggregateFunction { func, params }) if passes_on(func.name()) => {
            (params.args.iter().collect(), false)
        }
        Expr::WindowFunction(call) if passes_on(call.fun.name()) => (call.params.args.iter().collect(), false),
        _ => return typed(node),
    };
    let types = values.iter().map(|value| typer().type_of(value)).collect::<Result<Vec<_>, _>>()?;
    if !types.iter().flatten().any(|ty| ty.contains(&|ty| ty.leaf() == Some(LeafType::Json))) {
        return typed(node);
    }
    let (values, result) = (Vec::from_iter(values.into_iter().cloned()), typed(node)?);
    match typer().type_of(&result)? {
        Some(mut ty) if is_struct => {
            ty.children_mut().iter_mut().zip(types).for_each(|(field, own)| field.ty = own.unwrap_or(field.ty.clone()));
            typer().labelled(result, ty)
        }
        _ => typer().keeping_json(result, &values),
    }
}

/// For a map or a list of structs, each of whose fields has the elements of one of the lists.
fn of_lists(lists: Vec<Expr>, result: Expr) -> datafusion::common::Result<Expr> {
    let Some(mut ty) = typer().type_of(&result)? else { return Ok(result) };
    let entry = if let ColumnType::Nested(Container::List, item) = &mut ty { &mut item[0].ty } else { &mut ty };
    for (field, list) in entry.children_mut().iter_mut().zip(&lists) {
        if let Some(ColumnType::Nested(Container::List, item)) = typer().type_of(list)?
            && item[0].ty.contains(&|ty| ty.leaf() == Some(LeafType::Json))
        {
            field.ty = item[0].ty.clone();
        }
    }
    typer().labelled(result, ty)
}

impl Scope<'_> {
    /// `json_each` or `json_tree`.
    pub(super) async fn json_nodes(
        &self,
        name: &str,
        given: &[FunctionArg],
        alias: Option<&TableAlias>,
    ) -> Result<Relation> {
        let mut arguments = self.positional(given).await?.into_iter();
        let (Some(json), path, None) = (arguments.next(), arguments.next(), arguments.next()) else {
            bail!(Invalid, "{name} takes JSON, and perhaps a path");
        };
        let arguments = vec![
            typer().to_type(json, &LeafType::Json.into())?,
            typer().to_leaf(path.unwrap_or(lit("$")), LeafType::Varchar)?,
        ];
        let rows = self.unnested(vec![kernel(name, ColumnType::list(node_type()), arguments)], name, false, None)?;
        let columns = star::fields(&rows.columns[0].value)?.unwrap_or_default();
        Relation { columns, ..rows }.renewed(&self.binder.names)?.of_table([name.to_owned()].into()).aliased(alias)
    }
}
