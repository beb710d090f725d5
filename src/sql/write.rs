//! The statements that write, within a transaction.

use datafusion::sql::sqlparser::ast::{Insert, Statement, TableObject, Truncate};

use super::context::Context;
use super::parse::Parsed;
use super::session::Output;
use super::{change, ddl, insert};
use crate::engine::{RowChange, Start, Transaction};
use crate::error::{Result, bail};

/// How the attempts of a statement outside BEGIN begin.
pub fn start(cached: &Context<'_>, parsed: &Parsed, statement: &Statement) -> Start {
    let name = match statement {
        Statement::Insert(insert) if !insert.overwrite && !parsed.has_query() => {
            return Start::for_rows(insert::listed_rows(insert).map_or(usize::MAX, <[_]>::len));
        }
        Statement::Insert(Insert { table: TableObject::TableName(name), .. }) => Some(name),
        Statement::CreateTable(create) if create.or_replace && create.query.is_some() => Some(&create.name),
        Statement::Truncate(truncate) => truncate.table_names.first().map(|table| &table.name),
        _ => change::target(statement).ok().map(|(name, _)| name),
    };
    name.and_then(|name| cached.table_name(name).ok()).map_or(Start::Probed, Start::InTurnAt)
}

pub async fn run(
    context: &Context<'_>,
    transaction: &mut Transaction,
    parsed: &Parsed,
    statement: &Statement,
) -> Result<Output> {
    let count = match statement {
        Statement::Insert(insert) => insert::run(context, transaction, parsed, insert).await?,
        Statement::Truncate(truncate) => Box::pin(run_truncate(context, transaction, truncate)).await?,
        Statement::Delete(_) | Statement::Update(_) | Statement::Merge(_) => {
            Box::pin(async { change::lower(context, parsed, statement).await?.run(transaction, context.state()).await })
                .await?
        }
        _ => return Box::pin(ddl::run(context, transaction, parsed, statement)).await,
    };
    Ok(Output::Changed(count))
}

async fn run_truncate(context: &Context<'_>, transaction: &mut Transaction, truncate: &Truncate) -> Result<u64> {
    let Truncate { table_names, if_exists, partitions: None, identity: None, cascade: None, on_cluster: None, .. } =
        truncate
    else {
        bail!(Unsupported, "a clause of this statement is not supported: {truncate}");
    };
    let (definitions, mut count) = (&context.view.definitions, 0);
    for target in table_names {
        let name = context.table_name(&target.name)?;
        if !(*if_exists && definitions.find(&name).is_none()) {
            count += RowChange::truncate(definitions.table(&name)?)?.run(transaction, context.state()).await?;
        }
    }
    Ok(count)
}
