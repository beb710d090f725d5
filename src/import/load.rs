//! Loading files into a table.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use tokio::sync::Mutex;

use super::convert::{Converted, convert};
use super::input::{Input, Observer, Progress};
use super::options::ReadOptions;
use super::rejects::Rejects;
use super::survey::Survey;
use crate::commit::Origin;
use crate::engine::{Engine, Matching, Start, Transaction};
use crate::error::{Error, Result};
use crate::format::column::Column;
use crate::format::ids::SnapshotId;
use crate::format::names::TableName;
use crate::format::table::Table;

/// How [`Lake::import`](crate::Lake::import) treats its files. By default it guesses all that it safely can.
///
/// Errors and notes spell a setting as the command's flag: `--date-order dmy` is `with_option("date_order", "dmy")`.
#[derive(Clone, Default)]
#[must_use]
pub struct Import {
    reading: ReadOptions,
    rejects: Option<String>,
    new_columns: bool,
    observer: Option<Observer>,
}

impl Import {
    /// Settles something about the files, by the name that `read_csv` has for it, such as `delimiter` or `date_order`.
    pub fn with_option(mut self, name: &str, value: &str) -> Result<Self> {
        self.reading.set(name, value).map(|()| self)
    }

    /// Writes the rows that do not fit to this CSV file, and commits the others. By default one such row fails the import.
    pub fn with_rejects(self, file: impl Into<String>) -> Self {
        Self { rejects: Some(file.into()), ..self }
    }

    /// Whether to add the columns that the files have and the table lacks. By default such files are refused.
    pub fn with_new_columns(self, new_columns: bool) -> Self {
        Self { new_columns, ..self }
    }

    /// Is called often, on another thread, with the work done and the whole. Both count each byte twice.
    pub fn with_progress(self, observer: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { observer: Some(Arc::new(observer)), ..self }
    }
}

impl fmt::Debug for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Import").field("reading", &self.reading).field("rejects", &self.rejects).finish_non_exhaustive()
    }
}

/// What an import did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Imported {
    /// The snapshot that has the rows.
    pub snapshot: SnapshotId,
    /// The rows that were added.
    pub rows: u64,
    /// Those that went to the file of rejects.
    pub rejected: u64,
    /// The files that were read.
    pub files: u64,
    /// Whether the table is new.
    pub created: bool,
    /// What was guessed that may surprise, for people to read.
    pub notes: Vec<String>,
}

pub fn import<'a>(
    engine: &'a Engine,
    name: TableName,
    files: Vec<String>,
    options: &'a Import,
) -> BoxFuture<'a, Result<Imported>> {
    Box::pin(async move {
        engine.committer()?;
        let view = engine.view().await?;
        view.definitions.schema(&name.schema)?;
        let reading = positional(options.reading.clone(), view.definitions.table(&name).ok());
        drop(view);
        let inputs = Input::find(engine, &files, &reading).await?;
        let progress = Progress::new(2 * inputs.iter().map(|input| input.size).sum::<u64>(), options.observer.clone());
        let survey = Survey::of(inputs, reading, &progress).await?;
        let importing = engine.transact(Origin::Sql, Start::Probed, |attempt| {
            Box::pin(import_in(&mut attempt.transaction, &name, &survey, options, &progress))
        });
        importing.await.map(|(imported, snapshot)| Imported { snapshot, ..imported })
    })
}

/// Loads files into a table that exists, as a statement of a transaction.
pub async fn load(
    transaction: &mut Transaction,
    table: &Arc<Table>,
    inputs: Vec<Input>,
    reading: ReadOptions,
) -> Result<u64> {
    let progress = Arc::default();
    let survey = Survey::of(inputs, positional(reading, Some(table)), &progress).await?;
    insert(transaction, table, &survey, progress, None).await
}

/// Without a header, a file has the table's columns.
fn positional(mut reading: ReadOptions, table: Option<&Arc<Table>>) -> ReadOptions {
    if let (Some(table), true) =
        (table, reading.columns.is_empty() && (reading.header == Some(false) || reading.is_exact))
    {
        reading.columns = table.columns().iter().map(|column| column.name.clone()).collect();
    }
    reading
}

