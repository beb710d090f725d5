//! The rules and the settings that every query of a lake runs with.
//!
//! These lists stand in for DataFusion's defaults, so an upgrade switches on nothing that the differential tests have not
//! seen. A test fails while one of its rules is in neither them nor [`LEFT_OUT`].

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::optimizer::{self as logical, Analyzer, AnalyzerRule, ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::output_requirements::OutputRequirements;
use datafusion::physical_optimizer::{self as physical, PhysicalOptimizerRule};

use super::fixes::{
    dynamic_filters, filters, frames, guards, join_keys, offsets, orders, projections, pushdown, simplifier, statistics,
};
use super::physical::{PhysicalPlanner, Plan};
use super::plans::NameGenerator;
use super::{distinct, extremes, keys, once, paths, ranges, subqueries, typing, windows};
use crate::common::stop;
use crate::engine::Workers;

/// Settings that no `SET` of their own name changes, because their other values give wrong answers, or none.
pub const SETTINGS: [(&str, &str); 8] = [
    ("datafusion.execution.time_zone", "UTC"),
    // A repartition that has two spill files open can wait for ever on the one that gets no more rows.
    ("datafusion.execution.max_spill_file_size_bytes", "1"),
    // A rule can make a column nullable that the logical plan took for never NULL.
    ("datafusion.execution.skip_physical_aggregate_schema_check", "true"),
    // It takes the bounds of one aggregate for those of all, and skips files that the others need.
    ("datafusion.optimizer.enable_aggregate_dynamic_filter_pushdown", "false"),
    // A merge join whose sides are swapped puts the columns of its condition in the wrong places.
    ("datafusion.optimizer.prefer_hash_join", "true"),
    ("datafusion.optimizer.enable_piecewise_merge_join", "false"),
    ("datafusion.optimizer.enable_physical_uncorrelated_scalar_subquery", "true"),
    ("datafusion.optimizer.skip_failed_rules", "false"),
];

/// DataFusion's rules that do not run, each with its reason.
const LEFT_OUT: [(&str, &str); 16] = [
    ("rewrite_set_comparison", "subqueries are joins by then"),
    ("decorrelate_predicate_subquery", "subqueries are joins by then"),
    ("scalar_subquery_to_join", "subqueries are joins by then"),
    ("decorrelate_lateral_join", "subqueries are joins by then"),
    ("replace_distinct_aggregate", "DISTINCT is a grouping by then"),
    ("unions_to_filter", "it only acts on DISTINCT"),
    ("eliminate_join", "it trusts keys that a join has made false"),
    ("eliminate_duplicated_expr", "it takes a cast of a key for the key"),
    ("eliminate_group_by_constant", "it drops a constant that grouping sets make NULL"),
    ("filter_null_join_keys", "it is off by default"),
    ("single_distinct_aggregation_to_group_by", "it passes over aggregates that have names"),
    ("extract_leaf_expressions", "it fails on a plan that renames columns"),
    ("push_down_leaf_projections", "it fails on a plan that renames columns"),
    ("WindowTopN", "it is off by default"),
    ("LimitAggregation", "it orders NULLs and NaNs otherwise than a sort does"),
    ("LimitPushPastWindows", "it cuts off rows that the second of two windows looks ahead to"),
];

pub fn fix_settings(options: &mut ConfigOptions) {
    // A test sees that DataFusion knows each.
    SETTINGS.iter().for_each(|(name, value)| drop(options.set(name, value)));
}

/// Gives a state our rules and settings in place of DataFusion's. A host's own rules follow ours, and its planner stays.
pub fn install(mut builder: SessionStateBuilder, workers: Option<&Arc<Workers>>) -> SessionStateBuilder {
    fix_settings(builder.config().get_or_insert_default().options_mut());

    let analyzer = builder.analyzer().get_or_insert_default();
    let theirs = Analyzer::new().rules.into_iter().map(|rule| rule.name().to_owned()).collect::<Vec<_>>();
    analyzer.rules.retain(|rule| !is_known(rule.name(), theirs.iter().map(String::as_str).chain([Meaning.name()])));
    analyzer.rules.insert(0, Arc::new(Meaning));

    let (ours, rules) = (logical_rules(), &mut builder.optimizer().get_or_insert_default().rules);
    rules.retain(|rule| !is_known(rule.name(), ours.iter().map(|rule| rule.name())));
    rules.splice(..0, ours);

    let (ours, rules) = (physical_rules(), &mut builder.physical_optimizers().get_or_insert_default().rules);
    rules.retain(|rule| !is_known(rule.name(), ours.iter().map(|rule| rule.name())));
    rules.splice(..0, ours);

    let planner = PhysicalPlanner::over(builder.query_planner().take(), workers.cloned());
    builder.with_query_planner(Arc::new(planner))
}

/// Whether a rule is one of these, one that is left out, or one that only serves a host's own statements.
fn is_known<'a>(name: &str, listed: impl Iterator<Item = &'a str>) -> bool {
    name.starts_with(HOSTED) || listed.chain(LEFT_OUT.map(|(name, _)| name)).any(|known| known == name)
}

