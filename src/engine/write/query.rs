//! A query whose rows are to be written.

use std::sync::Arc;

use datafusion::dataframe::DataFrame;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, SendableRecordBatchStream, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};

use crate::engine::{Batches, Matching, Transaction};
use crate::error::Result;
use crate::format::table::Table;

/// It has chosen its files, and has not begun to run.
pub struct PlannedQuery {
    pub plan: Arc<dyn ExecutionPlan>,
    pub task: Arc<TaskContext>,
}

impl PlannedQuery {
    pub async fn of(frame: DataFrame) -> Result<Self> {
        Ok(Self { task: Arc::new(frame.task_ctx()), plan: frame.create_physical_plan().await? })
    }

    /// The rows of one partition after the other. Each side of a UNION ALL is one, even on a single core.
    pub fn in_order(self) -> Batches {
        let Self { plan, task } = self;
        let (schema, partitions) = (plan.schema(), 0..plan.properties().partitioning.partition_count());
        let rows = stream::iter(partitions).map(move |partition| plan.execute(partition, task.clone())).try_flatten();
        let rows: SendableRecordBatchStream = Box::pin(RecordBatchStreamAdapter::new(schema, rows));
        rows.into()
    }
}

impl Transaction {
    /// Adds a query's rows as the columns at these positions, and returns how many there were.
    pub async fn insert_query(&mut self, table: &Arc<Table>, targets: &[usize], query: PlannedQuery) -> Result<u64> {
        #[cfg(feature = "cluster")]
        if self.returned.is_none()
            && let Some(count) = Box::pin(self.insert_remotely(table, targets, &query)).await?
        {
            return Ok(count);
        }
        self.insert(table, Matching::Positions(targets), execute_stream(query.plan, query.task)?.into()).await
    }
}
