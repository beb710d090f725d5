//! The files outside the lake that statements name. Every such path passes through here.

use crate::catalog::Location;
use crate::engine::Engine;
use crate::error::{Result, bail};
use crate::storage::{Output, Wanted, as_folder, local_path, resolved};

impl Engine {
    /// A handle whose statements can name only files in these folders.
    pub async fn confined_to(&self, folders: Vec<String>) -> Result<Self> {
        let allowlist = self.allowlist.clone();
        Ok(Self {
            allowlist: tokio::task::spawn_blocking(move || allowlist.narrowed_to(&folders)).await??,
            ..self.clone()
        })
    }

    /// A handle for running SQL that someone else has stored, who may not have been allowed any file.
    pub fn without_files(&self) -> Result<Self> {
        Ok(Self { allowlist: self.allowlist.narrowed_to(&[])?, ..self.clone() })
    }

    pub fn is_confined(&self) -> bool {
        self.allowlist.is_confined()
    }

    fn check_allowed(&self, given: &str) -> Result<()> {
        self.allowlist.check(given)?;
        // Even to read it is unsafe: closing the file would release this process's locks on it.
        if let (Location::Sqlite(catalog), Some(path)) = (self.state().catalog.location(), local_path(given)?)
            && let Some(rest) = resolved(&path).to_string_lossy().strip_prefix(&*resolved(catalog).to_string_lossy())
            && (["", "-wal", "-shm", "-journal"].contains(&rest) || rest.starts_with("-lock-"))
        {
            bail!(Denied, "{given} is the lake's catalog");
        }
        Ok(())
    }

    /// The whole paths, in order, of a file, of those that match a pattern, or of the wanted ones under a folder.
    pub async fn find_files(&self, given: &str, wanted: Wanted) -> Result<Vec<String>> {
        let (engine, named) = (self.clone(), given.to_owned());
        let check = move || engine.check_allowed(&named).and_then(|()| engine.storage().is_within(&named));
        let means_own = tokio::task::spawn_blocking(check).await??;
        let (engine, mut paths) = (self.clone(), self.storage().find_files(given, wanted).await?);
        let check = move || {
            // A lake in the folder that is read would otherwise be read with it.
            paths.retain(|path| means_own || !engine.storage().is_within(path).unwrap_or(false));
            // A link may lead elsewhere.
            paths.iter().try_for_each(|path| engine.check_allowed(path)).map(|()| paths)
        };
        let paths = tokio::task::spawn_blocking(check).await??;
        if paths.is_empty() {
            bail!(NotFound, "there is no {} at {given} but the lake's own", wanted.what);
        }
        Ok(paths)
    }

    pub async fn begin_output(&self, given: &str) -> Result<Output> {
        if self.is_confined() && self.committer().is_err() {
            bail!(Denied, "the lake is served read-only, so no file can be written");
        }
        let (engine, given, added) =
            (self.clone(), given.to_owned(), self.state().catalog.connection().await?.absolute_paths().await?);
        let begin = move || {
            engine.check_allowed(&given)?;
            let place = as_folder(&given)?;
            if added.iter().any(|path| as_folder(path).is_ok_and(|added| added == place)) {
                bail!(Denied, "{given} has been added to a table, and is one of the lake's files");
            }
            engine.storage().begin_output(&given).map(|output| (output, place))
        };
        let (output, place) = tokio::task::spawn_blocking(begin).await??;
        match self.storage().lake_around(place.trim_end_matches('/')).await {
            Some(place) => bail!(Denied, "{place} is a lake's, and only that lake may write to it"),
            None => Ok(output),
        }
    }
}
