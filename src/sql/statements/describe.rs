//! DESCRIBE, SHOW and `information_schema`, answered from the view with SQL's type names.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::FieldRef;
use datafusion::catalog::information_schema::InformationSchemaProvider;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement as Outer;
use datafusion::sql::sqlparser::ast::{DescribeAlias, ObjectName, ShowStatementOptions, Statement};

use super::define::properties;
use crate::error::{Result, bail, error};
use crate::format::column::{Column, ColumnDefault, ColumnType};
use crate::format::definitions::{Definition, Definitions};
use crate::format::ids::ColumnId;
use crate::format::names::{self, TableName, quote_if_needed, string_literal};
use crate::format::partition::{SortKey, Transform};
use crate::format::table::{COMMENT, Table};
use crate::sql::CATALOG;
use crate::sql::binder::context::{Context, TEMPORARY, check_catalog, schema_name};
use crate::sql::parser::grammar::Show;
use crate::sql::parser::parse::{self, Command, Parsed};
use crate::sql::results;
use crate::sql::results::{batch, ints, texts};

pub async fn run(context: &Context<'_>, parsed: &Parsed, statement: &Statement) -> Result<RecordBatch> {
    let definitions = &context.view.definitions;
    let of_table = async |name| {
        let context = &*context.about(context.is_temporary(name));
        let found = relation(context, name)?;
        let key = if let Definition::Table(table) = found { table.key_ids().collect() } else { Vec::new() };
        describe(&columns_of(context, found).await?, &key)
    };
    Ok(match statement {
        Statement::ExplainTable {
            describe_alias: DescribeAlias::Describe | DescribeAlias::Desc,
            hive_format: None,
            table_name,
            ..
        } => of_table(table_name).await?,
        Statement::ShowColumns { show_options, .. } => {
            of_table(within(parsed, show_options)?.ok_or_else(|| parsed.refuse())?).await?
        }
        Statement::Explain { analyze: false, statement, .. } if matches!(**statement, Statement::Query(_)) => {
            of_plan(&context.plan_query(parsed).await?)?
        }
        Statement::ShowTables { show_options, .. } => {
            let named = within(parsed, show_options)?.map(schema_name).transpose()?;
            let named = named.filter(|name| check_catalog(name).is_err() || definitions.find_schema(name).is_some());
            let mut entries: Vec<_> =
                definitions.relations(definitions.schema(named.unwrap_or(context.schema))?.id).collect();
            entries.extend(
                context
                    .temporary
                    .iter()
                    .filter(|_| named.is_none())
                    .flat_map(|temporary| temporary.view.definitions.all())
                    .filter(|found| found.place().is_some()),
            );
            entries.sort_by_key(|entry| names::fold(entry.name()));
            batch([("name", texts(&entries, |entry| Some(entry.name())))])?
        }
        _ if parsed.shows(&["schemas"]) => schemata(definitions)?.project(&[1])?,
        _ if parsed.shows(&["all", "tables"]) => tables(context)?.project(&[0, 1, 2, 3])?,
        _ => return Err(parsed.refuse()),
    })
}

pub fn of_plan(plan: &LogicalPlan) -> Result<RecordBatch> {
    describe(&plan.schema().fields().iter().map(as_column).collect::<Vec<_>>(), &[])
}

/// For a DESCRIBE or a SHOW that is a subquery.
pub async fn of_text(context: &Context<'_>, sql: &str) -> Result<RecordBatch> {
    let context = &Context { explaining: true, ..context.clone() };
    match parse::split(sql)?.0.pop().map(Command::new).transpose()? {
        Some(Command::Show(wanted)) => show(context, &wanted),
        Some(Command::Standard(ref parsed)) if let Outer::Statement(statement) = &parsed.statement => {
            run(context, parsed, statement).await
        }
        _ => bail!(Unsupported, "{sql} is not supported as a subquery"),
    }
}

