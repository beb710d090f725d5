//! Reading a table at a snapshot: its files that pruning leaves, and its inlined rows.
//!
//! A [`Scan`] holds the table's state. [`prune`] and [`partitions`] drop the files that cannot match the filters. The rest go to
//! DataFusion's Parquet reader inside a [`source`], which finds columns by field id ([`mapping`]) and hides deleted rows
//! ([`mask`]). Columns that are read again are kept decoded ([`cached`]). The plan is the union of that and the inlined rows' batches.

mod bounds;
mod cached;
mod chunks;
mod file;
mod hidden;
mod lineage;
mod mapping;
mod mask;
mod opening;
mod pages;
mod partitions;
pub mod paths;
#[cfg(feature = "cluster")]
pub mod portable;
mod prunable;
mod prune;
mod sieve;
mod source;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{DFSchema, Result, Statistics};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::{FileGroup, FileSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, lit};
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use roaring::RoaringTreemap;

use crate::engine::Engine;
use crate::error::{Error, error};
use crate::format::batches;
use crate::format::files::DataFile;
use crate::format::ids::{FileId, SnapshotId};
use crate::format::inlined::InlinedRows;
use crate::format::table::Table;
use crate::state::TableState;
pub use lineage::{Output, RowLocation, places};
pub use pages::{files_of, with_pruning};
pub use partitions::misplaced;
pub use prune::pruning_predicate;
pub use source::only_extremes;

use file::{ScanFile, Wanted};
use paths::PathColumn;
use prune::Pruned;
use source::{Facts, LakeSource};

/// Rows of one table, in the columns that it has at some snapshot.
#[derive(Clone)]
pub struct Scan {
    pub engine: Engine,
    pub table: Arc<Table>,
    pub data: Arc<TableState>,
    pub snapshot: SnapshotId,
    pub rows: ScanRows,
    /// The last of the table's columns, if they are parts of its others.
    pub paths: Arc<[PathColumn]>,
    /// Whether it is a query's, which may be asked again. Maintenance and checks go to the files themselves.
    pub is_repeatable: bool,
}

/// Which rows a scan reads.
#[derive(Clone)]
pub enum ScanRows {
    /// Those that the snapshot sees.
    Visible,
    /// Those that it sees in files from this id on.
    VisibleInFilesFrom(FileId),
    /// Those that it sees in these files, and perhaps the inlined ones. Where a file has positions, it is known
    /// to see those, and only they are read.
    Narrowed {
        files: BTreeMap<FileId, Option<Arc<RoaringTreemap>>>,
        has_inlined: bool,
        /// A filter on the column in which a file stores its rows' ids, to skip pages by.
        stored_ids: Option<Arc<Expr>>,
    },
    /// Exactly these, whoever sees them. A file without positions is read whole.
    Chosen { files: BTreeMap<FileId, Option<Arc<RoaringTreemap>>>, inlined: Vec<InlinedRows> },
}

impl ScanRows {
    pub fn none() -> Self {
        ScanRows::Chosen { files: BTreeMap::new(), inlined: Vec::new() }
    }

    /// These positions of a file, or all of them, whoever sees them.
    pub fn of_file(file: FileId, positions: Option<RoaringTreemap>) -> Self {
        ScanRows::Chosen { files: BTreeMap::from([(file, positions.map(Arc::new))]), inlined: Vec::new() }
    }

    pub fn in_files(files: impl IntoIterator<Item = (FileId, Option<Arc<RoaringTreemap>>)>) -> Self {
        ScanRows::Narrowed { files: files.into_iter().collect(), has_inlined: false, stored_ids: None }
    }

    /// The positions to read in a file, or all of them. `None` leaves that to what the snapshot sees.
    fn chosen_in(&self, file: FileId) -> Option<Option<&Arc<RoaringTreemap>>> {
        match self {
            ScanRows::Chosen { files, .. } => files.get(&file).map(Option::as_ref),
            ScanRows::Narrowed { files, .. } => files.get(&file)?.as_ref().map(Some),
            _ => None,
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, ScanRows::Chosen { files, inlined } if files.is_empty() && inlined.is_empty())
    }
}

