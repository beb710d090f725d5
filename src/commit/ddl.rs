//! Committing changes to definitions.
//!
//! A transaction's edits apply together: first everything old gives up its name, then everything new
//! takes one. So two tables can swap names.

use std::sync::Arc;

use super::change::Edit;
use super::draft::Draft;
use crate::error::{Result, bail};
use crate::format::changes::{TableAction, Tag};
use crate::format::definitions::{Definition, Definitions, Schema};
use crate::format::inlined::InlinedTable;
use crate::format::options::{INLINING_ROW_LIMIT, Scope};
use crate::format::partition::Spec;
use crate::format::routines::{Macro, SqlView};
use crate::format::table::Table;

fn is_schema(definition: &&Definition) -> bool {
    matches!(definition, Definition::Schema(_))
}

impl Draft<'_> {
    pub fn define(&mut self, edits: &[Edit]) -> Result<()> {
        for (old, edit) in edits.iter().filter_map(|edit| Some((edit.old.as_ref()?, edit))) {
            match self.view.definitions.by_id(old.id()) {
                None => bail!(Conflict, "{old} was dropped by another commit"),
                Some(current) if current != old => bail!(Conflict, "{old} was altered by another commit"),
                Some(_) => self.redefine().remove(old),
            }
            if edit.new.is_none() {
                self.drop_definition(old);
            }
        }
        for old in edits.iter().filter_map(|edit| edit.old.as_ref()).filter(is_schema) {
            if self.view.definitions.contents(old.id().into()).next().is_some() {
                bail!(Conflict, "another commit created something in {old}");
            }
        }
        let mut kept: Vec<_> = edits.iter().filter_map(|edit| Some((edit.new.as_ref()?, edit))).collect();
        kept.sort_by_key(|(new, _)| !is_schema(new));
        kept.into_iter().try_for_each(|(new, edit)| self.put_definition(edit, new))
    }

    fn drop_definition(&mut self, old: &Definition) {
        self.batch.undefine(old, self.id());
        if let Definition::Table(table) = old {
            self.tag(Tag::Table(TableAction::Dropped, table.id));
            // Its cached rows are out of date.
            self.table(table.id);
        } else {
            self.tag(Tag::Dropped(old.clone()));
        }
    }

    fn put_definition(&mut self, edit: &Edit, new: &Definition) -> Result<()> {
        let (old, new) = (edit.old.as_ref(), self.numbered_definition(new));
        let definitions = &self.view.definitions;
        if let Some((schema, name)) = new.place()
            && definitions.by_id(schema.0).is_none()
        {
            bail!(Conflict, "schema {} was dropped by another commit", name.schema);
        }
        if let Some(holder) = definitions.holder_of_name(&new) {
            bail!(Conflict, "{} {} was created by another commit", holder.kind(), new.full_name());
        }
        self.batch.define(old, &new, self.id());
        self.redefine().add(new.clone());
        if old.is_none_or(|old| old.name() != new.name()) {
            self.tag(Tag::Created(new.clone()));
        }
        // A rename gets these tags too: its own names no id, so DuckDB would see no conflict with it.
        match (old, &new) {
            (Some(_), Definition::View(view)) => self.tag(Tag::AlteredView(view.id)),
            (Some(Definition::Table(old)), Definition::Table(table)) => {
                self.set_options(table, edit);
                self.tag(Tag::Table(TableAction::Altered, table.id));
                self.follow_alteration(old, table)?;
            }
            (None, Definition::Table(table)) => {
                self.set_options(table, edit);
                self.begin_layout(table, self.view.options.of(table, INLINING_ROW_LIMIT)? != Some(0u64));
            }
            _ => {}
        }
        Ok(())
    }

    fn set_options(&mut self, table: &Table, edit: &Edit) {
        for (key, value) in &edit.options {
            self.batch.set_option(Scope::Table(table.id), key, value.as_deref());
            let options = Arc::make_mut(&mut self.view.options);
            options.put(Scope::Table(table.id), key, value.as_deref());
            // Only the catalog can tell the new digest. No digest is empty, so the next probe asks.
            options.digest.clear();
        }
    }

    /// Brings a table's statistics and inlined tables into line with its new definition.
    fn follow_alteration(&mut self, old: &Table, new: &Table) -> Result<()> {
        self.altered.push(new.id);
        let draft = self.table(new.id);
        draft.growth.follow_columns(&old.layout, &new.layout)?;
        // DuckDB inserts into the newest inlined table without looking at its columns.
        let is_outdated = draft.commit_state.inlined.as_ref().is_some_and(|newest| newest.layout != new.layout.bare());
        if old.layout != new.layout {
            // DuckDB caches statistics until this counter moves, and would write its stale ones back.
            self.new_file_id();
        }
        if is_outdated || (&old.name, &old.layout, &old.partitioning) != (&new.name, &new.layout, &new.partitioning) {
            self.begin_layout(new, is_outdated);
        }
        Ok(())
    }

    /// Records that the table's columns are as they are from this snapshot on. If it `inlines` and can,
    /// makes and returns the table that takes its inlined rows from now on.
    pub fn begin_layout(&mut self, table: &Table, inlines: bool) -> Option<Arc<InlinedTable>> {
        let (version, catalog) = (self.new_schema_version(), &self.inputs.state.catalog);
        if self.table(table.id).layout_version.replace(version) != Some(version) {
            self.batch.add_schema_version(table.id, version, self.id());
        }
        (inlines && catalog.can_inline(&table.layout)).then(|| {
            let inlined = Arc::new(InlinedTable::new(table.id, version, &table.layout));
            self.batch.create_inlined_table(catalog, table.id, &inlined);
            self.table(table.id).commit_state.inlined.insert(inlined).clone()
        })
    }

    /// The definition with real ids in place of the transaction's negative ones.
    fn numbered_definition(&mut self, definition: &Definition) -> Definition {
        let id = self.number(definition.id());
        let schema_id = definition.place().map_or(id.into(), |(schema, _)| self.resolve(schema));
        match definition {
            Definition::Schema(schema) => Definition::Schema(Schema { id: id.into(), ..Schema::clone(schema) }.into()),
            Definition::View(view) => {
                Definition::View(SqlView { id: id.into(), schema_id, ..SqlView::clone(view) }.into())
            }
            Definition::Macro(routine) => {
                Definition::Macro(Macro { id: id.into(), schema_id, ..Macro::clone(routine) }.into())
            }
            Definition::Table(table) => {
                let (partitioning, sorting) =
                    (self.numbered_spec(&table.partitioning), self.numbered_spec(&table.sorting));
                Definition::Table(
                    Table { id: id.into(), schema_id, partitioning, sorting, ..Table::clone(table) }.into(),
                )
            }
        }
    }

    fn numbered_spec<K: Clone>(&mut self, spec: &Option<Spec<K>>) -> Option<Spec<K>> {
        spec.clone().map(|spec| Spec { id: self.number(spec.id.0).into(), ..spec })
    }

    fn number(&mut self, id: i64) -> i64 {
        if id < 0 {
            self.numbered.insert(id, self.view.snapshot.next_catalog_id);
            self.view.snapshot.next_catalog_id += 1;
        }
        self.resolve(id)
    }

    fn redefine(&mut self) -> &mut Definitions {
        self.new_schema_version();
        Arc::make_mut(&mut self.view.definitions)
    }
}
