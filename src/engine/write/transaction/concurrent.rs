//! Naming the commit that a transaction lost to.

use super::Transaction;
use crate::commit::Change;
use crate::error::Error;
use crate::format::changes::{self, TableAction};
use std::collections::BTreeSet;

/// Adds the other writer's snapshot to a conflict over definitions.
pub async fn name_concurrent_commit(transaction: &Transaction, conflict: Error) -> Error {
    if transaction.origin == crate::commit::Origin::Maintenance {
        return conflict;
    }
    let tables: BTreeSet<_> =
        transaction.tables.keys().copied().chain(transaction.edits.keys().map(|id| (*id).into())).collect();
    let untouched: Vec<_> = transaction
        .guards
        .iter()
        .filter_map(|guard| if let Change::Untouched(table, _) = guard { Some(table.id) } else { None })
        .collect();
    let redefines = |list: &str| {
        let mut actions = changes::table_actions(list).unwrap_or_default().into_iter();
        actions.any(|(action, table)| {
            untouched.contains(&table)
                || (matches!(action, TableAction::Dropped | TableAction::Altered) && tables.contains(&table))
        }) || transaction.edits.values().flat_map(|edit| &edit.new).any(|new| changes::takes_name(list, new))
    };
    let base = transaction.view.snapshot.id;
    let probe = async { transaction.engine.state().catalog.connection().await?.probe(Some(base)).await };
    let Ok(probe) = probe.await else { return conflict };
    let since = || {
        probe.recent.iter().rev().filter_map(|(id, list)| Some((*id, list.as_deref()?))).filter(|(id, _)| *id > base)
    };
    // A rename, and whatever happens inside a schema, names none of our ids.
    let concurrent = since().find(|(_, list)| redefines(list)).or_else(|| {
        since().find(|(_, list)| ["created_", "dropped_", "altered_view"].iter().any(|tag| list.contains(tag)))
    });
    match concurrent {
        Some((concurrent, _)) => conflict.context(format_args!("conflict with snapshot {concurrent}")),
        None => conflict,
    }
}
