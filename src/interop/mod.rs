//! Tables as Iceberg's and Delta Lake's over the same Parquet files, and theirs as ours.
//!
//! Each format's folder holds only its spelling. What changed, what can be expressed and what is retained is decided here.
//!
//! An [`export`] builds a [`draft`] of the files that changed since the last version, checks that the table [`fit`]s the format, has the
//! format's [`TableFormatCodec`] write its metadata, and [`record`]s the version. [`adopt`](mod@adopt) goes the other way: the codec lists a
//! table's files, and one transaction adds them.

#![cfg_attr(not(all(feature = "iceberg", feature = "delta")), allow(dead_code, unused_imports))]

mod adopt;
#[cfg(feature = "delta")]
mod delta;
mod draft;
mod export;
mod fit;
mod folder;
#[cfg(feature = "iceberg")]
mod iceberg;
mod partitions;
mod record;
#[cfg(feature = "iceberg")]
pub mod rest;

use std::fmt;

use async_trait::async_trait;
use futures::future::BoxFuture;
use roaring::RoaringTreemap;

pub use adopt::adopt;
pub use export::{clear_export, drop_export, export, exports, newest_export};

use crate::engine::Engine;
use crate::error::{Result, error};
use crate::format::ids::SnapshotId;
use crate::format::types::LeafType;

/// Another lakehouse's table format. Each needs the Cargo feature of its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TableFormat {
    /// Apache Iceberg.
    Iceberg,
    /// Delta Lake.
    Delta,
}

/// A new version of a table's export.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exported {
    /// What a reader opens: Iceberg's metadata file, or Delta's folder.
    pub location: String,
    /// Iceberg's snapshot id, from 1, or Delta's version, from 0.
    pub version: i64,
    /// The lake's snapshot whose rows it has.
    pub snapshot: SnapshotId,
    /// What some reader is known to get wrong about it.
    pub warnings: Vec<String>,
}

/// How [`Lake::adopt_with`](crate::Lake::adopt_with) takes a table's files.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct AdoptOptions {
    share_files: bool,
}

impl AdoptOptions {
    /// Whether to register them where they are, and copy nothing. The new table then loses each file that its source deletes.
    pub fn share_files(self, share_files: bool) -> Self {
        Self { share_files }
    }
}

/// A table that was adopted.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adopted {
    /// The snapshot that created it.
    pub snapshot: SnapshotId,
    /// The data files that it has.
    pub files: u64,
    /// Their rows, less the deleted ones.
    pub rows: u64,
    /// What did not carry over.
    pub warnings: Vec<String>,
}

impl TableFormat {
    pub(crate) const ALL: [Self; 2] = [Self::Iceberg, Self::Delta];

    /// In the catalog, in options and in paths.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Iceberg => "iceberg",
            Self::Delta => "delta",
        }
    }

    fn codec(self) -> Result<&'static dyn TableFormatCodec> {
        let built: &[(Self, &'static dyn TableFormatCodec)] = &[
            #[cfg(feature = "iceberg")]
            (Self::Iceberg, &iceberg::Iceberg),
            #[cfg(feature = "delta")]
            (Self::Delta, &delta::Delta),
        ];
        let found = built.iter().find(|(format, _)| *format == self).map(|(_, codec)| *codec);
        found.ok_or_else(|| error!(Unsupported, "this build has no {self}; build it with the feature {}", self.name()))
    }
}

impl fmt::Display for TableFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// How a format writes and reads a table's metadata.
#[async_trait]
trait TableFormatCodec: Sync {
    fn first_version(&self) -> i64;

    /// `None` for a type that it lacks.
    fn type_name(&self, ty: LeafType) -> Option<String>;

    /// The name and the bytes of a file that hides some rows of the data file at `path`.
    fn deletes(&self, path: &str, positions: RoaringTreemap) -> Result<(String, Vec<u8>)>;

    /// Writes a version where no reader finds it yet. Gives the name of its head, and those of the files
    /// that only earlier versions need.
    fn write<'a>(&'a self, draft: &'a draft::Draft<'a>) -> BoxFuture<'a, Result<(String, Vec<String>)>>;

    /// Lets readers find a version that the catalog has, and gives what they open. It can be repeated.
    /// `None` if its files are gone.
    async fn publish(&self, folder: &folder::Folder<'_>, version: i64, head: &str) -> Result<Option<String>>;

    /// The oldest version that must stay for `version` to be read.
    fn base_of(&self, version: i64) -> i64 {
        version
    }

    /// The current version of a table.
    async fn read(&self, engine: &Engine, location: &str) -> Result<adopt::Source>;
}
