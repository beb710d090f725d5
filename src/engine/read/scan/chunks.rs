//! Batches of a file's columns, from the lake's decoded columns or else from the file.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, RowGroupAccess};
use datafusion_datasource::morsel::MorselPlanner;
use futures::TryStreamExt;
use parquet::arrow::arrow_reader::RowSelector;
use parquet::file::metadata::ParquetMetaData;

use super::Scan;
use super::cached::BATCH_ROWS;
use super::paths::Part;
use super::source::{Facts, Opener};
use crate::error::{Error, error};
use crate::format::column::Column;
use crate::format::ids::FileId;
use crate::storage::decoded::{Chunk, Decoded};

/// Whether the decoded columns have room for some columns of all of a table's rows. If not, each scan would only push out what
/// the next one needs. `stored` gives the bytes in a row of a column whose values have no fixed width.
pub fn would_fit(decoded: &Decoded, columns: &Schema, rows: u64, stored: impl Fn(&str) -> f64) -> bool {
    // Each of those has a view or an offset too.
    let bytes = |field: &FieldRef| {
        field.data_type().primitive_width().map_or_else(|| 16.0 + stored(field.name()), |width| width as f64)
    };
    columns.fields().iter().map(bytes).sum::<f64>() * rows as f64 <= decoded.budget() as f64
}

/// One of the table's columns, with all that decides its values in a file.
pub struct Identity {
    pub column: usize,
    pub key: Arc<str>,
}

impl Identity {
    pub fn new(facts: &Facts, column: usize) -> Self {
        let own = &facts.table.columns()[column];
        let path = facts.paths.iter().find(|path| path.column.name == own.name);
        let whole = path.map_or(own, |path| &facts.table.columns()[path.whole]);
        Self { column, key: Self::key(whole, path.map(|path| &path.part), facts.nan_columns.contains(&own.name)) }
    }

    fn key(whole: &Column, part: Option<&Part>, may_have_nan: bool) -> Arc<str> {
        format!("{whole:?} {part:?} {may_have_nan}").into()
    }
}

impl Scan {
    /// One row of a file, if all of these columns are decoded there.
    pub async fn decoded_at(
        &self,
        file: FileId,
        mut row: u64,
        columns: &[usize],
    ) -> Result<Option<Vec<ArrayRef>>, Error> {
        let storage = self.engine.storage();
        let file = self.data.file(file).filter(|file| file.mapping.is_none());
        let (Some(decoded), Some(file)) = (&storage.decoded, file) else { return Ok(None) };
        let mut reader = storage.data_reader(&self.table.directory, file)?;
        let footer = reader.metadata().await.map_err(|error| reader.address.blame(error))?;
        let mut sizes = footer.row_groups().iter().map(|group| group.num_rows().cast_unsigned());
        let Some(group) = sizes.position(|size| row.checked_sub(size).map(|rest| row = rest).is_none()) else {
            return Ok(None);
        };
        let value = |column: &usize| {
            let key = |may_have_nan| Identity::key(&self.table.columns()[*column], None, may_have_nan);
            let chunk =
                [false, true].into_iter().find_map(|nan| decoded.get(&reader.address.full, &key(nan), group))?;
            Some(chunk.get(row as usize / BATCH_ROWS)?.as_ref()?.slice(row as usize % BATCH_ROWS, 1))
        };
        let values = columns.iter().map(value).collect::<Option<Vec<_>>>();
        Ok(values.inspect(|values| storage.counters().decoded_hits.add(values.len())))
    }
}

pub struct Chunks {
    pub opener: Opener,
    pub file: PartitionedFile,
    pub path: Arc<str>,
    pub footer: Arc<ParquetMetaData>,
}

impl Chunks {
    fn decoded(&self) -> Result<&Decoded> {
        self.opener.readers().storage.decoded.as_ref().ok_or_else(|| internal_datafusion_err!("no columns are kept"))
    }

