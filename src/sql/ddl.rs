//! CREATE and DROP of schemas and tables.

use std::collections::HashSet;

use arrow::datatypes::Schema;
use datafusion::sql::sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;
use datafusion::sql::sqlparser::ast::{ColumnDef, ColumnOption, CreateTable, Expr, ObjectType, SchemaName, Statement};

use super::context::{Context, schema_name};
use super::literal::literal;
use super::parse::Parsed;
use super::session::Output;
use super::types::column_type;
use crate::engine::{Matching, Transaction};
use crate::error::{Result, bail, error};
use crate::format::ids::ColumnId;
use crate::format::table::{Column, ColumnDefault};
use crate::format::types::ColumnType;
use crate::format::{names, text};

pub async fn run(
    context: &Context<'_>,
    transaction: &mut Transaction,
    parsed: &Parsed,
    statement: &Statement,
) -> Result<Output> {
    let definitions = &context.view.definitions;
    match statement {
        Statement::CreateTable(create) => return create_table(context, transaction, parsed, create).await,
        Statement::CreateSchema {
            schema_name: SchemaName::Simple(name),
            if_not_exists,
            with: None,
            options: None,
            default_collate_spec: None,
            clone: None,
        } => {
            let name = schema_name(name)?;
            if !(*if_not_exists && definitions.find_schema(name).is_some()) {
                transaction.create_schema(name)?;
            }
        }
        Statement::Drop {
            object_type, if_exists, names, cascade, purge: false, temporary: false, table: None, ..
        } => {
            for name in names {
                let definitions = transaction.view.definitions.clone();
                if *object_type == ObjectType::Schema {
                    let name = schema_name(name)?;
                    if !(*if_exists && definitions.find_schema(name).is_none()) {
                        transaction.drop_schema(name, *cascade)?;
                    }
                } else {
                    let name = context.table_name(name)?;
                    if !(*if_exists && definitions.find(&name).is_none()) {
                        transaction.drop_table(definitions.table(&name)?)?;
                    }
                }
            }
        }
        _ => bail!(Unsupported, "a clause of this statement is not supported: {statement}"),
    }
    Ok(Output::Done)
}

async fn create_table(
    context: &Context<'_>,
    transaction: &mut Transaction,
    parsed: &Parsed,
    create: &CreateTable,
) -> Result<Output> {
    super::parse::with_stack(parsed.tokens.len(), || check_clauses(create))?;
    let (name, definitions) = (context.table_name(&create.name)?, &context.view.definitions);
    let exists = definitions.find(&name).is_some();
    if exists && create.if_not_exists {
        return Ok(Output::Done);
    }
    let define = |(definition, id): (&ColumnDef, i64)| {
        column(context, ColumnId(id), definition)
            .map_err(|error| error.context(format_args!("column {:?} of table {name}", definition.name.value)))
    };
    let mut columns: Vec<Column> = create.columns.iter().zip(1..).map(define).collect::<Result<_>>()?;
    // The query is planned against the view before the statement, so it can read the table it replaces.
    let plan = match create.query {
        Some(_) => Some(context.bind(parsed).await?.plan_query()?),
        None => None,
    };
    match plan.as_ref().map(|plan| plan.schema().as_arrow()) {
        Some(result) if columns.is_empty() => {
            columns = columns_of(result).map_err(|error| error.context(format_args!("table {name}")))?
        }
        Some(result) if result.fields().len() != columns.len() => {
            bail!(Invalid, "table {name} has {} columns, but the query gives {}", columns.len(), result.fields().len())
        }
        _ => {}
    }
    let replaced = (exists && create.or_replace).then(|| definitions.table(&name)).transpose()?;
    replaced.into_iter().try_for_each(|old| transaction.drop_table(old))?;
    let targets: Vec<usize> = (0..columns.len()).collect();
    let table = transaction.create_table(&name, columns)?;
    let Some(plan) = plan else { return Ok(Output::Done) };
    let rows = context.frame(plan).execute_stream().await?;
    replaced.into_iter().for_each(|old| transaction.guard_replaced(old));
    transaction.insert(&table, Matching::Positions(&targets), rows.into()).await.map(Output::Changed)
}

/// Refuses whatever the statement says beyond a name, columns and a query.
fn check_clauses(create: &CreateTable) -> Result<()> {
    if create.or_replace && create.if_not_exists {
        bail!(Invalid, "OR REPLACE and IF NOT EXISTS cannot go together");
    }
    if let Some(constraint) = create.constraints.first() {
        bail!(Unsupported, "the constraint {constraint} is not supported");
    }
    let rest =
        CreateTable { columns: Vec::new(), query: None, or_replace: false, if_not_exists: false, ..create.clone() };
    if rest != CreateTableBuilder::new(create.name.clone()).build() {
        bail!(Unsupported, "a clause of this statement is not supported: {rest}");
    }
    Ok(())
}

fn column(context: &Context<'_>, id: ColumnId, definition: &ColumnDef) -> Result<Column> {
    let ty = column_type(&definition.data_type)
        .ok_or_else(|| error!(Unsupported, "type {} is not supported", definition.data_type))?;
    let mut column = Column::new(id, &definition.name.value, ty);
    for option in &definition.options {
        match &option.option {
            ColumnOption::Null => {}
            ColumnOption::NotNull => column.nullable = false,
            ColumnOption::Default(expr) => column.default = default(context, expr, ty)?,
            other => bail!(Unsupported, "{other} is not supported"),
        }
    }
    if let Some(ColumnDefault::Literal(text)) = &column.default {
        column.initial_default = Some(text.clone());
    }
    Ok(column)
}

fn default(context: &Context<'_>, expr: &Expr, ty: ColumnType) -> Result<Option<ColumnDefault>> {
    let Some(value) = literal(expr, ty, context.parameters) else {
        bail!(Unsupported, "the default {expr} is an expression, and only literal defaults are supported");
    };
    match value?.map(|value| text::format(&value, ty)) {
        Some(text) if text.contains('\0') => bail!(Invalid, "a default cannot hold a NUL character"),
        text => Ok(text.map(ColumnDefault::of_text)),
    }
}

/// The columns for a query's result. A repeated name gets a number.
fn columns_of(result: &Schema) -> Result<Vec<Column>> {
    let mut taken = HashSet::new();
    let mut columns = Vec::new();
    for (field, id) in result.fields().iter().zip(1..) {
        let Some(ty) = ColumnType::from_arrow(field.data_type()) else {
            bail!(Unsupported, "column {:?} has type {}, which is not supported", field.name(), field.data_type());
        };
        columns.push(Column::new(ColumnId(id), names::unique(field.name(), &mut taken), ty));
    }
    Ok(columns)
}
