//! Small tools for looking into plans, and for building them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, JoinConstraint, JoinType, NullEquality, Result};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::logical_expr::utils::{conjunction, merge_schema};
use datafusion::logical_expr::{
    Aggregate, EmptyRelation, Expr, Filter, Join, LogicalPlan, Operator, Projection, Subquery, Window, WriteOp,
    binary_expr,
};

use crate::common::stack;

/// The stack for one level of a recursion through plans.
pub const STEP: usize = 512 << 10;

/// Makes up names for columns, which no other column has.
#[derive(Debug, Default)]
pub struct NameGenerator(AtomicUsize, &'static str);

impl NameGenerator {
    /// Names that differ from those of the default, and from those that an earlier analysis has given the plan.
    pub fn of_analysis(plan: &LogicalPlan) -> Self {
        let (mut first, number) = (0, |name: &str| name.rsplit_once("\u{b7}\u{b7}")?.1.parse::<u32>().ok());
        any_node(plan, &mut |node| {
            let taken = node.schema().fields().iter().filter_map(|field| number(field.name()));
            first = taken.fold(first, |first, taken| first.max(taken as usize + 1));
            false
        });
        Self(AtomicUsize::new(first), "\u{b7}")
    }

    /// What a name was made from.
    pub fn hint_of(name: &str) -> &str {
        name.split('\u{b7}').next().unwrap_or_default()
    }

    pub fn next(&self, hint: &str) -> String {
        format!("{}\u{b7}{}{}", Self::hint_of(hint), self.1, self.0.fetch_add(1, Ordering::Relaxed))
    }

    /// An expression under a new name, and the column that it makes.
    pub fn named(&self, expr: Expr) -> (Expr, Expr) {
        let expr = expr.unalias();
        let hint = match &expr {
            Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => column.name(),
            Expr::AggregateFunction(call) => call.func.name(),
            Expr::WindowFunction(call) => call.fun.name(),
            _ => "value",
        };
        let name = self.next(hint);
        (expr.alias(&name), Expr::Column(Column::new_unqualified(name)))
    }

    pub fn all_named(&self, exprs: impl IntoIterator<Item = Expr>) -> (Vec<Expr>, Vec<Expr>) {
        exprs.into_iter().map(|expr| self.named(expr)).unzip()
    }

    /// A plan with more columns after its own, and those.
    pub fn extend(&self, plan: LogicalPlan, exprs: Vec<Expr>) -> Result<(LogicalPlan, Vec<Expr>)> {
        let (named, added) = self.all_named(exprs);
        let all = columns(plan.schema()).chain(named).collect();
        Ok((if added.is_empty() { plan } else { project(plan, all)? }, added))
    }
}

pub fn columns(schema: &DFSchema) -> impl Iterator<Item = Expr> {
    schema.iter().map(|field| Expr::Column(field.into()))
}

pub fn one_row() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: DFSchema::empty().into() })
}

// DataFusion's builder would look each name up again, and compare it with all the others.

pub fn project(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs, input.into()).map(LogicalPlan::Projection)
}

/// A projection of expressions under the names of a schema's columns.
pub fn project_as(input: LogicalPlan, exprs: impl IntoIterator<Item = Expr>, names: &DFSchema) -> Result<LogicalPlan> {
    let exprs: Vec<_> = exprs.into_iter().zip(names.columns()).map(|(expr, name)| with_name(expr, name)).collect();
    if exprs.iter().cloned().eq(columns(input.schema())) { Ok(input) } else { project(input, exprs) }
}

pub fn with_name(expr: Expr, name: Column) -> Expr {
    match expr {
        Expr::Column(column) if column == name => Expr::Column(column),
        other => other.unalias().alias_qualified(name.relation, name.name),
    }
}

