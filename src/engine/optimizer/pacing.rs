//! Keeping each step of a running query short, so that it can be stopped and lets other work through.
//!
//! DataFusion works on a whole batch at a time, and lets other tasks run only after many. A join, an `unnest` or a costly function
//! can make minutes of work, or gigabytes, of one batch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::kernels::length::length;
use arrow::compute::{cast, sum};
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use futures::{TryStreamExt, stream};

use super::physical::{Plan, RunBy, is_join};
use crate::engine::Memory;
use crate::engine::functions::sizes::{GROWING, row_bytes};

/// How long a step may keep its thread.
const SLICE: Duration = Duration::from_millis(10);

/// The most rows in a step whose time for a row can rise steeply from one step to the next.
const FEW_ROWS: usize = 256;
/// About the most bytes that an `unnest` makes, or passes on, in a step.
const STEP_BYTES: f64 = (8 << 20) as f64;

/// Parts of the names of functions whose time can grow faster than their arguments.
const COSTLY: [&str; 5] = ["levenshtein", "regexp_", "jaro_", "json_contains", "printf"];
/// The aggregates that go through their whole frame for each row of a window.
const COSTLY_IN_FRAMES: [&str; 6] = ["median", "percentile", "quantile", "string_agg", "array_agg", "histogram"];

/// Whether it has a function whose time or result can be far larger than its arguments.
pub fn is_costly(expr: &Arc<dyn PhysicalExpr>) -> bool {
    let is_named = |name: &str| GROWING.contains(&name) || COSTLY.iter().any(|part| name.contains(part));
    expr.exists(|part| Ok(part.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| is_named(call.name()))))
        .unwrap_or(false)
}

fn has_costly_frames(window: &BoundedWindowAggExec) -> bool {
    window.window_expr().iter().any(|call| {
        let (plain, sliding) = (call.as_any().downcast_ref(), call.as_any().downcast_ref());
        let aggregate = plain
            .map(PlainAggregateWindowExpr::get_aggregate_expr)
            .or(sliding.map(SlidingAggregateWindowExpr::get_aggregate_expr));
        aggregate.is_some_and(|aggregate| COSTLY_IN_FRAMES.iter().any(|part| aggregate.fun().name().contains(part)))
    })
}

