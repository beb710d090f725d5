//! A task's error on its way to the session. Ballista passes on only its debugging text.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::prelude::SessionConfig;

use crate::error::{Error, ErrorKind, error, sqlstate};

const MARK: &str = "rowlake-error:";

/// What a task can fail with. Any other kind arrives as the first.
const KINDS: [ErrorKind; 7] = {
    use ErrorKind::*;
    [Internal, Unavailable, NotFound, Invalid, Unsupported, Exhausted, Corrupt]
};
const CODES: [&str; 4] = [sqlstate::NOT_NULL, sqlstate::BAD_VALUE, sqlstate::OUT_OF_RANGE, sqlstate::DIVISION_BY_ZERO];

fn encode(error: &Error) -> String {
    let kind = KINDS.iter().position(|kind| *kind == error.kind()).unwrap_or(0);
    format!("{MARK}{};", BASE64_URL_SAFE_NO_PAD.encode(format!("{kind} {} {error}", error.sqlstate())))
}

/// The error of a job that failed with this text.
pub fn decode(text: &str) -> Error {
    let ours = || {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.split_once(MARK)?.1.split_once(';')?.0).ok()?;
        let (kind, rest) = str::from_utf8(&bytes).ok()?.split_once(' ')?;
        let (code, message) = rest.split_once(' ')?;
        let error = Error::new(*KINDS.get(kind.parse::<usize>().ok()?)?, message);
        Some(CODES.into_iter().filter(|known| *known == code).fold(error, Error::coded))
    };
    ours().unwrap_or_else(|| error!(Unavailable, "the cluster could not finish the statement: {}", text.trim()))
}

/// `None` for Ballista's own, such as lost rows of an earlier stage, which the scheduler then makes again.
fn cause(error: &DataFusionError) -> Option<Error> {
    let DataFusionError::External(outer) = error.find_root() else { return Some(Error::of_datafusion(error)) };
    match outer.downcast_ref() {
        Some(BallistaError::DataFusionError(inner)) => cause(inner),
        Some(BallistaError::ArrowError(inner)) => Some(Error::of_arrow(inner)),
        Some(_) => None,
        None => Some(Error::of_datafusion(error)),
    }
}

fn report(error: DataFusionError) -> DataFusionError {
    match cause(&error) {
        // The scheduler tries these again.
        Some(cause) if cause.kind() == ErrorKind::Unavailable => std::io::Error::other(encode(&cause)).into(),
        Some(cause) => DataFusionError::Execution(encode(&cause)),
        None => error,
    }
}

/// Ballista's own engine, whose tasks fail in words that [`decode`] reads.
#[derive(Default)]
pub struct ReportingEngine(DefaultExecutionEngine);

impl ExecutionEngine for ReportingEngine {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        folder: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        Ok(Arc::new(Task(self.0.create_query_stage_exec(job, stage, task, partitions, plan, folder, config)?)))
    }
}

/// It leaves out the reports that only Ballista's adaptive planner reads.
#[derive(Debug)]
struct Task(Arc<dyn QueryStageExecutor>);

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

#[async_trait]
impl QueryStageExecutor for Task {
    async fn execute_query_stage(&self, task: usize, context: Arc<TaskContext>) -> Result<Vec<ShuffleWritePartition>> {
        self.0.execute_query_stage(task, context).await.map_err(report)
    }

    /// None. If two tasks of a stage report those of different nodes, as the sides of a union may, the scheduler
    /// counts the second as done and forgets its rows.
    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_keeps_its_kind_code_and_text() {
        let sent = error!(Invalid, "column \"é\"; of\ntable t").coded(sqlstate::NOT_NULL);
        let arrived = decode(&format!("Job failed due to stage 1 failed: {:?}", report(sent.clone().into())));
        assert_eq!((format!("{arrived:?}"), arrived.sqlstate()), (format!("{sent:?}"), sqlstate::NOT_NULL));
        assert_eq!(decode("all executors were lost").kind(), ErrorKind::Unavailable);
    }
}
