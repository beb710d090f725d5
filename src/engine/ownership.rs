//! Whose a data path is. Its mark names a lake, whose catalogs may all write there, and the one catalog that may delete.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use async_trait::async_trait;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Engine;
use crate::catalog::{Batch, Identity, closed};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::files::StoredPath;
use crate::format::ids::LeaseId;
use crate::format::names::MAIN_SCHEMA;
use crate::format::snapshot::Instant;
use crate::state::State;
use crate::storage::{MARK, Storage, WriteCheck, local_path};

const CLAIM: &str = "CALL claim_data_path()";

#[derive(Serialize, Deserialize)]
pub struct Mark {
    /// The UUID of its schema `main`.
    lake: Uuid,
    /// For people.
    catalog: String,
    identity: Identity,
    /// That of the local folder which the mark was written in. A copy of the folder has another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    folder: Option<Identity>,
    /// The catalog was the first to come, and may still be a copy of one that has no mark. This is the date of its newest
    /// snapshot then, in microseconds: a later file that it does not know would be the original's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unproven_since: Option<i64>,
    /// Other lakes that had files there before there were marks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shared_with: Vec<Uuid>,
}

impl Mark {
    /// That of a backup's files, which belong to the catalog beside them. It has the identity of the one that was backed up.
    pub async fn of_backup(engine: &Engine, storage: &Storage) -> Result<()> {
        let mark = engine.shared.ownership.new_mark(storage).await?;
        Self { catalog: "a backup".into(), folder: None, ..mark }.write(storage).await
    }

    async fn read(storage: &Storage) -> Result<Option<Self>> {
        let damaged = |cause| {
            error!(Corrupt, "file {MARK} in {} is damaged ({cause}); {CLAIM} to write it again", storage.root())
        };
        storage.read_note(MARK).await?.map(|text| serde_json::from_str(&text).map_err(damaged)).transpose()
    }

    async fn write(&self, storage: &Storage) -> Result<()> {
        let text = serde_json::to_string_pretty(self).map_err(|cause| Error::wrap(ErrorKind::Internal, cause))?;
        storage.write_note(MARK, text + "\n").await
    }

    pub(super) async fn is_of(storage: &Storage, state: &State) -> bool {
        matches!((Self::read(storage).await, lake_id(state)), (Ok(Some(mark)), Ok(lake)) if mark.lake == lake)
    }
}

pub fn lake_id(state: &State) -> Result<Uuid> {
    Ok(state.cached().definitions.schema(MAIN_SCHEMA)?.uuid)
}

/// Whether the lake's newest file is in this storage. `None` if the lake has no files.
pub(super) async fn has_files(state: &State, storage: &Storage) -> Result<Option<bool>> {
    let look = async || {
        let mut connection = state.catalog.connection().await?;
        let Some((table, path)) = connection.newest_relative_file().await? else { return Ok(None) };
        let Some(directory) = connection.directory(table).await? else { return Ok(None) };
        drop(connection);
        storage.exists(&directory.join(&path)).await.map(Some)
    };
    match look().await? {
        // A cleanup may have taken the file since it was looked up.
        Some(false) => look().await,
        found => Ok(found),
    }
}

/// Clones share what has been checked.
#[derive(Clone)]
pub(super) struct Ownership {
    pub state: Arc<State>,
    /// Whether the data path is the folder that is named after the catalog's file.
    pub is_beside: bool,
    /// Whether the data path may lack a mark although the lake has no file to show that it is the right place.
    pub is_new: Arc<AtomicBool>,
    /// A local disk can be unmounted at any time, so there the mark is read before each file.
    pub is_on_disk: bool,
    pub is_checked: Arc<AtomicBool>,
}

impl Ownership {
    /// The mark, if it lets this lake write. One that is missing is written, if this is the place of the lake's files.
    pub async fn check(&self, storage: &Storage) -> Result<Mark> {
        let (lake, root) = (lake_id(&self.state)?, storage.root());
        let mark = match Mark::read(storage).await? {
            Some(mark)
                if mark.lake == lake && !self.is_checked.load(SeqCst) && self.inherits(&mark, storage).await? =>
            {
                self.claim(storage, Mark { shared_with: mark.shared_with, ..self.new_mark(storage).await? }).await?
            }
            Some(mark) if mark.lake == lake || mark.shared_with.contains(&lake) => mark,
            Some(mut mark) if has_files(&self.state, storage).await? == Some(true) => {
                mark.shared_with.push(lake);
                mark.write(storage).await.map(|()| mark)?
            }
            Some(mark) => bail!(Invalid, "data path {root} belongs to another lake, that of catalog {}", mark.catalog),
            None if has_files(&self.state, storage).await?.unwrap_or(self.is_new.load(SeqCst)) => {
                let newest = self.state.cached().snapshot;
                let unproven_since = newest.time.map(|time| time.0).filter(|_| newest.id.0 > 0 && !self.is_beside);
                self.claim(storage, Mark { unproven_since, ..self.new_mark(storage).await? }).await?
            }
            None => bail!(
                Unavailable,
                "data path {root} lacks the lake's mark and its files; if its disk is mounted and this is the right place, {CLAIM}"
            ),
        };
        self.is_new.store(false, SeqCst);
        self.is_checked.store(true, SeqCst);
        Ok(mark)
    }

    async fn identity(&self) -> Result<Identity> {
        self.state.catalog.connection().await?.identity().await
    }

