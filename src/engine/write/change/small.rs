//! The physical plan of a DELETE or an UPDATE that only filters its own table.
//!
//! DataFusion's physical rules rebuild each node several times, at a cost for each column. For a change of a
//! few rows that takes longer than finding them, and all that it gains is the filter in the Parquet reader.
//! `EXPLAIN` still shows the plan as those rules leave it.

use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExecBuilder;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_planner::DefaultPhysicalPlanner;

use super::hosted::lake_table;
use crate::engine::optimizer::fixes::guards::guarded;
use crate::engine::optimizer::plans::needs_own_node;
use crate::engine::read::scan::{Output, files_of, with_pruning};

/// A row group is read by one thread, so up to about its size there is no work to share out.
const MOST_ROWS: usize = 1 << 17;

/// `None` for any other plan.
pub async fn plan_filtered(plan: &LogicalPlan, state: &dyn Session) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let LogicalPlan::Projection(result) = plan else { return Ok(None) };
    let LogicalPlan::Filter(filter) = &*result.input else { return Ok(None) };
    let LogicalPlan::TableScan(scan) = &*filter.input else { return Ok(None) };
    let is_change = result.schema.fields().first().is_some_and(|first| first.name() == Output::PlaceRow.name());
    if !is_change
        || result
            .expr
            .iter()
            .chain([&filter.predicate])
            .any(|expr| expr.exists(|part| Ok(needs_own_node(part))).unwrap_or(true))
    {
        return Ok(None);
    }
    let Some(table) = lake_table(&scan.source) else { return Ok(None) };

    let context = PhysicalPlanningContext::default();
    let physical = |expr| create_physical_expr(expr, &scan.projected_schema, state.execution_props(), &context);
    let filters = unnormalize_cols(scan.filters.iter().cloned());
    let rows = table.scan(state, scan.projection.as_ref(), &filters, scan.fetch).await?;
    let (test, is_small) = (physical(&filter.predicate)?, rows_in_files(&rows)? <= MOST_ROWS);
    let filter = match is_small {
        // Rows are passed on as they are found, and not first copied into full batches.
        true => FilterExecBuilder::new(guarded(&test)?, with_pruning(rows, &test, state)?).with_batch_size(1),
        false => FilterExecBuilder::new(test, rows).with_batch_size(state.config().batch_size()),
    };
    let values = result.expr.iter().zip(result.schema.fields());
    let values = values.map(|(expr, field)| Ok(ProjectionExpr::new(physical(expr)?, field.name())));
    let plan = Arc::new(ProjectionExec::try_new(values.collect::<Result<Vec<_>>>()?, Arc::new(filter.build()?))?);
    Ok(Some(match is_small {
        true => plan,
        false => DefaultPhysicalPlanner::default().optimize_physical_plan(plan, state, |_, _| {})?,
    }))
}

fn rows_in_files(scan: &Arc<dyn ExecutionPlan>) -> Result<usize> {
    let mut rows = 0;
    scan.apply(|node| {
        rows += files_of(node).and_then(|files| files.statistics().num_rows.get_value().copied()).unwrap_or(0);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(rows)
}
