//! Noticing a connection that has died without a word, as after a failover or behind a firewall.
//!
//! A call may rightly take any time, and sqlx sets no TCP keepalive. So while one lasts, another connection
//! asks the server now and then what has become of it.

use std::sync::Arc;

use sqlx::postgres::PgRow;
use sqlx::{Connection, Row};
use tokio::time::{sleep, timeout};

use super::{Server, failure};
use crate::error::{Result, error};

/// A process id alone may be used again.
pub const IDENTITY: &str = "SELECT pg_backend_pid(), extract(epoch FROM clock_timestamp())::float8";
/// How many looks in a row must find the server away, or waiting for us. A large message looks the same.
const LOOKS: u32 = 6;

/// The server's process for one connection.
pub struct Watch {
    server: Arc<Server>,
    process: i32,
    started_by: f64,
}

impl Watch {
    /// Takes the result of [`IDENTITY`].
    pub fn new(server: Arc<Server>, rows: &[PgRow]) -> Result<Self> {
        let row = rows.last().ok_or(sqlx::Error::RowNotFound).map_err(failure)?;
        Ok(Self { server, process: row.try_get(0).map_err(failure)?, started_by: row.try_get(1).map_err(failure)? })
    }

    pub async fn over<T>(&self, call: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            result = call => result.map_err(failure),
            () = self.until_lost() => Err(error!(Unavailable, "the connection has gone silent")),
        }
    }

    async fn until_lost(&self) {
        let (period, mut silent) = (self.server.connect_timeout, 0);
        while silent < LOOKS {
            sleep(period).await;
            silent = match timeout(period, Box::pin(self.is_waiting(silent + 1 == LOOKS))).await {
                Ok(Ok(None)) => LOOKS,
                Ok(Ok(Some(false)) | Err(sqlx::Error::Database(_))) => 0,
                _ => silent + 1,
            };
        }
    }

    /// Whether the process waits for its client, or `None` if it is gone. Ending it frees its locks.
    async fn is_waiting(&self, then_end_it: bool) -> sqlx::Result<Option<bool>> {
        let mut other = self.server.connect().await?;
        // Another role would not see the state of our own user's processes.
        sqlx::raw_sql("SET ROLE NONE").execute(&mut other).await?;
        let sql = "SELECT CASE WHEN wait_event_type = 'Client' \
            THEN CASE WHEN $3 THEN pg_terminate_backend(pid) ELSE true END ELSE false END \
            FROM pg_catalog.pg_stat_activity WHERE pid = $1 AND (extract(epoch FROM backend_start) <= $2) IS NOT FALSE";
        let look = sqlx::query_scalar(sql).bind(self.process).bind(self.started_by).bind(then_end_it);
        let found = look.fetch_optional(&mut other).await?;
        let _ = other.close().await;
        Ok(found)
    }
}
