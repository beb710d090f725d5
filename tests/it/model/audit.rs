//! Comparing all that a lake retains with the model's history.

use std::collections::{BTreeMap, BTreeSet};

use rowlake::Lake;

use super::world::World;
use crate::support::{Sql, assert_sound};

/// What each snapshot that has not expired should hold.
#[derive(Default)]
pub struct History {
    pub worlds: BTreeMap<i64, World>,
    /// The row id that each row was first seen with, by its identity.
    row_ids: BTreeMap<i64, String>,
}

impl History {
    pub fn newest(&self) -> (i64, &World) {
        self.worlds.last_key_value().map(|(id, world)| (*id, world)).unwrap()
    }

    /// A scan with `rowid` takes another path than one without, so the two take turns from `turn` on.
    pub async fn audit(&mut self, lake: &Lake, turn: i64) {
        let ids: Vec<_> = self.worlds.keys().map(i64::to_string).collect();
        assert_eq!(lake.run("SELECT snapshot_id FROM snapshots() ORDER BY 1").await, ids);
        let names = "SELECT table_schema || '.' || table_name FROM information_schema.tables";
        assert_eq!(BTreeSet::from_iter(lake.run(names).await), self.newest().1.names());
        for (snapshot, world) in self.worlds.iter().rev() {
            for table in world.0.values() {
                let from = format!("FROM {} AT (VERSION => {snapshot})", table.name());
                if (snapshot + turn) % 2 == 0 {
                    assert_eq!(lake.run(&format!("{from} ORDER BY k")).await, table.listed(), "{from}");
                    continue;
                }
                let found = lake.run(&format!("SELECT rowid, * {from} ORDER BY k")).await;
                let (row_ids, rows): (Vec<_>, Vec<_>) = found.iter().map(|row| row.split_once(' ').unwrap()).unzip();
                assert_eq!(rows, table.listed(), "{from}");
                assert_eq!(BTreeSet::from_iter(&row_ids).len(), rows.len(), "{from} has a row id twice");
                for ((key, row), id) in table.rows.iter().zip(row_ids) {
                    assert_eq!(self.row_ids.entry(row.identity).or_insert(id.into()), id, "the id of row {key} {from}");
                }
            }
        }
        let retained: Vec<_> = self.worlds.keys().copied().collect();
        for run in retained.chunk_by(|a, b| a + 1 == *b).filter(|run| run.len() > 1) {
            self.audit_feed(lake, run[1], run[run.len() - 1]).await;
        }
        assert_sound(lake).await;
    }

    /// The snapshots from the one before `first` must be retained.
    pub async fn audit_feed(&self, lake: &Lake, first: i64, last: i64) {
        for (id, table) in &self.worlds[&last].0 {
            let of_snapshot = |snapshot| {
                let changes = self.worlds[&snapshot].changes(&self.worlds[&(snapshot - 1)], *id, table);
                changes.into_iter().map(move |change| format!("{snapshot} {change}"))
            };
            let (schema, name) = (table.definition.schema, &table.definition.name);
            let query = format!("SELECT * EXCLUDE (rowid) FROM table_changes('{schema}', '{name}', {first}, {last})");
            let (mut expected, mut found): (Vec<_>, _) =
                ((first..=last).flat_map(of_snapshot).collect(), lake.run(&query).await);
            expected.sort();
            found.sort();
            assert_eq!(found, expected, "{query}");
        }
    }
}
