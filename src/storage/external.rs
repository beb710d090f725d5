//! Parquet files that someone else wrote, and what their footers say.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, FieldRef, Fields, TimeUnit};
use object_store::ObjectStoreExt;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type;
use parquet::basic::{ColumnOrder, SortOrder};
use parquet::file::metadata::ParquetMetaData;

use super::Storage;
use crate::error::{Error, Result};
use crate::format::coerce::{self, Coercion};
use crate::format::files::{FileFormat, Object, StoredPath};
use crate::format::stats::ColumnStats;
use crate::format::types::LeafType;

/// A file that is not in the lake, with its footer.
pub struct Footer {
    pub object: Object,
    pub rows: u64,
    /// As the Parquet reader gives them.
    pub fields: Fields,
    metadata: Arc<ParquetMetaData>,
}

impl Storage {
    pub async fn read_footer(&self, path: String) -> Result<Footer> {
        let path = StoredPath { text: path, is_relative: false };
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
        read.await.map_err(|error: Error| address.blame(error.of_input()))
    }
}

/// Spark's 96-bit timestamps are read as microseconds, at any depth.
pub fn fields_as_read(schema: &parquet::schema::types::SchemaDescriptor) -> Result<Fields> {
    let mut leaves = schema.columns().iter().map(|leaf| leaf.physical_type());
    Ok(parquet_to_arrow_schema(schema, None)?.fields.iter().map(|field| as_read(field, &mut leaves)).collect())
}

/// Takes the types of the field's leaves from `stored`.
fn as_read(field: &FieldRef, stored: &mut dyn Iterator<Item = Type>) -> FieldRef {
    let ty = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| as_read(field, stored)).collect()),
        DataType::List(item) => DataType::List(as_read(item, stored)),
        DataType::Map(entries, is_sorted) => DataType::Map(as_read(entries, stored), *is_sorted),
        _ if stored.next() == Some(Type::INT96) => DataType::Timestamp(TimeUnit::Microsecond, None),
        _ => return field.clone(),
    };
    Arc::new((**field).clone().with_data_type(ty))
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
