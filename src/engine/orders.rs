//! Two rules without which DataFusion drops a key that a sort needs, taking it for constant.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_expr::AcrossPartitions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

type Plan = Arc<dyn ExecutionPlan>;

pub fn with_order_rules(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    rules.insert(0, Arc::new(EachNode("grouping_sets", forget_constants)));
    rules.push(Arc::new(EachNode("limits_by_partition", limit_each_partition)));
    builder
}

/// A rule that changes one node at a time, from the leaves up.
#[derive(Debug)]
pub struct EachNode(pub &'static str, pub fn(Plan) -> Result<Transformed<Plan>>);

impl PhysicalOptimizerRule for EachNode {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(self.1).data()
    }

    fn name(&self) -> &str {
        self.0
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Grouping sets put NULL in a column, so it is no longer constant, nor equal to another. A union with nothing keeps
/// DataFusion from knowing that it ever was.
fn forget_constants(node: Plan) -> Result<Transformed<Plan>> {
    let sets = node.downcast_ref::<AggregateExec>().filter(|aggregate| !aggregate.group_expr().is_single());
    match sets.map(AggregateExec::input) {
        Some(input) if !input.equivalence_properties().eq_group().is_empty() => {
            let plain = UnionExec::try_new(vec![input.clone(), Arc::new(EmptyExec::new(input.schema()))])?;
            replace_children_if_necessary(node, vec![plain]).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    }
}

/// The partitions of a sort with a limit share one threshold. That discards the wrong rows if the sort leaves out a key
/// which is another constant in each partition, as a label on each side of a union is.
fn limit_each_partition(node: Plan) -> Result<Transformed<Plan>> {
    let Some(keys) = node.downcast_ref::<SortPreservingMergeExec>().map(|merge| merge.expr().len()) else {
        return Ok(Transformed::no(node));
    };
    let differs = |input: &Plan| {
        let constants = input.equivalence_properties().constants();
        constants.iter().any(|constant| !matches!(constant.across_partitions, AcrossPartitions::Uniform(_)))
    };
    node.transform_up(|node| match node.downcast_ref::<SortExec>() {
        Some(sort)
            if let Some(limit) = sort.fetch()
                && sort.expr().len() < keys
                && differs(sort.input()) =>
        {
            let whole = SortExec::new(sort.expr().clone(), sort.input().clone());
            let whole = Arc::new(whole.with_preserve_partitioning(sort.preserve_partitioning()));
            Ok(Transformed::yes(Arc::new(LocalLimitExec::new(whole, limit))))
        }
        _ => Ok(Transformed::no(node)),
    })
}
