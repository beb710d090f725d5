//! Which executor gets which task.
//!
//! Ballista counts an executor's free threads up and down, and gets none back from the tasks of a stage that it
//! starts again. So after one executor's loss the others may count as busy for ever. Here the free threads are
//! worked out from the tasks that are running, each time.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::AvailableVcores;
use ballista_core::serde::scheduler::ExecutorData;
use ballista_scheduler::cluster::memory::InMemoryClusterState;
use ballista_scheduler::cluster::{BoundTask, ClusterState, DistributionPolicy};
use ballista_scheduler::config::TaskDistributionPolicy;
use ballista_scheduler::state::task_manager::JobInfoCache;
use datafusion::common::{DataFusionError, Result};

type Jobs = Arc<HashMap<JobId, JobInfoCache>>;

pub struct FreeSlots(pub Arc<dyn ClusterState>);

impl fmt::Debug for FreeSlots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[async_trait]
impl DistributionPolicy for FreeSlots {
    async fn bind_tasks(&self, budgets: Vec<&mut AvailableVcores>, jobs: Jobs) -> Result<Vec<BoundTask>> {
        let failed = |cause: BallistaError| DataFusionError::External(cause.into());
        // Ballista's round robin can be reached only through a state, so it gets one that has the right counts.
        let (busy, counted) = (busy_threads(&jobs).await, InMemoryClusterState::default());
        for budget in budgets {
            let Ok(executor) = self.0.get_executor_metadata(&budget.executor_id).await else { continue };
            let (executor_id, total_vcores) = (executor.id.clone(), executor.specification.vcores);
            // An executor whose count is zero would not be offered to us.
            budget.vcores = total_vcores;
            let available_vcores = total_vcores.saturating_sub(busy.get(&executor_id).copied().unwrap_or(0));
            let threads = ExecutorData { executor_id, total_vcores, available_vcores };
            counted.register_executor(executor, threads).await.map_err(failed)?;
        }
        counted.bind_schedulable_tasks(TaskDistributionPolicy::RoundRobin, jobs, None).await.map_err(failed)
    }

    fn name(&self) -> &str {
        "FreeSlots"
    }
}

/// By executor.
async fn busy_threads(jobs: &Jobs) -> HashMap<String, u32> {
    let mut busy = HashMap::new();
    for job in jobs.values() {
        let graph = job.execution_graph.read().await;
        for task in graph.running_tasks() {
            *busy.entry(task.executor_id).or_default() += graph.task_vcores(task.stage_id, task.task_id).unwrap_or(1);
        }
    }
    busy
}
