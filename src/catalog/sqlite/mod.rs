//! The SQLite driver.
//!
//! The file is in WAL mode with `synchronous=FULL`. A commit takes SQLite's write lock, checks its batch's guard, runs each
//! write as a prepared statement, and syncs once. Table locks and leases are locked files beside the catalog ([`lock`], [`leases`]).

mod guest;
mod holder;
pub mod leases;
mod lock;
mod seal;

use std::cell::RefCell;
use std::fs::{File, TryLockError};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::task::Poll;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{ErrorCode, OpenFlags};

use super::batch::{Action, Batch, Guard, Kind, Param, Role, Write};
use super::driver::{Connection, Driver, LOCK_TIMEOUT, Limits, Locking, Placement, TableLock, Transaction};
use super::rows::{Cell, Rows};
use super::sql_cache::SqlCache;
use super::{Access, Catalog, LeaderLease};
use crate::common::retry::RetryBudget;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::ids::TableId;
use crate::format::names::quote;
use crate::format::snapshot;
use crate::format::text;
use crate::format::types::LeafType;
use crate::format::value::Value;
use guest::Unchanged;
pub use lock::LockFile;
pub use seal::{is_seal_broken, seal};

const SCHEMA: &str = "main";
const FULL: &str = "its disk is full";
const NOT_SQLITE: &str = "the file is not a SQLite database";

/// A file is written anew once so many of its bytes are free, and more than are in use.
const WORTH_SHRINKING: i64 = 8 << 20;
/// Writers wait meanwhile, so a file with more in use only reuses its pages.
const MOST_TO_SHRINK: i64 = 128 << 20;
/// SQLite has no queue for its lock. Its own waiter backs off to 100 ms and so loses every race
/// against a busy writer; asking often keeps the shares of several processes even.
const POLL: Duration = Duration::from_micros(250);

pub async fn connect(file: &Path, access: Access) -> Result<(Box<dyn Driver>, Box<dyn Connection>)> {
    let file = file.to_owned();
    tokio::task::spawn_blocking(move || {
        let flags = flags(&file, access)?;
        let driver = Sqlite { file, flags: flags - OpenFlags::SQLITE_OPEN_CREATE, read_only: access == Access::Read };
        let first = Sqlite { flags, ..driver.clone() }.open(Placement::Pooled).map_err(|error| {
            if error.to_string() == NOT_SQLITE && is_duckdb_file(&driver.file) {
                super::location::in_duckdb_file()
            } else {
                error
            }
        })?;
        Ok((Box::new(driver) as Box<dyn Driver>, first))
    })
    .await?
}

fn flags(file: &Path, access: Access) -> Result<OpenFlags> {
    if file.is_dir() {
        bail!(Invalid, "this is a folder, not a SQLite file");
    }

    let mode = match access {
        Access::Create if file.parent().is_some_and(|folder| !folder.is_dir()) => {
            bail!(NotFound, "the folder for the file does not exist")
        }
        Access::Create => {
            create_private(file).map(|()| OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?
        }
        _ if !file.exists() => bail!(NotFound, "the file does not exist"),
        // A reader must not fold someone else's log into the file. Where there is none, SQLite makes
        // an empty one, which only a connection opened for writing removes again.
        Access::Read if guest::has_log(file) => OpenFlags::SQLITE_OPEN_READ_ONLY,
        Access::Read | Access::Write => OpenFlags::SQLITE_OPEN_READ_WRITE,
    };
    Ok(mode | OpenFlags::SQLITE_OPEN_NO_MUTEX)
}

/// A catalog holds rows and keys, and SQLite gives its logs the mode of its file. The file is closed before it has its
/// name, since closing it later would release the locks of a connection that has just opened it.
fn create_private(file: &Path) -> Result<()> {
    let Some(folder) = file.parent().filter(|_| !file.exists()) else { return Ok(()) };
    let create =
        || Ok::<_, std::io::Error>(tempfile::NamedTempFile::new_in(folder)?.into_temp_path().persist_noclobber(file)?);
    match create() {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
            Err(Error::wrap(ErrorKind::Unavailable, error))
        }
        _ => Ok(()),
    }
}

/// Asks only of a file that SQLite has refused: closing any handle on a database would release the
/// locks that this process's connections hold on it.
fn is_duckdb_file(file: &Path) -> bool {
    let mut head = [0; 12];
    File::open(file).and_then(|mut file| file.read_exact(&mut head)).is_ok() && head.ends_with(b"DUCK")
}

#[derive(Clone)]
struct Sqlite {
    file: PathBuf,
    flags: OpenFlags,
    read_only: bool,
}

