//! The schemas, tables, views and macros of a lake at one snapshot.

use std::fmt;
use std::sync::Arc;

use uuid::Uuid;

use super::column::Column;
use super::files::StoredPath;
use super::ids::{ColumnId, SchemaId, TableId};
use super::layout::Layout;
use super::names::{self, TableName, fold};
use super::routines::{Macro, MacroKind, SqlView};
use super::table::Table;
use crate::error::{Error, Result, bail, error, sqlstate};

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

    /// The definition of a new table in this schema. Its columns get their ids here.
    pub fn new_table(&self, id: TableId, name: &str, mut columns: Vec<Column>) -> Result<Table> {
        names::check("table", name)?;
        let (uuid, mut last_column) = (Uuid::now_v7(), ColumnId(0));
        columns.iter_mut().for_each(|column| column.number(&mut last_column));
        let path = StoredPath::relative(names::directory(name, uuid));
        let table = Table {
            id,
            uuid,
            schema_id: self.id,
            name: TableName::new(&self.name, name),
            directory: self.path.join(&path),
            path,
            layout: Layout::new(columns),
            last_column,
            partitioning: None,
            sorting: None,
            tags: Default::default(),
            column_comments: Default::default(),
            damage: None,
        };
        table.check_columns().map(|()| table)
    }
}

/// Anything that a lake defines. All take their ids from one sequence.
#[derive(Debug, Clone, PartialEq)]
pub enum Definition {
    Schema(Arc<Schema>),
    Table(Arc<Table>),
    View(Arc<SqlView>),
    Macro(Arc<Macro>),
}

/// Where a definition is filed: its schema, its kind if it is a macro, and its folded name.
type DefinitionKey = (SchemaId, Option<MacroKind>, String);

impl Definition {
    pub fn id(&self) -> i64 {
        match self {
            Self::Schema(schema) => schema.id.0,
            Self::Table(table) => table.id.0,
            Self::View(view) => view.id.0,
            Self::Macro(routine) => routine.id.0,
        }
    }

    /// The schema that holds it and its name there; `None` for a schema.
    pub fn place(&self) -> Option<(SchemaId, &TableName)> {
        match self {
            Self::Schema(_) => None,
            Self::Table(table) => Some((table.schema_id, &table.name)),
            Self::View(view) => Some((view.schema_id, &view.name)),
            Self::Macro(routine) => Some((routine.schema_id, &routine.name)),
        }
    }

    /// Its own name, without a schema's.
    pub fn name(&self) -> &str {
        match self {
            Self::Schema(schema) => &schema.name,
            other => other.place().map_or("", |(_, name)| &name.table),
        }
    }

    pub fn full_name(&self) -> String {
        self.place().map_or_else(|| self.name().to_owned(), |(_, name)| name.to_string())
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Schema(_) => "schema",
            Self::Table(table) if table.is_materialized_view() => "materialized view",
            Self::Table(_) => "table",
            Self::View(_) => "view",
            Self::Macro(_) => "macro",
        }
    }

    fn key(&self) -> Option<DefinitionKey> {
        let kind = if let Self::Macro(routine) = self { Some(routine.kind) } else { None };
        self.place().map(|(schema, name)| (schema, kind, fold(&name.table)))
    }
}

/// Its kind and its name, as in `table main.t`.
impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind(), self.full_name())
    }
}

/// Every definition of a lake. A copy shares its contents, so changing one costs little.
#[derive(Debug, Clone, Default)]
pub struct Definitions {
    schemas: imbl::OrdMap<String, Arc<Schema>>,
    in_schemas: imbl::OrdMap<DefinitionKey, Definition>,
    by_id: imbl::OrdMap<i64, Definition>,
    /// Why some definitions are left out: the catalog's rows for them make no sense.
    pub faults: Vec<Error>,
}

impl Definitions {
    pub fn schemas(&self) -> impl Iterator<Item = &Arc<Schema>> {
        self.schemas.values()
    }

    pub fn find_schema(&self, name: &str) -> Option<&Arc<Schema>> {
        self.schemas.get(&fold(name))
    }

    pub fn schema(&self, name: &str) -> Result<&Arc<Schema>> {
        self.find_schema(name).ok_or_else(|| {
            let hint = names::suggestion(name, self.schemas().map(|schema| schema.name.as_str()));
            self.missing(format_args!("schema {name}"), &hint, sqlstate::NO_SCHEMA)
        })
    }

