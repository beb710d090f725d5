//! What each snapshot did to a table.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::catalog::{Block, SnapshotRecord};
use crate::engine::Engine;
use crate::error::Result;
use crate::format::changes::{self, TableAction};
use crate::format::ids::SnapshotId;
use crate::format::table::Table;

/// A snapshot, and what it did to a table.
pub type Operation = (Arc<SnapshotRecord>, &'static str);

/// For each table, the snapshots up to `newest` that touched it: at most so many, newest first.
pub async fn operations(
    engine: &Engine,
    newest: SnapshotId,
    tables: &[Arc<Table>],
    most: usize,
) -> Result<Vec<Vec<Operation>>> {
    let mut connection = engine.state().catalog.connection().await?;
    let (mut found, mut namings) = (vec![Vec::<Operation>::new(); tables.len()], Vec::new());
    let (places, mut named_at) =
        (HashMap::<_, _>::from_iter(tables.iter().map(|table| table.id).zip(0..)), HashMap::<_, Vec<_>>::new());
    for table in tables {
        let snapshots = connection.namings(table.id).await?;
        snapshots.iter().for_each(|snapshot| named_at.entry(*snapshot).or_default().push(table.id));
        namings.push(snapshots);
    }
    let (oldest, mut last) = (connection.oldest_snapshot().await?, newest);
    let summaries = connection.summaries(newest).await?;
    while last >= oldest {
        let (block, first) = (Block::of(last), Block::of(last).first());
        let may_have_more = |place: &usize| {
            found[*place].len() < most && namings[*place].first().is_some_and(|created| *created <= last)
        };
        let wanting = Vec::from_iter((0..tables.len()).filter(may_have_more));
        if wanting.is_empty() {
            break;
        }
        let may_be_touched = |place: &usize| {
            summaries.get(&block).is_none_or(|summary| summary.tables.contains(&tables[*place].id))
                || namings[*place].iter().any(|named| Block::of(*named) == block)
        };
        let records = match wanting.iter().any(may_be_touched) {
            true => connection.some_snapshots(first, last, Block::SIZE as u64).await?,
            false => Vec::new(),
        };
        for record in records.into_iter().rev().map(Arc::new) {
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
