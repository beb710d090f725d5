//! A whole catalog as writes that make it again, in either kind of database.

use super::batch::{Action, Batch, Field, Kind, Param, Role, Write};
use super::rows::Row;
use super::setup::{FORMAT_TABLES, SCHEMA_TYPES};
use super::{Catalog, Link, ListedFile};
use crate::error::{Result, bail};
use crate::format::files::StoredPath;
use crate::format::ids::{SnapshotId, TableId};
use crate::format::names::quote;
use crate::format::snapshot::{Instant, Snapshot};

/// The rows of a catalog at one moment.
pub struct Dump {
    pub(super) rows: Batch,
    /// Whether no data file has two live delete files.
    pub(super) one_delete_file: bool,
    pub snapshot: SnapshotId,
    /// Each file, with the path from the copy's data path at which the rows expect it.
    pub files: Vec<(ListedFile, StoredPath)>,
}

/// The format's tables with their columns, read from their definition.
pub(super) fn format_tables() -> impl Iterator<Item = (&'static str, Vec<Field>)> {
    let field = |declaration: &'static str| {
        let mut words = declaration.split_whitespace();
        let (name, kind) = (words.next()?.into(), words.next()?);
        Some(Field {
            name,
            kind: SCHEMA_TYPES.iter().find(|known| known.0 == kind).map_or(Kind::Text, |known| known.1),
            role: Role::Set,
        })
    };
    FORMAT_TABLES.split("CREATE TABLE ").skip(1).filter_map(move |definition| {
        let (name, rest) = definition.split_once(" (")?;
        Some((name, rest.split_once(");")?.0.split(',').filter_map(field).collect()))
    })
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

impl Link {
    /// The link must be in a read transaction. What waits for deletion is left out, and so is the data path.
    pub async fn dump(&mut self, target: &Catalog) -> Result<Dump> {
        let (snapshot, mut rows) = (self.probe(None).await?.newest, Batch::default());
        for (table, fields) in format_tables() {
            let rest = match table {
                "ducklake_files_scheduled_for_deletion" | "ducklake_inlined_data_tables" => continue,
                "ducklake_metadata" => "WHERE key <> 'data_path'",
                _ => "",
            };
            let write = self.dump_table(table, fields, rest).await?;
            rows.writes.extend((!write.values.is_empty()).then_some(write));
        }
        for table in self
            .select("DISTINCT table_id", "ducklake_table", "", &[])
            .await?
            .map::<TableId, Vec<_>>(|row| row.get(0))?
        {
            self.dump_inlined(table, snapshot, target, &mut rows).await?;
        }
        self.snapshot_tags().await?.iter().for_each(|(name, snapshot)| rows.add_snapshot_tag(name, *snapshot));
        self.producers().await?.iter().for_each(|(name, position)| rows.put_producer(name, *position));

        let mut files = Vec::new();
        for file in self.listed_files().await? {
            let own =
                if file.path.is_relative { file.path.clone() } else { StoredPath::relative(taken_in(&file.path.text)) };
            let copy = file.directory.join(&own);
            if !copy.is_relative || copy.text.split('/').any(|part| part == "..") {
                bail!(Unsupported, "file {} is in a table whose folder is outside the data path", copy.text);
            }
            files.push((file, copy));
        }
        Ok(Dump { rows, one_delete_file: !self.has_doubled_delete_files().await?, snapshot: snapshot.id, files })
    }

    async fn dump_table(&mut self, table: &'static str, fields: Vec<Field>, rest: &str) -> Result<Write> {
        let selected = |field: &Field| match quote(&field.name) {
            name if field.kind.is_spelled() => format!("CAST({name} AS VARCHAR) AS {name}"),
            name => name,
        };
        let found = self.select(&fields.iter().map(selected).collect::<Vec<_>>().join(", "), table, rest, &[]).await?;
        // `path_is_relative` follows `path`.
        let path = fields.iter().position(|field| field.name == "path" && table.ends_with("_file"));
        let mut values = Vec::with_capacity(found.len() * fields.len());
        for row in found.iter() {
            let mut cells = fields
                .iter()
                .enumerate()
                .map(|(index, field)| value(row, index, field.kind))
                .collect::<Result<Vec<_>>>()?;
            if let Some([Param::Text(path), is_relative @ Param::Int(0), ..]) = path.map(|index| &mut cells[index..]) {
                (*path, *is_relative) = (taken_in(path), true.into());
            }
            values.extend(cells);
        }
        Ok(Write { action: Action::Insert, table: table.into(), fields: fields.into(), values })
    }

    async fn dump_inlined(
        &mut self,
        table: TableId,
        head: Snapshot,
        target: &Catalog,
        batch: &mut Batch,
    ) -> Result<()> {
        for source in self.inlined_tables(table).await? {
            let parts = self.inlined_rows(&source, None, head.id).await?;
            if target.can_inline(&source.layout) {
                batch.create_inlined_table(target, table, &source);
            } else if !parts.is_empty() {
                let names = self
                    .select(
                        "table_name",
                        "ducklake_table",
                        "WHERE table_id = $1 ORDER BY begin_snapshot DESC",
                        &[table.into()],
                    )
                    .await?;
                let name = names.first().map(|row| row.get::<String>(0)).transpose()?.unwrap_or_default();
                bail!(
                    Unsupported,
                    "catalog {} cannot hold the inlined rows of table {name}; flush them, and take the backup again",
                    target.location()
                );
            }
            parts.iter().for_each(|rows| batch.add_inlined_rows(rows));
        }
        let deletions = self.inlined_deletions(table, head).await?;
        if !deletions.is_empty() {
            batch.create_inlined_deletions(table);
        }
        deletions.into_iter().for_each(|(file, deletion)| batch.add_inlined_deletion(table, file, deletion));
        Ok(())
    }
}
