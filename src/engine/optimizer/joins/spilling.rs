//! Hash joins whose held side does not fit in memory.
//!
//! DataFusion's cannot spill. A query that runs out of memory before its first row is therefore planned again, with joins that divide
//! both sides by their keys into files and join those pair by pair. They are slower, and so never the first choice.

use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::compute::{BatchCoalescer, take_record_batch};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, SpillManager, execute_stream};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};

use crate::engine::LakeTable;
use crate::engine::optimizer::once::Kept;
use crate::engine::optimizer::physical::{Plan, RunBy, as_rows, reading};
use crate::engine::optimizer::plans::any_node;
use crate::format::batches;

/// How many files a side is divided into, and how often that is repeated. What is too large even then has one key.
const BUCKETS: usize = 32;
const MOST_DIVISIONS: u64 = 3;
/// The rows that are gathered for a file before they are written.
const PIECE_ROWS: usize = 1024;
/// How much of a union's result is held back, so that it can still start again.
const UNION_BYTES: usize = 4 << 20;
/// What the hash table takes for each row.
const ENTRY_BYTES: usize = 32;

/// Whether a query can be run again from its start.
pub fn can_repeat(query: &LogicalPlan) -> bool {
    let runs_once = &mut |node: &LogicalPlan| match node {
        LogicalPlan::TableScan(scan) => !source_as_provider(&scan.source).is_ok_and(|table| {
            table.is::<LakeTable>()
                || table.is::<crate::engine::ViewTable>()
                || table.is::<Kept>()
                || table.is::<MemTable>()
                || table.is::<GenerateSeriesTable>()
                || table.is::<ListingTable>()
        }),
        other => matches!(
            other,
            LogicalPlan::Dml(_) | LogicalPlan::Copy(_) | LogicalPlan::Extension(_) | LogicalPlan::Analyze(_)
        ),
    };
    !any_node(query, runs_once)
}

/// A plan that gives way to another if it runs out of memory before its first row.
pub fn or_else(mut first: Plan, second: impl Fn() -> BoxFuture<'static, Result<Plan>> + Send + Sync + 'static) -> Plan {
    if first.output_partitioning().partition_count() > 1 {
        first = Arc::new(CoalescePartitionsExec::new(first));
    }
    // The first rows of a union say nothing of its other branches.
    let held_back = if first.exists(|node| Ok(node.is::<UnionExec>())).unwrap_or(false) { UNION_BYTES } else { 0 };
    RunBy::new("ReplanningExec", first, move |input, partition, context| {
        let (schema, second) = (input.schema(), second());
        let mut rows = input.execute(partition, context.clone())?;
        let chosen = async move {
            let (mut first, mut bytes) = (Vec::new(), 0);
            while bytes <= held_back {
                match rows.try_next().await {
                    Err(error) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) => {
                        drop((first, rows));
                        return Ok::<_, DataFusionError>(execute_stream(second.await?, context)?.boxed());
                    }
                    next => {
                        let Some(batch) = next? else { return Ok(stream::iter(first).boxed()) };
                        bytes += 1 + batch.get_array_memory_size();
                        first.push(Ok(batch));
                    }
                }
            }
            Ok(stream::iter(first).chain(rows).boxed())
        };
        Ok(as_rows(schema, stream::once(chosen).try_flatten()))
    })
}

/// Plans joins so that each partition is a join by itself.
pub fn for_state(state: &SessionState) -> SessionState {
    let mut state = state.clone();
    let options = &mut state.config_mut().options_mut().optimizer;
    (options.repartition_joins, options.enable_join_dynamic_filter_pushdown) = (true, false);
    (options.hash_join_single_partition_threshold, options.hash_join_single_partition_threshold_rows) = (0, 0);
    state
}

pub fn with_spills(node: Plan) -> Result<Transformed<Plan>> {
    let can_divide = |join: &HashJoinExec| {
        let is_apart = *join.partition_mode() == PartitionMode::Partitioned
            || join.right().output_partitioning().partition_count() == 1;
        is_apart && !join.null_aware
    };
    if !node.downcast_ref().is_some_and(can_divide) {
        return Ok(Transformed::no(node));
    }
    let (order, limit) = (node.output_ordering().cloned(), node.fetch());
    let divided = RunBy::new("SpillingJoinExec", node, |node, partition, context| {
        let [held, probing] = [0, 1].map(|side| node.children()[side].execute(partition, context.clone()));
        Ok(Division { join: node.clone(), context, depth: 0 }.joined(held?, probing?))
    });
    // Each pair of files keeps the order and the limit only for itself.
    Ok(Transformed::yes(match (order, limit) {
        (Some(order), _) => Arc::new(SortExec::new(order, divided).with_preserve_partitioning(true).with_fetch(limit)),
        (None, Some(limit)) => Arc::new(LocalLimitExec::new(divided, limit)),
        (None, None) => divided,
    }))
}

/// Opens a file's rows.
type Bucket = Box<dyn FnOnce() -> Result<SendableRecordBatchStream> + Send>;

#[derive(Clone)]
struct Division {
    join: Plan,
    context: Arc<TaskContext>,
    depth: u64,
}

