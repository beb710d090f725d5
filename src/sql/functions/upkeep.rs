//! The procedures and statements of maintenance, and the functions for tags and producers.

use std::collections::HashSet;
use std::time::Duration;

use arrow::array::RecordBatch;

use super::{Arguments, metadata};
use crate::engine::{Engine, as_condition};
use crate::error::{Result, bail, error, sqlstate};
use crate::format::names::TableName;
use crate::format::table::Table;
use crate::maintenance::{self, Cleanup, Compacted, Compaction, Expiry, Goal, Upkeep, tags};
use crate::sql::binder::context::Context;
use crate::sql::parser::grammar::Maintain;
use crate::sql::results::{batch, ints, texts};

fn compacted(report: &[Compacted]) -> Result<RecordBatch> {
    batch([
        ("schema_name", texts(report, |done| Some(&done.schema))),
        ("table_name", texts(report, |done| Some(&done.table))),
        ("files_processed", ints(report, |done| done.files_processed.cast_signed())),
        ("files_created", ints(report, |done| done.files_created.cast_signed())),
    ])
}

pub async fn compact(context: &Context<'_>, mut arguments: Arguments, goal: Goal) -> Result<RecordBatch> {
    let table = (arguments.remaining() > 0).then(|| arguments.next_text("the name of a table")).transpose()?;
    let schema = if table.is_some() { arguments.take_text("schema")? } else { None };
    let limits = Compaction {
        table: table.map(|table| TableName::new(schema.as_deref().unwrap_or(context.schema), table).quoted()),
        filter: arguments.take_text("filter")?,
        min_file_size: arguments.take_number("min_file_size")?,
        max_file_size: arguments.take_number("max_file_size")?,
        max_steps: arguments.take_number("max_compacted_files")?,
        delete_threshold: arguments.take_number("delete_threshold")?,
    };
    arguments.finish()?;
    compacted(&maintenance::compact(context.engine, &limits, &goal).await?)
}

pub async fn expire_snapshots(context: &Context<'_>, mut arguments: Arguments) -> Result<RecordBatch> {
    let expiry = match (arguments.take_versions("versions")?, arguments.take_time("older_than")?) {
        (Some(_), Some(_)) => bail!(Invalid, "expire_snapshots takes versions or older_than, not both"),
        (Some(versions), None) => Expiry::versions(versions),
        (None, time) => time.map_or_else(Expiry::default, Expiry::before),
    };
    let expiry = expiry.dry_run(arguments.take_flag("dry_run")?.unwrap_or(false));
    arguments.finish()?;
    metadata::describe_snapshots(&maintenance::expire(context.engine, &expiry).await?.snapshots)
}

pub async fn delete_files(context: &Context<'_>, mut arguments: Arguments, orphans: bool) -> Result<RecordBatch> {
    let cleanup = match (arguments.take_flag("cleanup_all")?, arguments.take_time("older_than")?) {
        (Some(true), Some(_)) => bail!(Invalid, "give cleanup_all or older_than, not both"),
        (Some(true), None) => Cleanup::all(),
        (_, cutoff) => Cleanup { cutoff, ..Cleanup::default() },
    };
    let cleanup = cleanup.dry_run(arguments.take_flag("dry_run")?.unwrap_or(false));
    arguments.finish()?;
    let paths = match orphans {
        true => maintenance::delete_orphans(context.engine, &cleanup).await?,
        false => maintenance::delete_replaced(context.engine, &cleanup, &HashSet::new()).await?,
    };
    batch([("path", texts(&paths, Some))])
}

pub async fn create_tag(context: &Context<'_>, mut arguments: Arguments) -> Result<()> {
    let (name, point) =
        (arguments.next_text("the name of the tag")?, arguments.take_point("snapshot_version", "snapshot_time")?);
    arguments.finish()?;
    tags::create(context.engine, &name, context.view_at(point).await?.snapshot.id).await
}