/// How the names of the rules begin that `Lake::register` gives a host.
pub const HOSTED: &str = "rowlake_";

#[derive(Debug)]
struct Meaning;

impl AnalyzerRule for Meaning {
    fn name(&self) -> &str {
        "meaning"
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        typing::zone::with(typing::zone::of(options), || Self::of(plan, options))
    }
}

impl Meaning {
    fn of(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let (names, plan) = (NameGenerator::of_analysis(&plan), ResolveGroupingFunction::new().analyze(plan, options)?);
        let plan = typing::plans::typed(plan, &|part, _| Ok(stop::check().map(|()| part)?))?;
        let plan = plan.transform_up_with_subqueries(|node| keys::by_values(node, &names)).data()?;
        // What is left to coerce are operands whose types make no difference, such as the kinds of text.
        once::share(TypeCoercion::new().analyze(subqueries::as_joins(plan, &names).data()?, options)?)
    }
}

type Rewrite = fn(LogicalPlan, &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>>;

/// A rule of ours. Without an order it is given the whole plan.
#[derive(Debug)]
pub struct Logical(pub &'static str, pub Option<ApplyOrder>, pub Rewrite);

impl OptimizerRule for Logical {
    fn name(&self) -> &str {
        self.0
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.1
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        stop::check()?;
        self.2(plan, config)
    }
}

/// Some functions cannot be evaluated until it has run.
pub const SIMPLIFY: Logical = Logical("simplify_expressions", Some(ApplyOrder::BottomUp), simplifier::of_node);

fn logical_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    let down = Some(ApplyOrder::TopDown);
    let find_keys = || Arc::new(logical::extract_equijoin_predicate::ExtractEquijoinPredicate::new());
    let keep_keys = || Arc::new(Logical("keys_as_conditions", down, join_keys::as_conditions));
    vec![
        Arc::new(logical::optimize_unions::OptimizeUnions::new()),
        Arc::new(Logical("paths_into_scans", Some(ApplyOrder::BottomUp), paths::into_scans)),
        Arc::new(SIMPLIFY),
        Arc::new(Logical("ranges_of_moments", down, ranges::in_filters)),
        find_keys(),
        Arc::new(logical::eliminate_filter::EliminateFilter::new()),
        keep_keys(),
        Arc::new(logical::eliminate_cross_join::EliminateCrossJoin::new()),
        Arc::new(logical::eliminate_limit::EliminateLimit::new()),
        Arc::new(logical::propagate_empty_relation::PropagateEmptyRelation::new()),
        Arc::new(Logical("eliminate_outer_join", down, filters::narrow_outer_join)),
        Arc::new(logical::push_down_limit::PushDownLimit::new()),
        keep_keys(),
        Arc::new(Logical("push_down_filter", down, filters::push_down)),
        find_keys(),
        Arc::new(Logical("distinct_values_as_groups", down, distinct::as_groups)),
        Arc::new(Logical("windows_apart", down, windows::keep_apart)),
        Arc::new(logical::common_subexpr_eliminate::CommonSubexprEliminate::new()),
        Arc::new(Logical("optimize_projections", None, projections::optimize)),
    ]
}

/// A rule of ours for physical plans.
#[derive(Debug)]
pub enum Physical {
    /// From the leaves up.
    EachNode(&'static str, fn(Plan) -> Result<Transformed<Plan>>),
    Whole(&'static str, fn(Plan, &ConfigOptions) -> Result<Plan>),
}

impl PhysicalOptimizerRule for Physical {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        stop::check()?;
        match self {
            Self::EachNode(_, rewrite) => plan.transform_up(rewrite).data(),
            Self::Whole(_, rewrite) => rewrite(plan, options),
        }
    }

    fn name(&self) -> &str {
        let (Self::EachNode(name, _) | Self::Whole(name, _)) = self;
        name
    }

    fn schema_check(&self) -> bool {
        false
    }
}

fn physical_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    use Physical::{EachNode, Whole};
    vec![
        Arc::new(EachNode("orders_for_offsets", offsets::require_order)),
        Arc::new(OutputRequirements::new_add_mode()),
        Arc::new(Whole("aggregate_statistics", statistics::count_rows)),
        Arc::new(EachNode("extremes_from_bounds", extremes::from_bounds)),
        Arc::new(physical::join_selection::JoinSelection::new()),
        Arc::new(physical::limited_distinct_aggregation::LimitedDistinctAggregation::new()),
        Arc::new(Whole("FilterPushdown", |plan, options| pushdown::in_parts(&FilterPushdown::new(), plan, options))),
        Arc::new(EachNode("barriers", orders::hide_beliefs)),
        Arc::new(physical::ensure_requirements::EnsureRequirements::new()),
        Arc::new(EachNode("frames_of_whole_partitions", frames::from_whole_partitions)),
        Arc::new(physical::combine_partial_final_agg::CombinePartialFinalAggregate::new()),
        Arc::new(physical::update_aggr_exprs::OptimizeAggregateOrder::new()),
        // Only once: it takes the columns of a filter that it has given a projection for those of the filter's input.
        Arc::new(physical::projection_pushdown::ProjectionPushdown::new()),
        Arc::new(OutputRequirements::new_remove_mode()),
        Arc::new(physical::hash_join_buffering::HashJoinBuffering::new()),
        Arc::new(physical::limit_pushdown::LimitPushdown::new()),
        Arc::new(physical::topk_repartition::TopKRepartition::new()),
        Arc::new(physical::pushdown_sort::PushdownSort::new()),
        Arc::new(physical::ensure_coop::EnsureCooperative::new()),
        Arc::new(Whole("FilterPushdown(Post)", |plan, options| {
            pushdown::in_parts(&FilterPushdown::new_post_optimization(), plan, options)
        })),
        Arc::new(EachNode("joins_that_would_wait", dynamic_filters::without_waits)),
        Arc::new(EachNode("guarded_filters", guards::in_filter)),
        Arc::new(EachNode("lost_orders", orders::sort_again)),
        Arc::new(physical::sanity_checker::SanityCheckPlan::new()),
    ]
}

#[cfg(test)]
mod tests {
    use datafusion::optimizer::Optimizer;
    use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;

    use super::*;

    fn names(builder: SessionStateBuilder) -> Vec<String> {
        let state = builder.build();
        let logical = state.optimizers().iter().map(|rule| rule.name());
        let physical = state.physical_optimizers().iter().map(|rule| rule.name());
        state
            .analyzer()
            .rules
            .iter()
            .map(|rule| rule.name())
            .chain(logical)
            .chain(physical)
            .map(str::to_owned)
            .collect()
    }

    #[test]
    fn each_rule_of_datafusion_is_listed_or_left_out_by_its_name() {
        let installed = names(install(SessionStateBuilder::new(), None));
        assert_eq!(installed.len(), 1 + logical_rules().len() + physical_rules().len(), "{installed:?}");
        assert_eq!(Analyzer::new().rules.len(), 2, "the analysis runs both");

        let theirs = names(SessionStateBuilder::new());
        assert_eq!(theirs.len(), 2 + Optimizer::new().rules.len() + PhysicalOptimizer::new().rules.len());
        for (name, _) in LEFT_OUT {
            assert!(theirs.iter().any(|known| known == name) && !installed.iter().any(|known| known == name), "{name}");
        }
    }

    #[test]
    fn datafusion_knows_each_setting() {
        SETTINGS.iter().for_each(|(name, value)| ConfigOptions::new().set(name, value).unwrap());
    }

    #[test]
    fn installing_twice_changes_nothing() {
        let once = || install(SessionStateBuilder::new(), None);
        assert_eq!(names(install(once(), None)), names(once()));
    }
}
