//! Our own tables of named numbers: tags with their snapshots, and producers with their positions.

use std::collections::BTreeMap;

use crate::catalog::batch::row;
use crate::catalog::{Batch, CatalogConnection};
use crate::error::Result;
use crate::format::ids::SnapshotId;

impl CatalogConnection {
    pub async fn snapshot_tags(&mut self) -> Result<BTreeMap<String, SnapshotId>> {
        Ok(self.marks("rowlake_tag", "snapshot_id").await?.into_iter().map(|(name, id)| (name, id.into())).collect())
    }

    pub async fn producers(&mut self) -> Result<BTreeMap<String, i64>> {
        self.marks("rowlake_producer", "position").await
    }

    /// A lake that was only ever opened read-only lacks the table.
    async fn marks(&mut self, table: &str, number: &str) -> Result<BTreeMap<String, i64>> {
        if !self.has_table(table).await? {
            return Ok(BTreeMap::new());
        }
        self.select(&format!("name, {number}"), table, "", &[]).await?.map(|row| Ok((row.get(0)?, row.get(1)?)))
    }
}

impl Batch {
    pub fn add_snapshot_tag(&mut self, name: &str, snapshot: SnapshotId) {
        self.push(row!(Insert "rowlake_tag" { Set name: Text = name, Set snapshot_id: BigInt = snapshot }));
    }

    pub fn remove_snapshot_tag(&mut self, name: &str) {
        self.push(row!(Delete "rowlake_tag" { Equal name: Text = name }));
    }

    pub fn put_producer(&mut self, name: &str, position: i64) {
        self.push(row!(Upsert "rowlake_producer" { Equal name: Text = name, Set position: BigInt = position }));
    }
}
