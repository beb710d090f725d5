//! The value of each kind of subquery, from columns that are joined to the rows that it is asked of.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, JoinType, Result, ScalarValue};
use datafusion::functions_aggregate::expr_fn::{bool_or, count, first_value, max, min};
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, SubqueryAlias, binary_expr, lit, when,
};

use super::dependent::{Dependent, Joined, when_empty};
use super::names_outer;
use crate::engine::functions::{Function, Op};
use crate::engine::optimizer::once::repeatable;
use crate::engine::optimizer::plans::{self, NameGenerator};
use crate::engine::optimizer::typing::{Typer, balanced, row};
use crate::error::bail;

/// Rows that gain columns.
pub struct OuterRows<'a> {
    pub plan: LogicalPlan,
    /// The same before any join, from which a subquery's parameters are taken.
    first: LogicalPlan,
    names: &'a NameGenerator,
}

/// `value op ANY (rows)`, or its negation.
struct Any {
    value: Expr,
    op: Operator,
    rows: LogicalPlan,
    is_negated: bool,
}

impl Any {
    fn of(expr: &Expr) -> Option<Self> {
        let (value, op, is_negated) = match expr {
            Expr::InSubquery(test) => (&test.expr, Operator::Eq, test.negated),
            Expr::SetComparison(test) if test.quantifier == SetQuantifier::Any => (&test.expr, test.op, false),
            Expr::SetComparison(test) => (&test.expr, test.op.negate()?, true),
            _ => return None,
        };
        Some(Self {
            value: Expr::clone(value),
            op,
            rows: LogicalPlan::clone(&plans::subquery_of(expr)?.subquery),
            is_negated,
        })
    }

    /// The one value, or those of a row, for each of the subquery's columns.
    fn items(&self) -> Result<Vec<Expr>> {
        let width = self.rows.schema().fields().len();
        let items = row(&self.value).filter(|_| width > 1).map_or_else(|| vec![self.value.clone()], <[_]>::to_vec);
        if items.len() != width {
            bail!(Invalid, "a subquery with {width} columns is compared with {} values", items.len());
        }
        Ok(items)
    }
}

fn unknown() -> Expr {
    lit(ScalarValue::Boolean(None))
}

impl<'a> OuterRows<'a> {
    pub fn new(plan: LogicalPlan, names: &'a NameGenerator) -> Self {
        let plan = repeatable(plan);
        Self { first: plan.clone(), plan, names }
    }

