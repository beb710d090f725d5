//! The node that stands in a session's plan for a part that runs on the cluster.

use std::fmt;
use std::sync::Arc;

use arrow::compute::cast;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties, displayable,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::job::Client;
use crate::error::Error;
use crate::format::batches;

#[derive(Debug)]
pub struct ClusterExec {
    client: Arc<Client>,
    /// It is no child, so that nothing changes it further.
    pub sent: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl ClusterExec {
    /// It has one partition, with those of `sent` one after the other.
    pub fn plan(client: Arc<Client>, sent: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let properties = match sent.output_partitioning().partition_count() {
            1 => sent.properties().clone(),
            _ => CoalescePartitionsExec::new(sent.clone()).properties().clone(),
        };
        Arc::new(Self { client, sent, properties })
    }
}

impl ExecutionPlan for ClusterExec {
    fn name(&self) -> &str {
        "ClusterExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (client, sent, schema) = (self.client.clone(), self.sent.clone(), self.schema());
        let rows = stream::once(async move { client.run(sent, task.session_config()).await }).try_flatten();
        // Dictionaries come back expanded, and the metadata that tells a UUID from bytes may not come at all.
        let rows = rows.map(move |batch: Result<_, Error>| {
            let (_, columns, count) = batch?.into_parts();
            let columns = columns.iter().zip(schema.fields()).map(|(values, field)| cast(values, field.data_type()));
            Ok(batches::new(schema.clone(), columns.collect::<Result<_, _>>()?, count)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}

impl DisplayAs for ClusterExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            f.write_str("ClusterExec: ")?;
        }
        write!(f, "scheduler={}", self.client.address.text)?;
        let sent = displayable(&*self.sent).indent(format == DisplayFormatType::Verbose).to_string();
        sent.lines().filter(|_| format != DisplayFormatType::TreeRender).try_for_each(|line| write!(f, "\n  > {line}"))
    }
}
