//! `ducklake_column`: a row for each column, and for each field within one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::VISIBLE;
use super::damage::Damage;
use crate::catalog::batch::row;
use crate::catalog::rows::{Row, Rows, grouped};
use crate::catalog::{Batch, CatalogConnection};
use crate::error::Result;
use crate::format::column::{Column, ColumnDefault, ColumnType, Container, flatten};
use crate::format::ids::{ColumnId, SnapshotId, TableId};
use crate::format::layout::Layout;
use crate::format::limits::TYPE_DEPTH;
use crate::format::routines::DIALECT;
use crate::format::table::Table;
use crate::format::types::LeafType;

const COLUMNS: &str = "table_id, column_name, column_type, nulls_allowed, initial_default, default_value, default_value_type, column_id, parent_column, column_order";

/// Columns by their table and their parent. Containers do not have their children yet.
pub(super) struct Family(HashMap<(TableId, Option<ColumnId>), Vec<Column>>);

impl Family {
    fn read(rows: &Rows, damage: &mut Damage) -> Self {
        Self(grouped(damage.sift(rows, member)))
    }

    pub(super) fn take_layout(&mut self, table: TableId) -> Arc<Layout> {
        Layout::new(self.take(table, None, 0))
    }

    /// The tables that have a field whose parent was never a column.
    pub(super) fn with_strays(&self, last_columns: &HashMap<TableId, ColumnId>) -> HashSet<TableId> {
        let is_stray = |(table, parent): &&(TableId, Option<ColumnId>)| parent.as_ref() > last_columns.get(table);
        self.0.keys().filter(is_stray).map(|(table, _)| *table).collect()
    }

    fn take(&mut self, table: TableId, parent: Option<ColumnId>, depth: usize) -> Vec<Column> {
        let mut columns = self.0.remove(&(table, parent)).unwrap_or_default();
        for column in &mut columns {
            // DuckDB marks a nested field as NOT NULL when it adds or changes one, and means nothing by it.
            column.nullable |= parent.is_some();
            if let ColumnType::Nested(container, _) = column.ty {
                let children =
                    if depth < TYPE_DEPTH { self.take(table, Some(column.id), depth + 1) } else { Vec::new() };
                column.ty = match container.can_have(children.len()) {
                    true => ColumnType::Nested(container, children),
                    false => ColumnType::Unknown(format!("{} of {} fields", container.name(), children.len())),
                };
            }
        }
        columns
    }
}

/// A column with its table and its parent.
fn member(row: Row<'_>) -> Result<((TableId, Option<ColumnId>), Column)> {
    row.counter(9).and(Ok(((row.get(0)?, row.get(8)?), column(row)?)))
}

fn column(row: Row<'_>) -> Result<Column> {
    let type_name: String = row.get(2)?;
    let ty = match (LeafType::from_catalog(&type_name), Container::from_catalog(&type_name)) {
        (Some(leaf), _) => leaf.into(),
        (_, Some(container)) => ColumnType::Nested(container, Vec::new()),
        _ => ColumnType::Unknown(type_name),
    };
    let default = match (row.get::<Option<String>>(5)?, row.get::<Option<String>>(6)?.as_deref()) {
        (Some(text), _) if text == "NULL" => None,
        (Some(sql), Some("expression")) => Some(ColumnDefault::Expression(sql)),
        (text, _) => text.map(ColumnDefault::Literal),
    };
    Ok(Column {
        id: row.get(7)?,
        name: row.get(1)?,
        ty,
        nullable: row.get::<Option<bool>>(3)?.unwrap_or(true),
        initial_default: row.get(4)?,
        default,
    })
}

impl CatalogConnection {
    /// The columns of every table at a snapshot.
    pub(super) async fn columns(&mut self, at: SnapshotId, damage: &mut Damage) -> Result<Family> {
        let rows = self.select_at(COLUMNS, ("ducklake_column", ""), at, "ORDER BY table_id, column_order").await?;
        Ok(Family::read(&rows, damage))
    }

    /// The highest id that each table has given a column by a snapshot.
    pub(super) async fn last_columns(
        &mut self,
        at: SnapshotId,
        damage: &mut Damage,
    ) -> Result<HashMap<TableId, ColumnId>> {
        let rest = "WHERE begin_snapshot <= $1 GROUP BY table_id";
        let rows =
            self.select("table_id, max(column_id) AS column_id, 1", "ducklake_column", rest, &[at.into()]).await?;
        Ok(damage.sift(&rows, |row| Ok((row.get(0)?, row.get(1)?))).into_iter().collect())
    }

    /// A table's columns at a snapshot, which may have expired.
    pub async fn layout(&mut self, table: TableId, at: SnapshotId) -> Result<Arc<Layout>> {
        let rest = format!("WHERE {VISIBLE} AND table_id = $2 ORDER BY column_order");
        let rows = self.select(COLUMNS, "ducklake_column", &rest, &[at.into(), table.into()]).await?;
        Ok(Family(rows.group(member)?).take_layout(table))
    }