/// The lake, and any temporary tables, each with its catalog's name.
pub fn catalogs<'a, 'c>(context: &'a Context<'c>) -> Vec<(&'static str, &'a Context<'c>)> {
    [(CATALOG, context)]
        .into_iter()
        .chain(context.temporary.as_deref().map(|temporary| (TEMPORARY, temporary)))
        .collect()
}

fn relation<'a>(context: &'a Context<'_>, name: &ObjectName) -> Result<&'a Definition> {
    let name = context.table_name(name)?;
    context.view.definitions.find(&name).ok_or_else(|| context.view.definitions.missing_relation("table", &name))
}

pub async fn columns_of(context: &Context<'_>, relation: &Definition) -> Result<Vec<Column>> {
    Ok(match relation {
        Definition::Table(table) => table.columns().to_vec(),
        Definition::View(view) => context.plan_view(view).await?.schema().fields().iter().map(as_column).collect(),
        _ => Vec::new(),
    })
}

pub fn show(context: &Context<'_>, show: &Show) -> Result<RecordBatch> {
    let (Show::Create(name) | Show::Properties(name)) = show;
    let context = &*context.about(context.is_temporary(name));
    Ok(match show {
        Show::Create(name) => {
            batch([("statement", texts(&[relation(context, name)?], |found| Some(create_statement(context, found))))])?
        }
        Show::Properties(name) => {
            let rows: Vec<_> =
                properties(&context.view.options, context.view.definitions.table(&context.table_name(name)?)?)
                    .into_iter()
                    .collect();
            batch([("key", texts(&rows, |(key, _)| Some(key))), ("value", texts(&rows, |(_, value)| Some(value)))])?
        }
    })
}

pub fn create_statement(context: &Context<'_>, relation: &Definition) -> String {
    let qualified = |name: &TableName| format!("{}.{}", quote_if_needed(&name.schema), quote_if_needed(&name.table));
    let clause = |words: &str, items: Vec<String>| {
        if items.is_empty() { String::new() } else { format!("{words} ({})", items.join(", ")) }
    };
    match relation {
        Definition::View(view) => format!(
            "CREATE VIEW {}{} AS {}",
            qualified(&view.name),
            clause("", view.aliases.iter().map(|alias| quote_if_needed(alias)).collect()),
            view.sql
        ),
        Definition::Table(table) if let Ok((view, _)) = table.materialized_view() => {
            super::define::materialized::create_statement(&qualified(&table.name), &view)
        }
        Definition::Table(table) => {
            let sort_key = |key: &SortKey| {
                format!(
                    "{}{}{}",
                    key.expression,
                    if key.descending { " DESC" } else { "" },
                    if key.nulls_first { " NULLS FIRST" } else { "" }
                )
            };
            let property = |(key, value)| format!("{} = {}", string_literal(key), string_literal(value));
            let key = Some(clause("PRIMARY KEY", table.key_names())).filter(|key| !key.is_empty());
            let checks =
                table.checks().map(|(name, sql)| format!("CONSTRAINT {} CHECK ({sql})", quote_if_needed(name)));
            [
                match context.lake {
                    None => format!("CREATE TABLE {}", qualified(&table.name)),
                    Some(_) => format!("CREATE TEMPORARY TABLE {}", quote_if_needed(&table.name.table)),
                },
                clause(
                    "",
                    table
                        .columns()
                        .iter()
                        .map(|column| column_definition(table, column))
                        .chain(key)
                        .chain(checks)
                        .collect(),
                ),
                clause(" PARTITIONED BY", partition_keys(table)),
                clause(" SORTED BY", table.sorting.iter().flat_map(|spec| &spec.keys).map(sort_key).collect()),
                clause(" TBLPROPERTIES", properties(&context.view.options, table).into_iter().map(property).collect()),
            ]
            .concat()
        }
        other => other.to_string(),
    }
}

