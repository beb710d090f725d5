//! Loading and changing definitions, and the rows of schemas and tables themselves.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::damage::Damage;
use crate::catalog::batch::row;
use crate::catalog::rows::Row;
use crate::catalog::{Batch, CatalogConnection};
use crate::error::Result;
use crate::format::definitions::{Definition, Definitions, Schema};
use crate::format::files::StoredPath;
use crate::format::ids::{SchemaId, SnapshotId, TableId};
use crate::format::names::{TableName, fold};
use crate::format::routines::SqlView;
use crate::format::table::Table;
use crate::format::version::FormatVersion;

/// DuckDB can commit something into a schema that another writer has just dropped. No name leads to it, so
/// what has no schema here is left out.
pub(super) type Schemas = HashMap<SchemaId, Arc<Schema>>;

/// Reads the columns `path, path_is_relative` at `index`.
pub(super) fn path(row: Row<'_>, index: usize) -> Result<StoredPath> {
    let text = row.get::<Option<String>>(index)?.unwrap_or_default();
    Ok(StoredPath { text, is_relative: row.get::<Option<bool>>(index + 1)?.unwrap_or(true) })
}

impl CatalogConnection {
    /// Every definition at a snapshot, in a fixed number of statements. A senseless row fails only what it defines.
    pub async fn definitions(&mut self, at: SnapshotId) -> Result<Definitions> {
        let (mut definitions, mut found) = (Definitions::default(), Damage::default());
        let damage = &mut found;
        let mut schemas = self.schemas(at, damage).await?;
        schemas.retain(|id, _| !damage.has(*id));
        schemas.values().for_each(|schema| definitions.add(Definition::Schema(schema.clone())));

        let (mut family, last_columns) = (self.columns(at, damage).await?, self.last_columns(at, damage).await?);
        let with_strays = family.with_strays(&last_columns);
        let (mut partitionings, mut sortings) =
            (self.partitionings(at, damage).await?, self.sortings(at, damage).await?);
        let (mut tags, mut comments) = (self.tags(at, damage).await?, self.column_comments(at, damage).await?);
        let mut tags_of = |id: i64| tags.remove(&id).into_iter().flatten().collect();
        let columns =
            "table_id, CAST(table_uuid AS VARCHAR) AS table_uuid, schema_id, table_name, path, path_is_relative";
        let rows = self.select_at(columns, ("ducklake_table", ""), at, "").await?;
        let table = |row: Row<'_>| {
            let (id, Some(schema)) = (row.get::<TableId>(0)?, schemas.get(&row.get(2)?)) else { return Ok(None) };
            let path = path(row, 4)?;
            Ok(Some(Table {
                id,
                uuid: row.get(1)?,
                schema_id: schema.id,
                name: TableName::new(&schema.name, row.get::<String>(3)?),
                directory: schema.path.join(&path),
                path,
                layout: family.take_layout(id),
                last_column: last_columns.get(&id).copied().unwrap_or_default(),
                partitioning: partitionings.remove(&id),
                sorting: sortings.remove(&id),
                tags: tags_of(id.0),
                column_comments: comments.remove(&id).into_iter().flatten().collect(),
                damage: None,
            }))
        };
        for table in damage.sift(&rows, table).into_iter().flatten() {
            let no_columns = || format!("catalog table ducklake_column has no columns for table {}", table.id);
            let stray = || format!("catalog table ducklake_column has a field of no column for table {}", table.id);
            let damage = damage.take(table.id).or_else(|| table.columns().is_empty().then(no_columns));
            let damage = damage.or_else(|| with_strays.contains(&table.id).then(stray));
            definitions.add(Definition::Table(Arc::new(Table { damage, ..table })));
        }
        for view in self.views(at, &schemas, damage).await?.into_iter().filter(|view| !damage.has(view.id)) {
            definitions.add(Definition::View(Arc::new(SqlView { tags: tags_of(view.id.0), ..view })));
        }
        for routine in self.macros(at, &schemas, damage).await?.into_iter().filter(|routine| !damage.has(routine.id)) {
            definitions.add(Definition::Macro(Arc::new(routine)));
        }
        definitions.faults = found.rest();
        Ok(definitions)
    }

    async fn schemas(&mut self, at: SnapshotId, damage: &mut Damage) -> Result<Schemas> {
        let columns = "schema_id, CAST(schema_uuid AS VARCHAR) AS schema_uuid, schema_name, path, path_is_relative";
        let rows = self.select_at(columns, ("ducklake_schema", ""), at, "").await?;
        let listed = HashMap::<SchemaId, Schema>::from_iter(damage.sift(&rows, |row| {
            let mut path = path(row, 3)?;
            path.is_relative |= path.text.is_empty();
            Ok((row.get(0)?, Schema { id: row.get(0)?, uuid: row.get(1)?, name: row.get(2)?, path }))
        }));
        let parents = self.schema_parents(at).await?;
        // A nested schema is named by its whole path, with dots between.
        let full_name = |schema: &Schema| {
            let line = std::iter::successors(Some(schema), |inner| listed.get(parents.get(&inner.id)?.as_ref()?));
            let mut parts: Vec<_> = line.take(listed.len()).map(|schema| schema.name.as_str()).collect();
            parts.reverse();
            parts.join(".")
        };
        Ok(listed
            .values()
            .map(|schema| (schema.id, Arc::new(Schema { name: full_name(schema), ..schema.clone() })))
            .collect())
    }

    /// Format 1.1 may nest schemas.
    async fn schema_parents(&mut self, at: SnapshotId) -> Result<HashMap<SchemaId, Option<SchemaId>>> {
        if self.catalog.version() == FormatVersion::V1_0 {
            return Ok(HashMap::new());
        }
        let rows = self.select_at("*", ("ducklake_schema", ""), at, "").await?;
        rows.map(|row| {
            Ok((row.get(0)?, rows.column_index("parent_schema_id").map_or(Ok(None), |index| row.get(index))?))
        })
    }

    /// The snapshots that created or renamed a table, oldest first.
    pub async fn namings(&mut self, table: TableId) -> Result<Vec<SnapshotId>> {
        self.select("begin_snapshot", "ducklake_table", "WHERE table_id = $1 ORDER BY 1", &[table.into()])
            .await?
            .map(|row| row.get(0))
    }

    /// Each table that any snapshot has had under a name, with the last snapshot that had it under any.
    pub async fn tables_named(
        &mut self,
        name: &TableName,
        newest: SnapshotId,
    ) -> Result<BTreeMap<TableId, SnapshotId>> {
        let rest = format!("t JOIN {}.ducklake_schema s USING (schema_id)", self.schema());
        let rows = self.select("table_id, schema_name, table_name", "ducklake_table", &rest, &[]).await?;
        let all: Vec<(TableId, String, String)> = rows.map(|row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))?;
        let mut named = BTreeMap::new();
        for (id, schema, table) in all {
            if fold(&schema) == fold(&name.schema) && fold(&table) == fold(&name.table) {
                named.extend(self.last_snapshot_of(id, newest).await?.map(|last| (id, last)));
            }
        }
        Ok(named)
    }

    /// The last snapshot that had a table, whether or not it has expired.
    pub async fn last_snapshot_of(&mut self, table: TableId, newest: SnapshotId) -> Result<Option<SnapshotId>> {
        let (last, params) = ("max(coalesce(end_snapshot - 1, $2))", [table.into(), newest.into()]);
        let rows = self.select(last, "ducklake_table", "WHERE table_id = $1", &params).await?;
        rows.first().map_or(Ok(None), |row| row.get(0))
    }

    /// The name of some other table that a snapshot of a range sees.
    pub async fn other_table(&mut self, table: TableId, first: SnapshotId, last: SnapshotId) -> Result<Option<String>> {
        let rest =
            "WHERE table_id <> $1 AND (end_snapshot IS NULL OR end_snapshot > $2) AND begin_snapshot <= $3 LIMIT 1";
        let rows =
            self.select("table_name", "ducklake_table", rest, &[table.into(), first.into(), last.into()]).await?;
        rows.first().map(|row| row.get(0)).transpose()
    }
}

