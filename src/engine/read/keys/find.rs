//! Finding the rows that have some keys.

use std::sync::Arc;

use futures::TryStreamExt;
use roaring::RoaringTreemap;

use super::Probe;
use crate::engine::read::scan::{Output, RowLocation, Scan, ScanRows, places};
use crate::error::{Result, error};
use crate::format::files::DataFile;
use crate::state::KeyIndex;

/// Up to so many files, asking each one's index is quicker than pruning them first.
const FEW_FILES: usize = 64;

/// A visible row with one of a probe's keys.
#[derive(Debug, Clone, Copy)]
pub struct Found {
    /// The key's number.
    pub key: usize,
    pub place: RowLocation,
    /// For an inlined row: which of the scan's runs has it, and where.
    pub inlined: Option<(usize, usize)>,
}

impl Scan {
    /// The files that may have one of the keys, each with its index if it has one.
    async fn candidates(&self, probe: &Probe) -> Result<Vec<(&DataFile, Option<Arc<KeyIndex>>)>> {
        let with_index = |file| (file, self.cached_index(&probe.key, file));
        let mut files: Vec<_> = self.data.files_at(self.snapshot).take(FEW_FILES + 1).map(with_index).collect();
        if files.len() > FEW_FILES || files.iter().any(|(_, index)| index.is_none()) {
            files = self.files_matching(&probe.filters()?).await?.into_iter().map(with_index).collect();
            let cold: Vec<_> = files.iter().filter(|(_, index)| index.is_none()).map(|(file, _)| *file).collect();
            let earned = self.earn_indexes(&probe.key, &cold, probe.len() as u64).await?;
            files
                .iter_mut()
                .filter(|(_, index)| index.is_none())
                .zip(earned)
                .for_each(|((_, index), earned)| *index = earned);
        }
        Ok(files)
    }

    async fn find_in_file(&self, file: &DataFile, index: &KeyIndex, probe: &Probe) -> Result<Vec<Found>> {
        let matches = probe.matches(index);
        let positions: RoaringTreemap = matches.iter().map(|(_, entry)| u64::from(entry.position)).collect();
        let hidden = self.hidden_among(file, &positions).await?;
        let visible = matches.into_iter().filter(|(_, entry)| !hidden.contains(entry.position.into()));
        let found = visible.map(|(key, entry)| {
            let row_id = entry.row_id.or(file.row_id_start.map(|first| first + i64::from(entry.position)))?;
            let place = RowLocation { row_id, begin: file.begin, in_file: Some((file.id, entry.position.into())) };
            Some(Found { key, place, inlined: None })
        });
        found
            .collect::<Option<_>>()
            .ok_or_else(|| error!(Corrupt, "a data file has neither row ids nor a row_id_start"))
    }

    /// Other engines do not keep keys unique, so a key may be found more than once.
    pub async fn find(&self, probe: &Probe) -> Result<Vec<Found>> {
        let (key, mut found) = (&probe.key, Vec::new());
        if probe.len() == 0 {
            return Ok(found);
        }
        for (run, indexed) in self.data.inlined_by(key).enumerate() {
            let (rows, index) = indexed?;
            for (key, entry) in probe.matches(&index) {
                let (version, inlined) = (rows.version(entry.position as usize), Some((run, entry.position as usize)));
                let place = RowLocation { row_id: version.id, begin: version.lifetime.begin, in_file: None };
                found.extend(version.lifetime.contains(self.snapshot).then_some(Found { key, place, inlined }));
            }
        }
        found.extend(self.find_in_files(probe).await?);
        Ok(found)
    }

    /// Without an index it reads the pages of the key's columns that may have one.
    pub(super) async fn find_in_files(&self, probe: &Probe) -> Result<Vec<Found>> {
        let (key, mut found, mut cold) = (&probe.key, Vec::new(), Vec::new());
        for (file, index) in self.candidates(probe).await? {
            match index {
                Some(index) => found.extend(self.find_in_file(file, &index, probe).await?),
                None => cold.push((file.id, None)),
            }
            tokio::task::consume_budget().await;
        }
        if !cold.is_empty() {
            let outputs: Vec<_> =
                Output::PLACE.into_iter().chain(key.positions.iter().copied().map(Output::Column)).collect();
            let mut rows = Box::pin(self.of(ScanRows::in_files(cold)).read_pages(&outputs, &probe.filters()?)).await?;
            while let Some(batch) = rows.try_next().await? {
                let keys = key.prints(&batch.columns()[Output::PLACE.len()..]).map(|print| probe.number(print?));
                found.extend(
                    places(&batch)?
                        .zip(keys)
                        .filter_map(|(place, key)| Some(Found { key: key?, place, inlined: None })),
                );
            }
        }
        Ok(found)
    }
}
