//! What happened to one table: its change feed, and its snapshots.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;

use super::arguments::as_text;
use super::{Arguments, metadata, point};
use crate::engine::{Feed, FeedKind};
use crate::error::{Result, bail, error};
use crate::format::ids::SnapshotId;
use crate::format::names::{self, TableName};
use crate::format::snapshot::{Instant, Point};
use crate::format::table::Table;
use crate::format::types::LeafType;
use crate::maintenance::history::operations;
use crate::sql::binder::context::Context;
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
            let mut connection = context.engine.state().catalog.connection().await?;
            SnapshotId(
                connection
                    .snapshot_as_of(Instant(micros.saturating_sub(1)), view.snapshot.id, context.engine.state().now())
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

/// `DESCRIBE HISTORY`: the snapshots that touched a table, newest first.
pub async fn table_history(context: &Context<'_>, mut arguments: Arguments) -> Result<RecordBatch> {
    let table = named_table(context, &mut arguments)?;
    arguments.finish()?;
    let (records, operations): (Vec<_>, Vec<_>) =
        operations(context.engine, context.view.snapshot.id, &[table], usize::MAX).await?.into_iter().flatten().unzip();
    batch([
        ("version", ints(&records, |record| record.snapshot.id.0)),
        ("timestamp", metadata::times(records.iter().map(|record| &**record))?),
        ("operation", texts(&operations, Some)),
        ("author", texts(&records, |record| record.info.author.as_ref())),
        ("commit_message", texts(&records, |record| record.info.message.as_ref())),
        ("commit_extra_info", texts(&records, |record| record.info.extra_info.as_ref())),
    ])
}
