//! Taking the files of another format's table as those of a new table.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::{AdoptOptions, Adopted, TableFormat};
use crate::commit::Origin;
use crate::engine::{AddFiles, Engine, Transaction, describe_file};
use crate::error::{Error, Result, bail};
use crate::format::column::{self, Column, ColumnType, Container};
use crate::format::files::NewFile;
use crate::format::ids::ColumnId;
use crate::format::layout::Layout;
use crate::format::mapping::constant_name;
use crate::format::names::TableName;
use crate::format::partition::{PartitionKey, Spec};
use crate::format::reshape::{FieldIds, children};
use crate::format::table::Table;
use crate::format::value::Value;
use crate::storage::Footer;

/// How many files are copied, or footers read, at a time.
const READERS: usize = 8;

/// One version of a foreign table. Its column ids are its own.
#[derive(Default)]
pub struct Source {
    pub columns: Vec<Column>,
    pub places: HashMap<ColumnId, ColumnLocator>,
    pub keys: Vec<PartitionKey>,
    pub files: Vec<SourceFile>,
    pub warnings: Vec<String>,
}

/// How a column is found in a file: by id if both have one, and otherwise by any of some names.
#[derive(Default, Clone)]
pub struct ColumnLocator {
    pub id: Option<ColumnId>,
    pub names: Vec<String>,
}

pub struct SourceFile {
    pub path: String,
    pub deleted: RoaringTreemap,
    /// What the metadata says of the columns that the file may lack.
    pub constants: BTreeMap<ColumnId, Value<'static>>,
}

#[tracing::instrument(skip(engine, location))]
pub fn adopt<'a>(
    engine: &'a Engine,
    format: TableFormat,
    location: &'a str,
    name: &'a TableName,
    options: &'a AdoptOptions,
) -> BoxFuture<'a, Result<Adopted>> {
    Box::pin(async move {
        let codec = format.codec()?;
        engine.committer()?;
        if engine.is_confined() {
            bail!(Denied, "a table's metadata can name any file, so a confined lake adopts none");
        }
        let source = codec.read(engine, location).await;
        let mut source = source.map_err(|error| error.of_input().context(format_args!("{format} table {location}")))?;
        let mut transaction = engine.begin(Origin::Sql).await?;
        let work = register(&mut transaction, name, &mut source, options).await;
        let ((files, rows), snapshot) = transaction.finish(work).await?;
        Ok(Adopted { snapshot, files, rows, warnings: source.warnings })
    })
}

async fn register(
    transaction: &mut Transaction,
    name: &TableName,
    source: &mut Source,
    options: &AdoptOptions,
) -> Result<(u64, u64)> {
    let fresh = transaction.create_table(name, source.columns.clone())?;
    let theirs = column::flatten(&source.columns).into_iter().map(|(column, _)| column.id);
    let ids: HashMap<_, _> = fresh.layout.all().map(|column| column.id).zip(theirs).collect();
    let key = |key: &PartitionKey| {
        let column = fresh.columns().iter().find(|column| ids.get(&column.id) == Some(&key.column))?;
        key.transform
            .applies_to(&column.ty)
            .then(|| PartitionKey { column: column.id, transform: key.transform.clone() })
    };
    let keys: Vec<_> = source.keys.iter().filter_map(key).collect();
    let partitioning = (!keys.is_empty()).then(|| Spec { id: transaction.new_id(), keys });
    let table = transaction.alter_table(&fresh, Table { partitioning, ..Table::clone(&fresh) })?;

    let (engine, files) = (transaction.engine.clone(), std::mem::take(&mut source.files));
    let matching = Matching { table: &table, ids: &ids, places: &source.places };
    transaction.check_can_add(&table)?;
    let staged = transaction.destination(&table).site()?.staged.clone();
    let reads = files.into_iter().map(|mut file| {
        let (storage, matching, staged, original) = (engine.storage(), &matching, &staged, file.path.clone());
        async move {
            let mut footer = storage.read_footer(original.clone()).await?;
            let mut path = footer.object.path.clone();
            if !options.share_files {
                let folders = valued_folders(&original);
                let (within, copy) = storage.new_file((&matching.table.directory, &folders), "", staged).await?;
                storage
                    .locate(&footer.object.path)?
                    .copy_to(footer.object.size, &copy, folders.matches('/').count())
                    .await?;
                (path, file.path, footer.object.path.text) = (within, copy.full.to_string(), copy.full.to_string());
            }
            let mut described =
                matching.describe(&file, &footer).map_err(|error| error.context(format_args!("file {original}")))?;
            described.object.path = path;
            Ok::<_, Error>((described, file.deleted))
        }
    });
    let files: Vec<_> = stream::iter(Vec::from_iter(reads)).buffered(READERS).try_collect().await?;
    if files.iter().any(|(file, _)| file.mapping.as_ref().is_some_and(|mapping| mapping.has_constants())) {
        let warning = "no folder's name gives some partition values beyond doubt, so DuckDB cannot read those files until they are compacted";
        source.warnings.push(warning.into());
    }
    transaction.add_foreign_files(&table, files).await
}

