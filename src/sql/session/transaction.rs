//! A transaction in Rust.

use datafusion::common::ScalarValue;
use datafusion::dataframe::DataFrame;
use serde::de::DeserializeOwned;

use crate::commit::Position;
use crate::engine::{AppendOptions, BadRow, Batches, Engine, OnBadRow, UpsertOptions};
use crate::error::{Error, Result};
use crate::format::ids::SnapshotId;
use crate::format::names::TableName;
use crate::format::snapshot::CommitInfo;
use crate::sql::{Output, Session};

/// Statements and appends that become one snapshot, from [`Lake::begin`](crate::Lake::begin).
///
/// It reads the snapshot at which it began, and its own writes. It holds no lock. A statement that
/// fails changes nothing and leaves it open. Dropping it rolls it back.
///
/// ```
/// # #[tokio::main] async fn main() -> rowlake::Result<()> {
/// # let lake = rowlake::Lake::temporary().await?;
/// # lake.session().sql("CREATE TABLE accounts AS SELECT value AS id, 100 AS balance FROM range(3)").await?;
/// let mut transfer = lake.begin().await?;
/// transfer.sql("UPDATE accounts SET balance = balance - 10 WHERE id = 1").await?;
/// transfer.sql("UPDATE accounts SET balance = balance + 10 WHERE id = 2").await?;
/// transfer.set_commit_message("billing", "Pay invoice 7", None)?;
/// let snapshot = transfer.commit().await?; // on `ErrorKind::Conflict`, begin again
/// # assert_eq!(snapshot.0, 2);
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a transaction that is dropped is rolled back"]
pub struct Transaction(Session);

impl Transaction {
    pub(crate) async fn begin(engine: Engine) -> Result<Self> {
        let mut session = Session::new(engine);
        session.begin().await?;
        session.ends_in_rust = true;
        Ok(Self(session))
    }

    #[cfg(feature = "cli")]
    pub(crate) fn session(&mut self) -> &mut Session {
        &mut self.0
    }

    /// As [`Session::sql`], except that a write is durable only after the commit.
    pub async fn sql(&mut self, sql: &str) -> Result<DataFrame> {
        self.0.sql(sql).await
    }

    /// As [`Session::sql_with_params`].
    pub async fn sql_with_params(&mut self, sql: &str, params: &[ScalarValue]) -> Result<DataFrame> {
        self.0.sql_with_params(sql, params).await
    }

    /// As [`Session::execute`].
    pub async fn execute(&mut self, sql: &str, params: &[ScalarValue]) -> Result<Output> {
        self.0.execute(sql, params).await
    }

    /// As [`Session::query`].
    pub async fn query<T: DeserializeOwned>(&mut self, sql: &str, params: &[ScalarValue]) -> Result<Vec<T>> {
        self.0.query(sql, params).await
    }

    /// Adds rows as [`Lake::append`](crate::Lake::append) does, and returns how many.
    pub async fn append(&mut self, table: &str, batches: impl Into<Batches>) -> Result<u64> {
        self.append_with(table, batches, &AppendOptions::default()).await
    }

    /// As [`Transaction::append`], with other options than the defaults.
    pub async fn append_with(
        &mut self,
        table: &str,
        batches: impl Into<Batches>,
        options: &AppendOptions,
    ) -> Result<u64> {
        Ok(self.insert_into(table, batches.into(), options, OnBadRow::Name).await?.0)
    }

    /// Adds the good rows as [`Lake::append_valid`](crate::Lake::append_valid) does. Returns how many, and the bad ones.
    pub async fn append_valid(
        &mut self,
        table: &str,
        batches: impl Into<Batches>,
        options: &AppendOptions,
    ) -> Result<(u64, Vec<BadRow>)> {
        self.insert_into(table, batches.into(), options, OnBadRow::Skip).await
    }

    pub(crate) async fn insert_into(
        &mut self,
        table: &str,
        batches: Batches,
        options: &AppendOptions,
        on_bad_row: OnBadRow,
    ) -> Result<(u64, Vec<BadRow>)> {
        let (name, open) = (TableName::parse(table)?, self.0.open()?);
        let mut fork = open.fork();
        let inserted = fork.insert_into(&name, batches, options, on_bad_row).await;
        open.join(fork, inserted).await
    }

    /// Writes rows by key as [`Lake::upsert`](crate::Lake::upsert) does, and returns how many had an effect.
    pub async fn upsert(&mut self, table: &str, batches: impl Into<Batches>) -> Result<u64> {
        self.upsert_with(table, batches, &UpsertOptions::default()).await
    }

    /// As [`Transaction::upsert`], with other options than the defaults.
    pub async fn upsert_with(
        &mut self,
        table: &str,
        batches: impl Into<Batches>,
        options: &UpsertOptions,
    ) -> Result<u64> {
        Ok(self.upsert_into(table, batches.into(), options, OnBadRow::Name).await?.0)
    }

    /// Writes the good rows as [`Lake::upsert_valid`](crate::Lake::upsert_valid) does. Returns how many had an effect, and
    /// the bad ones.
    pub async fn upsert_valid(
        &mut self,
        table: &str,
        batches: impl Into<Batches>,
        options: &UpsertOptions,
    ) -> Result<(u64, Vec<BadRow>)> {
        self.upsert_into(table, batches.into(), options, OnBadRow::Skip).await
    }

    pub(crate) async fn upsert_into(
        &mut self,
        table: &str,
        batches: Batches,
        options: &UpsertOptions,
        on_bad_row: OnBadRow,
    ) -> Result<(u64, Vec<BadRow>)> {
        let (name, open) = (TableName::parse(table)?, self.0.open()?);
        let mut fork = open.fork();
        let written = fork.upsert_into(&name, vec![(batches, options)], on_bad_row).await;
        open.join(fork, written).await
    }

    /// Deletes the rows with these primary keys, and returns how many there were.
    pub async fn delete_keys(&mut self, table: &str, keys: impl Into<Batches>) -> Result<u64> {
        self.upsert_with(table, keys, &UpsertOptions::deleting()).await
    }

    /// Records who makes the commit and why, for `snapshots()` and `DESCRIBE HISTORY`.
    pub fn set_commit_message(&mut self, author: &str, message: &str, extra_info: Option<&str>) -> Result<()> {
        self.0.open()?.info =
            CommitInfo::new(Some(author.to_owned()), Some(message.to_owned()), extra_info.map(str::to_owned))?;
        Ok(())
    }

    /// Commits durably, and returns the new snapshot; without changes, the one that was read.
    ///
    /// A `Conflict` names the table and the other writer's snapshot, and leaves nothing behind.
    pub async fn commit(mut self) -> Result<SnapshotId> {
        self.0.commit().await
    }

    /// Commits as [`Lake::append_once`](crate::Lake::append_once) does: `None`, and no change, if the
    /// producer has committed this sequence number or a higher one.
    pub async fn commit_once(mut self, producer: &str, sequence: i64) -> Result<Option<SnapshotId>> {
        self.0.open()?.position = Some(Position::new(producer, sequence)?);
        Error::unless_repeat(self.0.commit().await)
    }

    /// Discards the changes, and has deleted their files on return.
    pub async fn rollback(mut self) -> Result<()> {
        self.0.rollback().await
    }
}
