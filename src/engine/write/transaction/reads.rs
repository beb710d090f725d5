//! What a transaction read in order to write, and whether other rows would have matched it.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::common::DFSchema;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, lit};
use datafusion::physical_expr::PhysicalExpr;
use parking_lot::Mutex;

use crate::commit::Matcher;
use crate::engine::optimizer;
use crate::format::ids::TableId;
use crate::format::inlined::InlinedRows;
use crate::format::table::Table;

/// The filters of a statement's scans, which they add themselves. Clones share them.
#[derive(Debug, Clone, Default)]
pub struct Reads(Arc<Mutex<Vec<(TableId, Expr)>>>);

impl Reads {
    /// Notes a read of the rows that pass all of `filters`. Leaving a filter out only widens it.
    pub fn note(&self, table: &Table, filters: &[Expr]) {
        let on_values = |filter: &&Expr| {
            filter.column_refs().iter().all(|column| table.layout.arrow.index_of(column.name()).is_ok())
        };
        let usable = filters.iter().filter(on_values).filter(|filter| !filter.is_volatile());
        self.0.lock().push((table.id, conjunction(usable.cloned().map(unnormalize_col)).unwrap_or(lit(true))));
    }

    pub(super) fn includes(&self, table: TableId) -> bool {
        self.0.lock().iter().any(|(read, _)| *read == table)
    }

    pub(super) fn take(&self) -> Vec<(TableId, Expr)> {
        std::mem::take(&mut self.0.lock())
    }
}

/// Matches the rows that pass any of some filters.
pub struct AnyOf {
    table: Arc<Table>,
    /// `None` for a filter that cannot be evaluated alone, such as one with a subquery.
    filters: Vec<Option<Arc<dyn PhysicalExpr>>>,
}

impl AnyOf {
    pub fn new<'a>(table: &Arc<Table>, filters: impl Iterator<Item = &'a Expr>) -> Self {
        let schema = DFSchema::try_from(table.layout.arrow.clone()).ok().map(Arc::new);
        let compile =
            |filter: &Expr| optimizer::compile(filter.clone(), schema.as_ref()?, &optimizer::this_moment()).ok();
        Self { table: table.clone(), filters: filters.map(compile).collect() }
    }

    /// The first of some rows of the table that may match.
    pub fn first_match(&self, rows: &RecordBatch) -> Option<usize> {
        let passed = |filter: &Option<Arc<dyn PhysicalExpr>>| -> Option<BooleanArray> {
            filter.as_ref()?.evaluate(rows).ok()?.into_array(rows.num_rows()).ok()?.as_boolean_opt().cloned()
        };
        let first =
            |filter| passed(filter).map_or(Some(0), |passed| passed.iter().position(|passes| passes == Some(true)));
        self.filters.iter().filter(|_| rows.num_rows() > 0).find_map(first)
    }
}

impl Matcher for AnyOf {
    fn may_match(&self, rows: &InlinedRows) -> bool {
        self.table.refit(&rows.source.layout, &rows.values).map_or(true, |rows| self.first_match(&rows).is_some())
    }
}
