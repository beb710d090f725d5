//! Data files and delete files.

use std::collections::HashMap;

use super::VISIBLE;
use super::definitions::path;
use crate::catalog::batch::{Param, row};
use crate::catalog::rows::{Cell, MOST_COUNT, Row};
use crate::catalog::{Batch, CatalogConnection};
use crate::error::{Result, error};
use crate::format::files::{DataFile, DeleteFile, FileFormat, FileKey, NewFile, Object, StoredPath};
use crate::format::ids::{FileId, Lifetime, SnapshotId, TableId};
use crate::format::snapshot::Snapshot;

const OBJECT: &str = "path, path_is_relative, file_size_bytes, footer_size, encryption_key";

/// As [`path`], for a file, which must have one.
pub(super) fn file_path(row: Row<'_>, index: usize) -> Result<StoredPath> {
    row.get::<String>(index).and_then(|_| path(row, index))
}

/// Reads the [`OBJECT`] columns, followed by the file's format.
fn object(row: Row<'_>) -> Result<Object> {
    let format = match row.cell(5) {
        Cell::Null | Cell::Bytes(b"parquet") => FileFormat::Parquet,
        Cell::Bytes(b"puffin") => FileFormat::Puffin,
        _ => FileFormat::Unknown,
    };
    let key = row.get::<Option<String>>(4)?.filter(|key| !key.is_empty()).map(|key| FileKey(key.into()));
    Ok(Object { path: file_path(row, 0)?, size: row.get(2)?, footer_size: row.get(3)?, format, key })
}

/// Picks the files that have not ended by snapshot `$2`, and those of which that cannot be told.
const NOT_ENDED: &str = "(end_snapshot IS NULL OR end_snapshot > $2 OR end_snapshot < begin_snapshot)";

/// Which of a table's data files a query is about.
#[derive(Clone, Copy)]
pub enum Among<'a> {
    All,
    From(FileId),
    Only(&'a [FileId]),
}

impl Among<'_> {
    /// The end of a condition, and its parameters. The first two are the table and a snapshot.
    fn sql(self, table: TableId, since: SnapshotId) -> (String, Vec<Param>) {
        let params = vec![table.into(), since.into()];
        match self {
            Self::All => (String::new(), params),
            Self::From(first) => ("AND data_file_id >= $3".to_owned(), [params, vec![first.into()]].concat()),
            Self::Only(ids) => (
                format!("AND data_file_id IN ({})", Vec::from_iter(ids.iter().map(ToString::to_string)).join(", ")),
                params,
            ),
        }
    }
}

/// How many files of one kind a table has, and their bytes.
#[derive(Debug, Clone, Copy, Default)]
pub struct FileTotals {
    pub count: i64,
    pub bytes: i64,
}

/// A data file or delete file of any table and any snapshot.
pub struct ListedFile {
    pub table: TableId,
    /// Its own id, or that of the file that it deletes from.
    pub data_file: FileId,
    pub directory: StoredPath,
    pub object: Object,
}

impl ListedFile {
    /// From the data path.
    pub fn path(&self) -> StoredPath {
        self.directory.join(&self.object.path)
    }
}

/// A written file with the place that a commit gave it.
#[derive(Debug, Clone)]
pub struct NewDataFile {
    pub file: DataFile,
    pub written: NewFile,
    pub mapping_id: Option<FileId>,
}

impl CatalogConnection {
    /// A table's data files that have not ended by `since`, each with its end.
    pub async fn data_files(
        &mut self,
        table: TableId,
        (since, head): (SnapshotId, Snapshot),
        among: Among<'_>,
    ) -> Result<Vec<(DataFile, SnapshotId)>> {
        let newest = head.id;
        let columns = format!(
            "{OBJECT}, file_format, data_file_id, begin_snapshot, end_snapshot, record_count, row_id_start, partial_max, \
             mapping_id, partition_id"
        );
        let (among, params) = among.sql(table, since);
        let rest = format!("WHERE table_id = $1 AND {NOT_ENDED} {among} ORDER BY data_file_id");
        let rows = self.select(&columns, "ducklake_data_file", &rest, &params).await?;
        let partitioned = rows.iter().filter(|row| row.cell(13) != Cell::Null);
        let specs: Vec<_> = partitioned.filter_map(|row| row.get(6).ok().zip(row.get(13).ok())).collect();
        let mut partitions = self.partitions(table, &specs).await?;
        let is_mapped = rows.iter().any(|row| row.cell(12) != Cell::Null);
        let mappings = if is_mapped { self.mappings(table).await? } else { HashMap::new() };
        let mapping = |id: FileId| {
            mappings.get(&id).cloned().ok_or_else(|| {
                error!(Corrupt, "catalog table ducklake_name_mapping lacks mapping {id} of table {table}")
            })
        };
        rows.map(|row| {
            let id = row.up_to(6, head.next_file_id - 1)?;
            let file = DataFile {
                id,
                object: object(row)?,
                begin: row.up_to(7, newest)?,
                record_count: row.get(9)?,
                row_id_start: row.up_to(10, MOST_COUNT)?,
                partial_max: row.up_to(11, newest)?,
                partition: partitions.remove(&id),
                mapping: row.get::<Option<FileId>>(12)?.map(mapping).transpose()?,
            };
            Ok((file, row.end(8, newest)?))
        })
    }

