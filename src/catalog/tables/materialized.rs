//! The tags of materialized views, across all of history.

use super::VISIBLE;
use crate::catalog::batch::row;
use crate::catalog::{Batch, CatalogConnection};
use crate::error::Result;
use crate::format::ids::{SnapshotId, TableId};
use crate::format::materialized::{MaterializedView, Mode, REFRESH_TAG, Refresh, VIEW_TAG, from_tag};

impl CatalogConnection {
    /// Each value that any snapshot has had for a tag, with its table.
    pub async fn tag_values(&mut self, key: &str) -> Result<Vec<(TableId, String)>> {
        self.tags_where(key, "").await
    }

    async fn tags_where(&mut self, key: &str, condition: &str) -> Result<Vec<(TableId, String)>> {
        let rest = format!("WHERE key = '{key}' AND value IS NOT NULL {condition} ORDER BY 1");
        self.select("DISTINCT object_id, value", "ducklake_tag", &rest, &[])
            .await?
            .map(|row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The snapshots that the incremental views' stored rows were computed from.
    pub async fn view_snapshots(&mut self) -> Result<Vec<SnapshotId>> {
        let live = format!(
            "AND end_snapshot IS NULL AND object_id IN (SELECT table_id FROM {}.ducklake_table WHERE end_snapshot IS NULL)",
            self.schema()
        );
        let mut views = self.tags_where(VIEW_TAG, &live).await?;
        views.retain(|(_, tag)| from_tag(tag).is_ok_and(|view: MaterializedView| view.mode == Mode::Incremental));
        if views.is_empty() {
            return Ok(Vec::new());
        }
        let mut refreshes = self.tags_where(REFRESH_TAG, &live).await?;
        refreshes.retain(|(table, _)| views.iter().any(|(view, _)| view == table));
        Ok(refreshes.iter().filter_map(|(_, tag)| from_tag::<Refresh>(tag).ok()?.snapshot).collect())
    }

    /// The snapshot that committed the refresh which another one sees, if its tag is `value`.
    pub async fn refreshed_in(&mut self, view: TableId, value: &str, at: SnapshotId) -> Result<Option<SnapshotId>> {
        let rest = format!("WHERE {VISIBLE} AND object_id = $2 AND key = '{REFRESH_TAG}' AND value IS NOT NULL");
        let rows = self.select("begin_snapshot, value", "ducklake_tag", &rest, &[at.into(), view.into()]).await?;
        let tags: Vec<(SnapshotId, String)> = rows.map(|row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(tags.into_iter().find(|(_, tag)| tag == value).map(|(begin, _)| begin))
    }

    /// The views of which the catalog has a refresh that a snapshot up to `last` has followed with another.
    pub async fn views_refreshed_by(&mut self, last: SnapshotId) -> Result<Vec<TableId>> {
        let rest = format!("WHERE key = '{REFRESH_TAG}' AND end_snapshot <= $1");
        self.select("DISTINCT object_id", "ducklake_tag", &rest, &[last.into()]).await?.map(|row| row.get(0))
    }
}

impl Batch {
    /// Removes the tags of those refreshes.
    pub fn forget_refreshes(&mut self, view: TableId, last: SnapshotId) {
        self.push(row!(Delete "ducklake_tag" {
            Equal object_id: BigInt = view, Equal key: Text = REFRESH_TAG, AtMost end_snapshot: BigInt = last,
        }));
    }
}