    /// The error for a name that leads nowhere.
    fn missing(&self, what: fmt::Arguments<'_>, hint: &str, sqlstate: &'static str) -> Error {
        match self.faults.first() {
            Some(fault) => fault.clone().context(format_args!("{what} does not exist, or is damaged")),
            None => error!(NotFound, "{what} does not exist{hint}").coded(sqlstate),
        }
    }

    /// The error for a table or a view that is not there.
    pub fn missing_relation(&self, kind: &str, name: &TableName) -> Error {
        let in_own = self.find_schema(&name.schema).into_iter().flat_map(|schema| self.relations(schema.id));
        let hint = match self.schemas().find_map(|schema| self.find(&TableName::new(&schema.name, &name.table))) {
            Some(elsewhere) => format!("; did you mean {}?", elsewhere.full_name()),
            None if [".csv", ".json", ".parquet"].iter().any(|ending| name.table.contains(ending)) => {
                "; a file is read by read_csv, read_json or read_parquet".to_owned()
            }
            None => names::suggestion(&name.table, in_own.map(Definition::name)),
        };
        self.missing(format_args!("{kind} {name}"), &hint, sqlstate::NO_TABLE)
    }

    /// What a schema holds: its tables and views in order of name, and then its macros.
    pub fn contents(&self, schema: SchemaId) -> impl Iterator<Item = &Definition> {
        let from = self.in_schemas.range((schema, None, String::new())..);
        from.take_while(move |((id, ..), _)| *id == schema).map(|(_, definition)| definition)
    }

    /// A schema's tables and views, in order of name.
    pub fn relations(&self, schema: SchemaId) -> impl Iterator<Item = &Definition> {
        self.contents(schema).take_while(|definition| !matches!(definition, Definition::Macro(_)))
    }

    /// The table or view of a name.
    pub fn find(&self, name: &TableName) -> Option<&Definition> {
        self.in_schemas.get(&(self.find_schema(&name.schema)?.id, None, fold(&name.table)))
    }

    pub fn find_macro(&self, name: &TableName, kind: MacroKind) -> Option<&Arc<Macro>> {
        match self.in_schemas.get(&(self.find_schema(&name.schema)?.id, Some(kind), fold(&name.table)))? {
            Definition::Macro(routine) => Some(routine),
            _ => None,
        }
    }

    /// Whether any schema has a macro of this name.
    pub fn has_macro(&self, name: &str) -> bool {
        let has = |schema: &Arc<Schema>, kind| self.in_schemas.contains_key(&(schema.id, Some(kind), fold(name)));
        self.schemas().any(|schema| has(schema, MacroKind::Scalar) || has(schema, MacroKind::Table))
    }

    /// What has the name that a new definition would take.
    pub fn holder_of_name(&self, new: &Definition) -> Option<&Definition> {
        match new.key() {
            Some(key) => self.in_schemas.get(&key),
            None => self.by_id(self.find_schema(new.name())?.id.0),
        }
    }

    pub fn table(&self, name: &TableName) -> Result<&Arc<Table>> {
        match self.find(name) {
            Some(Definition::Table(table)) => Ok(table),
            Some(other) => bail!(Invalid, "{name} is a {}, not a table", other.kind()),
            None => Err(self.missing_relation("table", name)),
        }
    }

    pub fn view(&self, name: &TableName) -> Result<&Arc<SqlView>> {
        match self.find(name) {
            Some(Definition::View(view)) => Ok(view),
            Some(other) => bail!(Invalid, "{name} is a {}, not a view", other.kind()),
            None => Err(self.missing_relation("view", name)),
        }
    }

    pub fn by_id(&self, id: i64) -> Option<&Definition> {
        self.by_id.get(&id)
    }

    pub fn table_by_id(&self, id: TableId) -> Option<&Arc<Table>> {
        if let Definition::Table(table) = self.by_id(id.0)? { Some(table) } else { None }
    }

    /// Everything, oldest first.
    pub fn all(&self) -> impl Iterator<Item = &Definition> {
        self.by_id.values()
    }

    /// Every table, oldest first.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.all().filter_map(|definition| if let Definition::Table(table) = definition { Some(table) } else { None })
    }

    pub fn add(&mut self, definition: Definition) {
        if let Definition::Schema(schema) = &definition {
            self.schemas.insert(fold(&schema.name), schema.clone());
        }
        self.in_schemas.extend(definition.key().map(|key| (key, definition.clone())));
        self.by_id.insert(definition.id(), definition);
    }

    pub fn remove(&mut self, definition: &Definition) {
        match definition.key() {
            Some(key) => drop(self.in_schemas.remove(&key)),
            None => drop(self.schemas.remove(&fold(definition.name()))),
        }
        self.by_id.remove(&definition.id());
    }
}
