//! Opening one file of a scan: its hidden rows are loaded first, and its errors name it.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_datasource::morsel::{Morsel, MorselPlan, MorselPlanner, Morselizer};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use parquet::arrow::async_reader::AsyncFileReader;
use roaring::RoaringTreemap;

use super::{Rows, Scan};
use crate::error::{Error, ErrorKind};
use crate::format::files::DataFile;
use crate::storage::{Address, FileReader};

/// What a file carries through DataFusion's planning.
pub struct ScanFile {
    pub file: DataFile,
    pub reader: FileReader,
}

fn ours(file: &PartitionedFile) -> Result<&ScanFile> {
    file.extension().ok_or_else(|| internal_datafusion_err!("{} is not a file of the lake", file.path()))
}

#[derive(Debug)]
pub struct Readers;

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        _: usize,
        file: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(ours(&file)?.reader.clone()))
    }
}

#[derive(Clone)]
pub struct LakeMorselizer {
    pub parquet: Arc<dyn Morselizer>,
    pub scan: Arc<Scan>,
}

impl fmt::Debug for LakeMorselizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LakeMorselizer").field(&self.scan.table.name).finish()
    }
}

impl LakeMorselizer {
    fn open(&self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        let address = ours(&file)?.reader.address.clone();
        Ok(Box::new(Named { inner: self.parquet.plan_file(file)?, address }))
    }
}

impl Morselizer for LakeMorselizer {
    fn plan_file(&self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        if let Rows::Chosen { files, .. } = &self.scan.rows {
            let ScanFile { file: data_file, .. } = ours(&file)?;
            let chosen = files.get(&data_file.id).and_then(Option::as_ref);
            return match chosen
                .map(|chosen| selection(chosen, data_file.record_count, RowSelector::select, RowSelector::skip))
            {
                Some(selection) => self.open(file.with_extension(selection)),
                None => self.open(file),
            };
        }
        // A row selection switches some of the reader's pruning off, so whole files get none.
        if self.scan.hidden_count(&ours(&file)?.file) == Some(0) {
            return self.open(file);
        }
        Ok(Box::new(LoadHiddenRows(self.clone(), file)))
    }
}

#[derive(Debug)]
struct LoadHiddenRows(LakeMorselizer, PartitionedFile);

impl MorselPlanner for LoadHiddenRows {
    fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
        let Self(morselizer, file) = *self;
        Ok(Some(MorselPlan::new().with_pending_planner(async move {
            let data_file = &ours(&file)?.file;
            let hidden = morselizer.scan.hidden_rows(data_file).await?;
            let selection = selection(&hidden, data_file.record_count, RowSelector::skip, RowSelector::select);
            morselizer.open(file.with_extension(selection))
        })))
    }
}

/// Treats the `marked` of a file's `rows` in one way, and the others in the other.
fn selection(
    marked: &RoaringTreemap,
    rows: u64,
    these: fn(usize) -> RowSelector,
    others: fn(usize) -> RowSelector,
) -> ParquetRowSelection {
    let mut next = 0;
    let around = marked
        .iter()
        .flat_map(|position| [others((position - std::mem::replace(&mut next, position + 1)) as usize), these(1)]);
    let after = rows.saturating_sub(marked.max().map_or(0, |last| last + 1));
    ParquetRowSelection::new(around.chain([others(after as usize)]).collect::<RowSelection>())
}

/// A step in reading a file, whose errors get the file's name.
struct Named<T> {
    inner: T,
    address: Address,
}

impl<T> fmt::Debug for Named<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.address.full)
    }
}

/// DataFusion evaluates the query's own expressions in the reader too, and their errors are not the file's.
fn name(address: &Address, error: DataFusionError) -> DataFusionError {
    let is_damage = matches!(error.find_root(), DataFusionError::ParquetError(_))
        || matches!(error.find_root(), DataFusionError::ArrowError(cause, _) if matches!(**cause, arrow::error::ArrowError::ParquetError(_)));
    match Error::find_in(&error) {
        Some(ours) if ours.kind() != ErrorKind::Invalid => address.blame(ours).into(),
        None if is_damage => address.blame(Error::from(error).with_kind(ErrorKind::Corrupt)).into(),
        _ => error,
    }
}

impl MorselPlanner for Named<Box<dyn MorselPlanner>> {
    fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
        let Self { inner, address } = *self;
        let Some(mut plan) = inner.plan().map_err(|error| name(&address, error))? else { return Ok(None) };
        let morsels = plan
            .take_morsels()
            .into_iter()
            .map(|inner| Box::new(Named { inner, address: address.clone() }) as _)
            .collect();
        let planners = plan
            .take_ready_planners()
            .into_iter()
            .map(|inner| Box::new(Named { inner, address: address.clone() }) as _)
            .collect();
        if let Some(pending) = plan.take_pending_planner() {
            plan.set_pending_planner(async move {
                let inner = pending.await.map_err(|error| name(&address, error))?;
                Ok(Box::new(Named { inner, address }) as _)
            });
        }
        Ok(Some(plan.with_morsels(morsels).with_planners(planners)))
    }
}

impl Morsel for Named<Box<dyn Morsel>> {
    fn into_stream(self: Box<Self>) -> BoxStream<'static, Result<RecordBatch>> {
        let Self { inner, address } = *self;
        inner.into_stream().map_err(move |error| name(&address, error)).boxed()
    }
}
