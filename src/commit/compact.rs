//! Committing files that replace others.

use std::sync::Arc;

use super::change::{Replacement, Succession};
use super::delete::{is_as_seen, stale};
use super::draft::Draft;
use super::flush::range;
use crate::catalog::NewDataFile;
use crate::error::{Result, bail};
use crate::format::changes::{TableAction, Tag};
use crate::format::files::{DataFile, SNAPSHOT_ID};
use crate::format::ids::SnapshotId;
use crate::format::table::Table;
use crate::state::Effect;

impl Draft<'_> {
    pub fn replace(&mut self, seen: &Table, replacement: &Replacement) -> Result<()> {
        let (table, at) = (self.current(seen)?, self.id());
        if table.layout != seen.layout {
            bail!(Conflict, "table {} was altered while its files were compacted", table.name);
        }
        let data = self.table(table.id).data.clone().ok_or_else(|| stale(&table))?;
        if !replacement.inputs.iter().all(|(input, _)| is_as_seen(&data, input, at)) {
            return Err(stale(&table));
        }
        let (action, is_merge) = match &replacement.succession {
            Succession::Merge(retired) => {
                for (input, delete_files) in &replacement.inputs {
                    delete_files
                        .iter()
                        .try_for_each(|file| self.apply(&table, Effect::RetireDeleteFile(file.clone())))?;
                    if input.seen.1 > 0 {
                        self.apply(&table, Effect::RemoveDeletions(input.file, at))?;
                    }
                }
                self.apply(&table, Effect::RetireFiles(Arc::clone(retired)))?;
                (TableAction::Merged, true)
            }
            Succession::Rewrite => {
                for (input, delete_files) in &replacement.inputs {
                    self.apply(&table, Effect::EndFile(input.file, at))?;
                    for file in delete_files.iter().filter(|file| file.lifetime.contains(at)) {
                        self.apply(&table, Effect::EndDeleteFile(file.clone(), at))?;
                    }
                }
                (TableAction::Rewritten, false)
            }
        };
        for (written, deleted) in &replacement.outputs {
            let id = self.new_file_id();
            let mut file = written.placed(id, at, None);
            if is_merge {
                let (first, last) = range(written, SNAPSHOT_ID)?;
                file = DataFile { begin: SnapshotId(first), partial_max: Some(SnapshotId(last)), ..file };
            }
            self.apply(&table, Effect::AddFile(NewDataFile { file, written: written.clone(), mapping_id: None }))?;
            deleted.iter().try_for_each(|deleted| self.add_delete_file(&table, id, deleted))?;
        }
        // The second tag makes DuckDB see a conflict with its inlined deletions, which it would otherwise lose.
        self.tag(Tag::Table(action, table.id));
        self.tag(Tag::Table(TableAction::Flushed, table.id));
        Ok(())
    }
}
