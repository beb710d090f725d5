//! Which rows of a file a snapshot does not see.

use datafusion::common::stats::Precision;
use roaring::RoaringTreemap;

use super::Scan;
use super::file::Deletes;
use crate::error::Result;
use crate::format::files::DataFile;

impl Scan {
    /// The rows that the snapshot sees in these files, for which it may read some delete files.
    pub async fn live_rows(&self, files: &[&DataFile]) -> Result<u64> {
        Ok(self.count(files, true).await?.get_value().map_or(0, |rows| *rows as u64))
    }

    /// The rows that the snapshot sees in these files. An exact count lets DataFusion answer
    /// `count(*)` without a scan; `exactly` gets one even if that takes reading some delete files.
    pub async fn count(&self, files: &[&DataFile], exactly: bool) -> Result<Precision<usize>> {
        let (mut rows, mut is_exact) = (0, true);
        for file in files {
            let hidden = match self.hidden_count(file) {
                Some(hidden) => hidden,
                None if exactly => self.hidden_rows(file).await?.len(),
                None => {
                    is_exact = false;
                    0
                }
            };
            rows += file.record_count.saturating_sub(hidden) as usize;
        }
        Ok(if is_exact { Precision::Exact(rows) } else { Precision::Inexact(rows) })
    }

    /// How many of a file's rows the snapshot does not see, if the catalog alone can tell.
    fn hidden_count(&self, file: &DataFile) -> Option<u64> {
        if let Some(chosen) = self.rows.chosen_in(file.id) {
            return Some(chosen.map_or(0, |chosen| file.record_count.saturating_sub(chosen.len())));
        }
        if file.reaches_past(self.snapshot) {
            return None;
        }
        let Some(deletes) = self.data.deletes(file.id) else { return Some(0) };
        let inlined = deletes.unfiled_at(self.snapshot);
        let mut delete_files = deletes.delete_files_at(self.snapshot);
        match (delete_files.next(), delete_files.next()) {
            (None, _) => Some(inlined.len()),
            // A delete file may hold later deletions without saying so, and two sets may overlap.
            (Some(only), None) if inlined.is_empty() && self.snapshot >= self.data.head.id => {
                Some(only.delete_count).filter(|count| (1..=file.record_count).contains(count))
            }
            _ => None,
        }
    }

    /// Those of some positions that are [hidden](Scan::hidden_rows), at a cost that follows their number alone.
    pub async fn hidden_among(&self, file: &DataFile, positions: &RoaringTreemap) -> Result<RoaringTreemap> {
        let (storage, directory, mut hidden) = (self.engine.storage(), &self.table.directory, RoaringTreemap::new());
        if positions.is_empty() {
            return Ok(hidden);
        }
        if file.reaches_past(self.snapshot) {
            let added = storage.additions(directory, file).await?;
            hidden.extend(positions.iter().filter(|position| added.of(*position).is_some_and(|at| at > self.snapshot)));
        }
        let Some(deletes) = self.data.deletes(file.id) else { return Ok(hidden) };
        let is_past = |deleted: Option<_>| deleted.is_some_and(|at| at <= self.snapshot);
        hidden.extend(positions.iter().filter(|position| is_past(deletes.inlined_deletion(*position))));
        deletes.uncommitted.iter().for_each(|uncommitted| hidden |= positions & &**uncommitted);
        for delete_file in deletes.delete_files_at(self.snapshot) {
            let deleted = storage.deletions(directory, delete_file, file).await?;
            hidden.extend(positions.iter().filter(|position| is_past(deleted.of(*position))));
        }
        Ok(hidden)
    }

    /// The positions in a file that the snapshot does not see: deleted by then, or added later.
    pub async fn hidden_rows(&self, file: &DataFile) -> Result<RoaringTreemap> {
        self.deletes(file).hidden_rows(self.engine.storage(), &self.table.directory, file, self.snapshot).await
    }

    pub(super) fn deletes(&self, file: &DataFile) -> Deletes {
        self.data.deletes(file.id).map_or_else(Deletes::default, |deletes| Deletes {
            unfiled: deletes.unfiled_at(self.snapshot).into(),
            files: deletes.delete_files_at(self.snapshot).cloned().collect(),
        })
    }
}
