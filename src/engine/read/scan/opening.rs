//! Opening one file of a scan: its hidden rows are loaded first, and its errors name it.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_datasource::morsel::{Morsel, MorselPlan, MorselPlanner, Morselizer};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use parquet::arrow::async_reader::AsyncFileReader;
use roaring::RoaringTreemap;

use super::bounds::Bounds;
use super::cached::CachedScan;
use super::file::{Deletes, ScanFile, Wanted};
use super::mask::{Mask, is_scattered};
use super::paths::KeptGroups;
use super::source::{Facts, Opener};
use crate::common::stack;
use crate::common::stack::WithStack;
use crate::error::{Error, ErrorKind};
use crate::storage::{Address, FileReader, Storage, undecodable};

/// Where the files of a scan are.
pub struct Readers {
    pub facts: Facts,
    pub storage: Arc<Storage>,
}

impl Readers {
    pub fn reader(&self, file: &PartitionedFile) -> Result<FileReader> {
        Ok(self.storage.data_reader(&self.facts.table.directory, &ScanFile::of(file)?.file)?)
    }
}

impl fmt::Debug for Readers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Readers").field(&self.facts.table.name).finish()
    }
}

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        _: usize,
        file: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(self.reader(&file)?.with_page_index(self.facts.is_filtered)))
    }
}

#[derive(Clone)]
pub struct LakeMorselizer {
    pub by_id: Arc<dyn Morselizer>,
    pub opener: Arc<Opener>,
    pub readers: Arc<Readers>,
    pub cached: Option<Arc<CachedScan>>,
}

impl fmt::Debug for LakeMorselizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LakeMorselizer").field(&self.readers).finish()
    }
}

impl LakeMorselizer {
    pub fn open(&self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        let (address, stack) = (self.readers.reader(&file)?.address, self.readers.facts.table.layout.stack());
        let inner = match ScanFile::of(&file)?.file.mapping.clone() {
            Some(names) => self.opener.plain(Some((names, address.full.clone())))?.plan_file(file)?,
            None => self.by_id.plan_file(file)?,
        };
        Ok(Box::new(Step { inner, file: Arc::new(OpenFile { address, mask: None, stack }) }))
    }

    fn open_without(self, file: PartitionedFile, hidden: RoaringTreemap) -> Result<Box<dyn MorselPlanner>> {
        let (stored, facts) = (&ScanFile::of(&file)?.file, &self.readers.facts);
        // Values are converted before they are masked, which is sure to work only for those that a lake's
        // writer stored, in the types of the snapshot or in earlier ones.
        let converts = stored.mapping.is_none() && !stored.reaches_past(facts.snapshot);
        if !(converts && is_scattered(&hidden, stored.record_count)) {
            return Ok(Box::new(Part { morselizer: self, file, marked: hidden.into(), reads_marked: false, start: 0 }));
        }
        let (morselizer, deferred) = self.opener.masked()?;
        let (address, mask) = (self.readers.reader(&file)?.address, Some(deferred.mask(file.path().as_ref(), hidden)?));
        let open = Arc::new(OpenFile { address, mask, stack: facts.table.layout.stack() });
        Ok(open.step(morselizer.plan_file(in_kept_groups(file))?))
    }
}

/// For a file that is read without a selection of rows.
fn in_kept_groups(file: PartitionedFile) -> PartitionedFile {
    match file.extension().map(KeptGroups::plan) {
        Some(plan) => file.with_extension(plan),
        None => file,
    }
}

impl Morselizer for LakeMorselizer {
    fn plan_file(&self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        if let Some(cached) = &self.cached
            && cached.takes(&file)?
        {
            Ok(cached.clone().planner(file))
        } else if self.readers.facts.paths.is_empty() {
            self.plan_rows(file)
        } else {
            Ok(Box::new(LoadFooter(self.clone(), file)))
        }
    }
}

