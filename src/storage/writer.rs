//! Streaming rows into Parquet files.
//!
//! Rows are cut into row groups, which are encoded in parallel and appended in order. So a write
//! makes one file until that is full, keeps its row order, and holds only a few row groups at once.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use object_store::buffered::BufWriter;
use parquet::file::writer::SerializedFileWriter;
use tokio::io::AsyncWriteExt;
use tokio::task::JoinHandle;

use super::checksums::{self, Checksums};
use super::encode::{Encoder, RowGroup};
use super::schema::Form;
use super::sealed::Sealer;
use super::{Address, Staged, Storage, WriteSettings};
use crate::common::stack;
use crate::error::{Error, ErrorKind, Result, error};
use crate::format::batches;
use crate::format::files::{FileFormat, NewFile, Object, StoredPath};
use crate::format::layout::Layout;
use crate::format::partition::Partition;

/// The most row groups that one write encodes at a time.
static ENCODERS: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(8));

/// The least of a row group that is worth a task of its own.
const BYTES_PER_TASK: usize = 1 << 20;

/// A file that is being uploaded.
struct OpenFile {
    address: Address,
    parquet: SerializedFileWriter<Vec<u8>>,
    sealer: Option<Sealer>,
    checksums: Checksums,
    upload: BufWriter,
    described: NewFile,
}

impl OpenFile {
    async fn append(&mut self, group: RowGroup) -> Result<()> {
        let mut writer = self.parquet.next_row_group()?;
        group.chunks.into_values().try_for_each(|chunk| chunk.append_to_row_group(&mut writer))?;
        writer.close()?;
        let described = &mut self.described;
        described.record_count += group.rows as u64;
        group.stats.into_iter().for_each(|(column, stats)| described.stats.entry(column).or_default().merge(stats));
        group.sizes.into_iter().for_each(|(column, size)| *described.sizes.entry(column).or_default() += size);

        self.parquet.flush().map_err(|error| Error::wrap(ErrorKind::Internal, error))?;
        let mut encoded = std::mem::take(self.parquet.inner_mut());
        if let Some(mut sealer) = self.sealer.take() {
            let (sealed, sealer) = tokio::task::spawn_blocking(move || (sealer.seal_pages(&encoded), sealer)).await?;
            (encoded, self.sealer) = (sealed?, Some(sealer));
        } else if let Some(metadata) = self.parquet.flushed_row_groups().last() {
            // Encryption has a check of its own.
            self.checksums.add(metadata, self.described.object.size, &encoded)?;
        }
        self.put(encoded).await
    }

    async fn put(&mut self, bytes: Vec<u8>) -> Result<()> {
        self.described.object.size += bytes.len() as u64;
        Ok(self.upload.put(bytes.into()).await?)
    }

    async fn finish(mut self) -> Result<NewFile> {
        let entries = std::mem::take(&mut self.checksums).entries(self.described.object.path.file_name());
        entries.for_each(|entry| self.parquet.append_key_value_metadata(entry));
        let footer = self.parquet.finish()?;
        let mut end = match &self.sealer {
            Some(sealer) => sealer.seal_footer(footer)?,
            None => std::mem::take(self.parquet.inner_mut()),
        };
        self.described.object.footer_size =
            end.last_chunk::<8>().map(|[a, b, c, d, ..]| u32::from_le_bytes([*a, *b, *c, *d]).into());
        if let (None, Some(length)) = (&self.sealer, self.described.object.footer_size) {
            let completed = checksums::complete(&mut end, self.described.object.size, length as usize);
            completed.ok_or_else(|| error!(Internal, "the written footer has no place for its checksum"))?;
        }
        self.put(end).await?;
        self.upload.shutdown().await.map_err(|error| Error::wrap(ErrorKind::Unavailable, error))?;
        self.address.sync(self.described.object.path.text.matches('/').count()).await?;
        Ok(self.described)
    }
}

