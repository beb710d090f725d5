//! Forgetting the keys of rows that were unnested.
//!
//! DataFusion takes what is unique beneath an `unnest` for unique above it, and then drops a `DISTINCT`, or keys of
//! a sort or a grouping. It learns this anew whenever it rebuilds the node, so it is told before each use of keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, FunctionalDependencies, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{LogicalPlan, Unnest};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::sql::sqlparser::ast::TableFactor;

const RULES_THAT_USE_KEYS: [&str; 4] =
    ["replace_distinct_aggregate", "eliminate_join", "eliminate_duplicated_expr", "optimize_projections"];

pub fn with_true_keys(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let rules = &mut builder.optimizer().get_or_insert_default().rules;
    for rule in rules.iter_mut().filter(|rule| RULES_THAT_USE_KEYS.contains(&rule.name())) {
        *rule = Arc::new(OnTrueKeys(rule.clone()));
    }
    builder
}

#[derive(Debug)]
struct OnTrueKeys(Arc<dyn OptimizerRule + Send + Sync>);

impl OptimizerRule for OnTrueKeys {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        // A rule without an order is given the whole plan, and another one each node.
        let plan = match self.apply_order() {
            None => plan.transform_up_with_subqueries(forget)?,
            Some(_) if plan.inputs().into_iter().any(may_have_false_keys) => plan.transform_up(forget)?,
            Some(_) => Transformed::no(plan),
        };
        plan.transform_data(|plan| self.0.rewrite(plan, config))
    }
}

/// The planner of one statement's relations, whose keys `GROUP BY` and window frames use.
#[derive(Debug, Default)]
pub struct TrueKeys {
    /// Whether the next relation is the one that we have just handed back to DataFusion.
    is_handed_back: AtomicBool,
}

impl RelationPlanner for TrueKeys {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if self.is_handed_back.fetch_not(Relaxed) {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        let plan = without_false_keys(context.plan(relation)?)?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

pub fn without_false_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    if may_have_false_keys(&plan) { plan.transform_up(forget).data() } else { Ok(plan) }
}

fn may_have_false_keys(plan: &LogicalPlan) -> bool {
    !plan.schema().functional_dependencies().is_empty()
        && plan.exists(|node| Ok(matches!(node, LogicalPlan::Unnest(_)))).unwrap_or(true)
}

/// Corrects a node whose inputs have only true keys.
fn forget(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    Ok(match node {
        _ if !may_have_false_keys(&node) => Transformed::no(node),
        LogicalPlan::Unnest(unnest) => {
            let schema =
                DFSchema::clone(&unnest.schema).with_functional_dependencies(FunctionalDependencies::empty())?;
            Transformed::yes(LogicalPlan::Unnest(Unnest { schema: Arc::new(schema), ..unnest }))
        }
        _ => Transformed::yes(node.recompute_schema()?),
    })
}