impl Sqlite {
    async fn try_lock(&self, name: impl std::fmt::Display, take: bool) -> Result<Poll<Option<TableLock>>> {
        let mut path = self.file.clone().into_os_string();
        path.push(format!("-lock-{name}"));
        let catalog = self.file.clone();
        let lock = move || Ok(LockFile::try_lock(path.into(), take)?.map(|held| held.share_like(&catalog)));
        match tokio::task::spawn_blocking(lock).await? {
            Ok(held) => Ok(Poll::Ready(held.map(|held| Box::new(held) as TableLock))),
            Err(TryLockError::WouldBlock) => Ok(Poll::Pending),
            Err(TryLockError::Error(error)) => Err(Error::wrap(ErrorKind::Unavailable, error)),
        }
    }

    fn open(&self, placement: Placement) -> Result<Box<dyn Connection>> {
        let open = |name: &Path, flags| rusqlite::Connection::open_with_flags(name, flags).map_err(failure);
        let as_unchanged = || {
            let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let unchanged = Unchanged::new(&self.file)?;
            Ok::<_, Error>((open(unchanged.uri().as_ref(), flags)?, Some(Arc::new(unchanged))))
        };
        let (mut database, mut unchanged) = (open(&self.file, self.flags)?, None);
        let can_write = !database.is_readonly(SCHEMA).map_err(failure)?;
        if !self.read_only && !can_write {
            bail!(Invalid, "this user cannot write the file; open the lake read-only");
        }
        if self.read_only && !guest::has_log(&self.file) {
            // The flags are those for the log that was there at first.
            database = open(&self.file, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
            if database.is_readonly(SCHEMA).map_err(failure)? || !guest::is_host(&self.file) {
                (database, unchanged) = as_unchanged()?;
            }
        }
        match self.configure(&mut database, placement) {
            // Even a reader needs room for the log's index. While the log is empty, it can do without both.
            Err(error) if is_full(&error) && placement != Placement::Dedicated && guest::is_log_empty(&self.file) => {
                (database, unchanged) = as_unchanged()?;
                self.configure(&mut database, placement).map_err(failure)?;
            }
            configured => configured.map_err(failure)?,
        }
        Ok(Box::new(Session {
            database: Some(Box::new(database)),
            unchanged,
            placement,
            sql_cache: SqlCache::default(),
        }))
    }

    fn configure(&self, database: &mut rusqlite::Connection, placement: Placement) -> rusqlite::Result<()> {
        let waits: fn(i32) -> bool = match placement {
            Placement::Dedicated => |tries| goes_on_waiting(tries, Placement::Dedicated.lock_timeout()),
            _ => |tries| goes_on_waiting(tries, LOCK_TIMEOUT),
        };
        database.busy_handler(Some(waits))?;
        database.set_prepared_statement_cache_capacity(256);
        // A quoted name that matches no column must be an error, not a string.
        database.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        database.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        // Otherwise the log stays as large as the largest transaction.
        database.pragma_update(None, "journal_size_limit", 2 * WORTH_SHRINKING)?;
        database.pragma_update(None, "query_only", self.read_only)
    }
}

#[async_trait]
impl Driver for Sqlite {
    async fn connect(&self, placement: Placement) -> Result<Box<dyn Connection>> {
        let driver = self.clone();
        run(placement, move || driver.open(placement)).await?
    }

    fn schema(&self) -> &str {
        SCHEMA
    }

    fn type_name(&self, kind: Kind) -> String {
        match kind {
            Kind::Boolean | Kind::SmallInt | Kind::Integer | Kind::BigInt => "BIGINT",
            Kind::Blob => "BLOB",
            _ => "VARCHAR",
        }
        .to_owned()
    }

    fn limits(&self) -> Limits {
        Limits { columns: 1997, name_bytes: usize::MAX, reserved_names: &[] }
    }

    fn parses_schema_for_each_connection(&self) -> bool {
        true
    }

    fn has_table_query(&self) -> &str {
        "SELECT 1 FROM pragma_table_info($1) LIMIT 1"
    }

    fn tables_query(&self) -> String {
        "SELECT name FROM sqlite_master WHERE type = 'table'".to_owned()
    }

    fn page_queries(&self, table: &str, columns: &str, after: Option<i64>, rows: u64) -> Vec<String> {
        let after = after.unwrap_or(i64::MIN);
        vec![format!("SELECT {columns}, rowid FROM {table} WHERE rowid > {after} ORDER BY rowid LIMIT {rows}")]
    }

    fn is_in_json_array(&self, array: &str) -> String {
        format!("IN (SELECT value FROM json_each({array}))")
    }

