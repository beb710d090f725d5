//! Reading a file through the lake's decoded columns.
//!
//! The first scan of a file's column goes to DataFusion's reader, so a query that runs once keeps nothing. Later ones come
//! here. Each row group that its [`Bounds`] leave is tested on the filter's columns alone ([`Sieve`]), and the other columns
//! are fetched ([`Chunks`]) only for the batches in which a row has passed. For a top-N, the most promising groups go first.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{FilterBuilder, SortOptions, sort_to_indices, take, take_arrays};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::physical_expr::projection::{ProjectionExprs, Projector};
use datafusion::physical_expr::utils::reassign_expr_columns;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion_datasource::morsel::{Morsel, MorselPlan, MorselPlanner};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parquet::file::metadata::ParquetMetaData;
use roaring::RoaringTreemap;

use super::bounds::{Bounds, has_exact_bounds, may_have_extreme};
use super::chunks::{self, Chunks, Identity};
use super::file::{ScanFile, Wanted};
use super::opening::Readers;
use super::sieve::Sieve;
use super::source::Opener;
use crate::common::stack::WithStack;
use crate::format::batches;
use crate::storage::decoded::Chunk;

pub const BATCH_ROWS: usize = 8192;
/// A row group that claims more is left to the reader, which holds only a batch of it at a time.
const MOST_GROUP_ROWS: i64 = 1 << 24;
/// The functions that only DataFusion's reader can evaluate.
const OF_THE_FILE: [&str; 2] = ["file_row_index", "input_file_name"];

/// Which of a scan's rows can matter to its query.
#[derive(Clone, PartialEq)]
pub enum Interest {
    All,
    /// Those that come first by a column, though any may.
    First {
        column: String,
        descending: bool,
    },
    /// Those with some column's least or greatest value.
    Extremes,
}

/// What one partition of a scan does with each of its files.
pub struct CachedScan {
    opener: Arc<Opener>,
    /// Those that the projection reads.
    columns: Vec<Identity>,
    inputs: SchemaRef,
    projector: Projector,
    filter: Option<Arc<dyn PhysicalExpr>>,
    interest: Interest,
}

