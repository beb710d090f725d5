//! The hooks by which a host's context hands over the statements that name a lake's table.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::{ConfigOptions, Dialect};
use datafusion::datasource::source_as_provider;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::planner::RelationPlanner;
use datafusion::logical_expr::{DmlStatement, LogicalPlan, TableSource, WriteOp};
use datafusion::optimizer::AnalyzerRule;
use datafusion::prelude::SessionContext;

use super::enclosed::Enclosed;
use super::{prepared, recover, refusal};
use crate::engine::optimizer::plans;
use crate::engine::optimizer::rules::{self, Logical};
use crate::engine::optimizer::typing::Typer;
use crate::engine::write::change::hosted;
use crate::engine::{LakeTable, ViewTable};

/// Adds the hooks, unless the context has them. They leave any other statement as it is.
pub fn hook_into(context: &SessionContext, relations: Arc<dyn RelationPlanner>) -> Result<()> {
    let state = context.state();
    if state.analyzer().rules.iter().any(|rule| rule.name() == TakeOver.name()) {
        return Ok(());
    }
    // The state is changed in place, since a new one would lack the host's prepared statements.
    context.state_ref().write().register_function_rewrite(Arc::new(recover::WrittenCasts))?;
    context.state_ref().write().config_mut().options_mut().sql_parser.enable_subquery_sort_elimination = false;
    context.add_analyzer_rule(Arc::new(TakeOver));
    context.register_relation_planner(relations)?;
    for rule in state.optimizers() {
        context.remove_optimizer_rule(rule.name());
    }
    context.add_optimizer_rule(Arc::new(Logical("rowlake_prepared", None, prepared::set_aside)));
    state.optimizers().iter().for_each(|rule| context.add_optimizer_rule(rule.clone()));
    Ok(())
}

/// The host's state with a session's rules. Its analyzer rules that come before ours have run already.
pub fn state_for(host: &SessionState) -> SessionState {
    let mut builder =
        SessionStateBuilder::new_from_existing(host.clone()).with_session_id(host.session_id().to_owned());
    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    rules.drain(..rules.iter().position(|rule| rule.name() == TakeOver.name()).unwrap_or(0));
    rules::install(builder, None).build()
}

fn is_lakes(source: &Arc<dyn TableSource>) -> bool {
    source_as_provider(source).is_ok_and(|table| {
        table.is::<LakeTable>()
            || table.is::<ViewTable>()
            || table.downcast_ref::<Enclosed>().is_some_and(|rows| rows.is_view)
    })
}

pub fn names_lake(plan: &LogicalPlan) -> bool {
    plans::any_node(plan, &mut |node| match node {
        LogicalPlan::TableScan(scan) => is_lakes(&scan.source),
        LogicalPlan::Dml(dml) => is_lakes(&dml.target),
        other => prepared::is_set_aside(other),
    })
}

#[derive(Debug)]
struct TakeOver;

impl AnalyzerRule for TakeOver {
    fn name(&self) -> &str {
        "rowlake_statements"
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        if !names_lake(&plan) {
            return Ok(plan);
        }
        let reads_versions = matches!(
            options.sql_parser.dialect,
            Dialect::Snowflake | Dialect::Databricks | Dialect::BigQuery | Dialect::MsSQL
        );
        match &plan {
            LogicalPlan::Analyze(_) => {
                plan.map_children(|input| self.analyze(input, options).map(Transformed::yes)).data()
            }
            _ if let Some(statement) = prepared::with_values(&plan)? => {
                self.analyze(recover::as_written(statement)?, options)
            }
            // Any `AT` after its table has been dropped.
            LogicalPlan::Dml(DmlStatement { op: WriteOp::Delete, .. }) if reads_versions => {
                Err(refusal("DELETE in this dialect").into())
            }
            LogicalPlan::Dml(dml) if is_lakes(&dml.target) => hosted::take_over(recover::meaning(plan, options)?),
            LogicalPlan::Dml(DmlStatement { op: WriteOp::Insert(_), .. }) | LogicalPlan::Copy(_) => {
                let of_rows = |rows: LogicalPlan| {
                    let (wanted, mut rows) = (rows.schema().clone(), recover::meaning(rows, options)?);
                    if matches!(plan, LogicalPlan::Dml(_)) {
                        let typer = Typer(rows.schema());
                        let values = plans::columns(rows.schema())
                            .zip(wanted.fields())
                            .map(|(column, field)| typer.coerce(column, field.data_type()));
                        rows = plans::project_as(rows.clone(), values.collect::<Result<Vec<_>>>()?, &wanted)?;
                    }
                    Enclosed::scan_of(rows).map(Transformed::yes)
                };
                plan.clone().map_children(of_rows).data()
            }
            LogicalPlan::Dml(dml) => Err(refusal(format_args!("a subquery in the {} of another table", dml.op)).into()),
            LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) | LogicalPlan::Explain(_) => Ok(plan),
            _ => Enclosed::scan_of(recover::meaning(plan, options)?),
        }
    }
}
