//! GROUP BY on a few integers or strings, which is most of what a dashboard asks.
//!
//! The plan and the aggregates stay DataFusion's. Only finding each row's group is done here ([`keys`]), several times as fast.
//! When memory runs short, or a first stage finds few rows to combine, DataFusion's own node takes over what has been gathered
//! and the rest of the rows.

mod integers;
mod keys;
mod slots;
mod texts;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateInputMode, AggregateMode, AggregateOutputMode, aggregate_expressions,
};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, RecordOutput, SpillMetrics};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, SpillManager};
use futures::{StreamExt, TryStreamExt, stream};

use super::physical::{Plan, RunBy, as_rows, reading};
use crate::format::batches;
use keys::Keys;

/// A first stage is given up when it has so many groups, and nearly every row has made one.
const MANY_GROUPS: usize = 1 << 16;

pub fn by_own_tables(node: Plan) -> Result<Transformed<Plan>> {
    if !node.downcast_ref().is_some_and(suits) {
        return Ok(Transformed::no(node));
    }
    let metrics = ExecutionPlanMetricsSet::new();
    Ok(Transformed::yes(RunBy::measured("GroupingExec", node, metrics.clone(), move |node, partition, context| {
        // Giving way needs a file.
        if !context.runtime_env().disk_manager.tmp_files_enabled() {
            return node.execute(partition, context);
        }
        let aggregate = node.clone().downcast_ref().cloned().ok_or_else(|| internal_datafusion_err!("no grouping"))?;
        let (work, spills) = (BaselineMetrics::new(&metrics, partition), SpillMetrics::new(&metrics, partition));
        let stage = Stage { node: aggregate, context: context.clone(), work: work.clone(), spills };
        let rows = stream::once(stage.run(node.children()[0].execute(partition, context)?)).try_flatten();
        Ok(as_rows(node.schema(), rows.map(move |batch| batch.record_output(&work))))
    })))
}

fn suits(node: &AggregateExec) -> bool {
    let (schema, keys) = (node.schema(), node.group_expr());
    keys.is_single()
        && *node.mode() != AggregateMode::PartialReduce
        && *node.input_order_mode() == InputOrderMode::Linear
        && node.limit_options().is_none()
        && node.aggr_expr().iter().all(|call| call.groups_accumulator_supported() && call.order_bys().is_empty())
        && Keys::takes(schema.fields()[..keys.expr().len()].iter().map(|field| field.data_type()))
}

/// One partition of one of a grouping's stages.
struct Stage {
    node: AggregateExec,
    context: Arc<TaskContext>,
    work: BaselineMetrics,
    spills: SpillMetrics,
}

type Arguments = Vec<Arc<dyn PhysicalExpr>>;

struct Groups {
    keys: Keys,
    aggregates: Vec<(Box<dyn GroupsAccumulator>, Arguments)>,
    /// The group of each row of the last batch.
    numbers: Vec<usize>,
    rows: usize,
}

impl Groups {
    fn new(node: &AggregateExec) -> Result<Self> {
        let (schema, count) = (node.schema(), node.group_expr().expr().len());
        let keys = Keys::new(schema.fields()[..count].iter().map(|field| field.data_type().clone()).collect());
        let aggregates = node.aggr_expr().iter().zip(aggregate_expressions(node.aggr_expr(), node.mode(), count)?);
        let aggregates = aggregates.map(|(call, arguments)| Ok((call.create_groups_accumulator()?, arguments)));
        Ok(Self { keys, aggregates: aggregates.collect::<Result<_>>()?, numbers: Vec::new(), rows: 0 })
    }

    /// `false` if there is no room for the batch.
    fn add(&mut self, node: &AggregateExec, batch: &RecordBatch) -> Result<bool> {
        let values = |expr: &Arc<dyn PhysicalExpr>| expr.evaluate(batch)?.into_array_of_size(batch.num_rows());
        let keys = node.group_expr().expr().iter().map(|(key, _)| values(key)).collect::<Result<_>>()?;
        if !self.keys.number(keys, &mut self.numbers)? {
            return Ok(false);
        }
        for ((aggregate, arguments), filter) in self.aggregates.iter_mut().zip(node.filter_expr()) {
            let (arguments, count) = (arguments.iter().map(values).collect::<Result<Vec<_>>>()?, self.keys.len());
            match node.mode().input_mode() {
                AggregateInputMode::Partial => aggregate.merge_batch(&arguments, &self.numbers, count)?,
                AggregateInputMode::Raw => {
                    let kept = filter.as_ref().map(values).transpose()?;
                    aggregate.update_batch(&arguments, &self.numbers, kept.as_ref().map(AsArray::as_boolean), count)?
                }
            }
        }
        self.rows += batch.num_rows();
        Ok(true)
    }

