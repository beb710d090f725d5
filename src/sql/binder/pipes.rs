//! The operators that follow a query after `|>`.

use datafusion::sql::sqlparser::ast::{OrderBy, OrderByKind, PipeOperator, SetOperator};

use super::Scope;
use super::grouping::Grouping;
use super::relation::Relation;
use super::select::Outputs;
use crate::error::{Result, bail};

impl Scope<'_> {
    pub(super) async fn piped(&self, rows: Relation, operator: &PipeOperator) -> Result<Relation> {
        let columns = rows.columns.clone();
        let scope = self.over(&columns);
        let (op, quantifier, queries) = match operator {
            PipeOperator::Where { expr } => return rows.filtered(Some(scope.condition(expr, "WHERE").await?)),
            PipeOperator::Limit { expr, offset } => return self.limited(rows, Some(expr), offset.as_ref()).await,
            PipeOperator::OrderBy { exprs } => {
                return self
                    .ordered(rows, Some(&OrderBy { kind: OrderByKind::Expressions(exprs.clone()), interpolate: None }))
                    .await;
            }
            PipeOperator::As { alias } => return Ok(rows.derived().of_table([alias.value.clone()].into())),
            PipeOperator::Join(join) => return self.join(rows, join, &[]).await,
            PipeOperator::Select { exprs } | PipeOperator::Extend { exprs } => {
                let kept = rows.shown().filter(|_| matches!(operator, PipeOperator::Extend { .. })).cloned();
                let items = Vec::from_iter(kept).into_iter().chain(scope.items(exprs, &columns).await?).collect();
                return self.output(rows, None, Outputs { items, ..Outputs::default() }, false);
            }
            PipeOperator::Aggregate { full_table_exprs, group_by_expr } => {
                let mut items = Vec::new();
                for given in group_by_expr.iter().chain(full_table_exprs) {
                    if given.order_by.asc.is_some() || given.order_by.nulls_first.is_some() {
                        bail!(Unsupported, "an order is not supported in AGGREGATE; add |> ORDER BY");
                    }
                    items.push(scope.item(&given.expr.expr, given.expr.alias.as_ref()).await?);
                }
                let grouping = Grouping::by(items[..group_by_expr.len()].iter().map(|key| key.value.clone()).collect());
                return self.output(rows, Some(grouping), Outputs { items, ..Outputs::default() }, false);
            }
            PipeOperator::Union { set_quantifier, queries } => (SetOperator::Union, set_quantifier, queries),
            PipeOperator::Intersect { set_quantifier, queries } => (SetOperator::Intersect, set_quantifier, queries),
            PipeOperator::Except { set_quantifier, queries } => (SetOperator::Except, set_quantifier, queries),
            other => bail!(Unsupported, "|> {other} is not supported"),
        };
        let mut sides = vec![rows];
        for query in queries {
            sides.push(self.query(query).await?);
        }
        self.combined(sides, op, *quantifier)
    }
}
