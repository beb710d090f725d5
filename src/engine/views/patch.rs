//! Changes to a view's tables, as rows in memory. A stored row is found by its values, so a view needs no key.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::row::{self, RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{Accumulator, Expr, ident, lit};
use futures::{StreamExt, TryStreamExt, stream};

use super::plan::Rows;
use crate::engine::functions::canonical;
use crate::engine::{Output, Scan};
use crate::error::{Error, Result, bail};
use crate::format::batches;
use crate::format::column::{Column, ColumnType};
use crate::format::materialized::Tally;
use crate::format::table::Table;
use crate::format::types::LeafType;

/// The most bytes that the making of one view's patch holds. A larger change is not worth merging.
const MOST_BYTES: usize = 512 << 20;
/// About what a row takes in a hash table, beside its values.
const ENTRY_BYTES: usize = 128;
/// With fewer rows in files, a table is read sooner than it is pruned.
const FEW_ROWS: u64 = 16_384;
/// The most rows whose values a filter lists.
const MOST_LISTED: usize = 1000;

#[derive(Default)]
pub struct Patch {
    pub added: Vec<RecordBatch>,
    /// Each of these is among the stored rows.
    pub removed: Vec<RecordBatch>,
}

impl Patch {
    /// Leaves out the rows that are both added and removed.
    pub async fn net(table: &Table, added: Vec<RecordBatch>, removed: Vec<RecordBatch>) -> Result<Self> {
        if added.is_empty() || removed.is_empty() {
            return Ok(Self { added, removed });
        }
        let (mut bag, mut patch) = (Bag::of(table, &removed).await?, Self::default());
        for batch in added {
            let is_new = arrow::compute::not(&bag.take(batch.columns()).await?)?;
            patch.added.extend(filtered(&batch, &is_new)?);
        }
        for batch in removed {
            patch.removed.extend(filtered(&batch, &bag.take(batch.columns()).await?)?);
        }
        Ok(patch)
    }

    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty()
    }
}

/// The rows that pass, if any do.
pub fn filtered(batch: &RecordBatch, passes: &BooleanArray) -> Result<Option<RecordBatch>> {
    Ok(Some(filter_record_batch(batch, passes)?).filter(|rows| rows.num_rows() > 0))
}

/// Counts the rows that a patch holds against the lake's memory limit.
pub struct Budget(MemoryReservation);

impl Budget {
    pub fn new(state: &SessionState) -> Self {
        Self(MemoryConsumer::new("the changes to a materialized view").register(&state.runtime_env().memory_pool))
    }

    pub fn hold(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        // It can be a slice of a far larger one. Its values are held again as the keys of a hash table.
        let batch = batches::compact(batch.schema_ref(), &[batch])?;
        self.0.try_grow(2 * batches::value_bytes(&batch) + batch.num_rows() * ENTRY_BYTES)?;
        if self.0.size() > MOST_BYTES {
            bail!(Exhausted, "the changes take more than {} MiB", MOST_BYTES >> 20);
        }
        Ok(batch)
    }

    pub async fn collect(&self, mut rows: Rows) -> Result<Vec<RecordBatch>> {
        let mut all = Vec::new();
        while let Some(batch) = rows.try_next().await? {
            if batch.num_rows() > 0 {
                all.push(self.hold(&batch)?);
            }
        }
        Ok(all)
    }
}

/// Lets other tasks run after work on many rows.
pub async fn pace(rows: usize) {
    if rows >= 1024 {
        tokio::task::yield_now().await;
    }
}

fn encoded(mut columns: Vec<ArrayRef>, rows: usize) -> Result<row::Rows> {
    if columns.is_empty() {
        columns.push(Arc::new(BooleanArray::new_null(rows)));
    }
    let fields = columns.iter().map(|values| SortField::new(values.data_type().clone())).collect();
    Ok(RowConverter::new(fields)?.convert_columns(&columns)?)
}

/// Bytes for each row, which are equal where GROUP BY takes the values for equal.
pub fn group_keys(columns: &[ArrayRef], rows: usize) -> Result<row::Rows> {
    encoded(columns.iter().map(canonical).collect::<Result<_>>()?, rows)
}

/// For each of a table's columns, whether it has variants, whose bytes depend on where they were stored.
struct Spelling(Vec<bool>);

impl Spelling {
    fn of(table: &Table) -> Self {
        let is_variant = |ty: &ColumnType| ty.leaf() == Some(LeafType::Variant);
        Self(table.columns().iter().map(|column| column.ty.contains(&is_variant)).collect())
    }

    /// Bytes for each row. They leave out any column that an incremental view could not have.
    fn bytes(&self, columns: &[ArrayRef]) -> Result<row::Rows> {
        let has_bytes =
            |values: &ArrayRef| RowConverter::supports_fields(&[SortField::new(values.data_type().clone())]);
        let each = columns.iter().zip(&self.0).filter(|(values, _)| has_bytes(values));
        let each =
            each.map(|(values, has_variants)| if *has_variants { canonical(values) } else { Ok(values.clone()) });
        encoded(each.collect::<Result<_>>()?, columns.first().map_or(0, |values| values.len()))
    }
}

