//! One connection to the catalog, replaced whenever its state is in doubt.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use super::Catalog;
use super::batch::{Batch, Param};
use super::driver::{Connection, Placement, Transaction};
use super::rows::Rows;
use crate::error::{ErrorKind, Result, bail};

/// A connection in use. Each call takes the connection out and puts it back only on success, so a
/// failed or cancelled call closes it, and with it any transaction. No connection returns to the
/// pool with a transaction open or a reply unread.
pub struct CatalogConnection {
    pub(super) catalog: Arc<Catalog>,
    connection: Option<Box<dyn Connection>>,
    transaction: Option<Transaction>,
    placement: Placement,
    _slot: Option<OwnedSemaphorePermit>,
}

/// Runs a call that is safe to repeat. The server may have cut the connection while it lay idle,
/// so outside a transaction a failure on an old connection is tried again on a new one.
macro_rules! repeatable {
    ($this:ident, |$connection:ident| $call:expr) => {
        loop {
            let may_be_stale = $this.connection.is_some() && $this.transaction.is_none();
            let mut $connection = $this.take().await?;
            match $call.await {
                Err(error) if may_be_stale && error.kind() == ErrorKind::Unavailable && !error.is_blocked() => {}
                result => break $this.put_back($connection, result),
            }
        }
    };
}

impl CatalogConnection {
    pub(super) fn new(catalog: Arc<Catalog>, placement: Placement, slot: Option<OwnedSemaphorePermit>) -> Self {
        let connection = if placement == Placement::Pooled { catalog.pool.take() } else { None };
        Self { catalog, connection, transaction: None, placement, _slot: slot }
    }

    /// Until [`CatalogConnection::end`], every query sees the same state of the catalog.
    pub async fn begin_read(&mut self) -> Result<()> {
        self.begin(Transaction::Read).await
    }

    /// Waits for the lock on which Rowlake's writers queue, and holds it until the commit or
    /// [`CatalogConnection::end`]. On PostgreSQL other engines can still commit meanwhile.
    pub async fn begin_write(&mut self) -> Result<()> {
        self.begin(Transaction::Write).await
    }

    async fn begin(&mut self, transaction: Transaction) -> Result<()> {
        let began = repeatable!(self, |connection| connection.begin(transaction));
        self.explained(began).await?;
        self.transaction = Some(transaction);
        Ok(())
    }

    /// Waits for other busy committers to have had their commit leases. Ours lasts until [`CatalogConnection::end`].
    /// `false` if the database has no queue for them.
    pub async fn begin_commit_lease(&mut self) -> Result<bool> {
        let began = repeatable!(self, |connection| connection.begin_commit_lease())?;
        self.transaction = began.then_some(Transaction::Write);
        Ok(began)
    }

    /// Whether the queries of the open transaction are sure to see one state.
    pub fn is_isolated(&self) -> bool {
        self.transaction == Some(Transaction::Read)
    }

    /// Ends the open transaction, if any, without writing.
    pub async fn end(&mut self) {
        if self.transaction.take().is_some()
            && let Some(mut connection) = self.connection.take()
            && connection.rollback().await.is_ok()
        {
            self.connection = Some(connection);
        }
    }

    /// Applies the batch and commits. `false` means that its guard did not hold.
    pub async fn commit(&mut self, batch: Batch) -> Result<bool> {
        // The connection that the next statement reads on then knows of any new tables. Otherwise it would parse
        // all of them again after each one.
        let is_free = self.placement == Placement::Dedicated && self.transaction.is_none();
        if is_free && !batch.statements.is_empty() && self.catalog.driver.parses_schema_for_each_connection() {
            return self.catalog.extra_connection().commit_here(batch).await;
        }
        self.commit_here(batch).await
    }

    async fn commit_here(&mut self, batch: Batch) -> Result<bool> {
        let connection = self.take().await;
        self.transaction = None;
        let mut connection = connection?;
        let result = connection.commit(batch).await;
        let result = self.put_back(connection, result);
        self.explained(result).await
    }

    /// The committer names a lock's holder only when a commit gives up.
    pub(super) async fn explained<T>(&mut self, result: Result<T>) -> Result<T> {
        match result {
            Err(error) if self.placement == Placement::Pooled => Err(self.catalog.name_holder(error).await),
            other => other,
        }
    }

    /// Commits a batch that makes no snapshot, or only ends any open transaction if there is nothing in it.
    pub async fn apply(&mut self, batch: Batch) -> Result<()> {
        if batch.is_empty() {
            self.end().await;
            return Ok(());
        }
        if self.transaction.is_none() {
            self.begin_write().await?;
        }
        self.commit(batch).await.map(drop)
    }

    /// Overwrites what deleted rows have left in the database's own files. `false` if that is beyond us.
    pub async fn scrub(&mut self) -> Result<bool> {
        repeatable!(self, |connection| connection.scrub())
    }

    /// Has a SQLite file give up its free pages, if they are most of it.
    pub async fn shrink(&mut self) -> Result<()> {
        repeatable!(self, |connection| connection.shrink())
    }

    /// Gives a server its connection back. The next call opens another.
    pub async fn hang_up(&mut self) {
        if let Some(connection) = self.connection.take_if(|_| self.catalog.location.file().is_none()) {
            connection.close().await;
        }
    }

    pub async fn close(mut self) {
        if let Some(connection) = self.connection.take() {
            connection.close().await;
        }
    }

    pub(super) async fn query(&mut self, sql: String, params: &[Param]) -> Result<Rows> {
        repeatable!(self, |connection| connection.query(sql.clone(), params.to_vec()))
    }

    pub(super) async fn has_table(&mut self, name: &str) -> Result<bool> {
        let sql = self.catalog.driver.has_table_query().to_owned();
        Ok(self.query(sql, &[name.into()]).await?.first().is_some())
    }

    pub(super) async fn check_vacant(&mut self) -> Result<()> {
        repeatable!(self, |connection| connection.check_vacant())
    }

    pub(super) async fn prepare_for_writing(&mut self) -> Result<()> {
        repeatable!(self, |connection| connection.prepare_for_writing())
    }

    /// The quoted name of the schema that holds the catalog's tables.
    pub(super) fn schema(&self) -> &str {
        self.catalog.driver.schema()
    }

    async fn take(&mut self) -> Result<Box<dyn Connection>> {
        match self.connection.take() {
            Some(connection) => Ok(connection),
            None if self.transaction.is_some() => bail!(Unavailable, "the catalog transaction was cut short"),
            None => Box::pin(self.catalog.new_connection(self.placement)).await,
        }
    }

    fn put_back<T>(&mut self, connection: Box<dyn Connection>, result: Result<T>) -> Result<T> {
        self.connection = result.is_ok().then_some(connection);
        result.map_err(|error| self.catalog.blame(error))
    }
}

impl Drop for CatalogConnection {
    fn drop(&mut self) {
        if self.placement == Placement::Pooled
            && self.transaction.is_none()
            && let Some(connection) = self.connection.take()
        {
            self.catalog.pool.put(connection);
        }
    }
}
