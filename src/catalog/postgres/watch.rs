//! Noticing a connection that has died without a word, as after a failover or behind a firewall.
//!
//! A call may rightly take any time, and sqlx sets no TCP keepalive. So while one lasts, another connection
//! asks the server now and then what has become of it.

use std::sync::Arc;

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Connection, Row};
use tokio::time::{sleep, timeout};

use super::Server;

/// The first two columns of a query that names the server's process. An id alone may be used again.
pub const PROCESS: &str = "pg_backend_pid(), extract(epoch FROM clock_timestamp())::float8";
/// How many looks in a row must find the server away, or waiting for us. A large message looks the same.
const LOOKS: u32 = 6;

pub struct Watch {
    server: Arc<Server>,
    /// The id of the server's process, and a time by which it had started. Behind a pooler only a transaction has one.
    process: Option<(i32, f64)>,
}

impl Watch {
    pub fn new(server: Arc<Server>) -> Self {
        Self { server, process: None }
    }

    /// Takes a row that begins with [`PROCESS`].
    pub fn follow(&mut self, row: Option<&PgRow>) {
        self.process = row.and_then(|row| row.try_get(0).ok().zip(row.try_get(1).ok()));
    }

    pub async fn over<T>(&self, call: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
        tokio::select! {
            biased;
            result = call => result,
            () = self.until_lost() => Err(std::io::Error::other("the connection has gone silent").into()),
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
        let Some((process, started_by)) = self.process else { return Ok(Some(true)) };
        let mut other = self.server.connect().await?;
        // Another role would not see the state of our own user's processes.
        let look = format!(
            "SET LOCAL ROLE NONE; SELECT CASE WHEN wait_event_type = 'Client' \
             THEN CASE WHEN {then_end_it} THEN pg_terminate_backend(pid) ELSE true END ELSE false END \
             FROM pg_catalog.pg_stat_activity WHERE pid = {process} AND (extract(epoch FROM backend_start) <= {started_by}) IS NOT FALSE"
        );
        let found = sqlx::raw_sql(AssertSqlSafe(look)).fetch_all(&mut other).await?;
        let _ = other.close().await;
        found.first().map(|row| row.try_get(0)).transpose()
    }
}
