//! The PostgreSQL driver.
//!
//! [`server`] reads the URL and connects. A [`session`] sends each query, and each commit as the one [`statement`] that its batch
//! becomes. [`watch`] tells a slow call from a dead connection, and [`failure`] says what an error means for the caller.

mod failure;
mod server;
mod session;
mod settings;
mod statement;
mod tls;
mod upkeep;
mod watch;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::sync::oneshot;

pub use server::Server;
use session::{Client, Session};

use super::batch::{Kind, Param};
use super::driver::{Connection, Driver, Limits, Locking, Placement, TableLock};
use super::leader::{self, LeaderLease};
use super::{Access, Catalog, CatalogConnection, Identity};
use crate::error::{ErrorKind, Result, error};
use crate::format::ids::TableId;
use crate::format::names::quote;

/// The first half of our advisory locks' keys; the second stands for the schema.
const LOCK_CLASS: i32 = i32::from_be_bytes(*b"rowl");
/// A lock that is keyed like a table's, by an id that no table has.
const COMMIT_LEASE_LOCK: i64 = u32::MAX as i64 - 1;
/// The server ends a holder of a lock that is silent for so long. Those who wait for it do so for longer.
const IDLE_LIMIT: Duration = Duration::from_secs(5);

pub async fn connect(server: &Server, access: Access) -> Result<(Box<dyn Driver>, Box<dyn Connection>)> {
    let server = Arc::new(server.clone());
    let mut client = Client::open(&server, access, Placement::Pooled).await?;
    let name = match &server.schema {
        Some(name) => Some(name.clone()),
        None => client.text("SELECT current_schema()::text").await?,
    };
    let name = name.ok_or_else(|| error!(Invalid, "the connection has no default schema; name one with `schema`"))?;
    // Processes of any version must agree on the key, so this hash (FNV-1a) never changes.
    let hash = name.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let literal = format!("E'{}'", name.replace('\\', "\\\\").replace('\'', "''"));
    let namespace = format!("SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = {literal}");
    let names = Arc::new(SchemaSql {
        schema: quote(&name),
        lock: format!("{LOCK_CLASS}, {}", hash >> 1),
        table_locks: i64::from(hash >> 1) << 32,
        has_table: format!(
            "SELECT 1 FROM pg_catalog.pg_class WHERE relname = $1::name AND relnamespace = ({namespace})"
        ),
        has_schema: namespace,
        overruns: Default::default(),
    });
    let first = Session::new(client, names.clone());
    Ok((Box::new(Postgres { server, access, names }), Box::new(first)))
}

/// A standby that has taken over has another timeline, and a copy of the server's disk another port or host.
pub async fn identity(connection: &mut CatalogConnection, server: &Server) -> Result<Identity> {
    let cluster =
        "(SELECT system_identifier FROM pg_control_system()), (SELECT timeline_id FROM pg_control_checkpoint())";
    let (schema, address) = (Param::from(connection.schema()), "host(inet_server_addr())");
    let within = "(SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database()), $1::regnamespace::oid";
    let sql = |cluster| format!("SELECT concat_ws('/', {cluster}, current_setting('port'), {within}), {address}");
    let rows = match connection.query(sql(cluster), std::slice::from_ref(&schema)).await {
        // Some providers keep those two functions to themselves.
        Err(error) if error.kind() != ErrorKind::Unavailable => connection.query(sql("NULL"), &[schema]).await?,
        rows => rows?,
    };
    let row = rows.first().ok_or_else(|| error!(Internal, "the server did not say which it is"))?;
    let is_local = |host: &str| {
        host == "localhost" || host.starts_with('/') || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    };
    let hosts = [row.get::<Option<String>>(1)?, Some(server.options.get_host().to_lowercase())];
    let hosts = hosts.map(|host| host.filter(|host| !is_local(host)).unwrap_or("localhost".into()));
    Ok(Identity { database: row.get(0)?, hosts: hosts.into() })
}

/// What a catalog's connections share, which is mostly the SQL that depends on its schema.
struct SchemaSql {
    schema: String,
    lock: String,
    /// The key of table 0's lock.
    table_locks: i64,
    has_table: String,
    has_schema: String,
    /// The seconds that the last transaction was idle for, if the server ended it: of others, and of the committer.
    overruns: [AtomicU64; 2],
}

struct Postgres {
    server: Arc<Server>,
    access: Access,
    names: Arc<SchemaSql>,
}

#[async_trait]
impl Driver for Postgres {
    async fn connect(&self, placement: Placement) -> Result<Box<dyn Connection>> {
        let mut server = self.server.clone();
        if placement == Placement::Lease {
            let named = server.options.clone().application_name("rowlake lease");
            Arc::make_mut(&mut server).options = named;
        }
        Ok(Box::new(Session::new(Client::open(&server, self.access, placement).await?, self.names.clone())))
    }

