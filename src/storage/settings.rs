//! How a table's files are written, by its options.

use parquet::basic::{BrotliLevel, Compression, Encoding, GzipLevel, Type, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use parquet::schema::types::ColumnDescriptor;

use crate::error::{Result, bail, error};
use crate::format::ids::ColumnId;
use crate::format::layout::Layout;
use crate::format::options::{self, BLOOM_FILTER_COLUMNS, ENCRYPTED, Options};
use crate::format::table::Table;

/// Of the lookups for a value that a row group lacks, the share that its bloom filter lets through.
const FALSE_POSITIVES: f64 = 0.01;
/// A page is the least that is read of a column, so a lookup decodes this many rows.
const PAGE_ROWS: usize = 8192;

#[derive(Debug, Clone)]
pub struct WriteSettings {
    compression: Compression,
    version: WriterVersion,
    /// Whether to keep to the encodings of Parquet's first version.
    is_plain: bool,
    bloom_filters: Vec<ColumnId>,
    pub(super) group_rows: usize,
    pub(super) group_bytes: usize,
    pub(super) encrypted: bool,
    pub file_bytes: usize,
    /// Whether each partition has a folder.
    pub partition_folders: bool,
}

impl WriteSettings {
    pub fn of(table: &Table, options: &Options) -> Result<Self> {
        let level: Option<u32> = options.of(table, "parquet_compression_level")?;
        let compression = match options.of::<String>(table, "parquet_compression")?.as_deref() {
            None | Some("snappy") => Ok(Compression::SNAPPY),
            Some("uncompressed") => Ok(Compression::UNCOMPRESSED),
            Some("lz4" | "lz4_raw") => Ok(Compression::LZ4_RAW),
            Some("gzip") => GzipLevel::try_new(level.unwrap_or(6)).map(Compression::GZIP),
            Some("zstd") => ZstdLevel::try_new(level.unwrap_or(3).cast_signed()).map(Compression::ZSTD),
            Some("brotli") => BrotliLevel::try_new(level.unwrap_or(4)).map(Compression::BROTLI),
            Some(other) => {
                bail!(Unsupported, "table {} asks for the unknown parquet_compression {other:?}", table.name)
            }
        };
        let compression = compression
            .map_err(|cause| error!(Invalid, "parquet_compression_level of table {}: {cause}", table.name))?;
        let asked = options.of::<String>(table, "parquet_version")?;
        let version = match asked.as_deref() {
            Some("V2") => WriterVersion::PARQUET_2_0,
            _ => WriterVersion::PARQUET_1_0,
        };
        let named = options
            .of::<String>(table, BLOOM_FILTER_COLUMNS)?
            .and_then(|names| options::parse_names(&names))
            .unwrap_or_default();
        // A name may be meant for other tables of the lake or the schema.
        let named = named.iter().filter_map(|name| Some(table.columns()[table.find_column(name).ok()?].id));
        let bloom_filters = named.chain(table.key_ids()).collect();
        let file_bytes: usize = options.of(table, "target_file_size")?.unwrap_or(512 << 20);
        // A file ends with a row group, so a small target needs small row groups.
        let group_bytes = file_bytes.saturating_mul(2).clamp(64 << 10, 64 << 20);
        let encrypted = options.flag(ENCRYPTED);
        Ok(Self {
            compression,
            version,
            is_plain: asked.as_deref() == Some("V1"),
            bloom_filters,
            group_rows: options.of(table, "parquet_row_group_size")?.unwrap_or(122_880).max(1),
            group_bytes: options.of(table, "parquet_row_group_size_bytes")?.unwrap_or(group_bytes),
            encrypted,
            file_bytes,
            // A folder's name would give an encrypted value away.
            partition_folders: options.of(table, "hive_file_pattern")?.unwrap_or(!encrypted),
        })
    }

    /// Makes row groups no larger than this.
    pub fn limit_group_bytes(&mut self, bytes: usize) {
        self.group_bytes = self.group_bytes.min(bytes);
    }

    /// The `varied` columns have too many different values for a dictionary.
    pub(super) fn properties(&self, layout: &Layout, varied: &[&ColumnDescriptor]) -> WriterProperties {
        let mut builder = WriterProperties::builder()
            .set_compression(self.compression)
            .set_writer_version(self.version)
            .set_data_page_row_count_limit(PAGE_ROWS);
        for column in varied {
            let encoding = match column.physical_type() {
                Type::INT32 | Type::INT64 if !self.is_plain => Encoding::DELTA_BINARY_PACKED,
                Type::BYTE_ARRAY if !self.is_plain => Encoding::DELTA_LENGTH_BYTE_ARRAY,
                _ => Encoding::PLAIN,
            };
            builder = builder
                .set_column_dictionary_enabled(column.path().clone(), false)
                .set_column_encoding(column.path().clone(), encoding);
        }
        if self.encrypted {
            // Only pages and the footer are encrypted, so there must be nothing else. DuckDB cannot
            // decrypt pages of version 2, and writes none itself.
            return builder
                .set_writer_version(WriterVersion::PARQUET_1_0)
                .set_statistics_enabled(EnabledStatistics::Chunk)
                .set_offset_index_disabled(true)
                .build();
        }
        for column in self.bloom_filters.iter().filter_map(|id| layout.column(*id)) {
            let path = || vec![column.name.clone()].into();
            builder = builder
                .set_column_bloom_filter_fpp(path(), FALSE_POSITIVES)
                .set_column_bloom_filter_max_ndv(path(), self.group_rows.min(1 << 20) as u64);
        }
        builder.build()
    }
}
