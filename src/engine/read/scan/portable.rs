//! A planned scan of files as a value, which another process can run without the catalog.
//!
//! DataFusion's own form of a scan would lose the deletes, the field ids and the row numbers.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::config::TableParquetOptions;
use datafusion::datasource::listing::{FileRange, PartitionedFile};
use datafusion::datasource::physical_plan::{FileGroup, FileSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::file::ScanFile;
use super::files_of;
use super::source;
use super::source::{Facts, LakeSource};
use crate::error::error;
use crate::storage::Storage;

/// With its expressions in the form `E`.
#[derive(Serialize, Deserialize)]
pub struct PortableScan<E> {
    facts: Facts,
    partitions: Vec<Vec<Piece>>,
    projection: Vec<(E, String)>,
    /// They only prune.
    filters: Vec<E>,
    limit: Option<usize>,
}

/// A file, or the row groups that begin in a range of its bytes.
#[derive(Serialize, Deserialize)]
struct Piece {
    file: ScanFile,
    location: String,
    range: Option<(i64, i64)>,
}

/// How many bytes of a lake's files a node reads at most, if it is a scan of them.
pub fn bytes_scanned(node: &Arc<dyn ExecutionPlan>) -> Option<u64> {
    let scan = files_of(node).filter(|scan| scan.file_source.is::<LakeSource>())?;
    Some(scan.file_groups.iter().flat_map(FileGroup::iter).map(PartitionedFile::effective_size).sum())
}

impl<E> PortableScan<E> {
    /// `None` for any other node.
    pub fn of(
        node: &Arc<dyn ExecutionPlan>,
        encode: impl Fn(&Arc<dyn PhysicalExpr>) -> Result<E>,
    ) -> Result<Option<Self>> {
        let Some(scan) = files_of(node) else { return Ok(None) };
        let Some(source) = scan.file_source.downcast_ref::<LakeSource>() else { return Ok(None) };
        let piece = |file: &PartitionedFile| {
            let range = file.range.as_ref().map(|range| (range.start, range.end));
            Ok(Piece { file: ScanFile::of(file)?.clone(), location: file.path().to_string(), range })
        };
        let columns = source.projection().ok_or_else(|| error!(Internal, "the scan has no projection"))?.iter();
        let (facts, filter) = (source.readers.facts.clone(), source.filter());
        Ok(Some(Self {
            facts: Facts { table: source.readers.storage.located(&facts.table), ..facts },
            partitions: scan
                .file_groups
                .iter()
                .map(|group| group.iter().map(piece).collect())
                .collect::<Result<_>>()?,
            projection: columns
                .map(|column| Ok((encode(&column.expr)?, column.alias.to_string())))
                .collect::<Result<_>>()?,
            filters: filter.iter().flat_map(split_conjunction).filter_map(|filter| encode(filter).ok()).collect(),
            limit: scan.limit,
        }))
    }

    /// The scan again. It does not touch the storage until it runs.
    pub fn plan(
        self,
        storage: &Arc<Storage>,
        config: &SessionConfig,
        decode: impl Fn(&E, &Schema) -> Result<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let file = |Piece { file, location, range }| {
            let name = self.facts.table.directory.join(&file.file.object.path).text;
            let mut file = file.for_planning(Path::parse(location)?, self.facts.has_lineage.then_some(&*name));
            file.range = range.map(|(start, end)| FileRange { start, end });
            Ok(file)
        };
        let group = |pieces: Vec<Piece>| pieces.into_iter().map(file).collect::<Result<_>>().map(FileGroup::new);
        let groups = self.partitions.into_iter().map(group).collect::<Result<_>>()?;

        let options = TableParquetOptions { global: config.options().execution.parquet.clone(), ..Default::default() };
        let bare: Arc<dyn FileSource> = Arc::new(LakeSource::new(self.facts, storage, options, config));
        let stored = bare.table_schema().table_schema().clone();
        let filters = self.filters.iter().map(|filter| decode(filter, &stored)).collect::<Result<Vec<_>>>()?;
        let filtered = match filters.is_empty() {
            true => bare,
            false => bare.try_pushdown_filters(filters, config.options())?.updated_node.unwrap_or(bare),
        };
        let columns = self.projection.iter().map(|(expr, name)| Ok(ProjectionExpr::new(decode(expr, &stored)?, name)));
        let projected =
            filtered.try_pushdown_projection(&ProjectionExprs::new(columns.collect::<Result<Vec<_>>>()?))?;
        let projected = projected.ok_or_else(|| error!(Internal, "the scan takes no projection"))?;
        Ok(DataSourceExec::from_data_source(source::config(projected, groups).with_limit(self.limit).build()))
    }
}