impl Batch {
    /// Writes a new definition, or how it differs from its `old` self.
    pub fn define(&mut self, old: Option<&Definition>, new: &Definition, at: SnapshotId) {
        match (old, new) {
            (_, Definition::Schema(schema)) => self.add_schema(schema, at),
            (Some(Definition::Table(old)), Definition::Table(new)) => self.change_table(Some(old), new, at),
            (_, Definition::Table(new)) => self.change_table(None, new, at),
            (Some(Definition::View(old)), Definition::View(new)) => {
                if old.name != new.name {
                    self.end_view(old, at);
                    self.add_view(new, at);
                }
                self.change_tags(new.id.0, Some(&old.tags), &new.tags, at);
            }
            (_, Definition::View(new)) => {
                self.add_view(new, at);
                self.change_tags(new.id.0, None, &new.tags, at);
            }
            (_, Definition::Macro(routine)) => self.add_macro(routine, at),
        }
    }

    /// Ends a definition and all that belongs to it. A table's inlined rows stay, for earlier snapshots.
    pub fn undefine(&mut self, old: &Definition, at: SnapshotId) {
        let id = old.id();
        match old {
            Definition::Schema(_) => self.push(
                row!(UpdateLive "ducklake_schema" { Equal schema_id: BigInt = id, Set end_snapshot: BigInt = at }),
            ),
            Definition::Macro(_) => self
                .push(row!(UpdateLive "ducklake_macro" { Equal macro_id: BigInt = id, Set end_snapshot: BigInt = at })),
            Definition::View(view) => self.end_view(view, at),
            Definition::Table(table) => {
                for owned in [
                    "ducklake_table",
                    "ducklake_column",
                    "ducklake_column_tag",
                    "ducklake_partition_info",
                    "ducklake_sort_info",
                    "ducklake_data_file",
                    "ducklake_delete_file",
                ] {
                    self.end_rows(owned, table.id, at);
                }
            }
        }
        self.push(row!(UpdateLive "ducklake_tag" { Equal object_id: BigInt = id, Set end_snapshot: BigInt = at }));
    }

