//! The rows of `ducklake_metadata`: options for the lake, a schema or a table.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ids::{SchemaId, TableId};
use super::table::Table;
use super::types::LeafType;
use super::value::Value;
use super::{names, text};
use crate::error::{Result, bail, error};

pub const INLINING_ROW_LIMIT: &str = "data_inlining_row_limit";

pub const WRITE_MODE: &str = "rowlake_write_mode";
pub const BLOOM_FILTER_COLUMNS: &str = "rowlake_bloom_filter_columns";
pub const ENCRYPTED: &str = "encrypted";
pub const REWRITE_THRESHOLD: &str = "rewrite_delete_threshold";
pub const DELETE_OLDER_THAN: &str = "delete_older_than";
pub const EXPIRE_OLDER_THAN: &str = "expire_older_than";
pub const AUTO_COMPACT: &str = "auto_compact";
pub const EXPORT: &str = "rowlake_export";
pub const EXPORT_VERSIONS: &str = "rowlake_export_versions";
pub const TIME_TO_LIVE: &str = "rowlake_time_to_live";
pub const TIME_COLUMN: &str = "rowlake_time_to_live_column";
pub const TOMBSTONE_RETENTION: &str = "rowlake_tombstone_retention";

/// What an option applies to. The narrowest scope that sets it wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    Lake,
    Schema(SchemaId),
    Table(TableId),
}

/// The values that an option takes.
#[derive(Clone, Copy)]
enum Kind {
    /// Set when the lake is created, and never again.
    Fixed,
    Flag,
    /// A whole number, no less than this.
    Count(u64),
    Bytes,
    /// A number from 0 to 1.
    Share,
    Span,
    OneOf(&'static [&'static str]),
    Name,
    /// Names of columns, with commas between.
    Names,
    /// Part of the format, but with no effect in Rowlake.
    Foreign,
}

const CODECS: &[&str] = &["uncompressed", "snappy", "gzip", "zstd", "brotli", "lz4", "lz4_raw"];

const KNOWN: &[(&str, Kind, &str)] = &[
    ("version", Kind::Fixed, "Version of the DuckLake format"),
    ("created_by", Kind::Fixed, "Program that created the lake"),
    ("data_path", Kind::Fixed, "Folder or URL under which the files lie"),
    (ENCRYPTED, Kind::Fixed, "Whether the files are encrypted"),
    (INLINING_ROW_LIMIT, Kind::Count(0), "Most rows that a write keeps in the catalog; 0 turns inlining off"),
    ("target_file_size", Kind::Bytes, "Size at which a write starts another file"),
    ("parquet_compression", Kind::OneOf(CODECS), "Compression codec of new files"),
    ("parquet_compression_level", Kind::Count(0), "Level for the gzip, zstd and brotli codecs"),
    ("parquet_version", Kind::OneOf(&["V1", "V2"]), "Parquet version of new files"),
    ("parquet_row_group_size", Kind::Count(1), "Most rows in a row group"),
    ("parquet_row_group_size_bytes", Kind::Bytes, "Most bytes in a row group, before compression"),
    (BLOOM_FILTER_COLUMNS, Kind::Names, "Columns that get bloom filters in new files"),
    ("hive_file_pattern", Kind::Flag, "Whether partitions get folders of their own"),
    ("sort_on_insert", Kind::Flag, "Whether inserts follow the sort order, and not only flushes"),
    ("require_commit_message", Kind::Flag, "Whether a commit without a message is refused"),
    (WRITE_MODE, Kind::OneOf(&["merge_on_read", "copy_on_write"]), "Whether deleting rows rewrites their files"),
    (REWRITE_THRESHOLD, Kind::Share, "Deleted share of a file at which it is rewritten"),
    (DELETE_OLDER_THAN, Kind::Span, "How long replaced files are kept"),
    (EXPIRE_OLDER_THAN, Kind::Span, "How long snapshots are kept"),
    (TIME_TO_LIVE, Kind::Span, "Age at which the scheduler deletes a row"),
    (TIME_COLUMN, Kind::Name, "Id of the column from which a row's age is counted"),
    (TOMBSTONE_RETENTION, Kind::Span, "How long a deleted key keeps older events out"),
    (EXPORT, Kind::OneOf(&["none", "iceberg", "delta", "both"]), "What the scheduler exports the table as"),
    (EXPORT_VERSIONS, Kind::Count(1), "How many versions of an export are kept"),
    (AUTO_COMPACT, Kind::Flag, "Whether lake-wide maintenance includes the table"),
    ("per_thread_output", Kind::Foreign, "Whether each thread writes its own files"),
    ("write_deletion_vectors", Kind::Foreign, "Whether deletes are written as deletion vectors"),
];

pub fn description(key: &str) -> Option<&'static str> {
    KNOWN.iter().find(|known| known.0 == key).map(|known| known.2)
}

/// Whether a key is that of an option which is not fixed at a lake's creation.
pub fn can_be_set(key: &str) -> bool {
    KNOWN.iter().any(|known| known.0 == key && !matches!(known.1, Kind::Fixed))
}