impl CachedScan {
    pub fn new(
        opener: &Arc<Opener>,
        projection: &ProjectionExprs,
        filter: Option<Arc<dyn PhysicalExpr>>,
        interest: Interest,
    ) -> Result<Option<Self>> {
        let (facts, read) = (&opener.readers().facts, projection.column_indices());
        if facts.rows_to_keep.is_none() {
            return Ok(None);
        }
        let is_of_the_file = |part: &Arc<dyn PhysicalExpr>| {
            Ok(part.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| OF_THE_FILE.contains(&call.name())))
        };
        if read.is_empty() || projection.iter().any(|column| column.expr.exists(is_of_the_file).unwrap_or(true)) {
            return Ok(None);
        }
        let inputs = Arc::new(facts.table.layout.arrow.project(&read)?);
        let projector =
            projection.clone().try_map_exprs(|expr| reassign_expr_columns(expr, &inputs))?.make_projector(&inputs)?;
        let columns = read.into_iter().map(|column| Identity::new(facts, column)).collect();
        let scan = Self { opener: opener.clone(), columns, inputs, projector, filter, interest };
        Ok(scan.would_fit(|_| 0.0).then_some(scan))
    }

    fn would_fit(&self, stored: impl Fn(&str) -> f64) -> bool {
        let Readers { facts, storage } = &**self.opener.readers();
        let room = storage.decoded.as_ref().zip(facts.rows_to_keep);
        room.is_some_and(|(decoded, rows)| chunks::would_fit(decoded, &self.inputs, rows, stored))
    }

    /// Whether a file is read here.
    pub fn takes(&self, file: &PartitionedFile) -> Result<bool> {
        let (readers, stored) = (self.opener.readers(), &ScanFile::of(file)?.file);
        // Hidden rows are converted too, which is sure to work only for what a lake's writer stored by then.
        let converts = stored.mapping.is_none() && !stored.reaches_past(readers.facts.snapshot);
        let Some(decoded) = readers.storage.decoded.as_ref().filter(|_| converts) else { return Ok(false) };
        let (path, start) = (readers.reader(file)?.address.full, file.range.as_ref().map_or(0, |range| range.start));
        let is_new = |column: &&Identity| !decoded.is_seen_again(&path, &column.key, start);
        Ok(self.columns.iter().filter(is_new).count() == 0 || self.is_answered_by_bounds())
    }

    /// Whether that is so for the row groups from which no row is hidden.
    fn is_answered_by_bounds(&self) -> bool {
        self.interest == Interest::Extremes
            && self.inputs.fields().iter().all(|field| has_exact_bounds(field.data_type()))
    }

    pub fn planner(self: Arc<Self>, file: PartitionedFile) -> Box<dyn MorselPlanner> {
        Box::new(Unopened(self, file))
    }

    async fn open(self: Arc<Self>, mut file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        let (readers, range) = (self.opener.readers().clone(), file.range.clone());
        let mut reader = readers.reader(&file)?.with_page_index(readers.facts.is_filtered);
        let footer = reader.metadata().await.map_err(|error| reader.address.blame(error))?;
        let (ScanFile { file: stored, wanted }, bounds) =
            (ScanFile::of(&file)?, Bounds::new(readers.clone(), footer.clone()));
        let mut sieve = self.filter.clone().map(|filter| Sieve::new(filter, readers.facts.table.layout.arrow.clone()));
        let searching = sieve.as_mut().filter(|_| !matches!(wanted, Wanted::Only(_)));
        if footer.row_groups().iter().any(|group| !(0..=MOST_GROUP_ROWS).contains(&group.num_rows()))
            || !self.would_fit(|name| bounds.bytes_in_a_row(name))
            || searching.map_or(Ok(false), |sieve| sieve.needs_bloom_filters(&bounds))?
        {
            return self.opener.for_file(footer).uncached()?.plan_rows(file);
        }
        let marked = match wanted.clone() {
            Wanted::All => None,
            Wanted::Only(positions) => Some((positions, true)),
            Wanted::AllBut(deletes) => {
                let hidden = deletes.hidden_rows(
                    &readers.storage,
                    &readers.facts.table.directory,
                    stored,
                    readers.facts.snapshot,
                );
                Some((hidden.await?.into(), false))
            }
        };
        let may_match = readers.facts.path_predicate.as_ref().map(|test| bounds.may_match(test));
        let (mut groups, mut start) = (Vec::new(), 0);
        for (index, group) in footer.row_groups().iter().enumerate() {
            // As DataFusion's reader does, which may have the rest of the file.
            let offset =
                group.columns().first().map(|first| first.dictionary_page_offset().unwrap_or(first.data_page_offset()));
            let is_own = range.as_ref().zip(offset).is_none_or(|(range, offset)| range.contains(offset));
            if is_own && may_match.as_ref().is_none_or(|may_match| may_match[index]) {
                groups.push((index, start));
            }
            start += group.num_rows().cast_unsigned();
        }
        if let Interest::First { column, descending } = self.interest.clone()
            && let Some(best) = bounds.of(&column, !descending)
            && let Ok(order) = sort_to_indices(&best, Some(SortOptions { descending, nulls_first: true }), None)
        {
            let mut ranks = vec![0; order.len()];
            order.values().iter().enumerate().for_each(|(rank, group)| ranks[*group as usize] = rank);
            groups.sort_by_key(|(group, _)| ranks[*group]);
        }
        let answered = self.take_extremes(&mut groups, (&bounds, &footer), &marked)?;
        file.range = None;
        let chunks = Chunks { opener: self.opener.for_file(footer.clone()), file, path: reader.address.full, footer };
        Ok(Box::new(OpenFile { scan: self, chunks, bounds, sieve, marked, groups: groups.into_iter(), answered }))
    }

    /// Takes out the row groups of which the query needs only the bounds or nothing, and gives those bounds as rows.
    fn take_extremes(
        &self,
        groups: &mut Vec<(usize, u64)>,
        (bounds, footer): (&Bounds, &ParquetMetaData),
        marked: &Marked,
    ) -> Result<Vec<RecordBatch>> {
        let exact = || self.inputs.fields().iter().map(|field| bounds.exact(field.name())).collect::<Option<Vec<_>>>();
        let Some(exact) = self.is_answered_by_bounds().then(exact).flatten() else { return Ok(Vec::new()) };
        if matches!(marked, Some((_, true))) {
            return Ok(Vec::new());
        }
        let size = |group: usize| footer.row_group(group).num_rows().cast_unsigned();
        let hidden = |(group, start): (usize, u64)| {
            let before =
                |end: u64| marked.as_ref().zip(end.checked_sub(1)).map_or(0, |(hidden, last)| hidden.0.rank(last));
            before(start + size(group)) - before(start)
        };
        let mut is_needed = vec![false; footer.num_row_groups()];
        for (field, ends) in self.inputs.fields().iter().zip(&exact) {
            let has_value = |own: &(usize, u64)| {
                bounds.nulls(field.name(), own.0).is_some_and(|nulls| nulls + hidden(*own) < size(own.0))
            };
            let with_values = groups.iter().copied().filter(has_value).map(|(group, _)| group);
            may_have_extreme(ends, with_values)?
                .iter()
                .zip(&mut is_needed)
                .for_each(|(may, is_needed)| *is_needed |= may);
        }
        groups.retain(|(group, _)| is_needed[*group]);
        let is_whole =
            |own: &mut (usize, u64)| exact.iter().flatten().all(|bound| bound.is_valid(own.0)) && hidden(*own) == 0;
        let whole = UInt64Array::from_iter_values(groups.extract_if(.., is_whole).map(|(group, _)| group as u64));
        let rows = |end: usize| {
            let columns = exact.iter().map(|bounds| take(&bounds[end], &whole, None)).collect::<Result<_, _>>()?;
            self.projector.project_batch(&batches::new(self.inputs.clone(), columns, whole.len())?)
        };
        (0..2).map(rows).collect()
    }

    /// The scan's rows from one batch of its columns. Rows tend to ascend, so for a descending top-N the first batch of a row
    /// group goes backwards. Otherwise each of its rows would push out the one before.
    fn output(&self, chunks: &[Arc<Chunk>], (number, kept): Kept, is_first: bool) -> Result<RecordBatch> {
        let mut columns = batch_of(chunks, number)?;
        if let Some(kept) = kept {
            let kept = FilterBuilder::new(&BooleanArray::new(kept, None));
            let kept = if columns.len() > 1 { kept.optimize() } else { kept }.build();
            columns = columns.iter().map(|values| kept.filter(values)).collect::<Result<_, _>>()?;
        }
        if let Interest::First { descending: true, .. } = &self.interest
            && is_first
        {
            let backwards = UInt64Array::from_iter_values((0..columns[0].len() as u64).rev());
            columns = take_arrays(&columns, &backwards, None)?;
        }
        let rows = columns.first().map_or(0, |values| values.len());
        self.projector.project_batch(&batches::new(self.inputs.clone(), columns, rows)?)
    }
}

