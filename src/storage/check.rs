//! Holding a lake's files to what the catalog says of them.

use std::sync::Arc;

use arrow::datatypes::Fields;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::TypePtr;

use super::{Storage, fields_as_read};
use crate::error::{Result, bail};
use crate::format::files::{DataFile, ROW_ID, StoredPath};

impl Storage {
    pub async fn check_size(&self, path: &StoredPath, expected: u64) -> Result<()> {
        let address = self.locate(path)?;
        let size = address.size().await.map_err(|error| address.blame(error))?;
        if size != expected {
            bail!(Corrupt, "file {} has {size} bytes, but the catalog records {expected}", address.full);
        }
        Ok(())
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
