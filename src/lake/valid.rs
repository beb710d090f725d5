//! Writes that commit their good rows, and hand back the bad ones.

use super::Lake;
use crate::commit::Position;
use crate::engine::{AppendOptions, BadRow, Batches, OnBadRow, UpsertOptions};
use crate::error::Result;
use crate::format::ids::SnapshotId;
use crate::format::names::TableName;

impl Lake {
    /// As [`Lake::append_with`], but a bad row is left out and returned, and the others are committed.
    ///
    /// A row is bad if it is no struct or map, has an unknown field or a value that does not fit, or violates NOT NULL
    /// or a CHECK constraint. So is one whose primary key is in the table, or in an earlier row that is good. An Arrow
    /// batch whose columns or types do not fit still fails the append.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> rowlake::Result<()> {
    /// # let lake = rowlake::Lake::temporary().await?;
    /// use rowlake::{AppendOptions, Batches};
    /// use serde_json::json;
    ///
    /// lake.session().sql("CREATE TABLE events (id BIGINT NOT NULL)").await?;
    /// let rows = Batches::from_rows([json!({"id": 1}), json!({"id": "one"}), json!({"id": 3})])?;
    /// let (_, bad) = lake.append_valid("events", rows, &AppendOptions::default()).await?;
    /// assert_eq!((bad.len(), bad[0].index), (1, 1));
    /// # Ok(()) }
    /// ```
    pub async fn append_valid(
        &self,
        table: &str,
        batches: impl Into<Batches>,
        options: &AppendOptions,
    ) -> Result<(SnapshotId, Vec<BadRow>)> {
        self.engine.append(&TableName::parse(table)?, batches.into(), (options, OnBadRow::Skip), None).await
    }

    /// As [`Lake::append_valid`], exactly once, in the way of [`Lake::append_once`]. The sequence number is committed
    /// even if every row is bad. A repeat gives `None`, and so does not return the bad rows again.
    pub async fn append_valid_once(
        &self,
        producer: &str,
        sequence: i64,
        table: &str,
        batches: impl Into<Batches>,
        options: &AppendOptions,
    ) -> Result<Option<(SnapshotId, Vec<BadRow>)>> {
        let (table, position) = (TableName::parse(table)?, Position::new(producer, sequence)?);
        let append = self.engine.append(&table, batches.into(), (options, OnBadRow::Skip), Some(&position));
        self.engine.once(&position, append).await
    }

    /// As [`Lake::upsert_with`], in the way of [`Lake::append_valid`]. The good rows take effect as if the bad ones had
    /// not been there. A key may come more than once, as in any upsert.
    pub async fn upsert_valid(
        &self,
        table: &str,
        batches: impl Into<Batches>,
        options: &UpsertOptions,
    ) -> Result<(SnapshotId, Vec<BadRow>)> {
        self.engine.upsert(&TableName::parse(table)?, batches.into(), (options, OnBadRow::Skip), None).await
    }

    /// As [`Lake::upsert_valid`], exactly once, in the way of [`Lake::append_valid_once`].
    pub async fn upsert_valid_once(
        &self,
        producer: &str,
        sequence: i64,
        table: &str,
        batches: impl Into<Batches>,
        options: &UpsertOptions,
    ) -> Result<Option<(SnapshotId, Vec<BadRow>)>> {
        let (table, position) = (TableName::parse(table)?, Position::new(producer, sequence)?);
        let upsert = self.engine.upsert(&table, batches.into(), (options, OnBadRow::Skip), Some(&position));
        self.engine.once(&position, upsert).await
    }
}