    fn clock_query(&self) -> Option<&'static str> {
        None
    }

    async fn table_lock(&self, _: &Arc<Catalog>, table: TableId, locking: Locking) -> Result<Option<TableLock>> {
        // Polling can be cancelled, which a thread blocked on the lock could not.
        let mut budget = RetryBudget::new(LOCK_TIMEOUT);
        while budget.lasts() {
            match self.try_lock(table, locking != Locking::Pass).await? {
                Poll::Ready(held) => return Ok(held),
                Poll::Pending => tokio::time::sleep(POLL).await,
            }
        }
        Err(Error::blocked())
    }

    async fn try_leader_lease(&self, lease: &mut LeaderLease) -> Result<bool> {
        if lease.file.is_none()
            && let Poll::Ready(held) = self.try_lock("scheduler", true).await?
        {
            lease.file = held;
        }
        Ok(lease.file.is_some())
    }

    async fn holder(&self, _: &Arc<Catalog>) -> Option<String> {
        let file = self.file.clone();
        tokio::task::spawn_blocking(move || holder::of_write_lock(&file)).await.ok()?
    }
}

/// Sleeps for a moment. SQLite counts the tries of each wait from 0, on the thread that waits.
fn goes_on_waiting(tries: i32, span: Duration) -> bool {
    thread_local!(static WAIT: RefCell<RetryBudget> = RetryBudget::new(Duration::ZERO).into());
    if tries == 0 {
        WAIT.set(RetryBudget::new(span));
    }
    std::thread::sleep(POLL);
    WAIT.with_borrow_mut(RetryBudget::lasts)
}

async fn run<T: Send + 'static>(placement: Placement, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    Ok(match placement {
        Placement::Dedicated | Placement::Lease => work(),
        Placement::Pooled => tokio::task::spawn_blocking(work).await?,
    })
}

struct Session {
    /// Away while another thread works on it.
    database: Option<Box<rusqlite::Connection>>,
    unchanged: Option<Arc<Unchanged>>,
    placement: Placement,
    sql_cache: SqlCache,
}

impl Session {
    fn statement(&mut self, write: &Write) -> Arc<str> {
        self.sql_cache.of(&[write], || {
            let operands: Vec<_> = (1..=write.fields.len()).map(|number| format!("?{number}")).collect();
            write.sql(SCHEMA, &operands, None)
        })
    }

    /// A connection that fails is not used again, and the next may find room.
    fn check_has_room(&self) -> Result<()> {
        if self.unchanged.is_some() {
            bail!(Unavailable, "{FULL}");
        }
        Ok(())
    }

    async fn with<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&rusqlite::Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let database = self.database.take().ok_or_else(|| error!(Unavailable, "the connection was closed"))?;
        let unchanged = self.unchanged.clone();
        let work = move |database: &rusqlite::Connection| {
            let Some(unchanged) = unchanged else { return work(database) };
            unchanged.check(database.is_autocommit())?;
            let outcome = work(database);
            unchanged.check(false).and(outcome)
        };
        // A failed connection is not used again, and is best closed where blocking is allowed.
        let (value, database) = run(self.placement, move || work(&database).map(|value| (value, database))).await??;
        self.database = Some(database);
        Ok(value)
    }
}

#[async_trait]
impl Connection for Session {
    async fn check_vacant(&mut self) -> Result<()> {
        // Another writer's new lake may have appeared by now, and that is no reason to refuse.
        let sql =
            "SELECT count(*) > 0 AND sum(name IN ('ducklake_metadata', 'rowlake_restoring')) = 0 FROM sqlite_master";
        if self.with(|database| database.query_row(sql, [], |row| row.get(0)).map_err(failure)).await? {
            bail!(Invalid, "the file is a SQLite database with other tables, not a DuckLake catalog");
        }
        Ok(())
    }

    async fn prepare_for_writing(&mut self) -> Result<()> {
        // Only a file that is in WAL mode already is read in this way.
        if self.unchanged.is_some() {
            return Ok(());
        }
        self.with(|database| {
            if database.query_row("PRAGMA application_id", [], |row| row.get::<_, i32>(0)).map_err(failure)?
                == seal::SEALED
            {
                database.execute_batch("PRAGMA application_id = 0").map_err(failure)?;
            }
            // Changing the journal mode fails at once, without waiting, if another writer is doing the same.
            let mut budget = RetryBudget::new(LOCK_TIMEOUT);
            loop {
                match database.query_row("PRAGMA journal_mode = WAL", [], |_| Ok(())) {
                    Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && budget.lasts() => {
                        std::thread::sleep(POLL);
                    }
                    result => return result.map_err(failure),
                }
            }
        })
        .await
    }