impl Division {
    fn hash_join(&self) -> Result<&HashJoinExec> {
        self.join.downcast_ref().ok_or_else(|| DataFusionError::Internal("a join that spills is no hash join".into()))
    }

    fn joined(self, held: SendableRecordBatchStream, probing: SendableRecordBatchStream) -> SendableRecordBatchStream {
        let schema = self.join.schema();
        let starting: BoxFuture<'static, Result<SendableRecordBatchStream>> = Box::pin(self.start(held, probing));
        as_rows(schema, stream::once(starting).try_flatten())
    }

    async fn start(
        self,
        mut held: SendableRecordBatchStream,
        probing: SendableRecordBatchStream,
    ) -> Result<SendableRecordBatchStream> {
        if self.depth == MOST_DIVISIONS {
            return self.in_memory(held, probing, self.context.clone());
        }
        let (pool, schema, mut gathered) = (self.context.memory_pool(), held.schema(), Vec::new());
        let reservation = MemoryConsumer::new("SpillingJoin").with_can_spill(true).register(pool);
        // Where many share the pool, a fair share would be too small to be worth a file.
        let least = if let MemoryLimit::Finite(size) = pool.memory_limit() { size / 32 } else { 0 };
        let mut fits = true;
        while fits && let Some(batch) = held.try_next().await? {
            // The join copies its batches into one.
            let batch = batches::compact(&schema, &[&batch])?;
            let bytes = 2 * batch.get_array_memory_size() + ENTRY_BYTES * batch.num_rows();
            if reservation.size() + bytes <= least {
                reservation.grow(bytes);
            } else {
                fits = reservation.try_grow(bytes).is_ok();
            }
            gathered.push(Ok(batch));
        }
        if fits {
            let runtime = RuntimeEnv {
                memory_pool: Arc::new(UnboundedMemoryPool::default()),
                ..RuntimeEnv::clone(&self.context.runtime_env())
            };
            let context = TaskContext::default()
                .with_session_config(self.context.session_config().clone())
                .with_runtime(runtime.into());
            let rows = self.in_memory(as_rows(schema, stream::iter(gathered)), probing, context.into())?;
            return Ok(as_rows(rows.schema(), rows.inspect(move |_| _ = &reservation)));
        }
        let (left, right): (Vec<_>, Vec<_>) = self.hash_join()?.on().iter().cloned().unzip();
        let held = self.divide(as_rows(schema, stream::iter(gathered).chain(held)), &left).await?;
        drop(reservation);
        let (probing, deeper) = (self.divide(probing, &right).await?, Self { depth: self.depth + 1, ..self });
        let schema = deeper.join.schema();
        let pairs = stream::iter(held.into_iter().zip(probing));
        Ok(as_rows(
            schema,
            pairs
                .map(move |(held, probing)| Ok::<_, DataFusionError>(deeper.clone().joined(held()?, probing()?)))
                .try_flatten(),
        ))
    }

    fn in_memory(
        &self,
        held: SendableRecordBatchStream,
        probing: SendableRecordBatchStream,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let join = self.hash_join()?.builder().reset_state().with_partition_mode(PartitionMode::CollectLeft);
        join.with_new_children(vec![reading(held), reading(probing)])?.build_exec()?.execute(0, context)
    }

    async fn divide(&self, mut rows: SendableRecordBatchStream, keys: &[Arc<dyn PhysicalExpr>]) -> Result<Vec<Bucket>> {
        let (schema, metrics) = (rows.schema(), SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0));
        let (spills, mut files) = (SpillManager::new(self.context.runtime_env(), metrics, schema.clone()), Vec::new());
        for _ in 0..BUCKETS {
            files.push((spills.create_in_progress_file("a join")?, BatchCoalescer::new(schema.clone(), PIECE_ROWS)));
        }
        // Each division needs another hash than the last, and than the one that made the partitions.
        let seed = RandomState::with_seed(0x5eed + self.depth);
        while let Some(batch) = rows.try_next().await? {
            let values = keys
                .iter()
                .map(|key| key.evaluate(&batch)?.into_array(batch.num_rows()))
                .collect::<Result<Vec<_>>>()?;
            let (mut hashes, mut places) = (vec![0; batch.num_rows()], vec![Vec::new(); BUCKETS]);
            create_hashes(&values, &seed, &mut hashes)?;
            (0..).zip(hashes).for_each(|(row, hash)| places[(hash >> 32) as usize % BUCKETS].push(row));
            for ((file, piece), places) in files.iter_mut().zip(places).filter(|(_, places)| !places.is_empty()) {
                piece.push_batch(take_record_batch(&batch, &UInt32Array::from(places))?)?;
                while let Some(full) = piece.next_completed_batch() {
                    file.append_batch(&full)?;
                }
            }
        }
        let mut buckets = Vec::<Bucket>::new();
        for (mut file, mut piece) in files {
            piece.finish_buffered_batch()?;
            piece.next_completed_batch().map(|last| file.append_batch(&last)).transpose()?;
            let (file, spills) = (file.finish()?, spills.clone());
            buckets.push(Box::new(move || match file {
                Some(file) => spills.read_spill_as_stream_unbuffered(file, None),
                None => Ok(as_rows(spills.schema().clone(), stream::empty())),
            }));
        }
        Ok(buckets)
    }
}
