//! Opening a lake: the catalog first, then the place of its files.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use object_store::ObjectStore;
use tempfile::TempDir;

use super::ownership::{Mark, Ownership, has_files};
use super::write::backlog::{Backlogs, Flusher};
use super::{Engine, Memory, Planner, Pool, Shared, Workers};
use crate::catalog::{Access, Catalog, Location, NewLake, Setup};
use crate::commit::Committer;
use crate::error::{Result, bail, error};
use crate::format::options::ENCRYPTED;
use crate::format::snapshot::Clock;
use crate::state::State;
use crate::storage::cache::Cache;
use crate::storage::decoded::Decoded;
use crate::storage::{MARK, Storage, local_path, normalize_root};

/// Lies in a data path while a restore fills it, and says for which catalog.
pub const RESTORING: &str = "rowlake-restoring";
/// How long an open waits to mark a data path. A lake can take inlined writes while its store is away.
const MARK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct EngineSettings {
    pub access: Access,
    pub data_path: Option<String>,
    pub store: Option<Arc<dyn ObjectStore>>,
    pub cache_bytes: usize,
    pub memory_limit: Option<usize>,
    pub pool: Option<Pool>,
    /// Whether the lake has to be encrypted.
    pub encrypted: bool,
    /// In place of the catalog's.
    pub clock: Option<Clock>,
}

impl EngineSettings {
    /// What a lake that is made with these settings is given.
    pub fn for_new_lake(&self, location: &Location) -> Result<Setup> {
        Ok(new_lake(location, self.data_path.as_deref().map(normalize_root).transpose()?, self)?.setup)
    }
}

type MakePlanner = fn(&Memory, Option<&Arc<Workers>>) -> Arc<dyn Planner>;

