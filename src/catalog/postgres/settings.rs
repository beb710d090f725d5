//! The settings that our statements rely on.
//!
//! Behind a pooler such as PgBouncer, a server's session passes from one client to the next. So only a connection that is sure
//! to be direct has them for its session. Any other sets them in each transaction, and prepares no named statement.

use std::time::Duration;

use crate::catalog::Access;
use crate::catalog::driver::Placement;

/// Every statement here is a lookup by key, so one plan serves all its parameters, and a plan made
/// while a table was small must still use the index when it has grown. The keepalives
/// free the locks of a client whose machine has died, in a minute and not in two hours.
const COMMON: &str = "('default_transaction_isolation', 'read committed'), ('plan_cache_mode', 'force_generic_plan'), \
    ('enable_seqscan', 'off'), ('jit', 'off'), ('intervalstyle', 'postgres'), \
    ('tcp_keepalives_idle', '30'), ('tcp_keepalives_interval', '10'), ('tcp_keepalives_count', '3')";

/// A pooler applies these with `SET`, and only a direct connection has them from its first message.
const IS_DIRECT: &str = "SELECT count(*) = 3 AS is_direct FROM pg_catalog.pg_settings \
    WHERE name IN ('DateStyle', 'TimeZone', 'application_name') AND source = 'client'";

/// How long the committer waits for a row or a table. All other writers wait for it meanwhile.
const COMMITTER_LOCK_TIMEOUT: Duration = Duration::from_millis(200);

/// A list of names and values in SQL.
pub struct ConnectionSettings {
    values: String,
    /// For a lock on a row or a table.
    pub lock_timeout: Duration,
}

impl ConnectionSettings {
    pub fn new(access: Access, placement: Placement) -> Self {
        let lock_timeout =
            if placement == Placement::Dedicated { COMMITTER_LOCK_TIMEOUT } else { placement.lock_timeout() };
        let synchronous = match placement {
            Placement::Lease => "'off'",
            _ => "replace(current_setting('synchronous_commit'), 'off', 'on')",
        };
        let read_only = if access == Access::Read { ", ('default_transaction_read_only', 'on')" } else { "" };
        let millis = lock_timeout.as_millis();
        let values =
            format!("{COMMON}, ('lock_timeout', '{millis}'), ('synchronous_commit', {synchronous}){read_only}");
        Self { values, lock_timeout }
    }

    /// A query for the server's process, and for whether the connection is direct, the server is read-only, and it is a standby.
    pub fn on_connecting(&self) -> String {
        format!(
            "WITH found AS ({IS_DIRECT}) SELECT {}, is_direct, current_setting('transaction_read_only') = 'on', pg_is_in_recovery(), \
             (SELECT count(set_config(name, value, false)) FROM (VALUES {}) s (name, value) WHERE is_direct) FROM found",
            super::watch::PROCESS,
            self.values
        )
    }

    /// A query for the server's process.
    pub fn on_beginning(&self) -> String {
        let process = super::watch::PROCESS;
        format!("SELECT {process}, count(set_config(name, value, true)) FROM (VALUES {}) s (name, value)", self.values)
    }
}
