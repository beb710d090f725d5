//! Integer keys that lie close together, as ids do. A bitmap of them shows them to be unique, with no index.

use std::ops::RangeInclusive;

use arrow::array::{Array, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ident, lit};
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use crate::engine::read::scan::{Output, Scan};
use crate::error::Result;
use crate::format::key::PrimaryKey;
use crate::state::FileChunk;

/// For fewer it is quicker to look each one up.
pub const MANY_KEYS: u64 = 1 << 14;

pub(super) fn numbers(values: &dyn Array) -> Result<Int64Array> {
    Ok(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// The keys of a large file, if they are all the integers between its bounds.
pub(super) fn without_gaps(key: &PrimaryKey, chunk: &FileChunk, file: usize) -> Option<RangeInclusive<i64>> {
    let ([position], rows) = (&key.positions[..], chunk.files[file].record_count) else { return None };
    let column = &key.table.columns()[*position];
    let stats = chunk.stats(column).filter(|_| rows >= MANY_KEYS && column.ty.arrow().is_signed_integer())?;
    let bound = |bounds: &dyn Array| numbers(&bounds.slice(file, 1)).ok()?.iter().next()?;
    let (least, greatest) = (bound(&stats.min)?, bound(&stats.max)?);
    (greatest.abs_diff(least) == rows - 1).then_some(least..=greatest)
}

/// Whether the keys of `rows`, which are among `all`, are sure to be in no other row. If not, they still may be.
pub async fn are_surely_unique(key: &PrimaryKey, rows: Scan, all: &[Scan]) -> Result<bool> {
    let [position] = key.positions[..] else { return Ok(false) };
    let (column, outputs) = (&key.table.columns()[position], [Output::Column(position)]);
    let ty = column.ty.arrow();
    if !ty.is_signed_integer() {
        return Ok(false);
    }
    let (mut batches, mut seen) = (rows.read(&outputs, &[]).await?, RoaringTreemap::new());
    let (mut least, mut greatest) = (i64::MAX, i64::MIN);
    while let Some(batch) = batches.try_next().await? {
        let keys = numbers(batch.column(0))?;
        (least, greatest) =
            keys.values().iter().fold((least, greatest), |ends, key| (ends.0.min(*key), ends.1.max(*key)));
        // Within that, a key takes two bytes at most.
        if keys.null_count() > 0 || (!keys.is_empty() && greatest.abs_diff(least) > u32::MAX.into()) {
            return Ok(false);
        }
        for run in keys.values().chunk_by(|one, next| one.cast_unsigned().checked_add(1) == Some(next.cast_unsigned()))
        {
            let added = match *run {
                [first, .., last] => seen.insert_range(first.cast_unsigned()..=last.cast_unsigned()),
                _ => seen.insert(run[0].cast_unsigned()).into(),
            };
            if added != run.len() as u64 {
                return Ok(false);
            }
        }
        tokio::task::consume_budget().await;
    }
    let mut unmatched = seen.len();
    // It is left to show that no other row lies between the ends.
    let end = |number: i64| ScalarValue::from(number).cast_to(&ty).map(lit);
    let filters = [ident(&column.name).gt_eq(end(least)?), ident(&column.name).lt_eq(end(greatest)?)];
    for scan in all {
        let mut batches = scan.clone().read_pages(&outputs, &filters).await?;
        while let Some(batch) = batches.try_next().await? {
            let between =
                numbers(batch.column(0))?.iter().flatten().filter(|key| (least..=greatest).contains(key)).count();
            let Some(left) = unmatched.checked_sub(between as u64) else { return Ok(false) };
            unmatched = left;
            tokio::task::consume_budget().await;
        }
    }
    Ok(unmatched == 0)
}