pub async fn drop_tag(context: &Context<'_>, mut arguments: Arguments) -> Result<()> {
    let name = arguments.next_text("the name of the tag")?;
    arguments.finish()?;
    tags::drop(context.engine, &name).await
}

pub async fn list_tags(context: &Context<'_>, arguments: Arguments) -> Result<RecordBatch> {
    arguments.finish()?;
    let rows = Vec::from_iter(tags::list(context.engine).await?);
    batch([("name", texts(&rows, |(name, _)| Some(name))), ("snapshot_id", ints(&rows, |(_, id)| id.0))])
}

pub async fn producers(context: &Context<'_>, arguments: Arguments) -> Result<RecordBatch> {
    arguments.finish()?;
    let rows = Vec::from_iter(context.engine.producers().await?);
    batch([("name", texts(&rows, |(name, _)| Some(name))), ("position", ints(&rows, |(_, position)| *position))])
}

/// Runs CHECKPOINT, OPTIMIZE, VACUUM or PURGE. It gives the context up first, whose snapshot could not expire otherwise.
pub async fn maintain(engine: &Engine, context: Context<'_>, statement: &Maintain) -> Result<RecordBatch> {
    if context.in_transaction {
        return Err(error!(Unsupported, "maintenance takes effect at once, and so cannot be used inside BEGIN")
            .coded(sqlstate::IN_TRANSACTION));
    }
    let find = |name| context.view.definitions.table(&context.table_name(name)?).cloned();
    match statement {
        Maintain::Checkpoint(catalog) => {
            catalog.as_deref().map(crate::sql::binder::context::check_catalog).transpose()?;
            drop(context);
            summary(&maintenance::checkpoint(engine).await?)
        }
        Maintain::Optimize { name, filter, z_order } => {
            let filter = filter
                .as_ref()
                .map(|source| crate::sql::parser::stored::store(source, &context.view.definitions))
                .transpose()?;
            let table = find(name)?;
            drop(context);
            maintenance::flush(engine, vec![table.id]).await?;
            let goal = if z_order.is_empty() { Goal::Merge } else { Goal::ZOrder(z_order.clone()) };
            compacted(
                &maintenance::compact(
                    engine,
                    &Compaction { table: Some(table.name.quoted()), filter, ..Compaction::default() },
                    &goal,
                )
                .await?,
            )
        }
        Maintain::Purge { name, filter } => {
            let name = context.table_name(name)?;
            let condition = |table: &Table| {
                as_condition(context.plan_condition(filter, &table.layout.arrow)?, "what follows WHERE", table)
            };
            let done = [Box::pin(maintenance::purge(engine, &name, &condition)).await?];
            batch([
                ("rows_purged", ints(&done, |done| done.rows.cast_signed())),
                ("files_deleted", ints(&done, |done| done.files_deleted.cast_signed())),
                ("beyond_reach", texts(&done, |done| Some(done.beyond_reach.join("; ")))),
            ])
        }
        Maintain::Vacuum { name, hours, dry_run } => {
            let table = name.as_ref().map(find).transpose()?.map(|table| table.id);
            let retention = hours.map(|hours| Duration::try_from_secs_f64(hours * 3600.0).unwrap_or(Duration::MAX));
            drop(context);
            summary(&maintenance::vacuum(engine, table, retention, *dry_run).await?)
        }
    }
}

fn summary(done: &Upkeep) -> Result<RecordBatch> {
    let one = |count: u64| ints(&[count], |count| count.cast_signed());
    batch([
        ("rows_flushed", one(done.flushed.iter().map(|table| table.rows).sum())),
        ("snapshots_expired", one(done.expired.len() as u64)),
        ("files_processed", one(done.compacted.iter().map(|table| table.files_processed).sum())),
        ("files_created", one(done.compacted.iter().map(|table| table.files_created).sum())),
        ("files_deleted", one(done.deleted.len() as u64)),
    ])
}
