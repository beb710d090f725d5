//! The library's functions whose type or meaning follows from their arguments' types or constant values.

use arrow::array::Array;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit, when};
use datafusion::sql::sqlparser::ast::{self, FunctionArg};

use super::aggregates::Clauses;
use super::calls::split;
use super::relation::Named;
use super::scope::typer;
use super::{Scope, operators, star, unnest};
use crate::engine::functions::aggregates::Aggregate;
use crate::engine::functions::kernel;
use crate::engine::optimizer::typing::{type_name, zone};
use crate::engine::optimizer::{constant, this_moment};
use crate::error::{Result, bail, error};
use crate::format::column::{ColumnType, Container};
use crate::format::document::Strictness;
use crate::format::types::LeafType::{self, *};

/// Those whose arguments have names.
pub(super) const WITH_FIELDS: [&str; 3] = ["struct_pack", "struct_insert", "struct_update"];

pub(super) fn constant_text(value: &Expr, what: &str) -> Result<String> {
    let text = constant(value.clone(), &this_moment())?.and_then(|text| Some(text.try_as_str()??.to_owned()));
    text.ok_or_else(|| error!(Invalid, "{what} must be constant text"))
}

/// The elements of a list that is constant.
pub(super) fn constant_items(list: &Expr) -> Result<Option<Vec<ScalarValue>>> {
    let Some(ScalarValue::List(list)) = constant(list.clone(), &this_moment())? else { return Ok(None) };
    let Some(items) = list.iter().next().flatten() else { return Ok(None) };
    Ok(Some((0..items.len()).map(|index| ScalarValue::try_from_array(&items, index)).collect::<Result<_, _>>()?))
}

fn fields_of(value: &Expr) -> Result<Vec<Named>> {
    super::library::check_copyable(value, &"a struct whose fields are taken apart")?;
    star::fields(value)?.ok_or_else(|| {
        error!(
            Invalid,
            "a struct is needed, and not {}",
            typer().field(value).map(|field| type_name(&field)).unwrap_or_default()
        )
    })
}

