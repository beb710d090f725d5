//! The lake's table functions and procedures, with DuckDB's arguments and result columns.
//!
//! Each is called as `lake.name(..)`, `name(..)` or `ducklake_name('lake', ..)`, after CALL or FROM.

mod arguments;
mod external;
mod health;
mod history;
mod listings;
mod materialized;
mod metadata;
mod procedures;
mod status;
mod upkeep;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::sql::sqlparser::ast::{Function, FunctionArg, FunctionArguments, ObjectName};

pub use arguments::{Arguments, as_text, point};
pub use upkeep::maintain;

use super::binder::context::{Context, check_catalog, parts};
use super::binder::{Binder, Scope};
use super::results;
use crate::commit::Position;
use crate::engine::{FeedKind, Transaction};
use crate::error::{Error, Result, bail, error, sqlstate};
use crate::format::names::{self, fold};
use crate::format::snapshot::CommitInfo;
use crate::import::Format;
use crate::maintenance::Goal;
use crate::sql::parser::Source;
use arrow::datatypes::Schema;
use futures::TryFutureExt;

/// What a function of the lake gives.
pub enum Outcome {
    Rows(Arc<dyn TableProvider>),
    Nothing,
    /// For the open transaction to take.
    CommitInfo(CommitInfo),
    Position(Position),
}

/// The procedures that take effect at once, outside any transaction.
const IMMEDIATE: [&str; 10] = [
    "claim_data_path",
    "flush_inlined_data",
    "merge_adjacent_files",
    "rewrite_data_files",
    "expire_snapshots",
    "cleanup_old_files",
    "delete_orphaned_files",
    "set_option",
    "create_tag",
    "drop_tag",
];

const ADD_DATA_FILES: &str = "add_data_files";

/// The other functions, for suggesting one.
const OTHERS: &str = "snapshots current_snapshot last_committed_snapshot table_info table_status list_files options \
    macros materialized_views table_history \
    table_changes table_insertions table_deletions tags producers set_producer set_commit_message add_data_files \
    metrics check_health jobs history_status read_csv read_json read_parquet range generate_series";

fn unknown(kind: &str, name: &ObjectName) -> Error {
    let own = parts(name).ok().and_then(|parts| Some(fold(parts.last()?))).unwrap_or_default();
    let hint = names::suggestion(
        own.trim_start_matches("ducklake_"),
        IMMEDIATE.into_iter().chain(OTHERS.split(' ')).chain(listings::NAMES),
    );
    error!(Unsupported, "{kind} {name} is not supported{hint}").coded(sqlstate::NO_FUNCTION)
}

fn listed(function: &Function) -> Result<&[FunctionArg]> {
    match &function.args {
        FunctionArguments::List(list) => Ok(&list.args),
        FunctionArguments::None => Ok(&[]),
        FunctionArguments::Subquery(_) => bail!(Invalid, "{} takes no subquery", function.name),
    }
}

/// Whether a `CALL` is of the one procedure that is part of a transaction.
pub fn adds_files(function: &Function) -> bool {
    let name = parts(&function.name).ok().and_then(|parts| Some(fold(parts.last()?))).unwrap_or_default();
    name.strip_prefix("ducklake_").unwrap_or(&name) == ADD_DATA_FILES
}

pub async fn add_data_files(context: &Context<'_>, transaction: &mut Transaction, function: &Function) -> Result<u64> {
    match evaluate(&Scope::new(&Binder::default(), context, &Source::default()), &function.name, listed(function)?)
        .await?
    {
        Some((_, arguments)) => procedures::add_data_files(context, transaction, arguments).await,
        None => Err(unknown("procedure", &function.name)),
    }
}

/// Runs `CALL`.
pub async fn call(context: &Context<'_>, function: &Function) -> Result<Outcome> {
    match lake_function(&Scope::new(&Binder::default(), context, &Source::default()), &function.name, listed(function)?)
        .await?
    {
        Some(outcome) => Ok(outcome),
        None => Err(unknown("procedure", &function.name)),
    }
}

/// The rows of a function in FROM.
pub async fn table(scope: &Scope<'_>, name: &ObjectName, arguments: &[FunctionArg]) -> Result<Arc<dyn TableProvider>> {
    let format = match fold(&parts(name)?.join(".")).as_str() {
        "read_parquet" => Format::Parquet,
        "read_csv" | "read_csv_auto" => Format::Csv,
        "read_json" | "read_json_auto" | "read_ndjson" => Format::Json,
        "glob" => {
            return external::glob(scope.context, Arguments::evaluate(scope, name.to_string(), arguments).await?).await;
        }
        _ => {
            return match lake_function(scope, name, arguments).await? {
                Some(Outcome::Rows(rows)) => Ok(rows),
                Some(Outcome::Nothing) => results::table(RecordBatch::new_empty(Arc::new(Schema::empty()))),
                Some(Outcome::CommitInfo(_) | Outcome::Position(_)) => bail!(Invalid, "{name} is used with CALL"),
                None => Err(unknown("table function", name)),
            };
        }
    };
    external::read(scope.context, Arguments::evaluate(scope, name.to_string(), arguments).await?, format).await
}

