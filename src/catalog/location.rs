//! Where a catalog is: the strings that users give, parsed.

use std::ffi::OsStr;
use std::fmt;
use std::path::PathBuf;

use crate::error::{Error, ErrorKind, Result, bail};

const MOVE_CATALOG: &str = "To move the lake, attach it in DuckDB beside a new ducklake:sqlite: or ducklake:postgres: lake, and run COPY FROM DATABASE old TO new";

/// The error for a catalog that is kept in a DuckDB database.
pub(super) fn in_duckdb_file() -> Error {
    Error::new(ErrorKind::Unsupported, format!("catalogs in DuckDB files are not supported. {MOVE_CATALOG}"))
}

#[derive(Debug, Clone)]
pub enum Location {
    /// An absolute path.
    Sqlite(PathBuf),
    #[cfg(feature = "postgres")]
    Postgres(Box<super::postgres::Server>),
}

impl Location {
    /// Reads a file name, `sqlite:FILE`, a `postgres://` URL, or DuckDB's `ducklake:` forms of them.
    /// `schema` overrides any PostgreSQL schema that the text names. No error repeats the text,
    /// which may hold a password.
    pub fn parse(text: &OsStr, schema: Option<&str>) -> Result<Self> {
        let Some(text) = text.to_str() else { return Self::sqlite(text, schema) };
        let inner = text.strip_prefix("ducklake:").unwrap_or(text);
        let is_scheme =
            |word: &str| word.len() > 1 && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+');
        match inner.split_once(':').filter(|(scheme, _)| is_scheme(scheme)) {
            Some(("sqlite", file)) => Self::sqlite(file.strip_prefix("//").unwrap_or(file).as_ref(), schema),
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", rest)) => {
                Ok(Self::Postgres(Box::new(super::postgres::Server::parse(rest, schema)?)))
            }
            #[cfg(not(feature = "postgres"))]
            Some(("postgres" | "postgresql", _)) => {
                bail!(Unsupported, "PostgreSQL catalogs need the feature `postgres`")
            }
            Some((scheme, _)) => {
                bail!(
                    Unsupported,
                    "{scheme}: catalogs are not supported: give a SQLite file or a postgres:// URL. {MOVE_CATALOG}"
                )
            }
            None if inner != text => Err(in_duckdb_file()),
            None if ["host=", "dbname=", "password="]
                .iter()
                .any(|key| text.split(' ').any(|word| word.starts_with(key))) =>
            {
                bail!(Invalid, "put `postgres:` before PostgreSQL connection settings")
            }
            None => Self::sqlite(text.as_ref(), schema),
        }
    }

    fn sqlite(file: &OsStr, schema: Option<&str>) -> Result<Self> {
        if schema.is_some() {
            bail!(Invalid, "a SQLite catalog has no schema to choose");
        }
        if file.is_empty() || file == ":memory:" {
            bail!(Invalid, "a SQLite catalog needs a file name; Lake::temporary() makes a lake to throw away");
        }
        std::path::absolute(file).map(Self::Sqlite).map_err(|error| Error::wrap(ErrorKind::Invalid, error))
    }

    /// The catalog's file, if it is one.
    pub fn file(&self) -> Option<&std::path::Path> {
        match self {
            Self::Sqlite(file) => Some(file),
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => None,
        }
    }
}

/// Never shows a password.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(file) => file.display().fmt(f),
            #[cfg(feature = "postgres")]
            Self::Postgres(server) => server.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_file_is_that_file() {
        for text in ["/a/b.db", "sqlite:/a/b.db", "sqlite:///a/b.db", "ducklake:sqlite:/a/b.db"] {
            assert_eq!(Location::parse(text.as_ref(), None).unwrap().file().unwrap(), "/a/b.db");
        }
    }

    #[test]
    fn other_catalogs_are_refused_without_their_password() {
        for text in ["mysql://u:hunter2@h/d", "ducklake:hunter2.ducklake", "host=h password=hunter2", "", ":memory:"] {
            let error = Location::parse(text.as_ref(), None).unwrap_err();
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
