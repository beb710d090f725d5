//! The folder of one export, which lies beside the data path.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::TableFormat;
use crate::error::{Result, bail};
use crate::format::files::StoredPath;
use crate::format::table::Table;
use crate::storage::{Address, Storage};

/// How many files are deleted at a time.
const DELETERS: usize = 16;

pub struct Folder<'a> {
    storage: &'a Storage,
    /// Without a slash at its end.
    pub path: String,
}

/// The folder of all exports. DuckDB's cleanup would take their Parquet files for orphans within the data path.
fn root(storage: &Storage) -> Result<String> {
    let data_path = storage.full_path(&StoredPath::relative(""));
    let own = data_path.trim_end_matches('/');
    if !own.split_once("://").map_or(own, |(_, rest)| rest).contains('/') {
        bail!(Unsupported, "exports lie beside the data path, and {data_path} has nothing beside it");
    }
    Ok(format!("{own}.exports"))
}

impl<'a> Folder<'a> {
    /// Its name starts with the table's, for people.
    pub fn new(storage: &'a Storage, table: &Table, format: TableFormat) -> Result<Self> {
        let name: String =
            table.name.table.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(64).collect();
        Ok(Self { storage, path: format!("{}/{name}-{}/{}", root(storage)?, table.uuid, format.name()) })
    }

    /// `None` if it is that of a lake which this one was copied or moved from.
    pub fn recorded(storage: &'a Storage, path: &str, format: TableFormat) -> Result<Option<Self>> {
        let within = path.strip_prefix(&root(storage)?).and_then(|rest| rest.strip_prefix('/')?.split_once('/'));
        let is_ours = within.is_some_and(|(table, last)| !table.starts_with('.') && last == format.name());
        Ok(is_ours.then(|| Self { storage, path: path.to_owned() }))
    }

    pub fn path_of(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }

    pub fn locate(&self, name: &str) -> Result<Address> {
        if name.split('/').any(|part| part == "..") {
            bail!(Corrupt, "the catalog names {name}, which is outside export {}", self.path);
        }
        self.storage.locate_outside(&self.path_of(name))
    }

    /// The file appears whole, and is durable on return.
    pub async fn put(&self, name: &str, bytes: impl Into<Bytes>) -> Result<()> {
        self.locate(name)?.put(bytes.into()).await
    }

    pub async fn read(&self, name: &str) -> Result<Bytes> {
        self.locate(name)?.read_all().await
    }

    pub async fn has(&self, name: &str) -> Result<bool> {
        self.locate(name)?.exists().await
    }

    pub async fn delete(&self, names: Vec<String>) -> Result<()> {
        let delete = |name: String| async move { self.locate(&name)?.delete().await };
        stream::iter(names).map(delete).buffer_unordered(DELETERS).try_collect().await
    }

    pub async fn clear(&self) -> Result<()> {
        self.delete(self.locate("")?.names_within().await?).await
    }
}
