//! Loading files into a table.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use tokio::io::AsyncReadExt;
use tokio::sync::Mutex;

use super::convert::{Converted, Reject, Targets, convert};
use super::encode::quoted;
use super::input::{Input, Observer, Progress};
use super::options::Reading;
use super::survey::{File, Survey};
use crate::commit::Origin;
use crate::engine::{Engine, Matching, Start, Transaction};
use crate::error::{Error, Result, bail};
use crate::format::column::Column;
use crate::format::ids::SnapshotId;
use crate::format::names::TableName;
use crate::format::table::Table;
use crate::storage::{Upload, local_path, resolved};

/// How [`Lake::import`](crate::Lake::import) treats its files. By default it guesses all that it safely can.
#[derive(Clone, Default)]
#[must_use]
pub struct Import {
    reading: Reading,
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

pub async fn import(engine: &Engine, name: TableName, files: Vec<String>, options: &Import) -> Result<Imported> {
    engine.committer()?;
    let view = engine.view().await?;
    view.definitions.schema(&name.schema)?;
    let reading = positional(options.reading.clone(), view.definitions.table(&name).ok());
    drop(view);
    let inputs = Input::find(engine, &files, &reading).await?;
    let progress = Progress::new(2 * inputs.iter().map(|input| input.size).sum::<u64>(), options.observer.clone());
    let survey = Survey::of(inputs, reading, &progress).await?;
    let mut attempts = engine.attempts(Origin::Sql, Start::Probed);
    loop {
        let mut transaction = attempts.begin().await?;
        let work = import_in(&mut transaction, &name, &survey, options, &progress).await;
        if let Some(outcome) = attempts.settle(transaction, work).await {
            return outcome.map(|(imported, snapshot)| Imported { snapshot, ..imported });
        }
    }
}

/// Loads files into a table that exists, as a statement of a transaction.
pub async fn load(
    transaction: &mut Transaction,
    table: &Arc<Table>,
    inputs: Vec<Input>,
    reading: Reading,
) -> Result<u64> {
    let progress = Arc::default();
    let survey = Survey::of(inputs, positional(reading, Some(table)), &progress).await?;
    insert(transaction, table, &survey, progress, None).await
}

/// Without a header, a file has the table's columns.
fn positional(mut reading: Reading, table: Option<&Arc<Table>>) -> Reading {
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
    let mut rejected = 0;
    if let Some(rejects) = rejects.and_then(Arc::into_inner) {
        // What is not committed must be safe first.
        let Rejects { upload, count } = rejects.into_inner();
        rejected = upload.finish().await.map(|()| count)?;
    }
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

fn targets(survey: &Survey, file: &File, table: &Table) -> Result<Targets> {
    let target = |field: &super::survey::Field| {
        let Some(name) = &field.name else { return Ok(None) };
        let column = find(table, name).map_err(|error| match survey.reading.is_sql {
            true => error,
            false => error.clone().reworded(format!("{error} (--new-columns adds it, and --skip passes over a title)")),
        })?;
        Ok(Some((column.clone(), survey.spelling(field, &column.ty)?)))
    };
    let targets: Targets = file.fields.iter().map(target).collect::<Result<_>>()?;
    table.find_columns(targets.iter().flatten().map(|(column, _)| column.name.as_str())).map(|_| targets)
}

async fn insert(
    transaction: &mut Transaction,
    table: &Arc<Table>,
    survey: &Arc<Survey>,
    progress: Arc<Progress>,
    rejects: Option<Arc<Mutex<Rejects>>>,
) -> Result<u64> {
    let of_file = |file: &File| targets(survey, file, table).map_err(|error| file.input.blame(error));
    let targets = survey.files.iter().map(of_file).collect::<Result<_>>()?;
    let batches = convert(&transaction.engine, survey, Arc::new(targets), progress).try_filter_map(move |next| {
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

struct Rejects {
    upload: Upload,
    count: u64,
}

impl Rejects {
    const HEADER: &[u8] = b"file,line,column,value,reason,row\n";

    async fn begin(engine: &Engine, file: &str, survey: &Arc<Survey>) -> Result<Self> {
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
        let mut upload = engine.begin_upload(file).await?;
        if let Some(path) = local_path(file)?
            && let Ok(older) = tokio::fs::File::open(path).await
        {
            let mut start = Vec::new();
            older.take(Self::HEADER.len() as u64).read_to_end(&mut start).await.map_err(super::input::unreadable)?;
            if !Self::HEADER.starts_with(&start) {
                bail!(Invalid, "the rejects would replace {file}, which is not an earlier file of rejects");
            }
        }
        upload.put(Self::HEADER.to_vec()).await?;
        Ok(Self { upload, count: 0 })
    }

    async fn add(&mut self, Reject { file, line, fault, raw }: Reject) -> Result<()> {
        let (column, value) = fault.cell.unzip();
        let fields = [Some(file), Some(line.to_string()), column, value, Some(fault.reason), raw];
        let fields = fields.each_ref().map(|field| field.as_deref().map(|text| quoted(text, b',')).unwrap_or_default());
        self.count += 1;
        self.upload.put((fields.join(",") + "\n").into_bytes()).await
    }
}
