//! Keeping each step of a running query short, so that it can be stopped and lets other work through.
//!
//! DataFusion works on a whole batch at a time, and lets other tasks run only after many. A join, an `unnest` or a costly function
//! can make minutes of work, or gigabytes, of one batch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use futures::{TryStreamExt, stream};

use super::physical::{Plan, RunBy, is_join};

/// How long a step may keep its thread.
const SLICE: Duration = Duration::from_millis(10);

/// The functions whose time or result can be far larger than their arguments.
const COSTLY: [&str; 8] =
    ["array_repeat", "array_resize", "generate_series", "levenshtein", "lpad", "range", "repeat", "rpad"];

pub fn is_costly(expr: &Arc<dyn PhysicalExpr>) -> bool {
    let is_named = |call: &ScalarFunctionExpr| COSTLY.contains(&call.name()) || call.name().starts_with("regexp_");
    expr.exists(|part| Ok(part.downcast_ref().is_some_and(is_named))).unwrap_or(false)
}

pub fn paced(node: Plan) -> Result<Transformed<Plan>> {
    let step = |input: &Plan, first_rows: usize| {
        RunBy::new("PausingExec", input.clone(), move |input, partition, context| {
            Ok(in_steps(input.execute(partition, context)?, first_rows))
        })
    };
    let evaluates = node.is::<ProjectionExec>() || node.is::<FilterExec>() || node.is::<AggregateExec>();
    let find = &mut |expr: &Arc<dyn PhysicalExpr>| {
        Ok(if is_costly(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    Ok(Transformed::yes(match node.children()[..] {
        [built, probing] if is_join(&node) => {
            step(&replace_children_if_necessary(node.clone(), vec![built.clone(), step(probing, WHOLE)])?, WHOLE)
        }
        [input]
            if node.is::<UnnestExec>() || (evaluates && node.apply_expressions(find)? == TreeNodeRecursion::Stop) =>
        {
            replace_children_if_necessary(node.clone(), vec![step(input, 4)])?
        }
        _ => return Ok(Transformed::no(node)),
    }))
}

/// Batches are never cut.
const WHOLE: usize = usize::MAX;

struct Steps {
    input: SendableRecordBatchStream,
    rest: Option<RecordBatch>,
    /// How many rows the reader gets through in a slice of time, as far as is known.
    rows: usize,
    /// When it was last given rows, and how many.
    given: Option<(Instant, usize)>,
    paused: Instant,
}

impl Steps {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        match self.given.take().filter(|_| self.rows != WHOLE) {
            Some((at, given)) if at.elapsed() > 2 * SLICE => self.rows = (given / 2).max(1),
            Some((at, given)) if at.elapsed() < SLICE / 2 => self.rows = self.rows.max(given * 4),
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
        if batch.num_rows() > self.rows {
            self.rest = Some(batch.slice(self.rows, batch.num_rows() - self.rows));
            batch = batch.slice(0, self.rows);
        }
        self.given = Some((Instant::now(), batch.num_rows()));
        Ok(Some(batch))
    }
}

fn in_steps(input: SendableRecordBatchStream, rows: usize) -> SendableRecordBatchStream {
    let (schema, steps) = (input.schema(), Steps { input, rest: None, rows, given: None, paused: Instant::now() });
    let batches =
        stream::try_unfold(steps, |mut steps| async { steps.next().await.map(|batch| Some((batch?, steps))) });
    Box::pin(RecordBatchStreamAdapter::new(schema, futures::StreamExt::fuse(batches)))
}
