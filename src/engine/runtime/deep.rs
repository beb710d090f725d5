//! Running a plan that is too deep for the stack of whoever collects it.
//!
//! DataFusion optimises, plans and runs a query by recursion, on the caller's thread and in tasks that it
//! spawns. So a deep plan is hidden behind a table, whose scan does all that on large stacks.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DataFusionError;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::dataframe::DataFrame;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, Subquery, TableType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::common::stack;
use crate::common::stack::WithStack;
use crate::engine::forward;
use crate::engine::optimizer::physical::{plan_optimized, state_of};
use crate::engine::optimizer::plans::behind_table;
use crate::error::{Result, bail, error};
use crate::format::batches;
use crate::format::limits::{PLAN_DEPTH, PLAN_PARTS};

/// How many levels of expressions an ordinary stack has room for. A step of a plan counts as two, and a
/// level of a type as four.
const SHALLOW: usize = 80;

/// Measures plans and expressions.
#[derive(Default)]
struct Gauge {
    parts: usize,
}

impl Gauge {
    fn count(&mut self, parts: usize) -> Result<()> {
        self.parts += parts;
        if self.parts > PLAN_PARTS {
            bail!(
                Invalid,
                "the query has more than {PLAN_PARTS} parts once its views and WITH queries are in place; \
                 each subquery doubles what lies within it"
            );
        }
        Ok(())
    }

    fn twice(&mut self, measure: impl FnOnce(&mut Self) -> Result<usize>) -> Result<usize> {
        let (before, depth) = (self.parts, measure(self)?);
        self.count(self.parts - before).map(|()| depth)
    }

    fn plan(&mut self, plan: &LogicalPlan, above: usize) -> Result<usize> {
        self.count(1)?;
        if above > PLAN_DEPTH {
            bail!(
                Invalid,
                "the query's steps are more than {PLAN_DEPTH} deep once its views and WITH queries are in place"
            );
        }
        let (mut deepest, mut exprs) = (0, 0);
        plan.apply_expressions(|expr| {
            self.parts -= usize::from(matches!(plan, LogicalPlan::Values(_)));
            (deepest, exprs) = (deepest.max(self.expr(expr, above)?), exprs + 1);
            Ok(TreeNodeRecursion::Continue)
        })?;
        for input in plan.inputs() {
            deepest = deepest.max(stack::with(STEP, || self.plan(input, above + 1))?);
        }
        Ok(2 + match plan {
            // DataFusion makes one chain of conditions of their keys.
            LogicalPlan::Sort(_) | LogicalPlan::Join(_) => deepest + exprs,
            LogicalPlan::TableScan(scan) => {
                let fields = scan.projected_schema.fields().iter();
                deepest + 4 * fields.map(batches::depth).max().unwrap_or(0)
            }
            _ => deepest,
        })
    }

