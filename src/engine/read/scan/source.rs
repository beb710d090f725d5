//! DataFusion's Parquet source, wrapped so that one place sees every file and every filter.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::config::{ConfigOptions, TableParquetOptions};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileOpener, FileScanConfig, FileScanConfigBuilder, FileSource, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_optimizer::pruning::PruningPredicate;
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, SortOrderPushdownResult};
use datafusion::prelude::SessionConfig;
use datafusion_datasource::TableSchema;
use datafusion_datasource::morsel::Morselizer;
use object_store::ObjectStore;
use parquet::file::metadata::ParquetMetaData;
use serde::{Deserialize, Serialize};

use super::cached::{self, CachedScan, Interest};
use super::mapping::FieldIdMapping;
use super::mask::{Deferred, inputs};
use super::opening::{LakeMorselizer, Readers};
use super::paths::PathColumn;
use super::prunable::is_safe_for_pruning;
use super::{Scan, lineage};
use crate::format::ids::SnapshotId;
use crate::format::layout::Layout;
use crate::format::mapping::NameMapping;
use crate::format::table::Table;
use crate::storage::Storage;

/// What planning has settled for all the files of a scan.
#[derive(Clone, Serialize, Deserialize)]
pub struct Facts {
    pub table: Arc<Table>,
    pub snapshot: SnapshotId,
    /// Whether more than the table's own columns is asked for.
    pub has_lineage: bool,
    /// Whether pages may be skipped.
    pub is_filtered: bool,
    pub files_kept: usize,
    pub files_total: usize,
    /// The float columns that may hold NaN in a kept file.
    pub nan_columns: HashSet<String>,
    pub paths: Arc<[PathColumn]>,
    /// It only saves work, so another process can do without it.
    #[serde(skip)]
    pub path_predicate: Option<Arc<PruningPredicate>>,
    /// The rows in all of the table's files, for a scan that may keep decoded columns and look for them.
    #[serde(skip)]
    pub rows_to_keep: Option<u64>,
}

#[derive(Clone)]
pub struct LakeSource {
    parquet: Arc<dyn FileSource>,
    /// As `parquet` was before anything was pushed into it.
    bare: Arc<ParquetSource>,
    batch_size: usize,
    pub(super) readers: Arc<Readers>,
    /// The columns that are looked for in each file.
    layout: Arc<Layout>,
    interest: Interest,
    _held: Option<Arc<Scan>>,
}

/// Each file brings its own reader, so the store that DataFusion looks up is never used.
pub fn config(source: Arc<dyn FileSource>, groups: Vec<FileGroup>) -> FileScanConfigBuilder {
    FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), source).with_file_groups(groups)
}

/// The scan for a query that wants only each column's least and greatest value. `None` unless it is a plain one of a lake's files.
pub fn only_extremes(node: &Arc<dyn ExecutionPlan>) -> Option<Arc<dyn ExecutionPlan>> {
    let scan = super::files_of(node).filter(|scan| scan.limit.is_none())?;
    let source = scan.file_source.downcast_ref::<LakeSource>().filter(|source| source.filter().is_none())?;
    source.projection()?.iter().all(|column| column.expr.is::<Column>()).then(|| {
        let mut scan = scan.clone();
        scan.file_source = Arc::new(LakeSource { interest: Interest::Extremes, ..source.clone() });
        DataSourceExec::from_data_source(scan) as _
    })
}

impl LakeSource {
    pub fn new(facts: Facts, storage: &Arc<Storage>, mut options: TableParquetOptions, config: &SessionConfig) -> Self {
        let own = &facts.table.layout;
        let (layout, schema) =
            if facts.has_lineage { lineage::stored(&facts.table) } else { (own.clone(), own.arrow.clone().into()) };
        let readers = Arc::new(Readers { facts, storage: storage.clone() });
        // As nanoseconds, Spark's timestamps past 2262 would wrap around.
        options.global.coerce_int96 = Some("us".to_owned());
        let parquet = ParquetSource::new(schema)
            .with_table_parquet_options(options)
            .with_parquet_file_reader_factory(readers.clone());
        let (bare, batch_size) = (Arc::new(parquet), config.batch_size());
        Self { parquet: bare.clone(), bare, batch_size, readers, layout, interest: Interest::All, _held: None }
    }

