//! Telling a catalog from a copy of it, which has the same rows.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{CatalogConnection, Location};
use crate::error::{Error, ErrorKind, Result};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// What any copy lacks, unless it is one of a whole disk.
    pub(super) database: String,
    /// The server's host name and address. Either may change or have several spellings, and a copy has neither.
    pub(super) hosts: Vec<String>,
}

impl Identity {
    pub fn is_same(&self, other: &Self) -> bool {
        self.database == other.database
            && (self.hosts.is_empty() || self.hosts.iter().any(|host| other.hosts.contains(host)))
    }

    /// A file or a folder keeps it when it is renamed. This may wait for the disk.
    pub fn of_file(file: &Path) -> std::io::Result<Self> {
        let metadata = file.metadata()?;
        #[cfg(unix)]
        let number = std::os::unix::fs::MetadataExt::ino(&metadata);
        #[cfg(not(unix))]
        let number = 0;
        let origin = match metadata.created() {
            Ok(created) => crate::format::snapshot::Instant::from(created).to_string(),
            Err(_) => file.canonicalize()?.display().to_string(),
        };
        Ok(Self { database: format!("file {number} of {origin}"), hosts: Vec::new() })
    }
}

impl CatalogConnection {
    pub async fn identity(&mut self) -> Result<Identity> {
        match self.catalog.location.clone() {
            Location::Sqlite(file) => tokio::task::spawn_blocking(move || Identity::of_file(&file))
                .await?
                .map_err(|cause| self.catalog.blame(Error::wrap(ErrorKind::Unavailable, cause))),
            #[cfg(feature = "postgres")]
            Location::Postgres(server) => super::postgres::identity(self, &server).await,
        }
    }
}