    fn expr(&mut self, expr: &Expr, above: usize) -> Result<usize> {
        self.count(1)?;
        // DataFusion takes a balanced tree of these apart, and joins the parts in a chain.
        let adds_up = matches!(expr, Expr::BinaryExpr(binary) if matches!(binary.op, Operator::And | Operator::Or));
        let mut subquery = |query: &Subquery| self.twice(|gauge| gauge.plan(&query.subquery, above + 1));
        let mut depth = match expr {
            Expr::ScalarSubquery(query) => subquery(query)?,
            Expr::Exists(exists) => subquery(&exists.subquery)?,
            Expr::InSubquery(within) => subquery(&within.subquery)?,
            Expr::SetComparison(comparison) => subquery(&comparison.subquery)?,
            Expr::Cast(cast) => 4 * batches::depth(&cast.field),
            Expr::ScalarFunction(call) if call.name().starts_with("arrow_") => {
                let type_names = call.args.iter().filter_map(|argument| argument.as_literal()?.try_as_str()?);
                4 * type_names.map(|name| name.matches('(').count()).sum::<usize>()
            }
            // It may become a chain of conditions.
            Expr::Case(case) => case.when_then_expr.len(),
            _ => 0,
        };
        expr.apply_children(|child| {
            let within = stack::with(STEP, || self.expr(child, above))?;
            depth = if adds_up { depth + within } else { depth.max(within) };
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(depth + usize::from(!adds_up))
    }
}

/// The stack for one level of the gauge's own recursion.
const STEP: usize = 64 << 10;

/// Whether an expression can be evaluated on any stack.
pub fn is_shallow(expr: &Expr) -> Result<bool> {
    Ok(Gauge::default().expr(expr, 0)? <= SHALLOW + SHALLOW / 4)
}

/// Refuses a plan that is past the limits, and says whether it needs a large stack.
pub fn is_deep(plan: &LogicalPlan) -> Result<bool> {
    Ok(Gauge::default().plan(plan, 0)? > SHALLOW)
}

/// A frame that can be collected on any stack.
pub fn frame(state: SessionState, plan: LogicalPlan) -> Result<DataFrame> {
    let plan = made_shallow(&state, plan)?;
    Ok(DataFrame::new(state, plan))
}

/// The plan itself, or a shallow one that gives its rows.
pub fn made_shallow(state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    if !is_deep(&plan)? {
        return Ok(plan);
    }
    // The columns' types are known only after the analysis.
    let plan = stack::with(stack::LARGE, move || state.optimize(&plan))?;
    let runtime = threads()?;
    Ok(behind_table("deep query", plan, |plan, schema| Arc::new(Hidden(Arc::new(Query { schema, plan, runtime }))))?)
}

/// A stream of DataFusion's that has, as have the tasks that it spawns, the stack for rows of a schema.
pub fn with_room_for<T>(schema: &Schema, rows: T) -> Result<WithStack<T>> {
    Ok(match batches::stack_for(schema) {
        0 => WithStack::new(0, rows),
        needed => WithStack::new(needed, rows).spawning_on(threads()?),
    })
}

/// The process's threads with large stacks, which the first deep query starts.
fn threads() -> Result<Handle> {
    // With the id of their process, since a fork leaves them behind.
    static THREADS: Mutex<Option<(u32, &Runtime)>> = Mutex::new(None);
    let mut threads = THREADS.lock();
    if let Some((_, runtime)) = threads.filter(|(process, _)| *process == std::process::id()) {
        return Ok(runtime.handle().clone());
    }
    let count = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(count).thread_stack_size(stack::LARGE + (64 << 20)).max_blocking_threads(2 * count);
    let built = builder.thread_name("rowlake-deep").enable_all().build();
    let runtime = built.map_err(|cause| error!(Unavailable, "starting threads for a deep query: {cause}"))?;
    Ok(threads.insert((std::process::id(), Box::leak(runtime.into()))).1.handle().clone())
}

struct Query {
    schema: SchemaRef,
    plan: LogicalPlan,
    runtime: Handle,
}

impl Drop for Query {
    fn drop(&mut self) {
        stack::with(stack::LARGE, || drop(std::mem::take(&mut self.plan)));
    }
}

#[derive(Debug)]
struct Hidden(Arc<Query>);

/// With the state of the statement that scans it, by which a host's tables find their snapshot.
#[derive(Debug)]
struct Scanned(Arc<Query>, Arc<SessionState>);

impl std::fmt::Debug for Query {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a deep query")
    }
}

impl Hidden {
    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let rows = Arc::new(Scanned(self.0.clone(), Arc::new(state_of(session)?.clone())));
        Ok(Arc::new(StreamingTableExec::try_new(self.schema(), vec![rows], projection, [], false, limit)?))
    }
}

impl TableProvider for Hidden {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    forward!(Hidden: scan => plan_scan);
}

impl PartitionStream for Scanned {
    fn schema(&self) -> &SchemaRef {
        &self.0.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (query, state, schema) = (self.0.clone(), self.1.clone(), self.0.schema.clone());
        let rows = async move {
            let plan = plan_optimized(&query.plan, &state).await?;
            let renamed = execute_stream(plan, context)?.map(move |batch| {
                let batch = batch?;
                Ok::<_, DataFusionError>(batches::new(
                    query.schema.clone(),
                    batch.columns().to_vec(),
                    batch.num_rows(),
                )?)
            });
            Ok::<_, DataFusionError>(renamed)
        };
        let rows = WithStack::new(stack::LARGE, stream::once(rows).try_flatten().boxed());
        Box::pin(RecordBatchStreamAdapter::new(schema, rows.spawning_on(self.0.runtime.clone())))
    }
}