    /// With room to grow a table, or to make the result.
    fn bytes(&self) -> usize {
        2 * (self.keys.bytes() + self.aggregates.iter().map(|(aggregate, _)| aggregate.size()).sum::<usize>())
    }

    fn combines_few(&self) -> bool {
        self.keys.len() >= MANY_GROUPS && self.keys.len() * 10 > self.rows * 9 && !self.keys.is_cheap()
    }

    fn finish(self, schema: SchemaRef, output: AggregateOutputMode) -> Result<RecordBatch> {
        let count = self.keys.len();
        if count == 0 {
            return Ok(RecordBatch::new_empty(schema));
        }
        let mut columns: Vec<ArrayRef> = self.keys.finish()?;
        for (mut aggregate, _) in self.aggregates {
            match output {
                AggregateOutputMode::Partial => columns.extend(aggregate.state(EmitTo::All)?),
                AggregateOutputMode::Final => columns.push(aggregate.evaluate(EmitTo::All)?),
            }
        }
        Ok(batches::new(schema, columns, count)?)
    }
}

impl Stage {
    async fn run(self, mut input: SendableRecordBatchStream) -> Result<SendableRecordBatchStream> {
        let (mut groups, output) = (Groups::new(&self.node)?, self.node.mode().output_mode());
        let memory = MemoryConsumer::new("Grouping").with_can_spill(true).register(self.context.memory_pool());
        while let Some(batch) = input.try_next().await? {
            let timer = self.work.elapsed_compute().timer();
            let is_added = groups.add(&self.node, &batch)?;
            timer.done();
            if !is_added
                || memory.try_resize(groups.bytes()).is_err()
                || (output == AggregateOutputMode::Partial && groups.combines_few())
            {
                let rest = as_rows(input.schema(), stream::iter((!is_added).then_some(Ok(batch))).chain(input));
                return self.give_way(groups, memory, rest);
            }
        }
        drop(input);
        let _timer = self.work.elapsed_compute().timer();
        Ok(self.in_batches(groups.finish(self.node.schema(), output)?, memory))
    }

    fn in_batches(&self, all: RecordBatch, memory: MemoryReservation) -> SendableRecordBatchStream {
        memory.shrink(memory.size().saturating_sub(all.get_array_memory_size()));
        let (schema, size) = (all.schema(), self.context.session_config().batch_size());
        let slices = (0..all.num_rows()).step_by(size).map(move |start| {
            let _held = &memory;
            Ok(all.slice(start, size.min(all.num_rows() - start)))
        });
        as_rows(schema, stream::iter(slices))
    }

    /// Leaves the rest of the rows to DataFusion.
    fn give_way(
        &self,
        groups: Groups,
        memory: MemoryReservation,
        mut rest: SendableRecordBatchStream,
    ) -> Result<SendableRecordBatchStream> {
        let (node, mut keys) = (&self.node, self.node.group_expr().clone());
        let theirs = |mode, keys, rows| {
            let (calls, filters) = (node.aggr_expr().to_vec(), node.filter_expr().to_vec());
            AggregateExec::try_new(mode, keys, calls, filters, reading(rows), node.input_schema())?
                .execute(0, self.context.clone())
        };
        if node.mode().input_mode() == AggregateInputMode::Raw {
            (rest, keys) = (theirs(AggregateMode::Partial, keys.clone(), rest)?, keys.as_final());
        }
        let gathered = self.in_batches(groups.finish(rest.schema(), AggregateOutputMode::Partial)?, memory);
        if node.mode().output_mode() == AggregateOutputMode::Partial {
            return Ok(as_rows(node.schema(), gathered.chain(rest)));
        }
        // By way of a file, so that their node has all the memory.
        let spills = SpillManager::new(self.context.runtime_env(), self.spills.clone(), rest.schema());
        let stored = async move {
            let (mut file, mut gathered) = (spills.create_in_progress_file("a grouping")?, gathered);
            while let Some(batch) = gathered.try_next().await? {
                file.append_batch(&batch)?;
                tokio::task::consume_budget().await;
            }
            file.finish()?.map_or(Ok(gathered), |file| spills.read_spill_as_stream_unbuffered(file, None))
        };
        theirs(AggregateMode::Final, keys, as_rows(rest.schema(), stream::once(stored).try_flatten().chain(rest)))
    }
}
