//! A host's `PREPARE`, which optimizes a statement before any analysis. Ours is kept from those rules in a node that shows
//! only its parameters, and is analyzed as any other once `EXECUTE` has given them values.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::metadata::ScalarAndMetadata;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchemaRef, ParamValues, Result};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::optimizer::OptimizerConfig;

use super::statement::names_lake;
use crate::error::bail;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
struct SetAside {
    statement: LogicalPlan,
    names: Vec<String>,
    values: Vec<Expr>,
}

fn of(plan: &LogicalPlan) -> Option<&SetAside> {
    if let LogicalPlan::Extension(extension) = plan { extension.node.as_any().downcast_ref() } else { None }
}

pub fn is_set_aside(plan: &LogicalPlan) -> bool {
    of(plan).is_some()
}

/// The optimizer's first rule. After an analysis no plan names a lake's table.
pub fn set_aside(plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
    if is_set_aside(&plan) || matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Statement(_)) || !names_lake(&plan) {
        return Ok(Transformed::no(plan));
    }
    let names = Vec::from_iter(plan.get_parameter_names()?);
    let values = names.iter().map(|name| Expr::Placeholder(Placeholder::new_with_field(name.clone(), None))).collect();
    Ok(Transformed::yes(LogicalPlan::Extension(Extension {
        node: Arc::new(SetAside { statement: plan, names, values }),
    })))
}

/// `None` for any other plan.
pub fn with_values(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let Some(SetAside { statement, names, values }) = of(plan) else { return Ok(None) };
    let value = |(name, value): (&String, &Expr)| match value.clone().unalias() {
        Expr::Literal(value, metadata) => {
            Ok((name.trim_start_matches('$').to_owned(), ScalarAndMetadata::new(value, metadata)))
        }
        _ => bail!(Invalid, "the parameter {name} has no value"),
    };
    let values = names.iter().zip(values).map(value).collect::<Result<HashMap<_, _>>>()?;
    statement.clone().replace_params_with_values(&ParamValues::Map(values)).map(Some)
}

impl UserDefinedLogicalNodeCore for SetAside {
    fn name(&self) -> &str {
        "LakeStatement"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        self.statement.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        self.values.clone()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LakeStatement")
    }

    fn with_exprs_and_inputs(&self, values: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { values, ..self.clone() })
    }
}