    /// Whether the catalog has more than so many data files of a table.
    pub async fn has_files_past(&mut self, table: TableId, count: u64) -> Result<bool> {
        let rest = "WHERE table_id = $1 LIMIT 1 OFFSET $2";
        self.has_any("ducklake_data_file", rest, &[table.into(), count.into()]).await
    }

    /// A table's delete files that have not ended by `since`.
    pub async fn delete_files(
        &mut self,
        table: TableId,
        since: SnapshotId,
        head: Snapshot,
        among: Among<'_>,
    ) -> Result<Vec<DeleteFile>> {
        let columns =
            format!("{OBJECT}, format, delete_file_id, data_file_id, begin_snapshot, end_snapshot, delete_count");
        let (among, params) = among.sql(table, since);
        let rest = &format!("WHERE table_id = $1 AND {NOT_ENDED} {among} ORDER BY delete_file_id");
        self.select(&columns, "ducklake_delete_file", rest, &params).await?.map(|row| {
            Ok(DeleteFile {
                id: row.get(6)?,
                data_file: row.up_to(7, head.next_file_id - 1)?,
                object: object(row)?,
                lifetime: Lifetime { begin: row.up_to(8, head.id)?, end: row.end(9, head.id)? },
                delete_count: row.get(10)?,
            })
        })
    }

    /// A table's data files that have ended since a snapshot, each with its end.
    pub async fn files_ended_after(
        &mut self,
        table: TableId,
        after: SnapshotId,
        newest: SnapshotId,
    ) -> Result<Vec<(FileId, SnapshotId)>> {
        let rest = "WHERE table_id = $1 AND end_snapshot IS NOT NULL AND end_snapshot > $2";
        let columns = "data_file_id, begin_snapshot, end_snapshot";
        let rows = self.select(columns, "ducklake_data_file", rest, &[table.into(), after.into()]).await?;
        rows.map(|row| Ok((row.get(0)?, row.end(2, newest)?)))
    }

    /// A table's data files that have been given a delete file since a snapshot.
    pub async fn files_deleted_from_after(&mut self, table: TableId, after: Snapshot) -> Result<Vec<FileId>> {
        // The sum keeps the table's index from being chosen over the range of ids.
        let rest = "WHERE delete_file_id >= $1 AND table_id + 0 = $2";
        let params = [after.next_file_id.into(), table.into()];
        self.select("data_file_id", "ducklake_delete_file", rest, &params).await?.map(|row| row.get(0))
    }

    /// For each table, its data files and its delete files at a snapshot.
    pub async fn file_totals(&mut self, at: SnapshotId) -> Result<HashMap<TableId, [FileTotals; 2]>> {
        let live = format!("SELECT data_file_id FROM {}.ducklake_data_file WHERE {VISIBLE}", self.schema());
        let kinds =
            [("ducklake_data_file", String::new()), ("ducklake_delete_file", format!("AND data_file_id IN ({live})"))];
        let mut totals: HashMap<TableId, [FileTotals; 2]> = HashMap::new();
        for (index, (table, also)) in kinds.into_iter().enumerate() {
            let rest = format!("WHERE {VISIBLE} {also} GROUP BY table_id");
            let rows = self
                .select("table_id, count(*), CAST(sum(file_size_bytes) AS BIGINT)", table, &rest, &[at.into()])
                .await?;
            for row in rows.iter() {
                totals.entry(row.get(0)?).or_default()[index] = FileTotals { count: row.get(1)?, bytes: row.get(2)? };
            }
        }
        Ok(totals)
    }

