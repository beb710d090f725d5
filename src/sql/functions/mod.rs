//! The lake's table functions and procedures, with DuckDB's arguments and result columns.
//!
//! Each is called as `lake.name(..)`, `name(..)` or `ducklake_name('lake', ..)`, after CALL or FROM.

mod arguments;
mod external;
mod history;
mod metadata;
mod procedures;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::sql::sqlparser::ast::{Function, FunctionArg, FunctionArguments, ObjectName};

pub use arguments::{Arguments, point};

use super::context::{Context, check_catalog, parts};
use super::results;
use crate::engine::FeedKind;
use crate::error::{Result, bail};
use crate::format::snapshot::CommitInfo;
use arrow::datatypes::Schema;
use futures::TryFutureExt;

/// What a function of the lake gives.
pub enum Outcome {
    Rows(Arc<dyn TableProvider>),
    Nothing,
    /// For the open transaction to take.
    CommitInfo(CommitInfo),
}

/// Runs `CALL`.
pub async fn call(context: &Context<'_>, function: &Function) -> Result<Outcome> {
    let arguments = match &function.args {
        FunctionArguments::List(list) => &list.args[..],
        FunctionArguments::None => &[],
        FunctionArguments::Subquery(_) => bail!(Invalid, "{} takes no subquery", function.name),
    };
    match lake_function(context, &function.name, arguments).await? {
        Some(outcome) => Ok(outcome),
        None => bail!(Unsupported, "procedure {} is not supported", function.name),
    }
}

/// The rows of a function in FROM. `None` leaves the function to DataFusion.
pub async fn table(
    context: &Context<'_>,
    name: &ObjectName,
    arguments: &[FunctionArg],
) -> Result<Option<Arc<dyn TableProvider>>> {
    let evaluated = || Arguments::evaluate(context, name.to_string(), arguments);
    match name.to_string().to_ascii_lowercase().as_str() {
        "read_parquet" => external::read_parquet(context, evaluated().await?).await.map(Some),
        "read_csv" | "read_csv_auto" => external::read_csv(context, evaluated().await?).await.map(Some),
        other if context.state().table_functions().contains_key(other) => Ok(None),
        _ => match lake_function(context, name, arguments).await? {
            Some(Outcome::Rows(rows)) => Ok(Some(rows)),
            Some(Outcome::Nothing) => results::table(RecordBatch::new_empty(Arc::new(Schema::empty()))).map(Some),
            Some(Outcome::CommitInfo(_)) => bail!(Invalid, "{name} is used with CALL"),
            None => bail!(Unsupported, "table function {name} is not supported"),
        },
    }
}

async fn lake_function(context: &Context<'_>, name: &ObjectName, arguments: &[FunctionArg]) -> Result<Option<Outcome>> {
    let spelled = match parts(name)?[..] {
        [function] => function.to_ascii_lowercase(),
        [catalog, function] => check_catalog(catalog).map(|()| function.to_ascii_lowercase())?,
        _ => return Ok(None),
    };
    let mut arguments = Arguments::evaluate(context, name.to_string(), arguments).await?;
    let function = match spelled.strip_prefix("ducklake_") {
        Some(function) => check_catalog(&arguments.next_text("the name of the lake")?).map(|()| function)?,
        None => &spelled,
    };
    if ["flush_inlined_data", "set_option"].contains(&function) && (context.explaining || context.in_transaction) {
        bail!(Unsupported, "{name} takes effect at once, and so cannot be explained, described or used inside BEGIN");
    }
    let feed = |arguments, kind| history::feed(context, arguments, kind).map_ok(|rows| Some(Outcome::Rows(rows)));
    let rows = match function {
        "snapshots" => metadata::snapshots(context, arguments).await?,
        "current_snapshot" => metadata::current_snapshot(context, arguments)?,
        "table_info" => metadata::table_info(context, arguments).await?,
        "list_files" => metadata::list_files(context, arguments).await?,
        "options" => metadata::options(context, arguments)?,
        "table_history" => history::table_history(context, arguments).await?,
        "table_changes" => return feed(arguments, FeedKind::Changes).await,
        "table_insertions" => return feed(arguments, FeedKind::Insertions).await,
        "table_deletions" => return feed(arguments, FeedKind::Deletions).await,
        "flush_inlined_data" => procedures::flush_inlined_data(context, arguments).await?,
        "set_option" => return procedures::set_option(context, arguments).await.map(|()| Some(Outcome::Nothing)),
        "set_commit_message" => {
            return procedures::commit_message(arguments).map(|info| Some(Outcome::CommitInfo(info)));
        }
        _ => return Ok(None),
    };
    Ok(Some(Outcome::Rows(results::table(rows)?)))
}
