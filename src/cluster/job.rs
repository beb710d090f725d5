//! One job: submitting a plan, waiting for it, fetching its rows, and letting the cluster go.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use ballista_core::client::BallistaClient;
use ballista_core::extension::{BallistaConfigGrpcEndpoint, SessionConfigHelperExt};
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    CancelJobParams, CleanJobDataParams, ExecuteQueryParams, GetJobStatusParams, PartitionLocation,
    execute_query_result,
};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::prelude::SessionConfig;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tonic::metadata::MetadataValue;
use tonic::transport::Channel;

use super::codec::{Codec, Subqueries};
use super::network::{self, MESSAGE_BYTES, NETWORK_TIMEOUT, RETRY_PAUSE, SchedulerAddress};
use super::node::STACK;
use super::scheduler::{NEEDS_EXECUTOR, NO_EXECUTOR};
use super::secret::{Credentials, Secret};
use super::stages::job_options;
use super::{Plan, failure};
use crate::common::stack;
use crate::error::{Error, Result, bail, error};

/// A job's status is asked for after a twentieth of its age, within these bounds.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(250));

type BatchStream = BoxStream<'static, Result<RecordBatch>>;

#[derive(Debug)]
pub struct Client {
    pub address: SchedulerAddress,
    pub codec: Codec,
    scheduler: SchedulerGrpcClient<Channel>,
    session: String,
    /// Each job holds a receiver until the scheduler knows of its end.
    jobs: watch::Sender<()>,
}

impl Client {
    pub fn connect<'a>(address: &'a str, secret: &'a Secret) -> BoxFuture<'a, Result<Self>> {
        Box::pin(async move {
            let address = SchedulerAddress::new(address, secret).await?;
            let (scheduler, codec) = (address.connect().await?, Codec::for_plans().await?);
            Ok(Self {
                address,
                codec,
                scheduler,
                session: uuid::Uuid::new_v4().to_string(),
                jobs: watch::Sender::new(()),
            })
        })
    }

    pub async fn jobs_ended(&self) {
        tokio::time::timeout(NETWORK_TIMEOUT, self.jobs.closed()).await.ok();
    }

    /// The rows of each of a plan's partitions in turn. Dropping the future or the stream ends the job.
    pub async fn run(&self, plan: Plan, config: &SessionConfig) -> Result<BatchStream> {
        let mut job = self.submit(&plan, config).await?;
        let outputs = job.outputs(&self.address).await?;
        let outputs = one_of_each(outputs, plan.output_partitioning().partition_count())?;
        let credentials = self.address.credentials.clone();
        let rows = stream::iter(outputs).then(move |output| {
            let _running = &job;
            fetch(output, credentials.clone())
        });
        Ok(rows.try_flatten().boxed())
    }

    async fn submit(&self, plan: &Plan, config: &SessionConfig) -> Result<Job> {
        let mut config = config.clone();
        *config.options_mut() = job_options(config.options());
        let bytes = stack::with(STACK / 2, || self.codec.encode(plan, Subqueries::Done))?;
        tracing::debug!(plan_bytes = bytes.len(), "submitting a job");
        let job = ExecuteQueryParams {
            query: Some(Query::PhysicalPlan(bytes)),
            settings: config.to_key_value_pairs(),
            session_id: self.session.clone(),
            operation_id: uuid::Uuid::now_v7().to_string(),
        };
        let (mut scheduler, plan, began) = (self.scheduler.clone(), plan.clone(), Instant::now());
        let unended = self.jobs.subscribe();
        // On a task of its own, so that a job is never taken without someone to end it.
        let submission = tokio::spawn(async move {
            loop {
                let mut request = tonic::Request::new(job.clone());
                ballista_core::version::insert_version_header(request.metadata_mut());
                request.metadata_mut().insert(NEEDS_EXECUTOR, MetadataValue::from_static("1"));
                return match scheduler.execute_query(request).await.map(|reply| reply.into_inner().result) {
                    Ok(Some(execute_query_result::Result::Success(taken))) => {
                        Ok(Job { scheduler, id: taken.job_id, is_running: true, unended, _plan: plan })
                    }
                    Ok(refusal) => Err(tonic::Status::invalid_argument(format!("it refused the plan: {refusal:?}"))),
                    Err(refusal) if refusal.code() == NO_EXECUTOR && began.elapsed() < NETWORK_TIMEOUT => {
                        tokio::time::sleep(RETRY_PAUSE).await;
                        continue;
                    }
                    Err(refusal) => Err(refusal),
                };
            }
        });
        submission.await?.map_err(|refusal| self.address.blame(&refusal))
    }
}

struct Job {
    scheduler: SchedulerGrpcClient<Channel>,
    id: String,
    is_running: bool,
    unended: watch::Receiver<()>,
    /// Its scans keep this process's cleanup off their files.
    _plan: Plan,
}

