//! One connection to PostgreSQL, direct or through a pooler.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::TryStreamExt;
use sqlx::postgres::{PgConnection, PgRow};
use sqlx::{AssertSqlSafe, Column, Connection as _, Row, ValueRef};

use super::failure::{NOT_READY, failure, failure_to_commit};
use super::settings::ConnectionSettings;
use super::statement::{self, Statement};
use super::watch::Watch;
use super::{COMMIT_LEASE_LOCK, IDLE_LIMIT, SchemaSql, Server, upkeep};
use crate::catalog::Access;
use crate::catalog::batch::{Batch, Param};
use crate::catalog::driver::{Connection, Placement, Transaction};
use crate::catalog::rows::{Cell, Rows};
use crate::catalog::sql_cache::SqlCache;
use crate::error::{Result, bail};
use crate::format::names::quote;

/// A connection that does not know its catalog yet.
pub struct Client {
    client: PgConnection,
    watch: Watch,
    settings: ConnectionSettings,
    is_direct: bool,
    access: Access,
    placement: Placement,
}

impl Client {
    pub async fn open(server: &Arc<Server>, access: Access, placement: Placement) -> Result<Self> {
        let settings = ConnectionSettings::new(access, placement);
        let connecting = async {
            let mut client = server.connect().await?;
            let found = sqlx::raw_sql(AssertSqlSafe(settings.on_connecting())).fetch_all(&mut client).await?;
            let row = found.into_iter().next().ok_or(sqlx::Error::RowNotFound)?;
            Ok(([row.try_get(2)?, row.try_get(3)?, row.try_get(4)?], client, row))
        };
        let Ok(connected) = tokio::time::timeout(server.connect_timeout, connecting).await else {
            bail!(Unavailable, "the server did not answer within {:?}", server.connect_timeout)
        };
        let ([is_direct, is_read_only, is_standby], client, row) = connected.map_err(failure)?;
        server.check_target(is_read_only, is_standby)?;
        let mut watch = Watch::new(server.clone());
        watch.follow(is_direct.then_some(&row));
        Ok(Self { client, watch, settings, is_direct, access, placement })
    }

    async fn script(&mut self, sql: impl Into<String>) -> sqlx::Result<Vec<PgRow>> {
        self.watch.over(sqlx::raw_sql(AssertSqlSafe(sql.into())).fetch_all(&mut self.client)).await
    }

    /// The value of a query that has one.
    pub async fn text(&mut self, sql: &str) -> Result<Option<String>> {
        let rows = self.script(sql).await.map_err(failure)?;
        rows.first().map_or(Ok(None), |row| row.try_get(0).map_err(failure))
    }
}

pub struct Session {
    wire: Client,
    names: Arc<SchemaSql>,
    in_transaction: bool,
    /// While we hold the writers' lock: when the server last answered, and how long it waits for us.
    idle: Option<(Instant, Duration)>,
    /// Of statements without a guard, with one, and with one that has a lease.
    sql_cache: [SqlCache; 3],
}

impl Session {
    pub fn new(wire: Client, names: Arc<SchemaSql>) -> Self {
        Self { wire, names, in_transaction: false, idle: None, sql_cache: Default::default() }
    }

    fn overrun(&self) -> &std::sync::atomic::AtomicU64 {
        &self.names.overruns[usize::from(self.wire.placement == Placement::Dedicated)]
    }

    /// If the server has ended the transaction because our own work took long, the next try gets time for that.
    fn before_call(&self) {
        if let Some((answered, _)) = self.idle.filter(|(answered, limit)| answered.elapsed() >= *limit) {
            self.overrun().store(answered.elapsed().as_secs(), Relaxed);
        }
    }

    fn after_call(&mut self) {
        self.idle = self.idle.map(|(_, limit)| (Instant::now(), limit));
    }

    async fn execute(&mut self, sql: impl Into<String>) -> Result<()> {
        self.before_call();
        self.wire.script(sql).await.map_err(failure)?;
        self.after_call();
        Ok(())
    }

