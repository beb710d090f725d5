//! CREATE of schemas and tables, and DROP of those and of views.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::sql::sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;
use datafusion::sql::sqlparser::ast::{
    ColumnDef, CreateTable, ObjectName, ObjectType, SchemaName, Statement, TableConstraint,
};

use super::{alter, checks, columns};
use crate::engine::{PlannedQuery, Transaction, time_column};
use crate::error::{Result, bail};
use crate::format::column::{Column, ColumnDefault, ColumnType};
use crate::format::definitions::Definition;
use crate::format::ids::ColumnId;
use crate::format::names::{self, TableName};
use crate::format::options::{Options, Span, TIME_TO_LIVE};
use crate::format::table::Table;
use crate::sql::binder::context::{Context, schema_name};
use crate::sql::parser::grammar::{Alteration, Existing};
use crate::sql::parser::parse::Parsed;
use crate::sql::session::Output;
use crate::sql::statements::insert;

pub async fn create_or_drop(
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
                        let dropped = match object_type {
                            ObjectType::View => Definition::View(definitions.view(&name)?.clone()),
                            _ => Definition::Table(definitions.table(&name)?.clone()),
                        };
                        transaction.cascading(*cascade, |transaction| transaction.undefine(&dropped))?;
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
    check_clauses(create)?;
    let (name, definitions) = (context.new_name(&create.name)?, &context.view.definitions);
    let exists = definitions.find(&name).is_some();
    if exists && create.if_not_exists {
        return Ok(Output::Done);
    }
    let define = |definition: &ColumnDef| {
        let mut column = columns::column(context, definition)
            .map_err(|error| error.context(format_args!("column {:?} of table {name}", definition.name.value)))?;
        if let Some(ColumnDefault::Literal(text)) = &column.default {
            column.initial_default = Some(text.clone());
        }
        Ok(column)
    };
    let mut columns: Vec<Column> = create.columns.iter().map(define).collect::<Result<_>>()?;
    // The query is planned against the view before the statement, so it can read the table it replaces.
    let plan = match create.query {
        Some(_) => Some(context.plan_query(parsed).await?),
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
    replaced.into_iter().try_for_each(|old| drop_replaced(transaction, old))?;
    let targets: Vec<usize> = (0..columns.len()).collect();
    let table = transaction.create_table(&name, columns)?;
    let comment = |definition: &ColumnDef| {
        Some(Alteration::Comment(vec![definition.name.value.clone()], Some(columns::comment(definition)?)))
    };
    let alterations: Vec<_> = create.columns.iter().filter_map(comment).chain(constraints(create)?).collect();
    let table = alter::table(context, transaction, table, &alterations).await?;
    let table = alter::table(context, transaction, table, &parsed.table_clauses).await?;
    replaced.into_iter().try_for_each(|old| check_time_to_live(context, transaction, (old, &table), &name))?;
    let Some(plan) = plan.filter(|_| !parsed.has_no_data) else { return Ok(Output::Done) };
    let query = PlannedQuery::of(context.frame(insert::assigned(plan, table.columns().iter())?)?).await?;
    replaced.into_iter().for_each(|old| transaction.guard_replaced(old));
    transaction.insert_query(&table, &targets, query).await.map(Output::Changed)
}

pub fn create_like(
    context: &Context<'_>,
    transaction: &mut Transaction,
    (name, existing): (&ObjectName, Existing),
    model: &ObjectName,
) -> Result<()> {
    let (name, definitions) = (context.new_name(name)?, &context.view.definitions);
    let replaced = match (definitions.find(&name), existing) {
        (Some(_), Existing::Keep) => return Ok(()),
        (Some(_), Existing::Replace) => Some(definitions.table(&name)?),
        _ => None,
    };
    let holder = context.for_queries().about(context.for_queries().is_temporary(model));
    let model = holder.view.definitions.table(&holder.table_name(model)?)?;
    replaced.into_iter().try_for_each(|old| drop_replaced(transaction, old))?;
    let table = transaction.create_like(&name, model, &holder.view.options)?;
    replaced.into_iter().try_for_each(|old| check_time_to_live(context, transaction, (old, &table), &name))
}

fn drop_replaced(transaction: &mut Transaction, old: &Arc<Table>) -> Result<()> {
    old.check_rows_removable("replaced")?;
    transaction.undefine(&Definition::Table(old.clone()))
}

fn check_time_to_live(
    context: &Context<'_>,
    transaction: &Transaction,
    (old, new): (&Table, &Table),
    name: &TableName,
) -> Result<()> {
    if has_time_to_live(old, &context.view.options) && !has_time_to_live(new, &transaction.view.options) {
        bail!(
            Invalid,
            "replacing table {name} would end its time to live; give its TBLPROPERTIES again, or unset them first"
        );
    }
    Ok(())
}

fn has_time_to_live(table: &Table, options: &Options) -> bool {
    time_column(table, options).is_some() && matches!(options.of::<Span>(table, TIME_TO_LIVE), Ok(Some(_)))
}

/// The key and the CHECKs. Any other constraint is refused.
fn constraints(create: &CreateTable) -> Result<Vec<Alteration>> {
    let mut all = Vec::new();
    for definition in &create.columns {
        all.extend(columns::is_key(definition)?.then(|| Alteration::AddKey(vec![definition.name.value.clone()])));
        all.extend(checks::of_column(definition).collect::<Result<Vec<_>>>()?);
    }
    for constraint in &create.constraints {
        all.push(match constraint {
            TableConstraint::PrimaryKey(key) => Alteration::AddKey(columns::key_names(key)?),
            TableConstraint::Check(check) => checks::alteration(check, None)?,
            _ => bail!(Unsupported, "the constraint {constraint} is not supported"),
        });
    }
    Ok(all)
}

/// Refuses whatever the statement says beyond a name, columns, constraints and a query.
fn check_clauses(create: &CreateTable) -> Result<()> {
    if create.or_replace && create.if_not_exists {
        bail!(Invalid, "OR REPLACE and IF NOT EXISTS cannot go together");
    }
    let rest = CreateTable {
        columns: Vec::new(),
        constraints: Vec::new(),
        query: None,
        or_replace: false,
        temporary: false,
        if_not_exists: false,
        ..create.clone()
    };
    if rest != CreateTableBuilder::new(create.name.clone()).build() {
        bail!(Unsupported, "a clause of this statement is not supported: {rest}");
    }
    Ok(())
}

/// The columns for a query's result. A repeated name gets a number.
fn columns_of(result: &Schema) -> Result<Vec<Column>> {
    let mut taken = HashSet::new();
    let mut columns = Vec::new();
    for field in result.fields() {
        let Some(ty) = ColumnType::from_field(field) else {
            bail!(Unsupported, "column {:?} has type {}, which is not supported", field.name(), field.data_type());
        };
        columns.push(Column::new(ColumnId(0), names::unique(field.name(), &mut taken), ty));
    }
    Ok(columns)
}