impl Engine {
    /// `scratch` is the folder of a temporary lake, to be removed when the lake is done with it.
    pub fn open(
        location: Location,
        settings: EngineSettings,
        planner: MakePlanner,
        flush: Flusher,
        scratch: Option<TempDir>,
    ) -> BoxFuture<'static, Result<Self>> {
        Box::pin(async move {
            let (memory, scratch) = (Memory::new(settings.memory_limit)?, Arc::new(scratch));
            let cache = Arc::new(Cache::new(settings.cache_bytes));
            let workers = settings.pool.as_ref().map(Workers::start).transpose()?;
            let network = workers.as_deref().map(Workers::network);
            let storage_at = |data_path: String| {
                let (store, network, cache) = (settings.store.clone(), network.clone(), cache.clone());
                async move { Storage::open(&data_path, store, network, cache).await }
            };
            // A data path that cannot be used is refused before any catalog is made for it.
            let (given, mut storage) = (settings.data_path.as_deref().map(normalize_root).transpose()?, None);
            if let Some(given) = &given {
                let storage = storage.insert(storage_at(given.clone()).await?);
                match local_path(given)? {
                    Some(folder) if settings.store.is_none() => check_folder(&folder).await?,
                    // A lake that exists can take inlined writes while its store is away.
                    None if settings.access == Access::Create && !Catalog::holds_lake(&location).await => {
                        storage.check_reachable().await?
                    }
                    _ => {}
                }
            }

            let catalog = Catalog::connect(location.clone(), settings.access, network.clone()).await?;
            let opened = async {
                let new = async {
                    let new = new_lake(&location, given.clone(), &settings)?;
                    match &storage {
                        Some(storage) => check_unclaimed(storage, &location).await?,
                        None => check_unclaimed(&storage_at(new.setup.data_path.clone()).await?, &location).await?,
                    }
                    Ok(new)
                };
                let setup = catalog.set_up(settings.access, new).await?;
                let can_write = settings.access != Access::Read && catalog.version().check_writable().is_ok();
                let keep_alive = can_write.then(|| Box::new(scratch.clone()) as _);
                let state = State::open(catalog.clone(), cache.clone(), settings.clock.clone(), keep_alive).await?;
                let is_encrypted = state.cached().options.flag(ENCRYPTED);
                if settings.encrypted && !is_encrypted {
                    bail!(
                        Invalid,
                        "the lake in catalog {location} is not encrypted, and that is fixed when a lake is created"
                    );
                }
                let memory = if is_encrypted { memory.encrypting_spills()? } else { memory };

                let (place, stored) = ((location.clone(), setup.clone()), normalize_root(&setup.data_path)?);
                let (mut own, others) =
                    tokio::task::spawn_blocking(move || own_data_path(&place.0, &place.1)).await??;
                for other in others {
                    let there = storage_at(other.clone()).await?;
                    if Mark::is_of(&there, &state).await || has_files(&state, &there).await? == Some(true) {
                        own = other;
                        break;
                    }
                }
                let mut storage = match storage {
                    Some(storage) => storage,
                    None => storage_at(own.clone()).await?,
                };
                storage.decoded = (settings.cache_bytes > 0).then(|| Decoded::new(memory.for_decoded_columns()));
                let has_followed = setup.data_beside_catalog && own != stored;
                let has_moved = given.as_ref().is_some_and(|given| *given != own);
                if (has_moved || has_followed) && !Mark::is_of(&storage, &state).await {
                    match given.filter(|_| has_moved) {
                        Some(given) => check_moved(&state, &storage, &own, &given).await?,
                        None if has_files(&state, &storage).await? == Some(false) => {
                            bail!(
                                NotFound,
                                "the lake's files are not under {own}; move or copy their folder with the catalog"
                            )
                        }
                        None => {}
                    }
                }

                let (is_on_disk, is_unmarked) =
                    (settings.store.is_none() && local_path(storage.root())?.is_some(), setup.marked_at.is_none());
                let is_beside = is_on_disk && is_beside(&location, &storage).await?;
                // A folder beside the catalog is on no other disk, unless it is there to be mounted on.
                let is_new = is_unmarked
                    || has_moved
                    || (is_beside && !tokio::fs::try_exists(storage.root()).await.unwrap_or(true));
                let (is_new, is_checked) = (Arc::new(is_new.into()), Arc::default());
                let ownership = Ownership { state: state.clone(), is_beside, is_new, is_on_disk, is_checked };
                if can_write && is_unmarked {
                    let marking = async { ownership.check(&storage).await.map(|_| ownership.record(&storage))?.await };
                    match tokio::time::timeout(MARK_TIMEOUT, marking).await {
                        Ok(Err(error)) if is_on_disk && state.cached().snapshot.id.0 == 0 => return Err(error),
                        Ok(Ok(())) => {}
                        _ => tracing::warn!("the data path could not be marked yet"),
                    }
                }
                let committer = (settings.access != Access::Read)
                    .then(|| Committer::start(state.clone(), scratch.clone()))
                    .transpose()?;
                let (closing, schedulers, table_locks, producers, upserts, indexing, overfull) = Default::default();
                Ok(Shared {
                    state,
                    storage: Arc::new(storage.with_write_check(ownership.clone())),
                    ownership,
                    planner: planner(&memory, workers.as_ref()),
                    workers,
                    memory,
                    committer,
                    closing,
                    schedulers,
                    table_locks,
                    producers,
                    upserts,
                    indexing,
                    overfull,
                    backlogs: Backlogs::new(flush),
                    checks: Default::default(),
                    view_plans: Default::default(),
                    view_findings: Default::default(),
                    _scratch: scratch,
                })
            };
            match opened.await {
                Ok(shared) => Ok(Self { shared: Arc::new(shared), pinned: None, allowlist: Default::default() }),
                Err(error) => {
                    catalog.close().await;
                    Err(error)
                }
            }
        })
    }

    /// Fails if the store does not answer, or lacks the lake's newest file, as an unmounted disk does.
    pub async fn check_storage(&self) -> Result<()> {
        self.storage().check_reachable().await?;
        if has_files(self.state(), self.storage()).await? == Some(false) {
            bail!(Unavailable, "the lake's files are not under {}", self.storage().real_root().await?);
        }
        Ok(())
    }
}

fn default_folder(catalog: &Path) -> Result<String> {
    let name = catalog.to_str().ok_or_else(|| error!(Invalid, "the catalog's path is not UTF-8; give a data path"))?;
    normalize_root(&format!("{name}.files"))
}

fn new_lake(location: &Location, given: Option<String>, settings: &EngineSettings) -> Result<NewLake> {
    let default = location.file().map(default_folder);
    let data_beside_catalog =
        given.is_none() || default.as_ref().is_some_and(|default| default.as_ref().ok() == given.as_ref());
    let data_path = match (given, default) {
        (Some(given), _) => given,
        (None, Some(default)) => default?,
        (None, None) => bail!(Invalid, "catalog {location} holds no lake, and a new PostgreSQL lake needs a data path"),
    };
    if local_path(&data_path)?.is_none() && data_path.contains('?') {
        bail!(Invalid, "a data path is stored in the catalog, and must not have a query string, which may hold a key");
    }
    Ok(NewLake {
        setup: Setup { data_path, data_beside_catalog, marked_at: None },
        time: settings.clock.as_ref().map(|clock| clock().into()),
        encrypted: settings.encrypted,
    })
}

