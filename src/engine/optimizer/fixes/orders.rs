//! Rules that correct what DataFusion concludes about constants and orders, by which it drops sorts and their keys.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::SetMonotonicity;
use datafusion::physical_expr::expressions::{Column, case, is_null};
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr, WindowExpr};
use datafusion::physical_expr::{AcrossPartitions, OrderingRequirements, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PiecewiseMergeJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

type Plan = Arc<dyn ExecutionPlan>;

pub fn with_order_rules(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    let mut before = |theirs: &dyn PhysicalOptimizerRule, ours: EachNode| {
        rules.insert(rules.iter().position(|rule| rule.name() == theirs.name()).unwrap_or(0), Arc::new(ours));
    };
    before(&EnsureRequirements::new(), EachNode("misleading_inputs", hide_inputs));
    before(&EnsureRequirements::new(), EachNode("running_aggregates", hide_running_aggregates));
    before(&SanityCheckPlan::new(), EachNode("lost_orders", sort_again));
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

/// Hides an input behind a union with nothing where DataFusion would take its constants or its order for the node's.
fn hide_inputs(node: Plan) -> Result<Transformed<Plan>> {
    let inputs = node.children();
    let hidden = misleading_inputs(&node);
    if !hidden.contains(&true) {
        return Ok(Transformed::no(node));
    }
    let inputs = inputs.into_iter().zip(hidden).map(|(input, is_hidden)| match is_hidden {
        true => UnionExec::try_new(vec![input.clone(), Arc::new(EmptyExec::new(input.schema()))]),
        false => Ok(input.clone()),
    });
    let inputs = inputs.collect::<Result<_>>()?;
    replace_children_if_necessary(node, inputs).map(Transformed::yes)
}

fn misleading_inputs(node: &Plan) -> [bool; 2] {
    match (&node.children()[..], node.downcast_ref::<AggregateExec>(), join_type(node)) {
        // Grouping sets put NULL in a column, so it is no longer constant, nor equal to another.
        ([input], Some(aggregate), _) => {
            [!aggregate.group_expr().is_single() && !input.equivalence_properties().eq_group().is_empty(), false]
        }
        (&[left, right], _, Some(kind)) => {
            // An outer join does so with all of a side's columns at once.
            let is_padded = [JoinType::Right, JoinType::Left].map(|padding| kind == padding || kind == JoinType::Full);
            // One side's order is taken to break the ties of the other's, though each of the tied rows starts it anew.
            let (leads, are_ordered) = (node.maintains_input_order(), may_be_ordered(left) && may_be_ordered(right));
            let [hides_left, hides_right] = [(0, left), (1, right)].map(|(side, input)| {
                (is_padded[side] && has_known_values(input)) || (are_ordered && leads.get(1 - side) == Some(&true))
            });
            // A series tells the planner of its order and not the join, which then gives its unmatched rows last.
            [
                hides_left,
                hides_right || (kind == JoinType::Right && has_order(right) && right.output_ordering().is_none()),
            ]
        }
        _ => [false; 2],
    }
}

fn join_type(node: &Plan) -> Option<JoinType> {
    let hashed = node.downcast_ref::<HashJoinExec>().map(|join| *join.join_type());
    hashed
        .or_else(|| node.downcast_ref::<NestedLoopJoinExec>().map(|join| *join.join_type()))
        .or_else(|| node.downcast_ref::<SortMergeJoinExec>().map(SortMergeJoinExec::join_type))
        .or_else(|| node.downcast_ref::<PiecewiseMergeJoinExec>().map(PiecewiseMergeJoinExec::join_type))
}

/// Whether a column is known to be constant, or to equal an expression. Equal columns are still so when both are NULL.
fn has_known_values(rows: &Plan) -> bool {
    let known = rows.equivalence_properties();
    let mut equal = known.eq_group().iter().flat_map(|class| class.iter());
    !known.constants().is_empty() || equal.any(|expr| !expr.is::<Column>())
}

fn has_order(rows: &Plan) -> bool {
    !rows.equivalence_properties().oeq_class().is_empty()
}

/// Whether the rows have an order, or will once the sorts that their nodes need are added.
fn may_be_ordered(rows: &Plan) -> bool {
    let mut inputs = rows.children().into_iter().zip(rows.maintains_input_order());
    has_order(rows)
        || rows.required_input_ordering().iter().any(Option::is_some)
        || inputs.any(|(input, is_kept)| is_kept && may_be_ordered(input))
}

/// A running `max`, `min` or `count` is taken to be in order, whatever its NULLs and partitions. A `CASE` that changes
/// no value hides that.
fn hide_running_aggregates(node: Plan) -> Result<Transformed<Plan>> {
    let windows = window_parts(&node).map_or(&[][..], |(windows, _)| windows);
    if !windows.iter().any(is_monotonic) {
        return Ok(Transformed::no(node));
    }
    let schema = node.schema();
    let first = schema.fields().len() - windows.len();
    let columns = schema.fields().iter().enumerate().map(|(index, field)| {
        let mut column: Arc<dyn PhysicalExpr> = Arc::new(Column::new(field.name(), index));
        if index >= first && is_monotonic(&windows[index - first]) {
            column = case(None, vec![(is_null(column.clone())?, column.clone())], Some(column))?;
        }
        Ok((column, field.name().clone()))
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    Ok(Transformed::yes(Arc::new(ProjectionExec::try_new(columns, node)?)))
}

/// The functions and the input of either kind of window node.
pub fn window_parts(node: &Plan) -> Option<(&[Arc<dyn WindowExpr>], &Plan)> {
    let whole = node.downcast_ref::<WindowAggExec>().map(|node| (node.window_expr(), node.input()));
    whole.or_else(|| node.downcast_ref::<BoundedWindowAggExec>().map(|node| (node.window_expr(), node.input())))
}

fn is_monotonic(window: &Arc<dyn WindowExpr>) -> bool {
    let plain = window.as_any().downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
    let aggregate =
        plain.or_else(|| window.as_any().downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr));
    aggregate.is_some_and(|aggregate| aggregate.set_monotonicity() != SetMonotonicity::NotMonotonic)
}

/// DataFusion can lose track of an order that it has arranged, as when it moves a sort by equal columns into the sides
/// of a union, and would then refuse its own plan.
fn sort_again(node: Plan) -> Result<Transformed<Plan>> {
    let mut inputs: Vec<Plan> = node.children().into_iter().cloned().collect();
    let mut is_changed = false;
    for (input, required) in inputs.iter_mut().zip(node.required_input_ordering()) {
        if let Some(keys) = required.map(OrderingRequirements::into_single)
            && !input.equivalence_properties().ordering_satisfy_requirement(keys.clone())?
        {
            *input = Arc::new(SortExec::new(keys.into(), input.clone()).with_preserve_partitioning(true));
            is_changed = true;
        }
    }
    if is_changed {
        replace_children_if_necessary(node, inputs).map(Transformed::yes)
    } else {
        Ok(Transformed::no(node))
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
