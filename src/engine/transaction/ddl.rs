//! Changing definitions inside a transaction.

use std::sync::Arc;

use super::Transaction;
use crate::commit::Change;
use crate::error::{Result, bail};
use crate::format::definitions::{Definitions, Entry, Schema};
use crate::format::names::{MAIN_SCHEMA, TableName};
use crate::format::table::{Column, Table};

impl Transaction {
    pub fn create_schema(&mut self, name: &str) -> Result<()> {
        if let Some(taken) = self.view.definitions.find_schema(name) {
            bail!(AlreadyExists, "schema {} already exists", taken.name);
        }
        if name.eq_ignore_ascii_case("information_schema") {
            bail!(Invalid, "the schema name {name} is reserved");
        }
        let schema = Schema::new(self.new_id(), name)?;
        self.record(Change::CreateSchema(schema.clone()))?;
        self.redefine().add_schema(schema);
        Ok(())
    }

    /// With `cascade`, drops the schema's tables too.
    pub fn drop_schema(&mut self, name: &str, cascade: bool) -> Result<()> {
        let definitions = self.view.definitions.clone();
        let schema = definitions.schema(name)?;
        if schema.name == MAIN_SCHEMA {
            bail!(Invalid, "schema {MAIN_SCHEMA} cannot be dropped");
        }
        if definitions.has_macros(schema.id) {
            bail!(Unsupported, "schema {} holds macros, and dropping macros is not supported", schema.name);
        }
        for entry in definitions.entries(schema.id) {
            match entry {
                Entry::Table(table) if cascade => self.drop_table(table)?,
                Entry::Table(table) => bail!(
                    Invalid,
                    "schema {} still holds table {}; add CASCADE to drop it too",
                    schema.name,
                    table.name
                ),
                Entry::View(view) => {
                    bail!(Unsupported, "schema {} holds view {view}, and dropping views is not supported", schema.name)
                }
            }
        }
        self.record_drop(schema.id.0, Change::DropSchema(schema.clone()))?;
        self.redefine().remove_schema(schema);
        Ok(())
    }

    pub fn create_table(&mut self, name: &TableName, columns: Vec<Column>) -> Result<Arc<Table>> {
        if self.view.definitions.find(name).is_some() {
            bail!(AlreadyExists, "table {name} already exists");
        }
        let id = self.new_id();
        let table = Arc::new(self.view.definitions.schema(&name.schema)?.new_table(id, &name.table, columns)?);
        self.record(Change::CreateTable(table.clone()))?;
        self.redefine().add_table(table.clone());
        Ok(table)
    }

    pub fn drop_table(&mut self, table: &Arc<Table>) -> Result<()> {
        self.record_drop(table.id.0, Change::DropTable(table.clone()))?;
        self.tables.remove(&table.id);
        self.redefine().remove_table(table.id);
        Ok(())
    }

    /// If the present statement has read a table that it replaces, any change to that table
    /// meanwhile would be lost with it, and so is a conflict.
    pub fn guard_replaced(&mut self, table: &Arc<Table>) {
        if table.id.0 >= 0 && self.reads.includes(table.id) {
            self.changes.push_front(Change::Untouched(table.clone(), self.view.snapshot.id));
        }
    }

    /// Records a drop. What this transaction created is instead never created at all.
    fn record_drop(&mut self, id: i64, drop: Change) -> Result<()> {
        if id >= 0 {
            return self.record(drop);
        }
        self.changes.retain(|change| match change {
            Change::CreateSchema(schema) => schema.id.0 != id,
            Change::CreateTable(table) => table.id.0 != id,
            _ => true,
        });
        Ok(())
    }

    fn new_id<T: From<i64>>(&mut self) -> T {
        self.last_id -= 1;
        self.last_id.into()
    }

    fn redefine(&mut self) -> &mut Definitions {
        Arc::make_mut(&mut Arc::make_mut(&mut self.view).definitions)
    }
}
