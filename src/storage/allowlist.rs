//! Which files outside the lake a statement may name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{local_path, normalize_root};
use crate::error::{Result, bail};

/// Every place, or only some folders. All its methods may wait for the disk.
#[derive(Debug, Clone, Default)]
pub struct PathAllowlist(Option<Arc<[String]>>);

/// The path with its links followed, as far as it exists.
pub fn resolved(path: &Path) -> PathBuf {
    let followed = path.ancestors().find_map(|start| {
        let (start, rest) = (start.canonicalize().ok()?, path.strip_prefix(start).ok()?);
        Some(start.components().chain(rest.components()).collect())
    });
    followed.unwrap_or_else(|| path.to_owned())
}

/// A path or URL in a form that begins with that of each folder around it.
pub fn as_folder(given: &str) -> Result<String> {
    normalize_root(&local_path(given)?.map_or(given.to_owned(), |path| resolved(&path).to_string_lossy().into_owned()))
}

impl PathAllowlist {
    /// Only these folders, which must be allowed now.
    pub fn narrowed_to(&self, folders: &[String]) -> Result<Self> {
        let allow = |folder: &String| {
            self.check(folder)?;
            if local_path(folder)?.is_some_and(|path| !path.is_dir()) {
                bail!(NotFound, "folder {folder} does not exist");
            }
            as_folder(folder)
        };
        Ok(Self(Some(folders.iter().map(allow).collect::<Result<_>>()?)))
    }

    pub fn is_confined(&self) -> bool {
        self.0.is_some()
    }

    /// Refuses a path, a pattern or a URL that is not allowed, in the same words whether or not it exists.
    pub fn check(&self, given: &str) -> Result<()> {
        let Some(folders) = &self.0 else { return Ok(()) };
        let place = as_folder(given)?;
        if place.contains("/../") || !folders.iter().any(|folder| place.starts_with(folder)) {
            bail!(Denied, "{given} is outside the folders that statements may use");
        }
        Ok(())
    }
}
