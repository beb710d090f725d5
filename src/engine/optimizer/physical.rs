//! From a session's logical plan to the plan that runs.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::task::Poll;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::{TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::OptimizerRule;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner as _};
use futures::future::OptionFuture;
use futures::{Stream, StreamExt, stream};

use super::direct::{self, Direct};
use super::joins::{self, spilling};
use super::pacing::paced;
use super::rules::SIMPLIFY;
use super::{grouping, once};
use crate::common::metrics::Timer;
use crate::engine::Workers;
use crate::engine::forward;
use crate::engine::write::change;
use crate::error::error;

/// Up to so many rows, one hash table that every thread reads beats sharing both sides out among the threads.
const MOST_IN_ONE_TABLE: f64 = 2e6;

pub type Plan = Arc<dyn ExecutionPlan>;

/// Plans as DataFusion or a host does, but with the joins arranged, so that a query can be stopped, and for the pool if
/// there is one.
#[derive(Debug)]
pub struct PhysicalPlanner {
    host: Option<Arc<dyn QueryPlanner + Send + Sync>>,
    workers: Option<Arc<Workers>>,
}

#[cfg(feature = "cluster")]
fn is_on_cluster(state: &SessionState) -> bool {
    state.config().get_extension::<crate::engine::host::remote::WritesBy>().is_some()
}

#[cfg(not(feature = "cluster"))]
fn is_on_cluster(_: &SessionState) -> bool {
    false
}

impl PhysicalPlanner {
    pub fn over(given: Option<Arc<dyn QueryPlanner + Send + Sync>>, workers: Option<Arc<Workers>>) -> Self {
        let ours = given.as_deref().and_then(|given| (given as &dyn Any).downcast_ref::<Self>());
        Self { host: ours.map_or(given.clone(), |ours| ours.host.clone()), workers }
    }

    fn of(state: &SessionState) -> Self {
        Self::over(Some(state.query_planner().clone()), None)
    }

    /// Whether a state is one of a lake's own, with no rules or planner of a host's or a cluster's.
    pub(super) fn is_alone_in(state: &SessionState) -> bool {
        let ours = (&**state.query_planner() as &dyn Any).downcast_ref::<Self>();
        ours.is_some_and(|ours| ours.host.is_none()) && !is_on_cluster(state)
    }

    async fn by_host(&self, plan: &LogicalPlan, state: &dyn Session) -> Result<Plan> {
        match &self.host {
            Some(host) => host.create_physical_plan(plan, state).await,
            None => DefaultPhysicalPlanner::default().create_physical_plan(plan, state).await,
        }
    }

    async fn plan_reads(&self, plan: &LogicalPlan, state: &SessionState) -> Result<Plan> {
        // A cluster could send to its executors neither kept rows nor our own grouping.
        let is_tuned = state.config_options().optimizer.max_passes > 0 && !is_on_cluster(state);
        let sharing = if is_tuned { once::share_repeats(plan)? } else { None };
        let (first, settings) =
            with_joins_arranged(sharing.as_ref().map_or(plan, |sharing| &sharing.plan), state).await?;
        let mut physical = self.by_host(&first, &*settings).await?.transform_up(paced).data()?;
        if is_tuned {
            physical = physical.transform_up(grouping::by_own_tables).data()?;
        }
        let may_not_fit = sharing.is_some() || physical.exists(|node| Ok(node.is::<HashJoinExec>()))?;
        if !may_not_fit || !spilling::can_repeat(plan) {
            return Ok(physical);
        }
        let (state, kept) = (state.clone(), sharing.map_or(Vec::new(), |sharing| sharing.tables));
        let again = Arc::new((Self { host: self.host.clone(), workers: None }, plan.clone(), state, kept));
        Ok(spilling::or_else(physical, move || {
            let again = again.clone();
            Box::pin(async move {
                // What was shared may be what ran out of memory, so now each copy runs by itself.
                let (planner, plan, state, kept) = &*again;
                kept.iter().for_each(|table| table.discard());
                let (plan, state) = with_joins_arranged(plan, state).await?;
                let physical = planner.by_host(&plan, &spilling::for_state(&state)).await?;
                physical.transform_up(|node| spilling::with_spills(node)?.transform_data(paced)).data()
            })
        }))
    }

    async fn plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let (state, mut plan) = (state_of(session)?, Cow::Borrowed(plan));
        if state.config_options().optimizer.max_passes == 0 {
            plan =
                Cow::Owned(plan.into_owned().transform_up_with_subqueries(|node| SIMPLIFY.rewrite(node, state))?.data);
        }
        let plan = &*plan;
        match change::plan_filtered(plan, session).await? {
            Some(physical) => physical.transform_up(paced).data(),
            None => self.plan_reads(plan, state).await,
        }
    }

    /// A whole query runs on the pool, if there is one, and is timed until its plan is dropped and its streams have ended.
    async fn plan_query(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let state = state_of(session)?;
        if let Some(passes) = direct::skipped_passes(state) {
            return Box::pin(plan_directly(plan, state, passes)).await;
        }
        if !may_be_heavy(plan)? {
            return self.plan(plan, session).await;
        }
        let timer = Arc::new(Timer::start("rowlake_query_seconds"));
        let mut physical = self.plan(plan, session).await?;
        if let Some(workers) = &self.workers {
            physical = workers.take_on(physical);
        }
        Ok(RunBy::new("TimedExec", physical, move |input, partition, context| {
            let (mut rows, mut timer) = (input.execute(partition, context)?, Some(timer.clone()));
            let rows = stream::poll_fn(move |task| {
                let polled = rows.poll_next_unpin(task);
                timer.take_if(|_| matches!(polled, Poll::Ready(None | Some(Err(_)))));
                polled
            });
            Ok(as_rows(input.schema(), rows))
        }))
    }
}

