//! Schemas, tables and columns.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::VISIBLE;
use crate::catalog::batch::row;
use crate::catalog::rows::Row;
use crate::catalog::{Batch, Link};
use crate::error::Result;
use crate::format::definitions::{Definitions, Schema};
use crate::format::files::StoredPath;
use crate::format::ids::{SchemaId, SnapshotId, TableId};
use crate::format::names::TableName;
use crate::format::table::{Column, ColumnDefault, Layout, Table};
use crate::format::types::ColumnType;

const COLUMN: &str =
    "column_id, column_name, column_type, nulls_allowed, initial_default, default_value, default_value_type, table_id";

fn column(row: Row<'_>) -> Result<Column> {
    let type_name: String = row.get(2)?;
    let ty = ColumnType::from_catalog(&type_name);
    let default = match (row.get::<Option<String>>(5)?, row.get::<Option<String>>(6)?.as_deref()) {
        (Some(text), _) if text == "NULL" => None,
        (Some(sql), Some("expression")) => Some(ColumnDefault::Expression(sql)),
        (text, _) => text.map(ColumnDefault::Literal),
    };
    Ok(Column {
        id: row.get(0)?,
        name: row.get(1)?,
        ty: ty.unwrap_or(ColumnType::Blob),
        unsupported_type: ty.is_none().then_some(type_name),
        nullable: row.get::<Option<bool>>(3)?.unwrap_or(true),
        initial_default: row.get(4)?,
        default,
    })
}

/// Reads the columns `path, path_is_relative` at `index`.
pub(super) fn path(row: Row<'_>, index: usize) -> Result<StoredPath> {
    let text = row.get::<Option<String>>(index)?.unwrap_or_default();
    Ok(StoredPath { text, is_relative: row.get::<Option<bool>>(index + 1)?.unwrap_or(true) })
}

impl Link {
    /// Every definition at a snapshot, in a fixed number of statements.
    pub async fn definitions(&mut self, at: SnapshotId) -> Result<Definitions> {
        let (at, visible) = (&[at.into()], &format!("WHERE {VISIBLE}"));
        let mut definitions = Definitions::default();

        let columns = "schema_id, CAST(schema_uuid AS VARCHAR) AS schema_uuid, schema_name, path, path_is_relative";
        let mut schemas = HashMap::new();
        for row in self.select(columns, "ducklake_schema", visible, at).await?.iter() {
            let mut path = path(row, 3)?;
            path.is_relative |= path.text.is_empty();
            let schema = Schema { id: row.get(0)?, uuid: row.get(1)?, name: row.get(2)?, path };
            schemas.insert(schema.id, schema.clone());
            definitions.add_schema(schema);
        }

        let mut layouts: HashMap<TableId, Vec<Column>> = HashMap::new();
        let top_level = format!("{visible} AND parent_column IS NULL ORDER BY table_id, column_order");
        for row in self.select(COLUMN, "ducklake_column", &top_level, at).await?.iter() {
            layouts.entry(row.get(7)?).or_default().push(column(row)?);
        }

        // Resetting a partitioning or a sort order can leave a specification with no keys.
        let [partitioned, sorted] =
            [("ducklake_partition_column", "partition_id"), ("ducklake_sort_expression", "sort_id")]
                .map(|(keys, id)| format!("{visible} AND {id} IN (SELECT {id} FROM {}.{keys})", self.schema()));
        let partitioned: HashSet<TableId> =
            self.select("table_id", "ducklake_partition_info", &partitioned, at).await?.map(|row| row.get(0))?;
        let sorted: HashSet<TableId> =
            self.select("table_id", "ducklake_sort_info", &sorted, at).await?.map(|row| row.get(0))?;

        let columns =
            "table_id, CAST(table_uuid AS VARCHAR) AS table_uuid, schema_id, table_name, path, path_is_relative";
        for row in self.select(columns, "ducklake_table", visible, at).await?.iter() {
            let id: TableId = row.get(0)?;
            // DuckDB can commit a table into a schema that a rival has just dropped. No name leads to it.
            let Some(schema) = schemas.get(&row.get::<SchemaId>(2)?) else { continue };
            let path = path(row, 4)?;
            definitions.add_table(Arc::new(Table {
                id,
                uuid: row.get(1)?,
                schema_id: schema.id,
                name: TableName::new(&schema.name, row.get::<String>(3)?),
                directory: schema.path.join(&path),
                path,
                layout: Layout::new(layouts.remove(&id).unwrap_or_default()),
                partitioned: partitioned.contains(&id),
                sorted: sorted.contains(&id),
            }));
        }

        for row in self.select("schema_id, view_name", "ducklake_view", visible, at).await?.iter() {
            definitions.add_view(row.get(0)?, row.get(1)?);
        }
        for row in self.select("schema_id", "ducklake_macro", visible, at).await?.iter() {
            definitions.add_macro(row.get(0)?);
        }
        Ok(definitions)
    }

