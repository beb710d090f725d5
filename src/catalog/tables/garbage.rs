//! The rows that no snapshot sees any more, and the files that wait to be deleted.

use std::collections::HashSet;

use super::definitions::path;
use super::files::file_path;
use crate::catalog::batch::row;
use crate::catalog::{Batch, CatalogConnection};
use crate::error::Result;
use crate::format::files::StoredPath;
use crate::format::ids::{ColumnId, FileId, SnapshotId, TableId};
use crate::format::names::quote;
use crate::format::snapshot::Instant;

const SCHEDULED: &str = "ducklake_files_scheduled_for_deletion";

/// Tables whose rows belong to those of another: the two tables, and the column that ties them.
/// Owners come before what they own.
const BELONGINGS: [(&[&str], &str, &str); 3] = [
    (
        &[
            "ducklake_column",
            "ducklake_column_tag",
            "ducklake_table_stats",
            "ducklake_table_column_stats",
            "ducklake_partition_info",
            "ducklake_partition_column",
            "ducklake_sort_info",
            "ducklake_sort_expression",
            "ducklake_schema_versions",
            "ducklake_column_mapping",
        ],
        "ducklake_table",
        "table_id",
    ),
    (&["ducklake_name_mapping"], "ducklake_column_mapping", "mapping_id"),
    (&["ducklake_macro_impl", "ducklake_macro_parameters"], "ducklake_macro", "macro_id"),
];

/// A data file or delete file that no snapshot needs.
pub struct DeadFile {
    pub id: FileId,
    pub table: TableId,
    /// From its table's folder.
    pub path: StoredPath,
}

/// A file that has left the catalog, and is still in the store.
pub struct ScheduledFile {
    pub id: FileId,
    /// From the data path.
    pub path: StoredPath,
    pub since: Instant,
}

impl CatalogConnection {
    /// The condition that no snapshot sees row `t`. Once it holds, it holds for good. A row whose lifetime makes no
    /// sense is kept, so that it can be repaired.
    fn unseen(&self) -> String {
        format!(
            "(t.end_snapshot IS NOT NULL AND {} AND NOT EXISTS (SELECT 1 FROM {}.ducklake_snapshot s \
             WHERE s.snapshot_id >= t.begin_snapshot AND s.snapshot_id < t.end_snapshot))",
            self.has_lifetime(),
            self.schema()
        )
    }

    fn not_in(&self, column: &str, table: &str, id: &str) -> String {
        format!("{column} NOT IN (SELECT {id} FROM {}.{table})", self.schema())
    }

    /// The ids of the dropped tables that no snapshot sees.
    fn dead_tables(&self) -> String {
        let (schema, unseen) = (self.schema(), self.unseen());
        format!(
            "SELECT table_id FROM {schema}.ducklake_table t GROUP BY table_id HAVING min(CASE WHEN {unseen} THEN 1 ELSE 0 END) = 1"
        )
    }

    /// One that still has a delete file waits for that to go. Another process may have expired it since those were looked for.
    pub async fn dead_data_files(&mut self, most: usize) -> Result<Vec<DeadFile>> {
        let dead = format!(
            "{} AND NOT EXISTS (SELECT 1 FROM {}.ducklake_delete_file d WHERE d.data_file_id = t.data_file_id AND d.end_snapshot IS NULL)",
            self.unseen(),
            self.schema()
        );
        self.dead_files("ducklake_data_file", "data_file_id", &dead, most).await
    }

    /// Also those whose data file is dead, or waits for deletion. One that has merely lost it is kept for repair.
    pub async fn dead_delete_files(&mut self, most: usize) -> Result<Vec<DeadFile>> {
        let (schema, unseen) = (self.schema(), self.unseen());
        let dead = format!(
            "{unseen} OR data_file_id IN (SELECT data_file_id FROM {schema}.ducklake_data_file t WHERE {unseen}) \
             OR (NOT EXISTS (SELECT 1 FROM {schema}.ducklake_data_file d WHERE d.data_file_id = t.data_file_id) \
             AND data_file_id IN (SELECT data_file_id FROM {schema}.{SCHEDULED}))"
        );
        self.dead_files("ducklake_delete_file", "delete_file_id", &dead, most).await
    }

