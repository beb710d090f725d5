//! Reading a Parquet file that the catalog describes.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use super::{Address, Storage};
use crate::cache::{Cache, Key};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::files::{Object, StoredPath};

/// Reads one file, with its footer cached. Errors do not name the file: see [`Address::blame`].
#[derive(Clone)]
pub struct FileReader {
    pub address: Address,
    pub size: u64,
    footer_size: Option<u64>,
    pub(super) rows: u64,
    pub(super) cache: Arc<Cache>,
}

impl Storage {
    /// A reader for a file in `directory` that should have `rows` rows. No I/O happens yet.
    pub fn reader(&self, directory: &StoredPath, object: &Object, rows: u64) -> Result<FileReader> {
        let address = self.locate(&directory.join(&object.path))?;
        if let Some(feature) = object.unsupported {
            return Err(address.blame(error!(Unsupported, "reading a file with {feature} is not supported")));
        }
        Ok(FileReader { address, size: object.size, footer_size: object.footer_size, rows, cache: self.cache.clone() })
    }
}

impl FileReader {
    async fn read(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.start > range.end || range.end > self.size) {
            bail!(Corrupt, "its metadata points outside the file");
        }
        match self.address.store.get_ranges(&self.address.path, &ranges).await {
            Ok(parts)
                if parts.iter().zip(&ranges).all(|(part, range)| part.len() as u64 == range.end - range.start) =>
            {
                Ok(parts)
            }
            Ok(_) => Err(self.too_short()),
            Err(error) => match object_store::ObjectStoreExt::head(&self.address.store, &self.address.path).await {
                Ok(found) if found.size < self.size => Err(self.too_short()),
                _ => Err(error.into()),
            },
        }
    }

    fn too_short(&self) -> Error {
        Error::new(
            ErrorKind::Corrupt,
            format!("the file is shorter than the {} bytes that the catalog records", self.size),
        )
    }

    async fn footer(&mut self) -> Result<Arc<ParquetMetaData>> {
        let key = Key::Footer(self.address.full.clone());
        if let Some(footer) = self.cache.get(&key) {
            return Ok(footer);
        }
        let (size, hint) = (self.size, self.footer_size.map(|footer| footer.saturating_add(8) as usize));
        let footer =
            Arc::new(ParquetMetaDataReader::new().with_prefetch_hint(hint).load_and_finish(&mut *self, size).await?);
        let rows = footer.file_metadata().num_rows();
        if rows.cast_unsigned() != self.rows {
            bail!(Corrupt, "the file has {rows} rows, but the catalog records {}", self.rows);
        }
        self.cache.put(key, footer.clone(), footer.memory_size());
        Ok(footer)
    }
}

fn external(error: Error) -> ParquetError {
    ParquetError::External(Box::new(error))
}

impl AsyncFileReader for FileReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        self.get_byte_ranges(vec![range]).map_ok(|mut parts| parts.pop().unwrap_or_default()).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>, ParquetError>> {
        self.read(ranges).map_err(external).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        self.footer().map_err(external).boxed()
    }
}