/// For a scan of paths, since the footer tells which of their leaves and row groups are needed.
#[derive(Debug)]
struct LoadFooter(LakeMorselizer, PartitionedFile);

impl MorselPlanner for LoadFooter {
    fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
        let Self(LakeMorselizer { opener, readers, .. }, mut file) = *self;
        Ok(Some(MorselPlan::new().with_pending_planner(async move {
            let mut reader = readers.reader(&file)?.with_page_index(readers.facts.is_filtered);
            let footer = reader.metadata().await.map_err(|error| reader.address.blame(error))?;
            if let (Some(test), None) = (&readers.facts.path_predicate, &ScanFile::of(&file)?.file.mapping)
                && let Some(groups) =
                    KeptGroups::new(&footer, Bounds::new(readers.clone(), footer.clone()).may_match(test))
            {
                file = file.with_extension(groups);
            }
            opener.for_file(footer).uncached()?.plan_rows(file)
        })))
    }
}

impl LakeMorselizer {
    pub fn plan_rows(&self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        match ScanFile::of(&file)?.wanted.clone() {
            // A row selection switches some of the reader's pruning off, so whole files get none.
            Wanted::All => self.open(in_kept_groups(file)),
            Wanted::Only(marked) => {
                Ok(Box::new(Part { morselizer: self.clone(), file, marked, reads_marked: true, start: 0 }))
            }
            Wanted::AllBut(deletes) => Ok(Box::new(LoadHiddenRows(self.clone(), file, *deletes))),
        }
    }
}

#[derive(Debug)]
struct LoadHiddenRows(LakeMorselizer, PartitionedFile, Deletes);

impl MorselPlanner for LoadHiddenRows {
    fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
        let Self(morselizer, file, deletes) = *self;
        Ok(Some(MorselPlan::new().with_pending_planner(async move {
            let (Readers { facts, storage }, stored) = (&*morselizer.readers, &ScanFile::of(&file)?.file);
            let hidden = deletes.hidden_rows(storage, &facts.table.directory, stored, facts.snapshot).await?;
            morselizer.open_without(file, hidden)
        })))
    }
}

/// A selection takes 32 bytes for each scattered position. So a file with more than this many is read
/// in parts of `PART_ROWS`, one after the other.
const MOST_MARKED: u64 = 1 << 16;
const PART_ROWS: u64 = 1 << 20;

/// The rows of a file from `start` on that are marked, or else those that are not.
#[derive(Debug)]
struct Part {
    morselizer: LakeMorselizer,
    file: PartitionedFile,
    marked: Arc<RoaringTreemap>,
    reads_marked: bool,
    start: u64,
}

impl Part {
    /// Of all the file's `rows`, those wanted from `start` up to `end`.
    fn selection(&self, end: u64, rows: u64) -> RowSelection {
        let selector =
            |is_marked, count: u64| RowSelector { row_count: count as usize, skip: is_marked != self.reads_marked };
        let (mut selectors, mut next) = (vec![RowSelector::skip(self.start as usize)], self.start);
        let mut positions = self.marked.iter();
        positions.advance_to(self.start);
        for position in positions.take_while(|position| *position < end) {
            selectors.extend([selector(false, position - next), selector(true, 1)]);
            next = position + 1;
        }
        selectors.extend([selector(false, end - next), RowSelector::skip((rows - end) as usize)]);
        selectors.into()
    }
}

impl MorselPlanner for Part {
    fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
        let rows = ScanFile::of(&self.file)?.file.record_count;
        let end = if self.marked.len() > MOST_MARKED { rows.min(self.start + PART_ROWS) } else { rows };
        let kept = self.file.extension::<KeptGroups>().into_iter();
        let selection = ParquetRowSelection::new(kept.fold(self.selection(end, rows), |rows, kept| kept.narrow(rows)));
        let first = self.morselizer.open(self.file.clone().with_extension(selection))?;
        let rest = (end < rows).then(|| Box::new(Part { start: end, ..*self }) as _);
        Then { first, rest }.plan()
    }
}