pub async fn tally(table: &Table, rows: &[RecordBatch]) -> Result<Tally> {
    let (spelling, mut tally) = (Spelling::of(table), Tally::default());
    for batch in rows {
        for row in &spelling.bytes(batch.columns())? {
            // Reading from memory cannot fail.
            let hash = murmur3::murmur3_32(&mut row.data(), 0).unwrap_or_default();
            tally = tally.with(Tally { rows: 1, hash: hash.into() });
        }
        pace(batch.num_rows()).await;
    }
    Ok(tally)
}

/// Rows of a table, each as often as it was given.
pub struct Bag {
    counts: HashMap<Box<[u8]>, usize>,
    spelling: Spelling,
}

impl Bag {
    pub async fn of(table: &Table, rows: &[RecordBatch]) -> Result<Self> {
        let mut bag = Self { counts: HashMap::new(), spelling: Spelling::of(table) };
        for batch in rows {
            for row in &bag.spelling.bytes(batch.columns())? {
                *bag.counts.entry(row.data().into()).or_default() += 1;
            }
            pace(batch.num_rows()).await;
        }
        Ok(bag)
    }

    /// Takes some rows out, and marks those of them that it had.
    pub async fn take(&mut self, columns: &[ArrayRef]) -> Result<BooleanArray> {
        let rows = self.spelling.bytes(columns)?;
        let mut take = |row: &[u8]| {
            let Some(count) = self.counts.get_mut(row) else { return false };
            *count -= 1;
            if *count == 0 {
                self.counts.remove(row);
            }
            true
        };
        let found = BooleanArray::new(rows.iter().map(|row| take(row.data())).collect(), None);
        pace(found.len()).await;
        Ok(found)
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }
}

/// A test that `subject` passes wherever it has one of the values of a column of some rows. `None` for a type whose order is
/// not that of its bytes. With `lists`, a few values are named one by one.
pub fn around(subject: Expr, ty: &ColumnType, values: &[&ArrayRef], lists: bool) -> Result<Option<Expr>> {
    let is_plain = |ty: LeafType| {
        ty.has_bounds()
            && !ty.is_float()
            && (ty.is_number() || ty.is_timestamp() || [LeafType::Date, LeafType::Varchar].contains(&ty))
    };
    if !ty.leaf().is_some_and(is_plain) {
        return Ok(None);
    }
    let (mut least, mut greatest) = (MinAccumulator::try_new(&ty.arrow())?, MaxAccumulator::try_new(&ty.arrow())?);
    let (lists, mut listed) =
        (lists && values.iter().map(|part| part.len()).sum::<usize>() <= MOST_LISTED, HashSet::new());
    for part in values.iter().copied() {
        least.update_batch(std::slice::from_ref(part))?;
        greatest.update_batch(std::slice::from_ref(part))?;
        for row in (0..if lists { part.len() } else { 0 }).filter(|row| part.is_valid(*row)) {
            listed.insert(ScalarValue::try_from_array(part, row)?);
        }
    }
    let (least, greatest) = (least.evaluate()?, greatest.evaluate()?);
    if least.is_null() {
        return Ok(Some(subject.is_null()));
    }
    let mut test = subject.clone().gt_eq(lit(least)).and(subject.clone().lt_eq(lit(greatest)));
    if listed.len() > 1 {
        test = test.and(subject.clone().in_list(listed.into_iter().map(lit).collect(), false));
    }
    Ok(Some(if values.iter().any(|part| part.null_count() > 0) { test.or(subject.is_null()) } else { test }))
}

/// Reads a table's rows, but perhaps not those that differ from all of `wanted` in the first `width` columns.
pub async fn candidates(scans: Vec<Scan>, outputs: Vec<Output>, wanted: &[RecordBatch], width: usize) -> Result<Rows> {
    let mut parts = Vec::new();
    for scan in scans {
        let scan = Scan { is_repeatable: true, ..scan };
        if scan.data.files_at(scan.snapshot).map(|file| file.record_count).sum::<u64>() < FEW_ROWS {
            parts.push(scan.read(&outputs, &[]).await?);
            continue;
        }
        let test = |(index, column): (usize, &Column)| {
            let values = Vec::from_iter(wanted.iter().map(|batch| batch.column(index)));
            around(ident(&column.name), &column.ty, &values, false).transpose()
        };
        let tests = scan.table.columns().iter().take(width).enumerate().filter_map(test).collect::<Result<Vec<_>>>()?;
        parts.push(scan.read_pages(&outputs, &tests).await?);
    }
    Ok(stream::iter(parts).flatten().map_err(Error::from).boxed())
}

/// All of a table's rows, in all its columns. Filters only prune.
pub async fn all_rows(scans: Vec<Scan>, filters: &[Expr]) -> Result<Rows> {
    let mut parts = Vec::new();
    for scan in scans {
        let outputs = Vec::from_iter(Output::columns(&scan.table));
        parts.push(scan.read(&outputs, filters).await?);
    }
    Ok(stream::iter(parts).flatten().map_err(Error::from).boxed())
}
