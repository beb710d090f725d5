//! Views and macros: SQL that a lake stores, in DuckDB's dialect.

use uuid::Uuid;

use super::ids::{MacroId, SchemaId, ViewId};
use super::names::TableName;
use super::table::Tags;

/// The one dialect in which stored SQL is written.
pub const DIALECT: &str = "duckdb";

#[derive(Debug, Clone, PartialEq)]
pub struct SqlView {
    pub id: ViewId,
    pub uuid: Uuid,
    pub schema_id: SchemaId,
    pub name: TableName,
    pub dialect: String,
    pub sql: String,
    /// New names for the first of the query's columns.
    pub aliases: Vec<String>,
    pub tags: Tags,
}

/// The two kinds have separate names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MacroKind {
    Scalar,
    Table,
}

impl MacroKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Scalar => "scalar",
            Self::Table => "table",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Macro {
    pub id: MacroId,
    pub schema_id: SchemaId,
    pub name: TableName,
    pub kind: MacroKind,
    pub overloads: Vec<Overload>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Overload {
    pub dialect: String,
    /// An expression or a query, by the macro's kind.
    pub sql: String,
    pub parameters: Vec<Parameter>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Parameter {
    pub name: String,
    /// The catalog's name of the type, if the parameter has one.
    pub ty: Option<String>,
    /// The text of a value, and the catalog's name of its type.
    pub default: Option<(String, String)>,
}