    async fn query(&mut self, sql: String, params: Vec<Param>) -> Result<Rows> {
        self.with(move |database| query(database, &sql, &params)).await
    }

    async fn begin(&mut self, transaction: Transaction) -> Result<()> {
        if transaction == Transaction::Write {
            self.check_has_room()?;
        }
        let sql = if transaction == Transaction::Write { "BEGIN IMMEDIATE" } else { "BEGIN" };
        self.with(move |database| execute(database, sql)).await
    }

    async fn begin_commit_lease(&mut self) -> Result<bool> {
        Ok(false)
    }

    async fn commit(&mut self, batch: Batch) -> Result<bool> {
        self.check_has_room()?;
        let writes = batch.guard.iter().map(|guard| &guard.snapshot).chain(&batch.writes);
        let statements: Vec<_> = writes.map(|write| self.statement(write)).collect();
        self.with(move |database| commit(database, &batch, &statements)).await
    }

    async fn scrub(&mut self) -> Result<bool> {
        self.with(|database| {
            // Only writing the file anew clears the unused parts of pages that are still in use.
            database.execute_batch("VACUUM").map_err(failure)?;
            let mut budget = RetryBudget::new(LOCK_TIMEOUT);
            while database.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0)).map_err(failure)? {
                if !budget.lasts() {
                    bail!(Unavailable, "another process's transaction keeps the log from being emptied");
                }
                std::thread::sleep(POLL);
            }
            Ok(true)
        })
        .await
    }

    async fn shrink(&mut self) -> Result<()> {
        self.with(|database| {
            let sql = "SELECT freelist_count * page_size, (page_count - freelist_count) * page_size \
                FROM pragma_freelist_count, pragma_page_count, pragma_page_size";
            let (free, used): (i64, i64) = database.query_row(sql, [], |row| row.try_into()).map_err(failure)?;
            if free > used.max(WORTH_SHRINKING) && used <= MOST_TO_SHRINK {
                database.execute_batch("VACUUM").map_err(failure)?;
                database.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(())).map_err(failure)?;
            }
            Ok(())
        })
        .await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.with(|database| execute(database, "ROLLBACK")).await
    }

    async fn close(mut self: Box<Self>) {
        let database = self.database.take();
        let _ = run(self.placement, move || drop(database)).await;
    }
}

fn execute(database: &rusqlite::Connection, sql: &str) -> Result<()> {
    database.prepare_cached(sql).map_err(failure)?.raw_execute().map_err(failure)?;
    Ok(())
}

fn query(database: &rusqlite::Connection, sql: &str, params: &[Param]) -> Result<Rows> {
    let mut statement = database.prepare_cached(sql).map_err(failure)?;
    for (index, param) in params.iter().enumerate() {
        // To SQLite `$2` is a name, numbered by where it first appears.
        statement
            .raw_bind_parameter(format!("${}", index + 1).as_str(), bindable(param, Kind::Text))
            .map_err(failure)?;
    }
    let width = statement.column_count();
    let mut rows = Rows::new(statement.column_names().map(str::to_owned).collect());
    let mut cursor = statement.raw_query();
    while let Some(row) = cursor.next().map_err(failure)? {
        for index in 0..width {
            rows.push(match row.get_ref(index).map_err(failure)? {
                ValueRef::Null => Cell::Null,
                ValueRef::Integer(int) => Cell::Int(int),
                ValueRef::Real(float) => Cell::Float(float),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Cell::Bytes(bytes),
            });
        }
    }
    Ok(rows)
}

/// A time is text with any offset here, so it is compared once it is parsed.
fn holds(database: &rusqlite::Connection, guard: &Guard) -> Result<bool> {
    static CHECK: LazyLock<String> = LazyLock::new(|| {
        let head = "SELECT snapshot_time FROM ducklake_snapshot WHERE snapshot_id = ?1";
        format!("{head} AND {}", Guard::condition(SCHEMA, ["?1", "?2", "1"], None))
    });
    if guard.lease.zip(database.path()).is_some_and(|(lease, file)| !leases::exists(file.as_ref(), lease)) {
        return Ok(false);
    }
    let mut check = database.prepare_cached(&CHECK).map_err(failure)?;
    let found = check.query((guard.head.id.0, &guard.options_digest));
    let time = |row: &rusqlite::Row<'_>| snapshot::Instant::parse(row.get_ref(0).ok()?.as_str().ok()?);
    let mut found = found.map_err(failure)?;
    Ok(found.next().map_err(failure)?.is_some_and(|row| guard.head.time.is_none() || time(row) == guard.head.time))
}

