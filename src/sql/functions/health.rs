//! How the lake as a whole stands: `metrics`, `check_health`, `jobs` and `history_status`.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};

use super::Arguments;
use crate::error::Result;
use crate::format::column::ColumnType;
use crate::format::options::{EXPIRE_OLDER_THAN, Scope};
use crate::format::snapshot::Instant;
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::maintenance::{self, Job};
use crate::sql::binder::context::Context;
use crate::sql::results::{batch, ints, texts};

pub(super) fn times<R>(rows: &[R], time: impl Fn(&R) -> Option<Instant>) -> Result<ArrayRef> {
    ColumnType::from(LeafType::TimestampTz)
        .build(rows.iter().map(|row| Ok(time(row).map(|time| Value::Int(time.0.into())))))
}

pub fn metrics(context: &Context<'_>, arguments: Arguments) -> Result<RecordBatch> {
    arguments.finish()?;
    let metrics = context.engine.state().metrics();
    let counts = metrics.counts().into_iter().map(|(name, count)| (name, ints(&[count], |count| count.cast_signed())));
    let error = texts(&[metrics.maintenance_error], |error| error.as_ref().map(ToString::to_string));
    let columns = counts.chain([("maintenance_error", error)]);
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))?)
}

pub async fn check_health(context: &Context<'_>, arguments: Arguments) -> Result<RecordBatch> {
    arguments.finish()?;
    maintenance::check_health(context.engine).await?;
    batch([("healthy", Arc::new(BooleanArray::from(vec![true])))])
}

pub async fn jobs(context: &Context<'_>, arguments: Arguments) -> Result<RecordBatch> {
    arguments.finish()?;
    let stored = context.engine.state().catalog.connection().await?.jobs().await?;
    let jobs = Job::ALL.map(|job| (job.name(), stored.iter().find(|record| record.name == job.name())));
    batch([
        ("job", texts(&jobs, |(name, _)| Some(*name))),
        ("since", times(&jobs, |(_, record)| record.map(|record| record.since))?),
        ("error", texts(&jobs, |(_, record)| record.and_then(|record| record.error.as_ref()))),
    ])
}

pub async fn history_status(context: &Context<'_>, arguments: Arguments) -> Result<RecordBatch> {
    arguments.finish()?;
    let cost = [context.engine.state().catalog.connection().await?.history_cost().await?];
    batch([
        ("oldest_snapshot", ints(&cost, |cost| cost.oldest.0)),
        ("newest_snapshot", ints(&cost, |_| context.view.snapshot.id.0)),
        ("since", times(&cost, |cost| cost.since)?),
        ("files", ints(&cost, |cost| cost.files)),
        ("bytes", ints(&cost, |cost| cost.bytes)),
        ("retention", texts(&cost, |_| context.view.options.get(Scope::Lake, EXPIRE_OLDER_THAN))),
    ])
}
