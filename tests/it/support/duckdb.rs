//! A real DuckDB in another process, attached to a test's lake.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use super::{Place, variable};

pub struct DuckDb {
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl DuckDb {
    /// Attaches the lake as `lake`, creating it if there is none, and makes it the default.
    pub fn attach(place: &Place) -> Self {
        Self::attach_with(place, "")
    }

    pub fn attach_with(place: &Place, options: &str) -> Self {
        Self::attach_as(place, "lake", options)
    }

    pub fn attach_as(place: &Place, name: &str, options: &str) -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/duckdb_peer.py");
        let mut command = Command::new(variable("ROWLAKE_TEST_PYTHON"));
        let mut process = command.arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut duckdb = Self { replies: BufReader::new(process.stdout.take().unwrap()), process };
        let (catalog, schema) = match &place.postgres {
            Some((url, schema)) => (format!("postgres:{url}"), format!(", METADATA_SCHEMA '{schema}'")),
            None => (format!("sqlite:{}", place.catalog), String::new()),
        };
        let data_path = place.data_path();
        if data_path.starts_with("s3://") {
            let [key, secret, endpoint] =
                ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"].map(variable);
            duckdb.run(&format!(
        "CREATE SECRET (TYPE s3, KEY_ID '{key}', SECRET '{secret}', ENDPOINT '{}', URL_STYLE path, USE_SSL false)",
        endpoint.trim_start_matches("http://")
    ));
        }
        duckdb.run(&format!(
            "ATTACH 'ducklake:{catalog}' AS {name} (DATA_PATH '{}/'{schema}{options}); USE {name}",
            data_path.display()
        ));
        duckdb
    }

    pub fn attempt(&mut self, sql: &str) -> Result<Vec<String>, String> {
        writeln!(self.process.stdin.as_mut().unwrap(), "{}", serde_json::Value::from(sql)).unwrap();
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        let reply: serde_json::Value = serde_json::from_str(&line).unwrap();
        match reply["error"].as_str() {
            Some(error) => Err(error.to_owned()),
            None => Ok(serde_json::from_value(reply["rows"].clone()).unwrap()),
        }
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Vec<String> {
        match self.attempt(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("DuckDB failed on {sql}: {error}"),
        }
    }
}

impl Drop for DuckDb {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        let _ = self.process.wait();
    }
}