/// `statements` has the SQL of the guard's write, if there is one, and then of the others.
fn commit(database: &rusqlite::Connection, batch: &Batch, statements: &[Arc<str>]) -> Result<bool> {
    let (first, others) = statements.split_at(usize::from(batch.guard.is_some()));
    if database.is_autocommit() {
        execute(database, "BEGIN IMMEDIATE")?;
    }
    if let Some(guard) = &batch.guard {
        if !holds(database, guard)? {
            execute(database, "ROLLBACK")?;
            return Ok(false);
        }
        apply(database, &guard.snapshot, &first[0])?;
    }
    for expected in &batch.expected {
        let (rows, ended) = expected.sql(SCHEMA);
        expected.check(&query(
            database,
            &format!("SELECT count(*), count({ended}) FROM {rows}"),
            &[expected.last.into()],
        )?)?;
    }
    for ddl in &batch.statements {
        database.execute_batch(ddl).map_err(failure)?;
    }
    for (write, sql) in batch.writes.iter().zip(others) {
        apply(database, write, sql)?;
    }
    match database.prepare_cached("COMMIT").map_err(failure)?.raw_execute() {
        Ok(_) => Ok(true),
        // After a failed sync the log may or may not hold the transaction.
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::SystemIoFailure) => {
            Err(Error::wrap(ErrorKind::CommitUnknown, error))
        }
        Err(error) => Err(failure(error)),
    }
}

/// Whether a write deletes all of a table's rows, as a flush often does.
fn empties(database: &rusqlite::Connection, write: &Write) -> Result<bool> {
    Ok(match (write.action, &write.fields[..], &write.values[..]) {
        (Action::Delete, [field], [Param::Int(last)]) if field.role == Role::AtMost => {
            let (table, column) = (quote(&write.table), quote(&field.name));
            let spared = format!("SELECT 1 FROM {SCHEMA}.{table} WHERE {column} > ?1 OR {column} IS NULL");
            !database.prepare_cached(&spared).map_err(failure)?.exists([last]).map_err(failure)?
        }
        _ => false,
    })
}

fn apply(database: &rusqlite::Connection, write: &Write, sql: &str) -> Result<()> {
    if empties(database, write)? {
        // Without a condition SQLite frees whole pages, and does not take the rows out of the indexes one by one.
        return execute(database, &format!("DELETE FROM {SCHEMA}.{}", quote(&write.table)));
    }
    let mut statement = database.prepare_cached(sql).map_err(failure)?;
    for row in write.rows() {
        for (index, (param, field)) in row.iter().zip(write.fields.iter()).enumerate() {
            statement.raw_bind_parameter(index + 1, bindable(param, field.kind)).map_err(failure)?;
        }
        statement.raw_execute().map_err(failure)?;
    }
    Ok(())
}

fn bindable(param: &Param, kind: Kind) -> ToSqlOutput<'_> {
    ToSqlOutput::Borrowed(match param {
        Param::Null => ValueRef::Null,
        Param::Int(int) => ValueRef::Integer(*int),
        Param::Text(text) => ValueRef::Text(text.as_bytes()),
        Param::Blob(bytes) => ValueRef::Blob(bytes),
        // SQLite would turn NaN into NULL, so the format keeps floats as text.
        Param::Float(float) => {
            let ty = if kind == Kind::Real { LeafType::Float32 } else { LeafType::Float64 };
            return text::format(&Value::Float(*float), ty).into();
        }
    })
}

fn is_full(error: &rusqlite::Error) -> bool {
    let codes = [rusqlite::ffi::SQLITE_FULL, rusqlite::ffi::SQLITE_IOERR_SHMSIZE];
    error.sqlite_error().is_some_and(|error| codes.contains(&error.extended_code))
}

/// No `From`, which would make the driver's version a part of the public API.
fn failure(error: rusqlite::Error) -> Error {
    let kind = match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => return error!(Invalid, "{NOT_SQLITE}"),
        Some(ErrorCode::DatabaseBusy) => return Error::blocked(),
        _ if is_full(&error) => return error!(Unavailable, "{FULL}"),
        Some(ErrorCode::TooBig | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => ErrorKind::Invalid,
        // A general error means a missing table or column: our statements are fixed.
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::ConstraintViolation | ErrorCode::Unknown) | None => {
            ErrorKind::Corrupt
        }
        Some(_) => ErrorKind::Unavailable,
    };
    match error {
        rusqlite::Error::SqlInputError { msg, .. } => Error::new(kind, msg),
        other => Error::new(kind, other.to_string()),
    }
}
