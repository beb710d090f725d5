//! Finding the files that a path, a folder or a pattern means.

use super::{Storage, local_path};
use crate::error::{Error, ErrorKind, Result, bail};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Which of a folder's files are meant.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub what: &'static str,
    pub by_name: fn(&str) -> bool,
}

impl Wanted {
    pub const PARQUET: Self = Self { what: "Parquet file", by_name: |name| name.ends_with(".parquet") };
}

impl Storage {
    /// The whole paths, in order, of a file, of the wanted files under a folder, or of those that match a pattern.
    pub async fn find_files(&self, given: &str, wanted: Wanted) -> Result<Vec<String>> {
        let mut found = match local_path(given)? {
            Some(path) => tokio::task::spawn_blocking(move || find_local(&path.to_string_lossy())).await??,
            None => self.find_in_store(given).await?,
        };
        let folder = local_path(given)?
            .map_or(given.trim_end_matches('/').to_owned(), |path| path.to_string_lossy().into_owned());
        found.retain(|path| {
            let within = path.strip_prefix(&folder).filter(|rest| rest.starts_with(std::path::is_separator));
            within.is_none_or(|within| !is_hidden(within) && (wanted.by_name)(within))
        });
        if found.is_empty() {
            bail!(NotFound, "there is no {} at {given}", wanted.what);
        }
        found.sort_unstable();
        Ok(found)
    }

    async fn find_in_store(&self, given: &str) -> Result<Vec<String>> {
        let (folder, pattern) = match given.find(WILDCARDS) {
            Some(wild) => (given[..wild].rsplit_once('/').map_or("", |(folder, _)| folder), given.to_owned()),
            None => (given.trim_end_matches('/'), in_folder(given)),
        };
        let (address, pattern) = (self.locate_outside(folder)?, glob::Pattern::new(&pattern).map_err(bad_pattern)?);
        if folder == given && address.store.head(&address.path).await.is_ok() {
            return Ok(vec![given.to_owned()]);
        }
        let origin = super::split_origin(folder).0;
        let listed: Vec<_> = address
            .store
            .list(Some(&address.path))
            .map_ok(|object| format!("{origin}/{}", object.location))
            .try_collect()
            .await?;
        let options = glob::MatchOptions { require_literal_separator: true, ..Default::default() };
        Ok(listed.into_iter().filter(|path| pattern.matches_with(path, options)).collect())
    }
}

/// Spark and Hive keep unfinished work under names that begin with an underscore or a dot.
fn is_hidden(within_folder: &str) -> bool {
    within_folder.split('/').any(|part| part.starts_with(['_', '.']) && !part.contains('='))
}

fn in_folder(folder: &str) -> String {
    format!("{}/**/*", glob::Pattern::escape(folder.trim_end_matches('/')))
}

fn bad_pattern(cause: glob::PatternError) -> Error {
    Error::wrap(ErrorKind::Invalid, cause)
}

fn find_local(path: &str) -> Result<Vec<String>> {
    let pattern = match std::fs::metadata(path) {
        Ok(found) if found.is_dir() => in_folder(path),
        Ok(_) => return Ok(vec![path.to_owned()]),
        Err(_) => path.to_owned(),
    };
    let found: Vec<_> = glob::glob(&pattern)
        .map_err(bad_pattern)?
        .collect::<Result<_, _>>()
        .map_err(|cause| Error::wrap(ErrorKind::Unavailable, cause))?;
    Ok(found.into_iter().filter(|path| path.is_file()).map(|path| path.to_string_lossy().into_owned()).collect())
}