    /// Keeps the scan's state for as long as the plan lives, and with it this process's cleanup off its files.
    pub fn holding(self, scan: Arc<Scan>) -> Self {
        Self { _held: Some(scan), ..self }
    }

    fn around(&self, parquet: Arc<dyn FileSource>) -> Arc<dyn FileSource> {
        Arc::new(Self { parquet, ..self.clone() })
    }
}

/// Makes DataFusion's morselizers for one partition of a scan.
#[derive(Clone)]
pub struct Opener {
    source: LakeSource,
    store: Arc<dyn ObjectStore>,
    config: FileScanConfig,
    partition: usize,
    /// That of the one file that it is for, if it is known.
    footer: Option<Arc<ParquetMetaData>>,
}

impl Opener {
    pub fn for_file(&self, footer: Arc<ParquetMetaData>) -> Self {
        Self { footer: Some(footer), ..self.clone() }
    }

    /// For a file with this name mapping and path, or else for files with field ids. An adapter is not
    /// told which file it is for, so each file with a mapping needs one of its own.
    pub fn plain(&self, by_name: Option<(Arc<NameMapping>, Arc<str>)>) -> Result<Box<dyn Morselizer>> {
        self.source.parquet.create_morselizer(self.store.clone(), &self.config(by_name), self.partition)
    }

    /// For a file whose hidden rows are decoded too. They must neither be tested nor count towards a limit.
    pub fn masked(&self) -> Result<(Box<dyn Morselizer>, Deferred)> {
        let LakeSource { parquet, bare, batch_size, .. } = &self.source;
        let pruning = parquet.filter().map_or_else(|| ParquetSource::clone(bare), |filter| bare.with_predicate(filter));
        let projection = parquet.projection().ok_or_else(|| internal_datafusion_err!("the scan has no projection"))?;
        let (source, deferred) =
            Deferred::split(&pruning.with_pushdown_filters(false), projection, parquet.table_schema().table_schema())?;
        let mut config = self.config(None);
        config.limit = None;
        let source = source.with_batch_size(*batch_size);
        Ok((source.create_morselizer(self.store.clone(), &config, self.partition)?, deferred))
    }

    pub fn readers(&self) -> &Arc<Readers> {
        &self.source.readers
    }

    pub fn uncached(self) -> Result<LakeMorselizer> {
        let (by_id, readers) = (self.plain(None)?.into(), self.readers().clone());
        Ok(LakeMorselizer { by_id, readers, opener: self.into(), cached: None })
    }

    /// For just these of the table's columns, with no filter.
    pub fn decoding(self, columns: &[usize]) -> Result<LakeMorselizer> {
        let LakeSource { bare, batch_size, readers, .. } = &self.source;
        let projection = ProjectionExprs::new(inputs(columns, bare.table_schema().table_schema()));
        let source = bare.try_pushdown_projection(&projection)?;
        let source = source.ok_or_else(|| internal_datafusion_err!("the scan takes no projection"))?;
        let by_id = source.with_batch_size(*batch_size).create_morselizer(
            self.store.clone(),
            &self.config(None),
            self.partition,
        )?;
        Ok(LakeMorselizer { by_id: by_id.into(), readers: readers.clone(), opener: self.into(), cached: None })
    }

    fn config(&self, by_name: Option<(Arc<NameMapping>, Arc<str>)>) -> FileScanConfig {
        let mut config = self.config.clone();
        config.expr_adapter_factory = Some(Arc::new(FieldIdMapping {
            layout: self.source.layout.clone(),
            nan_columns: self.source.readers.facts.nan_columns.clone(),
            by_name,
            paths: self.source.readers.facts.paths.clone(),
            footer: self.footer.clone(),
        }));
        config
    }
}