fn column_definition(table: &Table, column: &Column) -> String {
    let default = column.default.as_ref().map(|default| format!(" DEFAULT {}", default.sql())).unwrap_or_default();
    let comment = table
        .column_comments
        .get(&column.id)
        .map(|text| format!(" COMMENT {}", string_literal(text)))
        .unwrap_or_default();
    format!(
        "{} {}{}{default}{comment}",
        quote_if_needed(&column.name),
        column.ty,
        if column.nullable { "" } else { " NOT NULL" }
    )
}

fn partition_keys(table: &Table) -> Vec<String> {
    let keys = table.partitioning.iter().flat_map(|spec| &spec.keys);
    keys.map(|key| {
        let column = table
            .layout
            .column(key.column)
            .map_or_else(|| key.column.to_string(), |column| names::quote_if_needed(&column.name));
        match &key.transform {
            Transform::Identity => column,
            Transform::Bucket(count) => format!("bucket({count}, {column})"),
            other => format!("{other}({column})"),
        }
    })
    .collect()
}

/// The name after `FROM` or `IN`. Any other option is refused.
fn within<'a>(parsed: &Parsed, options: &'a ShowStatementOptions) -> Result<Option<&'a ObjectName>> {
    match options {
        ShowStatementOptions { show_in, starts_with: None, limit: None, limit_from: None, filter_position: None } => {
            Ok(show_in.as_ref().and_then(|show_in| show_in.parent_name.as_ref()))
        }
        _ => Err(error!(Unsupported, "{}: filters are not supported; query information_schema", parsed.statement)),
    }
}

fn as_column(field: &FieldRef) -> Column {
    let ty = ColumnType::from_field(field).unwrap_or_else(|| ColumnType::Unknown(field.data_type().to_string()));
    Column::new(ColumnId(0), field.name(), ty)
}

fn is_nullable(column: &Column) -> Option<&'static str> {
    Some(if column.nullable { "YES" } else { "NO" })
}

fn describe(columns: &[Column], key: &[ColumnId]) -> Result<RecordBatch> {
    batch([
        ("column_name", texts(columns, |column| Some(&column.name))),
        ("column_type", texts(columns, |column| Some(column.ty.to_string()))),
        ("null", texts(columns, is_nullable)),
        ("key", texts(columns, |column| key.contains(&column.id).then_some("PRI"))),
        ("default", texts(columns, |column| column.default.as_ref().map(ColumnDefault::sql))),
        ("extra", texts(columns, |_| None::<&str>)),
    ])
}

/// A table of `information_schema`. Those about functions and settings are DataFusion's.
pub async fn information(context: &Context<'_>, name: &str) -> Result<Arc<dyn TableProvider>> {
    let definitions = &context.view.definitions;
    let name = name.to_ascii_lowercase();
    results::table(match name.as_str() {
        "schemata" => schemata(definitions)?,
        "tables" => tables(context)?,
        "views" => views(definitions)?,
        "columns" => columns(context).await?,
        _ => {
            let found = InformationSchemaProvider::new(context.state().catalog_list().clone()).table(&name).await?;
            return found.ok_or_else(|| error!(NotFound, "table information_schema.{name} does not exist"));
        }
    })
}

fn schemata(definitions: &Definitions) -> Result<RecordBatch> {
    let schemas: Vec<_> = definitions.listed_schemas().collect();
    batch([
        ("catalog_name", texts(&schemas, |_| Some(CATALOG))),
        ("schema_name", texts(&schemas, |schema| Some(&schema.name))),
    ])
}

