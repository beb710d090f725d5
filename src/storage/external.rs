//! Parquet files that someone else wrote: finding them, and what their footers say.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, TimeUnit};
use arrow::datatypes::{FieldRef, Fields};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{ColumnOrder, SortOrder};
use parquet::file::metadata::ParquetMetaData;

use super::{Storage, local_path};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::format::coerce::{self, Coercion};
use crate::format::files::{FileFormat, Object, StoredPath};
use crate::format::stats::ColumnStats;
use crate::format::types::LeafType;

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// A file that is not in the lake, with its footer.
pub struct Footer {
    pub object: Object,
    pub rows: u64,
    /// As the Parquet reader gives them.
    pub fields: Fields,
    metadata: Arc<ParquetMetaData>,
}

/// Which of a folder's files are meant.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub what: &'static str,
    pub by_name: fn(&str) -> bool,
}

impl Wanted {
    pub const PARQUET: Self = Self { what: "Parquet file", by_name: |name| name.ends_with(".parquet") };
}

fn absolute(text: String) -> StoredPath {
    StoredPath { text, is_relative: false }
}

impl Storage {
    /// The whole paths, in order, of a file, of the wanted files under a folder, or of those that match a pattern.
    pub async fn find_files(&self, given: &str, wanted: Wanted) -> Result<Vec<String>> {
        let mut found = match local_path(given)? {
            Some(path) => tokio::task::spawn_blocking(move || find_local(&path.to_string_lossy())).await??,
            None => self.find_in_store(given).await?,
        };
        let folder = local_path(given)?
            .map_or(given.trim_end_matches('/').to_owned(), |path| path.to_string_lossy().into_owned());
        found.retain(|path| {
            let within = path.strip_prefix(&folder).filter(|rest| rest.starts_with(std::path::is_separator));
            within.is_none_or(|within| !is_hidden(within) && (wanted.by_name)(within))
        });
        if found.is_empty() {
            bail!(NotFound, "there is no {} at {given}", wanted.what);
        }
        found.sort_unstable();
        Ok(found)
    }

    async fn find_in_store(&self, given: &str) -> Result<Vec<String>> {
        let (folder, pattern) = match given.find(WILDCARDS) {
            Some(wild) => (given[..wild].rsplit_once('/').map_or("", |(folder, _)| folder), given.to_owned()),
            None => (given.trim_end_matches('/'), in_folder(given)),
        };
        let (address, pattern) =
            (self.locate(&absolute(folder.to_owned()))?, glob::Pattern::new(&pattern).map_err(bad_pattern)?);
        if folder == given && address.store.head(&address.path).await.is_ok() {
            return Ok(vec![given.to_owned()]);
        }
        let origin = super::split_origin(folder).0;
        let listed: Vec<_> = address
            .store
            .list(Some(&address.path))
            .map_ok(|object| format!("{origin}/{}", object.location))
            .try_collect()
            .await?;
        let options = glob::MatchOptions { require_literal_separator: true, ..Default::default() };
        Ok(listed.into_iter().filter(|path| pattern.matches_with(path, options)).collect())
    }

    pub async fn read_footer(&self, path: String) -> Result<Footer> {
        let path = absolute(path);
        let address = self.locate(&path)?;
        let read = async {
            let size = address.store.head(&address.path).await?.size;
            let object = Object { path, size, footer_size: None, format: FileFormat::Parquet, key: None };
            let reader = self.reader(&StoredPath::relative(""), &object, 0)?;
            let (metadata, footer_size) = reader.load_footer().await.map(|(footer, size)| (Arc::new(footer), size))?;
            reader.remember(&metadata);
            let file = metadata.file_metadata();
            let (rows, fields) = (file.num_rows().cast_unsigned(), fields_as_read(file.schema_descr())?);
            Ok(Footer { object: Object { footer_size: Some(footer_size), ..object }, rows, fields, metadata })
        };
        // The file is the caller's input, and no part of the lake yet.
        let as_input =
            |error: Error| if error.kind() == ErrorKind::Corrupt { error.with_kind(ErrorKind::Invalid) } else { error };
        read.await.map_err(|error| address.blame(as_input(error)))
    }
}

