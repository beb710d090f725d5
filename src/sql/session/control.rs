//! Beginning and ending a session's transaction.

use futures::future::BoxFuture;

use super::{Output, Session};
use crate::commit::{Origin, Position};
use crate::engine::{Transaction, plain_state};
use crate::error::{Error, Result, bail, error};
use crate::format::ids::SnapshotId;
use crate::sql::results;
use arrow::array::BooleanArray;
use datafusion::sql::sqlparser::ast::{Statement, TransactionAccessMode, TransactionIsolationLevel, TransactionMode};
use futures::FutureExt;
use std::sync::Arc;

impl Session {
    pub(crate) fn begin(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            if self.in_transaction() {
                bail!(Invalid, "a transaction is already open");
            }
            self.engine.state().take_lease().await;
            self.transaction = Some(self.engine.begin(Origin::Sql).await?);
            Ok(())
        })
    }

    pub(super) fn open(&mut self) -> Result<&mut Transaction> {
        self.transaction.as_mut().ok_or_else(no_transaction)
    }

    pub(crate) fn commit(&mut self) -> BoxFuture<'_, Result<SnapshotId>> {
        Box::pin(async move {
            let transaction = self.transaction.take().ok_or_else(no_transaction)?;
            let (temporary, read) = (self.take_temporary_work(), transaction.view.snapshot.id);
            let (position, sequences) = (transaction.position.clone(), std::mem::take(&mut self.values.sequences));
            let commit = sequences.around(transaction.finish(Ok(())).boxed()).boxed();
            let snapshot = match position {
                Some(position) => self.engine.once(&position, commit).boxed().await?.ok_or_else(Error::repeat)?.1,
                None => commit.await?.1,
            };
            self.note_commit(read, snapshot);
            if let Some(temporary) = temporary {
                let kept = temporary.finish(Ok(())).boxed().await;
                kept.map_err(|error| {
                    error
                        .with_kind(crate::error::ErrorKind::Internal)
                        .context("the commit is done, but the temporary tables lost their part of it")
                })?;
            }
            Ok(snapshot)
        })
    }

    /// A transaction that changed nothing gives the snapshot that it `read`.
    pub(super) fn note_commit(&mut self, read: SnapshotId, snapshot: SnapshotId) {
        if snapshot != read {
            self.values.last_commit = Some(snapshot);
        }
    }

    pub(super) fn set_position(&mut self, position: Position) -> Result<()> {
        if self.ends_in_rust {
            bail!(Invalid, "this transaction is given its producer by commit_once");
        }
        if self.open()?.position.is_some() {
            bail!(Invalid, "the transaction has a producer already");
        }
        self.open()?.position = Some(position);
        Ok(())
    }

    pub(crate) fn rollback(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let work =
                [self.transaction.take().ok_or_else(no_transaction)?].into_iter().chain(self.take_temporary_work());
            self.values.sequences = Default::default();
            for transaction in work {
                transaction.rollback().await;
            }
            Ok(())
        })
    }

    pub(super) async fn control(&mut self, statement: &Statement) -> Result<Output> {
        let is_ours = |mode: &TransactionMode| {
            use TransactionAccessMode::ReadWrite;
            use TransactionIsolationLevel::{RepeatableRead, Snapshot};
            matches!(
                mode,
                TransactionMode::AccessMode(ReadWrite) | TransactionMode::IsolationLevel(RepeatableRead | Snapshot)
            )
        };
        match statement {
            _ if self.ends_in_rust => bail!(Invalid, "this transaction is ended by its commit and rollback methods"),
            Statement::StartTransaction { modes, modifier: None, statements, .. }
                if modes.iter().all(is_ours) && statements.is_empty() =>
            {
                self.begin().await.map(|()| Output::Done)
            }
            Statement::Commit { chain: false, modifier: None, .. } => {
                let has_producer = self.open()?.position.is_some();
                let applied = Arc::new(BooleanArray::from(vec![Error::unless_repeat(self.commit().await)?.is_some()]));
                Ok(if has_producer {
                    results::frame(plain_state(), results::batch([("applied", applied)])?)?.into()
                } else {
                    Output::Done
                })
            }
            Statement::Rollback { chain: false, savepoint: None } => self.rollback().await.map(|()| Output::Done),
            _ => bail!(
                Unsupported,
                "{statement} is not supported; transactions have snapshot isolation and no savepoints"
            ),
        }
    }
}

/// A transaction as it was. The files that it writes afterwards are deleted at its end, unless it still names them.
#[cfg(feature = "server")]
pub struct Savepoint(Transaction, Option<super::temporary::Open>, crate::engine::sequences::PendingSequences);

#[cfg(feature = "server")]
impl Session {
    pub(crate) fn savepoint(&mut self) -> Result<Savepoint> {
        let temporary = self.temporary.as_ref().and_then(|temporary| temporary.open.clone());
        Ok(Savepoint(self.open()?.clone(), temporary, self.values.sequences.clone()))
    }

    pub(crate) fn return_to(&mut self, savepoint: &Savepoint) -> Result<()> {
        self.open()?.clone_from(&savepoint.0);
        self.values.sequences.clone_from(&savepoint.2);
        self.temporary.iter_mut().for_each(|temporary| temporary.open.clone_from(&savepoint.1));
        Ok(())
    }
}

fn no_transaction() -> Error {
    error!(Invalid, "no transaction is open; start one with BEGIN")
}
