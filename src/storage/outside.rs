//! Reading and writing files that are no part of the lake.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::{ObjectMeta, ObjectStoreExt};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tokio::io::AsyncWriteExt;

use super::reach::{as_folder, resolved};
use super::schema::Form;
use super::{Address, Storage, local_path};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::format::arrays;
use crate::format::files::StoredPath;
use crate::format::table::Layout;

impl Address {
    pub async fn size(&self) -> Result<u64> {
        Ok(self.store.head(&self.path).await?.size)
    }

    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.store.get_range(&self.path, range).await?)
    }

    pub async fn read_all(&self) -> Result<Bytes> {
        async { self.store.get(&self.path).await?.bytes().await }.await.map_err(|error| self.blame(error.into()))
    }

    pub async fn exists(&self) -> Result<bool> {
        match self.store.head(&self.path).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(error) => Err(self.blame(error.into())),
        }
    }

    /// The file appears whole, and is durable on return.
    pub async fn put(&self, bytes: Bytes) -> Result<()> {
        self.store.put(&self.path, bytes.into()).await.map_err(|error| self.blame(error.into()))?;
        self.sync(1).await.map_err(|error| self.blame(error))
    }

    /// The paths from this folder to the files under it.
    pub async fn names_within(&self) -> Result<Vec<String>> {
        let name = |object: ObjectMeta| {
            object.location.as_ref()[self.path.as_ref().len()..].trim_start_matches('/').to_owned()
        };
        self.store.list(Some(&self.path)).map_ok(name).try_collect().await.map_err(|error| self.blame(error.into()))
    }

    #[cfg(feature = "delta")]
    pub fn store(&self) -> Arc<dyn object_store::ObjectStore> {
        self.store.clone()
    }

    /// With a slash at its end.
    #[cfg(feature = "delta")]
    pub fn folder_url(&self) -> String {
        let origin = super::split_origin(&self.full).0;
        let escape = |part: object_store::path::PathPart<'_>| {
            format!("{}/", percent_encoding::utf8_percent_encode(part.as_ref(), percent_encoding::NON_ALPHANUMERIC))
        };
        format!(
            "{}/{}",
            if origin.is_empty() { "file://" } else { origin },
            String::from_iter(self.path.parts().map(escape))
        )
    }
}

impl Storage {
    pub fn locate_outside(&self, full: &str) -> Result<Address> {
        self.locate(&StoredPath { text: full.to_owned(), is_relative: false })
    }

    /// Whether a path or a URL leads into the data path. This may wait for the disk.
    pub fn is_within(&self, given: &str) -> Result<bool> {
        Ok(as_folder(given)?.starts_with(&as_folder(&self.root.text)?))
    }

    /// Begins a file, which appears or replaces the old one only when it is finished. This may wait for the disk.
    pub fn begin_upload(&self, given: &str) -> Result<Upload> {
        if self.is_within(given)? {
            bail!(Denied, "{given} is within the lake's data path, which only the lake may write to");
        }
        let address = match local_path(given)?.map(|path| resolved(&path)) {
            Some(path) if path.exists() && !path.is_file() => bail!(Invalid, "{given} is not a plain file"),
            Some(path) if !path.parent().is_some_and(|folder| folder.is_dir()) => {
                bail!(NotFound, "the folder for {given} does not exist")
            }
            // A host's store stands in for the disk only for the lake's own files.
            Some(path) => {
                Address { store: Arc::new(LocalFileSystem::new()), ..self.locate_outside(&path.to_string_lossy())? }
            }
            None => self.locate_outside(given)?,
        };
        let parts = BufWriter::new(address.store.clone(), address.path.clone()).with_max_concurrency(2);
        Ok(Upload { address, parts: Some(parts) })
    }
}

pub struct Upload {
    address: Address,
    parts: Option<BufWriter>,
}

impl Upload {
    pub async fn put(&mut self, bytes: Vec<u8>) -> Result<()> {
        let Some(parts) = &mut self.parts else { return Ok(()) };
        parts.put(bytes.into()).await.map_err(|error| self.address.blame(error.into()))
    }

    /// The file is durable on return.
    pub async fn finish(mut self) -> Result<()> {
        let Some(mut parts) = self.parts.take() else { return Ok(()) };
        parts.shutdown().await.map_err(|error| self.address.blame(Error::wrap(ErrorKind::Unavailable, error)))?;
        self.address.sync(0).await.map_err(|error| self.address.blame(error))
    }
}

/// Parts of an unfinished upload would otherwise stay in the store.
impl Drop for Upload {
    fn drop(&mut self) {
        if let (Some(mut parts), Ok(runtime)) = (self.parts.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { parts.abort().await });
        }
    }
}

/// Rows as the bytes of one Parquet file. Intervals and 128-bit integers become text, which loses nothing.
pub struct ParquetEncoder {
    layout: Arc<Layout>,
    stored: SchemaRef,
    writer: ArrowWriter<Vec<u8>>,
}

impl ParquetEncoder {
    pub fn new(layout: Arc<Layout>, compression: Compression) -> Result<Self> {
        let (stored, schema) = Form::Spelled.schemas(&layout)?;
        let properties = WriterProperties::builder()
            .set_compression(compression)
            .set_max_row_group_row_count(Some(122_880))
            .set_max_row_group_bytes(Some(64 << 20));
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_parquet_schema(schema)
            .with_skip_arrow_metadata(true);
        let stored = Arc::new(stored);
        Ok(Self { layout, writer: ArrowWriter::try_new_with_options(Vec::new(), stored.clone(), options)?, stored })
    }

    /// Takes rows of the layout, and gives the bytes that are ready.
    pub fn encode(&mut self, rows: &RecordBatch) -> Result<Vec<u8>> {
        let columns = self.layout.columns.iter().zip(rows.columns());
        let columns = columns.map(|(column, values)| Form::Spelled.store(&column.ty, values)).collect::<Result<_>>()?;
        self.writer.write(&arrays::batch(self.stored.clone(), columns, rows.num_rows())?)?;
        Ok(std::mem::take(self.writer.inner_mut()))
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        Ok(self.writer.into_inner()?)
    }
}