impl Scope<'_> {
    pub(super) fn packed(&self, fields: Vec<Named>) -> Result<Expr> {
        if let Some(twice) = (1..fields.len())
            .find(|index| fields[..*index].iter().any(|earlier| earlier.is_named(&fields[*index].name)))
        {
            bail!(Invalid, "a struct would have two fields named {}", fields[twice].name);
        }
        if fields.iter().any(|field| field.name.is_empty()) {
            bail!(Unsupported, "a struct's field needs a name that is not empty");
        }
        self.builtin("named_struct", fields.into_iter().flat_map(|field| [lit(field.name), field.value]).collect())
    }

    pub(super) async fn with_fields(&self, name: &str, mut given: &[FunctionArg]) -> Result<Expr> {
        let mut fields = match given.split_off(..usize::from(name != "struct_pack")) {
            Some([whole]) => fields_of(&self.expr(split(whole)?.1).await?)?,
            _ => Vec::new(),
        };
        for argument in given {
            let ((Some(own), value) | (None, value @ ast::Expr::Identifier(own))) = split(argument)? else {
                bail!(Invalid, "the field {argument} needs a name")
            };
            let field = Named::new(&own.value, self.expr(value).await?);
            match fields.iter_mut().find(|known| name == "struct_update" && known.is_named(&own.value)) {
                Some(known) => *known = field,
                None => fields.push(field),
            }
        }
        self.packed(fields)
    }

    /// For a function that the library declares with `= binder`. The arguments have the types that it says.
    pub(super) async fn native(&self, name: &str, mut arguments: Vec<Expr>, clauses: &Clauses) -> Result<Expr> {
        let own = |aggregate: Aggregate, arguments| self.applied(aggregate.udaf()?.into(), arguments, clauses);
        Ok(match (name, &arguments[..]) {
            ("_zone", []) => zone::name(),
            ("_key", [value]) => typer().key(plain(value)?)?,
            ("typeof", [value]) if typer().ty(value)?.is_null() => lit("\"NULL\""),
            ("typeof", [value]) => lit(type_name(&*typer().field(value)?)),
            // It has no value, and so goes with any type.
            ("error", _) => kernel(name, ColumnType::Unknown("null".to_owned()), arguments),
            ("unnest" | "unnest_outer", [list]) => unnest::call(list.clone(), name != "unnest")?,
            ("strftime", [value, pattern]) => typer().strftime(value, pattern)?,
            ("strptime" | "try_strptime", [_, patterns]) => {
                let patterns = constant_items(patterns)?.unwrap_or_default();
                let has_zone =
                    patterns.iter().any(|pattern| pattern.to_string().replace("%%", "").to_lowercase().contains("%z"));
                let has_nanos = patterns.iter().any(|pattern| pattern.to_string().replace("%%", "").contains("%n"));
                let unit = if has_nanos {
                    arrow::datatypes::TimeUnit::Nanosecond
                } else {
                    arrow::datatypes::TimeUnit::Microsecond
                };
                arguments.push(zone::name());
                kernel(name, if has_zone { TimestampTz } else { Timestamp(unit) }, arguments)
            }
            ("like_escape" | "ilike_escape", [text, pattern, escape]) => {
                let escape = operators::escape_of(&constant_text(escape, "an escape character")?)?;
                typer().typed(operators::like(
                    text.clone(),
                    (false, name != "like_escape"),
                    pattern.clone(),
                    escape,
                )?)?
            }
            ("regexp_extract", [text, pattern, names, flags]) => {
                let names = constant_items(names)?
                    .ok_or_else(|| error!(Invalid, "the names of {name} must be a constant list"))?;
                super::library::check_copyable(text, &"the text of regexp_extract")?;
                let group = |(own, number): (ScalarValue, i64)| {
                    Named::new(
                        own.to_string(),
                        kernel(name, Varchar, vec![text.clone(), pattern.clone(), lit(number), flags.clone()]),
                    )
                };
                self.typed(
                    when(text.clone().is_not_null(), self.packed(names.into_iter().zip(1..).map(group).collect())?)
                        .end()?,
                )?
            }
            ("to_json", [value]) => typer().to_json(value.clone())?,
            ("json_array", _) => {
                kernel(name, Json, arguments.into_iter().map(|value| typer().to_json(value)).collect::<Result<_, _>>()?)
            }
            ("json_object", members) if members.len() % 2 == 1 => bail!(Invalid, "{name} takes a value for each key"),
            ("json_object", _) => {
                let member = |(index, value)| {
                    if index % 2 == 0 { typer().to_leaf(value, Varchar) } else { typer().to_json(value) }
                };
                kernel(name, Json, arguments.into_iter().enumerate().map(member).collect::<Result<_, _>>()?)
            }
            ("json_transform" | "json_transform_strict", [json, structure]) => {
                let ty = super::json::structure(constant_text(structure, "the structure of JSON")?.trim_ascii(), 0)?;
                typer().converted(
                    json.clone(),
                    &ty,
                    if name == "json_transform" { Strictness::Lenient } else { Strictness::Strict },
                )?
            }
            ("list_aggregate", [list, function, more @ ..]) => {
                self.folded(list, &constant_text(function, "the name of an aggregate")?.to_ascii_lowercase(), more)
                    .await?
            }
            ("map_from_entries", [entries]) => map_of(name, entries.clone())?,
            ("map_concat", _) => {
                let maps = typer().unify(arguments, crate::engine::optimizer::typing::Purpose::Value)?;
                let entries = maps
                    .into_iter()
                    .map(|map| typer().call_named("map_entries", vec![map]))
                    .collect::<Result<_, _>>()?;
                map_of("map_from_last_entries", typer().call_named("array_concat", entries)?)?
            }
            ("struct_concat", values) => {
                self.packed(values.iter().map(fields_of).collect::<Result<Vec<_>>>()?.concat())?
            }
            ("struct_keys", [value]) => {
                let names = typer()
                    .call_named("make_array", fields_of(value)?.into_iter().map(|field| lit(field.name)).collect())?;
                when(value.clone().is_not_null(), names).end()?
            }
            // Equal intervals are spelled in several ways, and the one that stood for them might be none of the rows'.
            ("histogram", [value])
                if typer().type_of(value)?.is_some_and(|ty| ty.contains(&|ty| ty.leaf() == Some(Interval))) =>
            {
                bail!(Unsupported, "counting each INTERVAL is not supported; use GROUP BY, or count their epoch(..)")
            }
            ("histogram", [value]) => {
                let (value, count) = (plain(value)?, UInt64.into());
                let counts = own(Aggregate::Histogram, vec![typer().key(value.clone())?])?;
                match typer().type_of(&value)?.filter(|ty| ty.leaf().is_some_and(LeafType::is_document)) {
                    Some(ty) => {
                        let ty = ColumnType::nested(Container::Map, [ty, count].map(|ty| (String::new(), ty)));
                        crate::engine::functions::Op::Label.giving(ty).call(vec![counts])
                    }
                    None => counts,
                }
            }
            ("_greatest" | "_least", [value, key]) => {
                let best = own(
                    Aggregate::Best { is_greatest: name == "_greatest" },
                    vec![plain(value)?, typer().sort_key(plain(key)?)?],
                )?;
                typer().keeping_json(best, [value])?
            }
            ("quantile_disc" | "quantile_cont", [value, fractions]) => {
                let fractions = constant_items(fractions)?.filter(|fractions| !fractions.is_empty());
                super::library::check_copyable(value, &format_args!("the value of {name}"))?;
                let mut each = Vec::new();
                for fraction in
                    fractions.ok_or_else(|| error!(Invalid, "the fractions of {name} must be a constant list"))?
                {
                    each.push(self.aggregate_call(name, vec![value.clone(), lit(fraction)], clauses).await?);
                }
                when(each[0].clone().is_not_null(), typer().call_named("make_array", each)?).end()?
            }
            _ => bail!(Invalid, "{name} does not take these arguments"),
        })
    }
}

/// In the Arrow type of a column, which a bare NULL gets too.
fn plain(value: &Expr) -> Result<Expr> {
    Ok(typer().to_type(value.clone(), &typer().type_of(value)?.unwrap_or(LeafType::Int32.into()))?)
}

fn map_of(kernel_name: &str, entries: Expr) -> Result<Expr> {
    let entries = plain(&entries)?;
    match typer().type_of(&entries)?.as_ref().and_then(|list| list.children().first()).map(|entry| &entry.ty) {
        Some(ColumnType::Nested(Container::Struct, pair)) if pair.len() == 2 => {
            let ty = ColumnType::nested(Container::Map, pair.iter().map(|part| (String::new(), part.ty.clone())));
            Ok(kernel(kernel_name, ty, vec![entries]))
        }
        _ => bail!(Invalid, "a map's entries are structs of a key and a value"),
    }
}
