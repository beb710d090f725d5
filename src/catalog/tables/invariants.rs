//! What must hold between a catalog's rows.

use std::collections::BTreeSet;

use crate::catalog::CatalogConnection;
use crate::catalog::batch::{Field, Kind};
use crate::catalog::dump::format_tables;
use crate::catalog::rows::MOST_COUNT;
use crate::error::{Error, Result, bail, error};
use crate::format::names::quote;

/// A table, what to name of its rows `t`, the rest of a query for the faulty ones, and their fault. `@` is the schema.
const CHECKS: &[(&str, &str, &str, &str)] = &[
    (
        "ducklake_snapshot",
        "snapshot_id",
        "WHERE snapshot_id NOT IN (SELECT snapshot_id FROM @.ducklake_snapshot_changes)",
        "has no change list",
    ),
    (
        "ducklake_table",
        "table_id",
        "WHERE table_id >= (SELECT max(next_catalog_id) FROM @.ducklake_snapshot)",
        "has an id that will be given out again",
    ),
    (
        "ducklake_table",
        "table_id",
        "WHERE end_snapshot IS NULL AND schema_id NOT IN (SELECT schema_id FROM @.ducklake_schema WHERE end_snapshot IS NULL)",
        "is in no schema",
    ),
    (
        "ducklake_table",
        "table_id",
        "WHERE end_snapshot IS NULL AND table_id NOT IN (SELECT table_id FROM @.ducklake_column WHERE end_snapshot IS NULL)",
        "has no columns",
    ),
    (
        "ducklake_table",
        "table_name",
        "WHERE end_snapshot IS NULL GROUP BY schema_id, table_name HAVING count(*) > 1",
        "is taken twice",
    ),
    (
        "ducklake_data_file",
        "data_file_id",
        "WHERE data_file_id >= (SELECT max(next_file_id) FROM @.ducklake_snapshot)",
        "has an id that will be given out again",
    ),
    (
        "ducklake_data_file",
        "data_file_id",
        "WHERE end_snapshot IS NULL AND table_id NOT IN (SELECT table_id FROM @.ducklake_table WHERE end_snapshot IS NULL)",
        "is in no table",
    ),
    (
        "ducklake_data_file",
        "data_file_id",
        "WHERE end_snapshot < begin_snapshot OR begin_snapshot > (SELECT max(snapshot_id) FROM @.ducklake_snapshot)",
        "begins after its end or after the newest snapshot",
    ),
    (
        "ducklake_data_file",
        "data_file_id",
        "WHERE partial_max IS NULL AND row_id_start + record_count > (SELECT max(next_row_id) FROM @.ducklake_table_stats s WHERE s.table_id = t.table_id)",
        "has row ids that will be given out again",
    ),
    ("ducklake_data_file", "path", "GROUP BY table_id, path HAVING count(*) > 1", "is listed twice"),
    (
        "ducklake_delete_file",
        "data_file_id",
        "WHERE end_snapshot IS NULL GROUP BY data_file_id HAVING count(*) > 1",
        "has two live delete files",
    ),
    (
        "ducklake_delete_file",
        "delete_file_id",
        "WHERE end_snapshot IS NULL AND NOT EXISTS (SELECT 1 FROM @.ducklake_data_file f WHERE f.data_file_id = t.data_file_id)",
        "is of a data file that the catalog lacks",
    ),
    (
        "ducklake_files_scheduled_for_deletion",
        "data_file_id",
        "WHERE EXISTS (SELECT 1 FROM @.ducklake_data_file f WHERE f.data_file_id = t.data_file_id AND replace(t.path, f.path, '') <> t.path)",
        "is still a data file",
    ),
    (
        "ducklake_inlined_data_tables",
        "table_name",
        "WHERE table_name NOT LIKE 'ducklake_inlined_data_' || table_id || '_%'",
        "is listed for another table",
    ),
    (
        "ducklake_delete_file",
        "delete_file_id",
        "WHERE EXISTS (SELECT 1 FROM @.ducklake_data_file f WHERE f.data_file_id = t.data_file_id AND f.table_id <> t.table_id)",
        "is not in its data file's table",
    ),
    (
        "ducklake_metadata",
        "key",
        "WHERE scope IS NOT NULL AND (scope NOT IN ('schema', 'table') OR scope_id IS NULL)",
        "is set for neither a schema nor a table",
    ),
];

/// Whether a column ties its row to another or to a snapshot, and so cannot be NULL.
fn is_tie(table: &str, column: &str) -> bool {
    let is_optional = matches!(
        (table, column),
        ("ducklake_metadata", "scope_id")
            | ("ducklake_data_file", "partition_id" | "mapping_id")
            | ("ducklake_schema_versions", "table_id")
    );
    (column.ends_with("_id") || column == "begin_snapshot") && !is_optional
}

