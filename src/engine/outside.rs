//! The files outside the lake that statements name. Every such path passes through here.

use super::Engine;
use crate::catalog::Location;
use crate::error::{Result, bail};
use crate::storage::{Upload, Wanted, local_path, resolved};

impl Engine {
    /// A handle whose statements can name only files in these folders.
    pub async fn confined_to(&self, folders: Vec<String>) -> Result<Self> {
        let reach = self.reach.clone();
        Ok(Self { reach: tokio::task::spawn_blocking(move || reach.narrowed_to(&folders)).await??, ..self.clone() })
    }

    pub fn is_confined(&self) -> bool {
        self.reach.is_confined()
    }

    fn check_reach(&self, given: &str) -> Result<()> {
        self.reach.check(given)?;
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
        let checked = async |paths: Vec<String>| {
            let engine = self.clone();
            let check = move || paths.iter().try_for_each(|path| engine.check_reach(path)).map(|()| paths);
            tokio::task::spawn_blocking(check).await?
        };
        checked(vec![given.to_owned()]).await?;
        // A link may lead elsewhere.
        checked(self.storage().find_files(given, wanted).await?).await
    }

    pub async fn begin_upload(&self, given: &str) -> Result<Upload> {
        let (engine, given) = (self.clone(), given.to_owned());
        let begin = move || engine.check_reach(&given).and_then(|()| engine.storage().begin_upload(&given));
        tokio::task::spawn_blocking(begin).await?
    }
}
