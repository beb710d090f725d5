//! The clauses after a lake's table that a host's own context would parse and then ignore.

use datafusion::common::Result;
use datafusion::logical_expr::planner::{RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::sql::sqlparser::ast::TableFactor;

use crate::engine::host::refusal;
use crate::engine::host::statement::names_lake;

#[derive(Debug)]
pub struct IgnoredClauses;

impl RelationPlanner for IgnoredClauses {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let has_clause = match &relation {
            TableFactor::Table { version, sample, partitions, with_ordinality, .. } => {
                version.is_some() || sample.is_some() || !partitions.is_empty() || *with_ordinality
            }
            other => matches!(other, TableFactor::Derived { sample: Some(_), .. }),
        };
        if has_clause {
            let mut bare = relation.clone();
            match &mut bare {
                TableFactor::Table { version, sample, partitions, with_ordinality, .. } => {
                    (*version, *sample, *partitions, *with_ordinality) = Default::default()
                }
                TableFactor::Derived { sample, .. } => *sample = None,
                _ => {}
            }
            if context.plan(bare).is_ok_and(|plan| names_lake(&plan)) {
                return Err(refusal(format_args!("a clause of `{relation}`")).into());
            }
        }
        // Under an alias, a column that USING merges would be there twice.
        if let TableFactor::NestedJoin { table_with_joins, alias: Some(_) } = &relation {
            let plan =
                context.plan(TableFactor::NestedJoin { table_with_joins: table_with_joins.clone(), alias: None });
            if plan.is_ok_and(|plan| names_lake(&plan) && plan.using_columns().is_ok_and(|merged| !merged.is_empty())) {
                return Err(refusal("an alias for a join by USING or NATURAL").into());
            }
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}
