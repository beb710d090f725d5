//! What the engine offers a cluster: scans and inserts as values, which a process without the catalog can run.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use datafusion::common::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::PhysicalExpr;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::commit::NewRows;
pub use crate::engine::functions::Function;
pub use crate::engine::functions::aggregates::Aggregate;
pub use crate::engine::optimizer::fixes::orders::Barrier;
pub use crate::engine::optimizer::physical::{RunBy, is_join};
pub use crate::engine::optimizer::rules::Physical;
pub use crate::engine::read::scan::portable::{PortableScan, bytes_scanned};
use crate::engine::stored::default_values;
use crate::engine::write::checks::{Check, Checks};
use crate::engine::write::destination::{Purpose, Site, TableWriter};
use crate::engine::{Memory, PlannedQuery, Transaction};
use crate::error::{Result, bail};
use crate::format::coerce::Coercion;
use crate::format::column::Column;
use crate::format::files::NewFile;
use crate::format::ids::ColumnId;
use crate::format::options::Options;
use crate::format::table::Table;
use crate::storage::{Staged, Storage, WriteSettings};

/// How many written files are looked for at once.
const LOOKUPS: usize = 32;

/// Other processes that write a query's rows.
pub trait Writers: Send + Sync {
    /// The files that hold each of the rows once. `None` if the query is not theirs to write.
    fn write<'a>(&'a self, job: FileJob, query: &'a PlannedQuery) -> BoxFuture<'a, Result<Option<Vec<NewFile>>>>;
}

/// The extension of a session's configuration that gives it writers.
pub struct WritesBy(pub Arc<dyn Writers>);

/// Making files of an insert's rows, with its expressions in the form `E`.
#[derive(Serialize, Deserialize)]
pub struct FileJob<E = Arc<dyn PhysicalExpr>> {
    pub table: Arc<Table>,
    options: Arc<Options>,
    /// The position in the table of each column of the rows.
    targets: Vec<usize>,
    /// Of the other columns, where they are expressions.
    defaults: BTreeMap<ColumnId, E>,
    /// Each with whether it descends, and whether NULL comes first.
    sort_keys: Vec<(E, (bool, bool))>,
    checks: Vec<Check<E>>,
}

impl<E> FileJob<E> {
    /// The same with its expressions in another form. They are over the table's bare columns.
    pub fn convert<F>(
        &self,
        convert: impl Fn(&E, &Schema) -> Result<F, DataFusionError>,
    ) -> Result<FileJob<F>, DataFusionError> {
        let columns = self.table.layout.bare().arrow.clone();
        let defaults = self.defaults.iter().map(|(column, expr)| Ok((*column, convert(expr, &columns)?)));
        let sort_keys = self.sort_keys.iter().map(|(expr, order)| Ok((convert(expr, &columns)?, *order)));
        let check = |check: &Check<E>| Ok(check.with(convert(&check.condition, &check.layout(&self.table).arrow)?));
        Ok(FileJob {
            table: self.table.clone(),
            checks: self.checks.iter().map(check).collect::<Result<_, DataFusionError>>()?,
            options: self.options.clone(),
            targets: self.targets.clone(),
            defaults: defaults.collect::<Result<_, DataFusionError>>()?,
            sort_keys: sort_keys.collect::<Result<_, DataFusionError>>()?,
        })
    }
}

impl FileJob {
    pub fn target_file_bytes(&self) -> Result<usize> {
        Ok(WriteSettings::of(&self.table, &self.options)?.file_bytes)
    }

    /// Leaves durable files that nothing names yet, or else none. An error of the rows is passed on as it is.
    pub async fn run(
        &self,
        storage: &Storage,
        memory: &Memory,
        mut rows: SendableRecordBatchStream,
    ) -> Result<Vec<NewFile>, DataFusionError> {
        let (table, staged) = (&*self.table, Staged::default());
        let site = Site { storage, memory, table, options: &self.options, staged: &staged };
        let sort_keys = self.sort_keys.iter().cloned();
        let sort_keys =
            sort_keys.map(|(key, (descending, nulls_first))| (key, SortOptions { descending, nulls_first }));
        let mut writer = TableWriter::new(site, table.layout.clone(), sort_keys.collect(), Purpose::Insert)?;
        let checks = Checks { table: self.table.clone(), each: self.checks.clone() };
        while let Some(batch) = rows.try_next().await? {
            let (given, count) = ((batch.columns(), &self.targets[..]), batch.num_rows());
            let default = |column: &Column| default_values(column, self.defaults.get(&column.id), count);
            let full = table.conform(given, count, Coercion::Assignment, default)?;
            if count > 0 {
                table.check_sizes(&full)?;
                checks.check(&full)?;
                writer.write(full).await?;
            }
        }
        let files = writer.finish().await?.files;
        staged.keep_all();
        Ok(files)
    }
}

impl Transaction {
    /// As [`Transaction::insert_query`]. `None` if the rows are to be written here.
    pub async fn insert_remotely(
        &mut self,
        table: &Arc<Table>,
        targets: &[usize],
        query: &PlannedQuery,
    ) -> Result<Option<u64>> {
        let Some(writers) = query.task.session_config().get_extension::<WritesBy>() else { return Ok(None) };
        self.check_rows_writable(table)?;
        self.respect_table_lock(table.id).await;
        let Some(files) = writers.0.write(self.file_job(table, targets)?, query).await? else { return Ok(None) };

        // An executor whose disk is not ours would otherwise take the rows with it.
        let Site { storage, staged, .. } = self.destination(table).site()?;
        let paths: Vec<_> = files.iter().map(|file| table.directory.join(&file.object.path)).collect();
        let found = stream::iter(paths.clone()).map(|path| async move { storage.stage(&path, staged).await });
        for (path, is_there) in paths.iter().zip(found.buffered(LOOKUPS).collect::<Vec<_>>().await) {
            if !is_there? {
                let path = storage.full_path(path);
                bail!(
                    Unavailable,
                    "an executor wrote {path}, which is not to be seen from here; all must share the data path"
                );
            }
        }
        let rows = files.into_iter().map(|file| NewRows::File(NewFile { layout: table.layout.clone(), ..file }, None));
        self.end_insert(table, rows.collect()).await.map(Some)
    }

    fn file_job(&self, table: &Table, targets: &[usize]) -> Result<FileJob> {
        let (mut defaults, nothing) = (BTreeMap::new(), Arc::new(Schema::empty()));
        for (position, column) in table.columns().iter().enumerate() {
            if let Some(sql) = column.default_expression().filter(|_| !targets.contains(&position)) {
                defaults
                    .insert(column.id, self.engine.compile(sql, &nothing).map_err(|error| table.blame(column, error))?);
            }
        }
        let sort_keys = self.destination(table).sort_keys(Purpose::Insert)?.into_iter();
        Ok(FileJob {
            table: self.engine.storage().located(table),
            options: self.view.options.clone(),
            targets: targets.to_vec(),
            checks: self.engine.checks(table)?.map(|checks| checks.each.clone()).unwrap_or_default(),
            defaults,
            sort_keys: sort_keys.map(|(key, order)| (key, (order.descending, order.nulls_first))).collect(),
        })
    }
}
