//! Lakes to test on, and ways to look at them.

mod clock;
pub mod duckdb;
pub mod process;
#[cfg(feature = "postgres")]
pub mod proxy;
mod seed;
pub mod store;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rowlake::arrow::array::{Array, ArrayRef, Int64Array, RecordBatch};
use rowlake::arrow::util::display::{ArrayFormatter, FormatOptions};
use rowlake::datafusion::dataframe::DataFrame;
use rowlake::{Error, ErrorKind, Lake, LakeBuilder, Session};

pub use clock::TestClock;
pub use seed::{Seed, runner, seeds};

/// Makes each `async fn name(place: Place)` a test on SQLite and on PostgreSQL.
macro_rules! on_both {
    (#[$sqlite:meta] $($name:ident),+ $(,)?) => {$(
        mod $name {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[$sqlite]
            async fn sqlite() {
                super::$name($crate::support::Place::sqlite()).await;
            }

            #[cfg(feature = "postgres")]
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs PostgreSQL: use tests/run"]
            async fn postgres() {
                super::$name($crate::support::Place::postgres()).await;
            }
        }
    )+};
    ($($name:ident),+ $(,)?) => {
        on_both!(#[cfg(test)] $($name),+);
    };
}

/// Somewhere for one lake: a folder, and a SQLite file in it or a PostgreSQL schema.
pub struct Place {
    pub folder: tempfile::TempDir,
    pub catalog: String,
    /// The server's URL and the schema.
    pub postgres: Option<(String, String)>,
    /// The data path, if it is not in the folder.
    url: Option<String>,
}

/// How the name of a file begins that a lake may have written.
pub const ORPHAN: &str = "ducklake-0192f0c1-7a00-7000-8000-000000000000";

pub const MARK: &str = "rowlake-owner";

pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run this test through tests/run"))
}

