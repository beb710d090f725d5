//! A column's definition and its default, from their syntax.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::sql::sqlparser::ast::{ColumnDef, ColumnOption, Expr, IndexColumn, PrimaryKeyConstraint};

use crate::engine::optimizer::typing::zone;
use crate::error::{Result, bail};
use crate::format::column::{Column, ColumnDefault, ColumnType};
use crate::format::ids::ColumnId;
use crate::format::routines::DIALECT;
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::format::{names, text};
use crate::sql::binder::context::Context;
use crate::sql::binder::literal::literal;
use crate::sql::parser::parse::Parsed;
use crate::sql::parser::types::stored_type;
use crate::sql::parser::{portable, stored};

/// Without its ids, its initial default, its comment, its CHECKs and any key.
pub fn column(context: &Context<'_>, definition: &ColumnDef) -> Result<Column> {
    let mut column = Column::new(ColumnId(0), &definition.name.value, stored_type(&definition.data_type)?);
    for option in &definition.options {
        match &option.option {
            ColumnOption::Null | ColumnOption::Comment(_) | ColumnOption::PrimaryKey(_) | ColumnOption::Check(_) => {}
            ColumnOption::NotNull => column.nullable = false,
            ColumnOption::Default(expr) => column.default = default(context, expr, &column.ty)?,
            other => bail!(Unsupported, "{other} is not supported"),
        }
    }
    Ok(column)
}

pub fn is_key(definition: &ColumnDef) -> Result<bool> {
    let key = definition
        .options
        .iter()
        .find_map(|option| if let ColumnOption::PrimaryKey(key) = &option.option { Some(key) } else { None });
    Ok(key.map(key_names).transpose()?.is_some())
}

/// The constraint's own name is not kept.
pub fn key_names(key: &PrimaryKeyConstraint) -> Result<Vec<String>> {
    let name = |column: &IndexColumn| match &column.column.expr {
        Expr::Identifier(name) if *column == IndexColumn::from(name.clone()) => Some(name.value.clone()),
        _ => None,
    };
    match (key, key.columns.iter().map(name).collect()) {
        (PrimaryKeyConstraint { index_name: None, index_type: None, characteristics: None, .. }, Some(names))
            if key.index_options.is_empty() =>
        {
            Ok(names)
        }
        _ => bail!(Unsupported, "{key} is not supported; a primary key is a list of columns"),
    }
}

pub fn comment(definition: &ColumnDef) -> Option<String> {
    definition
        .options
        .iter()
        .find_map(|option| if let ColumnOption::Comment(text) = &option.option { Some(text.clone()) } else { None })
}

fn spelled(value: Option<Value<'_>>, ty: &ColumnType) -> Result<Option<String>> {
    value
        .map(|value| text::nested::format(&value, ty))
        .map(|text| names::check_text("a default", &text).map(|()| text))
        .transpose()
}

pub fn default(context: &Context<'_>, expr: &Expr, ty: &ColumnType) -> Result<Option<ColumnDefault>> {
    let constant = zone::with(None, || literal(expr, ty, context.parameters)).transpose()?;
    if constant != Some(None) && matches!(ty.leaf(), None | Some(LeafType::Variant | LeafType::Geometry)) {
        bail!(Unsupported, "a default is not supported for type {ty}");
    }
    if let Some(value) = constant {
        return Ok(spelled(value, ty)?.map(ColumnDefault::of_text));
    }
    let sql = stored::store(&stored::source_of(expr.clone())?, &context.view.definitions)?;
    let source = stored::load(&sql, DIALECT)?;
    portable::check(&source, &Parsed::selecting(source.clone())?)?;
    let default = Some(ColumnDefault::Expression(sql));
    // One that does not work is refused now, and not at each insert.
    context
        .engine
        .defaults()
        .values(&Column { default: default.clone(), ..Column::new(ColumnId(0), "", ty.clone()) }, 1)?;
    Ok(default)
}

/// What the rows that a table has already get in a new column: its default as of now.
pub fn initial_default(context: &Context<'_>, column: &Column) -> Result<Option<String>> {
    if let Some(sql) = column.default_expression()
        && context.plan_expression(sql, &Arc::new(Schema::empty()))?.is_volatile()
    {
        bail!(
            Unsupported,
            "the rows that are there cannot each get their own {sql} without being rewritten; add the column, SET DEFAULT, and UPDATE"
        );
    }
    spelled(column.ty.value_at(&context.engine.defaults().values(column, 1)?, 0), &column.ty)
}
