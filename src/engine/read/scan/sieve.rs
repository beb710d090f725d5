//! The filter of a scan of decoded columns. A top-N's and a join's filters change while the query runs.
//!
//! It only saves work, since the plan applies each filter again. So rows pass wherever it fails or does not pay.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{PhysicalExpr, conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::{is_volatile, snapshot_generation, snapshot_physical_expr};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;

use super::bounds::Bounds;
use crate::engine::optimizer::pacing::is_costly;

type Expr = Arc<dyn PhysicalExpr>;

/// Where more than one row in so many passes, testing them twice costs more than it saves.
const WORTHWHILE: usize = 8;
/// The most row groups that then go untested before the next try.
const LONGEST_PAUSE: usize = 16;

pub struct Sieve {
    filter: Expr,
    table: SchemaRef,
    generation: Option<u64>,
    may_match: Vec<bool>,
    /// Whether it looks for certain values in a column that has bloom filters.
    has_bloom_filters: bool,
    test: Option<Test>,
    /// How many row groups are still to go untested, and how many did the last time.
    pause: (usize, usize),
}

/// The filter as it is now, over just the columns that it names.
pub struct Test {
    pub columns: Vec<usize>,
    pub schema: SchemaRef,
    expr: Expr,
}

impl Sieve {
    pub fn new(filter: Expr, table: SchemaRef) -> Self {
        Self {
            filter,
            table,
            generation: None,
            may_match: Vec::new(),
            has_bloom_filters: false,
            test: None,
            pause: (0, 0),
        }
    }

    /// Whether a row group's bounds leave room for a row that passes.
    pub fn may_match(&mut self, bounds: &Bounds, group: usize) -> Result<bool> {
        let generation = Some(snapshot_generation(&self.filter));
        if std::mem::replace(&mut self.generation, generation) != generation {
            let now = snapshot_physical_expr(self.filter.clone())?;
            let pruning = PruningPredicateBuilder::new().with_file_schema(self.table.clone()).build(now.clone());
            let mut sought = pruning.iter().flat_map(|pruning| pruning.literal_columns());
            self.has_bloom_filters = sought.any(|name| bounds.has_bloom_filter(&name));
            self.may_match = pruning.as_ref().map(|pruning| bounds.may_match(pruning)).unwrap_or_default();
            self.test = Test::new(&now, &self.table)?;
        }
        Ok(self.may_match.get(group).copied().unwrap_or(true))
    }

    /// Whether bloom filters, which only the reader asks, would rule out row groups that the bounds leave.
    pub fn needs_bloom_filters(&mut self, bounds: &Bounds) -> Result<bool> {
        self.may_match(bounds, 0)?;
        Ok(self.has_bloom_filters && self.may_match.iter().filter(|may_match| **may_match).count() > 2)
    }

    /// What the rows of the next row group are tested with, if anything.
    pub fn test(&mut self) -> Option<&Test> {
        let is_paused = self.pause.0 > 0;
        self.pause.0 = self.pause.0.saturating_sub(1);
        self.test.as_ref().filter(|_| !is_paused)
    }

    /// Notes how a row group fared, and gives whether its rows are worth filtering.
    pub fn pays(&mut self, passed: usize, rows: usize) -> bool {
        let pays = passed * WORTHWHILE <= rows;
        let length = if pays { 0 } else { (2 * self.pause.1 + 1).min(LONGEST_PAUSE) };
        self.pause = (length, length);
        pays
    }
}

impl Test {
    fn new(filter: &Expr, table: &SchemaRef) -> Result<Option<Self>> {
        let terms = split_conjunction(filter).into_iter().filter(|term| !is_volatile(term) && !is_costly(term));
        let expr = conjunction(terms.cloned());
        let named = collect_columns(&expr).into_iter().map(|column| table.index_of(column.name()).ok());
        let Some(mut columns) = named.collect::<Option<Vec<_>>>().filter(|columns| !columns.is_empty()) else {
            return Ok(None);
        };
        columns.sort_unstable();
        columns.dedup();
        // A hidden row can have a NULL in any column.
        let fields = columns.iter().map(|column| table.field(*column).clone().with_nullable(true));
        let schema = Arc::new(arrow::datatypes::Schema::new(Vec::from_iter(fields)));
        Ok(Some(Self { columns, expr: reassign_expr_columns(expr, &schema)?, schema }))
    }

    /// `None` if it fails, as it may on a hidden row.
    pub fn passed(&self, rows: &RecordBatch) -> Option<BooleanBuffer> {
        let outcome = self.expr.evaluate(rows).and_then(|outcome| outcome.into_array(rows.num_rows())).ok()?;
        let outcome = outcome.as_boolean_opt()?;
        Some(outcome.nulls().map_or_else(|| outcome.values().clone(), |known| outcome.values() & known.inner()))
    }
}