impl Place {
    pub fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            catalog: folder.path().join("lake.sqlite").to_str().unwrap().to_owned(),
            folder,
            postgres: None,
            url: None,
        }
    }

    #[cfg(feature = "postgres")]
    pub fn postgres() -> Self {
        Self::on_server(variable("ROWLAKE_TEST_POSTGRES"))
    }

    #[cfg(feature = "postgres")]
    pub fn on_server(url: String) -> Self {
        let schema = format!("test_{}", uuid::Uuid::new_v4().simple());
        let catalog = format!("{url}{}schema={schema}", if url.contains('?') { '&' } else { '?' });
        Self { folder: tempfile::tempdir().unwrap(), catalog, postgres: Some((url, schema)), url: None }
    }

    /// A new place on the same kind of catalog.
    pub fn another(&self) -> Self {
        #[cfg(feature = "postgres")]
        if self.postgres.is_some() {
            return Self::postgres();
        }
        Self::sqlite()
    }

    /// A place whose catalog has the same rows as this one's, and the same data path.
    pub async fn copy_of_catalog(&self) -> Self {
        let copy = Self { url: Some(self.data_path().display().to_string()), ..self.another() };
        copy.take_rows_of(self).await;
        copy
    }

    /// Replaces the catalog's rows with another's, under any open handle, as a restore or a failover does.
    pub async fn take_rows_of(&self, other: &Self) {
        let Some(((_, schema), (_, theirs))) = self.postgres.as_ref().zip(other.postgres.as_ref()) else {
            let (mut script, tables) = (
                format!("ATTACH '{}' AS other; BEGIN IMMEDIATE;", other.catalog),
                "FROM sqlite_master WHERE type = 'table'",
            );
            for table in self.raw(&format!("SELECT name {tables}")).await {
                script += &format!("DROP TABLE main.{table};");
            }
            script += &(other.raw("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL").await.join(";") + ";");
            for table in other.raw(&format!("SELECT name {tables}")).await {
                script += &format!("INSERT INTO main.{table} SELECT * FROM other.{table};");
            }
            return drop(self.raw(&(script + "COMMIT")).await);
        };
        let mut script = format!("CREATE SCHEMA IF NOT EXISTS {schema};");
        let tables = |schema: &str| format!("SELECT tablename::text FROM pg_tables WHERE schemaname = '{schema}'");
        for table in self.raw(&tables(schema)).await {
            script += &format!("DROP TABLE {schema}.{table};");
        }
        for table in other.raw(&tables(theirs)).await {
            script += &format!(
                "CREATE TABLE {schema}.{table} (LIKE {theirs}.{table} INCLUDING ALL); INSERT INTO {schema}.{table} SELECT * FROM {theirs}.{table};"
            );
        }
        self.raw(&script).await;
    }

    /// Frees the schema too, for a test that goes through thousands.
    pub async fn discard(&self) {
        if let Some((_, schema)) = &self.postgres {
            self.raw(&format!("DROP SCHEMA IF EXISTS {schema} CASCADE")).await;
        }
    }

    /// With its files in the test bucket.
    #[cfg(all(feature = "s3", feature = "cli"))]
    pub fn on_s3(self) -> Self {
        Self { url: Some(format!("{}/{}/lake", variable("ROWLAKE_TEST_S3"), uuid::Uuid::new_v4())), ..self }
    }

    pub fn data_path(&self) -> PathBuf {
        self.url.as_ref().map_or_else(|| self.folder.path().join("lake.sqlite.files"), PathBuf::from)
    }

    pub fn builder(&self) -> LakeBuilder {
        Lake::builder(&self.catalog).with_data_path(self.data_path())
    }

    /// Each call gives a handle with a cache and a committer of its own, as another process has.
    pub async fn open(&self) -> Lake {
        self.builder().open().await.unwrap()
    }

    /// Opens the lake and runs some SQL on it.
    pub async fn with(&self, sql: &str) -> Lake {
        let lake = self.open().await;
        lake.run(sql).await;
        lake
    }

    /// Every object under the data path, oldest first within a table.
    pub fn objects(&self) -> Vec<PathBuf> {
        files_under(&self.data_path())
    }

    /// Fails unless the files under the data path are as many as the catalog names.
    pub async fn assert_no_orphans(&self) {
        let tables = ["data_file", "delete_file", "files_scheduled_for_deletion"];
        let named =
            self.raw(&tables.map(|table| format!("SELECT path FROM ducklake_{table}")).join(" UNION ALL ")).await;
        assert_eq!(named.len(), self.objects().len(), "{named:#?} are named, and there are {:#?}", self.objects());
    }

    /// Runs SQL on the catalog database itself, and returns the first column of its rows as text.
    pub async fn raw(&self, sql: &str) -> Vec<String> {
        self.try_raw(sql).await.unwrap()
    }

    pub async fn try_raw(&self, sql: &str) -> Result<Vec<String>, Box<dyn std::error::Error>> {
        #[cfg(feature = "postgres")]
        if let Some((url, schema)) = &self.postgres {
            use sqlx::{Connection, Row};
            // PgBouncer refuses the driver's own choice.
            let options = url.parse::<sqlx::postgres::PgConnectOptions>()?.extra_float_digits(None);
            let mut client = sqlx::PgConnection::connect_with(&options).await?;
            let script = sqlx::AssertSqlSafe(format!("SET search_path TO {schema}; {sql}"));
            let rows = sqlx::raw_sql(script).fetch_all(&mut client).await?;
            return Ok(rows
                .iter()
                .map(|row| row.get_unchecked::<Option<String>, _>(0).unwrap_or("NULL".into()))
                .collect());
        }
        let database = rusqlite::Connection::open(&self.catalog)?;
        if !sql.starts_with("SELECT") {
            database.execute_batch(sql)?;
            return Ok(Vec::new());
        }
        let text = |row: &rusqlite::Row<'_>| match row.get(0)? {
            rusqlite::types::Value::Integer(int) => Ok(int.to_string()),
            rusqlite::types::Value::Text(text) => Ok(text),
            _ => Ok("NULL".to_owned()),
        };
        Ok(database.prepare(sql)?.query_map([], text)?.collect::<Result<_, _>>()?)
    }
}

