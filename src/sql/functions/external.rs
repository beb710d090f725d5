//! `read_csv`, `read_json`, `read_parquet` and `glob`: files that are not part of the lake.

use std::sync::Arc;

use arrow::array::StringArray;
use datafusion::catalog::TableProvider;

use super::Arguments;
use crate::error::{ErrorKind, Result, bail};
use crate::import;
use crate::import::{Format, ReadOptions};
use crate::sql::binder::context::Context;
use crate::sql::results;
use crate::storage::Wanted;

pub async fn read(context: &Context<'_>, mut arguments: Arguments, format: Format) -> Result<Arc<dyn TableProvider>> {
    let (paths, mut reading) = (arguments.next_paths()?, ReadOptions::in_sql(Some(format)));
    for (name, value) in arguments.take_rest()? {
        if format == Format::Parquet && name != "hive_partitioning" {
            bail!(Unsupported, "option {name} is not supported for reading Parquet");
        }
        reading.set(&name, &value)?;
    }
    arguments.finish()?;
    reading.zone = crate::engine::optimizer::typing::zone::current();
    import::table(context.engine, &paths, reading).await
}

/// The files that some patterns match, which may be none.
pub async fn glob(context: &Context<'_>, mut arguments: Arguments) -> Result<Arc<dyn TableProvider>> {
    let (patterns, mut files) = (arguments.next_paths()?, Vec::new());
    arguments.finish()?;
    for pattern in patterns {
        // `**` at the end means every file, at any depth.
        let pattern = if pattern.ends_with("/**") { format!("{pattern}/*") } else { pattern };
        match context.engine.find_files(&pattern, Wanted { what: "file", by_name: |_| true }).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            found => files.extend(found?),
        }
    }
    results::table(results::batch([("file", Arc::new(StringArray::from(files)))])?)
}
