//! Which parts of a plan run on the cluster: the largest ones that read a lake's files, and give the same rows there.
//!
//! That is nearly always the whole plan. What is left runs in the session's process, on the rows of those parts.

use std::iter::successors;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_expr::{Partitioning, PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::codec::{Codec, Subqueries};
use super::job::Client;
use super::node::STACK;
use super::orders::state_orders;
use super::query::ClusterExec;
use super::settled::Settled;
use super::{Plan, stages};
use crate::common::stack;
use crate::engine::host::remote::{Function, bytes_scanned, is_join};
use crate::error::bail;
use crate::format::batches;

/// Protobuf decodes 100 levels, and each node takes two.
const MOST_LEVELS: usize = 44;
/// The levels that the scheduler adds to a stage.
const ADDED_LEVELS: usize = 3;

/// The last of a session's physical rules.
#[derive(Debug)]
pub struct Placement(pub Arc<Client>);

impl PhysicalOptimizerRule for Placement {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        self.place(plan, false, options)
    }

    fn name(&self) -> &str {
        "placement"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

impl Placement {
    /// `keeps_partitions` is whether the nodes above may rely on how the rows are partitioned.
    fn place(&self, plan: Plan, keeps_partitions: bool, options: &ConfigOptions) -> Result<Plan> {
        // A recursion would be a job for each of its rounds.
        if bytes_read(&plan)? == 0 || plan.is::<RecursiveQueryExec>() {
            return Ok(plan);
        }
        // A job gives one partition after the other.
        let merged: Plan = match plan.output_ordering() {
            Some(order) if plan.output_partitioning().partition_count() > 1 => {
                Arc::new(SortPreservingMergeExec::new(order.clone(), plan.clone()))
            }
            _ => plan.clone(),
        };
        let Some(sent) = for_sending(&self.0.codec, merged, options) else {
            let inputs = plan.children().into_iter().enumerate().map(|(index, input)| {
                let passes_on = plan.is::<ScalarSubqueryExec>() || plan.is::<AnalyzeExec>();
                self.place(input.clone(), !passes_on || (index == 0 && keeps_partitions), options)
            });
            let inputs = inputs.collect::<Result<_>>()?;
            return replace_children_if_necessary(plan, inputs);
        };
        let rows = ClusterExec::plan(self.0.clone(), sent);
        match plan.output_partitioning() {
            by_keys @ Partitioning::Hash(keys, _)
                if keeps_partitions && !any_part(keys, |part| part.is::<UnKnownColumn>()) =>
            {
                Ok(Arc::new(RepartitionExec::try_new(rows, by_keys.clone())?))
            }
            _ => Ok(rows),
        }
    }
}

/// The bytes of the lake's files that a plan reads at most.
pub fn bytes_read(plan: &Plan) -> Result<u64> {
    let mut bytes = 0;
    plan.apply(|node| {
        bytes += bytes_scanned(node).unwrap_or(0);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(bytes)
}

/// A plan as it goes to the scheduler. `None` if it cannot, or might give other rows there.
pub fn for_sending(codec: &Codec, plan: Plan, options: &ConfigOptions) -> Option<Plan> {
    if !can_be_staged(&plan, MOST_LEVELS) {
        return None;
    }
    let prepared = plan.transform_up(state_orders).data().ok()?.transform_up(|node| {
        // The scheduler forgets the limit of rows in memory.
        let limit = node.fetch().filter(|_| node.children().is_empty() && bytes_scanned(&node).is_none());
        Ok(Transformed::yes(match limit {
            Some(limit) => Arc::new(LocalLimitExec::new(node, limit)),
            None => Settled::around(node)?,
        }))
    });
    prepared.data().ok().filter(|prepared| survives(codec, prepared, options))
}

/// Whether a plan can be encoded, each of its nodes is decoded with the same types, and its stages are sound.
pub fn survives(codec: &Codec, plan: &Plan, options: &ConfigOptions) -> bool {
    fn is_like(decoded: &Plan, sent: &Plan) -> bool {
        let types =
            |plan: &Plan| plan.schema().fields().iter().map(|field| field.data_type().clone()).collect::<Vec<_>>();
        let inputs = decoded.children();
        // A union may be decoded with one more projection, which makes a side's columns nullable.
        let is_added = || decoded.is::<ProjectionExec>() && inputs.iter().all(|input| is_like(input, sent));
        types(decoded) == types(sent) && (inputs.iter().zip(sent.children()).all(|(a, b)| is_like(a, b)) || is_added())
    }
    let trial = || -> Result<()> {
        let padded = (0..ADDED_LEVELS).fold(plan.clone(), |plan, _| Arc::new(CoalescePartitionsExec::new(plan)));
        let padded = codec.decode(&codec.encode(&padded, Subqueries::Pending)?)?;
        match successors(Some(&padded), |node| node.children().pop()).nth(ADDED_LEVELS) {
            Some(decoded) if is_like(decoded, plan) => stages::check(decoded.clone(), options),
            _ => bail!(Unsupported, "it is decoded with other types"),
        }
    };
    let log = |cause: &DataFusionError| {
        tracing::debug!(cause = %format_args!("{:.300}", cause.to_string()), "stays off the cluster");
    };
    stack::with(STACK / 2, trial).inspect_err(log).is_ok()
}

fn can_be_staged(node: &Plan, levels: usize) -> bool {
    let inputs = node.children();
    let is_for_one_process = node.is::<ScalarSubqueryExec>()
        || node.is::<AnalyzeExec>()
        || (!node.is::<SortExec>() && !node.dynamic_expressions_produced().is_empty());
    let is_too_deep = levels == 0 || batches::stack_for(&node.schema()) > 0;
    if is_for_one_process
        || is_encoded_with_loss(node)
        || is_too_deep
        || !inputs.iter().all(|input| can_be_staged(input, levels - 1))
    {
        return false;
    }
    match (node.downcast_ref::<RepartitionExec>().map(RepartitionExec::partitioning), &inputs[..]) {
        // A shuffle keeps no order, and Ballista encodes its keys without our functions.
        (Some(Partitioning::Hash(keys, _)), [input]) => {
            let is_ours = |part: &Arc<dyn PhysicalExpr>| {
                part.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| Function::of(call.fun()).is_some())
            };
            node.output_ordering().is_none() && !any_part(keys, is_ours) && is_repeatable(input)
        }
        (Some(_), _) => false,
        (None, [held, _]) if is_join(node) => is_repeatable(held),
        _ => true,
    }
}

/// The functions and the input of either kind of window node.
fn window_parts(node: &Plan) -> Option<(&[Arc<dyn WindowExpr>], &Plan)> {
    let whole = node.downcast_ref::<WindowAggExec>().map(|node| (node.window_expr(), node.input()));
    whole.or_else(|| node.downcast_ref::<BoundedWindowAggExec>().map(|node| (node.window_expr(), node.input())))
}

/// What DataFusion leaves out of a node's encoding without a word.
fn is_encoded_with_loss(node: &Plan) -> bool {
    let Some((windows, input)) = window_parts(node) else {
        // A series that gives no column is decoded with one.
        return node.is::<LazyMemoryExec>() && node.schema().fields().is_empty();
    };
    // The sort beneath leaves out a key that is constant or equals another, and a later stage does not know why.
    let known = input.equivalence_properties();
    let is_implied = |key: &Arc<dyn PhysicalExpr>| {
        known.is_expr_constant(key).is_some()
            || known.eq_group().iter().any(|equal| equal.len() > 1 && equal.contains(key))
    };
    windows.iter().any(|window| {
        // A window function has no accessors for these.
        let fields = format!("{window:?}");
        ["filter: Some(", "ignore_nulls: true", "is_reversed: true"].iter().any(|lost| fields.contains(lost))
            || window.partition_by().iter().any(is_implied)
    })
}

/// Whether a plan gives the same rows each time. Rows that several tasks share out or hold are made again after a
/// loss, when some of those tasks have used the first ones.
fn is_repeatable(plan: &Plan) -> bool {
    let has_chance = |node: &Plan| {
        let visit = &mut |expr: &Arc<dyn PhysicalExpr>| {
            Ok(if is_volatile(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        };
        Ok(node.fetch().is_some()
            || node.name() == "GlobalLimitExec"
            || node.apply_expressions(visit)? == TreeNodeRecursion::Stop)
    };
    plan.exists(has_chance).is_ok_and(|has_chance| !has_chance)
}

fn any_part(exprs: &[Arc<dyn PhysicalExpr>], test: impl Fn(&Arc<dyn PhysicalExpr>) -> bool) -> bool {
    exprs.iter().any(|expr| expr.exists(|part| Ok(test(part))).unwrap_or(true))
}
