//! Rows that do not fit their table: as an error, or in a file beside the import.

use std::sync::Arc;

use tokio::io::AsyncReadExt;

use super::encode::quoted;
use super::row::{Fault, shown};
use super::survey::Survey;
use crate::engine::Engine;
use crate::error::{Error, Result, bail, error};
use crate::storage::{Output, local_path, resolved};

/// A row that does not fit.
pub struct Reject {
    pub file: String,
    /// For Parquet, the row's number.
    pub line: u64,
    pub fault: Fault,
    /// As a text file has it.
    pub raw: Option<String>,
}

impl From<Reject> for Error {
    fn from(Reject { file, line, fault, raw }: Reject) -> Self {
        let place = format!("{file}, {} {line}", if raw.is_some() { "line" } else { "row" });
        let error = match fault.cell {
            Some((column, value)) => error!(Invalid, "{place}, column {column:?}: {} {}", shown(&value), fault.reason),
            None => error!(Invalid, "{place}: {}", fault.reason),
        };
        error.coded(fault.sqlstate)
    }
}

/// A CSV file of them that is being written.
pub struct Rejects {
    output: Output,
    count: u64,
}

impl Rejects {
    const HEADER: &[u8] = b"file,line,column,value,reason,row\n";

    pub async fn begin(engine: &Engine, file: &str, survey: &Arc<Survey>) -> Result<Self> {
        let (path, survey) = (local_path(file)?, survey.clone());
        let is_named = survey.files.iter().any(|read| read.input.name == file);
        let is_input = move || {
            path.is_some_and(|path| {
                survey
                    .files
                    .iter()
                    .filter_map(|read| read.input.on_disk())
                    .any(|read| resolved(read) == resolved(&path))
            })
        };
        if is_named || tokio::task::spawn_blocking(is_input).await? {
            bail!(Invalid, "the rejects would replace {file}, which is being imported");
        }
        let mut output = engine.begin_output(file).await?;
        if let Some(path) = local_path(file)?
            && let Ok(older) = tokio::fs::File::open(path).await
        {
            let mut start = Vec::new();
            older.take(Self::HEADER.len() as u64).read_to_end(&mut start).await.map_err(super::input::unreadable)?;
            if !Self::HEADER.starts_with(&start) {
                bail!(Invalid, "the rejects would replace {file}, which is not an earlier file of rejects");
            }
        }
        output.put(Self::HEADER.to_vec()).await?;
        Ok(Self { output, count: 0 })
    }

    pub async fn add(&mut self, Reject { file, line, fault, raw }: Reject) -> Result<()> {
        let (column, value) = fault.cell.unzip();
        let fields = [Some(file), Some(line.to_string()), column, value, Some(fault.reason), raw];
        let fields = fields.each_ref().map(|field| field.as_deref().map(|text| quoted(text, b',')).unwrap_or_default());
        self.count += 1;
        self.output.put((fields.join(",") + "\n").into_bytes()).await
    }

    /// Makes the file durable, and gives the number of its rows.
    pub async fn finish(self) -> Result<u64> {
        self.output.finish().await.map(|()| self.count)
    }
}
