//! Holding a lake's files to what the catalog says of them.

use std::sync::Arc;

use arrow::datatypes::Fields;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::TypePtr;

use super::{Storage, fields_as_read};
use crate::error::Result;
use crate::format::files::{DataFile, FileFormat, Object, ROW_ID, StoredPath};

impl Storage {
    /// Checks a file's size, and each of its bytes that has a checksum or is encrypted.
    pub async fn check_bytes(&self, directory: &StoredPath, object: &Object) -> Result<()> {
        let address = self.locate(&directory.join(&object.path))?;
        address.check_size(object.size).await?;
        if object.format != FileFormat::Parquet {
            return Ok(());
        }
        self.reader(directory, object, 0)?.check_whole().await.map_err(|error| address.blame(error))
    }

    /// The footer, if it is that of this file.
    pub async fn check_footer(&self, directory: &StoredPath, file: &DataFile) -> Result<Arc<ParquetMetaData>> {
        let mut reader = self.data_reader(directory, file)?;
        reader.get_metadata(None).await.map_err(|error| reader.address.blame(error.into()))
    }

    /// As the Parquet reader gives them.
    pub async fn fields_of(&self, directory: &StoredPath, file: &DataFile) -> Result<Fields> {
        fields_as_read(self.check_footer(directory, file).await?.file_metadata().schema_descr())
    }

    /// Whether a data file stores its rows' ids. Otherwise they follow from their positions.
    pub async fn has_row_ids(&self, directory: &StoredPath, file: &DataFile) -> Result<bool> {
        let is_it = |field: &TypePtr| {
            let info = field.get_basic_info();
            info.name() == ROW_ID.1 || (info.has_id() && i64::from(info.id()) == ROW_ID.0.0)
        };
        Ok(self.check_footer(directory, file).await?.file_metadata().schema().get_fields().iter().any(is_it))
    }
}
