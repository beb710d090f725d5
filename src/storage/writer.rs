//! Streaming rows into Parquet files.
//!
//! Rows are cut into row groups, which are encoded in parallel and appended in order. So a write
//! makes one file until that is full, keeps its row order, and holds only a few row groups at once.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use object_store::buffered::BufWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use tokio::io::AsyncWriteExt;
use tokio::task::JoinHandle;

use super::{Address, Staged, Storage};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::arrays;
use crate::format::coerce::{self, Coercion};
use crate::format::files::{NewFile, Object, StoredPath};
use crate::format::options::Options;
use crate::format::stats::ColumnStats;
use crate::format::table::{Column, Layout, Table};

/// The most row groups that one write encodes at a time.
const MOST_ENCODERS: usize = 8;

/// How a table's files are written.
#[derive(Debug, Clone)]
pub struct WriteSettings {
    properties: WriterProperties,
    group_rows: usize,
    group_bytes: usize,
    file_bytes: usize,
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
        let version = match options.of::<String>(table, "parquet_version")?.as_deref() {
            Some("V2") => WriterVersion::PARQUET_2_0,
            _ => WriterVersion::PARQUET_1_0,
        };
        let file_bytes: usize = options.of(table, "target_file_size")?.unwrap_or(512 << 20);
        // A file ends with a row group, so a small target needs small row groups.
        let group_bytes = file_bytes.saturating_mul(2).clamp(64 << 10, 64 << 20);
        Ok(Self {
            properties: WriterProperties::builder().set_compression(compression).set_writer_version(version).build(),
            group_rows: options.of(table, "parquet_row_group_size")?.unwrap_or(122_880).max(1),
            group_bytes: options.of(table, "parquet_row_group_size_bytes")?.unwrap_or(group_bytes),
            file_bytes,
        })
    }
}

/// Turns rows of one layout into the columns of a row group.
struct Encoder {
    layout: Arc<Layout>,
    schema: SchemaRef,
    factory: ArrowRowGroupWriterFactory,
}

struct RowGroup {
    rows: usize,
    columns: Vec<(ArrowColumnChunk, ColumnStats)>,
}

/// A Parquet writer into memory. The Parquet schema is the only one stored, as in DuckDB's files.
fn parquet_writer(
    schema: &SchemaRef,
    settings: &WriteSettings,
) -> Result<(SerializedFileWriter<Vec<u8>>, ArrowRowGroupWriterFactory)> {
    let options = ArrowWriterOptions::new().with_properties(settings.properties.clone()).with_skip_arrow_metadata(true);
    Ok(ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?.into_serialized_writer()?)
}

impl Encoder {
    fn new(layout: Arc<Layout>, settings: &WriteSettings) -> Result<Self> {
        let field = |column: &Column| {
            let mut field = column.ty.in_parquet().field(&column.name, true);
            field.metadata_mut().insert(PARQUET_FIELD_ID_META_KEY.to_owned(), column.id.to_string());
            field
        };
        let schema = Arc::new(Schema::new(layout.columns.iter().map(field).collect::<Vec<_>>()));
        Ok(Self { factory: parquet_writer(&schema, settings)?.1, layout, schema })
    }

    fn encode(&self, batches: &[RecordBatch]) -> Result<RowGroup> {
        let mut columns = Vec::new();
        for (index, mut writer) in self.factory.create_column_writers(0)?.into_iter().enumerate() {
            let ty = self.layout.columns[index].ty;
            let mut stats = ColumnStats::default();
            for batch in batches {
                let mut array = batch.column(index).clone();
                stats.merge(ColumnStats::of(&array, ty));
                if ty.in_parquet() != ty {
                    array = coerce::array(&array, ty.in_parquet(), Coercion::Lossless)?;
                }
                compute_leaves(self.schema.field(index), &array)?.iter().try_for_each(|leaf| writer.write(leaf))?;
            }
            let mut chunk = writer.close()?;
            // Parquet's bounds leave NaN out, and DuckDB would skip the row group by them.
            if stats.contains_nan {
                let closed = chunk.close_mut();
                closed.metadata = closed.metadata.clone().into_builder().clear_statistics().build()?;
                closed.column_index = None;
            }
            columns.push((chunk, stats));
        }
        Ok(RowGroup { rows: batches.iter().map(RecordBatch::num_rows).sum(), columns })
    }
}

/// A file that is being uploaded.
struct OpenFile {
    address: Address,
    parquet: SerializedFileWriter<Vec<u8>>,
    upload: BufWriter,
    described: NewFile,
}

impl OpenFile {
    async fn append(&mut self, group: RowGroup) -> Result<()> {
        let mut writer = self.parquet.next_row_group()?;
        for ((chunk, stats), (total, size)) in group.columns.into_iter().zip(&mut self.described.columns) {
            *size += chunk.close().metadata.compressed_size().cast_unsigned();
            total.merge(stats);
            chunk.append_to_row_group(&mut writer)?;
        }
        writer.close()?;
        self.described.record_count += group.rows as u64;
        let encoded = std::mem::take(self.parquet.inner_mut());
        Ok(self.upload.put(encoded.into()).await?)
    }

