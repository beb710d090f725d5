//! DESCRIBE, SHOW and `information_schema`, answered from the view with SQL's type names.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::FieldRef;
use datafusion::catalog::information_schema::InformationSchemaProvider;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::dataframe::DataFrame;
use datafusion::sql::sqlparser::ast::{DescribeAlias, ObjectName, ShowStatementOptions, Statement};

use super::CATALOG;
use super::context::{Context, check_catalog, schema_name};
use super::parse::Parsed;
use super::results::{self, batch, ints, texts};
use crate::error::{Result, error};
use crate::format::definitions::{Definitions, Entry};
use crate::format::ids::ColumnId;
use crate::format::table::{Column, ColumnDefault, Table};
use crate::format::types::ColumnType;

pub async fn run(context: &Context<'_>, parsed: &Parsed, statement: &Statement) -> Result<DataFrame> {
    let definitions = &context.view.definitions;
    let of_table = |name| describe(definitions.table(&context.table_name(name)?)?.columns());
    let is_show = |words: &[&str]| {
        parsed.tokens.iter().skip(1).map(|token| token.to_string().to_lowercase()).eq(words.iter().copied())
    };
    let shown = match statement {
        Statement::ExplainTable {
            describe_alias: DescribeAlias::Describe | DescribeAlias::Desc,
            hive_format: None,
            table_name,
            ..
        } => of_table(table_name)?,
        Statement::ShowColumns { show_options, .. } => {
            of_table(within(parsed, show_options)?.ok_or_else(|| parsed.refuse())?)?
        }
        Statement::Explain { analyze: false, statement, .. } if matches!(**statement, Statement::Query(_)) => {
            let plan = context.bind(parsed).await?.plan_query()?;
            describe(&plan.schema().fields().iter().map(as_column).collect::<Vec<_>>())?
        }
        Statement::ShowTables { show_options, .. } => {
            let named = within(parsed, show_options)?.map(schema_name).transpose()?;
            let named = named.filter(|name| check_catalog(name).is_err() || definitions.find_schema(name).is_some());
            let entries: Vec<_> =
                definitions.entries(definitions.schema(named.unwrap_or(context.schema))?.id).collect();
            batch([("name", texts(&entries, |entry| Some(entry.name())))])?
        }
        _ if is_show(&["schemas"]) => schemata(definitions)?.project(&[1])?,
        _ if is_show(&["all", "tables"]) => tables(definitions)?,
        _ => return Err(parsed.refuse()),
    };
    results::frame(context.state(), shown)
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
    let ty = ColumnType::from_arrow(field.data_type());
    let unsupported_type = ty.is_none().then(|| field.data_type().to_string());
    Column { unsupported_type, ..Column::new(ColumnId(0), field.name(), ty.unwrap_or(ColumnType::Blob)) }
}

fn is_nullable(column: &Column) -> Option<&'static str> {
    Some(if column.nullable { "YES" } else { "NO" })
}

fn describe(columns: &[Column]) -> Result<RecordBatch> {
    batch([
        ("column_name", texts(columns, |column| Some(&column.name))),
        ("column_type", texts(columns, |column| Some(column.type_name()))),
        ("null", texts(columns, is_nullable)),
        ("key", texts(columns, |_| None::<&str>)),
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
        "tables" => tables(definitions)?,
        "columns" => columns(definitions)?,
        _ => {
            let found = InformationSchemaProvider::new(context.state().catalog_list().clone()).table(&name).await?;
            return found.ok_or_else(|| error!(NotFound, "table information_schema.{name} does not exist"));
        }
    })
}

fn schemata(definitions: &Definitions) -> Result<RecordBatch> {
    let schemas: Vec<_> = definitions.schemas().collect();
    batch([
        ("catalog_name", texts(&schemas, |_| Some(CATALOG))),
        ("schema_name", texts(&schemas, |schema| Some(&schema.name))),
    ])
}

fn tables(definitions: &Definitions) -> Result<RecordBatch> {
    let rows: Vec<_> = definitions
        .schemas()
        .flat_map(|schema| definitions.entries(schema.id).map(move |entry| (schema, entry)))
        .collect();
    batch([
        ("table_catalog", texts(&rows, |_| Some(CATALOG))),
        ("table_schema", texts(&rows, |(schema, _)| Some(&schema.name))),
        ("table_name", texts(&rows, |(_, entry)| Some(entry.name()))),
        (
            "table_type",
            texts(&rows, |(_, entry)| Some(if matches!(entry, Entry::Table(_)) { "BASE TABLE" } else { "VIEW" })),
        ),
    ])
}

fn columns(definitions: &Definitions) -> Result<RecordBatch> {
    let each = definitions
        .tables()
        .flat_map(|table| table.columns().iter().zip(1..).map(move |(column, place)| (&**table, column, place)));
    let rows: Vec<(&Table, &Column, i64)> = each.collect();
    batch([
        ("table_catalog", texts(&rows, |_| Some(CATALOG))),
        ("table_schema", texts(&rows, |(table, ..)| Some(&table.name.schema))),
        ("table_name", texts(&rows, |(table, ..)| Some(&table.name.table))),
        ("column_name", texts(&rows, |(_, column, _)| Some(&column.name))),
        ("ordinal_position", ints(&rows, |(.., place)| *place)),
        ("column_default", texts(&rows, |(_, column, _)| column.default.as_ref().map(ColumnDefault::sql))),
        ("is_nullable", texts(&rows, |(_, column, _)| is_nullable(column))),
        ("data_type", texts(&rows, |(_, column, _)| Some(column.type_name()))),
    ])
}
