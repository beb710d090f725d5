//! `ducklake_snapshot`, its change lists, and the record of each committer's last commit.

use super::options_digest;
use crate::catalog::batch::{Guard, row};
use crate::catalog::rows::{FromCell, Row};
use crate::catalog::{Batch, CatalogConnection};
use crate::error::{Result, bail};
use crate::format::changes::{self, Tag};
use crate::format::ids::{LeaseId, SnapshotId};
use crate::format::snapshot::{CommitInfo, Instant, Snapshot};

const COUNTERS: &str =
    "snapshot_id, schema_version, next_catalog_id, next_file_id, CAST(snapshot_time AS VARCHAR) AS snapshot_time";

/// The most change lists that one probe fetches. Whoever is further behind reloads instead.
const PROBE_DEPTH: usize = 4096;

/// The newest snapshots of a lake.
pub struct Probe {
    pub newest: Snapshot,
    /// Newest first, each with its change list; `None` where the list's row is missing.
    pub recent: Vec<(SnapshotId, Option<String>)>,
    pub options_digest: String,
    pub oldest: SnapshotId,
    /// Those of the recent ones that can be read.
    rows: Vec<Snapshot>,
}

impl Probe {
    /// Whether history still goes through a snapshot that was seen earlier. `None` if it has expired, or lies too far back.
    pub fn follows(&self, seen: Snapshot) -> Option<bool> {
        if self.newest.id < seen.id {
            return Some(false);
        }
        self.rows.iter().find(|row| row.id == seen.id).map(|row| *row == seen)
    }
}

/// A snapshot with all that is recorded about it.
pub struct SnapshotRecord {
    pub snapshot: Snapshot,
    pub time: Instant,
    pub changes: String,
    pub info: CommitInfo,
}

fn counters(row: Row<'_>) -> Result<Snapshot> {
    let counter = |index| row.counter(index);
    Ok(Snapshot {
        id: SnapshotId(counter(0)?),
        schema_version: counter(1)?,
        next_catalog_id: counter(2)?,
        next_file_id: counter(3)?,
        time: FromCell::from_cell(row.cell(4)),
    })
}

impl CatalogConnection {
    /// The snapshots from `since` on, in one statement. With `None`, or if there are none, only the newest.
    pub async fn probe(&mut self, since: Option<SnapshotId>) -> Result<Probe> {
        let schema = self.schema();
        let list = format!(
            "(SELECT coalesce(changes_made, '') FROM {schema}.ducklake_snapshot_changes c WHERE c.snapshot_id = s.snapshot_id)"
        );
        let digest = format!(
            "CASE WHEN snapshot_id = (SELECT max(snapshot_id) FROM {schema}.ducklake_snapshot) THEN {} END",
            options_digest(schema)
        );
        let columns =
            format!("{COUNTERS}, {list}, {digest}, (SELECT min(snapshot_id) FROM {schema}.ducklake_snapshot)");
        for (first, depth) in since.map(|since| (since, PROBE_DEPTH)).into_iter().chain([(SnapshotId(0), 1)]) {
            let rest = format!("s WHERE snapshot_id >= $1 ORDER BY snapshot_id DESC LIMIT {depth}");
            let rows = self.select(&columns, "ducklake_snapshot", &rest, &[first.into()]).await?;
            if let Some(newest) = rows.first() {
                return Ok(Probe {
                    newest: counters(newest)?,
                    recent: rows.map(|row| Ok((row.get(0)?, row.get(5)?)))?,
                    options_digest: newest.get(6)?,
                    oldest: newest.get(7).unwrap_or_default(),
                    rows: rows.iter().filter_map(|row| counters(row).ok()).collect(),
                });
            }
        }
        bail!(Corrupt, "catalog table ducklake_snapshot has no snapshot")
    }

    pub async fn snapshot(&mut self, id: SnapshotId) -> Result<Option<Snapshot>> {
        let rows = self.select(COUNTERS, "ducklake_snapshot", "WHERE snapshot_id = $1", &[id.into()]).await?;
        rows.first().map(counters).transpose()
    }

    /// The newest snapshot of a range that has expired, if any has.
    pub async fn last_expired(&mut self, first: SnapshotId, last: SnapshotId) -> Result<Option<SnapshotId>> {
        let rest = "WHERE snapshot_id BETWEEN $1 AND $2 ORDER BY snapshot_id DESC";
        let present: Vec<i64> = self
            .select("snapshot_id", "ducklake_snapshot", rest, &[first.into(), last.into()])
            .await?
            .map(|row| row.get(0))?;
        let mut present = present.into_iter();
        Ok((first.0..=last.0).rev().find(|id| present.next() != Some(*id)).map(SnapshotId))
    }

