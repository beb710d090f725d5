//! Keeping DataFusion from acting on what it believes about the order, the constants and the keys of some rows.
//!
//! It drops sorts and their keys, and ends groups early, by such beliefs, and many are false: after an outer join, a
//! union, grouping sets, a running `max`, a projection that moves a unique column. A lake's scans have no order, so
//! there is little to lose. Each sort, window and aggregate is shown its input through a [`Barrier`].

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, OrderingRequirements, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterDescription, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
    SortOrderPushdownResult, StatisticsArgs,
};

use crate::engine::optimizer::physical::Plan;

fn sorts(node: &Plan) -> bool {
    node.is::<SortExec>() || node.is::<WindowAggExec>() || node.is::<BoundedWindowAggExec>()
}

pub fn hide_beliefs(node: Plan) -> Result<Transformed<Plan>> {
    let groups = |node: &AggregateExec| {
        node.mode().input_mode() == AggregateInputMode::Raw
            && (!node.group_expr().is_empty() || node.aggr_expr().iter().any(|call| !call.order_bys().is_empty()))
    };
    if !sorts(&node) && !node.downcast_ref().is_some_and(groups) {
        return Ok(Transformed::no(node));
    }
    node.map_children(|input| {
        let known = input.equivalence_properties();
        // Sorts are yet to be added, and one that is moved beneath an `OFFSET` keeps too few rows.
        let is_believed = !(known.oeq_class().is_empty()
            && known.eq_group().is_empty()
            && known.constraints().is_empty())
            || input.exists(|below| Ok(sorts(below) || below.is::<GlobalLimitExec>() || below.fetch().is_some()))?;
        Ok(if is_believed && !input.is::<Barrier>() {
            Transformed::yes(Barrier::over(input))
        } else {
            Transformed::no(input)
        })
    })
}

/// DataFusion can lose track of an order that it has arranged, as when it moves a sort by equal columns into the sides
/// of a union, and would then refuse its own plan.
pub fn sort_again(node: Plan) -> Result<Transformed<Plan>> {
    let mut required = node.required_input_ordering().into_iter();
    node.map_children(|input| match required.next().flatten().map(OrderingRequirements::into_single) {
        Some(keys) if !input.equivalence_properties().ordering_satisfy_requirement(keys.clone())? => {
            Ok(Transformed::yes(Arc::new(SortExec::new(keys.into(), input).with_preserve_partitioning(true))))
        }
        _ => Ok(Transformed::no(input)),
    })
}

/// Gives its input's rows, and says nothing about their values.
#[derive(Debug)]
pub struct Barrier {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl Barrier {
    pub fn over(input: Plan) -> Plan {
        let properties =
            PlanProperties::clone(input.properties()).with_eq_properties(EquivalenceProperties::new(input.schema()));
        Arc::new(Self { input, properties: properties.into() })
    }
}

impl DisplayAs for Barrier {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Barrier {
    fn name(&self) -> &str {
        "BarrierExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::over(children.pop().unwrap_or_else(|| self.input.clone())))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn repartitioned(&self, partitions: usize, options: &ConfigOptions) -> Result<Option<Plan>> {
        Ok(self.input.repartitioned(partitions, options)?.map(Self::over))
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(inputs.first().cloned().unwrap_or_else(|| Statistics::new_unknown(&self.schema()).into()))
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        FilterDescription::from_children(filters, &self.children())
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        result: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        Ok(FilterPushdownPropagation::if_all(result))
    }

    /// The input may read its likeliest rows first, and the sort stays.
    fn try_pushdown_sort(&self, order: &[PhysicalSortExpr]) -> Result<SortOrderPushdownResult<Plan>> {
        Ok(match self.input.try_pushdown_sort(order)? {
            SortOrderPushdownResult::Inexact { inner } => SortOrderPushdownResult::Inexact { inner: Self::over(inner) },
            _ => SortOrderPushdownResult::Unsupported,
        })
    }
}
