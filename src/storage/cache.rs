//! The one cache of a lake: table states, footers, deleted positions and key indexes, under one byte budget.

use std::collections::HashSet;
use std::sync::Arc;

use crate::common::cache::LruCache;
use crate::format::ids::{FileId, TableId};
use crate::format::key::KeyColumns;

pub type Cache = LruCache<CacheKey>;

pub const DEFAULT_BYTES: usize = 256 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum CacheKey {
    Table(TableId),
    /// The definitions at an earlier schema version.
    Definitions(i64),
    /// Files never change, so what was read from a path holds for good.
    /// The size tells apart the contents that a path had before its file was added to the lake.
    Footer(Arc<str>, u64),
    RowSnapshots(Arc<str>),
    /// A table, its file's path, that file's id if the path is not enough, and the key.
    Index(Box<(uuid::Uuid, String, Option<FileId>, KeyColumns)>),
}

impl Cache {
    /// Drops every table's state.
    pub fn forget_tables(&self) {
        self.forget(|key| matches!(key, CacheKey::Table(_)));
    }

    /// Drops all that goes by an id, which another history may have given to something else.
    pub fn forget_history(&self) {
        self.forget(|key| {
            matches!(key, CacheKey::Table(_) | CacheKey::Definitions(_))
                || matches!(key, CacheKey::Index(of) if of.2.is_some())
        });
    }

    /// Drops what was read from the files at these whole paths.
    pub fn forget_files(&self, paths: &HashSet<Arc<str>>) {
        self.forget(
            |key| matches!(key, CacheKey::Footer(path, _) | CacheKey::RowSnapshots(path) if paths.contains(path)),
        );
    }
}