impl FileSource for LakeSource {
    fn create_morselizer(
        &self,
        store: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        partition: usize,
    ) -> Result<Box<dyn Morselizer>> {
        let mut config = config.clone();
        config.file_groups = Vec::new();
        let plain = Opener { source: self.clone(), store, config, partition, footer: None }.uncached()?;
        let opener = &plain.opener;
        let cached = match (self.parquet.projection(), opener.config.limit) {
            (Some(projection), None) if self.batch_size == cached::BATCH_ROWS => {
                CachedScan::new(opener, projection, self.parquet.filter(), self.interest.clone())?.map(Arc::new)
            }
            _ => None,
        };
        Ok(Box::new(LakeMorselizer { cached, ..plain }))
    }

    /// Parquet's bounds leave NaN out, so pruning row groups and pages by a column that may hold one
    /// would lose rows: such filters are withheld. No filter is reported as applied, because the
    /// reader may skip one that does not suit a file.
    fn try_pushdown_filters(
        &self,
        mut filters: Vec<Arc<dyn PhysicalExpr>>,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn FileSource>>> {
        let not_applied = vec![PushedDown::No; filters.len()];
        let Facts { nan_columns, paths, .. } = &self.readers.facts;
        // The reader has no bounds for a path, whose row groups are chosen when the file is opened.
        let is_withheld = |name: &str| nan_columns.contains(name) || paths.iter().any(|path| path.column.name == name);
        filters.retain(|filter| !collect_columns(filter).iter().any(|column| is_withheld(column.name())));
        let schema = self.table_schema().table_schema();
        filters.retain(|filter| is_safe_for_pruning(filter, schema));
        let updated_node =
            self.parquet.try_pushdown_filters(filters, config)?.updated_node.map(|parquet| self.around(parquet));
        Ok(FilterPushdownPropagation { filters: not_applied, updated_node })
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Facts { table, snapshot, files_kept: kept, files_total: total, .. } = &self.readers.facts;
        match format {
            DisplayFormatType::TreeRender => writeln!(f, "table={}\nfiles_kept={kept} of {total}", table.name)?,
            _ => write!(f, ", table={}, snapshot={snapshot}, files_kept={kept} of {total}", table.name)?,
        }
        self.parquet.fmt_extra(format, f)
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { parquet: self.parquet.with_batch_size(batch_size), batch_size, ..self.clone() })
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn FileSource>>> {
        // The reader would evaluate them for a whole batch at once.
        if projection.iter().any(|column| crate::engine::optimizer::pacing::is_costly(&column.expr)) {
            return Ok(None);
        }
        Ok(self.parquet.try_pushdown_projection(projection)?.map(|parquet| self.around(parquet)))
    }

    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
        properties: &EquivalenceProperties,
    ) -> Result<SortOrderPushdownResult<Arc<dyn FileSource>>> {
        let first = order.first().and_then(|key| {
            let given = self.parquet.projection()?.as_ref().get(key.expr.downcast_ref::<Column>()?.index())?;
            let column = given.expr.downcast_ref::<Column>()?.name().to_owned();
            Some(Interest::First { column, descending: key.options.descending })
        });
        let around =
            |parquet| Arc::new(Self { parquet, interest: first.unwrap_or(Interest::All), ..self.clone() }) as _;
        Ok(self.parquet.try_pushdown_sort(order, properties)?.map(around))
    }

    fn create_file_opener(&self, _: Arc<dyn ObjectStore>, _: &FileScanConfig, _: usize) -> Result<Arc<dyn FileOpener>> {
        datafusion::common::internal_err!("a lake's files are opened through a morselizer")
    }

    fn table_schema(&self) -> &TableSchema {
        self.parquet.table_schema()
    }

    fn filter(&self) -> Option<Arc<dyn PhysicalExpr>> {
        self.parquet.filter()
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        self.parquet.projection()
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        self.parquet.metrics()
    }

    fn file_type(&self) -> &str {
        "parquet"
    }

    fn reorder_files(&self, files: Vec<PartitionedFile>) -> Vec<PartitionedFile> {
        self.parquet.reorder_files(files)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.parquet.apply_expressions(visit)
    }
}