/// Whether the data path is itself the folder that is named after the catalog's file, and no link to another.
async fn is_beside(location: &Location, storage: &Storage) -> Result<bool> {
    let Some(file) = location.file() else { return Ok(false) };
    let file = tokio::fs::canonicalize(file).await.unwrap_or_else(|_| file.to_owned());
    Ok(default_folder(&file).ok() == Some(normalize_root(&storage.real_root().await?)?))
}

/// Where the lake's files are if the caller does not say, unless they are seen in one of some other folders. Looks at the disk.
fn own_data_path(location: &Location, setup: &Setup) -> Result<(String, Vec<String>)> {
    let stored = normalize_root(&setup.data_path)?;
    let file = location.file().map(|file| std::fs::canonicalize(file).unwrap_or_else(|_| file.to_owned()));
    let beside = |file: &Path, name: &Path| normalize_root(&file.with_file_name(name).to_string_lossy());
    let exists = |folder: &str| Path::new(folder).is_dir();
    let is_stored = |folder: &str| {
        std::fs::canonicalize(folder).is_ok_and(|real| std::fs::canonicalize(&stored).ok() == Some(real))
    };

    if let Some(file) = file.as_ref().filter(|_| setup.data_beside_catalog) {
        // A copy of the catalog must never use the original's folder: the two would diverge in it.
        let default = default_folder(file)?;
        let carried = beside(file, Path::new(&stored).file_name().unwrap_or_default().as_ref())?;
        let renamed_alone =
            !exists(&default) && exists(&carried) && !Path::new(carried.trim_end_matches(".files/")).is_file();
        let own = if renamed_alone { carried } else { default.clone() };
        return Ok((if is_stored(&default) { stored } else { own }, Vec::new()));
    }
    if local_path(&setup.data_path)?.is_none()
        || Path::new(&setup.data_path).is_absolute()
        || setup.data_path.contains("://")
    {
        return Ok((stored, Vec::new()));
    }
    // DuckDB stores a relative path as it was typed, and resolves it from its working directory.
    let beside = file.map(|file| beside(&file, setup.data_path.as_ref())).transpose()?;
    let marked = setup.marked_at.as_deref().map(normalize_root).transpose()?;
    let others: Vec<_> =
        beside.into_iter().chain(marked.clone()).chain([stored.clone()]).filter(|folder| exists(folder)).collect();
    let own = marked.or_else(|| others.last().cloned()).unwrap_or(stored);
    Ok((own, others))
}

/// A new lake would take another's files for orphans. Most likely the catalog's name is mistyped, or its file is lost.
async fn check_unclaimed(storage: &Storage, location: &Location) -> Result<()> {
    if let Some(restore) = storage.read_note(RESTORING).await? {
        bail!(Invalid, "the restore of {} has not finished; run it again", restore.trim_end());
    }
    let mark = crate::format::files::StoredPath::relative(MARK);
    let found = if storage.exists(&mark).await? { Some(mark) } else { storage.file_of_a_lake().await? };
    let Some(file) = found else { return Ok(()) };
    bail!(
        AlreadyExists,
        "catalog {location} holds no lake, but its data path holds another lake's files, such as {}; give that lake's \
         catalog or another data path, or remove the data path to start afresh",
        storage.full_path(&file)
    )
}

/// Refuses a path that is neither a folder nor could be made one.
async fn check_folder(folder: &Path) -> Result<()> {
    for path in folder.ancestors() {
        match tokio::fs::metadata(path).await {
            Ok(found) if found.is_dir() => break,
            Ok(_) => bail!(Invalid, "data path {}: {} is not a folder", folder.display(), path.display()),
            Err(_) => {}
        }
    }
    Ok(())
}

/// Accepts another data path than the lake's own only if the files are there. Otherwise a slip of
/// the hand would scatter one lake over two places.
async fn check_moved(state: &State, storage: &Storage, own: &str, given: &str) -> Result<()> {
    let moved = match has_files(state, storage).await? {
        Some(found) => found,
        None => match (local_path(own)?, local_path(given)?) {
            (Some(own), Some(given)) => {
                match (tokio::fs::canonicalize(own).await, tokio::fs::canonicalize(given).await) {
                    (Ok(own), Ok(given)) => own == given,
                    (own, _) => own.is_err(),
                }
            }
            _ => false,
        },
    };
    if !moved {
        bail!(Invalid, "the lake's data path is {own}, and its files are not under {given}");
    }
    Ok(())
}