/// Plans `rest` only once `first` has given all its morsels.
#[derive(Debug)]
struct Then {
    first: Box<dyn MorselPlanner>,
    rest: Option<Box<dyn MorselPlanner>>,
}

impl Then {
    fn plan(self) -> Result<Option<MorselPlan>> {
        let (mut plan, rest) = (self.first.plan()?.unwrap_or_default(), self.rest);
        let mut planners = plan.take_ready_planners();
        if let Some(pending) = plan.take_pending_planner() {
            plan.set_pending_planner(async move { Ok(Box::new(Then { first: pending.await?, rest }) as _) });
        } else if let Some(first) = planners.pop() {
            planners.push(Box::new(Then { first, rest }));
        } else {
            planners.extend(rest);
        }
        Ok(Some(plan.with_planners(planners)))
    }
}

impl MorselPlanner for Then {
    fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
        Then::plan(*self)
    }
}

struct OpenFile {
    address: Address,
    mask: Option<Mask>,
    /// What its reading needs beyond the usual.
    stack: usize,
}

impl OpenFile {
    fn step<T>(self: &Arc<Self>, inner: T) -> Box<Step<T>> {
        Box::new(Step { inner, file: self.clone() })
    }

    fn checked<T>(&self, step: std::thread::Result<Result<T>>) -> Result<T> {
        step.unwrap_or_else(|panic| Err(undecodable(panic).into())).map_err(|error| self.blame(error))
    }

    /// DataFusion evaluates the query's own expressions in the reader too, and their errors are not the file's.
    fn blame(&self, error: DataFusionError) -> DataFusionError {
        let is_damage = matches!(error.find_root(), DataFusionError::ParquetError(_))
            || matches!(error.find_root(), DataFusionError::ArrowError(cause, _) if matches!(**cause, arrow::error::ArrowError::ParquetError(_)));
        match Error::find_in(&error) {
            Some(ours) if ours.kind() != ErrorKind::Invalid => self.address.blame(ours).into(),
            None if is_damage => self.address.blame(Error::from(error).with_kind(ErrorKind::Corrupt)).into(),
            _ => error,
        }
    }
}

/// A step in reading a file. Its errors get the file's name, and its rows pass through the file's mask.
struct Step<T> {
    inner: T,
    file: Arc<OpenFile>,
}

impl<T> fmt::Debug for Step<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file.address.full)
    }
}

impl MorselPlanner for Step<Box<dyn MorselPlanner>> {
    fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
        let Self { inner, file } = *self;
        let Some(mut plan) =
            file.checked(catch_unwind(AssertUnwindSafe(|| stack::with(file.stack, || inner.plan()))))?
        else {
            return Ok(None);
        };
        let morsels = plan.take_morsels().into_iter().map(|inner| file.step(inner) as _).collect();
        let planners = plan.take_ready_planners().into_iter().map(|inner| file.step(inner) as _).collect();
        if let Some(pending) = plan.take_pending_planner() {
            plan.set_pending_planner(async move {
                Ok(file.step(file.checked(AssertUnwindSafe(WithStack::new(file.stack, pending)).catch_unwind().await)?)
                    as _)
            });
        }
        Ok(Some(plan.with_morsels(morsels).with_planners(planners)))
    }
}

impl Morsel for Step<Box<dyn Morsel>> {
    fn into_stream(self: Box<Self>) -> BoxStream<'static, Result<RecordBatch>> {
        let Self { inner, file } = *self;
        let rows = WithStack::new(file.stack, inner.into_stream());
        let finish = move |decoded| {
            let masked = |rows, mask: &Mask| mask.apply(rows).map_err(|error| file.blame(error));
            file.mask.iter().try_fold(file.checked(decoded)?, masked)
        };
        AssertUnwindSafe(rows).catch_unwind().map(finish).boxed()
    }
}
