//! Reading a Parquet file that the catalog describes.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    FooterTail, PageIndexPolicy, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
};

use super::checksums::Recorded;
use super::schema::with_raw_intervals;
use super::sealed::Cipher;
use super::{Address, Storage, checksums, foreign};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::files::{DataFile, FileFormat, FileKey, Object, StoredPath};
use crate::storage::cache::{Cache, CacheKey};

/// How much of a file's end is read in the hope of getting its whole footer, if its size is not known.
const FOOTER_GUESS: u64 = 64 << 10;
const CHECKED_AT_ONCE: u64 = 16 << 20;

/// Reads one file, with its footer cached. Errors do not name the file: see [`Address::blame`].
#[derive(Clone)]
pub struct FileReader {
    pub address: Address,
    pub size: u64,
    footer_size: Option<u64>,
    /// Whether the page index is loaded and cached with the footer. DataFusion would read it for each query.
    wants_page_index: bool,
    key: Option<FileKey>,
    /// Whether the file came from elsewhere, and so may rightly be a copy of another.
    is_registered: bool,
    /// The footer, once this reader or a clone has read it.
    checked_by: Arc<OnceLock<Arc<ParquetMetaData>>>,
    pub(super) format: FileFormat,
    pub(super) rows: u64,
    pub(super) cache: Arc<Cache>,
}

impl Storage {
    /// A reader for a file in `directory` that should have `rows` rows. No I/O happens yet.
    pub(super) fn reader(&self, directory: &StoredPath, object: &Object, rows: u64) -> Result<FileReader> {
        let address = self.locate(&directory.join(&object.path))?;
        let Object { size, footer_size, format, .. } = *object;
        if format == FileFormat::Unknown {
            return Err(address.blame(error!(Unsupported, "a file format other than Parquet is not supported")));
        }
        let (key, cache) = (object.key.clone(), self.cache.clone());
        let (wants_page_index, is_registered, checked_by) = Default::default();
        Ok(FileReader {
            address,
            size,
            footer_size,
            wants_page_index,
            key,
            is_registered,
            checked_by,
            format,
            rows,
            cache,
        })
    }

    pub fn data_reader(&self, directory: &StoredPath, file: &DataFile) -> Result<FileReader> {
        let reader = self.reader(directory, &file.object, file.record_count)?;
        Ok(FileReader { is_registered: file.mapping.is_some(), ..reader })
    }
}