pub fn filter(input: LogicalPlan, tests: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    match conjunction(tests) {
        Some(test) => Filter::try_new(test, input.into()).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}

pub fn aggregate(input: LogicalPlan, keys: Vec<Expr>, calls: Vec<Expr>) -> Result<LogicalPlan> {
    if keys.is_empty() && calls.is_empty() {
        return Ok(one_row());
    }
    Aggregate::try_new(input.into(), keys, calls).map(LogicalPlan::Aggregate)
}

pub fn window(input: LogicalPlan, calls: Vec<Expr>) -> Result<LogicalPlan> {
    Window::try_new(calls, input.into()).map(LogicalPlan::Window)
}

pub fn join(left: LogicalPlan, kind: JoinType, right: LogicalPlan, tests: Vec<Expr>) -> Result<LogicalPlan> {
    // DataFusion takes a join without a condition for a cross join, whatever its kind.
    let test = conjunction(tests).or((kind != JoinType::Inner).then(|| datafusion::logical_expr::lit(true)));
    let (on, nulls) = (JoinConstraint::On, NullEquality::NullEqualsNothing);
    Join::try_new(left.into(), right.into(), Vec::new(), test, kind, on, nulls, false).map(LogicalPlan::Join)
}

/// The join with the keys that `moves` picks made part of its condition.
pub fn without_keys(mut join: Join, moves: impl Fn(&(Expr, Expr)) -> bool) -> LogicalPlan {
    let op =
        if join.null_equality == NullEquality::NullEqualsNull { Operator::IsNotDistinctFrom } else { Operator::Eq };
    let tests: Vec<_> =
        join.on.extract_if(.., |key| moves(key)).map(|(left, right)| binary_expr(left, op, right)).collect();
    let null_equality = if join.on.is_empty() { NullEquality::NullEqualsNothing } else { join.null_equality };
    LogicalPlan::Join(Join { filter: conjunction(tests.into_iter().chain(join.filter)), null_equality, ..join })
}

/// The columns that a node's expressions can name.
pub fn input_schema(plan: &LogicalPlan) -> Result<DFSchemaRef> {
    Ok(match (plan, &plan.inputs()[..]) {
        (LogicalPlan::TableScan(scan), _) if !scan.filters.is_empty() => {
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?.into()
        }
        (LogicalPlan::Dml(dml), [source]) if matches!(dml.op, WriteOp::MergeInto(_)) => source
            .schema()
            .join(&DFSchema::try_from_qualified_schema(dml.table_name.clone(), &dml.target.schema())?)?
            .into(),
        (_, [only]) => only.schema().clone(),
        (LogicalPlan::Union(_), _) => DFSchema::empty().into(),
        (_, inputs) => merge_schema(inputs).into(),
    })
}

/// Whether the right side of a join may name the columns of its left.
pub fn is_lateral(side: &LogicalPlan) -> bool {
    match side {
        LogicalPlan::SubqueryAlias(alias) => is_lateral(&alias.input),
        other => matches!(other, LogicalPlan::Subquery(_)),
    }
}

pub fn subquery(plan: LogicalPlan) -> Subquery {
    Subquery { subquery: plan.into(), outer_ref_columns: Vec::new(), spans: Default::default() }
}

pub fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(query) => Some(query),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}

pub fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(subquery_of(part).is_some())).unwrap_or(true)
}

/// Changes the plan of each subquery that lies directly in an expression.
pub fn each_subquery(
    expr: Expr,
    mut change: impl FnMut(LogicalPlan) -> Result<Transformed<LogicalPlan>>,
) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut part| {
        let query = match &mut part {
            Expr::ScalarSubquery(query) => query,
            Expr::Exists(test) => &mut test.subquery,
            Expr::InSubquery(test) => &mut test.subquery,
            Expr::SetComparison(test) => &mut test.subquery,
            _ => return Ok(Transformed::no(part)),
        };
        let changed = change(Arc::unwrap_or_clone(std::mem::take(&mut query.subquery)))?;
        query.subquery = changed.data.into();
        Ok(Transformed::new_transformed(part, changed.transformed))
    })
}

