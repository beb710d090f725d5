//! The schemas and tables of a lake at one snapshot.

use std::sync::Arc;

use uuid::Uuid;

use super::files::StoredPath;
use super::ids::{SchemaId, TableId};
use super::names::{self, TableName, fold};
use super::table::{Column, Layout, Table};
use crate::error::{Result, bail, error};

#[derive(Debug, Clone, PartialEq)]
pub struct Schema {
    pub id: SchemaId,
    pub uuid: Uuid,
    pub name: String,
    pub path: StoredPath,
}

impl Schema {
    pub fn new(id: SchemaId, name: &str) -> Result<Self> {
        names::check("schema", name)?;
        let uuid = Uuid::now_v7();
        Ok(Self { id, uuid, name: name.to_owned(), path: StoredPath::relative(names::directory(name, uuid)) })
    }

    /// The definition of a new table in this schema.
    pub fn new_table(&self, id: TableId, name: &str, columns: Vec<Column>) -> Result<Table> {
        names::check("table", name)?;
        let uuid = Uuid::now_v7();
        let path = StoredPath::relative(names::directory(name, uuid));
        let name = TableName::new(&self.name, name);
        Table::check_new_columns(&name, &columns)?;
        let (directory, layout) = (self.path.join(&path), Layout::new(columns));
        Ok(Table { id, uuid, schema_id: self.id, name, path, directory, layout, partitioned: false, sorted: false })
    }
}

/// What a name inside a schema stands for.
#[derive(Debug, Clone)]
pub enum Entry {
    Table(Arc<Table>),
    /// Views cannot be used, but they hold their names and keep their schema from being dropped.
    View(String),
}

impl Entry {
    pub fn name(&self) -> &str {
        match self {
            Entry::Table(table) => &table.name.table,
            Entry::View(name) => name,
        }
    }
}

/// Every definition of a lake. A copy shares its contents, so changing one costs little.
#[derive(Debug, Clone, Default)]
pub struct Definitions {
    schemas: imbl::OrdMap<String, Arc<Schema>>,
    entries: imbl::OrdMap<(SchemaId, String), Entry>,
    tables: imbl::OrdMap<TableId, Arc<Table>>,
    schemas_with_macros: imbl::OrdSet<SchemaId>,
}

impl Definitions {
    pub fn schemas(&self) -> impl Iterator<Item = &Arc<Schema>> {
        self.schemas.values()
    }

    pub fn find_schema(&self, name: &str) -> Option<&Arc<Schema>> {
        self.schemas.get(&fold(name))
    }

    pub fn schema(&self, name: &str) -> Result<&Arc<Schema>> {
        self.find_schema(name).ok_or_else(|| error!(NotFound, "schema {name} does not exist"))
    }

    /// What a schema holds, in order of name.
    pub fn entries(&self, schema: SchemaId) -> impl Iterator<Item = &Entry> {
        let from = self.entries.range((schema, String::new())..);
        from.take_while(move |((id, _), _)| *id == schema).map(|(_, entry)| entry)
    }

    pub fn has_macros(&self, schema: SchemaId) -> bool {
        self.schemas_with_macros.contains(&schema)
    }

    pub fn find(&self, name: &TableName) -> Option<&Entry> {
        self.entries.get(&(self.find_schema(&name.schema)?.id, fold(&name.table)))
    }

    pub fn table(&self, name: &TableName) -> Result<&Arc<Table>> {
        match self.find(name) {
            Some(Entry::Table(table)) => Ok(table),
            Some(Entry::View(_)) => bail!(Unsupported, "{name} is a view, and views are not supported"),
            None => bail!(NotFound, "table {name} does not exist"),
        }
    }

    pub fn table_by_id(&self, id: TableId) -> Option<&Arc<Table>> {
        self.tables.get(&id)
    }

    /// Every table, oldest first.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.values()
    }

    pub fn add_schema(&mut self, schema: Schema) {
        self.schemas.insert(fold(&schema.name), Arc::new(schema));
    }

    pub fn remove_schema(&mut self, schema: &Schema) {
        self.schemas.remove(&fold(&schema.name));
    }

    pub fn add_table(&mut self, table: Arc<Table>) {
        self.entries.insert((table.schema_id, fold(&table.name.table)), Entry::Table(table.clone()));
        self.tables.insert(table.id, table);
    }

    pub fn remove_table(&mut self, id: TableId) {
        if let Some(table) = self.tables.remove(&id) {
            self.entries.remove(&(table.schema_id, fold(&table.name.table)));
        }
    }

    pub fn add_view(&mut self, schema: SchemaId, name: String) {
        self.entries.insert((schema, fold(&name)), Entry::View(name));
    }

    pub fn add_macro(&mut self, schema: SchemaId) {
        self.schemas_with_macros.insert(schema);
    }
}