/// Those of a path's folders that have the form `name=value`, from which other engines take a partition's values.
fn valued_folders(path: &str) -> String {
    path.split_inclusive('/').filter(|part| part.ends_with('/') && part.contains('=')).collect()
}

struct Matching<'a> {
    table: &'a Arc<Table>,
    /// The source's id for each of ours.
    ids: &'a HashMap<ColumnId, ColumnId>,
    places: &'a HashMap<ColumnId, ColumnLocator>,
}

impl Matching<'_> {
    fn place(&self, column: &Column) -> Option<&ColumnLocator> {
        self.places.get(self.ids.get(&column.id)?)
    }

    /// Gives columns the names that a file has for them, and one that it cannot have where it lacks them.
    fn rename(&self, columns: &mut [Column], fields: &[FieldRef], container: Container) {
        let own = FieldIds::of_file(fields);
        let has_ids = own.has_any();
        for (index, column) in columns.iter_mut().enumerate() {
            let field = match self.place(column) {
                _ if container != Container::Struct => fields.get(index),
                Some(ColumnLocator { id: Some(id), .. }) if has_ids => {
                    own.find(*id).and_then(|(index, _)| fields.get(index))
                }
                Some(ColumnLocator { names, .. }) => {
                    fields.iter().find(|field| names.iter().any(|name| name.eq_ignore_ascii_case(field.name())))
                }
                None => None,
            };
            if container == Container::Struct {
                column.name = field.map_or_else(|| format!("\0{}", column.id), |field| field.name().clone());
            }
            if let (Some(field), ColumnType::Nested(container, within)) = (field, &mut column.ty) {
                self.rename(within, children(field), *container);
            }
        }
    }

    fn describe(&self, file: &SourceFile, footer: &Footer) -> Result<NewFile> {
        let has_ids = FieldIds::of_file(&footer.fields).has_any();
        if !has_ids && self.places.values().all(|place| place.names.is_empty()) {
            bail!(Unsupported, "it has no field ids, and its table has no name mapping");
        }
        let mut columns = self.table.columns().to_vec();
        self.rename(&mut columns, &footer.fields, Container::Struct);
        let folder = |renamed: &Column| {
            let column = self.table.layout.column(renamed.id)?;
            Some(constant_name(&file.path, column, file.constants.get(self.ids.get(&column.id)?)?))
        };
        let as_stored = Table { layout: Layout::new(columns), ..Table::clone(self.table) };
        let rules = AddFiles { allow_missing: true, ignore_extra_columns: true, hive_partitioning: true };
        Ok(NewFile { layout: self.table.layout.clone(), ..describe_file(&as_stored, footer, rules, &folder)? })
    }
}