fn batch_of(chunks: &[Arc<Chunk>], number: usize) -> Result<Vec<ArrayRef>> {
    let columns = chunks.iter().map(|chunk| chunk[number].clone()).collect::<Option<_>>();
    columns.ok_or_else(|| internal_datafusion_err!("a batch was not decoded"))
}

struct Unopened(Arc<CachedScan>, PartitionedFile);

impl fmt::Debug for Unopened {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.1.path().fmt(f)
    }
}

impl MorselPlanner for Unopened {
    fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
        Ok(Some(MorselPlan::new().with_pending_planner(self.0.open(self.1))))
    }
}

/// Some positions in a file, and whether those are the ones that are read or the ones that are not.
type Marked = Option<(Arc<RoaringTreemap>, bool)>;

struct OpenFile {
    scan: Arc<CachedScan>,
    chunks: Chunks,
    bounds: Bounds,
    sieve: Option<Sieve>,
    marked: Marked,
    /// The row groups that are left, each with the position of its first row.
    groups: std::vec::IntoIter<(usize, u64)>,
    /// The bounds that stand for the rows of the other row groups.
    answered: Vec<RecordBatch>,
}

/// A batch's number in its row group, and which of its rows are wanted if not all.
type Kept = (usize, Option<BooleanBuffer>);

