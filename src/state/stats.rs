//! Loading the statistics of a table's files, a column at a time.
//!
//! A file's statistics never change, so they can be read apart from the file list. Those that a merge has
//! removed meanwhile count as unknown.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering;

use super::{State, StatsArrays, TableState};
use crate::error::Result;
use crate::format::column::Column;
use crate::format::files::DataFile;
use crate::format::ids::{FileId, TableId};
use crate::format::stats::FileColumnStats;
use crate::format::types::LeafType;
use crate::storage::cache::CacheKey;

/// From so many files on, reading their statistics is worth a connection of its own.
const MANY_FILES: u64 = 8192;

/// What the catalog has of one column in a range of files.
pub struct StoredStats<'a> {
    column: &'a Column,
    ty: LeafType,
    range: RangeInclusive<FileId>,
    files: Vec<(FileId, FileColumnStats)>,
}

impl StoredStats<'_> {
    fn of(&self, file: &DataFile) -> Option<&FileColumnStats> {
        Some(&self.files[self.files.binary_search_by_key(&file.id, |(id, _)| *id).ok()?].1)
    }
}

impl State {
    /// Makes sure that every chunk of `data` has a column's statistics, if its type has any to trust.
    pub async fn load_stats(&self, table: TableId, data: &TableState, column: &Column) -> Result<()> {
        let missing = || data.file_chunks().filter(|chunk| chunk.stats(column).is_none());
        let ids = || missing().flat_map(|chunk| &chunk.files).map(|file| file.id);
        let Some((first, last)) = ids().min().zip(ids().max()) else { return Ok(()) };
        let stored = self.read_stats(table, column, first..=last).await?;
        stored.iter().try_for_each(|stored| self.keep_stats(table, data, stored))
    }

    /// A column's statistics in a large table that has yet to be loaded, to be read while that happens.
    pub async fn stats_ahead<'a>(&self, table: TableId, column: &'a Column) -> Result<Option<StoredStats<'a>>> {
        let next = self.cached().snapshot.next_file_id;
        if next.cast_unsigned() <= MANY_FILES
            || self.loaded.lock().contains(&table)
            || !self.catalog.connection().await?.has_files_past(table, MANY_FILES).await?
        {
            return Ok(None);
        }
        self.read_stats(table, column, FileId(0)..=FileId(next - 1)).await
    }

    async fn read_stats<'a>(
        &self,
        table: TableId,
        column: &'a Column,
        range: RangeInclusive<FileId>,
    ) -> Result<Option<StoredStats<'a>>> {
        let Some(ty) = column.ty.leaf().filter(|ty| ty.has_bounds()) else { return Ok(None) };
        let files = self.catalog.connection().await?.file_stats(table, column.id, range.clone()).await?;
        Ok(Some(StoredStats { column, ty, range, files }))
    }

    /// Gives statistics to the chunks that lack them and are wholly in their range.
    pub fn keep_stats(&self, table: TableId, data: &TableState, stored: &StoredStats<'_>) -> Result<()> {
        for chunk in data.file_chunks().filter(|chunk| chunk.stats(stored.column).is_none()) {
            if chunk.files.iter().all(|file| stored.range.contains(&file.id)) {
                let arrays =
                    StatsArrays::new(stored.ty, &Vec::from_iter(chunk.files.iter().map(|file| stored.of(file))))?;
                data.loaded_stats_bytes.fetch_add(arrays.bytes(), Ordering::Relaxed);
                chunk.set_stats((stored.column.id, stored.ty), arrays);
            }
        }
        let _known = self.known.lock();
        if let Some(grown) = self.cache.get::<TableState>(&CacheKey::Table(table)) {
            self.cache.put(CacheKey::Table(table), grown.clone(), grown.bytes());
        }
        Ok(())
    }
}
