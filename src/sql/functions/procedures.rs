//! Functions that change the lake.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::Arguments;
use crate::commit::Position;
use crate::engine::{AddFiles, Transaction};
use crate::error::Result;
use crate::format::names::TableName;
use crate::format::options::Scope;
use crate::format::snapshot::CommitInfo;
use crate::format::table::Table;
use crate::maintenance;
use crate::sql::binder::context::Context;
use crate::sql::results::{batch, ints, texts};

/// The table, schema or whole lake that two optional arguments name.
fn scope(context: &Context<'_>, schema: Option<String>, table: Option<String>) -> Result<Scope> {
    let definitions = &context.view.definitions;
    Ok(match (schema, table) {
        (schema, Some(table)) => {
            Scope::Table(definitions.table(&TableName::new(schema.as_deref().unwrap_or(context.schema), table))?.id)
        }
        (Some(schema), None) => Scope::Schema(definitions.schema(&schema)?.id),
        (None, None) => Scope::Lake,
    })
}

pub async fn flush_inlined_data(context: &Context<'_>, mut arguments: Arguments) -> Result<RecordBatch> {
    let scope = scope(context, arguments.take_text("schema_name")?, arguments.take_text("table_name")?)?;
    arguments.finish()?;
    let in_scope =
        |table: &&Arc<Table>| [Scope::Lake, Scope::Schema(table.schema_id), Scope::Table(table.id)].contains(&scope);
    let tables = context.view.definitions.tables().filter(in_scope).map(|table| table.id).collect();
    let report = maintenance::flush(context.engine, tables).await?;
    batch([
        ("schema_name", texts(&report, |flushed| Some(&flushed.schema))),
        ("table_name", texts(&report, |flushed| Some(&flushed.table))),
        ("rows_flushed", ints(&report, |flushed| flushed.rows.cast_signed())),
    ])
}

pub fn commit_message(mut arguments: Arguments) -> Result<CommitInfo> {
    let (author, message) = (arguments.next_text_or_null("the author")?, arguments.next_text_or_null("the message")?);
    let extra_info = arguments.take_text("extra_info")?;
    arguments.finish()?;
    CommitInfo::new(author, message, extra_info)
}

pub fn position(mut arguments: Arguments) -> Result<Position> {
    let (producer, sequence) =
        (arguments.next_text("the name of the producer")?, arguments.next_text("a sequence number")?);
    arguments.finish()?;
    Position::new(
        &producer,
        sequence.parse().map_err(|_| crate::error::error!(Invalid, "{sequence} is not a sequence number"))?,
    )
}

pub async fn set_option(context: &Context<'_>, mut arguments: Arguments) -> Result<()> {
    let (key, value) = (arguments.next_text("the name of an option")?, arguments.next_text("the option's value")?);
    let scope = scope(context, arguments.take_text("schema")?, arguments.take_text("table_name")?)?;
    arguments.finish()?;
    context.engine.set_option(&context.view, scope, &key, &value).await
}

pub async fn add_data_files(
    context: &Context<'_>,
    transaction: &mut Transaction,
    mut arguments: Arguments,
) -> Result<u64> {
    let (table, paths) = (arguments.next_text("the name of a table")?, arguments.next_paths()?);
    let name = TableName::new(arguments.take_text("schema")?.as_deref().unwrap_or(context.schema), table);
    let rules = AddFiles {
        allow_missing: arguments.take_flag("allow_missing")?.unwrap_or(false),
        ignore_extra_columns: arguments.take_flag("ignore_extra_columns")?.unwrap_or(false),
        hive_partitioning: arguments.take_flag("hive_partitioning")?.unwrap_or(true),
    };
    arguments.finish()?;
    transaction.add_files(context.view.definitions.table(&name)?, &paths, rules).await
}
