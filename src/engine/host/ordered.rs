//! The order of a sorted subquery or view, for the aggregates and windows over it that have none of their own.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};

use super::refusal;
use crate::engine::functions::builtin::{IN_ORDER, RANKS};
use crate::engine::optimizer::plans;

enum Order {
    Unsorted,
    By(Vec<SortExpr>),
    /// A key is no longer among the columns.
    Lost,
}

fn order_of(plan: &LogicalPlan) -> Order {
    let (input, values) = match plan {
        LogicalPlan::Sort(sort) => return Order::By(sort.expr.clone()),
        LogicalPlan::Projection(node) => (&node.input, node.expr.iter().map(|value| value.clone().unalias()).collect()),
        LogicalPlan::SubqueryAlias(node) => (&node.input, Vec::from_iter(plans::columns(node.input.schema()))),
        LogicalPlan::Filter(_) | LogicalPlan::Limit(_) => {
            return plan.inputs().first().map_or(Order::Lost, |input| below(input));
        }
        _ => return Order::Unsorted,
    };
    let as_column = |key: &SortExpr| {
        let position = values.iter().position(|value| *value == key.expr)?;
        Some(key.with_expr(Column::from(plan.schema().qualified_field(position)).into()))
    };
    match below(input) {
        Order::By(keys) => keys.iter().map(as_column).collect::<Option<_>>().map_or(Order::Lost, Order::By),
        other => other,
    }
}

fn below(input: &LogicalPlan) -> Order {
    crate::common::stack::with(plans::STEP, || order_of(input))
}

/// The empty order of a call whose value depends on that of its rows.
fn lacking(call: &mut Expr) -> Option<&mut Vec<SortExpr>> {
    let order = match call {
        Expr::Alias(alias) => return lacking(&mut alias.expr),
        Expr::AggregateFunction(call) if IN_ORDER.contains(&call.func.name()) && !call.params.distinct => {
            &mut call.params.order_by
        }
        Expr::WindowFunction(call) if !RANKS.contains(&call.fun.name()) => &mut call.params.order_by,
        _ => return None,
    };
    order.is_empty().then_some(order)
}

pub fn with_order_of_rows(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let order = match &node {
        LogicalPlan::Aggregate(groups) => order_of(&groups.input),
        // All of a node's calls must have one order, and a rank may not be given any.
        LogicalPlan::Window(window) => match order_of(&window.input) {
            Order::By(_) if window.window_expr.iter().any(|call| lacking(&mut call.clone()).is_none()) => Order::Lost,
            other => other,
        },
        _ => Order::Unsorted,
    };
    if matches!(order, Order::Unsorted) {
        return Ok(Transformed::no(node));
    }
    let names = NamePreserver::new(&node);
    node.map_expressions(|mut call| {
        let name = names.save(&call);
        match (lacking(&mut call), &order) {
            (Some(own), Order::By(keys)) => own.clone_from(keys),
            (Some(_), _) => {
                return Err(refusal("taking the order of an aggregate or a window from its subquery").into());
            }
            (None, _) => return Ok(Transformed::no(call)),
        }
        Ok(Transformed::yes(name.restore(call)))
    })
}

/// Within an expression of ORDER BY a name means a column, where DataFusion has taken an item of that name.
pub fn check_sort_keys(node: &LogicalPlan) -> Result<()> {
    let LogicalPlan::Sort(sort) = node else { return Ok(()) };
    let LogicalPlan::Projection(items) = &*sort.input else { return Ok(()) };
    let hides_column = |item: &Expr, name: &str| {
        matches!(item, Expr::Alias(alias) if alias.name == name
            && alias.expr.try_as_col().is_none_or(|column| column.name != name)
            && items.input.schema().has_column_with_unqualified_name(name))
    };
    let is_unclear = |part: &Expr| {
        let name = part.try_as_col().filter(|column| column.relation.is_none());
        Ok(name.is_some_and(|column| items.expr.iter().any(|item| hides_column(item, &column.name))))
    };
    for key in sort.expr.iter().filter(|key| key.expr.try_as_col().is_none()) {
        if key.expr.exists(is_unclear)? {
            return Err(refusal("an expression of ORDER BY with a name that is both a column's and an item's").into());
        }
    }
    Ok(())
}
