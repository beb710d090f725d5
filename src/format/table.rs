//! The definition of a table at one snapshot.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use uuid::Uuid;

use super::coerce::{self, Coercion};
use super::files::StoredPath;
use super::ids::{ColumnId, SchemaId, TableId};
use super::names::{self, TableName};
use super::types::ColumnType;
use super::value::Value;
use super::{arrays, text};
use crate::error::{Error, Result, bail, error};

/// What a column gets when an insert leaves it out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ColumnDefault {
    /// The text of a value.
    Literal(String),
    /// DuckDB's SQL.
    Expression(String),
}

impl ColumnDefault {
    /// The catalog spells "no default" as the literal `NULL`, so that text must be an expression.
    pub fn of_text(text: String) -> Self {
        if text == "NULL" { Self::Expression("'NULL'".into()) } else { Self::Literal(text) }
    }

    pub fn sql(&self) -> String {
        match self {
            Self::Literal(text) => format!("'{}'", text.replace('\'', "''")),
            Self::Expression(sql) => sql.clone(),
        }
    }

    /// The text of a constant. DuckDB stores `DEFAULT true` as `CAST('t' AS BOOLEAN)`, and typed
    /// literals likewise, so those count.
    fn constant(&self) -> Option<String> {
        let sql = match self {
            Self::Literal(text) => return Some(text.clone()),
            Self::Expression(sql) => sql.as_str(),
        };
        let cast = sql.strip_prefix("CAST(").and_then(|rest| rest.strip_suffix(')')?.rsplit_once(" AS "));
        let quoted = cast.map_or(sql, |(operand, _)| operand).strip_prefix('\'')?.strip_suffix('\'')?;
        (!quoted.replace("''", "").contains('\'')).then(|| quoted.replace("''", "'"))
    }
}

/// A top-level column.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    pub ty: ColumnType,
    /// The stored name of the column's type, if that is not supported. `ty` then means nothing.
    pub unsupported_type: Option<String>,
    pub nullable: bool,
    /// The text of the value that rows older than the column have.
    pub initial_default: Option<String>,
    pub default: Option<ColumnDefault>,
}

impl Column {
    pub fn new(id: ColumnId, name: impl Into<String>, ty: ColumnType) -> Self {
        Self { id, name: name.into(), ty, unsupported_type: None, nullable: true, initial_default: None, default: None }
    }

    /// The type as SQL spells it.
    pub fn type_name(&self) -> String {
        self.unsupported_type.as_ref().map_or_else(|| self.ty.to_string(), |name| name.to_ascii_uppercase())
    }

    /// The value that rows older than the column have.
    pub fn initial_value(&self) -> Result<Option<Value<'static>>> {
        self.initial_default.as_deref().map(|text| self.parse_default(text)).transpose()
    }

    /// The value that an insert gives the column when it leaves it out.
    pub fn default_value(&self) -> Result<Option<Value<'static>>> {
        let Some(default) = &self.default else { return Ok(None) };
        match default.constant() {
            Some(text) => self.parse_default(&text).map(Some),
            None => bail!(Unsupported, "the default expression {} is not supported; give a value", default.sql()),
        }
    }

    fn parse_default(&self, default: &str) -> Result<Value<'static>> {
        let value = text::parse(default, self.ty).map(Value::into_owned);
        value.ok_or_else(|| error!(Corrupt, "the stored default {default:?} is not a value of type {}", self.ty))
    }
}

/// The columns of a table, or of the rows that were written at some time in its past.
#[derive(Debug, PartialEq)]
pub struct Layout {
    pub columns: Vec<Column>,
    pub arrow: SchemaRef,
}

impl Layout {
    pub fn new(columns: Vec<Column>) -> Arc<Self> {
        let fields: Vec<_> = columns.iter().map(|column| column.ty.field(&column.name, column.nullable)).collect();
        Arc::new(Self { columns, arrow: Arc::new(Schema::new(fields)) })
    }

    /// The same columns without constraints or defaults: what stored rows depend on.
    pub fn bare(&self) -> Arc<Self> {
        let bare = |column: &Column| Column {
            unsupported_type: column.unsupported_type.clone(),
            ..Column::new(column.id, &column.name, column.ty)
        };
        Self::new(self.columns.iter().map(bare).collect())
    }

    /// Whether rows of one layout are rows of the other as they stand.
    pub fn stores_like(&self, other: &Layout) -> bool {
        let same = |(a, b): (&Column, &Column)| (a.id, a.ty, &a.unsupported_type) == (b.id, b.ty, &b.unsupported_type);
        self.columns.len() == other.columns.len() && self.columns.iter().zip(&other.columns).all(same)
    }

    pub fn position(&self, id: ColumnId) -> Option<usize> {
        self.columns.iter().position(|column| column.id == id)
    }

    /// Reads `wanted`, a column of any other time, from rows of this layout: found by id, widened
    /// to its type, or filled with its initial default.
    pub fn read(&self, rows: &RecordBatch, wanted: &Column) -> Result<ArrayRef> {
        match self.position(wanted.id) {
            Some(index) if self.columns[index].ty == wanted.ty => Ok(rows.column(index).clone()),
            Some(index) => coerce::array(rows.column(index), wanted.ty, Coercion::Assignment),
            None => arrays::repeat(wanted.ty, wanted.initial_value()?.as_ref(), rows.num_rows()),
        }
    }
}

