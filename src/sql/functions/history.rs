//! What happened to one table: its change feed, and its snapshots.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;

use super::arguments::as_text;
use super::{Arguments, metadata, point};
use crate::catalog::SnapshotRecord;
use crate::engine::{Feed, FeedKind};
use crate::error::{Result, bail, error};
use crate::format::changes::{self, TableAction};
use crate::format::ids::SnapshotId;
use crate::format::names::{self, TableName};
use crate::format::snapshot::{Instant, Point};
use crate::format::table::Table;
use crate::format::types::LeafType;
use crate::sql::context::Context;
use crate::sql::results::{batch, ints, texts};

/// `f([schema,] table, start, end)`, where both ends are included.
pub async fn feed(context: &Context<'_>, mut arguments: Arguments, kind: FeedKind) -> Result<Arc<dyn TableProvider>> {
    let schema = match arguments.take_text("schema")? {
        Some(schema) => schema,
        None if arguments.remaining() > 3 => arguments.next_text("the name of a schema")?,
        None => context.schema.to_owned(),
    };
    let name = TableName::new(schema, arguments.next_text("the name of a table")?);
    let (start, end) =
        (bound(&arguments.next("the first snapshot or time")?)?, bound(&arguments.next("the last snapshot or time")?)?);
    arguments.finish()?;

    let view = context.view_at(Some(end)).await?;
    let first = match start {
        Point::Version(id) if (0..=view.snapshot.id.0).contains(&id.0) => id,
        Point::Version(id) => {
            bail!(Invalid, "the changes cannot start at snapshot {id} and end at {}", view.snapshot.id)
        }
        // The first snapshot from that time on.
        Point::Time(Instant(micros)) => {
            let mut link = context.engine.state().catalog.link().await?;
            SnapshotId(
                link.snapshot_as_of(Instant(micros.saturating_sub(1)), view.snapshot.id)
                    .await?
                    .map_or(0, |before| before.0 + 1),
            )
        }
    };
    Feed::new(context.engine, view.definitions.table(&name)?, first, view.snapshot.id, kind).await?.into_table()
}

/// A number is a snapshot, and anything else a time.
fn bound(given: &ScalarValue) -> Result<Point> {
    let is_number = given.data_type().is_numeric() || as_text(given)?.parse::<i64>().is_ok();
    point(given, if is_number { LeafType::Int64 } else { LeafType::TimestampTz })
}

/// The table that the next argument names.
pub fn named_table(context: &Context<'_>, arguments: &mut Arguments) -> Result<Arc<Table>> {
    let spelled = arguments.next_text("the name of a table")?;
    let parts = names::split_qualified(&spelled).ok_or_else(|| error!(Invalid, "{spelled} is not a table name"))?;
    let (definitions, parts) = (&context.view.definitions, Vec::from_iter(parts.iter().map(String::as_str)));
    definitions.table(&context.table_name_in(definitions, &parts)?).cloned()
}

/// A snapshot, and what it did to a table.
pub type Operation = (Arc<SnapshotRecord>, &'static str);

/// How many snapshots are read at a time.
const PAGE: i64 = 10_000;

/// For each table, the newest snapshots that touched it: at most so many, newest first.
pub async fn operations(context: &Context<'_>, tables: &[Arc<Table>], most: usize) -> Result<Vec<Vec<Operation>>> {
    let mut link = context.engine.state().catalog.link().await?;
    let (mut found, mut namings) = (vec![Vec::new(); tables.len()], Vec::new());
    let (places, mut named_at) =
        (HashMap::<_, _>::from_iter(tables.iter().map(|table| table.id).zip(0..)), HashMap::<_, Vec<_>>::new());
    for table in tables {
        let snapshots = link.namings(table.id).await?;
        snapshots.iter().for_each(|snapshot| named_at.entry(*snapshot).or_default().push(table.id));
        namings.push(snapshots);
    }
    let (oldest, mut last) = (link.oldest_snapshot().await?, context.view.snapshot.id);
    let may_have_more = |found: &[Vec<Operation>], last| {
        found
            .iter()
            .zip(&namings)
            .any(|(found, named)| found.len() < most && named.first().is_some_and(|created| *created <= last))
    };
    while last >= oldest && may_have_more(&found, last) {
        let first = SnapshotId(last.0.saturating_sub(PAGE - 1));
        for record in link.some_snapshots(first, last, PAGE as u64).await?.into_iter().rev().map(Arc::new) {
            let (id, actions) = (record.snapshot.id, changes::table_actions(&record.changes).unwrap_or_default());
            let touched: HashSet<_> =
                actions.iter().map(|(_, table)| table).chain(named_at.get(&id).into_iter().flatten()).collect();
            for (table, &place) in touched.into_iter().filter_map(|table| places.get_key_value(table)) {
                let did = |any: &[TableAction]| actions.iter().any(|(action, id)| id == table && any.contains(action));
                let inserted = did(&[TableAction::Inserted, TableAction::InlinedInsert]);
                let deleted = did(&[TableAction::Deleted, TableAction::InlinedDelete]);
                let kinds = [
                    (namings[place].first() == Some(&id), "CREATE TABLE"),
                    (namings[place].contains(&id) || did(&[TableAction::Altered]), "ALTER TABLE"),
                    (did(&[TableAction::Merged, TableAction::Rewritten]), "OPTIMIZE"),
                    (did(&[TableAction::Flushed]), "FLUSH"),
                    (inserted && deleted, "UPDATE"),
                    (inserted, "INSERT"),
                    (deleted, "DELETE"),
                ];
                let kind = kinds.into_iter().find(|(applies, _)| *applies && found[place].len() < most);
                found[place].extend(kind.map(|(_, operation)| (record.clone(), operation)));
            }
        }
        last = SnapshotId(first.0 - 1);
    }
    Ok(found)
}

/// `DESCRIBE HISTORY`: the snapshots that touched a table, newest first.
pub async fn table_history(context: &Context<'_>, mut arguments: Arguments) -> Result<RecordBatch> {
    let table = named_table(context, &mut arguments)?;
    arguments.finish()?;
    let (records, operations): (Vec<_>, Vec<_>) =
        operations(context, &[table], usize::MAX).await?.into_iter().flatten().unzip();
    batch([
        ("version", ints(&records, |record| record.snapshot.id.0)),
        ("timestamp", metadata::times(records.iter().map(|record| &**record))?),
        ("operation", texts(&operations, Some)),
        ("author", texts(&records, |record| record.info.author.as_ref())),
        ("commit_message", texts(&records, |record| record.info.message.as_ref())),
        ("commit_extra_info", texts(&records, |record| record.info.extra_info.as_ref())),
    ])
}