impl Scan {
    /// How many rows are chosen.
    pub fn chosen_count(&self, rows: &ScanRows) -> u64 {
        let ScanRows::Chosen { files, inlined } = rows else { return 0 };
        let in_file = |(id, chosen): (&FileId, &Option<Arc<RoaringTreemap>>)| {
            chosen.as_ref().map(|chosen| chosen.len()).or_else(|| Some(self.data.file(*id)?.record_count))
        };
        files.iter().filter_map(in_file).chain(inlined.iter().map(|rows| rows.len() as u64)).sum()
    }

    pub fn new(engine: &Engine, table: &Arc<Table>, data: Arc<TableState>, snapshot: SnapshotId) -> Self {
        Self {
            engine: engine.clone(),
            table: table.clone(),
            data,
            snapshot,
            rows: ScanRows::Visible,
            paths: Arc::default(),
            is_repeatable: false,
        }
    }

    /// Another part of the same table.
    pub fn of(&self, rows: ScanRows) -> Self {
        Self {
            engine: self.engine.clone(),
            table: self.table.clone(),
            data: self.data.clone(),
            snapshot: self.snapshot,
            rows,
            paths: self.paths.clone(),
            is_repeatable: false,
        }
    }

    /// Reads the rows outside any query. Filters only prune.
    pub async fn read(self, outputs: &[Output], filters: &[Expr]) -> Result<SendableRecordBatchStream, Error> {
        let session = crate::engine::plain_state();
        Ok(execute_stream(self.plan(session, outputs, filters, None).await?, session.task_ctx())?)
    }

    /// As [`Scan::read`], and the filters, which are on the outputs, prune row groups and pages too.
    pub async fn read_pages(self, outputs: &[Output], filters: &[Expr]) -> Result<SendableRecordBatchStream, Error> {
        let session = crate::engine::plain_state();
        let rows = self.plan(session, outputs, filters, None).await?;
        let test = conjunction(filters.to_vec()).unwrap_or(lit(true));
        let test = session.create_physical_expr(test, &DFSchema::try_from(rows.schema())?)?;
        Ok(execute_stream(with_pruning(rows, &test, session)?, session.task_ctx())?)
    }

    /// As [`Scan::read`], one file after the other and in small batches.
    pub async fn read_in_order(self, outputs: &[Output]) -> Result<SendableRecordBatchStream, Error> {
        static ORDERED: LazyLock<SessionState> = LazyLock::new(|| {
            SessionStateBuilder::new()
                .with_config(SessionConfig::new().with_target_partitions(1).with_batch_size(1024))
                .build()
        });
        Ok(execute_stream(self.plan(&*ORDERED, outputs, &[], None).await?, ORDERED.task_ctx())?)
    }

    /// The files in which a row may match the filters.
    pub async fn files_matching(&self, filters: &[Expr]) -> Result<Vec<&DataFile>, Error> {
        Ok(prune::prune(self, crate::engine::plain_state(), filters).await?.files)
    }

    pub async fn plan(
        self,
        session: &dyn Session,
        outputs: &[Output],
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scan = Arc::new(self);
        let schema = Output::schema(&scan.table, outputs);
        let inlined = scan.inlined_batches(&schema, outputs)?;
        let pruned = prune::prune(&scan, session, filters).await?;
        let counters = scan.engine.state().counters();
        counters.files_read.add(pruned.files.len());
        counters.files_pruned.add(pruned.total - pruned.files.len());
        let mut parts = Vec::new();
        if pruned.total > 0 {
            parts.push(scan.plan_files(session, pruned, outputs, limit).await?);
        }
        if !inlined.is_empty() || parts.is_empty() {
            parts.push(MemorySourceConfig::try_new_exec(&[inlined], schema, None)?);
        }
        UnionExec::try_new(parts)
    }

    /// The path that a column of the table is, if it is one.
    fn path(&self, column: usize) -> Option<&PathColumn> {
        self.paths.get((column + self.paths.len()).checked_sub(self.table.columns().len())?)
    }

    fn reads(&self, file: &DataFile) -> bool {
        match &self.rows {
            ScanRows::Visible | ScanRows::Narrowed { .. } => self.data.sees(file, self.snapshot),
            ScanRows::VisibleInFilesFrom(first) => file.id >= *first && self.data.sees(file, self.snapshot),
            ScanRows::Chosen { files, .. } => files.contains_key(&file.id),
        }
    }

