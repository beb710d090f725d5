//! Keeping keys unique: within what a transaction sees, and against what others commit meanwhile.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::Array;
use futures::TryStreamExt;

use super::Probe;
use super::dense::{numbers, without_gaps};
use crate::commit::Matcher;
use crate::engine::read::scan::{Output, Scan};
use crate::error::Result;
use crate::format::inlined::InlinedRows;
use crate::format::key::PrimaryKey;
use crate::state::KeyIndex;

/// How many keys are held and looked for at a time.
const KEYS: usize = 1 << 20;

/// The first key of `rows` that is in more than `allowed` rows of the `others`, as a message shows it.
pub async fn first_duplicate(key: &PrimaryKey, rows: Scan, others: &[Scan], allowed: u8) -> Result<Option<String>> {
    let outputs: Vec<_> = key.positions.iter().copied().map(Output::Column).collect();
    let (mut rows, mut probe) = (rows.read(&outputs, &[]).await?, Probe::new(key));
    loop {
        let batch = rows.try_next().await?;
        if let Some(batch) = &batch {
            probe.add(batch.columns().to_vec());
            tokio::task::consume_budget().await;
        }
        if batch.is_none() || probe.len() >= KEYS {
            let shown = std::mem::replace(&mut probe, Probe::new(key)).first_duplicate(others, allowed).await?;
            if shown.is_some() || batch.is_none() {
                return Ok(shown);
            }
        }
    }
}

impl Probe {
    /// As [`first_duplicate`], for these keys.
    pub async fn first_duplicate(&self, others: &[Scan], allowed: u8) -> Result<Option<String>> {
        let mut counts = vec![0u8; self.len()];
        for scan in others {
            scan.find(self).await?.iter().for_each(|found| counts[found.key] = counts[found.key].saturating_add(1));
        }
        Ok(counts.iter().position(|count| *count > allowed).map(|number| self.show(number)))
    }
}

/// The keys of a transaction's own rows, for the committer, which reads no files.
struct Claims {
    key: PrimaryKey,
    /// `None` for a file whose index does not fit in the cache.
    indexes: Vec<Option<Arc<KeyIndex>>>,
    /// Those of the files that need no index.
    ranges: Vec<RangeInclusive<i64>>,
}

impl Matcher for Claims {
    fn may_match(&self, rows: &InlinedRows) -> bool {
        let is_claimed = |print| {
            self.indexes.iter().any(|index| index.as_ref().is_none_or(|index| index.find(print).next().is_some()))
        };
        let is_in_a_range = |keys: &dyn Array| {
            let is_in = |key| self.ranges.iter().any(|range| range.contains(&key));
            !self.ranges.is_empty() && numbers(keys).map_or(true, |keys| keys.iter().flatten().any(is_in))
        };
        self.key.read(&rows.source.layout, &rows.values).map_or(true, |columns| {
            columns.first().is_some_and(|keys| is_in_a_range(keys))
                || self.key.prints(&columns).flatten().any(is_claimed)
        })
    }
}

impl Scan {
    /// Matches the rows that have the key of one of these.
    pub async fn claims(&self, key: &PrimaryKey) -> Result<Arc<dyn Matcher>> {
        let (mut files, mut ranges) = (Vec::new(), Vec::new());
        for chunk in self.data.file_chunks() {
            for (index, file) in chunk.files.iter().enumerate().filter(|(_, file)| self.data.sees(file, self.snapshot))
            {
                match without_gaps(key, chunk, index) {
                    Some(range) => ranges.push(range),
                    None => files.push(file),
                }
            }
        }
        let mut indexes = self.earn_indexes(key, &files, u64::MAX).await?;
        for indexed in self.data.inlined_by(key) {
            indexes.push(Some(indexed?.1));
        }
        Ok(Arc::new(Claims { key: key.clone(), indexes, ranges }))
    }
}
