//! A plan's rows as a table, which is filled when it is first read.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, SpillManager, execute_stream,
};
use futures::future::{BoxFuture, Shared};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::engine::forward;
use crate::engine::optimizer::joins::{self, Estimate};
use crate::engine::optimizer::physical::{Plan, plan_optimized, state_of};
use crate::format::batches;

/// The rows stay in memory while they take no more than one of so many parts of the pool. The rest go to a file.
const PARTS_OF_POOL: usize = 16;

#[derive(Debug)]
pub struct Kept {
    plan: LogicalPlan,
    is_optimized: bool,
    schema: SchemaRef,
    run: OnceCell<Arc<Run>>,
}

#[derive(Debug)]
struct Run {
    plan: Plan,
    schema: SchemaRef,
    estimate: Option<Estimate>,
    rows: Mutex<Option<Shared<Filling>>>,
}

type Filling = BoxFuture<'static, Result<Arc<Rows>, Arc<DataFusionError>>>;

impl Kept {
    pub fn new(plan: LogicalPlan, is_optimized: bool, schema: SchemaRef) -> Self {
        Self { plan, is_optimized, schema, run: OnceCell::new() }
    }

    fn run<'a>(&'a self, session: &'a dyn Session) -> BoxFuture<'a, Result<&'a Arc<Run>>> {
        Box::pin(self.run.get_or_try_init(move || async move {
            let state = state_of(session)?;
            let logical = if self.is_optimized { self.plan.clone() } else { state.optimize(&self.plan)? };
            let (plan, estimate) = (plan_optimized(&logical, state).await?, joins::estimate(&logical, state).await?);
            Ok(Arc::new(Run { plan, schema: self.schema(), estimate, rows: Mutex::default() }))
        }))
    }

    /// Also plans the rows, with this session's settings.
    pub async fn estimate<'a>(&'a self, session: &'a dyn Session) -> Result<Option<&'a Estimate>> {
        Ok(self.run(session).await?.estimate.as_ref())
    }

    /// Frees the rows, or stops making them. Nothing may read the table afterwards.
    pub fn discard(&self) {
        drop(self.run.get().and_then(|run| run.rows.lock().take()));
    }

    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let columns = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(self.schema.project(&columns)?.into()),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Ok(Arc::new(KeptExec { run: self.run(session).await?.clone(), columns, properties: properties.into() }))
    }
}

impl TableProvider for Kept {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    forward!(Kept: scan => plan_scan);
}

struct Rows {
    first: Vec<RecordBatch>,
    _memory: MemoryReservation,
    rest: Option<Arc<dyn SpillFile>>,
    spills: SpillManager,
}

impl Rows {
    async fn of(plan: Plan, schema: SchemaRef, context: Arc<TaskContext>) -> Result<Arc<Self>> {
        let (runtime, metrics) = (context.runtime_env(), SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0));
        let room = match runtime.memory_pool.memory_limit() {
            MemoryLimit::Finite(size) if runtime.disk_manager.tmp_files_enabled() => size / PARTS_OF_POOL,
            _ => usize::MAX,
        };
        let memory = MemoryConsumer::new("a query that runs once").register(&runtime.memory_pool);
        let (spills, mut first, mut file) = (SpillManager::new(runtime, metrics, schema.clone()), Vec::new(), None);
        let mut rows = execute_stream(plan, context)?;
        while let Some(batch) = rows.try_next().await? {
            // A batch can be a slice of a far larger one.
            let batch = batches::compact(&schema, &[&batch])?;
            let bytes = batch.get_array_memory_size();
            let file = match &mut file {
                Some(file) => file,
                None if memory.size() + bytes <= room && memory.try_grow(bytes).is_ok() => {
                    first.push(batch);
                    continue;
                }
                None => file.insert(spills.create_in_progress_file("a query that runs once")?),
            };
            file.append_batch(&batch)?;
        }
        let rest = file.map(|mut file| file.finish()).transpose()?.flatten();
        Ok(Arc::new(Self { first, _memory: memory, rest, spills }))
    }

    fn read(self: Arc<Self>) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let rest = self.rest.clone().map(|file| self.spills.read_spill_as_stream_unbuffered(file, None)).transpose()?;
        let first = (0..self.first.len()).map(move |index| Ok(self.first[index].clone()));
        Ok(stream::iter(first).chain(stream::iter(rest).flatten()).boxed())
    }
}

/// One place that reads the rows. Their plan is not its child, since a rule would change that for this place alone.
#[derive(Debug)]
struct KeptExec {
    run: Arc<Run>,
    columns: Vec<usize>,
    properties: Arc<PlanProperties>,
}

impl ExecutionPlan for KeptExec {
    fn name(&self) -> &str {
        "KeptExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (Run { plan, schema, rows, .. }, columns) = (&*self.run, self.columns.clone());
        let fill = || Rows::of(plan.clone(), schema.clone(), context).map_err(Arc::new).boxed().shared();
        let filled = rows.lock().get_or_insert_with(fill).clone();
        let rows = filled.map(|rows| rows.map_err(DataFusionError::Shared)?.read()).try_flatten_stream();
        let chosen = rows.map(move |batch| Ok(batch?.project(&columns)?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), chosen)))
    }
}

impl DisplayAs for KeptExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if format == DisplayFormatType::TreeRender {
            return Ok(());
        }
        let has_run = self.run.rows.lock().is_some();
        let show = if has_run { DisplayableExecutionPlan::with_metrics } else { DisplayableExecutionPlan::new };
        write!(f, "KeptExec: projection={:?}, of one run of", self.columns)?;
        show(&*self.run.plan).indent(false).to_string().lines().try_for_each(|line| write!(f, "\n: {line}"))
    }
}
