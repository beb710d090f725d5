//! `SELECT *` of one wide table, planned without a projection.
//!
//! DataFusion compares each item of a projection with all the others, several times over. So the query is planned
//! with one stand-in for its items, which is then taken out again.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Ident, OrderByKind, Query, SelectItem, SetExpr, TableFactor, TableWithJoins, Value,
};

/// With fewer columns there is nothing to gain.
pub const WIDE: usize = 200;

/// `None` unless the query only filters, sorts and limits the whole rows of one table.
pub fn with_stand_in(query: &Query) -> Option<Query> {
    let select = query.body.as_select()?;
    let sorts_by_name = query.order_by.as_ref().is_none_or(|order| {
        matches!(&order.kind, OrderByKind::Expressions(keys)
            if keys.iter().all(|key| matches!(key.expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))))
    });
    let is_plain = matches!(&select.projection[..], [item @ SelectItem::Wildcard(_)] if item.to_string() == "*")
        && matches!(&select.from[..], [TableWithJoins { relation: TableFactor::Table { .. }, joins }] if joins.is_empty())
        && select.group_by == GroupByExpr::Expressions(Vec::new(), Vec::new())
        && (select.distinct.is_none() && select.having.is_none() && select.qualify.is_none() && select.into.is_none())
        && query.pipe_operators.is_empty();
    (is_plain && sorts_by_name).then(|| {
        let mut select = select.clone();
        let (expr, alias) = (Expr::value(Value::Boolean(true)), Ident::new("_ducklake_internal_star"));
        select.projection = vec![SelectItem::ExprWithAlias { expr, alias }];
        Query { body: Box::new(SetExpr::Select(Box::new(select))), ..query.clone() }
    })
}

/// The plan of such a query, with all of the table's columns in place of the stand-in.
pub fn without_stand_in(mut plan: LogicalPlan) -> LogicalPlan {
    let input = match &mut plan {
        LogicalPlan::Projection(projection) => return without_stand_in(LogicalPlan::clone(&projection.input)),
        LogicalPlan::Limit(limit) => &mut limit.input,
        LogicalPlan::Sort(sort) => &mut sort.input,
        _ => return plan,
    };
    *input = Arc::new(without_stand_in(LogicalPlan::clone(input)));
    plan
}
