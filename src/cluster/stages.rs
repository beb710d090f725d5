//! Whether the scheduler's stages of a plan give its rows.
//!
//! It cuts a plan into stages, and then enforces DataFusion's requirements on some of them again. What was known of
//! the rows before a cut is lost after it, so it may add nodes, and does not check that tasks can share those out.
//! The session therefore cuts the plan first, with the scheduler's own planner.

use ballista_core::JobId;
use ballista_core::execution_plans::UnresolvedShuffleExec;
use ballista_scheduler::planner::{DefaultDistributedPlanner, DistributedPlanner};
use ballista_scheduler::state::task_builder::restrict_plan_to_partitions;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;

use super::Plan;
use crate::error::{Error, ErrorKind, bail};

/// A session's settings as its jobs have them.
pub fn job_options(session: &ConfigOptions) -> ConfigOptions {
    let mut options = session.clone();
    // A partition must have the same files when it is run again.
    options.execution.enable_file_stream_work_stealing = false;
    options.optimizer.repartition_file_scans = false;
    options
}

/// Fails unless each task of each stage would give its own partitions, whole, and no others.
pub fn check(decoded: Plan, session: &ConfigOptions) -> Result<()> {
    let stages =
        DefaultDistributedPlanner::new().plan_query_stages(&JobId::new("trial"), decoded, &job_options(session));
    for stage in stages.map_err(|cause| Error::wrap(ErrorKind::Internal, cause))? {
        if (stage as Plan).exists(|node| Ok(!can_be_shared_out(node)))? {
            bail!(Unsupported, "the scheduler would add a node that its tasks cannot share out");
        }
    }
    Ok(())
}

fn can_be_shared_out(node: &Plan) -> bool {
    match node.downcast_ref::<RepartitionExec>() {
        // Each task would deal out only the rows that it has.
        Some(repartition) => repartition.input().is::<EmptyExec>(),
        None => !node.is::<UnionExec>() || node.children().into_iter().all(can_be_left_out),
    }
}

/// Whether a side of a union is nothing to the tasks of the other sides, each of which would repeat its rows.
fn can_be_left_out(side: &Plan) -> bool {
    // The session's own sorts are settled. Another would panic over no partitions.
    let has_no_new_sort = || side.exists(|node| Ok(node.is::<SortExec>())).is_ok_and(|found| !found);
    let shrinks_to_nothing = || {
        restrict_plan_to_partitions(side.clone(), &[])
            .is_ok_and(|rest| rest.output_partitioning().partition_count() == 0)
    };
    side.is::<UnresolvedShuffleExec>() || (has_no_new_sort() && shrinks_to_nothing())
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::{SessionConfig, SessionContext};

    use super::*;

    #[tokio::test]
    async fn a_sort_that_each_task_would_repeat_is_found() {
        let config = SessionConfig::new().with_target_partitions(4).with_round_robin_repartition(false);
        let context = SessionContext::new_with_config(config);
        for (aggregate, is_sound) in [("sum(column1)", true), ("nth_value(column1, 2 ORDER BY column1)", false)] {
            let query = format!("SELECT {aggregate} FROM (VALUES (2), (1) UNION ALL VALUES (4), (3))");
            let plan = context.sql(&query).await.unwrap().create_physical_plan().await.unwrap();
            assert_eq!(check(plan, context.state().config_options()).is_ok(), is_sound, "{aggregate}");
        }
    }
}
