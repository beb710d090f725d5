//! Leases: on PostgreSQL the rows of `rowlake_lease`, whose writes are single statements so that they do not queue with
//! commits, and on SQLite [files](crate::catalog::sqlite::leases). Only a lease's own thread writes it.

use std::collections::BTreeSet;

use crate::catalog::batch::row;
use crate::catalog::sqlite::leases as files;
use crate::catalog::{Batch, CatalogConnection};
use crate::error::{Error, ErrorKind, Result};
use crate::format::ids::{LeaseId, SnapshotId};
use crate::format::snapshot::Instant;

/// The snapshots that a process reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pinned {
    /// The newest that there was when it said so.
    pub seen: SnapshotId,
    /// It may read this one and all later ones.
    pub first: SnapshotId,
    pub older: BTreeSet<SnapshotId>,
}

impl Pinned {
    pub fn new(seen: SnapshotId, first: SnapshotId, older: &str) -> Self {
        Self { seen, first, older: older.split(',').filter_map(|id| id.parse().ok().map(SnapshotId)).collect() }
    }

    pub fn older_as_text(&self) -> String {
        Vec::from_iter(self.older.iter().map(ToString::to_string)).join(",")
    }

    pub fn contains(&self, snapshot: SnapshotId) -> bool {
        snapshot >= self.first || self.older.contains(&snapshot)
    }
}

pub struct LeaseRecord {
    pub id: LeaseId,
    pub expires: Instant,
    pub pinned: Pinned,
}

fn unavailable(cause: std::io::Error) -> Error {
    Error::wrap(ErrorKind::Unavailable, cause).context("a lease's file beside the catalog")
}

impl CatalogConnection {
    /// Expired ones too. A lake that was only ever opened read-only has none.
    pub async fn leases(&mut self) -> Result<Vec<LeaseRecord>> {
        if let Some(catalog) = self.catalog.location.file().map(ToOwned::to_owned) {
            return tokio::task::spawn_blocking(move || files::list(&catalog)).await?.map_err(unavailable);
        }
        if !self.has_table("rowlake_lease").await? {
            return Ok(Vec::new());
        }
        let columns = "lease_id, expires_at_micros, seen_snapshot, first_snapshot, older_snapshots";
        self.select(columns, "rowlake_lease", "", &[]).await?.map(|row| {
            let pinned = Pinned::new(row.get(2)?, row.get(3)?, &row.get::<String>(4)?);
            Ok(LeaseRecord { id: LeaseId(row.get(0)?), expires: Instant(row.get(1)?), pinned })
        })
    }

    /// `false` if the lease is not `is_new`, and a sweep has taken it away.
    pub async fn put_lease(&mut self, LeaseRecord { id, expires, pinned }: &LeaseRecord, is_new: bool) -> Result<bool> {
        if let Some(catalog) = self.catalog.location.file() {
            let mut held = self.catalog.lease_file.lock();
            if is_new {
                *held = Some(files::take(catalog, *id).map_err(unavailable)?);
            }
            return held.as_mut().map_or(Ok(false), |file| file.write(&files::spelled(pinned)).map_err(unavailable));
        }
        let schema = self.schema();
        let sql = match is_new {
            true => format!("INSERT INTO {schema}.rowlake_lease VALUES ($1, $2, $3, $4, $5) RETURNING 1"),
            false => format!(
                "UPDATE {schema}.rowlake_lease SET expires_at_micros = $2, seen_snapshot = $3, first_snapshot = $4, \
                 older_snapshots = $5 WHERE lease_id = $1 RETURNING 1"
            ),
        };
        let params =
            [id.0.into(), expires.0.into(), pinned.seen.into(), pinned.first.into(), pinned.older_as_text().into()];
        Ok(self.query(sql, &params).await?.first().is_some())
    }

    pub async fn forget_leases(&mut self, expired_by: Instant) -> Result<()> {
        if let Some(catalog) = self.catalog.location.file() {
            return files::list(catalog).map(drop).map_err(unavailable);
        }
        let sql = format!("DELETE FROM {}.rowlake_lease WHERE expires_at_micros <= $1", self.schema());
        self.query(sql, &[expired_by.0.into()]).await.map(drop)
    }

    pub async fn end_lease(&mut self, id: LeaseId) -> Result<()> {
        if self.catalog.lease_file.lock().take().is_some() {
            return Ok(());
        }
        let sql = format!("DELETE FROM {}.rowlake_lease WHERE lease_id = $1", self.schema());
        self.query(sql, &[id.0.into()]).await.map(drop)
    }
}

impl Batch {
    /// Takes a lease away unless it lasts past `now`. The files that were written under it can then not be committed.
    pub fn revoke_lease(&mut self, id: LeaseId, now: Instant) {
        self.push(
            row!(Delete "rowlake_lease" { Equal lease_id: BigInt = id.0, AtMost expires_at_micros: BigInt = now.0 }),
        );
    }
}