impl OpenFile {
    /// The batches of a row group that have a row which the snapshot sees.
    fn visible(&self, group: usize, start: u64) -> Vec<Kept> {
        let visible = |(number, rows): (usize, usize)| {
            let Some((marked, reads_marked)) = &self.marked else { return Some((number, None)) };
            let (first, mut positions) = (start + (number * BATCH_ROWS) as u64, marked.iter());
            positions.advance_to(first);
            let mut rows_marked =
                positions.map(|position| position - first).take_while(|row| *row < rows as u64).peekable();
            if rows_marked.peek().is_none() {
                return (!reads_marked).then_some((number, None));
            }
            let mut visible = BooleanBufferBuilder::new(rows);
            visible.append_n(rows, !reads_marked);
            rows_marked.for_each(|row| visible.set_bit(row as usize, *reads_marked));
            Some((number, Some(visible.finish())))
        };
        self.chunks.lengths(group).enumerate().filter_map(visible).collect()
    }

    /// Those of the batches, and of their rows, that may pass the filter.
    async fn sifted(&mut self, group: usize, batches: Vec<Kept>) -> Result<Vec<Kept>> {
        let Some(test) = self.sieve.as_mut().and_then(Sieve::test) else { return Ok(batches) };
        let own = |column: &usize| self.scan.columns.iter().find(|own| own.column == *column);
        let Some(columns) = test.columns.iter().map(own).collect::<Option<Vec<_>>>() else { return Ok(batches) };
        let chunks = self.chunks.get(&columns, group, &numbers(&batches)).await?;
        let (mut sifted, mut passed_rows, mut all_rows) = (Vec::new(), 0, 0);
        for (number, visible) in &batches {
            let rows = RecordBatch::try_new(test.schema.clone(), batch_of(&chunks, *number)?)?;
            let Some(passed) = test.passed(&rows) else { return Ok(batches) };
            let passed = visible.iter().fold(passed, |passed, visible| &passed & visible);
            let count = passed.count_set_bits();
            (passed_rows, all_rows) = (passed_rows + count, all_rows + rows.num_rows());
            sifted.extend((count > 0).then_some((*number, Some(passed))));
        }
        Ok(if self.sieve.as_mut().is_some_and(|sieve| sieve.pays(passed_rows, all_rows)) { sifted } else { batches })
    }

    /// The rows of the next row group that has any.
    async fn next_group(&mut self) -> Result<Option<impl Iterator<Item = Result<RecordBatch>> + use<>>> {
        while let Some((group, start)) = self.groups.next() {
            let mut batches = self.visible(group, start);
            if batches.is_empty()
                || !self.sieve.as_mut().map_or(Ok(true), |sieve| sieve.may_match(&self.bounds, group))?
            {
                continue;
            }
            batches = self.sifted(group, batches).await?;
            if batches.is_empty() {
                tokio::task::yield_now().await;
                continue;
            }
            let columns = Vec::from_iter(&self.scan.columns);
            let (scan, chunks) = (self.scan.clone(), self.chunks.get(&columns, group, &numbers(&batches)).await?);
            if matches!(scan.interest, Interest::First { descending: true, .. }) {
                batches.reverse();
            }
            return Ok(Some(
                batches.into_iter().enumerate().map(move |(index, kept)| scan.output(&chunks, kept, index == 0)),
            ));
        }
        Ok(None)
    }
}

fn numbers(batches: &[Kept]) -> Vec<usize> {
    batches.iter().map(|(number, _)| *number).collect()
}

impl fmt::Debug for OpenFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.chunks.path)
    }
}

impl MorselPlanner for OpenFile {
    fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
        Ok(Some(MorselPlan::new().with_morsels(vec![self])))
    }
}

impl Morsel for OpenFile {
    fn into_stream(mut self: Box<Self>) -> BoxStream<'static, Result<RecordBatch>> {
        let stack = self.scan.opener.readers().facts.table.layout.stack();
        let next = |mut file: Box<Self>| async move {
            Result::<_>::Ok(file.next_group().await?.map(|rows| (stream::iter(rows), file)))
        };
        let answered = stream::iter(std::mem::take(&mut self.answered)).map(Ok);
        WithStack::new(stack, answered.chain(stream::try_unfold(self, next).try_flatten()).boxed()).boxed()
    }
}
