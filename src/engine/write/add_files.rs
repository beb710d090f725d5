//! Registering Parquet files as a table's, where they are and as they are.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::{DataType, FieldRef};
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::destination::Partitioner;
use crate::catalog::NewDataFile;
use crate::commit::{Change, NewRows, Removal};
use crate::engine::Transaction;
use crate::engine::read::scan::{Output, Scan};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::column::{Column, ColumnType, Container};
use crate::format::files::{Deletion, NewFile, ROW_ID, SNAPSHOT_ID, StoredPath};
use crate::format::ids::{FileId, PROVISIONAL, SnapshotId};
use crate::format::layout::Layout;
use crate::format::mapping::{MappedName, NameMapping};
use crate::format::options::ENCRYPTED;
use crate::format::partition::{Partition, folder_values};
use crate::format::reshape::children;
use crate::format::stats::ColumnStats;
use crate::format::table::Table;
use crate::format::types::LeafType;
use crate::format::variant;
use crate::state::{Effect, TableState};
use crate::storage::{Dating, Footer, Wanted};

/// How many footers are read at a time.
const READERS: usize = 16;

/// How closely added files have to match their table.
#[derive(Debug, Clone, Copy)]
pub struct AddFiles {
    /// A column that a file lacks reads as its initial default.
    pub allow_missing: bool,
    pub ignore_extra_columns: bool,
    /// A column that a file lacks may come from a folder `name=value` in its path.
    pub hive_partitioning: bool,
}

impl Transaction {
    /// Adds the files that each of `patterns` finds, and returns their rows' number. All fit, or none is added.
    pub async fn add_files(&mut self, table: &Arc<Table>, patterns: &[String], rules: AddFiles) -> Result<u64> {
        self.check_can_add(table)?;
        let mut paths = Vec::new();
        for pattern in patterns {
            paths.extend(self.engine.find_files(pattern, Wanted::PARQUET).await?);
        }
        self.claim_paths(table, &paths).await?;
        let (this, storage) = (&*self, self.engine.storage());
        let describe = |path: String| async move {
            let footer = storage.read_footer(path.clone()).await?;
            let folder = |column: &Column| {
                let mut names = folder_values(&footer.object.path.text).map(|(name, _)| name);
                names.find(|name| name.eq_ignore_ascii_case(&column.name)).map(str::to_owned)
            };
            let described = async { this.check_rows(table, describe_file(table, &footer, rules, &folder)?).await };
            described.await.map_err(|error: Error| error.context(format_args!("file {path}")))
        };
        let files: Vec<NewFile> = stream::iter(paths).map(describe).buffered(READERS).try_collect().await?;
        let files = files.into_iter().filter(|file| file.record_count > 0);
        let files: Vec<_> = files.map(|file| NewRows::File(file, None)).collect();
        let (parts, count) = (files.len(), self.add_rows(table, files));
        self.check_keys(table, parts).await.map(|()| count)
    }

    /// Adds files that another format's table has, each without some rows. Returns the files and the rows that are left.
    pub async fn add_foreign_files(
        &mut self,
        table: &Arc<Table>,
        files: Vec<(NewFile, RoaringTreemap)>,
    ) -> Result<(u64, u64)> {
        self.check_can_add(table)?;
        let shared = files.iter().map(|(file, _)| &file.object.path).filter(|path| !path.is_relative);
        let (engine, paths) = (self.engine.clone(), Vec::from_iter(shared.map(|path| path.text.clone())));
        self.claim_paths(table, &paths).await?;
        let find_own = move || paths.into_iter().find(|path| engine.storage().is_within(path).unwrap_or(true));
        if let Some(path) = tokio::task::spawn_blocking(find_own).await? {
            bail!(Invalid, "file {path} is within the lake's data path, where cleanup would delete it");
        }
        let (unpartitioned, mut added, mut count) =
            (Table { partitioning: None, ..Table::clone(table) }, Vec::new(), 0);
        for (file, deleted) in files {
            let path = file.object.path.clone();
            if let Some(position) = deleted.max().filter(|position| *position >= file.record_count) {
                bail!(
                    Invalid,
                    "file {} has {} rows, but row {position} of it is deleted",
                    path.text,
                    file.record_count
                );
            }
            if deleted.len() == file.record_count {
                continue;
            }
            count += file.record_count - deleted.len();
            // A file from before the present partitioning is in none of its partitions.
            let file = match self.check_rows(table, file.clone()).await {
                Err(error) if error.kind() == ErrorKind::Invalid => self.check_rows(&unpartitioned, file).await,
                checked => checked,
            };
            let file = file.map_err(|error| error.context(format_args!("file {}", path.text)))?;
            let mut removal = None;
            if !deleted.is_empty() {
                let deletions =
                    deleted.clone().into_iter().map(|position| Deletion { position, snapshot: SnapshotId::NEVER });
                let written = self.destination(table).write_deletions(&path, deletions, Dating::WholeFile).await?;
                removal = Some(Removal::DeleteFile(Arc::new(deleted), written));
            }
            added.push(NewRows::File(file, removal));
        }
        let files = added.len() as u64;
        self.add_rows(table, added);
        Ok((files, count))
    }

