//! `rowlake_tombstone`.

use std::collections::HashMap;

use crate::catalog::batch::row;
use crate::catalog::{Batch, CatalogConnection};
use crate::error::Result;
use crate::format::ids::{SnapshotId, TableId};
use crate::format::snapshot::Instant;

const TABLE: &str = "rowlake_tombstone";

impl CatalogConnection {
    pub async fn has_tombstones(&mut self, table: TableId) -> Result<bool> {
        self.has_any(TABLE, "WHERE table_id = $1 LIMIT 1", &[table.into()]).await
    }

    /// The ordering values of those of some keys that have a tombstone.
    pub async fn tombstones(&mut self, table: TableId, hashes: &[&str]) -> Result<HashMap<String, String>> {
        let rest = format!("WHERE table_id = $1 AND key_hash {}", self.catalog.driver.is_in_json_array("$2"));
        let params = [table.into(), serde_json::Value::from(hashes).to_string().into()];
        self.select("key_hash, ordering_value", TABLE, &rest, &params).await?.map(|row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The keys that have got a tombstone after a snapshot, each with the snapshot that gave it one.
    pub async fn tombstones_after(&mut self, table: TableId, after: SnapshotId) -> Result<Vec<(String, SnapshotId)>> {
        let (rest, params) = ("WHERE table_id = $1 AND snapshot_id > $2", [table.into(), after.into()]);
        self.select("key_hash, snapshot_id", TABLE, rest, &params).await?.map(|row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// Each table that has tombstones, with the time of its oldest.
    pub async fn oldest_tombstones(&mut self) -> Result<Vec<(TableId, Instant)>> {
        let rows = self.select("table_id, min(deleted_at_micros)", TABLE, "GROUP BY table_id", &[]).await?;
        rows.map(|row| Ok((row.get(0)?, Instant(row.get(1)?))))
    }
}

impl Batch {
    pub fn put_tombstone(&mut self, table: TableId, hash: &str, value: &str, (snapshot, time): (SnapshotId, Instant)) {
        self.push(row!(Upsert TABLE {
            Equal table_id: BigInt = table,
            Equal key_hash: Text = hash,
            Set ordering_value: Text = value,
            Set snapshot_id: BigInt = snapshot,
            Set deleted_at_micros: BigInt = time.0,
        }));
    }

    pub fn remove_tombstones(&mut self, table: TableId, last: Instant) {
        self.push(row!(Delete TABLE { Equal table_id: BigInt = table, AtMost deleted_at_micros: BigInt = last.0 }));
    }
}