    /// The number of rows in each batch of a row group.
    pub fn lengths(&self, group: usize) -> impl Iterator<Item = usize> + use<> {
        let rows = usize::try_from(self.footer.row_group(group).num_rows()).unwrap_or(0);
        (0..rows).step_by(BATCH_ROWS).map(move |start| BATCH_ROWS.min(rows - start))
    }

    /// Some columns of a row group, each with at least the `wanted` batches, which ascend.
    pub async fn get(&self, columns: &[&Identity], group: usize, wanted: &[usize]) -> Result<Vec<Arc<Chunk>>> {
        let (decoded, counters) = (self.decoded()?, self.opener.readers().storage.counters());
        let found = |column: &&Identity| {
            decoded
                .get(&self.path, &column.key, group)
                .unwrap_or_else(|| vec![None; self.lengths(group).count()].into())
        };
        let mut chunks: Vec<_> = columns.iter().map(found).collect();
        // Columns that lack the same batches are read together.
        let mut lacking = BTreeMap::<Vec<usize>, Vec<usize>>::new();
        for (index, chunk) in chunks.iter().enumerate() {
            let missing = Vec::from_iter(wanted.iter().copied().filter(|batch| chunk[*batch].is_none()));
            counters.decoded_hits.add(wanted.len() - missing.len());
            if !missing.is_empty() {
                counters.decoded_misses.add(missing.len());
                lacking.entry(missing).or_default().push(index);
            }
        }
        for (missing, indexes) in lacking {
            let read = Vec::from_iter(indexes.iter().map(|index| columns[*index].column));
            let batches = self.decode(&read, group, &missing).await?;
            for (position, index) in indexes.into_iter().enumerate() {
                let chunk = Arc::make_mut(&mut chunks[index]);
                for (number, batch) in missing.iter().zip(&batches) {
                    chunk[*number] = Some(compact(batch.column(position), missing.len()));
                }
                decoded.put(&self.path, &columns[index].key, group, chunks[index].clone());
            }
        }
        Ok(chunks)
    }

    async fn decode(&self, columns: &[usize], group: usize, wanted: &[usize]) -> Result<Vec<RecordBatch>> {
        let selector = |(number, row_count)| RowSelector { row_count, skip: wanted.binary_search(&number).is_err() };
        let selectors = Vec::from_iter(self.lengths(group).enumerate().map(selector));
        let lengths = Vec::from_iter(selectors.iter().filter(|rows| !rows.skip).map(|rows| rows.row_count));
        let mut plan = ParquetAccessPlan::new_none(self.footer.num_row_groups());
        plan.set(
            group,
            if wanted.len() == selectors.len() {
                RowGroupAccess::Scan
            } else {
                RowGroupAccess::Selection(selectors.into())
            },
        );
        let batches = run(self.opener.clone().decoding(columns)?.open(self.file.clone().with_extension(plan))?).await?;
        if !batches.iter().map(RecordBatch::num_rows).eq(lengths) {
            let error: Error = error!(Corrupt, "file {}: a row group has other rows than its footer says", self.path);
            return Err(error.into());
        }
        Ok(batches)
    }
}

/// All the rows that DataFusion's reader gives.
async fn run(first: Box<dyn MorselPlanner>) -> Result<Vec<RecordBatch>> {
    let (mut planners, mut batches) = (vec![first], Vec::new());
    while let Some(planner) = planners.pop() {
        let Some(mut plan) = planner.plan()? else { continue };
        for morsel in plan.take_morsels() {
            batches.extend(morsel.into_stream().try_collect::<Vec<_>>().await?);
        }
        if let Some(pending) = plan.take_pending_planner() {
            planners.push(pending.await?);
        }
        planners.extend(plan.take_ready_planners().into_iter().rev());
    }
    Ok(batches)
}

/// Strings that are views of a dictionary get bytes of their own, where that takes less than the batches' shares of it.
fn compact(values: &ArrayRef, batches: usize) -> ArrayRef {
    match values.as_string_view_opt() {
        Some(views)
            if views.total_buffer_bytes_used() * batches * 2
                < views.data_buffers().iter().map(|bytes| bytes.len()).sum() =>
        {
            Arc::new(views.gc())
        }
        _ => values.clone(),
    }
}
