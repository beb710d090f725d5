//! An order of rows that keeps those together which are close in several columns at once.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::row::{RowConverter, SortField};
use futures::TryStreamExt;

use crate::engine::read::scan::{Output, Scan};
use crate::error::Result;

/// About how many rows are sampled to rank values by.
const SAMPLE_ROWS: u64 = 16_384;
/// How much of a long value counts.
const VALUE_BYTES: usize = 64;

/// Each column's value becomes its rank in a sample, so that all columns count alike whatever their
/// type and spread. A row's key is those ranks' bits, interleaved.
pub struct ZOrder(Vec<Axis>);

struct Axis {
    position: usize,
    converter: RowConverter,
    sample: Vec<Box<[u8]>>,
}

fn cut(value: &[u8]) -> &[u8] {
    &value[..value.len().min(VALUE_BYTES)]
}

impl ZOrder {
    pub const MOST_COLUMNS: usize = 8;

    /// For the rows of a scan, by the table's columns at some positions.
    pub async fn sample(scan: Scan, positions: &[usize]) -> Result<Self> {
        let axis = |position: &usize| {
            let converter = RowConverter::new(vec![SortField::new(scan.table.columns()[*position].ty.arrow())])?;
            Ok(Axis { position: *position, converter, sample: Vec::new() })
        };
        let mut axes = positions.iter().map(axis).collect::<Result<Vec<_>>>()?;
        let stride = scan.chosen_count(&scan.rows).div_ceil(SAMPLE_ROWS).max(1) as usize;
        let outputs: Vec<_> = positions.iter().copied().map(Output::Column).collect();
        let mut rows = scan.read(&outputs, &[]).await?;
        while let Some(batch) = rows.try_next().await? {
            for (axis, values) in axes.iter_mut().zip(batch.columns()) {
                let values = axis.converter.convert_columns(std::slice::from_ref(values))?;
                axis.sample.extend(values.iter().step_by(stride).map(|value| cut(value.data()).into()));
            }
        }
        axes.iter_mut().for_each(|axis| axis.sample.sort_unstable());
        Ok(Self(axes))
    }

    pub fn keys(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        let (bits, mut keys) = ((64 / self.0.len().max(1)).min(16), vec![0_u64; rows.num_rows()]);
        for (index, axis) in self.0.iter().rev().enumerate() {
            let values = axis.converter.convert_columns(std::slice::from_ref(rows.column(axis.position)))?;
            for (key, value) in keys.iter_mut().zip(&values) {
                let below = axis.sample.partition_point(|sampled| **sampled < *cut(value.data()));
                let rank = (((below as u64) << bits) / axis.sample.len().max(1) as u64).min((1 << bits) - 1);
                *key |= (0..bits).map(|bit| (rank >> bit & 1) << (bit * self.0.len() + index)).sum::<u64>();
            }
        }
        Ok(Arc::new(UInt64Array::from(keys)))
    }
}
