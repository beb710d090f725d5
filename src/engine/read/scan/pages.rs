//! Giving a filter to the Parquet reader without DataFusion's optimizer, so that it skips row groups and pages.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_datasource::file_scan_config::FileScanConfig;

pub fn files_of(node: &Arc<dyn ExecutionPlan>) -> Option<&FileScanConfig> {
    node.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// Lets the Parquet reader skip row groups and pages by the test.
pub fn with_pruning(
    scan: Arc<dyn ExecutionPlan>,
    test: &Arc<dyn PhysicalExpr>,
    state: &dyn Session,
) -> Result<Arc<dyn ExecutionPlan>> {
    let tests: Vec<_> = split_conjunction(test).into_iter().filter(|test| !is_volatile(test)).cloned().collect();
    let pruning = scan.transform_up(|node| {
        let pushed = files_of(&node).map(|files| files.try_pushdown_filters(tests.clone(), state.config_options()));
        Ok(match pushed.transpose()?.and_then(|pushed| pushed.updated_node) {
            Some(files) => Transformed::yes(Arc::new(DataSourceExec::new(files)) as _),
            None => Transformed::no(node),
        })
    });
    pruning.data()
}
