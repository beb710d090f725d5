//! Opening a lake: the catalog first, then the place of its files.

use std::path::Path;
use std::sync::Arc;

use object_store::ObjectStore;
use tempfile::TempDir;

use super::{Engine, Memory, Planner, Pool, Shared, Workers};
use crate::cache::Cache;
use crate::catalog::{Access, Catalog, Location, NewLake, Setup};
use crate::commit::Committer;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::options::ENCRYPTED;
use crate::format::snapshot::Clock;
use crate::state::State;
use crate::storage::{Storage, local_path, normalize_root};

#[derive(Clone)]
pub struct Settings {
    pub access: Access,
    pub data_path: Option<String>,
    pub store: Option<Arc<dyn ObjectStore>>,
    pub cache_bytes: usize,
    pub memory_limit: Option<usize>,
    pub pool: Option<Pool>,
    /// Whether the lake has to be encrypted.
    pub encrypted: bool,
    pub clock: Clock,
}

impl Settings {
    /// What a lake that is made with these settings is given.
    pub fn for_new_lake(&self, location: &Location) -> Result<Setup> {
        Ok(new_lake(location, self.data_path.as_deref().map(normalize_root).transpose()?, self)?.setup)
    }
}

impl Engine {
    /// `scratch` is the folder of a temporary lake, to be removed when the lake is done with it.
    pub async fn open(
        location: Location,
        settings: Settings,
        planner: fn(&Memory, Option<&Arc<Workers>>) -> Arc<dyn Planner>,
        scratch: Option<TempDir>,
    ) -> Result<Self> {
        let memory = Memory::new(settings.memory_limit)?;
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
            let state = Arc::new(State::open(catalog.clone(), cache.clone(), settings.clock.clone()).await?);
            if settings.encrypted && !state.cached().options.flag(ENCRYPTED) {
                bail!(
                    Invalid,
                    "the lake in catalog {location} is not encrypted, and that is fixed when a lake is created"
                );
            }
            let stored = normalize_root(&setup.data_path)?;
            let follows_catalog = setup.data_beside_catalog;
            let own = tokio::task::spawn_blocking(move || own_data_path(&location, &setup)).await??;
            let storage = match storage {
                Some(storage) => storage,
                None => storage_at(own.clone()).await?,
            };
            match given.filter(|given| *given != own) {
                Some(given) => check_moved(&state, &storage, &own, &given).await?,
                None if follows_catalog && own != stored && has_files(&state, &storage).await? == Some(false) => {
                    bail!(NotFound, "the lake's files are not under {own}; move or copy their folder with the catalog");
                }
                // The folder is there from the start, so that it can be moved with the catalog.
                None if state.cached().snapshot.id.0 == 0
                    && catalog.version().check_writable().is_ok()
                    && settings.access != Access::Read
                    && settings.store.is_none() =>
                {
                    create_folder(&own).await?;
                }
                None => {}
            }
            let scratch = Arc::new(scratch);
            let committer = (settings.access != Access::Read)
                .then(|| Committer::start(state.clone(), scratch.clone()))
                .transpose()?;
            let (closing, schedulers, turns, producers, upserts, indexing, overfull) = Default::default();
            Ok(Shared {
                state,
                storage: Arc::new(storage),
                planner: planner(&memory, workers.as_ref()),
                workers,
                memory,
                committer,
                closing,
                schedulers,
                turns,
                producers,
                upserts,
                indexing,
                overfull,
                _scratch: scratch,
            })
        };
        match opened.await {
            Ok(shared) => Ok(Self { shared: Arc::new(shared), pinned: None, reach: Default::default() }),
            Err(error) => {
                catalog.close().await;
                Err(error)
            }
        }
    }

    /// Fails if the store does not answer, or lacks the lake's newest file, as an unmounted disk does.
    pub async fn check_storage(&self) -> Result<()> {
        self.storage().check_reachable().await?;
        let is_missing = async || Ok::<_, Error>(has_files(self.state(), self.storage()).await? == Some(false));
        // The first time, a cleanup may have taken the file since it was looked up.
        if is_missing().await? && is_missing().await? {
            bail!(Unavailable, "the lake's files are not under {}", self.storage().real_root().await?);
        }
        Ok(())
    }
}

fn default_folder(catalog: &Path) -> Result<String> {
    let name = catalog.to_str().ok_or_else(|| error!(Invalid, "the catalog's path is not UTF-8; give a data path"))?;
    normalize_root(&format!("{name}.files"))
}

fn new_lake(location: &Location, given: Option<String>, settings: &Settings) -> Result<NewLake> {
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
        setup: Setup { data_path, data_beside_catalog },
        time: (settings.clock)().into(),
        encrypted: settings.encrypted,
    })
}

/// Where the lake's files are if the caller does not say. Looks at the disk.
fn own_data_path(location: &Location, setup: &Setup) -> Result<String> {
    let stored = normalize_root(&setup.data_path)?;
    let Some(file) = location.file() else { return Ok(stored) };
    let file = &std::fs::canonicalize(file).unwrap_or_else(|_| file.to_owned());
    let beside = |name: &Path| normalize_root(&file.with_file_name(name).to_string_lossy());
    let exists = |folder: &str| Path::new(folder).is_dir();
    let is_stored = |folder: &str| {
        std::fs::canonicalize(folder).is_ok_and(|real| std::fs::canonicalize(&stored).ok() == Some(real))
    };

    if setup.data_beside_catalog {
        // A copy of the catalog must never use the original's folder: the two would diverge in it.
        let default = default_folder(file)?;
        let carried = beside(Path::new(&stored).file_name().unwrap_or_default().as_ref())?;
        let renamed_alone = !exists(&default) && exists(&carried) && !exists_file(carried.trim_end_matches(".files/"));
        return Ok(if is_stored(&default) {
            stored
        } else if renamed_alone {
            carried
        } else {
            default
        });
    }
    // DuckDB stores a relative path as it was typed, and resolves it from its working directory.
    let is_relative = local_path(&setup.data_path)?.is_some() && Path::new(&setup.data_path).is_relative();
    if is_relative && !exists(&stored) {
        return Ok(Some(beside(setup.data_path.as_ref())?).filter(|folder| exists(folder)).unwrap_or(stored));
    }
    Ok(stored)
}

fn exists_file(path: &str) -> bool {
    Path::new(path).is_file()
}

/// Whether the lake's newest file is in this storage. `None` if the lake has no files.
async fn has_files(state: &State, storage: &Storage) -> Result<Option<bool>> {
    let (view, newest) = (state.cached(), state.catalog.link().await?.newest_relative_file().await?);
    match newest.and_then(|(table, path)| Some(view.definitions.table_by_id(table)?.directory.join(&path))) {
        Some(path) => storage.exists(&path).await.map(Some),
        None => Ok(None),
    }
}

/// A new lake would take another's files for orphans. Most likely the catalog's name is mistyped, or its file is lost.
async fn check_unclaimed(storage: &Storage, location: &Location) -> Result<()> {
    let Some(file) = storage.file_of_a_lake().await? else { return Ok(()) };
    bail!(
        AlreadyExists,
        "catalog {location} holds no lake, but its data path holds another lake's files, such as {}; give that lake's \
         catalog, or another data path. If a restore was cut short, run it again",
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

async fn create_folder(data_path: &str) -> Result<()> {
    let Some(folder) = local_path(data_path)? else { return Ok(()) };
    let created = tokio::fs::create_dir_all(folder).await;
    created.map_err(|error| Error::wrap(ErrorKind::Unavailable, error).context(format_args!("data path {data_path}")))
}