    async fn dead_files(&mut self, table: &str, id: &str, dead: &str, most: usize) -> Result<Vec<DeadFile>> {
        let (columns, rest) =
            (format!("{id}, table_id, path, path_is_relative"), format!("t WHERE {dead} LIMIT {most}"));
        self.select(&columns, table, &rest, &[])
            .await?
            .map(|row| Ok(DeadFile { id: row.get(0)?, table: row.get(1)?, path: file_path(row, 2)? }))
    }

    /// A table's folder from the data path, even if the table is dropped. `None` if the catalog has lost it.
    pub async fn directory(&mut self, table: TableId) -> Result<Option<StoredPath>> {
        let rest = format!(
            "t JOIN {}.ducklake_schema s USING (schema_id) WHERE table_id = $1 ORDER BY t.begin_snapshot DESC",
            self.schema()
        );
        let rows = self
            .select("s.path, s.path_is_relative, t.path, t.path_is_relative", "ducklake_table", &rest, &[table.into()])
            .await?;
        rows.first().map(|row| Ok(StoredPath::relative("").join(&path(row, 0)?).join(&path(row, 2)?))).transpose()
    }

    /// The tables of inlined rows and deletions that belong to dead tables.
    pub async fn dead_inlined_tables(&mut self) -> Result<Vec<(TableId, Vec<String>)>> {
        let rest = format!(
            "LEFT JOIN {}.ducklake_inlined_data_tables i USING (table_id) WHERE table_id IN ({})",
            self.schema(),
            self.dead_tables()
        );
        let rows = self.select("DISTINCT table_id, i.table_name", "ducklake_table", &rest, &[]).await?;
        let names = rows.group(|row| Ok((row.get::<TableId>(0)?, row.get::<Option<String>>(1)?)))?;
        let with_deletions = |(table, names): (TableId, Vec<_>)| {
            (table, names.into_iter().flatten().chain([crate::format::inlined::deletions_table(table)]).collect())
        };
        Ok(names.into_iter().map(with_deletions).collect())
    }

    /// Drops a table of inlined rows or deletions. It may have to wait for another engine's readers,
    /// so it is done outside the write lock.
    pub async fn drop_inlined_table(&mut self, name: &str) -> Result<()> {
        if name.starts_with("ducklake_inlined_") && name != "ducklake_inlined_data_tables" {
            let dropped = self.query(format!("DROP TABLE IF EXISTS {}.{}", self.schema(), quote(name)), &[]).await;
            self.explained(dropped).await?;
        }
        Ok(())
    }

    /// Has `batch` remove the definitions that no snapshot sees, with all that belongs to them.
    pub async fn remove_dead_definitions(&mut self, batch: &mut Batch) -> Result<()> {
        let unseen = self.unseen();
        let holds_nothing = ["ducklake_data_file", "ducklake_delete_file", "ducklake_inlined_data_tables"]
            .map(|table| self.not_in("table_id", table, "table_id"));
        let mut dead = vec![
            ("ducklake_table", format!("table_id IN ({}) AND {}", self.dead_tables(), holds_nothing.join(" AND "))),
            ("ducklake_schema", format!("{unseen} AND {}", self.not_in("schema_id", "ducklake_table", "schema_id"))),
        ];
        dead.extend(
            ["ducklake_view", "ducklake_macro", "ducklake_tag", "ducklake_column_tag"]
                .map(|table| (table, unseen.clone())),
        );
        let mut has_any = false;
        for (table, condition) in &dead {
            has_any = has_any || self.has_any(table, &format!("t WHERE {condition} LIMIT 1"), &[]).await?;
        }
        for (tables, owner, id) in BELONGINGS {
            // An id that was never given out is damage, and its row is kept for repair.
            let next = if id == "mapping_id" { "next_file_id" } else { "next_catalog_id" };
            let given = format!("{id} BETWEEN 0 AND (SELECT max({next}) - 1 FROM {}.ducklake_snapshot)", self.schema());
            dead.extend(tables.iter().map(|table| (*table, format!("{given} AND {}", self.not_in(id, owner, id)))));
        }
        for scope in ["table", "schema"] {
            let is_gone = self.not_in("scope_id", &format!("ducklake_{scope}"), &format!("{scope}_id"));
            dead.push(("ducklake_metadata", format!("scope = '{scope}' AND {is_gone}")));
        }
        let removals = dead.into_iter().map(|(table, condition)| format!("DELETE FROM {table} AS t WHERE {condition}"));
        batch.statements.extend(removals.filter(|_| has_any));
        Ok(())
    }