    /// Begins a transaction, and runs `rest` in it.
    async fn start(&mut self, mode: &str, rest: &str) -> Result<()> {
        self.in_transaction = true;
        if self.wire.is_direct {
            return self.execute(format!("BEGIN {mode}; {rest}")).await;
        }
        let access = if self.wire.access == Access::Read { "READ ONLY" } else { "" };
        let script = format!("BEGIN {mode} {access}; {}; {rest}", self.wire.settings.on_beginning());
        let rows = self.wire.script(script).await.map_err(failure)?;
        self.wire.watch.follow(rows.first());
        Ok(())
    }

    /// Begins a transaction that holds an advisory lock, and that the server ends if we stay away for `idle`.
    async fn start_locked(&mut self, key: &str, lock_timeout: Duration, idle: Duration) -> Result<()> {
        let ([lock_timeout, usual], idle) =
            ([lock_timeout, self.wire.settings.lock_timeout].map(|span| span.as_millis()), ended_after(idle));
        let lock = format!(
            "{idle}; SET LOCAL lock_timeout = {lock_timeout}; \
             SELECT pg_advisory_xact_lock({key}); SET LOCAL lock_timeout = {usual}"
        );
        self.start(READ_COMMITTED, &lock).await
    }

    async fn end(&mut self, word: &'static str) -> sqlx::Result<()> {
        self.before_call();
        (self.in_transaction, self.idle) = (false, None);
        self.wire.script(word).await?;
        if !self.wire.is_direct {
            self.wire.watch.follow(None);
        }
        Ok(())
    }

    /// Runs a statement of writes, and says whether its guard held.
    async fn run(&mut self, statement: Statement<'_>) -> Result<bool> {
        let sql_cache = &mut self.sql_cache[statement.guard.map_or(0, |guard| 1 + usize::from(guard.lease.is_some()))];
        let (sql, arguments) =
            (sql_cache.of(&statement.all_writes(), || statement.sql(&self.names)), statement.arguments()?);
        self.before_call();
        let Client { client, watch, is_direct, .. } = &mut self.wire;
        let rows =
            watch.over(sqlx::query_with(AssertSqlSafe(sql), arguments).persistent(*is_direct).fetch_all(client)).await;
        self.after_call();
        Ok(!rows.map_err(if self.in_transaction { failure } else { failure_to_commit })?.is_empty())
    }