/// A table's definition.
#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    pub id: TableId,
    pub uuid: Uuid,
    pub schema_id: SchemaId,
    pub name: TableName,
    /// As stored: relative to the schema's folder, or absolute.
    pub path: StoredPath,
    /// Relative to the data path, or absolute.
    pub directory: StoredPath,
    pub layout: Arc<Layout>,
    pub partitioned: bool,
    pub sorted: bool,
}

impl Table {
    pub fn columns(&self) -> &[Column] {
        &self.layout.columns
    }

    /// The position of the column with this name, in any case.
    pub fn find_column(&self, name: &str) -> Result<usize> {
        let found = self.columns().iter().position(|column| column.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| error!(Invalid, "table {} has no column {name:?}", self.name))
    }

    /// The positions of the named columns, none of which may be named twice.
    pub fn find_columns<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Vec<usize>> {
        let mut seen = vec![false; self.columns().len()];
        let find = |name| {
            let position = self.find_column(name)?;
            if std::mem::replace(&mut seen[position], true) {
                bail!(Invalid, "column {name:?} of table {} is given twice", self.name);
            }
            Ok(position)
        };
        names.into_iter().map(find).collect()
    }

    /// Adds the table and the column to an error about the column's values.
    pub fn blame(&self, column: &Column, error: Error) -> Error {
        error.context(format_args!("column {:?} of table {}", column.name, self.name))
    }

    /// Refuses a table whose rows cannot be read faithfully.
    pub fn check_readable(&self) -> Result<()> {
        match self.columns().iter().find(|column| column.unsupported_type.is_some()) {
            Some(column) => {
                Err(self.blame(column, error!(Unsupported, "type {} is not supported", column.type_name())))
            }
            None => Ok(()),
        }
    }

    /// Refuses a table whose rules new rows would break.
    pub fn check_writable(&self) -> Result<()> {
        for (applies, feature) in [(self.partitioned, "partitioned"), (self.sorted, "sorted")] {
            if applies {
                bail!(
                    Unsupported,
                    "table {} is {feature}, and writing to {feature} tables is not supported",
                    self.name
                );
            }
        }
        self.check_readable()
    }

    /// Full rows of the table from the columns that a writer gave. `targets` has the position of
    /// each given column; the others get their defaults.
    pub fn conform(
        &self,
        given: &[ArrayRef],
        rows: usize,
        targets: &[usize],
        coercion: Coercion,
    ) -> Result<RecordBatch> {
        let mut sources = vec![None; self.columns().len()];
        for (array, &target) in given.iter().zip(targets) {
            sources[target] = Some(array);
        }
        let mut sources = sources.into_iter();
        self.assemble(rows, |column| match sources.next().flatten() {
            Some(array) => coerce::array(array, column.ty, coercion),
            None => arrays::repeat(column.ty, column.default_value()?.as_ref(), rows),
        })
    }

    /// Rows written for another layout of this table, as rows of its present one.
    pub fn refit(&self, written_for: &Layout, rows: &RecordBatch) -> Result<RecordBatch> {
        self.assemble(rows.num_rows(), |column| written_for.read(rows, column))
    }

    fn assemble(&self, rows: usize, mut values: impl FnMut(&Column) -> Result<ArrayRef>) -> Result<RecordBatch> {
        let checked = |column: &Column| {
            let array = values(column).map_err(|error| self.blame(column, error))?;
            if !column.nullable && array.null_count() > 0 {
                return Err(self.null_in(column));
            }
            Ok(array)
        };
        let columns = self.columns().iter().map(checked).collect::<Result<_>>()?;
        arrays::batch(self.layout.arrow.clone(), columns, rows)
    }

    /// The error for a NULL in a column that forbids it.
    pub fn null_in(&self, column: &Column) -> Error {
        self.blame(column, error!(Invalid, "NULL violates the NOT NULL constraint"))
    }

    /// Refuses columns that could be created but not read back.
    pub fn check_new_columns(name: &TableName, columns: &[Column]) -> Result<()> {
        if columns.is_empty() {
            bail!(Invalid, "table {name} needs at least one column");
        }
        let mut seen = HashSet::new();
        for column in columns {
            names::check("column", &column.name)?;
            let folded = names::fold(&column.name);
            if folded.starts_with("_ducklake_internal_") {
                bail!(Invalid, "the column name {:?} is reserved by the format", column.name);
            }
            if !seen.insert(folded) {
                bail!(Invalid, "table {name} would have two columns named {:?}", column.name);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_are_told_from_expressions() {
        let constant = |sql: &str| ColumnDefault::Expression(sql.into()).constant();
        assert_eq!(constant("CAST('t' AS BOOLEAN)").unwrap(), "t");
        assert_eq!(constant("CAST('it''s AS is' AS \"VARCHAR\")").unwrap(), "it's AS is");
        assert_eq!(ColumnDefault::of_text("NULL".into()).constant().unwrap(), "NULL");
        for sql in ["now()", "upper('a')", "'a' || 'b'", "CAST('a' || 'b' AS BLOB)"] {
            assert_eq!(constant(sql), None);
        }
    }
}
