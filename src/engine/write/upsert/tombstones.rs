//! What a delete under an ordering column leaves behind, so that an older event does not bring its key back.

use std::collections::HashMap;
use std::sync::Arc;

use super::events::Events;
use super::resolve::Resolver;
use crate::commit::Tombstones;
use crate::engine::Transaction;
use crate::engine::read::keys::Probe;
use crate::error::{Result, error};
use crate::format::table::Table;
use crate::format::text;
use crate::format::value::Value;

/// How many keys one query asks about.
const ASKED_AT_ONCE: usize = 4096;

/// A key's number and the position of an ordering column.
pub type Ordered = (usize, usize);

/// The ordering value of a key's latest delete.
pub struct Tombstone {
    pub value: Value<'static>,
    pub is_new: bool,
}

/// As a JSON string, since PostgreSQL stores no NUL.
fn spelled(table: &Table, column: usize, value: &Value<'_>) -> String {
    serde_json::Value::from(table.columns()[column].ty.leaf().map(|ty| text::format(value, ty))).to_string()
}

fn parsed(table: &Table, column: usize, stored: &str) -> Result<Value<'static>> {
    let (column, spelled) = (&table.columns()[column], serde_json::from_str::<String>(stored).ok());
    let value = spelled.zip(column.ty.leaf()).and_then(|(spelled, ty)| Some(text::parse(&spelled, ty)?.into_owned()));
    value.ok_or_else(|| table.blame(column, error!(Corrupt, "a tombstone has the value {stored}")))
}

impl Transaction {
    /// Gives the resolver the tombstones of the keys that have no row, and makes the commit depend on them.
    pub(super) async fn find_tombstones(
        &mut self,
        probe: &Probe,
        round: impl Iterator<Item = (&Events, &Vec<usize>)> + Send,
        resolver: &mut Resolver,
    ) -> Result<()> {
        let (table, mut wanted) = (&probe.key.table, HashMap::<String, Ordered>::new());
        for (events, keys) in round {
            let Some(column) = events.ordering else { continue };
            let absent = keys.iter().filter(|key| resolver.slots[**key].row.is_none());
            wanted.extend(absent.map(|key| (probe.stored_hash(*key, column), (*key, column))));
        }
        if wanted.is_empty() {
            return Ok(());
        }
        let (hashes, mut found) = (Vec::from_iter(wanted.keys().map(String::as_str)), HashMap::new());
        let mut connection = self.engine.state().catalog.connection().await?;
        if hashes.len() <= ASKED_AT_ONCE || connection.has_tombstones(table.id).await? {
            for hashes in hashes.chunks(ASKED_AT_ONCE) {
                found.extend(connection.tombstones(table.id, hashes).await?);
            }
        }
        let own = self.tombstones_of(table);
        for (hash, (key, column)) in wanted {
            if let Some(stored) = own.added.get(&hash).or(found.get(&hash)) {
                resolver
                    .tombstones
                    .insert((key, column), Tombstone { value: parsed(table, column, stored)?, is_new: false });
            }
            own.consulted.insert(hash);
        }
        Ok(())
    }

    /// `had_row` says whether a key's row is being deleted, which guards it against other commits.
    pub(super) fn add_tombstones(&mut self, probe: &Probe, resolver: &Resolver, had_row: impl Fn(usize) -> bool) {
        let (table, mut is_guarded) = (&probe.key.table, true);
        for ((key, column), tombstone) in &resolver.tombstones {
            if tombstone.is_new && resolver.slots[*key].row.is_none() {
                let (hash, value) = (probe.stored_hash(*key, *column), spelled(table, *column, &tombstone.value));
                self.tombstones_of(table).added.insert(hash, value);
                is_guarded &= had_row(*key);
            }
        }
        if !is_guarded && table.id.0 >= 0 {
            self.require_untouched(table);
        }
    }

    fn tombstones_of(&mut self, table: &Arc<Table>) -> &mut Tombstones {
        let none = Tombstones { read_at: self.view.snapshot.id, ..Tombstones::default() };
        &mut self.tombstones.entry(table.id).or_insert_with(|| (table.clone(), none)).1
    }
}