async fn import_in(
    transaction: &mut Transaction,
    name: &TableName,
    survey: &Arc<Survey>,
    options: &Import,
    progress: &Arc<Progress>,
) -> Result<Imported> {
    let definitions = transaction.view.definitions.clone();
    let existing = definitions.find(name).map(|_| definitions.table(name)).transpose()?;
    let mut new = if existing.is_none() || options.new_columns { survey.columns()? } else { Vec::new() };
    new.retain(|(column, _)| existing.is_none_or(|table| find(table, &column.name).is_err()));
    let (columns, remarks): (Vec<_>, Vec<_>) = new.into_iter().unzip();
    let table = match existing {
        None if columns.is_empty() => return Err(survey.lacks_columns()),
        None => transaction.create_table(name, columns)?,
        Some(table) => {
            let mut wider = Table::clone(table);
            columns.into_iter().try_for_each(|column| wider.add_column(&[], column))?;
            transaction.alter_table(table, wider)?
        }
    };
    let rejects = match &options.rejects {
        Some(file) => Some(Arc::new(Mutex::new(Rejects::begin(&transaction.engine, file, survey).await?))),
        None => None,
    };
    let rows = insert(transaction, &table, survey, progress.clone(), rejects.clone()).await?;
    // What is not committed must be safe first.
    let rejected = match rejects.and_then(Arc::into_inner) {
        Some(rejects) => rejects.into_inner().finish().await?,
        None => 0,
    };
    let notes = survey.notes().chain(remarks.into_iter().flatten()).collect();
    Ok(Imported {
        rows,
        rejected,
        files: survey.files.len() as u64,
        created: existing.is_none(),
        notes,
        ..Imported::default()
    })
}

/// The column that a header means. Failing its name in any case, it is the only one with the same letters and digits.
fn find<'a>(table: &'a Table, name: &str) -> Result<&'a Column> {
    let letters = |name: &str| name.to_lowercase().replace([' ', '_', '-'], "");
    table.find_column(name).map(|index| &table.columns()[index]).or_else(|error| {
        let wanted = letters(name);
        let mut alike = table.columns().iter().filter(|column| letters(&column.name) == wanted);
        alike.next().filter(|_| alike.next().is_none()).ok_or(error)
    })
}

/// The columns that a file's headers mean, none of them twice.
fn columns_named<'a>(table: &'a Table, names: Vec<&str>, reading: &ReadOptions) -> Result<Vec<&'a Column>> {
    let advised = |error: Error| match reading.is_sql {
        true => error,
        false => error.clone().reworded(format!("{error} (--new-columns adds it, and --skip passes over a title)")),
    };
    let columns: Vec<_> = names.into_iter().map(|name| find(table, name).map_err(advised)).collect::<Result<_>>()?;
    table.find_columns(columns.iter().map(|column| column.name.as_str())).map(|_| columns)
}

async fn insert(
    transaction: &mut Transaction,
    table: &Arc<Table>,
    survey: &Arc<Survey>,
    progress: Arc<Progress>,
    rejects: Option<Arc<Mutex<Rejects>>>,
) -> Result<u64> {
    let targets = survey.targets(|names| columns_named(table, names, &survey.reading))?;
    let batches = convert(&transaction.engine, survey, targets, progress).try_filter_map(move |next| {
        let rejects = rejects.clone();
        async move {
            match (next, rejects) {
                (Converted::Rows(rows), _) => Ok(Some(rows).filter(|rows| rows.num_rows() > 0)),
                (Converted::Reject(reject), Some(rejects)) => rejects.lock().await.add(*reject).await.map(|()| None),
                (Converted::Reject(reject), None) => Err(Error::from(*reject)),
            }
        }
    });
    // Each batch has its own file's columns.
    let batches: SendableRecordBatchStream =
        Box::pin(RecordBatchStreamAdapter::new(Arc::new(Schema::empty()), batches.map_err(DataFusionError::from)));
    transaction.insert(table, Matching::Names, batches.into()).await
}
