//! Data files and delete files in an object store.
//!
//! A file is durable before it is returned to be named in the catalog, and never changes after.
//!
//! A [`writer`] encodes batches, adds [`checksums`], and puts the file under a new name. It is [`staged`] until a commit names it,
//! and deleted if none does. A [`reader`] fetches the footer once, keeps it in the [`cache`], and checks each page that it reads.

mod address;
mod allowlist;
pub mod cache;
mod check;
mod checksums;
mod cloud;
mod copy;
pub mod decoded;
mod deletes;
mod encode;
mod external;
#[cfg(feature = "testing")]
mod faults;
mod find;
mod foreign;
mod mark;
mod outside;
mod paths;
mod plain;
mod puffin;
mod reader;
mod schema;
mod scratch;
mod sealed;
mod settings;
mod staged;
#[cfg(any(feature = "s3", feature = "gcs", feature = "azure"))]
mod stalls;
mod sweep;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use parking_lot::RwLock;
use tokio::runtime::Handle;

pub use address::Address;
pub use allowlist::{PathAllowlist, as_folder, resolved};
pub use checksums::is_ours;
pub use deletes::Dating;
pub use external::{Footer, fields_as_read};
pub use find::Wanted;
pub use mark::{BACKUP_MARK, MARK, WriteCheck};
pub use outside::{Output, Upload};
use paths::split_origin;
pub use paths::{local_path, normalize_root};
pub use plain::ParquetEncoder;
#[cfg(feature = "iceberg")]
pub use puffin::vector as deletion_vector;
pub use reader::{FileReader, undecodable};
pub use schema::with_raw_intervals;
pub use scratch::Scratch;
pub use settings::WriteSettings;
pub use staged::Staged;
pub use writer::FileWriter;

use crate::common::holds::Holds;
use crate::error::{Error, ErrorKind, Result};
use crate::format::files::StoredPath;
use crate::storage::cache::Cache;

/// The place of a lake's files.
pub struct Storage {
    root: StoredPath,
    /// By `scheme://host`, which is empty for the local disk.
    stores: RwLock<HashMap<String, Arc<dyn ObjectStore>>>,
    network: Option<Handle>,
    cache: Arc<Cache>,
    pub decoded: Option<decoded::Decoded>,
    writing: Holds<Address>,
    write_check: Option<Box<dyn WriteCheck>>,
}

impl Storage {
    /// `store` is the host's, and serves every path on the data path's scheme and host. With `network`,
    /// the connections to any other bucket are served by that runtime.
    pub async fn open(
        data_path: &str,
        store: Option<Arc<dyn ObjectStore>>,
        network: Option<Handle>,
        cache: Arc<Cache>,
    ) -> Result<Self> {
        let root = StoredPath { text: normalize_root(data_path)?, is_relative: false };
        let disk: Arc<dyn ObjectStore> = Arc::new(LocalFileSystem::new());
        #[cfg(feature = "testing")]
        let disk = faults::around(disk);
        let mut stores = HashMap::from([(String::new(), disk)]);
        stores.extend(store.map(|store| (split_origin(&root.text).0.to_owned(), store)));
        let storage = Self {
            root,
            stores: RwLock::new(stores),
            network,
            cache,
            decoded: None,
            writing: Holds::default(),
            write_check: None,
        };
        // A new client reads certificates and keys from the disk.
        tokio::task::spawn_blocking(move || storage.locate(&StoredPath::relative("")).map(|_| storage)).await?
    }

    pub fn counters(&self) -> &crate::common::metrics::Counters {
        &self.cache.counters
    }

    /// Another folder or URL. A host's store serves it only if it is in that store's bucket. Nothing is cached or checked there.
    pub async fn at(&self, root: &str) -> Result<Self> {
        let root = normalize_root(root)?;
        let origin = split_origin(&root).0;
        let store = self.stores.read().get(origin).filter(|_| !origin.is_empty()).cloned();
        Self::open(&root, store, self.network.clone(), Arc::new(Cache::new(0))).await
    }

    fn store(&self, origin: &str) -> Result<Arc<dyn ObjectStore>> {
        if let Some(store) = self.stores.read().get(origin) {
            return Ok(store.clone());
        }
        let client = cloud::client(origin, &cloud::variables(), self.network.as_ref())?;
        Ok(self.stores.write().entry(origin.to_owned()).or_insert(client).clone())
    }

