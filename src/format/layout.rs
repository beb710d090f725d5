//! A list of columns, and reading rows that were written for another.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::column::{self, Column};
use super::ids::ColumnId;
use super::reshape::FieldIds;
use crate::error::Result;

/// The columns of a table, or of the rows that were written at some time in its past.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(from = "Vec<Column>")]
pub struct Layout {
    pub columns: Vec<Column>,
    pub arrow: SchemaRef,
}

impl From<Vec<Column>> for Layout {
    fn from(columns: Vec<Column>) -> Self {
        let fields: Vec<_> = columns.iter().map(|column| column.ty.field(&column.name, column.nullable)).collect();
        Self { columns, arrow: Arc::new(Schema::new(fields)) }
    }
}

impl Serialize for Layout {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.columns.serialize(serializer)
    }
}

impl Layout {
    pub fn new(columns: Vec<Column>) -> Arc<Self> {
        Arc::new(columns.into())
    }

    /// These columns and then some more.
    pub fn with(&self, more: impl IntoIterator<Item = Column>) -> Arc<Self> {
        Self::new(self.columns.iter().cloned().chain(more).collect())
    }

    /// The same columns without constraints or defaults: what stored rows depend on.
    pub fn bare(&self) -> Arc<Self> {
        Self::new(self.columns.iter().map(Column::bare).collect())
    }

    /// The stack that Arrow and Parquet need for these columns, beyond the usual.
    pub fn stack(&self) -> usize {
        crate::common::stack::for_nesting(self.columns.iter().map(|column| column.ty.depth()).max().unwrap_or(0))
    }

    /// The columns and every field within them.
    pub fn all(&self) -> impl Iterator<Item = &Column> {
        column::flatten(&self.columns).into_iter().map(|(column, _)| column)
    }

    /// Whether rows of one layout are rows of the other as they stand.
    pub fn stores_like(&self, other: &Layout) -> bool {
        let same = |(a, b): (&Column, &Column)| a.id == b.id && (a.ty == b.ty || a.bare().ty == b.bare().ty);
        self.columns.len() == other.columns.len() && self.columns.iter().zip(&other.columns).all(same)
    }

    pub fn position(&self, id: ColumnId) -> Option<usize> {
        // The ids nearly always ascend.
        let found = self.columns.binary_search_by_key(&id, |column| column.id).ok();
        found.or_else(|| self.columns.iter().position(|column| column.id == id))
    }

    pub fn column(&self, id: ColumnId) -> Option<&Column> {
        self.position(id).map(|index| &self.columns[index])
    }

    /// Reads `wanted`, a column of any other time, from rows of this layout: found by id, widened
    /// to its type, or filled with its initial default.
    pub fn read(&self, rows: &RecordBatch, wanted: &Column) -> Result<ArrayRef> {
        match self.position(wanted.id).map(|index| (&self.columns[index].ty, rows.column(index))) {
            Some((ty, values)) if *ty == wanted.ty => Ok(values.clone()),
            Some((ty, values)) => wanted.ty.read(values, &FieldIds::of_columns(ty.children())),
            None => wanted.ty.repeat(wanted.initial_value()?.as_ref(), rows.num_rows()),
        }
    }
}