    pub async fn scheduled_files(&mut self) -> Result<Vec<ScheduledFile>> {
        let columns = "data_file_id, path, path_is_relative, CAST(schedule_start AS VARCHAR) AS schedule_start";
        let rows = self.select(columns, SCHEDULED, "ORDER BY 1", &[]).await?;
        rows.map(|row| Ok(ScheduledFile { id: row.get(0)?, path: path(row, 1)?, since: row.get(3)? }))
    }

    /// The last parts of the paths of all data files and delete files, read at one moment, and if
    /// wanted of the scheduled files.
    pub async fn file_names(&mut self, with_scheduled: bool) -> Result<HashSet<String>> {
        let mut names = HashSet::new();
        self.begin_read().await?;
        for table in
            ["ducklake_data_file", "ducklake_delete_file"].into_iter().chain(with_scheduled.then_some(SCHEDULED))
        {
            for row in self.select("path, path_is_relative", table, "", &[]).await?.iter() {
                names.insert(file_path(row, 0)?.file_name().to_owned());
            }
        }
        self.end().await;
        Ok(names)
    }
}

impl Batch {
    pub fn remove_snapshot(&mut self, id: SnapshotId) {
        for table in ["ducklake_snapshot", "ducklake_snapshot_changes"] {
            self.push(row!(Delete table { Equal snapshot_id: BigInt = id }));
        }
    }

    /// Removes a data file from all of history. The statistics' index needs the table's `columns`.
    pub fn remove_data_file(&mut self, table: TableId, id: FileId, columns: &[ColumnId]) {
        self.push(row!(Delete "ducklake_data_file" { Equal data_file_id: BigInt = id }));
        for belongings in ["ducklake_file_partition_value", "ducklake_file_variant_stats"] {
            self.push(row!(Delete belongings { Equal table_id: BigInt = table, Equal data_file_id: BigInt = id }));
        }
        for column in columns {
            self.push(row!(Delete "ducklake_file_column_stats" {
                Equal table_id: BigInt = table,
                Equal column_id: BigInt = *column,
                Equal data_file_id: BigInt = id,
            }));
        }
    }

    pub fn remove_delete_file(&mut self, id: FileId) {
        self.push(row!(Delete "ducklake_delete_file" { Equal delete_file_id: BigInt = id }));
    }

    /// `path` is from the data path.
    pub fn schedule_deletion(&mut self, id: FileId, path: &StoredPath, time: Instant) {
        self.push(row!(Insert SCHEDULED {
            Set data_file_id: BigInt = id,
            Set path: Text = &path.text,
            Set path_is_relative: Boolean = path.is_relative,
            Set schedule_start: Instant = time,
        }));
    }

    /// The table has no index, so these go in one statement and not one for each.
    pub fn unschedule(&mut self, ids: impl Iterator<Item = FileId>) {
        let ids: Vec<_> = ids.map(|id| id.to_string()).collect();
        self.statements.extend(
            (!ids.is_empty()).then(|| format!("DELETE FROM {SCHEDULED} WHERE data_file_id IN ({})", ids.join(", "))),
        );
    }
}
