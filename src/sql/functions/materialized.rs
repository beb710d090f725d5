//! `materialized_views`: how each view stands.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};

use super::Arguments;
use super::health::times;
use crate::error::Result;
use crate::format::materialized::{MaterializedView, Refresh};
use crate::format::snapshot::Instant;
use crate::maintenance::views::{self, ViewStatus};
use crate::sql::binder::context::Context;
use crate::sql::results::{batch, texts};

fn definition(view: &ViewStatus) -> Option<&MaterializedView> {
    view.stored.as_ref().map(|(definition, _)| definition)
}

fn refresh(view: &ViewStatus) -> Option<&Refresh> {
    view.stored.as_ref().map(|(_, refresh)| refresh).filter(|refresh| refresh.time.is_some())
}

pub async fn list(context: &Context<'_>, arguments: Arguments) -> Result<RecordBatch> {
    arguments.finish()?;
    let rows = views::status(context.engine, &context.view).await?;
    let ints = |int: fn(&ViewStatus) -> Option<i64>| Arc::new(Int64Array::from_iter(rows.iter().map(int)));
    let kind = |refresh: &Refresh| if refresh.was_incremental { "incremental" } else { "full" };
    batch([
        ("schema_name", texts(&rows, |view| Some(&view.table.name.schema))),
        ("view_name", texts(&rows, |view| Some(&view.table.name.table))),
        ("definition", texts(&rows, |view| Some(&definition(view)?.sql))),
        ("mode", texts(&rows, |view| Some(definition(view)?.mode.name()))),
        ("target_lag", texts(&rows, |view| definition(view)?.target_lag.as_ref())),
        ("time_zone", texts(&rows, |view| Some(definition(view)?.zone.as_deref().unwrap_or("UTC")))),
        ("snapshot_id", ints(|view| Some(refresh(view)?.snapshot?.0))),
        ("rows_behind", ints(|view| view.rows_behind.map(u64::cast_signed))),
        ("last_refresh", times(&rows, |view| refresh(view)?.time.map(Instant))?),
        ("last_refresh_kind", texts(&rows, |view| refresh(view).map(kind))),
        ("error", texts(&rows, |view| view.error.as_ref())),
        ("stalled_since", times(&rows, |view| view.stalled_since)?),
    ])
}