    /// The files of a table that the catalog has lost are left out.
    pub async fn listed_files(&mut self) -> Result<Vec<ListedFile>> {
        let mut listed = Vec::new();
        for (kind, format) in [("ducklake_data_file", "file_format"), ("ducklake_delete_file", "format")] {
            let rows = self.select(&format!("{OBJECT}, {format}, table_id, data_file_id"), kind, "", &[]).await?;
            for (table, files) in rows.group(|row| Ok((row.get::<TableId>(6)?, (object(row)?, row.get(7)?))))? {
                let Some(directory) = self.directory(table).await? else { continue };
                let listing =
                    |(object, data_file)| ListedFile { table, data_file, directory: directory.clone(), object };
                listed.extend(files.into_iter().map(listing));
            }
        }
        Ok(listed)
    }

    /// The paths of all data files that are stored as absolute, whichever snapshots see them.
    pub async fn absolute_paths(&mut self) -> Result<Vec<String>> {
        self.select("path", "ducklake_data_file", "WHERE NOT path_is_relative", &[]).await?.map(|row| row.get(0))
    }

    /// The table and path of the newest live data file that is stored by a relative path.
    pub async fn newest_relative_file(&mut self) -> Result<Option<(TableId, StoredPath)>> {
        let rest = "WHERE end_snapshot IS NULL AND path_is_relative ORDER BY data_file_id DESC LIMIT 1";
        let rows = self.select("path, path_is_relative, table_id", "ducklake_data_file", rest, &[]).await?;
        rows.first().map(|row| Ok((row.get(2)?, path(row, 0)?))).transpose()
    }
}

impl Batch {
    /// Adds a data file with the statistics of the table's columns in it.
    pub fn add_data_file(&mut self, table: TableId, NewDataFile { file, written, mapping_id }: &NewDataFile) {
        self.push(row!(Insert "ducklake_data_file" {
            Set data_file_id: BigInt = file.id,
            Set table_id: BigInt = table,
            Set begin_snapshot: BigInt = file.begin,
            Set path: Text = &file.object.path.text,
            Set path_is_relative: Boolean = file.object.path.is_relative,
            Set file_format: Text = "parquet",
            Set record_count: BigInt = file.record_count,
            Set file_size_bytes: BigInt = file.object.size,
            Set footer_size: BigInt = file.object.footer_size,
            Set row_id_start: BigInt = file.row_id_start,
            Set partial_max: BigInt = file.partial_max,
            Set partition_id: BigInt = file.partition.as_ref().map(|partition| partition.spec),
            Set encryption_key: Text = file.object.key.as_ref().map(|key| &*key.0),
            Set mapping_id: BigInt = *mapping_id,
        }));
        file.partition.iter().for_each(|partition| self.add_partition_values(table, file.id, partition));
        for (column, ty, stats) in written.leaves() {
            let stored = stats.for_file(ty);
            self.push(row!(Insert "ducklake_file_column_stats" {
                Set data_file_id: BigInt = file.id,
                Set table_id: BigInt = table,
                Set column_id: BigInt = column,
                Set column_size_bytes: BigInt = written.sizes.get(&column).copied().unwrap_or(0),
                Set value_count: BigInt = stats.value_count,
                Set null_count: BigInt = stored.null_count,
                Set min_value: Text = stored.min,
                Set max_value: Text = stored.max,
                Set contains_nan: Boolean = stored.contains_nan,
            }));
        }
    }

    /// `partial_max` is the last snapshot in a file that records when each row was deleted.
    pub fn add_delete_file(&mut self, table: TableId, file: &DeleteFile, partial_max: Option<SnapshotId>) {
        self.push(row!(Insert "ducklake_delete_file" {
            Set delete_file_id: BigInt = file.id,
            Set table_id: BigInt = table,
            Set begin_snapshot: BigInt = file.lifetime.begin,
            Set data_file_id: BigInt = file.data_file,
            Set path: Text = &file.object.path.text,
            Set path_is_relative: Boolean = file.object.path.is_relative,
            Set format: Text = "parquet",
            Set delete_count: BigInt = file.delete_count,
            Set file_size_bytes: BigInt = file.object.size,
            Set footer_size: BigInt = file.object.footer_size,
            Set partial_max: BigInt = partial_max,
            Set encryption_key: Text = file.object.key.as_ref().map(|key| &*key.0),
        }));
    }

    pub fn end_data_file(&mut self, id: FileId, at: SnapshotId) {
        self.push(row!(Update "ducklake_data_file" { Equal data_file_id: BigInt = id, Set end_snapshot: BigInt = at }));
    }

    pub fn end_delete_file(&mut self, id: FileId, at: SnapshotId) {
        self.push(
            row!(Update "ducklake_delete_file" { Equal delete_file_id: BigInt = id, Set end_snapshot: BigInt = at }),
        );
    }
}
