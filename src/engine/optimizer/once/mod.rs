//! Running a part of a plan once, though the plan reads it in several places.

mod kept;
mod repeats;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

use super::plans;
use super::typing::{Typer, has_leaf};
pub use kept::Kept;

/// The aggregates whose value does not depend on the order of the rows, unless they add floats.
const EXACT: [&str; 7] = ["count", "sum", "avg", "min", "max", "bool_and", "bool_or"];

/// Marks a plan whose copies all stand for one run of it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct Once {
    pub id: u64,
    pub input: LogicalPlan,
}

pub fn once(input: LogicalPlan) -> LogicalPlan {
    marked(new_id(), input)
}

fn new_id() -> u64 {
    static IDS: AtomicU64 = AtomicU64::new(0);
    IDS.fetch_add(1, Ordering::Relaxed)
}

fn marked(id: u64, input: LogicalPlan) -> LogicalPlan {
    LogicalPlan::Extension(Extension { node: Arc::new(Once { id, input }) })
}

/// A plan whose copies all give the same rows.
pub fn repeatable(plan: LogicalPlan) -> LogicalPlan {
    let is_exact = |call: &Expr, input: &LogicalPlan| match call.clone().unalias() {
        Expr::AggregateFunction(call) if EXACT.contains(&call.func.name()) => {
            let is_float = |value| Typer(input.schema()).ty(value).is_ok_and(|ty| has_leaf(&ty, |ty| ty.is_floating()));
            !["sum", "avg"].contains(&call.func.name()) || !call.params.args.iter().any(is_float)
        }
        _ => false,
    };
    let mut varies = |node: &LogicalPlan| match node {
        _ if plans::any_part(node, Expr::is_volatile_node) => true,
        LogicalPlan::Aggregate(groups) => !groups.aggr_expr.iter().all(|call| is_exact(call, &groups.input)),
        LogicalPlan::Sort(sort) => sort.fetch.is_some(),
        LogicalPlan::Distinct(distinct) => matches!(distinct, datafusion::logical_expr::Distinct::On(_)),
        other => matches!(other, LogicalPlan::Limit(_) | LogicalPlan::Window(_)),
    };
    if Once::of(&plan).is_none() && plans::any_node(&plan, &mut varies) { once(plan) } else { plan }
}

impl Once {
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        if let LogicalPlan::Extension(extension) = plan { extension.node.as_any().downcast_ref() } else { None }
    }
}

impl UserDefinedLogicalNodeCore for Once {
    fn name(&self) -> &str {
        "Once"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Once")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { id: self.id, input: inputs.pop().unwrap_or_else(|| self.input.clone()) })
    }
}

/// Takes the marks out of a plan that is still to be optimized.
pub fn share(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(as_tables(plan, false)?.plan)
}

/// Runs once each grouping that an optimized plan repeats. `None` if it repeats none.
pub fn share_repeats(plan: &LogicalPlan) -> Result<Option<Sharing>> {
    repeats::with_marks(plan)?.map(|plan| as_tables(plan, true)).transpose()
}

pub struct Sharing {
    pub plan: LogicalPlan,
    pub tables: Vec<Arc<Kept>>,
}

/// The copies of each marked plan become scans of one table, which keeps its rows.
fn as_tables(plan: LogicalPlan, is_optimized: bool) -> Result<Sharing> {
    let mut copies = HashMap::<u64, usize>::new();
    count(&plan, &mut copies);
    if copies.is_empty() {
        return Ok(Sharing { plan, tables: Vec::new() });
    }
    let mut tables = HashMap::new();
    let replace = |node: LogicalPlan| {
        let Some(Once { id, input }) = Once::of(&node) else { return Ok(Transformed::no(node)) };
        if copies.get(id) == Some(&1) {
            return Ok(Transformed::yes(input.clone()));
        }
        let table = |plan, schema| {
            Arc::clone(tables.entry(*id).or_insert_with(|| Arc::new(Kept::new(plan, is_optimized, schema)))) as _
        };
        // Scans are told apart by their names.
        plans::behind_table(&format!("kept rows {id}"), input.clone(), table).map(Transformed::yes)
    };
    let plan = plan.transform_up_with_subqueries(replace).data()?;
    Ok(Sharing { plan, tables: tables.into_values().collect() })
}

/// What lies within a marked plan runs once for all its copies.
fn count(plan: &LogicalPlan, copies: &mut HashMap<u64, usize>) {
    use datafusion::common::tree_node::TreeNodeRecursion::{Continue, Jump};
    let visit = |node: &LogicalPlan| {
        let seen = Once::of(node).map(|once| *copies.entry(once.id).and_modify(|count| *count += 1).or_insert(1));
        Ok(if seen > Some(1) { Jump } else { Continue })
    };
    drop(plan.apply_with_subqueries(visit));
}