    /// The snapshots that created or renamed a table, oldest first.
    pub async fn namings(&mut self, table: TableId) -> Result<Vec<SnapshotId>> {
        self.select("begin_snapshot", "ducklake_table", "WHERE table_id = $1 ORDER BY 1", &[table.into()])
            .await?
            .map(|row| row.get(0))
    }

    /// A table's columns at a snapshot, which may have expired.
    pub(super) async fn layout(&mut self, table: TableId, at: SnapshotId) -> Result<Arc<Layout>> {
        let rest = format!("WHERE {VISIBLE} AND table_id = $2 AND parent_column IS NULL ORDER BY column_order");
        Ok(Layout::new(self.select(COLUMN, "ducklake_column", &rest, &[at.into(), table.into()]).await?.map(column)?))
    }
}

impl Batch {
    pub fn create_schema(&mut self, schema: &Schema, at: SnapshotId) {
        self.push(row!(Insert "ducklake_schema" {
            Set schema_id: BigInt = schema.id,
            Set schema_uuid: Uuid = schema.uuid,
            Set begin_snapshot: BigInt = at,
            Set schema_name: Text = &schema.name,
            Set path: Text = &schema.path.text,
            Set path_is_relative: Boolean = schema.path.is_relative,
        }));
    }

    pub fn drop_schema(&mut self, schema: SchemaId, at: SnapshotId) {
        self.push(
            row!(UpdateLive "ducklake_schema" { Equal schema_id: BigInt = schema, Set end_snapshot: BigInt = at }),
        );
    }

    pub fn create_table(&mut self, table: &Table, at: SnapshotId) {
        self.push(row!(Insert "ducklake_table" {
            Set table_id: BigInt = table.id,
            Set table_uuid: Uuid = table.uuid,
            Set begin_snapshot: BigInt = at,
            Set schema_id: BigInt = table.schema_id,
            Set table_name: Text = &table.name.table,
            Set path: Text = &table.path.text,
            Set path_is_relative: Boolean = table.path.is_relative,
        }));
        for column in table.columns() {
            let (default, default_type) = match &column.default {
                None => ("NULL", "literal"),
                Some(ColumnDefault::Literal(text)) => (text.as_str(), "literal"),
                Some(ColumnDefault::Expression(sql)) => (sql.as_str(), "expression"),
            };
            self.push(row!(Insert "ducklake_column" {
                Set column_id: BigInt = column.id,
                Set begin_snapshot: BigInt = at,
                Set table_id: BigInt = table.id,
                Set column_order: BigInt = column.id,
                Set column_name: Text = &column.name,
                Set column_type: Text = column.ty.catalog_name(),
                Set initial_default: Text = column.initial_default.as_deref(),
                Set default_value: Text = default,
                Set nulls_allowed: Boolean = column.nullable,
                Set default_value_type: Text = default_type,
                Set default_value_dialect: Text = "duckdb",
            }));
        }
    }

    /// Ends a table and all that belongs to it. Its inlined rows stay, for earlier snapshots.
    pub fn drop_table(&mut self, table: TableId, at: SnapshotId) {
        for owned in [
            "ducklake_table",
            "ducklake_column",
            "ducklake_column_tag",
            "ducklake_partition_info",
            "ducklake_sort_info",
            "ducklake_data_file",
            "ducklake_delete_file",
        ] {
            self.push(row!(UpdateLive owned { Equal table_id: BigInt = table, Set end_snapshot: BigInt = at }));
        }
        self.push(row!(UpdateLive "ducklake_tag" { Equal object_id: BigInt = table, Set end_snapshot: BigInt = at }));
    }

    /// Records that `schema_version` stands for the table's columns at `at`.
    pub fn add_schema_version(&mut self, table: TableId, schema_version: i64, at: SnapshotId) {
        self.push(row!(Insert "ducklake_schema_versions" {
            Set begin_snapshot: BigInt = at,
            Set schema_version: BigInt = schema_version,
            Set table_id: BigInt = table,
        }));
    }
}