    async fn finish(mut self) -> Result<NewFile> {
        self.parquet.finish()?;
        let end = std::mem::take(self.parquet.inner_mut());
        let footer_size = end.last_chunk::<8>().map(|[a, b, c, d, ..]| u32::from_le_bytes([*a, *b, *c, *d]).into());
        self.described.object =
            Object { size: self.parquet.bytes_written() as u64, footer_size, ..self.described.object };
        self.upload.put(end.into()).await?;
        self.upload.shutdown().await.map_err(|error| Error::wrap(ErrorKind::Unavailable, error))?;
        self.address.sync().await?;
        Ok(self.described)
    }
}

/// Writes rows of one layout into a table's folder.
pub struct FileWriter<'a> {
    storage: &'a Storage,
    directory: &'a StoredPath,
    settings: WriteSettings,
    staged: Staged,
    suffix: &'static str,
    encoder: Arc<Encoder>,
    /// The row group being gathered, with its rows and bytes.
    group: (Vec<RecordBatch>, usize, usize),
    encoding: VecDeque<JoinHandle<Result<RowGroup>>>,
    open: Option<OpenFile>,
    files: Vec<NewFile>,
}

/// Parts of an unfinished upload would otherwise stay in the store.
impl Drop for FileWriter<'_> {
    fn drop(&mut self) {
        if let (Some(mut unfinished), Ok(runtime)) = (self.open.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { unfinished.upload.abort().await });
        }
    }
}

impl<'a> FileWriter<'a> {
    pub fn new(
        storage: &'a Storage,
        directory: &'a StoredPath,
        layout: Arc<Layout>,
        settings: WriteSettings,
        staged: &Staged,
    ) -> Result<Self> {
        Ok(Self {
            storage,
            directory,
            encoder: Arc::new(Encoder::new(layout, &settings)?),
            settings,
            staged: staged.clone(),
            suffix: "",
            group: Default::default(),
            encoding: VecDeque::new(),
            open: None,
            files: Vec::new(),
        })
    }

    /// A delete file has its own kind of name, and is never split.
    pub(super) fn for_deletes(mut self) -> Self {
        (self.suffix, self.settings.file_bytes) = ("-delete", usize::MAX);
        self
    }

    pub async fn write(&mut self, mut batch: RecordBatch) -> Result<()> {
        let row_bytes = arrays::value_bytes(&batch).div_ceil(batch.num_rows().max(1)).max(1);
        while batch.num_rows() > 0 {
            let (group, rows, bytes) = &mut self.group;
            let room = (self.settings.group_rows - *rows)
                .min(self.settings.group_bytes.saturating_sub(*bytes) / row_bytes + 1);
            let taken = room.min(batch.num_rows());
            group.push(batch.slice(0, taken));
            (*rows, *bytes) = (*rows + taken, *bytes + taken * row_bytes);
            batch = batch.slice(taken, batch.num_rows() - taken);
            if taken == room {
                self.drain(std::thread::available_parallelism().map_or(1, usize::from).min(MOST_ENCODERS) - 1).await?;
                self.encode_group();
            }
        }
        Ok(())
    }

    /// The durable files, in the order of their rows.
    pub async fn finish(mut self) -> Result<Vec<NewFile>> {
        self.encode_group();
        self.drain(0).await?;
        self.finish_file().await?;
        Ok(std::mem::take(&mut self.files))
    }

    fn encode_group(&mut self) {
        let (encoder, (group, ..)) = (self.encoder.clone(), std::mem::take(&mut self.group));
        if !group.is_empty() {
            self.encoding.push_back(tokio::task::spawn_blocking(move || encoder.encode(&group)));
        }
    }

    /// Appends encoded row groups until no more than `left` are still being encoded.
    async fn drain(&mut self, left: usize) -> Result<()> {
        while self.encoding.len() > left
            && let Some(encoded) = self.encoding.pop_front()
        {
            let group = encoded.await??;
            let file = match self.open.take() {
                Some(file) => file,
                None => self.start_file()?,
            };
            let file = self.open.insert(file);
            file.append(group).await.map_err(|error| file.address.blame(error))?;
            if file.parquet.bytes_written() >= self.settings.file_bytes {
                self.finish_file().await?;
            }
        }
        Ok(())
    }

    fn start_file(&mut self) -> Result<OpenFile> {
        let path = StoredPath::relative(format!("ducklake-{}{}.parquet", uuid::Uuid::now_v7(), self.suffix));
        let address = self.storage.locate(&self.directory.join(&path))?;
        self.staged.add(address.clone());
        let layout = self.encoder.layout.clone();
        Ok(OpenFile {
            parquet: parquet_writer(&self.encoder.schema, &self.settings)?.0,
            upload: BufWriter::new(address.store.clone(), address.path.clone()).with_max_concurrency(4),
            address,
            described: NewFile {
                object: Object { path, size: 0, footer_size: None, unsupported: None },
                record_count: 0,
                columns: vec![Default::default(); layout.columns.len()],
                layout,
            },
        })
    }

    async fn finish_file(&mut self) -> Result<()> {
        if let Some(file) = self.open.take() {
            let address = file.address.clone();
            self.files.push(file.finish().await.map_err(|error| address.blame(error))?);
        }
        Ok(())
    }
}