pub fn paced(node: Plan) -> Result<Transformed<Plan>> {
    let step = |input: &Plan, cut: Cut| {
        RunBy::new("PausingExec", input.clone(), move |input, partition, context| {
            Ok(in_steps(input.execute(partition, context.clone())?, cut.clone(), context))
        })
    };
    let mut has_costly = false;
    if is_join(&node)
        || node.is::<ProjectionExec>()
        || node.is::<FilterExec>()
        || node.is::<AggregateExec>()
        || node.is::<BoundedWindowAggExec>()
    {
        node.apply_expressions(&mut |expr| {
            has_costly |= is_costly(expr);
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    let over = |inputs| replace_children_if_necessary(node.clone(), inputs);
    Ok(Transformed::yes(match node.children()[..] {
        [built, probing] if is_join(&node) => {
            // A nested loop goes through all of the other side for each batch.
            let cut = if has_costly || node.is::<NestedLoopJoinExec>() { Cut::ByTime(usize::MAX) } else { Cut::Never };
            step(&over(vec![built.clone(), step(probing, cut)])?, Cut::Never)
        }
        [input] if let Some(unnest) = node.downcast_ref::<UnnestExec>() => {
            let lists = unnest.list_column_indices().iter().map(|list| list.index_in_input_schema).collect();
            step(&over(vec![step(input, Cut::ByLists(lists))])?, Cut::ByText)
        }
        // A repartition gathers the small batches into full ones again.
        [input] if node.is::<RepartitionExec>() && input.exists(|below| Ok(below.is::<UnnestExec>()))? => {
            step(&node, Cut::ByText)
        }
        [input] if node.downcast_ref().is_some_and(has_costly_frames) => {
            over(vec![step(input, Cut::ByTime(FEW_ROWS))])?
        }
        [input] if has_costly => over(vec![step(input, Cut::ByTime(usize::MAX))])?,
        _ => return Ok(Transformed::no(node)),
    }))
}

/// How batches are made smaller.
#[derive(Clone)]
enum Cut {
    Never,
    /// To what the reader gets through in a slice of time, and at most so many rows.
    ByTime(usize),
    /// By what unnesting these columns makes of them.
    ByLists(Vec<usize>),
    /// By the text that they show, which may be one text many times over.
    ByText,
}

impl Cut {
    fn bytes(&self, batch: &RecordBatch) -> Result<f64> {
        let total = |values: &ArrayRef| {
            let lengths = cast(&length(values)?, &DataType::Float64)?;
            Ok::<_, ArrowError>(sum(lengths.as_primitive::<Float64Type>()).unwrap_or(0.0))
        };
        let columns = batch.columns().iter().enumerate();
        Ok(match self {
            Self::Never | Self::ByTime(_) => 0.0,
            Self::ByLists(lists) => {
                let (unnested, kept): (Vec<_>, Vec<_>) = columns.partition(|(index, _)| lists.contains(index));
                let rows = unnested.iter().map(|(_, lists)| total(lists).unwrap_or(0.0)).fold(0.0, f64::max);
                rows * (8.0 + kept.iter().map(|(_, values)| row_bytes(values)).sum::<f64>())
            }
            Self::ByText => {
                let is_view =
                    |values: &&ArrayRef| matches!(values.data_type(), DataType::Utf8View | DataType::BinaryView);
                batch.columns().iter().filter(is_view).map(total).sum::<Result<f64, _>>()?
            }
        })
    }
}

struct Steps {
    input: SendableRecordBatchStream,
    cut: Cut,
    context: Arc<TaskContext>,
    rest: Option<RecordBatch>,
    /// How many rows the reader gets through in a slice of time, as far as is known.
    rows: usize,
    /// When it was last given rows, and how many.
    given: Option<(Instant, usize)>,
    paused: Instant,
}

impl Steps {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        match (&self.cut, self.given.take()) {
            (Cut::ByTime(_), Some((at, given))) if at.elapsed() > 2 * SLICE => self.rows = (given / 2).max(1),
            (Cut::ByTime(most), Some((at, given))) if at.elapsed() < SLICE / 2 => {
                self.rows = self.rows.max(given * 4).min(*most)
            }
            _ => {}
        }
        if self.paused.elapsed() >= SLICE {
            tokio::task::yield_now().await;
            self.paused = Instant::now();
        }
        let Some(mut batch) = (if self.rest.is_some() { self.rest.take() } else { self.input.try_next().await? })
        else {
            return Ok(None);
        };
        let mut rows = batch.num_rows().min(self.rows);
        while matches!(self.cut, Cut::ByLists(_) | Cut::ByText)
            && let bytes = self.cut.bytes(&batch.slice(0, rows))?
            && bytes > STEP_BYTES
        {
            if rows == 1 {
                Memory::check_result("unnest", bytes, self.context.session_config().options())?;
                break;
            }
            rows = ((rows as f64 * STEP_BYTES / bytes) as usize).clamp(1, rows - 1);
        }
        if rows < batch.num_rows() {
            self.rest = Some(batch.slice(rows, batch.num_rows() - rows));
            batch = batch.slice(0, rows);
        }
        self.given = Some((Instant::now(), batch.num_rows()));
        Ok(Some(batch))
    }
}

fn in_steps(input: SendableRecordBatchStream, cut: Cut, context: Arc<TaskContext>) -> SendableRecordBatchStream {
    let (schema, rows) = (input.schema(), if matches!(cut, Cut::ByTime(_)) { 4 } else { usize::MAX });
    let steps = Steps { input, cut, context, rest: None, rows, given: None, paused: Instant::now() };
    let batches =
        stream::try_unfold(steps, |mut steps| async { steps.next().await.map(|batch| Some((batch?, steps))) });
    Box::pin(RecordBatchStreamAdapter::new(schema, futures::StreamExt::fuse(batches)))
}
