//! `read_csv`, `read_json` and `read_parquet`: files that are not part of the lake.

use std::sync::Arc;

use datafusion::catalog::TableProvider;

use super::Arguments;
use crate::error::Result;
use crate::import;
use crate::import::{Format, ReadOptions};
use crate::sql::binder::context::Context;

pub async fn read(context: &Context<'_>, mut arguments: Arguments, format: Format) -> Result<Arc<dyn TableProvider>> {
    let (paths, mut reading) = (arguments.next_paths()?, ReadOptions::in_sql(Some(format)));
    if format != Format::Parquet {
        arguments.take_rest()?.iter().try_for_each(|(name, value)| reading.set(name, value))?;
    }
    arguments.finish()?;
    reading.zone = crate::engine::optimizer::typing::zone::current();
    import::table(context.engine, &paths, reading).await
}
