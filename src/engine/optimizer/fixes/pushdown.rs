//! Keeping filters from being pushed to the wrong column.
//!
//! DataFusion moves a filter to a node's input by the names of its columns, without their tables. Where two columns
//! share a name, as `a.id` and `b.id` do above a join, it can land on the other one.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;

use crate::engine::optimizer::physical::is_join;

type Plan = Arc<dyn ExecutionPlan>;

pub fn with_sound_filters(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    // It takes the bounds of one aggregate for those of all, and skips files that the others need.
    builder.config().get_or_insert_default().options_mut().optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    for rule in rules.iter_mut().filter(|rule| rule.name().starts_with("FilterPushdown")) {
        *rule = Arc::new(WhereNamesAreUnique(rule.clone()));
    }
    builder
}

/// Runs a rule on each largest part of a plan in which a name means one column.
#[derive(Debug)]
pub struct WhereNamesAreUnique(pub Arc<dyn PhysicalOptimizerRule + Send + Sync>);

impl WhereNamesAreUnique {
    /// `None` if the whole plan is such a part, on which the rule has not run yet.
    fn below_repeated_names(&self, plan: &Plan, options: &ConfigOptions) -> Result<Option<Plan>> {
        let inputs = plan.children();
        let done = inputs.iter().map(|input| self.below_repeated_names(input, options)).collect::<Result<Vec<_>>>()?;
        let repeats = repeats_a_name(&[plan]) || (is_join(plan) && repeats_a_name(&inputs));
        if !repeats && done.iter().all(Option::is_none) {
            return Ok(None);
        }
        let finish =
            |(input, done): (&Plan, Option<Plan>)| done.map_or_else(|| self.0.optimize(input.clone(), options), Ok);
        let inputs = inputs.into_iter().zip(done).map(finish).collect::<Result<_>>()?;
        replace_children_if_necessary(plan.clone(), inputs).map(Some)
    }
}

fn repeats_a_name(nodes: &[&Plan]) -> bool {
    let (schemas, mut seen) = (Vec::from_iter(nodes.iter().map(|node| node.schema())), HashSet::new());
    !schemas.iter().flat_map(|schema| schema.fields()).all(|field| seen.insert(field.name()))
}

impl PhysicalOptimizerRule for WhereNamesAreUnique {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        self.below_repeated_names(&plan, options)?.map_or_else(|| self.0.optimize(plan, options), Ok)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}