    fn inlined_batches(&self, schema: &SchemaRef, outputs: &[Output]) -> Result<Vec<RecordBatch>, Error> {
        let parts: Vec<_> = match &self.rows {
            ScanRows::Visible | ScanRows::Narrowed { has_inlined: true, .. } => {
                self.data.inlined_at(self.snapshot).collect()
            }
            ScanRows::VisibleInFilesFrom(_) | ScanRows::Narrowed { .. } => Vec::new(),
            ScanRows::Chosen { inlined, .. } => inlined.iter().map(|rows| (rows, None)).collect(),
        };
        let mut batches = Vec::with_capacity(parts.len());
        for (rows, mask) in parts {
            let count = mask.as_ref().map_or(rows.len(), BooleanArray::true_count);
            let column = |output: &Output| {
                let values = match output.column().and_then(|column| self.path(column)) {
                    Some(path) => path.of_whole(Output::Column(path.whole).of_inlined(&self.table, rows)?)?,
                    None => output.of_inlined(&self.table, rows)?,
                };
                Ok(mask.iter().try_fold(values, |values, mask| arrow::compute::filter(&values, mask))?)
            };
            if count > 0 {
                let columns = outputs.iter().map(column).collect::<Result<_, Error>>()?;
                batches.push(batches::new(schema.clone(), columns, count)?);
            }
        }
        Ok(batches)
    }

    async fn plan_files(
        self: &Arc<Self>,
        session: &dyn Session,
        pruned: Pruned<'_>,
        outputs: &[Output],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // Most scans want only the table's columns, and are spared the others' cost for each file.
        let plain: Option<Vec<usize>> = outputs.iter().map(Output::column).collect();
        let facts = Facts {
            table: self.table.clone(),
            snapshot: self.snapshot,
            has_lineage: plain.is_none(),
            is_filtered: pruned.is_filtered,
            files_kept: pruned.files.len(),
            files_total: pruned.total,
            nan_columns: pruned.nan_columns,
            paths: self.paths.clone(),
            path_predicate: pruned.path_predicate,
            rows_to_keep: (self.is_repeatable && plain.is_some())
                .then(|| self.data.files_at(self.snapshot).map(|file| file.record_count).fold(0, u64::saturating_add)),
        };
        let storage = self.engine.storage();
        let describe = |file: &&DataFile| {
            let address = storage.data_reader(&self.table.directory, file)?.address;
            let file = ScanFile { file: DataFile::clone(file), wanted: self.wanted(file) };
            Ok(file.for_planning(address.path, facts.has_lineage.then_some(&*address.full)))
        };
        let files = pruned.files.iter().map(describe).collect::<Result<Vec<_>>>()?;
        let mut groups = FileGroup::new(files).split_files(session.config().target_partitions());
        if groups.is_empty() {
            groups.push(FileGroup::default());
        }
        let source = LakeSource::new(facts, storage, session.default_table_options().parquet, session.config());
        let mut source: Arc<dyn FileSource> = Arc::new(source.holding(self.clone()));
        let mut statistics = Statistics::new_unknown(source.table_schema().table_schema());
        statistics.num_rows = self.count(&pruned.files, outputs.is_empty()).await?;
        statistics.total_byte_size =
            Precision::Inexact(pruned.files.iter().map(|file| file.object.size as usize).sum());
        if plain.is_none() {
            if let ScanRows::Narrowed { stored_ids: Some(filter), .. } = &self.rows {
                let columns = DFSchema::try_from(source.table_schema().table_schema().clone())?;
                let filter = session.create_physical_expr(Expr::clone(filter), &columns)?;
                source =
                    source.try_pushdown_filters(vec![filter], session.config_options())?.updated_node.unwrap_or(source);
            }
            let projection = lineage::projection(session, &self.table, source.table_schema(), outputs)?;
            source = source
                .try_pushdown_projection(&projection)?
                .ok_or_else(|| error!(Internal, "the scan takes no projection"))?;
        }
        let config = source::config(source, groups)
            .with_statistics(statistics)
            .with_projection_indices(plain)?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }

    fn wanted(&self, file: &DataFile) -> Wanted {
        if let Some(chosen) = self.rows.chosen_in(file.id) {
            return chosen.cloned().map_or(Wanted::All, Wanted::Only);
        }
        let deletes = self.deletes(file);
        let is_whole = deletes.unfiled.is_empty() && deletes.files.is_empty() && !file.reaches_past(self.snapshot);
        if is_whole { Wanted::All } else { Wanted::AllBut(deletes.into()) }
    }
}
