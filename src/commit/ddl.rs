//! Committing changes to definitions.

use std::sync::Arc;

use super::draft::Draft;
use crate::error::{Result, bail};
use crate::format::changes::{TableAction, Tag};
use crate::format::definitions::{Definitions, Schema};
use crate::format::inlined::InlinedTable;
use crate::format::options::INLINING_ROW_LIMIT;
use crate::format::table::Table;

impl Draft<'_> {
    pub fn create_schema(&mut self, schema: &Schema) -> Result<()> {
        if self.view.definitions.find_schema(&schema.name).is_some() {
            bail!(Conflict, "schema {} was created by another commit", schema.name);
        }
        let schema = Schema { id: self.number(schema.id), ..schema.clone() };
        self.batch.create_schema(&schema, self.id());
        self.tag(Tag::CreatedSchema(schema.name.clone()));
        self.redefine().add_schema(schema);
        Ok(())
    }

    pub fn drop_schema(&mut self, schema: &Schema) -> Result<()> {
        let (id, definitions) = (self.resolve(schema.id), &self.view.definitions);
        if definitions.find_schema(&schema.name).is_none_or(|current| current.id != id) {
            bail!(Conflict, "schema {} was dropped by another commit", schema.name);
        }
        if definitions.entries(id).next().is_some() || definitions.has_macros(id) {
            bail!(Conflict, "another commit created something in schema {}", schema.name);
        }
        self.batch.drop_schema(id, self.id());
        self.tag(Tag::DroppedSchema(id));
        self.redefine().remove_schema(schema);
        Ok(())
    }

    pub fn create_table(&mut self, table: &Table) -> Result<()> {
        let (schema_id, definitions) = (self.resolve(table.schema_id), &self.view.definitions);
        if definitions.find_schema(&table.name.schema).is_none_or(|schema| schema.id != schema_id) {
            bail!(Conflict, "schema {} was dropped by another commit", table.name.schema);
        }
        if definitions.find(&table.name).is_some() {
            bail!(Conflict, "table {} was created by another commit", table.name);
        }
        let table = Arc::new(Table { id: self.number(table.id), schema_id, ..table.clone() });
        self.batch.create_table(&table, self.id());
        self.tag(Tag::CreatedTable(table.name.clone()));
        self.redefine().add_table(table.clone());
        self.batch.add_schema_version(table.id, self.view.snapshot.schema_version, self.id());
        if self.view.options.of(&table, INLINING_ROW_LIMIT)? != Some(0u64)
            && self.inputs.state.catalog.can_inline(&table.layout)
        {
            self.create_inlined_table(&table);
        }
        Ok(())
    }

    pub fn drop_table(&mut self, seen: &Table) -> Result<()> {
        let table = self.current(seen)?;
        if (&table.name, &table.layout) != (&seen.name, &seen.layout) {
            bail!(Conflict, "table {} was altered by another commit", seen.name);
        }
        self.batch.drop_table(table.id, self.id());
        self.tag(Tag::Table(TableAction::Dropped, table.id));
        self.redefine().remove_table(table.id);
        // Its cached rows are out of date.
        self.table(table.id);
        Ok(())
    }

    /// Makes the table that takes inlined rows from now on.
    pub fn create_inlined_table(&mut self, table: &Table) -> Arc<InlinedTable> {
        let inlined = Arc::new(InlinedTable::new(table.id, self.new_schema_version(), &table.layout));
        self.batch.create_inlined_table(&self.inputs.state.catalog, table.id, &inlined);
        self.table(table.id).ledger.inlined = Some(inlined.clone());
        inlined
    }

    /// Gives a new schema or table its id.
    fn number<T: From<i64> + Into<i64>>(&mut self, provisional: T) -> T {
        let id = self.view.snapshot.next_catalog_id;
        self.view.snapshot.next_catalog_id += 1;
        self.numbered.insert(provisional.into(), id);
        id.into()
    }

    fn redefine(&mut self) -> &mut Definitions {
        self.new_schema_version();
        Arc::make_mut(&mut self.view.definitions)
    }
}