    /// The data path, with a slash at its end.
    pub fn root(&self) -> &str {
        &self.root.text
    }

    /// The whole path or URL of a path that is relative to the data path, or absolute.
    pub fn full_path(&self, path: &StoredPath) -> String {
        self.root.join(path).text
    }

    /// A table whose folder is named in full, so that the storage of any other root finds it.
    #[cfg(feature = "cluster")]
    pub fn located(&self, table: &crate::format::table::Table) -> Arc<crate::format::table::Table> {
        Arc::new(crate::format::table::Table { directory: self.root.join(&table.directory), ..table.clone() })
    }

    pub fn locate(&self, path: &StoredPath) -> Result<Address> {
        let full = self.full_path(path);
        let (origin, key) = split_origin(&full);
        let local = local_path(&full)?;
        let parsed = match &local {
            Some(local) => Path::from_absolute_path(local),
            // Stored paths are literal: `%2F` in one is three characters of the key.
            None => Path::parse(key),
        };
        let path =
            parsed.map_err(|error| Error::wrap(ErrorKind::Invalid, error).context(format_args!("path {full}")))?;
        Ok(Address { store: self.store(origin)?, path, full: full.into(), on_disk: local })
    }

    /// Fails if the store does not answer, refuses us, or lacks the bucket. Asking for one object could
    /// not tell a missing bucket from a missing object.
    pub async fn check_reachable(&self) -> Result<()> {
        let nothing = self.locate(&StoredPath::relative("rowlake-probe"))?;
        let listed = nothing.store.list_with_delimiter(Some(&nothing.path)).await.map(drop);
        listed.map_err(|error| {
            Error::wrap(ErrorKind::Unavailable, error).context(format_args!("data path {}", self.root.text))
        })
    }

    pub async fn exists(&self, path: &StoredPath) -> Result<bool> {
        self.locate(path)?.exists().await
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        match error {
            object_store::Error::NotFound { .. } => Error::new(ErrorKind::Corrupt, "the file is missing"),
            other => Error::wrap(ErrorKind::Unavailable, other),
        }
    }
}

impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        Error::find_in(&error).unwrap_or_else(|| Error::wrap(ErrorKind::Corrupt, error))
    }
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;

    use super::*;

    async fn storage(root: &str, store: Option<Arc<dyn ObjectStore>>) -> Result<Storage> {
        Storage::open(root, store, None, Arc::new(Cache::new(0))).await
    }

    #[tokio::test]
    async fn spellings_of_one_folder_give_one_address() {
        for root in ["/data/a b%2F", "/data/a b%2F/", "file:///data/a b%2F", "/data/x/../a b%2F"] {
            let address = storage(root, None).await.unwrap().locate(&StoredPath::relative("t/f.parquet")).unwrap();
            assert_eq!(
                (&*address.full, address.path.as_ref()),
                ("/data/a b%2F/t/f.parquet", "data/a b%2F/t/f.parquet")
            );
        }
    }

    #[tokio::test]
    async fn a_hosts_store_serves_only_its_own_bucket() {
        assert_eq!(storage("mem://bucket/lake", None).await.err().unwrap().kind(), ErrorKind::Unsupported);
        let storage = storage("mem://bucket/lake", Some(Arc::new(InMemory::new()))).await.unwrap();
        assert_eq!(storage.locate(&StoredPath::relative("f")).unwrap().path.as_ref(), "lake/f");
        assert!(storage.locate(&StoredPath { text: "mem://other/f".into(), is_relative: false }).is_err());
    }

    #[test]
    fn a_mistyped_url_is_no_folder() {
        assert!(normalize_root("s3:/bucket/lake").is_err());
        assert!(normalize_root("./s3:/bucket").is_ok() && normalize_root("file:///lake").is_ok());
    }

    #[test]
    fn a_data_path_holds_no_password() {
        assert!(!normalize_root("s3://key:secret@bucket/lake").unwrap_err().to_string().contains("secret"));
        assert!(normalize_root("abfss://container@account.dfs.core.windows.net/lake").is_ok());
    }
}