/// A function's own name, and its arguments after any that names the lake. `None` if no function has such a name.
async fn evaluate(
    scope: &Scope<'_>,
    name: &ObjectName,
    arguments: &[FunctionArg],
) -> Result<Option<(String, Arguments)>> {
    let spelled = match parts(name)?[..] {
        [function] => function.to_ascii_lowercase(),
        [catalog, function] => check_catalog(catalog).map(|()| function.to_ascii_lowercase())?,
        _ => return Ok(None),
    };
    let mut arguments = Arguments::evaluate(scope, name.to_string(), arguments).await?;
    let function = match spelled.strip_prefix("ducklake_") {
        Some(function) => check_catalog(&arguments.next_text("the name of the lake")?).map(|()| function)?,
        None => &spelled,
    };
    Ok(Some((function.to_owned(), arguments)))
}

async fn lake_function(scope: &Scope<'_>, name: &ObjectName, arguments: &[FunctionArg]) -> Result<Option<Outcome>> {
    let Some((function, arguments)) = evaluate(scope, name, arguments).await? else { return Ok(None) };
    let (context, function) = (scope.context, function.as_str());
    if IMMEDIATE.contains(&function) {
        context.check_writable()?;
    }
    if IMMEDIATE.contains(&function) && (context.explaining || context.in_transaction) {
        let refusal = error!(
            Unsupported,
            "{name} takes effect at once, and so cannot be explained, described or used inside BEGIN"
        );
        return Err(if context.in_transaction { refusal.coded(sqlstate::IN_TRANSACTION) } else { refusal });
    }
    let feed = |arguments, kind| history::feed(context, arguments, kind).map_ok(|rows| Some(Outcome::Rows(rows)));
    let rows = match function {
        "snapshots" => metadata::snapshots(context, arguments).await?,
        "current_snapshot" => metadata::current_snapshot(context, arguments)?,
        "last_committed_snapshot" => metadata::last_committed_snapshot(context, arguments)?,
        _ if listings::NAMES.contains(&function) => {
            arguments.finish()?;
            Box::pin(listings::list(context, function)).await?
        }
        "table_info" => metadata::table_info(context, arguments).await?,
        "table_status" => Box::pin(status::table_status(context, arguments)).await?,
        "metrics" => health::metrics(context, arguments)?,
        "check_health" => Box::pin(health::check_health(context, arguments)).await?,
        "materialized_views" => Box::pin(materialized::list(context, arguments)).await?,
        "jobs" => Box::pin(health::jobs(context, arguments)).await?,
        "history_status" => Box::pin(health::history_status(context, arguments)).await?,
        "list_files" => metadata::list_files(context, arguments).await?,
        "options" => metadata::options(context, arguments)?,
        "macros" => metadata::macros(context, arguments)?,
        ADD_DATA_FILES => bail!(Invalid, "{name} is used with CALL"),
        "table_history" => history::table_history(context, arguments).await?,
        "table_changes" => return feed(arguments, FeedKind::Changes).await,
        "table_insertions" => return feed(arguments, FeedKind::Insertions).await,
        "table_deletions" => return feed(arguments, FeedKind::Deletions).await,
        "flush_inlined_data" => procedures::flush_inlined_data(context, arguments).await?,
        "merge_adjacent_files" => Box::pin(upkeep::compact(context, arguments, Goal::Merge)).await?,
        "rewrite_data_files" => Box::pin(upkeep::compact(context, arguments, Goal::Rewrite)).await?,
        "expire_snapshots" => Box::pin(upkeep::expire_snapshots(context, arguments)).await?,
        "cleanup_old_files" => Box::pin(upkeep::delete_files(context, arguments, false)).await?,
        "delete_orphaned_files" => Box::pin(upkeep::delete_files(context, arguments, true)).await?,
        "tags" => upkeep::list_tags(context, arguments).await?,
        "create_tag" => return upkeep::create_tag(context, arguments).await.map(|()| Some(Outcome::Nothing)),
        "drop_tag" => return upkeep::drop_tag(context, arguments).await.map(|()| Some(Outcome::Nothing)),
        "claim_data_path" => {
            arguments.finish()?;
            return Box::pin(context.engine.claim_data_path()).await.map(|()| Some(Outcome::Nothing));
        }
        "producers" => upkeep::producers(context, arguments).await?,
        "set_producer" => return procedures::position(arguments).map(|position| Some(Outcome::Position(position))),
        "set_option" => return procedures::set_option(context, arguments).await.map(|()| Some(Outcome::Nothing)),
        "set_commit_message" => {
            return procedures::commit_message(arguments).map(|info| Some(Outcome::CommitInfo(info)));
        }
        _ => return Ok(None),
    };
    Ok(Some(Outcome::Rows(results::table(rows)?)))
}
