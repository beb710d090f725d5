//! A finished backup, opened for reading.

use std::sync::Arc;

use super::files::Manifest;
use super::folder::Folder;
use crate::catalog::{Access, Catalog, Location, place_in_copy};
use crate::error::{Result, error};

pub struct Backup {
    pub catalog: Arc<Catalog>,
    pub manifest: Manifest,
    /// Whether no file was lost when it was taken.
    pub is_whole: bool,
}

impl Backup {
    /// Does some work with the backup in a folder, and closes it again.
    pub async fn with<T>(folder: &Folder, work: impl AsyncFnOnce(&Self) -> Result<T>) -> Result<T> {
        let catalog = Catalog::connect(Location::Sqlite(folder.catalog().await?), Access::Read, None).await?;
        let outcome = async { work(&Self::read(catalog.clone()).await?).await }.await;
        catalog.close().await;
        outcome
    }

    async fn read(catalog: Arc<Catalog>) -> Result<Self> {
        catalog
            .set_up(Access::Read, std::future::ready(Err(error!(Internal, "a backup is never created by opening it"))))
            .await?;
        let mut connection = catalog.connection().await?;
        let (checksums, files) = (connection.file_checksums().await?, connection.listed_files().await?);
        let (mut manifest, mut is_whole) = (Manifest::new(), true);
        for (file, checksums) in files.iter().filter_map(|file| Some((file, checksums.as_ref()?))) {
            let path = place_in_copy(file)?.text;
            match checksums.get(&path) {
                Some(checksum) => drop(manifest.insert(path, (file.data_file, *checksum))),
                None => is_whole = false,
            }
        }
        Ok(Self { catalog, manifest, is_whole })
    }
}
