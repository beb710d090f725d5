//! The next version of an export: the table's files at a snapshot, against those of the last version.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::Array;
use futures::{StreamExt, TryStreamExt, stream};

use super::fit::{self, Stored};
use super::folder::Folder;
use super::record::{Deletes, Entry, ExportSchema, ExportVersion};
use super::{TableFormat, partitions};
use crate::engine::Scan;
use crate::error::{Result, error};
use crate::format::column::Column;
use crate::format::files::DataFile;
use crate::format::ids::FileId;
use crate::format::names::fold;
use crate::format::snapshot::Instant;
use crate::format::types::LeafType;
use crate::format::value::Value;
use crate::state::StatsArrays;

/// How many files are read at a time.
const READERS: usize = 16;
/// The most files in a part.
const PART_FILES: usize = 256;

pub struct Draft<'a> {
    pub format: TableFormat,
    pub scan: &'a Scan,
    pub folder: &'a Folder<'a>,
    pub version: i64,
    /// The first version that stays.
    pub oldest: i64,
    pub time: Instant,
    pub previous: Option<&'a ExportVersion>,
    pub shape: ExportSchema,
    /// In order of id.
    pub files: Vec<(&'a DataFile, Entry)>,
    /// The last version's entries that this one lacks or replaces.
    pub ended: BTreeMap<FileId, Entry>,
    pub warnings: Vec<String>,
}

/// What the catalog knows of a column in a file.
pub struct Known<'a> {
    pub column: &'a Column,
    pub ty: LeafType,
    pub nulls: Option<u64>,
    pub min: Option<Value<'static>>,
    pub max: Option<Value<'static>>,
}

impl<'a> Draft<'a> {
    /// Takes the last version's entries, and writes the deletes that have changed. Nothing is written if it is refused.
    pub async fn fill(&mut self, mut earlier: BTreeMap<FileId, Entry>) -> Result<()> {
        let mut files = Vec::new();
        for file in Vec::from_iter(self.scan.data.files_at(self.scan.snapshot)) {
            // A flush can write a file of ended rows alone, whose columns then do not matter.
            if earlier.contains_key(&file.id) || self.scan.hidden_rows(file).await?.len() < file.record_count {
                files.push(file);
            }
        }
        files.sort_unstable_by_key(|file| file.id);
        let has_ids = self.settle_shape(&files, &earlier).await?;
        let mut sizes = BTreeMap::<u32, usize>::new();
        files
            .iter()
            .filter_map(|file| earlier.get(&file.id))
            .for_each(|kept| *sizes.entry(kept.part).or_default() += 1);
        let mut open = sizes.pop_last().unwrap_or_default();
        for file in files {
            let old = earlier.remove(&file.id);
            if let Some(same) = old.as_ref().filter(|old| old.stamp == Some(self.stamp(file))) {
                self.files.push((file, same.clone()));
                continue;
            }
            self.ended.extend(old.clone().map(|old| (file.id, old)));
            let hidden = self.scan.hidden_rows(file).await?;
            if hidden.len() == file.record_count {
                continue;
            }
            let (added, part) = old.as_ref().map(|old| (old.added, old.part)).unwrap_or_else(|| {
                open = if open.1 < PART_FILES { (open.0, open.1 + 1) } else { (open.0 + 1, 1) };
                (self.version, open.0)
            });
            let (path, count, mut deletes) = (self.path_of(file), hidden.len(), None);
            if count > 0 {
                let (codec, target) = (self.format.codec()?, path.clone());
                let (name, bytes) = tokio::task::spawn_blocking(move || codec.deletes(&target, hidden)).await??;
                deletes = Some(Deletes { name: name.clone(), size: bytes.len() as u64, count });
                self.folder.put(&name, bytes).await?;
            }
            let stamp = self.sees_all_of(file).await?.then(|| self.stamp(file));
            let has_ids = has_ids.get(&file.id) == Some(&true);
            self.files.push((file, Entry { path, added, begin: self.version, part, has_ids, stamp, deletes }));
        }
        self.ended.append(&mut earlier);
        Ok(())
    }

    fn path_of(&self, file: &DataFile) -> String {
        self.scan.engine.storage().full_path(&self.scan.table.directory.join(&file.object.path))
    }

    fn stamp(&self, file: &DataFile) -> String {
        let Some(deletes) = self.scan.data.deletes(file.id) else { return "[] 0".into() };
        let filed: Vec<_> = deletes.delete_files_at(self.scan.snapshot).map(|file| file.id.0).collect();
        format!("{filed:?} {}", deletes.inlined_at(self.scan.snapshot).count())
    }

    /// Whether neither a file nor its delete files hold anything of a later snapshot.
    async fn sees_all_of(&self, file: &DataFile) -> Result<bool> {
        let Scan { engine, table, data, snapshot, .. } = self.scan;
        let filed: Vec<_> =
            data.deletes(file.id).into_iter().flat_map(|deletes| deletes.delete_files_at(*snapshot)).collect();
        for delete_file in filed {
            let row_snapshots = engine.storage().deletions(&table.directory, delete_file, file).await?;
            if row_snapshots.within((std::ops::Bound::Excluded(*snapshot), std::ops::Bound::Unbounded)).next().is_some()
            {
                return Ok(false);
            }
        }
        Ok(!file.reaches_past(*snapshot))
    }

