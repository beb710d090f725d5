//! A query of the lake as a table of a host's plan. It is planned with a session's rules when it is scanned.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::StreamExt;

use super::statement::state_for;
use crate::engine::forward;
use crate::engine::optimizer::physical::{Plan, plan_optimized, state_of};
use crate::engine::optimizer::plans;
use crate::engine::runtime::deep;
use crate::format::batches;

#[derive(Debug)]
pub struct Enclosed {
    plan: LogicalPlan,
    schema: SchemaRef,
    /// Whether it is a stored view, whose plan joins that of the statement which reads it.
    pub is_view: bool,
}

impl Enclosed {
    pub fn view(plan: LogicalPlan) -> Arc<dyn TableProvider> {
        let fields =
            Vec::from_iter(plan.schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true)));
        Arc::new(Self { schema: arrow::datatypes::Schema::new(fields).into(), plan, is_view: true })
    }

    /// The plan of the view that a scan reads, if it does.
    pub(super) fn view_of(scan: &TableScan) -> Option<LogicalPlan> {
        source_as_provider(&scan.source)
            .ok()?
            .downcast_ref::<Self>()
            .filter(|rows| rows.is_view)
            .map(|view| view.plan.clone())
    }

    pub(super) fn scan_of(plan: LogicalPlan) -> Result<LogicalPlan> {
        plans::behind_table("lake query", plan, |plan, schema| Arc::new(Self { plan, schema, is_view: false }))
    }

    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let state = state_for(state_of(session)?);
        let plan = plan_optimized(&state.optimize(&deep::made_shallow(&state, self.plan.clone())?)?, &state).await?;
        let columns = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let (known, parts) = (
            EquivalenceProperties::new(self.schema.project(&columns)?.into()),
            plan.output_partitioning().partition_count(),
        );
        let properties = PlanProperties::clone(plan.properties())
            .with_eq_properties(known)
            .with_partitioning(Partitioning::UnknownPartitioning(parts));
        Ok(Arc::new(Finished { plan, columns, properties: properties.into() }))
    }
}

impl TableProvider for Enclosed {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    forward!(Enclosed: scan => plan_scan);
}

/// A plan as a leaf, which no rule changes.
#[derive(Debug)]
struct Finished {
    plan: Plan,
    columns: Vec<usize>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for Finished {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name())?;
        DisplayableExecutionPlan::with_metrics(&*self.plan)
            .indent(false)
            .to_string()
            .lines()
            .try_for_each(|line| write!(f, "\n    {line}"))
    }
}

impl ExecutionPlan for Finished {
    fn name(&self) -> &str {
        "LakeQueryExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (schema, columns) = (self.schema(), self.columns.clone());
        let rows = self.plan.execute(partition, context)?.map(move |batch| {
            let batch = batch?.project(&columns)?;
            Ok(batches::new(schema.clone(), batch.columns().to_vec(), batch.num_rows())?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
