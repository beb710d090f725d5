//! The PostgreSQL driver.

mod server;
mod statement;
mod tls;
mod watch;

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use sqlx::postgres::{PgConnection, PgRow};
use sqlx::{AssertSqlSafe, Column, Connection as _, Row, ValueRef};

pub use server::Server;
use statement::Statement;
use watch::Watch;

use super::batch::{Batch, Kind, Param};
use super::driver::{Connection, Driver, Lead, Limits, Placement, TableLock, Transaction};
use super::rows::{Cell, Rows};
use super::spellings::Spellings;
use super::{Access, Catalog, Identity, Link};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::ids::TableId;
use crate::format::names::quote;

/// The first half of our advisory locks' keys; the second stands for the schema.
const LOCK_CLASS: i32 = i32::from_be_bytes(*b"rowl");
/// Locks that are keyed like a table's, by ids that no table has.
const SCHEDULER_LOCK: i64 = u32::MAX as i64;
const STINT_LOCK: i64 = SCHEDULER_LOCK - 1;

/// Every statement here is a lookup by key, so one plan serves all its parameters, and a plan made
/// while a table was small must still use the index when it has grown. The keepalives
/// free the locks of a client whose machine has died, in a minute and not in two hours.
const SESSION_SETTINGS: &str = "\
    SET default_transaction_isolation = 'read committed';
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET jit = off;
    SET intervalstyle = postgres;
    SET tcp_keepalives_idle = 30;
    SET tcp_keepalives_interval = 10;
    SET tcp_keepalives_count = 3;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub async fn connect(server: &Server, access: Access) -> Result<(Box<dyn Driver>, Box<dyn Connection>)> {
    let server = Arc::new(server.clone());
    let (mut client, watch) = open(&server, access).await?;
    let name = match &server.schema {
        Some(name) => Some(name.clone()),
        None => watch.over(sqlx::query_scalar("SELECT current_schema()::text").fetch_one(&mut client)).await?,
    };
    let name = name.ok_or_else(|| error!(Invalid, "the connection has no default schema; name one with `schema`"))?;
    // Processes of any version must agree on the key, so this hash (FNV-1a) never changes.
    let hash = name.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let literal = format!("E'{}'", name.replace('\\', "\\\\").replace('\'', "''"));
    let namespace = format!("SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = {literal}");
    let names = Arc::new(Names {
        schema: quote(&name),
        lock: format!("{LOCK_CLASS}, {}", hash >> 1),
        table_locks: i64::from(hash >> 1) << 32,
        has_table: format!(
            "SELECT 1 FROM pg_catalog.pg_class WHERE relname = $1::name AND relnamespace = ({namespace})"
        ),
        has_schema: namespace,
    });
    let first = Session::new(client, watch, names.clone());
    Ok((Box::new(Postgres { server, access, names }), Box::new(first)))
}

async fn open(server: &Arc<Server>, access: Access) -> Result<(PgConnection, Watch)> {
    let connecting = async {
        let mut client = server.connect().await.map_err(failure)?;
        let read_only = if access == Access::Read { "; SET default_transaction_read_only = on" } else { "" };
        let setup = AssertSqlSafe(format!("{SESSION_SETTINGS}{read_only}; {}", watch::IDENTITY));
        let rows = sqlx::raw_sql(setup).fetch_all(&mut client).await.map_err(failure)?;
        Ok((client, Watch::new(server.clone(), &rows)?))
    };
    match tokio::time::timeout(server.connect_timeout, connecting).await {
        Ok(connected) => connected,
        Err(_) => bail!(Unavailable, "the server did not answer within {:?}", server.connect_timeout),
    }
}