    async fn footers(&self, files: Vec<&'a DataFile>) -> Result<Vec<Stored<'a>>> {
        let reads = files.into_iter().map(|file| async move {
            let fields = self.scan.engine.storage().fields_of(&self.scan.table.directory, file).await?;
            Ok(Stored::new(&self.scan.table, file, fields))
        });
        stream::iter(Vec::from_iter(reads)).buffered(READERS).try_collect().await
    }

    /// Checks the new files, and the others if they are to be read in another way. Says which have field ids.
    async fn settle_shape(
        &mut self,
        files: &[&'a DataFile],
        earlier: &BTreeMap<FileId, Entry>,
    ) -> Result<BTreeMap<FileId, bool>> {
        let (table, old) = (&self.scan.table, self.previous.map(|version| version.shape.clone()).unwrap_or_default());
        let (kept, new): (Vec<_>, Vec<_>) = files.iter().copied().partition(|file| earlier.contains_key(&file.id));
        let mut stored = self.footers(new.clone()).await?;
        let mut has_ids: BTreeMap<_, _> =
            new.iter().map(|file| file.id).zip(stored.iter().map(Stored::has_ids)).collect();
        has_ids.extend(kept.iter().filter_map(|file| Some((file.id, earlier.get(&file.id)?.has_ids))));
        let mut shape = ExportSchema {
            types: table.layout.all().map(|column| (column.id.0, column.ty.catalog_name())).collect(),
            names: table.layout.all().map(|column| (column.id.0, column.name.clone())).collect(),
            stored_names: old.stored_names.clone(),
            goes_by_name: has_ids.values().any(|has_ids| !has_ids),
            keys: partitions::keys(self.format, table, files),
        };
        if (&shape.types, shape.goes_by_name, &shape.keys) != (&old.types, old.goes_by_name, &old.keys) {
            stored.splice(..0, self.footers(kept).await?);
        }
        stored.sort_by_key(Stored::has_ids);
        // Iceberg's one name mapping serves the earlier snapshots too, so there a dropped column keeps its name.
        let dropped = old
            .stored_names
            .iter()
            .filter(|(id, _)| self.format == TableFormat::Iceberg && old.goes_by_name && !shape.types.contains_key(id));
        let dropped: BTreeSet<_> = dropped.map(|(_, name)| fold(name)).collect();
        fit::name_columns(table, &stored, &dropped, &mut shape.stored_names)?;
        let mut misnamed = BTreeSet::new();
        for file in &stored {
            misnamed.extend(file.check(self.format, table, &shape, &dropped)?);
            tokio::task::consume_budget().await;
        }
        // That reader also looks for a partition's value under the column's present name.
        let renamed_keys =
            shape.keys.iter().filter(|key| shape.names.get(&key.column) != shape.stored_names.get(&key.column));
        misnamed.extend(renamed_keys.filter_map(|key| shape.names.get(&key.column).cloned()));
        let warning =
            |name| format!("column {name:?} needs a reader that goes by field id, and DuckDB's for Delta goes by name");
        self.warnings.extend(misnamed.into_iter().filter(|_| self.format == TableFormat::Delta).map(warning));
        self.shape = shape;
        Ok(has_ids)
    }

    /// Whether every file has to be listed again, since its partition or its bounds are spelled otherwise.
    pub fn lists_all(&self) -> bool {
        let is_retyped =
            |old: &ExportSchema| old.types.iter().any(|(id, ty)| self.shape.types.get(id).is_some_and(|now| now != ty));
        self.previous.is_none_or(|previous| previous.shape.keys != self.shape.keys || is_retyped(&previous.shape))
    }

    pub fn new_entries(&self) -> impl Iterator<Item = &(&'a DataFile, Entry)> {
        self.files.iter().filter(|(_, entry)| entry.begin == self.version)
    }

    pub fn has_changes(&self) -> bool {
        self.previous.is_none_or(|previous| previous.shape != self.shape)
            || !self.ended.is_empty()
            || self.new_entries().next().is_some()
    }

    /// For each of some files, which are in order of id, the statistics of the table's top-level columns.
    pub async fn statistics(&self, files: &[&(&DataFile, Entry)]) -> Result<Vec<Vec<Known<'a>>>> {
        let (table, mut all) = (&self.scan.table, Vec::from_iter(files.iter().map(|_| Vec::new())));
        let Some((first, last)) = files.first().zip(files.last()) else { return Ok(all) };
        for column in table.columns() {
            let Some(ty) = column.ty.leaf().filter(|ty| ty.has_bounds()) else { continue };
            let mut connection = self.scan.engine.state().catalog.connection().await?;
            let stored = BTreeMap::from_iter(connection.file_stats(table.id, column.id, first.0.id..=last.0.id).await?);
            let arrays = StatsArrays::new(ty, &Vec::from_iter(files.iter().map(|(file, _)| stored.get(&file.id))))?;
            for (index, (known, (file, _))) in all.iter_mut().zip(files).enumerate() {
                let [min, max] = [&arrays.min, &arrays.max]
                    .map(|bounds| column.ty.value_at(bounds as &dyn Array, index).map(Value::into_owned));
                known.push(Known {
                    column,
                    ty,
                    nulls: stored.get(&file.id).and_then(|stats| stats.null_count),
                    min,
                    max,
                });
            }
        }
        Ok(all)
    }

    /// The value of each of the shape's keys in a file, with its column.
    pub fn partition_of(&self, file: &DataFile) -> Result<Vec<(&'a Column, LeafType, Option<Value<'static>>)>> {
        let table = &self.scan.table;
        let of_key = |key: &partitions::PartitionField| {
            key.column(table).zip(key.value(table, file)).map(|((column, ty), value)| (column, ty, value))
        };
        self.shape
            .keys
            .iter()
            .map(of_key)
            .collect::<Option<_>>()
            .ok_or_else(|| error!(Internal, "a file has no partition"))
    }

    pub fn stored_name<'b>(&'b self, column: &'b Column) -> &'b str {
        self.shape.stored_names.get(&column.id.0).unwrap_or(&column.name)
    }
}
