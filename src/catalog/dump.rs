//! Copying a whole catalog into an empty database of either kind, a few rows at a time.
//!
//! The target has the table [`UNFINISHED`] from first to last, and is no lake until that is gone.

use std::sync::Arc;

use super::batch::{Action, Batch, Field, Kind, Param, Role, Write};
use super::rows::{Row, Rows};
use super::setup::{FORMAT_TABLES, MIGRATIONS, SCHEMA_TYPES, UNFINISHED};
use super::{Catalog, CatalogConnection, ListedFile, Setup};
use crate::error::{Result, bail};
use crate::format::files::StoredPath;
use crate::format::ids::{SnapshotId, TableId};
use crate::format::names::quote;
use crate::format::options::Scope;
use crate::format::snapshot::{Instant, Snapshot};

/// Those of our own tables that a copy carries.
const CARRIED: [&str; 3] = ["rowlake_tag", "rowlake_producer", "rowlake_tombstone"];
/// The rows that are read at a time, and the bytes after which the target commits.
const PAGE_ROWS: u64 = 2048;
const BATCH_BYTES: usize = 8 << 20;

/// A copy that has all its rows but the last.
pub struct Dump {
    /// What makes it a lake.
    last: Batch,
    /// Whether no data file has two live delete files.
    one_delete_file: bool,
    pub snapshot: SnapshotId,
    /// Each file, with the path from the copy's data path at which the rows expect it.
    pub files: Vec<(ListedFile, StoredPath)>,
}

/// The tables that a schema file creates, with their columns.
fn tables_of(schema: &'static str) -> impl Iterator<Item = (&'static str, Vec<Field>)> {
    let field = |declaration: &'static str| {
        let mut words = declaration.split_whitespace();
        let (name, kind) = (words.next()?.into(), words.next()?);
        Some(Field {
            name,
            kind: SCHEMA_TYPES.iter().find(|known| known.0 == kind).map_or(Kind::Text, |known| known.1),
            role: Role::Set,
        })
    };
    schema.split("CREATE TABLE ").skip(1).filter_map(move |definition| {
        let (name, rest) = definition.split_once(" (")?;
        let declarations = rest.split_once(");")?.0.split("PRIMARY KEY (").next()?;
        Some((name, declarations.split(',').filter_map(field).collect()))
    })
}

pub(super) fn format_tables() -> impl Iterator<Item = (&'static str, Vec<Field>)> {
    tables_of(FORMAT_TABLES)
}

pub(super) fn all_tables() -> impl Iterator<Item = (&'static str, Vec<Field>)> {
    format_tables().chain(MIGRATIONS.into_iter().flat_map(tables_of))
}

fn value(row: Row<'_>, index: usize, kind: Kind) -> Result<Param> {
    Ok(match kind {
        Kind::BigInt | Kind::Boolean => row.get::<Option<i64>>(index)?.into(),
        Kind::Instant => row.get::<Option<Instant>>(index)?.into(),
        _ => row.get::<Option<String>>(index)?.into(),
    })
}

/// A file from outside goes into its table's folder, and keeps the folders that may give it values.
fn taken_in(path: &str) -> String {
    format!("added/{}", path.replace("://", "/").trim_start_matches('/'))
}

/// Where a copy keeps a file, from its data path.
pub fn place_in_copy(file: &ListedFile) -> Result<StoredPath> {
    let path = &file.object.path;
    let copy =
        file.directory.join(&if path.is_relative { path.clone() } else { StoredPath::relative(taken_in(&path.text)) });
    if !copy.is_relative || copy.text.split('/').any(|part| part == "..") {
        bail!(Unsupported, "file {} is in a table whose folder is outside the data path", copy.text);
    }
    Ok(copy)
}

fn insertion(table: &'static str, fields: &[Field], found: &Rows) -> Result<Write> {
    // `path_is_relative` follows `path`.
    let path = fields.iter().position(|field| field.name == "path" && table.ends_with("_file"));
    let mut values = Vec::with_capacity(found.len() * fields.len());
    for row in found.iter() {
        let cells = fields.iter().enumerate().map(|(index, field)| value(row, index, field.kind));
        let mut cells = cells.collect::<Result<Vec<_>>>()?;
        if let Some([Param::Text(path), is_relative @ Param::Int(0), ..]) = path.map(|index| &mut cells[index..]) {
            (*path, *is_relative) = (taken_in(path), true.into());
        }
        values.extend(cells);
    }
    Ok(Write { action: Action::Insert, table: table.into(), fields: fields.to_vec().into(), values })
}

/// The target, with the rows that wait to be written to it.
struct Target {
    connection: CatalogConnection,
    batch: Batch,
}

impl Target {
    async fn write_if(&mut self, bytes: usize) -> Result<()> {
        if self.batch.bytes() >= bytes {
            self.connection.apply(std::mem::take(&mut self.batch)).await?;
        }
        Ok(())
    }
}

