//! Committing tombstones, and the condition of a write that found none.

use super::change::Tombstones;
use super::draft::Draft;
use crate::error::{Result, bail};
use crate::format::changes::{TableAction, Tag};
use crate::format::table::Table;

impl Draft<'_> {
    pub fn add_tombstones(&mut self, table: &Table, tombstones: &Tombstones) -> Result<()> {
        let (id, at) = (self.current(table)?.id, self.id());
        let stored = self.inputs.tombstones.get(&id).into_iter().flatten().map(|(hash, snapshot)| (hash, *snapshot));
        let in_group = self.tombstones.iter().filter(|((table, _), _)| *table == id);
        let mut recent = stored.chain(in_group.map(|((_, hash), (_, snapshot))| (hash, *snapshot)));
        if recent.any(|(hash, snapshot)| snapshot > tombstones.read_at && tombstones.consulted.contains(hash)) {
            bail!(Conflict, "another commit deleted a key that this one writes to table {}", table.name);
        }
        for (hash, value) in &tombstones.added {
            self.tombstones.insert((id, hash.clone()), (value.clone(), at));
        }
        if !tombstones.added.is_empty() {
            self.table(id);
            self.tag(Tag::Table(TableAction::InlinedDelete, id));
        }
        Ok(())
    }
}