impl CatalogConnection {
    /// Each column of the format's tables that holds a number which is no id, snapshot or count.
    async fn senseless_numbers(&mut self) -> Result<Vec<Error>> {
        let (mut faults, head) = (Vec::new(), self.probe(None).await?.newest);
        for (table, fields) in format_tables() {
            let count = |field: &Field| {
                let most = match &*field.name {
                    name if name.ends_with("_snapshot") || name == "partial_max" => head.id.0,
                    "table_id" | "schema_id" | "view_id" | "macro_id" | "object_id" => head.next_catalog_id - 1,
                    "data_file_id" | "delete_file_id" | "mapping_id" => head.next_file_id - 1,
                    _ => MOST_COUNT,
                };
                let (name, null) = (quote(&field.name), -i32::from(is_tie(table, &field.name)));
                format!("count(CASE WHEN coalesce({name}, {null}) NOT BETWEEN 0 AND {most} THEN 1 END)")
            };
            let numbers: Vec<_> = fields.into_iter().filter(|field| field.kind == Kind::BigInt).collect();
            let counts = self.select(&Vec::from_iter(numbers.iter().map(count)).join(", "), table, "", &[]).await?;
            for (index, Field { name, .. }) in numbers.iter().enumerate() {
                let rows = counts.first().map_or(Ok(0), |row| row.counter(index))?;
                faults
                    .extend((rows > 0).then(|| {
                        error!(Corrupt, "catalog table {table}: {name} makes no sense in {rows} of its rows")
                    }));
            }
        }
        Ok(faults)
    }

    /// Fails if some column or delete file has lost its table. Any table's rows might then be rewritten without it.
    pub async fn check_owners(&mut self) -> Result<()> {
        let rest = format!(
            "t WHERE end_snapshot IS NULL AND NOT EXISTS (SELECT 1 FROM {}.ducklake_table o WHERE o.table_id = t.table_id) LIMIT 1",
            self.schema()
        );
        for table in ["ducklake_column", "ducklake_delete_file"] {
            if self.has_any(table, &rest, &[]).await? {
                bail!(Corrupt, "catalog table {table} holds a row whose table_id is no table's");
            }
        }
        Ok(())
    }

    /// Each broken invariant, for up to 100 rows.
    pub async fn faults(&mut self) -> Result<Vec<Error>> {
        self.begin_read().await?;
        let mut faults = self.senseless_numbers().await?;
        // A handle's own definitions may be older than the damage.
        let newest = self.probe(None).await?.newest.id;
        let definitions = self.definitions(newest).await?;
        faults.extend(definitions.tables().filter_map(|table| table.check_readable().err()));
        faults.extend(definitions.faults);
        for (table, key, rest, fault) in CHECKS {
            let rest = format!("t {} LIMIT 100", rest.replace('@', self.schema()));
            for row in self.select(&format!("CAST({key} AS VARCHAR)"), table, &rest, &[]).await?.iter() {
                let value = row.get::<Option<String>>(0)?.unwrap_or_default();
                faults.push(error!(Corrupt, "catalog table {table}: {key} {value} {fault}"));
            }
        }
        for (tag, snapshot) in self.snapshot_tags().await? {
            if self.snapshot(snapshot).await?.is_none() {
                faults.push(error!(Corrupt, "tag {tag:?} names snapshot {snapshot}, which has expired"));
            }
        }
        for name in self.unlisted_inlined_tables().await? {
            faults.push(error!(
                Corrupt,
                "catalog table ducklake_inlined_data_tables: {name} has rows, and is not listed"
            ));
        }
        self.end().await;
        Ok(faults)
    }

    /// Of the present tables' inlined tables, those whose rows no read would find.
    async fn unlisted_inlined_tables(&mut self) -> Result<Vec<String>> {
        let mut names: BTreeSet<String> =
            self.query(self.catalog.driver.tables_query(), &[]).await?.map(|row| row.get(0))?;
        for row in self.select("table_name", "ducklake_inlined_data_tables", "", &[]).await?.iter() {
            names.remove(&row.get::<String>(0)?);
        }
        let live: BTreeSet<i64> = self
            .select("table_id", "ducklake_table", "WHERE end_snapshot IS NULL", &[])
            .await?
            .map(|row| row.get(0))?;
        let owner = |name: &str| name.strip_prefix("ducklake_inlined_data_")?.split_once('_')?.0.parse().ok();
        names.retain(|name| owner(name).is_some_and(|table| live.contains(&table)));
        let mut unlisted = Vec::new();
        for name in names {
            unlisted.extend(self.has_any(&name, "LIMIT 1", &[]).await?.then_some(name));
        }
        Ok(unlisted)
    }
}