    fn dependent(&self, query: &LogicalPlan) -> Result<Dependent<'a>> {
        Dependent::new(&self.first, query, self.names)
    }

    fn join(&mut self, kind: JoinType, right: LogicalPlan, tests: Vec<Expr>) -> Result<()> {
        self.plan = plans::join(std::mem::take(&mut self.plan), kind, right, tests)?;
        Ok(())
    }

    /// An expression without its subqueries.
    pub fn evaluate(&mut self, expr: Expr) -> Result<Expr> {
        let is_done = |part: &Expr| {
            matches!(Function::called_by(part), Some((Function { op: Op::OnlyValue, .. }, [Expr::ScalarSubquery(_)])))
        };
        let skip = |part: Expr| {
            Ok(if is_done(&part) {
                Transformed::new(part, false, datafusion::common::tree_node::TreeNodeRecursion::Jump)
            } else {
                Transformed::no(part)
            })
        };
        expr.transform_down_up(skip, |part| {
            Ok(Transformed::yes(match &part {
                Expr::ScalarSubquery(query) => self.scalar(LogicalPlan::clone(&query.subquery))?,
                Expr::Exists(test) if test.negated => !self.exists(LogicalPlan::clone(&test.subquery.subquery))?,
                Expr::Exists(test) => self.exists(LogicalPlan::clone(&test.subquery.subquery))?,
                _ if let Some(test) = Any::of(&part) => {
                    if test.is_negated {
                        !self.any(test)?
                    } else {
                        self.any(test)?
                    }
                }
                _ => return Ok(Transformed::no(part)),
            }))
        })
        .data()
    }

    /// Keeps the rows for which a test is true, and returns what of it is left to apply.
    pub fn require(&mut self, test: Expr) -> Result<Option<Expr>> {
        let (mut inner, mut is_negated) = (&test, false);
        while let Expr::Not(operand) = inner {
            (inner, is_negated) = (operand, !is_negated);
        }
        match (inner, Any::of(inner)) {
            (Expr::Exists(exists), _) if names_outer(&exists.subquery.subquery, |_| true) => {
                let Joined { plan, tests, .. } =
                    self.dependent(&exists.subquery.subquery)?.joined(&exists.subquery.subquery)?;
                self.join(
                    if exists.negated == is_negated { JoinType::LeftSemi } else { JoinType::LeftAnti },
                    plan,
                    tests,
                )
                .map(|()| None)
            }
            (_, Some(any)) if any.is_negated == is_negated && !any.value.is_volatile() && any.op == Operator::Eq => {
                let any = Any { value: self.evaluate(any.value)?, ..any };
                let (plan, tests) = self.matches(&any)?;
                self.join(JoinType::LeftSemi, plan, tests).map(|()| None)
            }
            (_, Some(any)) if !any.value.is_volatile() && any.op == Operator::Eq => {
                let any = Any { value: self.evaluate(any.value)?, rows: repeatable(any.rows), ..any };
                let (plan, tests) = self.matches(&any)?;
                self.join(JoinType::LeftAnti, plan, tests)?;
                Ok(Some(!self.may_match(&any)?))
            }
            _ => self.evaluate(test).map(Some),
        }
    }

    /// The rows with those of a plan that may name them. The plan's columns keep their names.
    pub fn lateral(mut self, kind: JoinType, right: LogicalPlan, tests: Vec<Expr>) -> Result<LogicalPlan> {
        let mut dependent = self.dependent(&right)?;
        // Only in an inner join can the columns be computed afterwards.
        let joined = if kind == JoinType::Inner { dependent.joined(&right)? } else { dependent.by_domain(&right)? };
        let tests = tests.into_iter().map(|test| plans::over(test, right.schema(), &joined.columns));
        let tests = tests.chain(joined.tests.into_iter().map(Ok)).collect::<Result<_>>()?;
        self.join(kind, joined.plan, tests)?;
        let (own, schema) = (self.first.schema(), self.first.schema().join(right.schema())?);
        if matches!(kind, JoinType::Inner | JoinType::Left) {
            plans::project_as(self.plan, plans::columns(own).chain(joined.columns), &schema)
        } else {
            Ok(self.plan)
        }
    }

    fn scalar(&mut self, query: LogicalPlan) -> Result<Expr> {
        let columns: Vec<_> = plans::columns(query.schema()).collect();
        let [value] = &columns[..] else {
            bail!(Invalid, "a subquery that is used as a value has {} columns", columns.len())
        };
        if !names_outer(&query, |_| true) {
            // DataFusion takes it for never NULL if its column is, though it may have no row.
            return Ok(Op::OnlyValue.call(vec![Expr::ScalarSubquery(plans::subquery(query))]));
        }
        match self.one_row(&query)? {
            Some(mut values) => Ok(values.pop().unwrap_or_default()),
            None => {
                Ok(Op::OnlyValue.call(self.folded(query, vec![first_value(value.clone(), Vec::new()), count(lit(1))])?))
            }
        }
    }

    /// Some aggregates of all of a subquery's rows.
    fn folded(&mut self, query: LogicalPlan, calls: Vec<Expr>) -> Result<Vec<Expr>> {
        let calls = calls.into_iter().map(|call| Typer(query.schema()).typed(call)).collect::<Result<Vec<_>>>()?;
        let folded = plans::aggregate(query, Vec::new(), self.names.all_named(calls).0)?;
        if folded.schema().fields().len() == 1 && !names_outer(&folded, |_| true) {
            return Ok(vec![self.scalar(folded)?]);
        }
        Ok(self.one_row(&folded)?.unwrap_or_default())
    }

    /// The columns of a subquery that aggregates all its rows, or `None` for any other. Its groups are joined, and what
    /// lies above the aggregate is computed afterwards, so that it also sees the aggregates of no rows.
    fn one_row(&mut self, query: &LogicalPlan) -> Result<Option<Vec<Expr>>> {
        let dependent = self.dependent(query)?;
        let over = |expr: &Expr, input: &LogicalPlan, columns: &[Expr]| {
            dependent.outside(plans::over(expr.clone().unalias(), input.schema(), columns)?)
        };
        Ok(match query {
            _ if plans::any_part(query, Expr::is_volatile_node) => None,
            LogicalPlan::SubqueryAlias(alias) => self.one_row(&alias.input)?,
            LogicalPlan::Projection(node) if let Some(columns) = self.one_row(&node.input)? => {
                Some(node.expr.iter().map(|expr| over(expr, &node.input, &columns)).collect::<Result<_>>()?)
            }
            LogicalPlan::Aggregate(node) if node.group_expr.is_empty() => {
                let Joined { plan, columns, tests } = self.dependent(query)?.groups(node)?;
                self.join(if tests.is_empty() { JoinType::Inner } else { JoinType::Left }, plan, tests)?;
                let each = columns.into_iter().zip(&node.aggr_expr);
                Some(each.map(|(column, call)| when_empty(column, call, node.input.schema())).collect::<Result<_>>()?)
            }
            _ => None,
        })
    }

    fn exists(&mut self, query: LogicalPlan) -> Result<Expr> {
        if !names_outer(&query, |column| self.first.schema().has_column(column)) {
            let first = LogicalPlanBuilder::new(query).limit(0, Some(1))?.build()?;
            return Ok(balanced(
                self.folded(first, vec![count(lit(1))])?.into_iter().map(|rows| rows.gt(lit(0_i64))).collect(),
                Operator::And,
            ));
        }
        let Joined { plan, tests, .. } = self.dependent(&query)?.joined(&query)?;
        self.mark(plan, tests)
    }

    /// Whether each row has a match in a plan.
    fn mark(&mut self, right: LogicalPlan, tests: Vec<Expr>) -> Result<Expr> {
        // The join's own column is named `mark`, and takes its table's name from the right side's columns.
        let (right, name) = (self.names.extend(right, vec![lit(true)])?.0, self.names.next("subquery"));
        let (schema, right) = (
            right.schema().clone(),
            LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(
                right.into(),
                datafusion::common::TableReference::bare(name.as_str()),
            )?),
        );
        let columns: Vec<_> = plans::columns(right.schema()).collect();
        self.join(
            JoinType::LeftMark,
            right,
            tests.into_iter().map(|test| plans::over(test, &schema, &columns)).collect::<Result<_>>()?,
        )?;
        Ok(Expr::Column(Column::new(Some(datafusion::common::TableReference::bare(name)), "mark")))
    }

    /// A subquery's rows, and the tests for those that make the comparison true.
    fn matches(&self, any: &Any) -> Result<(LogicalPlan, Vec<Expr>)> {
        let (mut joined, test) = self.compared(any, &any.rows)?;
        joined.tests.push(test);
        Ok((joined.plan, joined.tests))
    }

    fn compared(&self, any: &Any, rows: &LogicalPlan) -> Result<(Joined, Expr)> {
        let joined = self.dependent(rows)?.joined(rows)?;
        let test =
            Typer(&self.plan.schema().join(joined.plan.schema())?).rows(&any.items()?, any.op, &joined.columns)?;
        Ok((joined, test))
    }

    fn any(&mut self, mut any: Any) -> Result<Expr> {
        any.rows = repeatable(any.rows);
        if any.value.is_volatile() {
            let (plan, mut drawn) = self.names.extend(std::mem::take(&mut self.plan), any.items()?)?;
            any.value =
                if drawn.len() == 1 { drawn.remove(0) } else { datafusion::functions::core::r#struct().call(drawn) };
            self.plan = plan;
        }
        let is_true = match &any.items()?[..] {
            // Some row is greater if the greatest is.
            [value] if any.op != Operator::Eq => {
                let (exprs, columns) = self.names.all_named(plans::columns(any.rows.schema()));
                let rows = plans::project(any.rows.clone(), exprs)?;
                let sides = Typer(&self.plan.schema().join(rows.schema())?)
                    .comparable([vec![value.clone()], columns].concat(), true)?;
                let [ours, theirs] = <[Expr; 2]>::try_from(sides).unwrap_or_default();
                let ends = self.folded(rows, vec![min(theirs.clone()), max(theirs)])?;
                balanced(ends.into_iter().map(|end| binary_expr(ours.clone(), any.op, end)).collect(), Operator::Or)
                    .is_true()
            }
            _ => {
                let (plan, tests) = self.matches(&any)?;
                self.mark(plan, tests)?
            }
        };
        Ok(is_true.or(self.may_match(&any)?.and(unknown())))
    }

    /// Whether the comparison is unknown for some row of the subquery.
    fn may_match(&mut self, any: &Any) -> Result<Expr> {
        let (items, columns) = (any.items()?, Vec::from_iter(plans::columns(any.rows.schema())));
        let may_be_null =
            |exprs: &[Expr], plan: &LogicalPlan| exprs.iter().any(|expr| expr.nullable(plan.schema()).unwrap_or(true));
        if !may_be_null(&items, &self.plan) && !may_be_null(&columns, &any.rows) {
            return Ok(lit(false));
        }
        let has_null = |exprs: &[Expr]| balanced(exprs.iter().cloned().map(Expr::is_null).collect(), Operator::Or);
        if items.len() == 1 {
            // It is NULL if there are no rows.
            let theirs = self.folded(any.rows.clone(), vec![bool_or(has_null(&columns))])?.pop().unwrap_or_default();
            return Ok(theirs.clone().is_true().or(has_null(&items).and(theirs.is_not_null())));
        }
        // Only pairs in which one side has a NULL are compared. For ours, that is a key to hash by.
        let (with_nulls, test) = self.compared(any, &plans::filter(any.rows.clone(), [has_null(&columns)])?)?;
        let theirs = self.mark(with_nulls.plan, [with_nulls.tests, vec![test.is_null()]].concat())?;
        let (all, test) = self.compared(any, &any.rows)?;
        let (plan, yes) = self.names.extend(all.plan, vec![lit(1)])?;
        let key = when(has_null(&items), lit(1)).end()?.eq(yes.into_iter().next().unwrap_or_default());
        Ok(theirs.or(self.mark(plan, [all.tests, vec![key, test.is_null()]].concat())?))
    }
}