    async fn fetch(&mut self, sql: String, params: Vec<Param>) -> Result<Rows> {
        let query = params.into_iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, param| match param {
            Param::Null => query.bind(None::<i64>),
            Param::Int(int) => query.bind(int),
            Param::Float(float) => query.bind(float),
            Param::Text(text) => query.bind(text),
            Param::Blob(bytes) => query.bind(bytes),
        });
        self.before_call();
        let Client { client, watch, is_direct, .. } = &mut self.wire;
        let (mut stream, mut rows) = (query.persistent(*is_direct).fetch(client), None);
        while let Some(row) = watch.over(stream.try_next()).await.map_err(failure)? {
            let rows =
                rows.get_or_insert_with(|| Rows::new(row.columns().iter().map(|c| c.name().to_owned()).collect()));
            for index in 0..row.len() {
                rows.push(cell(&row, index)?);
            }
        }
        drop(stream);
        self.after_call();
        Ok(rows.unwrap_or_default())
    }

    async fn in_own_schema(&mut self, sql: &str) -> Result<()> {
        self.execute(format!("SET LOCAL search_path TO {}; {sql}", self.names.schema)).await
    }

    async fn write(&mut self, batch: Batch) -> Result<bool> {
        let mut stages = statement::stages(&batch.writes).into_iter().peekable();
        if let Some(guard) = &batch.guard {
            let has_only_writes = batch.statements.is_empty() && batch.expected.is_empty();
            let first =
                Statement { guard: Some(guard), writes: stages.next_if(|_| has_only_writes).unwrap_or_default() };
            if !self.in_transaction {
                if has_only_writes && stages.peek().is_none() && self.wire.is_direct {
                    // One statement is a transaction by itself: the whole commit is one round trip.
                    return self.run(first).await;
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
            expected.check(&self.fetch(sql, vec![expected.last.into()]).await?)?;
        }
        if !batch.statements.is_empty() {
            let creates = batch.statements.iter().any(|statement| statement.contains("CREATE TABLE"));
            let statements =
                batch.statements.iter().map(String::as_str).chain(creates.then_some(upkeep::ADOPT_NEW_TABLES));
            self.in_own_schema(&Vec::from_iter(statements).join(";\n")).await?;
        }
        for writes in stages {
            self.run(Statement { guard: None, writes }).await?;
        }
        self.end("COMMIT").await.map_err(failure_to_commit)?;
        Ok(true)
    }

    async fn identify_published(&mut self) -> Result<()> {
        self.start(READ_COMMITTED, &ended_after(IDLE_LIMIT)).await?;
        self.in_own_schema(upkeep::IDENTIFY_PUBLISHED).await?;
        self.end("COMMIT").await.map_err(failure)
    }
}

const READ_COMMITTED: &str = "ISOLATION LEVEL READ COMMITTED";
/// A reader holds up no writer, only the dropping of a table.
const READER_IDLE_LIMIT: Duration = Duration::from_secs(60);

/// Has the server end the transaction if we are silent for so long.
fn ended_after(idle: Duration) -> String {
    format!("SET LOCAL idle_in_transaction_session_timeout = {}", idle.as_millis())
}

#[async_trait]
impl Connection for Session {
    async fn check_vacant(&mut self) -> Result<()> {
        // A catalog may share its schema with an application's tables.
        match self.wire.text("SHOW server_encoding").await? {
            Some(encoding) if encoding != "UTF8" => {
                bail!(Invalid, "the database's encoding is {encoding}, and a lake needs one with ENCODING 'UTF8'")
            }
            _ => Ok(()),
        }
    }

    async fn prepare_for_writing(&mut self) -> Result<()> {
        let sql = format!("SELECT EXISTS ({}), EXISTS (SELECT FROM pg_catalog.pg_publication)", self.names.has_schema);
        let found: Vec<[bool; 2]> = self.query(sql, Vec::new()).await?.map(|row| Ok([row.get(0)?, row.get(1)?]))?;
        match found[..] {
            // Even `IF NOT EXISTS` needs the right to create schemas, and fails beside another writer.
            [[false, _]] => {
                let SchemaSql { schema, lock, .. } = &*self.names;
                self.execute(format!("SELECT pg_advisory_xact_lock({lock}); CREATE SCHEMA IF NOT EXISTS {schema}"))
                    .await
            }
            [[true, true]] => self.identify_published().await,
            _ => Ok(()),
        }
    }

    async fn query(&mut self, sql: String, params: Vec<Param>) -> Result<Rows> {
        if self.wire.is_direct || self.in_transaction {
            return self.fetch(sql, params).await;
        }
        // Preparing a statement and running it are two messages, which only a transaction keeps on one session.
        self.start(READ_COMMITTED, &ended_after(IDLE_LIMIT)).await?;
        let rows = self.fetch(sql, params).await?;
        self.end("COMMIT").await.map(|()| rows).map_err(failure)
    }

    async fn begin(&mut self, transaction: Transaction) -> Result<()> {
        if transaction == Transaction::Read {
            return self.start("ISOLATION LEVEL REPEATABLE READ READ ONLY", &ended_after(READER_IDLE_LIMIT)).await;
        }
        let idle = IDLE_LIMIT + Duration::from_secs(self.overrun().swap(0, Relaxed).min(3600) * 2);
        self.start_locked(&self.names.lock.clone(), self.wire.placement.lock_timeout(), idle).await?;
        self.idle = Some((Instant::now(), idle));
        Ok(())
    }

    async fn begin_commit_lease(&mut self) -> Result<bool> {
        // Behind a pooler a commit lease could take the last of the sessions, which its own commit needs.
        if self.wire.is_direct {
            // The server does the timing, since it would not notice that a client which waits has gone.
            let key = self.names.table_locks ^ COMMIT_LEASE_LOCK;
            self.start_locked(&key.to_string(), self.wire.placement.lock_timeout(), IDLE_LIMIT).await?;
        }
        Ok(self.wire.is_direct)
    }

    async fn commit(&mut self, batch: Batch) -> Result<bool> {
        let outcome = self.write(batch).await;
        // The publication, or a table of DuckDB's, is newer than this handle. The next try finds it ready.
        if outcome.as_ref().is_err_and(|error| error.sqlstate() == NOT_READY) {
            self.rollback().await?;
            self.identify_published().await?;
        }
        outcome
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
        self.end("ROLLBACK").await.map_err(failure)
    }

    async fn close(self: Box<Self>) {
        let _ = self.wire.client.close().await;
    }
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