/// The frame's user may have added to the plan, which then needs its optimizer again.
async fn plan_directly(plan: &LogicalPlan, state: &SessionState, passes: usize) -> Result<Plan> {
    if let Some(direct) = Direct::of(plan, state).map_or(Ok(None), |direct| direct.compile(|| state))? {
        let rows = direct.run(state).await?;
        let schema = rows.schema();
        return Ok(MemorySourceConfig::try_new_exec(
            &[Vec::from_iter((rows.num_rows() > 0).then_some(rows))],
            schema,
            None,
        )?);
    }
    let mut state = state.clone();
    state.config_mut().options_mut().optimizer.max_passes = passes;
    state.create_physical_plan(plan).await
}

/// The plan, and the settings with which DataFusion keeps to its joins.
async fn with_joins_arranged<'a>(
    plan: &'a LogicalPlan,
    state: &'a SessionState,
) -> Result<(Cow<'a, LogicalPlan>, Cow<'a, SessionState>)> {
    let options = &state.config_options().optimizer;
    let reorders = options.join_reordering && options.max_passes > 0;
    let arranged = OptionFuture::from(reorders.then(|| joins::arrange(plan, state))).await.transpose()?.flatten();
    let Some(arranged) = arranged else { return Ok((Cow::Borrowed(plan), Cow::Borrowed(state))) };
    let mut state = state.clone();
    let options = &mut state.config_mut().options_mut().optimizer;
    options.join_reordering = false;
    options.repartition_joins &= arranged.most_held > MOST_IN_ONE_TABLE;
    Ok((Cow::Owned(arranged.plan), Cow::Owned(state)))
}

/// The values of a small insert, and a procedure's report, must not queue behind heavy queries.
fn may_be_heavy(plan: &LogicalPlan) -> Result<bool> {
    use LogicalPlan::*;
    let mut is_heavy = false;
    plan.apply_with_subqueries(|node| {
        is_heavy |= match node {
            TableScan(scan) => !source_as_provider(&scan.source).is_ok_and(|table| table.is::<MemTable>()),
            other => !matches!(other, Values(_) | EmptyRelation(_) | Projection(_) | SubqueryAlias(_) | Explain(_)),
        };
        Ok(if matches!(node, Explain(_)) { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
    })?;
    Ok(is_heavy)
}

impl QueryPlanner for PhysicalPlanner {
    forward!(PhysicalPlanner: create_physical_plan => plan_query);
}

pub fn state_of(session: &dyn Session) -> Result<&SessionState> {
    let state = session.as_any().downcast_ref();
    state.ok_or_else(|| error!(Unsupported, "a lake's tables need DataFusion's own SessionState").into())
}

/// Plans an optimized part of a query. The plan around it has taken any place in the pool.
pub async fn plan_optimized(plan: &LogicalPlan, state: &SessionState) -> Result<Plan> {
    PhysicalPlanner::of(state).plan(plan, state).await
}

pub fn as_rows(
    schema: SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(schema, batches))
}

/// A plan that gives a stream's rows, once.
pub fn reading(rows: SendableRecordBatchStream) -> Plan {
    let (schema, rows) = (rows.schema(), parking_lot::Mutex::new(Some(rows)));
    RunBy::new("StreamExec", Arc::new(EmptyExec::new(schema)), move |_, _, _| {
        rows.lock().take().ok_or_else(|| error!(Internal, "a stream was read twice").into())
    })
}

type Run = dyn Fn(&Arc<dyn ExecutionPlan>, usize, Arc<TaskContext>) -> Result<SendableRecordBatchStream> + Send + Sync;

pub fn is_join(node: &Arc<dyn ExecutionPlan>) -> bool {
    node.name().ends_with("JoinExec")
}

/// A node of a finished plan that gives its input's rows as they are, and decides only how that runs.
#[derive(Clone)]
pub struct RunBy {
    name: &'static str,
    input: Arc<dyn ExecutionPlan>,
    run: Arc<Run>,
    metrics: Option<ExecutionPlanMetricsSet>,
}

impl RunBy {
    #[expect(clippy::new_ret_no_self)]
    pub fn new(
        name: &'static str,
        input: Arc<dyn ExecutionPlan>,
        run: impl Fn(&Arc<dyn ExecutionPlan>, usize, Arc<TaskContext>) -> Result<SendableRecordBatchStream>
        + Send
        + Sync
        + 'static,
    ) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self { name, input, run: Arc::new(run), metrics: None })
    }

    /// For one that does its input's work, with the figures that `EXPLAIN ANALYZE` shows of it.
    pub fn measured(
        name: &'static str,
        input: Plan,
        metrics: ExecutionPlanMetricsSet,
        run: impl Fn(&Plan, usize, Arc<TaskContext>) -> Result<SendableRecordBatchStream> + Send + Sync + 'static,
    ) -> Plan {
        Arc::new(Self { name, input, run: Arc::new(run), metrics: Some(metrics) })
    }
}

impl ExecutionPlan for RunBy {
    fn name(&self) -> &str {
        self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.metrics.as_ref().map(ExecutionPlanMetricsSet::clone_inner)
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.pop().unwrap_or_else(|| self.input.clone()), ..Self::clone(&self) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        (self.run)(&self.input, partition, context)
    }
}

impl DisplayAs for RunBy {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl fmt::Debug for RunBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(self.name).field(&self.input).finish()
    }
}