async fn status(scheduler: &mut SchedulerGrpcClient<Channel>, job: &str) -> Result<Option<Status>, tonic::Status> {
    let reply = scheduler.get_job_status(GetJobStatusParams { job_id: job.to_owned() }).await?;
    Ok(reply.into_inner().status.and_then(|job| job.status))
}

impl Job {
    async fn outputs(&mut self, scheduler: &SchedulerAddress) -> Result<Vec<PartitionLocation>> {
        let began = Instant::now();
        let outcome = loop {
            tokio::time::sleep((began.elapsed() / 20).clamp(PAUSES.0, PAUSES.1)).await;
            match status(&mut self.scheduler, &self.id).await.map_err(|cause| scheduler.blame(&cause))? {
                Some(Status::Successful(job)) => break Ok(job.partition_location),
                Some(Status::Failed(job)) => break Err(failure::decode(&job.error)),
                // It learns of a job a moment after it has taken it, and forgets all when it restarts.
                None if began.elapsed() > NETWORK_TIMEOUT => {
                    bail!(Unavailable, "the scheduler at {} no longer knows the statement", scheduler.text)
                }
                _ => {}
            }
        };
        self.is_running = false;
        outcome
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let (mut scheduler, job_id, is_running) = (self.scheduler.clone(), self.id.clone(), self.is_running);
        let unended = self.unended.clone();
        let end = async move {
            let (began, _unended) = (Instant::now(), unended);
            // A job cannot be cancelled before it is planned.
            while is_running
                && began.elapsed() < NETWORK_TIMEOUT
                && let None | Some(Status::Queued(_)) = status(&mut scheduler, &job_id).await?
            {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            if is_running {
                scheduler.cancel_job(CancelJobParams { job_id: job_id.clone() }).await?;
            }
            scheduler.clean_job_data(CleanJobDataParams { job_id, ..Default::default() }).await
        };
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(end.inspect_err(|error| tracing::debug!(%error, "could not end a job")));
        }
    }
}

/// One output for each partition, in order. The scheduler lists a partition once for each time that it was made,
/// so taking them all would double the rows of a task that was run again.
fn one_of_each(outputs: Vec<PartitionLocation>, partitions: usize) -> Result<Vec<PartitionLocation>> {
    let numbered = |output: PartitionLocation| Some((output.partition_id.as_ref()?.partition_id as usize, output));
    let last: BTreeMap<_, _> = outputs.into_iter().filter_map(numbered).collect();
    if !last.keys().copied().eq(0..partitions) {
        bail!(Internal, "the cluster gave partitions {:?} of a plan that has {partitions}", last.keys());
    }
    Ok(last.into_values().collect())
}

/// Fails unless all the rows arrive that the task reported.
async fn fetch(output: PartitionLocation, credentials: Option<Credentials>) -> Result<BatchStream> {
    let layout = output.layout();
    let (Some(executor), Some(partition), Some(written)) =
        (output.executor_meta, output.partition_id, output.partition_stats)
    else {
        bail!(Internal, "the scheduler did not say where a partition is");
    };
    if written.num_rows == 0 {
        return Ok(stream::empty().boxed());
    }
    let place = format!("the executor at {}:{}", executor.host, executor.port);
    // Ballista has only debugging text for what went wrong.
    let failed = |cause: &dyn fmt::Display| {
        tracing::warn!(%cause, "could not fetch rows from an executor");
        error!(Unavailable, "its rows could not be fetched")
    };
    let opened = async {
        let (host, port) = (&executor.host, executor.port as u16);
        let watched = Arc::new(BallistaConfigGrpcEndpoint::new(network::watching(credentials)));
        let mut client = BallistaClient::try_new(host, port, MESSAGE_BYTES, false, Some(watched), 1, 0, 0, 0).await?;
        client.fetch_partition(&executor.id, &partition.into(), output.file_id, layout, true).await
    };
    let rows = opened.await.map_err(|cause| failed(&cause).context(&place))?;
    let counted = stream::try_unfold((rows, written.num_rows), move |(mut rows, left)| async move {
        match rows.try_next().await.map_err(|cause| failed(&cause))? {
            Some(batch) => Ok(Some((batch.clone(), (rows, left - batch.num_rows() as i64)))),
            None if left == 0 => Ok(None),
            None => Err(error!(Unavailable, "its rows ended {left} too soon")),
        }
    });
    Ok(counted.map_err(move |error: Error| error.context(&place)).boxed())
}

#[cfg(test)]
mod tests {
    use ballista_core::serde::protobuf::PartitionId;

    use super::*;

    #[test]
    fn a_partition_counts_once_and_none_may_be_missing() {
        let output = |(partition_id, task)| PartitionLocation {
            partition_id: Some(PartitionId { partition_id, ..Default::default() }),
            map_partition_id: task,
            ..Default::default()
        };
        let listed = [(1, 0), (0, 1), (1, 2)].map(output).to_vec();
        assert_eq!(one_of_each(listed.clone(), 2).unwrap(), [(0, 1), (1, 2)].map(output));
        assert!(one_of_each(listed, 3).is_err());
    }
}
