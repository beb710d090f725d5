//! Being the one process whose scheduler works. Like a table lock, that only saves work: maintenance is safe beside other maintenance.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Catalog, TableLock};
use crate::error::Result;

/// How long a stored leader lease counts after it was renewed.
#[cfg(feature = "postgres")]
pub(super) const LIFE: Duration = Duration::from_secs(10);
/// How long a scheduler that stops waits to say so.
const RESIGN_TIMEOUT: Duration = Duration::from_secs(1);

/// A claim to be the leader: a row that expires on PostgreSQL, and a locked file on SQLite.
pub struct LeaderLease {
    pub(super) catalog: Arc<Catalog>,
    pub(super) id: String,
    pub(super) renewed: Option<Instant>,
    pub(super) file: Option<TableLock>,
}

impl LeaderLease {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, id: uuid::Uuid::new_v4().to_string(), renewed: None, file: None }
    }

    /// Takes the lease if it is free, or keeps it. A holder asks about once a second.
    pub async fn is_held(&mut self) -> Result<bool> {
        self.catalog.clone().driver.try_leader_lease(self).await
    }

    /// Lets another take over at once.
    pub async fn resign(self) {
        if self.renewed.is_some() {
            let sql = format!("DELETE FROM {}.rowlake_lead WHERE holder = $1", self.catalog.driver.schema());
            let resigning = async { self.catalog.connection().await?.query(sql, &[self.id.as_str().into()]).await };
            tokio::time::timeout(RESIGN_TIMEOUT, resigning).await.ok();
        }
    }
}

#[cfg(feature = "postgres")]
impl super::CatalogConnection {
    /// Those who do not lead write nothing, and a renewal waits for no disk or standby.
    pub(super) async fn renew_leader_lease(&mut self, holder: &str) -> Result<bool> {
        let (table, now) =
            (format!("{}.rowlake_lead", self.schema()), "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint");
        let is_taken = format!("l.holder <> $1 AND l.expires_at_micros BETWEEN {now} AND {now} + 2 * $2");
        let sql = format!(
            "INSERT INTO {table} AS l SELECT 'scheduler', $1, {now} + $2 WHERE NOT EXISTS (SELECT FROM {table} l WHERE {is_taken}) \
             ON CONFLICT (job) DO UPDATE SET holder = excluded.holder, expires_at_micros = excluded.expires_at_micros \
             WHERE NOT ({is_taken}) RETURNING set_config('synchronous_commit', 'off', true)"
        );
        Ok(self.query(sql, &[holder.into(), (LIFE.as_micros() as u64).into()]).await?.first().is_some())
    }
}
