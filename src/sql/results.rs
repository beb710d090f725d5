//! Small results that are made here and not by a query.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::catalog::TableProvider;
use datafusion::dataframe::DataFrame;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlanBuilder, UNNAMED_TABLE};

use crate::error::Result;

pub fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))?)
}

/// A column of text with a value or NULL for each row.
pub fn texts<'a, R, T: AsRef<str>>(rows: &'a [R], text: impl Fn(&'a R) -> Option<T>) -> ArrayRef {
    Arc::new(StringArray::from_iter(rows.iter().map(text)))
}

pub fn ints<R>(rows: &[R], int: impl Fn(&R) -> i64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(rows.iter().map(int)))
}

pub fn table(batch: RecordBatch) -> Result<Arc<dyn TableProvider>> {
    Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
}

pub fn frame(state: &SessionState, batch: RecordBatch) -> Result<DataFrame> {
    scan(state, table(batch)?)
}

pub fn scan(state: &SessionState, table: Arc<dyn TableProvider>) -> Result<DataFrame> {
    let plan = LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(table), None)?.build()?;
    Ok(DataFrame::new(state.clone(), plan))
}
