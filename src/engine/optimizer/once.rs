//! Running a part of a plan once, though the plan reads it in several places.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchemaRef, DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, TableType, UserDefinedLogicalNodeCore};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{FutureExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

use super::physical::plan_part;
use super::plans;
use super::typing::{Typer, has_leaf};
use crate::engine::forward;
use crate::format::batches;

/// The aggregates whose value does not depend on the order of the rows, unless they add floats.
const EXACT: [&str; 7] = ["count", "sum", "avg", "min", "max", "bool_and", "bool_or"];

/// Marks a plan whose copies all stand for one run of it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct Once {
    pub id: u64,
    pub input: LogicalPlan,
}

pub fn once(input: LogicalPlan) -> LogicalPlan {
    static IDS: AtomicU64 = AtomicU64::new(0);
    LogicalPlan::Extension(Extension { node: Arc::new(Once { id: IDS.fetch_add(1, Ordering::Relaxed), input }) })
}

/// A plan whose copies all give the same rows.
pub fn repeatable(plan: LogicalPlan) -> LogicalPlan {
    let is_exact = |call: &Expr, input: &LogicalPlan| match call.clone().unalias() {
        Expr::AggregateFunction(call) if EXACT.contains(&call.func.name()) => {
            let is_float = |value| Typer(input.schema()).ty(value).is_ok_and(|ty| has_leaf(&ty, |ty| ty.is_floating()));
            !["sum", "avg"].contains(&call.func.name()) || !call.params.args.iter().any(is_float)
        }
        _ => false,
    };
    let mut varies = |node: &LogicalPlan| match node {
        _ if plans::any_part(node, Expr::is_volatile_node) => true,
        LogicalPlan::Aggregate(groups) => !groups.aggr_expr.iter().all(|call| is_exact(call, &groups.input)),
        LogicalPlan::Sort(sort) => sort.fetch.is_some(),
        LogicalPlan::Distinct(distinct) => matches!(distinct, datafusion::logical_expr::Distinct::On(_)),
        other => matches!(other, LogicalPlan::Limit(_) | LogicalPlan::Window(_)),
    };
    if Once::of(&plan).is_none() && plans::any_node(&plan, &mut varies) { once(plan) } else { plan }
}

impl Once {
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        if let LogicalPlan::Extension(extension) = plan { extension.node.as_any().downcast_ref() } else { None }
    }
}

impl UserDefinedLogicalNodeCore for Once {
    fn name(&self) -> &str {
        "Once"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Once")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { id: self.id, input: inputs.pop().unwrap_or_else(|| self.input.clone()) })
    }
}

/// Takes the marks out. The copies of a plan become scans of one table, which keeps its rows in memory.
pub fn share(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut copies = HashMap::<u64, usize>::new();
    count(&plan, &mut copies);
    if copies.is_empty() {
        return Ok(plan);
    }
    let mut scans = HashMap::new();
    let replace = |node: LogicalPlan| {
        let Some(Once { id, input }) = Once::of(&node) else { return Ok(Transformed::no(node)) };
        Ok(Transformed::yes(match scans.entry(*id) {
            _ if copies.get(id) == Some(&1) => input.clone(),
            Entry::Occupied(known) => LogicalPlan::clone(known.get()),
            Entry::Vacant(new) => {
                let kept = |plan, schema| Arc::new(Kept { plan, schema, run: OnceCell::new() }) as _;
                new.insert(plans::behind_table("kept rows", input.clone(), kept)?).clone()
            }
        }))
    };
    plan.transform_up_with_subqueries(replace).data()
}

/// What lies within a marked plan runs once for all its copies.
fn count(plan: &LogicalPlan, copies: &mut HashMap<u64, usize>) {
    use datafusion::common::tree_node::TreeNodeRecursion::{Continue, Jump};
    let visit = |node: &LogicalPlan| {
        let seen = Once::of(node).map(|once| *copies.entry(once.id).and_modify(|count| *count += 1).or_insert(1));
        Ok(if seen > Some(1) { Jump } else { Continue })
    };
    drop(plan.apply_with_subqueries(visit));
}

type Materialized = Result<Arc<(Vec<RecordBatch>, MemoryReservation)>, Arc<DataFusionError>>;

/// A plan's rows as a table.
#[derive(Debug)]
pub struct Kept {
    pub plan: LogicalPlan,
    schema: SchemaRef,
    run: OnceCell<Arc<Run>>,
}

#[derive(Debug)]
struct Run {
    plan: Arc<dyn ExecutionPlan>,
    schema: SchemaRef,
    rows: Arc<std::sync::OnceLock<futures::future::Shared<futures::future::BoxFuture<'static, Materialized>>>>,
}

impl Kept {
    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let planning = async || {
            let plan = plan_part(&self.plan, session).await?;
            Ok::<_, DataFusionError>(Arc::new(Run { plan, schema: self.schema(), rows: Arc::default() }))
        };
        let run = self.run.get_or_try_init(planning).await?.clone();
        Ok(Arc::new(StreamingTableExec::try_new(self.schema(), vec![run], projection, [], false, limit)?))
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

impl PartitionStream for Run {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (plan, schema) = (self.plan.clone(), self.schema.clone());
        let collect = async move {
            let (memory, mut kept) =
                (MemoryConsumer::new("a query that runs once").register(context.memory_pool()), Vec::new());
            let mut batches = execute_stream(plan, context)?;
            while let Some(batch) = batches.try_next().await? {
                memory.try_grow(batch.get_array_memory_size())?;
                kept.push(
                    batches::new(schema.clone(), batch.columns().to_vec(), batch.num_rows())
                        .map_err(DataFusionError::from)?,
                );
            }
            Ok(Arc::new((kept, memory)))
        };
        let rows = self.rows.get_or_init(|| collect.boxed().shared()).clone().map(|rows| {
            let rows = rows.map_err(DataFusionError::Shared)?;
            Ok::<_, DataFusionError>(stream::iter((0..rows.0.len()).map(move |index| Ok(rows.0[index].clone()))))
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), stream::once(rows).try_flatten()))
    }
}
