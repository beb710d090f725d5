//! Reading a table at a snapshot: its files that pruning leaves, and its inlined rows.

mod mapping;
mod opening;
mod prune;
mod source;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::union::UnionExec;
use object_store::ObjectMeta;
use roaring::RoaringTreemap;

use super::Engine;
use crate::error::Error;
use crate::format::arrays;
use crate::format::files::DataFile;
use crate::format::ids::SnapshotId;
use crate::format::table::Table;
use crate::state::TableData;
use mapping::FieldIdMapping;
use opening::ScanFile;
use prune::Pruned;
use source::LakeSource;

/// One table at one snapshot.
pub struct Scan {
    pub engine: Engine,
    pub table: Arc<Table>,
    pub data: Arc<TableData>,
    pub snapshot: SnapshotId,
}

impl Scan {
    pub async fn plan(
        self,
        session: &dyn Session,
        projection: Vec<usize>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scan = Arc::new(self);
        let schema = Arc::new(scan.table.layout.arrow.project(&projection)?);
        let inlined = scan.inlined_batches(&projection)?;
        let pruned = prune::prune(&scan, session, filters).await?;
        let mut parts = Vec::new();
        if pruned.total > 0 {
            parts.push(scan.plan_files(session, pruned, projection, limit).await?);
        }
        if !inlined.is_empty() || parts.is_empty() {
            parts.push(MemorySourceConfig::try_new_exec(&[inlined], schema, None)?);
        }
        UnionExec::try_new(parts)
    }

    /// The inlined rows that the snapshot sees, in today's columns.
    fn inlined_batches(&self, projection: &[usize]) -> Result<Vec<RecordBatch>, Error> {
        let schema = Arc::new(self.table.layout.arrow.project(projection)?);
        let mut batches = Vec::new();
        for rows in self.data.inlined() {
            let visible = rows.mask(|lifetime| lifetime.contains(self.snapshot));
            if visible.true_count() > 0 {
                let read = |&index: &usize| {
                    let column = &self.table.columns()[index];
                    let all = rows
                        .source
                        .layout
                        .read(&rows.values, column)
                        .map_err(|error| self.table.blame(column, error))?;
                    Ok::<_, Error>(arrow::compute::filter(&all, &visible)?)
                };
                batches.push(arrays::batch(
                    schema.clone(),
                    projection.iter().map(read).collect::<Result<_, _>>()?,
                    visible.true_count(),
                )?);
            }
        }
        Ok(batches)
    }

    async fn plan_files(
        self: &Arc<Self>,
        session: &dyn Session,
        pruned: Pruned<'_>,
        projection: Vec<usize>,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut statistics = Statistics::new_unknown(&self.table.layout.arrow);
        statistics.num_rows = self.count(&pruned.files, projection.is_empty()).await?;
        statistics.total_byte_size =
            Precision::Inexact(pruned.files.iter().map(|file| file.object.size as usize).sum());
        let files = pruned.files.iter().map(|file| self.describe(file)).collect::<Result<Vec<_>>>()?;
        let mut groups = FileGroup::new(files).split_files(session.config().target_partitions());
        if groups.is_empty() {
            groups.push(FileGroup::default());
        }
        // Each file brings its own reader, so the store that DataFusion looks up is never used.
        let source = LakeSource::new(self.clone(), &pruned, session);
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_file_groups(groups)
            .with_statistics(statistics)
            .with_projection_indices(Some(projection))?
            .with_expr_adapter(Some(Arc::new(FieldIdMapping(self.table.layout.clone()))))
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }

    fn describe(&self, file: &DataFile) -> Result<PartitionedFile> {
        let reader = self.engine.storage().reader(&self.table.directory, &file.object, file.record_count)?;
        let location = reader.address.path.clone();
        let object =
            ObjectMeta { location, last_modified: Default::default(), size: reader.size, e_tag: None, version: None };
        Ok(PartitionedFile::new_from_meta(object).with_extension(ScanFile { file: file.clone(), reader }))
    }

    /// The rows that the snapshot sees in these files. An exact count lets DataFusion answer
    /// `count(*)` without a scan; `exactly` gets one even if that takes reading some delete files.
    async fn count(&self, files: &[&DataFile], exactly: bool) -> Result<Precision<usize>, Error> {
        let (mut rows, mut is_exact) = (0, true);
        for file in files {
            let hidden = match self.hidden_count(file) {
                Some(hidden) => hidden,
                None if exactly => self.hidden_rows(file).await?.len(),
                None => {
                    is_exact = false;
                    0
                }
            };
            rows += file.record_count.saturating_sub(hidden) as usize;
        }
        Ok(if is_exact { Precision::Exact(rows) } else { Precision::Inexact(rows) })
    }

    /// How many of a file's rows the snapshot does not see, if the catalog alone can tell.
    fn hidden_count(&self, file: &DataFile) -> Option<u64> {
        if file.reaches_past(self.snapshot) {
            return None;
        }
        let Some(fate) = self.data.fate(file.id) else { return Some(0) };
        let inlined: RoaringTreemap = fate.inlined_at(self.snapshot).map(|deletion| deletion.position).collect();
        let mut delete_files = fate.delete_files_at(self.snapshot);
        match (delete_files.next(), delete_files.next()) {
            (None, _) => Some(inlined.len()),
            // A delete file may hold later deletions without saying so, and two sets may overlap.
            (Some(only), None) if inlined.is_empty() && self.snapshot >= self.data.head.id => Some(only.delete_count),
            _ => None,
        }
    }

    /// The positions in a file that the snapshot does not see: deleted by then, or added later.
    pub async fn hidden_rows(&self, file: &DataFile) -> Result<RoaringTreemap, Error> {
        let (storage, directory) = (self.engine.storage(), &self.table.directory);
        let mut hidden = RoaringTreemap::new();
        if file.reaches_past(self.snapshot) {
            storage.additions(directory, file).await?.add_to(&mut hidden, |added| added > self.snapshot);
        }
        if let Some(fate) = self.data.fate(file.id) {
            hidden.extend(fate.inlined_at(self.snapshot).map(|deletion| deletion.position));
            for delete_file in fate.delete_files_at(self.snapshot) {
                storage
                    .deletions(directory, delete_file)
                    .await?
                    .add_to(&mut hidden, |deleted| deleted <= self.snapshot);
            }
        }
        if let Some(position) = hidden.max().filter(|position| *position >= file.record_count) {
            let path = storage.full_path(&directory.join(&file.object.path));
            crate::error::bail!(
                Corrupt,
                "file {path} has {} rows, but row {position} of it is recorded as deleted",
                file.record_count
            );
        }
        Ok(hidden)
    }
}
