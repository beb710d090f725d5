//! Every kind of write as one description, so that a binding has one way to each place.

use futures::future::BoxFuture;

use crate::commit::Position;
use crate::engine::{AppendOptions, BadRow, Batches, OnBadRow, UpsertOptions};
use crate::error::Result;
use crate::format::ids::SnapshotId;
use crate::format::names::TableName;
use crate::lake::Lake;
use crate::sql::Transaction;

/// What a write does with its rows.
pub enum Kind {
    /// Adds them.
    Append(AppendOptions),
    /// Writes them by key.
    Upsert(UpsertOptions),
}

impl Kind {
    /// Deletes the rows that have their keys.
    pub fn deleting() -> Self {
        Self::Upsert(UpsertOptions::deleting())
    }
}

/// A write, but for its rows.
pub struct Write {
    /// `table` or `schema.table`.
    pub table: String,
    /// What it does.
    pub kind: Kind,
    /// Whether bad rows are returned, and the others written.
    pub skips_bad_rows: bool,
}

type Written<T> = (T, Vec<BadRow>);

impl Write {
    fn on_bad_row(&self) -> OnBadRow {
        if self.skips_bad_rows { OnBadRow::Skip } else { OnBadRow::Name }
    }

    /// Commits the rows. `None` is a producer's repeat.
    ///
    /// The first poll takes the write's place among its producer's. The rows can come later, so the time that they take to
    /// convert does not change that order.
    pub fn commit(
        self,
        lake: Lake,
        position: Option<(String, i64)>,
        rows: BoxFuture<'static, Result<Batches>>,
    ) -> BoxFuture<'static, Result<Option<Written<SnapshotId>>>> {
        Box::pin(async move {
            let position = position.map(|(producer, sequence)| Position::new(&producer, sequence)).transpose()?;
            let (engine, position, on_bad_row) = (&lake.engine, position.as_ref(), self.on_bad_row());
            let write = async {
                let (rows, table) = (rows.await?, TableName::parse(&self.table)?);
                match &self.kind {
                    Kind::Append(options) => engine.append(&table, rows, (options, on_bad_row), position).await,
                    Kind::Upsert(options) => engine.upsert(&table, rows, (options, on_bad_row), position).await,
                }
            };
            match position {
                Some(position) => engine.once(position, write).await,
                None => write.await.map(Some),
            }
        })
    }

    /// Adds the rows to a transaction, and returns how many had an effect.
    pub fn stage(self, transaction: &mut Transaction, rows: Batches) -> BoxFuture<'_, Result<Written<u64>>> {
        Box::pin(async move {
            match &self.kind {
                Kind::Append(options) => transaction.insert_into(&self.table, rows, options, self.on_bad_row()).await,
                Kind::Upsert(options) => transaction.upsert_into(&self.table, rows, options, self.on_bad_row()).await,
            }
        })
    }
}