fn tables(context: &Context<'_>) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for (catalog, holder) in catalogs(context) {
        let (definitions, kind) =
            (&holder.view.definitions, if catalog == CATALOG { "BASE TABLE" } else { "LOCAL TEMPORARY" });
        let relations = definitions.listed_schemas().flat_map(|schema| definitions.relations(schema.id));
        rows.extend(relations.filter_map(|found| match found {
            Definition::Table(table) if table.is_materialized_view() => {
                Some((catalog, &table.name, "MATERIALIZED VIEW", &table.tags))
            }
            Definition::Table(table) => Some((catalog, &table.name, kind, &table.tags)),
            Definition::View(view) => Some((catalog, &view.name, "VIEW", &view.tags)),
            _ => None,
        }));
    }
    batch([
        ("table_catalog", texts(&rows, |(catalog, ..)| Some(catalog))),
        ("table_schema", texts(&rows, |(_, name, ..)| Some(&name.schema))),
        ("table_name", texts(&rows, |(_, name, ..)| Some(&name.table))),
        ("table_type", texts(&rows, |(.., kind, _)| Some(kind))),
        ("table_comment", texts(&rows, |(.., tags)| tags.get(COMMENT))),
    ])
}

fn views(definitions: &Definitions) -> Result<RecordBatch> {
    let rows: Vec<_> = definitions
        .all()
        .filter_map(|found| if let Definition::View(view) = found { Some(view) } else { None })
        .collect();
    batch([
        ("table_catalog", texts(&rows, |_| Some(CATALOG))),
        ("table_schema", texts(&rows, |view| Some(&view.name.schema))),
        ("table_name", texts(&rows, |view| Some(&view.name.table))),
        ("view_definition", texts(&rows, |view| Some(&view.sql))),
    ])
}

/// A table or a view.
pub struct Relation {
    pub name: TableName,
    pub is_view: bool,
    /// The query, if it is a materialized view.
    #[cfg_attr(not(feature = "server"), allow(dead_code))]
    pub materialized: Option<String>,
    pub columns: Vec<Column>,
}

pub async fn relations(context: &Context<'_>) -> Vec<Relation> {
    let mut relations = Vec::new();
    for found in context
        .view
        .definitions
        .all()
        .filter(|found| found.is_listed() && !matches!(found, Definition::Macro(_)))
        .collect::<Vec<_>>()
    {
        let (Some((_, name)), is_view) = (found.place(), matches!(found, Definition::View(_))) else { continue };
        // A view that cannot be planned has no columns to list, and says why when it is used. One
        // on this very table would never finish.
        let is_listed = context.within.is_empty() || !is_view;
        let columns = if is_listed { columns_of(context, found).await.unwrap_or_default() } else { Vec::new() };
        let materialized = found.as_table().and_then(|table| table.materialized_view().ok()).map(|(view, _)| view.sql);
        relations.push(Relation { name: name.clone(), is_view, materialized, columns });
    }
    relations
}

async fn columns(context: &Context<'_>) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for (catalog, holder) in catalogs(context) {
        for Relation { name, is_view, columns, .. } in relations(holder).await {
            let table = (!is_view).then(|| holder.view.definitions.table(&name)).transpose()?;
            for (column, place) in columns.into_iter().zip(1i64..) {
                let comment = table.and_then(|table| table.column_comments.get(&column.id));
                rows.push(((catalog, name.clone()), column, place, comment));
            }
        }
    }
    batch([
        ("table_catalog", texts(&rows, |((catalog, _), ..)| Some(catalog))),
        ("table_schema", texts(&rows, |((_, name), ..)| Some(&name.schema))),
        ("table_name", texts(&rows, |((_, name), ..)| Some(&name.table))),
        ("column_name", texts(&rows, |(_, column, ..)| Some(&column.name))),
        ("ordinal_position", ints(&rows, |(_, _, place, _)| *place)),
        ("column_default", texts(&rows, |(_, column, ..)| column.default.as_ref().map(ColumnDefault::sql))),
        ("is_nullable", texts(&rows, |(_, column, ..)| is_nullable(column))),
        ("data_type", texts(&rows, |(_, column, ..)| Some(column.ty.to_string()))),
        ("column_comment", texts(&rows, |(.., comment)| *comment)),
    ])
}