    /// Every type that each of a table's columns has had; `None` for one that is no leaf.
    pub(super) async fn past_types(&mut self, table: TableId) -> Result<HashMap<ColumnId, Vec<Option<LeafType>>>> {
        let rows =
            self.select("column_id, column_type", "ducklake_column", "WHERE table_id = $1", &[table.into()]).await?;
        rows.group(|row| Ok((row.get(0)?, LeafType::from_catalog(&row.get::<String>(1)?))))
    }

    /// Every column and field that a table has had, and the last snapshot that changed any.
    pub async fn column_history(&mut self, table: TableId) -> Result<(Vec<ColumnId>, SnapshotId)> {
        let (columns, rest) =
            ("column_id, max(coalesce(end_snapshot, begin_snapshot))", "WHERE table_id = $1 GROUP BY column_id");
        let rows = self.select(columns, "ducklake_column", rest, &[table.into()]).await?;
        let (ids, changes): (_, Vec<SnapshotId>) =
            rows.map(|row| Ok((row.get::<ColumnId>(0)?, row.get::<SnapshotId>(1)?)))?;
        Ok((ids, changes.into_iter().max().unwrap_or_default()))
    }

    /// Every name that a table's top-level columns have had.
    pub async fn column_names(&mut self, table: TableId) -> Result<Vec<(ColumnId, String)>> {
        let rest = "WHERE table_id = $1 AND parent_column IS NULL";
        let rows = self.select("column_id, column_name", "ducklake_column", rest, &[table.into()]).await?;
        rows.map(|row| Ok((row.get(0)?, row.get(1)?)))
    }
}

/// Whether two versions of a column have the same row. Their children have rows of their own.
fn same_row(a: &Column, b: &Column) -> bool {
    (&a.name, a.ty.leaf(), a.nullable, &a.initial_default, &a.default)
        == (&b.name, b.ty.leaf(), b.nullable, &b.initial_default, &b.default)
}

impl Batch {
    /// Ends the rows of the columns that have changed or gone, and adds those of the changed and the new.
    pub(super) fn change_columns(&mut self, old: Option<&Table>, new: &Table, at: SnapshotId) {
        let by_id = |table: Option<&'_ Table>| -> HashMap<ColumnId, Column> {
            table.iter().flat_map(|table| table.layout.all()).map(|column| (column.id, column.clone())).collect()
        };
        let (before, after) = (by_id(old), by_id(Some(new)));
        let is_in = |other: &HashMap<ColumnId, Column>, column: &Column| {
            other.get(&column.id).is_some_and(|twin| same_row(column, twin))
        };
        for gone in before.values().filter(|column| !is_in(&after, column)) {
            self.push(row!(UpdateLive "ducklake_column" {
                Equal table_id: BigInt = new.id,
                Equal column_id: BigInt = gone.id,
                Set end_snapshot: BigInt = at,
            }));
        }
        for (column, parent) in flatten(new.columns()).into_iter().filter(|(column, _)| !is_in(&before, column)) {
            self.add_column(new.id, (column, parent), at, None);
        }
        // A column that one transaction added and dropped may be in its files. A row that no snapshot
        // sees keeps the id from being given again.
        if !after.contains_key(&new.last_column) && old.is_none_or(|old| old.last_column < new.last_column) {
            self.add_column(new.id, (&Column::new(new.last_column, "dropped", LeafType::Boolean), None), at, Some(at));
        }
    }

    fn add_column(
        &mut self,
        table: TableId,
        (column, parent): (&Column, Option<ColumnId>),
        at: SnapshotId,
        end: Option<SnapshotId>,
    ) {
        let (default, default_type) = match &column.default {
            None if column.ty.leaf().is_none() => ("NULL", ""),
            None => ("NULL", "literal"),
            Some(ColumnDefault::Literal(text)) => (text.as_str(), "literal"),
            Some(ColumnDefault::Expression(sql)) => (sql.as_str(), "expression"),
        };
        self.push(row!(Insert "ducklake_column" {
            Set column_id: BigInt = column.id,
            Set begin_snapshot: BigInt = at,
            Set end_snapshot: BigInt = end,
            Set table_id: BigInt = table,
            Set column_order: BigInt = column.id,
            Set column_name: Text = &column.name,
            Set column_type: Text = column.ty.catalog_name(),
            Set initial_default: Text = column.initial_default.as_deref(),
            Set default_value: Text = default,
            Set nulls_allowed: Boolean = column.nullable,
            Set parent_column: BigInt = parent,
            Set default_value_type: Text = default_type,
            Set default_value_dialect: Text = DIALECT,
        }));
    }
}