/// The stored key and value of a setting that a user gave.
pub fn normalize(key: &str, value: &str) -> Result<(String, String)> {
    let key = names::fold(key);
    let Some((_, kind, _)) = KNOWN.iter().find(|known| known.0 == key) else {
        bail!(Invalid, "there is no option {key:?}");
    };
    let (stored, expected) = match *kind {
        Kind::Fixed => bail!(Invalid, "option {key} is fixed when a lake is created"),
        Kind::Foreign => bail!(Unsupported, "option {key} is not supported"),
        Kind::Flag => (parse_flag(value).map(|flag| flag.to_string()), "true or false".to_owned()),
        Kind::Count(least) => {
            let count = value.trim().parse::<u64>().ok().filter(|count| *count >= least);
            (count.map(|count| count.to_string()), format!("a whole number from {least} up"))
        }
        Kind::Bytes => (parse_bytes(value).map(|bytes| bytes.to_string()), "a size such as '64MB'".to_owned()),
        Kind::Share => {
            let share = value.trim().parse::<f64>().ok().filter(|share| (0.0..=1.0).contains(share));
            (share.map(|share| share.to_string()), "a number from 0 to 1".to_owned())
        }
        Kind::Span => {
            (value.parse::<Span>().ok().map(|_| value.trim().to_owned()), "an interval such as '7 days'".to_owned())
        }
        Kind::Name => return Ok((key, value.to_owned())),
        Kind::Names => {
            (parse_names(value).map(|names| format_names(&names)), "names of columns with commas between".to_owned())
        }
        Kind::OneOf(choices) => {
            let matches =
                |choice: &&&str| choice.eq_ignore_ascii_case(value) || choice.strip_prefix('V') == Some(value);
            (choices.iter().find(matches).map(|choice| choice.to_string()), format!("one of {}", choices.join(", ")))
        }
    };
    match stored {
        Some(stored) => Ok((key, stored)),
        None => bail!(Invalid, "option {key} must be {expected}, not {value:?}"),
    }
}

/// An interval that is not negative, as a length of time. A month counts as 31 days, so that nothing goes early.
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = ();

    fn from_str(spelled: &str) -> Result<Self, ()> {
        let Some(Value::Interval(span)) = text::parse(spelled, LeafType::Interval) else { return Err(()) };
        let days = u64::try_from(i64::from(span.months) * 31 + i64::from(span.days)).map_err(drop)?;
        Ok(Self(Duration::from_secs(days * 86_400) + Duration::from_nanos(span.nanoseconds.try_into().map_err(drop)?)))
    }
}

/// Reads `a, "b c"`.
pub fn parse_names(value: &str) -> Option<Vec<String>> {
    let parts = names::split_unquoted(value, ',')?.into_iter().map(str::trim).filter(|part| !part.is_empty());
    parts.map(|part| Some(names::split_qualified(part).filter(|_| !part.contains('\0'))?.join("."))).collect()
}

pub fn format_names(names: &[String]) -> String {
    names.iter().map(|name| names::quote_if_needed(name)).collect::<Vec<_>>().join(", ")
}

fn parse_flag(value: &str) -> Option<bool> {
    text::parse(value, LeafType::Boolean).map(|flag| flag == Value::Int(1))
}

fn parse_bytes(value: &str) -> Option<u64> {
    let value = names::fold(value);
    let (number, unit) = value.split_at(value.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(value.len()));
    let unit = unit.trim();
    let base: f64 = if unit.ends_with("ib") { 1024.0 } else { 1000.0 };
    let prefix = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix)?;
    let bytes = number.trim().parse::<f64>().ok()? * base.powi(power as i32);
    (1.0..1e18).contains(&bytes).then_some(bytes as u64)
}

/// Every option of a lake.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    values: BTreeMap<Scope, BTreeMap<String, String>>,
    /// The catalog's digest of the rows, by which one query tells whether they have changed.
    pub digest: String,
}

impl Options {
    pub fn set(&mut self, scope: Scope, key: String, value: String) {
        self.values.entry(scope).or_default().insert(key, value);
    }

    /// Sets an option, or with `None` takes it away.
    pub fn put(&mut self, scope: Scope, key: &str, value: Option<&str>) {
        match value {
            Some(value) => self.set(scope, key.to_owned(), value.to_owned()),
            None => drop(self.values.get_mut(&scope).and_then(|values| values.remove(key))),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Scope, &str, &str)> {
        self.values.iter().flat_map(|(scope, values)| values.iter().map(|(key, value)| (*scope, &**key, &**value)))
    }

    pub fn get(&self, scope: Scope, key: &str) -> Option<&str> {
        self.values.get(&scope)?.get(key).map(String::as_str)
    }

    /// The value in force for a table.
    pub fn of<T: FromStr>(&self, table: &Table, key: &str) -> Result<Option<T>> {
        let scopes = [Scope::Table(table.id), Scope::Schema(table.schema_id), Scope::Lake];
        let Some(stored) = scopes.into_iter().find_map(|scope| self.get(scope, key)) else { return Ok(None) };
        let parsed = stored.parse().map(Some);
        parsed.map_err(|_| error!(Corrupt, "option {key} of table {} has the unusable value {stored:?}", table.name))
    }

    /// A lake-wide length of time.
    pub fn span(&self, key: &str) -> Result<Option<Duration>> {
        let parse = |stored: &str| {
            stored.parse::<Span>().map_err(|()| error!(Corrupt, "option {key} has the unusable value {stored:?}"))
        };
        Ok(self.get(Scope::Lake, key).map(parse).transpose()?.map(|span| span.0))
    }

    /// Whether a lake-wide flag is on.
    pub fn flag(&self, key: &str) -> bool {
        self.get(Scope::Lake, key).and_then(parse_flag).unwrap_or(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_take_their_stored_form() {
        for (key, given, stored) in [
            ("target_file_size", "5MB", "5000000"),
            ("target_file_size", "1.5 KiB", "1536"),
            ("Parquet_Version", "2", "V2"),
            ("parquet_compression", "ZSTD", "zstd"),
            ("require_commit_message", "T", "true"),
        ] {
            assert_eq!(normalize(key, given).unwrap(), (key.to_lowercase(), stored.to_owned()));
        }
        for (key, given) in [("target_file_size", "0"), ("parquet_row_group_size", "0"), ("version", "2"), ("x", "1")] {
            assert!(normalize(key, given).is_err(), "{key}");
        }
    }
}