    fn schema(&self) -> &str {
        &self.names.schema
    }

    fn type_name(&self, kind: Kind) -> String {
        type_name(kind)
    }

    fn limits(&self) -> Limits {
        // A row must fit a page of 8 KiB, and each value takes up to 28 bytes of it.
        Limits { columns: 280, name_bytes: 63, reserved_names: &["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"] }
    }

    fn has_table_query(&self) -> &str {
        &self.names.has_table
    }

    fn tables_query(&self) -> String {
        format!(
            "SELECT relname::text FROM pg_catalog.pg_class WHERE relkind = 'r' AND relnamespace = ({})",
            self.names.has_schema
        )
    }

    fn page_queries(&self, table: &str, columns: &str, after: Option<i64>, rows: u64) -> Vec<String> {
        let declare =
            format!("DECLARE {table} NO SCROLL CURSOR FOR SELECT {columns}, 0 FROM {}.{table}", self.schema());
        after.is_none().then_some(declare).into_iter().chain([format!("FETCH {rows} FROM {table}")]).collect()
    }

    fn is_in_json_array(&self, array: &str) -> String {
        format!("= ANY (ARRAY(SELECT json_array_elements_text({array}::json)))")
    }

    fn clock_query(&self) -> Option<&'static str> {
        Some("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint")
    }

    async fn table_lock(&self, catalog: &Arc<Catalog>, table: TableId, locking: Locking) -> Result<Option<TableLock>> {
        let (mut connection, key) = (catalog.locking_connection().await?, [(self.names.table_locks ^ table.0).into()]);
        if locking == Locking::Pass {
            return connection.query("SELECT pg_advisory_xact_lock_shared($1)".to_owned(), &key).await.map(|_| None);
        }
        connection.begin_read().await?;
        let idle = if locking == Locking::WhileActive { IDLE_LIMIT.as_millis() } else { 0 };
        let lock = format!(
            "SELECT pg_advisory_xact_lock($1), set_config('idle_in_transaction_session_timeout', '{idle}', true)"
        );
        connection.query(lock, &key).await?;
        let (held, mut released) = oneshot::channel::<()>();
        tokio::spawn(async move {
            while tokio::time::timeout(IDLE_LIMIT / 5, &mut released).await.is_err()
                && connection.query("SELECT 1".to_owned(), &[]).await.is_ok()
            {}
            connection.end().await;
        });
        Ok(Some(Box::new(held)))
    }

    async fn try_leader_lease(&self, lease: &mut LeaderLease) -> Result<bool> {
        if lease.renewed.is_some_and(|renewed| renewed.elapsed() < leader::LIFE / 4) {
            return Ok(true);
        }
        let asked = Instant::now();
        lease.renewed = lease.catalog.connection().await?.renew_leader_lease(&lease.id).await?.then_some(asked);
        Ok(lease.renewed.is_some())
    }

    async fn holder(&self, catalog: &Arc<Catalog>) -> Option<String> {
        let SchemaSql { lock, has_schema, .. } = &*self.names;
        let sql = format!(
            "SELECT concat('PostgreSQL''s process ', pid, ' (', concat_ws(', ', nullif(application_name, ''), host(client_addr), state), ')') \
             FROM pg_catalog.pg_stat_activity JOIN pg_catalog.pg_locks l USING (pid) LEFT JOIN pg_catalog.pg_class c ON c.oid = l.relation \
             WHERE datname = current_database() AND pid <> pg_backend_pid() AND granted AND ( \
                 (locktype = 'advisory' AND objsubid = 2 AND (classid::bigint, objid::bigint) = ({lock})) \
                 OR (relnamespace = ({has_schema}) AND relname ~ '^(duck|row)lake_')) \
             ORDER BY mode = 'AccessShareLock', xact_start LIMIT 1"
        );
        let mut connection = tokio::time::timeout(Duration::from_secs(1), catalog.connection()).await.ok()?.ok()?;
        connection.query(sql, &[]).await.ok()?.first()?.get(0).ok()
    }
}

fn type_name(kind: Kind) -> String {
    match kind {
        Kind::Boolean => "BOOLEAN",
        Kind::SmallInt => "SMALLINT",
        Kind::Integer => "INTEGER",
        Kind::BigInt => "BIGINT",
        Kind::Real => "REAL",
        Kind::Double => "DOUBLE PRECISION",
        Kind::Numeric(precision, scale) => return format!("NUMERIC({precision},{scale})"),
        Kind::Time => "TIME",
        Kind::TimeTz => "TIMETZ",
        Kind::Interval => "INTERVAL",
        Kind::Instant => "TIMESTAMPTZ",
        Kind::Uuid => "UUID",
        Kind::Text => "VARCHAR",
        Kind::AnyText | Kind::Blob => "BYTEA",
    }
    .to_owned()
}