/// The mark of a data path is left out.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.retain(|file| !file.ends_with(MARK));
    files.sort();
    files
}

pub fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy_folder(&entry.path(), &to.join(entry.file_name())),
            false => drop(std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

/// Changes one bit in the middle of a file's first page.
pub fn rot(file: &Path) {
    let mut bytes = std::fs::read(file).unwrap();
    bytes[40] ^= 1;
    std::fs::write(file, bytes).unwrap();
}

/// The cells of a result as text.
pub async fn cells(frame: DataFrame) -> rowlake::Result<Vec<Vec<String>>> {
    let mut rows = Vec::new();
    for batch in frame.collect().await? {
        let options = FormatOptions::new().with_null("NULL");
        let cell = |column: &ArrayRef, row| {
            let text = ArrayFormatter::try_new(column as &dyn Array, &options).unwrap().value(row).to_string();
            if text.is_empty() { "(empty)".to_owned() } else { text }
        };
        rows.extend((0..batch.num_rows()).map(|row| batch.columns().iter().map(|column| cell(column, row)).collect()));
    }
    Ok(rows)
}

/// Each row of a result as its cells with spaces between.
pub async fn lines(frame: DataFrame) -> rowlake::Result<Vec<String>> {
    Ok(cells(frame).await?.iter().map(|row| row.join(" ")).collect())
}

/// Running SQL where success or failure is what the test expects.
pub trait Sql: Sized {
    async fn attempt(self, sql: &str) -> rowlake::Result<Vec<String>>;

    async fn run(self, sql: &str) -> Vec<String> {
        self.attempt(sql).await.unwrap_or_else(|error| panic!("{sql}: {error:?}"))
    }

    /// The one row of a result.
    async fn one(self, sql: &str) -> String {
        let [row] = self.run(sql).await.try_into().unwrap_or_else(|rows| panic!("{sql} gave {rows:?}"));
        row
    }

    async fn fails(self, sql: &str, kind: ErrorKind, naming: &str) {
        assert_error(self.attempt(sql).await, kind, naming);
    }
}

impl Sql for &mut Session {
    async fn attempt(self, sql: &str) -> rowlake::Result<Vec<String>> {
        lines(self.sql(sql).await?).await
    }
}

impl Sql for &Lake {
    async fn attempt(self, sql: &str) -> rowlake::Result<Vec<String>> {
        self.session().attempt(sql).await
    }
}

impl Sql for &rowlake::datafusion::prelude::SessionContext {
    async fn attempt(self, sql: &str) -> rowlake::Result<Vec<String>> {
        lines(self.sql(sql).await?).await
    }
}

#[track_caller]
pub fn assert_error<T: std::fmt::Debug>(result: Result<T, Error>, kind: ErrorKind, naming: &str) -> Error {
    let error = result.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(naming),
        "wanted {kind:?} naming {naming}, got {error:?}"
    );
    error
}

/// A batch with the one column `id`.
pub fn ids(ids: impl IntoIterator<Item = i64>) -> RecordBatch {
    RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from_iter_values(ids)) as ArrayRef)]).unwrap()
}

/// Waits for something that background work will bring about.
pub async fn eventually(what: &str, mut happened: impl AsyncFnMut() -> bool) {
    for _ in 0..6000 {
        if happened().await {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    panic!("never happened: {what}");
}

/// How many of a table's files a query reads, as in `1 of 12`.
pub async fn files_kept(lake: impl Sql, query: &str) -> String {
    let plan = lake.run(&format!("EXPLAIN {query}")).await.concat();
    let (_, rest) = plan.split_once("files_kept=").unwrap_or_else(|| panic!("no files are scanned in {plan}"));
    rest.chars().take_while(|c| c.is_ascii_digit() || " of".contains(*c)).collect::<String>().trim().to_owned()
}

/// Fails unless a deep check finds no fault.
pub async fn assert_sound(lake: &Lake) {
    let faults = lake.verify(true).await.unwrap();
    assert!(faults.is_empty(), "{faults:#?}");
}