/// A standby that has taken over has another timeline, and a copy of the server's disk another port or host.
pub async fn identity(link: &mut Link, server: &Server) -> Result<Identity> {
    let cluster =
        "(SELECT system_identifier FROM pg_control_system()), (SELECT timeline_id FROM pg_control_checkpoint())";
    let (schema, address) = (Param::from(link.schema()), "host(inet_server_addr())");
    let within = "(SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database()), $1::regnamespace::oid";
    let sql = |cluster| format!("SELECT concat_ws('/', {cluster}, current_setting('port'), {within}), {address}");
    let rows = match link.query(sql(cluster), std::slice::from_ref(&schema)).await {
        // Some providers keep those two functions to themselves.
        Err(error) if error.kind() != ErrorKind::Unavailable => link.query(sql("NULL"), &[schema]).await?,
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

/// The pieces of SQL that depend on the catalog's schema.
struct Names {
    schema: String,
    lock: String,
    /// The key of table 0's lock.
    table_locks: i64,
    has_table: String,
    has_schema: String,
}

struct Postgres {
    server: Arc<Server>,
    access: Access,
    names: Arc<Names>,
}

#[async_trait]
impl Driver for Postgres {
    async fn connect(&self, placement: Placement) -> Result<Box<dyn Connection>> {
        let mut server = self.server.clone();
        if placement == Placement::Lease {
            let named = server.options.clone().application_name("rowlake lease");
            Arc::make_mut(&mut server).options = named;
        }
        let (client, watch) = open(&server, self.access).await?;
        let mut session = Session::new(client, watch, self.names.clone());
        if placement == Placement::Lease {
            session.execute("SET synchronous_commit = off").await?;
        }
        Ok(Box::new(session))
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

    async fn table_lock(&self, catalog: &Arc<Catalog>, table: TableId, take: bool) -> Result<Option<TableLock>> {
        // Waiting must not use up the pool, which the holder needs in order to finish.
        let mut link = catalog.extra_link();
        if take {
            link.begin_read().await?;
        }
        let function = if take { "pg_advisory_xact_lock" } else { "pg_advisory_xact_lock_shared" };
        link.query(format!("SELECT {function}($1)"), &[(self.names.table_locks ^ table.0).into()]).await?;
        Ok(take.then(|| Box::new(HeldLock(Some(link).into())) as TableLock))
    }

    async fn try_lead(&self, lead: &mut Lead) -> Result<bool> {
        // A session's lock, since a transaction that stayed open would keep the server from vacuuming.
        // Its holder can take it again, so one statement both asks and confirms.
        let key = self.names.table_locks ^ SCHEDULER_LOCK;
        let rows = lead.link.query("SELECT pg_try_advisory_lock($1)".to_owned(), &[key.into()]).await?;
        rows.first().map_or(Ok(false), |row| row.get(0))
    }
}

/// A transaction that holds a table's lock.
struct HeldLock(parking_lot::Mutex<Option<Link>>);

impl Drop for HeldLock {
    fn drop(&mut self) {
        // Without a runtime the connection is closed, which releases the lock as well.
        if let (Some(mut link), Ok(runtime)) = (self.0.get_mut().take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { link.end().await });
        }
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

struct Session {
    client: PgConnection,
    watch: Watch,
    names: Arc<Names>,
    in_transaction: bool,
    /// Of statements without a guard, with one, and with one that has a lease.
    spellings: [Spellings; 3],
}

impl Session {
    fn new(client: PgConnection, watch: Watch, names: Arc<Names>) -> Self {
        Self { client, watch, names, in_transaction: false, spellings: Default::default() }
    }

    async fn execute(&mut self, sql: impl Into<String>) -> Result<()> {
        self.watch.over(sqlx::raw_sql(AssertSqlSafe(sql.into())).execute(&mut self.client)).await?;
        Ok(())
    }

    /// Runs a statement of writes, and says whether its guard held.
    async fn run(&mut self, statement: Statement<'_>) -> Result<bool> {
        let spellings = &mut self.spellings[statement.guard.map_or(0, |guard| 1 + usize::from(guard.lease.is_some()))];
        let (sql, arguments) =
            (spellings.of(&statement.all_writes(), || statement.sql(&self.names)), statement.arguments()?);
        let rows = sqlx::query_with(AssertSqlSafe(sql), arguments).fetch_all(&mut self.client);
        Ok(!self.watch.over(rows).await?.is_empty())
    }
}

#[async_trait]
impl Connection for Session {
    async fn check_vacant(&mut self) -> Result<()> {
        // A catalog may share its schema with an application's tables.
        Ok(())
    }

    async fn prepare_for_writing(&mut self) -> Result<()> {
        // Even `IF NOT EXISTS` needs the right to create schemas, and fails beside a rival.
        if self.query(self.names.has_schema.clone(), Vec::new()).await?.first().is_none() {
            let Names { schema, lock, .. } = &*self.names;
            self.execute(format!("SELECT pg_advisory_xact_lock({lock}); CREATE SCHEMA IF NOT EXISTS {schema}")).await?;
        }
        Ok(())
    }

    async fn query(&mut self, sql: String, params: Vec<Param>) -> Result<Rows> {
        let query = params.into_iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, param| match param {
            Param::Null => query.bind(None::<i64>),
            Param::Int(int) => query.bind(int),
            Param::Float(float) => query.bind(float),
            Param::Text(text) => query.bind(text),
            Param::Blob(bytes) => query.bind(bytes),
        });
        let mut stream = query.fetch(&mut self.client);
        let mut rows = None;
        while let Some(row) = self.watch.over(stream.try_next()).await? {
            let rows =
                rows.get_or_insert_with(|| Rows::new(row.columns().iter().map(|c| c.name().to_owned()).collect()));
            for index in 0..row.len() {
                rows.push(cell(&row, index)?);
            }
        }
        Ok(rows.unwrap_or_default())
    }

    async fn begin(&mut self, transaction: Transaction) -> Result<()> {
        self.in_transaction = true;
        match transaction {
            Transaction::Read => self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await,
            Transaction::Write => {
                self.execute(format!("BEGIN; SELECT pg_advisory_xact_lock({})", self.names.lock)).await
            }
        }
    }

    async fn begin_stint(&mut self) -> Result<bool> {
        // The server does the timing, since it would not notice that a client which waits has gone.
        let key = self.names.table_locks ^ STINT_LOCK;
        self.in_transaction = true;
        self.execute(format!("BEGIN; SET LOCAL lock_timeout = '1s'; SELECT pg_advisory_xact_lock({key})")).await?;
        Ok(true)
    }

    async fn commit(&mut self, batch: Batch) -> Result<bool> {
        let mut stages = statement::stages(&batch.writes).into_iter().peekable();
        if let Some(guard) = &batch.guard {
            let has_only_writes = batch.statements.is_empty() && batch.expected.is_empty();
            let first =
                Statement { guard: Some(guard), writes: stages.next_if(|_| has_only_writes).unwrap_or_default() };
            if !self.in_transaction {
                if has_only_writes && stages.peek().is_none() {
                    // One statement is a transaction by itself: the whole commit is one round trip.
                    return self.run(first).await.map_err(in_doubt);
                }
                self.begin(Transaction::Write).await?;
            }
            if !self.run(first).await? {
                self.rollback().await?;
                return Ok(false);
            }
        } else if !self.in_transaction {
            self.begin(Transaction::Write).await?;
        }
        for expected in &batch.expected {
            // DuckDB does not wait for our lock, so the rows are counted as they go.
            let (rows, ended) = expected.sql(&self.names.schema);
            let sql = format!(
                "WITH gone AS (DELETE FROM {rows} RETURNING {ended} AS ended) SELECT count(*), count(ended) FROM gone"
            );
            expected.check(&self.query(sql, vec![expected.last.into()]).await?)?;
        }
        if !batch.statements.is_empty() {
            self.execute(format!("SET LOCAL search_path TO {}; {}", self.names.schema, batch.statements.join(";\n")))
                .await?;
        }
        for writes in stages {
            self.run(Statement { guard: None, writes }).await?;
        }
        self.in_transaction = false;
        self.execute("COMMIT").await.map_err(in_doubt)?;
        Ok(true)
    }

    async fn scrub(&mut self) -> Result<bool> {
        // The planner's statistics hold samples of the values.
        let sampled = format!(
            "SELECT DISTINCT tablename::text FROM pg_catalog.pg_stats WHERE tablename ~ '^(duck|row)lake_' \
             AND schemaname = (SELECT nspname FROM pg_catalog.pg_namespace WHERE oid = ({}))",
            self.names.has_schema
        );
        let tables: Vec<String> = self.query(sampled, Vec::new()).await?.map(|row| row.get(0))?;
        for table in tables {
            self.execute(format!("ANALYZE {}.{}", self.names.schema, quote(&table))).await?;
        }
        Ok(false)
    }

    async fn rollback(&mut self) -> Result<()> {
        self.in_transaction = false;
        self.execute("ROLLBACK").await
    }

    async fn close(self: Box<Self>) {
        let _ = self.client.close().await;
    }
}

/// A server that went away during a commit may have applied it first.
fn in_doubt(error: Error) -> Error {
    if error.kind() == ErrorKind::Unavailable { error.with_kind(ErrorKind::CommitUnknown) } else { error }
}

/// Decodes a value in the binary protocol. Queries cast all but these types to text.
fn cell(row: &PgRow, index: usize) -> Result<Cell<'_>> {
    let value = row.try_get_raw(index).map_err(failure)?;
    if value.is_null() {
        return Ok(Cell::Null);
    }
    let bytes = value.as_bytes().map_err(sqlx::Error::Decode).map_err(failure)?;
    let oid = row.columns()[index].type_info().oid().map_or(0, |oid| oid.0);
    let (boolean, int8, int2, int4, float4, float8) = (16, 20, 21, 23, 700, 701);
    Ok(match *bytes {
        [byte] if oid == boolean => Cell::Int(byte.into()),
        [a, b] if oid == int2 => Cell::Int(i16::from_be_bytes([a, b]).into()),
        [a, b, c, d] if oid == int4 => Cell::Int(i32::from_be_bytes([a, b, c, d]).into()),
        [a, b, c, d] if oid == float4 => Cell::Float(f32::from_be_bytes([a, b, c, d]).into()),
        _ => match bytes.try_into() {
            Ok(eight) if oid == int8 => Cell::Int(i64::from_be_bytes(eight)),
            Ok(eight) if oid == float8 => Cell::Float(f64::from_be_bytes(eight)),
            _ => Cell::Bytes(bytes),
        },
    })
}

/// Goes by SQLSTATE, since the server's messages may be in any language.
fn failure(error: sqlx::Error) -> Error {
    let Some(reported) = error.as_database_error() else {
        let kind = match error {
            sqlx::Error::Configuration(_) | sqlx::Error::Tls(_) => ErrorKind::Invalid,
            _ => ErrorKind::Unavailable,
        };
        return Error::new(kind, error.to_string());
    };
    let code = reported.code().unwrap_or_default();
    let kind = match (code.get(..2).unwrap_or_default(), &*code) {
        ("40", _) => ErrorKind::Conflict,
        ("08" | "53" | "55" | "57" | "58", _) => ErrorKind::Unavailable,
        ("3D", _) => ErrorKind::NotFound,
        ("22" | "25" | "28" | "54", _) | (_, "42501") => ErrorKind::Invalid,
        _ => ErrorKind::Corrupt,
    };
    Error::new(kind, format!("{} (SQLSTATE {code})", reported.message()))
}