/// Spark's 96-bit timestamps are read as microseconds.
pub fn fields_as_read(schema: &parquet::schema::types::SchemaDescriptor) -> Result<Fields> {
    let as_read = |(field, stored): (&FieldRef, &parquet::schema::types::TypePtr)| match field.data_type() {
        DataType::Timestamp(..)
            if stored.is_primitive() && stored.get_physical_type() == parquet::basic::Type::INT96 =>
        {
            Arc::new((**field).clone().with_data_type(DataType::Timestamp(TimeUnit::Microsecond, None)))
        }
        _ => field.clone(),
    };
    Ok(parquet_to_arrow_schema(schema, None)?
        .fields
        .iter()
        .zip(schema.root_schema().get_fields())
        .map(as_read)
        .collect())
}

/// Spark and Hive keep unfinished work under names that begin with an underscore or a dot.
fn is_hidden(within_folder: &str) -> bool {
    within_folder.split('/').any(|part| part.starts_with(['_', '.']) && !part.contains('='))
}

fn in_folder(folder: &str) -> String {
    format!("{}/**/*", glob::Pattern::escape(folder.trim_end_matches('/')))
}

fn bad_pattern(cause: glob::PatternError) -> Error {
    Error::wrap(ErrorKind::Invalid, cause)
}

fn find_local(path: &str) -> Result<Vec<String>> {
    let pattern = match std::fs::metadata(path) {
        Ok(found) if found.is_dir() => in_folder(path),
        Ok(_) => return Ok(vec![path.to_owned()]),
        Err(_) => path.to_owned(),
    };
    let found: Vec<_> = glob::glob(&pattern)
        .map_err(bad_pattern)?
        .collect::<Result<_, _>>()
        .map_err(|cause| Error::wrap(ErrorKind::Unavailable, cause))?;
    Ok(found.into_iter().filter(|path| path.is_file()).map(|path| path.to_string_lossy().into_owned()).collect())
}

impl Footer {
    /// The bytes that a Parquet column takes.
    pub fn column_size(&self, leaf: usize) -> u64 {
        self.metadata.row_groups().iter().map(|group| group.column(leaf).compressed_size().cast_unsigned()).sum()
    }

    /// What the footer says of a Parquet column, read as `field`, in terms of type `ty`. `None` unless
    /// it has the counts of every row group.
    pub fn column_stats(&self, leaf: usize, field: &FieldRef, ty: LeafType) -> Option<ColumnStats> {
        let mut stats = ColumnStats { may_hide_nan: ty.is_float(), ..ColumnStats::default() };
        let mut with_values = Vec::new();
        for group in self.metadata.row_groups() {
            let nulls = group.column(leaf).statistics()?.null_count_opt()?;
            let values = group.column(leaf).num_values().cast_unsigned().checked_sub(nulls)?;
            (stats.null_count, stats.value_count) = (stats.null_count + nulls, stats.value_count + values);
            with_values.extend((values > 0).then_some(group));
        }
        let file = self.metadata.file_metadata();
        // Old writers compared everything as signed, which suits only signed numbers.
        let is_ordered = match file.column_order(leaf) {
            ColumnOrder::TYPE_DEFINED_ORDER(order) => order != SortOrder::UNDEFINED,
            _ => field.data_type().is_signed_integer(),
        };
        let converter = StatisticsConverter::from_column_index(leaf, field, file.schema_descr()).ok()?;
        let typed = |bounds: ArrayRef| {
            coerce::array(&bounds, ty, Coercion::Stored).ok().filter(|bounds| bounds.null_count() == 0)
        };
        let [mins, maxes] = [converter.row_group_mins(with_values.clone()), converter.row_group_maxes(with_values)]
            .map(|bounds| typed(bounds.ok()?));
        if let (Some(mins), Some(maxes), true) = (mins, maxes, is_ordered) {
            let (mut low, high) = (ColumnStats::of(&mins, ty), ColumnStats::of(&maxes, ty));
            low.merge(high);
            stats.bounds = low.bounds.filter(|_| !low.contains_nan);
        }
        Some(stats)
    }
}