impl FileReader {
    pub fn with_page_index(self, wants_page_index: bool) -> Self {
        Self { wants_page_index, ..self }
    }

    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.start > range.end || range.end > self.size) {
            bail!(Corrupt, "its metadata points outside the file");
        }
        match self.address.store.get_ranges(&self.address.path, ranges).await {
            Ok(parts) if parts.iter().zip(ranges).all(|(part, range)| part.len() as u64 == range.end - range.start) => {
                Ok(parts)
            }
            Ok(_) => Err(self.too_short()),
            Err(error) => match object_store::ObjectStoreExt::head(&self.address.store, &self.address.path).await {
                Ok(found) if found.size < self.size => Err(self.too_short()),
                _ => Err(error.into()),
            },
        }
    }

    pub(super) async fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read(&[range]).await?.pop().unwrap_or_default())
    }

    async fn read_checked(&self, recorded: Recorded<'_>, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let covers = recorded.cover(ranges);
        let parts = self.read(&covers).await?;
        covers.iter().zip(&parts).try_for_each(|(cover, bytes)| recorded.check(cover, bytes))?;
        let wanted = |range: &Range<u64>| {
            let index = covers.partition_point(|cover| cover.start <= range.start).checked_sub(1)?;
            let within =
                (range.start - covers[index].start) as usize..range.end.checked_sub(covers[index].start)? as usize;
            Some(parts[index].slice_ref(parts[index].get(within)?))
        };
        ranges
            .iter()
            .map(wanted)
            .collect::<Option<_>>()
            .ok_or_else(|| error!(Corrupt, "its metadata points outside the file"))
    }

    /// Reads all that can be checked, and trusts nothing that is cached.
    pub(super) async fn check_whole(self) -> Result<()> {
        let (footer, length) = self.load_footer().await?;
        if Recorded::of(&footer).is_none() && self.key.is_none() {
            return Ok(());
        }
        let body = checksums::body(&footer, self.size - length - 8, self.key.is_some());
        self.checked_by.get_or_init(|| Arc::new(footer));
        for ranges in body.chunk_by(|one, next| one.start / CHECKED_AT_ONCE == next.start / CHECKED_AT_ONCE) {
            self.read_pages(ranges.to_vec()).await?;
        }
        Ok(())
    }

    /// Each range is some whole pages.
    async fn read_pages(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        let footer = match self.checked_by.get() {
            Some(footer) => footer,
            None => &self.footer().await?,
        };
        let parts = match Recorded::of(footer) {
            Some(recorded) => self.read_checked(recorded, &ranges).await?,
            None => self.read(&ranges).await?,
        };
        let Some(cipher) = self.key.as_ref().map(Cipher::new).transpose()? else { return Ok(parts) };
        tokio::task::spawn_blocking(move || parts.iter().map(|part| Ok(cipher.open_pages(part)?.into())).collect())
            .await?
    }

    /// The footer, and its size in the file.
    pub(super) async fn load_footer(&self) -> Result<(ParquetMetaData, u64)> {
        let from_end = |length: u64| self.size.saturating_sub(length.saturating_add(8))..self.size;
        let mut end = self.read_range(from_end(self.footer_size.unwrap_or(FOOTER_GUESS))).await?;
        let tail = FooterTail::try_new(
            end.last_chunk().ok_or_else(|| error!(Corrupt, "it is too short to be a Parquet file"))?,
        )?;
        let length = tail.metadata_length();
        if end.len() - 8 < length {
            end = self.read_range(from_end(length as u64)).await?;
        }
        let start =
            end.len().checked_sub(length + 8).ok_or_else(|| error!(Corrupt, "its footer is longer than the file"))?;
        let encoded = match (end.slice(start..start + length), tail.is_encrypted_footer(), &self.key) {
            (plain, false, None) => plain,
            (sealed, true, Some(key)) => Cipher::new(key)?.open_footer(&sealed)?.into(),
            (_, true, None) => bail!(Corrupt, "it is encrypted, but the catalog has no key for it"),
            (_, false, Some(_)) => bail!(Corrupt, "it is not encrypted, but the catalog has a key for it"),
        };
        let mut footer = ParquetMetaDataReader::decode_metadata(&encoded)?;
        if let Some(schema) = with_raw_intervals(footer.file_metadata().schema_descr())? {
            let options = ParquetMetaDataOptions::new().with_schema(schema.into());
            footer = ParquetMetaDataReader::decode_metadata_with_options(&encoded, Some(&options))?;
        }
        checksums::check_footer(&footer, &encoded, self.size)?;
        if checksums::written_name(&footer).is_none() {
            footer = foreign::with_sound_statistics(footer)?;
        }
        Ok((footer, length as u64))
    }

    fn too_short(&self) -> Error {
        Error::new(
            ErrorKind::Corrupt,
            format!("the file is shorter than the {} bytes that the catalog records", self.size),
        )
    }

    pub async fn metadata(&mut self) -> Result<Arc<ParquetMetaData>> {
        let footer = self.footer().await?;
        self.checked_by.get_or_init(|| footer.clone());
        let mut chunks = footer.row_groups().iter().flat_map(|group| group.columns());
        let lacks_index = footer.offset_index().is_none() && chunks.all(|chunk| chunk.offset_index_offset().is_some());
        if !self.wants_page_index || self.key.is_some() || !lacks_index {
            return Ok(footer);
        }
        let mut loader = ParquetMetaDataReader::new_with_metadata(Arc::unwrap_or_clone(footer))
            .with_page_index_policy(PageIndexPolicy::Optional);
        loader.load_page_index(&mut *self).await?;
        let indexed = Arc::new(loader.finish()?);
        self.remember(&indexed);
        Ok(indexed)
    }

    async fn footer(&self) -> Result<Arc<ParquetMetaData>> {
        if let Some(footer) = self.cache.get(&self.footer_key()) {
            return Ok(footer);
        }
        let footer = Arc::new(self.load_footer().await?.0);
        let rows = footer.file_metadata().num_rows();
        if rows.cast_unsigned() != self.rows {
            bail!(Corrupt, "the file has {rows} rows, but the catalog records {}", self.rows);
        }
        if let Some(other) = checksums::written_name(&footer)
            && !self.is_registered
            && self.address.path.filename() != Some(other)
        {
            bail!(Corrupt, "the file holds what was written as {other}");
        }
        self.remember(&footer);
        Ok(footer)
    }

    fn footer_key(&self) -> CacheKey {
        CacheKey::Footer(self.address.full.clone(), self.size)
    }

    pub(super) fn remember(&self, footer: &Arc<ParquetMetaData>) {
        self.cache.put(self.footer_key(), footer.clone(), footer.memory_size());
    }
}

/// The error for a panic of the Parquet decoder, which trusts some of what it reads.
pub fn undecodable(panic: Box<dyn std::any::Any + Send>) -> Error {
    let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    error!(Corrupt, "it could not be decoded: {}", message.unwrap_or("no cause is given"))
}

fn external(error: Error) -> ParquetError {
    ParquetError::External(Box::new(error))
}

impl AsyncFileReader for FileReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        self.get_byte_ranges(vec![range]).map_ok(|mut parts| parts.pop().unwrap_or_default()).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>, ParquetError>> {
        self.read_pages(ranges).map_err(external).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        self.metadata().map_err(external).boxed()
    }
}