    /// The time of each snapshot of a range, in order of id. SQLite holds times as text with any offset, so they
    /// cannot be compared in SQL.
    pub async fn snapshot_times(&mut self, first: SnapshotId, last: SnapshotId) -> Result<Vec<(SnapshotId, Instant)>> {
        let columns = "snapshot_id, CAST(snapshot_time AS VARCHAR) AS snapshot_time";
        let rest = "WHERE snapshot_id BETWEEN $1 AND $2 ORDER BY snapshot_id";
        let rows = self.select(columns, "ducklake_snapshot", rest, &[first.into(), last.into()]).await?;
        rows.map(|row| Ok((row.get(0)?, row.get(1)?)))
    }

    pub async fn oldest_snapshot(&mut self) -> Result<SnapshotId> {
        let rows = self.select("min(snapshot_id)", "ducklake_snapshot", "", &[]).await?;
        rows.first().map_or(Ok(SnapshotId::default()), |row| row.get(0))
    }

    /// Every snapshot up to `last`, oldest first.
    pub async fn snapshots(&mut self, last: SnapshotId) -> Result<Vec<SnapshotRecord>> {
        self.some_snapshots(SnapshotId(0), last, i64::MAX.cast_unsigned()).await
    }

    /// The first snapshots of a range, at most so many.
    pub async fn some_snapshots(
        &mut self,
        first: SnapshotId,
        last: SnapshotId,
        most: u64,
    ) -> Result<Vec<SnapshotRecord>> {
        let columns = format!("{COUNTERS}, changes_made, author, commit_message, commit_extra_info");
        let rest = format!(
            "LEFT JOIN {}.ducklake_snapshot_changes USING (snapshot_id) WHERE snapshot_id BETWEEN $1 AND $2 ORDER BY snapshot_id LIMIT $3",
            self.schema()
        );
        self.select(&columns, "ducklake_snapshot", &rest, &[first.into(), last.into(), most.into()]).await?.map(|row| {
            Ok(SnapshotRecord {
                snapshot: counters(row)?,
                time: row.get(4)?,
                changes: row.get::<Option<String>>(5)?.unwrap_or_default(),
                info: CommitInfo { author: row.get(6)?, message: row.get(7)?, extra_info: row.get(8)? },
            })
        })
    }

    /// The number of the last attempt that this committer got committed.
    pub async fn last_attempt(&mut self, committer: &str) -> Result<Option<u64>> {
        let rows = self.select("attempt", "rowlake_committer", "WHERE committer_id = $1", &[committer.into()]).await?;
        rows.first().map(|row| row.get(0)).transpose()
    }
}

impl Batch {
    /// Adds a snapshot with its change list.
    pub fn add_snapshot(&mut self, snapshot: &Snapshot, tags: &[Tag], info: &CommitInfo) {
        self.push(row!(Insert "ducklake_snapshot" {
            Set snapshot_id: BigInt = snapshot.id,
            Set snapshot_time: Instant = snapshot.time,
            Set schema_version: BigInt = snapshot.schema_version,
            Set next_catalog_id: BigInt = snapshot.next_catalog_id,
            Set next_file_id: BigInt = snapshot.next_file_id,
        }));
        self.push(row!(Insert "ducklake_snapshot_changes" {
            Set snapshot_id: BigInt = snapshot.id,
            Set changes_made: Text = changes::format(tags),
            Set author: Text = info.author.as_deref(),
            Set commit_message: Text = info.message.as_deref(),
            Set commit_extra_info: Text = info.extra_info.as_deref(),
        }));
    }

    /// Makes the batch apply only if `head` is still the newest snapshot, the options are
    /// unchanged, and any lease still stands. Called once the batch has its snapshots.
    pub fn require(&mut self, head: Snapshot, options_digest: &str, lease: Option<LeaseId>) {
        let Some(index) = self.writes.iter().position(|write| write.table == "ducklake_snapshot") else { return };
        let mut snapshot = self.writes.remove(index);
        let later = snapshot.values.split_off(snapshot.fields.len());
        if !later.is_empty() {
            self.writes.insert(0, crate::catalog::batch::Write { values: later, ..snapshot.clone() });
        }
        self.guard = Some(Guard { head, lease, options_digest: options_digest.to_owned(), snapshot });
    }

    pub fn record_attempt(&mut self, committer: &str, attempt: u64, time: Instant) {
        self.push(row!(Upsert "rowlake_committer" {
            Equal committer_id: Text = committer,
            Set attempt: BigInt = attempt,
            Set committed_at_micros: BigInt = time.0,
        }));
    }

    /// Removes the records of committers that have been silent since `time`.
    pub fn forget_committers(&mut self, time: Instant) {
        self.push(row!(Delete "rowlake_committer" { AtMost committed_at_micros: BigInt = time.0 }));
    }
}
