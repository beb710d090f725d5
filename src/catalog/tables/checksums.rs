//! `rowlake_backup_file`, which only a backup's catalog has: the CRC-32 of each of its files.

use std::collections::HashMap;

use crate::catalog::batch::row;
use crate::catalog::{Batch, CatalogConnection};
use crate::error::Result;
use crate::format::files::StoredPath;

const TABLE: &str = "rowlake_backup_file";

impl CatalogConnection {
    /// By path. `None` for a backup that was taken without them.
    pub async fn file_checksums(&mut self) -> Result<Option<HashMap<String, u32>>> {
        if !self.has_table(TABLE).await? {
            return Ok(None);
        }
        let rows = self.select("path, crc32", TABLE, "", &[]).await?;
        rows.map(|row| Ok((row.get(0)?, row.up_to::<u64>(1, u32::MAX)? as u32))).map(Some)
    }
}

impl Batch {
    pub(in crate::catalog) fn add_file_checksums<'a>(
        &mut self,
        checksums: impl Iterator<Item = (&'a StoredPath, u32)>,
    ) {
        self.statements.push(format!("CREATE TABLE {TABLE} (path VARCHAR NOT NULL, crc32 BIGINT NOT NULL)"));
        for (path, checksum) in checksums {
            self.push(row!(Insert TABLE { Set path: Text = &path.text, Set crc32: BigInt = i64::from(checksum) }));
        }
    }
}