/// Writes rows of one layout into a table's folder.
pub struct FileWriter<'a> {
    storage: &'a Storage,
    directory: &'a StoredPath,
    /// The partition of all the rows, and its folders.
    partition: Option<(Arc<Partition>, String)>,
    settings: WriteSettings,
    staged: Staged,
    suffix: &'static str,
    encoder: Arc<Encoder>,
    /// The row group being gathered, with its rows and bytes.
    group: (Vec<RecordBatch>, usize, usize),
    /// For each row group, the tasks that share its columns.
    encoding: VecDeque<Vec<JoinHandle<Result<RowGroup>>>>,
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
            partition: None,
            encoder: Arc::new(Encoder::new(layout, Form::Usual, &settings)?),
            settings,
            staged: staged.clone(),
            suffix: "",
            group: Default::default(),
            encoding: VecDeque::new(),
            open: None,
            files: Vec::new(),
        })
    }

    /// For rows that are all in one partition, whose files go into `folders`.
    pub fn in_partition(mut self, partition: Arc<Partition>, folders: String) -> Self {
        self.partition = Some((partition, folders));
        self
    }

    /// Makes it write one file, of any size.
    pub fn unsplit(mut self) -> Self {
        self.settings.file_bytes = usize::MAX;
        self
    }

    /// A delete file has its own kind of name, and is never split.
    pub(super) fn for_deletes(mut self) -> Self {
        self.suffix = "-delete";
        self.unsplit()
    }

    /// The batch may have more columns after the layout's.
    pub async fn write(&mut self, mut batch: RecordBatch) -> Result<()> {
        self.choose_form(&batch).await?;
        let row_bytes = batches::value_bytes(&batch).div_ceil(batch.num_rows().max(1)).max(1);
        while batch.num_rows() > 0 {
            let (group, rows, bytes) = &mut self.group;
            let room = (self.settings.group_rows - *rows)
                .min(self.settings.group_bytes.saturating_sub(*bytes) / row_bytes + 1);
            let taken = room.min(batch.num_rows());
            group.push(batch.slice(0, taken));
            (*rows, *bytes) = (*rows + taken, *bytes + taken * row_bytes);
            batch = batch.slice(taken, batch.num_rows() - taken);
            if taken == room {
                self.drain(*ENCODERS - 1).await?;
                self.encode_group(1)?;
            }
        }
        Ok(())
    }

    /// Goes over to spelling values out once a batch needs it, which takes a new file.
    async fn choose_form(&mut self, batch: &RecordBatch) -> Result<()> {
        let layout = self.encoder.layout.clone();
        for (column, array) in layout.columns.iter().zip(batch.columns()) {
            if self.encoder.form == Form::Usual && Form::needed(column, array)? == Form::Spelled {
                self.drain(0).await?;
                self.finish_file().await?;
                self.encoder = Arc::new(Encoder::new(layout.clone(), Form::Spelled, &self.settings)?);
            }
        }
        Ok(())
    }

    /// The durable files, in the order of their rows.
    pub async fn finish(mut self) -> Result<Vec<NewFile>> {
        // No more row groups come to keep the other cores busy.
        let idle = ENCODERS.saturating_sub(self.encoding.len());
        self.encode_group(idle.min(self.group.2 / BYTES_PER_TASK).max(1))?;
        self.drain(0).await?;
        self.finish_file().await?;
        Ok(std::mem::take(&mut self.files))
    }

    fn encode_group(&mut self, tasks: usize) -> Result<()> {
        let group: Arc<[RecordBatch]> = std::mem::take(&mut self.group).0.into();
        // A file has one schema, so its first rows decide.
        if self.open.is_none()
            && self.encoding.is_empty()
            && let Some(encoder) = self.encoder.shredding(&group)?
        {
            self.encoder = Arc::new(encoder);
        }
        let task = |number| {
            let (encoder, group) = (self.encoder.clone(), group.clone());
            let needed = encoder.layout.stack();
            tokio::task::spawn_blocking(move || {
                stack::with(needed, || encoder.encode(&group, |column| column % tasks == number))
            })
        };
        if !group.is_empty() {
            self.encoding.push_back((0..tasks).map(task).collect());
        }
        Ok(())
    }

    /// Appends encoded row groups until no more than `left` are still being encoded.
    async fn drain(&mut self, left: usize) -> Result<()> {
        while self.encoding.len() > left
            && let Some(tasks) = self.encoding.pop_front()
        {
            let mut group = RowGroup::default();
            for task in tasks {
                group.add(task.await??);
            }
            let file = match self.open.take() {
                Some(file) => file,
                None => self.start_file().await?,
            };
            let file = self.open.insert(file);
            file.append(group).await.map_err(|error| file.address.blame(error))?;
            if file.parquet.bytes_written() >= self.settings.file_bytes {
                self.finish_file().await?;
            }
        }
        Ok(())
    }

    async fn start_file(&mut self) -> Result<OpenFile> {
        let (partition, folders) = self.partition.clone().unzip();
        let place = (self.directory, folders.as_deref().unwrap_or_default());
        let (path, address) = self.storage.new_file(place, self.suffix, &self.staged).await?;
        let (sealer, key) = self.settings.encrypted.then(Sealer::new).transpose()?.unzip();
        Ok(OpenFile {
            parquet: self.encoder.new_file()?,
            sealer,
            checksums: Checksums::default(),
            upload: BufWriter::new(address.store.clone(), address.path.clone()).with_max_concurrency(4),
            address,
            described: NewFile {
                object: Object { path, size: 0, footer_size: None, format: FileFormat::Parquet, key },
                record_count: 0,
                layout: self.encoder.layout.clone(),
                stats: Default::default(),
                sizes: Default::default(),
                partition,
                mapping: None,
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
