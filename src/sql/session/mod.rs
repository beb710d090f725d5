//! A connection's worth of SQL state, as its user sees it.
//!
//! [`dispatch`] parses all of a text, and then runs each statement: a read against one snapshot, a write in the open transaction or
//! in one of its own. [`control`] has BEGIN and COMMIT, and [`transaction`] the same for Rust. [`settings`] has SET, and
//! [`temporary`] the temporary tables.

pub mod control;
mod dispatch;
pub mod labels;
mod materialized;
pub mod prepared;
mod settings;
#[cfg(feature = "server")]
pub mod statement;
mod temporary;
pub mod transaction;

use std::sync::Arc;

use arrow::array::UInt64Array;
use datafusion::common::ScalarValue;
use datafusion::dataframe::DataFrame;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{AggregateUDF, LogicalPlanBuilder, ScalarUDF, WindowUDF};
use futures::TryStreamExt;
use serde::de::DeserializeOwned;

use super::binder::SessionValues;
use super::{Stop, results};
use crate::engine::{Engine, Transaction, plain_state};
use crate::error::Result;
use crate::format::names::MAIN_SCHEMA;
use crate::format::records::from_batch;

/// What a statement gave, from [`Session::execute`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Output {
    /// The rows of a query, which runs when they are collected.
    Rows(Box<DataFrame>),
    /// The number of rows that a write added, updated or deleted.
    Changed(u64),
    /// Nothing but its effect.
    Done,
}

impl From<DataFrame> for Output {
    fn from(rows: DataFrame) -> Self {
        Self::Rows(Box::new(rows))
    }
}

impl Output {
    fn into_frame(self) -> Result<DataFrame> {
        match self {
            Output::Rows(rows) => Ok(*rows),
            Output::Changed(count) => {
                results::frame(plain_state(), results::batch([("count", Arc::new(UInt64Array::from(vec![count])))])?)
            }
            Output::Done => Ok(DataFrame::new(plain_state().clone(), LogicalPlanBuilder::empty(false).build()?)),
        }
    }
}

/// Runs SQL on a lake. Sessions are cheap: make one for each task.
///
/// Each statement sees one snapshot, with every commit that was acknowledged before it began.
/// Between `BEGIN` and `COMMIT` they all see the snapshot of the `BEGIN`, and become one commit.
/// Dropping the session rolls an open transaction back.
pub struct Session {
    /// At the snapshot that the session is fixed to, if any.
    pub(super) engine: Engine,
    pub(super) unfixed: Engine,
    pub(crate) values: SessionValues,
    temporary: Option<Box<temporary::Temporary>>,
    pub(crate) state: Arc<SessionState>,
    pub(super) schema: String,
    pub(super) transaction: Option<Transaction>,
    /// Whether the transaction is ended by a method, and so not by SQL.
    pub(super) ends_in_rust: bool,
    /// Whether the statement must leave the lake as it is.
    pub(super) is_read_only: bool,
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session")
            .field("lake", &self.engine)
            .field("in_transaction", &self.in_transaction())
            .finish_non_exhaustive()
    }
}

impl Session {
    pub(crate) fn new(engine: Engine) -> Self {
        Self {
            state: engine.planner().state(),
            unfixed: engine.clone(),
            values: SessionValues::default(),
            temporary: None,
            engine,
            schema: MAIN_SCHEMA.to_owned(),
            transaction: None,
            ends_in_rust: false,
            is_read_only: false,
        }
    }

    /// Runs a statement, or several separated by semicolons, and returns the last one's rows.
    ///
    /// Outside `BEGIN` a write is durable on return. It gives one row with its `count`. A query runs when its
    /// frame is collected, at the snapshot of this call; `?` turns the frame's errors into ours.
    pub async fn sql(&mut self, sql: &str) -> Result<DataFrame> {
        self.sql_with_params(sql, &[]).await
    }

