//! Creating and changing views and macros.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{DataType, Expr, ObjectName};

use super::properties;
use crate::engine::Transaction;
use crate::error::{Result, bail, error};
use crate::format::definitions::Definition;
use crate::format::names::{self, TableName, fold};
use crate::format::routines::{DIALECT, Macro, MacroKind, Overload, Parameter, SqlView};
use crate::format::table::COMMENT;
use crate::format::text;
use crate::format::types::LeafType;
use crate::sql::binder;
use crate::sql::binder::context::Context;
use crate::sql::binder::literal;
use crate::sql::parser::Source;
use crate::sql::parser::grammar::{Alteration, Existing, MacroOverload};
use crate::sql::parser::stored;
use crate::sql::parser::types::stored_type;

/// Makes way for a new definition. `false` if the one that has its name is to stay.
fn make_way(transaction: &mut Transaction, new: &Definition, existing: Existing) -> Result<bool> {
    match (transaction.view.definitions.holder_of_name(new).cloned(), existing) {
        (Some(_), Existing::Keep) => return Ok(false),
        (Some(old), Existing::Replace) if old.kind() == new.kind() => transaction.undefine(&old)?,
        _ => {}
    }
    Ok(true)
}

pub async fn create_view(
    context: &Context<'_>,
    transaction: &mut Transaction,
    (name, existing): (&ObjectName, Existing),
    aliases: &[String],
    query: &Source,
) -> Result<()> {
    let (name, definitions) = (context.new_name(name)?, &context.view.definitions);
    let schema = definitions.schema(&name.schema)?;
    aliases.iter().try_for_each(|alias| names::check("column", alias))?;
    let view = Arc::new(SqlView {
        id: transaction.new_id(),
        uuid: uuid::Uuid::now_v7(),
        schema_id: schema.id,
        name: TableName::new(&schema.name, name.table),
        dialect: DIALECT.to_owned(),
        sql: stored::store(query, definitions)?,
        aliases: aliases.to_vec(),
        tags: Default::default(),
    });
    if make_way(transaction, &Definition::View(view.clone()), existing)? {
        transaction.define(Definition::View(view.clone()))?;
        // It is planned as it will be used, which also finds a view that would refer to itself. A
        // session's own functions are no part of the lake, and so do not count.
        let state = context.engine.planner().state();
        let outside = Context::new(context.engine, transaction.view.clone(), context.schema, &state);
        let plan = Context { session: context.session, ..outside }.plan_view(&view).await?;
        state
            .optimize(&plan)
            .map_err(|error| crate::error::Error::from(error).context(format_args!("view {}", view.name)))?;
    }
    Ok(())
}

pub fn alter_view(transaction: &mut Transaction, old: &SqlView, alterations: &[Alteration]) -> Result<()> {
    let mut view = old.clone();
    for alteration in alterations {
        match alteration {
            Alteration::Rename(name) => name.clone_into(&mut view.name.table),
            Alteration::Comment(path, text) if path.is_empty() => {
                properties::set_tag(&mut view.tags, COMMENT, text.as_deref())?
            }
            _ => bail!(
                Unsupported,
                "view {} can be renamed or given a comment; for any other change, replace it",
                old.name
            ),
        }
    }
    transaction.define(Definition::View(view.into()))
}

pub async fn create_macro(
    context: &Context<'_>,
    transaction: &mut Transaction,
    (name, existing): (&ObjectName, Existing),
    kind: MacroKind,
    given: &[MacroOverload],
) -> Result<()> {
    let name = context.new_name(name)?;
    let schema = context.view.definitions.schema(&name.schema)?;
    let name = TableName::new(&schema.name, name.table);
    let mut overloads: Vec<Overload> = Vec::new();
    for given in given {
        let overload =
            overload(context, kind, given).await.map_err(|error| error.context(format_args!("macro {name}")))?;
        if overloads.iter().any(|earlier| earlier.parameters.len() == overload.parameters.len()) {
            bail!(Unsupported, "macro {name}: overloads that differ only in their parameters' types are not supported");
        }
        overloads.push(overload);
    }
    let routine =
        Definition::Macro(Macro { id: transaction.new_id(), schema_id: schema.id, name, kind, overloads }.into());
    if make_way(transaction, &routine, existing)? { transaction.define(routine) } else { Ok(()) }
}

async fn overload(context: &Context<'_>, kind: MacroKind, given: &MacroOverload) -> Result<Overload> {
    let (mut parameters, mut taken) = (Vec::<Parameter>::new(), HashSet::new());
    for (name, ty, default) in &given.parameters {
        names::check("parameter", name)?;
        if !taken.insert(fold(name)) {
            bail!(Invalid, "parameter {name} is named twice");
        }
        if default.is_none() && parameters.iter().any(|earlier| earlier.default.is_some()) {
            bail!(Invalid, "parameter {name} needs a default, as the one before it has");
        }
        parameters.push(parameter(context, name, ty.as_ref(), default.as_ref()).await?);
    }
    let overload = Overload {
        dialect: DIALECT.to_owned(),
        sql: stored::store(&given.body, &context.view.definitions)?,
        parameters,
    };
    binder::check_macro_body(&overload, kind).map(|()| overload)
}

/// The format keeps only the outermost name of a type, so a nested one would not load again.
async fn parameter(
    context: &Context<'_>,
    name: &str,
    ty: Option<&DataType>,
    default: Option<&Expr>,
) -> Result<Parameter> {
    let unsupported = || {
        error!(Unsupported, "parameter {name}: a nested type, and a default that is nested or NULL, are not supported")
    };
    let ty = ty.map(|ty| stored_type(ty)?.leaf().ok_or_else(unsupported)).transpose()?;
    let mut parameter = Parameter { name: name.to_owned(), ty: ty.map(LeafType::catalog_name), default: None };
    if let Some(default) = default {
        let scalar = context.constant(default).await?;
        let ty = ty.or_else(|| LeafType::from_arrow(&scalar.data_type())).ok_or_else(unsupported)?;
        let spelled = text::format(&literal::of_scalar(&scalar, ty)?.ok_or_else(unsupported)?, ty);
        names::check_text("a default", &spelled)?;
        parameter.default = Some((spelled, ty.catalog_name()));
    }
    Ok(parameter)
}

pub fn drop_macro(
    context: &Context<'_>,
    transaction: &mut Transaction,
    name: &ObjectName,
    kind: MacroKind,
    if_exists: bool,
) -> Result<()> {
    let (name, definitions) = (context.new_name(name)?, &context.view.definitions);
    // Without TABLE, the statement also finds a table macro if there is no scalar one.
    match definitions.find_macro(&name, kind).or_else(|| definitions.find_macro(&name, MacroKind::Table)) {
        Some(routine) => transaction.undefine(&Definition::Macro(routine.clone())),
        None if if_exists => Ok(()),
        None => bail!(NotFound, "macro {name} does not exist"),
    }
}
