//! Our own tables of exports: their versions, and the data files that those need.

use std::collections::{BTreeMap, HashSet};

use crate::catalog::batch::row;
use crate::catalog::{Batch, CatalogConnection};
use crate::error::Result;
use crate::format::ids::{FileId, TableId};

/// A table, and the name of the format that it is exported as.
pub type ExportId = (TableId, &'static str);

const OF_ONE: &str = "WHERE table_id = $1 AND format = $2";

impl CatalogConnection {
    /// Each exported table with its format. A lake that was only ever opened read-only has none.
    pub async fn exports(&mut self) -> Result<Vec<(TableId, String)>> {
        if !self.has_table("rowlake_export").await? {
            return Ok(Vec::new());
        }
        let rows = self.select("DISTINCT table_id, format", "rowlake_export", "", &[]).await?;
        rows.map(|row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The details of each retained version.
    pub async fn export_versions(&mut self, (table, format): ExportId) -> Result<BTreeMap<i64, String>> {
        let rows = self.select("version, details", "rowlake_export", OF_ONE, &[table.into(), format.into()]).await?;
        rows.map(|row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The details of each file in the newest version.
    pub async fn exported_files(&mut self, (table, format): ExportId) -> Result<BTreeMap<FileId, String>> {
        let (rest, params) = (format!("{OF_ONE} AND end_version IS NULL"), [table.into(), format.into()]);
        let rows = self.select("data_file_id, details", "rowlake_export_file", &rest, &params).await?;
        rows.map(|row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The last parts of the paths of the files that any retained version has.
    pub async fn exported_file_names(&mut self) -> Result<HashSet<String>> {
        if !self.has_table("rowlake_export_file").await? {
            return Ok(HashSet::new());
        }
        self.select("file_name", "rowlake_export_file", "", &[]).await?.map(|row| row.get(0))
    }

    /// The ids, from one on, of a table's data files in all of history.
    pub async fn data_file_ids(&mut self, table: TableId, first: FileId) -> Result<HashSet<FileId>> {
        let (rest, params) = ("WHERE table_id = $1 AND data_file_id >= $2", [table.into(), first.into()]);
        self.select("data_file_id", "ducklake_data_file", rest, &params).await?.map(|row| row.get(0))
    }

    /// Whether any snapshot has a table.
    pub async fn has_had_table(&mut self, table: TableId) -> Result<bool> {
        self.has_any("ducklake_table", "WHERE table_id = $1", &[table.into()]).await
    }
}

impl Batch {
    pub fn add_export_version(&mut self, (table, format): ExportId, version: i64, details: &str) {
        self.push(row!(Insert "rowlake_export" {
            Set table_id: BigInt = table,
            Set format: Text = format,
            Set version: BigInt = version,
            Set details: Text = details,
        }));
    }

    pub fn add_exported_file(&mut self, (table, format): ExportId, version: i64, file: (FileId, &str), details: &str) {
        self.push(row!(Insert "rowlake_export_file" {
            Set table_id: BigInt = table,
            Set format: Text = format,
            Set data_file_id: BigInt = file.0,
            Set begin_version: BigInt = version,
            Set file_name: Text = file.1,
            Set details: Text = details,
        }));
    }

    pub fn end_exported_file(&mut self, (table, format): ExportId, version: i64, file: FileId, begin: i64) {
        self.push(row!(Update "rowlake_export_file" {
            Equal table_id: BigInt = table,
            Equal format: Text = format,
            Equal data_file_id: BigInt = file,
            Equal begin_version: BigInt = begin,
            Set end_version: BigInt = version,
        }));
    }

    /// Removes the versions before one, and the files that only they had.
    pub fn trim_export(&mut self, (table, format): ExportId, oldest: i64) {
        self.push(row!(Delete "rowlake_export" {
            Equal table_id: BigInt = table,
            Equal format: Text = format,
            AtMost version: BigInt = oldest - 1,
        }));
        self.push(row!(Delete "rowlake_export_file" {
            Equal table_id: BigInt = table,
            Equal format: Text = format,
            AtMost end_version: BigInt = oldest,
        }));
    }

    pub fn remove_export(&mut self, (table, format): ExportId) {
        for rows in ["rowlake_export", "rowlake_export_file"] {
            self.push(row!(Delete rows { Equal table_id: BigInt = table, Equal format: Text = format }));
        }
    }
}
