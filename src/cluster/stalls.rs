//! Failing a job that the scheduler has lost track of.
//!
//! While Ballista recovers from an executor's loss it can drop a stage or a task's report, and only logs that.
//! The job's client would wait for ever.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ballista_core::JobId;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};

const INTERVAL: Duration = Duration::from_secs(1);

/// Fails each job that has had no task to wait for, of its own or of another job, for `limit`. It never returns.
pub async fn watch(scheduler: SchedulerServer<LogicalPlanNode, PhysicalPlanNode>, limit: Duration) {
    let mut stalled_since: HashMap<JobId, Instant> = HashMap::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let (jobs, mut is_busy) = (scheduler.state.task_manager.get_running_job_cache(), false);
        for job in jobs.values() {
            is_busy |= !job.execution_graph.read().await.running_tasks().is_empty();
        }
        let earlier = std::mem::take(&mut stalled_since);
        for (id, job) in jobs.iter() {
            let mut graph = job.execution_graph.write().await;
            if !graph.running_tasks().is_empty() || (is_busy && graph.available_tasks() > 0) {
                continue;
            }
            let since = *stalled_since.entry(id.clone()).or_insert(earlier.get(id).map_or_else(Instant::now, |t| *t));
            match graph.status().status {
                _ if since.elapsed() < limit => {}
                Some(Status::Running(_)) => graph.fail_job(format!("no task of it has run for {limit:?}")),
                // Cancelling frees it. That replaces the reason, which its client has read by now.
                _ => {
                    drop(graph);
                    scheduler.cancel_job(id.clone()).await.ok();
                }
            }
        }
    }
}
