//! Rules for the two places where DataFusion's optimizer would get NULL wrong.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, NullEquality, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, Join, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, exists, lit,
};
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{AnalyzerRule, ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::common::stack;
use crate::engine::rewrite_expressions;

pub fn with_null_rules(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    builder.analyzer().get_or_insert_default().rules.insert(0, Arc::new(UnknownMembership));
    let rules = &mut builder.optimizer().get_or_insert_default().rules;
    for rule in std::mem::take(rules) {
        match rule.name() {
            "eliminate_cross_join" => rules.extend([Arc::new(NullSafeKeys) as _, rule]),
            // The keys are found again, so that such a join still uses a hash table.
            "push_down_filter" => {
                rules.extend([rule, Arc::new(NullSafeKeys), Arc::new(ExtractEquijoinPredicate)]);
            }
            _ => rules.push(rule),
        }
    }
    builder
}

/// Turns the keys of an inner join that takes NULL for equal to NULL back into `IS NOT DISTINCT FROM`.
///
/// A join has one setting for all its keys, and DataFusion moves keys between joins without regard to it.
#[derive(Debug)]
struct NullSafeKeys;

impl OptimizerRule for NullSafeKeys {
    fn name(&self) -> &str {
        "null_safe_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        Ok(match plan {
            LogicalPlan::Join(
                join @ Join { join_type: JoinType::Inner, null_equality: NullEquality::NullEqualsNull, .. },
            ) => {
                let keys =
                    join.on.into_iter().map(|(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right));
                let (filter, null_equality) = (conjunction(keys.chain(join.filter)), NullEquality::NullEqualsNothing);
                Transformed::yes(LogicalPlan::Join(Join { on: Vec::new(), filter, null_equality, ..join }))
            }
            plan => Transformed::no(plan),
        })
    }
}

/// Spells out when `IN (subquery)` is NULL. DataFusion takes that for false, which `NOT` then makes true.
#[derive(Debug)]
struct UnknownMembership;

impl AnalyzerRule for UnknownMembership {
    fn name(&self) -> &str {
        "unknown_membership"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let is_test = |part: &Expr| Ok(matches!(part, Expr::InSubquery(_) | Expr::SetComparison(_)));
        rewrite_expressions(plan, is_test, |expr, at| {
            let spelled = if at.is_filter { where_true(expr, true, &at.input) } else { exactly(expr, &at.input) };
            spelled.map(Transformed::yes)
        })
    }
}

/// For a test that only matters where it is true, so that false may stand for NULL. It `is_required` if
/// no row passes the filter without it.
fn where_true(test: Expr, is_required: bool, schema: &DFSchema) -> Result<Expr> {
    match &test {
        Expr::InSubquery(InSubquery { negated: false, .. }) if is_required => Ok(test),
        Expr::InSubquery(InSubquery { negated: false, .. }) => with_own_name(test),
        // The one `NOT IN` that DataFusion has a join for.
        Expr::InSubquery(InSubquery { expr, subquery, .. })
            if is_required && subquery.outer_ref_columns.is_empty() && matches!(**expr, Expr::Column(_)) =>
        {
            Ok(test)
        }
        Expr::BinaryExpr(binary) if matches!(binary.op, Operator::And | Operator::Or) => {
            let is_required = is_required && binary.op == Operator::And;
            let side = |side| stack::with(256 << 10, || where_true(side, is_required, schema));
            test.map_children(|child| side(child).map(Transformed::yes)).data()
        }
        _ => exactly(test, schema),
    }
}

fn exactly(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    expr.transform_up(|expr| {
        let expr = with_own_name(expr)?;
        let Expr::InSubquery(test) = &expr else { return Ok(Transformed::yes(expr)) };
        let rows = &test.subquery.subquery;
        let Some(member) = rows.schema().iter().next() else { return Ok(Transformed::yes(expr)) };
        if !member.1.is_nullable() && !test.expr.nullable(schema).unwrap_or(true) {
            return Ok(Transformed::yes(expr));
        }
        let any = |rows: LogicalPlanBuilder| rows.limit(0, Some(1))?.build().map(|rows| exists(rows.into()));
        let rows = LogicalPlanBuilder::from(rows.clone());
        let has_null = any(rows.clone().filter(Expr::Column(Column::from(member)).is_null())?)?;
        let is_unknown = has_null.or(test.expr.clone().is_null().and(any(rows)?));
        let is_found = Expr::InSubquery(InSubquery { negated: false, ..test.clone() }).is_true();
        let membership = is_found.or(is_unknown.and(lit(ScalarValue::Boolean(None))));
        Ok(Transformed::yes(if test.negated { !membership } else { membership }))
    })
    .data()
}

/// Gives the rows that a value is compared with a name of their own. Where they have none, DataFusion fails
/// to plan the test, and where they have the outer table's, `k > ALL (SELECT k ..)` becomes `k > k`. It cannot
/// take a correlation out from under a name.
fn with_own_name(mut test: Expr) -> Result<Expr> {
    if let Expr::InSubquery(InSubquery { subquery, .. }) | Expr::SetComparison(SetComparison { subquery, .. }) =
        &mut test
        && subquery.outer_ref_columns.is_empty()
    {
        let rows = LogicalPlanBuilder::from(subquery.subquery.clone()).alias("_ducklake_internal_members")?.build()?;
        subquery.subquery = rows.into();
    }
    Ok(test)
}
