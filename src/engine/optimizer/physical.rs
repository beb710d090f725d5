//! From a session's logical plan to the plan that runs.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::OptimizerRule;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner as _};
use futures::StreamExt;
use futures::future::OptionFuture;

use super::joins;
use super::rules::SIMPLIFY;
use crate::engine::Workers;
use crate::engine::write::change;
use crate::error::error;

/// How long a join may keep its thread while batches pass through it.
const SLICE: Duration = Duration::from_millis(10);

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

impl PhysicalPlanner {
    pub fn over(given: Option<Arc<dyn QueryPlanner + Send + Sync>>, workers: Option<Arc<Workers>>) -> Self {
        let ours = given.as_deref().and_then(|given| (given as &dyn Any).downcast_ref::<Self>());
        Self { host: ours.map_or(given.clone(), |ours| ours.host.clone()), workers }
    }

    fn of(state: &SessionState) -> Self {
        Self::over(Some(state.query_planner().clone()), None)
    }

    async fn by_host(&self, plan: &LogicalPlan, state: &dyn Session) -> Result<Plan> {
        match &self.host {
            Some(host) => host.create_physical_plan(plan, state).await,
            None => DefaultPhysicalPlanner::default().create_physical_plan(plan, state).await,
        }
    }

    async fn with_joins_arranged(&self, plan: &LogicalPlan, state: &SessionState) -> Result<Plan> {
        let options = &state.config_options().optimizer;
        let Some(arranged) = OptionFuture::from(
            (options.join_reordering && options.max_passes > 0).then(|| joins::arrange(plan, state)),
        )
        .await
        .transpose()?
        .flatten() else {
            return self.by_host(plan, state).await;
        };
        let mut state = state.clone();
        let options = &mut state.config_mut().options_mut().optimizer;
        options.join_reordering = false;
        options.repartition_joins &= arranged.most_held > MOST_IN_ONE_TABLE;
        self.by_host(&arranged.plan, &state).await
    }
}

#[async_trait]
impl QueryPlanner for PhysicalPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let (state, mut plan) = (state_of(session)?, Cow::Borrowed(plan));
        if state.config_options().optimizer.max_passes == 0 {
            plan =
                Cow::Owned(plan.into_owned().transform_up_with_subqueries(|node| SIMPLIFY.rewrite(node, state))?.data);
        }
        let plan = &*plan;
        let physical = match change::plan_filtered(plan, session).await? {
            Some(physical) => physical,
            None => self.with_joins_arranged(plan, state).await?.transform_up(with_pauses).data()?,
        };
        match &self.workers {
            Some(workers) => workers.take_on(plan, physical),
            None => Ok(physical),
        }
    }
}

pub fn state_of(session: &dyn Session) -> Result<&SessionState> {
    let state = session.as_any().downcast_ref();
    state.ok_or_else(|| error!(Unsupported, "a lake's tables need DataFusion's own SessionState").into())
}

/// Plans an optimized part of a query. The plan around it has taken any place in the pool.
pub async fn plan_optimized(plan: &LogicalPlan, state: &SessionState) -> Result<Plan> {
    PhysicalPlanner::of(state).create_physical_plan(plan, state).await
}

pub async fn plan_part(plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
    let state = state_of(session)?;
    plan_optimized(&state.optimize(plan)?, state).await
}

/// DataFusion lets other tasks run only after many batches of input, and a join can make hours of work of one.
fn with_pauses(node: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let pausing = |input: Arc<dyn ExecutionPlan>| {
        RunBy::new("PausingExec", input, |input, partition, context| {
            let mut since = Instant::now();
            let batches = input.execute(partition, context)?.then(move |batch| {
                let is_due = since.elapsed() >= SLICE;
                since = if is_due { Instant::now() } else { since };
                async move {
                    if is_due {
                        tokio::task::yield_now().await;
                    }
                    batch
                }
            });
            Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), batches)))
        })
    };
    Ok(match node.children()[..] {
        [built, probing] if is_join(&node) => Transformed::yes(pausing(replace_children_if_necessary(
            node.clone(),
            vec![built.clone(), pausing(probing.clone())],
        )?)),
        _ => Transformed::no(node),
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
        Arc::new(Self { name, input, run: Arc::new(run) })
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