    /// As [`Session::sql`], with values for `$1`, `$2` and so on.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> rowlake::Result<()> {
    /// # let lake = rowlake::Lake::temporary().await?;
    /// let mut session = lake.session();
    /// session.sql("CREATE TABLE users (id BIGINT, name VARCHAR)").await?;
    /// session.sql_with_params("INSERT INTO users VALUES ($1, $2)", &[7.into(), "Ada".into()]).await?;
    /// let found = session.sql_with_params("SELECT name FROM users WHERE id = $1", &[7.into()]).await?;
    /// assert_eq!(found.count().await?, 1);
    /// # Ok(()) }
    /// ```
    pub async fn sql_with_params(&mut self, sql: &str, params: &[ScalarValue]) -> Result<DataFrame> {
        self.execute(sql, params).await?.into_frame()
    }

    /// Runs a query, and reads its rows as [`from_batch`] does.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> rowlake::Result<()> {
    /// # let lake = rowlake::Lake::temporary().await?;
    /// #[derive(serde::Serialize, serde::Deserialize, Debug, PartialEq)]
    /// struct User { id: i64, name: Option<String> }
    ///
    /// let (mut session, users) = (lake.session(), [User { id: 7, name: None }]);
    /// session.sql("CREATE TABLE users (id BIGINT, name VARCHAR)").await?;
    /// lake.append("users", rowlake::Batches::from_rows(&users)?).await?;
    /// assert_eq!(session.query::<User>("FROM users WHERE id = $1", &[7.into()]).await?, users);
    /// # Ok(()) }
    /// ```
    pub async fn query<T: DeserializeOwned>(&mut self, sql: &str, params: &[ScalarValue]) -> Result<Vec<T>> {
        let (mut batches, mut rows) = (self.sql_with_params(sql, params).await?.execute_stream().await?, Vec::new());
        while let Some(batch) = batches.try_next().await? {
            rows.extend(from_batch(&batch)?);
            tokio::task::yield_now().await;
        }
        Ok(rows)
    }

    /// As [`Session::sql_with_params`], for a caller that treats rows and counts differently.
    pub async fn execute(&mut self, sql: &str, params: &[ScalarValue]) -> Result<Output> {
        self.run_all(sql, params, &Stop::default()).await
    }

    /// As [`Session::execute`], but gives up with `Cancelled` once `stop` ends. A commit that has begun is waited
    /// for, so the outcome is always known, which it is not if the future is dropped. A query's rows are cancelled
    /// by dropping them. Maintenance and the procedures that take effect at once are stopped at any point, and may
    /// have taken effect.
    pub async fn execute_until(
        &mut self,
        sql: &str,
        params: &[ScalarValue],
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Output> {
        self.run_all(sql, params, &Stop::at(stop)).await
    }

    /// Makes a scalar function available to this session's SQL.
    pub fn register_udf(&mut self, function: ScalarUDF) -> Result<()> {
        Ok(Arc::make_mut(&mut self.state).register_udf(function.into()).map(drop)?)
    }

    /// Makes an aggregate function available to this session's SQL.
    pub fn register_udaf(&mut self, function: AggregateUDF) -> Result<()> {
        Ok(Arc::make_mut(&mut self.state).register_udaf(function.into()).map(drop)?)
    }

    /// Makes a window function available to this session's SQL.
    pub fn register_udwf(&mut self, function: WindowUDF) -> Result<()> {
        Ok(Arc::make_mut(&mut self.state).register_udwf(function.into()).map(drop)?)
    }

    /// Rolls back any open transaction, and removes the temporary tables. Dropping the session does both too, but in the
    /// background, which a process that is about to exit may not finish.
    pub async fn close(mut self) {
        self.rollback().await.ok();
        if let Some(temporary) = self.temporary {
            temporary.close().await;
        }
    }

    /// Whether a `BEGIN` is waiting for its `COMMIT` or `ROLLBACK`.
    pub fn in_transaction(&self) -> bool {
        self.transaction.is_some()
    }
}
