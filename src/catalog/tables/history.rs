//! Searching a long history, through a summary of each full block of snapshot ids.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::SnapshotRecord;
use crate::catalog::batch::row;
use crate::catalog::{Batch, CatalogConnection};
use crate::error::{Error, Result, bail, error};
use crate::format::ids::{SnapshotId, TableId};
use crate::format::snapshot::Instant;
use crate::format::{changes, dates};

const STORE_TIMEOUT: Duration = Duration::from_secs(1);

/// So many consecutive ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Block(i64);

impl Block {
    pub const SIZE: i64 = 2048;

    pub fn of(snapshot: SnapshotId) -> Self {
        Self(snapshot.0 / Self::SIZE)
    }

    pub fn first(self) -> SnapshotId {
        SnapshotId(self.0.saturating_mul(Self::SIZE))
    }

    fn last(self) -> SnapshotId {
        SnapshotId(self.first().0.saturating_add(Self::SIZE - 1))
    }
}

/// It still covers the block once some of its snapshots have expired.
pub struct Summary {
    latest: Instant,
    pub tables: BTreeSet<TableId>,
}

impl Summary {
    fn of(records: &[SnapshotRecord]) -> Self {
        let actions = records.iter().flat_map(|record| changes::table_actions(&record.changes).unwrap_or_default());
        let latest = records.iter().map(|record| record.time).max().unwrap_or(Instant(0));
        Self { latest, tables: actions.map(|(_, table)| table).collect() }
    }
}

/// What a lake keeps for the sake of its past.
pub struct HistoryCost {
    pub oldest: SnapshotId,
    pub since: Option<Instant>,
    pub files: i64,
    pub bytes: i64,
}

impl CatalogConnection {
    /// Those of the blocks before a snapshot's.
    pub async fn summaries(&mut self, before: SnapshotId) -> Result<BTreeMap<Block, Summary>> {
        if before.0 < Block::SIZE || !self.has_table("rowlake_history").await? {
            return Ok(BTreeMap::new());
        }
        let (columns, before) = ("block, latest_micros, table_ids", [Block::of(before).0.into()]);
        self.select(columns, "rowlake_history", "WHERE block < $1", &before).await?.map(|row| {
            let tables = row.get::<String>(2)?.split(' ').filter_map(|id| id.parse().ok().map(TableId)).collect();
            Ok((Block(row.counter(0)?), Summary { latest: Instant(row.get(1)?), tables }))
        })
    }

    /// Stores the summaries that are missing, and removes those of expired blocks.
    pub async fn summarize_history(&mut self, newest: SnapshotId) -> Result<()> {
        if newest.0 < Block::SIZE {
            return Ok(());
        }
        let stored = self.select("coalesce(max(block) + 1, 0)", "rowlake_history", "", &[]).await?;
        let next = stored.first().map_or(Ok(0), |row| row.counter(0))?;
        if next >= Block::of(newest).0 {
            return Ok(());
        }
        let (oldest, mut batch) = (Block::of(self.oldest_snapshot().await?).0, Batch::default());
        for block in (next.max(oldest)..Block::of(newest).0).map(Block) {
            let summary = self.summary_of(block).await?;
            batch.push(row!(Upsert "rowlake_history" {
                Equal block: BigInt = block.0,
                Set latest_micros: BigInt = summary.latest.0,
                Set table_ids: Text = Vec::from_iter(summary.tables.iter().map(ToString::to_string)).join(" "),
            }));
        }
        if !batch.is_empty() {
            batch.push(row!(Delete "rowlake_history" { AtMost block: BigInt = oldest - 1 }));
        }
        // A query may be waiting, and the next one can store them as well.
        tokio::time::timeout(STORE_TIMEOUT, self.apply(batch)).await.unwrap_or(Ok(()))
    }

    async fn summary_of(&mut self, block: Block) -> Result<Summary> {
        Ok(Summary::of(&self.some_snapshots(block.first(), block.last(), Block::SIZE as u64).await?))
    }

    /// The summaries that do not cover their blocks.
    pub async fn wrong_summaries(&mut self, newest: SnapshotId) -> Result<Vec<Error>> {
        let mut faults = Vec::new();
        for (block, stored) in self.summaries(newest).await? {
            let actual = self.summary_of(block).await?;
            if actual.latest > stored.latest || !actual.tables.is_subset(&stored.tables) {
                let (first, last) = (block.first(), block.last());
                faults.push(error!(
                    Corrupt,
                    "catalog table rowlake_history is wrong about snapshots {first} to {last}; empty it"
                ));
            }
        }
        Ok(faults)
    }

    /// Up to `last`, the snapshot before the first that is dated after `instant`. The dates are made [`dates::credible`] first.
    pub async fn snapshot_as_of(
        &mut self,
        instant: Instant,
        last: SnapshotId,
        now: Instant,
    ) -> Result<Option<SnapshotId>> {
        let (summaries, is_later) = (self.summaries(last).await?, |date: Instant| date > instant && date <= now);
        // The latest of the earlier dates decides which of those that follow are credible.
        let earlier = summaries.iter().take_while(|(_, summary)| summary.latest <= instant);
        let start = earlier.max_by_key(|(_, summary)| summary.latest).map_or(SnapshotId(0), |(block, _)| block.first());
        let end =
            summaries.iter().find(|(_, summary)| is_later(summary.latest)).map_or(last, |(block, _)| block.last());
        let mut times = self.snapshot_times(start, end).await?;
        // The snapshots that gave the summaries their dates may have expired.
        let has_start =
            summaries.get(&Block::of(start)).is_some_and(|block| times.iter().any(|(_, time)| *time == block.latest));
        if (start.0 > 0 && !has_start) || (end < last && !times.iter().any(|(_, time)| is_later(*time))) {
            times = self.snapshot_times(SnapshotId(0), last).await?;
        }
        let credible = dates::credible(times.iter().map(|(_, time)| *time), now);
        let Some(index) = credible.partition_point(|time| *time <= instant).checked_sub(1) else { return Ok(None) };
        let (id, time) = (times[index].0, credible[index]);
        if time < instant && id < last && times.iter().all(|(other, _)| other.0 != id.0 + 1) {
            bail!(NotFound, "the lake as of {instant} is not known: the snapshots after {id} have expired");
        }
        Ok(Some(id))
    }

    /// The files are those that have ended, and those of dropped tables.
    pub async fn history_cost(&mut self) -> Result<HistoryCost> {
        let oldest = self.oldest_snapshot().await?;
        let since = self.snapshot(oldest).await?.and_then(|snapshot| snapshot.time);
        let mut cost = HistoryCost { oldest, since, files: 0, bytes: 0 };
        for table in ["ducklake_data_file", "ducklake_delete_file"] {
            let totals = "count(*), CAST(coalesce(sum(file_size_bytes), 0) AS BIGINT)";
            for row in self.select(totals, table, "WHERE end_snapshot IS NOT NULL", &[]).await?.iter() {
                (cost.files, cost.bytes) = (cost.files + row.get::<i64>(0)?, cost.bytes.saturating_add(row.get(1)?));
            }
        }
        Ok(cost)
    }
}
