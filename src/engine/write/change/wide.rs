//! An UPDATE of a table with very many columns.
//!
//! DataFusion searches all of a node's columns for each one that a projection names, and does so in every pass. So here
//! the query only finds the rows, and its result is put together afterwards.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SessionState;
use datafusion::physical_expr::PhysicalExpr;

use super::RowChange;
use crate::engine::optimizer::compile;
use crate::engine::optimizer::plans::needs_own_node;
use crate::engine::read::scan::Output;
use crate::error::Result;

const LEAST_COLUMNS: usize = 256;

/// Makes the result of [`RowChange::plan`] from the rows of [`RowChange::rows`].
pub struct Projection {
    width: usize,
    values: Vec<Arc<dyn PhysicalExpr>>,
}

impl Projection {
    /// `None` unless the change is a plain UPDATE of a wide table.
    pub fn of(change: &RowChange, rows: &DFSchemaRef, state: &SessionState) -> Result<Option<Self>> {
        let width = change.table.columns().len();
        let values = change.clauses.iter().flat_map(|clause| clause.action.values()).map(|(_, value)| value);
        let is_plain = !change.is_merge
            && change.source.is_none()
            && !values.clone().any(|value| value.exists(|part| Ok(needs_own_node(part))).unwrap_or(true));
        if width < LEAST_COLUMNS || !change.updates() || !is_plain {
            return Ok(None);
        }
        let values = values.map(|value| Ok(compile(value.clone(), rows, state.execution_props())?));
        Ok(Some(Self { width, values: values.collect::<Result<_>>()? }))
    }

    pub fn apply(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let (given, count) = (rows.columns(), rows.num_rows());
        let clause: ArrayRef = Arc::new(Int64Array::from_value(0, count));
        let mut columns = [&given[given.len() - Output::PLACE.len()..], &[clause], &given[..self.width]].concat();
        for value in &self.values {
            columns.push(value.evaluate(rows)?.into_array(count)?);
        }
        Ok(RecordBatch::try_from_iter(columns.into_iter().map(|column| ("", column)))?)
    }
}