    pub fn check_can_add(&self, table: &Table) -> Result<()> {
        self.check_rows_writable(table)?;
        if self.view.options.flag(ENCRYPTED) {
            bail!(Unsupported, "files cannot be added to an encrypted lake as they are; insert their rows");
        }
        Ok(())
    }

    /// Refuses a file that the lake has already: its rows would double, and cleaning up after one of
    /// its entries would take it from the other.
    async fn claim_paths(&mut self, table: &Arc<Table>, paths: &[String]) -> Result<()> {
        let mut known: HashSet<_> =
            self.engine.state().catalog.connection().await?.absolute_paths().await?.into_iter().collect();
        known.extend(self.added_paths());
        let root = self.engine.storage().full_path(&StoredPath::relative(""));
        for path in paths {
            let is_own = path.strip_prefix(&root).is_some_and(|rest| StoredPath::relative(rest).is_written_by_a_lake());
            if is_own || !known.insert(path.clone()) {
                bail!(
                    AlreadyExists,
                    "file {path} is in the lake or its history already, or is given twice; add a copy of it"
                );
            }
        }
        self.record(Change::Unlisted(table.clone(), Arc::new(paths.iter().cloned().collect())))
    }

    /// Reads the columns that a footer cannot answer for: those that forbid NULL or have a CHECK, and those that
    /// say which partition the file is in.
    async fn check_rows(&self, table: &Table, mut file: NewFile) -> Result<NewFile> {
        let partitioner = Partitioner::of(table)?;
        let is_unknown =
            |column: &Column| !column.nullable && file.stats.get(&column.id).is_none_or(|stats| stats.null_count > 0);
        let wanted = |index: &usize| {
            is_unknown(&table.columns()[*index])
                || partitioner.columns().any(|key| key.id == table.columns()[*index].id)
        };
        let positions: Vec<_> = (0..table.columns().len()).filter(wanted).collect();
        if positions.is_empty() && table.checks().next().is_none() {
            return Ok(file);
        }
        let (mut data, snapshot) = (TableState::default(), self.view.snapshot.id);
        data.apply(&Effect::AddFile(NewDataFile {
            file: file.placed(FileId(PROVISIONAL), snapshot, Some(0)),
            written: file.clone(),
            mapping_id: None,
        }))?;
        let layout = Layout::new(positions.iter().map(|index| table.columns()[*index].clone()).collect());
        let outputs: Vec<_> = positions.into_iter().map(Output::Column).collect();
        let scan = Scan::new(&self.engine, &table.relaxed(), Arc::new(data), snapshot);
        scan.check_constraints().await?;
        if outputs.is_empty() {
            return Ok(file);
        }
        let mut rows = scan.read(&outputs, &[]).await?;
        let mut found: Option<Partition> = None;
        while let Some(batch) = rows.try_next().await? {
            if let Some((column, _)) = layout
                .columns
                .iter()
                .zip(batch.columns())
                .find(|(column, values)| !column.nullable && values.null_count() > 0)
            {
                return Err(table.null_in(column));
            }
            let keys = partitioner.keys(&layout, &batch)?;
            let runs = if keys.is_empty() { Vec::new() } else { arrow::compute::partition(&keys)?.ranges() };
            for partition in runs.into_iter().filter_map(|run| partitioner.partition(&keys, run.start)) {
                let first = found.get_or_insert_with(|| partition.clone());
                if let Some((column, _)) =
                    partitioner.columns().zip(first.values.iter().zip(&partition.values)).find(|(_, (a, b))| a != b)
                {
                    return Err(table.blame(column, error!(Invalid, "the rows are in more than one partition")));
                }
            }
        }
        for column in layout.columns.iter().filter(|column| !column.nullable) {
            file.stats
                .entry(column.id)
                .or_insert(ColumnStats { value_count: file.record_count, ..ColumnStats::default() });
        }
        Ok(NewFile { partition: found.map(Arc::new), ..file })
    }
}

