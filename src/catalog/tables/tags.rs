//! Tags of tables and views, and comments on columns.

use std::collections::{BTreeMap, HashMap};

use super::damage::Damage;
use crate::catalog::batch::row;
use crate::catalog::rows::grouped;
use crate::catalog::{Batch, CatalogConnection};
use crate::error::Result;
use crate::format::ids::{ColumnId, SnapshotId, TableId};
use crate::format::table::{COMMENT, Tags};

type Comments = BTreeMap<ColumnId, String>;

/// Clearing a comment leaves a row whose value is NULL.
const IS_SET: &str = "AND value IS NOT NULL";

impl CatalogConnection {
    /// By the id of their table or view.
    pub(super) async fn tags(
        &mut self,
        at: SnapshotId,
        damage: &mut Damage,
    ) -> Result<HashMap<i64, Vec<(String, String)>>> {
        let rows = self.select_at("object_id, key, value", ("ducklake_tag", ""), at, IS_SET).await?;
        Ok(grouped(damage.sift(&rows, |row| Ok((row.get(0)?, (row.get(1)?, row.get(2)?))))))
    }

    pub(super) async fn column_comments(
        &mut self,
        at: SnapshotId,
        damage: &mut Damage,
    ) -> Result<HashMap<TableId, Vec<(ColumnId, String)>>> {
        let rest = format!("{IS_SET} AND key = '{COMMENT}'");
        let rows = self.select_at("table_id, column_id, value", ("ducklake_column_tag", ""), at, &rest).await?;
        Ok(grouped(damage.sift(&rows, |row| Ok((row.get(0)?, (row.get(1)?, row.get(2)?))))))
    }
}

/// The keys whose values differ, each with its new value.
fn changed<'a, K: Ord>(
    old: Option<&'a BTreeMap<K, String>>,
    new: &'a BTreeMap<K, String>,
) -> BTreeMap<&'a K, Option<&'a String>> {
    let keys = old.into_iter().flat_map(BTreeMap::keys).chain(new.keys());
    keys.map(|key| (key, new.get(key))).filter(|(key, value)| old.and_then(|old| old.get(key)) != *value).collect()
}

impl Batch {
    pub(super) fn change_tags(&mut self, object: i64, old: Option<&Tags>, new: &Tags, at: SnapshotId) {
        for (key, value) in changed(old, new) {
            self.push(row!(UpdateLive "ducklake_tag" {
                Equal object_id: BigInt = object,
                Equal key: Text = key,
                Set end_snapshot: BigInt = at,
            }));
            if let Some(value) = value {
                self.push(row!(Insert "ducklake_tag" {
                    Set object_id: BigInt = object,
                    Set begin_snapshot: BigInt = at,
                    Set key: Text = key,
                    Set value: Text = value,
                }));
            }
        }
    }

    pub(super) fn change_column_comments(
        &mut self,
        table: TableId,
        old: Option<&Comments>,
        new: &Comments,
        at: SnapshotId,
    ) {
        for (&column, comment) in changed(old, new) {
            self.push(row!(UpdateLive "ducklake_column_tag" {
                Equal table_id: BigInt = table,
                Equal column_id: BigInt = column,
                Set end_snapshot: BigInt = at,
            }));
            if let Some(comment) = comment {
                self.push(row!(Insert "ducklake_column_tag" {
                    Set table_id: BigInt = table,
                    Set column_id: BigInt = column,
                    Set begin_snapshot: BigInt = at,
                    Set key: Text = COMMENT,
                    Set value: Text = comment,
                }));
            }
        }
    }
}
