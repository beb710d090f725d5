//! Bare prepared SQL that makes the catalog writes of a one-row commit.
//!
//! It writes to a lake that Rowlake made, so it has the same tables, indexes and durability. It checks
//! nothing and converts nothing. On PostgreSQL it is a single statement, as ours is.

use sqlx::Connection;

use crate::Result;

/// What a commit of row `$1`, with the time `$2`, writes. Row 0 is there from the start, at snapshot 1.
const WRITES: [&str; 6] = [
    "INSERT INTO ducklake_snapshot VALUES ($1 + 1, $2::timestamptz, 1, 2, $1 + 1)",
    "INSERT INTO ducklake_snapshot_changes VALUES ($1 + 1, 'inlined_insert:1', NULL, NULL, NULL)",
    "INSERT INTO ducklake_inlined_data_1_1 VALUES ($1, $1 + 1, NULL, $1, 'click', 0.5)",
    "UPDATE ducklake_table_stats SET record_count = $1 + 1, next_row_id = $1 + 1 WHERE table_id = 1",
    "UPDATE ducklake_table_column_stats SET max_value = CAST($1 AS VARCHAR) WHERE table_id = 1 AND column_id = 1",
    "UPDATE rowlake_committer SET attempt = $1 WHERE committer_id = 'floor'",
];

pub enum Floor {
    Sqlite(Box<rusqlite::Connection>, [String; 6]),
    Postgres(sqlx::PgConnection, String),
}

impl Floor {
    pub async fn open(catalog: &str, schema: Option<String>) -> Result<Self> {
        const RECORD: &str = "INSERT INTO rowlake_committer VALUES ('floor', 0, 0)";
        let Some(schema) = schema else {
            let database = rusqlite::Connection::open(catalog)?;
            database.execute_batch(&format!("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; {RECORD}"))?;
            return Ok(Self::Sqlite(
                database.into(),
                WRITES.map(|sql| sql.replace("::timestamptz", "").replace('$', "?")),
            ));
        };
        let mut client = sqlx::PgConnection::connect(catalog).await?;
        let settings = format!(
            "SET search_path TO {schema}; SET synchronous_commit = on; SET plan_cache_mode = force_generic_plan; {RECORD}"
        );
        sqlx::raw_sql(sqlx::AssertSqlSafe(settings)).execute(&mut client).await?;
        let parts: Vec<_> = WRITES.iter().enumerate().map(|(index, sql)| format!("w{index} AS ({sql})")).collect();
        Ok(Self::Postgres(client, format!("WITH {} SELECT 1", parts.join(", "))))
    }

    pub async fn commit(&mut self, id: i64) -> Result<()> {
        let now = chrono::Utc::now().naive_utc().to_string() + "+00";
        match self {
            Self::Sqlite(database, writes) => {
                database.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
                database.prepare_cached(&writes[0])?.execute((id, now))?;
                for write in &writes[1..] {
                    database.prepare_cached(write)?.execute([id])?;
                }
                database.prepare_cached("COMMIT")?.execute([])?;
            }
            Self::Postgres(client, sql) => {
                sqlx::query(sqlx::AssertSqlSafe(sql.as_str())).bind(id).bind(now).execute(client).await?;
            }
        }
        Ok(())
    }
}