    /// Ends the rows of a catalog table that belong to a table.
    pub(super) fn end_rows(&mut self, owned: &'static str, table: TableId, at: SnapshotId) {
        self.push(row!(UpdateLive owned { Equal table_id: BigInt = table, Set end_snapshot: BigInt = at }));
    }

    fn add_schema(&mut self, schema: &Schema, at: SnapshotId) {
        self.push(row!(Insert "ducklake_schema" {
            Set schema_id: BigInt = schema.id,
            Set schema_uuid: Uuid = schema.uuid,
            Set begin_snapshot: BigInt = at,
            Set schema_name: Text = &schema.name,
            Set path: Text = &schema.path.text,
            Set path_is_relative: Boolean = schema.path.is_relative,
        }));
    }

    fn change_table(&mut self, old: Option<&Table>, new: &Table, at: SnapshotId) {
        if old.is_none_or(|old| old.name != new.name) {
            old.into_iter().for_each(|old| self.end_rows("ducklake_table", old.id, at));
            self.push(row!(Insert "ducklake_table" {
                Set table_id: BigInt = new.id,
                Set table_uuid: Uuid = new.uuid,
                Set begin_snapshot: BigInt = at,
                Set schema_id: BigInt = new.schema_id,
                Set table_name: Text = &new.name.table,
                Set path: Text = &new.path.text,
                Set path_is_relative: Boolean = new.path.is_relative,
            }));
        }
        self.change_columns(old, new, at);
        self.change_specs(old, new, at);
        self.change_tags(new.id.0, old.map(|old| &old.tags), &new.tags, at);
        self.change_column_comments(new.id, old.map(|old| &old.column_comments), &new.column_comments, at);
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
