//! The spellings of local paths and URLs.

use std::path::{Component, PathBuf};

use crate::error::{Error, ErrorKind, Result, bail};

/// Splits a URL into `scheme://host` and the rest. A local path has no first part.
pub fn split_origin(full: &str) -> (&str, &str) {
    match full.split_once("://") {
        Some(("file", path)) => ("", path),
        Some((scheme, rest)) if !scheme.contains('/') => {
            full.split_at(scheme.len() + 3 + rest.find('/').unwrap_or(rest.len()))
        }
        _ => ("", full),
    }
}

/// The absolute form of a local path or `file://` URL; `None` for any other URL.
pub fn local_path(full: &str) -> Result<Option<PathBuf>> {
    let ("", path) = split_origin(full) else { return Ok(None) };
    let absolute = std::path::absolute(path)
        .map_err(|error| Error::wrap(ErrorKind::Invalid, error).context(format_args!("path {full:?}")))?;
    let mut normal = PathBuf::new();
    for part in absolute.components() {
        match part {
            Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    Ok(Some(normal))
}

/// A data path in the form that is stored: absolute, and ending in a slash.
pub fn normalize_root(data_path: &str) -> Result<String> {
    let root = match local_path(data_path)? {
        Some(_)
            if data_path
                .split_once(":/")
                .is_some_and(|(scheme, rest)| scheme.len() > 1 && !scheme.contains('/') && !rest.starts_with('/')) =>
        {
            bail!(Invalid, "the data path looks like a URL, and has one slash after its colon")
        }
        Some(path) => path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/"),
        None if split_origin(data_path).0.rsplit_once('@').is_some_and(|(user, _)| user.matches(':').count() > 1) => {
            bail!(Invalid, "a data path is stored in the catalog, and must not hold a password")
        }
        None => data_path.to_owned(),
    };
    Ok(if root.ends_with('/') { root } else { root + "/" })
}