impl CatalogConnection {
    /// The connection must be in a read transaction. What waits for deletion is left out, and so is the data path.
    pub async fn dump(&mut self, catalog: &Arc<Catalog>) -> Result<Dump> {
        let (snapshot, mut last) = (self.probe(None).await?.newest, Batch::default());
        catalog.begin_filling().await?;
        let mut target = Target { connection: catalog.connection().await?, batch: Batch::default() };
        for (table, fields) in all_tables() {
            let selected = |field: &Field| match quote(&field.name) {
                name if field.kind.is_spelled() => format!("CAST({name} AS VARCHAR) AS {name}"),
                name => name,
            };
            let columns = Vec::from_iter(fields.iter().map(selected)).join(", ");
            match table {
                "ducklake_files_scheduled_for_deletion" | "ducklake_inlined_data_tables" => {}
                "ducklake_metadata" => {
                    let rows = self.select(&columns, table, "WHERE key <> 'data_path'", &[]).await?;
                    last.push(insertion(table, &fields, &rows)?);
                }
                "rowlake_meta" if self.has_table(table).await? => {
                    let rows = self.select(&columns, table, super::tables::ONLY_SEQUENCES, &[]).await?;
                    if rows.first().is_some() {
                        last.push(insertion(table, &fields, &rows)?);
                    }
                }
                _ if table.starts_with("rowlake_") && !(CARRIED.contains(&table) && self.has_table(table).await?) => {}
                _ => self.dump_table(table, &columns, &fields, &mut target).await?,
            }
        }
        let tables = self.select("DISTINCT table_id", "ducklake_table", "", &[]).await?;
        for table in tables.map::<TableId, Vec<_>>(|row| row.get(0))? {
            self.dump_inlined(table, snapshot, &mut target).await?;
        }
        target.write_if(0).await?;

        let files = self.listed_files().await?.into_iter().map(|file| place_in_copy(&file).map(|copy| (file, copy)));
        let files = files.collect::<Result<_>>()?;
        Ok(Dump { last, one_delete_file: !self.has_doubled_delete_files().await?, snapshot: snapshot.id, files })
    }

    async fn dump_table(
        &mut self,
        table: &'static str,
        columns: &str,
        fields: &[Field],
        target: &mut Target,
    ) -> Result<()> {
        let mut after = None;
        loop {
            let mut page = Rows::default();
            for sql in self.catalog.driver.page_queries(table, columns, after, PAGE_ROWS) {
                page = self.query(sql, &[]).await?.of(table);
            }
            let Some(last) = page.iter().next_back() else { return Ok(()) };
            after = Some(last.get(fields.len())?);
            target.batch.push(insertion(table, fields, &page)?);
            if page.len() < PAGE_ROWS as usize {
                return Ok(());
            }
            target.write_if(BATCH_BYTES).await?;
        }
    }

    async fn dump_inlined(&mut self, table: TableId, head: Snapshot, target: &mut Target) -> Result<()> {
        let catalog = target.connection.catalog.clone();
        for source in self.inlined_tables(table).await? {
            if catalog.can_inline(&source.layout) {
                target.batch.create_inlined_table(&catalog, table, &source);
            } else if self.has_rows_past(&source, 0).await? {
                let rest = "WHERE table_id = $1 ORDER BY begin_snapshot DESC";
                let names = self.select("table_name", "ducklake_table", rest, &[table.into()]).await?;
                let name = names.first().map(|row| row.get::<String>(0)).transpose()?.unwrap_or_default();
                bail!(
                    Unsupported,
                    "catalog {} cannot hold the inlined rows of table {name}; flush them, and take the backup again",
                    catalog.location()
                );
            }
            let mut next = Some(i64::MIN);
            while let Some(first) = next {
                let parts;
                (parts, next) = self.inlined_page(&source, first, PAGE_ROWS, head.id).await?;
                parts.iter().for_each(|rows| target.batch.add_inlined_rows(rows));
                target.write_if(BATCH_BYTES).await?;
            }
        }
        let deletions = self.inlined_deletions(table, head, None).await?;
        if !deletions.is_empty() {
            target.batch.create_inlined_deletions(table);
        }
        for (file, deletion) in deletions {
            target.batch.add_inlined_deletion(table, file, deletion);
        }
        target.write_if(BATCH_BYTES).await
    }
}

impl Dump {
    /// Stores a backup's checksum of each of its files.
    pub fn add_checksums<'a>(&mut self, checksums: impl Iterator<Item = (&'a StoredPath, u32)>) {
        self.last.add_file_checksums(checksums);
    }

    /// Makes the copy a lake.
    pub async fn finish(mut self, catalog: &Arc<Catalog>, setup: &Setup) -> Result<()> {
        self.last.statements.push(format!("DROP TABLE {UNFINISHED}"));
        self.last.add_option(Scope::Lake, "data_path", &setup.data_path);
        catalog.add_own_tables(&mut self.last, MIGRATIONS.len(), setup, self.one_delete_file);
        catalog.connection().await?.apply(self.last).await
    }
}
