//! Writing an insert's files on the executors.
//!
//! Each partition's task writes files under names of their own, and gives their descriptions as its rows. The session
//! takes those of one run of each partition, and commits them together. What a lost or repeated task wrote is never
//! named, and is an orphan to the cleanup.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, replace_children_if_necessary};
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties, collect,
};
use futures::future::BoxFuture;
use futures::stream;

use super::Plan;
use super::codec::{self, Codec};
use super::job::Client;
use super::placement::{bytes_read, for_sending, survives};
use super::query::ClusterExec;
use crate::engine::PlannedQuery;
use crate::engine::host::remote::{FileJob, RunBy, Writers};
use crate::error::error;
use crate::format::files::NewFile;

pub struct Executors(pub Arc<Client>);

impl Writers for Executors {
    fn write<'a>(
        &'a self,
        job: FileJob,
        query: &'a PlannedQuery,
    ) -> BoxFuture<'a, crate::error::Result<Option<Vec<NewFile>>>> {
        Box::pin(async move {
            let options = query.task.session_config().options();
            let Some(plan) = self.writing(&Arc::new(job), &query.plan, options)? else { return Ok(None) };
            let mut files = Vec::new();
            for batch in collect(plan, query.task.clone()).await? {
                let described = batch.column(0).as_binary_opt::<i64>();
                for bytes in
                    described.ok_or_else(|| error!(Internal, "a task did not describe its files"))?.iter().flatten()
                {
                    files.push(codec::unpack(bytes)?);
                }
            }
            Ok(Some(files))
        })
    }
}

impl Executors {
    /// A plan that gives descriptions of files in place of the rows. `None` unless all of those are made on the cluster.
    fn writing(&self, job: &Arc<FileJob>, rows: &Plan, options: &ConfigOptions) -> Result<Option<Plan>> {
        let codec = &self.0.codec;
        // These pass their first input's rows on.
        if rows.is::<RunBy>() || rows.is::<ScalarSubqueryExec>() {
            let mut inputs = rows.children().into_iter().cloned();
            let Some(first) = inputs.next().map(|first| self.writing(job, &first, options)).transpose()?.flatten()
            else {
                return Ok(None);
            };
            return replace_children_if_necessary(rows.clone(), [first].into_iter().chain(inputs).collect()).map(Some);
        }
        let sent = match rows.downcast_ref::<ClusterExec>() {
            Some(rows) => Some(rows.sent.clone()),
            // A series is not worth sending for a query, but may make much to write.
            None if rows.exists(|node| Ok(node.is::<LazyMemoryExec>()))? => for_sending(codec, rows.clone(), options),
            None => None,
        };
        let Some(mut sent) = sent else { return Ok(None) };
        // Each task makes a file at least, and little data should make few.
        let is_little = bytes_read(&sent)? < job.target_file_bytes()? as u64 / 4;
        if is_little && sent.output_partitioning().partition_count() > 1 {
            sent = Arc::new(CoalescePartitionsExec::new(sent));
        }
        let write = WriteExec::plan(codec, job.clone(), sent);
        Ok(survives(codec, &write, options).then(|| ClusterExec::plan(self.0.clone(), write)))
    }
}

/// Writes each partition of its input to files, and gives a row for each file.
#[derive(Clone)]
pub struct WriteExec {
    codec: Codec,
    pub job: Arc<FileJob>,
    rows: Plan,
    properties: Arc<PlanProperties>,
}

impl WriteExec {
    pub fn plan(codec: &Codec, job: Arc<FileJob>, rows: Plan) -> Plan {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(Schema::new(vec![Field::new("file", DataType::LargeBinary, false)]))),
            Partitioning::UnknownPartitioning(rows.output_partitioning().partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Arc::new(Self { codec: codec.clone(), job, rows, properties: Arc::new(properties) })
    }
}

impl ExecutionPlan for WriteExec {
    fn name(&self) -> &str {
        "WriteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.rows]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::plan(&self.codec, self.job.clone(), children.pop().unwrap_or_else(|| self.rows.clone())))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (rows, write) = (self.rows.execute(partition, task)?, self.clone());
        let described = async move {
            let files = write.job.run(&write.codec.storage, &write.codec.memory, rows).await?;
            let described = files.iter().map(codec::pack).collect::<Result<Vec<_>>>()?;
            let described: ArrayRef = Arc::new(LargeBinaryArray::from_iter_values(described));
            Ok(RecordBatch::try_new(write.schema(), vec![described])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(described))))
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "WriteExec: table={}", self.job.table.name)
    }
}

impl fmt::Debug for WriteExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
