//! Leaving out scattered deleted rows after they are decoded.
//!
//! The reader can skip rows, but each skip costs what decoding some hundred rows does.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::datasource::physical_plan::FileSource;
use datafusion::functions::core::file_row_index;
use datafusion::physical_expr::expressions::{Column, TryCastExpr};
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs, Projector};
use datafusion::physical_expr::utils::reassign_expr_columns;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::rewrite::rewrite_input_file_name_in_projection;
use roaring::RoaringTreemap;

use crate::error::error;
use crate::format::batches;

/// With a run of hidden rows in every so many, a mask is quicker than skipping them.
const ROWS_PER_RUN: u64 = 512;

pub fn is_scattered(hidden: &RoaringTreemap, rows: u64) -> bool {
    let mut gaps = hidden.iter().zip(hidden.iter().skip(1)).filter(|(position, next)| *next > position + 1);
    gaps.nth((rows / ROWS_PER_RUN) as usize).is_some()
}

/// Some columns as they are decoded for rows that may be hidden.
pub fn inputs(wanted: &[usize], columns: &Schema) -> impl Iterator<Item = ProjectionExpr> {
    wanted.iter().map(|index| {
        let field = columns.field(*index);
        let mut values: Arc<dyn PhysicalExpr> = Arc::new(Column::new(field.name(), *index));
        // A row that was deleted before the constraint came may have a NULL.
        if !field.is_nullable() {
            values = Arc::new(TryCastExpr::new(values, field.data_type().clone()));
        }
        ProjectionExpr::new(values, field.name())
    })
}

/// What a scan computes from each row. That has to wait for the mask: it may fail on a deleted row.
pub struct Deferred {
    projection: ProjectionExprs,
    inputs: SchemaRef,
}

impl Deferred {
    /// Also gives `bare`, which has no projection yet, one of the input columns and then each row's position.
    pub fn split(
        bare: &dyn FileSource,
        projection: &ProjectionExprs,
        columns: &Schema,
    ) -> Result<(Arc<dyn FileSource>, Self)> {
        let read = projection.column_indices();
        let position = ScalarFunctionExpr::try_new(file_row_index(), Vec::new(), columns, Arc::default())?;
        let decoded = inputs(&read, columns).chain([ProjectionExpr::new(Arc::new(position), "position")]);
        let source = bare.try_pushdown_projection(&ProjectionExprs::new(decoded))?;

        let inputs = Arc::new(columns.project(&read)?);
        let projection = projection.clone().try_map_exprs(|expr| reassign_expr_columns(expr, &inputs))?;
        Ok((source.ok_or_else(|| error!(Internal, "the scan takes no projection"))?, Self { projection, inputs }))
    }

    pub fn mask(&self, file_name: &str, hidden: RoaringTreemap) -> Result<Mask> {
        let projection = rewrite_input_file_name_in_projection(self.projection.clone(), file_name)?;
        Ok(Mask { hidden, projector: projection.make_projector(&self.inputs)?, inputs: self.inputs.clone() })
    }
}

/// Makes one file's decoded rows into the scan's.
pub struct Mask {
    hidden: RoaringTreemap,
    inputs: SchemaRef,
    projector: Projector,
}

impl Mask {
    pub fn apply(&self, mut decoded: RecordBatch) -> Result<RecordBatch> {
        let positions = decoded.remove_column(self.inputs.fields().len());
        let positions =
            positions.as_primitive_opt::<Int64Type>().ok_or_else(|| error!(Internal, "the rows have no positions"))?;
        let visible = filter_record_batch(&decoded, &visible(positions.values(), &self.hidden))?;
        let (_, columns, rows) = visible.into_parts();
        self.projector.project_batch(&batches::new(self.inputs.clone(), columns, rows)?)
    }
}

/// Positions ascend, and have gaps only where pages were pruned.
fn visible(positions: &[i64], hidden: &RoaringTreemap) -> BooleanArray {
    let mut visible = BooleanBufferBuilder::new(positions.len());
    visible.append_n(positions.len(), true);
    if let Some((&first, &last)) = positions.first().zip(positions.last()) {
        let (mut hidden, has_gaps) = (hidden.iter(), (last - first) as usize >= positions.len());
        hidden.advance_to(first.cast_unsigned());
        hidden
            .map(u64::cast_signed)
            .take_while(|position| *position <= last)
            .filter_map(|position| match has_gaps {
                true => positions.binary_search(&position).ok(),
                false => Some((position - first) as usize),
            })
            .for_each(|row| visible.set_bit(row, false));
    }
    BooleanArray::new(visible.finish(), None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_are_masked_with_and_without_gaps() {
        let hidden = RoaringTreemap::from_iter([2, 5, 6, 9, 40]);
        assert_eq!(visible(&[4, 5, 6, 7], &hidden), vec![true, false, false, true].into());
        assert_eq!(visible(&[4, 5, 8, 9], &hidden), vec![true, false, true, false].into());
        assert!(visible(&[], &hidden).is_empty());
    }

    #[test]
    fn a_few_rows_and_long_runs_are_not_scattered() {
        assert!(is_scattered(&(0..100_000).step_by(100).collect(), 100_000));
        assert!(!is_scattered(&(0..100_000).step_by(1000).collect(), 100_000));
        assert!(!is_scattered(&(0..50_000).collect(), 100_000));
    }
}