/// Matches a file's fields to the table's columns, and takes their statistics from its footer. `folder` names
/// the one that has the value of a column which the file lacks.
pub fn describe_file(
    table: &Table,
    footer: &Footer,
    rules: AddFiles,
    folder: &(dyn Fn(&Column) -> Option<String> + Sync),
) -> Result<NewFile> {
    let path = &footer.object.path.text;
    let in_file =
        |column: &Column| footer.fields.iter().position(|field| field.name().eq_ignore_ascii_case(&column.name));
    let folder = |column: &Column| folder(column).filter(|_| rules.hive_partitioning);
    let (in_path, others): (Vec<_>, Vec<_>) =
        table.columns().iter().cloned().partition(|column| in_file(column).is_none() && folder(column).is_some());
    let mut mapping = map_fields(&footer.fields, &others, rules)
        .map_err(|error| error.context(format_args!("table {}", table.name)))?;
    mapping.0.extend(in_path.iter().filter_map(|column| {
        Some(MappedName { name: folder(column)?, column: column.id, in_path: true, within: NameMapping::default() })
    }));

    let mut file = NewFile {
        object: footer.object.clone(),
        record_count: footer.rows,
        layout: table.layout.clone(),
        stats: Default::default(),
        sizes: Default::default(),
        partition: None,
        mapping: None,
    };
    for (column, ty) in table.columns().iter().filter_map(|column| Some((column, column.ty.leaf()?))) {
        let stats = match in_file(column) {
            Some(index) => {
                let leaf = footer.fields[..index].iter().map(leaf_count).sum();
                file.sizes.insert(column.id, footer.column_size(leaf));
                (ty != LeafType::Variant).then(|| footer.column_stats(leaf, &footer.fields[index], ty)).flatten()
            }
            None => {
                let value = mapping
                    .value_in_path(path, column)
                    .unwrap_or_else(|| column.initial_value())
                    .map_err(|error| table.blame(column, error))?;
                let one = ColumnStats::of(&column.ty.repeat(value.as_ref(), 1)?, ty);
                Some(ColumnStats {
                    value_count: one.value_count * footer.rows,
                    null_count: one.null_count * footer.rows,
                    ..one
                })
            }
        };
        file.stats.extend(stats.map(|stats| (column.id, stats)));
    }
    Ok(NewFile { mapping: Some(Arc::new(mapping)), ..file })
}

/// How many Parquet columns a field has.
fn leaf_count(field: &FieldRef) -> usize {
    children(field).iter().map(leaf_count).sum::<usize>().max(1)
}

fn map_fields(fields: &[FieldRef], columns: &[Column], rules: AddFiles) -> Result<NameMapping> {
    let mut mapped: Vec<MappedName> = Vec::new();
    for field in fields {
        match columns.iter().find(|column| column.name.eq_ignore_ascii_case(field.name())) {
            Some(column) if mapped.iter().any(|earlier| earlier.column == column.id) => {
                bail!(Invalid, "column {:?} is in the file twice", column.name)
            }
            Some(column) => mapped.push(
                map_field(field, field.name(), column, rules)
                    .map_err(|error| error.context(format_args!("column {:?}", column.name)))?,
            ),
            None if [ROW_ID.1, SNAPSHOT_ID.1].contains(&field.name().as_str()) => {
                bail!(Invalid, "column {} holds another lake's history; insert the file's rows", field.name())
            }
            None if rules.ignore_extra_columns => {}
            None => bail!(
                Invalid,
                "column {:?} is only in the file; ignore_extra_columns => true leaves it out",
                field.name()
            ),
        }
    }
    match columns.iter().find(|column| mapped.iter().all(|name| name.column != column.id)) {
        Some(missing) if !rules.allow_missing => {
            bail!(Invalid, "column {:?} is not in the file; allow_missing => true accepts that", missing.name)
        }
        _ => Ok(NameMapping(mapped)),
    }
}

fn map_field(field: &FieldRef, name: &str, column: &Column, rules: AddFiles) -> Result<MappedName> {
    let within = match (&column.ty, Container::of_arrow(field.data_type())) {
        _ if field.data_type().is_null() => NameMapping::default(),
        (ColumnType::Leaf(ty), _) if fits(field, *ty) => NameMapping::default(),
        (ColumnType::Nested(Container::Struct, columns), Some((Container::Struct, fields))) => {
            map_fields(fields, columns, rules)?
        }
        (ColumnType::Nested(container, columns), Some((given, fields)))
            if *container == given && fields.len() == columns.len() =>
        {
            let part = |(field, column): (&FieldRef, &Column)| {
                map_field(field, if given == Container::List { "list" } else { &column.name }, column, rules)
            };
            NameMapping(fields.iter().zip(columns).map(part).collect::<Result<_>>()?)
        }
        (ty, _) => {
            let given = ColumnType::from_field(field)
                .filter(|given| given != ty)
                .map_or_else(|| field.data_type().to_string(), |given| given.to_string());
            bail!(Invalid, "the file has type {given}, which does not fit type {ty} without loss")
        }
    };
    Ok(MappedName { name: name.to_owned(), column: column.id, in_path: false, within })
}

fn fits(field: &FieldRef, ty: LeafType) -> bool {
    match (field.data_type(), ty) {
        (given, LeafType::Variant) => variant::is_storage(given),
        (DataType::FixedSizeBinary(12), LeafType::Interval) | (DataType::FixedSizeBinary(_), LeafType::Blob) => true,
        (_, LeafType::Json) => LeafType::from_field(field) == Some(ty),
        (given, _) if *given == ty.arrow() => true,
        // The type that Arrow's nanoseconds make is a coarser one.
        (
            DataType::Time64(arrow::datatypes::TimeUnit::Nanosecond)
            | DataType::Timestamp(arrow::datatypes::TimeUnit::Nanosecond, _),
            _,
        ) => false,
        _ => LeafType::from_field(field).is_some_and(|given| given.widens_to(ty)),
    }
}