    /// Whether the folder has come here with a copy of the catalog, so that the mark is stale.
    async fn inherits(&self, mark: &Mark, storage: &Storage) -> Result<bool> {
        if !self.is_beside {
            return Ok(false);
        }
        let own = self.new_mark(storage).await?;
        let is_copied = mark.folder.is_none() || mark.folder != own.folder;
        Ok(!mark.identity.is_same(&own.identity) && (is_copied || mark.unproven_since.is_some()))
    }

    async fn new_mark(&self, storage: &Storage) -> Result<Mark> {
        let (catalog, identity) = (self.state.catalog.location().to_string(), self.identity().await?);
        let root = local_path(storage.root())?.filter(|_| self.is_on_disk);
        let folder = tokio::task::spawn_blocking(move || Identity::of_file(&root?).ok());
        let (lake, folder) = (lake_id(&self.state)?, folder.await?);
        Ok(Mark { lake, catalog, identity, folder, unproven_since: None, shared_with: Vec::new() })
    }

    async fn claim(&self, storage: &Storage, mut mark: Mark) -> Result<Mark> {
        mark.write(storage).await?;
        if self.is_on_disk && mark.folder.is_none() {
            // That write has made the folder.
            mark.folder = self.new_mark(storage).await?.folder;
            mark.write(storage).await?;
        }
        self.record(storage).await.map(|()| mark)
    }

    /// A file that a lake has written after a time, and that is neither this catalog's nor on its way there.
    async fn strange_file(&self, storage: &Storage, since: Instant) -> Result<Option<StoredPath>> {
        let is_later = |(path, _): &(StoredPath, Instant)| std::future::ready(path.named_at() > Some(since));
        let files: Vec<_> = storage.list()?.try_filter(is_later).try_collect().await?;
        let (mut connection, uncommitted) = (self.state.catalog.connection().await?, storage.uncommitted());
        let (leases, names) = (connection.leases().await?, connection.file_names(true).await?);
        drop(connection);
        let mut marked = HashMap::new();
        for (file, _) in files {
            let is_known = names.contains(file.file_name())
                || uncommitted.contains(file.file_name())
                || leases.iter().any(|lease| Some(lease.id) == file.lease());
            if !is_known && !storage.is_in_nested_lake(&file, &mut marked).await? {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    /// From then on the catalog expects a mark.
    pub async fn record(&self, storage: &Storage) -> Result<()> {
        let mut batch = Batch::default();
        batch.set_marked_at(&storage.real_root().await?);
        self.state.catalog.connection().await?.apply(batch).await
    }
}

#[async_trait]
impl WriteCheck for Ownership {
    async fn admit(&self, storage: &Storage) -> Result<Arc<LeaseId>> {
        if self.is_on_disk || !self.is_checked.load(SeqCst) {
            self.check(storage).await?;
        }
        self.state.lease.as_ref().ok_or_else(closed)?.take().await
    }
}

impl Engine {
    /// Fails unless the data path is this catalog's, and not that of one which it is a copy of. The `orphans` of a data
    /// path that several lakes share are nobody's to delete.
    pub async fn check_may_delete(&self, orphans: bool) -> Result<()> {
        self.committer()?;
        let (ownership, root) = (&self.shared.ownership, self.storage().root());
        let mark = ownership.check(self.storage()).await?;
        if mark.lake != lake_id(self.state())? || (orphans && !mark.shared_with.is_empty()) {
            bail!(
                Invalid,
                "data path {root} is shared with another lake, so nothing is deleted; give each its own, and {CLAIM}"
            );
        }
        if !mark.identity.is_same(&ownership.identity().await?) {
            bail!(
                Invalid,
                "data path {root} belongs to catalog {}, which this one was copied, moved or recovered from, so nothing \
                 is deleted; if this one has taken its place, {CLAIM}",
                mark.catalog
            );
        }
        let Some(since) = mark.unproven_since else { return Ok(()) };
        if let Some(file) = ownership.strange_file(self.storage(), Instant(since)).await? {
            bail!(
                Invalid,
                "data path {root} has the new file {}, which this catalog does not know, so it may be a copy and nothing is \
                 deleted; if no other catalog uses the data path, {CLAIM}",
                file.text
            );
        }
        Mark { unproven_since: None, ..mark }.write(self.storage()).await
    }

    /// Fails if this catalog is a copy of the data path's owner, unless it made the backup whose files are in `backup`.
    pub async fn check_may_replace(&self, backup: &Storage) -> Result<()> {
        let (ownership, storage) = (&self.shared.ownership, self.storage());
        let Ok(Some(mark)) = Mark::read(storage).await else { return Ok(()) };
        let identity = ownership.identity().await?;
        let is_maker = matches!(Mark::read(backup).await, Ok(Some(made)) if made.identity.is_same(&identity));
        let is_owner = mark.identity.is_same(&identity) || ownership.inherits(&mark, storage).await?;
        if mark.lake == lake_id(self.state())? && !is_owner && !is_maker {
            bail!(
                Invalid,
                "the lake belongs to catalog {}, which this one was copied, moved or recovered from; use a new folder, or \
                 if this one has taken its place, {CLAIM}",
                mark.catalog
            );
        }
        Ok(())
    }

    /// Makes this catalog the one that may delete from the data path.
    pub fn claim_data_path(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            self.committer()?;
            let (ownership, storage) = (&self.shared.ownership, self.storage());
            if let Ok(Some(mark)) = Mark::read(storage).await
                && mark.lake != lake_id(self.state())?
                && has_files(self.state(), storage).await? != Some(true)
            {
                bail!(
                    Invalid,
                    "data path {} belongs to another lake, that of catalog {}",
                    storage.root(),
                    mark.catalog
                );
            }
            ownership.claim(storage, ownership.new_mark(storage).await?).await.map(drop)
        })
    }
}