/// Whether some part of one of the node's own expressions passes a test.
pub fn any_part(node: &LogicalPlan, mut test: impl FnMut(&Expr) -> bool) -> bool {
    let visit = |expr: &Expr| {
        Ok(if expr.exists(|part| Ok(test(part)))? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    node.apply_expressions(visit).is_ok_and(|outcome| outcome == TreeNodeRecursion::Stop)
}

/// Whether a node of the plan, or of one of its subqueries, passes a test.
pub fn any_node(plan: &LogicalPlan, test: &mut dyn FnMut(&LogicalPlan) -> bool) -> bool {
    stack::with(STEP, || {
        test(plan)
            || plan.inputs().into_iter().any(|input| any_node(input, test))
            || any_part(plan, |part| subquery_of(part).is_some_and(|query| any_node(&query.subquery, test)))
    })
}

/// Whether a plan names a column of the queries around it that passes a test.
pub fn names_outer(plan: &LogicalPlan, test: impl Fn(&Column) -> bool) -> bool {
    any_node(plan, &mut |node| {
        any_part(node, |part| matches!(part, Expr::OuterReferenceColumn(_, column) if test(column)))
    })
}

pub fn has_anywhere(plan: &LogicalPlan, column: &Column) -> bool {
    any_node(plan, &mut |node| node.schema().has_column(column))
}

/// Shows each part of an expression, from the outside in, but not what lies within one for which `visit` is true.
pub fn each_part(expr: &Expr, visit: &mut dyn FnMut(&Expr) -> bool) -> Result<()> {
    expr.apply(|part| Ok(if visit(part) { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })).map(drop)
}

/// As [`each_part`], and also those in its subqueries, for which the second argument is true.
pub fn each_deep_part(expr: &Expr, visit: &mut dyn FnMut(&Expr, bool) -> bool) {
    fn within(expr: &Expr, visit: &mut dyn FnMut(&Expr, bool) -> bool, in_subquery: bool) -> Result<()> {
        each_part(expr, &mut |part| {
            let is_done = visit(part, in_subquery);
            if let Some(query) = subquery_of(part).filter(|_| !is_done) {
                let of_node = |node: &LogicalPlan| {
                    node.apply_expressions(|expr| {
                        stack::with(STEP, || within(expr, visit, true)).map(|()| TreeNodeRecursion::Continue)
                    })
                };
                drop(query.subquery.apply(of_node));
            }
            is_done
        })
    }
    drop(within(expr, visit, false));
}

/// As [`replaced`], and also the parts of its subqueries that name outer columns. The new parts must have the types of the old.
pub fn deeply_replaced(expr: Expr, by: &dyn Fn(&Expr) -> Option<Expr>) -> Result<Expr> {
    let within = |part: &Expr| by(part).filter(|_| part.contains_outer() || has_subquery(part));
    let in_node = |node: LogicalPlan| node.map_expressions(|expr| replaced(expr, within).map(Transformed::yes));
    each_subquery(replaced(expr, by)?, |query| query.transform_up_with_subqueries(in_node)).data()
}

/// Puts other expressions in the place of some parts, from the outside in.
pub fn replaced(expr: Expr, mut by: impl FnMut(&Expr) -> Option<Expr>) -> Result<Expr> {
    let replace = |part: Expr| {
        Ok(by(&part).map_or(Transformed::no(part), |new| Transformed::new(new, true, TreeNodeRecursion::Jump)))
    };
    expr.transform_down(replace).data()
}

/// An expression over a schema, with each column replaced by the expression at its position.
pub fn over(expr: Expr, schema: &DFSchema, columns: &[Expr]) -> Result<Expr> {
    replaced(expr, |part| columns.get(schema.maybe_index_of_column(part.try_as_col()?)?).cloned())
}

/// A plan that reads another's rows from a table, which is given that plan and a schema with no name twice.
pub fn behind_table(
    name: &str,
    plan: LogicalPlan,
    table: impl FnOnce(LogicalPlan, SchemaRef) -> Arc<dyn TableProvider>,
) -> Result<LogicalPlan> {
    let names = plan.schema().clone();
    let field =
        |(index, field): (usize, &FieldRef)| Field::clone(field).with_name(index.to_string()).with_nullable(true);
    let schema = Schema::new(Vec::from_iter(names.fields().iter().enumerate().map(field)));
    let scan =
        LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(table(plan, schema.into())), None)?
            .build()?;
    let columns: Vec<_> = columns(scan.schema()).collect();
    project_as(scan, columns, &names)
}

/// Whether a part of an expression is one that only a plan can evaluate.
pub fn needs_own_node(part: &Expr) -> bool {
    subquery_of(part).is_some() || matches!(part, Expr::ScalarFunction(call) if call.func.as_async().is_some())
}
