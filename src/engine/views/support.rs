//! Which queries can be kept incrementally.

use datafusion::common::JoinType;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, Volatility};

use super::{ViewTable, measures, sources};
use crate::engine::LakeTable;
use crate::engine::optimizer::plans;
use crate::error::{Error, Result, error};

pub fn refusal(what: impl std::fmt::Display) -> Error {
    error!(Unsupported, "{what} cannot be kept incrementally; create the view WITH (refresh = 'full')")
}

/// Refuses, by name, the first part of a plan that has no delta. The plan lies beneath any grouping whose totals are stored.
pub fn check(plan: &LogicalPlan) -> Result<()> {
    check_expressions(plan)?;
    let what = match plan {
        LogicalPlan::TableScan(_) if sources::table_of(plan).is_some() => None,
        LogicalPlan::TableScan(scan) => Some(match source_as_provider(&scan.source) {
            Ok(table) if table.is::<LakeTable>() || table.is::<ViewTable>() => "time travel".to_owned(),
            _ => format!("the table function or listing {}", scan.table_name),
        }),
        LogicalPlan::Aggregate(groups) => {
            return measures::check_inner(groups).and_then(|()| check(&groups.input));
        }
        LogicalPlan::Join(join) => match join.join_type {
            JoinType::Inner | JoinType::Left | JoinType::Right => None,
            JoinType::Full => Some("FULL JOIN".to_owned()),
            _ => Some("a SEMI or ANTI JOIN".to_owned()),
        },
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::Values(_)
        | LogicalPlan::EmptyRelation(_) => None,
        LogicalPlan::Window(_) => Some("a window function, DISTINCT ON or ASOF JOIN".to_owned()),
        LogicalPlan::Distinct(Distinct::On(_)) => Some("DISTINCT ON".to_owned()),
        LogicalPlan::Sort(_) => Some("ORDER BY".to_owned()),
        LogicalPlan::Limit(_) => Some("LIMIT or OFFSET".to_owned()),
        LogicalPlan::Unnest(_) => Some("UNNEST, INTERSECT ALL or EXCEPT ALL".to_owned()),
        LogicalPlan::Subquery(_) => Some("a LATERAL subquery".to_owned()),
        LogicalPlan::RecursiveQuery(_) => Some("a RECURSIVE query".to_owned()),
        other => Some(other.display().to_string()),
    };
    what.map_or_else(|| plan.inputs().into_iter().try_for_each(check), |what| Err(refusal(what)))
}

/// The name of the function that a part calls, if it may give another value when it is called again.
pub fn varying_call(part: &Expr) -> Option<&str> {
    let (name, volatility) = match part {
        Expr::ScalarFunction(call) => (call.name(), call.func.signature().volatility),
        Expr::AggregateFunction(call) => (call.func.name(), call.func.signature().volatility),
        _ => return None,
    };
    (volatility != Volatility::Immutable).then_some(name)
}

/// Of one node alone.
pub fn check_expressions(node: &LogicalPlan) -> Result<()> {
    let mut what = None;
    plans::any_part(node, |part| {
        what = match part {
            Expr::GroupingSet(_) => Some("GROUPING SETS, ROLLUP or CUBE".to_owned()),
            _ if plans::subquery_of(part).is_some() => Some("a subquery in an expression".to_owned()),
            _ => varying_call(part).map(|name| format!("{name}(), whose value changes by itself,")),
        };
        what.is_some()
    });
    what.map_or(Ok(()), |what| Err(refusal(what)))
}
